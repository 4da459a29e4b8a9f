// What follows a launch that went out of bounds: which calls throw, and which buffers can still be read.
#include <cube/interop.hpp>
#include <thread>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

void mark_at(const Buffer<u32>& out, u32 index) { mark_on(device(), out, index); }

bool is_spoiled(const Buffer<u32>& buffer) {
  try {
    buffer.download();
    return false;
  } catch (const BoundsError&) {
    return true;
  }
}

}  // namespace

TEST_CASE("the next sync throws, once, and the device stays usable") {
  const Buffer<u32> bad = device().zeros<u32>(2), good = device().zeros<u32>(2);
  CHECK_NOTHROW(mark_at(bad, 5));
  mark_at(good, 1);
  check_error<BoundsError>([] { device().sync(); }, {"\"mark\"", "stream_kernels.hpp:", "index 5", "size 2"});
  CHECK_NOTHROW(device().sync());
  CHECK(good.download() == std::vector<u32>{0, 1});
}

TEST_CASE("a download of other data neither throws a failure nor takes it away, in any thread") {
  const Buffer<u32> other = device().upload({7u});
  mark_at(device().zeros<u32>(2), 5);
  CHECK(other.download() == std::vector<u32>{7});
  std::thread([&] { CHECK_FALSE(is_spoiled(other)); }).join();
  CHECK_NOTHROW(device().new_stream().sync());
  check_error<BoundsError>([] { device().sync(); }, {"index 5"});
}

TEST_CASE("a launch without an output fails the next download of its arguments, once") {
  const Kernel is_small{"is_small", [](Array<const u32> a) { assert_(a[0] < 5, "too large"); }};
  const Buffer<u32> x = device().upload({7u}), none = device().zeros<u32>(0);
  device().launch(is_small, one_unit, x);
  check_error<AssertionError>([&] { x.download(); }, {"is_small", "too large"});
  CHECK(x.download() == std::vector<u32>{7});
  mark_at(none, 3);
  check_error<BoundsError>([&] { none.download(); }, {"index 3", "size 0"});
  CHECK_NOTHROW(device().sync());
}

TEST_CASE("an argument that a failed launch could have written throws once, and a const one does not") {
  const Kernel kernel{"three", [](Array<const u32> a, Array<u32> b, Array<u32>) { b[0] = a[9]; }};
  const Buffer<u32> all = device().upload(iota<u32>(3));
  device().launch(kernel, one_unit, all.slice(0, 1), all.slice(1, 2), all.slice(2, 3));
  CHECK_FALSE(is_spoiled(all.slice(0, 1)));
  CHECK(is_spoiled(all.slice(2, 3)));
  CHECK(all.slice(2, 3).download() == std::vector<u32>{2});
}

TEST_CASE("the error names the first failure, the work that passed it on, and how to recover") {
  const Buffer<u32> bad = device().zeros<u32>(1), copy = device().zeros<u32>(1), sum = device().zeros<u32>(1);
  mark_at(bad, 5);
  device().copy(bad, copy);
  bad.write({0});
  step(device(), 0, copy, sum);
  check_error<BoundsError>([&] { sum.download(); }, {"kernel \"mark\"", "stream_kernels.hpp:", "index 5",
                                                     "by way of a copy, then kernel \"step\"", "write it again"});
  CHECK_NOTHROW(device().sync());
  for (int i = 0; i < 100; ++i) step(device(), 0, sum, sum);
  check_error<BoundsError>([&] { sum.download(); }, {"index 5", "a copy", "then 96 more"});
}

TEST_CASE("what a failed launch wrote cannot be downloaded, in any thread, until it is written again") {
  const Buffer<u32> bad = device().zeros<u32>(4);
  mark_at(bad, 5);
  CHECK_THROWS_AS(device().sync(), BoundsError);
  check_error<BoundsError>([&] { bad.download(); }, {"\"mark\"", "index 5", "write it again"});
  CHECK_THROWS_AS(bad.view({2, 2}).transpose().download(), BoundsError);
  std::thread([&] { CHECK(is_spoiled(bad.slice(1, 2))); }).join();

  bad.slice(0, 2).write({8, 9});
  CHECK(bad.slice(0, 2).download() == std::vector<u32>{8, 9});
  CHECK(is_spoiled(bad));
  mark_at(bad.slice(2, 4), 0);
  CHECK(is_spoiled(bad.slice(3, 4)));
  mark_at(bad.slice(2, 3), 0);
  CHECK(bad.slice(0, 3).download() == std::vector<u32>{8, 9, 1});
  CHECK(is_spoiled(bad.slice(2, 4)));
  bad.write({1, 2, 3, 4});
  CHECK(bad.download() == std::vector<u32>{1, 2, 3, 4});
}

