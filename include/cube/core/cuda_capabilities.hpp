// What each generation of NVIDIA's GPUs can do, by compute capability: 90 is sm_90.
#pragma once

#include <cube/core/capabilities.hpp>
#include <cube/core/error.hpp>

namespace cube::detail {

inline constexpr int oldest_architecture = 75;
/// The largest cluster that every GPU with clusters can launch.
inline constexpr u32 portable_cluster_dim = 8;

/// The bytes of kernel parameters that every supported driver and GPU accepts.
inline constexpr u32 cuda_parameter_bytes = 4096;

/// The shared memory that one cube can opt in to.
constexpr u32 cuda_shared_bytes(int architecture) {
  if (architecture == 75) return 64 * 1024;
  if (architecture == 80 || architecture == 87) return 163 * 1024;
  return architecture >= 90 && architecture < 120 ? 227 * 1024 : 99 * 1024;
}

inline Capabilities cuda_capabilities(int architecture) {
  if (architecture < oldest_architecture) {
    fail<Unsupported>({"sm_", architecture, " is not supported: cube needs sm_", oldest_architecture,
                       " or later. Compute capability 9.0 is written 90"});
  }
  Capabilities gpu{.plane_dim = 32,
                   .max_cube_dim = 1024,
                   .max_units = {1024, 1024, 64},
                   .max_cubes = {0x7fffffff, 65535, 65535},
                   .max_cluster_dim = architecture >= 90 ? portable_cluster_dim : 1,
                   .max_shared_bytes = cuda_shared_bytes(architecture),
                   .max_local_bytes = 512 * 1024,
                   .max_parameter_bytes = cuda_parameter_bytes,
                   .types = ScalarSet::all(),
                   .atomic_types = ScalarSet::all(),
                   .native_atomic_add = ScalarSet::all(),
                   .fma_types = {Scalar::f32, Scalar::f64},
                   .subnormal_types = ScalarSet::all(),
                   .mma_types = {Scalar::f16},
                   .mma_rows = 16,
                   .mma_columns = 8,
                   .mma_depth_bytes = 32,
                   .has_plane_reduce = architecture >= 80,
                   .has_matrix_load = true,
                   .has_matrix_store = architecture >= 90,
                   .has_async_copy = architecture >= 80,
                   .has_tensor_copy = architecture >= 90,
                   .has_group_mma = architecture == 90,
                   .has_ptx = true,
                   .has_forward_progress = true,
                   .has_calls = true,
                   .architecture = architecture};
  if (architecture < 90) gpu.native_atomic_add = gpu.native_atomic_add.without(Scalar::bf16);
  if (architecture >= 80) {
    for (const Scalar type : {Scalar::bf16, Scalar::f32, Scalar::i8, Scalar::u8}) gpu.mma_types.insert(type);
  }
  if (architecture >= 89) {
    for (const Scalar type : {Scalar::e4m3, Scalar::e5m2}) gpu.mma_types.insert(type);
  }
  return gpu;
}

/// For a message about a missing feature: the oldest architecture whose capabilities pass `has_feature`, as "sm_80".
template <class Predicate>
std::string oldest_architecture_with(const Predicate& has_feature) {
  for (const int architecture : {75, 80, 89, 90}) {
    if (has_feature(cuda_capabilities(architecture))) return text({"sm_", architecture});
  }
  fail<InternalError>({"no architecture has the feature"});
}

}  // namespace cube::detail
