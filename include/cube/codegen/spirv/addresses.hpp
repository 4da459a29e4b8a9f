// Tracks where each pointer points, and makes a SPIR-V pointer of any type to that place when it is accessed.
//
// SPIR-V cannot reinterpret a pointer, so each space has its own way. Global memory has real addresses. All of shared
// memory is declared once for each type, in blocks that alias. A local array holds unsigned integers as narrow as the
// narrowest access to it.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/context.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/reflection.hpp>
#include <map>
#include <tuple>
#include <vector>

namespace cube::codegen::spirv {

struct Address {
  struct Index {
    Id id;  ///< a u32
    u32 stride;
  };

  ir::Space space = ir::Space::none;
  const ir::Node* root = nullptr;
  Id base = 0;                      ///< the u64 of a global address, or the variable of a local array
  std::vector<Index> indices = {};  ///< in the other spaces, the terms that vary
  u64 offset = 0;                   ///< in bytes

  Address after(u64 bytes) const {
    Address later = *this;
    later.offset += bytes;
    return later;
  }
};

class AddressWriter {
 public:
  explicit AddressWriter(Context& ctx)
      : ctx_(ctx), addresses_(ctx.function.value_count()), granules_(ctx.function.node_count(), Scalar::u64) {
    const std::vector<ir::NodeId> roots = find_roots(ctx.function);
    for (const ir::Node& node : ctx.function.nodes()) {
      if (node.op != Op::load && node.op != Op::store) continue;
      Scalar& granule = granules_[roots[node.operands[0].id]];
      granule = std::min(granule, unsigned_type(ctx.scalar(node.operands[0])));
    }
  }

  const Address& of(ir::Value pointer) const { return addresses_[pointer.id]; }
  /// The element type of a local array.
  Scalar granule_of(const Address& address) const { return granules_[address.root->id]; }

  void write_buffer(const ir::Node& node, Id address) {
    addresses_[node.result().id] = {ir::Space::global, &node, address};
  }

  void write_array(const ir::Node& node) {
    Address& address = addresses_[node.result().id] = {ctx_.type(node.result()).space, &node};
    if (node.op == Op::shared_array) {
      address.offset = node.get<ir::ArrayAttributes>().offset;
      return;
    }
    const Scalar granule = granule_of(address);
    const Id length = module_.word(std::max<u64>(array_bytes(ctx_.function, node) / bytes_of(granule), 1));
    address.base =
        module_.variable(spv::StorageClassFunction, module_.type(spv::OpTypeArray, {module_.type(granule), length}));
  }

  void write_pointer(const ir::Node& node) {
    Address& address = addresses_[node.result().id] = of(node.operands[0]);
    if (node.op == Op::reinterpret) return;
    const u32 stride = ctx_.type(node.result()).bytes();
    ir::Value index = node.operands[1];
    // A narrowed index may stand for a negative number.
    const Scalar type = node.op == Op::offset && ctx_.scalar(index) == Scalar::u32 ? Scalar::i32 : ctx_.scalar(index);
    const auto add_constant = [&](ir::Value x) {
      address.offset += canonical(type, ctx_.function.constant_bits(x)) * stride;
    };
    if (ctx_.function.is_constant(index)) return add_constant(index);
    // The constant of a sum becomes an instruction's displacement. An index that is used is below 2^31, so with a
    // constant from -1 up the other term fits an i32.
    if (const ir::Node& sum = ctx_.function.definition(index);
        sum.op == Op::add && node.op == Op::offset && ctx_.function.is_constant(sum.operands[1]) &&
        static_cast<i64>(canonical(type, ctx_.function.constant_bits(sum.operands[1]))) >= -1) {
      add_constant(sum.operands[1]);
      index = sum.operands[0];
    }
    if (address.space != ir::Space::global)
      return address.indices.push_back({ctx_.resize(ctx_.get(index), type, Scalar::u32), stride});
    const Id wide = ctx_.resize(ctx_.get(index), type, Scalar::u64);
    address.base = ctx_.compute(spv::OpIAdd, Scalar::u64, {address.base, times(wide, stride, Scalar::u64)});
  }

  void write_choice(const ir::Node& node) {
    const Address &first = of(node.operands[0]), &second = of(node.operands[1]);
    const Id chosen = ctx_.compute(spv::OpSelect, Scalar::u64,
                                   {ctx_.get(node.operands[2]), byte_position(first), byte_position(second)});
    addresses_[node.result().id] = {ir::Space::global, first.root, chosen};
  }

