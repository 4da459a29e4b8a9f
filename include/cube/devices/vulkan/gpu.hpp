// Gpu: Vulkan's logical device, with the functions that cube calls on it and the handling of their errors.
#pragma once

#include <cube/devices/vulkan/adapter.hpp>
#include <cube/runtime/backend.hpp>
#include <vector>

namespace cube::detail::vulkan {

class Gpu {
 public:
  Gpu(Backend& backend, const Adapter& adapter) : backend(backend), adapter(adapter) {}
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  /// Only a device that has failed to open is ever destroyed.
  ~Gpu() { DestroyDevice(handle, nullptr); }

  /// Whether Vulkan may be called at all. A lost device may, and answers with an error.
  bool is_alive() const { return !is_closed && !backend.is_forked(); }
  void check_alive() const {
    if (is_alive()) return;
    fail<DeviceError>(
        {is_closed ? "the Vulkan device has shut down, since the program is ending" : gpu_after_fork_message});
  }

  void check(VkResult result, const char* action) const {
    if (result != VK_ERROR_DEVICE_LOST) return vulkan::check(result, action);
    backend.is_broken = true;
    const std::string running = backend.programs.unfinished();
    const char* const causes =
        "A driver resets a GPU after a kernel that runs for seconds, and after an access out of bounds in an unchecked "
        "kernel. To find such an access, run with CUBE_DEVICE=check";
    fail<DeviceError>({"the ", adapter.core.deviceName, " was lost while ", action,
                       ", and this process cannot use it again. ", causes,
                       running.empty() ? "" : ". These kernels may have been running: ", running});
  }

  Backend& backend;
  const Adapter& adapter;
  std::atomic<bool> is_closed = false;
  VkDevice handle = create();

  // clang-format off
  CUBE_DETAIL_VK(DestroyDevice);          CUBE_DETAIL_VK(GetDeviceQueue);           CUBE_DETAIL_VK(QueueSubmit);
  CUBE_DETAIL_VK(CreateSemaphore);        CUBE_DETAIL_VK(DestroySemaphore);
  CUBE_DETAIL_VK(WaitSemaphores);         CUBE_DETAIL_VK(GetSemaphoreCounterValue);
  CUBE_DETAIL_VK(CreateCommandPool);      CUBE_DETAIL_VK(DestroyCommandPool);       CUBE_DETAIL_VK(ResetCommandPool);
  CUBE_DETAIL_VK(AllocateCommandBuffers); CUBE_DETAIL_VK(BeginCommandBuffer);       CUBE_DETAIL_VK(EndCommandBuffer);
  CUBE_DETAIL_VK(CreateBuffer);           CUBE_DETAIL_VK(DestroyBuffer);            CUBE_DETAIL_VK(GetBufferDeviceAddress);
  CUBE_DETAIL_VK(AllocateMemory);         CUBE_DETAIL_VK(FreeMemory);               CUBE_DETAIL_VK(MapMemory);
  CUBE_DETAIL_VK(BindBufferMemory);       CUBE_DETAIL_VK(GetBufferMemoryRequirements);
  CUBE_DETAIL_VK(CreateShaderModule);     CUBE_DETAIL_VK(DestroyShaderModule);
  CUBE_DETAIL_VK(CreatePipelineLayout);   CUBE_DETAIL_VK(DestroyPipelineLayout);
  CUBE_DETAIL_VK(CreatePipelineCache);    CUBE_DETAIL_VK(DestroyPipelineCache);     CUBE_DETAIL_VK(GetPipelineCacheData);
  CUBE_DETAIL_VK(CreateComputePipelines); CUBE_DETAIL_VK(DestroyPipeline);
  CUBE_DETAIL_VK(CreateQueryPool);        CUBE_DETAIL_VK(GetQueryPoolResults);
  CUBE_DETAIL_VK(CmdResetQueryPool);      CUBE_DETAIL_VK(CmdWriteTimestamp);
  CUBE_DETAIL_VK(CmdBindPipeline);        CUBE_DETAIL_VK(CmdPushConstants);         CUBE_DETAIL_VK(CmdDispatch);
  CUBE_DETAIL_VK(CmdCopyBuffer);          CUBE_DETAIL_VK(CmdFillBuffer);            CUBE_DETAIL_VK(CmdUpdateBuffer);
  CUBE_DETAIL_VK(CmdPipelineBarrier);     CUBE_DETAIL_VK(CmdExecuteCommands);
  // clang-format on

 private:
  /// It enables only what cube uses. Some other features, such as robust accesses, would slow kernels down.
  VkDevice create() const {
    if (!adapter.missing.empty()) {
      fail<DeviceError>(
          {"the driver of the ", adapter.core.deviceName, " lacks ", adapter.missing, ". A newer one may have that"});
    }
    Features enabled;
    const std::vector<Features::Use> uses = enabled.uses();
    for (std::size_t k = 0; k < uses.size(); ++k) uses[k].flag = adapter.is_supported[k];
    const std::vector<const char*> extensions =
        enabled.chain([&](const char* name) { return adapter.has_extension(name); });

    const float priority = 1;
    auto queue = structure<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = adapter.queue_family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    auto info = structure<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &enabled.core);
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    info.enabledExtensionCount = static_cast<u32>(extensions.size());
    info.ppEnabledExtensionNames = extensions.data();
    VkDevice created = nullptr;
    vulkan::check(adapter.instance.CreateDevice(adapter.handle, &info, nullptr, &created), "creating the device");
    return created;
  }

  PFN_vkVoidFunction find(const char* name) const { return adapter.instance.GetDeviceProcAddr(handle, name); }
};

/// Owns one object of a Gpu.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  template <class Info>
  Owned(const Gpu& gpu, VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
        Destroy destroy, const Info& info, const char* action)
      : Owned(gpu, destroy) {
    gpu.check_alive();
    Handle created = VK_NULL_HANDLE;
    gpu.check(create(gpu.handle, &info, nullptr, &created), action);
    handle = created;
  }
  Owned(const Gpu& gpu, Destroy destroy) : gpu_(gpu), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (gpu_.is_alive()) destroy_(gpu_.handle, handle, nullptr);
  }

  Handle handle = VK_NULL_HANDLE;

 private:
  const Gpu& gpu_;
  Destroy destroy_;
};

}  // namespace cube::detail::vulkan
