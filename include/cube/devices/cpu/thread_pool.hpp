// The worker threads that run a launch's cubes.
#pragma once

#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cube/core/types.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/function_ref.hpp>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace cube::detail::cpu {

/// Waits for a condition on sequentially consistent atomics. Waking a sleeping thread takes longer than a small launch,
/// so a waiter first spins for some hundred microseconds. While none sleeps, `notify_all` takes no lock.
class SpinThenSleep {
 public:
  template <class Condition>
  void wait(const Condition& holds) {
    constexpr int yields = 300, polls_per_yield = 32;
    for (int poll = 1; poll <= yields * polls_per_yield; ++poll) {
      if (holds()) return;
      poll % polls_per_yield == 0 ? std::this_thread::yield() : pause();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, holds);
    --sleepers_;
  }

  void notify_all() {
    if (sleepers_ == 0) return;
    // A waiter that has tested its condition holds the mutex until it sleeps, and so cannot miss the notification.
    mutex_.lock();
    mutex_.unlock();
    wake_.notify_all();
  }

 private:
  static void pause() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

  std::atomic<u32> sleepers_ = 0;
  std::mutex mutex_;  // No forked child takes it, so it need not be a `Mutex`.
  std::condition_variable wake_;
};

/// The workers start when they are first needed, and sleep when no job has come for a while. Until then, handing out a
/// job takes no lock and no system call, so a series of small launches costs little more than on one thread. Only one
/// thread at a time may use the pool.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  /// Calls `job(0)` on this thread. Up to `threads - 1` workers that wake before that returns each call `job(k)`, with
  /// a `k` of their own.
  void run(u32 threads, FunctionRef<void(u32)> job) {
    if (threads <= 1 || is_stopped_) return job(0);
    start_workers(threads - 1);
    Workers& workers = *workers_;
    workers.job = &job;
    workers.caller_core = sched_getcpu();
    workers.state = threads - 1;
    workers.has_job.notify_all();
    job(0);
    const u32 busy = workers.state.fetch_and(~free_slots) & ~free_slots;
    if (busy != 0) workers.all_idle.wait([&] { return workers.state == 0; });
  }

  /// Joins the workers. Later jobs run on the caller alone.
  void stop() {
    is_stopped_ = true;
    if (!has_own_workers()) return;
    workers_->state = stopping;
    workers_->has_job.notify_all();
    for (std::thread& thread : workers_->threads) thread.join();
    delete std::exchange(workers_, nullptr);
  }

 private:
  /// The fields of `Workers::state`: the number of workers that may still join the job, and above it the number in it.
  static constexpr u32 free_slots = 0x7fff, one_busy = 0x8000, stopping = 0x80000000;

  /// A forked child has none of its parent's threads, and their locks may be taken. So it never uses or destroys the
  /// parent's `Workers`, and makes its own.
  struct Workers {
    alignas(64) std::atomic<u32> state = 0;
    int caller_core = -1;
    const FunctionRef<void(u32)>* job = nullptr;
    alignas(64) SpinThenSleep has_job, all_idle;
    u32 generation = Forks::generation();
    Workers* of_parent = nullptr;  ///< only to keep them reachable for leak checkers
    std::vector<std::thread> threads;
  };

  bool has_own_workers() const { return workers_ != nullptr && workers_->generation == Forks::generation(); }

  void start_workers(u32 count) {
    if (!has_own_workers()) {
      Workers* const of_parent = std::exchange(workers_, new Workers);
      workers_->of_parent = of_parent;
    }
    if (workers_->threads.size() >= count) return;
    // A thread inherits its creator's signal mask. Workers block the program's signals, which are for its own threads,
    // but not those that a fault or a profiler sends to the running thread.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, signal);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      while (workers_->threads.size() < count) workers_->threads.emplace_back(work, workers_);
    } catch (const std::exception&) {
      // The system has no more threads to give, and the job runs on those that there are.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  /// In a virtual machine, Linux may wake a thread on the core of the one that woke it, and leave it there for long.
  static void migrate_from(int core) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
  }

  static void work(Workers* workers) {
    for (;;) {
      u32 state = 0;
      workers->has_job.wait([&] {
        state = workers->state;
        return (state & (free_slots | stopping)) != 0;
      });
      if (state == stopping) return;
      if (!workers->state.compare_exchange_strong(state, state - 1 + one_busy)) continue;
      if (workers->caller_core >= 0 && workers->caller_core == sched_getcpu()) migrate_from(workers->caller_core);
      (*workers->job)(state & free_slots);
      if ((workers->state -= one_busy) == 0) workers->all_idle.notify_all();
    }
  }

  Workers* workers_ = nullptr;
  bool is_stopped_ = false;
};

}  // namespace cube::detail::cpu
