// Follows each failed launch through the work that came after it, to all the memory that its results have reached.
//
// A GPU reports a failure long after later work was queued. So work goes into a log, in the order of the calls, and is
// applied to the map of taints once the outcome of each launch before it is known. While nothing is tainted and no
// launch can still fail, nothing is logged. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/runtime/failures/coverage.hpp>
#include <cube/runtime/failures/notices.hpp>
#include <cube/runtime/failures/taint.hpp>
#include <cube/runtime/failures/work_log.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

/// The taints that go with a copy between devices. The sender fills it in under its own lock, when it knows them.
struct Transfer {
  std::string name;                       ///< of the copy, in messages
  std::vector<TaintedRange> ranges = {};  ///< at the receiver's addresses
  std::atomic<u32>* receivers_count = nullptr;
  std::atomic<bool> is_known = false;

  void fill_in(std::vector<TaintedRange> found, u64 from, u64 to) {
    ranges = std::move(found);
    for (TaintedRange& range : ranges) range.begin += to - from, range.end += to - from;
    if (!ranges.empty() && receivers_count != nullptr) ++*receivers_count;
    is_known = true;
  }
};

class Failures {
 public:
  using Kind = WorkLog::Kind;

  explicit Failures(ProgramTable& programs) : programs_(programs) { log_.reserve(usual_steps); }

  /// Whether all memory is good, whatever becomes of the queued work.
  bool is_quiet() const { return log_.empty() && taints_.empty() && notices_.empty(); }
  /// Whether a failure is known that has tainted something, or may yet.
  bool has_any() const { return !taints_.empty() || !failed_.empty() || tainted_transfers_ != 0; }
  /// Whether the caller should wait, so that the log can be emptied. This alone needs no lock.
  bool is_long() const { return is_long_.load(std::memory_order_relaxed); }

  // Each of these follows the call that queued its work.

  [[gnu::always_inline]] void note_launch(const StreamCore& stream, const Program& program,
                                          const Invocation& invocation, bool can_fail) {
    if (!can_fail && is_quiet()) return;
    log_.add_launch(stream, program, invocation, can_fail);
    if (log_.size() > max_log_size) is_long_ = true;
  }

  /// The graph's launches count on from `serial`.
  void note_replay(const StreamCore& stream, const std::shared_ptr<WorkLog>& work, u64 serial, bool can_fail,
                   bool is_whole) {
    if (can_fail || !is_quiet())
      grow().add(WorkLog::latest(Kind::replay, stream, can_fail), {}, {serial, is_whole ? 1U : 0U}, work);
  }

  void note_native(const StreamCore& stream, Span<BufferAccess> touches) {
    if (!is_quiet()) grow().add_native(stream, touches);
  }

  void note_copy(const StreamCore& stream, const Extent& to, const Extent& from) {
    if (!is_quiet()) grow().add_copy(stream, to, from);
  }

  /// The memory has got good values, is new, or is freed.
  void note_replacement(const Extent& extent) {
    if (!is_quiet() && extent.bytes != 0) grow().add_replacement(extent.address, extent.end());
  }

  void note_wait(const StreamCore& stream, u64 other_stream_id, u64 serial) {
    if (!is_quiet()) grow().add(WorkLog::latest(Kind::wait, stream), {}, {other_stream_id, serial});
  }

  /// For a copy that is queued on `stream`, between this device and another. It needs the locks of both.
  void note_send(const StreamCore& stream, const Extent& from, Failures& receiver, const StreamCore& receiving_stream,
                 const Extent& to, std::string name) {
    if (is_quiet()) return receiver.note_replacement(to);
    const auto transfer = std::make_shared<Transfer>();
    transfer->name = std::move(name);
    transfer->receivers_count = &receiver.tainted_transfers_;
    grow().add(WorkLog::latest(Kind::send, stream), {{from.address, from.end()}}, {to.address}, transfer);
    receiver.grow().add(WorkLog::latest(Kind::receive, receiving_stream), {{to.address, to.end()}}, {}, transfer);
    if (std::find(receiver.senders_.begin(), receiver.senders_.end(), &stream.device) == receiver.senders_.end())
      receiver.senders_.push_back(&stream.device);
  }

  /// For values that came through the host, with these taints.
  void note_arrival(const StreamCore& stream, const Extent& to, const std::shared_ptr<Transfer>& known) {
    if (known == nullptr) return note_replacement(to);
    ++tainted_transfers_;
    grow().add(WorkLog::latest(Kind::receive, stream), {{to.address, to.end()}}, {}, known);
  }

  /// Other code may write or free memory over which cube has no buffer. Only failures that nobody has been told of
  /// stay.
  void note_unwatched(u64 begin, u64 end) {
    if (taints_.within(begin, end).empty()) return;
    for (const TaintedRange& range : within(begin, end)) {
      const std::vector<CausePointer>& causes = range.taint->unthrown;
      if (std::all_of(causes.begin(), causes.end(), [](const CausePointer& cause) { return cause->is_thrown.load(); }))
        grow().add_replacement(range.begin, range.end);
    }
  }

