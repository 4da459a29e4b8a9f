// Makes a Python array of a result, without a copy. All of this is called with the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cube/dlpack.hpp>
#include <cube/python/library.hpp>
#include <memory>
#include <span>
#include <vector>

namespace cube::detail::python {

using ExportedTensor = std::unique_ptr<dlpack::Export>;

inline nb::object export_by_exchange(ExportedTensor exported, const ExchangeApi& exchange) {
  const auto deleter = [](VersionedTensor* self) {
    delete static_cast<dlpack::Export*>(self->context);
    delete self;
  };
  auto* const managed = new VersionedTensor{dlpack_version, nullptr, deleter, 0, exported->tensor};
  managed->context = exported.release();
  void* array = nullptr;
  if (exchange.to_python(managed, &array) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(array));
}

/// An object that any library's `from_dlpack` takes. It orders no streams, so the tensor's work must have finished.
inline nb::object export_by_protocol(ExportedTensor exported) {
  const DLTensor& tensor = exported->tensor;
  const nb::capsule owner(exported.release(), [](void* self) noexcept { delete static_cast<dlpack::Export*>(self); });
  const std::vector<std::size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const nb::dlpack::dtype dtype{tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes};
  return nb::cast(nb::ndarray<nb::array_api>(tensor.data, shape.size(), shape.data(), owner, tensor.strides, dtype,
                                             tensor.device.device_type, tensor.device.device_id));
}

inline nb::object export_to(const Library& library, ExportedTensor exported) {
  const std::span strides(exported->tensor.strides, static_cast<std::size_t>(exported->tensor.ndim));
  // PyTorch does not check, and may abort.
  if (library.torch != nullptr && std::any_of(strides.begin(), strides.end(), [](i64 stride) { return stride < 0; }))
    fail<Error>({"a result has a negative stride, which PyTorch lacks. Return a copy made with ops::copy"});
  if (library.exchange != nullptr) return export_by_exchange(std::move(exported), *library.exchange);
  nb::object array = export_by_protocol(std::move(exported));
  return library.from_dlpack != nullptr ? nb::handle(library.from_dlpack)(array) : array;
}

}  // namespace cube::detail::python
