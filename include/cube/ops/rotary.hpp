// rotary: position embeddings that turn pairs of a head's elements by an angle that grows with the token's position.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/placement.hpp>
#include <limits>
#include <vector>

namespace cube::ops {

/// Which two of the `n` rotated elements make up pair `i`.
enum class Pairing : u8 {
  halves,       ///< `i` and `i + n / 2`, as in Hugging Face's Llama and GPT-NeoX
  interleaved,  ///< `2 * i` and `2 * i + 1`, as in GPT-J
};

namespace detail {

/// Their sines and cosines must fit into shared memory.
inline constexpr u64 max_rotary_pairs = 4096;

struct RotaryPlan {
  Pairing pairing;
  u32 head_size, pairs;
  u32 width;       ///< of the vectors in memory
  u32 head_units;  ///< that share a head; the cube's others take other heads
  bool copies_rest;

  bool operator==(const RotaryPlan&) const = default;

  /// The pairs that a unit turns in one step: those of two vectors, or of one that has both their elements.
  u32 step_pairs() const { return pairing == Pairing::halves ? width : std::max(width / 2, 1u); }
};

/// Calls `use(i)` once for each `i` below `count`, which `units` share. To a processor, `unit` steps evenly, so these
/// are whole vectors.
template <class Use>
void share_among(u32 units, const Var<u32>& unit, u32 count, const Use& use) {
  if (count == 0) return;
  for (auto round : range(static_cast<u32>(divide_up(count, units)))) {
    const Var<u32> i = round * units + unit;
    if_(count % units == 0 || i < count, [&] { use(i); });
  }
}

/// A cube has one token. It computes the sines and cosines once, and then goes through the heads.
template <class In, class Out>
const auto& rotary_kernel() {
  const auto body = [](Comptime<RotaryPlan> plan, Tensor<const In> in, Tensor<const u32> positions,
                       Tensor<const f32> frequencies, Tensor<Out> out) {
    using Real = real_t<In, Out>;
    const u32 width = plan->width, step_pairs = plan->step_pairs(), steps = plan->pairs / step_pairs;
    const bool has_halves = plan->pairing == Pairing::halves;
    const Var<usize> token = cube_pos();

    // These are laid out as [pair within a step][step], so that neighbouring units read neighbouring banks.
    const SharedMemory<f32> cosines(std::max(plan->pairs, 1u)), sines(std::max(plan->pairs, 1u));
    share_among(cube_dim(), unit_pos(), plan->pairs, [&](const Var<u32>& slot) {
      Var<u32> pair = slot;
      if (step_pairs > 1) pair = slot % steps * step_pairs + slot / steps;
      const Var<f32> angle = cast<f32>(positions(token)) * frequencies(pair);
      cosines[slot] = cos(angle);
      sines[slot] = sin(angle);
    });
    sync_cube();

    const Var<u32> unit = unit_pos() % plan->head_units;
    for (auto head : range(unit_pos() / plan->head_units, in.shape(1), cube_dim() / plan->head_units)) {
      const auto offset = [&](const auto& tensor, const Var<u32>& column) -> Var<usize> {
        return token * tensor.stride(0) + head * tensor.stride(1) + column * tensor.stride(2);
      };
      share_among(plan->head_units, unit, steps, [&](const Var<u32>& step) {
        const u32 vectors = 2 * step_pairs / width, distance = has_halves ? plan->pairs : width;
        const Var<u32> first = step * (has_halves ? width : 2 * step_pairs);
        Lanes<Real> x;
        for (u32 k = 0; k < vectors; ++k) {
          for (const auto& lane : load<In>(in, offset(in, first + k * distance), width))
            x.emplace_back(cast<Real>(lane));
        }
        for (u32 i = 0; i < step_pairs; ++i) {
          const u32 left = has_halves ? i : 2 * i, right = has_halves ? i + width : 2 * i + 1;
          const Var<Real> a = x[left], b = x[right], cosine = cosines[i * steps + step], sine = sines[i * steps + step];
          x[left] = a * cosine - b * sine;
          x[right] = b * cosine + a * sine;
        }
        for (u32 k = 0; k < vectors; ++k) {
          const Lanes<Real> turned(x.begin() + k * width, x.begin() + (k + 1) * width);
          store<Out>(out, offset(out, first + k * distance), converted<Out>(turned));
        }
      });
      const u32 rest = plan->copies_rest ? plan->head_size - 2 * plan->pairs : 0;
      share_among(plan->head_units, unit, rest / width, [&](const Var<u32>& step) {
        const Var<u32> column = 2 * plan->pairs + step * width;
        store<Out>(out, offset(out, column), converted<Out>(load<In>(in, offset(in, column), width)));
      });
    }
  };
  return kernel_of("ops_rotary", body);
}

inline void check_rotary_shapes(const Shape& in, const Shape& positions, const Shape& frequencies, const Shape& out) {
  const auto refuse_for = [&](Pieces why) {
    refuse("rotary", {"the input has the shape ", list_text(in), cube::detail::text(why)});
  };
  if (in.size() != 3) refuse_for({". Give it three axes: [tokens, heads, head size]"});
  if (in[2] > std::numeric_limits<i32>::max()) refuse_for({". The head size must be below 2^31"});
  if (out != in) refuse_for({" and the output ", list_text(out), ". Give both the same"});
  if (positions.size() != 1 || positions[0] != in[0])
    refuse_for({" and the positions ", list_text(positions), ". Give one position for each of the ", in[0],
                " tokens, which are the input's first axis"});
  if (const u64 limit = std::min(in[2] / 2, max_rotary_pairs); frequencies.size() != 1 || frequencies[0] > limit) {
    refuse_for({" and the frequencies ", list_text(frequencies),
                ". Give one frequency for each rotated pair, of which there can be up to ", limit});
  }
}

template <class In, class Out>
void run_rotary(const DeviceOrStream& on, u32 simd_lanes, const TensorView<In>& given, const TensorView<u32>& positions,
                const TensorView<f32>& frequencies, const TensorView<Out>& out, Pairing pairing) {
  const Shape& shape = shape_of(given);
  check_rotary_shapes(shape, shape_of(positions), shape_of(frequencies), shape_of(out));
  if (count_of(shape) == 0) return;
  const TensorView<In> in = apart_or_in_place(on, given, out);
  const auto head_size = static_cast<u32>(shape[2]), pairs = static_cast<u32>(frequencies.shape(0));
  const bool is_unchanged = std::is_same_v<In, Out> && address_of(in) == address_of(out);
  RotaryPlan plan{pairing, head_size, pairs, full_width<In, Out>, simd_lanes, 2 * pairs < head_size && !is_unchanged};

  // A processor's vectors are made of units, so there a unit needs no more than one pair.
  const u32 run = pairing == Pairing::halves ? pairs : 2 * pairs;
  if (simd_lanes != 0) plan.width = pairing == Pairing::halves ? 1 : 2;
  while (plan.width > 1 &&
         !(run % plan.width == 0 && Layout(in).has_vectors(plan.width) && Layout(out).has_vectors(plan.width))) {
    plan.width /= 2;
  }
  if (simd_lanes == 0) plan.head_units = std::bit_ceil(std::clamp(pairs / plan.step_pairs(), 2u, plane_units));
  on.launch(rotary_kernel<In, Out>(), {shape[0], simd_lanes != 0 ? simd_lanes : 128, plan.width}, plan, in,
            apart_from(on, positions, out), apart_from(on, frequencies, out), out);
}

}  // namespace detail

/// The usual frequencies for `rotated` elements of each head: `base` to the power of `-2 * i / rotated`.
inline std::vector<f32> rotary_frequencies(u64 rotated, f64 base = 10000) {
  if (rotated % 2 != 0 || rotated / 2 > detail::max_rotary_pairs) {
    detail::refuse("rotary_frequencies", {"it cannot rotate ", rotated, " elements. Give an even number, up to ",
                                          2 * detail::max_rotary_pairs});
  }
  if (!(base >= std::numeric_limits<f32>::min() && base <= std::numeric_limits<f32>::max())) {
    detail::refuse("rotary_frequencies",
                   {"the base is ", cube::detail::Number(base).to_text(6), ". Give a positive number, such as 10000"});
  }
  // Each step is rounded to f32, as in transformers. A late position magnifies the last bit of a frequency.
  std::vector<f32> frequencies(rotated / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = 1 / std::pow(static_cast<f32>(base), static_cast<f32>(2 * i) / static_cast<f32>(rotated));
  return frequencies;
}

/// Turns pair `i` of each head of `in`, which is [tokens, heads, head size], by `f32(positions[token]) *
/// frequencies[i]`. Elements past the last pair are copied.
template <detail::FloatData In, detail::DataWith<u32> Positions, detail::DataWith<f32> Frequencies,
          detail::FloatData Out>
void rotary(const DeviceOrStream& on, const In& in, const Positions& positions, const Frequencies& frequencies,
            const Out& out, Pairing pairing = Pairing::halves) {
  const auto& from = detail::as_view(in);
  detail::check_placement("rotary", on,
                          {{"the input", in.device()},
                           {"the list of positions", positions.device()},
                           {"the list of frequencies", frequencies.device()},
                           {"the output", out.device()}});
  detail::run_rotary(on, detail::queue_target(on).simd_bytes() / 4, from, detail::as_view(positions),
                     detail::as_view(frequencies), detail::output_view("rotary", out, detail::shape_of(from)), pairing);
}
template <detail::FloatData In, detail::DataWith<u32> Positions, detail::DataWith<f32> Frequencies,
          detail::FloatData Out>
void rotary(const In& in, const Positions& positions, const Frequencies& frequencies, const Out& out,
            Pairing pairing = Pairing::halves) {
  ops::rotary(out.device(), in, positions, frequencies, out, pairing);
}

}  // namespace cube::ops
