// One GPU's primary context, the errors of calls in it, and what has to be given back to the driver at exit.
#pragma once

#include <atomic>
#include <cube/devices/cuda/driver.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class Context {
  /// Keeps `close` from destroying anything under a call.
  class Visit {
   public:
    explicit Visit(const Context& context) : context_(context) { context.hold(); }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { context_.let_go(); }

   private:
    const Context& context_;
  };

  /// A reset leaves the context's handle as it was and all other handles dangling, so its id is compared first.
  class Switch {
   public:
    explicit Switch(const Context& context) : context_(context) {
      context.driver.refuse_child();
      if (likely_current != &context || !context.has_own_id(nullptr)) enter();
    }
    Switch(const Switch&) = delete;
    Switch& operator=(const Switch&) = delete;
    ~Switch() {
      if (must_restore_) restore();
    }

   private:
    /// If it is right, one call shows that the context is current and has not been reset.
    static inline thread_local const Context* likely_current = nullptr;

    void enter() {
      context_.refuse_if_reset();
      context_.check(context_.driver.cuCtxGetCurrent(&previous_), "finding the current context");
      if (previous_ != context_.handle) {
        context_.check(context_.driver.cuCtxSetCurrent(context_.handle), "making the GPU's context current");
        // A thread without a context would get GPU 0 from the runtime API too, so that one may stay, and save calls.
        must_restore_ = previous_ != nullptr || context_.ordinal != 0;
      }
      previous_likely_ = std::exchange(likely_current, &context_);
    }

    void restore() const {
      likely_current = previous_likely_;
      context_.backend_.quietly(
          [&] { context_.check(context_.driver.cuCtxSetCurrent(previous_), "restoring the thread's context"); });
    }

    const Context& context_;
    const Context* previous_likely_ = nullptr;
    CUcontext previous_ = nullptr;
    bool must_restore_ = false;
  };

  /// While other code captures in the global mode, even on another thread, an allocation or a wait would fail and spoil
  /// its graph. No graph depends on cube's, so the thread's mode is relaxed for them.
  class Relaxed {
   public:
    explicit Relaxed(const Context& context) : context_(context), is_needed_(context.backend_.is_shared) {
      if (is_needed_) exchange();
    }
    Relaxed(const Relaxed&) = delete;
    Relaxed& operator=(const Relaxed&) = delete;
    ~Relaxed() {
      if (is_needed_) context_.backend_.quietly([&] { exchange(); });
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
  /// Makes the context current on this thread for a while. The program's own CUDA calls find it as they left it.
  class CurrentInSameMode {
   public:
    explicit CurrentInSameMode(const Context& context) : visit_(context), switch_(context.if_open()) {}

   private:
    Visit visit_;
    Switch switch_;
  };

  /// The same for calls that a capture mode may forbid, which are all but those that only queue work.
  class Current {
   public:
    explicit Current(const Context& context) : current_(context), relaxed_(context) {}

   private:
    CurrentInSameMode current_;
    Relaxed relaxed_;
  };

  /// The same for a launch. That is under the device's lock, as `close` is, and so saves the time of a visit.
  class CurrentUnderLock : Switch {
   public:
    explicit CurrentUnderLock(const Context& context) : Switch(context.if_open()) {}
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
      refuse(result, "identifying the context");
    }
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { close(); }

  void check(CUresult result, const char* doing) const {
    if (result != CUDA_SUCCESS) refuse(result, doing);
  }

  /// For a call that has had no effect if memory ran out, so that it can be made again.
  void check_room(CUresult result, const char* doing) const {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<OutOfMemory>({"there was no room for ", doing});
    check(result, doing);
  }

  int attribute(CUdevice_attribute which) const {
    driver.refuse_child();
    int value = 0;
    check(driver.cuDeviceGetAttribute(&value, which, device_), "describing the GPU");
    return value;
  }

  std::string model() const {
    driver.refuse_child();
    char name[256] = {};
    check(driver.cuDeviceGetName(name, sizeof name - 1, device_), "naming the GPU");
    return name;
  }

  /// A static Kernel, Stream or Graph outlives the driver, so what they hold is given back by `close`.
  void* own(Kind kind, void* object) {
    const std::lock_guard lock(mutex_);
    owned_.push_back({kind, object});
    return object;
  }

  void give_back(void* object) noexcept {
    if (backend_.is_forked()) return;
    Owned found{};
    {
      const std::lock_guard lock(mutex_);
      for (std::size_t i = owned_.size(); found.object == nullptr && i-- > 0;) {
        if (owned_[i].object != object) continue;
        found = owned_[i];
        owned_.erase(owned_.begin() + i);
      }
    }
    if (found.object != nullptr) give_back(found.kind, found.object);
  }

  /// For what `own` was not told of.
  void give_back(Kind kind, void* object) noexcept {
    const Visit visit(*this);
    if (!is_closed_) backend_.quietly([&] { destroy({kind, object}); });
  }

  /// While anything holds the context, `close` leaves it and all that is in it to the end of the process. Destroying it
  /// would unmap pinned memory, and no other thread may be in a call meanwhile.
  void hold() const { ++holders_; }
  void let_go() const { --holders_; }

  void close() noexcept {
    const std::lock_guard lock(mutex_);
    if (is_closed_.exchange(true)) return;
    if (holders_ == 0) {
      for (; !owned_.empty(); owned_.pop_back()) {
        const Owned& last = owned_.back();
        if (last.kind == Kind::stream) backend_.quietly([&] { wait_for(last.object); });
        backend_.quietly([&] { destroy(last); });
      }
      release();
    }
    backend_.is_broken = true;
  }

  void sync(void* stream) const {
    const Visit visit(*this);
    if_open().wait_for(stream);
  }

  /// Pinned memory stays readable after a fault and during exit, but is gone after a reset and in a forked child.
  void check_usable() const {
    driver.refuse_child();
    const Visit visit(*this);
    if (is_closed_ && !backend_.is_reset) return;
    refuse_if_reset();
  }

  /// After a reset: does `work` in the primary context that has taken this one's place.
  void in_successor(FunctionRef<void()> work) const {
    struct Visitor {
      const Context& context;
      CUcontext previous = nullptr, successor = nullptr;
      ~Visitor() {
        if (successor == nullptr) return;
        context.driver.cuCtxSetCurrent(previous);
        context.release();
      }
    } visitor{*this};
    check(driver.cuCtxGetCurrent(&visitor.previous), "finding the current context");
    check(driver.cuDevicePrimaryCtxRetain(&visitor.successor, device_), "retaining the primary context");
    check(driver.cuCtxSetCurrent(visitor.successor), "making the GPU's context current");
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
    if (is_closed_) refuse_closed();
    return *this;
  }
  [[noreturn, gnu::cold]] static void refuse_closed() {
    fail<DeviceError>(
        {"the GPU cannot be used any more, as the process is exiting. Finish with it before main returns"});
  }

  /// Null stands for the thread's current context.
  [[gnu::always_inline]] bool has_own_id(CUcontext context) const {
    unsigned long long id = 0;
    const CUresult result = driver.cuCtxGetId(context, &id);
    if (result == CUDA_SUCCESS) return id == id_;
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT) return false;
    refuse(result, "identifying the context");
  }

  void refuse_if_reset() const {
    if (!backend_.is_reset && has_own_id(handle)) return;
    backend_.is_reset = backend_.is_broken = true;
    fail<DeviceError>({"cuda:", ordinal,
                       " has been reset (cudaDeviceReset), which destroyed cube's streams, kernels and pinned memory. "
                       "cube cannot use it again in this process, so reset it only after cube's last use"});
  }

  /// It is safe after a reset too.
  void release() const noexcept {
    backend_.quietly([&] { check(driver.cuDevicePrimaryCtxRelease(device_), "releasing the primary context"); });
  }

  void wait_for(void* stream) const {
    const Switch current(*this);
    const Relaxed relaxed(*this);
    check(driver.cuStreamSynchronize(static_cast<CUstream>(stream)), "waiting for the GPU");
  }

  void destroy(const Owned& owned) const {
    const Switch current(*this);
    const Relaxed relaxed(*this);
    void* const object = owned.object;
    switch (owned.kind) {
      case Kind::stream: return check(driver.cuStreamDestroy(static_cast<CUstream>(object)), "destroying a stream");
      case Kind::event: return check(driver.cuEventDestroy(static_cast<CUevent>(object)), "destroying an event");
      case Kind::module: return check(driver.cuModuleUnload(static_cast<CUmodule>(object)), "unloading a kernel");
      case Kind::graph: return check(driver.cuGraphExecDestroy(static_cast<CUgraphExec>(object)), "destroying a graph");
      case Kind::pool: return check(driver.cuMemPoolDestroy(static_cast<CUmemoryPool>(object)), "destroying the pool");
      case Kind::pinned: return check(driver.cuMemFreeHost(object), "freeing pinned memory");
      case Kind::registered: return check(driver.cuMemHostUnregister(object), "unpinning memory");
    }
  }

  /// The errors that cuda.h says leave the process unable to use the context again.
  static bool is_fault(CUresult result) {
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

  /// A kernel's fault shows in whichever call comes next, so the error names the kernels that may be behind it.
  [[noreturn, gnu::cold]] void refuse(CUresult result, const char* doing) const {
    std::string message =
        text({"the CUDA driver failed on cuda:", ordinal, " while ", doing, ": ", driver.describe(result)});
    if (const std::string suspects = backend_.programs.unfinished(); !suspects.empty())
      append(message, {". The kernels that were not known to have ended are ", suspects});
    if (is_fault(result)) {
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
  mutable std::atomic<u64> holders_ = 0;
  Mutex mutex_;
  std::vector<Owned> owned_;
};

}  // namespace cube::detail::cuda

#endif
