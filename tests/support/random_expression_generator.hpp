// A seeded generator of a launch's arguments, and of expressions over them.
#pragma once

#include <map>
#include <random>
#include <vector>

#include "support/random_memory.hpp"

namespace testing::random_kernel {

/// The positions of the uniform values. One scalar argument of each integer type comes first, in the order of `Scalar`.
enum Uniform : u32 {
  integer_arguments = 8,
  size_argument = integer_arguments,
  input_length,
  output_length,
  table_rows,
  table_columns,
  table_stride,
  uniform_count
};

class ExpressionGenerator {
 public:
  /// With `may_be_out_of_range`, indices into a unit's own arrays and vectors may be out of range.
  ExpressionGenerator(u64 seed, bool may_be_out_of_range) : random_(seed), may_be_out_of_range_(may_be_out_of_range) {
    for (const Scalar type : reference::all_types) edges_[type] = reference::edge_values(type);
    for (u32 i = 0; i < variable_count; ++i) variables_.push_back(any_type());
    for (u32 i = 0; i < integer_arguments; ++i) uniforms_[i] = value(uniform_type(i).scalar);
    uniforms_[size_argument] = random_() >> (33 + below(31));
    for (const u32 length : {input_length, output_length}) uniforms_[length] = below(one_in(4) ? 3 : 150);
    uniforms_[table_rows] = 1 + below(9);
    uniforms_[table_columns] = uniforms_[table_stride] = 1 + below(17);
  }

  u32 units() const { return units_; }
  const std::vector<Type>& variables() const { return variables_; }
  u64 uniform_bits(u32 position) const { return uniforms_[position]; }

  CommonArray argument(u32 id) const {
    const u64 sizes[] = {uniforms_[input_length], uniforms_[table_rows] * uniforms_[table_columns],
                         uniforms_[output_length]};
    return {id, Type::of(scalar_of[id]), id < first_total ? static_cast<u32>(sizes[id]) : 4};
  }

  u64 value(Scalar type) {
    const std::vector<u64>& edges = edges_[type];
    if (type == Scalar::boolean || one_in(3)) return edges[below(edges.size())];
    return reference::compute(Op::cast, Scalar::i64, type, one_in(2) ? random_() % 16 - 5 : random_() >> below(64));
  }

 protected:
  u32 below(std::size_t limit) { return static_cast<u32>(random_() % limit); }
  bool one_in(u32 n) { return below(n) == 0; }
  Scalar any_integer() {
    const bool has_sign = one_in(2);
    return detail::integer_type(has_sign, 1U << below(4));
  }

  Type any_type() {
    const Scalar scalar = any_scalar();
    return Type::of(scalar, one_in(3) ? 2U << below(2) : 1);
  }

  /// The 8-bit floats have few ops and few values, so they come half as often as the other types.
  Scalar any_scalar() {
    const Scalar type = reference::all_types[below(std::size(reference::all_types))];
    return is_byte_float(type) && one_in(2) ? any_scalar() : type;
  }

  Type uniform_type(u32 position) const {
    return position < integer_arguments ? Type::of(detail::integer_type(position < 4, 1U << position % 4)) : size_type_;
  }
  Expression uniform_at(u32 position) const { return uniform(position, uniform_type(position), uniforms_[position]); }

  /// `x` in the type and width that are wanted.
  Expression fitted(const Expression& x, Type to) {
    return converted(x.type.width == to.width || x.type.width == 1 ? x : extract(x, index(x.type.width, 0)), to);
  }

  /// An integer of any type from 0 up to `limit`, which is a power of two; or now and then just outside.
  Expression index(u32 limit, int depth) {
    const Type type = Type::of(any_integer());
    const bool may_be_out_of_range = may_be_out_of_range_ && one_in(4);
    if (one_in(3)) return constant(type, below(limit + may_be_out_of_range));
    const Expression inside = apply(Op::bit_and, type, {expression(type, depth), constant(type, limit - 1)});
    return may_be_out_of_range ? apply(one_in(2) ? Op::add : Op::sub, type, {inside, constant(type, 1)}) : inside;
  }

  Expression leaf(Type type) {
    const u32 position = below(variables_.size());
    switch (below(7)) {
      case 0: return constant(type, value(type.scalar));
      case 1: return converted(unit_position(), type);
      case 2: return fitted(load(below(memory_count), constant(Type::of(Scalar::u32), position % slice_length)), type);
      case 3: return converted(uniform_at(below(uniform_count)), type);
      default: return fitted(variable(position, variables_[position]), type);
    }
  }

