// The launches of a device that are known to have failed, and the errors that tell of them.
#pragma once

#include <algorithm>
#include <cube/core/seq.hpp>
#include <cube/runtime/backend.hpp>
#include <string>

namespace cube::detail {

class Failures {
 public:
  /// They are later than all that came before, but the logs of several streams leave them in no order.
  void add(Seq<Failure> found) {
    for (Failure& failure : found) {
      std::size_t at = all_.size();
      for (all_.push_back({}); at > told_ && all_[at - 1].first_launch > failure.first_launch; --at)
        all_[at] = std::move(all_[at - 1]);
      has_ranges_ |= failure.first_launch != failure.last_launch;
      all_[at] = std::move(failure);
    }
  }

  /// Null if the launch has not failed.
  const Failure* of(u64 launch) const {
    const Failure* after =
        std::partition_point(all_.begin(), all_.end(), [&](const Failure& f) { return f.first_launch <= launch; });
    // A range can reach over the failures of other streams.
    while (after != all_.begin()) {
      if (launch <= (--after)->last_launch) return after;
      if (!has_ranges_) break;
    }
    return nullptr;
  }

  /// Throws those that no call has thrown yet, as one error.
  void throw_untold() {
    const std::size_t first = std::exchange(told_, all_.size());
    if (first == all_.size()) return;
    std::string message = all_[first].message;
    for (std::size_t i = first + 1, listed = 1; i < all_.size() && listed < max_listed; ++i) {
      if (message.find(all_[i].message) != std::string::npos) continue;
      append(message, {"\nA later launch failed too: ", all_[i].message});
      ++listed;
    }
    throw_as(all_[first], message);
  }

  /// Counts those from before this process was forked as thrown.
  void skip_inherited() {
    while (told_ < all_.size() && all_[told_].generation != Forks::generation()) ++told_;
  }

  /// For one who is about to read what the launch wrote.
  void throw_if_failed(u64 launch) const {
    if (const Failure* const failure = of(launch)) {
      throw_as(*failure, text({"this buffer holds what a failed launch left there; write it again before reading it. ",
                               failure->message}));
    }
  }

 private:
  static constexpr std::size_t max_listed = 8;

  [[noreturn]] static void throw_as(const Failure& failure, const std::string& message) {
    if (failure.kind == ir::FaultKind::finding) throw CheckError(message);
    if (failure.kind == ir::FaultKind::assertion) throw AssertionError(message);
    throw BoundsError(message);
  }

  Seq<Failure> all_;  // by their first launches
  std::size_t told_ = 0;
  bool has_ranges_ = false;
};

}  // namespace cube::detail
