// Lets one kernel hold many checks, each beside the code that it is about.
#pragma once

#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "support/kernels.hpp"

namespace testing {

/// What a check wants of one device value.
struct Wanted {
  enum Kind { natural, integer, real } kind;
  cube::u64 bits;
  double tolerance;
  cube::SourceLocation at;
  std::string label;

  void check(cube::u64 found) const {
    INFO(std::string(at.file), ":", at.line, " ", label);
    if (kind == natural) {
      CHECK(found == bits);
    } else if (kind == integer) {
      CHECK(static_cast<cube::i64>(found) == static_cast<cube::i64>(bits));
    } else {
      const double actual = std::bit_cast<double>(found), expected = std::bit_cast<double>(bits);
      const bool is_near = tolerance != 0 && std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
      CHECK_MESSAGE((found == bits || is_near || (std::isnan(actual) && std::isnan(expected))), actual, " is not ",
                    expected);
    }
  }
};

/// The body of `probe` gets one of these. Its checks are stored by the device, and judged after the launch.
class Probe {
 public:
  using SourceLocation = cube::SourceLocation;

  Probe(const cube::Array<cube::u32>& data, const cube::Array<cube::u64>& results, const cube::Var<cube::u64>& zero,
        std::vector<Wanted>& wanted)
      : data(data), results_(results), zero_(zero), wanted_(wanted) {}

  /// The numbers 10 to 17, in a buffer.
  const cube::Array<cube::u32> data;
  /// Shown with the failures of the checks that follow.
  std::string label;

  /// `value` as something that no compiler can know.
  template <class T>
  cube::Var<T> opaque(T value) const {
    if constexpr (std::is_floating_point_v<T>) {
      using Bits = std::conditional_t<sizeof(T) == 4, cube::u32, cube::u64>;
      return cube::bit_cast<T>(opaque(std::bit_cast<Bits>(value)));
    } else {
      return cube::cast<T>(zero_ ^ static_cast<cube::u64>(value));
    }
  }

  template <class X, class E>
  void equal(const X& actual, E expected, SourceLocation at = SourceLocation::here()) {
    using T = cube::scalar_t<X>;
    if constexpr (std::is_floating_point_v<T>) {
      near(actual, static_cast<T>(expected), 0, at);
    } else {
      static_assert(!std::is_floating_point_v<E>);
      store(cube::cast<cube::u64>(actual),
            {std::is_signed_v<T> ? Wanted::integer : Wanted::natural, static_cast<cube::u64>(expected), 0, at, label});
    }
  }

  template <class X>
  void near(const X& actual, double expected, double tolerance, SourceLocation at = SourceLocation::here()) {
    store(cube::bit_cast<cube::u64>(cube::cast<cube::f64>(actual)),
          {Wanted::real, std::bit_cast<cube::u64>(expected), tolerance, at, label});
  }

  template <class X>
  void lanes(const X& actual, std::initializer_list<cube::scalar_t<X>> expected,
             SourceLocation at = SourceLocation::here()) {
    REQUIRE(actual.width() == static_cast<int>(expected.size()));
    for (int k = 0; k < actual.width(); ++k) equal(actual[k], expected.begin()[k], at);
  }

 private:
  void store(const cube::Var<cube::u64>& bits, const Wanted& wanted) {
    results_.unchecked(wanted_.size()) = bits;
    wanted_.push_back(wanted);
  }

  cube::Array<cube::u64> results_;
  cube::Var<cube::u64> zero_;
  std::vector<Wanted>& wanted_;
};

enum class IndexBits { narrow, wide };

/// Runs `body` on one unit, and then judges its checks. One that the unit did not reach fails.
inline void probe(const std::function<void(Probe&)>& body, cube::KernelOptions options = {},
                  IndexBits index_bits = IndexBits::narrow) {
  using namespace cube;
  constexpr u64 unreached = 0x5eed'5eed'5eed'5eed;
  std::vector<Wanted> wanted;
  const auto lambda = [&](Array<u32> data, Array<u64> results, Var<u64> zero, Var<usize>) {
    wanted.clear();
    Probe checks(data, results, zero, wanted);
    body(checks);
  };
  options.trace_once = true;  // A check takes the next result, in a branch too.
  const Buffer<u64> results = device().upload(std::vector<u64>(2048, unreached));
  device().launch(Kernel{"probe", lambda, options}, one_unit, device().upload(iota<u32>(8, 10)), results, 0,
                  index_bits == IndexBits::wide ? u64{1} << 31 : 0);
  device().sync();
  const std::vector<u64> found = results.download();
  REQUIRE(wanted.size() <= found.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i].check(found[i]);
}

}  // namespace testing
