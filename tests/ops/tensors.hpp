// Views in awkward layouts, and their elements as doubles.
#pragma once

#include <cmath>
#include <cube/ops.hpp>
#include <limits>
#include <string>
#include <vector>

#include "support/kernels.hpp"

namespace testing {

using Shape = std::vector<cube::u64>;
using Doubles = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

enum class Place {
  dense,
  shifted,   ///< dense, one element past an aligned address
  padded,    ///< with rows of a multiple of 16 elements
  reversed,  ///< with the first axis consecutive
  spread,    ///< with a gap after each element
};
inline constexpr Place all_places[] = {Place::dense, Place::shifted, Place::padded, Place::reversed, Place::spread};

inline std::size_t count_of(const Shape& shape) { return cube::detail::View::count_of(shape); }
inline std::string text_of(const Shape& shape) { return cube::detail::list_text(shape); }

/// Multiples of `step`, up to 64 of them on either side of 0. So every float type holds them, and sums are exact.
inline Doubles random_steps(std::size_t count, double step = 1, cube::u32 seed = 1) {
  Doubles values(count);
  for (double& value : values)
    value = step * (static_cast<int>(((seed = seed * 1664525 + 1013904223) >> 8) % 129) - 64);
  return values;
}

/// Where the elements of a shape lie in a buffer that has room to spare at both ends.
struct Placement {
  Placement(const Shape& shape, Place place) : strides(shape.size()), first(place == Place::shifted ? 33 : 32) {
    std::size_t stride = place == Place::spread ? 2 : 1;
    for (std::size_t k = 0; k < shape.size(); ++k) {
      const std::size_t axis = place == Place::reversed ? k : shape.size() - 1 - k;
      strides[axis] = stride;
      stride *= place == Place::padded && k == 0 ? shape[axis] / 16 * 16 + 16 : shape[axis];
    }
    size = first + stride + 32;
    offsets.assign(count_of(shape), first);
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      for (std::size_t rest = i, axis = shape.size(); axis-- > 0; rest /= shape[axis])
        offsets[i] += rest % shape[axis] * strides[axis];
    }
  }

  Shape strides;
  std::size_t first, size;
  std::vector<std::size_t> offsets;
};

/// A view amid elements that nothing may write. Without `values`, its own elements start as those do.
template <class T>
class Placed {
 public:
  Placed(const Shape& shape, Place place = Place::dense, const Doubles& values = {})
      : where_(shape, place),
        all_(upload(where_, values)),
        view(all_.slice(where_.first, where_.size).view(shape, where_.strides)) {}

  /// In row-major order. It also checks the surroundings.
  Doubles values() const {
    std::vector<T> all = all_.download();
    Doubles own;
    for (const std::size_t offset : where_.offsets)
      own.push_back(static_cast<double>(std::exchange(all[offset], mark)));
    CHECK_MESSAGE((all == std::vector<T>(all.size(), mark)), "something was written outside the view");
    return own;
  }

 private:
  static constexpr T mark = T(101);

  static cube::Buffer<T> upload(const Placement& where, const Doubles& values) {
    std::vector<T> all(where.size, mark);
    for (std::size_t i = 0; i < values.size(); ++i) all[where.offsets[i]] = static_cast<T>(values[i]);
    return device().upload(all);
  }

  Placement where_;
  cube::Buffer<T> all_;

 public:
  cube::TensorView<T> view;
};

/// Each may be off by `relative` of its size, plus `absolute`. Infinities and NaN must match.
inline void check_values(const Doubles& got, const Doubles& expected, double relative = 0, double absolute = 0,
                         cube::SourceLocation at = cube::SourceLocation::here()) {
  REQUIRE(got.size() == expected.size());
  std::size_t i = 0;
  for (; i < got.size(); ++i) {
    const bool is_same = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
    const bool is_near = std::abs(got[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute;
    if (!is_same && !(is_near && std::isfinite(expected[i]))) break;
  }
  CHECK_MESSAGE(i == got.size(), "line ", at.line, ": element ", i, " is ", got[i], " and not ", expected[i]);
}

}  // namespace testing
