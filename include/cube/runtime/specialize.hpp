// Traces a kernel for one launch, and remembers what was made of it for the launches that are like it.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/arrays.hpp>
#include <cube/ir/finish_trace.hpp>
#include <cube/lang/trace.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/plan.hpp>
#include <deque>
#include <memory>
#include <mutex>

namespace cube::detail {

inline void check_memory(const KernelCore& kernel, const ir::Function& function) {
  const Target& target = function.signature.target;
  if (const u64 bytes = shared_bytes(function); bytes > target.max_shared_bytes()) {
    refuse_launch(kernel,
                  {"its SharedMemory takes ", bytes, " bytes, and a cube of sm_", target.architecture(), " has ",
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

  ir::Function function(std::move(signature));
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

struct Specialization {
  const Backend* backend;
  ir::Geometry geometry;
  Seq<ir::Parameter> parameters = {};
  Seq<std::shared_ptr<const void>> comptime_values = {};
  Seq<u8> written = {};  ///< by parameter
  u32 finest = 0;
  std::shared_ptr<Program> program = {};

  bool serves(const Call& call, const ir::Geometry& wanted, const Backend& on) const {
    if (backend != &on || geometry != wanted || call.count != parameters.size()) return false;
    for (std::size_t i = 0; i < call.count; ++i) {
      const Argument& argument = call.arguments[i];
      if (argument.parameter != parameters[i]) return false;
      if (argument.comptime != nullptr && !argument.comptime_type->same(argument.comptime, comptime_values[i].get()))
        return false;
    }
    return true;
  }
};

/// Comptime values need only be comparable, so this is a list. Entries stay where they are until the kernel goes.
class Specializations : public std::deque<Specialization> {};

/// The specialization for a call that has been planned. Threads that need the same new one wait for the first.
inline const Specialization& specialize(const Call& call, const ir::Geometry& geometry, Backend& backend) {
  KernelCore& kernel = call.kernel;
  const std::lock_guard lock(kernel.mutex);
  if (kernel.specializations == nullptr) kernel.specializations = std::make_shared<Specializations>();
  for (const Specialization& known : *kernel.specializations) {
    if (known.serves(call, geometry, backend)) return known;
  }

  ir::Function function = trace_call(call, geometry, backend.target());
  Specialization made{&backend, geometry, function.signature.parameters};
  for (const Argument& argument : call) {
    made.comptime_values.push_back(argument.comptime != nullptr ? argument.comptime_type->copy(argument.comptime)
                                                                : nullptr);
  }
  made.written = written_parameters(function);
  made.finest = function.signature.finest_element;
  made.program = backend.load(std::move(function));
  return kernel.specializations->emplace_back(std::move(made));
}

}  // namespace cube::detail
