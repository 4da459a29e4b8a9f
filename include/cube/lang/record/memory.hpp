// Records variables, bounds checks, and the reads and writes of anything that can be assigned to.
#pragma once

#include <cube/lang/record/arithmetic.hpp>
#include <cube/lang/record/trace.hpp>

namespace cube::detail::record {

enum class Check : bool { off, on };

/// Returns `x`, guarded by `index < size`. `subject` is the interned text that names what is indexed, for errors.
inline ir::Value guard(ir::Value x, ir::Value index, ir::Value size, u32 subject, Check check) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  if (function.is_constant(index) && function.is_constant(size) &&
      function.constant_bits(index) < function.constant_bits(size)) {
    return x;
  }
  return trace.value(Op::guard, {x, index, size},
                     ir::CheckAttributes{.text = subject, .is_unchecked = check != Check::on});
}

inline ir::Value guard_lane(ir::Value x, ir::Value vector, ir::Value lane, Check check) {
  Trace& trace = Trace::current();
  return guard(x, lane, trace.constant(trace.index_type(), trace.type(vector).width),
               trace.intern("the lanes of a vector"), check);
}

inline ir::Value extract(ir::Value vector, ir::Value lane, Check check) {
  return guard_lane(Trace::current().value(Op::extract, {vector, lane}), vector, lane, check);
}

/// Something that can be assigned to: what a pointer points to, or one lane of a variable.
struct LValue {
  Handle pointer = {};
  Handle lane = {};
  Check check = Check::on;
  Cache cache = Cache::normal;

  ir::AccessAttributes hint() const { return {.cache = cache}; }

  ir::Value read() const {
    const ir::Value whole = Trace::current().value(Op::load, {resolve(pointer)}, hint());
    return lane.value ? extract(whole, resolve(lane), check) : whole;
  }

  void write(ir::Value x) const {
    Trace& trace = Trace::current();
    const ir::Value to = resolve(pointer);
    if (lane.value) x = guard_lane(trace.value(Op::insert, {to, resolve(lane), x}), to, resolve(lane), check);
    trace.add(Op::store, {to, x}, hint());
    trace.note_write();
  }

  /// In memory, a lane has its own address, so that other units may write the other lanes at the same time.
  LValue lane_at(ir::Value k, Check lane_check) const {
    Trace& trace = Trace::current();
    const ir::Value whole = resolve(pointer);
    if (trace.type(whole).space == ir::Space::slot) return {pointer, to_handle(k), lane_check};
    return {.pointer = to_handle(guard_lane(trace.value(Op::lane_pointer, {whole, k}), whole, k, lane_check)),
            .cache = cache};
  }
};

/// A new variable, which holds zero unless it is given a value.
inline LValue variable(OperandType type, ir::Value initial = {}, SourceLocation at = {}) {
  Trace& trace = Trace::current(at);
  require_type(type);
  const ir::Value slot = trace.value(Op::slot, ir_type(type).pointer_in(ir::Space::slot));
  if (initial) trace.add(Op::store, {slot, initial});
  return {trace.handle(slot)};
}

inline ir::Value scalar_parameter(u32 position) {
  Trace& trace = Trace::current();
  return trace.value(Op::scalar, trace.signature().parameters[position].type, {},
                     ir::ArgumentAttributes{.parameter = position});
}

}  // namespace cube::detail::record
