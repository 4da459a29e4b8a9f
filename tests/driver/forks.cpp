// Children that are forked while other threads are in calls of cube.
#include <atomic>
#include <cstring>
#include <cube/autotune.hpp>

#include "simulated.hpp"

using namespace cube;
using namespace testing;

namespace {

enum class Ending : u8 { worked, refused, went_wrong };

/// Runs `work` in a forked child, which then exits in the usual way. One that hangs is ended by an alarm.
Ending in_forked_child(const auto& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(100);
    Ending ending = Ending::went_wrong;
    try {
      if (work()) ending = Ending::worked;
    } catch (const DeviceError& error) {
      if (std::strstr(error.what(), is_gpu() ? "forked child cannot use CUDA" : "forked child") != nullptr)
        ending = Ending::refused;
    }
    std::exit(static_cast<int>(ending));  // NOLINT(concurrency-mt-unsafe)
  }
  int status = -1;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? static_cast<Ending>(WEXITSTATUS(status)) : Ending::went_wrong;
}

bool computes_on(const Device& on) {
  const Buffer<u32> x = on.upload({1u});
  step(on, 1, x, x);
  return x.download() == std::vector<u32>{11};
}

Ending on_idle_device() { return is_gpu() ? Ending::refused : Ending::worked; }

void check_silent_child(const std::string& name) {
  const ChildOutcome outcome = run_child(name);
  CHECK(outcome.errors == "");
  CHECK(outcome.status == 0);
}

}  // namespace

TEST_CASE("child: forks beside a thread that launches" * doctest::skip()) {
  const Device shared = device();
  REQUIRE(computes_on(shared));
  // A child destroys these as it exits.
  static const Stream stream = shared.new_stream();
  static const Buffer<u32> large = shared.zeros<u32>(4096);
  static const HostBuffer<u32> host = shared.pinned<u32>(1);
  static const Graph graph = shared.capture([](const Stream& s) { step(s, 1, large, large); });
  static const Event event = stream.record();

  // A kernel of its own, since a child is refused one that was being traced.
  const Kernel fill{"fill", [](Var<u32> value, Array<u32> a) { a[absolute_pos()] = value; }};
  stream.launch(fill, cover(large.size()), 0, large);
  std::atomic<bool> is_over = false;
  std::thread busy([&] {
    for (u32 i = 0; !is_over; ++i) {
      stream.launch(fill, cover(large.size()), i, large);
      if (is_gpu()) stream.sync();
    }
  });
  for (int i = 0; i < 10; ++i) {
    const Ending ending = in_forked_child([&] { return computes_on(shared); });
    CHECK((ending == Ending::refused || ending == on_idle_device()));
    CHECK(in_forked_child([] { return computes_on(device()); }) == on_idle_device());
  }
  is_over = true;
  busy.join();
  CHECK(in_forked_child([&] { return computes_on(shared); }) == on_idle_device());
  CHECK(computes_on(shared));
}

TEST_CASE("a child that is forked during a launch works or is refused, and can open any device but a GPU again") {
  check_silent_child("forks beside a thread that launches");
}

TEST_CASE("child: forks beside a thread that traces for a tuner" * doctest::skip()) {
  const ScopedVariable no_cache("CUBE_CACHE", "off");
  const Device check = Device::open("check");
  static std::atomic<bool> is_tracing = false, may_go_on = false;
  const Kernel slow{"slow", [](Array<u32> a) {
                      is_tracing = true;
                      while (!may_go_on) std::this_thread::yield();
                      a[0] = 1;
                    }};
  const auto marks = [&](const auto& launch) {
    Tuner<Buffer<u32>> tuner{"marks", {{"first", launch}, {"second", launch}}};
    const Buffer<u32> x = check.zeros<u32>(1);
    tuner.run(check, x);
    return x.download() == std::vector<u32>{1};
  };
  std::thread busy([&] { marks([&](const Stream& s, const Buffer<u32>& x) { s.launch(slow, one_unit, x); }); });
  while (!is_tracing) std::this_thread::yield();

  CHECK(in_forked_child([&] {
          check_error<DeviceError>([&] { check.launch(slow, one_unit, check.zeros<u32>(1)); }, {"forked child"});
          return marks([](const Stream& s, const Buffer<u32>& x) { mark_on(s, x, 0); });
        }) == Ending::worked);
  may_go_on = true;
  busy.join();
}

TEST_CASE("a child is refused only the kernel that was being traced, and can tune while its parent does") {
  check_silent_child("forks beside a thread that traces for a tuner");
}

TEST_CASE("child: forks beside a thread that makes an object on first use" * doctest::skip()) {
  static std::atomic<bool> is_making = false, may_go_on = false;
  const auto get = [](bool waits) {
    return detail::made_once([&] {
      for (is_making = true; waits && !may_go_on;) std::this_thread::yield();
      return waits ? 1 : 2;
    });
  };
  std::thread busy([&] { CHECK(get(true) == 2); });
  while (!is_making) std::this_thread::yield();
  CHECK(in_forked_child([&] { return get(false) == 2; }) == Ending::worked);
  CHECK(get(false) == 2);
  may_go_on = true;
  busy.join();
}

TEST_CASE("an object that is made on first use, such as a kernel of ops, keeps no child or thread waiting") {
  check_silent_child("forks beside a thread that makes an object on first use");
}

TEST_CASE("child: fails before a fork and after it" * doctest::skip()) {
  const Buffer<u32> x = device().zeros<u32>(1);
  mark_on(device(), x, 31);
  CHECK(in_forked_child([] { return true; }) == Ending::worked);
  CHECK(in_forked_child([&] { return mark_on(device(), x, 32), true; }) == on_idle_device());
}

TEST_CASE("a forked child prints its own unreceived failures at exit, and not its parent's") {
  const ChildOutcome outcome = run_child("fails before a fork and after it");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(outcome.count("index 31") == 1);
  CHECK(outcome.count("index 32") == (is_gpu() ? 0 : 1));
}
