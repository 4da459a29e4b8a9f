// One compiled form of a kernel, and the facts about a launch that select it.
#pragma once

#include <atomic>
#include <cube/core/seq.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/comptime_key.hpp>
#include <cube/runtime/footprint.hpp>
#include <cube/runtime/narrow_guard.hpp>
#include <cube/runtime/tracing.hpp>
#include <memory>
#include <mutex>

namespace cube::detail {

/// A launch that has been planned, and what it is to be compiled for.
struct Request {
  const Call& call;
  const Plan& plan;
  const Target& target;
  const Backend* backend;        ///< Without one, it is only for compiling to the target.
  bool keeps_constants = false;  ///< No host float may become an argument.

  bool is_interpreted() const { return backend != nullptr && backend->interprets(); }
};

class LaunchKey {
 public:
  /// `with_opaque`: whether the opaque parts of Comptime values count.
  [[gnu::cold]] LaunchKey(const Request& request, bool with_opaque)
      : backend_(request.backend),
        target_(request.target),
        geometry_(request.plan.geometry),
        keeps_constants_(request.keeps_constants),
        with_opaque_(with_opaque),
        comptime_keys_(request.call.count) {
    for (const Argument& argument : request.call) {
      KeyVisitor visitor = KeyVisitor::writing(comptime_keys_[parameters_.size()], with_opaque);
      if (argument.comptime != nullptr) argument.visit_comptime(visitor, argument.comptime);
      parameters_.push_back(argument.parameter);
    }
  }

  bool matches(const Request& request) const {
    const Call& call = request.call;
    if (backend_ != request.backend) return false;
    if (backend_ == nullptr && (target_ != request.target || keeps_constants_ != request.keeps_constants)) return false;
    if (call.kernel.source != nullptr) return true;
    if (geometry_ != request.plan.geometry || call.count != parameters_.size()) return false;
    for (std::size_t i = 0; i < call.count; ++i) {
      const Argument& argument = call.arguments[i];
      if (argument.parameter != parameters_[i]) return false;
      if (argument.comptime == nullptr) continue;
      KeyVisitor visitor = KeyVisitor::comparing(comptime_keys_[i], with_opaque_);
      argument.visit_comptime(visitor, argument.comptime);
      if (!visitor.is_same()) return false;
    }
    return true;
  }

  /// Whether it covers all parts of the Comptime values.
  bool is_complete() const {
    for (const ComptimeKey& key : comptime_keys_) {
      if (key.copies.size() != key.opaque_parts) return false;
    }
    return true;
  }

 private:
  const Backend* backend_;
  Target target_;
  ir::Geometry geometry_;
  bool keeps_constants_, with_opaque_;
  Seq<ir::Parameter> parameters_;
  Seq<ComptimeKey> comptime_keys_;
};

/// It is traced at once, and compiled when it is first needed.
class Specialization : public std::enable_shared_from_this<Specialization> {
 public:
  [[gnu::cold]] Specialization(const Request& request, ir::Function function, Fingerprint print, FloatArguments floats)
      : key(request, false),
        print(std::move(print)),
        floats(std::move(floats)),
        written(written_parameters(function)),
        tile_sources(function.signature.tile_sources),
        footprint(std::make_shared<const Footprint>(function)) {
    const Call& call = request.call;
    for (std::size_t i = 0; call.kernel.source != nullptr && i < call.count; ++i)
      written[i] = call.arguments[i].parameter.writable;
    // The `check` device runs the trace as it is, with all 64 bits.
    const bool is_compiled = call.kernel.source == nullptr && !request.is_interpreted();
    if (request.plan.geometry.is_narrow && is_compiled) {
      ir::narrowing::Precondition precondition;
      function = ir::lower_until_narrow(function, precondition);
      narrow_guard.expect(std::move(precondition));
    }
    traced = std::make_unique<ir::Function>(std::move(function));
  }

  const LaunchKey key;
  const Fingerprint print;  ///< empty if the key alone selects it
  const FloatArguments floats;
  Seq<u8> written;  ///< by parameter
  const Seq<ir::TileSource> tile_sources;
  const std::shared_ptr<const Footprint> footprint;
  NarrowGuard narrow_guard;

  u64 last_use = 0;  ///< under the kernel's lock

  Mutex loading;
  std::unique_ptr<ir::Function> traced;  ///< until it is loaded
  std::shared_ptr<Program> program;
  std::atomic<bool> is_loaded = false;
};

}  // namespace cube::detail
