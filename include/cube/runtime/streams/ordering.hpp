// StreamCore: a stream, and the bookkeeping that makes its work wait for other streams' work on the same memory.
//
// A stream remembers how far it has waited for each other stream. An event is recorded only when another stream needs
// one, so a program with one stream records none. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/memory/uses.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

class Recorder;

/// The work of one stream up to a serial number.
struct StreamPoint {
  StreamCore* stream = nullptr;
  u64 serial = 0;
};

/// Counts the launches that may write to one report log, so that the log cannot overflow.
struct ReportWindow {
  u64 launches = 0;  ///< since `start`
  StreamPoint start = {};
};

/// Whether foreign code has a stream's native handle, with which it could begin a capture.
enum class Exposure : u8 { none, during_calls, permanent };

/// A stream that runs work is never destroyed, since MemoryUses point to it. Once closed and idle, it is reused.
class StreamCore {
 public:
  /// An event that was recorded after all the stream's work up to a serial number.
  struct Marker {
    u64 serial = 0;
    void* event = nullptr;
  };

  StreamCore(DeviceCore& device, Backend& backend) : device(device), backend(backend) {}
  StreamCore(const StreamCore&) = delete;
  StreamCore& operator=(const StreamCore&) = delete;

  bool is_idle() const { return finished >= latest; }

  /// The earliest marker after this work. If there is none, one is recorded after all the work so far.
  Marker marker_after(u64 serial) {
    for (u32 i = 0; i < marker_count; ++i) {
      if (const Marker& marker = markers_[(oldest_marker_ + i) % marker_count]; marker.serial >= serial) return marker;
    }
    Marker& marker = markers_[oldest_marker_];
    if (published_marker_.serial >= serial) {
      std::swap(marker, published_marker_);
    } else {
      record(marker);
    }
    oldest_marker_ = (oldest_marker_ + 1) % marker_count;
    return marker;
  }
  Marker mark_latest() { return marker_after(latest); }

  /// Makes later work wait for all earlier work that conflicts with this access. Returns whether that added a wait.
  [[gnu::always_inline]] bool wait_for_conflicts(const BufferAccess& access) {
    if (access.extent.bytes == 0) return false;
    if (access.extent.allocation->follows_thread_stream) wait_for_thread_stream();
    bool has_waited = false;
    for (const MemoryUse& use : access.extent.allocation->region->uses) {
      if (use.stream != this && use.conflicts_with(access)) has_waited |= wait_for(*use.stream, use.serial);
    }
    return has_waited;
  }
  bool wait_for_all_conflicts(Span<BufferAccess> accesses) {
    bool has_waited = false;
    for (const BufferAccess& access : accesses) has_waited |= wait_for_conflicts(access);
    return has_waited;
  }

  /// Records an access of the latest work, which has waited for its conflicts. It replaces the uses that it implies.
  [[gnu::always_inline]] void note_access(const BufferAccess& access) {
    if (access.extent.bytes == 0) return;
    const MemoryUse use{this, latest, access.extent.address, access.extent.end(), access.writes};
    std::vector<MemoryUse>& uses = access.extent.allocation->region->uses;
    if (!uses.empty() && uses.back().stream == this && uses.back().writes == use.writes &&
        uses.back().begin == use.begin && uses.back().end == use.end) {
      uses.back().serial = latest;
    } else {
      add_latest(uses, use);
    }
  }
  /// If the work had to wait for another stream, that one is likely to want the memory back, as in double buffering.
  /// With a marker here, it will not have to wait for this stream's later work too.
  void note_accesses(Span<BufferAccess> accesses, bool has_waited) {
    for (const BufferAccess& access : accesses) note_access(access);
    if (has_waited) mark_latest();
  }

  /// Records that later work waits for that of `other` up to `serial`.
  void note_wait(StreamCore& other, u64 serial) {
    if (awaited_.size() <= other.index) awaited_.resize(other.index + 1);
    if (serial > awaited_[other.index].serial) awaited_[other.index] = {&other, serial, latest};
  }

  /// Records that all work up to `serial` has finished, and so has whatever that waited for.
  void note_finished(u64 serial) {
    if (serial <= finished) return;
    finished = serial;
    for (const Awaited& awaited : awaited_) {
      if (awaited.stream != nullptr && awaited.after < serial) awaited.stream->note_finished(awaited.serial);
    }
  }

