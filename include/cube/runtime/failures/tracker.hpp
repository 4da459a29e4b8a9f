// Follows each failed launch through the work that came after it, to all the memory that its results have reached.
//
// A GPU reports a failure long after later work was queued. Work therefore goes into a log, in the order of the calls,
// and is applied to the map of taints once the outcome of every launch before it is known. While nothing is tainted and
// no launch can still fail, nothing is logged. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/runtime/failures/coverage.hpp>
#include <cube/runtime/failures/taint.hpp>
#include <cube/runtime/failures/unthrown.hpp>
#include <cube/runtime/failures/work_log.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {

class FailureTracker {
 public:
  explicit FailureTracker(ProgramTable& programs) : programs_(programs) { log_.reserve(usual_steps); }

  /// Whether all memory is good, whatever becomes of the queued work.
  bool is_clean() const { return log_.empty() && taints_.empty() && unthrown_.empty(); }
  /// Whether a failure is known that has tainted something, or may yet do so.
  bool has_any() const { return !taints_.empty() || !unapplied_.empty() || tainted_transfers_ != 0; }
  /// Whether the caller should wait, so that the log can be emptied. Only this function needs no lock.
  bool is_log_full() const { return is_log_full_.load(std::memory_order_relaxed); }

  // Each of these is called right after its work has been queued.

  [[gnu::always_inline]] void note_launch(const StreamCore& stream, const Program& program,
                                          const Invocation& invocation, bool can_fail) {
    if (can_fail || !is_clean()) growing_log().add_launch(stream, program, invocation, can_fail);
  }

  /// The graph's launches are numbered on from `serial`.
  void note_replay(const StreamCore& stream, const std::shared_ptr<WorkLog>& work, u64 serial, bool can_fail,
                   bool is_complete) {
    if (can_fail || !is_clean())
      growing_log().add(WorkLog::latest(Kind::replay, stream, can_fail), {}, {serial, is_complete ? 1U : 0U}, work);
  }

  void note_native(const StreamCore& stream, Span<BufferAccess> accesses) {
    if (!is_clean()) growing_log().add_native(stream, accesses);
  }

  void note_copy(const StreamCore& stream, const Extent& to, const Extent& from) {
    if (!is_clean()) growing_log().add_copy(stream, to, from);
  }

  /// The memory has got good values, is new, or is freed.
  void note_overwrite(const Extent& extent) {
    if (!is_clean() && extent.bytes != 0) growing_log().add_overwrite(extent.address, extent.end());
  }

  void note_wait(const StreamCore& stream, u64 other_stream_id, u64 serial) {
    if (!is_clean()) growing_log().add(WorkLog::latest(Kind::wait, stream), {}, {other_stream_id, serial});
  }

  /// A copy from this device to another GPU. It needs the locks of both.
  void note_send(const StreamCore& stream, const Extent& from, FailureTracker& receiver,
                 const StreamCore& receiving_stream, const Extent& to, std::string name) {
    if (is_clean()) return receiver.note_overwrite(to);
    const auto transfer = std::make_shared<TaintTransfer>(std::move(name));
    transfer->receivers_count = &receiver.tainted_transfers_;
    growing_log().add(WorkLog::latest(Kind::send, stream), {{from.address, from.end()}}, {to.address}, transfer);
    receiver.log_receive(receiving_stream, to, transfer);
    if (std::find(receiver.senders_.begin(), receiver.senders_.end(), &stream.device) == receiver.senders_.end())
      receiver.senders_.push_back(&stream.device);
  }

  /// Values from the host. `taints` is null unless they came from another device and are tainted.
  void note_upload(const StreamCore& stream, const Extent& to, const std::shared_ptr<TaintTransfer>& taints) {
    if (taints == nullptr) return note_overwrite(to);
    ++tainted_transfers_;
    log_receive(stream, to, taints);
  }

