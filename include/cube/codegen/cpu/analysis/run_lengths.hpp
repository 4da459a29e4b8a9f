// Finds the values that are constant within aligned runs of a gang's units, such as `absolute_pos() / 8`.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/codegen/cpu/analysis/gang.hpp>
#include <vector>

namespace cube::codegen::cpu {

/// A run arises where an affine value is divided by a power of two.
inline u32 run_length_of_quotient(const ir::Function& function, const Gang& gang, const ir::Node& node) {
  const ir::Value x = node.operands[0], y = node.operands.back();
  if ((node.op != Op::div && node.op != Op::shr) || !is_unsigned(function.type(x).scalar) || !function.is_constant(y) ||
      !gang.uniformity().is_affine(x)) {
    return 1;
  }
  const u64 constant = function.constant_bits(y), stride = gang.uniformity().stride(x);
  const u64 shift = node.op == Op::shr ? constant : std::has_single_bit(constant) ? std::countr_zero(constant) : 0;
  if (!std::has_single_bit(stride) || shift > gang.uniformity().trailing_zeros(x)) return 1;
  return static_cast<u32>(std::clamp<u64>((u64{1} << shift) / stride, 1, gang.units));
}

/// The run length of each value, by its id. The lanes of inactive units hold their run's value too.
inline std::vector<u32> find_run_lengths(const ir::Function& function, const Gang& gang) {
  std::vector<u32> lengths(function.value_count());
  for (u32 id = 0; id < lengths.size(); ++id) lengths[id] = gang.uniformity().is_uniform({id}) ? gang.units : 1;
  for (const ir::Node& node : function.nodes()) {
    if (!info(node.op).is_lane_wise()) continue;
    u32 of_operands = gang.units;
    for (const ir::Value operand : node.operands) of_operands = std::min(of_operands, lengths[operand.id]);
    u32& length = lengths[node.result().id];
    length = std::max({length, of_operands, run_length_of_quotient(function, gang, node)});
  }
  return lengths;
}

}  // namespace cube::codegen::cpu
