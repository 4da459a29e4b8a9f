// The expressions of random kernels. Each can record itself, and can run itself in plain C++.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "support/reference.hpp"
#include "support/untyped.hpp"

namespace testing::random_kernel {

using namespace cube;
using detail::Scalar;
using ir::Op;
using ir::Type;
namespace record = detail::record;

/// One cube with a full plane and a partial one. Each unit has its own run of every buffer, so nothing races.
inline constexpr u32 units = 43, run_length = 4, vector_lanes = 4, variable_count = 6;
using Mask = u64;
inline constexpr Mask all_units = (Mask{1} << units) - 1;
using Lanes = std::array<u64, vector_lanes>;
using PerUnit = std::array<Lanes, units>;

/// The arrays that a kernel can index. The first two are its `u32` arguments, which may be one buffer.
enum Memory : u32 { first_words, second_words, vectors, shared, local, memory_count };
inline constexpr Type element_of[] = {Type::of(Scalar::u32), Type::of(Scalar::u32), Type::of(Scalar::i16, vector_lanes),
                                      Type::of(Scalar::f64), Type::of(Scalar::i8)};

/// What running in plain C++ works on. The units go in step, under masks.
struct State {
  std::array<std::array<PerUnit, run_length>, memory_count> memory = {};
  bool is_aliased = false;
  std::vector<PerUnit> variables = {};  // and then the counters of the loops in progress
  Mask broken = 0, continued = 0;

  Lanes* element(u32 array, u32 unit, u64 index) {
    return index < run_length ? &memory[is_aliased && array == second_words ? 0 : array][index][unit] : nullptr;
  }
};

/// What recording works on.
struct Scope {
  std::vector<record::Window> memory;
  std::vector<record::Place> variables;
};

/// Pieces capture their parts, so copying one must not copy those.
template <class Result, class... Arguments>
class SharedFunction {
 public:
  template <class F>
  requires(!std::same_as<F, SharedFunction>) SharedFunction(F lambda)
      : function_(std::make_shared<std::function<Result(Arguments...)>>(std::move(lambda))) {}
  Result operator()(Arguments... arguments) const { return (*function_)(arguments...); }