  /// cube has had no buffer over this memory, or has none from now on, so foreign code may write or free it unnoticed.
  /// It stays tainted only by failures that have not been thrown.
  void note_untracked(u64 begin, u64 end) {
    if (taints_.within(begin, end).empty()) return;
    for (const TaintedRange& range : taints_within(begin, end)) {
      if (range.taint->is_all_thrown()) growing_log().add_overwrite(range.begin, range.end);
    }
  }

  /// Takes a backend's failures. They are later than all that it gave before, but in no particular order.
  void add(std::vector<Failure> failures) {
    std::vector<CausePointer> causes;
    causes.reserve(failures.size());
    for (Failure& failure : failures) causes.push_back(std::make_shared<Cause>(std::move(failure)));
    sort_by_launch(causes);
    for (const CausePointer& cause : causes) {
      has_ranges_ |= cause->first_launch != cause->last_launch;
      unapplied_.push_back(cause);
      unthrown_.add(cause, UnthrownFailures::whole_device, 0);
    }
  }

  /// Applies the log as far as its outcomes are known. The failures of all finished work must have been added.
  void catch_up(bool is_all_finished) {
    if (log_.empty()) return;
    if (is_all_finished && !has_any() && !log_.has_attachments() && unthrown_.empty()) next_ = log_.end();
    u64 latest_launch = 0;
    for (; !log_.is_end(next_); log_.advance(next_)) {
      const WorkLog::Entry entry = log_[next_];
      auto* const transfer = static_cast<TaintTransfer*>(entry.attachment);
      if (entry.step.can_fail && entry.step.serial > entry.step.stream->finished) break;
      if (entry.step.kind == Kind::receive && !transfer->is_resolved) break;
      if (entry.step.can_fail) latest_launch = entry.step.serial;
      if (entry.step.kind == Kind::wait || has_any()) apply(entry, entry.step, taints_);
      if (entry.step.kind == Kind::send) {
        const WorkLog::Range& from = entry.ranges[0];
        transfer->resolve(taints_.within(from.begin, from.end), from.begin, entry.numbers[0]);
      }
      if (entry.step.kind == Kind::receive && !transfer->ranges.empty()) --tainted_transfers_;
      ++applied_steps_;
    }
    log_.drop_before(next_);
    std::erase_if(unapplied_,
                  [&](const CausePointer& cause) { return log_.empty() || cause->last_launch <= latest_launch; });
    if (log_.empty()) {
      senders_.clear();
      has_ranges_ = false;
    }
    is_log_full_ = log_.size() > max_log_size;
  }

  /// The devices whose copies to this one may still be in the log.
  const std::vector<DeviceCore*>& senders() const { return senders_; }
  u64 applied_steps() const { return applied_steps_; }

  // These are called after `catch_up`, when the work in question has finished.

  std::vector<TaintedRange> taints_within(u64 begin, u64 end) {
    return log_.empty() || !has_any() ? taints_.within(begin, end) : apply_speculatively().within(begin, end);
  }

  void throw_for(const std::vector<TaintedRange>& read) { unthrown_.throw_for(read); }
  /// Throws the failures that no call has thrown yet, and that concern this stream's work up to `serial`.
  void throw_for(u64 stream_id, u64 serial = ~u64{0}) {
    if (!log_.empty() && (has_any() || !unthrown_.empty())) apply_speculatively();
    unthrown_.throw_for(stream_id, serial);
  }
  void throw_all() { throw_for(UnthrownFailures::whole_device); }
  void skip_inherited() { unthrown_.skip_inherited(); }

 private:
  using Kind = WorkLog::Kind;

  static constexpr std::size_t usual_steps = 1 << 13, max_log_size = 1 << 18;

  WorkLog& growing_log() {
    if (log_.size() > max_log_size) is_log_full_ = true;
    return log_;
  }

  void log_receive(const StreamCore& stream, const Extent& to, const std::shared_ptr<TaintTransfer>& transfer) {
    growing_log().add(WorkLog::latest(Kind::receive, stream), {{to.address, to.end()}}, {}, transfer);
  }

