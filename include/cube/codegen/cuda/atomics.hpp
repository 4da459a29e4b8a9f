// Writes atomics, fences and cluster barriers in PTX, since CUDA's own functions take a memory order only with a
// header.
#pragma once

#include <cube/codegen/cuda/ptx_statement.hpp>
#include <string>

namespace cube::codegen::cuda {

inline const char* ptx_name(ir::Update update) {
  constexpr const char* names[] = {"add", "min", "max", "and", "or", "xor", "exch"};
  return names[static_cast<int>(update)];
}

inline const char* ptx_scope(const ir::Node& node) {
  constexpr const char* scopes[] = {".cta", ".gpu", ".sys"};
  return scopes[static_cast<int>(node.get<ir::AtomicAttributes>().scope)];
}

/// PTX adds signed integers as unsigned ones, and its loads, stores, exchanges and bitwise ops take untyped bits.
inline std::string atomic_type_suffix(const ir::Node& node, Scalar type) {
  const auto update = node.get<ir::AtomicAttributes>().update;
  if (is_small_float(type) && node.op == Op::atomic_update) return text({".noftz.", name_of(type)});
  if (node.op != Op::atomic_update || update == ir::Update::exchange || is_bitwise(update))
    return text({".b", bits_of(type)});
  return text({is_float(type) ? ".f" : is_signed(type) && update != ir::Update::add ? ".s" : ".u", bits_of(type)});
}

inline void write_fence(Context& ctx, const ir::Node& node) {
  const bool is_seq_cst = node.get<ir::AtomicAttributes>().order == Order::seq_cst;
  ctx.out.statement({"asm volatile(\"fence", is_seq_cst ? ".sc" : ".acq_rel", ptx_scope(node), ";\" ::: \"memory\");"});
}

/// Without `.aligned`, since the units of a plane may have exited or may come at different times.
inline void write_sync_cluster(Context& ctx, const ir::Node& node) {
  PtxStatement(ctx).write({node.get<ir::SyncAttributes>().is_relaxed
                               ? "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;"
                               : "barrier.cluster.arrive;",
                           " barrier.cluster.wait;"});
}

inline void write_atomic(Context& ctx, const ir::Node& node) {
  constexpr const char* orders[] = {".relaxed", ".acquire", ".release", ".acq_rel"};
  const auto atomic = node.get<ir::AtomicAttributes>();
  const bool is_store = node.op == Op::atomic_store;
  Order order = atomic.order;
  if (order == Order::seq_cst) {
    write_fence(ctx, node);
    order = is_store ? Order::relaxed : Order::acquire;  // The fence has done the releasing.
  }

  const ir::Type pointer = ctx.type(node.operands[0]);
  const char* const instruction = node.op == Op::atomic_load ? "ld" : is_store ? "st" : "atom";
  std::string code = text({instruction, orders[static_cast<int>(order)], ptx_scope(node)});
  if (pointer.space != ir::Space::cluster) append(code, {".", name_of(pointer.space)});
  if (node.op == Op::atomic_compare) code += ".cas";
  if (node.op == Op::atomic_update) append(code, {".", ptx_name(atomic.update)});

  PtxStatement ptx(ctx);
  std::string operands = is_store ? "" : ptx.output("=", pointer.scalar, ctx.values.declare_variable(node.result()));
  append_item(operands, {ptx.address(node.operands[0])});
  for (std::size_t i = 1; i < node.operands.size(); ++i)
    append_item(operands, {ptx.input(pointer.scalar, ctx.values.get(node.operands[i]))});
  ptx.write({code, atomic_type_suffix(node, pointer.scalar), " ", operands, ";"});
}

}  // namespace cube::codegen::cuda
