// Opens Vulkan's loader at run time, so that a program starts on machines without it, and holds the instance.
#pragma once

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cube/core/error.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/once.hpp>
#include <mutex>
#include <string>
#include <vector>

#if defined(VK_VERSION_1_0) && !defined(VK_KHR_shader_maximal_reconvergence)
#error "cube: the vulkan device needs the Vulkan and SPIR-V headers of version 1.3.276 or later"
#endif

/// Declares a member that holds the function `vkNAME`, as `find` gives it.
#define CUBE_DETAIL_VK(name) PFN_vk##name name = reinterpret_cast<PFN_vk##name>(find("vk" #name))

namespace cube::detail::vulkan {

inline std::string result_name(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "VK_ERROR_OUT_OF_HOST_MEMORY";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "VK_ERROR_OUT_OF_DEVICE_MEMORY";
    case VK_ERROR_INITIALIZATION_FAILED: return "VK_ERROR_INITIALIZATION_FAILED";
    case VK_ERROR_DEVICE_LOST: return "VK_ERROR_DEVICE_LOST";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "VK_ERROR_INCOMPATIBLE_DRIVER";
    case VK_ERROR_UNKNOWN: return "VK_ERROR_UNKNOWN";
    default: return text({"VkResult ", static_cast<int>(result)});
  }
}

inline void check(VkResult result, const char* action) {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
    fail<OutOfMemory>({action, " failed with ", result_name(result)});
  fail<DeviceError>({action, " failed with ", result_name(result)});
}

/// A zeroed structure of this type, which `next` follows in its chain.
template <class Structure>
Structure structure(VkStructureType type, void* next = nullptr) {
  Structure made = {};
  made.sType = type;
  made.pNext = next;
  return made;
}

/// Calls one of Vulkan's functions for a list: once for its length, and once for its items.
template <class Item, class List>
std::vector<Item> enumerate(const List& list, const Item& empty = {}) {
  u32 count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count, empty);
  list(&count, items.data());
  items.resize(count);
  return items;
}

/// It is never destroyed, since the drivers' threads may run until the process ends.
class Instance {
  PFN_vkGetInstanceProcAddr get_function_ = open_loader();

 public:
  static const Instance& get() {
    const Instance& instance = made_once([] { return Instance(); });
    if (instance.generation_ != Forks::generation()) fail<DeviceError>({gpu_after_fork_message});
    return instance;
  }

  VkInstance handle = create();
  CUBE_DETAIL_VK(EnumeratePhysicalDevices);
  CUBE_DETAIL_VK(EnumerateDeviceExtensionProperties);
  CUBE_DETAIL_VK(GetPhysicalDeviceFeatures2);
  CUBE_DETAIL_VK(GetPhysicalDeviceProperties);
  CUBE_DETAIL_VK(GetPhysicalDeviceProperties2);
  CUBE_DETAIL_VK(GetPhysicalDeviceMemoryProperties2);
  CUBE_DETAIL_VK(GetPhysicalDeviceQueueFamilyProperties);
  CUBE_DETAIL_VK(GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  CUBE_DETAIL_VK(CreateDevice);
  CUBE_DETAIL_VK(GetDeviceProcAddr);

 private:
  static PFN_vkGetInstanceProcAddr open_loader() {
    const std::lock_guard lock(loader_lock);
    void* const library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      fail<DeviceError>({dlerror(),  // NOLINT(concurrency-mt-unsafe): per thread in glibc
                         ". Install Vulkan's loader and your GPU's driver for it"});
    }
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(library, "vkGetInstanceProcAddr"));
  }

  VkInstance create() const {
    const std::lock_guard lock(loader_lock);
    auto application = structure<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.pEngineName = "cube";
    application.apiVersion = VK_API_VERSION_1_3;
    auto info = structure<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &application;
    VkInstance created = nullptr;
    const VkResult result =
        reinterpret_cast<PFN_vkCreateInstance>(get_function_(nullptr, "vkCreateInstance"))(&info, nullptr, &created);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
      fail<DeviceError>({"Vulkan's loader finds no driver. Install your GPU's Vulkan driver"});
    check(result, "starting Vulkan");
    return created;
  }

  PFN_vkVoidFunction find(const char* name) const { return get_function_(handle, name); }

  u32 generation_ = Forks::generation();
};

}  // namespace cube::detail::vulkan
