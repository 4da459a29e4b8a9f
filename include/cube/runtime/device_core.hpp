// What every device does alike on top of its Backend: it keeps the streams, waits for them, and learns of failures.
#pragma once

#include <pthread.h>

#include <cube/runtime/backend.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/failures/tracker.hpp>
#include <cube/runtime/launch/kernel_timer.hpp>
#include <cube/runtime/memory/pinned_pool.hpp>
#include <cube/runtime/memory/regions.hpp>
#include <cube/runtime/seam.hpp>
#include <cube/runtime/streams/ordering.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace cube::detail {

/// One lock covers the bookkeeping and the queueing of work, so the two agree on the order. Waiting is done without it.
class DeviceCore {
 public:
  /// What the device lets go of under the lock is destroyed after it, since a destructor may need it or be the user's.
  class Lock {
   public:
    explicit Lock(DeviceCore& device) : device_(device) { device.mutex.lock(); }
    /// Always in the same order, so that two threads cannot wait for each other.
    Lock(DeviceCore& a, DeviceCore& b) : Lock(a.name < b.name ? a : b) {
      DeviceCore& second = &device_ == &a ? b : a;
      second.mutex.lock();
      second_ = &second;
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      const std::vector<std::shared_ptr<const void>> dropped = std::move(device_.dropped_);
      device_.hand_back();
      if (second_ != nullptr) second_->hand_back(), second_->mutex.unlock();
      device_.mutex.unlock();
    }

   private:
    DeviceCore& device_;
    DeviceCore* second_ = nullptr;
  };

  DeviceCore(std::string name, std::unique_ptr<Backend> made)
      : name(std::move(name)),
        backend(*made),
        target(backend.target()),
        pinned(backend),
        timer(backend),
        failures(backend.programs),
        prints_times_(environment_enables("CUBE_TIMES")),
        owned_(std::move(made)) {
    timer.watchers = prints_times_ ? 1 : 0;
    open_stream(nullptr, false);
  }

  // These take the lock themselves.

  /// Waits for the work on one stream, which the caller keeps open.
  void wait_for(StreamCore& stream) {
    const u64 serial = before_waiting(stream);
    backend.sync_stream(stream.handle);
    const Lock lock(*this);
    stream.note_finished(serial);
    settle();
  }

  /// Waits for a stream's work up to `serial`. Another thread may close the stream meanwhile, but not its marks.
  void wait_for(StreamCore& stream, u64 serial) {
    StreamCore::Mark mark;
    {
      const Lock lock(*this);
      refuse_while_recording("wait");
      if (serial <= stream.finished) return settle();  // A poll learns what has ended, but lets go of nothing.
      mark = stream.mark_after(serial);
    }
    backend.sync_event(mark.event);
    const Lock lock(*this);
    stream.note_finished(mark.serial);
    settle();
  }

  void wait_for_all() {
    std::vector<Use> tails;
    {
      const Lock lock(*this);
      for (StreamCore* const stream : streams_) {
        // Other code may have queued work on a stream that it was lent.
        if (stream->is_open && !stream->is_foreign) advance(*stream);
        if (stream->slot != 0) tails.push_back({stream, stream->latest, 0, 0, false});
      }
    }
    for (const Use& tail : tails) wait_for(*tail.stream, tail.serial);
    wait_for(default_stream());
  }

  /// For cube's own work alone, which does not disturb a capture that other code has begun.
  void wait_for_own_work() {
    std::vector<Use> tails;
    {
      const Lock lock(*this);
      for (StreamCore* const stream : streams_) tails.push_back({stream, stream->latest, 0, 0, false});
    }
    for (const Use& tail : tails) wait_for(*tail.stream, tail.serial);
  }

  /// Whether the calling thread is inside a capture or the like, and so must not wait.
  bool is_recording() {
    const Lock lock(*this);
    return own_recording() != nullptr;
  }

  /// Waits, and gives the system all that the pools keep.
  void trim() {
    if (!is_recording()) wait_for_all();
    pinned.trim();
    backend.trim();
  }

