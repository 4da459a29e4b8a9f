// Runs queued operations when something waits for them, newest dependency first.
#include "scheduler.hpp"

#include <algorithm>
#include <condition_variable>
#include <list>

#include "../core/log.hpp"

namespace simgpu::driver {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t queue_depth = 1 << 16;  // a real launch queue blocks when full, too
constexpr auto host_function_delay = 500ms;
constexpr auto poll_timeout = 20ms;

struct Deadline {
  Clock::time_point due;
  OperationPtr operation;
};

auto& host_function_returned = never_destroyed<std::condition_variable_any>();
auto& releases = never_destroyed<std::map<std::uint64_t, OperationPtr>>();  // unfinished, by time
auto& releases_to_retry = never_destroyed<std::vector<OperationPtr>>();
auto& host_functions = never_destroyed<std::list<Deadline>>();

bool runs_on_host(const Action& action) {
  return action.kind == Action::Kind::host_function || action.kind == Action::Kind::callback;
}

void complete(Operation& operation) {
  operation.state = Operation::State::done;
  operation.finished = Clock::now();
  operation.action = {};
  --outstanding.operations;
  releases.erase(operation.time);
  std::ranges::move(std::exchange(operation.waiting_releases, {}), std::back_inserter(releases_to_retry));
}

void start_on_host(const OperationPtr& operation) {
  std::thread([operation, status = operation->context->fault] {
    in_host_function = true;
    status_for_callback = status;
    operation->action.run();
    const std::lock_guard lock(driver_mutex);
    complete(*operation);
    host_function_returned.notify_all();
  }).detach();
  operation->state = Operation::State::running;
}

void run_on_device(Operation& operation) {
  running_operation = &operation;
  try {
    operation.action.run();
  } catch (const Refusal& fault) {
    report("device", fault);
    operation.context->fault = fault.code;
    if (fault.code != CUDA_ERROR_ASSERT) operation.context->device->fatal = fault.code;
  }
  running_operation = nullptr;
}

void start(const OperationPtr& operation) {
  const Action& action = operation->action;
  const bool survives_fault = action.kind == Action::Kind::bookkeeping || action.kind == Action::Kind::callback;
  if (action.run && (survives_fault || operation->context->fault == CUDA_SUCCESS)) {
    if (runs_on_host(action)) return start_on_host(operation);
    run_on_device(*operation);
  }
  complete(*operation);
}

// The most recently submitted thing the operation still waits for; null if it can start.
OperationPtr blocker(Operation& operation) {
  while (!operation.after.empty() && operation.after.back()->done()) operation.after.pop_back();
  return operation.after.empty() ? nullptr : operation.after.back();
}

void retry_releases() {
  while (!releases_to_retry.empty()) {
    const OperationPtr release = std::move(releases_to_retry.back());
    releases_to_retry.pop_back();
    if (const OperationPtr first = blocker(*release))
      first->waiting_releases.push_back(release);
    else if (!release->done())
      start(release);
  }
}

enum class Wait { unlimited, brief };

// Newer dependencies go first, so that a consumer overtakes a producer it forgot to wait for.
bool advance(OperationPtr goal, Wait wait) {
  for (std::vector path{std::move(goal)}; !path.empty();) {
    const OperationPtr operation = path.back();
    const auto done = [&] { return operation->done(); };
    if (done()) {
      path.pop_back();
      retry_releases();
    } else if (OperationPtr first = blocker(*operation)) {
      path.push_back(std::move(first));
    } else if (operation->state == Operation::State::queued) {
      start(operation);
    } else if (wait == Wait::unlimited) {
      host_function_returned.wait(driver_mutex, done);
    } else if (!host_function_returned.wait_for(driver_mutex, poll_timeout, done)) {
      return false;
    }
  }
  return true;
}

// A program may wait for a host function's signal without another driver call, so these cannot stay queued forever.
[[noreturn]] void run_overdue_host_functions() {
  for (;; std::this_thread::sleep_for(host_function_delay / 10)) {
    const std::lock_guard lock(driver_mutex);
    host_functions.remove_if([](const Deadline& item) { return item.operation->done(); });
    for (const Deadline& item : host_functions)
      if (driver_is_running() && item.due <= Clock::now()) advance(item.operation, Wait::brief);
  }
}

void set_deadline(const OperationPtr& operation) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(run_overdue_host_functions).detach(); });
  host_functions.push_back({Clock::now() + host_function_delay, operation});
}

}  // namespace

OperationPtr schedule(Context& context, Action action, std::vector<OperationPtr> after) {
  std::erase_if(after, [](const OperationPtr& other) { return !other || other->done(); });
  std::ranges::sort(after, {}, [](const OperationPtr& other) { return other->time; });
  auto operation = std::make_shared<Operation>();
  operation->time = ++submission_clock;
  operation->context = &context;
  operation->action = std::move(action);
  operation->after = std::move(after);
  ++outstanding.operations;
  if (runs_on_host(operation->action)) set_deadline(operation);

  auto& queue = context.queue;
  while (!queue.empty() && queue.front()->done()) queue.pop_front();
  if (queue.size() >= queue_depth && !blocker(*queue.front()) && queue.front()->state == Operation::State::queued)
    start(queue.front());
  queue.push_back(operation);
  return operation;
}

void finish(OperationPtr operation) {
  if (operation) advance(std::move(operation), Wait::unlimited);
}

void finish_all(Context& context) {
  for (const OperationPtr& operation : std::vector(context.queue.rbegin(), context.queue.rend()))
    advance(operation, Wait::unlimited);
  std::erase_if(context.queue, [](const OperationPtr& operation) { return operation->done(); });
}

bool poll(const OperationPtr& operation) {
  if (!operation || operation->done()) return true;
  return std::exchange(operation->polled, true) && advance(operation, Wait::brief);
}

void run_eagerly(OperationPtr release) {
  releases[release->time] = release;
  releases_to_retry.push_back(std::move(release));
  retry_releases();
}

void finish_releases() {
  while (!releases.empty()) finish(releases.begin()->second);
}

}  // namespace simgpu::driver
