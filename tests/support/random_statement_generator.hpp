// A seeded generator of the statements that any set of units may run.
#pragma once

#include <optional>
#include <vector>

#include "support/random_expression_generator.hpp"

namespace testing::random_kernel {

class StatementGenerator : public ExpressionGenerator {
 public:
  StatementGenerator(u64 seed, bool may_be_out_of_range) : ExpressionGenerator(seed, may_be_out_of_range) {
    for (u32 id = first_total; id < argument_arrays; ++id) total_updates_.push_back(any_update(scalar_of[id]));
  }

 protected:
  Statement statement(int depth) {
    if (depth-- <= 0) return simple_statement();
    switch (below(11)) {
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
      case 7: return grid_stride_loop(depth);
      case 8:
        return one_in(3) ? guarded_access(converted(unit_position(), position_type()), true)
                         : guarded_access(any_position(), false);
      default: return simple_statement();
    }
  }

  /// Adds `x` to a word of a buffer, so that what it reads is neither dropped nor lost.
  Statement keep(const Expression& x) {
    const Type word = element_of[first_words];
    const Expression at = constant(word, below(slice_length));
    Expression sum = load(first_words, at);
    const Scalar scalar = x.type.scalar;
    const Expression bits =
        is_float(scalar) ? apply(Op::bit_cast, x.type.with(unsigned_type(scalar)), {without_nan(x)}) : x;
    const Expression lane = x.type.width == 1 ? bits : extract(bits, constant(word, below(x.type.width)));
    if (bytes_of(scalar) == 8)
      sum = apply(Op::add, word, {sum, converted(apply(Op::shr, lane.type, {lane, constant(word, 32)}), word)});
    return assign(first_words, at, {}, 1, apply(Op::add, word, {sum, converted(lane, word)}));
  }

  static constexpr ir::Update updates[] = {ir::Update::add,     ir::Update::min,    ir::Update::max,
                                           ir::Update::bit_and, ir::Update::bit_or, ir::Update::bit_xor,
                                           ir::Update::exchange};

  /// One that the type has, and whose result does not depend on the order of the units.
  ir::Update any_update(Scalar type) { return updates[below(is_small_float(type) ? 1 : is_float(type) ? 3 : 6)]; }

  /// A sum of floats is the same in any order if all its terms are one number or zero.
  Statement atomic_update(const CommonArray& array, const Expression& at, ir::Update update) {
    const Type type = array.type;
    if (!is_float(type.scalar) || update != ir::Update::add) return write(array, at, expression(type, 2), update);
    const u64 term = reference::compute(Op::cast, Scalar::f64, type.scalar, reference::pack(0.3));
    return write(array, at, apply(Op::select, type, {condition(1), constant(type, term), constant(type, 0)}), update);
  }

  static Expression plus(const Expression& x, int offset) {
    if (offset == 0) return x;
    return apply(offset < 0 ? Op::sub : Op::add, x.type, {x, constant(x.type, std::abs(offset))});
  }

  bool may_exit_ = true;

 private:
  Statement assignment() {
    const bool to_memory = one_in(2);
    const u32 target = below(to_memory ? memory_count : variable_count);
    const Type type = to_memory ? element_of[target] : variables_[target];
    std::optional<Expression> element, lane;
    if (to_memory) element = index(slice_length, 1);
    if (type.width > 1 && one_in(2)) lane = index(type.width, 1);
    const Expression x = expression(lane ? type.lane() : type, 3);
    return assign(target, element, lane, type.width, to_memory ? without_nan(x) : x);
  }

  Statement block(int depth) {
    std::vector<Statement> statements;
    for (u32 left = below(4); left > 0; --left) statements.push_back(statement(depth));
    if (loops_ > 0 ? one_in(3) : may_exit_ && one_in(12))
      statements.push_back(jump(loops_ == 0 || (may_exit_ && one_in(6)) ? Op::exit
                                : one_in(2)                             ? Op::break_
                                                                        : Op::continue_));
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
      step = apply(Op::bit_or, step_type,
                   {apply(Op::sub, step_type, {index_of(step_type, 8), constant(step_type, 3)}),
                    constant(step_type, may_be_out_of_range_ ? 0 : 1)});
    const Expression middle = one_in(2) ? constant(type, value(type.scalar)) : expression(type, 1);
    const Expression low = apply(Op::saturating_sub, type, {middle, index_of(type, 4)});
    const Expression high = apply(Op::saturating_add, type, {middle, index_of(type, 4)});
    const bool descends = is_signed(step_type.scalar) && one_in(2), is_reversed = one_in(3);
    return counted_loop(descends ? high : low, descends ? low : high, step, is_reversed, loop_body(type, depth));
  }

