// Powers with an integer exponent, by repeated squaring.
#pragma once

#include <cube/lang/assignment.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>

namespace cube {

/// A host exponent is unrolled, and a device exponent takes a loop over its bits. A negative one gives `1 / powi(x,
/// -n)`.
template <concepts::DeviceValue X, concepts::Operand N>
Var<value_t<X>> powi(const X& x, N exponent, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  using V = value_t<X>;
  static_assert(is_integer(operand_type<N>().scalar) && !operand_type<N>().is_vector(),
                "cube: the exponent of powi must be a scalar integer. For any other, use pow(x, y)");
  using Bits = ValueOf<OperandType{unsigned_type(operand_type<N>().scalar)}>;
  Var<V> power(1, at), square(x, at);
  const Var<value_t<N>> n = exponent;
  if constexpr (HostNumber<N>) {
    u64 rest = exponent < N{} ? 0 - static_cast<u64>(exponent) : static_cast<u64>(exponent);
    for (; rest != 0; rest /= 2, square *= square) {
      if (rest % 2 != 0) power *= square;
    }
  } else {
    Var<Bits> rest = cast<Bits>(cube::abs(n));
    while_([&] { return rest != 0; },
           [&] {
             power = select(rest % 2 != 0, power * square, power);
             square *= square;
             rest /= 2;
           });
  }
  detail::Trace::current(at);
  return select(n < 0, 1 / power, power);
}

}  // namespace cube
