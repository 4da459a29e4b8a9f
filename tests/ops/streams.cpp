// The operations on streams, in graphs and from threads.
#include <thread>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

/// So long that the sum, the scan and softmax all need scratch memory.
constexpr u32 long_row = 33000;

struct Pipeline {
  Buffer<f32> in = device().zeros<f32>(long_row), sums = device().zeros<f32>(long_row);
  Buffer<f32> shares = device().zeros<f32>(long_row), total = device().zeros<f32>(1);

  template <class On>
  void run(const On& on) const {
    ops::map(
        on, [](auto x) { return x + 1; }, in, in);
    ops::inclusive_sum(on, in, sums);
    ops::sum(on, in, total);
    ops::softmax(on, in, shares);
  }

  void check(f32 each) const {
    CHECK(sums.download().back() == each * long_row);
    CHECK(total.download()[0] == each * long_row);
    CHECK(shares.download()[long_row / 2] == 1.0f / long_row);
  }
};

}  // namespace

TEST_CASE("a graph of operations can be replayed") {
  const Pipeline work;
  const Graph graph = device().capture([&](const Stream& stream) { work.run(stream); });
  CHECK(work.total.download()[0] == 0);
  for (const f32 round : {1.0f, 2.0f}) {
    device().replay(graph);
    work.check(round);
  }
}

TEST_CASE("threads run operations on streams of their own, and leave no memory behind") {
  const std::vector<Pipeline> work(3);
  const u64 used = device().memory_usage().used;
  std::vector<std::thread> threads;
  for (std::size_t k = 0; k < work.size(); ++k) {
    ops::fill(device(), k, work[k].in);
    threads.emplace_back([&own = work[k]] { own.run(device().new_stream()); });
  }
  for (std::thread& thread : threads) thread.join();
  for (std::size_t k = 0; k < work.size(); ++k) work[k].check(static_cast<f32>(k + 1));
  CHECK(device().memory_usage().used == used);
}

TEST_CASE("an operation refuses data on another device") {
  const Device other = Device::open("check:sm_75");
  const Buffer<f32> here = device().zeros<f32>(4), there = other.zeros<f32>(4);
  check_error<LaunchError>([&] { ops::copy(here, there); }, {"check:sm_75", device().name()});
  check_error<LaunchError>([&] { ops::softmax(other, here, here); }, {"check:sm_75", device().name()});
}
