// The language's operators, casts and math for tiles. Each applies the scalar one to every element, with its type
// rules.
#pragma once

#include <cube/lang/bits.hpp>
#include <cube/lang/logic.hpp>
#include <cube/lang/math.hpp>
#include <cube/tiles/tile.hpp>

namespace cube::tiles {

#define CUBE_WITH_SCALAR(symbol)                                                      \
  template <class T, concepts::ScalarOperand B>                                       \
  auto operator symbol(const Tile<T>& a, B b) {                                       \
    return tiles::map([](const auto& x, const auto& y) { return x symbol y; }, a, b); \
  }
#define CUBE_ARITHMETIC(symbol, compound, op)   \
  CUBE_WITH_SCALAR(symbol)                      \
  template <class T, concepts::ScalarOperand B> \
  Tile<T>& operator compound(Tile<T>& a, B b) { \
    return a = a symbol b;                      \
  }
CUBE_DETAIL_BINARY_OPERATORS(CUBE_ARITHMETIC)
CUBE_WITH_SCALAR(<)
CUBE_WITH_SCALAR(<=)
CUBE_WITH_SCALAR(>)
CUBE_WITH_SCALAR(>=)
#undef CUBE_ARITHMETIC
#undef CUBE_WITH_SCALAR

// C++ also tries `==` with its operands exchanged, so neither may convert. `&&` and `||` compute both sides.
#define CUBE_OPERATOR(symbol, scalar_symbol)                                                 \
  template <class A, class B>                                                                \
  requires concepts::TileOperands<A, B>                                                      \
  auto operator symbol(A a, B b) {                                                           \
    return tiles::map([](const auto& x, const auto& y) { return x scalar_symbol y; }, a, b); \
  }
CUBE_OPERATOR(==, ==)
CUBE_OPERATOR(!=, !=)
CUBE_OPERATOR(&&, &&)
CUBE_OPERATOR(||, ||)
#undef CUBE_OPERATOR

#define CUBE_OPERATOR(symbol)                                        \
  template <class T>                                                 \
  auto operator symbol(const Tile<T>& tile) {                        \
    return tiles::map([](const auto& x) { return symbol x; }, tile); \
  }
CUBE_OPERATOR(-)
CUBE_OPERATOR(~)
CUBE_OPERATOR(!)
#undef CUBE_OPERATOR

#define CUBE_UNARY(name)                                                  \
  template <class T>                                                      \
  auto name(const Tile<T>& tile) {                                        \
    return tiles::map([](const auto& x) { return cube::name(x); }, tile); \
  }
// The second overload is a better match than std::min and std::max, under `using namespace std`.
#define CUBE_BINARY(name)                                                                     \
  template <class A, class B>                                                                 \
  requires concepts::TileOperands<A, B>                                                       \
  auto name(A a, B b, SourceLocation at = SourceLocation::here()) {                           \
    detail::Trace::current(at);                                                               \
    return tiles::map([](const auto& x, const auto& y) { return cube::name(x, y); }, a, b);   \
  }                                                                                           \
  template <class T>                                                                          \
  auto name(const Tile<T>& a, const Tile<T>& b, SourceLocation at = SourceLocation::here()) { \
    detail::Trace::current(at);                                                               \
    return tiles::map([](const auto& x, const auto& y) { return cube::name(x, y); }, a, b);   \
  }
#define CUBE_TERNARY(name)                                                                                       \
  template <class A, class B, class C>                                                                           \
  requires concepts::TileOperands<A, B, C>                                                                       \
  auto name(A a, B b, C c, SourceLocation at = SourceLocation::here()) {                                         \
    detail::Trace::current(at);                                                                                  \
    return tiles::map([](const auto& x, const auto& y, const auto& z) { return cube::name(x, y, z); }, a, b, c); \
  }
// clang-format off
CUBE_UNARY(abs)   CUBE_BINARY(min)   CUBE_BINARY(max)     CUBE_BINARY(copysign) CUBE_BINARY(fmod) CUBE_BINARY(mod_floor)
CUBE_UNARY(floor) CUBE_UNARY(ceil)   CUBE_UNARY(trunc)    CUBE_UNARY(round)     CUBE_UNARY(rint)
CUBE_UNARY(sqrt)  CUBE_UNARY(rsqrt)  CUBE_UNARY(cbrt)     CUBE_BINARY(pow)      CUBE_BINARY(hypot)
CUBE_UNARY(exp)   CUBE_UNARY(exp2)   CUBE_UNARY(expm1)    CUBE_TERNARY(fma)     CUBE_TERNARY(clamp)
CUBE_UNARY(log)   CUBE_UNARY(log2)   CUBE_UNARY(log10)    CUBE_UNARY(log1p)
CUBE_UNARY(sin)   CUBE_UNARY(cos)    CUBE_UNARY(tan)
CUBE_UNARY(asin)  CUBE_UNARY(acos)   CUBE_UNARY(atan)     CUBE_BINARY(atan2)
CUBE_UNARY(sinh)  CUBE_UNARY(cosh)   CUBE_UNARY(tanh)
CUBE_UNARY(asinh) CUBE_UNARY(acosh)  CUBE_UNARY(atanh)
CUBE_UNARY(erf)   CUBE_UNARY(erfc)   CUBE_UNARY(tgamma)   CUBE_UNARY(lgamma)
CUBE_UNARY(isnan) CUBE_UNARY(isinf)  CUBE_UNARY(isfinite) CUBE_UNARY(signbit)   CUBE_UNARY(popcount)
#undef CUBE_UNARY
#undef CUBE_BINARY
#undef CUBE_TERNARY

template <concepts::ElementType T, class U>
Tile<T> cast(const Tile<U>& tile) {
  // Even a map that changes nothing would take a loaded operand of `dot` through the registers.
  if constexpr (std::is_same_v<T, U>) return tile;
  else return tiles::map([](const auto& x) { return cube::cast<T>(x); }, tile);
}
// clang-format on

template <concepts::ElementType T, class U>
Tile<T> bit_cast(const Tile<U>& tile) {
  return tiles::map([](const auto& x) { return cube::bit_cast<T>(x); }, tile);
}

/// `a` where the condition holds, and `b` elsewhere. Both are computed.
template <class C, class A, class B>
requires concepts::TileOperands<C, A, B>
auto select(C condition, A a, B b, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  const auto choose = [](const auto& holds, const auto& x, const auto& y) {
    return detail::blend(proxy::Value<bool>(detail::recorded_condition(holds)), x, y);
  };
  return tiles::map(choose, condition, a, b);
}

/// This only reports the mistake.
template <class T, class F>
void if_(const Tile<T>& condition, const F& /*body*/) {
  static_cast<void>(static_cast<bool>(condition));
}

}  // namespace cube::tiles
