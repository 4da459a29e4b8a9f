// Records branches and loops.
#pragma once

#include <concepts>
#include <cube/lang/record/arithmetic.hpp>
#include <cube/lang/record/trace.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <type_traits>
#include <vector>

namespace cube::detail::record {

/// A reference to the lambda that records a region, so that the functions below need not be templates.
template <class Result>
struct Body {
  template <std::invocable F>
  explicit Body(F& lambda, bool has_user_code = false)
      : run(lambda), has_captures(!std::is_empty_v<F>), has_user_code(has_user_code) {}

  FunctionRef<Result()> run;
  bool has_captures;
  bool has_user_code;  ///< For an arm of `select`: whether the user wrote a lambda, and not a plain value.
};

/// Records `body` as the contents of `region`. Returns false if it was skipped.
inline bool record_body(ir::RegionId region, Body<void> body, Op terminator) {
  Trace& trace = Trace::current();
  trace.enter(region);
  const bool runs = trace.begin_body(terminator == Op::continue_);
  do {
    if (runs) body.run();
  } while (trace.end_body());
  Trace::current().add(terminator, {});
  trace.leave(region);
  return runs;
}

/// Records an arm of a `select` as the next region of `node`. `yield` terminates the region with the arm's result.
template <class Result, class Yield>
void record_select_arm(ir::Node& node, const Body<Result>& arm, const Yield& yield) {
  Trace& trace = Trace::current();
  const ir::RegionId region = trace.add_region(node);
  trace.enter(region);
  if (!arm.has_user_code || trace.begin_body()) yield(arm.run());
  if (arm.has_user_code) trace.end_body();
  trace.leave(region);
}

/// Begins `region`, which is the next part of an if_ or switch_ chain. Capturing a Var by value has recorded a copy
/// after the chain's node, and such nodes are moved into the region. They may only read, or initialize new variables.
/// Any other node there is a statement that the user wrote between two parts of the chain.
inline void adopt_captures(ir::RegionId region, InsertionPoint end_of_last_part, const char* part) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  trace.adopt(region, trace.take_since(end_of_last_part));
  for (const ir::NodeId id : function.region(region).nodes) {
    const ir::Node& node = function.node(id);
    const bool initializes_copy = node.op == Op::store && trace.type(node.operands[0]).space == ir::Space::slot &&
                                  function.scope(node.operands[0]) == region;
    if (initializes_copy || node.op == Op::slot || info(node.op).has(ir::trait::pure)) continue;
    trace.fail({"device code lies between ", part, " and what it continues. Write the whole chain as one expression"});
  }
}

/// An if_ with its else_if and else_ parts.
class Branches {
 public:
  Branches(ir::Value condition, Body<void> body) { add(condition, body); }

  /// The nodes of the condition were recorded after the chain. They are moved into the region where all earlier
  /// conditions are false.
  void else_if(ir::Value condition, Body<void> body) {
    Trace& trace = Trace::current();
    const ir::RegionId outer = otherwise_;
    trace.adopt(outer, trace.take_since(end_));
    trace.enter(outer);
    add(condition, body);
    trace.add(Op::yield, {});
    trace.leave(outer);
    end_ = trace.insertion_point();
  }

  void otherwise(Body<void> body, SourceLocation at) const {
    Trace::current(at);
    adopt_captures(otherwise_, end_, "else_");
    record_arm(otherwise_, body);
  }

 private:
  void add(ir::Value condition, Body<void> body) {
    Trace& trace = Trace::current();
    ir::Node& node = trace.add(Op::if_, {condition});
    const ir::RegionId then = trace.add_region(node);
    otherwise_ = trace.add_region(node);
    trace.terminate(otherwise_, Op::yield);
    record_arm(then, body);
    end_ = trace.insertion_point();
  }

  static void record_arm(ir::RegionId arm, Body<void> body) {
    Trace& trace = Trace::current();
    if (record_body(arm, body, Op::yield) && !body.has_captures && trace.function().region(arm).nodes.size() == 1) {
      trace.fail(
          {"this branch does nothing: `return` leaves only its lambda. To end the unit write exit_if(condition); "
           "to leave a loop, break_if or continue_if. A host variable that it should set must become a Var<T>"});
    }
  }

