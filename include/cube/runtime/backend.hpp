// The interface that a kind of device implements.
#pragma once

#include <unistd.h>

#include <cube/core/launch.hpp>
#include <cube/core/profile.hpp>
#include <cube/core/target.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/ir/function.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <cube/runtime/launch/program.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {

inline u8* host_pointer(u64 address) { return reinterpret_cast<u8*>(address); }  // NOLINT(performance-no-int-to-ptr)
inline u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }

struct Invocation {
  Dim3 cubes;
  Span<Argument> arguments;
  u64 serial = 0;              ///< grows with each launch on the device, from 1
  Profile* profile = nullptr;  ///< gets the launch's counts
  Dim3 units = {};
  void* stream = nullptr;
  u64 log = 0;                           ///< where it reports a failure. The launches that share one never overlap.
  u64 pinned_info = 0, device_info = 0;  ///< each with room for the program's `uploaded_bytes`
};

/// Launches whose results cannot be trusted.
struct Failure {
  u64 first_launch, last_launch;
  std::string message;
  ir::FaultKind kind = ir::FaultKind::bounds;
  u32 generation = Forks::generation();  ///< of the process that launched them
};

/// A type of its own lets a destructor put its work off.
struct ForeignCapture : Error {
  using Error::Error;
};

[[noreturn, gnu::cold]] inline void refuse_foreign_capture() {
  fail<ForeignCapture>(
      {"cube cannot use a stream while other code is capturing it (cudaStreamBeginCapture), nor the legacy default "
       "stream while a blocking one is captured. End that capture first, or make the graph with device.capture, and "
       "queue the other code's work through call_native"});
}

