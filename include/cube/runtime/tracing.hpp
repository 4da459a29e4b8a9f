// Traces a kernel for one launch.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/arrays.hpp>
#include <cube/ir/finish_trace.hpp>
#include <cube/lang/trace.hpp>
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

/// The size of the smallest element that a buffer is reinterpreted as, or 0.
inline u32 finest_reinterpretation(const ir::Function& function) {
  u32 finest = 0;
  for (const ir::Node& node : function.nodes()) {
    if (node.op != ir::Op::reinterpret || function.type(node.result()).space != ir::Space::global) continue;
    const u32 bytes = function.type(node.result()).bytes();
    if (finest == 0 || bytes < finest) finest = bytes;
  }
  return finest;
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
  // Finishing drops a reinterpretation of which only the size is used.
  function.signature.finest_element = finest_reinterpretation(function);
  function = ir::finish_trace(std::move(function));
  check_memory(kernel, function);
  return function;
}

/// Only a trace shows that a kernel counts a buffer in smaller elements, for which `usize` may have to be wider.
inline bool outgrows_usize(const Call& call, const ir::Geometry& geometry, u32 finest) {
  if (finest == 0 || geometry.index_type == Scalar::u64) return false;
  for (const Argument& argument : call) {
    if (argument.extent.bytes / finest >= u64{1} << 31) return true;
  }
  return false;
}

}  // namespace cube::detail
