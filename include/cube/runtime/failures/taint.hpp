// Taints: which failed launches the values at each address came from, and through which work.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/runtime/backend.hpp>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {

/// A failure that taints refer to. A copy can take it to other devices, which then share it.
struct Cause : Failure {
  explicit Cause(Failure failure) : Failure(std::move(failure)) {}

  std::atomic<bool> is_thrown = false;
};

using CausePointer = std::shared_ptr<Cause>;

inline void sort_by_launch(std::vector<CausePointer>& causes) {
  std::sort(causes.begin(), causes.end(),
            [](const CausePointer& a, const CausePointer& b) { return a->first_launch < b->first_launch; });
}

struct Taint {
  /// Further failures are left for a sync to throw.
  static constexpr std::size_t max_unthrown = 256;
  static constexpr std::size_t max_named_steps = 6;

  /// The failure that every read throws. It is null if the values are intact, and were only passed to a failed launch.
  CausePointer origin = nullptr;
  std::vector<std::string> path = {};  ///< names the first few pieces of work that carried it here, and the last
  u64 path_length = 0;
  /// The failures that no call had thrown when this was made, sorted by pointer.
  std::vector<CausePointer> unthrown = {};
  u64 stream_id = 0;  ///< a stream whose syncs are known to throw those

  bool is_all_thrown() const {
    return std::all_of(unthrown.begin(), unthrown.end(),
                       [](const CausePointer& cause) { return cause->is_thrown.load(); });
  }
  /// Whether a read would no longer throw.
  bool has_expired() const { return origin == nullptr && is_all_thrown(); }

  /// Adds the taint of another input of the same values. The earlier origin wins, unless `keeps_origin`.
  void merge(const Taint& other, bool keeps_origin = false) {
    if (other.origin != nullptr &&
        (origin == nullptr || (!keeps_origin && other.origin->first_launch < origin->first_launch))) {
      origin = other.origin;
      path = other.path;
      path_length = other.path_length;
    }
    if (unthrown.empty()) stream_id = other.stream_id;
    if (other.stream_id != stream_id && !other.unthrown.empty()) stream_id = 0;
    for (const CausePointer& cause : other.unthrown) {
      if (cause->is_thrown || unthrown.size() == max_unthrown) continue;
      const auto place = std::lower_bound(unthrown.begin(), unthrown.end(), cause);
      if (place == unthrown.end() || *place != cause) unthrown.insert(place, cause);
    }
  }

  void extend_path(std::string work) {
    if (path.size() == max_named_steps) path.pop_back();
    path.push_back(std::move(work));
    ++path_length;
  }

  /// Follows the origin's message in the error of a call that would read the values.
  std::string explanation() const {
    std::string message = "This buffer holds what a failed launch left";
    for (std::size_t i = 0; i < path.size(); ++i) {
      if (i + 1 == path.size() && path_length > path.size())
        append(message, {", then ", path_length - path.size(), " more"});
      append(message, {i == 0 ? ", by way of " : ", then ", path[i]});
    }
    message +=
        ". To recover, write it again in full (with write, ops::fill or a copy of good values), or use a new buffer";
    if (!path.empty()) message += ". Before you compute it again, do that for each buffer on that way";
    return message;
  }
};

/// A shared Taint never changes. Null stands for good values.
using TaintPointer = std::shared_ptr<const Taint>;

struct TaintedRange {
  u64 begin, end;
  TaintPointer taint;
};

/// The taints that travel with a copy between devices. The sender resolves them under its own lock, once it knows them.
struct TaintTransfer {
  explicit TaintTransfer(std::string name) : name(std::move(name)) {}

  void resolve(std::vector<TaintedRange> at_source, u64 from, u64 to) {
    ranges = std::move(at_source);
    for (TaintedRange& range : ranges) {
      range.begin += to - from;
      range.end += to - from;
    }
    if (!ranges.empty() && receivers_count != nullptr) ++*receivers_count;
    is_resolved = true;
  }

  std::string name;                             ///< of the copy, for messages
  std::vector<TaintedRange> ranges;             ///< at the receiver's addresses
  std::atomic<u32>* receivers_count = nullptr;  ///< counts the receiver's transfers that carry a taint
  std::atomic<bool> is_resolved = false;
};

/// An interval map from addresses to taints, so that all buffers over the same memory agree.
class TaintMap {
 public:
  bool empty() const { return by_end_.empty(); }

  /// The tainted ranges in order, clipped to these addresses.
  std::vector<TaintedRange> within(u64 begin, u64 end) const {
    std::vector<TaintedRange> found;
    for (auto at = by_end_.upper_bound(begin); begin != end && at != by_end_.end() && at->second.begin < end; ++at)
      found.push_back({std::max(at->second.begin, begin), std::min(at->second.end, end), at->second.taint});
    return found;
  }

  void assign(u64 begin, u64 end, const TaintPointer& taint) {
    if (begin == end) return;
    for (auto at = by_end_.upper_bound(begin); at != by_end_.end() && at->second.begin < end;) {
      TaintedRange& old = at->second;
      if (old.begin < begin) by_end_[begin] = {old.begin, begin, old.taint};
      if (old.end > end) {
        old.begin = end;
        break;
      }
      at = by_end_.erase(at);
    }
    if (taint != nullptr) by_end_[end] = {begin, end, taint};
  }

  /// Adds a taint to those that the range has, for a write that may have skipped any of the bytes.
  void merge(u64 begin, u64 end, const TaintPointer& taint) {
    const std::vector<TaintedRange> before = within(begin, end);
    assign(begin, end, taint);
    for (const TaintedRange& old : before) {
      if (taint->origin != nullptr && old.taint->unthrown.empty()) continue;
      Taint merged = *taint;
      merged.merge(*old.taint, old.taint->origin != nullptr && old.taint->origin->is_thrown);
      assign(old.begin, old.end, std::make_shared<Taint>(std::move(merged)));
    }
  }

 private:
  std::map<u64, TaintedRange> by_end_;
};

}  // namespace cube::detail
