// Writes atomics as loops over the active units. A cube has one thread, so in shared memory they are plain accesses.
#pragma once

#include <cube/codegen/cpu/addresses.hpp>
#include <cube/codegen/cpu/arithmetic/op_patterns.hpp>
#include <string>

namespace cube::codegen::cpu {

/// The value that an update stores, given the `old` one and the operand `x`.
inline std::string updated_value(Prelude& prelude, ir::Type pointer, ir::Update update, const std::string& old) {
  const Scalar type = pointer.scalar;
  if (update == ir::Update::exchange) return "x";
  if (type != Scalar::f32 || pointer.space != ir::Space::global || update != ir::Update::add)
    return OpPattern(prelude, op_of(update), type, type, false).fill({old, prevent_fusion(prelude, type, "x", false)});
  // As on a GPU, an f32 addition in global memory flushes subnormal operands and results to zero.
  prelude.define(
      "flushed",
      {"INLINE f32 flushed(f32 x) { return AS(x, u32) & 0x7f800000 ? x : AS(AS(x, u32) >> 31 << 31, f32); }"});
  return text({"flushed(flushed(", old, ") + flushed(x))"});
}

/// The statements for one unit. They apply the operand `x` to the bits at `p`, and leave the previous bits in `old`.
inline std::string atomic_statements(Context& ctx, const ir::Node& node) {
  const ir::Type pointer = ctx.type(node.operands[0]);
  const auto atomic = node.get<ir::AtomicAttributes>();
  const bool is_shared = pointer.space == ir::Space::shared;
  const char* const order = atomic.order == Order::relaxed ? "__ATOMIC_RELAXED" : "__ATOMIC_SEQ_CST";
  const auto bits = [&](const std::string& value) {
    return text({"AS(", value, ", ", name_of(unsigned_type(pointer.scalar)), ")"});
  };
  const auto compare_exchange = [&](const std::string& value) {
    if (is_shared) return text({"(*p == old ? (*p = ", bits(value), ", true) : (old = *p, false))"});
    return text({"__atomic_compare_exchange_n(p, &old, ", bits(value), ", false, ", order, ", ", order, ")"});
  };
  std::string load = is_shared ? "old = *p;" : text({"old = __atomic_load_n(p, ", order, ");"});
  if (node.op == Op::atomic_load) return load;
  if (node.op == Op::atomic_store)
    return is_shared ? text({"*p = ", bits("x"), ";"}) : text({"__atomic_store_n(p, ", bits("x"), ", ", order, ");"});
  if (node.op == Op::atomic_compare)
    return text({"old = ", bits(ctx.values.of_unit(node.operands[1])), "; ", compare_exchange("x"), ";"});
  if (!is_shared && atomic.update == ir::Update::add && is_integer(pointer.scalar))
    return text({"old = __atomic_fetch_add(p, x, ", order, ");"});
  const std::string old = text({"AS(old, ", name_of(pointer.scalar), ")"});
  return text({load, " while (!", compare_exchange(updated_value(ctx.prelude, pointer, atomic.update, old)), ") {}"});
}

inline void write_atomic(Context& ctx, const ir::Node& node) {
  const Scalar scalar = ctx.type(node.operands[0]).scalar;
  const char *const type = name_of(scalar), *const bits = name_of(unsigned_type(scalar));
  const auto write_loop = [&](const std::string& save_result) {
    const std::string address = address_of_unit(ctx, node.operands[0]);
    const std::string operand = node.op == Op::atomic_load ? "0" : ctx.values.of_unit(node.operands.back());
    ctx.out.statement({"FOR_EACH(u, ", ctx.mask(), ") { ", bits, " *p = (", bits, "*)", address, ", old; const ", type,
                       " x = ", operand, "; ", atomic_statements(ctx, node), save_result, " }"});
  };
  if (node.op == Op::atomic_store) {
    ctx.out.statement({"{"});
    write_loop("");
    return ctx.out.statement({"}"});
  }
  ctx.values.define_through_array(node.result(), [&](const std::string& array) {
    write_loop(text({" ", ctx.values.element(array, node.result(), "0"), " = AS(old, ", type, ");"}));
  });
}

}  // namespace cube::codegen::cpu
