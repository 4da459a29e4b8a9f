// Queued work as a dependency graph that runs as late, and as far out of order, as its edges allow.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "../core/context.hpp"

namespace simgpu::driver {

struct Action {
  enum class Kind {
    bookkeeping,    // runs even after a fault
    kernel,         // a Refusal that it throws becomes the context's sticky error
    transfer,       // a copy or a fill; likewise
    host_function,  // runs on a thread of its own, without the lock
    callback,       // the same, but runs even after a fault
  };
  Kind kind = Kind::bookkeeping;
  std::function<void()> run = nullptr;
};

using OperationPtr = std::shared_ptr<Operation>;

struct Operation {
  enum class State { queued, running, done };
  std::uint64_t time = 0;  // see submission_clock
  Context* context = nullptr;
  Action action;
  std::vector<OperationPtr> after;
  std::vector<OperationPtr> waiting_releases;  // releases that wait for this one
  State state = State::queued;
  bool polled = false;
  std::chrono::steady_clock::time_point finished;

  bool done() const { return state == State::done; }
};

// Counts submissions, which orders them against frees and unloads however late they run.
inline std::uint64_t submission_clock = 0;
inline const Operation* running_operation = nullptr;
inline thread_local CUresult status_for_callback = CUDA_SUCCESS;

// Null entries of `after` are ignored.
OperationPtr schedule(Context& context, Action action, std::vector<OperationPtr> after);

// Runs the operation and what it depends on, and nothing else.
void finish(OperationPtr operation);
void finish_all(Context& context);

// The first poll of unfinished work says "not yet"; the next one runs it.
bool poll(const OperationPtr& operation);

// Releases are the exception to laziness: they run as soon as what they wait for is done.
void run_eagerly(OperationPtr release);
void finish_releases();

}  // namespace simgpu::driver
