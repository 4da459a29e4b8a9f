// DeviceCore: the state of one open device, its lock, and the waits that bring that state up to date.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/failures/tracker.hpp>
#include <cube/runtime/launch/kernel_timer.hpp>
#include <cube/runtime/memory/deferred_releases.hpp>
#include <cube/runtime/memory/pinned_pool.hpp>
#include <cube/runtime/memory/regions.hpp>
#include <cube/runtime/streams/recorder.hpp>
#include <cube/runtime/streams/stream_set.hpp>
#include <cube/support/scope_exit.hpp>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace cube::detail {

/// One lock covers both the bookkeeping and the queueing of work, so the two agree on the order. Waits do not hold it.
class DeviceCore {
  const std::unique_ptr<Backend> owned_backend_;

 public:
  /// Objects that the device drops under the lock are destroyed after it is released, since their destructors may take
  /// it again or be the user's.
  class Lock {
   public:
    explicit Lock(DeviceCore& device) : first_(device) { device.mutex.lock(); }
    /// Locks two devices, always in the same order, so that two threads cannot deadlock.
    Lock(DeviceCore& a, DeviceCore& b) : Lock(a.name < b.name ? a : b) {
      DeviceCore& second = &first_ == &a ? b : a;
      second.mutex.lock();
      second_ = &second;
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      if (second_ != nullptr) second_->unlock();
      if (first_.garbage_.empty()) {
        first_.unlock();
      } else {
        const Garbage garbage = std::move(first_.garbage_);
        first_.unlock();
      }
    }

   private:
    DeviceCore& first_;
    DeviceCore* second_ = nullptr;
  };

  /// Memory that a DLPack consumer has given back, and on which it may still have work queued.
  struct EndedExport {
    StreamHandle consumer;
    std::shared_ptr<const void> allocation;
    Extent extent;
  };

  DeviceCore(std::string name, std::unique_ptr<Backend> opened)
      : owned_backend_(std::move(opened)), name(std::move(name)), backend(*owned_backend_) {}

  // These take the lock themselves.

  /// Waits for all work on one stream, which the caller keeps open.
  void wait_for(StreamCore& stream) {
    u64 serial = 0;
    {
      const Lock lock(*this);
      refuse_while_recording("wait");
      stream.refuse_if_captured();
      serial = stream.latest;
    }
    backend.sync_stream(stream.handle);
    after_wait({&stream, serial});
  }

  /// Waits for a stream's work up to a point. Another thread may close the stream meanwhile, but its markers stay.
  void wait_for(StreamPoint point) {
    StreamCore::Marker marker;
    {
      const Lock lock(*this);
      refuse_while_recording("wait");
      // Polling a stream advances `finished`, but frees nothing.
      if (point.serial <= point.stream->finished) return collect_finished();
      marker = point.stream->marker_after(point.serial);
    }
    backend.sync_event(marker.event);
    after_wait({point.stream, marker.serial});
  }

  void after_wait(StreamPoint reached) {
    const Lock lock(*this);
    reached.stream->note_finished(reached.serial);
    collect_finished();
  }

  void wait_for_all() {
    std::vector<StreamPoint> ends;
    {
      const Lock lock(*this);
      for (const auto& stream : streams) {
        if (stream->is_open && !stream->is_foreign) streams.add_work(*stream);  // Foreign code may have queued some.
        if (stream.get() != &default_stream()) ends.push_back({stream.get(), stream->latest});
      }
    }
    for (const StreamPoint end : ends) wait_for(end);
    wait_for(default_stream());
  }

  /// Waits only for the work that cube has queued, which does not disturb a foreign capture.
  void wait_for_own_work() {
    std::vector<StreamPoint> ends;
    {
      const Lock lock(*this);
      for (const auto& stream : streams) ends.push_back({stream.get(), stream->latest});
    }
    for (const StreamPoint end : ends) wait_for(end);
  }

  /// Gives `body` a Recorder of this device. Meanwhile the device refuses to run work or to wait for this thread.
  void with_recorder(const StreamHandle& stream, FunctionRef<void(const StreamHandle&)> body) {
    Recorder& recorder = *stream->recorder;
    {
      const Lock lock(*this);
      recordings_.push_back({std::this_thread::get_id(), &recorder});
    }
    const ScopeExit end_recording([&] {
      recorder.has_ended = true;
      if (mutex.is_abandoned()) return;
      const Lock lock(*this);
      std::erase_if(recordings_, [&](const Recording& recording) { return recording.recorder == &recorder; });
    });
    body(stream);
  }

  /// Whether the calling thread is inside `capture` or `precompile`, and so must not wait.
  bool is_recording() {
    const Lock lock(*this);
    return this_threads_recorder() != nullptr;
  }

  /// Called at exit: prints the errors that no call has received, and frees everything.
  void shut_down() noexcept {
    // A forked child has none of its parent's GPU, and the parent prints the errors from before the fork.
    if (backend.is_forked() && (is_gpu_ || mutex.is_abandoned())) return;
    backend.try_cleanup([&] { backend.check_usable(); });
    try {
      finish_work_at_exit();
    } catch (const std::exception& error) {
      print_message({"the program ended without a sync or a download to receive this error: ", error.what()});
    }
    if (backend.is_forked()) return;
    pinned.trim();
    const Lock lock(*this);
    for (const auto& stream : streams) {
      if (stream->report_log == 0) continue;
      backend.try_cleanup([&] { backend.release(default_stream().handle, stream->report_log); });
    }
    backend.shut_down();
  }

  StreamCore& default_stream() const { return streams.default_stream(); }

  // The rest is called under the lock.

