// The expressions of random kernels. Each can record itself, and can run itself in plain C++.
#pragma once

#include <array>
#include <functional>
#include <map>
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

/// A launch is one cube.
inline constexpr u32 max_units = 64, slice_length = 4, vector_lanes = 4, variable_count = 6;
using Mask = u64;
using Lanes = std::array<u64, vector_lanes>;
using PerUnit = std::array<Lanes, max_units>;

/// The arrays of which each unit has its own slice, so that nothing races. The first two are `u32` arguments, which may
/// be one buffer.
enum Memory : u32 { first_words, second_words, vectors, shared, local, memory_count };
inline constexpr Type element_of[] = {Type::of(Scalar::u32), Type::of(Scalar::u32), Type::of(Scalar::i16, vector_lanes),
                                      Type::of(Scalar::f64), Type::of(Scalar::i8)};

/// What running in plain C++ works on. The units run in lockstep, under masks.
struct State {
  std::array<std::array<PerUnit, slice_length>, memory_count> memory = {};
  std::vector<std::vector<Lanes>> common = {};  // the arrays that all units can reach
  u32 plane_dim = 0;
  detail::ScalarSet subnormal_types = detail::ScalarSet::all();
  bool may_have_flushed = false;
  bool is_aliased = false;
  bool has_failed_check = false;        // An access was outside a common array, or a divisor was zero.
  std::vector<PerUnit> variables = {};  // and then the counters of the loops in progress
  Mask broken = 0, continued = 0;

  Lanes* element(u32 array, u32 unit, u64 index) {
    return index < slice_length ? &memory[is_aliased && array == second_words ? 0 : array][index][unit] : nullptr;
  }
};

/// What recording works on.
struct Scope {
  std::vector<record::SliceState> memory;
  std::vector<record::LValue> variables = {};
  std::map<u32, record::SliceState> common = {};
  std::vector<ir::Value> uniforms = {};
  const Tensor<const u32>* table = nullptr;
};

