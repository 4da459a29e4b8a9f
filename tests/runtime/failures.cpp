// What follows a launch that went out of bounds: who is told, and which buffers can still be read.
#include <random>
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

TEST_CASE("the next download throws, whichever buffer it is of") {
  const Buffer<u32> other = device().upload({7u});
  mark_at(device().zeros<u32>(2), 5);
  check_error<BoundsError>([&] { other.download(); }, {"index 5"});
  CHECK(other.download() == std::vector<u32>{7});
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
  mark_at(bad.slice(2, 3), 0);
  CHECK(bad.slice(0, 3).download() == std::vector<u32>{8, 9, 1});
  CHECK(is_spoiled(bad.slice(2, 4)));
  bad.write({1, 2, 3, 4});
  CHECK(bad.download() == std::vector<u32>{1, 2, 3, 4});
}

TEST_CASE("a failed launch spoils only the arguments that it writes") {
  const Kernel kernel{"three", [](Array<const u32> a, Array<u32> b, Array<u32> c) { c[0] = a[0] + b[9]; }};
  const Buffer<u32> all = device().upload(iota<u32>(4));
  device().launch(kernel, one_unit, all.slice(0, 1), all.slice(1, 2), all.slice(2, 3));
  check_error<BoundsError>([] { device().sync(); }, {"argument 2"});
  CHECK(all.slice(0, 2).download() == std::vector<u32>{0, 1});
  CHECK(is_spoiled(all.slice(2, 3)));
  CHECK(all.slice(3, 4).download() == std::vector<u32>{3});
}

TEST_CASE("a write before the failure is known heals the buffer, but the failure is still told") {
  const Buffer<u32> bad = device().zeros<u32>(1);
  mark_at(bad, 5);
  bad.write({3});
  CHECK_THROWS_AS(device().sync(), BoundsError);
  CHECK(bad.download() == std::vector<u32>{3});
}

TEST_CASE("several failures are told together, the first one first") {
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

TEST_CASE("each element is spoiled or not by whatever wrote it last") {
  constexpr u32 count = 12;
  std::mt19937 random(11);
  const Buffer<u32> buffer = device().zeros<u32>(count);
  std::vector<bool> spoiled(count);
  for (int round = 0; round < 60; ++round) {
    bool has_failed = false;
    for (u32 steps = random() % 4; steps-- > 0;) {
      const u32 begin = random() % count, end = begin + 1 + random() % (count - begin), kind = random() % 3;
      if (kind == 0) {
        buffer.slice(begin, end).write(std::vector<u32>(end - begin));
      } else {
        mark_at(buffer.slice(begin, end), kind == 1 ? 0 : count);
      }
      has_failed |= kind == 2;
      for (u32 i = begin; i < end; ++i) spoiled[i] = kind == 2;
    }
    if (has_failed) CHECK_THROWS_AS(device().sync(), BoundsError);
    std::vector<bool> found;
    for (u32 i = 0; i < count; ++i) found.push_back(is_spoiled(buffer.slice(i, i + 1)));
    CHECK(found == spoiled);
  }
}
