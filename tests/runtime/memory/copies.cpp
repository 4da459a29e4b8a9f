// Pinned memory, queued copies, and copies between devices.
#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("the host's access to pinned memory waits for the copies that use it") {
  const Stream stream = device().new_stream();
  const HostBuffer<u32> host = device().pinned<u32>(4);
  const Buffer<u32> first = stream.empty<u32>(4), second = stream.empty<u32>(4);
  host.write({1, 2, 3, 4});
  stream.copy(host, first);
  host.values()[0] = 9;
  stream.copy(host, second);
  host.write({0, 0, 0, 0});
  stream.copy(second.slice(0, 2), host.slice(2, 4));
  CHECK(values_of(host) == std::vector<u32>{0, 0, 9, 2});
  CHECK(first.download() == std::vector<u32>{1, 2, 3, 4});
}

TEST_CASE("pinned memory that is dropped with a copy queued is not handed out again") {
  const Stream stream = device().new_stream();
  const Buffer<u32> all = device().empty<u32>(20);
  for (u32 i = 0; i < 20; ++i) {
    const HostBuffer<u32> host = device().pinned<u32>(1);
    host.write({i});
    stream.copy(host, all.slice(i, i + 1));
  }
  CHECK(all.download() == iota<u32>(20));
}

TEST_CASE("a large upload arrives whole, and pins only a bounded part of it") {
  device().trim();
  const std::vector<u64> values = iota<u64>((40 << 17) + 3);
  const Buffer<u64> buffer = device().upload(values);
  CHECK(device().memory_usage().pinned <= 20 << 20);
  CHECK(std::ranges::equal(buffer.download(), values));
}

TEST_CASE("an upload goes ahead when those that filled the staging memory have ended without being waited for") {
  device().sync();
  const Buffer<u8> large = device().new_stream().upload(std::vector<u8>(16 << 20, 3));
  // Looking for a stream to reuse is how the device learns that the one that was dropped has finished.
  for (int i = 0; i < 50; ++i) {
    static_cast<void>(device().new_stream());
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  CHECK(device().upload({5u}).download() == std::vector<u32>{5});
  CHECK(large.slice(0, 1).download() == std::vector<u8>{3});
}

TEST_CASE("pinned memory that is dropped is used again by a program that never syncs") {
  constexpr u64 bytes = 1 << 20, rounds = 100;
  device().trim();
  const Buffer<u8> target = device().empty<u8>(bytes);
  for (u64 i = 0; i < rounds; ++i) {
    device().copy(device().pinned<u8>(bytes), target);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  CHECK(device().memory_usage().pinned < rounds / 2 * bytes);
}

TEST_CASE("a copy that does not fit is refused, and changes nothing") {
  const Buffer<u32> x = device().upload(iota<u32>(4));
  check_error<BoundsError>([&] { device().copy(x.slice(0, 3), device().empty<u32>(2)); }, {"copy 3 values", "of 2"});
  check_error<BoundsError>([&] { device().copy(device().pinned<u32>(5), x); }, {"copy 5 values", "of 4"});
  check_error<BoundsError>([&] { device().pinned<u32>(2).write({1}); }, {"write 1 values", "of 2"});
  check_error<LaunchError>([&] { device().copy(x.slice(0, 3), x.slice(1, 4)); }, {"overlap, by 8 bytes"});
  device().copy(Buffer<u32>(), x.slice(1, 1));
  CHECK(HostBuffer<u32>().values().empty());
  CHECK(x.download() == iota<u32>(4));
}

TEST_CASE("a copy of what a failed launch left cannot be read either, until it is written again") {
  const Buffer<u32> all = device().zeros<u32>(4), copy = device().zeros<u32>(4);
  const HostBuffer<u32> host = device().pinned<u32>(4);
  mark_on(device(), all.slice(1, 3), 7);
  device().copy(all, copy);
  device().copy(copy, host);
  all.write({1, 2, 3, 4});
  CHECK_THROWS_AS(device().sync(), BoundsError);
  check_error<BoundsError>([&] { host.slice(2, 4).values(); }, {"index 7", "write it again"});
  CHECK_THROWS_AS(copy.slice(1, 2).download(), BoundsError);
  CHECK(copy.slice(3, 4).download() == std::vector<u32>{0});
  device().copy(all.slice(0, 2), host.slice(0, 2));
  host.slice(2, 3).write({9});
  CHECK(values_of(host) == std::vector<u32>{1, 2, 9, 0});
}

TEST_CASE("on the check device, a copy of unwritten memory is unwritten") {
  const Device check = Device::open("check");
  const Buffer<u32> source = check.empty<u32>(2), copy = check.zeros<u32>(2), out = check.zeros<u32>(1);
  source.slice(0, 1).write({5});
  check.copy(source, copy);
  step(check, 0, copy.slice(0, 1), out);
  CHECK(out.download() == std::vector<u32>{35});
  step(check, 0, copy.slice(1, 2), out);
  check_error<CheckError>([&] { check.sync(); }, {"uninitialized"});
}

TEST_CASE("buffers are copied between devices, on a stream of either") {
  std::vector<Device> others{Device::open("check:sm_80")};
  if (const std::optional<Device> sibling = sibling_device()) others.push_back(*sibling);
  for (const Device& other : others) {
    const Buffer<u32> here = device().upload(iota<u32>(3)), there = other.zeros<u32>(3), back = device().zeros<u32>(3);
    const HostBuffer<u32> host = other.pinned<u32>(3);
    step(device().new_stream(), 1, here, here);
    other.copy(here, there);
    step(other.new_stream(), 2, there, there);
    other.new_stream().copy(there, back);
    device().copy(back, host);
    CHECK(values_of(host) == std::vector<u32>{12, 112, 212});

    check_error<LaunchError>([&] { step(device(), 0, here, there); }, {"argument 3", other.name(), device().name()});
    check_error<LaunchError>([&] { other.copy(here, back); }, {other.name(), "holds one of the two"});
    check_error<Error>([&] { other.record().seconds_since(device().record()); }, {other.name(), "clock"});
  }
  SKIP_UNLESS_AVAILABLE(others.size() == 2, "a second GPU");
}

TEST_CASE("a failure follows a copy to another device") {
  const std::optional<Device> other = sibling_device();
  SKIP_UNLESS_AVAILABLE(other, "a second GPU");
  const Buffer<u32> bad = device().zeros<u32>(1), there = other->zeros<u32>(1);
  mark_on(device(), bad, 6);
  check_error<BoundsError>([&] { other->copy(bad, there), there.download(); }, {"index 6"});
  check_error<BoundsError>([&] { other->copy(bad, there), there.download(); }, {"index 6", "write it again"});
  CHECK_NOTHROW(device().sync());
}
