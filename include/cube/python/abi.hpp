// The structs of DLPack 1.x through which Python's libraries hand over arrays.
//
// Their layout is fixed for the major version. They are declared here because distributions still ship the header of
// 0.6.
#pragma once

#include <dlpack/dlpack.h>

#include <cube/core/types.hpp>

namespace cube::detail::python {

struct Version {
  u32 major, minor;
};

inline constexpr Version dlpack_version{1, 0};

/// DLManagedTensorVersioned. With another major version, nothing after the deleter may be read.
struct VersionedTensor {
  static constexpr u64 read_only = 1, is_copy = 2;

  Version version;
  void* context;
  void (*deleter)(VersionedTensor*);
  u64 flags;
  DLTensor dl_tensor;
};

/// DLPackExchangeAPI, which an array type offers as `__dlpack_c_exchange_api__`. Its functions order no streams, and
/// return 0 or set a Python exception.
struct ExchangeApi {
  Version version;
  const void* older_api;
  void (*allocate)();
  int (*from_python)(void* array, VersionedTensor** tensor);
  int (*to_python)(VersionedTensor* tensor, void** array);
  void (*borrow_from_python)();
  int (*current_stream)(i32 device_type, i32 device_id, void** stream);
};

}  // namespace cube::detail::python
