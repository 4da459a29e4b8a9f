// Streams and events. The simulator runs queued work as late as it may, so a wait that is missing gives wrong data.
#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a stream reads what another has written, without being told to wait") {
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = first.upload(iota<u32>(40)), y = second.zeros<u32>(40);
  step(first, 3, x, x);
  step(second, 5, x, y);
  CHECK(y.download() == stepped(5, stepped(3, iota<u32>(40), iota<u32>(40)), std::vector<u32>(40)));
}

TEST_CASE("a stream overwrites what another still has to read, or has written") {
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = device().upload({1u, 2u}), y = device().zeros<u32>(2), z = device().upload({7u, 8u});
  device().sync();
  first.copy(x, y);
  second.copy(z, x);
  second.sync();
  CHECK(y.download() == std::vector<u32>{1, 2});

  first.copy(y, z);
  second.copy(x, z);
  second.sync();
  first.sync();
  CHECK(z.download() == std::vector<u32>{7, 8});
}

TEST_CASE("the oldest use of a buffer is waited for, however many parts of it have been used since") {
  constexpr u32 parts = 300;
  const Stream writers[] = {device().new_stream(), device().new_stream()}, reader = device().new_stream();
  for (const u32 writer_count : {1u, 2u}) {
    const Buffer<u32> ones = device().upload({1u}), x = device().zeros<u32>(parts), seen = device().zeros<u32>(1);
    device().sync();
    for (u32 i = 0; i < parts; ++i) writers[i % writer_count].copy(ones, x.slice(i, i + 1));
    reader.copy(x.slice(0, 1), seen);
    reader.sync();
    CHECK(seen.download() == std::vector<u32>{1});
  }
}

TEST_CASE("buffers, kernels, streams and the host's values may be destroyed right after the call") {
  const Buffer<u32> out = device().zeros<u32>(8);
  {
    const Stream reader = device().new_stream();
    const Kernel twice{"twice", [](Array<const u32> a, Array<u32> b) { b[unit_pos()] = 2 * a[unit_pos()]; }};
    std::vector<u32> values = iota<u32>(8);
    const Buffer<u32> in = device().new_stream().upload(values);
    values.assign(8, 99);
    reader.launch(twice, {.units = 8}, in, out);
    step(device(), 1, in, device().zeros<u32>(8));
  }
  for (int i = 0; i < 4; ++i) device().upload(std::vector<u32>(8, 55));
  device().default_stream().sync();
  CHECK(out.download() == std::vector<u32>{0, 2, 4, 6, 8, 10, 12, 14});
}

TEST_CASE("streams are equal to their copies, and know their device") {
  const Stream stream = device().new_stream();
  CHECK(stream == Stream(stream));
  CHECK(stream != device().new_stream());
  CHECK(device().default_stream() == device().default_stream());
  CHECK(stream.device() == device());
  CHECK(stream.empty<u8>(0).device() == device());
  CHECK(stream.empty<u8>(4).view({2, 2}).device() == device());
  check_error<Error>([] { Buffer<u8>().device(); }, {"no device"});
}

TEST_CASE("hundreds of short-lived streams keep a chain of work in order") {
  const Buffer<u32> x = device().upload({1u});
  std::vector<u32> expected{1};
  for (u32 i = 0; i < 200; ++i) {
    step(device().new_stream(), i, x, x);
    expected = stepped(i, expected, expected);
  }
  CHECK(x.download() == expected);
}

TEST_CASE("events time the work between them, and tell when it is done") {
  const Stream stream = device().new_stream();
  const Buffer<u32> x = stream.zeros<u32>(4096);
  const Event start = stream.record();
  step(stream, 1, x, x);
  const Event end = stream.record();
  const f64 seconds = end.seconds_since(start);
  CHECK(seconds > 0);
  CHECK(start.seconds_since(end) == doctest::Approx(-seconds));
  CHECK(start.is_done());
  CHECK(end.is_done());

  step(stream, 1, x, x);
  const Event polled = stream.record();
  while (!polled.is_done()) std::this_thread::yield();
  CHECK(polled.seconds_since(start) > seconds);
}

TEST_CASE("a failure is thrown once, by its own stream, and taints only what it wrote") {
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> bad = first.zeros<u32>(1), worse = second.zeros<u32>(1), good = second.zeros<u32>(1);
  mark_on(first, bad, 11);
  mark_on(second, good, 0);
  mark_on(second, worse, 22);
  // The later launch runs first on a lazy driver, and must not hide the earlier one.
  check_error<BoundsError>([&] { second.sync(); }, {"index 22"});
  CHECK_NOTHROW(second.sync());
  check_error<BoundsError>([&] { first.sync(); }, {"index 11"});
  CHECK_NOTHROW(device().sync());
  CHECK(good.download() == std::vector<u32>{1});
  check_error<BoundsError>([&] { bad.download(); }, {"index 11"});
  check_error<BoundsError>([&] { worse.download(); }, {"index 22"});
}

TEST_CASE("a download throws for a failure that its values depend on, through any streams") {
  const Buffer<u32> bad = device().zeros<u32>(1), derived = device().zeros<u32>(1);
  mark_on(device().new_stream(), bad, 33);
  step(device().new_stream(), 1, bad, derived);
  check_error<BoundsError>([&] { derived.download(); }, {"index 33"});
}

TEST_CASE("a stream throws for a failure whose data it has used, or that it has waited for") {
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> bad = device().zeros<u32>(1), derived = device().zeros<u32>(1);
  const Event before = first.record();
  mark_on(first, bad, 11);
  step(second, 1, bad, derived);
  CHECK_NOTHROW(before.sync());
  check_error<BoundsError>([&] { second.sync(); }, {"index 11"});
  mark_on(first, first.zeros<u32>(1), 22);
  second.wait(first.record());
  check_error<BoundsError>([&] { second.sync(); }, {"index 22"});
  CHECK_NOTHROW(device().sync());
}

TEST_CASE("an event and the device both throw a failure on a stream that is gone") {
  const Event event = [] {
    const Stream stream = device().new_stream();
    mark_on(stream, stream.zeros<u32>(1), 44);
    return stream.record();
  }();
  check_error<BoundsError>([&] { event.sync(); }, {"index 44"});
  mark_on(device().new_stream(), device().zeros<u32>(1), 55);
  check_error<BoundsError>([] { device().sync(); }, {"index 55"});
}

TEST_CASE("launch information too large for the parameters serves several streams at once") {
  const Kernel total{"total", [](const std::vector<Var<u64>>& terms, Array<u64> out) {
                       Var<u64> sum;
                       for (const Var<u64>& term : terms) sum += term;
                       out[0] = sum;
                     }};
  const Stream streams[] = {device().new_stream(), device().new_stream()};
  const Buffer<u64> out = device().zeros<u64>(5);
  for (u64 i = 0; i < 4; ++i) streams[i % 2].launch(total, one_unit, std::vector<u64>(600, i), out.slice(i, i + 1));
  device().replay(
      device().capture([&](const Stream& s) { s.launch(total, one_unit, std::vector<u64>(600, 4), out.slice(4, 5)); }));
  CHECK(out.download() == std::vector<u64>{0, 600, 1200, 1800, 2400});
}
