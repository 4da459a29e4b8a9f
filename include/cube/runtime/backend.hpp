// Backend: the interface that each kind of device implements.
#pragma once

#include <atomic>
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

/// One launch of a Program, as a backend receives it.
struct Invocation {
  Dim3 cubes;
  Span<Argument> arguments;
  u64 serial = 0;              ///< grows with each launch on the device, from 1
  Profile* profile = nullptr;  ///< receives the launch's counts
  Dim3 units = {};
  void* stream = nullptr;
  u64 log = 0;  ///< the report log to which it writes a failure. Launches that share a log never run at the same time.
  u64 pinned_info = 0, device_info = 0;  ///< each with room for the program's `uploaded_bytes`
};

/// A launch that failed, or a range of launches that cannot be told apart.
struct Failure {
  u64 first_launch, last_launch;  ///< serial numbers
  std::string message;
  ir::FaultKind kind = ir::FaultKind::bounds;
  u32 generation = Forks::generation();  ///< of the process that launched them
};

/// Other code is capturing a stream that cube needs. A destructor catches this, and postpones its work.
struct ForeignCapture : Error {
  using Error::Error;
};

[[noreturn]] inline void refuse_foreign_capture() {
  fail<ForeignCapture>(
      {"cube cannot use a stream while other code is capturing it (cudaStreamBeginCapture), nor the legacy default "
       "stream while a blocking one is captured. End that capture first, or make the graph with device.capture, and "
       "queue the other code's work through call_native"});
}

inline void refuse_cuda_source(const ir::Signature& signature, const char* device) {
  if (signature.source == nullptr) return;
  fail<Unsupported>({message_prefix(signature.name, signature.location), "it is written in CUDA C++, which the ",
                     device, " device cannot run. Use a cuda device"});
}