  /// Before uploading more: waits if the host has got too far ahead of the device.
  void limit_staging() {
    for (;;) {
      Retired oldest{};
      {
        const Lock lock(*this);
        if (staged_bytes_ < max_staged_bytes || own_recording() != nullptr) return;
        for (const Retired& retired : retired_) {
          if (oldest.stream == nullptr && retired.staged_bytes != 0) oldest = {retired.stream, retired.serial};
        }
      }
      wait_for(*oldest.stream, oldest.serial);
    }
  }

  /// For the end of the process: prints what nobody has received, and gives everything back.
  void shut_down() noexcept {
    // A forked child has none of its parent's GPU, and its parent tells the errors from before the fork.
    if (backend.is_forked() && (backend.is_queued() || mutex.is_abandoned())) return;
    backend.quietly([&] { backend.check_usable(); });
    try {
      if (!backend.is_forked() && has_work_since_wait()) wait_for_all();
      const Lock lock(*this);
      if (backend.is_forked() || backend.is_reset) {
        backend.take_last_failures(logs, found_);
        failures.add(std::move(found_));
        failures.skip_inherited();
      }
      if (prints_times_ && !backend.is_forked()) {
        const std::string times = backend.is_reset ? "  A reset of the GPU lost their times.\n" : timer.table();
        std::fputs(text({"cube: kernels on ", name, "\n", times}).c_str(), stderr);
      }
      failures.throw_all();
    } catch (const std::exception& error) {
      tell_user({"the program ended without a sync or a download to receive this error: ", error.what()});
    }
    if (backend.is_forked()) return;
    pinned.trim();
    const Lock lock(*this);
    for (const StreamCore* const stream : streams_) {
      if (stream->log != 0) backend.quietly([&] { backend.release(default_->handle, stream->log); });
    }
    backend.shut_down();
  }

  // The rest is called under the lock.

  StreamCore& default_stream() const { return *default_; }

  /// Stands for the copies that streams of other devices make to and from this one.
  StreamCore& proxy_stream() { return *(proxy_ != nullptr ? proxy_ : proxy_ = &open_stream(nullptr, false)); }

  StreamCore& open_stream(void* foreign_handle, bool is_foreign) {
    StreamCore& stream = closed_stream();
    stream.handle = is_foreign ? foreign_handle : backend.open_stream();
    stream.id = is_foreign ? id_of_foreign(foreign_handle) : next_stream_id_++;
    stream.is_foreign = is_foreign;
    stream.is_open = true;
    if (is_foreign) lend(stream, Lending::for_good);
    try {
      if (stream.log == 0 && backend.log_bytes() != 0) {
        advance(stream);
        stream.log = logs.emplace_back(backend.allocate(stream.handle, backend.log_bytes(), true));
      }
    } catch (const Error&) {
      close_stream(stream);
      throw;
    }
    if (stream.slot == 0) default_ = &stream;
    return stream;
  }

  void close_stream(StreamCore& stream) noexcept {
    backend.quietly([&] {
      if (!stream.is_foreign && !stream.is_captured()) advance(stream);  // Other code may have queued work on it.
      if (!stream.is_idle()) stream.mark_after(stream.latest);
    });
    if (!stream.is_foreign) backend.close_stream(stream.handle);
    stream.is_open = false;
    stream.lending = Lending::never;
  }

  /// For cube's own work, which a capture that other code has begun must not hold up.
  StreamCore& uncaptured_stream() { return default_->is_captured() ? proxy_stream() : *default_; }

  void lend(StreamCore& stream, Lending lending) {
    if (!backend.is_queued()) return;
    backend.is_shared = true;
    stream.lending = std::max(stream.lending, lending);
  }

  /// Whoever has queued work calls this before unlocking. A Lock does so by itself.
  void hand_back() noexcept {
    if (!backend.is_shared.load(std::memory_order_relaxed)) return;
    for (StreamCore* const stream : streams_) stream->hand_back();
  }

