// autotune.txt: the file that keeps the choices of tuners, as cube writes it and as people edit it.
#include <sys/prctl.h>
#include <sys/resource.h>

#include <cube/devices/cpu/capabilities.hpp>
#include <list>

#include "support/child.hpp"
#include "tuners.hpp"

using namespace cube;
using namespace testing;
using namespace testing::tuners;

namespace {

std::string with_each(std::string all, const std::string& old, const std::string& made) {
  for (std::size_t at = 0; (at = all.find(old, at)) != std::string::npos; at += made.size())
    all.replace(at, old.size(), made);
  return all;
}

/// For `Doublers::pair()` and one element on check.
std::string entry_named(const std::string& tuner) {
  return "\ntuner \"" + tuner + R"(" version 0
candidates "a" "b"
compare no
device "check" sm_90
arguments (u32[1])
ran "b" 1000 ns
ran "a" 2000 ns
end
)";
}

}  // namespace

TEST_CASE("a saved choice serves a tuner of the same name, candidates, options and device, and no other") {
  const TuningFolder cache;
  Doublers doublers;
  const std::string odd_name = "../any \"name\"\nend\n";
  CHECK(doublers.tunes(doublers.pair(odd_name), 8));
  CHECK(!doublers.tunes(doublers.pair(odd_name), 8));
  CHECK(doublers.tunes(doublers.pair(), 8));
  CHECK(doublers.tunes(doublers.pair("pair", {.version = 1}), 8));
  CHECK(doublers.tunes(doublers.pair("pair", {.compare = true}), 8));
  CHECK(doublers.tunes(WordTuner("pair", {doublers.named("a"), doublers.named("b"), doublers.named("c")}), 8));
  CHECK(doublers.tunes(doublers.pair(), 8, Device::open("check:sm_75")));
  CHECK(!doublers.tunes(doublers.pair(), 8));
  CHECK(cache.entries() == 6);

  const ScopedVariable off("CUBE_CACHE", "off");
  const WordTuner unsaved = doublers.pair();
  CHECK(doublers.tunes(unsaved, 8));
  CHECK(!doublers.tunes(unsaved, 7));
  CHECK(doublers.tunes(doublers.pair(), 8));
}

// The fixture is never edited: every release must read it.
TEST_CASE("a file of choices in format 1 opens") {
  const TuningFolder cache;
  const std::string fixture = text_of_file(std::filesystem::path(__FILE__).replace_filename("fixtures/autotune-1.txt"));
  REQUIRE(!fixture.empty());
  cache.set(fixture);
  const Device check = Device::open("check");
  Doublers doublers;
  const WordTuner tuner{"fixture", {doublers.named("a"), doublers.named("b"), doublers.named("c \"quoted\"", 2)}};
  CHECK(tuner.run(check, check.zeros<u32>(8)) == "c \"quoted\"");
  CHECK(tuner.run(check, check.zeros<u32>(7)) == "b");

  const Tuner<TensorView<bf16>, TensorView<f32>, Buffer<TunedPair>, i32, u64, bool, f64, TunedMode> every{
      "every kind",
      {{"a", [](auto&&...) {}}, {"b", [](auto&&...) {}}},
      {.version = 7, .compare = true, .relative_tolerance = 0.001, .absolute_tolerance = 1e-6}};
  CHECK(every.run(check, check.zeros<bf16>(15).view({5, 3}).transpose(), check.zeros<f32>(1).view({}), {}, -5, 1000,
                  true, 0.5, TunedMode::fancy) == "b");
  CHECK(cache.text() == fixture);

  CHECK(doublers.tunes(tuner, 2, check));
  CHECK(cache.text().starts_with(fixture));
}