  Statement simple_statement() {
    switch (below(10)) {
      case 0: {
        const u32 total = below(total_updates_.size());
        const CommonArray array = argument(first_total + total);
        const Type type = Type::of(any_integer());
        return atomic_update(array, index_of(type, array.size), total_updates_[total]);
      }
      case 1: {
        const Type word = element_of[first_words];
        const u32 array = below(2), kind = below(8);
        const auto order = static_cast<Order>(one_in(2) ? 0 : below(5));
        const Expression at = index(slice_length, 1), x = expression(word, 1);
        const Expression old = kind == 7
                                   ? own_atomic(array, {}, order, {at, one_in(2) ? load(array, at) : leaf(word), x})
                                   : own_atomic(array, updates[kind], order, {at, x});
        const u32 target = below(variable_count);
        return assign(target, {}, {}, variables_[target].width, converted(old, variables_[target]));
      }
      default: return assignment();
    }
  }

  Type position_type() { return one_in(3) ? Type::of(any_integer()) : size_type_; }

  /// An integer that is mostly near the range of the arguments' indices.
  Expression any_position() {
    const Type type = position_type();
    Expression unit = converted(unit_position(), type);
    switch (below(5)) {
      case 0: return expression(type, 1);
      case 1:
        return apply(Op::add, type, {apply(Op::mul, type, {unit, constant(type, 1 + below(3))}), index_of(type, 4)});
      case 2: return variables_.size() > variable_count ? variable(variables_.size() - 1, variables_.back()) : unit;
      default: return unit;
    }
  }

  /// A kernel that does not mask its accesses must mostly get through, or its results could not be compared.
  bool slips() { return one_in(may_be_out_of_range_ ? 3 : 10); }

  /// The tests that an author would write before using `i + offset` as an index below `length`. Now and then one is
  /// off by one or missing, and any may be undone by wrapping: only the run in plain C++ tells whether they hold.
  std::vector<Expression> guards(const Expression& i, int offset, const Expression& length, bool is_below_length) {
    const auto slip = [&] { return slips() ? 1 : 0; };
    std::vector<Expression> tests;
    if (const int least = std::max(-offset, 0) - slip(); least > 0 || (least == 0 && is_signed(i.type.scalar))) {
      tests.push_back(least == 1 && is_unsigned(i.type.scalar) && one_in(3)
                          ? compare(Op::not_equal, i, constant(i.type, 0))
                      : least > 0 && one_in(2) ? compare(Op::less, constant(i.type, least - 1), i)
                                               : compare(Op::less_equal, constant(i.type, least), i));
    }
    if ((is_below_length && offset <= 0) || (slips() && one_in(2))) return tests;
    const int margin = std::max(offset, 0) - slip();
    switch (below(5)) {
      case 0: tests.push_back(compare(Op::less, i, plus(length, -std::max(margin, 0)))); break;
      case 1: tests.push_back(compare(Op::less_equal, plus(i, margin + 1), length)); break;
      default:
        tests.push_back(margin < 0 ? compare(Op::less_equal, i, length) : compare(Op::less, plus(i, margin), length));
    }
    if (one_in(2)) std::swap(tests.front(), tests.back());
    return tests;
  }

  /// `body` where all the tests hold: under one branch, under one for each, or after jumps that skip it.
  Statement under(const std::vector<Expression>& tests, Statement body) {
    const Statement nothing = sequence({});
    const u32 form = below(4);
    if (form < 2 && tests.size() == 2) {
      return branch(
          form == 0 ? choose(tests[0], tests[1], constant(ir::boolean, 0)) : apply(Op::bit_and, ir::boolean, tests),
          body, nothing);
    }
    const bool jumps = form == 3 && (loops_ > 0 || (may_exit_ && one_in(4)));
    for (const Expression& test : tests) {
      body = jumps ? sequence({branch(apply(Op::bit_not, ir::boolean, {test}),
                                      jump(loops_ > 0 ? Op::continue_ : Op::exit), nothing),
                               body})
                   : branch(test, body, nothing);
    }
    return body;
  }