/// It orders nothing by itself: the work on one stream runs in the order of the calls, and that is all.
///
/// What queues work is called under the device's lock. The rest may be called at any time, from any thread. The
/// defaults are for a device that does all its work at once, on the calling thread, and so needs no streams.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Target target() const = 0;
  /// The kind of hardware, which stays the same when software is updated.
  virtual std::string model() const = 0;
  /// The `check` device claims a few, so that a persistent kernel has several cubes there, and each several rounds.
  virtual u32 multiprocessors() const { return 3; }
  virtual std::string description() const = 0;
  /// Whether it is a GPU. If not, its memory is the host's, and its work is done when a call returns.
  virtual bool is_queued() const { return false; }
  /// Whether it runs a trace as it is, without any pass.
  virtual bool interprets() const { return false; }
  virtual bool can_profile() const { return false; }

  virtual void* open_stream() { return nullptr; }
  /// The work that it has been given still runs.
  virtual void close_stream(void* /*stream*/) noexcept {}
  virtual void sync_stream(void* /*stream*/) {}

  virtual void* open_event(bool is_timed) = 0;
  virtual void close_event(void* event, bool is_timed) noexcept = 0;
  virtual void record(void* stream, void* event) = 0;
  /// The event may be of another device, if both are queued.
  virtual void wait(void* /*stream*/, void* /*event*/) {}
  virtual void sync_event(void* /*event*/) {}
  virtual bool is_done(void* /*event*/) { return true; }
  /// Of two timed events that are done.
  virtual f64 seconds_between(void* earlier, void* later) = 0;

  /// At least one byte, aligned for any access. It exists from this point in the stream until that of its release.
  virtual u64 allocate(void* stream, u64 bytes, bool zeroed) = 0;
  virtual void release(void* stream, u64 address) = 0;
  virtual u64 allocate_pinned(u64 bytes) = 0;
  virtual void release_pinned(u64 address) noexcept = 0;
  /// Gives the system what is kept for later allocations.
  virtual void trim() {}
  /// Fills in `free` and `total`, and `reserved` if that can be more than `used`.
  virtual void describe_memory(MemoryUsage& usage) = 0;

  virtual void zero(void* stream, u64 address, u64 bytes) = 0;
  /// One side may be the host's memory, which must stay until the stream has got here.
  virtual void copy(void* stream, u64 to, u64 from, u64 bytes) = 0;

  /// Waits for a copy whose memory is about to go, so it tries harder than `sync_stream` before it throws.
  virtual void finish_copy(void* /*stream*/) {}

  /// If it succeeds, it may have moved from `traced`.
  virtual std::shared_ptr<Program> load(ir::Function& traced) = 0;
  virtual void launch(Program& program, const Invocation& invocation) = 0;

  /// The size of a log, which begins as zeros.
  virtual u64 log_bytes() const { return 0; }
  /// How many failed launches a log can tell apart.
  virtual u64 log_capacity() const { return 0; }
  /// Whether a launch that has ended has left something for `take_failures`. It costs next to nothing.
  virtual bool has_news() = 0;
  /// Under the device's lock, with all streams idle. If it throws, what it has not added to `found` is still news.
  virtual void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) = 0;
  /// The same at exit, in a forked child or after a reset, where no stream can be waited for.
  virtual void take_last_failures(Span<u64> logs, std::vector<Failure>& found) { take_failures(nullptr, logs, found); }

  // Only for a backend that `is_queued`.
  virtual void copy_between(void* /*stream*/, Backend& /*to_side*/, u64 /*to*/, Backend& /*from_side*/, u64 /*from*/,
                            u64 /*bytes*/) {}
  virtual void* open_capture_stream() { return nullptr; }
  virtual void begin_capture(void* /*stream*/) {}
  /// Gives the graph, unless the capture is only to be given up.
  virtual void* end_capture(void* /*stream*/, bool /*is_wanted*/) { return nullptr; }
  /// The graph's launches, which count from 1, report to `log` as if they counted on from `serial`. It may be 0.
  virtual void replay(void* /*stream*/, void* /*graph*/, u64 /*log*/, u64 /*serial*/) {}
  virtual void close_graph(void* /*graph*/) noexcept {}

  /// These throw unless the device can use what other code has made.
  virtual void check_foreign_memory(u64 /*address*/, u64 /*bytes*/) {}
  virtual void check_foreign_stream(void* /*stream*/) {}
  /// Whether other code has begun a capture that keeps the stream from running work.
  virtual bool is_captured(void* /*stream*/) { return false; }
  /// These make a stream wait for CUDA's per-thread stream of the calling thread, and that one for an event.
  virtual void wait_for_thread_stream(void* /*stream*/) {}
  virtual void make_thread_stream_wait(void* /*event*/) {}
  /// Runs code that calls the driver by itself.
  virtual void run_foreign(FunctionRef<void()> work) { work(); }

  /// Code outside cube may write this memory.
  virtual void expose(u64 /*address*/, u64 /*bytes*/) {}

  /// The process is ending, and the driver may soon be gone.
  virtual void shut_down() noexcept {}

  /// A destructor cannot throw, so a failure is told on stderr and `give_back` is tried once more. After a fault that
  /// has been told, after a reset, during exit and in a forked child, every call fails and there is nothing to add.
  void quietly(FunctionRef<void()> give_back) noexcept {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const bool is_news = !is_broken && attempt == 0;
      try {
        return give_back();
      } catch (const std::exception& error) {
        if (is_news && !is_reset && !is_forked()) tell_user({error.what()});
      }
    }
  }

  /// Whether another process opened the device.
  bool is_forked() const { return Forks::generation() != generation_; }

  /// Throws if the device's pinned memory and streams are gone: after a reset, or in a forked child.
  virtual void check_usable() {}

  ProgramTable programs;
  /// An error has said that the device cannot be used again, or it has shut down.
  std::atomic<bool> is_broken = false;
  /// Other code has reset the device, and so destroyed what cube had on it.
  std::atomic<bool> is_reset = false;
  /// Other code is known to use this GPU. Until then, no call is spent on getting along with it.
  std::atomic<bool> is_shared = false;

 private:
  const u32 generation_ = Forks::generation();
};

}  // namespace cube::detail
