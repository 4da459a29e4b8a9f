// The failures that no call has thrown yet, the waits that are to throw each, and the errors that they throw.
#pragma once

#include <algorithm>
#include <cube/runtime/failures/taint.hpp>
#include <string>
#include <vector>

namespace cube::detail {

class FailureNotices {
 public:
  /// These two take the place of a stream's id: a wait for the whole device, and a download of no elements.
  static constexpr u64 whole_device = 0, empty_buffer = 1, first_stream_id = 2;

  bool empty() const { return notices_.empty(); }

  /// A wait for this stream's work, up to `serial` or later, is to throw the cause.
  void add(const CausePointer& cause, u64 stream_id, u64 serial) {
    if (cause->is_thrown) return;
    for (std::size_t i = notices_.size(), recent = 0; i-- > 0 && recent < 16; ++recent) {
      if (notices_[i].cause == cause && notices_[i].stream_id == stream_id && notices_[i].serial <= serial) return;
    }
    if (notices_.size() >= max_notices && !is_overflowed_) {
      drop_thrown();
      is_overflowed_ = notices_.size() >= max_notices / 2;
    }
    if (!is_overflowed_) {
      notices_.push_back({cause, stream_id, serial});
    } else if (stream_id == whole_device && !std::exchange(has_stand_in_, true)) {
      // No download can throw this copy, so it stays for all those that are left out.
      notices_.push_back({std::make_shared<Cause>(static_cast<const Failure&>(*cause)), stream_id, serial});
    }
  }

  /// From `serial` on, a stream has waited for an event of another.
  void pass_on(u64 from_stream, u64 event_serial, u64 to_stream, u64 serial) {
    if (from_stream == to_stream) return;
    for (const CausePointer& cause : concerning(from_stream, event_serial)) add(cause, to_stream, serial);
  }

  void skip_inherited() {
    for (const Notice& notice : notices_) {
      if (notice.cause->generation != Forks::generation()) notice.cause->is_thrown = true;
    }
  }

  /// Throws, as one error, those that concern this stream's work up to `serial`.
  void throw_for(u64 stream_id, u64 serial) {
    if (empty()) return;
    if (is_overflowed_ && stream_id != empty_buffer) stream_id = whole_device, is_overflowed_ = has_stand_in_ = false;
    throw_if_any(nullptr, concerning(stream_id, serial), "");
  }

  /// For a call that is about to read these values.
  void throw_for(const std::vector<TaintedRange>& ranges) {
    if (ranges.empty()) return;
    Taint all;
    std::vector<CausePointer> causes;
    for (const TaintedRange& range : ranges)
      all.merge(*range.taint), detail::append_range(causes, range.taint->unthrown);
    throw_if_any(all.first, causes, all.first != nullptr ? all.explanation() : "");
  }

 private:
  static constexpr std::size_t max_notices = 1 << 15, max_listed = 8;

  struct Notice {
    CausePointer cause;
    u64 stream_id, serial;
  };

  std::vector<CausePointer> concerning(u64 stream_id, u64 serial) const {
    std::vector<CausePointer> causes;
    for (const Notice& notice : notices_) {
      if (stream_id == whole_device || (notice.stream_id == stream_id && notice.serial <= serial))
        causes.push_back(notice.cause);
    }
    return causes;
  }

  void drop_thrown() {
    std::erase_if(notices_, [](const Notice& notice) { return notice.cause->is_thrown.load(); });
  }

  /// `lead` may be null, and is thrown even if it has been before.
  void throw_if_any(const CausePointer& lead, const std::vector<CausePointer>& causes, const std::string& explanation) {
    if (lead != nullptr) lead->is_thrown = true;
    std::vector<const Cause*> fresh;
    for (const CausePointer& cause : causes) {
      if (!cause->is_thrown.exchange(true)) fresh.push_back(cause.get());
    }
    drop_thrown();
    if (lead == nullptr && fresh.empty()) return;
    std::sort(fresh.begin(), fresh.end(),
              [](const Cause* a, const Cause* b) { return a->first_launch < b->first_launch; });
    const Cause& first = lead != nullptr ? *lead : *fresh[0];
    std::string message = first.message;
    if (!explanation.empty()) append(message, {"\n", explanation});
    for (std::size_t i = 0, listed = 1; i < fresh.size() && listed < max_listed; ++i) {
      if (message.find(fresh[i]->message) != std::string::npos) continue;
      append(message, {"\nAnother launch failed too: ", fresh[i]->message});
      ++listed;
    }
    if (first.kind == ir::FaultKind::finding) throw CheckError(message);
    if (first.kind == ir::FaultKind::assertion) throw AssertionError(message);
    throw BoundsError(message);
  }

  std::vector<Notice> notices_;
  bool is_overflowed_ = false;  // Some were left out, so the next sync of any stream throws them all.
  bool has_stand_in_ = false;
};

}  // namespace cube::detail
