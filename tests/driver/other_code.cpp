// Other CUDA code in the same process: its default streams, its captures and its resets. The tests call the driver as
// it would.
#include <cube/devices/cuda/driver.hpp>
#include <cube/interop.hpp>
#include <cube/runtime/environment.hpp>

#include "simulated.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <cube/dlpack.hpp>
#endif

#if CUBE_DETAIL_HAS_CUDA

using namespace cube;
using namespace testing;

namespace {

using Words = std::vector<u32>;

void ok(CUresult result) { REQUIRE(result == CUDA_SUCCESS); }
CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// It works in the primary context of GPU 0, as the runtime API would.
class Application {
  static detail::cuda::Library open() {
    detail::cuda::Library driver;
    driver.try_open("libcuda.so.1");
    return driver;
  }
  detail::cuda::Library library = open();
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxReset);
  CUBE_DETAIL_IMPORT(cuGraphGetNodes);

 public:
  Application() { enter(); }

  void enter() const {
    CUcontext context = nullptr;
    ok(cu.cuDevicePrimaryCtxRetain(&context, 0));
    ok(cu.cuCtxSetCurrent(context));
  }
  void reset() const { ok(cuDevicePrimaryCtxReset(0)); }

  CUstream new_stream(unsigned flags) const {
    CUstream stream = nullptr;
    ok(cu.cuStreamCreate(&stream, flags));
    return stream;
  }
  u32* allocate() const {
    CUdeviceptr made = 0;
    ok(cu.cuMemAlloc(&made, sizeof(u32)));
    return reinterpret_cast<u32*>(made);  // NOLINT(performance-no-int-to-ptr)
  }
  /// Like cudaMemset and cudaMemcpy to the device, it may return before the value is there.
  void write(CUstream stream, u32* to, u32 value) const { ok(cu.cuMemsetD32Async(address(to), value, 1, stream)); }
  u32 read(CUstream stream, const u32* from) const {
    u32 value = 0;
    ok(cu.cuMemcpyAsync(address(&value), address(from), sizeof value, stream));
    ok(cu.cuStreamSynchronize(stream));
    return value;
  }

  /// Checks that a capture survives `body`, and gets nothing from it.
  void capture_around(CUstream stream, const auto& body) const {
    ok(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    body();
    CUgraph graph = nullptr;
    std::size_t nodes = 1;
    ok(cu.cuStreamEndCapture(stream, &graph));
    ok(cuGraphGetNodes(graph, nullptr, &nodes));
    CHECK(nodes == 0);
    ok(cu.cuGraphDestroy(graph));
  }

  const detail::cuda::Driver& cu = detail::cuda::Driver::get();
};

void check_default_stream_is_ordered(CUstream usual) {
  const Application app;
  const Stream other = device().new_stream();
  u32* const foreign = app.allocate();
  app.write(usual, foreign, 1);
  const Buffer<u32> wrapped = wrap(device(), foreign, 1), own = other.upload({1u});
  step(other, 0, own, own);
  CHECK(app.read(usual, native_pointer(own)) == 10);
  step(other, 0, wrapped, wrapped);
  CHECK(app.read(usual, foreign) == 10);

  for (const Buffer<u32>& x : {wrapped, own}) {
    u32* const pointer = native_pointer(x);
    const Graph graph = device().capture([&](const Stream& s) {
      app.write(usual, pointer, 2);  // The stream stays usable while cube captures.
      step(s, 0, x, x);
    });
    other.replay(graph);
    CHECK(app.read(usual, pointer) == 20);
    app.write(usual, pointer, 3);
    step(device(), 0, x, x);
    app.write(usual, pointer, 4);
    CHECK(x.download() == Words{4});
    x.write({5});
    CHECK(app.read(usual, pointer) == 5);
  }

  // Memory is freed only after the work on it. The simulator would fault otherwise.
  {
    const Buffer<u32> brief = other.zeros<u32>(1);
    app.write(usual, native_pointer(brief), 6);
  }
  device().sync();
  ok(app.cu.cuStreamSynchronize(usual));
}

void check_refused(const auto& action, SourceLocation at = SourceLocation::here()) {
  check_error<Error>(action, {"other code is capturing", "device.capture"}, at);
}

void check_quiet(const std::string& name) {
  CAPTURE(name);
  const ChildOutcome outcome = run_child(name);
  CHECK(outcome.errors == "");
  CHECK(outcome.status == 0);
}

bool is_first_gpu() { return device().name() == "cuda:0"; }

}  // namespace

