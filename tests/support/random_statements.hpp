// The statements of random kernels. Each can record itself, and can run itself in plain C++.
#pragma once

#include <optional>

#include "support/random_expressions.hpp"

namespace testing::random_kernel {

struct Statement {
  SharedFunction<void, Scope&> record;
  SharedFunction<Mask, State&, Mask> run;  // gives the units that go on
};

inline Statement sequence(const std::vector<Statement>& statements) {
  return {[=](Scope& scope) {
            for (const Statement& statement : statements) statement.record(scope);
          },
          [=](State& state, Mask mask) {
            for (const Statement& statement : statements) mask = statement.run(state, mask);
            return mask;
          }};
}

/// Assigns to a variable, or with an index to an element of an array; with a lane, only to that.
inline Statement assign(u32 target, const std::optional<Expression>& index, const std::optional<Expression>& lane,
                        u32 width, const Expression& value) {
  return {[=](Scope& scope) {
            const ir::Value x = value.record(scope);
            const record::LValue whole =
                index ? scope.memory[target].at(index->record(scope), record::Check::on) : scope.variables[target];
            (lane ? whole.lane_at(lane->record(scope), record::Check::on) : whole).write(x);
          },
          [=](State& state, Mask mask) {
            const PerUnit x = value.run(state, mask), i = index ? index->run(state, mask) : x,
                          k = lane ? lane->run(state, mask) : x;
            for_units(mask, [&](u32 unit) {
              Lanes* const whole = index ? state.element(target, unit, i[unit][0]) : &state.variables[target][unit];
              if (whole != nullptr && !lane) *whole = x[unit];
              if (whole != nullptr && lane && k[unit][0] < width) (*whole)[k[unit][0]] = x[unit][0];
            });
            return mask;
          }};
}

inline Statement branch(const Expression& condition, const Statement& then, const Statement& otherwise) {
  return {[=](Scope& scope) {
            if_(proxy::Value<bool>(condition.record(scope)), [&] { then.record(scope); }).else_([&] {
              otherwise.record(scope);
            });
          },
          [=](State& state, Mask mask) {
            const Mask chosen = where(condition.run(state, mask), mask);
            return then.run(state, chosen) | otherwise.run(state, mask & ~chosen);
          }};
}

/// A switch on a u32 with the cases 0, {1, 3} and default.
inline Statement multiway(const Expression& subject, const std::array<Statement, 3>& arms) {
  return {[=](Scope& scope) {
            const auto arm = [&](std::size_t i) { return [&, i] { arms[i].record(scope); }; };
            switch_(proxy::Value<u32>(subject.record(scope))).case_(0, arm(0)).case_({1, 3}, arm(1)).default_(arm(2));
          },
          [=](State& state, Mask mask) {
            const PerUnit x = subject.run(state, mask);
            Mask chosen[3] = {};
            for_units(mask, [&](u32 u) {
              chosen[x[u][0] == 0 ? 0 : x[u][0] == 1 || x[u][0] == 3 ? 1 : 2] |= Mask{1} << u;
            });
            return arms[0].run(state, chosen[0]) | arms[1].run(state, chosen[1]) | arms[2].run(state, chosen[2]);
          }};
}

inline Statement jump(Op op) {
  return {[=](Scope&) { record::jump(op, {}); },
          [=](State& state, Mask mask) {
            if (op != Op::exit) (op == Op::break_ ? state.broken : state.continued) |= mask;
            return Mask{0};
          }};
}

/// Runs `body` once for each of a unit's values, which it sees as one more variable.
inline Mask iterate(State& state, Mask mask, const std::array<std::vector<u64>, max_units>& values,
                    const Statement& body) {
  const Mask outer_broken = std::exchange(state.broken, 0), outer_continued = state.continued;
  state.variables.emplace_back();
  for (std::size_t iteration = 0; mask != 0; ++iteration) {
    for_units(mask, [&](u32 unit) {
      if (iteration < values[unit].size()) {
        state.variables.back()[unit][0] = values[unit][iteration];
      } else {
        state.broken |= Mask{1} << unit;
      }
    });
    state.continued = 0;
    mask = body.run(state, mask & ~state.broken);
    mask |= state.continued;
  }
  state.variables.pop_back();
  state.continued = outer_continued;
  return std::exchange(state.broken, outer_broken);
}

inline Statement counted_loop(const Expression& begin, const Expression& end, const Expression& step, bool is_reversed,
                              const Statement& body) {
  return {[=](Scope& scope) {
            const record::Sequence values{detail::to_handle(begin.record(scope)), detail::to_handle(end.record(scope)),
                                          detail::to_handle(step.record(scope)), is_reversed};
            const record::OpenLoop open = record::open_range(values, {});
            const bool runs = detail::Trace::current().begin_body(true);
            do {
              if (!runs) continue;
              scope.variables.push_back(record::variable(form_of(begin.type), open.counter));
              body.record(scope);
              scope.variables.pop_back();
            } while (!record::close_range(open.body));
          },
          [=](State& state, Mask mask) {
            const PerUnit from = begin.run(state, mask), to = end.run(state, mask), by = step.run(state, mask);
            std::array<std::vector<u64>, max_units> values;
            for_units(mask, [&](u32 u) {
              const Wide stride = number(step.type, by[u][0]), last = number(end.type, to[u][0]);
              for (Wide i = number(begin.type, from[u][0]); stride > 0 ? i < last : stride < 0 && i > last;
                   i += stride) {
                values[u].insert(is_reversed ? values[u].begin() : values[u].end(), static_cast<u64>(i));
              }
            });
            return iterate(state, mask, values, body);
          }};
}

/// A `loop` that breaks by itself after three iterations.
inline Statement open_loop(const Statement& body) {
  return {[=](Scope& scope) {
            Var<u32> iteration;
            loop([&] {
              break_if(iteration++ == 3);
              scope.variables.push_back(detail::Access::lvalue(Var<u32>(iteration)));
              body.record(scope);
              scope.variables.pop_back();
            });
          },
          [=](State& state, Mask mask) {
            std::array<std::vector<u64>, max_units> values;
            values.fill({1, 2, 3});
            return iterate(state, mask, values, body);
          }};
}

}  // namespace testing::random_kernel
