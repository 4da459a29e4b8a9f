// A kernel that is loaded on a Vulkan device, and the packing of its launches' parameters.
#pragma once

#include <cstring>
#include <cube/devices/dump.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/devices/vulkan/capabilities.hpp>
#include <cube/devices/vulkan/memory.hpp>
#include <cube/devices/vulkan/pipeline.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <functional>
#include <string>
#include <vector>

namespace cube::detail::vulkan {

using codegen::spirv::Hidden;
using codegen::spirv::ParameterLayout;

/// The stages of one compilation, up to the driver's.
struct Build {
  explicit Build(const ir::Function& traced) : lowered(lower_if_small(traced)) {
    Dump(lowered, {}).save(".spv", std::string(bytes_of_module(shader.words)));
  }

  ir::Function lowered;
  codegen::spirv::Shader shader{lowered};

 private:
  static ir::Function lower_if_small(const ir::Function& traced) {
    refuse_cuda_source(traced.signature, "vulkan");
    ir::Function function = ir::lower(traced);
    refuse_if_too_large(function);
    return function;
  }
};

/// The addresses on the GPU of the hidden arguments that all launches share.
struct DeviceArguments {
  u64 failure_flag = 0, order_word = 0, harmless = 0, print_queue = 0;
};

class VulkanProgram final : public Program {
 public:
  VulkanProgram(const Gpu& gpu, Memory& memory, const Build& build)
      : Program(build.lowered.signature),
        print_sites(build.shader.host.print_sites),
        memory_(memory),
        info_(build.lowered.info_layout),
        layout_(build.shader.parameters),
        shared_bytes_(shared_bytes(build.shader.legalized)),
        pipeline_(gpu, build.shader.legalized, build.shader.words) {
    fault_sites = build.shader.host.fault_sites;
    can_report = !fault_sites.empty();
    uploaded_bytes = layout_.is_in_memory ? layout_.bytes : 0;
    const std::string& tables = build.shader.host.tables;
    if (tables.empty()) return;
    tables_ = memory.on_device.allocate(tables.size());
    memory.copy(nullptr, tables_, address_of(tables.data()), tables.size());
  }

  /// Vulkan does not tell the rest.
  void describe(KernelStats& stats) const override { stats.shared_bytes = static_cast<int>(shared_bytes_); }

  void launch(const Invocation& invocation, const DeviceArguments& shared) const {
    u64 constants[max_push_constant_bytes / sizeof(u64)];
    u8* const fields = layout_.is_in_memory ? host_pointer(invocation.pinned_info) : reinterpret_cast<u8*>(constants);
    constants[0] = 0;
    for (const ParameterLayout::Field& field : layout_.fields) {
      const u64 bits = value_of(field, invocation, shared);
      field.bytes == 8 ? std::memcpy(fields + field.offset, &bits, 8) : std::memcpy(fields + field.offset, &bits, 4);
    }
    if (layout_.is_in_memory) {
      memory_.copy(invocation.stream, invocation.device_info, invocation.pinned_info, layout_.bytes);
      constants[1] = untagged(invocation.device_info);
    }
    const u32 bytes = layout_.is_in_memory ? 2 * sizeof(u64) : layout_.bytes;
    memory_.record(invocation.stream, cost_of(invocation),
                   [&](VkCommandBuffer commands) { pipeline_.dispatch(commands, invocation.cubes, constants, bytes); });
  }

  const Pipeline& pipeline() const { return pipeline_; }

  const std::vector<codegen::spirv::PrintSite> print_sites;

 private:
  /// A guess in bytes, which counts one access for each unit.
  static u64 cost_of(const Invocation& invocation) {
    u64 bytes = std::min<u64>(volume(invocation.cubes), ~u32{0}) * volume(invocation.units) * max_access_bytes;
    for (const Argument& argument : invocation.arguments) bytes += argument.extent.bytes;
    return bytes;
  }

  u64 value_of(const ParameterLayout::Field& field, const Invocation& invocation, const DeviceArguments& shared) const {
    switch (field.source) {
      case ParameterLayout::Source::address: return untagged(invocation.arguments[field.index].extent.address);
      case ParameterLayout::Source::info:
        return read_info(invocation.arguments, info_.fields[field.index].source, info_.fields[field.index].attributes);
      case ParameterLayout::Source::cube_count: return along(invocation.cubes, field.index);
      case ParameterLayout::Source::hidden: break;
    }
    switch (static_cast<Hidden>(field.index)) {
      case Hidden::report_log: return untagged(invocation.log);
      case Hidden::failure_flag: return shared.failure_flag;
      case Hidden::print_queue: return shared.print_queue;
      case Hidden::order_word: return shared.order_word;
      case Hidden::harmless: return shared.harmless;
      case Hidden::tables: return untagged(tables_);
      case Hidden::launch: return invocation.serial;
      case Hidden::program: return id;
      case Hidden::first_cube: break;
    }
    return 0;
  }

  Memory& memory_;
  const ir::InfoLayout info_;
  const ParameterLayout layout_;
  const u64 shared_bytes_;
  const Pipeline pipeline_;
  u64 tables_ = 0;
  const ScopeExit<std::function<void()>> release_tables_{[this] {
    if (tables_ != 0) memory_.on_device.release(tables_);
  }};
};

}  // namespace cube::detail::vulkan
