// The public function rotary: rotary position embeddings (RoPE), which rotate pairs of a head's elements by an angle
// that grows with the token's position.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/map/overlap.hpp>
#include <cube/ops/rotary/kernel.hpp>
#include <limits>
#include <vector>

namespace cube::ops {
namespace detail {

inline void check_rotary_shapes(const Shape& in, const Shape& positions, const Shape& frequencies, const Shape& out) {
  const auto refuse_input = [&](const auto&... reason) { refuse("rotary", "the input has the shape ", in, reason...); };
  if (in.size() != 3) refuse_input(". Give it three axes: [tokens, heads, head size]");
  if (in[2] > std::numeric_limits<i32>::max()) refuse_input(". The head size must be below 2^31");
  if (out != in) refuse_input(" and the output ", out, ". Give both the same");
  if (positions.size() != 1 || positions[0] != in[0]) {
    refuse_input(" and the positions ", positions, ". Give one position for each of the ", in[0],
                 " tokens, which are the input's first axis");
  }
  if (const u64 limit = std::min(in[2] / 2, max_rotary_pairs); frequencies.size() != 1 || frequencies[0] > limit) {
    refuse_input(" and the frequencies ", frequencies,
                 ". Give one frequency for each rotated pair, of which there can be up to ", limit);
  }
}

/// A `simd_lanes` of 0 selects the plan for a GPU.
template <class In, class Out>
void run_rotary(const DeviceOrStream& on, u32 simd_lanes, const TensorView<In>& in, const TensorView<u32>& positions,
                const TensorView<f32>& frequencies, const TensorView<Out>& out, Pairing pairing) {
  check_rotary_shapes(in.shape(), positions.shape(), frequencies.shape(), out.shape());
  if (in.size() == 0) return;
  launch_rotary(on, simd_lanes, unaliased_or_in_place(on, in, out), unaliased(on, positions, out),
                unaliased(on, frequencies, out), out, pairing);
}

}  // namespace detail

/// The usual frequencies for `rotated` elements of each head: `base` to the power of `-2 * i / rotated`.
inline std::vector<f32> rotary_frequencies(u64 rotated, f64 base = 10000) {
  using namespace detail;
  if (rotated % 2 != 0 || rotated / 2 > max_rotary_pairs) {
    refuse("rotary_frequencies", "it cannot rotate ", rotated, " elements. Give an even number, up to ",
           2 * max_rotary_pairs);
  }
  if (!(base >= std::numeric_limits<f32>::min() && base <= std::numeric_limits<f32>::max()))
    refuse("rotary_frequencies", "the base is ", base, ". Give a positive number, such as 10000");
  // Each step is rounded to f32, as in Hugging Face's transformers, since a large position magnifies a difference in
  // the last bit of a frequency.
  std::vector<f32> frequencies(rotated / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = 1 / std::pow(static_cast<f32>(base), static_cast<f32>(2 * i) / static_cast<f32>(rotated));
  return frequencies;
}

/// Rotates pair `i` of each head of `in`, which is [tokens, heads, head size], by the angle
/// `f32(positions[token]) * frequencies[i]`. Elements past the last pair are copied.
template <concepts::FloatData In, concepts::DataOf<u32> Positions, concepts::DataOf<f32> Frequencies,
          concepts::FloatData Out>
void rotary(const DeviceOrStream& on, const In& in, const Positions& positions, const Frequencies& frequencies,
            const Out& out, Pairing pairing = Pairing::halves) {
  using namespace detail;
  if (is_reversed(out))
    return write_reversed("rotary", on, out,
                          [&](const auto& to) { ops::rotary(on, in, positions, frequencies, to, pairing); });
  const auto& from = as_view(in);
  check_devices("rotary", on,
                {{"the input", in.device()},
                 {"the list of positions", positions.device()},
                 {"the list of frequencies", frequencies.device()},
                 {"the output", out.device()}});
  run_rotary(on, simd_lanes_of(on.target()), from, as_view(positions), as_view(frequencies),
             output_view("rotary", out, from.shape()), pairing);
}
template <concepts::FloatData In, concepts::DataOf<u32> Positions, concepts::DataOf<f32> Frequencies,
          concepts::FloatData Out>
void rotary(const In& in, const Positions& positions, const Frequencies& frequencies, const Out& out,
            Pairing pairing = Pairing::halves) {
  ops::rotary(out.device(), in, positions, frequencies, out, pairing);
}

template <class Unused = void>
detail::WrongArguments rotary(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::rotary takes (in, positions, frequencies, out [, pairing]): Buffers or TensorViews, of "
                "floats for in and out, of u32 for the positions, and of f32 for the frequencies");
  return {};
}

}  // namespace cube::ops
