// Term: a scalar of the function that is being built, with operators that append IR. Emulated ops are written in it.
//
// Its type is a run-time value, so one routine serves every width and costs a user's build no instantiations.
// Its ops mean what the *hardware's* instructions do, which is less than the IR promises: a shift needs a count below
// the width, a conversion to an integer a value in range, and `/`, `sqrt` and `fma` of floats may be inexact.
#pragma once

#include <concepts>
#include <cube/core/number.hpp>
#include <cube/ir/builder.hpp>
#include <cube/support/function_ref.hpp>
#include <type_traits>

namespace cube::codegen::spirv {

using detail::FunctionRef;
using detail::Span;
using ir::Op;
using ir::Scalar;

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

class Term {
 public:
  Term(ir::Builder& builder, ir::Value value) : builder_(&builder), value_(value) {}

  ir::Value value() const { return value_; }
  ir::Builder& builder() const { return *builder_; }
  Scalar type() const { return builder_->type(value_).scalar; }
  const detail::Capabilities& capabilities() const { return builder_->function().capabilities(); }

  /// A constant of any type, or of this term's own.
  template <Arithmetic T>
  Term constant(Scalar type, T number) const {
    return {*builder_, builder_->constant(ir::Type::of(type), detail::Number(number).bits_as(type))};
  }
  template <Arithmetic T>
  Term like(T number) const {
    return constant(type(), number);
  }
  Term like(Term other) const { return {*builder_, other.value_}; }

  Term to(Scalar other) const { return {*builder_, builder_->cast(value_, other)}; }
  /// The same bits as another type, and as an unsigned or a signed integer.
  Term as(Scalar other) const {
    return other == type() ? *this : Term(*builder_, builder_->value(Op::bit_cast, ir::Type::of(other), {value_}));
  }
  Term bits() const { return as(unsigned_type(type())); }
  Term signed_bits() const { return as(detail::integer_type(true, bytes_of(type()))); }

  /// An op whose first operand is this term. A host number takes its type.
  template <class... Others>
  Term apply(Op op, Others... others) const {
    return {*builder_, builder_->value(op, {value_, like(others).value_...})};
  }

  Term operator-() const { return apply(Op::neg); }
  Term operator!() const { return apply(Op::bit_not); }
  Term operator<<(Term count) const { return apply(Op::shl, count.to(Scalar::u32)); }
  Term operator>>(Term count) const { return apply(Op::shr, count.to(Scalar::u32)); }
  Term operator<<(u32 count) const { return *this << constant(Scalar::u32, count); }
  Term operator>>(u32 count) const { return *this >> constant(Scalar::u32, count); }

#define CUBE_OPERATOR(symbol, left, op, right)                                      \
  friend Term operator symbol(Term a, Term b) { return left.apply(Op::op, right); } \
  template <Arithmetic T>                                                           \
  friend Term operator symbol(Term a, T b) {                                        \
    return a symbol a.like(b);                                                      \
  }                                                                                 \
  template <Arithmetic T>                                                           \
  friend Term operator symbol(T a, Term b) {                                        \
    return b.like(a) symbol b;                                                      \
  }
  CUBE_OPERATOR(+, a, add, b)
  CUBE_OPERATOR(-, a, sub, b)
  CUBE_OPERATOR(*, a, mul, b)
  CUBE_OPERATOR(/, a, div, b)
  CUBE_OPERATOR(%, a, rem, b)
  CUBE_OPERATOR(&, a, bit_and, b)
  CUBE_OPERATOR(|, a, bit_or, b)
  CUBE_OPERATOR(^, a, bit_xor, b)
  CUBE_OPERATOR(==, a, equal, b)
  CUBE_OPERATOR(!=, a, not_equal, b)
  CUBE_OPERATOR(<, a, less, b)
  CUBE_OPERATOR(>, b, less, a)
  CUBE_OPERATOR(<=, a, less_equal, b)
  CUBE_OPERATOR(>=, b, less_equal, a)
#undef CUBE_OPERATOR

 private:
  ir::Builder* builder_;
  ir::Value value_;
};

inline Term abs(Term x) { return x.apply(Op::abs); }
inline Term is_nan(Term x) { return x.apply(Op::isnan); }
inline Term is_infinite(Term x) { return x.apply(Op::isinf); }

template <class B>
Term min(Term a, B b) {
  return a.apply(Op::min, b);
}
template <class B>
Term max(Term a, B b) {
  return a.apply(Op::max, b);
}
/// `a * b + c`, fused or not.
template <class B, class C>
Term multiply_add(Term a, B b, C c) {
  return a.apply(Op::fma, b, c);
}

/// Both arms are computed. One of them may be a host number.
inline Term select(Term condition, Term a, Term b) { return condition.apply(Op::select, a, b); }
template <Arithmetic T>
Term select(Term condition, Term a, T b) {
  return select(condition, a, a.like(b));
}
template <Arithmetic T>
Term select(Term condition, T a, Term b) {
  return select(condition, b.like(a), b);
}

/// Only the chosen arm is computed.
inline Term either(Term condition, Scalar type, FunctionRef<Term()> then, FunctionRef<Term()> otherwise) {
  ir::Builder& builder = condition.builder();
  ir::Node& branch = builder.add(Op::if_, {condition.value()}, {}, {ir::Type::of(type)});
  for (const FunctionRef<Term()> arm : {then, otherwise})
    builder.inside(builder.add_region(branch), [&] { builder.add(Op::yield, {arm().value()}); });
  return {builder, branch.result()};
}

/// Replaces `state` by `step(state, count)`, for each `count` from the i32 `first` down in steps of `stride`, while
/// that is positive.
inline Term count_down(Term first, u32 stride, Term state, FunctionRef<Term(Term, Term)> step) {
  ir::Builder& builder = state.builder();
  ir::Node& loop = builder.add(
      Op::for_, {first.like(0).value(), first.value(), first.constant(Scalar::u32, stride).value(), state.value()},
      ir::LoopAttributes{.has_plain_step = true}, {ir::Type::of(state.type())});
  builder.inside(builder.add_region(loop), [&] {
    const ir::Values arguments = builder.function().region(builder.region).arguments;
    builder.add(Op::continue_, {step({builder, arguments[1]}, first - Term(builder, arguments[0])).value()});
  });
  return {builder, loop.result()};
}

}  // namespace cube::codegen::spirv
