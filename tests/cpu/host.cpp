// The cpu device as part of a process: its compiler, its cache, its threads and the floating-point modes.
#include <cfenv>
#include <csignal>
#include <fstream>
#include <thread>

#include "support/child.hpp"
#include "support/kernels.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

void launch_one() {
  const Device device = Device::open();
  const Buffer<u32> numbers = device.upload(iota<u32>(1000));
  device.launch(Kernel{"double", [](Array<u32> a) { a[absolute_pos()] *= 2; }}, {.cubes = 10, .units = 100}, numbers);
  CHECK(numbers.download()[999] == 1998);
}

/// A compiler that runs `script` first.
std::string compiler_wrapper(const TemporaryFolder& folder, const std::string& name, const std::string& script) {
  std::ofstream(folder / name) << "#!/bin/sh\n" << script << "\nexec c++ \"$@\"\n";
  std::filesystem::permissions(folder / name, std::filesystem::perms::owner_all);
  return folder / name;
}

/// The state of each thread but the first: R if it runs, S if it sleeps.
std::string states_of_threads() {
  std::string states;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    if (task.path().filename() != std::to_string(getpid())) states += line[line.rfind(')') + 2];
  }
  return states;
}

void check_child_on_threads(const char* name, const char* count) {
  const ScopedVariable threads("CUBE_THREADS", count);
  const ChildOutcome child = run_child(name);
  INFO(child.errors);
  CHECK(child.status == 0);
}

