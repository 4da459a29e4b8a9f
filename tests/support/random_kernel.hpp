// A seeded generator of kernels. It adds what a whole cube must do together: barriers, and the use of shared arrays.
#pragma once

#include <vector>

#include "support/random_statement_generator.hpp"

namespace testing::random_kernel {

class Generator : public StatementGenerator {
 public:
  using StatementGenerator::StatementGenerator;

  Statement kernel() {
    std::vector<Statement> statements;
    for (u32 i = 0; i < variable_count; ++i) statements.push_back(assign(i, {}, {}, 0, expression(variables_[i], 2)));
    const bool shares = below(5) < 2;
    if (shares) {
      may_exit_ = false;
      const Statement together = phases(2, {}).statement;
      statements.insert(statements.end(), {sequence(early_declarations_), together});
      may_exit_ = true;
    }
    for (int i = 0; i < (shares ? 2 : 5); ++i) statements.push_back(statement(3));
    return sequence(statements);
  }

 private:
  /// `Phase` has a bit for each, and together they stay within 48 KB.
  static constexpr u32 max_shared_arrays = 10;
  static constexpr Type word = Type::of(Scalar::u32);

  static u64 bit_of(const CommonArray& array) { return u64{1} << array.id; }
  bool has_room() const { return shared_arrays_ < max_shared_arrays; }

  /// It has one or two elements for each unit.
  CommonArray new_array() {
    const Type type = one_in(3) ? word : any_type();
    return {argument_arrays + shared_arrays_++, type, units() * (one_in(4) ? 2 : 1)};
  }

  Phase fill(const CommonArray& array) {
    std::vector<Statement> stores;
    for (u32 first = 0; first < array.size; first += units()) {
      const Expression x = without_nan(expression(array.type, 1));
      // The position keeps the elements different, so that one that is overwritten shows.
      const Expression varied =
          is_integer(x.type.scalar) ? apply(Op::add, x.type, {x, converted(unit_position(), x.type)}) : x;
      stores.push_back(write(array, plus(unit_position(), static_cast<int>(first)), varied));
    }
    return Phase::of(sequence(stores), {.written = bit_of(array)});
  }

  Expression any_element(const CommonArray& array) {
    const Expression x = one_in(3) ? expression(word, 1) : plus(unit_position(), static_cast<int>(below(array.size)));
    return apply(Op::rem, word, {x, constant(word, array.size)});
  }

  Phase read(const CommonArray& array) {
    if (one_in(4)) return {keep(load(array, unit_position()))};
    const Statement across = keep(load(array, any_element(array)));
    return Phase::of(one_in(4) ? branch(condition(1), across, sequence({})) : across, {.read_across = bit_of(array)});
  }

  /// Atomic updates, if the type has any, and then a read.
  Phase accumulate(const CommonArray& array) {
    const Scalar scalar = array.type.scalar;
    if (array.type.width > 1 || bytes_of(scalar) < (is_float(scalar) ? 2 : 4)) return read(array);
    const Expression at = any_element(array);
    const Phase updates{atomic_update(array, at, any_update(scalar))};
    return Phase::barrier().then(updates).then(Phase::barrier()).then(read(array));
  }

  /// A number below four that is the same for all units.
  Expression small_uniform() {
    if (one_in(2)) return constant(word, 2 + below(2));
    return apply(Op::bit_and, word, {converted(uniform_at(below(uniform_count)), word), constant(word, 3)});
  }

  /// Two kinds of array outlive what looks like their last use: one from before the loop that only the top of the body
  /// reads, and one that each iteration fills for the next.
  Phase uniform_loop(int depth, std::vector<CommonArray>& live) {
    const Expression iterations = small_uniform(), iteration = variable(variables_.size(), word);
    const bool is_open = one_in(4);  // and then counts from 1
    variables_.push_back(word);
    Phase body;
    if (!live.empty() && one_in(2)) {
      body = read(live.back());
      live.pop_back();
    }
    body = body.then(phases(depth, live));
    if (has_room() && one_in(3)) {
      const CommonArray carried = new_array();
      early_declarations_.push_back(declare_shared(carried));
      Phase first = read(carried);
      first.statement = branch(compare(Op::less, constant(word, is_open), iteration), first.statement, sequence({}));
      body = one_in(2) ? first.then(body).then(fill(carried)) : first.then(fill(carried)).then(body);
    }
    variables_.pop_back();
    body = body.repeatable();
    if (is_open) return {open_loop(body.statement), body.head, body.tail, body.always_waits};
    return {counted_loop(constant(word, 0), iterations, constant(word, 1), false, body.statement), body.head,
            body.tail};
  }

  Phase uniform_branch(int depth, const std::vector<CommonArray>& live) {
    const Expression test = compare(Op::less, small_uniform(), constant(word, 2));
    const Phase a = phases(depth, live), b = one_in(2) ? Phase{} : phases(depth, live);
    return {branch(test, a.statement, b.statement), a.head | b.head, a.tail | b.tail, a.always_waits && b.always_waits};
  }

  /// Arrays come into use and go out of it, with no more barriers than they need and a few that they do not. Those in
  /// `live` are filled.
  Phase phases(int depth, std::vector<CommonArray> live) {
    Phase all;
    for (u32 left = 1 + 2 * depth + below(2); left > 0; --left) {
      const u32 choice = below(depth > 0 ? 11 : 7);
      if (has_room() && (choice < 3 || live.empty())) {
        if (!one_in(3)) std::erase_if(live, [&](const CommonArray&) { return !one_in(4); });
        const CommonArray array = live.emplace_back(new_array());
        if (one_in(2)) {
          early_declarations_.push_back(declare_shared(array));
        } else {
          all = all.then({declare_shared(array)});
        }
        all = all.then(fill(array));
        all = all.then(one_in(3) ? accumulate(array) : read(array));
      } else if (choice >= 7) {
        all = all.then(choice == 7 ? uniform_branch(depth - 1, live) : uniform_loop(depth - 1, live));
      } else if (choice == 6 || live.empty()) {
        all = all.then({statement(1)});
      } else {
        const CommonArray array = live[below(live.size())];
        if (one_in(3)) all = all.then(fill(array));
        all = all.then(read(array));
      }
      if (one_in(4)) all = all.then(Phase::barrier());
    }
    return all;
  }

  u32 shared_arrays_ = 0;
  std::vector<Statement> early_declarations_;
};

}  // namespace testing::random_kernel
