// Capturing work, and replaying it.
#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a capture runs nothing, and each replay runs all of it on the buffers as they are then") {
  const Buffer<u32> x = device().upload({1u, 2u});
  const HostBuffer<u32> in = device().pinned<u32>(2), out = device().pinned<u32>(2);
  const Graph graph = device().capture([&](const Stream& stream) {
    const Buffer<u32> input = stream.empty<u32>(2), sum = stream.zeros<u32>(2), offset = stream.upload({100u, 200u});
    stream.copy(in, input);
    step(stream, 0, input, sum);
    step(stream, 0, sum, offset);
    step(stream, 0, offset, x);
    stream.copy(offset, out);
  });
  CHECK(x.download() == std::vector<u32>{1, 2});

  std::vector<u32> expected{1, 2};
  for (const u32 value : {1u, 5u}) {
    in.write({value, 0});
    device().new_stream().replay(graph);
    CHECK(values_of(out) == std::vector<u32>{300 + 49 * value, 600});
    expected = stepped(0, values_of(out), expected);
  }
  CHECK(x.download() == expected);
}

TEST_CASE("a graph keeps its buffers, kernels and shapes, and may be destroyed while it runs") {
  device().sync();
  const Buffer<u32> out = device().zeros<u32>(1);
  const u64 used = device().memory_usage().used;
  std::optional<Graph> graph = device().capture([&](const Stream& stream) {
    const Kernel corner{"corner", [](Tensor<const u32> t, Array<u32> sum) { sum[0] += t(t.shape(0) - 1, 1); }};
    stream.launch(corner, one_unit, device().upload(iota<u32>(6)).view({2, 3}).transpose(), out);
  });
  device().trim();
  device().upload(std::vector<u32>(6, 99)).view({6, 1}).download();
  for (int i = 0; i < 3; ++i) device().new_stream().replay(*graph);
  graph.reset();
  CHECK(out.download() == std::vector<u32>{15});
  device().sync();
  CHECK(device().memory_usage().used == used);
}

TEST_CASE("each replay reports its own bounds errors, and taints what the failing launch wrote") {
  const Kernel indirect{"indirect", [](Array<const u32> index, Array<u32> a) { a[index[0]] = 1; }};
  const Buffer<u32> index = device().upload({0u}), bad = device().zeros<u32>(2), good = device().zeros<u32>(1);
  const Buffer<u32> kept = device().zeros<u32>(2);
  std::optional<Graph> graph = device().capture([&](const Stream& stream) {
    stream.launch(indirect, one_unit, index, bad);
    mark_on(stream, good, 0);
  });
  for (const u32 wrong : {5u, 6u}) {
    index.write({wrong});
    device().replay(*graph);
    check_error<BoundsError>([] { device().sync(); },
                             {"\"indirect\"", "graphs.cpp:", "index " + std::to_string(wrong)});
    CHECK_THROWS_AS(bad.download(), BoundsError);
    CHECK(good.download() == std::vector<u32>{1});
  }

  device().replay(*graph);
  device().copy(bad, kept);
  index.write({1});
  device().replay(*graph);
  graph.reset();
  check_error<BoundsError>([] { device().sync(); }, {"index 6"});
  CHECK_THROWS_AS(bad.download(), BoundsError);
  CHECK_THROWS_AS(kept.download(), BoundsError);
}

TEST_CASE("inside a capture, what would wait or run at once is refused, and the capture goes on") {
  const Buffer<u32> x = device().upload({1u}), y = device().upload({1u});
  const Event earlier = device().record();
  const Graph empty = device().capture([](const Stream&) {});
  const Graph graph = device().capture([&](const Stream& stream) {
    check_error<Error>([&] { x.download(); }, {"cannot wait", "inside capture"});
    check_error<Error>([&] { device().sync(); }, {"cannot wait"});
    check_error<Error>([&] { earlier.sync(); }, {"cannot wait"});
    check_error<Error>([&] { stream.sync(); }, {"runs nothing"});
    check_error<Error>([&] { static_cast<void>(stream.record()); }, {"record an event"});
    check_error<Error>([&] { stream.wait(earlier); }, {"wait for an event"});
    check_error<Error>([&] { stream.replay(empty); }, {"replay a graph"});
    check_error<Error>([&] { device().replay(empty); }, {"cannot replay"});
    check_error<Error>([&] { step(device(), 1, x, x); }, {"cannot launch", "Use that stream"});
    check_error<Error>([&] { device().copy(x, y); }, {"cannot copy"});
    check_error<Error>([&] { x.write({9}); }, {"cannot write"});
    check_error<LaunchError>([&] { step(stream, 1, x, Device::open("check:sm_80").zeros<u32>(1)); }, {"check:sm_80"});
    check_error<Unsupported>([&] { stream.copy(x, Device::open("check:sm_80").zeros<u32>(1)); }, {"one device"});
    step(stream, 1, x, x);
  });
  device().replay(empty);
  device().replay(graph);
  CHECK(x.download() == std::vector<u32>{11});
  check_error<LaunchError>([&] { Device::open("check:sm_80").replay(graph); }, {"captured on " + device().name()});
}

TEST_CASE("a body that throws leaves no graph, and its stream is of no use afterwards") {
  const Buffer<u32> x = device().upload({1u});
  std::optional<Stream> escaped;
  const auto body = [&](const Stream& stream) {
    escaped = stream;
    step(stream, 1, x, x);
    throw std::logic_error("own");
  };
  CHECK_THROWS_AS(static_cast<void>(device().capture(body)), std::logic_error);
  check_error<Error>([&] { step(*escaped, 1, x, x); }, {"has returned"});
  check_error<Error>([&] { escaped->zeros<u32>(1); }, {"has returned"});
  CHECK(x.download() == std::vector<u32>{1});
}

TEST_CASE("other threads use the device while one captures") {
  const Buffer<u32> x = device().upload({1u});
  const Graph graph = device().capture([&](const Stream& stream) {
    step(stream, 1, x, x);
    std::thread([&] {
      CHECK(run_on<u32>({1}, [](Array<u32> a) { a[0] += 4; }) == std::vector<u32>{5});
      step(device(), 0, x, x);
      device().trim();
    }).join();
  });
  device().replay(graph);
  CHECK(x.download() == std::vector<u32>{101});
}