  ir::RegionId otherwise_ = ir::no_id;
  InsertionPoint end_;
};

/// A switch_ with its cases. The first region of the node is the default.
class Switch {
 public:
  explicit Switch(ir::Value subject) {
    Trace& trace = Trace::current();
    ir::Node& node = trace.add(Op::switch_, {subject});
    trace.terminate(trace.add_region(node), Op::yield);
    subject_ = trace.handle(subject);
    id_ = node.id;
    end_ = trace.insertion_point();
  }

  void add_case(Span<Number> labels, Body<void> body, SourceLocation at) const {
    ir::Node& node = resume(at);
    Trace& trace = Trace::current();
    ir::Function& function = trace.function();
    if (labels.empty()) trace.fail({"a case_ needs at least one value"});
    const ir::RegionId region = trace.add_region(node);
    adopt_captures(region, end_, "case_");
    for (const Number label : labels) {
      const ir::Value value = literal(label, {trace.type(node.operands[0]).scalar}).value;
      u32& taken = labels_->find(ir::mix(0, value.id), [&](u32 other) { return other == value.id; });
      if (std::exchange(taken, value.id) != ir::no_id)
        trace.fail({"this switch_ has two cases for ", label.to_text(), ". Remove one"});
      function.region(region).labels.push_back(function.constant_bits(value));
    }
    record_body(region, body, Op::yield);
  }

  void add_default(Body<void> body, SourceLocation at) const {
    const ir::RegionId region = resume(at).regions[0];
    adopt_captures(region, end_, "default_");
    record_body(region, body, Op::yield);
  }

 private:
  ir::Node& resume(SourceLocation at) const {
    Trace& trace = Trace::current(at);
    trace.resolve(subject_);  // This throws if the chain was begun in another trace.
    return trace.function().node(id_);
  }

  Handle subject_;
  ir::NodeId id_;
  std::shared_ptr<ir::HashTable> labels_ = std::make_shared<ir::HashTable>();
  InsertionPoint end_;
};

inline void loop(Body<void> body, SourceLocation at) {
  Trace& trace = Trace::current(at);
  record_body(trace.add_region(trace.add(Op::loop, {})), body, Op::continue_);
}

/// Records break_, continue_ or exit_. Without a `condition` it is unconditional.
inline void jump(Op op, ir::Value condition, SourceLocation at = {}) {
  Trace& trace = Trace::current(at);
  if (op != Op::exit && !trace.is_in_loop()) {
    trace.fail({info(op).name, " is not inside a device loop (range, while_ or loop)",
                trace.open_call != nullptr ? " of its own Function. To leave that, use return_" : "",
                ". A C++ loop is unrolled while tracing and cannot be left on the device; to end the unit, use exit_"});
  }
  if (!condition) {
    trace.add(op, {});
    return;
  }
  ir::Node& node = trace.add(Op::if_, {condition});
  trace.terminate(trace.add_region(node), op);
  trace.terminate(trace.add_region(node), Op::yield);
}

/// `left && right` or `left || right`, where all that was recorded after `between` belongs to the right side.
inline ir::Value short_circuit(Op op, ir::Value left, InsertionPoint between, ir::Value right) {
  Trace& trace = Trace::current();
  const ir::Type type = trace.type(right);
  const std::vector<ir::NodeId> right_side = trace.take_since(between);
  ir::Node& node = trace.add(Op::if_, {left}, {}, {type});
  const ir::RegionId then = trace.add_region(node), otherwise = trace.add_region(node);
  const bool is_or = op == Op::bit_or;
  trace.adopt(is_or ? otherwise : then, right_side);
  trace.terminate(then, Op::yield, {is_or ? trace.constant(type, 1) : right});
  trace.terminate(otherwise, Op::yield, {is_or ? right : trace.zero(type)});
  return node.result();
}

