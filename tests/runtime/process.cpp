// What shows only from outside a process: its messages, and how it ends. This program runs itself as the child.
#include <sys/wait.h>

#include <cstdio>
#include <cube/runtime/environment.hpp>
#include <thread>

#include "support/child.hpp"
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

// These are made before any device is open, and so are destroyed after the devices have shut down.
const Kernel static_increment{"static_increment", [](Array<u32> a) { a[0] += 1; }};
Buffer<u32> static_buffer;

}  // namespace

TEST_CASE("child: opens the default device twice" * doctest::skip()) {
  const std::string expected = detail::environment("CUBE_DEVICE").empty() ? "cpu" : "check";
  CHECK(Device::open().name() == expected);
  std::thread([&] { CHECK(Device::open().name() == expected); }).join();
}

TEST_CASE("falling back from a GPU is reported once, with the reason, unless another device was asked for") {
  const ScopedVariable no_gpus("CUDA_VISIBLE_DEVICES", ""), no_simulated_gpus("SIMGPU_DEVICES", "0");
  for (const std::string chosen : {"", "check"}) {
    const ScopedVariable variable("CUBE_DEVICE", chosen);
    const ChildOutcome child = run_child("opens the default device twice");
    INFO(child.errors);
    CHECK(child.status == 0);
    CHECK(child.count("cube: ") == (chosen.empty() ? 1 : 0));
    CHECK(child.count("cannot open cuda") == child.count("cube: "));
    CHECK(child.count("CUBE_DEVICE=cpu") == child.count("cube: "));
  }
}

TEST_CASE("child: never checks a failed launch" * doctest::skip()) {
  CHECK_NOTHROW(device().launch(Kernel{"unheard", [](Array<u32> a) { a[33] = 1; }}, one_unit, device().zeros<u32>(1)));
}

TEST_CASE("an error that nobody received is printed at exit") {
  const ChildOutcome child = run_child("never checks a failed launch");
  INFO(child.errors);
  CHECK(WIFEXITED(child.status));
  CHECK(child.count("\"unheard\"") == 1);
  CHECK(child.count("index 33") == 1);
}

TEST_CASE("child: ends with static handles and queued work" * doctest::skip()) {
  static const Buffer<u32> made_later = device().zeros<u32>(1);
  device().launch(static_increment, one_unit, made_later.slice(0, 0));
  CHECK_THROWS_AS(device().sync(), BoundsError);
  static_buffer = device().zeros<u32>(1);
  device().launch(static_increment, one_unit, static_buffer);
  device().launch(static_increment, one_unit, made_later);
}

TEST_CASE("static kernels and buffers end silently, and an error that was received is not printed again") {
  const ScopedVariable chosen("CUBE_DEVICE", device().name());
  const ChildOutcome child = run_child("ends with static handles and queued work");
  CHECK(child.errors == "");
  CHECK(child.status == 0);
}

TEST_CASE("child: dumps where no folder can be" * doctest::skip()) {
  const ScopedVariable dump("CUBE_DUMP", "/dev/null/folder");
  CHECK(run_on<u32>({1}, [](Array<u32> a) { a[0] += 1; }) == std::vector<u32>{2});
}

TEST_CASE("a dump that cannot be written is reported, and the launch goes on") {
  const ChildOutcome child = run_child("dumps where no folder can be");
  INFO(child.errors);
  CHECK(child.status == 0);
  CHECK(child.count("CUBE_DUMP cannot write \"/dev/null/folder/") > 0);
}

TEST_CASE("child: profiles three launches" * doctest::skip()) {
  const ScopedVariable profile("CUBE_PROFILE", "1");
  const Device check = Device::open("check");
  const Kernel strided{"strided", [](Array<u32> a) { a[8 * unit_pos()] = 1; }};
  const Buffer<u32> buffer = check.zeros<u32>(256);
  for (int i = 0; i < 3; ++i) check.launch(strided, {.units = 32}, buffer);
  CHECK_NOTHROW(check.sync());
  check.launch(strided, {.units = 32}, buffer);
}

TEST_CASE("CUBE_PROFILE prints a kernel's table at each wait, and at exit") {
  const ChildOutcome child = run_child("profiles three launches");
  INFO(child.errors);
  CHECK(child.count("profile of kernel \"strided\"") == 2);
  CHECK(child.count("84 needless sectors") == 1);
  CHECK(child.count("28 needless sectors") == 1);
}
