// The kernel of uniform and normal, and its launch. An element's position selects its block of Philox and its word in
// that block, so the result depends neither on the layout nor on the device.
#pragma once

#include <concepts>
#include <cube/ops/common/access.hpp>
#include <cube/random.hpp>

namespace cube::ops::detail {

/// Truncates to a 16-bit float, since rounding to the nearest could give 1.
template <class T, class Real>
Var<T> rounded_down(const Var<Real>& x) {
  if constexpr (sizeof(T) == 2) {
    return cast<T>(bit_cast<f32>(bit_cast<u32>(x) & (std::same_as<T, f16> ? 0xffffe000 : 0xffff0000)));
  } else {
    return x;
  }
}

/// A unit generates the elements of one full access, whether or not it can store them as a vector.
template <class T>
const auto& random_kernel() {
  using Real = real_t<T>;
  const auto body = [](Comptime<bool> is_normal, Var<u64> seed, Var<usize> count, Tensor<T> out) {
    const Var<usize> first = absolute_pos() * full_width<T>;
    exit_if(first >= count);
    Vars<T> values;
    Random random(seed, 0, absolute_pos() * (full_width<T> * sizeof(Real) / sizeof(u32) / 4));
    while (values.size() < full_width<T>) {
      if (*is_normal) {
        const auto [x, y] = random.normal_pair<Real>();
        values.insert(values.end(), {cast<T>(x), cast<T>(y)});
      } else {
        values.push_back(rounded_down<T>(random.uniform<Real>()));
      }
    }
    if (vector_width() > 1) {
      if_(first + full_width<T> <= count, [&] {
        store(out, offset_of(out, first), values);
        exit_();
      });
    }
    for (u32 k = 0; k < values.size(); ++k) if_(first + k < count, [&] { out[offset_of(out, first + k)] = values[k]; });
  };
  return cached_kernel("ops_random", body, {.bounds = Bounds::unchecked, .fills_outputs = true});
}

template <class T>
void launch_random(const DeviceOrStream& on, bool is_normal, u64 seed, const TensorView<T>& out) {
  const Layout layout = Layout(out).coalesced();
  Launch launch = cover_units(divide_up(layout.count(), full_width<T>));
  launch.vector_width = layout.has_vectors(full_width<T>) ? full_width<T> : 1;
  on.launch(random_kernel<T>(), launch, is_normal, seed, layout.count(), layout.applied_to(out));
}

}  // namespace cube::ops::detail
