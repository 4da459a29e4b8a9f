// A command buffer in which each command waits for all earlier ones, as the work of a stream does.
#pragma once

#include <algorithm>
#include <cube/devices/vulkan/gpu.hpp>
#include <memory>
#include <vector>

namespace cube::detail::vulkan {

/// It has a pool of its own, so it needs no lock beyond its owner's.
class Commands {
 public:
  /// A graph's commands are secondary: they are recorded once, and run from many batches.
  Commands(const Gpu& gpu, VkCommandBufferLevel level)
      : gpu_(gpu),
        level_(level),
        pool_(gpu, gpu.CreateCommandPool, gpu.DestroyCommandPool, pool_info(gpu), "creating a command pool") {
    auto info = structure<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    info.commandPool = pool_.handle;
    info.level = level;
    info.commandBufferCount = 1;
    gpu.check(gpu.AllocateCommandBuffers(gpu.handle, &info, &handle), "creating a command buffer");
  }

  /// Forgets the earlier commands.
  void begin() {
    const auto inherited = structure<VkCommandBufferInheritanceInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO);
    auto info = structure<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    const bool is_reused = level_ == VK_COMMAND_BUFFER_LEVEL_SECONDARY;
    info.flags = is_reused ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    info.pInheritanceInfo = is_reused ? &inherited : nullptr;
    gpu_.check(gpu_.ResetCommandPool(gpu_.handle, pool_.handle, 0), "recording commands");
    gpu_.check(gpu_.BeginCommandBuffer(handle, &info), "recording commands");
    cost = 0;
  }

  /// Call it before each command, with about the bytes that it moves. The barrier also covers earlier command buffers.
  VkCommandBuffer next(u64 bytes = 0) {
    add_barrier(stages, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | writes);
    cost += std::clamp(bytes, max_cost / max_commands, max_cost);
    return handle;
  }

  /// A driver resets a GPU that spends seconds on one submission, however short each of its kernels is.
  bool is_full() const { return cost >= max_cost; }

  void end() {
    add_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    gpu_.check(gpu_.EndCommandBuffer(handle), "recording commands");
  }

  VkCommandBuffer handle = nullptr;
  u64 cost = 0;

 private:
  static constexpr u64 max_cost = u64{64} << 20, max_commands = 128;
  static constexpr VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  static constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

  static VkCommandPoolCreateInfo pool_info(const Gpu& gpu) {
    auto info = structure<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    info.queueFamilyIndex = gpu.adapter.queue_family;
    return info;
  }

  void add_barrier(VkPipelineStageFlags later_stages, VkAccessFlags later_accesses) const {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes, later_accesses};
    gpu_.CmdPipelineBarrier(handle, stages, later_stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
  }

  const Gpu& gpu_;
  VkCommandBufferLevel level_;
  Owned<VkCommandPool> pool_;
};

/// The commands of a graph, cut into parts that are each short enough for one submission.
class Capture {
 public:
  explicit Capture(const Gpu& gpu) : gpu_(gpu) {}

  VkCommandBuffer next(u64 bytes) {
    if (parts.empty() || parts.back()->is_full()) {
      parts.push_back(std::make_unique<Commands>(gpu_, VK_COMMAND_BUFFER_LEVEL_SECONDARY));
      parts.back()->begin();
    }
    return parts.back()->next(bytes);
  }

  std::vector<std::unique_ptr<Commands>> parts;

 private:
  const Gpu& gpu_;
};

}  // namespace cube::detail::vulkan
