// Writes ballots, reductions and shuffles over a plane, which is a subgroup. Under maximal reconvergence they involve
// exactly the units of their mask, so that is not used.
#pragma once

#include <cube/codegen/spirv/context.hpp>

namespace cube::codegen::spirv {

inline Id unit_in_plane(Context& ctx) { return ctx.built_in(spv::BuiltInSubgroupLocalInvocationId); }

inline void write_ballot(Context& ctx, const ir::Node& node) {
  Module& module = ctx.module;
  module.require(spv::CapabilityGroupNonUniformBallot);
  const auto words = [&](u32 count) { return module.type(ir::Type::of(Scalar::u32, count)); };
  const Id all = module.value(spv::OpGroupNonUniformBallot, words(4),
                              {module.word(spv::ScopeSubgroup), ctx.get(node.operands[1])});
  ctx.define(node.result(), {ctx.scalar(node.result()) == Scalar::u32
                                 ? ctx.compute(spv::OpCompositeExtract, Scalar::u32, {all, 0})
                                 : ctx.compute(spv::OpBitcast, Scalar::u64,
                                               {module.value(spv::OpVectorShuffle, words(2), {all, all, 0, 1})})});
}

inline void write_reduce(Context& ctx, const ir::Node& node) {
  const Scalar type = ctx.scalar(node.result());
  const spv::Op instructions[] = {spv::OpGroupNonUniformIAdd,
                                  is_signed(type) ? spv::OpGroupNonUniformSMin : spv::OpGroupNonUniformUMin,
                                  is_signed(type) ? spv::OpGroupNonUniformSMax : spv::OpGroupNonUniformUMax,
                                  spv::OpGroupNonUniformBitwiseAnd,
                                  spv::OpGroupNonUniformBitwiseOr,
                                  spv::OpGroupNonUniformBitwiseXor};
  ctx.module.require(spv::CapabilityGroupNonUniformArithmetic);
  ctx.define(
      node.result(),
      {ctx.compute(instructions[static_cast<int>(node.get<ir::ReduceAttributes>().update)], type,
                   {ctx.module.word(spv::ScopeSubgroup), spv::GroupOperationReduce, ctx.get(node.operands[1])})});
}

inline void write_shuffle(Context& ctx, const ir::Node& node) {
  Module& module = ctx.module;
  module.require(spv::CapabilityGroupNonUniformShuffle);
  const ir::Shuffle kind = node.get<ir::ShuffleAttributes>().kind;
  const Id last = module.word(ctx.function.plane_dim() - 1);
  Id source = ctx.get(node.operands[2]);
  if (kind == ir::Shuffle::up || kind == ir::Shuffle::down) {
    // SPIR-V's own relative shuffles are undefined past the ends, and need one distance for all units.
    const Id own = unit_in_plane(ctx),
             other = ctx.compute(kind == ir::Shuffle::up ? spv::OpISub : spv::OpIAdd, Scalar::u32, {own, source});
    source = ctx.compute(spv::OpSelect, Scalar::u32,
                         {ctx.compute(spv::OpULessThanEqual, Scalar::boolean, {other, last}), other, own});
  } else {
    source = ctx.compute(spv::OpBitwiseAnd, Scalar::u32, {source, last});
  }
  Words lanes = ctx.lanes(node.operands[1]);
  for (Id& lane : lanes) {
    lane = ctx.compute(kind == ir::Shuffle::bit_xor ? spv::OpGroupNonUniformShuffleXor : spv::OpGroupNonUniformShuffle,
                       ctx.scalar(node.result()), {module.word(spv::ScopeSubgroup), lane, source});
  }
  ctx.define(node.result(), std::move(lanes));
}

}  // namespace cube::codegen::spirv
