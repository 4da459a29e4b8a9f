// How many driver calls and heap allocations cube makes.
#include <atomic>
#include <cstdlib>
#include <new>

#include "simulated.hpp"

using namespace cube;
using namespace testing;

namespace {

std::atomic<int> heap_allocations = 0;
std::atomic<std::size_t> largest_allocation = 0;

/// The driver calls that `work` makes, apart from the one that asks for the thread's context.
Calls calls_of(const auto& work) {
  const std::string log = std::getenv("SIMGPU_LOG");
  static std::streamoff position = 0;
  calls_in(log, position);
  work();
  Calls calls = calls_in(log, position);
  calls.erase("cuCtxGetId");
  return calls;
}

void check_child(const std::string& name) {
  LoggedChild logged(name);
  const ChildOutcome outcome = logged.child->finish();
  CHECK(outcome.errors == "");
  CHECK(outcome.status == 0);
}

/// Launches of every kind of parameter, over shapes that change.
class WarmLaunches {
 public:
  static constexpr int count = 3 * 32;

  WarmLaunches() {
    for (std::size_t rows = 1; rows <= 32; ++rows) {
      parts_.push_back(y_.slice(0, 8 * rows));
      views_.push_back(parts_.back().view({rows, 8}));
    }
    run();
    run();
  }

  void run() const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      stream_.launch(scale_, cover(parts_[i].size()), 2.0f, x_, parts_[i]);
      stream_.launch(corner_, {.cubes = i + 1, .units = 1}, i % 2 == 0, views_[i]);
      stream_.launch(total_, one_unit, list_, parts_[i]);
    }
  }

 private:
  Kernel<void(Var<f32>, Array<const Vector<f32>>, Array<Vector<f32>>)> scale_{
      "scale", [](Var<f32> a, Array<const Vector<f32>> x, Array<Vector<f32>> y) {
        if_(absolute_pos() < y.size(), [&] { y[absolute_pos()] = a * x[absolute_pos()]; });
      }};
  Kernel<void(Comptime<bool>, Tensor<f32>)> corner_{
      "corner", [](Comptime<bool> first, Tensor<f32> t) { t(cube_pos() % t.shape(0), *first ? 0 : 7) = 1; }};
  Kernel<void(std::vector<Array<const f32>>, Array<f32>)> total_{
      "total", [](const std::vector<Array<const f32>>& all, Array<f32> out) {
        for (const Array<const f32>& each : all) out[0] += each[0];
      }};
  Stream stream_ = device().new_stream();
  Buffer<f32> x_ = device().zeros<f32>(256), y_ = device().zeros<f32>(256);
  std::vector<Buffer<f32>> parts_, list_{x_, x_, x_};
  std::vector<TensorView<f32>> views_;
};

}  // namespace

