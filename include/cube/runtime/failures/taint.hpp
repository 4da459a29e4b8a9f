// Which failed launches the values at each address came from, and by which way.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {

/// A failure. Copies can take it to other devices, which then share it.
struct Cause : Failure {
  explicit Cause(Failure failure) : Failure(std::move(failure)) {}

  std::atomic<bool> is_thrown = false;
};

using CausePointer = std::shared_ptr<Cause>;

/// It never changes once it is shared. Null stands for good values.
struct Taint {
  /// Past this, the others are left for a sync to throw.
  static constexpr std::size_t max_unthrown = 256;
  static constexpr std::size_t max_named_steps = 6;

  /// Null if the values are intact, and were only an argument of a failed launch.
  CausePointer first = nullptr;
  std::vector<std::string> way = {};  ///< the first pieces of work that carried `first` here, and the last
  u64 steps = 0;
  std::vector<CausePointer> unthrown =
      {};             ///< those that no call had thrown when this was made, in the order of addresses
  u64 stream_id = 0;  ///< a stream whose syncs are known to throw them

  bool has_lapsed() const {
    return first == nullptr && std::all_of(unthrown.begin(), unthrown.end(),
                                           [](const CausePointer& cause) { return cause->is_thrown.load(); });
  }

  void add_unthrown(const CausePointer& cause) {
    if (cause->is_thrown || unthrown.size() == max_unthrown) return;
    const auto place = std::lower_bound(unthrown.begin(), unthrown.end(), cause);
    if (place == unthrown.end() || *place != cause) unthrown.insert(place, cause);
  }

  /// Takes in another source of the same values.
  void merge(const Taint& other, bool keeps_first = false) {
    if (other.first != nullptr &&
        (first == nullptr || (!keeps_first && other.first->first_launch < first->first_launch)))
      first = other.first, way = other.way, steps = other.steps;
    if (unthrown.empty()) stream_id = other.stream_id;
    if (other.stream_id != stream_id && !other.unthrown.empty()) stream_id = 0;
    for (const CausePointer& cause : other.unthrown) add_unthrown(cause);
  }

  void pass_through(std::string work) {
    if (way.size() == max_named_steps) way.pop_back();
    way.push_back(std::move(work));
    ++steps;
  }

  /// What follows the message of `first` in the error of a call that would read the values.
  std::string explanation() const {
    std::string told = "This buffer holds what a failed launch left";
    for (std::size_t i = 0; i < way.size(); ++i) {
      if (i + 1 == way.size() && steps > way.size()) append(told, {", then ", steps - way.size(), " more"});
      append(told, {i == 0 ? ", by way of " : ", then ", way[i]});
    }
    append(told, {". To recover, write it again in full (with write, ops::fill or a copy of good values), or use a new "
                  "buffer",
                  way.empty() ? "" : ". Before you compute it again, do that for each buffer on that way"});
    return told;
  }
};

using TaintPointer = std::shared_ptr<const Taint>;

struct TaintedRange {
  u64 begin, end;
  TaintPointer taint;
};

/// It goes by address, so all buffers over the same memory agree.
class TaintMap {
 public:
  bool empty() const { return by_end_.empty(); }

  /// In order, and cut to these addresses.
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

  /// For a write that may have skipped any of the bytes.
  void mix_in(u64 begin, u64 end, const TaintPointer& taint) {
    const std::vector<TaintedRange> before = within(begin, end);
    assign(begin, end, taint);
    for (const TaintedRange& old : before) {
      if (taint->first != nullptr && old.taint->unthrown.empty()) continue;
      Taint mixed = *taint;
      mixed.merge(*old.taint, old.taint->first != nullptr && old.taint->first->is_thrown);
      assign(old.begin, old.end, std::make_shared<Taint>(std::move(mixed)));
    }
  }

 private:
  std::map<u64, TaintedRange> by_end_;
};

}  // namespace cube::detail
