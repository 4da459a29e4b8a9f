// Devices, kernels and buffers, used from many threads at once.
#include <atomic>
#include <functional>
#include <latch>
#include <thread>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

constexpr u32 thread_count = 6;

/// Starts all the threads at the same moment, and waits for them.
void in_parallel(const std::function<void(u32)>& work) {
  std::latch ready(thread_count);
  std::vector<std::thread> threads;
  for (u32 id = 0; id < thread_count; ++id) {
    threads.emplace_back([&, id] {
      ready.arrive_and_wait();
      CHECK_NOTHROW(work(id));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

TEST_CASE("threads share a kernel, which is traced once for each specialization") {
  std::atomic<int> traces = 0;
  const Kernel add{"add",
                   [&](Comptime<u32> step, Array<u32> a) {
                     ++traces;
                     a[unit_pos()] += *step;
                   },
                   {.trace_once = true}};
  in_parallel([&](u32 id) {
    const u32 step = 1 + id % 2;
    for (u32 round = 0; round < 20; ++round) {
      const Buffer<u32> own = Device::open().upload(iota<u32>(8, id));
      device().launch(add, {.cubes = {1}, .units = {8}}, step, own);
      CHECK(own.download() == iota<u32>(8, id + step));
    }
  });
  CHECK(traces == 2);
}

TEST_CASE("threads share a kernel that is traced at each launch, and that keeps evicting specializations") {
  const Device check = Device::open("check");
  const Kernel add{"add", [](Comptime<const u32*> step, Array<u32> a) { a[0] += **step; }};
  in_parallel([&](u32 id) {
    const Buffer<u32> own = check.zeros<u32>(1);
    u32 sum = 0;
    for (u32 step = 100 * id; step < 100 * id + 100; sum += step++) check.launch(add, one_unit, &step, own);
    CHECK(own.download()[0] == sum);
  });
}

TEST_CASE("threads trace their own kernels at the same time") {
  std::latch all_tracing(thread_count);
  in_parallel([&](u32 id) {
    const auto body = [&](Array<u32> a) {
      for (const auto i : range(3)) {
        all_tracing.arrive_and_wait();
        a[0] += i * id;
      }
    };
    CHECK(run_on<u32>({1}, body, {.trace_once = true}) == std::vector<u32>{1 + 3 * id});
  });
}

TEST_CASE("launches from many threads on one buffer run one after another") {
  const Kernel increment{"increment", [](Array<u32> a) { a[0] += 1; }};
  const Buffer<u32> counter = device().zeros<u32>(1);
  in_parallel([&](u32) {
    for (int round = 0; round < 50; ++round) device().launch(increment, one_unit, counter.slice(0, 1));
    device().sync();
  });
  CHECK(counter.download() == std::vector<u32>{50 * thread_count});
}

TEST_CASE("a thread that has done nothing else may read a buffer, or be the last to hold one") {
  std::optional<Buffer<u32>> buffer;
  std::thread([&] { buffer = device().upload({5u}); }).join();
  std::thread([&] { CHECK(buffer->download() == std::vector<u32>{5}); }).join();
  std::thread([&] { buffer.reset(); }).join();
  CHECK_NOTHROW(device().sync());
}

TEST_CASE("whichever thread receives a failure, its own thread cannot read what it left") {
  const Kernel overrun{"overrun", [](Array<u32> a) { a[1] = 1; }};
  in_parallel([&](u32) {
    for (int round = 0; round < 20; ++round) {
      const Buffer<u32> own = device().zeros<u32>(1);
      device().launch(overrun, one_unit, own);
      CHECK_THROWS_AS(own.download(), BoundsError);
    }
  });
}

TEST_CASE("threads with streams of their own share a buffer, a graph and the pools") {
  const Kernel increment{"increment", [](Array<u32> a) { a[0] += 1; }};
  const Buffer<u32> counter = device().zeros<u32>(1);
  const Graph shared = device().capture([&](const Stream& s) { s.launch(increment, one_unit, counter); });
  in_parallel([&](u32 id) {
    for (u32 round = 0; round < 10; ++round) {
      const Stream stream = device().new_stream();
      const HostBuffer<u32> host = device().pinned<u32>(1);
      const Buffer<u32> own = stream.upload({id});
      const Event start = stream.record();
      stream.launch(increment, one_unit, counter);
      stream.replay(shared);
      stream.replay(device().capture([&](const Stream& s) { step(s, round, own, own), s.copy(own, host); }));
      CHECK(values_of(host) == std::vector<u32>{10 * id + round});
      CHECK(stream.record().seconds_since(start) >= 0);
      if (id == 0) device().trim();
      if (id == 1) CHECK(!device().measure([&] { step(stream, 0, own, own); }).empty());
      if (id == 2)
        device().precompile([&](const Stream& s) {
          for (const u32 units : {round + 2, round + 20}) s.launch(increment, {.units = units}, own);
        });
    }
  });
  CHECK(counter.download() == std::vector<u32>{20 * thread_count});
}

TEST_CASE("threads copy between two devices in both directions at once") {
  const std::optional<Device> other = sibling_device();
  SKIP_UNLESS_AVAILABLE(other, "a second GPU");
  in_parallel([&](u32 id) {
    const Device from = id % 2 == 0 ? device() : *other, to = id % 2 == 0 ? *other : device();
    for (u32 round = 0; round < 20; ++round) {
      const Buffer<u32> there = to.empty<u32>(2);
      (round % 2 == 0 ? from : to).copy(from.upload({id, round}), there);
      CHECK(there.download() == std::vector<u32>{id, round});
    }
  });
}