  Expression operation(Type type, int depth) {
    for (;;) {
      const auto op = static_cast<Op>(below(ir::op_count));
      const Scalar from = any_scalar();
      const ir::OpInfo& row = info(op);
      // The sign of a NaN is up to the device.
      if (!row.has(ir::trait::exact) || op == Op::signbit || op == Op::copysign || !contains(row.domain, from))
        continue;
      if (op == Op::select)
        return apply(op, type,
                     {expression(type.with(Scalar::boolean), depth), expression(type, depth), expression(type, depth)});
      if (op == Op::bit_cast &&
          (bytes_of(from) != bytes_of(type.scalar) || type.scalar == Scalar::boolean || from == Scalar::boolean))
        continue;
      if (!ir::declares_results(row.rule) && untyped::result_type(op, from) != type.scalar) continue;

      std::vector<Expression> x;
      for (std::size_t i = 0; i < row.operands.size(); ++i)
        x.push_back(expression(type.with(untyped::operand_type(op, from, i)), depth));
      if (op == Op::bit_cast) x[0] = without_nan(x[0]);
      // An expression may be unused, and then no divisor is reported. So only a kernel that masks gets zeros here.
      if (row.has(ir::trait::partial) && is_integer(from) && !may_be_out_of_range_)
        x[1] = apply(Op::bit_or, type, {x[1], constant(type, 1)});
      if (row.rule == ir::Rule::shift && !one_in(4))
        x[1] = apply(Op::bit_and, x[1].type, {x[1], constant(x[1].type, 63)});
      return apply(op, type, x);
    }
  }

  Expression cooperation(Type type, int depth) {
    const auto which = static_cast<PlaneOp>(below(static_cast<u32>(PlaneOp::count)));
    const bool adds = which == PlaneOp::sum || which == PlaneOp::inclusive_sum;
    const bool orders = which == PlaneOp::min || which == PlaneOp::max;
    Scalar scalar = adds ? any_integer() : any_scalar();
    while (orders && !contains(ir::Domain::number, scalar)) scalar = any_scalar();
    const Expression x = which == PlaneOp::ballot ? condition(depth) : expression(type.with(scalar), depth);
    return converted(plane_op(which, x, one_in(8) ? 33 : below(6)), type);
  }

  /// By a uniform value, in its own type or converted. One that is zero in this launch is tested first, or masked.
  Expression division(Type type, int depth) {
    const u32 position = below(uniform_count);
    const Scalar own = uniform_type(position).scalar;
    const Type in = type.with(one_in(4) ? any_integer() : own);
    const Expression divisor = converted(uniform_at(position), in.lane());
    const Op op = one_in(2) ? Op::div : Op::rem;
    // Most random values are small, and a wrong reciprocal shows only in large ones.
    Expression x = expression(in, depth);
    if (one_in(2)) x = apply(Op::bit_xor, in, {x, constant(in, canonical(in.scalar, random_()))});
    const Expression result = apply(op, in, {x, converted(divisor, in)}), zero = constant(in.lane(), 0);
    if ((may_be_out_of_range_ || canonical(in.scalar, uniforms_[position]) != 0) && !one_in(8))
      return converted(result, type);
    return converted(choose(compare(Op::not_equal, divisor, zero), result, leaf(in)), type);
  }

  Expression expression(Type type, int depth) {
    if (depth-- <= 0) return leaf(type);
    switch (below(11)) {
      case 0: return leaf(type);
      case 1: {
        const u32 array = below(memory_count);
        return fitted(load(array, index(slice_length, depth)), type);
      }
      case 2: {
        const std::vector<Expression> x = {condition(depth), expression(type, depth), expression(type, depth)};
        return choose(x[0], x[1], x[2]);
      }
      case 3: {
        std::vector<Expression> lanes;
        for (u32 k = 0; k < type.width; ++k) lanes.push_back(expression(type.lane(), depth));
        return type.width == 1 ? lanes[0] : compose(type, lanes);
      }
      case 4: return cooperates_ && one_in(2) ? cooperation(type, depth) : operation(type, depth);
      case 5: return division(type, depth);
      default: return operation(type, depth);
    }
  }

  /// Comparisons of small numbers go both ways, where most random conditions would be always true.
  Expression condition(int depth) {
    if (one_in(3)) return expression(ir::boolean, depth);
    const Expression x = index(8, depth);
    return apply(one_in(2) ? Op::less : Op::not_equal, ir::boolean, {x, constant(x.type, 1 + below(6))});
  }

  Expression index_of(Type type, u32 limit) {
    return apply(Op::bit_and, type, {leaf(type), constant(type, limit - 1)});
  }

  std::mt19937_64 random_;
  bool may_be_out_of_range_;
  static constexpr Type size_type_ = Type::of(Scalar::u64);
  std::vector<Type> variables_;

 private:
  bool cooperates_ = one_in(2);
  u32 units_ = one_in(4) ? max_units : 43;  // Only whole planes let the passes know a mask.
  u64 uniforms_[uniform_count] = {};
  std::map<Scalar, std::vector<u64>> edges_;
};

}  // namespace testing::random_kernel
