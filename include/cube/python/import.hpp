// Takes the DLPack tensor out of a Python array. All of this is called with the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <cube/python/library.hpp>
#include <cube/python/streams.hpp>
#include <memory>

namespace cube::detail::python {

struct ImportedTensor {
  std::shared_ptr<const DLTensor> tensor;  ///< keeps the array's memory alive
  bool is_read_only = false;
};

/// cube may hold a tensor until the process exits, when its deleter can no longer use the interpreter.
template <class Managed>
std::shared_ptr<const DLTensor> take_ownership(Managed* managed) {
  return {&managed->dl_tensor, [managed](const DLTensor*) {
            if (managed->deleter != nullptr && nb::is_alive()) managed->deleter(managed);
          }};
}

inline ImportedTensor import_versioned(VersionedTensor* managed) {
  std::shared_ptr<const DLTensor> tensor = take_ownership(managed);
  if (managed->version.major != dlpack_version.major)
    fail<Error>(
        {"its DLPack version is ", managed->version.major, ", and cube knows 1. Convert it to another library"});
  // Writes to a copy would never reach the array.
  return {std::move(tensor), (managed->flags & (VersionedTensor::read_only | VersionedTensor::is_copy)) != 0};
}

/// A consumer renames the capsule, so that its destructor leaves the tensor alone.
inline void* consume(nb::handle capsule, const char* name, const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  void* const tensor = PyCapsule_GetPointer(capsule.ptr(), name);
  PyCapsule_SetName(capsule.ptr(), used_name);
  return tensor;
}

inline DLDevice place_of(nb::handle array) {
  const nb::object place = array.attr("__dlpack_device__")();
  return {static_cast<DLDeviceType>(nb::cast<int>(nb::int_(place[0]))), nb::cast<int>(place[1])};
}

/// Through `__dlpack__`, which makes `consumer` wait for the work that the array's library has queued. That is null for
/// an array in the host's memory.
inline ImportedTensor import_by_protocol(nb::handle array, const Library& library, const CallStream* consumer) {
  constexpr std::uintptr_t legacy_default_stream = 1;
  const nb::object stream =
      consumer == nullptr
          ? nb::none()
          : nb::cast(std::max(reinterpret_cast<std::uintptr_t>(consumer->native), legacy_default_stream));
  nb::object capsule;
  try {
    capsule = array.attr("__dlpack__")(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(
                                                                       dlpack_version.major, dlpack_version.minor));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = array.attr("__dlpack__")(nb::arg("stream") = stream);  // It is older than `max_version`.
  }

  ImportedTensor imported;
  if (void* const versioned = consume(capsule, "dltensor_versioned", "used_dltensor_versioned")) {
    imported = import_versioned(static_cast<VersionedTensor*>(versioned));
  } else if (void* const unversioned = consume(capsule, "dltensor", "used_dltensor")) {
    imported.tensor = take_ownership(static_cast<DLManagedTensor*>(unversioned));
  } else {
    fail<Error>({"its __dlpack__ did not return an unused DLPack capsule. Convert it to another library"});
  }
  imported.is_read_only |= library.is_immutable;
  return imported;
}

/// Without any Python code, and without ordering streams.
inline ImportedTensor import_by_exchange(nb::handle array, const ExchangeApi& exchange) {
  VersionedTensor* managed = nullptr;
  if (exchange.from_python(array.ptr(), &managed) != 0) throw nb::python_error();
  return import_versioned(managed);
}

inline CUstream_st* current_stream(const ExchangeApi& exchange, int gpu) {
  void* stream = nullptr;
  if (exchange.current_stream(kDLCUDA, gpu, &stream) != 0) throw nb::python_error();
  return static_cast<CUstream_st*>(stream);
}

/// Refuses what a tensor's DLPack description would silently lose. PyTorch turns gradients off inside an operator.
inline void check_torch_tensor(nb::handle tensor, nb::handle torch) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  if (nb::cast<bool>(tensor.attr(requires_grad)) && nb::cast<bool>(torch.attr("is_grad_enabled")())) {
    fail<Error>({"it requires a gradient, which this call would not record. Detach it, or call the function from a ",
                 "torch.library operator or under torch.no_grad()"});
  }
  if (nb::cast<bool>(tensor.attr(is_neg)()))
    fail<Error>({"its memory holds the negatives of its values. Pass its resolve_neg()"});
}

}  // namespace cube::detail::python
