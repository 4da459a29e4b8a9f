// The parts of the vulkan device that a kernel cannot reach: its free list, and a queue whose device is lost.
#include <cube/devices/vulkan/free_list.hpp>
#include <cube/devices/vulkan/queue.hpp>
#include <cube/runtime/host_backend.hpp>
#include <random>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("a free list never gives a byte out twice, and merges all of a chunk again, but no two chunks") {
  constexpr u64 chunk = 1000;
  detail::FreeList list;
  for (const u64 begin : {chunk, 2 * chunk}) list.add(begin, chunk, begin, begin + chunk);
  std::mt19937 random(1);
  std::vector<std::pair<u64, u64>> taken;
  const auto give_back = [&](std::size_t k) {
    const auto [address, bytes] = std::exchange(taken[k], taken.back());
    taken.pop_back();
    list.add(address, bytes, address / chunk * chunk, address / chunk * chunk + chunk);
  };
  for (int step = 0; step < 3000; ++step) {
    const u64 bytes = 1 + random() % 200;
    if (const std::optional<u64> address = list.take(bytes)) {
      REQUIRE(*address / chunk == (*address + bytes - 1) / chunk);
      for (const auto& [other, size] : taken) REQUIRE((other + size <= *address || *address + bytes <= other));
      taken.emplace_back(*address, bytes);
    }
    if (random() % 5 < 4 && !taken.empty()) give_back(random() % taken.size());
  }
  while (!taken.empty()) give_back(0);
  CHECK(list.take_exactly(chunk, chunk));
  CHECK(list.take_exactly(2 * chunk, chunk));
}

struct IdleBackend final : detail::HostBackend {
  Target target() const override { return device().target(); }
  std::string model() const override { return {}; }
  std::string description() const override { return {}; }
  u64 allocate(void*, u64, bool) override { return 0; }
  void release(void*, u64) override {}
  void zero(void*, u64, u64) override {}
  void copy(void*, u64, u64, u64) override {}
  std::shared_ptr<detail::Program> load(ir::Function&) override { return nullptr; }
  void launch(detail::Program&, const detail::Invocation&) override {}
};

TEST_CASE("work is submitted without a wait, and after the device is lost every call says so") {
  using namespace detail::vulkan;
  static std::atomic<bool> was_submitted;
  IdleBackend backend;
  Gpu gpu(backend, *Adapter::all()[0]);
  gpu.QueueSubmit = [](VkQueue, u32, const VkSubmitInfo*, VkFence) {
    was_submitted = true;
    was_submitted.notify_one();
    return VK_ERROR_DEVICE_LOST;
  };
  Queue queue(gpu);
  const u64 batch = queue.record([](Commands& commands) { commands.next(); });
  was_submitted.wait(false);
  check_error<DeviceError>([&] { queue.wait(batch); }, {"llvmpipe", "was lost", "CUBE_DEVICE=check"});
  check_error<DeviceError>([&] { queue.record([](Commands&) {}); }, {"was lost"});
  CHECK(backend.is_broken);
}

TEST_CASE("a lost device is noticed even if its driver reports success") {
  using namespace detail::vulkan;
  static u64 reported = 0;
  for (const u64 count : {u64{0}, ~u64{0}}) {
    reported = count;
    IdleBackend backend;
    Gpu gpu(backend, *Adapter::all()[0]);
    gpu.GetSemaphoreCounterValue = [](VkDevice, VkSemaphore, u64* value) {
      *value = reported;
      return VK_SUCCESS;
    };
    Queue queue(gpu);
    const u64 batch = queue.record([](Commands& commands) { commands.next(); });
    check_error<DeviceError>([&] { queue.wait(batch); }, {"was lost"});
    check_error<DeviceError>([&] { queue.latest(); }, {"was lost"});
  }
}

TEST_CASE("much work is cut into several submissions, in a graph too") {
  using namespace detail::vulkan;
  IdleBackend backend;
  const Gpu gpu(backend, *Adapter::all()[0]);
  Queue queue(gpu);
  const auto record_large = [&] { return queue.record([](Commands& commands) { commands.next(u64{1} << 30); }); };
  const u64 first = record_large();
  CHECK(record_large() == first + 1);
  Capture capture(gpu);
  for (const u64 bytes : {u64{8}, u64{8}, u64{1} << 30, u64{8}}) capture.next(bytes);
  CHECK(capture.parts.size() == 2);
}

}  // namespace
