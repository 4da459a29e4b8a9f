// A seeded generator of kernels.
#pragma once

#include <random>
#include <vector>

#include "support/random_statements.hpp"

namespace testing::random_kernel {

class Generator {
 public:
  /// With `strays`, indices may be out of range.
  Generator(u64 seed, bool strays) : random_(seed), strays_(strays), cooperates_(one_in(2)) {
    for (u32 i = 0; i < variable_count; ++i)
      variables_.push_back(Type::of(any_scalar(), one_in(3) ? 2U << below(2) : 1));
  }

  const std::vector<Type>& variables() const { return variables_; }

  Statement kernel() {
    std::vector<Statement> statements;
    for (u32 i = 0; i < variable_count; ++i) statements.push_back(assign(i, {}, {}, 0, expression(variables_[i], 2)));
    for (int i = 0; i < 5; ++i) statements.push_back(statement(3));
    return sequence(statements);
  }

  u64 value(Scalar type) {
    const std::vector<u64> edges = reference::edge_values(type);
    if (type == Scalar::boolean || one_in(3)) return edges[below(edges.size())];
    return reference::compute(Op::cast, Scalar::i64, type, one_in(2) ? random_() % 16 - 5 : random_() >> below(64));
  }

 private:
  u32 below(std::size_t limit) { return static_cast<u32>(random_() % limit); }
  bool one_in(u32 n) { return below(n) == 0; }
  Scalar any_scalar() { return reference::all_types[below(std::size(reference::all_types))]; }
  Scalar any_integer() {
    const bool has_sign = one_in(2);
    return detail::integer_type(has_sign, 1U << below(4));
  }

  static Expression converted(const Expression& x, Type to) {
    const Expression cast = x.type.scalar == to.scalar ? x : apply(Op::cast, x.type.with(to.scalar), {x});
    return x.type.width == to.width ? cast : compose(to, {cast});
  }

  /// `x` in the type and width that are wanted.
  Expression fitted(const Expression& x, Type to) {
    return converted(x.type.width == to.width || x.type.width == 1 ? x : extract(x, index(x.type.width, 0)), to);
  }

  /// An integer of any type from 0 up to `limit`, which is a power of two; or now and then just outside.
  Expression index(u32 limit, int depth) {
    const Type type = Type::of(any_integer());
    const bool strays = strays_ && one_in(4);
    if (one_in(3)) return constant(type, below(limit + strays));
    const Expression inside = apply(Op::bit_and, type, {expression(type, depth), constant(type, limit - 1)});
    return strays ? apply(one_in(2) ? Op::add : Op::sub, type, {inside, constant(type, 1)}) : inside;
  }

  Expression leaf(Type type) {
    const u32 position = below(variables_.size());
    switch (below(6)) {
      case 0: return constant(type, value(type.scalar));
      case 1: return converted(unit_position(), type);
      case 2: return fitted(load(below(memory_count), constant(Type::of(Scalar::u32), position % run_length)), type);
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
      if (row.has(ir::trait::partial) && is_integer(from)) x[1] = apply(Op::bit_or, type, {x[1], constant(type, 1)});
      if (row.rule == ir::Rule::shift && !one_in(4))
        x[1] = apply(Op::bit_and, x[1].type, {x[1], constant(x[1].type, 63)});
      return apply(op, type, x);
    }
  }

  Expression cooperation(Type type, int depth) {
    const auto which = static_cast<PlaneOp>(below(static_cast<u32>(PlaneOp::count)));
    const Expression x = which == PlaneOp::ballot ? condition(depth) : expression(type.with(any_integer()), depth);
    return converted(plane_op(which, x, one_in(8) ? 33 : below(6)), type);
  }

  Expression expression(Type type, int depth) {
    if (depth-- <= 0) return leaf(type);
    switch (below(10)) {
      case 0: return leaf(type);
      case 1: {
        const u32 array = below(memory_count);
        return fitted(load(array, index(run_length, depth)), type);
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
      default: return operation(type, depth);
    }
  }

  /// Comparisons of small numbers go both ways, where most random conditions would be always true.
  Expression condition(int depth) {
    if (one_in(3)) return expression(ir::boolean, depth);
    const Expression x = index(8, depth);
    return apply(one_in(2) ? Op::less : Op::not_equal, ir::boolean, {x, constant(x.type, 1 + below(6))});
  }

  Statement assignment() {
    const bool to_memory = one_in(2);
    const u32 target = below(to_memory ? memory_count : variable_count);
    const Type type = to_memory ? element_of[target] : variables_[target];
    std::optional<Expression> element, lane;
    if (to_memory) element = index(run_length, 1);
    if (type.width > 1 && one_in(2)) lane = index(type.width, 1);
    const Expression x = expression(lane ? type.lane() : type, 3);
    return assign(target, element, lane, type.width, to_memory ? without_nan(x) : x);
  }

  Statement block(int depth) {
    std::vector<Statement> statements;
    for (u32 left = below(4); left > 0; --left) statements.push_back(statement(depth));
    if (one_in(loops_ > 0 ? 3 : 12))
      statements.push_back(jump(loops_ == 0 || one_in(6) ? Op::exit : one_in(2) ? Op::break_ : Op::continue_));
    return sequence(statements);
  }

  Statement loop_body(Type counter, int depth) {
    variables_.push_back(counter);
    ++loops_;
    const std::vector<Statement> parts = {statement(depth), statement(depth), assignment()};
    --loops_;
    variables_.pop_back();
    return sequence(parts);
  }

  /// The bounds are a few apart and may be at the ends of their type, so that a step could wrap.
  Statement range_loop(int depth) {
    const Type type = Type::of(any_integer()), step_type = Type::of(any_integer());
    const u64 steps[] = {1, 1, 2, 3, highest(step_type.scalar), ~u64{0}, ~u64{0} - 2, lowest(step_type.scalar) | 1};
    Expression step = constant(step_type, canonical(step_type.scalar, steps[below(std::size(steps))]));
    if (one_in(3))
      step =
          apply(Op::bit_or, step_type,
                {apply(Op::sub, step_type, {index_of(step_type, 8), constant(step_type, 3)}), constant(step_type, 1)});
    const Expression middle = one_in(2) ? constant(type, value(type.scalar)) : expression(type, 1);
    const Expression low = apply(Op::saturating_sub, type, {middle, index_of(type, 4)});
    const Expression high = apply(Op::saturating_add, type, {middle, index_of(type, 4)});
    const bool descends = is_signed(step_type.scalar) && one_in(2), is_reversed = one_in(3);
    return counted_loop(descends ? high : low, descends ? low : high, step, is_reversed, loop_body(type, depth));
  }

  Expression index_of(Type type, u32 limit) {
    return apply(Op::bit_and, type, {leaf(type), constant(type, limit - 1)});
  }

  Statement statement(int depth) {
    if (depth-- <= 0) return assignment();
    switch (below(9)) {
      case 0:
      case 1:
      case 2: {
        const Expression test = condition(2);
        const Statement then = block(depth);
        return branch(test, then, block(depth));
      }
      case 3: {
        const Expression subject = index_of(Type::of(Scalar::u32), 4);
        return multiway(subject, {block(depth), block(depth), block(depth)});
      }
      case 4:
      case 5: return range_loop(depth);
      case 6: return open_loop(loop_body(Type::of(Scalar::u32), depth));
      default: return assignment();
    }
  }

  std::mt19937_64 random_;
  bool strays_, cooperates_;
  std::vector<Type> variables_;
  int loops_ = 0;
};

}  // namespace testing::random_kernel