  /// The taints after the whole log, assuming that the launches that are still running succeed. Finished work does not
  /// depend on those, so a wait for one stream need not wait for the others.
  TaintMap apply_speculatively() {
    TaintMap taints = taints_;
    for (WorkLog::Position at = next_; !log_.is_end(at); log_.advance(at)) apply(log_[at], log_[at].step, taints);
    return taints;
  }

  /// Null if the launch has not failed.
  CausePointer cause_of(u64 launch, bool can_report) const {
    auto after = std::partition_point(unapplied_.begin(), unapplied_.end(),
                                      [&](const CausePointer& cause) { return cause->first_launch <= launch; });
    // A failure that covers a range of launches can span the failures of other streams.
    while (after != unapplied_.begin()) {
      const Cause& cause = **--after;
      if (launch <= cause.last_launch && (can_report || cause.first_launch == cause.last_launch)) return *after;
      if (!has_ranges_) break;
    }
    return nullptr;
  }

  /// `queued` has the stream and the serial number, which a step of a graph gets from its replay. Unless the step
  /// certainly `has_run`, it can spread taints but not clear them.
  void apply(const WorkLog::Entry& entry, const WorkLog::Step& queued, TaintMap& taints, bool has_run = true) {
    const Span<WorkLog::Range> ranges = entry.ranges;
    switch (entry.step.kind) {
      case Kind::compute: return apply_compute(entry, queued, taints, has_run);
      case Kind::copy:
        return apply_copy(taints.within(ranges[0].begin, ranges[0].end), ranges[1].begin - ranges[0].begin, ranges[1],
                          "a copy", queued, taints, has_run);
      case Kind::overwrite:
        if (has_run) taints.assign(ranges[0].begin, ranges[0].end, nullptr);
        return;
      case Kind::send:
        for (const TaintedRange& range : taints.within(ranges[0].begin, ranges[0].end))
          note_use_by(queued, *range.taint);
        return;
      case Kind::receive: return apply_receive(entry, taints);
      case Kind::replay: return apply_replay(entry, taints);
      case Kind::wait: return unthrown_.propagate(entry.numbers[0], entry.numbers[1], queued.stream_id, queued.serial);
    }
  }

  void apply_replay(const WorkLog::Entry& replay, TaintMap& taints) {
    const WorkLog& work = *static_cast<const WorkLog*>(replay.attachment);
    for (WorkLog::Position at; !work.is_end(at); work.advance(at)) {
      WorkLog::Step queued = replay.step;
      if (work[at].step.serial != 0) queued.serial = replay.numbers[0] + work[at].step.serial;
      apply(work[at], queued, taints, replay.numbers[1] != 0);
    }
  }

  void apply_receive(const WorkLog::Entry& entry, TaintMap& taints) {
    const TaintTransfer& transfer = *static_cast<const TaintTransfer*>(entry.attachment);
    const WorkLog::Range& to = entry.ranges[0];
    std::vector<TaintedRange> arrived;
    for (const TaintedRange& range : transfer.is_resolved ? transfer.ranges : Span<TaintedRange>()) {
      if (range.end <= to.begin || to.end <= range.begin) continue;
      const auto taint = std::make_shared<Taint>(*range.taint);
      taint->stream_id = 0;  // The sender's ids mean nothing on this device.
      arrived.push_back({std::max(range.begin, to.begin), std::min(range.end, to.end), taint});
    }
    apply_copy(arrived, 0, to, transfer.name, entry.step, taints, true);
  }

  /// Each byte of the destination gets the taint of its source, whose address is `shift` less.
  void apply_copy(const std::vector<TaintedRange>& from, u64 shift, const WorkLog::Range& to, const std::string& name,
                  const WorkLog::Step& queued, TaintMap& taints, bool has_run) {
    if (has_run) taints.assign(to.begin, to.end, nullptr);
    for (const TaintedRange& range : from) {
      if (range.taint->has_expired()) continue;
      Taint taint = *range.taint;
      taint.extend_path(name);
      taints.merge(range.begin + shift, range.end + shift, written_by(queued, std::move(taint)));
    }
  }

