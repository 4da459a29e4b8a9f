// The pool: its figures, trimming, and running out.
#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("the usage figures follow the buffers, and trim gives back the rest") {
  constexpr u64 large = 64 << 20;
  device().trim();
  const MemoryUsage before = device().memory_usage();
  {
    const Buffer<u8> part = device().empty<u8>(large).slice(0, 1);
    const HostBuffer<u8> host = device().pinned<u8>(5000);
    const MemoryUsage during = device().memory_usage();
    CHECK(during.used == before.used + large);
    CHECK(during.reserved >= during.used);
    CHECK(during.pinned >= before.pinned + 5000);
    CHECK(during.free < during.total);
  }
  device().sync();
  const MemoryUsage after = device().memory_usage();
  CHECK(after.used == before.used);
  CHECK(after.peak >= before.used + large);
  CHECK(after.pinned > before.pinned);
  if (is_cuda()) CHECK(after.reserved >= large);

  device().trim();
  CHECK(device().memory_usage().reserved <= before.reserved);
  CHECK(device().memory_usage().pinned == before.pinned);
}

TEST_CASE("running out of memory gives the numbers, and the device stays usable") {
  const Buffer<u32> kept = device().upload({4u});
  const MemoryUsage usage = device().memory_usage();
  check_error<OutOfMemory>([&] { device().empty<u8>(usage.total + 1); },
                           {device().name(), std::to_string(usage.total + 1), std::to_string(usage.total),
                            "take " + std::to_string(usage.used)});
  CHECK(device().memory_usage().used == usage.used);
  step(device(), 1, kept, kept);
  CHECK(kept.download() == std::vector<u32>{41});
}

TEST_CASE("memory that another stream has still to free serves an allocation that would not fit beside it") {
  SKIP_UNLESS(!is_vulkan(), "a device on which one buffer can take most of the memory");
  device().trim();
  const u64 most = device().memory_usage().free / 5 * 3;
  for (int round = 0; round < 2; ++round) {
    const Stream stream = device().new_stream();
    const Buffer<u32> large = stream.empty<u32>(most / 4);
    mark_on(stream, large, 0);
    if (round == 1) CHECK(large.slice(0, 1).download() == std::vector<u32>{1});
  }
}