 private:
  std::shared_ptr<std::function<Result(Arguments...)>> function_;
};

struct Expression {
  Type type;
  SharedFunction<ir::Value, Scope&> record;
  SharedFunction<PerUnit, State&, Mask> run;
};

template <class Visit>
void for_units(Mask mask, const Visit& visit) {
  for (u32 unit = 0; unit < units; ++unit) {
    if ((mask >> unit & 1) != 0) visit(unit);
  }
}

inline Mask where(const PerUnit& condition, Mask mask) {
  Mask holds = 0;
  for_units(mask, [&](u32 unit) { holds |= condition[unit][0] << unit; });
  return holds;
}

/// An expression whose every lane is `lane(state, values of the operands, unit, k)`.
template <class Lane>
Expression lane_wise(Type type, const std::vector<Expression>& operands,
                     const std::function<ir::Value(Scope&, const std::vector<ir::Value>&)>& make, Lane lane) {
  return {type,
          [=](Scope& scope) {
            std::vector<ir::Value> values;
            values.reserve(operands.size());
            for (const Expression& operand : operands) values.push_back(operand.record(scope));
            return make(scope, values);
          },
          [=](State& state, Mask mask) {
            std::vector<PerUnit> values;
            values.reserve(operands.size());
            for (const Expression& operand : operands) values.push_back(operand.run(state, mask));
            PerUnit out = {};
            for_units(mask, [&](u32 unit) {
              for (u32 k = 0; k < type.width; ++k) out[unit][k] = lane(state, values, unit, k);
            });
            return out;
          }};
}

using Operands = const std::vector<PerUnit>&;
using Recorded = const std::vector<ir::Value>&;

inline Expression constant(Type type, u64 bits) {
  return lane_wise(
      type, {}, [=](Scope&, Recorded) { return untyped::constant(type.scalar, bits, type.width); },
      [=](State&, Operands, u32, u32) { return bits; });
}

inline Expression apply(Op op, Type type, const std::vector<Expression>& operands) {
  const Scalar from = operands[0].type.scalar;
  return lane_wise(
      type, operands, [=](Scope&, Recorded x) { return untyped::trace().value(op, type, x); },
      [=](State&, Operands x, u32 unit, u32 k) {
        const auto operand = [&](std::size_t i) { return i < x.size() ? x[i][unit][k] : 0; };
        return reference::compute(op, from, type.scalar, operand(0), operand(1), operand(2));
      });
}

inline Expression variable(u32 position, Type type) {
  return lane_wise(
      type, {}, [=](Scope& scope, Recorded) { return scope.variables[position].read(); },
      [=](State& state, Operands, u32 unit, u32 k) { return state.variables[position][unit][k]; });
}

inline Expression unit_position() {
  return lane_wise(
      Type::of(Scalar::u32), {}, [](Scope&, Recorded) { return detail::recorded(unit_pos()); },
      [](State&, Operands, u32 unit, u32) { return u64{unit}; });
}

inline Expression load(u32 array, const Expression& index) {
  return lane_wise(
      element_of[array], {index},
      [=](Scope& scope, Recorded x) { return scope.memory[array].at(x[0], record::Check::on).read(); },
      [=](State& state, Operands x, u32 unit, u32 k) {
        const Lanes* element = state.element(array, unit, x[0][unit][0]);
        return element != nullptr ? (*element)[k] : 0;
      });
}

inline Expression extract(const Expression& vector, const Expression& lane) {
  return lane_wise(
      vector.type.lane(), {vector, lane},
      [](Scope&, Recorded x) { return record::extract(x[0], x[1], record::Check::on); },
      [width = vector.type.width](State&, Operands x, u32 unit, u32) {
        return x[1][unit][0] < width ? x[0][unit][x[1][unit][0]] : 0;
      });
}

/// A vector of these lanes, or of one in every lane.
inline Expression compose(Type type, const std::vector<Expression>& lanes) {
  return lane_wise(
      type, lanes, [=](Scope&, Recorded x) { return x.size() == 1 ? record::convert(x[0], type) : record::compose(x); },
      [](State&, Operands x, u32 unit, u32 k) { return x[k % x.size()][unit][0]; });
}

inline detail::Form form_of(Type type) { return {type.scalar, false, type.width}; }

/// Each arm runs only where it is chosen.
inline Expression choose(const Expression& condition, const Expression& a, const Expression& b) {
  return {a.type,
          [=](Scope& scope) {
            const auto then = [&] { return a.record(scope); };
            const auto otherwise = [&] { return b.record(scope); };
            using Body = record::Body<ir::Value>;
            return record::choose(condition.record(scope), form_of(a.type), Body(&then), Body(&otherwise));
          },
          [=](State& state, Mask mask) {
            const Mask chosen = where(condition.run(state, mask), mask);
            const PerUnit first = a.run(state, chosen);
            PerUnit out = b.run(state, mask & ~chosen);
            for_units(chosen, [&](u32 unit) { out[unit] = first[unit]; });
            return out;
          }};
}

enum class PlaneOp { sum, min, inclusive_sum, previous, elect, ballot, up, down, count };

/// A plane operation on integers. `run` works it out from the units of the mask, one by one.
inline Expression plane_op(PlaneOp which, const Expression& operand, u32 distance) {
  const Type type = which == PlaneOp::ballot ? ir::mask_type : which == PlaneOp::elect ? ir::boolean : operand.type;
  const auto make = [=](Scope& scope) {
    const ir::Value x = operand.record(scope);
    const record::Plane plane({});
    switch (which) {
      case PlaneOp::sum: return plane.reduce(x, Op::add);
      case PlaneOp::min: return plane.reduce(x, Op::min);
      case PlaneOp::inclusive_sum: return plane.inclusive_scan(x, record::Combiner(&detail::sum_of_values));
      case PlaneOp::previous: return plane.previous(x);
      case PlaneOp::elect: return plane.is_first();
      case PlaneOp::ballot: return plane.ballot(x);
      default:
        return plane.shift(which == PlaneOp::up ? ir::Shuffle::up : ir::Shuffle::down, x, record::count(distance));
    }
  };
  const auto step = [=](u64 so_far, u32 unit, u32 other, u64 value) {
    const auto with = [&](Op op) { return reference::compute(op, type.scalar, type.scalar, so_far, value); };
    switch (which) {
      case PlaneOp::sum: return with(Op::add);
      case PlaneOp::min: return with(Op::min);
      case PlaneOp::inclusive_sum: return other <= unit ? with(Op::add) : so_far;
      case PlaneOp::previous: return other < unit ? value : so_far;
      case PlaneOp::elect: return other < unit ? 0 : so_far;
      case PlaneOp::ballot: return so_far | value << other % 32;
      default: return other == (which == PlaneOp::up ? unit - distance : unit + distance) ? value : so_far;
    }
  };
  return {type, make, [=](State& state, Mask mask) {
            const PerUnit x = operand.run(state, mask);
            PerUnit out = which == PlaneOp::min || which >= PlaneOp::up ? x : PerUnit{};
            for_units(mask, [&](u32 unit) {
              if (which == PlaneOp::elect) out[unit][0] = 1;
              for_units(mask & Mask{ir::full_mask} << (unit / 32 * 32), [&](u32 other) {
                for (u32 k = 0; k < type.width; ++k) out[unit][k] = step(out[unit][k], unit, other, x[other][k]);
              });
            });
            return out;
          }};
}

/// Which NaN an op gives is up to the device, so none may reach memory.
inline Expression without_nan(const Expression& x) {
  if (!is_float(x.type.scalar)) return x;
  return apply(Op::select, x.type, {apply(Op::isnan, x.type.with(Scalar::boolean), {x}), constant(x.type, 0), x});
}

}  // namespace testing::random_kernel
