// Translates a lowered function to a SPIR-V module for Vulkan 1.3: legalizes it, and hands each node to its writer.
#pragma once

#include <cube/codegen/spirv/arithmetic.hpp>
#include <cube/codegen/spirv/atomics.hpp>
#include <cube/codegen/spirv/block_dot.hpp>
#include <cube/codegen/spirv/control.hpp>
#include <cube/codegen/spirv/legalize/legalize.hpp>
#include <cube/codegen/spirv/memory.hpp>
#include <cube/codegen/spirv/parameters.hpp>
#include <cube/codegen/spirv/plane_ops.hpp>
#include <utility>

namespace cube::codegen::spirv {

class Emitter {
 public:
  Emitter(const ir::Function& legalized, const ParameterLayout& layout) : ctx_(legalized), parameters_(ctx_, layout) {}

  Words run() {
    write_region(ir::Function::body);
    write_modes();
    return module_.finish(ctx_.function.signature.name);
  }

 private:
  void write_modes() {
    const Dim3& units = ctx_.function.signature.geometry.units;
    module_.add_mode(spv::ExecutionModeLocalSize,
                     {static_cast<u32>(units.x), static_cast<u32>(units.y), static_cast<u32>(units.z)});
    if (uses_planes_) {
      module_.require(spv::CapabilityGroupNonUniform, "SPV_KHR_maximal_reconvergence");
      module_.add_mode(spv::ExecutionModeMaximallyReconvergesKHR);
    }
    const detail::SpirvProfile& device = ctx_.function.capabilities().spirv;
    for (const Scalar type : {Scalar::f16, Scalar::f32, Scalar::f64}) {
      const auto add_float_mode = [&](spv::Capability capability, spv::ExecutionMode mode) {
        module_.require(capability);
        module_.add_mode(mode, {bits_of(type)});
      };
      if (device.preserves_subnormals.contains(type))
        add_float_mode(spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve);
      if (device.rounds_to_even.contains(type))
        add_float_mode(spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE);
    }
    module_.forbid_fast_math();
  }

  void write_region(ir::RegionId region) {
    SourceLocation line = {};  // A new block forgets it.
    for (const ir::NodeId id : ctx_.function.region(region).nodes) {
      const ir::Node& node = ctx_.function.node(id);
      if (node.location.line != 0 && node.location != line)
        module_.statement(spv::OpLine, {module_.file_name(node.location.file), node.location.line, 0});
      line = node.regions.empty() ? node.location : SourceLocation{};
      write_node(node);
    }
  }

  void write_node(const ir::Node& node) {
    if (info(node.op).is_lane_wise()) return arithmetic_.write(node);
    if (moves_lanes(node.op)) return arithmetic_.write_lane_move(node);
    if (is_atomic_access(node.op)) return AtomicWriter(ctx_, addresses_, node).write();
    const ir::Value slot = accessed_slot(ctx_.function, node);
    const auto write_inner = [&](ir::RegionId region) { write_region(region); };
    switch (node.op) {
      case Op::if_: return control_.write_if(node, write_inner);
      case Op::loop: return control_.write_loop(node, write_inner);
      case Op::yield:
      case Op::break_:
      case Op::continue_: return control_.write_jump(node);
      case Op::exit: return module_.statement(spv::OpReturn);

      case Op::unit_index:
        return ctx_.define(node.result(),
                           {uses_planes_ ? position_among_planes() : along_axis(spv::BuiltInLocalInvocationId, node)});
      case Op::cube_index: return ctx_.define(node.result(), {along_axis(spv::BuiltInWorkgroupId, node)});
      case Op::cube_count:
      case Op::scalar:
      case Op::info: return ctx_.define(node.result(), {parameters_.read(node)});

      case Op::slot: return control_.write_slot(node);
      case Op::buffer: return addresses_.write_buffer(node, parameters_.read(node));
      case Op::local_array:
      case Op::shared_array: return addresses_.write_array(node);
      case Op::offset:
      case Op::lane_pointer:
      case Op::reinterpret: return addresses_.write_pointer(node);
      case Op::pointer_or: return addresses_.write_choice(node);
      case Op::load: return slot ? control_.load(node.result(), slot) : memory_.write_load(node);
      case Op::store: return slot ? control_.store(slot, node.operands[1]) : memory_.write_store(node);

      case Op::fence: return write_fence(module_, node);
      case Op::sync_cube: return write_barrier(module_, spv::ScopeWorkgroup, barrier_memory_scope_);
      case Op::sync_plane: return write_plane_barrier(ctx_);
      case Op::ballot: return write_ballot(ctx_, node);
      case Op::shuffle: return write_shuffle(ctx_, node);
      case Op::plane_reduce: return write_reduce(ctx_, node);
      case Op::block_dot: return BlockDotWriter(ctx_, addresses_, node).write();
      default:
        detail::fail<ir::InternalError>({info(node.op).name, " should have been lowered before SPIR-V is generated"});
    }
  }

  Id along_axis(spv::BuiltIn vector, const ir::Node& node) {
    return ctx_.compute(spv::OpCompositeExtract, Scalar::u32,
                        {ctx_.built_in(vector, 3), node.get<ir::AxisAttributes>().axis});
  }

  Id position_among_planes() {
    const Id first = ctx_.compute(spv::OpIMul, Scalar::u32,
                                  {ctx_.built_in(spv::BuiltInSubgroupId), module_.word(ctx_.function.plane_dim())});
    return ctx_.compute(spv::OpIAdd, Scalar::u32, {first, unit_in_plane(ctx_)});
  }

  Context ctx_;
  Module& module_ = ctx_.module;
  const bool uses_planes_ = uses_planes(ctx_.function);
  const spv::Scope barrier_memory_scope_ = memory_scope_of_barriers(ctx_.function);
  ParameterWriter parameters_;
  ArithmeticWriter arithmetic_{ctx_};
  ControlWriter control_{ctx_};
  AddressWriter addresses_{ctx_};
  MemoryWriter memory_{ctx_, addresses_};
};

/// A kernel's module, and all that the host needs to launch it. The same function always gives the same words.
struct Shader {
  explicit Shader(const ir::Function& lowered) : legalized(legalize(lowered, host)) {}

  HostData host;
  ir::Function legalized;
  ParameterLayout parameters{legalized};
  Words words = Emitter(legalized, parameters).run();
};

}  // namespace cube::codegen::spirv
