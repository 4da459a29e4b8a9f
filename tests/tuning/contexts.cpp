// Tuners that are called from a capture, from precompile, from another tuner and from several threads.
#include <atomic>
#include <list>
#include <thread>

#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

TEST_CASE("a capture takes the known choice or else the first candidate that can run, and never tunes") {
  const TuningFolder cache;
  Doublers doublers;
  const std::vector candidates{does_not_compile, doublers.named("even", 2), doublers.named("a"), doublers.named("b")};
  const auto captured = [&](const WordTuner& tuner) {
    const Words x = device().upload({1u, 2u, 3u});
    std::string name;
    doublers.runs = 0;
    const Graph graph = device().capture([&](const Stream& stream) { name = tuner.run(stream, x); });
    CHECK(doublers.runs == 0);
    device().replay(graph);
    CHECK(x.download() == std::vector<u32>{2, 4, 6});
    return name;
  };
  const WordTuner tuner{"captured", candidates};
  CHECK(captured(tuner) == "a");
  CHECK(cache.entries() == 0);
  CHECK(doublers.tunes(tuner, 3));
  cache.rank({"b", "a"});
  CHECK(captured(WordTuner("captured", candidates)) == "b");
}

TEST_CASE("precompile compiles every candidate of a tuner that can run, and runs none") {
  const TuningFolder cache;
  int traces = 0;
  const Kernel add{"add", [&](Comptime<u32> n, Array<u32> a) { a[0] += *n + 0 * ++traces; }, {.trace_once = true}};
  const auto adding = [&](u32 n) { return [&, n](const Stream& s, const Words& x) { s.launch(add, one_unit, n, x); }; };
  const WordTuner tuner{"ahead", {too_much_shared, does_not_compile, {"1", adding(1)}, {"2", adding(2)}}};
  const Words x = device().zeros<u32>(2);
  const auto body = [&](const Stream& stream) { tuner.run(stream, x); };
  device().precompile(body);
  CHECK(traces == 2);
  CHECK(x.download() == std::vector<u32>{0, 0});
  CHECK(cache.entries() == 0);

  // What is launched outside the tuner must still compile.
  const auto with_more = [&](const Stream& stream) { body(stream), does_not_compile.work(stream, x); };
  check_error<Error>([&] { device().precompile(with_more); }, {"broken"});

  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const TuningFolder shipped;
  precompile(Target::cuda(80), body);
  CHECK(std::distance(std::filesystem::directory_iterator(shipped.folder.path()), {}) == 2);
}

TEST_CASE("a candidate may call another tuner") {
  const TuningFolder cache;
  Doublers doublers;
  const WordTuner inner = doublers.pair();
  const auto call = [&](const Stream& s, const Words& x) { inner.run(s, x); };
  CHECK(doublers.tunes(WordTuner("outer", {{"one", call}, {"two", call}}), 4));
  CHECK(cache.entries() == 2);
}

TEST_CASE("threads that share a tuner tune once, and each call takes effect once") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const TuningFolder cache;
  std::atomic<int> refusals = 0;
  Doublers doublers;
  // Only a benchmark gets this far with it.
  const auto counted = [&](const Stream& stream, const Words&) {
    call_native(stream, [&](CUstream_st*) { throw Unsupported(std::to_string(++refusals)); });
  };
  const WordTuner tuner{"shared", {doublers.named("a"), doublers.named("b"), {"counted", counted}}};
  std::vector<Words> buffers;
  for (int size = 5; size <= 8; ++size) buffers.push_back(device().upload(std::vector<u32>(size, 1)));
  {
    std::list<std::jthread> threads;
    for (const Words& x : buffers) {
      threads.emplace_back([&tuner, x, stream = device().new_stream()] {
        for (int i = 0; i < 20; ++i) tuner.run(stream, x);
      });
    }
  }
  CHECK(refusals == 1);
  for (const Words& x : buffers) CHECK(x.download() == std::vector<u32>(x.size(), 1 << 20));
}
