// A GPU's primary context: makes it current, turns driver errors into exceptions, and destroys its objects at exit.
#pragma once

#include <atomic>
#include <cube/devices/cuda/driver.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/support/scope_exit.hpp>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

inline CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }
inline CUevent as_event(void* event) { return static_cast<CUevent>(event); }

class Context {
  /// While it lives, `close` destroys nothing.
  class KeepAlive {
   public:
    explicit KeepAlive(const Context& context) : context_(context) { context.add_user(); }
    KeepAlive(const KeepAlive&) = delete;
    KeepAlive& operator=(const KeepAlive&) = delete;
    ~KeepAlive() { context_.remove_user(); }

   private:
    const Context& context_;
  };

  /// Makes the context current while it lives. cudaDeviceReset keeps the context's handle but invalidates all other
  /// handles, so this also compares the context's id, which a reset changes.
  class ContextSwitch {
   public:
    explicit ContextSwitch(const Context& context) : context_(context) {
      context.driver.check_not_forked();
      if (likely_current != &context || !context.has_own_id(nullptr)) enter();
    }
    ContextSwitch(const ContextSwitch&) = delete;
    ContextSwitch& operator=(const ContextSwitch&) = delete;
    ~ContextSwitch() {
      if (must_restore_) restore();
    }

   private:
    /// A guess. If it is right, one driver call confirms both that the context is current and that it was not reset.
    static inline thread_local const Context* likely_current = nullptr;

    void enter() {
      context_.check_not_reset();
      context_.check(context_.driver.cuCtxGetCurrent(&previous_), "finding the current context");
      if (previous_ != context_.handle) {
        context_.check(context_.driver.cuCtxSetCurrent(context_.handle), "making the GPU's context current");
        // The runtime API would also give GPU 0 to a thread without a context, so that one may stay, which saves calls.
        must_restore_ = previous_ != nullptr || context_.ordinal != 0;
      }
      previous_likely_ = std::exchange(likely_current, &context_);
    }

    void restore() const {
      likely_current = previous_likely_;
      context_.try_cleanup(
          [&] { context_.check(context_.driver.cuCtxSetCurrent(previous_), "restoring the thread's context"); });
    }

    const Context& context_;
    const Context* previous_likely_ = nullptr;
    CUcontext previous_ = nullptr;
    bool must_restore_ = false;
  };

  /// While other code captures a graph in the global mode, even on another thread, an allocation or a wait would fail
  /// and invalidate that capture. No such graph depends on cube's calls, so this relaxes the thread's capture mode.
  class RelaxedCaptureMode {
   public:
    explicit RelaxedCaptureMode(const Context& context) : context_(context), is_needed_(context.backend_.is_shared) {
      if (is_needed_) exchange();
    }
    RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
    RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
    ~RelaxedCaptureMode() {
      if (is_needed_) context_.try_cleanup([&] { exchange(); });
    }

   private:
    void exchange() {
      context_.check(context_.driver.cuThreadExchangeStreamCaptureMode(&mode_), "setting the thread's capture mode");
    }

    const Context& context_;
    const bool is_needed_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 public:
  /// Makes the context current on this thread while it lives. The program's own CUDA calls find it as they left it.
  class CurrentInSameMode {
   public:
    explicit CurrentInSameMode(const Context& context) : keep_alive_(context), switch_(context.if_open()) {}

   private:
    KeepAlive keep_alive_;
    ContextSwitch switch_;
  };

  /// The same, and relaxes the capture mode. Every call needs this unless it only queues work.
  class Current {
   public:
    explicit Current(const Context& context) : current_(context), relaxed_(context) {}

   private:
    CurrentInSameMode current_;
    RelaxedCaptureMode relaxed_;
  };

  /// The fastest form, for a launch. That holds the device's lock, as `close` does, and so needs no KeepAlive.
  class CurrentUnderLock : ContextSwitch {
   public:
    explicit CurrentUnderLock(const Context& context) : ContextSwitch(context.if_open()) {}
  };

  enum class Kind : u8 { stream, event, module, graph, pool, pinned, registered };

