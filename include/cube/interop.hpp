// Shares buffers and streams with other CUDA code, and launches kernels that are written in CUDA C++. Nothing is
// copied.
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
namespace detail {

// nvcc defines it for --default-stream per-thread.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline const bool has_noted_per_thread_streams = has_per_thread_streams = true;
#endif

template <class T>
const Extent& extent_of(const Buffer<T>& buffer) {
  return HostAccess::contents(buffer).extent();
}
template <class T>
const Extent& extent_of(const TensorView<T>& view) {
  return HostAccess::contents(view).storage.extent();
}

template <class Handle>
struct ElementOf {};
template <class T>
struct ElementOf<Buffer<T>> : std::type_identity<T> {};
template <class T>
struct ElementOf<TensorView<T>> : std::type_identity<T> {};

template <class Handle>
concept BufferOrView = requires {
  typename ElementOf<Handle>::type;
};

/// The parameters of a lambda or a function, or void if they cannot be told.
template <class F>
struct ParametersOf : std::type_identity<void> {};
template <class F>
requires requires { &F::operator(); }
struct ParametersOf<F> : ParametersOf<decltype(&F::operator())> {};
template <class R, class... P, bool is_noexcept>
struct ParametersOf<R (*)(P...) noexcept(is_noexcept)> : std::type_identity<List<P...>> {};
template <class R, class C, class... P, bool is_noexcept>
struct ParametersOf<R (C::*)(P...) const noexcept(is_noexcept)> : std::type_identity<List<P...>> {};

template <class Parameters, class... T>
inline constexpr bool takes_pointers_to = false;
template <class... P, class... T>
requires(sizeof...(P) == sizeof...(T)) inline constexpr bool takes_pointers_to<List<CUstream_st*, P...>, T...> =
    ((std::is_pointer_v<P> && std::is_convertible_v<T*, P>)&&...);

template <class... P, class Work, class... H>
void call_with_pointers(List<CUstream_st*, P...>, const DeviceOrStream& on, const Work& work, const H&... handles) {
  const std::array<BufferAccess, sizeof...(H)> touches{
      BufferAccess{extent_of(handles), !std::is_const_v<std::remove_pointer_t<P>>}...};
  seam::call_native(*HostAccess::contents(on), {touches.data(), touches.size()}, [&](void* stream) {
    work(static_cast<CUstream_st*>(stream),
         // NOLINTNEXTLINE(performance-no-int-to-ptr)
         reinterpret_cast<typename ElementOf<H>::type*>(extent_of(handles).address)...);
  });
}

template <class P>
concept CudaParameter = (std::is_pointer_v<P> && StorableOrStruct<std::remove_const_t<std::remove_pointer_t<P>>>) ||
                        (!std::is_pointer_v<P> && ElementType<P> && HostNumber<P>);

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

/// A buffer over memory that other code has allocated, and that is ready at this point of the stream or of the device's
/// default stream, or on CUDA's default stream. cube lets go of `owner` once the last handle has gone and the work that
/// uses it has ended.
template <detail::StorableOrStruct T>
Buffer<T> wrap(const DeviceOrStream& on, T* pointer, detail::Size count, std::shared_ptr<const void> owner = {}) {
  return detail::Access::make<Buffer<T>>(
      detail::Storage(*detail::HostAccess::contents(on), pointer, count, sizeof(T), alignof(T), std::move(owner)));
}

/// A Stream over one of the device's primary context, which must outlive its handles. Null is the legacy default
/// stream.
inline Stream wrap_stream(const Device& device, CUstream_st* stream) {
  namespace seam = detail::seam;
  return detail::Access::make<Stream>(
      seam::wrap_stream(seam::device_of(*detail::HostAccess::contents(device)), stream));
}

/// The CUstream or cudaStream_t of a stream, or of a device's default stream. It is null on a device that is not a GPU.
inline CUstream_st* native_stream(const DeviceOrStream& stream) {
  return static_cast<CUstream_st*>(detail::seam::native_stream(*detail::HostAccess::contents(stream)));
}

/// The address of the first element. Work on CUDA's default stream is ordered with cube's. Of work on other streams,
/// `call_native` tells cube.
template <detail::BufferOrView Handle>
typename detail::ElementOf<Handle>::type* native_pointer(const Handle& handle) {
  return static_cast<typename detail::ElementOf<Handle>::type*>(
      detail::seam::native_pointer(detail::extent_of(handle)));
}

/// Calls `work(native stream, pointers...)` with the device's context current. What that queues on the stream is
/// ordered with other streams, and can be captured, as a launch can. It only reads the buffers that it takes as `const
/// T*`.
template <class Work, detail::BufferOrView... Handle>
void call_native(const DeviceOrStream& on, const Work& work, const Handle&... handles) {
  using Parameters = typename detail::ParametersOf<std::decay_t<Work>>::type;
  constexpr bool fits = detail::takes_pointers_to<Parameters, typename detail::ElementOf<Handle>::type...>;
  static_assert(fits,
                "cube: call_native's lambda takes a CUstream, and then a T* or a const T* for each buffer. Name the "
                "types, since const tells which buffers it only reads");
  if constexpr (fits) detail::call_with_pointers(Parameters(), on, work, handles...);
}

/// The `__global__` function of this name in `source`, whose parameters are `P...`. It is launched as any Kernel is,
/// with a Buffer for each pointer.
template <detail::CudaParameter... P>
requires(sizeof...(P) < 512) Kernel<void(typename detail::ProxyFor<P>::type...)> cuda_kernel(
    std::string name, std::string source, CudaOptions options = {}, SourceLocation at = SourceLocation::here()) {
  return detail::Access::make<Kernel<void(typename detail::ProxyFor<P>::type...)>>(
      std::make_shared<detail::SourceKernel>(std::move(name), detail::CudaSource{std::move(source), std::move(options)},
                                             at));
}

}  // namespace cube
