// A driver that fails, is old or is missing, and a kernel that brings the GPU down.
#include <dlfcn.h>

#include <cstring>
#include <cube/interop.hpp>

#include "simulated.hpp"

using namespace cube;
using namespace testing;

/// Hides the libraries whose names hold CUBE_TEST_MISSING.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
extern "C" void* dlopen(const char* path, int flags) noexcept {
  const char* const missing = std::getenv("CUBE_TEST_MISSING");
  const bool is_hidden = missing != nullptr && path != nullptr && std::strstr(path, missing) != nullptr;
  return reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(is_hidden ? "/nowhere/library.so" : path,
                                                                         flags);
}

namespace {

/// Uses every part of the runtime once.
void typical_program() {
  const Device gpu = Device::open("cuda:0"), other = Device::open("cuda:1");
  const Stream stream = gpu.new_stream();
  const Kernel tiled{"tiled", [](Array<u32> a) {
                       SharedMemory<u32> tile(13'000);
                       tile[a[0]] = a[0];
                       a[0] = tile[a[0]] + 1;
                     }};
  const HostBuffer<u32> host = gpu.pinned<u32>(1);
  const Buffer<u32> x = gpu.upload({1u}), there = other.empty<u32>(1);
  const Event start = stream.record();
  const std::vector<KernelStats> stats = gpu.measure([&] { stream.launch(tiled, one_unit, x); });
  gpu.replay(gpu.capture([&](const Stream& s) { step(s, 1, s.zeros<u32>(1), x); }));
  wrap_stream(gpu, native_stream(stream)).copy(wrap(gpu, native_pointer(x), 1, std::make_shared<Buffer<u32>>(x)), host);
  stream.copy(x, there);
  // CHECK would catch what these throw.
  const std::vector<u32> results{there.download()[0], host.values()[0]};
  const f64 seconds = stream.record().seconds_since(start);
  CHECK(results == std::vector<u32>{7, 7});
  CHECK(seconds >= stats.at(0).seconds);
  mark_on(gpu.new_stream(), x, 5);
  try {
    gpu.sync();
    FAIL_CHECK("the bounds error was lost");
  } catch (const BoundsError&) {
    gpu.trim();
  }
  const u64 used = gpu.memory_usage().used;
  CHECK(used == sizeof(u32));
}

std::string refusal_with(const char* variable, const char* value) {
  const ScopedVariable changed(variable, value), quiet("SIMGPU_QUIET", "1");
  return run_child("opens the GPU").errors;
}

}  // namespace

TEST_CASE("child: runs a typical program" * doctest::skip()) {
  try {
    typical_program();
  } catch (const Error& error) {
    std::fprintf(stderr, "caught: %s\n", error.what());
    try {
      Device::open("cuda:0").sync();
    } catch (const BoundsError&) {  // NOLINT(bugprone-empty-catch): the first run may not have received it
    }
    typical_program();
  }
}

TEST_CASE("whichever call to the driver fails, it is reported, nothing leaks or hangs, and the device goes on") {
  SKIP_UNLESS(is_simulated(), "the simulator's fault injection");
  const ScopedVariable two("SIMGPU_DEVICES", "2"), quiet("SIMGPU_QUIET", "1"), no_ptxas("SIMGPU_PTXAS", "");
  const TemporaryFolder cache;
  const ScopedVariable warm("CUBE_CACHE", cache.path());
  run_child("runs a typical program");
  LoggedChild sound("runs a typical program");
  REQUIRE(sound.child->finish().errors == "");
  REQUIRE_FALSE(sound.has_leaked());
  std::streamoff start = 0;
  const Calls calls = calls_in(sound.log, start);
  CHECK(calls.size() > 45);

  for (const auto& [symbol, count] : calls) {
    // Running out of memory may be cured by trimming, and then there is nothing to report.
    for (const std::string code : {"999", "2"}) {
      if (code == "2" && symbol.find("Alloc") == std::string::npos && symbol != "cuLaunchKernel" &&
          symbol != "cuModuleLoadDataEx")
        continue;
      for (int call = 1; call <= count; ++call) {
        const std::string injected = detail::text({symbol, ":", call, ":", code});
        const ScopedVariable failure("SIMGPU_FAIL", injected);
        LoggedChild logged("runs a typical program");
        const ChildOutcome outcome = logged.child->finish(std::chrono::seconds(30));
        INFO(injected, ": ", outcome.errors, logged.exit_line());
        CHECK(outcome.status == 0);
        CHECK((code == "2" || outcome.count("CUDA_ERROR_UNKNOWN") == 1));
        CHECK_FALSE(logged.has_leaked());
      }
    }
  }
}

TEST_CASE("child: captures and replays" * doctest::skip()) {
  const Buffer<u32> x = device().upload({1u});
  try {
    device().replay(device().capture([&](const Stream& s) { step(s, 1, x, x); }));
    CHECK(x.download() == std::vector<u32>{11});
  } catch (const Error& error) {
    std::fputs(error.what(), stderr);
  }
}

TEST_CASE("a graph that finds no room is tried again after trimming, and then the error has the numbers") {
  SKIP_UNLESS(is_simulated(), "the simulator's fault injection");
  const ScopedVariable quiet("SIMGPU_QUIET", "1");
  const std::pair<std::string, int> calls[] = {
      {"cuStreamCreate", 2}, {"cuGraphInstantiateWithFlags", 1}, {"cuGraphLaunch", 1}};
  for (const auto& [symbol, first] : calls) {
    const std::string once = detail::text({symbol, ":", first, ":2"});
    CAPTURE(once);
    const ScopedVariable cured("SIMGPU_FAIL", once);
    CHECK(run_child("captures and replays").errors == "");
    const ScopedVariable lasting("SIMGPU_FAIL", detail::text({once, ",", symbol, ":", first + 1, ":2"}));
    CHECK(run_child("captures and replays").errors.starts_with("cuda:0 is out of memory: there was no room"));
  }
}

TEST_CASE("every error that cuda.h calls final says that the GPU is lost") {
  SKIP_UNLESS(is_simulated(), "the simulator's fault injection");
  for (const std::string code : {"226", "700", "721", "810", "911"}) {
    CAPTURE(code);
    const ScopedVariable quiet("SIMGPU_QUIET", "1"), failure("SIMGPU_FAIL", "cuGraphLaunch:1:" + code);
    CHECK(run_child("captures and replays").count("cannot use the GPU again") == 1);
  }
}

TEST_CASE("a GPU without memory pools runs the same program") {
  SKIP_UNLESS(is_simulated(), "the simulator's fault injection");
  const ScopedVariable two("SIMGPU_DEVICES", "2"), quiet("SIMGPU_QUIET", "1"),
      no_pool("SIMGPU_FAIL", "cuMemPoolCreate:1:801");
  LoggedChild logged("runs a typical program");
  CHECK(logged.child->finish().errors == "");
  CHECK_FALSE(logged.has_leaked());
  std::streamoff start = 0;
  CHECK(calls_in(logged.log, start)["cuMemAlloc_v2"] > 0);
}

TEST_CASE("the oldest driver that is supported runs the same program") {
  SKIP_UNLESS(is_simulated(), "the simulator");
  const ScopedVariable two("SIMGPU_DEVICES", "2"), old("SIMGPU_DRIVER_VERSION", "12000");
  const ChildOutcome outcome = run_child("runs a typical program");
  SKIP_UNLESS_AVAILABLE(outcome.count("NVRTC 12, which this driver needs, was not found") == 0, "NVRTC 12");
  CHECK(outcome.errors == "");
}

TEST_CASE("child: opens the GPU" * doctest::skip()) {
  try {
    Device::open("cuda");
  } catch (const DeviceError& error) {
    std::fputs(error.what(), stderr);
  }
}

TEST_CASE("no driver, no GPU, no NVRTC and an old driver each have their own message") {
  SKIP_UNLESS(is_cuda(), "a cuda device");
  CHECK(refusal_with("CUBE_TEST_MISSING", "libcuda.so").starts_with("cannot open cuda:0: no NVIDIA driver was found"));
  CHECK(refusal_with("CUBE_TEST_MISSING", "libnvrtc").starts_with("cannot open cuda:0: NVRTC 12"));
  CHECK(refusal_with(is_simulated() ? "SIMGPU_DEVICES" : "CUDA_VISIBLE_DEVICES", is_simulated() ? "0" : "")
            .starts_with("cannot open cuda:0: the NVIDIA driver finds no GPU"));
  SKIP_UNLESS(is_simulated(), "the simulator");
  CHECK(refusal_with("SIMGPU_DRIVER_VERSION", "11080")
            .ends_with("supports CUDA 11.8, and cube needs 12.0 or later. Update the driver"));
}

TEST_CASE("child: faults the GPU" * doctest::skip()) {
  const Kernel stray{"stray", [](Array<u32> a) { a.unchecked(u32{1} << 30) = 1; }};
  const Buffer<u32> x = device().zeros<u32>(1);
  mark_on(device(), x, 0);
  device().sync();
  const Graph graph = device().capture([&](const Stream& s) { s.launch(stray, one_unit, x); });
  step(device(), 0, x, x);
  device().new_stream().replay(graph);
  try {
    device().sync();
  } catch (const DeviceError& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  CHECK_THROWS_AS(x.download(), DeviceError);
}

TEST_CASE("a fault names the kernels that may have caused it, and the program ends cleanly") {
  SKIP_UNLESS(is_cuda(), "a cuda device");
  const ScopedVariable quiet("SIMGPU_QUIET", "1");
  const ChildOutcome outcome = run_child("faults the GPU");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(outcome.count("CUDA_ERROR_ILLEGAL_ADDRESS") >= 1);
  CHECK(outcome.count("\"stray\" (") == outcome.count("CUDA_ERROR_ILLEGAL_ADDRESS"));
  CHECK(outcome.count("\"mark\"") == 0);
  CHECK(outcome.count("CUBE_DEVICE=check") >= 1);
}

namespace {

// These are made before any device is open, and so are destroyed after the devices have shut down.
std::optional<Stream> static_stream;
std::optional<Event> static_event;
std::optional<Graph> static_graph;
HostBuffer<u32> static_host;

}  // namespace

TEST_CASE("child: ends with everything in flight" * doctest::skip()) {
  static_stream = device().new_stream();
  static_host = device().pinned<u32>(1);
  const Buffer<u32> x = static_stream->upload({1u});
  static_graph = device().capture([&](const Stream& s) { step(s, 1, x, x), s.copy(x, static_host); });
  static_stream->replay(*static_graph);
  static_event = static_stream->record();

  const pid_t forked = fork();
  if (forked == 0) {
    try {
      device().sync();
    } catch (const DeviceError& error) {
      std::exit(std::strstr(error.what(), "forked child") == nullptr);
    }
    std::exit(is_gpu());
  }
  int status = -1;
  waitpid(forked, &status, 0);
  CHECK(status == 0);

  const Kernel busy{"busy", [](Array<u32> a) { a[0] += 1; }};
  device().launch(busy, one_unit, x);
  std::thread([busy] {
    try {
      for (;;) device().launch(busy, one_unit, device().upload({1u})), device().sync();
    } catch (const DeviceError&) {
      pause();
    }
  }).detach();
}

TEST_CASE("static streams, events and graphs, a forked child and a busy thread all end silently") {
  const ScopedVariable quiet("SIMGPU_QUIET", "1");
  const ChildOutcome outcome = run_child("ends with everything in flight");
  CHECK(outcome.errors == "");
  CHECK(outcome.status == 0);
}

TEST_CASE("child: ends with pinned memory in use" * doctest::skip()) {
  // This handler comes before the device's, and so runs after it.
  std::atexit([] { std::fprintf(stderr, "read %u", static_host.values()[0]); });
  static_host = device().pinned<u32>(1);
  CHECK_NOTHROW(device().copy(device().upload({6u}), static_host));
}

TEST_CASE("child: ends during a native call" * doctest::skip()) {
  static std::atomic<bool> is_inside = false;
  std::thread([gpu = device()] {
    call_native(gpu, [](CUstream_st*) {
      is_inside = true;
      pause();
    });
  }).detach();
  while (!is_inside) std::this_thread::yield();
}

TEST_CASE("at exit, the context is not destroyed under pinned memory or under another thread's call") {
  for (const std::string name : {"ends with pinned memory in use", "ends during a native call"}) {
    if (is_vulkan() && name.ends_with("native call")) continue;
    CAPTURE(name);
    LoggedChild logged(name);
    const ChildOutcome outcome = logged.child->finish();
    CHECK(outcome.status == 0);
    CHECK(outcome.errors == std::string(name.ends_with("in use") ? "read 6" : ""));
    std::streamoff start = 0;
    CHECK(calls_in(logged.log, start)["cuDevicePrimaryCtxRelease_v2"] == 0);
  }
}

TEST_CASE("child: forks with idle pinned memory" * doctest::skip()) {
  const HostBuffer<u32> host = device().pinned<u32>(1);
  device().upload({1u}).download();  // It leaves a block in the pool.
  const pid_t forked = fork();
  if (forked == 0) {
    const auto is_refused = [](const auto& work) {
      try {
        work();
      } catch (const DeviceError& error) {
        return std::strstr(error.what(), "forked child") != nullptr;
      }
      return false;
    };
    _exit(is_refused([&] { host.write({2}); }) && is_refused([] { device().pinned<u32>(1); }) ? 0 : 1);
  }
  int status = -1;
  waitpid(forked, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a forked child is kept from its parent's pinned memory") {
  SKIP_UNLESS(is_cuda(), "a cuda device");
  const ScopedVariable quiet("SIMGPU_QUIET", "1");
  const ChildOutcome outcome = run_child("forks with idle pinned memory");
  CHECK(outcome.errors == "");
  CHECK(outcome.status == 0);
}