  /// The address in bytes: a u64 in global memory, and otherwise a u32 from the start of the space or the array.
  Id byte_position(const Address& address) {
    if (address.space != ir::Space::global) return index_in(address, 1);
    return address.offset == 0
               ? address.base
               : ctx_.compute(spv::OpIAdd, Scalar::u64, {address.base, module_.constant(Scalar::u64, address.offset)});
  }

  /// For a local array, `type` must be its granule.
  Id pointer(const Address& address, ir::Type type) {
    const bool is_global = address.space == ir::Space::global, is_shared = address.space == ir::Space::shared;
    const spv::StorageClass storage = is_global   ? spv::StorageClassPhysicalStorageBuffer
                                      : is_shared ? spv::StorageClassWorkgroup
                                                  : spv::StorageClassFunction;
    const Words chain = is_global   ? Words{global_block(address, type), module_.word(0)}
                        : is_shared ? Words{shared_block(type), module_.word(0), index_in(address, type.bytes())}
                                    : Words{address.base, index_in(address, type.bytes())};
    return module_.value(spv::OpAccessChain, module_.pointer_type(storage, module_.type(type)), chain);
  }

 private:
  Id times(Id x, u64 factor, Scalar type) {
    return factor == 1 ? x : ctx_.compute(spv::OpIMul, type, {x, module_.constant(type, factor)});
  }

  /// In elements of this size. Only the whole sum is known to be a multiple of it.
  Id index_in(const Address& address, u32 bytes) {
    u32 unit = bytes;
    for (const Address::Index& index : address.indices) unit = std::min(unit, index.stride);
    while (address.offset % unit != 0) unit /= 2;
    Id sum = module_.word(address.offset / unit);
    for (const Address::Index& index : address.indices)
      sum = ctx_.compute(spv::OpIAdd, Scalar::u32, {times(index.id, index.stride / unit, Scalar::u32), sum});
    return unit == bytes ? sum : ctx_.compute(spv::OpUDiv, Scalar::u32, {sum, module_.word(bytes / unit)});
  }

  /// Only a struct's member can tell the driver that nothing writes it, which allows scalar loads and reordering.
  Id global_block(const Address& address, ir::Type type) {
    if (type.bytes() < 4)
      module_.require(type.bytes() == 1 ? spv::CapabilityStorageBuffer8BitAccess
                                        : spv::CapabilityStorageBuffer16BitAccess);
    const bool is_constant = is_read_only(ctx_.function, *address.root);
    Id& block = global_blocks_[{module_.type(type), is_constant}];
    if (block == 0) {
      block = module_.block_type({module_.type(type)}, {0});
      for (const spv::Decoration promise : {spv::DecorationNonWritable, spv::DecorationRestrict}) {
        if (is_constant) module_.decorate_member(block, 0, promise);
      }
    }
    return module_.value(spv::OpConvertUToPtr, module_.pointer_type(spv::StorageClassPhysicalStorageBuffer, block),
                         {byte_position(address)});
  }

  Id shared_block(ir::Type type) {
    Id& variable = shared_blocks_[module_.type(type)];
    if (variable != 0) return variable;
    module_.require(spv::CapabilityWorkgroupMemoryExplicitLayoutKHR, "SPV_KHR_workgroup_memory_explicit_layout");
    if (type.bytes() == 1) module_.require(spv::CapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR);
    if (type.bytes() == 2) module_.require(spv::CapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR);
    const Id length = module_.word(std::max<u64>(shared_bytes(ctx_.function) / type.bytes(), 1));
    const Id array = module_.new_type(spv::OpTypeArray, {module_.type(type), length});
    module_.decorate(array, spv::DecorationArrayStride, {type.bytes()});
    variable = module_.variable(spv::StorageClassWorkgroup, module_.block_type({array}, {0}));
    module_.decorate(variable, spv::DecorationAliased);
    return variable;
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  std::vector<Address> addresses_;  // by value
  std::vector<Scalar> granules_;    // by root
  std::map<std::pair<Id, bool>, Id> global_blocks_;
  std::map<Id, Id> shared_blocks_;
};

}  // namespace cube::codegen::spirv
