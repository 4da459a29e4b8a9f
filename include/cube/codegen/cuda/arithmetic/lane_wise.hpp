// Writes the lane-wise ops, and those that read or replace one lane of a vector.
#pragma once

#include <cube/codegen/cuda/arithmetic/op_patterns.hpp>
#include <cube/codegen/cuda/context.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Writes an op on packed vectors a word at a time.
inline void write_word_wise(Context& ctx, const ir::Node& node, const std::string& pattern) {
  ctx.values.declare_words(node.result(), [&](u32 k) {
    std::vector<std::string> words;
    for (const ir::Value operand : node.operands) words.push_back(ctx.values.word(operand, k));
    return fill_pattern(pattern, words);
  });
}

inline void write_lane_wise(Context& ctx, const ir::Node& node) {
  const ir::Type type = ctx.type(node.result());
  if (const SmallFloats helpers(ctx, node);
      type.width > 1 && SmallFloats::has_arithmetic(node.op, type.scalar) && helpers.has_pairs(type.scalar)) {
    return write_word_wise(ctx, node, helpers.arithmetic(node.op, type.scalar, true) + argument_pattern(node));
  }
  if (is_packed(type) && is_bitwise(node.op)) return write_word_wise(ctx, node, bitwise_pattern(node.op));
  if (is_packed(type) && node.op == Op::bit_cast) return write_word_wise(ctx, node, "$0");

  const std::string pattern = OpPattern(ctx, node).str();
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const std::string placeholder = text({"$", i});
    if (pattern.find(placeholder) != pattern.rfind(placeholder)) ctx.values.repeatable(node.operands[i]);
  }
  ctx.values.define_lanes(node.result(), [&](u32 k) {
    std::vector<std::string> lanes;
    for (const ir::Value operand : node.operands) lanes.push_back(ctx.values.lane(operand, k));
    return fill_pattern(pattern, lanes);
  });
}

/// A variable lane is chosen by comparisons, since indexing a vector would put it into local memory.
inline void write_extract(Context& ctx, const ir::Node& node) {
  ValueMap& values = ctx.values;
  const ir::Value vector = node.operands[0], lane = node.operands[1];
  const ir::Type type = ctx.type(vector);
  if (ctx.function.is_constant(lane) && ctx.function.constant_bits(lane) < type.width)
    return values.define(node.result(), values.lane(vector, ctx.function.constant_bits(lane)));
  const std::string index = values.repeatable(lane);
  values.repeatable(vector);
  std::string chain;
  for (u32 k = 0; k < type.width; ++k) append(chain, {index, " == ", k, " ? ", values.lane(vector, k), " : "});
  values.define(node.result(), chain + literal(type.scalar, 0));
}

inline void write_insert(Context& ctx, const ir::Node& node) {
  ValueMap& values = ctx.values;
  const ir::Value vector = node.operands[0], lane = node.operands[1];
  const std::string index = values.repeatable(lane), inserted = values.repeatable(node.operands[2]);
  values.repeatable(vector);
  values.define_lanes(node.result(), [&](u32 k) {
    if (ctx.function.is_constant(lane)) return ctx.function.is_constant(lane, k) ? inserted : values.lane(vector, k);
    return text({index, " == ", k, " ? ", inserted, " : ", values.lane(vector, k)});
  });
}

}  // namespace cube::codegen::cuda
