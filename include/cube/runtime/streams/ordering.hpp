// Streams, and the bookkeeping that makes work on one wait for the work on others that uses the same memory.
//
// Each piece of work on a device gets a serial number. A region remembers the latest that touched each part of it,
// and a stream how far it has waited for each other stream. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/seam.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

class Recorder;

struct Use {
  StreamCore* stream;
  u64 serial;
  u64 begin, end;
  bool writes;

  bool conflicts_with(const BufferAccess& touch) const {
    return (writes || touch.writes) && begin < touch.extent.end() && touch.extent.address < end;
  }
};

/// Makes room in a list of uses, at the price of a wait that may not be needed: the two oldest of a stream become one.
inline void merge_oldest_uses(std::vector<Use>& uses) {
  for (std::size_t later = 1; later < uses.size(); ++later) {
    for (std::size_t earlier = 0; earlier < later; ++earlier) {
      const Use old = uses[earlier];
      Use& kept = uses[later];
      if (old.stream != kept.stream) continue;
      kept = {kept.stream, std::max(old.serial, kept.serial), std::min(old.begin, kept.begin),
              std::max(old.end, kept.end), old.writes || kept.writes};
      uses.erase(uses.begin() + earlier);
      return;
    }
  }
}

/// The memory of one allocation, or of several that overlap.
struct Region {
  static constexpr std::size_t usual_uses = 8, max_uses = 128;

  Region(u64 begin, u64 end) : begin(begin), end(end) { uses.reserve(usual_uses); }

  u64 begin, end;
  std::vector<Use> uses;  ///< the latest last
  std::vector<Allocation*> members;
};

/// For a use that has not waited for the others, and so takes the place of none.
inline void add_use(std::vector<Use>& uses, const Use& use) {
  if (uses.size() >= Region::max_uses) merge_oldest_uses(uses);
  uses.push_back(use);
}

class Allocation : public std::enable_shared_from_this<Allocation> {
 public:
  explicit Allocation(DeviceCore& device) : device(device) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  Extent whole() { return {this, address, bytes}; }
  /// Those of the allocations that overlap it are among them.
  Span<Use> uses() const { return region != nullptr ? region->uses : Span<Use>(); }

  DeviceCore& device;
  u64 address = 0, bytes = 0;  ///< 0 if it is empty
  bool is_pinned = false;
  bool is_foreign = false;
  bool is_pooled = false;              ///< It goes back to the backend. Otherwise `owner` is let go.
  bool follows_thread_stream = false;  ///< Other code may use it on CUDA's per-thread default stream.
  std::shared_ptr<const void> owner;
  Region* region = nullptr;  ///< Null if it is empty.
  std::size_t place = 0;     ///< among the region's members
};

/// The launches that may still write to one log of reports.
struct ReportWindow {
  u64 launches = 0;  ///< since the point that the other two name
  StreamCore* stream = nullptr;
  u64 serial = 0;
};

/// How other code has had a stream's native handle, with which it could begin a capture.
enum class Lending : u8 { never, in_calls, for_good };

/// One that runs work is never destroyed, since uses point to it. Once it is closed and idle, it serves as a new one.
class StreamCore {
 public:
  /// An event that follows all the stream's work up to a serial number.
  struct Mark {
    u64 serial = 0;
    void* event = nullptr;
  };

  StreamCore(DeviceCore& device, Backend& backend) : device(device), backend(backend) {}
  StreamCore(const StreamCore&) = delete;
  StreamCore& operator=(const StreamCore&) = delete;

  bool is_idle() const { return finished >= latest; }

  /// The earliest mark that follows this work. Only if there is none is one recorded, after all the work so far.
  Mark mark_after(u64 serial) {
    for (u32 i = 0; i < mark_count; ++i) {
      if (const Mark& mark = marks_[(oldest_mark_ + i) % mark_count]; mark.serial >= serial) return mark;
    }
    Mark& mark = marks_[oldest_mark_];
    tail_.serial >= serial ? std::swap(mark, tail_) : record(mark);
    oldest_mark_ = (oldest_mark_ + 1) % mark_count;
    return mark;
  }