  /// They are later than all that came before, but the logs of several streams leave them in no order.
  void add(std::vector<Failure> found) {
    std::vector<Failure*> sorted;
    for (Failure& failure : found) sorted.push_back(&failure);
    std::sort(sorted.begin(), sorted.end(), [](Failure* a, Failure* b) { return a->first_launch < b->first_launch; });
    for (Failure* const failure : sorted) {
      has_ranges_ |= failure->first_launch != failure->last_launch;
      notices_.add(failed_.emplace_back(std::make_shared<Cause>(std::move(*failure))), FailureNotices::whole_device, 0);
    }
  }

  /// Applies the log as far as its outcomes are known. The failures of all finished work must have been added.
  void catch_up(bool is_all_finished) {
    if (log_.empty()) return;
    if (is_all_finished && !has_any() && !log_.has_attachments() && notices_.empty()) applied_ = log_.end();
    u64 latest_launch = 0;
    for (; !log_.is_end(applied_); log_.move_on(applied_), ++progress_) {
      const WorkLog::Entry entry = log_[applied_];
      auto* const transfer = static_cast<Transfer*>(entry.attachment);
      if (entry.step.can_fail && entry.step.serial > entry.step.stream->finished) break;
      if (entry.step.kind == Kind::receive && !transfer->is_known) break;
      if (entry.step.can_fail) latest_launch = entry.step.serial;
      if (entry.step.kind == Kind::wait || has_any()) apply(entry, entry.step, taints_);
      if (entry.step.kind == Kind::send) {
        const WorkLog::Range& from = entry.ranges[0];
        transfer->fill_in(taints_.within(from.begin, from.end), from.begin, entry.numbers[0]);
      }
      if (entry.step.kind == Kind::receive && !transfer->ranges.empty()) --tainted_transfers_;
    }
    log_.drop_before(applied_);
    std::erase_if(failed_,
                  [&](const CausePointer& cause) { return log_.empty() || cause->last_launch <= latest_launch; });
    if (log_.empty()) senders_.clear(), has_ranges_ = false;
    is_long_ = log_.size() > max_log_size;
  }

  /// The devices whose copies may still be in the log.
  const std::vector<DeviceCore*>& senders() const { return senders_; }
  /// It grows whenever `catch_up` gets further.
  u64 progress() const { return progress_; }

  // These follow `catch_up`, and take it that the work in question has ended.

  std::vector<TaintedRange> within(u64 begin, u64 end) {
    return log_.empty() || !has_any() ? taints_.within(begin, end) : look_ahead().within(begin, end);
  }

  void throw_for(const std::vector<TaintedRange>& read) { notices_.throw_for(read); }

  /// Throws the failures that no call has thrown yet, and that concern this stream's work up to `serial`.
  void throw_for(u64 stream_id, u64 serial = ~u64{0}) {
    if (!log_.empty() && (has_any() || !notices_.empty())) look_ahead();
    notices_.throw_for(stream_id, serial);
  }

  /// Counts those from before this process was forked as thrown.
  void skip_inherited() { notices_.skip_inherited(); }

  void throw_all() { throw_for(FailureNotices::whole_device); }

 private:
  static constexpr std::size_t usual_steps = 1 << 13, max_log_size = 1 << 18;

  WorkLog& grow() {
    if (log_.size() > max_log_size) is_long_ = true;
    return log_;
  }

  /// The taints after the whole log, if the launches that are still running succeed. Work that has ended does not
  /// depend on those, so a wait for one stream need not wait for the others.
  TaintMap look_ahead() {
    TaintMap taints = taints_;
    for (WorkLog::Position at = applied_; !log_.is_end(at); log_.move_on(at)) apply(log_[at], log_[at].step, taints);
    return taints;
  }

  /// Null if the launch has not failed.
  CausePointer cause_of(u64 launch, bool can_report) const {
    auto after = std::partition_point(failed_.begin(), failed_.end(),
                                      [&](const CausePointer& cause) { return cause->first_launch <= launch; });
    // A range can reach over the failures of other streams.
    while (after != failed_.begin()) {
      const Cause& cause = **--after;
      if (launch <= cause.last_launch && (can_report || cause.first_launch == cause.last_launch)) return *after;
      if (!has_ranges_) break;
    }
    return nullptr;
  }

  /// `queued` has the stream and the serial number, which a step of a graph gets from its replay.
  void apply(const WorkLog::Entry& entry, const WorkLog::Step& queued, TaintMap& taints, bool has_run = true) {
    const Span<WorkLog::Range> ranges = entry.ranges;
    switch (entry.step.kind) {
      case Kind::compute: return apply_compute(entry, queued, taints, has_run);
      case Kind::copy:
        return carry(taints.within(ranges[0].begin, ranges[0].end), ranges[1].begin - ranges[0].begin, ranges[1],
                     "a copy", queued, taints, has_run);
      case Kind::replace: return has_run ? taints.assign(ranges[0].begin, ranges[0].end, nullptr) : void();
      case Kind::send:
        for (const TaintedRange& range : taints.within(ranges[0].begin, ranges[0].end)) notify(*range.taint, queued);
        return;
      case Kind::receive: return apply_receive(entry, taints);
      case Kind::replay: return apply_replay(entry, taints);
      case Kind::wait: return notices_.pass_on(entry.numbers[0], entry.numbers[1], queued.stream_id, queued.serial);
    }
  }