TEST_CASE("an entry that names the cpu device as sm_89 serves it, and is copied to its own name when it grows") {
  const TuningFolder cache;
  const Device cpu = Device::open("cpu");
  Doublers doublers;
  const auto tuner = [&] { return WordTuner("stored", {doublers.named("a"), doublers.named("b", 2)}); };
  CHECK(doublers.tunes(tuner(), 8, cpu));
  CHECK(occurrences(cache.text(), "\" cpu\n") == 1);
  CHECK(occurrences(cache.text(), " sm_") == 0);

  cache.rank({"b"});
  const std::string stored = with_each(cache.text(), "\" cpu\n", "\" sm_89\n");
  for (const std::string& contents : {with_each(stored, ", AMX\"", "\""), stored}) {
    cache.set(contents);
    CHECK(!doublers.tunes(tuner(), 8, cpu));
    CHECK(tuner().run(cpu, cpu.zeros<u32>(8)) == "b");
    CHECK(cache.text() == contents);
  }

  CHECK(doublers.tunes(tuner(), 7, cpu));
  CHECK(cache.text().starts_with(stored));
  CHECK(cache.entries() == 2);
  CHECK(!doublers.tunes(tuner(), 7, cpu));
  CHECK(tuner().run(cpu, cpu.zeros<u32>(8)) == "b");
}

TEST_CASE("a processor with AMX also finds the entries whose model does not mention it") {
  const std::vector<std::string> expected{R"("X, 512-bit vectors, AMX" cpu)", R"("X, 512-bit vectors, AMX" sm_89)",
                                          R"("X, 512-bit vectors" sm_89)"};
  CHECK(detail::tuning::device_spellings("X, 512-bit vectors, AMX", detail::cpu::target_with(64, true)) == expected);
}

TEST_CASE("check devices with different planes keep their choices apart") {
  const TuningFolder cache;
  Doublers doublers;
  for (const bool is_new : {true, false}) {
    for (const char* name : {"check", "check:plane_8", "check:plane_32", "check:plane_64"})
      CHECK(doublers.tunes(doublers.pair(), 8, Device::open(name)) == is_new);
  }
  CHECK(occurrences(cache.text(), "device \"check\" plane_8\n") == 1);
}

TEST_CASE("a reference reaches the candidates as it is, and is no part of the key") {
  const TuningFolder cache;
  const Device check = Device::open("check");
  cache.set("cube autotune 1\n" + entry_named("pair"));
  const std::string* seen = nullptr;
  const auto work = [&](const Stream&, const std::string& context, const Words&) { seen = &context; };
  const Tuner<std::reference_wrapper<const std::string>, Words> tuner{"pair", {{"a", work}, {"b", work}}};
  for (const std::string context : {"first", "second"}) {
    CHECK(tuner.run(check, std::cref(context), check.zeros<u32>(1)) == "b");
    CHECK(seen == &context);
  }
  CHECK(cache.entries() == 1);

  const std::string while_tuning;
  tuner.run(check, std::cref(while_tuning), check.zeros<u32>(2));
  CHECK(seen == &while_tuning);
  CHECK(occurrences(cache.text(), "arguments (u32[2])\n") == 1);
}

TEST_CASE("the file of choices reads the same however it was saved, and keeps every byte when it grows") {
  const TuningFolder cache;
  const Device check = Device::open("check");
  const std::string name = "Two  #Words // \\", mark = "\xEF\xBB\xBF";
  const std::string clean = "cube autotune 1\n" + entry_named(name + "\\"), crlf = with_each(clean, "\n", "\r\n");
  const auto changed = [&](const char* old, const char* made) { return with_each(clean, old, made); };
  for (const std::string& contents :
       {clean, crlf, mark + crlf, changed("\n", "\r"), "\n\n" + clean, "# für den H100\n" + clean,
        "My tunings\n" + clean, changed("\n", " \t\n"), changed("\n", "\n  "), changed("\n", "\n\n"),
        changed("\n", "\n// end\n"), changed("\n", " # \"ran\n"), changed("ran ", "Ran\t "),
        changed(" ns", "\xC2\xA0ns"), changed(" 1000 ns", ""), clean.substr(0, clean.size() - 1), clean + "# the last",
        crlf + "\x1a", detail::text({"cube autotune 1\n", mark, clean})}) {
    INFO(contents);
    cache.set(contents);
    Doublers doublers;
    const auto winner = [&] { return doublers.pair(name).run(check, check.zeros<u32>(1)); };
    CHECK(winner() == "b");
    CHECK(doublers.runs == 1);
    CHECK(doublers.tunes(doublers.pair(), 1, check));
    CHECK(cache.text().starts_with(contents));
    CHECK(!doublers.tunes(doublers.pair(), 1, check));
    CHECK(!doublers.tunes(doublers.pair(name), 1, check));
    if (contents == crlf) CHECK(occurrences(cache.text(), "\n") == occurrences(cache.text(), "\r\n"));
  }
}

