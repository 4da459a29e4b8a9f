// The limits and features of the `cpu` device.
#pragma once

#include <cube/codegen/cpu/analysis/gang.hpp>
#include <cube/core/target.hpp>

namespace cube::detail::cpu {

/// Its limits are those of a large GPU, so that a kernel that was written for one runs here too. It emulates the matrix
/// instructions and `copy_async`.
inline Target target_with(u32 simd_bytes, bool has_amx = false) {
  return make_target(
      {.plane_dim = codegen::cpu::plane_dim,
       .max_cube_dim = 1024,
       .max_units = {1024, 1024, 64},
       .max_cubes = {0x7fffffff, 65535, 65535},
       .max_shared_bytes = 227 * 1024,
       .max_local_bytes = 512 * 1024,
       .max_parameter_bytes = 4096,
       .types = ScalarSet::all(),
       .atomic_types = ScalarSet::all(),
       .native_atomic_add = ScalarSet::all().without(Scalar::bf16),
       .fma_types = simd_bytes >= 32 ? ScalarSet{Scalar::f32} : ScalarSet{},
       .subnormal_types = ScalarSet::all(),
       .mma_types = {Scalar::f16, Scalar::bf16, Scalar::f32, Scalar::i8, Scalar::u8, Scalar::e4m3, Scalar::e5m2},
       .mma_rows = 16,
       .mma_columns = 8,
       .mma_depth_bytes = 32,
       .has_plane_reduce = true,
       .has_matrix_load = true,
       .has_async_copy = true,
       .has_amx = has_amx,
       .has_forward_progress = true,
       .has_calls = true,
       .runs_in_lockstep = true,
       .stops_at_first_failure = true,
       .simd_bytes = simd_bytes});
}

}  // namespace cube::detail::cpu
