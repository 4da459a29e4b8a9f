// Records variables, and reads and writes of whatever can be assigned to.
#pragma once

#include <cube/lang/record/arithmetic.hpp>
#include <cube/lang/record/trace.hpp>

namespace cube::detail::record {

enum class Check : bool { off, on };

/// `x`, valid only where `index` is below `size`. `subject` is a text that says what is being indexed.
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
struct Place {
  Handle pointer = {};
  Handle lane = {};
  Check check = Check::on;
  Cache cache = Cache::normal;

  ir::AccessAttributes hint() const { return {.cache = cache}; }

  ir::Value read() const {
    const ir::Value whole = Trace::current().value(Op::load, {use(pointer)}, hint());
    return lane.value ? extract(whole, use(lane), check) : whole;
  }

  void write(ir::Value x) const {
    Trace& trace = Trace::current();
    const ir::Value to = use(pointer);
    if (lane.value) x = guard_lane(trace.value(Op::insert, {to, use(lane), x}), to, use(lane), check);
    trace.add(Op::store, {to, x}, hint());
    trace.note_write();
  }

  /// In memory a lane has its own address, so that writing it leaves the other lanes to other units.
  Place lane_at(ir::Value k, Check checked) const {
    Trace& trace = Trace::current();
    const ir::Value whole = use(pointer);
    if (trace.type(whole).space == ir::Space::slot) return {pointer, keep(k), checked};
    return {.pointer = keep(guard_lane(trace.value(Op::lane_pointer, {whole, k}), whole, k, checked)), .cache = cache};
  }
};

/// A new variable, which holds zero unless it is given a value.
inline Place variable(Form form, ir::Value initial = {}, SourceLocation at = {}) {
  Trace& trace = Trace::current(at);
  require_type(form);
  const ir::Value slot = trace.value(Op::slot, type_of(form).pointer_in(ir::Space::slot));
  if (initial) trace.add(Op::store, {slot, initial});
  return {trace.handle(slot)};
}

inline ir::Value scalar_parameter(u32 position) {
  Trace& trace = Trace::current();
  return trace.value(Op::scalar, trace.signature().parameters[position].type, {},
                     ir::ArgumentAttributes{.parameter = position});
}

}  // namespace cube::detail::record
