// DLPack in and out. The driver itself stands for the other library, or on check the host does.
#include <cube/devices/cuda/driver.hpp>
#include <cube/dlpack.hpp>
#include <cube/runtime/backend.hpp>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

DLDevice own_place() {
  return is_cuda() ? DLDevice{kDLCUDA, std::stoi(device().name().substr(5))} : DLDevice{kDLCPU, 0};
}

/// Queues a copy of which cube knows nothing.
void copy_unannounced([[maybe_unused]] const Stream& stream, const void* from, void* to, std::size_t bytes) {
  if (!is_cuda()) return void(std::memcpy(to, from, bytes));
#if CUBE_DETAIL_HAS_CUDA
  call_native(device(), [&](CUstream_st*) {
    CHECK(detail::cuda::Driver::get().cuMemcpyAsync(detail::address_of(to), detail::address_of(from), bytes,
                                                    native_stream(stream)) == CUDA_SUCCESS);
  });
#endif
}

/// Another library's tensor, over the numbers from 0 to 23.
template <class Managed = DLManagedTensor>
struct Produced {
  explicit Produced(std::vector<i64> sizes, std::vector<i64> steps = {})
      : shape(std::move(sizes)), strides(std::move(steps)) {
    device().sync();
    managed.dl_tensor = {native_pointer(memory),
                         own_place(),
                         static_cast<int>(shape.size()),
                         {kDLUInt, 32, 1},
                         shape.data(),
                         strides.empty() ? nullptr : strides.data(),
                         0};
    managed.manager_ctx = this;
    managed.deleter = [](Managed* self) { ++static_cast<Produced*>(self->manager_ctx)->deletions; };
  }
  Produced(const Produced&) = delete;
  Produced& operator=(const Produced&) = delete;
  ~Produced() {
    device().sync();
    CHECK(deletions == (managed.deleter != nullptr ? 1 : 0));
  }

  TensorView<u32> view() { return from_dlpack<TensorView<u32>>(device(), &managed); }
  Buffer<u32> buffer() { return from_dlpack<Buffer<u32>>(device(), &managed); }

  const Buffer<u32> memory = device().upload(iota<u32>(24));
  std::vector<i64> shape, strides;
  Managed managed = {};
  int deletions = 0;
};

template <class Kind = Error>
void check_tensor_refused(void (*spoil)(DLTensor&), std::initializer_list<std::string> mentions) {
  Produced produced({2, 3}, {3, 1});
  spoil(produced.managed.dl_tensor);
  check_error<Kind>([&] { produced.view(); }, mentions);
  CHECK(produced.deletions == 1);
}

template <class T>
void check_dtype_is(int code) {
  DLManagedTensor* const tensor = to_dlpack(device(), device().zeros<T>(3));
  const DLDataType dtype = tensor->dl_tensor.dtype;
  CHECK(std::vector<int>{dtype.code, dtype.bits, dtype.lanes} == std::vector<int>{code, 8 * sizeof(T), 1});
  CHECK(from_dlpack<Buffer<T>>(device(), tensor).size() == 3);
}

}  // namespace

TEST_CASE("a DLPack tensor is used in place, with its strides and its offset") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  CHECK(Produced({2, 3}).view().download() == iota<u32>(6));
  CHECK(Produced({2, 3}, {3, 1}).buffer().download() == iota<u32>(6));
  CHECK(Produced({2, 3}, {1, 4}).view().download() == std::vector<u32>{0, 4, 8, 1, 5, 9});
  CHECK(Produced({2, 2}, {0, 23}).view().download() == std::vector<u32>{0, 23, 0, 23});

  Produced shifted({2});
  shifted.managed.dl_tensor.byte_offset = 12;
  shifted.managed.deleter = nullptr;
  mark_on(device(), shifted.buffer(), 1);
  CHECK(shifted.memory.slice(2, 6).download() == std::vector<u32>{2, 3, 1, 5});
}

