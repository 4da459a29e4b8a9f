// Writes atomics, fences and barriers, in the terms of Vulkan's memory model.
#pragma once

#include <cube/codegen/spirv/addresses.hpp>

namespace cube::codegen::spirv {

/// An order covers global and shared memory. A release makes earlier writes available, and an acquire visible.
inline Id semantics_of(Module& module, Order order) {
  if (order == Order::relaxed) return module.word(0);
  const u32 direction = order == Order::acquire   ? spv::MemorySemanticsAcquireMask
                        : order == Order::release ? spv::MemorySemanticsReleaseMask
                                                  : spv::MemorySemanticsAcquireReleaseMask;
  return module.word(direction | spv::MemorySemanticsUniformMemoryMask | spv::MemorySemanticsWorkgroupMemoryMask |
                     (order != Order::acquire ? u32{spv::MemorySemanticsMakeAvailableMask} : 0) |
                     (order != Order::release ? u32{spv::MemorySemanticsMakeVisibleMask} : 0));
}

/// Vulkan has no scope beyond the device.
inline Id scope_of(Module& module, Scope scope) {
  return module.word(scope == Scope::cube ? spv::ScopeWorkgroup : spv::ScopeDevice);
}

/// After a barrier, one unit may release the writes of its whole cube. Without visibility chains, the barrier itself
/// must take them that far.
inline spv::Scope memory_scope_of_barriers(const ir::Function& function) {
  const auto orders_device = [](const ir::Node& node) {
    if (info(node.op).family != ir::Family::atomic) return false;
    return node.get<ir::AtomicAttributes>().order != Order::relaxed &&
           node.get<ir::AtomicAttributes>().scope != Scope::cube;
  };
  return !function.capabilities().spirv.has_visibility_chains && std::ranges::any_of(function.nodes(), orders_device)
             ? spv::ScopeDevice
             : spv::ScopeWorkgroup;
}

inline void write_barrier(Module& module, spv::Scope among, spv::Scope memory) {
  module.statement(spv::OpControlBarrier,
                   {module.word(among), module.word(memory), semantics_of(module, Order::acq_rel)});
}

inline void write_plane_barrier(Context& ctx) {
  if (!ctx.function.capabilities().spirv.has_broken_subgroup_barrier)
    return write_barrier(ctx.module, spv::ScopeSubgroup, spv::ScopeSubgroup);
  ctx.module.statement(spv::OpMemoryBarrier,
                       {ctx.module.word(spv::ScopeSubgroup), semantics_of(ctx.module, Order::acq_rel)});
}

inline void write_fence(Module& module, const ir::Node& node) {
  const auto fence = node.get<ir::AtomicAttributes>();
  module.statement(spv::OpMemoryBarrier, {scope_of(module, fence.scope), semantics_of(module, fence.order)});
}

/// It writes one atomic op. All but a sum of floats work on the bits.
class AtomicWriter {
 public:
  AtomicWriter(Context& ctx, AddressWriter& addresses, const ir::Node& node)
      : ctx_(ctx), addresses_(addresses), node_(node) {}

  void write() {
    require_capabilities();
    if (bytes_of(type_) == 2) return ctx_.define(node_.result(), {on_half_of_word()});
    const Scalar held = adds_floats_ ? type_ : unsigned_type(type_);
    const Id pointer = addresses_.pointer(address_, ir::Type::of(held));
    const auto operand = [&](std::size_t i) { return ctx_.bit_cast(ctx_.get(node_.operands[i]), type_, held); };
    if (node_.op == Op::atomic_store)
      return module_.statement(spv::OpAtomicStore, {pointer, scope_, semantics_, operand(1)});
    const Id old = node_.op == Op::atomic_load ? ctx_.compute(spv::OpAtomicLoad, held, {pointer, scope_, semantics_})
                   : node_.op == Op::atomic_compare
                       ? compare_exchange(pointer, held, operand(1), operand(2))
                       : ctx_.compute(update_instruction(), held, {pointer, scope_, semantics_, operand(1)});
    ctx_.define(node_.result(), {ctx_.bit_cast(old, held, type_)});
  }

 private:
  void require_capabilities() {
    if (adds_floats_) {
      return module_.require(
          type_ == Scalar::f32 ? spv::CapabilityAtomicFloat32AddEXT : spv::CapabilityAtomicFloat64AddEXT,
          "SPV_EXT_shader_atomic_float_add");
    }
    if (bytes_of(type_) != 8) return;
    module_.require(spv::CapabilityInt64Atomics);
    if (address_.space == ir::Space::shared && !ctx_.function.capabilities().spirv.has_wide_shared_atomics) {
      detail::fail<Unsupported>(
          {detail::message_prefix(ctx_.function.signature.name, node_.location), "an atomic on ", name_of(type_),
           " in shared memory needs the Vulkan feature shaderSharedInt64Atomics, which this device lacks. "
           "Use a 32-bit type, or a buffer"});
    }
  }