TEST_CASE("a failed launch taints only the arguments that it writes") {
  const Kernel kernel{"three", [](Array<const u32> a, Array<u32> b, Array<u32> c) { c[0] = a[0] + b[9]; }};
  const Buffer<u32> all = device().upload(iota<u32>(4));
  device().launch(kernel, one_unit, all.slice(0, 1), all.slice(1, 2), all.slice(2, 3));
  check_error<BoundsError>([] { device().sync(); }, {"argument 2"});
  CHECK(all.slice(0, 2).download() == std::vector<u32>{0, 1});
  CHECK(is_spoiled(all.slice(2, 3)));
  CHECK(all.slice(3, 4).download() == std::vector<u32>{3});
}

TEST_CASE("a write before the failure is known clears the taint, but the failure is still thrown") {
  const Buffer<u32> bad = device().zeros<u32>(1);
  mark_at(bad, 5);
  bad.write({3});
  CHECK_THROWS_AS(device().sync(), BoundsError);
  CHECK(bad.download() == std::vector<u32>{3});
}

TEST_CASE("several failures are thrown together, the first one first") {
  const Buffer<u32> a = device().zeros<u32>(1), b = device().zeros<u32>(1);
  mark_at(a, 11);
  device().launch(Kernel{"short_lived", [](Array<u32> out) { out[22] = 1; }}, {.cubes = {3}, .units = {70}}, b);
  try {
    device().sync();
    FAIL("it did not throw");
  } catch (const BoundsError& error) {
    const std::string message = error.what();
    CHECK(message.find("index 11") < message.find("short_lived"));
    CHECK(message.find("index 22") != std::string::npos);
  }
  check_error<BoundsError>([&] { a.download(); }, {"index 11"});
  check_error<BoundsError>([&] { b.download(); }, {"short_lived", "index 22"});
}

TEST_CASE("no failure is lost among hundreds") {
  constexpr u32 count = 200;
  const Buffer<u32> cells = device().zeros<u32>(count + 2);
  const auto cell = [&](u32 i) { return cells.slice(i, i + 1); };
  mark_at(cell(count), 0);
  for (u32 i = 0; i < count; ++i) mark_at(cell(i), 1000 + i);
  mark_at(cell(count + 1), 0);
  check_error<BoundsError>([] { device().sync(); }, {"index 1000"});
  CHECK_NOTHROW(device().sync());
  for (u32 i = 0; i < count; ++i) CHECK(is_spoiled(cell(i)));
  CHECK(cells.slice(count, count + 2).download() == std::vector<u32>{1, 1});

  mark_at(cell(0), 77);
  check_error<BoundsError>([] { device().sync(); }, {"index 77"});
}

TEST_CASE("good launches between thousands of failed ones are not blamed, in a graph either") {
  constexpr u32 count = 9000, in_graph = 300;
  const Buffer<u32> cells = device().zeros<u32>(count + in_graph);
  const auto fill = [&](const auto& stream, u32 begin, u32 end) {
    for (u32 i = begin; i < end; ++i) mark_on(stream, cells.slice(i, i + 1), i % 50 == 0 ? 0 : i);
  };
  fill(device(), 0, count);
  device().replay(device().capture([&](const Stream& stream) { fill(stream, count, count + in_graph); }));
  check_error<BoundsError>([] { device().sync(); }, {"index 1 "});
  for (u32 i = 0; i < count + in_graph; i += 50) {
    CHECK(cells.slice(i, i + 1).download() == std::vector<u32>{1});
    check_error<BoundsError>([&] { cells.slice(i + 49, i + 50).download(); },
                             {"index " + std::to_string(i + 49) + " "});
  }
}

TEST_CASE("a failure is followed through more work than the log holds") {
  const HostBuffer<u32> host = device().pinned<u32>(1);
  const Buffer<u32> bad = device().zeros<u32>(1), good = device().zeros<u32>(1), later = device().zeros<u32>(1);
  mark_on(device().new_stream(), bad, 5);
  for (int i = 0; i < 140'000; ++i) host.write({1});
  step(device(), 1, bad, later);
  CHECK_FALSE(is_spoiled(good));
  check_error<BoundsError>([&] { later.download(); }, {"index 5"});
}

TEST_CASE("wraps of one memory share its failures, until they are gone and the error has been thrown") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> x = device().zeros<u32>(4);
  mark_at(wrap(device(), native_pointer(x) + 1, 2), 5);
  CHECK(is_spoiled(x.slice(2, 3)));
  CHECK(is_spoiled(wrap(device(), native_pointer(x), 2)));
  CHECK_FALSE(is_spoiled(wrap(device(), native_pointer(x) + 3, 1)));
  wrap(device(), native_pointer(x), 3).write({1, 2, 3});
  CHECK(x.download() == std::vector<u32>{1, 2, 3, 0});

  const Device check = Device::open("check");
  u32 memory[2] = {};
  mark_on(check, wrap(check, memory, 2), 5);
  CHECK(is_spoiled(wrap(check, memory, 2)));
  CHECK_FALSE(is_spoiled(wrap(check, memory, 2)));
}
