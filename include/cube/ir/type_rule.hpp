// The type rules of the op table, which the builder and the verifier both apply.
#pragma once

#include <algorithm>
#include <cube/ir/function.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

/// Whether a node with this rule must be given its result types. The other rules infer their single result, if any.
constexpr bool declares_results(Rule rule) {
  return rule == Rule::cast || rule == Rule::bit_cast || rule == Rule::splat || rule == Rule::value ||
         rule == Rule::pointer || rule == Rule::aggregate || rule == Rule::branch || rule == Rule::multiway ||
         rule == Rule::counted || rule == Rule::loop || rule == Rule::assembly;
}

struct Typing {
  bool valid = false;
  Type result = {};  ///< if the rule infers one
};

namespace typing {

inline bool kinds_match(const Function& function, const OpInfo& row, Span<Value> operands) {
  if (row.is_variadic() ? operands.size() < row.fixed_operands() : operands.size() != row.fixed_operands()) {
    return false;
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Type type = function.type(operands[i]);
    const char kind = row.operand_kind(i);
    if (kind != 'a' && !(kind == 'v' ? type.is_value() : type.is_address())) return false;
  }
  return operands.empty() || contains(row.domain, function.type(operands[0]).scalar);
}

inline bool all_are(const Function& function, Span<Value> operands, Type type) {
  return std::ranges::all_of(operands, [&](Value operand) { return function.type(operand) == type; });
}

inline bool are_fields(const Function& function, Span<Value> operands, Type aggregate) {
  for (u32 i = 0; i < operands.size(); ++i) {
    if (function.type(operands[i]) != field_type(aggregate, i, function.index_type())) return false;
  }
  return aggregate.is_aggregate() && operands.size() == field_count(aggregate);
}

/// Whether the operands from `first` on have the types `results`.
inline bool carries(const Function& function, Span<Value> operands, std::size_t first, Span<Type> results) {
  if (operands.size() != first + results.size()) return false;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (function.type(operands[first + i]) != results[i]) return false;
  }
  return true;
}

inline bool all_values(Span<Type> types) { return std::ranges::all_of(types, &Type::is_value); }

}  // namespace typing

/// Applies the rule of `op`. `declared` is read only if the rule declares its results.
inline Typing apply_rule(const Function& function, Op op, Span<Value> operands, const Attributes& attributes,
                         Span<Type> declared) {
  const OpInfo& row = info(op);
  if (!typing::kinds_match(function, row, operands)) return {};
  const auto operand = [&](std::size_t i) { return i < operands.size() ? function.type(operands[i]) : Type{}; };
  const Type a = operand(0), b = operand(1), c = operand(2);
  const Type result = declared.size() == 1 ? declared[0] : Type{};
  const Type usize = Type::of(function.index_type());
  switch (row.rule) {
    case Rule::same: return {typing::all_are(function, operands, a), a};
    case Rule::test: return {typing::all_are(function, operands, a), a.with(Scalar::boolean)};
    case Rule::count: return {true, a.with(Scalar::u32)};
    case Rule::shift: return {b == a.with(is_float(a.scalar) ? Scalar::i32 : Scalar::u32), a};
    case Rule::select: return {a == b.with(Scalar::boolean) && b == c, b};
    case Rule::cast: return {result == a.with(result.scalar)};
    case Rule::bit_cast:
      return {result == a.with(result.scalar) && result.bytes() == a.bytes() && result.scalar != Scalar::boolean &&
              a.scalar != Scalar::boolean};
    case Rule::splat: return {result.lane() == a && result.width > 1};
    case Rule::compose:
      return {a.is_scalar() && operands.size() > 1 && operands.size() <= detail::max_vector_width &&
                  typing::all_are(function, operands, a),
              Type::of(a.scalar, static_cast<u32>(operands.size()))};
    case Rule::extract: return {b.is_index(), a.lane()};
    case Rule::insert: return {b.is_index() && c == a.lane(), a};
    case Rule::value: return {result.is_value()};
    case Rule::pointer: return {result.kind == Kind::pointer};
    case Rule::aggregate: return {typing::are_fields(function, operands, result)};
    case Rule::field: {
      const u32 index = attributes.get<FieldAttributes>().index;
      return {index < field_count(a), field_type(a, index, usize.scalar)};
    }
    case Rule::element: return {a.kind == Kind::slice && b.is_index(), a.with(Kind::pointer)};
    case Rule::offset: return {b == usize && a.space != Space::slot, a};
    case Rule::lane_pointer: return {b.is_index() && a.space != Space::slot, a.lane()};
    case Rule::reinterpret: {
      const Type element = attributes.get<ReinterpretAttributes>().element;
      return {a.space != Space::slot, {a.kind, element.scalar, element.width, a.space}};
    }
    case Rule::in_cube:
      return {a.kind == Kind::pointer && (a.space == Space::shared || a.space == Space::cluster) &&
                  b == Type::of(Scalar::u32),
              a.pointer_in(Space::cluster)};
    case Rule::pointer_or: return {a.space == Space::global && b.space == a.space && c == boolean, a};
    case Rule::guard: return {a.kind != Kind::slice && b.is_index() && c == usize, a};
    case Rule::nonzero: return {a == b, a};
    case Rule::load: return {true, a.element()};
    case Rule::store: return {b == a.element()};
    case Rule::report: return {a == boolean && b.is_index() && c == usize};
    case Rule::exchange: return {a.width == 1 && b == a.element() && (c == b || c == Type{}), b};
    case Rule::vote: return {a == boolean, a};
    case Rule::ballot: return {a == function.mask_type() && b == boolean, a};
    case Rule::shuffle: return {a == function.mask_type() && c == Type::of(Scalar::u32), b};
    case Rule::plane_reduce: return {a == function.mask_type() && b.is_index() && b.bytes() == 4, b};
    case Rule::mma:
      return {a.bytes() == 16 && b.bytes() == 8 && a.scalar == b.scalar && c == Type::of(accumulator_type(a.scalar), 4),
              c};
    case Rule::matrices:
      return {a.space == Space::shared && a.bytes() == 16,
              Type::of(Scalar::u32, attributes.get<MatricesAttributes>().count)};
    case Rule::branch: return {a == boolean && typing::all_values(declared)};
    case Rule::multiway: return {a.is_index() && typing::all_values(declared)};
    case Rule::counted:
      return {a.is_index() && b == a && c == a.with(unsigned_type(a.scalar)) &&
              typing::carries(function, operands, bound_count(op), declared)};
    case Rule::loop: return {typing::carries(function, operands, 0, declared)};
    case Rule::jump: return {true};
    case Rule::assembly: return {typing::all_values(declared)};
  }
  return {};
}

}  // namespace cube::ir
