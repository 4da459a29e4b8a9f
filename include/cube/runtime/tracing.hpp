// Traces a kernel for one launch.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/arrays.hpp>
#include <cube/ir/finish_trace.hpp>
#include <cube/lang/trace.hpp>
#include <cube/passes/cube_paths.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/plan.hpp>
#include <mutex>

namespace cube::detail {

inline void check_memory(const KernelCore& kernel, const ir::Function& function) {
  const Target& target = function.signature.target;
  if (const u64 bytes = shared_bytes(function); bytes > target.max_shared_bytes()) {
    refuse_launch(kernel,
                  {"its SharedMemory takes ", bytes, " bytes, and a cube of ", target_name(target), " has ",
                   target.max_shared_bytes(), ". Use smaller tiles; target().max_shared_bytes() gives the limit"});
  }
  if (const u64 bytes = total_array_bytes(function, ir::Op::local_array); bytes > max_local_bytes) {
    refuse_launch(kernel, {"its LocalArrays take ", bytes, " bytes, and a unit can have ", max_local_bytes,
                           ". Keep the data in a Buffer"});
  }
}

/// The finished trace of a call that has been planned.
inline ir::Function trace_call(const Call& call, const ir::Geometry& geometry, const Target& target) {
  KernelCore& kernel = call.kernel;
  ir::Signature signature{kernel.name, kernel.location, kernel.options, target, geometry};
  if (environment_chooses("CUBE_BOUNDS", "report") && signature.options.bounds == Bounds::unchecked) {
    signature.options.bounds = Bounds::report;
  }
  for (const Argument& argument : call) signature.parameters.push_back(argument.parameter);
  signature.source = kernel.source;

  ir::Function function(std::move(signature));
  if (kernel.source != nullptr) return function;
  {
    const std::lock_guard lock(kernel.mutex);
    Trace trace(function);
    kernel.run_lambda(call.arguments);
    trace.finish();
  }
  function = ir::finish_trace(ir::choose_cube_paths(std::move(function)));
  check_memory(kernel, function);
  return function;
}

}  // namespace cube::detail
