// Records the call of a device function, and the returns from it.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/support/scope_exit.hpp>
#include <string>
#include <vector>

namespace cube::detail::record {

/// What a function returns: nothing, a value or a struct.
struct ResultType {
  OperandType value = {.is_host = true};  ///< `is_host` unless it is a value
  const void* fields = nullptr;           ///< of a struct, which this address identifies

  bool is_value() const { return !value.is_host; }

  std::string to_text() const {
    if (!is_value()) return fields != nullptr ? "a struct" : "nothing";
    const char* const element = value.is_usize ? "usize" : name_of(value.scalar);
    return value.is_vector() ? text({"a vector of ", ir_type(value).width, " ", element}) : text({"a ", element});
  }
};

/// A call whose body is being traced.
struct OpenCall {
  const void* function;  ///< identifies it
  const std::string& name;
  ResultType type;
  std::vector<LValue> results;  ///< variables of the caller, one for each scalar of a struct
  const OpenCall* outer = nullptr;
};

/// Records `body` as the region of a `function` node. `defined` is where the function was written.
inline void call(OpenCall opened, FunctionRef<void()> body, SourceLocation defined, SourceLocation at) {
  Trace& trace = Trace::current(at);
  for (const OpenCall* outer = trace.open_call; outer != nullptr; outer = outer->outer) {
    if (outer->function != opened.function) continue;
    trace.fail({"the function ", quote(opened.name),
                " calls itself, and a device has no recursion. Write a loop, with a LocalArray as its stack"});
  }
  const ir::Node& node = trace.add(Op::function, {}, ir::CallAttributes{.text = trace.intern(opened.name)});
  const ir::RegionId region = trace.add_region(trace.function().node(node.id));
  trace.enter(region);
  opened.outer = std::exchange(trace.open_call, &opened);
  const ScopeExit close([&] {
    trace.open_call = opened.outer;
    trace.location = node.location;
  });
  trace.location = defined;
  trace.location.call = CallFrame::intern(opened.name, node.location.file, node.location.line, node.location.call);
  body();
  Trace::current().add(Op::yield, {});
  trace.leave(region);
}

/// The innermost call, for a return that gives a result of this type. A host number has the type that holds it.
inline const OpenCall& call_to_leave(const ResultType& given, bool is_host_number, SourceLocation at) {
  Trace& trace = Trace::current(at);
  if (trace.open_call == nullptr)
    trace.fail({"return_ and return_if leave a Function, and this is not inside one. To end the unit, use exit_"});
  const ResultType& wanted = trace.open_call->type;
  const OperandType from = given.value, to = wanted.value;
  const bool converts = is_host_number ? !is_float(from.scalar) || is_float(to.scalar)
                                       : widens(from, to) && (!from.is_vector() || from.lanes == to.lanes);
  if (given.fields != wanted.fields || given.is_value() != wanted.is_value() || (given.is_value() && !converts)) {
    const bool is_other_struct = given.fields != nullptr && wanted.fields != nullptr;
    trace.fail({"this returns ", is_other_struct ? "another struct" : given.to_text(), ", but the lambda returns ",
                wanted.to_text(), ". Give it a result of the lambda's type, with cast<T>(x) if necessary"});
  }
  return *trace.open_call;
}

/// Records a return, under `condition` if there is one. As in a `select`, the reads that only `values` need happen only
/// if the return is taken.
inline void return_from(const OpenCall& call, ir::Value condition, Span<ir::Value> values) {
  Trace& trace = Trace::current();
  const auto leave = [&] {
    for (std::size_t k = 0; k < values.size(); ++k) call.results[k].write(values[k]);
    trace.add(Op::return_, {});
  };
  if (!condition) return leave();
  ir::Node& branch = trace.add(Op::if_, {condition}, ir::BranchAttributes{.kind = ir::Branch::select});
  trace.inside(trace.add_region(branch), leave);
  trace.terminate(trace.add_region(branch), Op::yield);
}

}  // namespace cube::detail::record
