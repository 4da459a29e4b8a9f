// Gathers the work of all streams into batches, and submits those to one queue in order.
//
// A submission costs many times what a launch does. So a batch stays open until the host waits, until it is full, or
// until a thread of the queue finds that it has been open for a moment. Batches are numbered from 1, and a timeline
// semaphore counts those that have finished.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cube/devices/vulkan/commands.hpp>
#include <cube/support/quiet_thread.hpp>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace cube::detail::vulkan {

/// Any thread may call it.
class Queue {
 public:
  explicit Queue(const Gpu& gpu) : gpu_(gpu), timeline_(make_timeline(gpu)) {
    gpu.GetDeviceQueue(gpu.handle, gpu.adapter.queue_family, 0, &queue_);
    submitter_ = start_quiet_thread([this] { submit_in_background(); });
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { stop(); }

  /// Calls `write` with the open batch's commands, and returns the batch's number.
  template <class Write>
  u64 record(const Write& write) {
    const std::unique_lock lock = acquire();
    if (open_ == nullptr) open();
    write(*open_);
    const u64 number = submitted_ + 1;
    if (open_->is_full()) submit();
    return number;
  }

  /// The batch that holds the last work so far.
  u64 latest() {
    const std::unique_lock lock = acquire();
    return latest_batch();
  }

  bool is_done(u64 batch) {
    const std::unique_lock lock = acquire();
    if (batch > submitted_) submit();
    collect();
    return batch <= finished_;
  }

  void wait(u64 batch) {
    if (is_done(batch)) return;
    wait_for_timeline(batch);
    const std::unique_lock lock = acquire();
    collect(batch);
  }

  /// Waits for all work, and calls `action` before any more can begin.
  void while_idle(FunctionRef<void()> action) {
    const std::unique_lock lock = acquire();
    if (open_ != nullptr) submit();
    wait_for_timeline(submitted_);
    collect(submitted_);
    action();
  }

  /// Keeps an object until the work so far has finished.
  void retire(std::shared_ptr<const void> object) {
    const std::lock_guard lock(mutex_);
    if (latest_batch() > finished_) retired_.emplace_back(latest_batch(), std::move(object));
  }

  /// Ends the thread, and waits for what has been submitted.
  void stop() noexcept {
    if (!submitter_.joinable()) return;
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    wakes_submitter_.notify_one();
    submitter_.join();
    gpu_.backend.try_cleanup([&] { wait_for_timeline(submitted_); });
  }

 private:
  static constexpr u32 max_batches = 64;
  static constexpr std::chrono::microseconds max_delay{200};

  static Owned<VkSemaphore> make_timeline(const Gpu& gpu) {
    auto type = structure<VkSemaphoreTypeCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO);
    type.semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE;
    return {gpu, gpu.CreateSemaphore, gpu.DestroySemaphore,
            structure<VkSemaphoreCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type), "creating a semaphore"};
  }

  std::unique_lock<std::mutex> acquire() {
    gpu_.check_alive();
    std::unique_lock lock(mutex_);
    if (error_ != nullptr) std::rethrow_exception(error_);
    return lock;
  }

  void wait_for_timeline(u64 batch) const {
    const VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &timeline_.handle, &batch};
    gpu_.check(gpu_.WaitSemaphores(gpu_.handle, &info, ~u64{0}), "waiting for the GPU");
  }

  // The rest is called under the lock.

  u64 latest_batch() const { return submitted_ + (open_ != nullptr ? 1 : 0); }

  /// A host that is far ahead waits here.
  void open() {
    if (running_.size() >= max_batches) {
      wait_for_timeline(finished_ + 1);
      collect(finished_ + 1);
    }
    if (spare_.empty()) collect();
    if (spare_.empty()) spare_.push_back(std::make_unique<Commands>(gpu_, VK_COMMAND_BUFFER_LEVEL_PRIMARY));
    spare_.back()->begin();
    open_ = std::move(spare_.back());
    spare_.pop_back();
    if (is_submitter_idle_) wakes_submitter_.notify_one();
  }

  /// If `step` fails, work that was promised is gone, and so every later call fails too.
  void or_break_down(FunctionRef<void()> step) {
    try {
      step();
    } catch (const Error& error) {
      error_ = std::make_exception_ptr(DeviceError(error.what()));
      std::rethrow_exception(error_);
    }
  }

  void submit() {
    const u64 number = submitted_ + 1;
    VkTimelineSemaphoreSubmitInfo signal{
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &number};
    const VkSubmitInfo info{
        VK_STRUCTURE_TYPE_SUBMIT_INFO, &signal, 0, nullptr, nullptr, 1, &open_->handle, 1, &timeline_.handle};
    or_break_down([&] {
      open_->end();
      gpu_.check(gpu_.QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submitting work");
    });
    running_.push_back(std::move(open_));
    submitted_ = number;
  }

  /// A lost device may answer both a wait and this query with success. Then only an impossible count shows the loss.
  void collect(u64 awaited = 0) {
    if (finished_ == submitted_) return;
    u64 count = 0;
    or_break_down([&] {
      gpu_.check(gpu_.GetSemaphoreCounterValue(gpu_.handle, timeline_.handle, &count), "waiting for the GPU");
      if (count < awaited || count > submitted_) gpu_.check(VK_ERROR_DEVICE_LOST, "waiting for the GPU");
    });
    for (; finished_ < count; ++finished_) {
      spare_.push_back(std::move(running_.front()));
      running_.pop_front();
    }
    while (!retired_.empty() && retired_.front().first <= finished_) retired_.pop_front();
  }

  void submit_in_background() {
    std::unique_lock lock(mutex_);
    while (error_ == nullptr) {
      is_submitter_idle_ = true;
      wakes_submitter_.wait(lock, [&] { return is_stopping_ || open_ != nullptr; });
      is_submitter_idle_ = false;
      const u64 before = submitted_;
      if (wakes_submitter_.wait_for(lock, max_delay, [&] { return is_stopping_; })) return;
      try {
        if (submitted_ == before && error_ == nullptr) submit();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call throws it
      }
    }
  }

  const Gpu& gpu_;
  VkQueue queue_ = nullptr;
  Owned<VkSemaphore> timeline_;

  std::mutex mutex_;  // A forked child never gets as far as this.
  std::condition_variable wakes_submitter_;
  std::unique_ptr<Commands> open_;
  std::deque<std::unique_ptr<Commands>> running_;
  std::vector<std::unique_ptr<Commands>> spare_;
  std::deque<std::pair<u64, std::shared_ptr<const void>>> retired_;
  u64 submitted_ = 0, finished_ = 0;
  std::exception_ptr error_;
  bool is_stopping_ = false, is_submitter_idle_ = false;
  std::thread submitter_;
};

}  // namespace cube::detail::vulkan
