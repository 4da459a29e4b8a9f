// Runs the ops through which the units of a plane work together.
#pragma once

#include <cube/devices/check/executor.hpp>

namespace cube::detail::check {

class Cooperator : public Executor {
 public:
  using Executor::Executor;

 protected:
  void cooperate(const ir::Node& node) {
    if (node.op == Op::plane_mask) return fill(node.result(), active);
    // In a trace this holds by definition. After the passes, it shows that they derived the right masks.
    for_each_unit(active, [&](u32 u) {
      if ((row(node.operands[0])[u] & alive) != active)
        machine.findings.plain(node, first_unit + u, "a mask does not name the units that are here");
    });
    if (node.op == Op::sync_plane) return machine.clocks.sync_plane(first_unit / plane_dim, active, active == whole);
    if (node.op == Op::shuffle) return shuffle(node);
    fill(node.result(), node.op == Op::ballot ? where(row(node.operands[1]), 1) : reduce(node));
    if (has_undefined()) spread_undefined(node);
  }

  Mask whole = 0, alive = 0;  ///< all its units, and those that have not exited

 private:
  void shuffle(const ir::Node& node) {
    const auto kind = node.get<ir::ShuffleAttributes>().kind;
    const ir::Value out = node.result();
    expect_defined(node, node.operands[2]);
    fill(out, 0);
    for_each_unit(active, [&](u32 u) {
      const auto n = static_cast<u32>(row(node.operands[2])[u] % plane_dim);
      const u32 wanted = kind == ir::Shuffle::index     ? n
                         : kind == ir::Shuffle::bit_xor ? u ^ n
                         : kind == ir::Shuffle::up      ? u - n
                                                        : u + n;
      const u32 from = wanted < plane_dim ? wanted : u;
      for (u32 k = 0; k < function.type(out).width; ++k) {
        (active >> from & 1) != 0 ? copy_word(row(out, k)[u], row(node.operands[1], k)[from])
                                  : undefine(row(out, k)[u], node, from);
      }
    });
  }

  u64 reduce(const ir::Node& node) {
    const u64* const values = row(node.operands[1]);
    const Scalar type = function.type(node.result()).scalar;
    u64 total = values[first_of(active)];
    for_each_unit(active & (active - 1),
                  [&](u32 u) { total = combine(node.get<ir::ReduceAttributes>().update, type, total, values[u]); });
    return total;
  }

  /// What all the units computed together is undefined if the operand of any is.
  [[gnu::cold]] void spread_undefined(const ir::Node& node) {
    const u64* const origins = origin(row(node.operands[1]));
    if (const Mask undefined = active & ~where(origins, 0))
      for_each_unit(active, [&](u32 u) { origin(row(node.result()))[u] = origins[first_of(undefined)]; });
  }
};

}  // namespace cube::detail::check