TEST_CASE("a DLPack tensor may have rank 0, be empty, and have any stride along an axis of size 1") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  Produced scalar({});
  scalar.managed.dl_tensor.byte_offset = 20;
  const TensorView<u32> one = scalar.view();
  CHECK(one.rank() == 0);
  CHECK(one.download() == std::vector<u32>{5});

  Produced empty({3, 0, 2}, {-1, 7, 9});
  empty.managed.dl_tensor.data = nullptr;
  const TensorView<u32> none = empty.view();
  CHECK(none.shape(0) == 3);
  CHECK(none.download().empty());

  CHECK(Produced({1, 4}, {-3, 1}).view().stride(0) == 4);
  CHECK(Produced({2, 1, 2}, {2, 77, 1}).buffer().download() == iota<u32>(4));
}

TEST_CASE("a DLPack tensor with negative strides comes in without a copy, and goes out as it came") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  Produced produced({3, 2, 2}, {-8, 4, -2});
  produced.managed.dl_tensor.byte_offset = 19 * sizeof(u32);
  const TensorView<u32> view = produced.view();
  CHECK(view.signed_strides() == produced.strides);
  CHECK(view.address() == produced.memory.slice(1, 24).address());
  CHECK(view.download() == std::vector<u32>{19, 17, 23, 21, 11, 9, 15, 13, 3, 1, 7, 5});

  DLManagedTensor* const exported = to_dlpack(device(), view);
  const DLTensor& tensor = exported->dl_tensor;
  CHECK(tensor.data == native_pointer(produced.memory) + 19);
  CHECK(std::vector(tensor.strides, tensor.strides + 3) == produced.strides);
  check_error<Error>([&] { from_dlpack<Buffer<u32>>(device(), exported); }, {"Ask for a TensorView"});
  check_error<Error>([&] { from_dlpack<Buffer<u32>>(device(), to_dlpack(device(), produced.memory.view({24}, {-1}))); },
                     {"Ask for a TensorView"});
  check_error<Error>([&] { native_pointer(view); }, {"[-8, 4, -2]", "buffer()"});
}

TEST_CASE("a DLPack tensor that cube cannot use is refused, and deleted once") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  check_tensor_refused([](DLTensor& t) { t.dtype.code = kDLFloat; }, {"holds f32, not u32"});
  check_tensor_refused([](DLTensor& t) { t.dtype.bits = 16; }, {"holds u16"});
  check_tensor_refused([](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }, {"type code 5 of 64 bits"});
  check_tensor_refused([](DLTensor& t) { t.dtype.lanes = 4; }, {"4 lanes"});
  check_tensor_refused([](DLTensor& t) { t.ndim = -1; }, {"ndim is -1"});
  check_tensor_refused([](DLTensor& t) { t.shape = nullptr; }, {"shape must point"});
  check_tensor_refused([](DLTensor& t) { t.shape[1] = -3; }, {"axis 1 has size -3"});
  check_tensor_refused([](DLTensor& t) { t.strides[0] = -(i64{1} << 55); }, {"past all memory"});
  check_tensor_refused([](DLTensor& t) { t.strides[1] = i64{1} << 62; }, {"past all memory"});
  check_tensor_refused([](DLTensor& t) { t.byte_offset = -u64{4}; }, {"past all memory"});
  check_tensor_refused([](DLTensor& t) { t.byte_offset = 2; }, {"aligned to 4"});
  check_tensor_refused([](DLTensor& t) { t.data = nullptr, t.byte_offset = 256; }, {"null", "[2, 3]"});
  check_tensor_refused<LaunchError>([](DLTensor& t) { t.device = {kDLCUDA, 9}; }, {"on cuda:9", device().name()});
  check_tensor_refused<LaunchError>([](DLTensor& t) { t.device = {kDLVulkan, 0}; }, {"type 7"});
  check_error<Error>([] { Produced({2, 3}, {1, 2}).buffer(); }, {"[1, 2]", "TensorView"});
  check_error<Error>([] { from_dlpack<Buffer<u32>, DLManagedTensor>(device(), nullptr); }, {"null"});
  SKIP_UNLESS(is_cuda(), "a cuda device");
  check_tensor_refused<LaunchError>([](DLTensor& t) { t.device = {kDLCPU, 0}; }, {"host's memory"});
  check_tensor_refused<BoundsError>([](DLTensor& t) { t.strides[0] = i64{1} << 36; }, {"allocation ends"});
}