  /// Work on another stream would run at once and be missing from the recording, which is hardly ever what was meant.
  void refuse_while_recording(const char* action) const {
    if (const Recorder* const recorder = this_threads_recorder()) refuse_inside(*recorder, action);
  }

  /// Whether a launch that was just queued may turn out to have failed. On a synchronous device that is already known.
  bool may_have_failed(bool can_report) const { return is_gpu_ ? can_report : backend.has_pending_failures(); }

  /// Counts launches that can write to a report log. Returns whether as many more would fill half of it.
  bool count_reports(ReportWindow& window, u64 launches) const {
    window.launches += launches;
    return window.launches + launches > max_window_launches_;
  }

  /// Frees the resources whose work has finished, without waiting.
  void poll() {
    for (const auto& stream : streams) {
      if (deferred.waits_for(*stream)) stream->poll();
    }
    if (!backend.has_pending_failures() || this_threads_recorder() == nullptr) collect_finished();
  }

  /// Collects failures, and frees the resources whose work is known to have finished.
  void collect_finished() {
    order_ended_exports();
    if (backend.has_pending_failures()) collect_failures();
    u64 finished = streams.latest_serial();
    for (const auto& stream : streams) {
      if (stream->is_idle()) {
        stream->reports = {};
      } else {
        finished = std::min(finished, stream->finished);
      }
    }
    finished_ = std::max(finished_, finished);
    failures.catch_up(finished_ == streams.latest_serial());
    // Unloading a module may wait for the whole GPU, which would invalidate a capture.
    backend.programs.note_finished(finished_, recordings_.empty() ? &garbage_ : nullptr);
    deferred.collect(garbage_);
  }

  /// Counts whatever each consumer has queued as a write to its memory. A stream that is being captured cannot be
  /// waited for, so its exports stay until a later call.
  void order_ended_exports() {
    for (std::size_t i = ended_exports.size(); i-- > 0;) {
      const auto& [consumer, allocation, extent] = ended_exports[i];
      if (consumer->is_captured()) continue;
      consumer->wait_for_conflicts({extent, true});
      streams.add_work(*consumer);
      consumer->note_access({extent, true});
      garbage_.insert(garbage_.end(), {consumer, allocation});
      ended_exports.erase(ended_exports.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }

  const std::string name;
  Backend& backend;
  const Target target = backend.target();
  PinnedPool pinned{backend};

  /// It guards the members below.
  Mutex mutex{backend.is_gpu() ? gpu_after_fork_message
                               : "this forked child cannot use a device on which another thread of its parent was "
                                 "working during the fork. Open the device again, and make new buffers on it"};
  KernelTimer timer{backend, environment_enables("CUBE_TIMES")};
  StreamSet streams{*this, backend};
  FailureTracker failures{backend.programs};
  Regions regions;
  DeferredReleases deferred;
  std::vector<EndedExport> ended_exports;
  u64 used_bytes = 0, peak_bytes = 0;

 private:
  struct Recording {
    std::thread::id thread;
    const Recorder* recorder;
  };

  void unlock() {
    if (backend.is_shared.load(std::memory_order_relaxed)) {
      for (const auto& stream : streams) stream->publish();
    }
    mutex.unlock();
  }

  [[noreturn]] void refuse_inside(const Recorder& recorder, const char* action) const {
    fail<Error>({"cannot ", action, " on ", name, " inside ", recorder.function_name(),
                 ": the body only describes work, on the stream that it is given. ",
                 "Use that stream, or move the call out of the body"});
  }

  const Recorder* this_threads_recorder() const {
    for (const Recording& recording : recordings_) {
      if (recording.thread == std::this_thread::get_id()) return recording.recorder;
    }
    return nullptr;
  }

  /// A report log can be read and cleared only while nothing writes to it. Failures are rare, so this simply waits for
  /// every stream while it holds the lock.
  void collect_failures() {
    for (const auto& stream : streams) {
      if (stream->is_idle()) continue;
      backend.sync_event(stream->mark_latest().event);
      stream->note_finished(stream->latest);
    }
    void* const stream = streams.uncaptured_stream().handle;  // Opening it may add a report log.
    backend.take_failures(stream, streams.report_logs, taken_failures_);
    failures.add(std::move(taken_failures_));
  }

  void finish_work_at_exit() {
    if (!backend.is_forked()) {
      bool must_wait = false;
      {
        const Lock lock(*this);
        recordings_.clear();
        must_wait = finished_ != streams.latest_serial() && !backend.is_broken;
      }
      if (must_wait) wait_for_all();
    }
    const Lock lock(*this);
    if (backend.is_forked() || backend.is_reset) {
      backend.take_last_failures(streams.report_logs, taken_failures_);
      failures.add(std::move(taken_failures_));
      failures.skip_inherited();
    }
    if (timer.is_always_on && !backend.is_forked()) {
      const std::string times = backend.is_reset ? "  A reset of the GPU lost their times.\n" : timer.table();
      std::fputs(text({"cube: kernels on ", name, "\n", times}).c_str(), stderr);
    }
    failures.throw_all();
  }

  const bool is_gpu_ = backend.is_gpu();
  // A little less than half a log, which leaves room for what other threads launch meanwhile.
  const u64 max_window_launches_ = backend.report_log_capacity() / 2 - backend.report_log_capacity() / 128;
  std::vector<Recording> recordings_;
  u64 finished_ = 0;                     // All work up to this serial number has finished, and its failures are known.
  std::vector<Failure> taken_failures_;  // A member, so that they survive an error in reading a later report log.
  Garbage garbage_;
};

}  // namespace cube::detail