TEST_CASE("an entry that gains a candidate keeps its comments") {
  const TuningFolder cache;
  const Device check = Device::open("check");
  Doublers doublers;
  const std::vector candidates{doublers.named("by 2", 2), doublers.named("by 7", 7)};
  CHECK(doublers.tunes(WordTuner("growing", candidates), 8, check));
  cache.set(with_each(cache.text(), "\n", " # mine\n"));
  const int comments = occurrences(cache.text(), "# mine\n");
  CHECK(doublers.tunes(WordTuner("growing", candidates), 7, check));
  CHECK(occurrences(cache.text(), "# mine\n") == comments);
  CHECK(occurrences(cache.text(), "tuner ") == 1);
  CHECK(occurrences(cache.text(), "skipped ") == 0);
  for (const int size : {6, 7}) CHECK(!doublers.tunes(WordTuner("growing", candidates), size, check));
}

TEST_CASE("child: tunes the first of two entries again" * doctest::skip()) {
  Doublers doublers;
  const auto tunes = [&](const char* name) { return doublers.tunes(doublers.pair(name), 1, Device::open("check")); };
  CHECK(!tunes("second"));
  CHECK(tunes("first"));
  CHECK(!tunes("first"));
}

TEST_CASE("an entry that cannot be read is reported by its line and kept, and the others serve") {
  const TuningFolder cache;
  const struct {
    const char *old, *made, *told;
  } typos[] = {{"ran \"a\"", "ran \"z\"", "line 9,"},   {"ran \"a\"", "ran \"b\"", "second time"},
               {"1000 ns", "1e3 ns", "line 8,"},        {"end\n", "", "followed by \"end\""},
               {"device", "devise", "with \"device\""}, {"tuner", "tunr", "line 3,"},
               {"end\n", "fastest\nend\n", "line 10,"}};
  for (const auto& [old, made, told] : typos) {
    const std::string contents =
        "cube autotune 1\n" + with_each(entry_named("first"), old, made) + entry_named("second");
    cache.set(contents);
    const ChildOutcome outcome = run_child("tunes the first of two entries again");
    CHECK_MESSAGE(outcome.status == 0, outcome.errors);
    CHECK_MESSAGE(outcome.count(told) == 1, outcome.errors);
    CHECK(cache.text().starts_with(contents));
  }
}

TEST_CASE("a file of choices without entries is filled, and keeps its mode and its link") {
  namespace fs = std::filesystem;
  const TuningFolder cache;
  const TemporaryFolder elsewhere;
  fs::create_symlink(elsewhere / "tunings", cache.file);
  Doublers doublers;
  const auto tunes = [&] { return doublers.tunes(doublers.pair(), 1, Device::open("check")); };
  for (const char* contents : {"", "\xEF\xBB\xBF\r\n", "# nothing yet"}) {
    cache.set(contents);
    fs::permissions(cache.file, fs::perms(0644));
    CHECK(tunes());
    CHECK(!tunes());
    CHECK(cache.text().starts_with(contents));
    CHECK(fs::is_symlink(cache.file));
    CHECK(fs::status(cache.file).permissions() == fs::perms(0644));
  }
}

