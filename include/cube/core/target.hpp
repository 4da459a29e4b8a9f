// Target: what a kernel is compiled for. It answers questions about the limits and features of a device.
#pragma once

#include <cube/core/capabilities.hpp>
#include <cube/core/cuda_capabilities.hpp>
#include <cube/core/scalar.hpp>
#include <string>

namespace cube {

class Target;

namespace detail {

inline Target make_target(const Capabilities& capabilities);
inline const Capabilities& capabilities_of(const Target& target);

}  // namespace detail

class Target {
 public:
  /// An NVIDIA GPU by its compute capability: 90 is sm_90.
  static Target cuda(int architecture) { return Target(detail::cuda_capabilities(architecture)); }

  /// The compute capability of the NVIDIA GPU that the target is or imitates. For any other it is 0.
  int architecture() const { return capabilities_.architecture; }
  /// On the `cpu` device, the size of the processor's vectors. Elsewhere it is 0.
  u32 simd_bytes() const { return capabilities_.simd_bytes; }

  /// The units in a full plane.
  u32 plane_dim() const { return capabilities_.plane_dim; }
  /// The limit on the units of one cube, in all and along each axis.
  u32 max_cube_dim() const { return capabilities_.max_cube_dim; }
  Dim3 max_units() const { return capabilities_.max_units; }
  /// The limit on the cubes of one launch, along each axis.
  Dim3 max_cubes() const { return capabilities_.max_cubes; }
  /// The limit on the cubes of one cluster. It is 1 on a target without clusters.
  u32 max_cluster_dim() const { return capabilities_.max_cluster_dim; }
  /// The limits on the `SharedMemory` of one cube, and on the `LocalArray`s of one unit.
  u32 max_shared_bytes() const { return capabilities_.max_shared_bytes; }
  u32 max_local_bytes() const { return capabilities_.max_local_bytes; }

  /// Whether a kernel may hold values of this type.
  template <concepts::Storable T>
  bool has_type() const {
    return capabilities_.types.contains(detail::scalar_of<T>());
  }
  /// Whether the atomics that the language has for this type exist.
  template <concepts::Storable T>
  bool has_atomics() const {
    return capabilities_.atomic_types.contains(detail::scalar_of<T>());
  }

  /// Whether arithmetic on this type keeps subnormal numbers. Otherwise it may treat them as zero.
  template <concepts::Storable T>
  bool has_subnormals() const {
    return capabilities_.subnormal_types.contains(detail::scalar_of<T>());
  }
  /// Whether a unit may spin to wait for another plane, or for a cube that has started.
  bool has_forward_progress() const { return capabilities_.has_forward_progress; }

  /// Whether `multiply_add` takes fragments of this type.
  template <concepts::MmaOperand T>
  bool has_mma() const {
    return capabilities_.mma_types.contains(detail::scalar_of<T>());
  }
  /// The sizes of one such instruction, of which a fragment's are multiples. Without one, they are 0.
  template <concepts::MmaOperand T>
  MmaShape mma_shape() const {
    if (!has_mma<T>()) return {};
    return {capabilities_.mma_rows, capabilities_.mma_columns, capabilities_.mma_depth_bytes / u32{sizeof(T)}};
  }
  /// Whether a `dot` of tiles of this type runs on matrix hardware. On `vulkan` it can, although there are no
  /// fragments.
  template <concepts::MmaOperand T>
  bool has_tile_mma() const {
    return has_mma<T>() || (std::is_same_v<T, f16> && capabilities_.block_dot);
  }
  /// Whether there are `copy_async` and `Barriers`: cp.async and mbarriers.
  bool has_async_copy() const { return capabilities_.has_async_copy; }
  /// Whether there are `load_tile_async` and `store_tile_async`: TMA.
  bool has_tensor_copy() const { return capabilities_.has_tensor_copy; }
  /// Whether there are `multiply_add_async`, `grow_registers` and `shrink_registers`: wgmma and setmaxnreg.
  bool has_group_mma() const { return capabilities_.has_group_mma; }
  /// Whether inline assembly runs. If not, its fallback does.
  bool has_ptx() const { return capabilities_.has_ptx; }
  /// Whether the `cpu` device multiplies `bf16` matrices on Intel's AMX.
  bool has_amx() const { return capabilities_.has_amx; }

  bool operator==(const Target&) const = default;

 private:
  explicit Target(const detail::Capabilities& capabilities) : capabilities_(capabilities) {}
  friend Target detail::make_target(const detail::Capabilities&);
  friend const detail::Capabilities& detail::capabilities_of(const Target&);

  detail::Capabilities capabilities_;
};

namespace detail {

inline Target make_target(const Capabilities& capabilities) { return Target(capabilities); }
inline const Capabilities& capabilities_of(const Target& target) { return target.capabilities_; }

inline bool is_vulkan(const Target& target) { return capabilities_of(target).spirv.push_constant_bytes != 0; }

/// For messages.
inline std::string target_name(const Target& target) {
  if (is_vulkan(target)) return "a Vulkan device";
  if (target.architecture() != 0) return text({"sm_", target.architecture()});
  return target.simd_bytes() != 0 ? "the cpu device" : text({"a device with planes of ", target.plane_dim(), " units"});
}

}  // namespace detail
}  // namespace cube