TEST_CASE("a DLPack tensor in pinned memory serves every device") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const HostBuffer<u32> pinned = device().pinned<u32>(2);
  pinned.write({5, 6});
  Produced produced({2});
  produced.managed.dl_tensor.data = pinned.values().data();
  produced.managed.dl_tensor.device = {kDLCUDAHost, 0};
  mark_on(device(), produced.buffer(), 0);
  device().sync();
  CHECK(values_of(pinned) == std::vector<u32>{1, 6});
}

TEST_CASE("work on a DLPack tensor follows its producer's stream, and its deleter follows that work") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> out = device().zeros<u32>(2);
  Produced produced({2});
  const Stream producer = device().new_stream();
  u32* const data = native_pointer(produced.memory);
  copy_unannounced(producer, data + 10, data, 8);
  {
    const auto taken = from_dlpack<Buffer<u32>>(producer, &produced.managed);
    step(device().new_stream(), 0, taken, out);
    CHECK(produced.deletions == 0);
  }
  if (is_cuda()) CHECK(produced.deletions == 0);
  CHECK(out.download() == std::vector<u32>{70, 77});
}

TEST_CASE("to_dlpack describes the very elements of a buffer or a view") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> x = device().upload(iota<u32>(12));
  DLManagedTensor* const tensor = to_dlpack(device(), x.view({3, 4}).slice(1, 1, 3).transpose());
  const DLTensor& t = tensor->dl_tensor;
  CHECK(t.data == native_pointer(x) + 1);
  CHECK(t.byte_offset == 0);
  CHECK(t.device.device_type == own_place().device_type);
  CHECK(t.device.device_id == own_place().device_id);
  CHECK(std::vector<i64>(t.shape, t.shape + t.ndim) == std::vector<i64>{2, 3});
  CHECK(std::vector<i64>(t.strides, t.strides + t.ndim) == std::vector<i64>{1, 4});
  CHECK(from_dlpack<TensorView<u32>>(device(), tensor).download() == std::vector<u32>{1, 5, 9, 2, 6, 10});

  CHECK(from_dlpack<TensorView<u32>>(device(), to_dlpack(device(), x.slice(7, 8).view({}))).rank() == 0);
  for (const Buffer<u32>& empty : {Buffer<u32>(), x.slice(5, 5)}) {
    DLManagedTensor* const none = to_dlpack(device(), empty);
    CHECK(none->dl_tensor.data == nullptr);
    CHECK(none->dl_tensor.shape[0] == 0);
    none->deleter(none);
  }
}

TEST_CASE("a second GPU has its own number in DLPack") {
  SKIP_UNLESS(is_cuda(), "a cuda device");
  SKIP_UNLESS_AVAILABLE(sibling_device(), "a second GPU");
  const Device other = *sibling_device();
  DLManagedTensor* const tensor = to_dlpack(other, other.zeros<u32>(1));
  CHECK("cuda:" + std::to_string(tensor->dl_tensor.device.device_id) == other.name());
  check_error<LaunchError>([&] { from_dlpack<Buffer<u32>>(device(), tensor); }, {"it is on " + other.name()});
}

TEST_CASE("each kind of element has DLPack's code") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  check_dtype_is<i8>(kDLInt), check_dtype_is<i64>(kDLInt), check_dtype_is<u16>(kDLUInt);
  check_dtype_is<f16>(kDLFloat), check_dtype_is<f64>(kDLFloat), check_dtype_is<bf16>(kDLBfloat);
#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MINOR_VERSION >= 1
  check_dtype_is<bool>(kDLBool), check_dtype_is<e4m3>(kDLFloat8_e4m3fn), check_dtype_is<e5m2>(kDLFloat8_e5m2);
#else
  check_dtype_is<bool>(6), check_dtype_is<e4m3>(10), check_dtype_is<e5m2>(12);
#endif
}