/// A backend runs the work of each stream in the order of the calls. Ordering between streams is the runtime's job.
///
/// Functions that queue work are called under the device's lock. The others may be called at any time, from any thread.
/// The default implementations suit a synchronous device, which works on the calling thread and needs no streams.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // Properties.
  virtual Target target() const = 0;
  /// Names the hardware, and stays the same when software is updated.
  virtual std::string model() const = 0;
  /// The default is small, so that on `check` a persistent kernel has several cubes that each loop several times.
  virtual u32 multiprocessors() const { return 3; }
  virtual std::string description() const = 0;
  /// True for a GPU. Otherwise the device uses the host's memory, and its work is done when a call returns.
  virtual bool is_gpu() const { return false; }
  /// Whether it can copy to, and wait for the events of, the other devices that say so. They share one driver.
  virtual bool has_peer_copies() const { return false; }
  /// Whether it runs a trace as it is, without any pass. Only such a device can profile.
  virtual bool interprets() const { return false; }

  // Streams and events.
  virtual void* open_stream() { return nullptr; }
  /// Work that is already queued on it still runs.
  virtual void close_stream(void* /*stream*/) noexcept {}
  virtual void sync_stream(void* /*stream*/) {}
  virtual void* open_event(bool is_timed) = 0;
  virtual void close_event(void* event, bool is_timed) noexcept = 0;
  virtual void record(void* stream, void* event) = 0;
  /// The event may belong to another device, if both have peer copies.
  virtual void wait(void* /*stream*/, void* /*event*/) {}
  virtual void sync_event(void* /*event*/) {}
  virtual bool is_done(void* /*event*/) { return true; }
  /// Both events are timed, and done.
  virtual f64 seconds_between(void* earlier, void* later) = 0;

  // Memory.
  /// Allocates at least one byte, aligned for any access. Like the release, this takes effect in stream order.
  virtual u64 allocate(void* stream, u64 bytes, bool zeroed) = 0;
  virtual void release(void* stream, u64 address) = 0;
  virtual u64 allocate_pinned(u64 bytes) = 0;
  virtual void release_pinned(u64 address) noexcept = 0;
  /// Returns to the system the memory that is cached for later allocations.
  virtual void trim() {}
  /// Fills in `free` and `total`, and `reserved` if that can be more than `used`.
  virtual void describe_memory(MemoryUsage& usage) = 0;
  virtual void zero(void* stream, u64 address, u64 bytes) = 0;
  /// One side may be host memory, which must stay valid until the copy has run.
  virtual void copy(void* stream, u64 to, u64 from, u64 bytes) = 0;
  /// Waits for a copy whose memory is about to be freed, so it tries harder than `sync_stream` before it throws.
  virtual void finish_copy(void* /*stream*/) {}

  // Kernels.
  /// Compiles and loads a trace. If it succeeds, it may have moved from `traced`.
  virtual std::shared_ptr<Program> load(ir::Function& traced) = 0;
  virtual void launch(Program& program, const Invocation& invocation) = 0;

  // Failures. On a GPU, each stream and each graph has a *report log* in device memory, which failed launches write.
  /// The size of a report log, which starts as zeros.
  virtual u64 report_log_bytes() const { return 0; }
  /// How many failed launches a report log can tell apart.
  virtual u64 report_log_capacity() const { return 0; }
  /// Whether a finished launch has left something for `take_failures`. It must be very cheap.
  virtual bool has_pending_failures() = 0;
  /// Called under the device's lock, with all streams idle. If it throws, failures not yet in `found` stay pending.
  virtual void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) = 0;
  /// The same at exit, in a forked child or after a reset, where no stream can be waited for.
  virtual void take_last_failures(Span<u64> logs, std::vector<Failure>& found) { take_failures(nullptr, logs, found); }

  // Peer copies and graphs, which only a GPU has.
  virtual void copy_between(void* /*stream*/, Backend& /*to_side*/, u64 /*to*/, Backend& /*from_side*/, u64 /*from*/,
                            u64 /*bytes*/) {}
  virtual void* open_capture_stream() { return nullptr; }
  virtual void begin_capture(void* /*stream*/) {}
  /// Returns the graph if it `is_wanted`, and otherwise discards the capture.
  virtual void* end_capture(void* /*stream*/, bool /*is_wanted*/) { return nullptr; }
  /// The graph's launches are numbered from 1, and add `serial` to that when they write to `log`. The log may be 0.
  virtual void replay(void* /*stream*/, void* /*graph*/, u64 /*log*/, u64 /*serial*/) {}
  virtual void close_graph(void* /*graph*/) noexcept {}

  // Interoperation. Whatever comes from code outside cube is called *foreign*.
  /// Throws if the device has no pointers and streams that foreign code could use.
  virtual void check_interoperable() const {}
  /// These throw unless the device can use the memory or the stream.
  virtual void check_foreign_memory(u64 /*address*/, u64 /*bytes*/) {}
  virtual void check_foreign_stream(void* /*stream*/) {}
  /// Whether foreign code has begun a capture that keeps the stream from running work.
  virtual bool is_captured(void* /*stream*/) { return false; }
  /// These make a stream wait for CUDA's per-thread stream of the calling thread, and that one wait for an event.
  virtual void wait_for_thread_stream(void* /*stream*/) {}
  virtual void make_thread_stream_wait(void* /*event*/) {}
  /// Runs code that calls the driver by itself.
  virtual void run_foreign(FunctionRef<void()> work) { work(); }
  /// Notes that foreign code may write this memory.
  virtual void expose(u64 /*address*/, u64 /*bytes*/) {}

  // Lifetime.
  /// Throws if the device's pinned memory and streams are gone: after a reset, or in a forked child.
  virtual void check_usable() {}
  /// Called at exit, before the driver goes away.
  virtual void shut_down() noexcept {}
  /// Whether the device was opened by an ancestor of this process.
  bool is_forked() const { return Forks::generation() != generation_; }

  /// For destructors, which cannot throw: if `cleanup` fails, prints the error and tries once more. Nothing is printed
  /// where every call is known to fail: after a reported fault or a reset, during exit, and in a forked child.
  void try_cleanup(FunctionRef<void()> cleanup) noexcept {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const bool is_first_error = !is_broken && attempt == 0;
      try {
        return cleanup();
      } catch (const std::exception& error) {
        if (is_first_error && !is_reset && !is_forked()) print_message({error.what()});
      }
    }
  }

  ProgramTable programs;
  /// An error has said that the device cannot be used again, or it has shut down.
  std::atomic<bool> is_broken = false;
  /// Foreign code has reset the device, and so destroyed what cube had on it.
  std::atomic<bool> is_reset = false;
  /// Foreign code is known to use this GPU. Until then, cube skips the driver calls that guard against it.
  std::atomic<bool> is_shared = false;

 private:
  const u32 generation_ = Forks::generation();
};

}  // namespace cube::detail
