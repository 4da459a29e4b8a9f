// Adapter: one of Vulkan's physical devices, with what it says about itself and what cube needs of it.
#pragma once

#include <algorithm>
#include <cube/core/statistics.hpp>
#include <cube/devices/vulkan/features.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::vulkan {

class Adapter {
 public:
  /// Those that cube can use come first, and among them discrete GPUs, then other GPUs, then software.
  static const std::vector<std::unique_ptr<const Adapter>>& all() {
    const Instance& instance = Instance::get();
    return made_once([&] {
      std::vector<std::unique_ptr<const Adapter>> found;
      const auto list = [&](u32* count, VkPhysicalDevice* out) {
        check(instance.EnumeratePhysicalDevices(instance.handle, count, out), "listing the devices");
      };
      for (VkPhysicalDevice device : enumerate<VkPhysicalDevice>(list))
        found.push_back(std::make_unique<Adapter>(instance, device));
      std::stable_sort(found.begin(), found.end(), [](const auto& a, const auto& b) { return a->rank() < b->rank(); });
      return found;
    });
  }

  Adapter(const Instance& instance, VkPhysicalDevice handle) : instance(instance), handle(handle) {
    instance.GetPhysicalDeviceProperties(handle, &core);
    if (core.apiVersion < VK_API_VERSION_1_3) {
      missing = "Vulkan 1.3";
      return;
    }
    extensions_ = enumerate<VkExtensionProperties>([&](u32* count, VkExtensionProperties* out) {
      instance.EnumerateDeviceExtensionProperties(handle, nullptr, count, out);
    });
    query_properties();
    memory = query_memory(nullptr);
    features.chain([&](const char* name) { return has_extension(name); });
    instance.GetPhysicalDeviceFeatures2(handle, &features.core);
    for (const Features::Use& use : features.uses()) {
      is_supported.push_back(use.flag);
      if (use.flag != VK_FALSE) continue;
      use.needed_for == nullptr ? append_item(missing, {use.name})
                                : append_item(lacks, {use.name, " (for ", use.needed_for, ")"});
    }
    constexpr VkSubgroupFeatureFlags plane_ops =
        VK_SUBGROUP_FEATURE_BALLOT_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    if ((v11.subgroupSupportedOperations & plane_ops) != plane_ops)
      append_item(missing, {"subgroup ballots, shuffles and sums"});
    if (v12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE)
      append_item(missing, {"shaderSignedZeroInfNanPreserveFloat32"});
    if (has_several_plane_sizes() && (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0)
      append_item(missing, {"a fixed subgroup size"});
    if (core.limits.maxComputeSharedMemorySize < 32 * 1024 || core.limits.maxComputeWorkGroupInvocations < 256)
      append_item(missing, {"workgroups of 256 invocations with 32 KiB of shared memory"});
    if (plane_dim() < 4 || plane_dim() > 64) append_item(missing, {"subgroups of 4 to 64"});
    find_queue_family();
  }

  bool has_extension(std::string_view name) const {
    return std::ranges::any_of(extensions_,
                               [&](const VkExtensionProperties& known) { return known.extensionName == name; });
  }
  bool is_software() const { return core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  bool is_lavapipe() const { return v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE; }
  std::string driver() const { return text({v12.driverName, " ", v12.driverInfo}); }

  bool has_several_plane_sizes() const { return v13.minSubgroupSize != v13.maxSubgroupSize; }
  /// The nearest to 32, for which most kernels are tuned.
  u32 plane_dim() const { return std::min(std::max(32U, v13.minSubgroupSize), v13.maxSubgroupSize); }

  /// Only two vendors say. A software driver gets a small number, and any other GPU that of a middling one.
  u32 multiprocessors() const {
    const u32 amd = amd_.shaderEngineCount * amd_.shaderArraysPerEngineCount * amd_.computeUnitsPerShaderArray;
    return nvidia_.shaderSMCount != 0 ? nvidia_.shaderSMCount : amd != 0 ? amd : is_software() ? 3 : 32;
  }

  std::vector<VkCooperativeMatrixPropertiesKHR> cooperative_matrices() const {
    if (features.matrices.cooperativeMatrix == VK_FALSE) return {};
    const auto list = [&](u32* count, VkCooperativeMatrixPropertiesKHR* out) {
      instance.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(handle, count, out);
    };
    return enumerate(list,
                     structure<VkCooperativeMatrixPropertiesKHR>(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR));
  }

  /// Fills in `total` and `free` for the first local heap. Without the driver's figure, only cube's own use counts.
  void describe_memory(MemoryUsage& usage) const {
    auto budget = structure<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    const bool has_budget = has_extension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    query_memory(has_budget ? &budget : nullptr);
    u32 heap = 0;
    while ((memory.memoryHeaps[heap].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) ++heap;
    usage.total = memory.memoryHeaps[heap].size;
    const u64 allowed = has_budget ? budget.heapBudget[heap] : usage.total,
              used = has_budget ? budget.heapUsage[heap] : usage.reserved;
    usage.free = allowed - std::min(used, allowed);
  }

  const Instance& instance;
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties core = {};
  VkPhysicalDeviceVulkan13Properties v13 =
      structure<decltype(v13)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
  VkPhysicalDeviceVulkan12Properties v12 =
      structure<decltype(v12)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13);
  VkPhysicalDeviceVulkan11Properties v11 =
      structure<decltype(v11)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12);
  VkPhysicalDeviceMemoryProperties memory = {};
  Features features;
  std::vector<VkBool32> is_supported;  ///< for each of `Features::uses`
  u32 queue_family = 0, timestamp_bits = 0;
  std::string missing;  ///< what keeps cube from using it, if anything
  std::string lacks;    ///< the optional features that it does not have

 private:
  int rank() const {
    return !missing.empty() ? 3 : is_software() ? 2 : core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
  }

  VkPhysicalDeviceMemoryProperties query_memory(void* next) const {
    auto all =
        structure<VkPhysicalDeviceMemoryProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, next);
    instance.GetPhysicalDeviceMemoryProperties2(handle, &all);
    return all.memoryProperties;
  }

  void query_properties() {
    if (has_extension(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) v13.pNext = &nvidia_;
    if (has_extension(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) v13.pNext = &amd_;
    auto all = structure<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11);
    instance.GetPhysicalDeviceProperties2(handle, &all);
  }

  /// One without graphics is best, since long kernels then do not hold up the screen.
  void find_queue_family() {
    const auto families = enumerate<VkQueueFamilyProperties>([&](u32* count, VkQueueFamilyProperties* out) {
      instance.GetPhysicalDeviceQueueFamilyProperties(handle, count, out);
    });
    for (u32 k = 0; k < families.size(); ++k) {
      if ((families[k].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0 || families[k].timestampValidBits == 0) continue;
      if (timestamp_bits != 0 && (families[k].queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0) continue;
      queue_family = k;
      timestamp_bits = families[k].timestampValidBits;
    }
    if (timestamp_bits == 0) append_item(missing, {"a compute queue with timestamps"});
  }

  std::vector<VkExtensionProperties> extensions_;
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_ =
      structure<decltype(nvidia_)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
  VkPhysicalDeviceShaderCorePropertiesAMD amd_ =
      structure<decltype(amd_)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
};

}  // namespace cube::detail::vulkan