  Context(Backend& backend, int ordinal) : driver(Driver::get()), ordinal(ordinal), backend_(backend) {
    if (const int count = driver.gpu_count(); ordinal >= count)
      fail<DeviceError>({"there is no GPU ", ordinal, ": the driver finds ", count, ", numbered from 0"});
    check(driver.cuDeviceGet(&device_, ordinal), "finding the GPU");
    unsigned flags = 0;
    int is_active = 0;
    check(driver.cuDevicePrimaryCtxGetState(device_, &flags, &is_active), "examining the primary context");
    backend.is_shared = is_active != 0;
    check(driver.cuDevicePrimaryCtxRetain(&handle, device_), "retaining the primary context");
    if (const CUresult result = driver.cuCtxGetId(handle, &id_); result != CUDA_SUCCESS) {
      release();
      throw_driver_error(result, "identifying the context");
    }
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { close(); }

  void check(CUresult result, const char* doing) const {
    if (result != CUDA_SUCCESS) throw_driver_error(result, doing);
  }

  /// Like `check`, but a lack of memory throws OutOfMemory. It is for calls that then have no effect.
  void check_allocation(CUresult result, const char* doing) const {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<OutOfMemory>({"there was no room for ", doing});
    check(result, doing);
  }

  int attribute(CUdevice_attribute which) const {
    driver.check_not_forked();
    int value = 0;
    check(driver.cuDeviceGetAttribute(&value, which, device_), "describing the GPU");
    return value;
  }

  std::string model() const {
    driver.check_not_forked();
    char name[256] = {};
    check(driver.cuDeviceGetName(name, sizeof name - 1, device_), "naming the GPU");
    return name;
  }

  /// Registers an object for `close` to destroy, since a static Kernel, Stream or Graph outlives the driver.
  void* own(Kind kind, void* object) {
    const std::lock_guard lock(mutex_);
    owned_.push_back({kind, object});
    return object;
  }

  /// Destroys an object that was registered, unless `close` has done so.
  void dispose(void* object) noexcept {
    if (backend_.is_forked()) return;
    Kind kind{};
    {
      const std::lock_guard lock(mutex_);
      std::size_t after = owned_.size();  // The newest objects are the likeliest to go.
      while (after > 0 && owned_[after - 1].object != object) --after;
      if (after == 0) return;
      kind = owned_[after - 1].kind;
      owned_.erase(owned_.begin() + static_cast<std::ptrdiff_t>(after - 1));
    }
    dispose(kind, object);
  }

  /// The same for an object that is not registered.
  void dispose(Kind kind, void* object) noexcept {
    const KeepAlive keep_alive(*this);
    if (!is_closed_) try_cleanup([&] { destroy({kind, object}); });
  }

  /// While the context has a user, `close` leaves it and its objects for the end of the process to clean up. Destroying
  /// it would unmap pinned memory that is still in use, or race with another thread's call.
  void add_user() const { ++users_; }
  void remove_user() const { --users_; }

  void close() noexcept {
    const std::lock_guard lock(mutex_);
    if (is_closed_.exchange(true)) return;
    if (users_ == 0) {
      for (; !owned_.empty(); owned_.pop_back()) {
        const Owned& last = owned_.back();
        if (last.kind == Kind::stream) try_cleanup([&] { wait_for(last.object); });
        try_cleanup([&] { destroy(last); });
      }
      release();
    }
    backend_.is_broken = true;
  }

  void try_cleanup(FunctionRef<void()> cleanup) const noexcept { backend_.try_cleanup(cleanup); }

  void sync(void* stream) const {
    const KeepAlive keep_alive(*this);
    if_open().wait_for(stream);
  }

  /// Pinned memory stays readable after a fault and during exit, but is gone after a reset and in a forked child.
  void check_usable() const {
    driver.check_not_forked();
    const KeepAlive keep_alive(*this);
    if (is_closed_ && !backend_.is_reset) return;
    check_not_reset();
  }

  /// After a reset, runs `work` in the new primary context of this GPU.
  void run_after_reset(FunctionRef<void()> work) const {
    CUcontext previous = nullptr, fresh = nullptr;
    check(driver.cuCtxGetCurrent(&previous), "finding the current context");
    check(driver.cuDevicePrimaryCtxRetain(&fresh, device_), "retaining the primary context");
    const ScopeExit restore([&] {
      driver.cuCtxSetCurrent(previous);
      release();
    });
    check(driver.cuCtxSetCurrent(fresh), "making the GPU's context current");
    work();
  }

  const Driver& driver;
  const int ordinal;
  CUcontext handle = nullptr;

 private:
  struct Owned {
    Kind kind;
    void* object;
  };

  const Context& if_open() const {
    if (is_closed_) throw_closed();
    return *this;
  }
  [[noreturn, gnu::cold]] static void throw_closed() {
    fail<DeviceError>(
        {"the GPU cannot be used any more, as the process is exiting. Finish with it before main returns"});
  }

  /// Whether `context` is this one, and has not been reset. Null stands for the thread's current context.
  [[gnu::always_inline]] bool has_own_id(CUcontext context) const {
    unsigned long long id = 0;
    const CUresult result = driver.cuCtxGetId(context, &id);
    if (result == CUDA_SUCCESS) return id == id_;
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT) return false;
    throw_driver_error(result, "identifying the context");
  }

