// The public functions uniform and normal, which fill a tensor with random numbers.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/random/kernel.hpp>

namespace cube::concepts {

/// The 8-bit floats have too few values to hold a distribution.
template <class H>
concept RandomData = DataOf<H, f16, bf16, f32, f64>;

}  // namespace cube::concepts

namespace cube::ops {
namespace detail {

template <class Out>
void run_random(const DeviceOrStream& on, bool is_normal, u64 seed, const Out& out) {
  const char* const name = is_normal ? "normal" : "uniform";
  if (is_reversed(out))
    return write_reversed(name, on, out, [&](const auto& to) { run_random(on, is_normal, seed, to); });
  launch_random(on, is_normal, seed, output_view(name, out, {}));
}

}  // namespace detail

// An element depends only on the seed and on its position in row-major order, and has the same bits on every device.

/// Uniform in [0, 1).
template <concepts::RandomData Out>
void uniform(const DeviceOrStream& on, u64 seed, const Out& out) {
  detail::run_random(on, false, seed, out);
}
template <concepts::RandomData Out>
void uniform(u64 seed, const Out& out) {
  ops::uniform(out.device(), seed, out);
}

template <class Unused = void>
detail::WrongArguments uniform(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::uniform takes (seed, out): an integer, and a Buffer or TensorView of f16, bf16, f32 or "
                "f64");
  return {};
}

/// Normal, with a mean of 0 and a standard deviation of 1.
template <concepts::RandomData Out>
void normal(const DeviceOrStream& on, u64 seed, const Out& out) {
  detail::run_random(on, true, seed, out);
}
template <concepts::RandomData Out>
void normal(u64 seed, const Out& out) {
  ops::normal(out.device(), seed, out);
}

template <class Unused = void>
detail::WrongArguments normal(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::normal takes (seed, out): an integer, and a Buffer or TensorView of f16, bf16, f32 or "
                "f64");
  return {};
}

}  // namespace cube::ops