TEST_CASE("child: works on the legacy stream" * doctest::skip()) {
  check_default_stream_is_ordered(CU_STREAM_LEGACY);
  const Application app;
  const Stream apart = wrap_stream(device(), app.new_stream(CU_STREAM_NON_BLOCKING));
  for (CUstream producer : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    u32* const foreign = app.allocate();
    app.write(producer, foreign, 1);
    const Buffer<u32> x = wrap(apart, foreign, 1);
    step(apart, 0, x, x);
    CHECK(app.read(native_stream(apart), foreign) == 10);
  }
}

TEST_CASE("child: works on per-thread streams" * doctest::skip()) {
  detail::has_per_thread_streams = true;  // as interop.hpp does under CUDA_API_PER_THREAD_DEFAULT_STREAM
  check_default_stream_is_ordered(CU_STREAM_PER_THREAD);
  std::thread([] { check_default_stream_is_ordered(CU_STREAM_PER_THREAD); }).join();
  check_error<Unsupported>([] { wrap_stream(device(), nullptr); }, {"null stands for", "cudaStreamLegacy"});

  const Application app;
  const u64 used = device().memory_usage().used;
  Buffer<u32> x = device().zeros<u32>(1);
  app.write(CU_STREAM_PER_THREAD, native_pointer(x), 1);
  app.capture_around(CU_STREAM_PER_THREAD, [&] {
    check_refused([&] { step(device(), 0, x, x); });
    x = {};
    device().sync();
    CHECK(device().memory_usage().used > used);
  });
  device().sync();
  CHECK(device().memory_usage().used == used);
}

TEST_CASE("work on CUDA's default stream is ordered with cube's, on wrapped memory and on cube's own") {
  SKIP_UNLESS(is_first_gpu(), "cuda:0");
  check_quiet("works on the legacy stream");
  check_quiet("works on per-thread streams");
}

TEST_CASE("child: captures streams that cube uses" * doctest::skip()) {
  const Application app;
  const Stream other = device().new_stream();
  for (int kind = 0; kind < 3; ++kind) {
    CAPTURE(kind);
    std::optional<Stream> stream = kind == 0   ? wrap_stream(device(), app.new_stream(CU_STREAM_NON_BLOCKING))
                                   : kind == 1 ? device().new_stream()
                                               : device().default_stream();
    const Buffer<u32> x = other.upload({1u}), y = other.zeros<u32>(1), elsewhere = other.zeros<u32>(1);
    Buffer<u32> dropped = stream->upload({1u});
    const Graph graph = device().capture([&](const Stream& s) { step(s, 0, x, x); });
    const Event event = other.record();
    CUstream native = native_stream(*stream);
    step(*stream, 0, dropped, x);
    const u64 used = device().memory_usage().used;

    app.capture_around(native, [&] {
      check_refused([&] { step(*stream, 0, x, x); });
      check_refused([&] { step(*stream, 0, elsewhere, elsewhere); });
      check_refused([&] { stream->copy(x, y); });
      check_refused([&] { stream->upload({1u}); });
      check_refused([&] { stream->replay(graph); });
      check_refused([&] { static_cast<void>(stream->record()); });
      check_refused([&] { stream->wait(event); });
      check_refused([&] { stream->sync(); });
      check_refused([&] { call_native(*stream, [](CUstream_st*) { FAIL_CHECK("it was called"); }); });
      check_refused([&] { wrap(*stream, native_pointer(x), 1); });
      check_refused([&] { wrap_stream(device(), native); });
      if (kind != 0) check_refused([&] { wrap_stream(device(), nullptr); });
      // What the stream was given before can still be waited for, and what it used can be dropped.
      dropped = {};
      if (kind == 0) stream.reset();
      other.copy(x, y);
      other.sync();
    });
    CHECK(device().memory_usage().used == used - sizeof(u32));
    CHECK(y.download() == Words{10});
    step(stream.value_or(other), 0, x, x);
    CHECK(x.download() == Words{100});
  }
}

TEST_CASE("child: captures beside cube" * doctest::skip()) {
  const Application app;
  const auto work = [] {
    const HostBuffer<u32> host = device().pinned<u32>(1);
    const Buffer<u32> x = device().upload({1u});
    device().replay(device().capture([&](const Stream& s) { step(s, 0, x, x); }));
    device().new_stream().copy(x, host);
    static_cast<void>(device().record().is_done());
    CHECK(host.values()[0] == 10);
    mark_on(device(), x, 2);
    CHECK_THROWS_AS(device().sync(), BoundsError);
    device().trim();
  };
  app.capture_around(app.new_stream(CU_STREAM_DEFAULT), [&] {
    std::thread(work).join();
    work();
  });

  const auto thread_mode = [&] {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    ok(app.cu.cuThreadExchangeStreamCaptureMode(&mode));
    return mode;
  };
  CHECK(thread_mode() == CU_STREAM_CAPTURE_MODE_GLOBAL);
  call_native(device(), [&](CUstream_st*) { CHECK(thread_mode() == CU_STREAM_CAPTURE_MODE_GLOBAL); });
}

