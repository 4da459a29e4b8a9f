// Sharing memory and streams with other code, which here is the driver itself, or on check the host.
#include <cube/devices/cuda/driver.hpp>
#include <cube/interop.hpp>
#include <cube/runtime/backend.hpp>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

#if CUBE_DETAIL_HAS_CUDA
const detail::cuda::Driver& cu() { return detail::cuda::Driver::get(); }
#endif

void native_copy([[maybe_unused]] CUstream_st* stream, const u32* from, u32* to, std::size_t count) {
  if (!is_cuda()) return void(std::copy_n(from, count, to));
#if CUBE_DETAIL_HAS_CUDA
  CHECK(cu().cuMemcpyAsync(detail::address_of(to), detail::address_of(from), 4 * count, stream) == CUDA_SUCCESS);
#endif
}

/// Memory that cube has not allocated.
std::shared_ptr<u32> foreign_memory(std::size_t count) {
#if CUBE_DETAIL_HAS_CUDA
  if (is_cuda()) {
    CUdeviceptr address = 0;
    call_native(device(), [&](CUstream_st*) { REQUIRE(cu().cuMemAlloc(&address, 4 * count) == CUDA_SUCCESS); });
    return {reinterpret_cast<u32*>(detail::host_pointer(address)),
            [address](u32*) { call_native(device(), [&](CUstream_st*) { cu().cuMemFree(address); }); }};
  }
#endif
  return {new u32[count](), std::default_delete<u32[]>()};
}

constexpr const char* own_source = R"(
namespace mine {
template <int factor>
__global__ void scale(unsigned char tag, const unsigned* in, double term, unsigned* out, long long count) {
  extern __shared__ unsigned staged[];
  staged[threadIdx.x + 20000] = in[threadIdx.x];
  if (threadIdx.x < count) out[threadIdx.x] = factor * staged[threadIdx.x + 20000] + unsigned(term) + tag;
}
}
__device__ unsigned calls;
extern "C" __global__ void __launch_bounds__(64) count_calls(unsigned* out) { if (threadIdx.x == 0) *out = ++calls; }
)";

}  // namespace

TEST_CASE("native work is ordered with other streams, as a launch is") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = first.upload({1u, 2u}), y = first.empty<u32>(2);
  step(first, 0, x, x);
  call_native(
      second, [](CUstream_st* s, const u32* from, u32* to) { native_copy(s, from, to, 2); }, x, y.view({2}));
  step(first, 0, x, x);
  step(first, 0, x, y);
  CHECK(y.download() == std::vector<u32>{730, 1460});

  const Buffer<u32> elsewhere = Device::open("check:sm_80").zeros<u32>(1);
  check_error<LaunchError>(
      [&] {
        call_native(
            first, [](CUstream_st*, u32*, u32*) {}, x, elsewhere);
      },
      {"buffer 2", "check:sm_80"});
}

TEST_CASE("native work that waits for its stream finds what other streams were given before") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = device().upload({1u}), y = device().zeros<u32>(1);
  device().sync();
  step(first, 0, x, x);
  const auto copy_and_wait = [&](CUstream_st* s, const u32* from, u32* to) {
    native_copy(s, from, to, 1);
    second.sync();
  };
  call_native(second, copy_and_wait, x, y);
  CHECK(y.download() == std::vector<u32>{10});
}

TEST_CASE("work that another stream gets during a native call is not forgotten") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = device().upload({1u}), y = device().zeros<u32>(1);
  device().sync();
  call_native(
      first, [&](CUstream_st*, u32*) { second.copy(x, y); }, x);
  step(first, 0, x, x);
  first.sync();
  CHECK(y.download() == std::vector<u32>{1});
}

