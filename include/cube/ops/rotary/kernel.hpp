// The kernel of rotary and its launch. A cube takes one token: it computes the sines and cosines once, and then goes
// through all heads.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/access.hpp>

namespace cube::ops {

/// Which two of the `n` rotated elements make up pair `i`.
enum class Pairing : u8 {
  halves,       ///< `i` and `i + n / 2`, as in Hugging Face's Llama and GPT-NeoX
  interleaved,  ///< `2 * i` and `2 * i + 1`, as in GPT-J
};

namespace detail {

/// The sines and cosines of all pairs must fit in shared memory.
inline constexpr u64 max_rotary_pairs = 4096;

struct RotaryConfig {
  Pairing pairing;
  u32 head_size, pairs;
  u32 width;           ///< of the vectors in memory
  u32 units_per_head;  ///< The cube's other units take other heads.
  bool copies_rest;    ///< whether the elements past the last pair must be copied

  bool operator==(const RotaryConfig&) const = default;

  /// The pairs that a unit rotates in one step: those of two vectors, or of one that holds both elements of each.
  u32 pairs_per_step() const { return pairing == Pairing::halves ? width : std::max(width / 2, 1u); }
};

/// Calls `visit(i)` once for each `i` below `count`, divided among `units` units. All units run the same number of
/// rounds, so that on `cpu` the loop is uniform and the accesses are whole vectors.
template <class Visit>
void distribute(u32 units, const Var<u32>& unit, u32 count, const Visit& visit) {
  if (count == 0) return;
  for (auto round : range(divide_up(count, units))) {
    const Var<u32> i = round * units + unit;
    if_(count % units == 0 || i < count, [&] { visit(i); });
  }
}

template <class In, class Out>
const auto& rotary_kernel() {
  const auto body = [](Comptime<RotaryConfig> config, Tensor<const In> in, Tensor<const u32> positions,
                       Tensor<const f32> frequencies, Tensor<Out> out) {
    using Real = real_t<In, Out>;
    const u32 width = config->width, pairs = config->pairs, units_per_head = config->units_per_head;
    const u32 pairs_per_step = config->pairs_per_step(), steps = pairs / pairs_per_step;
    const bool has_halves = config->pairing == Pairing::halves;
    const Var<usize> token = cube_pos();

    // These are laid out as [pair within a step][step], so that neighbouring units read neighbouring banks.
    const SharedMemory<f32> cosines(std::max(pairs, 1u)), sines(std::max(pairs, 1u));
    distribute(cube_dim(), unit_pos(), pairs, [&](const Var<u32>& slot) {
      Var<u32> pair = slot;
      if (pairs_per_step > 1) pair = slot % steps * pairs_per_step + slot / steps;
      const Var<f32> angle = cast<f32>(positions(token)) * frequencies(pair);
      cosines[slot] = cos(angle);
      sines[slot] = sin(angle);
    });
    sync_cube();

    const Var<u32> unit = unit_pos() % units_per_head;
    for (auto head : range(unit_pos() / units_per_head, in.shape(1), cube_dim() / units_per_head)) {
      const auto offset = [&](const auto& tensor, const Var<u32>& column) -> Var<usize> {
        return token * tensor.stride(0) + head * tensor.stride(1) + column * tensor.stride(2);
      };
      distribute(units_per_head, unit, steps, [&](const Var<u32>& step) {
        const u32 vectors = 2 * pairs_per_step / width, distance = has_halves ? pairs : width;
        const Var<u32> first = step * (has_halves ? width : 2 * pairs_per_step);
        Vars<Real> x;
        for (u32 k = 0; k < vectors; ++k) {
          for (const auto& value : load<In>(in, offset(in, first + k * distance), width))
            x.emplace_back(cast<Real>(value));
        }
        for (u32 i = 0; i < pairs_per_step; ++i) {
          const u32 left = has_halves ? i : 2 * i, right = has_halves ? i + width : 2 * i + 1;
          const Var<Real> a = x[left], b = x[right], cosine = cosines[i * steps + step], sine = sines[i * steps + step];
          x[left] = a * cosine - b * sine;
          x[right] = b * cosine + a * sine;
        }
        for (u32 k = 0; k < vectors; ++k) {
          const Vars<Real> rotated(x.begin() + k * width, x.begin() + (k + 1) * width);
          store<Out>(out, offset(out, first + k * distance), cast_each<Out>(rotated));
        }
      });
      const u32 rest = config->copies_rest ? config->head_size - 2 * pairs : 0;
      distribute(units_per_head, unit, rest / width, [&](const Var<u32>& step) {
        const Var<u32> column = 2 * pairs + step * width;
        store<Out>(out, offset(out, column), cast_each<Out>(load<In>(in, offset(in, column), width)));
      });
    }
  };
  return kernel_of("ops_rotary", body);
}

/// The shapes have been checked and are not empty. Nothing overlaps the output, except the input in place.
template <class In, class Out>
void launch_rotary(const DeviceOrStream& on, u32 simd_lanes, const TensorView<In>& in, const TensorView<u32>& positions,
                   const TensorView<f32>& frequencies, const TensorView<Out>& out, Pairing pairing) {
  constexpr u32 gpu_cube_dim = 128;
  const bool is_for_cpu = simd_lanes != 0, has_halves = pairing == Pairing::halves;
  const auto head_size = static_cast<u32>(in.shape(2)), pairs = static_cast<u32>(frequencies.shape(0));
  const bool is_rest_in_place = std::is_same_v<In, Out> && in.address() == out.address();
  RotaryConfig config{
      pairing, head_size, pairs, full_width<In, Out>, simd_lanes, 2 * pairs < head_size && !is_rest_in_place};

  // On `cpu` the units are the vector's lanes, so a unit needs no more than one pair.
  if (is_for_cpu) config.width = has_halves ? 1 : 2;
  const u32 run = has_halves ? pairs : 2 * pairs;
  const auto has_vectors = [&](u32 width) {
    return run % width == 0 && Layout(in).has_vectors(width) && Layout(out).has_vectors(width);
  };
  while (config.width > 1 && !has_vectors(config.width)) config.width /= 2;
  if (!is_for_cpu)
    config.units_per_head = std::bit_ceil(std::clamp(pairs / config.pairs_per_step(), 2u, on.target().plane_dim()));
  on.launch(rotary_kernel<In, Out>(), {in.shape(0), is_for_cpu ? simd_lanes : gpu_cube_dim, config.width}, config, in,
            positions, frequencies, out);
}

}  // namespace detail
}  // namespace cube::ops
