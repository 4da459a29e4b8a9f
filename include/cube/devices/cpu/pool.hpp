// The threads that share out a launch's cubes.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <csignal>
#include <cube/core/types.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::cpu {

/// Its threads start when they are first needed, and sleep when no job has come for a while. Until then, handing out a
/// job takes no lock and no system call, so a run of small launches costs little more than on one thread. One thread at
/// a time may use it.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { stop(); }

  /// Calls `job(0)` here, and `job(k)` on each of up to `threads - 1` others that wakes before that has returned.
  void run(u32 threads, FunctionRef<void(u32)> job) {
    if (threads > 1 && !is_stopped_) hire(threads - 1);
    if (threads <= 1 || is_stopped_) return job(0);
    Crew& crew = *crew_;
    crew.job = &job, crew.core = sched_getcpu();
    crew.state = threads - 1;
    crew.has_work.notify();
    job(0);
    if ((crew.state.fetch_and(~places_mask) & ~places_mask) != 0) crew.is_idle.await([&] { return crew.state == 0; });
  }

  /// Later jobs run on the caller alone.
  void stop() {
    is_stopped_ = true;
    if (crew_ == nullptr || crew_->generation != Forks::generation()) return;
    crew_->state = dismissed;
    crew_->has_work.notify();
    for (const pthread_t thread : crew_->threads) pthread_join(thread, nullptr);
    delete std::exchange(crew_, nullptr);
  }

 private:
  /// A crew's state holds the places that the job still has for threads, and above those the threads that are in it.
  static constexpr u32 places_mask = 0x7fff, one_busy = 0x8000, dismissed = 0x80000000;

  /// Waits for a condition on sequentially consistent atomics.
  class Signal {
   public:
    /// Waking a thread takes longer than a small launch, so it first stays up for some hundred microseconds.
    template <class Condition>
    void await(const Condition& holds) {
      constexpr int rounds = 300, polls_in_round = 32;
      for (int poll = 1; poll <= rounds * polls_in_round; ++poll) {
        if (holds()) return;
        poll % polls_in_round == 0 ? static_cast<void>(sched_yield()) : relax();
      }
      pthread_mutex_lock(&mutex_);
      for (++sleepers_; !holds();) pthread_cond_wait(&wake_, &mutex_);
      --sleepers_;
      pthread_mutex_unlock(&mutex_);
    }

    void notify() {
      if (sleepers_ == 0) return;
      pthread_mutex_lock(&mutex_);
      pthread_mutex_unlock(&mutex_);
      pthread_cond_broadcast(&wake_);
    }

   private:
    static void relax() {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }

    std::atomic<u32> sleepers_ = 0;
    pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t wake_ = PTHREAD_COND_INITIALIZER;
  };

  struct Crew {
    alignas(64) std::atomic<u32> state = 0;
    int core = -1;  ///< on which the job's caller runs
    const FunctionRef<void(u32)>* job = nullptr;
    alignas(64) Signal has_work, is_idle;
    u32 generation = Forks::generation();
    Crew* inherited = nullptr;
    std::vector<pthread_t> threads;
  };

  /// A forked child has none of its parent's threads, and their locks may be taken, so it starts afresh. A thread that
  /// cannot be made is done without.
  void hire(u32 count) {
    if (crew_ == nullptr || crew_->generation != Forks::generation()) {
      Crew* const inherited = std::exchange(crew_, new Crew);
      crew_->inherited = inherited;
    }
    if (crew_->threads.size() >= count) return;
    crew_->threads.reserve(count);
    // The program's signals are for its own threads. A fault is for the one that makes it.
    sigset_t all, before;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread{}; crew_->threads.size() < count && pthread_create(&thread, nullptr, work, crew_) == 0;)
      crew_->threads.push_back(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  /// In a virtual machine, Linux may wake a thread on the core of the one that woke it, and leave it there for long.
  static void leave(int core) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
  }

  static void* work(void* given) {
    Crew& crew = *static_cast<Crew*>(given);
    for (;;) {
      u32 state = 0;
      crew.has_work.await([&] { return ((state = crew.state) & (places_mask | dismissed)) != 0; });
      if (state == dismissed) return nullptr;
      if (!crew.state.compare_exchange_strong(state, state - 1 + one_busy)) continue;
      if (crew.core >= 0 && crew.core == sched_getcpu()) leave(crew.core);
      (*crew.job)(state & places_mask);
      if ((crew.state -= one_busy) == 0) crew.is_idle.notify();
    }
  }

  Crew* crew_ = nullptr;
  bool is_stopped_ = false;
};

}  // namespace cube::detail::cpu
