// Uniform and normal random numbers, each a function of the seed and of its place alone.
#pragma once

#include <concepts>
#include <cube/ops/philox.hpp>

namespace cube::ops {
namespace detail {

template <class Out>
concept RandomData = FloatData<Out> && sizeof(element_t<Out>) > 1;

/// Drops the digits that a 16-bit float lacks, so that rounding cannot make a 1.
template <class T, class Real>
Var<T> rounded_down(const Var<Real>& x) {
  if constexpr (sizeof(T) == 2) {
    return cast<T>(bit_cast<f32>(bit_cast<u32>(x) & (std::same_as<T, f16> ? 0xffffe000 : 0xffff0000)));
  } else {
    return x;
  }
}

/// A unit makes the elements of one full access, whether or not it can store them as one.
template <class T>
const auto& random_kernel() {
  using Make = Variates<real_t<T>>;
  const auto body = [](Comptime<bool> is_normal, Var<u64> seed, Var<usize> count, Tensor<T> out) {
    const Var<usize> first = absolute_pos() * full_width<T>;
    exit_if(first >= count);
    Lanes<T> made;
    while (made.size() < full_width<T>) {
      const Var<u64> block = (first + made.size()) / Make::in_block;
      const auto words = Make::words(philox({cast<u32>(block), cast<u32>(block >> 32), 0, 0}, seed));
      for (u32 k = 0; k < words.size(); k += 2) {
        if (*is_normal) {
          const auto [x, y] = Make::normal(words[k], words[k + 1]);
          made.insert(made.end(), {cast<T>(x), cast<T>(y)});
        } else {
          made.insert(made.end(),
                      {rounded_down<T>(Make::uniform(words[k])), rounded_down<T>(Make::uniform(words[k + 1]))});
        }
      }
    }
    if (vector_width() > 1) {
      if_(first + full_width<T> <= count, [&] {
        store(out, offset_of(out, first), made);
        exit_();
      });
    }
    for (u32 k = 0; k < made.size(); ++k) if_(first + k < count, [&] { out[offset_of(out, first + k)] = made[k]; });
  };
  return made_once([&] {
    return Kernel{"ops_random",
                  body,
                  {.bounds = Bounds::unchecked, .fuse = false, .trace_once = true, .detail_fills_outputs = true}};
  });
}

template <class Out>
void run_random(const DeviceOrStream& on, const char* name, bool is_normal, u64 seed, const Out& out) {
  using T = element_t<Out>;
  const TensorView<T> to = output_view(name, out, {});
  const Layout layout = Layout(to).merged();
  Launch launch = cover_units(divide_up(layout.count(), full_width<T>));
  launch.vector_width = layout.has_vectors(full_width<T>) ? full_width<T> : 1;
  on.launch(random_kernel<T>(), launch, is_normal, seed, layout.count(), layout.over(to));
}

}  // namespace detail

// An element depends only on the seed and on its position in row-major order, and has the same bits on every device.

/// From 0 up to 1, which is left out.
template <detail::RandomData Out>
void uniform(const DeviceOrStream& on, u64 seed, const Out& out) {
  detail::run_random(on, "uniform", false, seed, out);
}
template <detail::RandomData Out>
void uniform(u64 seed, const Out& out) {
  ops::uniform(out.device(), seed, out);
}

/// With a mean of 0 and a standard deviation of 1.
template <detail::RandomData Out>
void normal(const DeviceOrStream& on, u64 seed, const Out& out) {
  detail::run_random(on, "normal", true, seed, out);
}
template <detail::RandomData Out>
void normal(u64 seed, const Out& out) {
  ops::normal(out.device(), seed, out);
}

}  // namespace cube::ops