TEST_CASE("native work passes a failure on, and does not clear one") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> good = device().upload({4u}), bad = device().zeros<u32>(1), derived = device().zeros<u32>(1);
  const auto copy = [](const Stream& stream, const Buffer<u32>& in, const Buffer<u32>& out) {
    call_native(
        stream, [](CUstream_st* s, const u32* from, u32* to) { native_copy(s, from, to, 1); }, in, out);
  };
  mark_on(device(), bad, 9);
  copy(device().new_stream(), bad, derived);
  check_error<BoundsError>([&] { derived.download(); }, {"index 9", "native code"});
  copy(device().default_stream(), good, derived);
  CHECK_THROWS_AS(derived.download(), BoundsError);
  derived.write({0});
  copy(device().default_stream(), good, derived);
  CHECK(derived.download() == std::vector<u32>{4});
  SKIP_UNLESS(is_cuda(), "a cuda device");
  device().replay(device().capture([&](const Stream& stream) { copy(stream, bad, derived); }));
  CHECK_THROWS_AS(derived.download(), BoundsError);
}

TEST_CASE("raw pointers and streams work in the stream's order, and events order them across streams") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream first = device().new_stream(), second = device().new_stream();
  const Buffer<u32> x = first.upload({1u, 2u, 3u}), y = second.empty<u32>(2);
  second.wait(first.record());
  call_native(device(), [&](CUstream_st*) {
    native_copy(native_stream(second), native_pointer(x.slice(1, 3)), native_pointer(y), 2);
  });
  device().sync();
  step(device(), 0, y, y);
  CHECK(y.download() == std::vector<u32>{20, 30});
  CHECK(native_pointer(Buffer<u32>()) == nullptr);
  CHECK((native_stream(device()) != nullptr) == is_cuda());
}

TEST_CASE("wrapped memory is used in place, and its owner is released only after the work") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  std::shared_ptr<u32> memory = foreign_memory(4);
  const std::weak_ptr<u32> watched = memory;
  const Buffer<u32> out = device().zeros<u32>(4);
  const u64 used = device().memory_usage().used;
  {
    const Buffer<u32> wrapped = wrap(device(), memory.get(), 4, memory);
    CHECK(native_pointer(wrapped) == memory.get());
    CHECK(device().memory_usage().used == used);
    memory.reset();
    wrapped.write(iota<u32>(4));
    step(device().new_stream(), 0, wrapped, out);
  }
  if (is_cuda()) CHECK(!watched.expired());
  CHECK(out.download() == std::vector<u32>{0, 7, 14, 21});
  CHECK(watched.expired());
}

TEST_CASE("owners are released by a program that never syncs") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const auto memory = foreign_memory(1);
  wrap(device(), memory.get(), 1).write({0});
  for (int i = 0; i < 100; ++i) mark_on(device(), wrap(device(), memory.get(), 1, memory), 0);
  for (int i = 0; i < 100'000 && memory.use_count() > 1; ++i) wrap(device(), memory.get(), 0);
  CHECK(memory.use_count() == 1);
}

TEST_CASE("memory that is wrapped twice counts as overlapping") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Kernel reread{"reread", [](Array<const u32> a, Array<u32> b) {
                        const auto before = a[0];
                        b[0] = before + 1;
                        b[1] = a[0];
                      }};
  const Buffer<u32> x = device().upload({1u, 0u});
  device().launch(reread, one_unit, wrap(device(), native_pointer(x), 2), x);
  CHECK(x.download() == std::vector<u32>{2, 2});

  const Device check = Device::open("check");
  u32 host[2] = {};
  const Kernel shift{"shift", [](Array<const u32> a, Array<u32> b) { b[unit_pos()] = a[1 - unit_pos()]; }};
  check.launch(shift, {.units = 2}, wrap(check, host, 2), wrap(check, host, 2));
  check_error<CheckError>([&] { check.sync(); }, {"race"});
}

TEST_CASE("a pointer that the device cannot use is refused") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const auto memory = foreign_memory(4);
  check_error<Error>([] { wrap<u32>(device(), nullptr, 3); }, {"3 elements", "not null"});
  check_error<Error>([&] { wrap(device(), reinterpret_cast<u64*>(memory.get() + 1), 1); }, {"aligned to 8"});
  CHECK(wrap<u32>(device(), nullptr, 0).download().empty());
  SKIP_UNLESS(is_cuda(), "a cuda device");
  u32 on_host[4];
  check_error<LaunchError>([&] { wrap(device(), on_host, 4); }, {"cannot reach", "upload"});
  check_error<BoundsError>([&] { wrap(device(), memory.get() + 1, 1 << 30); }, {"allocation ends"});
  const std::optional<Device> other = sibling_device();
  SKIP_UNLESS_AVAILABLE(other, "a second GPU");
  check_error<LaunchError>([&] { wrap(*other, memory.get(), 4); }, {"they are on " + device().name()});
  check_error<LaunchError>([&] { wrap_stream(*other, native_stream(device())); }, {"primary context"});
}

