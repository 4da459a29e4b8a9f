// Runs the ops in which the units of a plane cooperate: shuffles, ballots, reductions and `sync_plane`.
#pragma once

#include <cube/devices/check/execution/value_ops.hpp>

namespace cube::detail::check {

/// As in PTX, a unit whose source is beyond either end of the plane keeps its own value.
inline void run_shuffle(PlaneState& plane, const ir::Node& node) {
  const ir::Shuffle kind = node.get<ir::ShuffleAttributes>().kind;
  const ir::Value out = node.result();
  plane.expect_defined(node, node.operands[2]);
  plane.registers.fill(out, 0);
  for (const u32 u : EachUnit{plane.active}) {
    const auto n = static_cast<u32>(plane.row(node.operands[2])[u] & (plane.plane_dim - 1));
    const u32 wanted = kind == ir::Shuffle::index     ? n
                       : kind == ir::Shuffle::bit_xor ? u ^ n
                       : kind == ir::Shuffle::up      ? u - n
                                                      : u + n;
    const u32 source = wanted < plane.plane_dim ? wanted : u;
    for (u32 k = 0; k < plane.type(out).width; ++k) {
      u64& word = plane.row(out, k)[u];
      has_unit(plane.active, source) ? plane.registers.copy_word(word, plane.row(node.operands[1], k)[source])
                                     : plane.registers.undefine(word, node, source);
    }
  }
}

inline u64 reduce_over_plane(PlaneState& plane, const ir::Node& node) {
  const u64* const values = plane.row(node.operands[1]);
  const ir::Update update = node.get<ir::ReduceAttributes>().update;
  const u32 first = lowest_unit(plane.active);
  u64 total = values[first];
  for (const u32 u : EachUnit{plane.active & ~only_unit(first)})
    total = combine(update, plane.type(node.result()).scalar, total, values[u]);
  return total;
}

inline void run_plane_op(PlaneState& plane, const ir::Node& node) {
  Registers& registers = plane.registers;
  Clocks& clocks = plane.launch.clocks;
  if (node.op == Op::plane_mask) return registers.fill(node.result(), plane.active);
  // In a trace the mask is right by definition. In lowered code, this verifies the masks that the passes derived.
  for (const u32 u : EachUnit{plane.active}) {
    if ((plane.row(node.operands[0])[u] & plane.alive) != plane.active)
      plane.launch.findings.misuse(node, plane.first_unit + u, "a mask does not name the units that are here");
  }
  if (node.op == Op::sync_plane)
    return clocks.sync_plane(clocks.plane_of(plane.first_unit), plane.active, plane.active == plane.present);
  if (node.op == Op::shuffle) return run_shuffle(plane, node);

  const u64* const operand = plane.row(node.operands[1]);
  registers.fill(node.result(), node.op == Op::ballot ? plane.where(operand, 1) : reduce_over_plane(plane, node));
  if (!registers.has_undefined()) return;
  // The result is undefined for all the units if the operand of any is.
  if (const Mask undefined = plane.active & ~plane.where(registers.origins(operand), 0)) {
    const u64 origin = registers.origins(operand)[lowest_unit(undefined)];
    for (const u32 u : EachUnit{plane.active}) registers.origins(plane.row(node.result()))[u] = origin;
  }
}

}  // namespace cube::detail::check