  void apply_compute(const WorkLog::Entry& entry, const WorkLog::Step& queued, TaintMap& taints, bool has_run) {
    Taint taint;
    bool has_output = false, has_empty_output = false;
    for (const WorkLog::Range& range : entry.ranges) {
      has_output |= range.usage.writes && range.begin != range.end;
      has_empty_output |= range.usage.is_writable && range.begin == range.end;
      if (!range.usage.reads) continue;
      for (const TaintedRange& source : taints.within(range.begin, range.end)) taint.merge(*source.taint);
    }
    if (taint.origin != nullptr) taint.extend_path(name_of(entry.step));
    const CausePointer failure = entry.step.program != 0 ? cause_of(queued.serial, entry.step.can_fail) : nullptr;
    if (failure != nullptr) {
      unthrown_.add(failure, queued.stream_id, queued.serial);
      if (has_empty_output) unthrown_.add(failure, UnthrownFailures::empty_buffer, 0);
      taint.merge({.origin = failure, .unthrown = {failure}, .stream_id = queued.stream_id}, true);
    }
    const TaintPointer result = taint.has_expired() ? nullptr : written_by(queued, std::move(taint));

    // Outputs may overlap, so all taints are cleared before any is spread.
    for (const WorkLog::Range& range : entry.ranges) {
      if (range.usage.writes && has_run && failure == nullptr && !taints.within(range.begin, range.end).empty() &&
          fills(entry, range))
        taints.assign(range.begin, range.end, nullptr);
    }
    for (const WorkLog::Range& range : entry.ranges) {
      if (range.usage.writes && result != nullptr) taints.merge(range.begin, range.end, result);
    }
    if (failure == nullptr) return;
    // So that the error is not missed, a download throws it once for an argument that looks like an output but was not
    // stored to, and for any argument of a kernel that stores nothing.
    const auto once = std::make_shared<Taint>(Taint{.unthrown = {failure}, .stream_id = queued.stream_id});
    for (const WorkLog::Range& range : entry.ranges) {
      if (!range.usage.writes && (range.usage.is_writable || !has_output)) taints.merge(range.begin, range.end, once);
    }
  }

  /// Whether the launch is known to store to every byte of the range.
  bool fills(const WorkLog::Entry& launch, const WorkLog::Range& range) const {
    if (launch.numbers.empty()) return range.usage.is_filled;
    const std::shared_ptr<Program> program = programs_.find(launch.step.program);
    return program != nullptr && CoverageProof(program->footprint->formulas, program->footprint->units, launch.numbers)
                                     .fills(range.usage.parameter, range.end - range.begin);
  }

  std::string name_of(const WorkLog::Step& step) const {
    if (step.program == 0) return "native code";
    const std::shared_ptr<Program> program = programs_.find(step.program);
    return program != nullptr ? text({"kernel ", quote(program->name)}) : "a kernel";
  }

  /// The step has used values with this taint, so the syncs of its stream must throw their unthrown failures.
  void note_use_by(const WorkLog::Step& queued, const Taint& taint) {
    if (taint.stream_id == queued.stream_id) return;
    for (const CausePointer& cause : taint.unthrown) unthrown_.add(cause, queued.stream_id, queued.serial);
  }

  TaintPointer written_by(const WorkLog::Step& queued, Taint taint) {
    note_use_by(queued, taint);
    taint.stream_id = queued.stream_id;
    return std::make_shared<Taint>(std::move(taint));
  }

  ProgramTable& programs_;
  WorkLog log_;
  WorkLog::Position next_;  // the first step that has not been applied
  u64 applied_steps_ = 0;
  std::atomic<bool> is_log_full_ = false;

  TaintMap taints_;                      // as they are before the step at `next_`
  std::vector<CausePointer> unapplied_;  // the failures of steps from `next_` on, sorted by launch
  bool has_ranges_ = false;              // whether one of those covers several launches
  UnthrownFailures unthrown_;

  std::vector<DeviceCore*> senders_;
  std::atomic<u32> tainted_transfers_ = 0;  // among the steps from `next_` on
};

}  // namespace cube::detail