/// Expressions and statements capture their parts, so copying one must not copy those.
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
  for (; mask != 0; mask &= mask - 1) visit(static_cast<u32>(__builtin_ctzll(mask)));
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
            if (mask == 0) return PerUnit{};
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
  const bool divides = (op == Op::div || op == Op::rem) && is_integer(from);
  return lane_wise(
      type, operands,
      [=](Scope&, Recorded x) {
        return divides ? record::divide(op, x[0], x[1]) : untyped::trace().value(op, type, x);
      },
      [=](State& state, Operands x, u32 unit, u32 k) {
        state.has_failed_check |= divides && x[1][unit][k] == 0;
        const auto operand = [&](std::size_t i) { return i < x.size() ? x[i][unit][k] : 0; };
        const u64 result = reference::compute(op, from, type.scalar, operand(0), operand(1), operand(2));
        if (op != Op::select && op != Op::bit_cast) {
          for (std::size_t i = 0; i < x.size(); ++i)
            state.may_have_flushed |= reference::may_flush(state.subnormal_types, operands[i].type.scalar, operand(i));
          state.may_have_flushed |= reference::may_flush(state.subnormal_types, type.scalar, result);
        }
        return result;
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

/// A scalar argument, a length, a shape or a stride.
inline Expression uniform(u32 position, Type type, u64 bits) {
  return lane_wise(
      type, {}, [=](Scope& scope, Recorded) { return scope.uniforms[position]; },
      [=](State&, Operands, u32, u32) { return bits; });
}

__extension__ using Wide = __int128;
inline Wide number(Type type, u64 bits) { return is_signed(type.scalar) ? Wide{static_cast<i64>(bits)} : Wide{bits}; }

/// `less`, `less_equal` or `not_equal` of any two integers, by value.
inline Expression compare(Op op, const Expression& a, const Expression& b) {
  return lane_wise(
      ir::boolean, {a, b}, [=](Scope&, Recorded x) { return record::compare(op, x[0], x[1]); },
      [op, left = a.type, right = b.type](State&, Operands x, u32 unit, u32) -> u64 {
        const Wide gap = number(right, x[1][unit][0]) - number(left, x[0][unit][0]);
        return op == Op::less ? gap > 0 : op == Op::less_equal ? gap >= 0 : gap != 0;
      });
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

/// `x`, which is a scalar or has the width already, in another type.
inline Expression converted(const Expression& x, Type to) {
  const Expression cast = x.type.scalar == to.scalar ? x : apply(Op::cast, x.type.with(to.scalar), {x});
  return x.type.width == to.width ? cast : compose(to, {cast});
}

inline detail::OperandType form_of(Type type) { return {type.scalar, false, type.width}; }

/// Each arm runs only where it is chosen.
inline Expression choose(const Expression& condition, const Expression& a, const Expression& b) {
  return {a.type,
          [=](Scope& scope) {
            const auto then = [&] { return a.record(scope); };
            const auto otherwise = [&] { return b.record(scope); };
            using Body = record::Body<ir::Value>;
            return record::choose(condition.record(scope), form_of(a.type), Body(then), Body(otherwise));
          },
          [=](State& state, Mask mask) {
            const Mask chosen = where(condition.run(state, mask), mask);
            const PerUnit first = a.run(state, chosen);
            PerUnit out = b.run(state, mask & ~chosen);
            for_units(chosen, [&](u32 unit) { out[unit] = first[unit]; });
            return out;
          }};
}

enum class PlaneOp { elect, ballot, sum, inclusive_sum, previous, min, max, first, partner, up, down, count };

/// `run` computes a plane operation from the units of the mask, one by one. So a sum must be of integers.
inline Expression plane_op(PlaneOp which, const Expression& operand, u32 distance) {
  const Type type = which == PlaneOp::ballot  ? Type::of(Scalar::u64)
                    : which == PlaneOp::elect ? ir::boolean
                                              : operand.type;
  const auto make = [=](Scope& scope) {
    const ir::Value x = operand.record(scope);
    const record::Plane plane({});
    const auto ballot = [&](ir::Value votes) { return untyped::to_bits(plane.ballot(votes)); };
    const auto present = [&] { return ballot(untyped::constant(Scalar::boolean, 1)); };
    switch (which) {
      case PlaneOp::sum: return plane.reduce(x, Op::add);
      case PlaneOp::min: return plane.reduce(x, Op::min);
      case PlaneOp::max: return plane.reduce(x, Op::max);
      case PlaneOp::first: return plane.read(ir::Shuffle::index, x, detail::recorded(countr_zero(present())));
      case PlaneOp::partner: {
        const u32 flipped = distance % target().plane_dim();
        const auto is_there = (present() >> (unit_pos_plane() ^ flipped) & 1) != 0;
        return plane.read(ir::Shuffle::bit_xor, x, detail::recorded(select(is_there, flipped, 0U)));
      }
      case PlaneOp::inclusive_sum: return plane.inclusive_scan(x, record::Combiner(&detail::sum_of_values));
      case PlaneOp::previous: return plane.previous(x);
      case PlaneOp::elect: return plane.is_first();
      case PlaneOp::ballot: return detail::recorded(ballot(x));
      default:
        return plane.shift(which == PlaneOp::up ? ir::Shuffle::up : ir::Shuffle::down, x,
                           record::u32_constant(distance));
    }
  };
  const auto step = [=](u32 plane_dim, u64 so_far, u32 unit, u32 other, bool is_first, u64 value) {
    const auto with = [&](Op op) { return reference::compute(op, type.scalar, type.scalar, so_far, value); };
    switch (which) {
      case PlaneOp::sum: return with(Op::add);
      case PlaneOp::min: return with(Op::min);
      case PlaneOp::max: return with(Op::max);
      case PlaneOp::first: return is_first ? value : so_far;
      case PlaneOp::partner: return other == (unit ^ distance % plane_dim) ? value : so_far;
      case PlaneOp::inclusive_sum: return other <= unit ? with(Op::add) : so_far;
      case PlaneOp::previous: return other < unit ? value : so_far;
      case PlaneOp::elect: return other < unit ? 0 : so_far;
      case PlaneOp::ballot: return so_far | value << other % plane_dim;
      default: return other == (which == PlaneOp::up ? unit - distance : unit + distance) ? value : so_far;
    }
  };
  return {type, make, [=](State& state, Mask mask) {
            const PerUnit x = operand.run(state, mask);
            PerUnit out = which >= PlaneOp::min ? x : PerUnit{};
            for_units(mask, [&](u32 unit) {
              if (which == PlaneOp::elect) out[unit][0] = 1;
              const Mask group = mask & ir::first_units(state.plane_dim) << (unit - unit % state.plane_dim);
              for_units(group, [&](u32 other) {
                const bool is_first = group % (Mask{1} << other) == 0;
                for (u32 k = 0; k < type.width; ++k)
                  out[unit][k] = step(state.plane_dim, out[unit][k], unit, other, is_first, x[other][k]);
              });
            });
            return out;
          }};
}

/// Which NaN an op gives is up to the device, so none may reach memory.
inline Expression without_nan(const Expression& x) {
  if (!is_float(x.type.scalar)) return x;
  const Type type = x.type;
  return lane_wise(
      type, {x},
      [=](Scope&, Recorded v) {
        detail::Trace& trace = untyped::trace();
        const ir::Value is_nan =
            is_byte_float(type.scalar) ? trace.value(Op::not_equal, {v[0], v[0]}) : trace.value(Op::isnan, {v[0]});
        return trace.value(Op::select, {is_nan, trace.zero(type), v[0]});
      },
      [=](State&, Operands v, u32 unit, u32 k) {
        return reference::is_nan(type.scalar, v[0][unit][k]) ? 0 : v[0][unit][k];
      });
}

}  // namespace testing::random_kernel
