// The failures that no call has thrown yet: which waits must throw each, and the exceptions that they throw.
#pragma once

#include <algorithm>
#include <cube/runtime/failures/taint.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail {

class UnthrownFailures {
 public:
  /// The first two are used in place of a stream's id: for a wait for the whole device, and for an empty download.
  static constexpr u64 whole_device = 0, empty_buffer = 1, first_stream_id = 2;

  bool empty() const { return entries_.empty(); }

  /// A wait for this stream's work up to `serial` or beyond must throw the cause.
  void add(const CausePointer& cause, u64 stream_id, u64 serial) {
    const auto implies_it = [&](const Entry& entry) {
      return entry.cause == cause && entry.stream_id == stream_id && entry.serial <= serial;
    };
    const auto recent = std::min<std::ptrdiff_t>(std::ssize(entries_), 16);
    if (cause->is_thrown || std::any_of(entries_.end() - recent, entries_.end(), implies_it)) return;
    if (entries_.size() >= max_entries && !has_overflowed_) {
      drop_thrown();
      has_overflowed_ = entries_.size() >= max_entries / 2;
    }
    if (!has_overflowed_) {
      entries_.push_back({cause, stream_id, serial});
    } else if (stream_id == whole_device && !std::exchange(has_placeholder_, true)) {
      // No download can throw this copy, so it remains to represent all the failures that are left out.
      entries_.push_back({std::make_shared<Cause>(static_cast<const Failure&>(*cause)), stream_id, serial});
    }
  }

  /// From `serial` on, `to_stream` has waited for an event of `from_stream`, and so inherits its failures.
  void propagate(u64 from_stream, u64 event_serial, u64 to_stream, u64 serial) {
    if (from_stream == to_stream) return;
    for (const CausePointer& cause : causes_for(from_stream, event_serial)) add(cause, to_stream, serial);
  }

  /// Counts the failures from before this process was forked as thrown.
  void skip_inherited() {
    for (const Entry& entry : entries_) {
      if (entry.cause->generation != Forks::generation()) entry.cause->is_thrown = true;
    }
  }

  /// Throws, as one exception, the failures that concern this stream's work up to `serial`.
  void throw_for(u64 stream_id, u64 serial) {
    if (empty()) return;
    if (has_overflowed_ && stream_id != empty_buffer) {
      stream_id = whole_device;
      has_overflowed_ = has_placeholder_ = false;
    }
    throw_if_any(nullptr, causes_for(stream_id, serial), "");
  }

  /// Throws for a call that is about to read these values.
  void throw_for(const std::vector<TaintedRange>& ranges) {
    if (ranges.empty()) return;
    Taint all;
    std::vector<CausePointer> causes;
    for (const TaintedRange& range : ranges) {
      all.merge(*range.taint);
      append_range(causes, range.taint->unthrown);
    }
    throw_if_any(all.origin, causes, all.origin != nullptr ? all.explanation() : "");
  }

 private:
  static constexpr std::size_t max_entries = 1 << 15, max_listed = 8;

  struct Entry {
    CausePointer cause;
    u64 stream_id, serial;
  };

  std::vector<CausePointer> causes_for(u64 stream_id, u64 serial) const {
    std::vector<CausePointer> causes;
    for (const Entry& entry : entries_) {
      if (stream_id == whole_device || (entry.stream_id == stream_id && entry.serial <= serial))
        causes.push_back(entry.cause);
    }
    return causes;
  }

  void drop_thrown() {
    std::erase_if(entries_, [](const Entry& entry) { return entry.cause->is_thrown.load(); });
  }

  /// If there is an `origin`, it opens the message, and is thrown even if it has been before.
  void throw_if_any(const CausePointer& origin, const std::vector<CausePointer>& causes,
                    const std::string& explanation) {
    if (origin != nullptr) origin->is_thrown = true;
    std::vector<CausePointer> fresh;
    for (const CausePointer& cause : causes) {
      if (!cause->is_thrown.exchange(true)) fresh.push_back(cause);
    }
    drop_thrown();
    if (origin == nullptr && fresh.empty()) return;
    sort_by_launch(fresh);
    const Cause& first = origin != nullptr ? *origin : *fresh[0];
    std::string message = first.message;
    if (!explanation.empty()) append(message, {"\n", explanation});
    for (std::size_t i = 0, listed = 1; i < fresh.size() && listed < max_listed; ++i) {
      if (message.find(fresh[i]->message) != std::string::npos) continue;
      append(message, {"\nAnother launch failed too: ", fresh[i]->message});
      ++listed;
    }
    if (first.kind == ir::FaultKind::check_error) throw CheckError(message);
    if (first.kind == ir::FaultKind::assertion) throw AssertionError(message);
    throw BoundsError(message);
  }

  std::vector<Entry> entries_;
  bool has_overflowed_ = false;  // Some were left out, so the next sync of any stream throws them all.
  bool has_placeholder_ = false;
};

}  // namespace cube::detail
