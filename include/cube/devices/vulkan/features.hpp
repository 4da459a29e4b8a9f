// The features of Vulkan that cube uses: those that it needs, and those that it can do without.
#pragma once

#include <cstddef>
#include <cstring>
#include <cube/devices/vulkan/loader.hpp>
#include <vector>

namespace cube::detail::vulkan {

/// A copy would still be chained to the original.
struct Features {
  Features() = default;
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  struct Extension {
    const char* name;
    void* features;
  };

  /// Links the structures of the extensions that `has` accepts, and returns their names.
  template <class Has>
  std::vector<const char*> chain(const Has& has) {
    std::vector<const char*> names;
    void* next = nullptr;
    for (const Extension extension : {Extension{VK_KHR_SHADER_MAXIMAL_RECONVERGENCE_EXTENSION_NAME, &reconvergence},
                                      Extension{VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME, &shared_layout},
                                      Extension{VK_KHR_SHADER_FLOAT_CONTROLS_2_EXTENSION_NAME, &float_controls},
                                      Extension{VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, &float_atomics},
                                      Extension{VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices}}) {
      if (!has(extension.name)) continue;
      names.push_back(extension.name);
      std::memcpy(static_cast<char*>(extension.features) + offsetof(VkBaseOutStructure, pNext), &next, sizeof next);
      next = extension.features;
    }
    v13.pNext = next;
    return names;
  }

  /// `needed_for` is null if the feature is required. Otherwise it says what cube does without if it is missing.
  struct Use {
    const char* name;
    VkBool32& flag;
    const char* needed_for = nullptr;
  };

  std::vector<Use> uses() {
#define CUBE_USE(group, name, ...) \
  Use { #name, (group).name, __VA_ARGS__ }
    return {CUBE_USE(core.features, shaderInt16),
            CUBE_USE(core.features, shaderInt64),
            CUBE_USE(v11, storageBuffer16BitAccess),
            CUBE_USE(v12, storageBuffer8BitAccess),
            CUBE_USE(v12, shaderInt8),
            CUBE_USE(v12, shaderBufferInt64Atomics),
            CUBE_USE(v12, shaderSubgroupExtendedTypes),
            CUBE_USE(v12, timelineSemaphore),
            CUBE_USE(v12, bufferDeviceAddress),
            CUBE_USE(v12, vulkanMemoryModel),
            CUBE_USE(v12, vulkanMemoryModelDeviceScope),
            CUBE_USE(v13, subgroupSizeControl),
            CUBE_USE(v13, computeFullSubgroups),
            CUBE_USE(v13, shaderIntegerDotProduct),
            CUBE_USE(reconvergence, shaderMaximalReconvergence),
            CUBE_USE(float_controls, shaderFloatControls2),
            CUBE_USE(shared_layout, workgroupMemoryExplicitLayout),
            CUBE_USE(shared_layout, workgroupMemoryExplicitLayout8BitAccess),
            CUBE_USE(shared_layout, workgroupMemoryExplicitLayout16BitAccess),
            CUBE_USE(core.features, shaderFloat64, "f64"),
            CUBE_USE(v12, shaderSharedInt64Atomics, "64-bit atomics in shared memory"),
            CUBE_USE(v12, vulkanMemoryModelAvailabilityVisibilityChains, "cheap barriers beside fences"),
            CUBE_USE(v12, shaderFloat16, "instructions for f16"),
            CUBE_USE(matrices, cooperativeMatrix, "matrix hardware in dot and matmul"),
            CUBE_USE(float_atomics, shaderBufferFloat32AtomicAdd, "an instruction for atomic_add of f32"),
            CUBE_USE(float_atomics, shaderSharedFloat32AtomicAdd, "an instruction for atomic_add of f32"),
            CUBE_USE(float_atomics, shaderBufferFloat64AtomicAdd, "an instruction for atomic_add of f64"),
            CUBE_USE(float_atomics, shaderSharedFloat64AtomicAdd, "an instruction for atomic_add of f64")};
#undef CUBE_USE
  }

  VkPhysicalDeviceShaderMaximalReconvergenceFeaturesKHR reconvergence =
      structure<decltype(reconvergence)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_MAXIMAL_RECONVERGENCE_FEATURES_KHR);
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR shared_layout = structure<decltype(shared_layout)>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR);
  VkPhysicalDeviceShaderFloatControls2FeaturesKHR float_controls =
      structure<decltype(float_controls)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT_CONTROLS_2_FEATURES_KHR);
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics =
      structure<decltype(float_atomics)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT);
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices =
      structure<decltype(matrices)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
  VkPhysicalDeviceVulkan13Features v13 =
      structure<decltype(v13)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES);
  VkPhysicalDeviceVulkan12Features v12 =
      structure<decltype(v12)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v13);
  VkPhysicalDeviceVulkan11Features v11 =
      structure<decltype(v11)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &v12);
  VkPhysicalDeviceFeatures2 core = structure<decltype(core)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11);
};

}  // namespace cube::detail::vulkan
