// Kernel launches: everything that is checked, and copied, before the call returns.
#include <cstring>

#include "../core/log.hpp"
#include "../streams/capture.hpp"
#include "module.hpp"
#include "occupancy.hpp"

namespace simgpu::driver {
namespace {

using Dimensions = std::array<std::uint32_t, 3>;

struct Request {
  CUfunction function;
  Dimensions grid, block;
  unsigned shared;
  CUstream stream;
  void **parameters, **extra;
  Dimensions cluster{};  // zeros if not given
  bool cooperative = false;
};

std::uint64_t volume(const Dimensions& d) { return std::uint64_t{d[0]} * d[1] * d[2]; }

const Function& function_for(CUfunction handle, const Stream& stream) {
  const Function* function = find_function(handle);
  if (!function) {
    function = find_kernel(handle, *stream.context);
    REQUIRE(function, INVALID_HANDLE, "%p is not a live function or kernel", static_cast<void*>(handle));
    return *function;
  }
  REQUIRE(function->module->context == &current_context(), INVALID_HANDLE,
          "%s was loaded in another context than the current one", function->entry->name.c_str());
  REQUIRE(function->module->context == stream.context, INVALID_HANDLE,
          "%s was loaded in another context than the stream's", function->entry->name.c_str());
  return *function;
}

void check_shape(const Request& r, const Function& function) {
  const Entry& entry = *function.entry;
  const char* name = entry.name.c_str();
  for (int i = 0; i < 3; ++i) {
    REQUIRE(r.grid[i] >= 1 && r.grid[i] <= max_grid[i], INVALID_VALUE, "%s: grid.%c is %u; it must be 1 to %u", name,
            "xyz"[i], r.grid[i], max_grid[i]);
    REQUIRE(r.block[i] >= 1 && r.block[i] <= max_block[i], INVALID_VALUE, "%s: block.%c is %u; it must be 1 to %u",
            name, "xyz"[i], r.block[i], max_block[i]);
  }
  const auto threads = static_cast<unsigned>(volume(r.block));
  const unsigned bound = entry.max_threads ? std::min(entry.max_threads, max_threads_per_block) : max_threads_per_block;
  REQUIRE(threads <= bound, INVALID_VALUE, "%s: %u threads in a block; the limit is %u", name, threads, bound);
  REQUIRE(threads <= function.max_threads, LAUNCH_OUT_OF_RESOURCES,
          "%s: at %d registers each, only %u threads fit in a block, not %u", name, function.registers,
          function.max_threads, threads);
  REQUIRE(!entry.required_block[0] || entry.required_block == r.block, INVALID_VALUE,
          "%s: the block differs from the kernel's .reqntid", name);
  REQUIRE(r.shared <= function.settings.max_dynamic_shared, INVALID_VALUE,
          "%s: %u bytes of dynamic shared memory, but its MAX_DYNAMIC_SHARED_SIZE_BYTES is %zu", name, r.shared,
          function.settings.max_dynamic_shared);
  if (!r.cooperative) return;
  const unsigned resident = resident_blocks(function, static_cast<int>(threads), r.shared) * model().sms;
  REQUIRE(volume(r.grid) <= resident, COOPERATIVE_LAUNCH_TOO_LARGE, "%s: only %u blocks can be resident at once", name,
          resident);
}

Dimensions checked_cluster(const Request& r, const Function& function) {
  const Dimensions &required = function.settings.cluster, none{};
  const Dimensions& cluster = r.cluster != none ? r.cluster : required;
  if (cluster == none) return {1, 1, 1};
  const char* name = function.entry->name.c_str();
  REQUIRE(required == none || required == cluster, INVALID_CLUSTER_SIZE, "%s requires another cluster size", name);
  const unsigned limit = model().arch < 90 ? 1 : function.settings.large_clusters ? 16 : 8;
  for (int i = 0; i < 3; ++i)
    REQUIRE(cluster[i] >= 1 && cluster[i] <= limit && r.grid[i] % cluster[i] == 0, INVALID_CLUSTER_SIZE,
            "%s: cluster.%c is %u; it must be 1 to %u and divide the grid", name, "xyz"[i], cluster[i], limit);
  REQUIRE(volume(cluster) <= limit, INVALID_CLUSTER_SIZE, "%s: a cluster holds at most %u blocks", name, limit);
  return cluster;
}

void copy_from_extra(void** extra, const Entry& entry, std::byte* out) {
  const void* buffer = nullptr;
  const std::size_t* size = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = extra[1];
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = static_cast<const std::size_t*>(extra[1]);
    else
      refuse(CUDA_ERROR_INVALID_VALUE, "unknown setting %p in extra", extra[0]);
  }
  const std::size_t given = buffer && size ? *size : 0;
  if (given != entry.parameter_bytes)
    refuse(given > entry.parameter_bytes ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_ERROR_INVALID_VALUE,
           "%s takes %zu bytes of parameters, but extra holds %zu", entry.name.c_str(), entry.parameter_bytes, given);
  if (given) std::memcpy(out, buffer, given);
}

// The result is valid until the next launch.
std::span<const std::byte> pack_parameters(const Request& r, const Entry& entry) {
  static std::byte packed[max_parameter_bytes];
  REQUIRE(!r.parameters || !r.extra, INVALID_VALUE, "both kernelParams and extra are given");
  if (r.extra) {
    copy_from_extra(r.extra, entry, packed);
  } else {
    for (std::size_t i = 0; i < entry.parameters.size(); ++i) {
      REQUIRE(r.parameters && r.parameters[i], INVALID_VALUE, "%s: no pointer to parameter %zu", entry.name.c_str(), i);
      std::memcpy(packed + entry.parameters[i].offset, r.parameters[i], entry.parameters[i].size);
    }
  }
  return {packed, entry.parameter_bytes};
}

void launch_kernel(const Request& r) {
  Stream& stream = resolve(r.stream);
  const Function& function = function_for(r.function, stream);
  const Entry& entry = *function.entry;
  check_shape(r, function);
  Launch shape{r.grid, r.block, checked_cluster(r, function), r.shared, pack_parameters(r, entry), r.cooperative};
  if (config().skip_kernels && !stream.capture) {
    forbid_implicit_dependency(stream);
    return log_launch(entry, shape, {});
  }
  const auto run = [module = function.module->shared_from_this(), &entry, shape,
                    bytes = std::vector(shape.parameters.begin(), shape.parameters.end())] {
    module->run(entry, {shape.grid, shape.block, shape.cluster, shape.dynamic_shared_bytes, bytes, shape.cooperative});
  };
  submit(stream, {Action::Kind::kernel, run});
}

void apply_attribute(const CUlaunchAttribute& attribute, Request& r) {
  switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: r.cooperative = attribute.value.cooperative; break;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      r.cluster = {attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z};
      break;
    case CU_LAUNCH_ATTRIBUTE_IGNORE:  // this and the following only affect speed
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: break;
    default: refuse(CUDA_ERROR_INVALID_VALUE, "launch attribute %d is unknown or not simulated", attribute.id);
  }
}

}  // namespace
}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** parameters,
                        void** extra) {
  return call(__func__, [&] {
    launch_kernel({function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, stream, parameters, extra});
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void** parameters) {
  return call(__func__, [&] {
    const Dimensions grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    launch_kernel({function, grid, block, shared, stream, parameters, nullptr, {}, /*cooperative=*/true});
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch_config, CUfunction function, void** parameters, void** extra) {
  return call(__func__, [&] {
    const CUlaunchConfig& c = deref(launch_config);
    const Dimensions grid{c.gridDimX, c.gridDimY, c.gridDimZ}, block{c.blockDimX, c.blockDimY, c.blockDimZ};
    Request request{function, grid, block, c.sharedMemBytes, c.hStream, parameters, extra};
    REQUIRE(c.numAttrs == 0 || c.attrs, INVALID_VALUE, "the attribute array is null");
    for (unsigned i = 0; i < c.numAttrs; ++i) apply_attribute(c.attrs[i], request);
    launch_kernel(request);
  });
}
