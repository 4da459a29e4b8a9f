// Locks that throw in a forked child instead of deadlocking.
//
// A child has only the thread that forked. What another thread was changing stays half changed, and its lock stays
// held. So the child can use whatever was unlocked, and gets an error for the rest. A fork never makes the parent wait.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cube/core/error.hpp>
#include <cube/core/types.hpp>
#include <mutex>
#include <new>

namespace cube::detail {

/// Counts forks. It has default visibility, so that shared libraries with hidden symbols share the count.
class [[gnu::visibility("default")]] Forks {
 public:
  /// It is one more in a child than in its parent. Comparing process ids instead would cost each launch a system call.
  [[gnu::always_inline]] static u32 generation() { return generation_; }

  /// Held while a child finds out whether a lock was taken at the fork.
  static inline std::mutex probing;

 private:
  static void begin_child() {
    ++generation_;
    new (&probing) std::mutex;
  }

  static inline u32 generation_ = 0;
  static inline const int registered_ = pthread_atfork(nullptr, nullptr, begin_child);
};

inline constexpr const char* busy_at_fork_message =
    "this forked child cannot use what another thread of its parent was using during the fork. Fork while no other "
    "thread is in a call of cube, or exec";
inline constexpr const char* gpu_after_fork_message =
    "a forked child cannot use CUDA or Vulkan once its parent has started it, nor the parent's pinned memory. Fork "
    "before that, exec, or open the cpu device";

template <class Inner>
class BasicMutex {
 public:
  /// `message` is the error that a child gets instead of a deadlock.
  constexpr explicit BasicMutex(const char* message = busy_at_fork_message) : message_(message) {}

  void lock() {
    if (is_abandoned()) fail<DeviceError>({message_});
    inner_.lock();
  }
  void unlock() { inner_.unlock(); }

  /// Whether it was held when this process was forked. A destructor must ask first, and if so do nothing.
  bool is_abandoned() { return generation_.load(std::memory_order_relaxed) != Forks::generation() && !adopt(); }

 private:
  /// No thread of this process can have taken it yet, so whoever holds it did so before the fork.
  [[gnu::cold]] bool adopt() {
    const std::lock_guard lock(Forks::probing);
    if (generation_ == Forks::generation()) return true;
    if (!inner_.try_lock()) return false;
    inner_.unlock();
    generation_ = Forks::generation();
    return true;
  }

  Inner inner_;
  std::atomic<u32> generation_ = 0;  // of the latest process that is known to be able to take it
  const char* message_;
};

/// Every lock that outlives a call is one of these two.
using Mutex = BasicMutex<std::mutex>;
using RecursiveMutex = BasicMutex<std::recursive_mutex>;

/// Gives the same protection around locks that are not cube's: those of the loader, of NVRTC, and of a static that is
/// being initialized. It excludes no thread, and only counts those that are inside.
class ForeignLock {
 public:
  void lock() {
    for (u64 state = state_;;) {
      if (is_abandoned(state)) fail<DeviceError>({busy_at_fork_message});
      if (state_.compare_exchange_weak(state, (u64{Forks::generation()} << 32) + static_cast<u32>(state) + 1)) return;
    }
  }
  void unlock() { --state_; }
  bool is_abandoned() const { return is_abandoned(state_); }

 private:
  static bool is_abandoned(u64 state) { return static_cast<u32>(state) != 0 && state >> 32 != Forks::generation(); }

  std::atomic<u64> state_ = 0;  // the generation in the high half, and its threads inside in the low half
};

/// Taken around dlopen and dlclose.
inline ForeignLock loader_lock;

}  // namespace cube::detail