TEST_CASE("the file of choices is bounded, and loses its oldest entries first, but not what people wrote") {
  const TuningFolder cache;
  std::string contents = "cube autotune 1\nunknown words\n\n# keep this" + entry_named("noted");
  for (int i = 0; i < 50; ++i) contents += entry_named(std::to_string(i) + ":" + std::string(100'000, 'x'));
  cache.set(contents);
  Doublers doublers;
  CHECK(doublers.tunes(doublers.pair(), 1));
  CHECK(!doublers.tunes(doublers.pair(), 1));
  CHECK(cache.text().size() < 4'200'000);
  CHECK(occurrences(cache.text(), "tuner \"0:") == 0);
  for (const char* kept : {"tuner \"49:", "unknown words", "# keep this\ntuner \"noted\""})
    CHECK(occurrences(cache.text(), kept) == 1);
}

TEST_CASE("the kernel cache does not evict the file of choices") {
  const TuningFolder cache;
  Doublers doublers;
  CHECK(doublers.tunes(doublers.pair(), 1));
  std::filesystem::last_write_time(cache.file, std::filesystem::last_write_time(cache.file) - std::chrono::hours(48));
  const ScopedVariable limit("CUBE_CACHE_MB", "1");
  for (int i = 0; i < 8; ++i) detail::DiskCache::store(std::to_string(i), std::string(400'000, 'x'));
  CHECK(std::distance(std::filesystem::directory_iterator(cache.folder.path()), {}) < 8);
  CHECK(!doublers.tunes(doublers.pair(), 1));
}

TEST_CASE("child: tunes under names of its own" * doctest::skip()) {
  Doublers doublers;
  const Device check = Device::open("check");
  for (int i = 0; i < 10; ++i) CHECK(doublers.tunes(doublers.pair(detail::text({getpid(), " ", i})), 1, check));
  doublers.tunes(doublers.pair("common"), 1, check);
}

TEST_CASE("processes that tune at once keep each other's choices") {
  const TuningFolder cache;
  std::list<Child> children;
  for (int i = 0; i < 8; ++i) children.emplace_back("tunes under names of its own");
  for (Child& child : children) {
    const ChildOutcome outcome = child.finish();
    CHECK(outcome.status == 0);
    CHECK(outcome.errors == "");  // Nor is there any progress where stderr is not a terminal.
  }
  CHECK(cache.entries() == 81);
}

TEST_CASE("child: tunes on a full disk" * doctest::skip()) {
  const rlimit limit = {20, 20};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  Doublers doublers;
  for (const int size : {2, 4}) CHECK(doublers.tunes(doublers.pair(), size, Device::open("check")));
}

TEST_CASE("child: tunes without privileges" * doctest::skip()) {
  const bool is_root = geteuid() == 0;
  if (is_root) REQUIRE(seteuid(65534) == 0);
  Doublers doublers;
  for (const int size : {1, 2, 4}) CHECK(doublers.tunes(doublers.pair(), size, Device::open("check")) == (size != 1));
  if (is_root) REQUIRE(seteuid(0) == 0);
  prctl(PR_SET_DUMPABLE, 1);  // The leak checker needs it, and a change of user clears it.
}

TEST_CASE(
    "a full disk, a read-only folder and an unknown format are reported once, and leave the file of choices as it is") {
  const TuningFolder cache;
  Doublers doublers;
  CHECK(doublers.tunes(doublers.pair(), 1, Device::open("check")));
  const auto check_child = [&](const char* name, const char* trouble) {
    const std::string before = cache.text();
    const ChildOutcome outcome = run_child(name);
    CHECK_MESSAGE(outcome.status == 0, outcome.errors);
    CHECK_MESSAGE(outcome.count(trouble) == 1, outcome.errors);
    CHECK(cache.text() == before);
    CHECK(std::distance(std::filesystem::directory_iterator(cache.folder.path()), {}) == 1);
  };
  check_child("tunes on a full disk", "cannot be written");

  chmod(cache.file.c_str(), 0444);
  chmod(cache.folder.path().c_str(), 0555);
  check_child("tunes without privileges", "Permission denied");
  chmod(cache.folder.path().c_str(), 0700);
  check_child("tunes under names of its own", "Permission denied");
  chmod(cache.file.c_str(), 0600);

  cache.set("cube autotune 2\nwhatever a later release keeps\n");
  check_child("tunes under names of its own", "it has format 2");
  cache.set("\xEF\xBB\xBF# newer\r\ncube autotune 12\r\n");
  check_child("tunes under names of its own", "it has format 12");
  cache.set(entry_named("pair"));
  check_child("tunes under names of its own", "it lacks the line \"cube autotune 1\"");
  std::string wide = "\xFF\xFE";
  for (const char c : "cube autotune 1\n" + entry_named("pair")) wide += {c, '\0'};
  cache.set(wide);
  check_child("tunes under names of its own", "UTF-16");
}
