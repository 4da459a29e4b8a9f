// LaunchKey: the facts about a launch that select a kernel's specialization.
#pragma once

#include <algorithm>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/runtime/specialization/comptime_key.hpp>
#include <vector>

namespace cube::detail {

/// A launch that has been planned, and what it is to be compiled for.
struct Request {
  const Call& call;
  const Plan& plan;
  const Target& target;
  const Backend* backend;        ///< null if it is only compiled, for `target`
  bool keeps_constants = false;  ///< No host float may become an argument.

  bool is_interpreted() const { return backend != nullptr && backend->interprets(); }
  Request with_plan(const Plan& other) const { return {call, other, target, backend, keeps_constants}; }
};

class LaunchKey {
 public:
  /// `with_opaque` and `floats` are passed to the KeyVisitor of each Comptime value.
  LaunchKey(const Request& request, bool with_opaque, std::vector<u64>* floats = nullptr)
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
    // A backend has only one target, so an ordinary launch need not compare those.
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
    return std::all_of(comptime_keys_.begin(), comptime_keys_.end(),
                       [](const ComptimeKey& key) { return key.copies.size() == key.opaque_parts; });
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