TEST_CASE("a wrapped stream is ordered with cube's own, and is left alive") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream owner = device().new_stream();
  for (CUstream_st* const native : {native_stream(owner), static_cast<CUstream_st*>(nullptr)}) {
    const Buffer<u32> x = device().upload({1u});
    {
      const Stream wrapped = wrap_stream(device(), native);
      CHECK(native_stream(wrapped) == native);
      step(wrapped, 0, x, x);
    }
    step(owner, 1, x, x);
    CHECK(x.download() == std::vector<u32>{101});
  }
}

TEST_CASE("native work is captured on a GPU, and refused where it cannot be") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> x = device().upload({1u}), y = device().zeros<u32>(1);
  const auto body = [&](const Stream& stream) {
    call_native(
        stream, [](CUstream_st* s, const u32* from, u32* to) { native_copy(s, from, to, 1); }, x, y);
  };
  device().precompile(body);
  if (!is_cuda()) return check_error<Unsupported>([&] { static_cast<void>(device().capture(body)); }, {"call_native"});
  const Graph graph = device().capture(body);
  CHECK(y.download() == std::vector<u32>{0});
  x.write({8});
  device().new_stream().replay(graph);
  CHECK(y.download() == std::vector<u32>{8});
}

TEST_CASE("the user's own CUDA C++ is launched on buffers, as any kernel is") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const auto scale =
      cuda_kernel<u8, const u32*, f64, u32*, i64>("mine::scale<3>", own_source, {.shared_bytes = 90'000});
  const Buffer<u32> x = device().upload(iota<u32>(4)), y = device().zeros<u32>(4);
  if (!is_cuda())
    return check_error<Unsupported>([&] { device().launch(scale, {.units = 4}, 1, x, 2.0, y, 3); },
                                    {"scale<3>", "CUDA C++"});
  SKIP_UNLESS(device().target().max_shared_bytes() >= 90'000, "more shared memory");
  device().new_stream().launch(scale, {.units = 4}, 1, x, 10.0, y, 3);
  CHECK(y.download() == std::vector<u32>{11, 14, 17, 0});
  device().replay(device().capture([&](const Stream& s) { s.launch(scale, {.units = 4}, 0, y, 0.0, y, 4); }));
  CHECK(y.download() == std::vector<u32>{33, 42, 51, 0});
  check_error<LaunchError>([&] { device().launch(scale, {.units = 4}, 256, x, 0.0, y, 3); }, {"argument 1 is 256"});
}

TEST_CASE("the user's CUDA C++ is loaded once for all shapes of launch, and its mistakes are reported") {
  SKIP_UNLESS(is_cuda(), "a cuda device");
  const Buffer<u32> out = device().zeros<u32>(1);
  const auto count_calls = cuda_kernel<u32*>("count_calls", own_source);
  for (const int units : {1, 32, 64}) device().launch(count_calls, {.units = units}, out);
  CHECK(out.download() == std::vector<u32>{3});

  check_error<LaunchError>([&] { device().launch(count_calls, {.units = 128}, out); }, {"128 units", "allow 64"});
  check_error<CompileError>(
      [&] { device().launch(cuda_kernel<u32*, f32>("count_calls", own_source), one_unit, out, 1); },
      {"count_calls", "interop.cpp:"});
  check_error<CompileError>([&] { device().launch(cuda_kernel<u32*>("missing", own_source), one_unit, out); },
                            {"missing"});
  check_error<LaunchError>(
      [&] { device().launch(cuda_kernel<u32*>("count_calls", own_source, {.shared_bytes = 1 << 20}), one_unit, out); },
      {"1048576 bytes"});
}
