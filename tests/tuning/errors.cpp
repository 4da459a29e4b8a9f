// What a tuner does with candidates that cannot run, with mistakes, and with the failures of other work.
#include <functional>
#include <stdexcept>

#include "support/stream_kernels.hpp"
#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

TEST_CASE("candidates that cannot run are skipped, and if none can, the error has every reason") {
  const TuningFolder cache;
  Doublers doublers;
  std::vector<WordTuner::Candidate> candidates{
      too_much_shared,
      does_not_compile,
      {"huge cube", [](const Stream& s, const Words& x) { double_words(s, x, 2048); }},
      doublers.named("even", 2)};
  const Words x = device().upload({1u, 2u, 3u});
  check_error<LaunchError>([&] { WordTuner("hopeless", candidates).run(device(), x); },
                           {"hopeless", "u32[4]", "too much shared", "broken", "2048", "no multiple of 2"});
  CHECK(x.download() == std::vector<u32>{1, 2, 3});
  CHECK(cache.entries() == 0);

  candidates.push_back(doublers.named("any"));
  CHECK(WordTuner("hopeful", candidates).run(device(), x) == "any");
  CHECK(x.download() == std::vector<u32>{2, 4, 6});
  CHECK(occurrences(cache.text(), "\nskipped ") == 4);
}

TEST_CASE("a candidate that is refused only once it runs never runs on the caller's buffers") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const TuningFolder cache;
  Doublers doublers;
  const auto late = [](const Stream& stream, const Words& x) {
    double_words(stream, x);
    call_native(stream, [](CUstream_st*) { throw Unsupported("the library says no"); });
  };
  const WordTuner tuner{"late", {{"late", late}, doublers.named("even", 2)}};
  CHECK(doublers.tunes(tuner, 4));
  const Words odd = device().upload({1u, 2u, 3u});
  check_error<LaunchError>([&] { tuner.run(device(), odd); }, {"the library says no", "no multiple of 2"});
  CHECK(odd.download() == std::vector<u32>{1, 2, 3});
}

TEST_CASE("a candidate's mistake is thrown and not skipped, and the caller's buffers stay as they were") {
  const TuningFolder cache;
  Doublers doublers;
  const Words x = device().upload({1u, 2u});
  const auto with = [&](const std::function<void(const Stream&, const Words&)>& work) {
    WordTuner("mistaken", {doublers.named("sound"), {"faulty", work}}).run(device(), x);
  };
  check_error<BoundsError>([&] { with([](const Stream& s, const Words& y) { mark_on(s, y, 2); }); },
                           {"mistaken", "faulty", "mark"});
  check_error<Error>([&] { with([](const Stream&, const Words& y) { mark_on(device(), y, 0); }); },
                     {"Use that stream"});
  check_error<std::logic_error>(
      [&] {
        with([](const Stream& s, const Words& y) {
          double_words(s, y);
          throw std::logic_error("the user's own");
        });
      },
      {"the user's own"});
  CHECK(x.download() == std::vector<u32>{1, 2});
  CHECK(cache.entries() == 0);
}

TEST_CASE("the failure of a launch before tuning is not blamed on a candidate") {
  const TuningFolder cache;
  Doublers doublers;
  const Words x = device().zeros<u32>(1);
  mark_on(device().new_stream(), x, 5);
  std::string message;
  try {
    doublers.pair().run(device(), x);
  } catch (const BoundsError& error) {
    message = error.what();
  }
  CHECK(occurrences(message, "mark") != 0);
  CHECK(occurrences(message, "tuner") == 0);
}

TEST_CASE("tuning leaves the failure of unrelated work to the stream that it concerns") {
  const TuningFolder cache;
  Doublers doublers;
  const Stream other = device().new_stream();
  mark_on(other, device().zeros<u32>(1), 5);
  CHECK_NOTHROW(doublers.pair().run(device(), device().zeros<u32>(1)));
  CHECK_THROWS_AS(other.sync(), BoundsError);
}

TEST_CASE("a tuner rejects a faulty definition, and a buffer of another device") {
  Doublers doublers;
  check_error<Error>([] { WordTuner("none", {}); }, {"\"none\"", "no candidates"});
  check_error<Error>([&] { WordTuner("t", {doublers.named("a"), doublers.named("a")}); }, {"two candidates", "\"a\""});
  check_error<Error>([] { WordTuner("t", {{"hollow", nullptr}}); }, {"hollow", "no function"});
  check_error<Error>([&] { doublers.pair("t", {.compare = true, .absolute_tolerance = -1}); }, {"is -1"});
  check_error<Error>([&] { doublers.pair("t", {.relative_tolerance = 0.5}); }, {"0.5", ".compare = true"});
  check_error<LaunchError>([&] { doublers.pair().run(device(), Device::open("check:sm_80").zeros<u32>(1)); },
                           {"argument 1", "check:sm_80"});
}