  /// Makes later work wait for that of `other` up to `serial`. Gives whether it did not already.
  bool follow(StreamCore& other, u64 serial) {
    if (&other == this || serial <= other.finished) return false;
    if (other.slot < awaited_.size() && serial <= awaited_[other.slot].serial) return false;
    refuse_capture();
    const Mark mark = other.mark_after(serial);
    backend.wait(handle, mark.event);
    note_followed(other, mark.serial);
    return true;
  }

  void note_followed(StreamCore& other, u64 serial) {
    if (awaited_.size() <= other.slot) awaited_.resize(other.slot + 1);
    if (serial > awaited_[other.slot].serial) awaited_[other.slot] = {&other, serial, latest};
  }

  /// Makes later work wait for all that it could disturb, or be disturbed by, if it touched this memory.
  [[gnu::always_inline]] bool follow(const BufferAccess& touch) {
    bool has_waited = false;
    if (touch.extent.bytes == 0) return false;
    if (touch.extent.allocation->follows_thread_stream) follow_thread_stream();
    for (const Use& use : touch.extent.allocation->region->uses) {
      if (use.stream != this && use.conflicts_with(touch)) has_waited |= follow(*use.stream, use.serial);
    }
    return has_waited;
  }

  /// For the latest work, which has followed what it had to. It takes the place of the uses that it implies.
  [[gnu::always_inline]] void note(const BufferAccess& touch) {
    if (touch.extent.bytes == 0) return;
    const Use made{this, latest, touch.extent.address, touch.extent.end(), touch.writes};
    std::vector<Use>& uses = touch.extent.allocation->region->uses;
    if (!uses.empty() && uses.back().stream == this && uses.back().writes == made.writes &&
        uses.back().begin == made.begin && uses.back().end == made.end) {
      uses.back().serial = latest;
    } else {
      add_latest(uses, made);
    }
  }

  bool follow_all(Span<BufferAccess> touches) {
    bool has_waited = false;
    for (const BufferAccess& touch : touches) has_waited |= follow(touch);
    return has_waited;
  }

  void note_all(Span<BufferAccess> touches, bool has_waited) {
    for (const BufferAccess& touch : touches) note(touch);
    if (has_waited) mark_handover();
  }

  /// For work that had to wait for another stream. That one is likely to want the memory back, as in double buffering,
  /// and with a mark here it will not have to wait for this stream's later work too.
  void mark_handover() { mark_after(latest); }

  /// All work up to `serial` has ended, and so has what that waited for.
  void note_finished(u64 serial) {
    if (serial <= finished) return;
    finished = serial;
    for (const Awaited& awaited : awaited_) {
      if (awaited.stream != nullptr && awaited.after < serial) awaited.stream->note_finished(awaited.serial);
    }
  }

  /// Learns what has ended, without waiting. Asked again and again, it learns of everything in the end.
  void poll() {
    for (u32 i = 0; i < mark_count; ++i) {
      const Mark& mark = marks_[(oldest_mark_ + i) % mark_count];
      if (mark.serial <= finished) continue;
      if (!backend.is_done(mark.event)) return;
      note_finished(mark.serial);
    }
    if (!is_idle()) mark_after(latest);
  }

  /// Whether other code is capturing it. Work would then go into that code's graph, and a wait would spoil the graph.
  bool is_captured() const { return lending != Lending::never && backend.is_captured(handle); }
  void refuse_capture() const {
    if (is_captured()) refuse_foreign_capture();
  }

  /// Until `hand_back`, later work waits for the calling thread's per-thread stream.
  void follow_thread_stream() {
    if (has_followed_thread_) return;
    refuse_capture();
    backend.wait_for_thread_stream(handle);
    has_followed_thread_ = true;
  }

  /// Before the lock is released and other code has its turn. The per-thread stream waits for the work that waited
  /// for it. A stream that is lent gets a mark now, since none can be recorded once a capture has begun.
  void hand_back() noexcept {
    const bool is_awaited = std::exchange(has_followed_thread_, false);
    if (!is_awaited && (lending != Lending::for_good || handed_back_ == latest)) return;
    handed_back_ = latest;
    if (is_idle()) return;
    backend.quietly([&] {
      if (tail_.serial < latest) record(tail_);
      if (is_awaited) backend.make_thread_stream_wait(tail_.event);
    });
  }

