// cuGetErrorName and cuGetErrorString.
#include <cctype>
#include <map>

#include "api.hpp"

namespace simgpu::driver {
namespace {

#define E(name) \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name }
// clang-format off
constexpr std::pair<CUresult, const char*> error_names[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    E(INVALID_VALUE), E(OUT_OF_MEMORY), E(NOT_INITIALIZED), E(DEINITIALIZED), E(PROFILER_DISABLED),
    E(PROFILER_NOT_INITIALIZED), E(PROFILER_ALREADY_STARTED), E(PROFILER_ALREADY_STOPPED), E(STUB_LIBRARY),
    E(CALL_REQUIRES_NEWER_DRIVER), E(DEVICE_UNAVAILABLE), E(NO_DEVICE), E(INVALID_DEVICE), E(DEVICE_NOT_LICENSED),
    E(INVALID_IMAGE), E(INVALID_CONTEXT), E(CONTEXT_ALREADY_CURRENT), E(MAP_FAILED), E(UNMAP_FAILED),
    E(ARRAY_IS_MAPPED), E(ALREADY_MAPPED), E(NO_BINARY_FOR_GPU), E(ALREADY_ACQUIRED), E(NOT_MAPPED),
    E(NOT_MAPPED_AS_ARRAY), E(NOT_MAPPED_AS_POINTER), E(ECC_UNCORRECTABLE), E(UNSUPPORTED_LIMIT),
    E(CONTEXT_ALREADY_IN_USE), E(PEER_ACCESS_UNSUPPORTED), E(INVALID_PTX), E(INVALID_GRAPHICS_CONTEXT),
    E(NVLINK_UNCORRECTABLE), E(JIT_COMPILER_NOT_FOUND), E(UNSUPPORTED_PTX_VERSION), E(JIT_COMPILATION_DISABLED),
    E(UNSUPPORTED_EXEC_AFFINITY), E(UNSUPPORTED_DEVSIDE_SYNC), E(CONTAINED), E(INVALID_SOURCE), E(FILE_NOT_FOUND),
    E(SHARED_OBJECT_SYMBOL_NOT_FOUND), E(SHARED_OBJECT_INIT_FAILED), E(OPERATING_SYSTEM), E(INVALID_HANDLE),
    E(ILLEGAL_STATE), E(LOSSY_QUERY), E(NOT_FOUND), E(NOT_READY), E(ILLEGAL_ADDRESS), E(LAUNCH_OUT_OF_RESOURCES),
    E(LAUNCH_TIMEOUT), E(LAUNCH_INCOMPATIBLE_TEXTURING), E(PEER_ACCESS_ALREADY_ENABLED), E(PEER_ACCESS_NOT_ENABLED),
    E(PRIMARY_CONTEXT_ACTIVE), E(CONTEXT_IS_DESTROYED), E(ASSERT), E(TOO_MANY_PEERS),
    E(HOST_MEMORY_ALREADY_REGISTERED), E(HOST_MEMORY_NOT_REGISTERED), E(HARDWARE_STACK_ERROR), E(ILLEGAL_INSTRUCTION),
    E(MISALIGNED_ADDRESS), E(INVALID_ADDRESS_SPACE), E(INVALID_PC), E(LAUNCH_FAILED), E(COOPERATIVE_LAUNCH_TOO_LARGE),
    E(TENSOR_MEMORY_LEAK), E(NOT_PERMITTED), E(NOT_SUPPORTED), E(SYSTEM_NOT_READY), E(SYSTEM_DRIVER_MISMATCH),
    E(COMPAT_NOT_SUPPORTED_ON_DEVICE), E(MPS_CONNECTION_FAILED), E(MPS_RPC_FAILURE), E(MPS_SERVER_NOT_READY),
    E(MPS_MAX_CLIENTS_REACHED), E(MPS_MAX_CONNECTIONS_REACHED), E(MPS_CLIENT_TERMINATED), E(CDP_NOT_SUPPORTED),
    E(CDP_VERSION_MISMATCH), E(STREAM_CAPTURE_UNSUPPORTED), E(STREAM_CAPTURE_INVALIDATED), E(STREAM_CAPTURE_MERGE),
    E(STREAM_CAPTURE_UNMATCHED), E(STREAM_CAPTURE_UNJOINED), E(STREAM_CAPTURE_ISOLATION), E(STREAM_CAPTURE_IMPLICIT),
    E(CAPTURED_EVENT), E(STREAM_CAPTURE_WRONG_THREAD), E(TIMEOUT), E(GRAPH_EXEC_UPDATE_FAILURE), E(EXTERNAL_DEVICE),
    E(INVALID_CLUSTER_SIZE), E(FUNCTION_NOT_LOADED), E(INVALID_RESOURCE_TYPE), E(INVALID_RESOURCE_CONFIGURATION),
    E(KEY_ROTATION), E(UNKNOWN),
};
// clang-format on
#undef E

// The name as words: CUDA_ERROR_OUT_OF_MEMORY gives "out of memory".
const char* error_text(CUresult code) {
  static auto& texts = never_destroyed<std::map<CUresult, std::string>>();
  if (code == CUDA_SUCCESS) return "no error";
  if (!error_name(code)) return nullptr;
  std::string& text = texts[code];
  if (text.empty())
    for (const char c : std::string_view(error_name(code)).substr(sizeof "CUDA_ERROR"))
      text += c == '_' ? ' ' : static_cast<char>(std::tolower(c));
  return text.c_str();
}

}  // namespace

const char* error_name(CUresult code) {
  for (const auto& [number, name] : error_names)
    if (number == code) return name;
  return nullptr;
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuGetErrorName(CUresult code, const char** name) {
  return call<Needs::nothing>(__func__, [&] {
    deref(name) = error_name(code);
    REQUIRE(*name, INVALID_VALUE, "%d is not a CUresult", code);
  });
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  return call<Needs::nothing>(__func__, [&] {
    deref(text) = error_text(code);
    REQUIRE(*text, INVALID_VALUE, "%d is not a CUresult", code);
  });
}