  /// A small block that uses an argument at or near `i`. Only a position that `is_own` may lead to a store; `i` is
  /// already known to be below the uniform `limit`, if there is one.
  Statement guarded_access(const Expression& i, bool is_own, std::optional<u32> limit = {}) {
    const auto guarded = [&](u32 length, int offset, const Statement& body) {
      return under(guards(i, offset, uniform_at(length), limit == length), body);
    };
    if (is_own && one_in(2)) {
      const Expression at = plus(i, output_offset_), x = expression(Type::of(Scalar::u32), 1);
      const Expression sum = one_in(2) ? x : apply(Op::add, x.type, {load(argument(output), at), x});
      return guarded(output_length, output_offset_, write(argument(output), at, sum));
    }
    const int offset = static_cast<int>(below(5)) - 2;
    const Expression size = converted(plus(i, offset), size_type_), length = uniform_at(input_length);
    const Expression element = load(argument(input), plus(i, offset));
    switch (below(8)) {
      case 0: {
        const Expression rows = uniform_at(table_rows), columns = uniform_at(table_columns);
        const Expression row = apply(Op::div, size_type_, {size, columns}),
                         column = apply(Op::rem, size_type_, {size, columns});
        const Expression test = one_in(2) ? compare(slips() ? Op::less_equal : Op::less, row, rows)
                                          : compare(Op::less, size, apply(Op::mul, size_type_, {rows, columns}));
        return under({test}, keep(load_from_table(argument(table), uniform_bits(table_columns), row, column)));
      }
      case 1: {
        const bool wraps = one_in(2);
        const Expression at =
            apply(wraps ? Op::rem : Op::min, size_type_, {size, plus(length, wraps || slips() ? 0 : -1)});
        const Statement use = keep(load(argument(input), at));
        return wraps || one_in(2) ? under({compare(Op::less, constant(size_type_, 0), length)}, use) : use;
      }
      case 2: {
        Expression chosen = element;
        for (const Expression& test : guards(i, offset, length, limit == input_length))
          chosen = choose(test, chosen, constant(element.type, 7));
        return keep(chosen);
      }
      case 3:
        return guarded(input_length, offset,
                       sequence({keep(element), keep(load(argument(input), plus(i, offset / 2)))}));
      case 4: return guarded_division(converted(plus(i, offset), Type::of(any_integer())));
      default: return guarded(input_length, offset, keep(element));
    }
  }

  /// Under a test that shows that the divisor is not zero, or now and then under one that does not.
  Statement guarded_division(const Expression& divisor) {
    const Expression zero = constant(divisor.type, 0);
    const Expression tests[] = {compare(Op::not_equal, divisor, zero), compare(Op::less, zero, divisor),
                                compare(Op::less, divisor, zero), compare(Op::less_equal, zero, divisor)};
    const Expression result = apply(one_in(2) ? Op::div : Op::rem, divisor.type, {leaf(divisor.type), divisor});
    return under({tests[slips() ? 3 : below(3)]}, keep(converted(result, Type::of(Scalar::u32))));
  }

  /// Each unit visits the positions that are its own modulo the size of the cube.
  Statement grid_stride_loop(int depth) {
    const Type type = position_type();
    const u32 limit = one_in(2) ? input_length : output_length;
    const Expression i = variable(variables_.size(), type);
    variables_.push_back(type);
    ++loops_;
    const Statement body =
        sequence({guarded_access(i, true, limit), one_in(2) ? guarded_access(i, true, limit) : statement(depth)});
    --loops_;
    variables_.pop_back();
    return counted_loop(converted(unit_position(), type), converted(uniform_at(limit), type), constant(type, units()),
                        one_in(6), body);
  }

  int loops_ = 0;
  int output_offset_ = static_cast<int>(below(3)) - 1;  // One for the whole kernel, or units would share elements.
  std::vector<ir::Update> total_updates_;
};

}  // namespace testing::random_kernel
