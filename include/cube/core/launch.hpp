// The shape of a launch: how many cubes, of how many units.
#pragma once

#include <cube/core/error.hpp>
#include <cube/core/number.hpp>
#include <cube/core/types.hpp>

namespace cube {

namespace proxy {

/// A parameter that takes a count or a position of any integer type. A negative one throws `Exception`.
template <class Exception>
class NonNegative {
 public:
  template <concepts::HostInteger T>
  constexpr NonNegative(T value) : value_(detail::Number(value).bits_as(detail::Scalar::u64)) {
    if (detail::Number(value).is_negative_integer()) {
      detail::fail<Exception>(
          {"a size, count or position must not be negative, but one is ", static_cast<i64>(value_)});
    }
  }
  constexpr operator u64() const { return value_; }

 private:
  u64 value_;
};

using LaunchSize = NonNegative<LaunchError>;
using Size = NonNegative<Error>;

}  // namespace proxy

namespace detail {

constexpr u64 divide_up(u64 n, u64 d) { return n / d + (n % d != 0); }
constexpr u64 round_up(u64 n, u64 multiple) { return divide_up(n, multiple) * multiple; }

constexpr u64 saturating_sum(u64 a, u64 b) { return a + b < a ? ~u64{0} : a + b; }
constexpr u64 saturating_product(u64 a, u64 b) {
  u64 product = 0;
  return __builtin_mul_overflow(a, b, &product) ? ~u64{0} : product;
}

/// What the number of cubes along x was computed for. For `scalars`, the launch divides it by its vector width.
enum class Coverage : u8 { units, scalars };

}  // namespace detail

/// Extents along x, y and z. Those left out are 1.
struct Dim3 {
  u64 x = 1, y = 1, z = 1;

  constexpr Dim3() = default;
  template <concepts::HostInteger X>
  constexpr Dim3(X along_x, proxy::LaunchSize along_y = 1, proxy::LaunchSize along_z = 1)
      : x(proxy::LaunchSize(along_x)), y(along_y), z(along_z) {}

  bool operator==(const Dim3&) const = default;
};

struct Launch {
  Dim3 cubes = {};
  Dim3 units = {};                     ///< in each cube
  proxy::LaunchSize vector_width = 0;  ///< of `Vector<T>`; 0 lets the launch pick the widest that fits
  proxy::LaunchSize cluster = 1;       ///< So many consecutive cubes along x run together, and can share memory.
  detail::Coverage detail_coverage = detail::Coverage::units;
};

/// At least `extent` units along each axis, in cubes of `units`, whatever the vector width.
constexpr Launch cover_units(Dim3 extent, Dim3 units = 256) {
  // A cube without units is refused by the launch, which can name the kernel.
  const auto cubes = [](u64 wanted, u64 each) { return each == 0 ? wanted : detail::divide_up(wanted, each); };
  return {.cubes = {cubes(extent.x, units.x), cubes(extent.y, units.y), cubes(extent.z, units.z)}, .units = units};
}

/// At least one unit for each vector of `scalars` scalars, in cubes of 256.
constexpr Launch cover(proxy::LaunchSize scalars) {
  Launch launch = cover_units(static_cast<u64>(scalars));
  launch.detail_coverage = detail::Coverage::scalars;
  return launch;
}

namespace detail {

constexpr u64 along(const Dim3& extent, u32 axis) { return axis == 0 ? extent.x : axis == 1 ? extent.y : extent.z; }
constexpr u64 volume(const Dim3& extent) {
  return saturating_product(saturating_product(extent.x, extent.y), extent.z);
}

}  // namespace detail
}  // namespace cube
