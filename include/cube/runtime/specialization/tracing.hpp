// Traces a kernel for one launch, and finishes the trace.
#pragma once

#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/finish/finish_trace.hpp>
#include <cube/lang/record/trace.hpp>
#include <cube/passes/calls/inline.hpp>
#include <cube/passes/cube_paths.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/runtime/specialization/fingerprint.hpp>
#include <cube/runtime/specialization/float_arguments.hpp>
#include <cube/runtime/specialization/host_variables.hpp>
#include <mutex>
#include <optional>

namespace cube::detail {

inline void check_memory(const KernelCore& kernel, const ir::Function& function) {
  const Target& target = function.signature.target;
  if (const u64 bytes = shared_bytes(function); bytes > target.max_shared_bytes()) {
    refuse_launch(kernel,
                  {"its SharedMemory takes ", bytes, " bytes, and a cube of ", target_name(target), " has ",
                   target.max_shared_bytes(), ". Use smaller tiles; target().max_shared_bytes() gives the limit"});
  }
  u64 bytes = total_array_bytes(function, ir::Op::local_array);
  for (const ir::Function& subroutine : subroutines_of(function))
    bytes += total_array_bytes(subroutine, ir::Op::local_array);
  if (bytes > target.max_local_bytes()) {
    refuse_launch(kernel, {"its LocalArrays take ", bytes, " bytes, and a unit can have ", target.max_local_bytes(),
                           ". Keep the data in a Buffer"});
  }
}

/// The call must have been planned.
inline ir::Signature signature_of(const Call& call, const ir::Geometry& geometry, const Target& target) {
  const KernelCore& kernel = call.kernel;
  ir::Signature signature{kernel.name, kernel.location, kernel.options, target, geometry};
  if (environment_chooses("CUBE_BOUNDS", "report") && signature.options.bounds == Bounds::unchecked)
    signature.options.bounds = Bounds::report;
  signature.parameters.reserve(call.count);
  for (const Argument& argument : call) signature.parameters.push_back(argument.parameter);
  signature.source = kernel.source;
  return signature;
}

/// Only a trace shows that a kernel has tiles, so the launch that finds that out has not described its layouts yet.
inline void add_layouts_for_tiles(const Call& call, ir::Signature& traced) {
  if (traced.lower_tiles == nullptr) return;
  call.kernel.has_tiles.store(true, std::memory_order_relaxed);
  describe_layouts(call);
  for (std::size_t i = 0; i < call.count; ++i) traced.parameters[i] = call.arguments[i].parameter;
}

inline ir::Function finish_call(const KernelCore& kernel, const ir::Function& raw, const FloatArguments& floats = {}) {
  if (kernel.source != nullptr) return ir::Function(raw.signature);
  // A step copies the function, so each runs only if it is needed.
  std::optional<ir::Function> copy;
  const auto current = [&]() -> const ir::Function& { return copy ? *copy : raw; };
  if (!floats.empty()) copy = floats.apply(raw);
  if (contains(raw, ir::Op::function)) copy = ir::resolve_calls(current());
  if (std::ranges::any_of(current().nodes(), ir::is_cube_path_choice))
    copy = ir::choose_cube_paths(copy ? std::move(*copy) : ir::Rewriter(raw).run());
  if (raw.signature.lower_tiles != nullptr) copy = raw.signature.lower_tiles(current());
  ir::Function function = ir::finish_trace(current());
  check_memory(kernel, function);
  const bool inlines = function.signature.subroutines != nullptr && !function.capabilities().has_calls;
  return inlines ? ir::inline_subroutines(function) : std::move(function);
}

/// The finished trace of a call that has been planned, bypassing the kernel's cache. Tests and benchmarks use it.
inline ir::Function trace_call(const Call& call, const ir::Geometry& geometry, const Target& target) {
  ir::Function raw(signature_of(call, geometry, target));
  const std::lock_guard lock(call.kernel.mutex);
  record_into(raw, nullptr, [&] { call.kernel.run_lambda(call.arguments); });
  add_layouts_for_tiles(call, raw.signature);
  return finish_call(call.kernel, raw);
}

/// On `check`, verifies that a kernel that other devices trace only once still records the same code.
inline void expect_same_trace(const Call& call, const RawTrace& first) {
  const ir::Signature& signature = first.function.signature;
  RawTrace now{ir::Function(signature_of(call, signature.geometry, signature.target)), BodyLog()};
  record_into(now.function, &now.bodies, [&] { call.kernel.run_lambda(call.arguments); });
  if (const TraceComparison comparison(first, now); comparison.differs) {
    fail<TraceError>({message_prefix(signature.name, comparison.at),
                      "this depends on a global or static variable that has changed since an earlier launch. The "
                      "kernel captures no reference, so cuda and cpu trace it once, and would keep the old value. Pass "
                      "the value as a Var<T> or a Comptime<T>, or capture a reference to it"});
  }
}

CUBE_DETAIL_API Fingerprint api::fingerprint(const char* name, const Target& target, FunctionRef<void()> body,
                                             SourceLocation at) {
  const ir::Signature signature{.name = name, .location = at, .target = target};
  const bool is_checked = capabilities_of(target).is_interpreted;
  HostVariableCheck check(signature, body);
  if (is_checked) check.run_early_trials();
  RawTrace raw{ir::Function(signature), BodyLog()};
  record_into(raw.function, is_checked ? &raw.bodies : nullptr, body);
  if (is_checked) check.run(raw);
  for (const ir::Node& node : raw.function.nodes()) {
    if (node.op != ir::Op::unit_index && node.op != ir::Op::cube_index) continue;
    fail<TraceError>({message_prefix(name, node.location),
                      "this lambda uses the position of a unit or a cube, which says nothing about its element. For "
                      "an index, pass an input that ops::iota has filled"});
  }
  return fingerprint_of(raw.function);
}

}  // namespace cube::detail