TEST_CASE("a DLPack consumer's stream follows cube's work, and cube's follows the consumer's after the deleter") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Stream own = device().new_stream(), consumer = device().new_stream();
  const Buffer<u32> x = device().zeros<u32>(3), values = device().upload({7u, 9u});
  device().sync();
  own.copy(values.slice(0, 1), x.slice(0, 1));
  DLManagedTensor* const tensor = to_dlpack(consumer, x);
  auto* const data = static_cast<u32*>(tensor->dl_tensor.data);
  copy_unannounced(consumer, data, data + 1, 4);
  consumer.sync();

  copy_unannounced(consumer, data, data + 2, 4);
  tensor->deleter(tensor);
  own.copy(values.slice(1, 2), x.slice(0, 1));
  own.sync();
  CHECK(x.download() == std::vector<u32>{9, 7, 7});
}

TEST_CASE("memory given to a DLPack consumer lasts until its work has ended, also if it is deleted in a capture") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  for (const bool is_in_capture : {false, true}) {
    const Stream own = device().new_stream(), consumer = device().new_stream();
    const Buffer<u32> out = device().zeros<u32>(1);
    device().sync();
    const u64 used = device().memory_usage().used;
    Buffer<u32> x = device().zeros<u32>(1);
    DLManagedTensor* const tensor = to_dlpack(consumer, x);
    mark_on(own, x, 0);  // The memory is freed on the stream that used it last.
    x = {};
    device().sync();
    CHECK(device().memory_usage().used > used);

    copy_unannounced(consumer, tensor->dl_tensor.data, native_pointer(out), 4);
    if (is_in_capture) {
      static_cast<void>(device().capture([&](const Stream&) { tensor->deleter(tensor); }));
    } else {
      tensor->deleter(tensor);
    }
    own.sync();
    device().sync();
    CHECK(out.download() == std::vector<u32>{1});
    CHECK(device().memory_usage().used == used);
  }
}

TEST_CASE("what a failed launch left is not exported, and a failure is shared with a tensor that is") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> x = device().zeros<u32>(2);
  const auto borrowed = from_dlpack<Buffer<u32>>(device(), to_dlpack(device(), x));
  mark_on(device().new_stream(), x.slice(0, 1), 8);
  check_error<BoundsError>([&] { (void)to_dlpack(device(), x); }, {"index 8"});
  check_error<BoundsError>([&] { borrowed.download(); }, {"index 8"});
  CHECK(from_dlpack<Buffer<u32>>(device(), to_dlpack(device(), x.slice(1, 2))).download() == std::vector<u32>{0});
}

TEST_CASE("to_dlpack refuses a stream of another device, and one that runs nothing") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
  const Buffer<u32> x = device().zeros<u32>(1);
  check_error<LaunchError>([&] { static_cast<void>(to_dlpack(Device::open("check:sm_80"), x)); },
                           {"buffer on " + device().name(), "check:sm_80"});
  check_error<Error>([&] { device().precompile([&](const Stream& s) { static_cast<void>(to_dlpack(s, x)); }); },
                     {"outside capture"});
}

TEST_CASE("a versioned DLPack tensor goes in and out, unless it is read-only or of another major version") {
  SKIP_UNLESS(!is_vulkan(), "a device that shares its memory with other code");
#ifdef DLPACK_MAJOR_VERSION
  auto* const tensor = to_dlpack<DLManagedTensorVersioned>(device(), device().upload({4u, 5u}));
  CHECK(tensor->version.major == 1);
  CHECK(tensor->version.minor == DLPACK_MINOR_VERSION);
  CHECK(tensor->flags == 0);
  CHECK(from_dlpack<Buffer<u32>>(device(), tensor).download() == std::vector<u32>{4, 5});

  const auto take = [](DLPackVersion version, u64 flags) {
    Produced<DLManagedTensorVersioned> produced({2});
    produced.managed.version = version;
    produced.managed.flags = flags;
    return produced.buffer().download();
  };
  CHECK(take({1, 99}, DLPACK_FLAG_BITMASK_IS_COPIED) == iota<u32>(2));
  check_error<Error>([&] { take({2, 0}, 0); }, {"version is 2.0"});
  check_error<Error>([&] { take({1, 0}, DLPACK_FLAG_BITMASK_READ_ONLY); }, {"read-only"});
#else
  SKIP_UNLESS_AVAILABLE(false, "the header of DLPack 1.0 or later");
#endif
}