  DeviceCore& device;
  Backend& backend;
  Recorder* recorder = nullptr;  ///< If there is one, it gets the work, and nothing below is used.

  void* handle = nullptr;
  bool is_open = false;  ///< If not, a mark follows all its work.
  bool is_foreign = false;
  Lending lending = Lending::never;
  u32 slot = 0;
  u64 id = 0;  ///< It changes when this serves as a new stream. Wraps of one native stream have the same.
  u64 latest = 0, finished = 0;
  u64 log = 0;
  ReportWindow reports;

 private:
  static constexpr u32 mark_count = 4;

  struct Awaited {
    StreamCore* stream = nullptr;
    u64 serial = 0;
    u64 after = 0;  ///< the last of this stream's own work that did not wait for it
  };

  void record(Mark& mark) {
    refuse_capture();
    if (mark.event == nullptr) mark.event = backend.open_event(false);
    backend.record(handle, mark.event);
    mark.serial = latest;
  }

  void add_latest(std::vector<Use>& uses, const Use& made) const {
    std::erase_if(uses, [&](const Use& use) {
      const bool is_implied = made.writes || (use.stream == this && !use.writes);
      return (is_implied && made.begin <= use.begin && use.end <= made.end) || use.serial <= use.stream->finished;
    });
    if (uses.size() >= Region::usual_uses) shorten(uses);
    uses.push_back(made);
  }

  /// Keeps the list short. Where streams share out a buffer in parts, a longer one is worth its cost.
  void shorten(std::vector<Use>& uses) const {
    bool is_shared = false;
    for (std::size_t i = 1; i < uses.size(); ++i) is_shared |= uses[i].stream != this;
    if (!is_shared || uses.size() >= Region::max_uses) merge_oldest_uses(uses);
  }

  Mark marks_[mark_count];
  Mark tail_;  // that of hand_back. It joins the others only when needed, or a poll would find none that is old enough.
  u32 oldest_mark_ = 0;
  bool has_followed_thread_ = false;
  u64 handed_back_ = 0;
  std::vector<Awaited> awaited_;  // by slot
};

/// Stands in for a stream while the user's code shows what work it would give one.
class Recorder : public StreamCore {
 public:
  Recorder(DeviceCore& device, Backend& backend, StreamKind kind) : StreamCore(device, backend), kind(kind) {
    recorder = this;
  }
  virtual ~Recorder() = default;

  virtual void launch(const Call& call) = 0;
  virtual void zero(const Extent& extent) = 0;
  /// The later work does not depend on what the memory holds now.
  virtual void discard(const Extent& /*extent*/) {}
  virtual void write(const Extent& to, const void* from) = 0;
  virtual void copy(const Extent& to, const Extent& from) = 0;
  virtual void call_native(Span<BufferAccess> touches, FunctionRef<void(void*)> work) = 0;
  /// That of `precompile(target, ...)`; else null.
  virtual const Target* named_target() const { return nullptr; }

  /// What the user called to get it.
  const char* maker() const { return kind == StreamKind::captures ? "capture" : "precompile"; }

  const StreamKind kind;
  std::atomic<bool> is_over = false;
};

/// Null for a stream that runs its work.
inline Recorder* recorder_of(const StreamCore& stream) {
  if (stream.recorder != nullptr && stream.recorder->is_over) {
    fail<Error>({"this stream belonged to a call of ", stream.recorder->maker(),
                 " that has returned. Use it only inside the body, and device.new_stream() elsewhere"});
  }
  return stream.recorder;
}

/// For what only a stream that runs its work can do.
inline void refuse_recorder(const StreamCore& stream, const char* what) {
  if (const Recorder* const recorder = recorder_of(stream)) {
    fail<Error>(
        {"the stream of ", recorder->maker(), " runs nothing, so it cannot ", what, ". Do that outside the body"});
  }
}

}  // namespace cube::detail
