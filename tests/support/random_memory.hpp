// What random kernels do to memory that several units can reach, and their atomics.
#pragma once

#include <optional>
#include <vector>

#include "support/random_statements.hpp"

namespace testing::random_kernel {

/// The common arrays that are arguments. Shared arrays are numbered after them. `input` and `table` are only read,
/// each element of `output` belongs to one unit, and each of the totals has one kind of atomic update.
enum Common : u32 { input, table, output, first_total, argument_arrays = first_total + 5 };
inline constexpr Scalar scalar_of[argument_arrays] = {Scalar::u32, Scalar::u32, Scalar::u32, Scalar::i32,
                                                      Scalar::u64, Scalar::f32, Scalar::f16, Scalar::bf16};

struct CommonArray {
  u32 id;
  Type type;
  u32 size;

  record::LValue at(Scope& scope, ir::Value index) const { return scope.common.at(id).at(index, record::Check::on); }

  Lanes* at(State& state, u64 index) const {
    state.has_failed_check |= index >= size;
    return index < size ? &state.common[id][index] : nullptr;
  }
};

inline Expression load(const CommonArray& array, const Expression& index) {
  return lane_wise(
      array.type, {index}, [=](Scope& scope, Recorded x) { return array.at(scope, x[0]).read(); },
      [=](State& state, Operands x, u32 unit, u32 k) {
        const Lanes* element = array.at(state, x[0][unit][0]);
        return element != nullptr ? (*element)[k] : 0;
      });
}

/// The coordinates are of type `usize`.
inline Expression load_from_table(const CommonArray& array, u32 columns, const Expression& row,
                                  const Expression& column) {
  using Size = proxy::Value<usize>;
  return lane_wise(
      array.type, {row, column},
      [](Scope& scope, Recorded x) { return detail::recorded((*scope.table)(Size(x[0]), Size(x[1]))); },
      [=](State& state, Operands x, u32 unit, u32) {
        const u64 i = x[0][unit][0], j = x[1][unit][0];
        const Lanes* element = array.at(state, i < array.size / columns && j < columns ? i * columns + j : array.size);
        return element != nullptr ? (*element)[0] : 0;
      });
}

/// A store, or with `update` an atomic whose old value goes unused.
inline Statement write(const CommonArray& array, const Expression& index, const Expression& value,
                       std::optional<ir::Update> update = {}) {
  return {[=](Scope& scope) {
            const ir::Value x = value.record(scope);
            const record::LValue place = array.at(scope, index.record(scope));
            if (!update) return place.write(x);
            record::atomic_update(*update, place, x, {Order::relaxed, cube::Scope::device});
          },
          [=](State& state, Mask mask) {
            const PerUnit x = value.run(state, mask), i = index.run(state, mask);
            const Scalar type = array.type.scalar;
            for_units(mask, [&](u32 unit) {
              if (Lanes* const to = array.at(state, i[unit][0]))
                *to = update ? Lanes{reference::compute(op_of(*update), type, type, (*to)[0], x[unit][0])} : x[unit];
            });
            return mask;
          }};
}

/// The old value of an atomic on the unit's own words, which no order of units can change. Without `update` it is a
/// compare and exchange, whose operands are (index, expected, desired) and not (index, value).
inline Expression own_atomic(u32 array, std::optional<ir::Update> update, Order order,
                             const std::vector<Expression>& operands) {
  return lane_wise(
      element_of[array], operands,
      [=](Scope& scope, Recorded x) {
        const record::LValue place = scope.memory[array].at(x[0], record::Check::on);
        return update ? record::atomic_update(*update, place, x[1], {order, cube::Scope::device})
                      : record::atomic(Op::atomic_compare, place, {x[1], x[2]}, {order, cube::Scope::device});
      },
      [=](State& state, Operands x, u32 unit, u32) -> u64 {
        Lanes* const element = state.element(array, unit, x[0][unit][0]);
        if (element == nullptr) return 0;
        const u64 old = (*element)[0], given = x[1][unit][0];
        (*element)[0] = !update ? (old == given ? x[2][unit][0] : old)
                        : *update == ir::Update::exchange
                            ? given
                            : reference::compute(op_of(*update), Scalar::u32, Scalar::u32, old, given);
        return old;
      });
}

inline Statement declare_shared(const CommonArray& array) {
  return {[=](Scope& scope) {
            scope.common.emplace(array.id, record::allocate(ir::Space::shared, {form_of(array.type)}, array.size, {}));
          },
          [=](State& state, Mask mask) {
            if (state.common.size() <= array.id) state.common.resize(array.id + 1);
            state.common[array.id].assign(array.size, {});
            return mask;
          }};
}

/// A statement that all units reach together, with what it takes to keep it from racing with its neighbours.
struct Phase {
  /// Sets of shared arrays. A unit writes only its own elements, so a race is a write beside a read of another's.
  struct Accesses {
    u64 written = 0, read_across = 0;

    Accesses operator|(Accesses other) const { return {written | other.written, read_across | other.read_across}; }
    bool races_with(Accesses other) const {
      return ((written & other.read_across) | (read_across & other.written)) != 0;
    }
  };

  Statement statement = sequence({});
  Accesses head = {}, tail = {};  // those that no barrier need precede, and follow
  bool always_waits = false;

  static Phase of(const Statement& statement, Accesses accesses) { return {statement, accesses, accesses}; }

  /// In plain C++ the units run in lockstep anyway.
  static Phase barrier() {
    return {{[](Scope&) { sync_cube(); }, [](State&, Mask mask) { return mask; }}, {}, {}, true};
  }

  /// With a barrier between the two only if they would race.
  Phase then(const Phase& next) const {
    if (tail.races_with(next.head)) return then(barrier()).then(next);
    return {sequence({statement, next.statement}), always_waits ? head : head | next.head,
            next.always_waits ? next.tail : tail | next.tail, always_waits || next.always_waits};
  }

  /// As the body of a loop, where it follows itself.
  Phase repeatable() const { return tail.races_with(head) ? then(barrier()) : *this; }
};

}  // namespace testing::random_kernel
