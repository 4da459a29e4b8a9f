// Runs the ops through which units work together: plane operations and atomic updates.
#pragma once

#include <cube/devices/check/executor.hpp>

namespace cube::detail::check {

class Cooperator : public Executor {
 public:
  using Executor::Executor;

 protected:
  static bool is_cooperative(Op op) {
    return info(op).has(ir::trait::convergent) || info(op).rule == ir::Rule::exchange;
  }

  void cooperate(const ir::Node& node) {
    if (info(node.op).rule == ir::Rule::exchange) return update(node);
    if (node.op == Op::plane_mask) return fill(node.result(), active);
    // In a trace this holds by definition. After the passes, it shows that they derived the right masks.
    for_each_unit(active, [&](u32 u) {
      if ((row(node.operands[0])[u] & alive) != active)
        find(node, Mask{1} << u, "a mask does not name the units that are here");
    });
    if (node.op == Op::ballot) fill(node.result(), where(row(node.operands[1]), 1));
    if (node.op == Op::shuffle) shuffle(node);
    if (node.op == Op::plane_reduce) reduce(node);
  }

  Mask alive = 0;

 private:
  static u64 combine(ir::Update update, Scalar type, u64 a, u64 b) {
    u64 out = b;
    if (update != ir::Update::exchange) evaluate(op_of(update), {type, type, 1, &out, &a, &b, &b});
    return out;
  }

  void shuffle(const ir::Node& node) {
    const auto kind = static_cast<ir::Shuffle>(node.attributes.number);
    const ir::Type type = function.type(node.result());
    const u64 poison = type.scalar == Scalar::boolean ? 1 : canonical(type.scalar, ~u64{0});
    for_each_unit(active, [&](u32 u) {
      const auto n = static_cast<u32>(row(node.operands[2])[u] % plane_units);
      const u32 wanted = kind == ir::Shuffle::index     ? n
                         : kind == ir::Shuffle::bit_xor ? u ^ n
                         : kind == ir::Shuffle::up      ? u - n
                                                        : u + n;
      const u32 from = wanted < plane_units ? wanted : u;
      for (u32 k = 0; k < type.width; ++k)
        row(node.result(), k)[u] = (active >> from & 1) != 0 ? row(node.operands[1], k)[from] : poison;
    });
  }

  void reduce(const ir::Node& node) {
    const u64* const values = row(node.operands[1]);
    const Scalar type = function.type(node.result()).scalar;
    u64 total = values[std::countr_zero(active)];
    for_each_unit(active & (active - 1), [&](u32 u) {
      total = combine(static_cast<ir::Update>(node.attributes.number), type, total, values[u]);
    });
    fill(node.result(), total);
  }

  void update(const ir::Node& node) {
    const ir::Span<ir::Value> x = node.operands;
    const ir::Type type = function.type(x[0]);
    const auto kind = static_cast<ir::Update>(node.attributes.number);
    // A GPU's f32 addition in global memory takes and gives subnormal numbers as zeros.
    const bool flushes = node.op == Op::atomic_update && kind == ir::Update::add && type.scalar == Scalar::f32 &&
                         type.space == ir::Space::global;
    const auto flushed = [=](u64 bits) { return flushes && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits; };
    fill(node.result(), 0);
    for_each_unit(accessing(x[0]), [&](u32 u) {
      u8* const at = resolve(node, row(x[0])[u], type.bytes(), u);
      const u64 old = row(node.result())[u] = Memory::load(at, type.scalar), given = row(x[1])[u];
      if (node.op == Op::atomic_update) {
        Memory::store(at, type.scalar, flushed(combine(kind, type.scalar, flushed(old), flushed(given))));
      } else if (old == given) {
        Memory::store(at, type.scalar, row(x[2])[u]);
      }
    });
  }
};

}  // namespace cube::detail::check
