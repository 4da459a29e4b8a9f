// The threads that share out a launch's cubes.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cube/core/function_ref.hpp>
#include <cube/core/seq.hpp>
#include <cube/core/types.hpp>

namespace cube::detail::cpu {

/// Its threads start when they are first needed, and sleep between jobs. One thread at a time may use it.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { stop(); }

  /// Calls `job(0)` here, and `job(k)` on each of up to `threads - 1` others that wakes before that has returned.
  void run(u32 threads, FunctionRef<u32> job) {
    if (threads > 1 && !is_stopped_) hire(threads - 1);
    if (threads <= 1 || is_stopped_) return job(0);
    Crew& crew = *crew_;
    pthread_mutex_lock(&crew.mutex);
    crew.job = &job, crew.core = sched_getcpu(), crew.places = threads - 1;
    pthread_mutex_unlock(&crew.mutex);
    pthread_cond_broadcast(&crew.has_work);
    job(0);
    pthread_mutex_lock(&crew.mutex);
    crew.places = 0;
    crew.await(crew.is_idle, [](const Crew& own) { return own.busy == 0; });
    pthread_mutex_unlock(&crew.mutex);
  }

  /// Later jobs run on the caller alone.
  void stop() {
    is_stopped_ = true;
    if (crew_ == nullptr || crew_->process != getpid()) return;
    pthread_mutex_lock(&crew_->mutex);
    crew_->is_dismissed = true;
    pthread_mutex_unlock(&crew_->mutex);
    pthread_cond_broadcast(&crew_->has_work);
    for (const pthread_t thread : crew_->threads) pthread_join(thread, nullptr);
    delete std::exchange(crew_, nullptr);
  }

 private:
  struct Crew {
    pid_t process = getpid();
    Crew* inherited = nullptr;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, is_idle = PTHREAD_COND_INITIALIZER;
    Seq<pthread_t> threads;
    const FunctionRef<u32>* job = nullptr;
    int core = -1;  ///< on which the job's caller runs
    std::atomic<u32> places = 0, busy = 0;
    std::atomic<bool> is_dismissed = false;

    /// With the mutex held. Waking takes longer than a small launch, so it first stays up for about as long as that.
    void await(pthread_cond_t& signal, bool (*holds)(const Crew&)) {
      constexpr int patience = 300;
      if (holds(*this)) return;
      pthread_mutex_unlock(&mutex);
      for (int round = 0; round < patience && !holds(*this); ++round) sched_yield();
      pthread_mutex_lock(&mutex);
      while (!holds(*this)) pthread_cond_wait(&signal, &mutex);
    }
  };

  /// A forked child has none of its parent's threads, and their locks may be taken, so it starts afresh. A thread that
  /// cannot be made is done without.
  void hire(u32 count) {
    if (crew_ == nullptr || crew_->process != getpid()) {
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
    pthread_mutex_lock(&crew.mutex);
    for (;;) {
      crew.await(crew.has_work, [](const Crew& own) { return own.places != 0 || own.is_dismissed; });
      if (crew.is_dismissed) break;
      const u32 place = crew.places--;
      const int core = crew.core;
      ++crew.busy;
      pthread_mutex_unlock(&crew.mutex);
      if (core >= 0 && core == sched_getcpu()) leave(core);
      (*crew.job)(place);
      pthread_mutex_lock(&crew.mutex);
      if (--crew.busy == 0) pthread_cond_signal(&crew.is_idle);
    }
    pthread_mutex_unlock(&crew.mutex);
    return nullptr;
  }

  Crew* crew_ = nullptr;
  bool is_stopped_ = false;
};

}  // namespace cube::detail::cpu