/// Records a branch that yields the result of `a` where the condition holds, and that of `b` elsewhere.
inline ir::Value choose(ir::Value condition, OperandType type, Body<ir::Value> a, Body<ir::Value> b,
                        ir::Branch kind = ir::Branch::select) {
  Trace& trace = Trace::current();
  ir::Node& node = trace.add(Op::if_, {condition}, ir::BranchAttributes{.kind = kind}, {ir_type(type)});
  for (const Body<ir::Value>& arm : {a, b})
    record_select_arm(node, arm, [&](ir::Value x) { trace.add(Op::yield, {x}); });
  return node.result();
}

/// The values of a `range`. `begin` and `end` have the counter's type; the step has any integer type.
struct Sequence {
  Handle begin, end, step;
  bool is_reversed = false;
  ir::LoopAttributes hints = {};
};

struct OpenLoop {
  ir::RegionId body;
  ir::Value counter;
};

inline OpenLoop open_for(ir::Value begin, ir::Value end, ir::Value step, ir::LoopAttributes hints) {
  Trace& trace = Trace::current();
  const ir::RegionId body = trace.add_region(trace.add(Op::for_, {begin, end, step}, hints));
  trace.enter(body);
  return {body, trace.function().region(body).arguments[0]};
}

/// The IR's for_ only counts up. Any other sequence becomes a loop over the number of iterations, which computes each
/// value from the iteration's index.
inline OpenLoop open_range(const Sequence& sequence, SourceLocation at) {
  Trace& trace = Trace::current(at);
  const ir::Function& function = trace.function();
  const ir::Value begin = resolve(sequence.begin), end = resolve(sequence.end), given = resolve(sequence.step);
  if (function.is_constant(given, 0))
    trace.fail({"a range with a step of 0 would never advance. Give it another step"});
  const ir::Value step = guard_nonzero(given, given, "a range has a step of zero. Test the step first");
  const Scalar counter = trace.type(begin).scalar, step_type = trace.type(step).scalar;
  const ir::Type unsigned_counter = ir::Type::of(unsigned_type(counter));

  const bool goes_up =
      !is_signed(step_type) || (function.is_constant(step) && static_cast<i64>(function.constant_bits(step)) > 0);
  const ir::Value length = goes_up ? step : trace.value(Op::abs, {step});
  const ir::Value stride = saturate(trace.cast(length, unsigned_type(step_type)), unsigned_counter.scalar);
  if (goes_up && !sequence.is_reversed) return open_for(begin, end, stride, sequence.hints);

  const auto op = [&](Op which, ir::Value a, ir::Value b) { return trace.value(which, {a, b}); };
  const auto as_unsigned = [&](ir::Value x) { return trace.cast(x, unsigned_counter.scalar); };
  const ir::Value zero = trace.zero(unsigned_counter), one = trace.constant(unsigned_counter, 1);
  const ir::Value down = op(Op::less, step, trace.zero(trace.type(step)));
  const ir::Value low = trace.value(Op::select, {down, end, begin}), high = trace.value(Op::select, {down, begin, end});
  const ir::Value last = op(Op::div, op(Op::sub, op(Op::sub, as_unsigned(high), as_unsigned(low)), one), stride);
  const ir::Value runs = op(Op::bit_and, op(Op::less, low, high), op(Op::not_equal, stride, zero));
  const OpenLoop loop =
      open_for(zero, trace.value(Op::select, {runs, op(Op::add, last, one), zero}), one, sequence.hints);
  const ir::Value steps = sequence.is_reversed ? op(Op::sub, last, loop.counter) : loop.counter;
  return {loop.body, trace.cast(op(Op::add, as_unsigned(begin), op(Op::mul, steps, as_unsigned(step))), counter)};
}

/// Returns false, and leaves the loop open, if its body must be run again.
inline bool close_range(ir::RegionId body) {
  Trace& trace = Trace::current();
  if (trace.end_body()) return false;
  trace.add(Op::continue_, {});
  trace.leave(body);
  return true;
}

inline void barrier(Op op, SourceLocation at) {
  Trace& trace = Trace::current(at);
  if (op == Op::sync_plane) {
    trace.add(op, {trace.value(Op::plane_mask, trace.function().mask_type())});
  } else {
    trace.add(op, {});
  }
  trace.note_write();
}

}  // namespace cube::detail::record
