// Imports and exports tensors through DLPack, without copies. It needs dlpack/dlpack.h.
#pragma once

#include <dlpack/dlpack.h>

#include <cube/dlpack/description.hpp>
#include <cube/dlpack/export.hpp>
#include <cube/interop.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace cube {
namespace concepts {

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
template <class M>
concept DlpackTensor = OneOf<M, DLManagedTensor, DLManagedTensorVersioned>;
#else
template <class M>
concept DlpackTensor = OneOf<M, DLManagedTensor>;
#endif

/// A buffer or a view of scalars, since DLPack has no structs.
template <class Handle>
concept DlpackHandle = BufferOrView<Handle> && Storable<typename Handle::value_type>;

}  // namespace concepts

namespace detail::dlpack {

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
/// With another major version, nothing after the deleter may be read.
inline void check_header(const DLManagedTensorVersioned& tensor) {
  if (tensor.version.major != DLPACK_MAJOR_VERSION) {
    refuse_tensor({"its version is ", tensor.version.major, ".", tensor.version.minor,
                   ", and cube knows 1.x. Ask its producer for that"});
  }
  if ((tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    refuse_tensor(
        {"it is read-only, and any buffer can be written. If your kernels only read it, clear "
         "DLPACK_FLAG_BITMASK_READ_ONLY first"});
  }
}
inline void fill_header(DLManagedTensorVersioned& tensor) {
  tensor.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
}
#endif

inline void check_header(const DLManagedTensor&) {}
inline void fill_header(DLManagedTensor&) {}

template <class T>
View view_of(const Buffer<T>& buffer) {
  return View::row_major(HostAccess::contents(buffer), {buffer.size()});
}
template <class T>
View view_of(const TensorView<T>& view) {
  return HostAccess::contents(view);
}

inline View import_view(StreamCore& stream, const DLTensor& tensor, Scalar type, bool must_be_row_major,
                        std::shared_ptr<const void> owner) {
  check_dtype(tensor.dtype, type);
  check_device(tensor.device, api::device_of(stream));
  Layout layout = layout_of(tensor);
  if (must_be_row_major && !layout.is_row_major) {
    refuse_tensor({"a Buffer's elements are consecutive, but its shape is ", list_text(layout.shape),
                   " and its strides are ", list_text(layout.strides), layout.backwards.empty() ? "" : " in magnitude",
                   ". Ask for a TensorView"});
  }
  const Storage storage(stream, start_of(tensor, layout, type), layout.span, bytes_of(type), bytes_of(type),
                        std::move(owner));
  return View::strided(storage, 0, std::move(layout.shape), std::move(layout.strides), layout.backwards);
}

}  // namespace detail::dlpack

/// A `TensorView<T>`, or a `Buffer<T>` if it is row-major, over a tensor that is ready at this point of the stream.
/// Its deleter is called once: when the last handle is destroyed and its work has finished, or if this throws.
template <concepts::DlpackHandle Handle, concepts::DlpackTensor Managed>
Handle from_dlpack(const DeviceOrStream& on, Managed* tensor) {
  namespace dlpack = detail::dlpack;
  if (tensor == nullptr) detail::fail<Error>({"from_dlpack was given a null pointer. Give it the producer's tensor"});
  std::shared_ptr<Managed> owner(tensor, [](Managed* taken) {
    if (taken->deleter != nullptr) taken->deleter(taken);
  });
  dlpack::check_header(*tensor);

  using T = typename Handle::value_type;
  constexpr bool is_buffer = std::is_same_v<Handle, Buffer<T>>;
  const detail::View view = dlpack::import_view(*detail::HostAccess::contents(on), tensor->dl_tensor,
                                                detail::scalar_of<T>(), is_buffer, std::move(owner));
  if constexpr (is_buffer) {
    return detail::Access::make<Handle>(view.storage);
  } else {
    return detail::Access::make<Handle>(view);
  }
}

/// A tensor that is ready at this point of the `consumer` stream, and keeps the memory until its deleter is called.
/// What has been queued on that stream by then comes before cube's later work on these elements.
template <concepts::DlpackTensor Managed = DLManagedTensor, concepts::DlpackHandle Handle>
[[nodiscard]] Managed* to_dlpack(const DeviceOrStream& consumer, const Handle& handle) {
  namespace dlpack = detail::dlpack;
  auto exported = std::make_unique<dlpack::Export>(detail::HostAccess::contents(consumer), dlpack::view_of(handle),
                                                   detail::scalar_of<typename Handle::value_type>());
  auto* const tensor = new Managed{};
  dlpack::fill_header(*tensor);
  tensor->dl_tensor = exported->tensor;
  tensor->manager_ctx = exported.release();
  tensor->deleter = [](Managed* self) {
    delete static_cast<dlpack::Export*>(self->manager_ctx);
    delete self;
  };
  return tensor;
}

}  // namespace cube
