// Predicts the host floats that a trace would record, so that a launch with new ones need not trace the kernel.
#pragma once

#include <cube/runtime/specialization/launch_key.hpp>
#include <map>
#include <vector>

namespace cube::detail {

/// It learns from one trace of a kernel whose key holds floats (see `KeyVisitor::add_floats`), which the trace repeats
/// in any order.
///
/// Floats are recognized by their bits, so a constant of the kernel's own may be mistaken for one of the key's and be
/// predicted wrongly. Such a constant is never an argument, though, so `FloatArguments::can_serve` rejects that result.
class FloatPredictor {
 public:
  FloatPredictor(const Request& request, const Fingerprint& fingerprint)
      : key_(request, true, &key_floats_), trace_floats_(fingerprint.floats) {
    std::map<u64, u32> first_with_bits;
    for (u32 i = 0; i < key_floats_.size(); ++i) first_with_bits.emplace(key_floats_[i], i);
    std::vector<bool> is_traced(key_floats_.size());
    for (const u64 bits : trace_floats_) {
      const auto first = first_with_bits.find(bits);
      trace_sources_.push_back(first != first_with_bits.end() ? first->second : ir::no_id);
      if (first != first_with_bits.end()) is_traced[first->second] = true;
    }
    for (const u64 bits : key_floats_) {
      const u32 first = first_with_bits[bits];
      key_sources_.push_back(is_traced[first] ? first : ir::no_id);
    }
  }

  bool is_useful() const { return !key_floats_.empty() && key_.is_complete(); }

  /// Returns whether it has a prediction for this launch, and then puts it in `floats`.
  bool predict(const Request& request, std::vector<u64>& floats) const {
    std::vector<u64> given;
    if (!key_.matches(request, &given)) return false;
    for (std::size_t i = 0; i < key_sources_.size(); ++i) {
      if (given[i] != (key_sources_[i] != ir::no_id ? given[key_sources_[i]] : key_floats_[i])) return false;
    }
    floats = trace_floats_;
    for (std::size_t i = 0; i < trace_sources_.size(); ++i) {
      if (trace_sources_[i] != ir::no_id) floats[i] = given[trace_sources_[i]];
    }
    return true;
  }

 private:
  std::vector<u64> key_floats_;
  LaunchKey key_;  // without those floats
  std::vector<u64> trace_floats_;
  // For each float of the trace and of the key, the first of the key's that has the same bits. A float that only one of
  // the two has gets `no_id`, and must not change.
  std::vector<u32> trace_sources_, key_sources_;
};

}  // namespace cube::detail
