// Writes the ops at which the gangs of a cube wait for each other: cube barriers, mbarriers and named barriers.
#pragma once

#include <cube/codegen/cpu/addresses.hpp>
#include <cube/codegen/cpu/scheduler.hpp>
#include <string>

namespace cube::codegen::cpu {

/// A cube of a single gang has nothing to wait for.
inline void write_sync_cube(Context& ctx, const ir::Node& node) {
  if (ctx.flow[node].suspends) ctx.suspend(GangStatus::at_barrier);
}

/// A gang that has passed the barrier may vote again before the others have read the result, so votes alternate between
/// two words. Each word holds the number of the latest vote in which some unit's condition was true.
inline void write_sync_cube_any(Context& ctx, const ThreadMemory& memory, const ir::Node& node) {
  const std::string is_any = text({"(", ctx.values.bitmask(node.operands[0]), " & m) != 0"});
  if (!ctx.flow[node].suspends) return ctx.values.define(node.result(), {is_any});
  const std::string word = text({"((u64*)(shared + ", memory.votes, "))[f.votes % 2]"});
  ctx.out.statement({"++f.votes; if (", is_any, ") ", word, " = f.votes;"});
  ctx.suspend(GangStatus::at_barrier);
  ctx.values.define(node.result(), {word + " == f.votes"});
}

/// Unless `condition` holds, suspends the gang and then jumps back to the label `retry`.
inline void write_wait(Context& ctx, const std::string& condition, const std::string& retry) {
  const std::string passed = ctx.out.fresh_name("passed");
  ctx.out.statement({"if (", condition, ") goto ", passed, ";"});
  ctx.suspend(GangStatus::waiting);
  ctx.out.statement({"goto ", retry, ";"});
  ctx.label(passed);
}

/// An mbarrier is two words: the arrivals that complete a phase, and twice the arrivals so far plus the phase's parity.
inline void write_mbarrier_op(Context& ctx, const ir::Node& node) {
  const std::string retry = ctx.out.fresh_name("again"), has_passed = ctx.values.temporary("bool");
  ctx.label(retry);
  ctx.out.statement({"{ ", has_passed, " = true;"});
  const std::string address = address_of_unit(ctx, node.operands[0]);
  const std::string action = node.op == Op::barrier_init
                                 ? text({"b[0] = ", node.get<ir::BarrierAttributes>().arrivals, ", b[1] = 0;"})
                             : node.op == Op::barrier_arrive
                                 ? "if ((b[1] += 2) / 2 == b[0]) b[1] = ~b[1] & 1;"
                                 : text({has_passed, " &= b[1] % 2 != ", ctx.values.of_unit(node.operands[1]), ";"});
  ctx.out.statement({"FOR_EACH(u, m) { u32* const b = (u32*)", address, "; ", action, " } }"});
  if (node.op == Op::barrier_wait) write_wait(ctx, has_passed, retry);
}

/// Each of the 16 named barriers is two words: the units that have arrived, and the phases that have completed.
inline void write_named_barrier(Context& ctx, const ThreadMemory& memory, const ir::Node& node) {
  const auto barrier = node.get<ir::BarrierAttributes>();
  const std::string offset = ctx.values.variable(
      "u32", true, text({memory.named_barriers, " + ", ctx.values.scalar(node.operands[0]), " % 16 * 8"}));
  const std::string words = text({"((u32*)(shared + ", offset, "))"});
  const std::string phase = ctx.values.variable("u32", true, words + "[1]");
  ctx.out.statement(
      {"if ((", words, "[0] += ", plane_dim, ") == ", barrier.arrivals, ") ", words, "[0] = 0, ++", words, "[1];"});
  if (barrier.only_arrives) return;
  const std::string retry = ctx.out.fresh_name("again");
  ctx.label(retry);
  write_wait(ctx, text({words, "[1] != ", phase}), retry);
}

}  // namespace cube::codegen::cpu