  void check_not_reset() const {
    if (!backend_.is_reset && has_own_id(handle)) return;
    backend_.is_reset = backend_.is_broken = true;
    fail<DeviceError>({"cuda:", ordinal,
                       " has been reset (cudaDeviceReset), which destroyed cube's streams, kernels and pinned memory. "
                       "cube cannot use it again in this process, so reset it only after cube's last use"});
  }

  /// It is safe after a reset too.
  void release() const noexcept {
    try_cleanup([&] { check(driver.cuDevicePrimaryCtxRelease(device_), "releasing the primary context"); });
  }

  void wait_for(void* stream) const {
    const ContextSwitch current(*this);
    const RelaxedCaptureMode relaxed(*this);
    check(driver.cuStreamSynchronize(as_stream(stream)), "waiting for the GPU");
  }

  void destroy(const Owned& owned) const {
    const ContextSwitch current(*this);
    const RelaxedCaptureMode relaxed(*this);
    void* const object = owned.object;
    switch (owned.kind) {
      case Kind::stream: return check(driver.cuStreamDestroy(as_stream(object)), "destroying a stream");
      case Kind::event: return check(driver.cuEventDestroy(as_event(object)), "destroying an event");
      case Kind::module: return check(driver.cuModuleUnload(static_cast<CUmodule>(object)), "unloading a kernel");
      case Kind::graph: return check(driver.cuGraphExecDestroy(static_cast<CUgraphExec>(object)), "destroying a graph");
      case Kind::pool: return check(driver.cuMemPoolDestroy(static_cast<CUmemoryPool>(object)), "destroying the pool");
      case Kind::pinned: return check(driver.cuMemFreeHost(object), "freeing pinned memory");
      case Kind::registered: return check(driver.cuMemHostUnregister(object), "unpinning memory");
    }
  }

  /// Whether the error is sticky: cuda.h says that the process cannot use the context again after it.
  static bool is_sticky(CUresult result) {
    for (const CUresult fault :
         {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT, CUDA_ERROR_HARDWARE_STACK_ERROR,
          CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE,
          CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_EXTERNAL_DEVICE}) {
      if (result == fault) return true;
    }
    // The first headers of CUDA 12 do not name all of these.
    constexpr int contained = 226, tensor_memory_leak = 721, mps_client_terminated = 810;
    const int code = result;
    return code == contained || code == tensor_memory_leak || code == mps_client_terminated;
  }

  /// A kernel's fault surfaces in whichever call comes next, so the message names the kernels that may have caused it.
  [[noreturn, gnu::cold]] void throw_driver_error(CUresult result, const char* doing) const {
    std::string message =
        text({"the CUDA driver failed on cuda:", ordinal, " while ", doing, ": ", driver.describe(result)});
    if (const std::string suspects = backend_.programs.unfinished(); !suspects.empty())
      append(message, {". The kernels that were not known to have ended are ", suspects});
    if (is_sticky(result)) {
      backend_.is_broken = true;
      message +=
          ". This process cannot use the GPU again. To find an unchecked access, run with CUBE_BOUNDS=report or "
          "CUBE_DEVICE=check";
    }
    throw DeviceError(message);
  }

  Backend& backend_;
  CUdevice device_ = 0;
  unsigned long long id_ = 0;
  std::atomic<bool> is_closed_ = false;
  mutable std::atomic<u64> users_ = 0;
  Mutex mutex_;
  std::vector<Owned> owned_;
};

}  // namespace cube::detail::cuda

#endif