  void apply_replay(const WorkLog::Entry& replay, TaintMap& taints) {
    const WorkLog& work = *static_cast<const WorkLog*>(replay.attachment);
    for (WorkLog::Position at; !work.is_end(at); work.move_on(at)) {
      WorkLog::Step queued = replay.step;
      if (work[at].step.serial != 0) queued.serial = replay.numbers[0] + work[at].step.serial;
      apply(work[at], queued, taints, replay.numbers[1] != 0);
    }
  }

  void apply_receive(const WorkLog::Entry& entry, TaintMap& taints) {
    const Transfer& transfer = *static_cast<const Transfer*>(entry.attachment);
    const WorkLog::Range& to = entry.ranges[0];
    std::vector<TaintedRange> arrived;
    for (std::size_t i = 0; transfer.is_known && i < transfer.ranges.size(); ++i) {
      const TaintedRange& range = transfer.ranges[i];
      if (range.end <= to.begin || to.end <= range.begin) continue;
      Taint taint = *range.taint;
      taint.stream_id = 0;  // Each device numbers its own.
      arrived.push_back({std::max(range.begin, to.begin), std::min(range.end, to.end), std::make_shared<Taint>(taint)});
    }
    carry(arrived, 0, to, transfer.name, entry.step, taints, true);
  }

  /// A copy is as good as its source, byte by byte.
  void carry(const std::vector<TaintedRange>& from, u64 shift, const WorkLog::Range& to, const std::string& name,
             const WorkLog::Step& queued, TaintMap& taints, bool has_run) {
    if (has_run) taints.assign(to.begin, to.end, nullptr);
    for (const TaintedRange& range : from) {
      if (range.taint->has_lapsed()) continue;
      Taint taint = *range.taint;
      taint.pass_through(name);
      taints.mix_in(range.begin + shift, range.end + shift, written_by(queued, std::move(taint)));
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
    if (taint.first != nullptr) taint.pass_through(name_of(entry.step));
    const CausePointer own = entry.step.program != 0 ? cause_of(queued.serial, entry.step.can_fail) : nullptr;
    if (own != nullptr) {
      notices_.add(own, queued.stream_id, queued.serial);
      if (has_empty_output) notices_.add(own, FailureNotices::empty_buffer, 0);
      taint.merge({.first = own, .unthrown = {own}, .stream_id = queued.stream_id}, true);
    }
    const TaintPointer result = taint.has_lapsed() ? nullptr : written_by(queued, std::move(taint));

    // Outputs may overlap, so all that end a taint come before any that spread one.
    for (const WorkLog::Range& range : entry.ranges) {
      if (range.usage.writes && has_run && own == nullptr && !taints.within(range.begin, range.end).empty() &&
          fills(entry, range))
        taints.assign(range.begin, range.end, nullptr);
    }
    for (const WorkLog::Range& range : entry.ranges) {
      if (range.usage.writes && result != nullptr) taints.mix_in(range.begin, range.end, result);
    }
    if (own == nullptr) return;
    // What the caller takes for an output, and the arguments of a launch that only tests them, throw once.
    const auto once = std::make_shared<Taint>(Taint{.unthrown = {own}, .stream_id = queued.stream_id});
    for (const WorkLog::Range& range : entry.ranges) {
      if (!range.usage.writes && (range.usage.is_writable || !has_output)) taints.mix_in(range.begin, range.end, once);
    }
  }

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

  /// The stream has used values with this taint, so its syncs throw what has not been thrown.
  void notify(const Taint& taint, const WorkLog::Step& queued) {
    if (taint.stream_id == queued.stream_id) return;
    for (const CausePointer& cause : taint.unthrown) notices_.add(cause, queued.stream_id, queued.serial);
  }

  TaintPointer written_by(const WorkLog::Step& queued, Taint taint) {
    notify(taint, queued);
    taint.stream_id = queued.stream_id;
    return std::make_shared<Taint>(std::move(taint));
  }

  ProgramTable& programs_;
  WorkLog log_;
  WorkLog::Position applied_;
  u64 progress_ = 0;
  std::atomic<bool> is_long_ = false;

  TaintMap taints_;                   // after the steps before `applied_`
  std::vector<CausePointer> failed_;  // those that are still to be applied, by their first launches
  bool has_ranges_ = false;
  FailureNotices notices_;

  std::vector<DeviceCore*> senders_;
  std::atomic<u32> tainted_transfers_ = 0;  // among the steps from `applied_` on
};

}  // namespace cube::detail
