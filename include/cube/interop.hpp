// Shares buffers and streams with other CUDA code without copies, and launches kernels that are written in CUDA C++.
#pragma once

#include <array>
#include <cube/core/cuda_source.hpp>
#include <cube/cube.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

/// What both CUstream and cudaStream_t point to.
struct CUstream_st;

namespace cube {
namespace concepts {

/// A parameter of a `__global__` function: a number, or a pointer to what a buffer can hold.
template <class P>
concept CudaParameter =
    (std::is_pointer_v<P> && StorableOrStruct<std::remove_const_t<std::remove_pointer_t<P>>>) || Storable<P>;

}  // namespace concepts

namespace detail {

// nvcc defines it for --default-stream per-thread.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline const bool has_noted_per_thread_streams = has_per_thread_streams = true;
#endif

/// The memory from a handle's first element to its last.
template <class T>
const Extent& extent_of(const Buffer<T>& buffer) {
  return HostAccess::contents(buffer).extent();
}
template <class T>
const Extent& extent_of(const TensorView<T>& view) {
  const char* const remedy = "Pass its buffer(), which starts at its lowest address, or a copy made with ops::copy";
  return HostAccess::contents(view).expect_forward("a native pointer", remedy).storage.extent();
}

/// Calls the lambda of `call_native`, whose function type tells which buffers it only reads.
template <class Work, class Function, class... T>
struct NativeCall {
  static constexpr bool is_valid = false;
};
template <class Work, class R, class... P, bool is_noexcept, class... T>
requires(sizeof...(P) == sizeof...(T)) struct NativeCall<Work, R(CUstream_st*, P*...) noexcept(is_noexcept), T...> {
  static constexpr bool is_valid = std::is_invocable_v<const Work&, CUstream_st*, T*...>;

  static void run(const DeviceOrStream& on, const Work& work, const auto&... handles) {
    const std::array<BufferAccess, sizeof...(P)> accesses{BufferAccess{extent_of(handles), !std::is_const_v<P>}...};
    api::call_native(*HostAccess::contents(on), {accesses.data(), accesses.size()}, [&](void* stream) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      work(static_cast<CUstream_st*>(stream), reinterpret_cast<T*>(handles.address())...);
    });
  }
};

/// The type of a kernel's parameter that corresponds to one in CUDA C++.
template <class P>
struct ProxyFor : std::type_identity<Var<P>> {};
template <class T>
struct ProxyFor<T*> : std::type_identity<Array<T>> {};

class SourceKernel final : public KernelCore {
 public:
  SourceKernel(std::string name, CudaSource given, SourceLocation at)
      : KernelCore(std::move(name), {}, at), given_(std::move(given)) {
    source = &given_;
  }
  void run_lambda(const Argument*) override {}

 private:
  CudaSource given_;
};

}  // namespace detail

/// A buffer over memory that other code has allocated. The memory must be ready at this point of `on`, or on CUDA's
/// default stream. cube releases `owner` once the last handle is destroyed and the work that uses it has finished.
template <concepts::StorableOrStruct T>
Buffer<T> wrap(const DeviceOrStream& on, T* pointer, proxy::Size count, std::shared_ptr<const void> owner = {}) {
  return detail::Access::make<Buffer<T>>(
      detail::Storage(*detail::HostAccess::contents(on), pointer, count, sizeof(T), alignof(T), std::move(owner)));
}

/// Wraps a CUDA stream of the device's primary context, which must outlive the result and its copies. Null is the
/// legacy default stream.
inline Stream wrap_stream(const Device& device, CUstream_st* stream) {
  namespace api = detail::api;
  return detail::Access::make<Stream>(api::wrap_stream(api::device_of(*detail::HostAccess::contents(device)), stream));
}

/// The CUstream or cudaStream_t of a stream, or of a device's default stream. It is null on a device that is not a GPU.
inline CUstream_st* native_stream(const DeviceOrStream& stream) {
  return static_cast<CUstream_st*>(detail::api::native_stream(*detail::HostAccess::contents(stream)));
}

/// The address of the first element. Work on CUDA's default stream is ordered with cube's. For work on other
/// streams, use `call_native`.
template <concepts::BufferOrView Handle>
typename Handle::value_type* native_pointer(const Handle& handle) {
  return static_cast<typename Handle::value_type*>(detail::api::native_pointer(detail::extent_of(handle)));
}

/// Calls `work(native stream, pointers...)` with the device's context current. What that queues on the stream is
/// ordered with other streams, and can be captured, as a launch can. A buffer that it takes as `const T*` is only read.
template <class Work, concepts::BufferOrView... Handle>
void call_native(const DeviceOrStream& on, const Work& work, const Handle&... handles) {
  using Function = typename detail::FunctionTypeOf<std::decay_t<Work>>::type;
  using Call = detail::NativeCall<Work, Function, typename Handle::value_type...>;
  static_assert(Call::is_valid,
                "cube: call_native's lambda takes a CUstream, and then a T* or a const T* for each buffer. Name the "
                "types, since const tells which buffers it only reads");
  if constexpr (Call::is_valid) Call::run(on, work, handles...);
}

/// A Kernel for the `__global__` function of this name in `source`, whose parameters are `P...`. It has an `Array<T>`
/// for each `T*` and a `Var<T>` for each number, and is launched as any other is.
template <concepts::CudaParameter... P>
requires(sizeof...(P) < 512) auto cuda_kernel(std::string name, std::string source, CudaOptions options = {},
                                              SourceLocation at = SourceLocation::here()) {
  return detail::Access::make<Kernel<void(typename detail::ProxyFor<P>::type...)>>(
      std::make_shared<detail::SourceKernel>(std::move(name), detail::CudaSource{std::move(source), std::move(options)},
                                             at));
}

}  // namespace cube