  /// Notes the work that other code has queued on memory that it had borrowed. That of a stream which is being captured
  /// cannot be waited for, so its loans stay until a later call.
  void end_loans() {
    for (std::size_t i = returned_loans.size(); i-- > 0;) {
      const ReturnedLoan& loan = returned_loans[i];
      if (loan.consumer->is_captured()) continue;
      loan.consumer->follow({loan.extent, true});
      advance(*loan.consumer);
      loan.consumer->note({loan.extent, true});
      detail::append_range(dropped_, {loan.consumer, loan.allocation});
      returned_loans.erase(returned_loans.begin() + i);
    }
  }

  /// Numbers the next pieces of work on the stream, and gives the number before theirs.
  u64 advance(StreamCore& stream, u64 count = 1) {
    if (stream.lending != Lending::never) stream.refuse_capture();
    stream.latest = serial_ += count;
    return serial_ - count;
  }

  /// Whether a launch that has just been queued may turn out to have failed. Without a queue, it has already ended.
  bool may_have_failed(bool can_report) const { return is_queued_ ? can_report : backend.has_news(); }

  /// Counts launches that can write to a log. Gives whether as many more would fill half of it.
  bool count_reports(ReportWindow& window, u64 launches) const {
    return (window.launches += launches) + launches > max_window_launches_;
  }

  /// Keeps `object` until the stream's work up to `serial` has ended, and its failures have been read.
  void retire(const std::shared_ptr<const void>& object, StreamCore& stream, u64 serial, u64 staged_bytes = 0) {
    if (serial <= stream.finished && !backend.has_news()) return;
    retired_.push_back({&stream, serial, object, staged_bytes});
    staged_bytes_ += staged_bytes;
  }

  /// Lets go of what has been retired and is no longer in use, without waiting.
  void poll() {
    for (StreamCore* const stream : streams_) {
      bool has_retired = false;
      for (const Retired& retired : retired_) has_retired |= retired.stream == stream;
      if (has_retired) stream->poll();
    }
    if (!backend.has_news() || own_recording() == nullptr) settle();
  }

  /// Collects failures, and frees the resources whose work has finished.
  void settle() {
    end_loans();
    for (; !postponed.empty(); postponed.pop_back()) dropped_.push_back(postponed.back());
    if (backend.has_news()) collect_failures();
    u64 least = serial_;
    for (StreamCore* const stream : streams_) {
      if (stream->is_idle()) stream->reports = {};
      if (!stream->is_idle()) least = std::min(least, stream->finished);
    }
    finished_ = std::max(finished_, least);
    failures.catch_up(finished_ == serial_);
    // Unloading a module may wait for the whole GPU, which a capture does not survive.
    backend.programs.note_finished(finished_, recordings.empty() ? &dropped_ : nullptr);
    std::erase_if(retired_, [&](const Retired& retired) {
      if (retired.serial > retired.stream->finished) return false;
      dropped_.push_back(retired.object);
      staged_bytes_ -= retired.staged_bytes;
      return true;
    });
  }

  /// Work on another stream would run at once and be missing from the recording, which is hardly ever what was meant.
  void refuse_while_recording(const char* what) const {
    if (const Recorder* const recorder = own_recording()) {
      fail<Error>({"cannot ", what, " on ", name, " inside ", recorder->maker(),
                   ": the body only describes work, on the stream that it is given. ",
                   "Use that stream, or move the call out of the body"});
    }
  }

  struct Recording {
    pthread_t thread;
    const Recorder* recorder;
  };

  struct ReturnedLoan {
    StreamHandle consumer;
    std::shared_ptr<const void> allocation;
    Extent extent;
  };

  const std::string name;
  Backend& backend;
  const Target target;
  PinnedPool pinned;

  Mutex mutex{backend.is_queued() ? cuda_after_fork
                                  : "this forked child cannot use a device on which another thread of its parent was "
                                    "working during the fork. Open the device again, and make new buffers on it"};
  KernelTimer timer;
  Failures failures;
  Regions regions;
  std::vector<u64> logs;  ///< of the streams and the graphs
  std::vector<Recording> recordings;
  std::vector<ReturnedLoan> returned_loans;
  std::vector<std::shared_ptr<const void>>
      postponed;  ///< A capture kept them from being freed, so each wait drops them again.
  u64 used_bytes = 0, peak_bytes = 0;

