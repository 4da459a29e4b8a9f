// The cuFunc* entry points, which get and set the attributes of a function.
#include "module.hpp"

namespace simgpu::driver {
namespace {

Function& function_of(CUfunction handle) {
  Function* function = find_function(handle);
  REQUIRE(function, INVALID_HANDLE, "%p is not a live function", static_cast<void*>(handle));
  current_context();
  return *function;
}

}  // namespace

int get_attribute(const Function& function, CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return static_cast<int>(function.max_threads);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return static_cast<int>(function.entry->static_shared_bytes);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return static_cast<int>(function.entry->local_bytes);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return function.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return function.module->image->target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return model().arch;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return static_cast<int>(function.settings.max_dynamic_shared);
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return function.settings.carveout;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      return static_cast<int>(function.settings.cluster[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: return function.settings.large_clusters;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: return function.settings.cluster_policy;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_CACHE_MODE_CA:
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: return 0;
    default: refuse(CUDA_ERROR_INVALID_VALUE, "unknown function attribute %d", attribute);
  }
}

void set_attribute(Function& function, CUfunction_attribute attribute, int value) {
  const auto within = [&](int low, int high) {
    REQUIRE(value >= low && value <= high, INVALID_VALUE, "attribute %d of %s takes %d to %d, not %d", attribute,
            function.entry->name.c_str(), low, high, value);
    return value;
  };
  FunctionSettings& settings = function.settings;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      settings.max_dynamic_shared =
          within(0, model().opt_in_shared() - static_cast<int>(function.entry->static_shared_bytes));
      break;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: settings.carveout = within(-1, 100); break;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      REQUIRE(!function.entry->required_cluster[0], NOT_PERMITTED, "the cluster size was fixed at compile time");
      settings.cluster[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = within(0, INT32_MAX);
      break;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: settings.large_clusters = within(0, 1); break;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      settings.cluster_policy = within(0, CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
      break;
    default: refuse(CUDA_ERROR_INVALID_VALUE, "function attribute %d is unknown or read-only", attribute);
  }
}

void get_parameter(const Function& function, std::size_t index, std::size_t* offset, std::size_t* size) {
  const auto& parameters = function.entry->parameters;
  REQUIRE(index < parameters.size(), INVALID_VALUE, "%s has %zu parameters", function.entry->name.c_str(),
          parameters.size());
  deref(offset) = parameters[index].offset;
  set_optional(size, parameters[index].size);
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return call(__func__, [&] { deref(value) = get_attribute(function_of(handle), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    set_attribute(function_of(handle), attribute, value);
    function_of(handle).set_directly.set(attribute);
  });
}

CUresult cuFuncSetCacheConfig(CUfunction handle, CUfunc_cache preference) {
  return call(__func__, [&] {
    function_of(handle);
    REQUIRE(static_cast<unsigned>(preference) <= CU_FUNC_CACHE_PREFER_EQUAL, INVALID_VALUE, "bad cache preference");
  });
}

CUresult cuFuncGetModule(CUmodule* out, CUfunction handle) {
  return call(__func__, [&] { deref(out) = function_of(handle).module->handle; });
}

CUresult cuFuncGetName(const char** name, CUfunction handle) {
  return call(__func__, [&] { deref(name) = function_of(handle).entry->name.c_str(); });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
  return call(__func__, [&] { get_parameter(function_of(handle), index, offset, size); });
}
