// Finds out which library a Python array belongs to, and what that library needs beyond DLPack's protocol.
#pragma once

#include <nanobind/nanobind.h>

#include <cube/python/abi.hpp>
#include <cube/python/errors.hpp>
#include <unordered_map>

namespace cube::detail::python {

/// Its references are never released, since it may outlive the interpreter.
struct Library {
  bool has_dlpack = false;
  /// JAX's arrays must never change, but its capsules have no flag to say so.
  bool is_immutable = false;
  /// Makes one of the library's arrays. It is null if there is no such function.
  PyObject* from_dlpack = nullptr;

  /// The module, if the library is PyTorch.
  PyObject* torch = nullptr;
  /// Only PyTorch's is used. cube keeps the streams that it names, and other libraries destroy theirs.
  const ExchangeApi* exchange = nullptr;
};

inline const ExchangeApi* exchange_api_of(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* const api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return api->version.major == dlpack_version.major ? api : nullptr;
}

/// None unless the program has imported it.
inline nb::object loaded_module(nb::handle name) { return nb::handle(PyImport_GetModuleDict()).attr("get")(name); }

inline Library examine_library(nb::handle array) {
  Library library{.has_dlpack = nb::hasattr(array, "__dlpack__") && nb::hasattr(array, "__dlpack_device__")};
  if (!library.has_dlpack) return library;

  const nb::str package(nb::str(array.type().attr("__module__")).attr("partition")(".")[0]);
  library.is_immutable = package.equal(nb::str("jax")) || package.equal(nb::str("jaxlib"));
  nb::object module = loaded_module(nb::str("torch"));
  if (!module.is_none() && nb::isinstance(array, module.attr("Tensor"))) {
    library.torch = module.inc_ref().ptr();
    library.exchange = exchange_api_of(array.type());
  } else {
    module = nb::hasattr(array, "__array_namespace__") ? array.attr("__array_namespace__")() : loaded_module(package);
  }
  if (nb::hasattr(module, "from_dlpack")) library.from_dlpack = nb::getattr(module, "from_dlpack").release().ptr();
  return library;
}

/// Called with the GIL.
inline const Library& library_of(nb::handle array) {
  thread_local std::unordered_map<PyObject*, Library> by_type;
  if (const auto known = by_type.find(array.type().ptr()); known != by_type.end()) return known->second;
  // The reference keeps another type from getting this address.
  return by_type.emplace(array.type().inc_ref().ptr(), examine_library(array)).first->second;
}

}  // namespace cube::detail::python