void* operator new(std::size_t bytes) {
  ++heap_allocations;
  if (bytes > largest_allocation) largest_allocation = bytes;
  void* const memory = std::malloc(bytes + 1);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

TEST_CASE("child: counts the heap's allocations" * doctest::skip()) {
  const int at_start = heap_allocations;
  const WarmLaunches launches;
  const int when_warm = heap_allocations;
  launches.run();
  const int at_end = heap_allocations;
  CHECK(when_warm > at_start);
  CHECK(at_end == when_warm);
}

TEST_CASE("child: never waits" * doctest::skip()) {
  const Device gpu = device();
  const Buffer<u32> x = gpu.zeros<u32>(1);
  for (int i = 0; i < 10'000; ++i) mark_on(gpu, x, 0);
  largest_allocation = 0;
  const int when_warm = heap_allocations;
  for (int i = 0; i < 100'000; ++i) mark_on(gpu, x, 0);
  // The simulator may allocate for the few events.
  CHECK(heap_allocations - when_warm < 500);
  CHECK(largest_allocation < 10'000);
}

TEST_CASE("a warm launch allocates nothing, whatever its parameters and shapes") {
  SKIP_UNLESS(is_cuda(), "a cuda device, as the interpreter allocates");
  const ScopedVariable skip("SIMGPU_SKIP_KERNELS", "1"), no_log("SIMGPU_LOG", "");
  for (const std::string name : {"counts the heap's allocations", "never waits"}) {
    const ChildOutcome outcome = run_child(name);
    CHECK(outcome.errors == "");
    CHECK(outcome.status == 0);
  }
}

TEST_CASE("child: counts the calls of launches" * doctest::skip()) {
  const WarmLaunches launches;
  CHECK(calls_of([&] { launches.run(); }) == Calls{{"cuLaunchKernel", WarmLaunches::count}});
}

TEST_CASE("child: counts the calls of memory" * doctest::skip()) {
  const Buffer<u32> x = device().upload({1u});
  mark_on(device(), x, 0);
  CHECK(calls_of([] { device().sync(); }) == Calls{{"cuStreamSynchronize", 1}});
  CHECK(calls_of([] { device().upload({2u}); }) ==
        Calls{{"cuMemAllocFromPoolAsync", 1}, {"cuMemcpyAsync", 1}, {"cuMemFreeAsync", 1}});
}

TEST_CASE("child: counts the calls of graphs" * doctest::skip()) {
  const Buffer<u32> x = device().upload({1u});
  std::optional<Graph> graph;
  const Calls capturing = calls_of([&] {
    graph = device().capture([&](const Stream& s) {
      for (u32 i = 0; i < 10; ++i) step(s, i, s.upload({i}), x);
    });
  });
  for (const auto& [name, count] : capturing) CHECK(name.find("Synchronize") == std::string::npos);
  CHECK(calls_of([&] { device().replay(*graph); }) == Calls{{"cuGraphLaunch", 1}, {"cuMemsetD32Async", 1}});
}

TEST_CASE("child: counts the waits between streams" * doctest::skip()) {
  const Stream streams[] = {device().new_stream(), device().new_stream()};
  const Buffer<u32> in = device().zeros<u32>(8), out = device().zeros<u32>(8);
  const auto halves = [&] {
    for (u32 i = 0; i < 8; ++i) step(streams[i % 2], i, in.slice(0, 1), out.slice(i, i + 1));
  };
  halves();
  CHECK(calls_of(halves) == Calls{{"cuLaunchKernel", 8}});

  streams[0].wait(streams[1].record());
  CHECK(calls_of([&] { step(streams[0], 0, in, out); }) == Calls{{"cuLaunchKernel", 1}});
  CHECK(calls_of(halves)["cuStreamWaitEvent"] == 1);
}

TEST_CASE("child: double-buffers" * doctest::skip()) {
  const Stream copies = device().new_stream(), work = device().new_stream();
  const Buffer<u32> source = device().zeros<u32>(1), sum = device().zeros<u32>(1);
  const Buffer<u32> slots[] = {device().zeros<u32>(1), device().zeros<u32>(1)};
  for (int i = 0; i < 4; ++i) {
    copies.copy(source, slots[i % 2]);
    step(work, 1, slots[i % 2], sum);
  }
  // The simulator runs only what is waited for, so this shows that the next copy does not wait for the last launch.
  const std::string log = std::getenv("SIMGPU_LOG");
  copies.copy(source, slots[0]);
  copies.sync();
  std::ifstream file(log);
  CHECK(occurrences(std::string(std::istreambuf_iterator<char>(file), {}), R"({"kernel")") == 3);
}

TEST_CASE("a warm launch is one call, nothing syncs needlessly, and streams wait only where they share elements") {
  SKIP_UNLESS(is_simulated(), "the simulator's log");
  for (const std::string name : {"counts the calls of launches", "counts the calls of memory",
                                 "counts the calls of graphs", "counts the waits between streams", "double-buffers"}) {
    CAPTURE(name);
    check_child(name);
  }
}
