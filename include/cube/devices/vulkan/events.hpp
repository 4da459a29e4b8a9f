// Events, which are numbers of batches, and the timestamps of those that are timed.
#pragma once

#include <cube/devices/vulkan/queue.hpp>
#include <mutex>
#include <vector>

namespace cube::detail::vulkan {

struct Event {
  VkQueryPool pool = VK_NULL_HANDLE;  ///< only if it is timed
  u32 query = 0;
  std::atomic<u64> batch = 0;
};

/// Any thread may call it. Its query pools last as long as the process.
class Events {
 public:
  Events(const Gpu& gpu, Queue& queue) : gpu_(gpu), queue_(queue) {}

  Event* open(bool is_timed) {
    if (!is_timed) return new Event();
    gpu_.check_alive();
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) add_pool();
    Event* const event = spare_.back();
    spare_.pop_back();
    return event;
  }

  void close(Event* event) {
    if (event->pool == VK_NULL_HANDLE || !gpu_.is_alive()) return delete event;
    const std::lock_guard lock(mutex_);
    spare_.push_back(event);
  }

  void record(Event& event) {
    event.batch = event.pool == VK_NULL_HANDLE ? queue_.latest() : queue_.record([&](Commands& commands) {
      gpu_.CmdResetQueryPool(commands.next(), event.pool, event.query, 1);
      gpu_.CmdWriteTimestamp(commands.handle, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, event.pool, event.query);
    });
  }

  /// The counter may have fewer than 64 bits.
  f64 seconds_between(const Event& earlier, const Event& later) const {
    const u32 spare_bits = 64 - gpu_.adapter.timestamp_bits;
    const i64 ticks = static_cast<i64>((timestamp(later) - timestamp(earlier)) << spare_bits) >> spare_bits;
    return 1e-9 * gpu_.adapter.core.limits.timestampPeriod * static_cast<f64>(ticks);
  }

 private:
  void add_pool() {
    constexpr u32 count = 64;
    const VkQueryPoolCreateInfo info{
        VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0, VK_QUERY_TYPE_TIMESTAMP, count, 0};
    VkQueryPool pool = VK_NULL_HANDLE;
    gpu_.check(gpu_.CreateQueryPool(gpu_.handle, &info, nullptr, &pool), "creating an event");
    for (u32 query = 0; query < count; ++query) spare_.push_back(new Event{pool, query});
  }

  u64 timestamp(const Event& event) const {
    gpu_.check_alive();
    u64 ticks = 0;
    gpu_.check(gpu_.GetQueryPoolResults(gpu_.handle, event.pool, event.query, 1, sizeof ticks, &ticks, sizeof ticks,
                                        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
               "reading a time");
    return ticks;
  }

  const Gpu& gpu_;
  Queue& queue_;
  Mutex mutex_;
  std::vector<Event*> spare_;
};

}  // namespace cube::detail::vulkan
