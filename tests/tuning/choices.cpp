// Which candidate a tuner picks, when it tunes again, and how it reports its progress.
#include <chrono>
#include <thread>

#include "support/child.hpp"
#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

TEST_CASE("a tuner picks the candidate that takes far less time, wherever it stands") {
  const TuningFolder cache;
  const auto taking = [](int milliseconds) {
    return [milliseconds](const Stream& stream, const Words& x) {
      // The first event must have happened before the pause, on a driver that runs work only when it is waited for.
      if (really_runs(stream)) stream.sync();
      if (really_runs(stream)) std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
      double_words(stream, x);
    };
  };
  const WordTuner tuner{"race", {{"slow", taking(200)}, {"quick", taking(0)}, {"slow too", taking(200)}}};
  CHECK(tuner.run(device(), device().zeros<u32>(1)) == "quick");
}

TEST_CASE("a warm call of a tuner calls one candidate once, and a new size in the bucket times nothing") {
  const TuningFolder cache;
  Doublers doublers;
  const WordTuner tuner = doublers.pair();
  const Words x = device().zeros<u32>(8);
  const std::string winner = tuner.run(device(), x);
  doublers.calls = 0;
  CHECK(WordTuner(tuner).run(device(), x) == winner);
  CHECK(doublers.calls == 1);
  CHECK(!doublers.tunes(tuner, 5));
  CHECK(doublers.tunes(tuner, 9));
  CHECK(doublers.tunes(tuner, 4));
}

TEST_CASE("integers, enums and layouts are part of a tuner's key, and floats are not") {
  const TuningFolder cache;
  using View = TensorView<u32>;
  const Tuner<View, int, TunedMode, f32> tuner{"keys", {{"a", [](const Stream&, const View&, int, TunedMode, f32) {}}}};
  const View square = device().zeros<u32>(16).view({4, 4});
  tuner.run(device(), square, 7, TunedMode::fancy, 1);
  tuner.run(device(), square.slice(1, 0, 3), 8, TunedMode::fancy, 1000);
  CHECK(cache.entries() == 1);
  tuner.run(device(), square.transpose(), 8, TunedMode::fancy, 1);
  tuner.run(device(), square, 9, TunedMode::fancy, 1);
  tuner.run(device(), square, -8, TunedMode::fancy, 1);
  tuner.run(device(), square, 8, TunedMode::fancier, 1);
  CHECK(cache.entries() == 5);
}

TEST_CASE("where the saved winner does not fit, the next in the ranking runs, and the winner changes nothing") {
  const TuningFolder cache;
  Doublers doublers;
  const std::vector candidates{doublers.named("any"), doublers.named("by 2", 2), doublers.named("by 4", 4)};
  CHECK(doublers.tunes(WordTuner("ranked", candidates), 8));
  cache.rank({"by 4", "by 2", "any"});
  const WordTuner tuner{"ranked", candidates};
  for (int pass = 0; pass < 2; ++pass) {
    for (const auto& [size, name] : {std::pair{8, "by 4"}, {6, "by 2"}, {7, "any"}}) {
      CHECK(!doublers.tunes(tuner, size));
      CHECK(tuner.run(device(), device().zeros<u32>(size)) == name);
    }
  }
}

TEST_CASE("where nothing in the ranking fits, the other candidates are tuned and join it") {
  const TuningFolder cache;
  Doublers doublers;
  const std::vector candidates{doublers.named("by 2", 2), doublers.named("by 7", 7)};
  const WordTuner tuner{"growing", candidates};
  CHECK(doublers.tunes(tuner, 8));
  CHECK(doublers.tunes(tuner, 7));
  CHECK(cache.entries() == 1);
  for (const int size : {6, 7}) CHECK(!doublers.tunes(WordTuner("growing", candidates), size));
}

TEST_CASE("a tuner notices when only the alignment, the overlap or a number rules its winner out") {
  const TuningFolder cache;
  const auto picky = [](const Stream&, const Words& a, const Words& b, f32 scale) {
    if (a.address() % 16 != 0 || a.address() == b.address() || scale != 1) throw Unsupported("not for these");
  };
  using Picky = Tuner<Words, Words, f32>;
  const std::vector<Picky::Candidate> candidates{{"any", [](auto&&...) {}}, {"picky", picky}};
  const Words all = device().zeros<u32>(128), a = all.slice(0, 4), b = all.slice(64, 68);
  Picky("picky", candidates).run(device(), a, b, 1);
  cache.rank({"picky", "any"});
  const Picky tuner{"picky", candidates};
  CHECK(tuner.run(device(), a, b, 1) == "picky");
  CHECK(tuner.run(device(), all.slice(1, 5), b, 1) == "any");
  CHECK(tuner.run(device(), a, a, 1) == "any");
  CHECK(tuner.run(device(), a, b, 2) == "any");
}

TEST_CASE("child: tunes on a terminal" * doctest::skip()) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  const int own = dup(STDERR_FILENO), line = open(ptsname(terminal), O_WRONLY | O_NOCTTY);
  REQUIRE(dup2(line, STDERR_FILENO) == STDERR_FILENO);
  close(line);
  Doublers doublers;
  doublers.tunes(doublers.pair(), 3, Device::open("check"));
  dup2(own, STDERR_FILENO);
  char shown[256];
  for (ssize_t size = 0; (size = read(terminal, shown, sizeof shown)) > 0;) std::fwrite(shown, 1, size, stderr);
}

TEST_CASE("tuning shows its progress on a terminal, and leaves one line") {
  const TuningFolder cache;
  const ScopedVariable kind("TERM", "xterm");
  const int probe = posix_openpt(O_RDWR | O_NOCTTY);
  SKIP_UNLESS_AVAILABLE(probe >= 0, "a pseudo-terminal");
  close(probe);
  const ChildOutcome outcome = run_child("tunes on a terminal");
  CHECK_MESSAGE(outcome.status == 0, outcome.errors);
  CHECK(outcome.count("tuning \"pair\": trying 2 of 2, \"b\"") == 1);
  CHECK(outcome.count("tuning \"pair\" for (u32[4]): ") == 1);
  CHECK(outcome.count("\n") == 1);
}