  spv::Op update_instruction() const {
    switch (attributes_.update) {
      case ir::Update::add: return adds_floats_ ? spv::OpAtomicFAddEXT : spv::OpAtomicIAdd;
      case ir::Update::min: return is_signed(type_) ? spv::OpAtomicSMin : spv::OpAtomicUMin;
      case ir::Update::max: return is_signed(type_) ? spv::OpAtomicSMax : spv::OpAtomicUMax;
      case ir::Update::bit_and: return spv::OpAtomicAnd;
      case ir::Update::bit_or: return spv::OpAtomicOr;
      case ir::Update::bit_xor: return spv::OpAtomicXor;
      case ir::Update::exchange: break;
    }
    return spv::OpAtomicExchange;
  }

  Id compare_exchange(Id pointer, Scalar held, Id expected, Id desired) {
    const bool acquires = attributes_.order == Order::acquire || attributes_.order == Order::acq_rel;
    const Id if_unequal = semantics_of(module_, acquires ? Order::acquire : Order::relaxed);
    return ctx_.compute(spv::OpAtomicCompareExchange, held,
                        {pointer, scope_, semantics_, if_unequal, desired, expected});
  }

  /// A load or a compare-and-swap of 16 bits, through the word that holds them. A change of the other half is retried.
  Id on_half_of_word() {
    const auto on_words = [&](spv::Op op, Span<u32> operands) { return ctx_.compute(op, Scalar::u32, operands); };
    const bool is_global = address_.space == ir::Space::global;
    const Scalar wide = is_global ? Scalar::u64 : Scalar::u32;
    const Id position = addresses_.byte_position(address_);
    const Id start = ctx_.compute(spv::OpBitwiseAnd, wide, {position, module_.constant(wide, ~u64{3})});
    Address word{address_.space, address_.root, start};
    if (!is_global) word.indices.push_back({start, 1});
    const Id pointer = addresses_.pointer(word, ir::Type::of(Scalar::u32)), half_bits = module_.word(16);
    const Id shift =
        on_words(spv::OpIMul,
                 {ctx_.resize(ctx_.compute(spv::OpISub, wide, {position, start}), wide, Scalar::u32), module_.word(8)});
    const auto own_half = [&](Id bits) {
      return ctx_.resize(on_words(spv::OpShiftRightLogical, {bits, shift}), Scalar::u32, Scalar::u16);
    };
    const auto load = [&] { return on_words(spv::OpAtomicLoad, {pointer, scope_, module_.word(0)}); };
    if (node_.op == Op::atomic_load) return own_half(load());

    const Id header = module_.new_id(), end = module_.new_id();
    module_.statement(spv::OpBranch, {header});
    module_.statement(spv::OpLabel, {header});
    const Id before = load();
    const auto with_half = [&](std::size_t i) {
      return on_words(spv::OpBitFieldInsert,
                      {before, ctx_.resize(ctx_.get(node_.operands[i]), Scalar::u16, Scalar::u32), shift, half_bits});
    };
    const Id expected = with_half(1), old = compare_exchange(pointer, Scalar::u32, expected, with_half(2)),
             seen = own_half(old);
    const Id retries =
        ctx_.compute(spv::OpLogicalAnd, Scalar::boolean,
                     {ctx_.compute(spv::OpINotEqual, Scalar::boolean, {old, expected}),
                      ctx_.compute(spv::OpIEqual, Scalar::boolean, {seen, ctx_.get(node_.operands[1])})});
    module_.statement(spv::OpLoopMerge, {end, header, spv::LoopControlMaskNone});
    module_.statement(spv::OpBranchConditional, {retries, header, end});
    module_.statement(spv::OpLabel, {end});
    return seen;
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  AddressWriter& addresses_;
  const ir::Node& node_;
  const ir::AtomicAttributes attributes_ = node_.get<ir::AtomicAttributes>();
  const Address& address_ = addresses_.of(node_.operands[0]);
  const Scalar type_ = ctx_.scalar(node_.operands[0]);
  const bool adds_floats_ = is_float(type_) && node_.op == Op::atomic_update && attributes_.update == ir::Update::add;
  const Id scope_ = scope_of(module_, attributes_.scope), semantics_ = semantics_of(module_, attributes_.order);
};

}  // namespace cube::codegen::spirv