  /// Updates `finished` without waiting. Repeated calls eventually see all the work finish.
  void poll() {
    for (u32 i = 0; i < marker_count; ++i) {
      const Marker& marker = markers_[(oldest_marker_ + i) % marker_count];
      if (marker.serial <= finished) continue;
      if (!backend.is_done(marker.event)) return;
      note_finished(marker.serial);
    }
    if (!is_idle()) mark_latest();
  }

  /// Whether foreign code is capturing it. Work would then go into that code's graph, and a wait would invalidate it.
  bool is_captured() const { return exposure != Exposure::none && backend.is_captured(handle); }
  void refuse_if_captured() const {
    if (is_captured()) refuse_foreign_capture();
  }

  /// Makes the latest work visible to foreign code, before the device is unlocked. The per-thread stream waits for work
  /// that waited for it. An exposed stream gets a marker in advance, since none can be recorded during a capture.
  void publish() noexcept {
    const bool thread_must_wait = std::exchange(has_waited_for_thread_, false);
    if (!thread_must_wait && (exposure != Exposure::permanent || published_ == latest)) return;
    published_ = latest;
    if (is_idle()) return;
    backend.try_cleanup([&] {
      if (published_marker_.serial < latest) record(published_marker_);
      if (thread_must_wait) backend.make_thread_stream_wait(published_marker_.event);
    });
  }

  DeviceCore& device;
  Backend& backend;
  Recorder* recorder = nullptr;  ///< If there is one, it gets the work, and this stream runs none.

  void* handle = nullptr;
  bool is_open = false;  ///< A closed stream has a marker after all its work.
  bool is_foreign = false;
  Exposure exposure = Exposure::none;
  u32 index = 0;                 ///< among the device's streams. The default stream has 0.
  u64 id = 0;                    ///< It changes when the stream is reused. Wraps of one native stream have the same.
  u64 latest = 0, finished = 0;  ///< the serial numbers of its last work, and of the last that is known to be done
  u64 report_log = 0;
  ReportWindow reports;

 private:
  static constexpr u32 marker_count = 4;

  struct Awaited {
    StreamCore* stream = nullptr;
    u64 serial = 0;
    u64 after = 0;  ///< the last of this stream's own work that did not wait for it
  };

  bool wait_for(StreamCore& other, u64 serial) {
    if (serial <= other.finished) return false;
    if (other.index < awaited_.size() && serial <= awaited_[other.index].serial) return false;
    refuse_if_captured();
    const Marker marker = other.marker_after(serial);
    backend.wait(handle, marker.event);
    note_wait(other, marker.serial);
    return true;
  }

  /// Waits for the calling thread's per-thread stream, once until the next `publish`.
  void wait_for_thread_stream() {
    if (has_waited_for_thread_) return;
    refuse_if_captured();
    backend.wait_for_thread_stream(handle);
    has_waited_for_thread_ = true;
  }

  void record(Marker& marker) {
    refuse_if_captured();
    if (marker.event == nullptr) marker.event = backend.open_event(false);
    backend.record(handle, marker.event);
    marker.serial = latest;
  }

  void add_latest(std::vector<MemoryUse>& uses, const MemoryUse& added) const {
    std::erase_if(uses, [&](const MemoryUse& use) {
      const bool is_implied = added.writes || (use.stream == this && !use.writes);
      return (is_implied && added.begin <= use.begin && use.end <= added.end) || use.serial <= use.stream->finished;
    });
    // Where several streams work on parts of one buffer, a longer list is worth its cost.
    const auto is_own = [&](const MemoryUse& use) { return use.stream == this; };
    if (uses.size() >= Region::usual_uses && std::all_of(uses.begin() + 1, uses.end(), is_own)) merge_oldest_uses(uses);
    add_use(uses, added);
  }

  Marker markers_[marker_count];  // a ring
  u32 oldest_marker_ = 0;
  Marker published_marker_;  // It joins the ring only when needed, or `poll` would find no marker that is old enough.
  u64 published_ = 0;
  bool has_waited_for_thread_ = false;
  std::vector<Awaited> awaited_;  // by the other stream's index
};

}  // namespace cube::detail
