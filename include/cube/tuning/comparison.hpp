// Compares the elements that two candidates have left in an argument.
#pragma once

#include <bit>
#include <cmath>
#include <cube/tuning/arguments.hpp>
#include <cube/tuning/options.hpp>
#include <string>
#include <vector>

namespace cube::detail::tuning {

/// Any two NaNs agree, and an infinity only with itself.
inline bool agree(Number expected, Number found, const TunerOptions& options) {
  if (!is_float(expected.type())) return expected.bits_as(Scalar::u64) == found.bits_as(Scalar::u64);
  // This tests the bits, since the user's program may be built with -ffast-math.
  constexpr u64 infinity = u64{0x7ff} << 52, no_sign = ~u64{0} >> 1;
  const u64 a = expected.bits_as(Scalar::f64), b = found.bits_as(Scalar::f64);
  if (a == b || ((a & no_sign) > infinity && (b & no_sign) > infinity)) return true;
  if ((a & no_sign) >= infinity || (b & no_sign) >= infinity) return false;
  const f64 x = std::bit_cast<f64>(a), y = std::bit_cast<f64>(b);
  return std::abs(x - y) <= options.absolute_tolerance + options.relative_tolerance * std::abs(x);
}

/// Describes the first scalar that differs, and is empty if none does. A struct's padding is ignored.
inline std::string first_difference(const TunedArgument& argument, const std::vector<u8>& expected,
                                    const std::vector<u8>& found, const TunerOptions& options) {
  if (expected == found) return {};
  for (u64 at = 0; at < found.size(); at += argument.bytes_each) {
    for (const Field& field : argument.fields) {
      const Number a = field.in(&expected[at]), b = field.in(&found[at]);
      if (agree(a, b, options)) continue;
      return text({argument.holds_structs ? text({"the member at byte ", field.offset, " of "}) : "", "element ",
                   at / argument.bytes_each, argument.view != nullptr ? " in memory" : "", " is ", b.to_text(),
                   " and not ", a.to_text()});
    }
  }
  return {};
}

}  // namespace cube::detail::tuning
