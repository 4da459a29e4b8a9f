// Tuning runs on scratch copies, so the caller's buffers change once, and the candidates' results can be compared.
#include <cmath>
#include <limits>

#include "support/child.hpp"
#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

TEST_CASE("a tuned kernel that works in place takes effect once, on a device or a stream") {
  const TuningFolder cache;
  const WordTuner tuner{"in place",
                        {{"32", [](const Stream& s, const Words& x) { double_words(s, x, 32); }},
                         {"64", [](const Stream& s, const Words& x) { double_words(s, x, 64); }}}};
  const Words x = device().upload({1u, 2u, 3u});
  device().sync();
  const u64 used = device().memory_usage().used;
  tuner.run(device().new_stream(), x);
  CHECK(x.download() == std::vector<u32>{2, 4, 6});
  tuner.run(device(), x);
  CHECK(x.download() == std::vector<u32>{4, 8, 12});
  CHECK(device().memory_usage().used == used);
  tuner.run(device(), Words());
  CHECK(cache.entries() == 2);
}

TEST_CASE("a reversed view is tuned apart from a forward one, on a reversed copy") {
  const TuningFolder cache;
  const TensorView<u32> forward = device().upload({1u, 2u, 3u}).view({3});
  std::vector<i64> expected;
  const auto inspect = [&](const Stream&, const TensorView<u32>& view) { CHECK(view.signed_strides() == expected); };
  const Tuner<TensorView<u32>> tuner{"directions", {{"a", inspect}, {"b", inspect}}};
  for (const TensorView<u32>& view : {forward, forward.flip(0)}) {
    expected = view.signed_strides();
    tuner.run(device(), view);
  }
  CHECK(cache.entries() == 2);
}

TEST_CASE("scratch copies hold the caller's elements in every run, with their overlap, strides and alignment") {
  const TuningFolder cache;
  const Words all = device().upload(iota<u32>(24)), other = device().upload({7u, 8u});
  const Words a = all.slice(1, 9), c = all.slice(14, 20), apart = other.slice(1, 2);
  const TensorView<u32> b = all.slice(6, 18).view({2, 2}, {1, 8});
  const auto address = [](const auto& handle) { return handle.address(); };
  int on_copies = 0;
  const auto inspect = [&](const Stream& stream, const Words& sc, const Words& sa, const TensorView<u32>& sb,
                           const Words& again, const Words& s_apart) {
    if (address(sa) != address(a)) {
      ++on_copies;
      CHECK(address(sa) % 256 == address(a) % 256);
      CHECK(address(s_apart) % 256 == address(apart) % 256);
      CHECK(address(again) == address(sa));
      CHECK(address(sb) - address(sa) == 4 * 5);
      CHECK(address(sc) - address(sa) == 4 * 13);
      CHECK(sa.download() == iota<u32>(8, 1));
      CHECK(sb.download() == std::vector<u32>{6, 14, 7, 15});
      CHECK(s_apart.download() == std::vector<u32>{8});
    }
    double_words(stream, sa);
    double_words(stream, sc);
    double_words(stream, s_apart);
  };
  const Tuner<Words, Words, TensorView<u32>, Words, Words> tuner{"copies", {{"a", inspect}, {"b", inspect}}};
  tuner.run(device(), c, a, b, a, apart);
  CHECK(on_copies >= 8);
  CHECK(b.download() == std::vector<u32>{12, 28, 14, 30});
  CHECK(other.download() == std::vector<u32>{7, 16});
}

TEST_CASE("a tuner can compare its candidates' results") {
  const TuningFolder cache;
  const auto writing = []<class T>(T value) {
    return [value](const Stream& s, int, const Buffer<T>& x) { s.copy(s.upload({value}), x.slice(1, 2)); };
  };
  const auto race = [&]<class T>(T first, T second, const TunerOptions& options) {
    std::filesystem::remove(cache.file);
    const Tuner<int, Buffer<T>> tuner{"compared", {{"first", writing(first)}, {"second", writing(second)}}, options};
    tuner.run(device(), 0, device().empty<T>(3));
  };
  const TunerOptions exact{.compare = true}, relative{.compare = true, .relative_tolerance = 0.25};
  const f32 nan = std::nanf(""), infinity = std::numeric_limits<f32>::infinity();
  race(1.0f, 2.0f, {});
  race(0.0f, -0.0f, exact);
  race(nan, -nan, exact);
  race(8.0f, 10.0f, relative);
  race(f16(0.0f), f16(0.5f), {.compare = true, .absolute_tolerance = 0.5});
  race(TunedPair{1, 8}, TunedPair{1, 9}, relative);
  CHECK(cache.entries() == 1);

  check_error<Error>([&] { race(8.0f, 10.5f, relative); },
                     {"\"second\" disagrees with \"first\"", "argument 2", "element 1 is 10.5 and not 8"});
  check_error<Error>([&] { race(1.0f, nan, relative); }, {"nan"});
  check_error<Error>([&] { race(infinity, 1.0f, relative); }, {"not inf"});
  check_error<Error>([&] { race(100, 101, relative); }, {"101"});
  check_error<Error>([&] { race(TunedPair{1, 8}, TunedPair{1, 9}, exact); }, {"byte 4 of element 1"});
  CHECK(cache.entries() == 0);
}

TEST_CASE("child: tunes without room for copies" * doctest::skip()) {
  // Only the first element exists, and no machine could hold the rest.
  const Device check = Device::open("check");
  u32 first = 3;
  const Words vast = wrap(check, &first, u64{1} << 50);
  const auto work = [](const Stream& s, const Words& x) { double_words(s, x.slice(0, 1)); };
  const WordTuner tuner{"vast", {too_much_shared, {"a", work}, {"b", work}}};
  for (int i = 0; i < 2; ++i) CHECK(tuner.run(check, vast) == "a");
  CHECK(first == 12);
}

TEST_CASE("without room for copies the first candidate that can run does, which is reported and not saved") {
  const TuningFolder cache;
  const ChildOutcome outcome = run_child("tunes without room for copies");
  CHECK_MESSAGE(outcome.status == 0, outcome.errors);
  CHECK(outcome.count("\"a\" runs untimed") == 1);
  CHECK(cache.entries() == 0);
}