TEST_CASE("child: launches" * doctest::skip()) {
  try {
    launch_one();
    std::fprintf(stderr, "ran on %s\n", Device::open().name().c_str());
  } catch (const Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
}

TEST_CASE("without a compiler the default device says so and is check, and cpu is refused") {
  const ScopedVariable no_gpus("CUDA_VISIBLE_DEVICES", ""), path("PATH", "/nowhere"), compiler("CUBE_CXX", "");
  const ChildOutcome named = run_child("launches");
  CHECK(named.count("error: cannot open cpu: there is no c++, g++ or clang++ on the PATH") == 1);
  const ScopedVariable chosen("CUBE_DEVICE", "");
  const ChildOutcome child = run_child("launches");
  INFO(child.errors);
  CHECK(child.count("cannot open cpu: there is no c++") == 1);
  CHECK(child.count("slow interpreter") == 1);
  CHECK(child.count("ran on check") == 1);
}

TEST_CASE("settings that cannot work are refused, with the remedy") {
  const TemporaryFolder folder;
  const ScopedVariable cache("CUBE_CACHE", "off");
  const auto with = [](const char* name, const std::string& value) {
    const ScopedVariable variable(name, value);
    return run_child("launches").errors;
  };
  CHECK(occurrences(with("CUBE_CXX", "g++ -O3"), "which is no program") == 1);
  CHECK(occurrences(with("TMPDIR", folder / "absent"), "Set TMPDIR") == 1);
  for (const char* count : {"0", "-1", "2x", "99999"})
    CHECK(occurrences(with("CUBE_THREADS", count), "whole number from 1") == 1);
  const std::string broken = with("CUBE_CXX", compiler_wrapper(folder, "old", "echo too old; exit 1"));
  for (const char* part : {"\"double\"", "host.cpp", "g++ 12", "too old"}) CHECK(occurrences(broken, part) == 1);
  CHECK(occurrences(with("CUBE_CXX", compiler_wrapper(folder, "killed", "kill -9 $$")), "was ended by signal 9") == 1);
}

TEST_CASE("a kernel is compiled once for each compiler, without a shell, and leaves no files") {
  const TemporaryFolder folder, temporary;
  const ScopedVariable cache("CUBE_CACHE", folder / "cache"), scratch("TMPDIR", temporary.path());
  const std::string counts = "echo >> '" + (folder / "runs").string() + "'";
  const auto runs_after = [&](const std::string& compiler) {
    const ScopedVariable chosen("CUBE_CXX", compiler);
    CHECK(run_child("launches").errors == "ran on cpu\n");
    return std::filesystem::file_size(folder / "runs");
  };
  const std::string first = compiler_wrapper(folder, "a $name; with spaces", counts);
  CHECK(runs_after(first) == 1);
  CHECK(runs_after(first) == 1);
  CHECK(runs_after(compiler_wrapper(folder, "another", counts)) == 2);
  CHECK(runs_after(compiler_wrapper(folder, "another", counts + " # updated")) == 3);
  CHECK(std::filesystem::is_empty(temporary.path()));
}

TEST_CASE("child: ignores its children" * doctest::skip()) {
  std::signal(SIGCHLD, SIG_IGN);
  launch_one();
}

TEST_CASE("a program that ignores SIGCHLD can compile") {
  const ScopedVariable cache("CUBE_CACHE", "off");
  CHECK(run_child("ignores its children").status == 0);
}

/// Each of three cubes waits for the others to start, which only three threads can do.
void rendezvous() {
  const auto body = [](Array<u32> count) {
    atomic_add(count[0], 1);
    while_([&] { return atomic_load(count[0]) < 3; }, [] {});
  };
  CHECK(run_on<u32>({0}, body, {}, {.cubes = 3, .units = 1})[0] == 3);
}

TEST_CASE("child: uses three threads, and forks" * doctest::skip()) {
  CHECK(device().multiprocessors() == 3);
  rendezvous();
  for (int tries = 0; tries < 1000 && states_of_threads() != "SS"; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(states_of_threads() == "SS");

  const pid_t child = fork();
  if (child == 0) {
    rendezvous();
    std::exit(states_of_threads().size() == 2 ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  rendezvous();
}

TEST_CASE("the threads run cubes side by side, sleep when idle, and are there again after a fork") {
  check_child_on_threads("uses three threads, and forks", "3");
}

TEST_CASE("child: starts workers" * doctest::skip()) {
  const auto is_blocked = [](const std::filesystem::path& task, int signal) {
    std::ifstream status(task / "status");
    std::string word;
    while (status >> word && word != "SigBlk:") continue;
    u64 mask = 0;
    REQUIRE(static_cast<bool>(status >> std::hex >> mask));
    return (mask >> (signal - 1) & 1) != 0;
  };
  const bool caller_blocked = is_blocked("/proc/thread-self", SIGTERM);
  rendezvous();
  CHECK(is_blocked("/proc/thread-self", SIGTERM) == caller_blocked);
  int workers = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(getpid())) continue;
    ++workers;
    CHECK(is_blocked(task.path(), SIGTERM));
    CHECK_FALSE(is_blocked(task.path(), SIGSEGV));
  }
  CHECK(workers == 2);
}

TEST_CASE("the worker threads block the program's signals but not faults") {
  check_child_on_threads("starts workers", "3");
}

TEST_CASE("child: has more threads than memory for" * doctest::skip()) {
  const auto body = [](Array<u32> a) {
    exit_if(cube_pos() != 0);
    const LocalArray<u32> own(100'000);
    own[a[0] + unit_pos()] = unit_pos();
    sync_cube();
    atomic_add(a[1], own[a[0] + unit_pos()]);
  };
  CHECK(run_on<u32>({7, 0}, body, {}, {.cubes = 4096, .units = 1024})[1] == 1023 * 512);
}

TEST_CASE("a kernel whose local arrays do not fit in memory once for each thread runs on fewer") {
  check_child_on_threads("has more threads than memory for", "4096");
}

TEST_CASE("child: waits for a cube that fails" * doctest::skip()) {
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> seen(1);
    if_(cube_pos() == 0, [&] {
      while_([&] { return atomic_load(a[0]) == 0; }, [] {});
      atomic_store(a[2], 1);
      exit_();
    });
    atomic_store(a[0], 1);
    loop([&] {
      if_(unit_pos() == 0, [&] { seen[0] = atomic_load(a[1]); });
      sync_cube();
      break_if(seen[0] != 0);
      sync_cube();
    });
  };
  check_error<BoundsError>([&] { run_on<u32>({0, 0}, body, {}, {.cubes = 2, .units = 64}); }, {"index 2 "});
}

TEST_CASE("a cube that waits in a loop with barriers gives up once another has failed") {
  check_child_on_threads("waits for a cube that fails", "2");
}

TEST_CASE("of several cubes that fail, the lowest is reported") {
  for (int round = 0; round < 20; ++round) {
    const auto body = [](Array<u32> a) { a[absolute_pos()] = 1; };
    check_error<BoundsError>([&] { run_on(std::vector<u32>(70'001), body, {}, cover(1'000'000)); }, {"index 70001 "});
  }
}

TEST_CASE("kernels round to the nearest whatever mode the program has set, and leave that mode alone") {
  const auto body = [](Array<f32> a) { a[0] += a[1]; };
  run_on<f32>({0, 0}, body);
  std::fesetround(FE_UPWARD);
  const f32 sum = run_on<f32>({1, 0x1p-30f}, body)[0];
  const int after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(sum == 1);
  CHECK(after == FE_UPWARD);
}

}  // namespace
