// Lays out what a launch passes to a kernel, and writes the reads of it. Buffers are passed by address, so a launch
// needs no descriptors.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/context.hpp>
#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <vector>

namespace cube::codegen::spirv {

/// Only what the kernel reads has a field, of 4 or 8 bytes.
struct ParameterLayout {
  enum class Source : u8 { address, info, hidden, cube_count };

  struct Field {
    Source source;
    u32 index;  ///< of the argument, the InfoField, the Hidden or the axis
    u32 bytes;
    u32 offset = 0;
  };

  /// The first push constant is `Hidden::first_cube`, since it changes within a launch. The second holds the address
  /// of the fields, if they do not fit behind it.
  static constexpr u32 fields_offset = 8;

  explicit ParameterLayout(const ir::Function& function) : field_of_node(function.node_count()) {
    for (const u32 size : {8U, 4U}) {
      for (const ir::Node& node : function.nodes()) {
        if (node.op != Op::buffer && node.op != Op::scalar && node.op != Op::info && node.op != Op::cube_count)
          continue;
        if (const Field field = describe(function, node); field.bytes == size)
          field_of_node[node.id] = find_or_add(field);
      }
    }
    is_in_memory = bytes > function.capabilities().spirv.push_constant_bytes;
  }

  std::vector<Field> fields{{Source::hidden, static_cast<u32>(Hidden::first_cube), 4}};
  std::vector<u32> field_of_node;
  u32 bytes = fields_offset;
  bool is_in_memory = false;

 private:
  static Field describe(const ir::Function& function, const ir::Node& node) {
    const u32 bytes = node.op == Op::buffer ? 8 : std::max(function.type(node.result()).bytes(), 4U);
    if (node.op == Op::info) return {Source::info, node.get<ir::FieldAttributes>().index, bytes};
    if (node.op == Op::cube_count) return {Source::cube_count, node.get<ir::AxisAttributes>().axis, bytes};
    const u32 position = node.get<ir::ArgumentAttributes>().parameter;
    const u32 first_hidden = static_cast<u32>(function.signature.parameters.size()) - hidden_count;
    return position < first_hidden ? Field{Source::address, position, bytes}
                                   : Field{Source::hidden, position - first_hidden, bytes};
  }

  u32 find_or_add(Field field) {
    for (u32 k = 0; k < fields.size(); ++k) {
      if (fields[k].source == field.source && fields[k].index == field.index) return k;
    }
    field.offset = std::exchange(bytes, bytes + field.bytes);
    fields.push_back(field);
    return static_cast<u32>(fields.size() - 1);
  }
};

class ParameterWriter {
 public:
  ParameterWriter(Context& ctx, const ParameterLayout& layout) : ctx_(ctx), layout_(layout) {
    Words members, offsets;
    for (const ParameterLayout::Field& field : layout.fields) {
      members.push_back(module_.type(detail::integer_type(false, field.bytes)));
      offsets.push_back(field.offset);
    }
    const Id fields = module_.block_type(members, offsets);
    if (!layout.is_in_memory) {
      pushed_ = module_.variable(spv::StorageClassPushConstant, fields);
      return;
    }
    for (u32 k = 0; k < members.size(); ++k) module_.decorate_member(fields, k, spv::DecorationNonWritable);
    const Id head = module_.block_type({members[0], module_.type(Scalar::u64)}, {0, ParameterLayout::fields_offset});
    pushed_ = module_.variable(spv::StorageClassPushConstant, head);
    in_memory_ =
        module_.value(spv::OpConvertUToPtr, module_.pointer_type(spv::StorageClassPhysicalStorageBuffer, fields),
                      {load(spv::StorageClassPushConstant, pushed_, 1, Scalar::u64)});
  }

  /// For a `buffer`, its address.
  Id read(const ir::Node& node) {
    const u32 k = layout_.field_of_node[node.id];
    const Scalar stored = detail::integer_type(false, layout_.fields[k].bytes), type = ctx_.scalar(node.result());
    const Id bits = k != 0 && layout_.is_in_memory ? load(spv::StorageClassPhysicalStorageBuffer, in_memory_, k, stored)
                                                   : load(spv::StorageClassPushConstant, pushed_, k, stored);
    if (node.op == Op::buffer)
      return ctx_.function.capabilities().spirv.speculates_uniform_loads ? made_varying(bits) : bits;
    if (type == Scalar::boolean) return ctx_.compute(spv::OpINotEqual, type, {bits, module_.word(0)});
    return ctx_.bit_cast(ctx_.resize(bits, stored, unsigned_type(type)), unsigned_type(type), type);
  }

 private:
  /// Adds a zero that the driver takes to differ between units. The first push constant never has its top bit set.
  Id made_varying(Id address) {
    module_.require(spv::CapabilityGroupNonUniform);
    const Id first_cube = load(spv::StorageClassPushConstant, pushed_, 0, Scalar::u32);
    const Id zero = ctx_.compute(spv::OpShiftRightLogical, Scalar::u32, {first_cube, module_.word(31)});
    const Id own = ctx_.compute(spv::OpIMul, Scalar::u32, {zero, ctx_.built_in(spv::BuiltInSubgroupLocalInvocationId)});
    return ctx_.compute(spv::OpIAdd, Scalar::u64, {address, ctx_.resize(own, Scalar::u32, Scalar::u64)});
  }

  Id load(spv::StorageClass storage, Id block, u32 member, Scalar type) {
    const Id pointer = module_.value(spv::OpAccessChain, module_.pointer_type(storage, module_.type(type)),
                                     {block, module_.word(member)});
    return ctx_.compute(spv::OpLoad, type, {pointer, spv::MemoryAccessAlignedMask, bytes_of(type)});
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  const ParameterLayout& layout_;
  Id pushed_ = 0, in_memory_ = 0;
};

}  // namespace cube::codegen::spirv
