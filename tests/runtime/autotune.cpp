// Tuner: what it chooses, and what it leaves alone.
#include <cube/interop.hpp>
#include <list>

#include "support/child.hpp"
#include "support/stream_kernels.hpp"
#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

namespace {

const WordTuner::Candidate too_much_shared{"too much shared", [](const Stream& stream, const Words& x) {
                                             const Kernel kernel{"greedy", [](Array<u32> a) {
                                                                   SharedMemory<u32> tile(1 << 20);
                                                                   tile[a[0]] = 1;
                                                                   a[0] = tile[a[1]];
                                                                 }};
                                             stream.launch(kernel, one_unit, x);
                                           }};

/// A CompileError on a GPU, and Unsupported elsewhere.
const WordTuner::Candidate does_not_compile{"does not compile", [](const Stream& stream, const Words& x) {
                                              stream.launch(cuda_kernel<u32*>("broken", "not C++"), one_unit, x);
                                            }};

}  // namespace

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

TEST_CASE("scratch copies hold the caller's elements in every run, with their overlap, strides and alignment") {
  const TuningFolder cache;
  const Words all = device().upload(iota<u32>(24)), other = device().upload({7u, 8u});
  const Words a = all.slice(1, 9), c = all.slice(14, 20), apart = other.slice(1, 2);
  const TensorView<u32> b = all.slice(6, 18).view({2, 2}, {1, 8});
  const auto address = [](const auto& handle) { return reinterpret_cast<u64>(native_pointer(handle)); };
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
    if (reinterpret_cast<u64>(native_pointer(a)) % 16 != 0 || native_pointer(a) == native_pointer(b) || scale != 1)
      throw Unsupported("not for these");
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

  SKIP_UNLESS(has_nvrtc(), "NVRTC");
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
  const TuningFolder cache;
  std::atomic<int> refusals = 0;
  Doublers doublers;
  // Each race, and nothing else, gets this far with it.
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

TEST_CASE("a tuner refuses a faulty definition, and a buffer of another device") {
  Doublers doublers;
  check_error<Error>([] { WordTuner("none", {}); }, {"\"none\"", "no candidates"});
  check_error<Error>([&] { WordTuner("t", {doublers.named("a"), doublers.named("a")}); }, {"two candidates", "\"a\""});
  check_error<Error>([] { WordTuner("t", {{"hollow", nullptr}}); }, {"hollow", "no function"});
  check_error<Error>([&] { doublers.pair("t", {.compare = true, .absolute_tolerance = -1}); }, {"is -1"});
  check_error<Error>([&] { doublers.pair("t", {.relative_tolerance = 0.5}); }, {"0.5", ".compare = true"});
  check_error<LaunchError>([&] { doublers.pair().run(device(), Device::open("check:sm_80").zeros<u32>(1)); },
                           {"argument 1", "check:sm_80"});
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

TEST_CASE("without room for copies the first candidate that can run does, which is told and not saved") {
  const TuningFolder cache;
  const ChildOutcome outcome = run_child("tunes without room for copies");
  CHECK_MESSAGE(outcome.status == 0, outcome.errors);
  CHECK(outcome.count("\"a\" runs untimed") == 1);
  CHECK(cache.entries() == 0);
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
  SKIP_UNLESS(probe >= 0, "a pseudo-terminal");
  close(probe);
  const ChildOutcome outcome = run_child("tunes on a terminal");
  CHECK_MESSAGE(outcome.status == 0, outcome.errors);
  CHECK(outcome.count("tuning \"pair\": trying 2 of 2, \"b\"") == 1);
  CHECK(outcome.count("tuning \"pair\" for (u32[4]): ") == 1);
  CHECK(outcome.count("\n") == 1);
}