 private:
  static constexpr u64 max_staged_bytes = u64{16} << 20;

  struct Retired {
    StreamCore* stream;
    u64 serial;
    std::shared_ptr<const void> object = {};
    u64 staged_bytes = 0;
  };

  const Recorder* own_recording() const {
    for (const Recording& recording : recordings) {
      if (pthread_equal(recording.thread, pthread_self()) != 0) return recording.recorder;
    }
    return nullptr;
  }

  u64 before_waiting(const StreamCore& stream) {
    const Lock lock(*this);
    refuse_while_recording("wait");
    stream.refuse_capture();
    return stream.latest;
  }

  bool has_work_since_wait() {
    const Lock lock(*this);
    recordings.clear();
    return finished_ != serial_ && !backend.is_broken;
  }

  u64 id_of_foreign(void* handle) const {
    for (const StreamCore* const stream : streams_) {
      if (stream->is_open && handle != nullptr && stream->handle == handle) return stream->id;
    }
    return ~address_of(handle);
  }

  /// One that is idle, so that its new owner does not queue behind the old one's work.
  StreamCore& closed_stream() {
    for (StreamCore* const stream : streams_) {
      if (!stream->is_open) stream->poll();
      if (!stream->is_open && stream->is_idle()) return *stream;
    }
    StreamCore& stream = *streams_.emplace_back(new StreamCore(*this, backend));
    stream.slot = static_cast<u32>(streams_.size() - 1);
    return stream;
  }

  /// A log can only be read and cleared while nothing writes to it. Failures are rare, so this holds everyone up.
  void collect_failures() {
    for (StreamCore* const stream : streams_) {
      if (stream->is_idle()) continue;
      backend.sync_event(stream->mark_after(stream->latest).event);
      stream->note_finished(stream->latest);
    }
    void* const stream = uncaptured_stream().handle;
    backend.take_failures(stream, logs, found_);
    failures.add(std::move(found_));
  }

  const bool prints_times_;
  const bool is_queued_ = backend.is_queued();
  // A little less than half, for the launches of other threads meanwhile.
  const u64 max_window_launches_ = backend.log_capacity() / 2 - backend.log_capacity() / 128;
  std::unique_ptr<Backend> owned_;
  std::vector<StreamCore*> streams_;
  StreamCore *default_ = nullptr, *proxy_ = nullptr;
  u64 serial_ = 0, next_stream_id_ = FailureNotices::first_stream_id;
  u64 finished_ = 0;            // All work up to it has ended, and its failures are known.
  std::vector<Failure> found_;  // It is kept if a later log cannot be read.
  std::vector<Retired> retired_;
  u64 staged_bytes_ = 0;
  std::vector<std::shared_ptr<const void>> dropped_;
};

inline MemoryUsage usage_of(DeviceCore& device) {
  const DeviceCore::Lock lock(device);
  MemoryUsage usage{device.used_bytes, device.peak_bytes, device.used_bytes, device.pinned.held_bytes()};
  device.backend.describe_memory(usage);
  return usage;
}

[[noreturn]] inline void refuse_for_memory(DeviceCore& device, const OutOfMemory& error) {
  const MemoryUsage usage = usage_of(device);
  fail<OutOfMemory>({device.name, " is out of memory: ", error.what(), ". Of its ", usage.total, " bytes, ", usage.free,
                     " are free, and this program's buffers take ", usage.used,
                     ". Free some buffers, or work in parts"});
}

/// Does `work`, and if that runs out of memory, gives back what is free and does it again.
template <class Work>
auto with_room(DeviceCore& device, const Work& work) {
  for (bool has_trimmed = false;; has_trimmed = true) {
    try {
      return work();
    } catch (const OutOfMemory& error) {
      if (has_trimmed) refuse_for_memory(device, error);
      device.trim();
    }
  }
}

}  // namespace cube::detail
