// The limits and features of a Vulkan device, as far as it states them. probe.hpp finds out the rest.
#pragma once

#include <algorithm>
#include <cube/core/capabilities.hpp>
#include <cube/devices/vulkan/adapter.hpp>

namespace cube::detail::vulkan {

/// cube uses no more, whatever a device has.
inline constexpr u32 max_push_constant_bytes = 256;

/// The types for which a float mode may be set. A device may tie the widths to one another.
inline ScalarSet settable_types(VkBool32 float16, VkBool32 float32, VkBool32 float64,
                                VkShaderFloatControlsIndependence independence) {
  if (independence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) float16 = float64 = float16 & float64;
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) float16 = float32 = float64 = float16 & float32;
  ScalarSet types;
  if (float16 != VK_FALSE) types.insert(Scalar::f16);
  if (float32 != VK_FALSE) types.insert(Scalar::f32);
  if (float64 != VK_FALSE) types.insert(Scalar::f64);
  return types;
}

inline bool has_f16(const Adapter& adapter) {
  return (adapter.features.v12.shaderFloat16 & adapter.v12.shaderSignedZeroInfNanPreserveFloat16) != VK_FALSE;
}

inline SpirvProfile stated_profile(const Adapter& adapter) {
  const VkPhysicalDeviceVulkan12Properties& floats = adapter.v12;
  SpirvProfile profile{
      .push_constant_bytes = std::min(adapter.core.limits.maxPushConstantsSize, max_push_constant_bytes),
      .preserves_subnormals = settable_types(floats.shaderDenormPreserveFloat16, floats.shaderDenormPreserveFloat32,
                                             floats.shaderDenormPreserveFloat64, floats.denormBehaviorIndependence),
      .rounds_to_even = settable_types(floats.shaderRoundingModeRTEFloat16, floats.shaderRoundingModeRTEFloat32,
                                       floats.shaderRoundingModeRTEFloat64, floats.roundingModeIndependence),
      .has_wide_shared_atomics = adapter.features.v12.shaderSharedInt64Atomics != VK_FALSE,
      .has_visibility_chains = adapter.features.v12.vulkanMemoryModelAvailabilityVisibilityChains != VK_FALSE,
      .speculates_uniform_loads = adapter.is_lavapipe(),
      .has_broken_subgroup_barrier = adapter.is_lavapipe()};
  // For GCN, Mesa 25.0 makes an illegal instruction of a reciprocal that keeps subnormals.
  if (floats.driverID == VK_DRIVER_ID_MESA_RADV && adapter.plane_dim() == 64)
    profile.preserves_subnormals = profile.preserves_subnormals.without(Scalar::f32);
  // lavapipe does not state that it keeps subnormals, but computes f16 as f32, in which they are normal.
  profile.computes_f16 = has_f16(adapter) && profile.rounds_to_even.contains(Scalar::f16) &&
                         (profile.preserves_subnormals.contains(Scalar::f16) || adapter.is_lavapipe());
  return profile;
}

/// The largest of the device's cooperative matrices with up to 16 by 16 accumulators.
inline BlockDotShape block_dot_shape(const Adapter& adapter) {
  // lavapipe offers them for any size of subgroup, but implements them for one.
  if (!has_f16(adapter) || (adapter.is_lavapipe() && adapter.plane_dim() != 8)) return {};
  BlockDotShape best;
  const auto is_usable = [](u32 extent) { return extent == 8 || extent == 16; };
  for (const VkCooperativeMatrixPropertiesKHR& offer : adapter.cooperative_matrices()) {
    if (offer.scope == VK_SCOPE_SUBGROUP_KHR && offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
        offer.BType == offer.AType && offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == offer.CType &&
        is_usable(offer.MSize) && is_usable(offer.NSize) && is_usable(offer.KSize) &&
        offer.MSize * offer.NSize * offer.KSize > best.rows * best.columns * best.depth) {
      best = {offer.MSize, offer.NSize, offer.KSize};
    }
  }
  return best;
}

inline Capabilities stated_capabilities(const Adapter& adapter) {
  const VkPhysicalDeviceLimits& limits = adapter.core.limits;
  const bool has_f64 = adapter.features.core.features.shaderFloat64 != VK_FALSE &&
                       adapter.v12.shaderSignedZeroInfNanPreserveFloat64 != VK_FALSE;
  const ScalarSet types = has_f64 ? ScalarSet::all() : ScalarSet::all().without(Scalar::f64);
  u32 max_cube_dim = std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U});
  if (adapter.has_several_plane_sizes())
    max_cube_dim = std::min(max_cube_dim, adapter.v13.maxComputeWorkgroupSubgroups * adapter.plane_dim());

  Capabilities device{.plane_dim = adapter.plane_dim(),
                      .max_cube_dim = max_cube_dim / adapter.plane_dim() * adapter.plane_dim(),
                      .max_units = {max_cube_dim, std::min(limits.maxComputeWorkGroupSize[1], max_cube_dim),
                                    std::min(limits.maxComputeWorkGroupSize[2], 64U)},
                      .max_cubes = {0x7fffffff, 65535, 65535},
                      .max_shared_bytes = limits.maxComputeSharedMemorySize / max_access_bytes * max_access_bytes,
                      .max_local_bytes = 64 * 1024,
                      .max_parameter_bytes = 4096,
                      .types = types,
                      .atomic_types = types,
                      .native_atomic_add = {Scalar::i32, Scalar::u32, Scalar::i64, Scalar::u64},
                      .fma_types = {},
                      .subnormal_types = {Scalar::f16, Scalar::e4m3, Scalar::e5m2},
                      .mma_types = {},
                      .block_dot = block_dot_shape(adapter),
                      .has_plane_reduce = true,
                      .spirv = stated_profile(adapter)};
  const VkPhysicalDeviceShaderAtomicFloatFeaturesEXT& atomics = adapter.features.float_atomics;
  if ((atomics.shaderBufferFloat32AtomicAdd & atomics.shaderSharedFloat32AtomicAdd) != VK_FALSE)
    device.native_atomic_add.insert(Scalar::f32);
  if ((atomics.shaderBufferFloat64AtomicAdd & atomics.shaderSharedFloat64AtomicAdd) != VK_FALSE)
    device.native_atomic_add.insert(Scalar::f64);
  return device;
}

}  // namespace cube::detail::vulkan
