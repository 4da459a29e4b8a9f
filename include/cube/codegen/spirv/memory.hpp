// Writes loads and stores. Memory holds unsigned integers, and up to 16 bytes move at once.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/addresses.hpp>

namespace cube::codegen::spirv {

class MemoryWriter {
 public:
  MemoryWriter(Context& ctx, AddressWriter& addresses) : ctx_(ctx), addresses_(addresses) {}

  void write_load(const ir::Node& node) {
    const Address& address = addresses_.of(node.operands[0]);
    const ir::Type type = ctx_.type(node.result()), chunk = chunk_type(address, type);
    Words parts;
    for (u32 done = 0; done < type.bytes(); done += chunk.bytes()) {
      Words operands{addresses_.pointer(address.after(done), chunk)};
      detail::append_range(operands, access_operands(node, chunk));
      append_lanes(parts, module_.value(spv::OpLoad, module_.type(chunk), operands), chunk);
    }
    const Scalar bits = unsigned_type(type.scalar);
    Words lanes = regroup(parts, chunk.scalar, bits);
    for (Id& lane : lanes) {
      lane = type.scalar == Scalar::boolean
                 ? ctx_.compute(spv::OpINotEqual, type.scalar, {lane, module_.constant(bits, 0)})
                 : ctx_.bit_cast(lane, bits, type.scalar);
    }
    ctx_.define(node.result(), std::move(lanes));
  }

  void write_store(const ir::Node& node) {
    const Address& address = addresses_.of(node.operands[0]);
    const ir::Type type = ctx_.type(node.operands[1]), chunk = chunk_type(address, type);
    const Scalar bits = unsigned_type(type.scalar);
    Words lanes = ctx_.lanes(node.operands[1]);
    for (Id& lane : lanes) {
      lane = type.scalar == Scalar::boolean
                 ? ctx_.compute(spv::OpSelect, bits, {lane, module_.constant(bits, 1), module_.constant(bits, 0)})
                 : ctx_.bit_cast(lane, type.scalar, bits);
    }
    const Words parts = regroup(lanes, bits, chunk.scalar);
    for (std::size_t first = 0; first < parts.size(); first += chunk.width) {
      const Id pointer = addresses_.pointer(address.after(first * bytes_of(chunk.scalar)), chunk);
      module_.statement(spv::OpStore, {pointer, vector_of(&parts[first], chunk)}, access_operands(node, chunk));
    }
  }

 private:
  /// What one instruction moves. Narrow lanes are packed into words.
  ir::Type chunk_type(const Address& address, ir::Type type) const {
    if (address.space == ir::Space::local) return ir::Type::of(addresses_.granule_of(address));
    const u32 bytes = std::max(bytes_of(type.scalar), std::min(type.bytes(), 4U));
    return ir::Type::of(detail::integer_type(false, bytes), type.alignment() / bytes);
  }

  /// Only an access that is not private takes part in what barriers and atomics order.
  Words access_operands(const ir::Node& node, ir::Type chunk) const {
    const Address& address = addresses_.of(node.operands[0]);
    if (address.space == ir::Space::local) return {};
    u32 mask = spv::MemoryAccessAlignedMask;
    if (has_ordering_ && !is_read_only(ctx_.function, *address.root)) mask |= spv::MemoryAccessNonPrivatePointerMask;
    if (node.get<ir::AccessAttributes>().cache == Cache::streaming) mask |= spv::MemoryAccessNontemporalMask;
    return {mask, chunk.bytes()};
  }

  void append_lanes(Words& lanes, Id vector, ir::Type type) {
    for (u32 k = 0; k < type.width; ++k)
      lanes.push_back(type.width == 1 ? vector : ctx_.compute(spv::OpCompositeExtract, type.scalar, {vector, k}));
  }
  Id vector_of(const Id* lanes, ir::Type type) {
    return type.width == 1 ? lanes[0]
                           : module_.value(spv::OpCompositeConstruct, module_.type(type), {lanes, type.width});
  }

  /// The same bytes, as unsigned integers of another size.
  Words regroup(const Words& parts, Scalar from, Scalar to) {
    if (from == to) return parts;
    const u32 bytes = std::max(bytes_of(from), bytes_of(to));
    const ir::Type in = ir::Type::of(from, bytes / bytes_of(from)), out = ir::Type::of(to, bytes / bytes_of(to));
    if (in.width > 4 || out.width > 4) return regroup(regroup(parts, from, Scalar::u32), Scalar::u32, to);
    Words result;
    for (std::size_t first = 0; first < parts.size(); first += in.width)
      append_lanes(result, module_.value(spv::OpBitcast, module_.type(out), {vector_of(&parts[first], in)}), out);
    return result;
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  AddressWriter& addresses_;
  const bool has_ordering_ = std::ranges::any_of(
      ctx_.function.nodes(), [](const ir::Node& node) { return info(node.op).has(ir::trait::ordering); });
};

}  // namespace cube::codegen::spirv
