// Has the driver compile a SPIR-V module, and keeps what it made in the disk cache.
#pragma once

#include <cube/codegen/spirv/emit.hpp>
#include <cube/devices/vulkan/capabilities.hpp>
#include <cube/devices/vulkan/gpu.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <string>
#include <string_view>

namespace cube::detail::vulkan {

inline std::string_view bytes_of_module(const std::vector<u32>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(u32)};
}

class Pipeline {
 public:
  Pipeline(const Gpu& gpu, const ir::Function& legalized, const std::vector<u32>& words)
      : gpu_(gpu),
        layout_(make_layout(gpu, legalized.capabilities().spirv.push_constant_bytes)),
        pipeline_(gpu, gpu.DestroyPipeline) {
    const VkPhysicalDeviceProperties& driver = gpu.adapter.core;
    const std::string_view uuid(reinterpret_cast<const char*>(driver.pipelineCacheUUID), VK_UUID_SIZE);
    const std::string key = text({"vulkan ", driver.vendorID, " ", driver.deviceID, " ", driver.driverVersion, " ",
                                  legalized.plane_dim(), "\n", uuid, bytes_of_module(words)});
    std::string saved;
    const bool is_cached = DiskCache::find(key, saved);
    const VkPipelineCacheCreateInfo info{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, saved.size(),
                                         saved.data()};
    const Owned cache(gpu, gpu.CreatePipelineCache, gpu.DestroyPipelineCache, info, "creating a pipeline cache");
    compile(legalized, words, cache.handle);
    if (!is_cached) DiskCache::store(key, contents_of(cache.handle));
  }

  /// The first of the `constants` is `Hidden::first_cube`. Vulkan may allow only 65,535 cubes along x.
  void dispatch(VkCommandBuffer commands, const Dim3& cubes, const void* constants, u32 bytes) const {
    gpu_.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_.handle);
    gpu_.CmdPushConstants(commands, layout_.handle, VK_SHADER_STAGE_COMPUTE_BIT, 0, bytes, constants);
    const u64 limit = gpu_.adapter.core.limits.maxComputeWorkGroupCount[0];
    for (u64 first = 0; first < cubes.x; first += limit) {
      const auto first_cube = static_cast<u32>(first);
      if (first != 0)
        gpu_.CmdPushConstants(commands, layout_.handle, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof first_cube, &first_cube);
      gpu_.CmdDispatch(commands, static_cast<u32>(std::min(cubes.x - first, limit)), static_cast<u32>(cubes.y),
                       static_cast<u32>(cubes.z));
    }
  }

  void dispatch_nothing(VkCommandBuffer commands) const {
    const u8 zeros[max_push_constant_bytes] = {};
    dispatch(commands, {0}, zeros, std::min(gpu_.adapter.core.limits.maxPushConstantsSize, max_push_constant_bytes));
    gpu_.CmdDispatch(commands, 0, 0, 0);
  }

 private:
  static Owned<VkPipelineLayout> make_layout(const Gpu& gpu, u32 bytes) {
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, bytes};
    const VkPipelineLayoutCreateInfo info{
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 0, nullptr, 1, &range};
    return {gpu, gpu.CreatePipelineLayout, gpu.DestroyPipelineLayout, info, "creating a pipeline layout"};
  }

  /// A kernel without plane operations leaves the subgroups to the driver.
  void compile(const ir::Function& legalized, const std::vector<u32>& words, VkPipelineCache cache) {
    const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        words.size() * sizeof(u32), words.data()};
    const Owned module(gpu_, gpu_.CreateShaderModule, gpu_.DestroyShaderModule, code, "loading a kernel");
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr, legalized.plane_dim()};
    auto info = structure<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    info.layout = layout_.handle;
    info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  nullptr,
                  0,
                  VK_SHADER_STAGE_COMPUTE_BIT,
                  module.handle,
                  "main",
                  nullptr};
    if (codegen::spirv::uses_planes(legalized)) {
      info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
      if (gpu_.adapter.has_several_plane_sizes()) info.stage.pNext = &size;
    }
    const VkResult result = gpu_.CreateComputePipelines(gpu_.handle, cache, 1, &info, nullptr, &pipeline_.handle);
    if (result == VK_ERROR_UNKNOWN || result == VK_ERROR_INITIALIZATION_FAILED) {
      fail<CompileError>({message_prefix(legalized.signature.name, legalized.signature.location), "the driver ",
                          gpu_.adapter.driver(), " could not compile it (", result_name(result),
                          "). CUBE_DUMP=folder saves its SPIR-V"});
    }
    gpu_.check(result, "compiling a kernel");
  }

  std::string contents_of(VkPipelineCache cache) const {
    std::size_t size = 0;
    gpu_.check(gpu_.GetPipelineCacheData(gpu_.handle, cache, &size, nullptr), "reading a pipeline cache");
    std::string data(size, '\0');
    gpu_.check(gpu_.GetPipelineCacheData(gpu_.handle, cache, &size, data.data()), "reading a pipeline cache");
    data.resize(size);
    return data;
  }

  const Gpu& gpu_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipeline> pipeline_;
};

}  // namespace cube::detail::vulkan