TEST_CASE("a stream that other code is capturing is refused, others go on, and the capture stays valid") {
  SKIP_UNLESS(is_first_gpu(), "cuda:0");
  check_quiet("captures beside cube");
  const ScopedVariable quiet("SIMGPU_QUIET", "1");  // It would print the answer about the legacy stream.
  check_quiet("captures streams that cube uses");
}

#if __has_include(<dlpack/dlpack.h>)
TEST_CASE("child: gives a tensor back during a capture" * doctest::skip()) {
  const Application app;
  const Stream consumer = wrap_stream(device(), app.new_stream(CU_STREAM_NON_BLOCKING));
  DLManagedTensor* const tensor = to_dlpack(consumer, device().zeros<u32>(1));
  app.write(native_stream(consumer), static_cast<u32*>(tensor->dl_tensor.data), 1);
  app.capture_around(native_stream(consumer), [&] {
    tensor->deleter(tensor);
    device().sync();
    CHECK(device().memory_usage().used == sizeof(u32));
  });
  device().sync();
  CHECK(device().memory_usage().used == 0);
}

TEST_CASE("a DLPack tensor that is deleted while its consumer's stream is captured keeps its memory until after") {
  SKIP_UNLESS(is_first_gpu(), "cuda:0");
  check_quiet("gives a tensor back during a capture");
}
#endif

TEST_CASE("child: resets with everything alive" * doctest::skip()) {
  const Application app;
  const Stream stream = device().new_stream(), wrapped = wrap_stream(device(), app.new_stream(CU_STREAM_DEFAULT));
  const HostBuffer<u32> host = device().pinned<u32>(1);
  static const Buffer<u32> x = stream.upload({1u});
  const Buffer<u32> foreign = wrap(wrapped, app.allocate(), 1, std::make_shared<int>());
  const Graph graph = device().capture([&](const Stream& s) { step(s, 0, x, x), s.copy(x, host); });
  stream.replay(graph);
  wrapped.copy(x, foreign);
  const Event event = stream.record();
  app.reset();

  const std::string then = detail::environment("CUBE_TEST_AFTER_RESET");
  if (then.ends_with("restart")) app.enter();
  if (!then.starts_with("use")) return;
  const auto check_told = [](const auto& action, SourceLocation at = SourceLocation::here()) {
    check_error<DeviceError>(action, {"cuda:0 has been reset"}, at);
  };
  check_told([&] { step(stream, 0, x, x); });
  check_told([&] { host.values(); });
  check_told([&] { x.write({1}); });
  check_told([&] { x.download(); });
  check_told([&] { event.sync(); });
  check_told([&] { device().replay(graph); });
  check_told([&] { native_stream(stream); });
  std::thread([&] { check_told([] { device().zeros<u32>(1); }); }).join();
}

TEST_CASE("after a reset, destructors and the exit are quiet, and any use is refused") {
  SKIP_UNLESS(is_first_gpu(), "cuda:0");
  const ScopedVariable quiet("SIMGPU_QUIET", "1");  // It would print the answers that show cube the reset.
  for (const std::string then : {"exit", "restart", "use", "use after restart"}) {
    CAPTURE(then);
    const ScopedVariable variable("CUBE_TEST_AFTER_RESET", then);
    check_quiet("resets with everything alive");
  }
}

TEST_CASE("child: resets after a failed launch" * doctest::skip()) {
  const Application app;
  mark_on(device(), device().zeros<u32>(1), 41);
  ok(app.cu.cuStreamSynchronize(CU_STREAM_LEGACY));
  app.reset();
}

TEST_CASE("a failure that nobody received before a reset is printed at exit") {
  SKIP_UNLESS(is_first_gpu(), "cuda:0");
  const ChildOutcome outcome = run_child("resets after a failed launch");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(outcome.count("cube: ") == 1);
  CHECK(outcome.count("index 41") == 1);

  SKIP_UNLESS(is_simulated(), "the simulator's fault injection");
  const ScopedVariable quiet("SIMGPU_QUIET", "1"), no_pool("SIMGPU_FAIL", "cuMemPoolCreate:1:801");
  CHECK(run_child("resets after a failed launch").count("a reset of the GPU lost its report") == 1);
}

#endif
