// Predicts the host floats that a trace would record, so that a launch with new ones need not trace the kernel.
#pragma once

#include <cube/runtime/specialization/fingerprint.hpp>
#include <cube/runtime/specialization/launch_key.hpp>
#include <map>

namespace cube::detail {

/// One trace of a kernel whose key holds floats (see `KeyVisitor::add_floats`), which the trace repeats in any order.
///
/// They are recognized by their bits. So a constant of the kernel's own may be taken for one of them, and be predicted
/// wrongly. It is never an argument, though, and so `FloatArguments::suit` turns that prediction down.
class FloatSample {
 public:
  [[gnu::cold]] FloatSample(const Request& request, const Fingerprint& print)
      : key_(request, true, &key_floats_), trace_floats_(print.floats) {
    std::map<u64, u32> first_with;
    for (u32 i = 0; i < key_floats_.size(); ++i) first_with.emplace(key_floats_[i], i);
    std::vector<u8> is_traced(key_floats_.size());
    for (const u64 bits : trace_floats_) {
      const auto first = first_with.find(bits);
      if (sources_.emplace_back(first != first_with.end() ? first->second : ir::no_id) != ir::no_id)
        is_traced[first->second] = 1;
    }
    for (const u64 bits : key_floats_) twins_.push_back(is_traced[first_with[bits]] ? first_with[bits] : ir::no_id);
  }

  bool is_useful() const { return !key_floats_.empty() && key_.is_complete(); }

  /// Fills in `print.floats`, unless it gives false.
  bool predict(const Request& request, Fingerprint& print) const {
    std::vector<u64> now;
    if (!key_.matches(request, &now)) return false;
    for (std::size_t i = 0; i < twins_.size(); ++i) {
      if (now[i] != (twins_[i] != ir::no_id ? now[twins_[i]] : key_floats_[i])) return false;
    }
    print.floats = trace_floats_;
    for (std::size_t k = 0; k < sources_.size(); ++k) {
      if (sources_[k] != ir::no_id) print.floats[k] = now[sources_[k]];
    }
    return true;
  }

 private:
  std::vector<u64> key_floats_;
  LaunchKey key_;  // without those
  std::vector<u64> trace_floats_;
  std::vector<u32> sources_;  // for each float of the trace, the first of the key's with its bits, or `no_id`
  std::vector<u32> twins_;  // the same for those of the key. One that the trace lacks has `no_id`, and must not change.
};

}  // namespace cube::detail
