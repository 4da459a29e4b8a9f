// Compiling ahead of the first launch, and the times and resources of launches.
#include <cube/devices/cuda/nvrtc.hpp>

#include "support/child.hpp"
#include "support/stream_kernels.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

Kernel<void(Comptime<u32>, Array<u32>)> new_adder(int* traces = nullptr) {
  return {"adder",
          [traces](Comptime<u32> term, Array<u32> a) {
            if (traces != nullptr) ++*traces;
            a[0] += *term;
          },
          {.trace_once = true}};
}

void add_once() { device().launch(new_adder(), {.units = 1}, 1, device().zeros<u32>(1)); }

}  // namespace

TEST_CASE("precompile runs nothing, and leaves the launches nothing to trace or compile") {
  const ScopedVariable no_cache("CUBE_CACHE", "off");
  int traces = 0;
  const auto adder = new_adder(&traces);
  const Buffer<u32> x = device().upload({0u});
  const auto work = [&](const Stream& stream) {
    for (const u32 term : {1, 2, 3, 1}) stream.launch(adder, one_unit, term, x);
    stream.copy(stream.upload({5u}), stream.zeros<u32>(1));
  };
  const u64 before = detail::cuda::nvrtc_runs;
  device().precompile(work);
  CHECK(x.download() == std::vector<u32>{0});
  CHECK(detail::cuda::nvrtc_runs == before + (is_cuda() ? 3 : 0));
  work(device().default_stream());
  CHECK(x.download() == std::vector<u32>{7});
  CHECK(traces == 3);
  CHECK(detail::cuda::nvrtc_runs == before + (is_cuda() ? 3 : 0));
}

TEST_CASE("precompile throws what the launch would, and refuses to run work by mistake") {
  const Buffer<u32> x = device().upload({0u});
  check_error<LaunchError>(
      [&] { device().precompile([&](const Stream& s) { s.launch(new_adder(), {.units = 2000}, 1, x); }); }, {"2000"});
  check_error<Error>([&] { device().precompile([&](const Stream&) { step(device(), 1, x, x); }); },
                     {"inside precompile"});

  const Kernel broken{"broken", [] { InlineAsm("no_such_instruction;").emit(); }};
  check_error<Error>(
      [&] {
        device().precompile(
            [&](const Stream& s) { s.launch(new_adder(), one_unit, 1, x), s.launch(broken, one_unit); });
      },
      {"\"broken\""});
  check_error<Error>([&] { device().launch(broken, one_unit); }, {"\"broken\""});
  CHECK(x.download() == std::vector<u32>{0});
}

TEST_CASE("a cache that was filled for a named target serves that GPU") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const TemporaryFolder folder;
  const ScopedVariable cache("CUBE_CACHE", folder.path());
  const Target target = Target::cuda(device().target().architecture() == 0 ? 90 : device().target().architecture());
  const u64 before = detail::cuda::nvrtc_runs;
  precompile(target, [](const Stream& stream) {
    CHECK(stream.device().name() == "check");
    for (const u32 term : {1, 2}) stream.launch(new_adder(), one_unit, term, stream.empty<u32>(1));
  });
  CHECK(detail::cuda::nvrtc_runs == before + 2);

  const Buffer<u32> x = device().upload({0u});
  if (is_cuda()) {
    for (const u32 term : {1, 2}) device().launch(new_adder(), one_unit, term, x);
    CHECK(x.download() == std::vector<u32>{3});
  } else {
    precompile(target, [&](const Stream& stream) { stream.launch(new_adder(), one_unit, 2, x); });
  }
  CHECK(detail::cuda::nvrtc_runs == before + 2);
}

TEST_CASE("measure gives each specialization's launches, time and resources") {
  const Kernel tiled{"tiled", [](Array<u32> a) {
                       SharedMemory<u32> tile(64);
                       tile[unit_pos()] = a[unit_pos()];
                       sync_cube();
                       a[unit_pos()] = tile[63 - unit_pos()];
                     }};
  const Buffer<u32> x = device().zeros<u32>(64);
  std::vector<KernelStats> inner;
  step(device(), 1, x, x);
  const std::vector<KernelStats> stats = device().measure([&] {
    for (int i = 0; i < 2100; ++i) mark_on(device(), x, 0);
    inner = device().measure([&] { device().new_stream().launch(tiled, {.units = 64}, x); });
    device().launch(tiled, {.units = 64}, x);
  });
  REQUIRE(stats.size() == 2);
  REQUIRE(inner.size() == 1);
  CHECK(stats[0].launches == 2100);
  CHECK(inner[0].launches == 1);

  const KernelStats& found = stats[1];
  CHECK(found.name == "tiled");
  CHECK(found.file.ends_with("precompile.cpp"));
  CHECK(found.units == Dim3(64));
  CHECK(found.launches == 2);
  CHECK(found.seconds > inner[0].seconds);
  CHECK(found.shared_bytes == 256);
  CHECK((found.registers > 0) == is_cuda());
  CHECK(found.local_bytes == (is_cuda() ? 0 : -1));
  CHECK((found.occupancy > 0.4 && found.occupancy <= 1) == is_cuda());
  CHECK(device().measure([] {}).empty());
  check_error<BoundsError>([&] { device().measure([&] { mark_on(device(), x, 64); }); }, {"index 64"});
}

TEST_CASE("measure takes a plain function, as its concept says") { CHECK(device().measure(add_once).size() == 1); }

TEST_CASE("compile tells registers and spills without a GPU") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel hoard{"hoard", [](Comptime<int> count, Array<f32> a) {
                       std::vector<Var<f32>> kept(*count);
                       for (int i = 0; i < *count; ++i) kept[i] = a.unchecked(i * 1024 + unit_pos());
                       sync_cube();
                       for (int i = 0; i < *count; ++i) a.unchecked(i * 1024 + 1023 - unit_pos()) = kept[i];
                     }};
  const Buffer<f32> a = device().empty<f32>(1);
  const Compiled light = compile(hoard, Target::cuda(80), {.units = 1024}, 20, a);
  const Compiled heavy = compile(hoard, Target::cuda(80), {.units = 1024}, 100, a);
  CHECK(light.registers() > 20);
  CHECK(light.spilled_bytes() == 0);
  CHECK(heavy.registers() <= 64);
  CHECK(heavy.spilled_bytes() >= 36 * 4);
}

TEST_CASE("child: launches three times" * doctest::skip()) {
  for (int i = 0; i < 3; ++i) CHECK_NOTHROW(mark_on(device(), device().zeros<u32>(1), 0));
}

TEST_CASE("CUBE_TIMES prints a table at exit") {
  const ScopedVariable times("CUBE_TIMES", "1");
  const ChildOutcome child = run_child("launches three times");
  INFO(child.errors);
  CHECK(child.count("kernels on " + device().name()) == 1);
  CHECK(child.count("\n         3 ") == 1);
  CHECK(child.count("\"mark\", 1 units (") == 1);
}

TEST_CASE("the system's devices and libraries are described, or their absence explained") {
  const std::vector<std::string> names = Device::names();
  CHECK(names.front() == "cuda:0");
  CHECK(names.back() == "check");
  const std::string system = describe_system();
  INFO(system);
  CHECK((system.find("NVRTC: unavailable") == std::string::npos) == has_nvrtc());
  if (is_cuda()) CHECK(occurrences(system, "/libcuda.so") + occurrences(system, "/libnvrtc.so") == 2);
}
