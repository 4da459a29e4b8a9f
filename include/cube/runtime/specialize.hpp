// Remembers what was made of a kernel for one launch, for the launches that are like it.
#pragma once

#include <atomic>
#include <cube/core/seq.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/footprint.hpp>
#include <cube/runtime/narrow_guard.hpp>
#include <cube/runtime/tile_sources.hpp>
#include <cube/runtime/tracing.hpp>
#include <memory>
#include <mutex>

namespace cube::detail {

/// It is traced at once, and compiled when it is first needed. Only what `loading` guards ever changes.
class Specialization {
 public:
  [[gnu::cold]] Specialization(const Call& call, ir::Function function, const Backend* backend)
      : written(written_parameters(function)),
        tile_sources(function.signature.tile_sources),
        footprint(std::make_shared<const Footprint>(function)),
        backend_(backend),
        target_(function.signature.target),
        geometry_(function.signature.geometry),
        parameters_(function.signature.parameters) {
    for (std::size_t i = 0; i < call.count; ++i) {
      const Argument& argument = call.arguments[i];
      comptime_values_.push_back(argument.comptime != nullptr ? argument.comptime_type->copy(argument.comptime)
                                                              : nullptr);
      if (call.kernel.source != nullptr) written[i] = argument.parameter.writable;
    }
    // The `check` device runs the trace as it is, with all 64 bits.
    const bool is_compiled = call.kernel.source == nullptr && (backend == nullptr || !backend->interprets());
    if (geometry_.is_narrow && is_compiled) {
      ir::narrowing::Precondition precondition;
      function = ir::lower_until_narrow(function, precondition);
      narrow_guard.expect(std::move(precondition));
    }
    traced = std::make_unique<ir::Function>(std::move(function));
  }

  bool serves(const Call& call, const ir::Geometry& geometry, const Target& target, const Backend* backend) const {
    if (backend_ != backend || (backend == nullptr && target_ != target)) return false;
    if (call.kernel.source != nullptr) return true;
    if (geometry_ != geometry || call.count != parameters_.size()) return false;
    for (std::size_t i = 0; i < call.count; ++i) {
      const Argument& argument = call.arguments[i];
      if (argument.parameter != parameters_[i]) return false;
      if (argument.comptime != nullptr && !argument.comptime_type->same(argument.comptime, comptime_values_[i].get()))
        return false;
    }
    return true;
  }

  Seq<u8> written;  ///< by parameter
  const Seq<ir::TileSource> tile_sources;
  const std::shared_ptr<const Footprint> footprint;
  NarrowGuard narrow_guard;
  Specialization* older = nullptr;

  Mutex loading;
  std::unique_ptr<ir::Function> traced;  ///< until it is loaded
  std::shared_ptr<Program> program;
  std::atomic<bool> is_loaded = false;

 private:
  const Backend* backend_;
  Target target_;
  ir::Geometry geometry_;
  Seq<ir::Parameter> parameters_;
  Seq<std::shared_ptr<const void>> comptime_values_;
};

/// Comptime values need only be comparable, so this searches a list.
[[gnu::noinline]] inline Specialization* find_specialization(const Call& call, const ir::Geometry& geometry,
                                                             const Target& target, const Backend* backend) {
  Specialization* known = call.kernel.newest.load(std::memory_order_acquire);
  while (known != nullptr && !known->serves(call, geometry, target, backend)) known = known->older;
  return known;
}

/// Threads that need the same new one wait for the first.
[[gnu::cold, gnu::noinline]] inline Specialization* add_specialization(const Call& call, const ir::Geometry& geometry,
                                                                       const Target& target, const Backend* backend) {
  KernelCore& kernel = call.kernel;
  const std::lock_guard lock(kernel.mutex);
  if (Specialization* const known = find_specialization(call, geometry, target, backend)) return known;
  const auto made = std::make_shared<Specialization>(call, trace_call(call, geometry, target), backend);
  kernel.specializations.push_back(made);
  made->older = kernel.newest.load(std::memory_order_relaxed);
  kernel.newest.store(made.get(), std::memory_order_release);
  return made.get();
}

/// The specialization for a call that has been planned. Without a `backend`, it is only for compiling to the target.
inline Specialization& specialize(const Call& call, const Plan& plan, const Target& target, const Backend* backend) {
  const ir::Geometry& geometry = plan.geometry;
  Specialization* found = call.kernel.last_used.load(std::memory_order_acquire);
  if (found == nullptr || !found->serves(call, geometry, target, backend)) {
    found = find_specialization(call, geometry, target, backend);
    if (found == nullptr) found = add_specialization(call, geometry, target, backend);
    call.kernel.last_used.store(found, std::memory_order_release);
  }
  if (!found->tile_sources.empty()) check_tile_sources(call, found->tile_sources);
  if (found->narrow_guard.admits(call, plan.cubes)) return *found;
  Plan wide = plan;
  wide.geometry.is_narrow = false;
  return specialize(call, wide, target, backend);
}

}  // namespace cube::detail
