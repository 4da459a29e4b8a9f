// The facts about a launch that select a kernel's specialization.
#pragma once

#include <cube/runtime/backend.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/runtime/specialization/comptime_key.hpp>
#include <cube/support/span.hpp>
#include <vector>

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
  /// `with_opaque`: whether the opaque parts of Comptime values count. With `floats`, their floats go there instead.
  [[gnu::cold]] LaunchKey(const Request& request, bool with_opaque, std::vector<u64>* floats = nullptr)
      : backend_(request.backend),
        target_(request.target),
        geometry_(request.plan.geometry),
        keeps_constants_(request.keeps_constants),
        with_opaque_(with_opaque),
        comptime_keys_(request.call.count) {
    for (const Argument& argument : request.call) {
      KeyVisitor visitor = KeyVisitor::writing(comptime_keys_[parameters_.size()], with_opaque, floats);
      if (argument.comptime != nullptr) argument.visit_comptime(visitor, argument.comptime);
      parameters_.push_back(argument.parameter);
    }
  }

  bool matches(const Request& request, std::vector<u64>* floats = nullptr) const {
    const Call& call = request.call;
    if (backend_ != request.backend) return false;
    if (backend_ == nullptr && (target_ != request.target || keeps_constants_ != request.keeps_constants)) return false;
    if (call.kernel.source != nullptr) return true;
    if (geometry_ != request.plan.geometry || call.count != parameters_.size()) return false;
    for (std::size_t i = 0; i < call.count; ++i) {
      const Argument& argument = call.arguments[i];
      if (argument.parameter != parameters_[i]) return false;
      if (argument.comptime == nullptr) continue;
      KeyVisitor visitor = KeyVisitor::comparing(comptime_keys_[i], with_opaque_, floats);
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
  std::vector<ir::Parameter> parameters_;
  std::vector<ComptimeKey> comptime_keys_;
};

}  // namespace cube::detail
