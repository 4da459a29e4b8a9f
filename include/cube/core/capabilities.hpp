// The limits and features of a device. A back end fills these in, and the rest of cube reads them through a Target.
#pragma once

#include <algorithm>

#include <cube/core/launch.hpp>
#include <cube/core/scalar_type.hpp>
#include <cube/core/types.hpp>
#include <initializer_list>

namespace cube {

/// The sizes of one matrix instruction, which adds the product of an m × k and a k × n matrix to an m × n one.
struct MmaShape {
  u32 m = 0, n = 0, k = 0;

  bool operator==(const MmaShape&) const = default;
};

namespace detail {

/// A set of element types.
class ScalarSet {
 public:
  constexpr ScalarSet() = default;
  constexpr ScalarSet(std::initializer_list<Scalar> types) {
    for (const Scalar type : types) insert(type);
  }

  static constexpr ScalarSet all() {
    ScalarSet set;
    set.bits_ = (u32{1} << std::size(scalar_facts)) - 1;
    return set;
  }

  constexpr bool contains(Scalar type) const { return (bits_ & bit(type)) != 0; }
  constexpr void insert(Scalar type) { bits_ |= bit(type); }
  constexpr ScalarSet without(Scalar type) const {
    ScalarSet rest = *this;
    rest.bits_ &= ~bit(type);
    return rest;
  }

  bool operator==(const ScalarSet&) const = default;

 private:
  static constexpr u32 bit(Scalar type) { return u32{1} << static_cast<u32>(type); }

  u32 bits_ = 0;
};

/// A plane's size is a power of two in this range.
inline constexpr u32 min_plane_dim = 4, max_plane_dim = 64;

/// What only the SPIR-V generator needs to know about a Vulkan device.
struct SpirvProfile {
  u32 push_constant_bytes = 0;  ///< It is 0 on any other device.
  /// The types for which each of these execution modes may be asked for.
  ScalarSet preserves_subnormals = {}, rounds_to_even = {};
  /// The types for which the instruction rounds exactly.
  ScalarSet exact_division = {}, exact_sqrt = {};
  bool computes_f16 = false;  ///< It converts, adds and multiplies them exactly, with subnormals.
  bool has_wide_shared_atomics = false;
  /// A release at device scope also publishes what a barrier has made visible to the unit.
  bool has_visibility_chains = false;
  /// A fault of the driver: it loads from an address that is the same for all units even where no unit is active.
  bool speculates_uniform_loads = false;
  /// A fault of a driver whose planes run in lockstep: it takes a plane's barrier for one of the whole cube.
  bool has_broken_subgroup_barrier = false;

  bool operator==(const SpirvProfile&) const = default;
};

/// The blocks that a plane multiplies from shared memory, f16 by f16 into f32: Vulkan's cooperative matrices.
struct BlockDotShape {
  u32 rows = 0, columns = 0, depth = 0;  ///< Each is a power of two from 8 up.

  explicit operator bool() const { return rows != 0; }
  /// The operands lie in panels with rows of this size, so that no block is cut.
  u32 panel_bytes() const { return 2 * std::max({rows, columns, depth}); }
  bool operator==(const BlockDotShape&) const = default;
};

/// A feature is absent unless the back end says that it is there.
struct Capabilities {
  u32 plane_dim = 0;
  u32 max_cube_dim = 0;     ///< the units of one cube, over all three axes
  Dim3 max_units;           ///< of one cube, along each axis
  Dim3 max_cubes;           ///< of one launch, along each axis
  u32 max_cluster_dim = 1;  ///< the cubes of one cluster
  u32 max_shared_bytes = 0;
  u32 max_local_bytes = 0;
  u32 max_parameter_bytes = 0;  ///< Launch information beyond this is passed through memory.

  ScalarSet types;              ///< that a kernel may hold
  ScalarSet atomic_types;       ///< on which there are atomics at all
  ScalarSet native_atomic_add;  ///< that one instruction adds. The others retry a compare-and-swap.
  ScalarSet fma_types;          ///< for which a fused multiply-add is one instruction
  ScalarSet subnormal_types;    ///< whose arithmetic does not flush subnormals to zero

  ScalarSet mma_types;  ///< the operand types of the matrix instruction
  u32 mma_rows = 0, mma_columns = 0, mma_depth_bytes = 0;
  BlockDotShape block_dot = {};

  bool has_plane_reduce = false;  ///< one instruction reduces 32-bit integers over a plane
  bool has_matrix_load = false;   ///< ldmatrix
  bool has_matrix_store = false;  ///< stmatrix
  bool has_async_copy = false;    ///< cp.async and mbarriers
  bool has_tensor_copy = false;   ///< TMA
  bool has_group_mma = false;     ///< wgmma and setmaxnreg
  bool has_ptx = false;           ///< inline assembly runs, and not its fallback
  bool has_amx = false;
  bool has_forward_progress = false;  ///< A plane that has started goes on while others wait for it.
  bool has_calls = false;             ///< Subroutines stay functions. Otherwise they are inlined.

  /// The units of a plane execute each op together, under a mask that the generated code can read.
  bool runs_in_lockstep = false;
  /// A failed check ends the launch at once. Otherwise the unit goes on, and reports the failure when it ends.
  bool stops_at_first_failure = false;
  /// The trace runs as it is, without passes or generated code.
  bool is_interpreted = false;
  /// If the units of a plane are the lanes of a processor's vectors, the size of those. Otherwise it is 0.
  u32 simd_bytes = 0;
  /// The compute capability of the NVIDIA GPU that the target is or imitates, or 0. Only the CUDA back end reads it.
  int architecture = 0;
  SpirvProfile spirv = {};

  bool operator==(const Capabilities&) const = default;
};

}  // namespace detail
}  // namespace cube
