// Writes the ops of the tensor cores, and the asynchronous copies and barriers that feed them, as statements of PTX.
#pragma once

#include <algorithm>
#include <cube/codegen/cuda/ptx_statement.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

class TensorOpWriter {
 public:
  explicit TensorOpWriter(Context& ctx) : ctx_(ctx) {
    for (const ir::Node& node : ctx.function.nodes()) {
      if (node.op == Op::group_mma || node.op == Op::group_mma_rs) group_mmas_.push_back(node.id);
    }
  }

  /// Without this, NVRTC initializes the accumulators again on the path that skips a loop. ptxas then finds an ordinary
  /// write between a `wgmma` and its wait, and serializes all the `wgmma`s.
  void pin_accumulators_before(const ir::Node& branch_or_loop) { pin_accumulators(branch_or_loop, true); }

  void write(const ir::Node& node) {
    const Span<ir::Value> x = node.operands;
    PtxStatement ptx(ctx_);
    switch (node.op) {
      case Op::mma: return write_mma(node);
      case Op::load_matrices:
      case Op::store_matrices: return write_matrix_move(node);
      case Op::copy_async: {
        const u32 bytes = ctx_.type(x[0]).bytes();
        return ptx.write({"cp.async.", bytes == 16 ? "cg" : "ca", ".shared.global ", ptx.address(x[0]), ", ",
                          ptx.address(x[1]), ", ", bytes, ", ", ptx.input(Scalar::u32, ctx_.values.get(x[2])), ";"});
      }
      case Op::tensor_load:
      case Op::tensor_store: return write_tensor_copy(node);
      case Op::commit_group: return ptx.write({queue_name(node), ".commit_group;"});
      case Op::wait_group: return write_wait_group(node);
      case Op::proxy_fence: return ptx.write({"fence.proxy.async", writes_mapped_buffer() ? ";" : ".shared::cta;"});
      case Op::barrier_init:
        return ptx.write(
            {"mbarrier.init.shared.b64 ", ptx.address(x[0]), ", ", node.get<ir::BarrierAttributes>().arrivals, ";"});
      case Op::barrier_arrive:
        guard_barrier_update();
        return ptx.write({"{ .reg .b64 state; mbarrier.arrive.shared.b64 state, ", ptx.address(x[0]), "; }"});
      case Op::cluster_arrive: return write_cluster_arrive(node);
      case Op::barrier_wait: return write_barrier_wait(node);
      case Op::named_barrier: {
        const auto barrier = node.get<ir::BarrierAttributes>();
        return ptx.write({barrier.only_arrives ? "bar.arrive " : "bar.sync ",
                          ptx.input(Scalar::u32, ctx_.values.get(x[0])), ", ", barrier.arrivals, ";"});
      }
      case Op::set_registers: {
        const auto change = node.get<ir::RegistersAttributes>();
        return ptx.write({"setmaxnreg.", change.grows ? "inc" : "dec", ".sync.aligned.u32 ", change.count, ";"});
      }
      default: return write_group_mma(node);
    }
  }

 private:
  /// The suffixes for the types of the accumulator and of both operands.
  static std::string type_suffixes(Scalar operand) {
    const char* const name = operand == Scalar::f32 ? "tf32" : operand == Scalar::i8 ? "s8" : name_of(operand);
    return text({is_float(operand) ? ".f32." : ".s32.", name, ".", name});
  }

  static const char* queue_name(const ir::Node& node) {
    return node.get<ir::QueueAttributes>().queue == ir::Queue::copies ? "cp.async" : "cp.async.bulk";
  }

  void write_mma(const ir::Node& node) {
    const Scalar operand = ctx_.type(node.operands[0]).scalar, accumulator = ir::accumulator_type(operand);
    const std::string result = ctx_.values.declare_variable(node.result(), node.operands[2]);
    // Turing's instruction has half the k, so it takes two.
    const u32 steps = ctx_.architecture() < 80 ? 2 : 1;
    for (u32 step = 0; step < steps; ++step) {
      PtxStatement ptx(ctx_);
      const std::string d = ptx.outputs("+", accumulator, result + ".at", 4);
      const std::string a = ptx.words(node.operands[0], step, steps), b = ptx.words(node.operands[1], step, steps);
      ptx.write({"mma.sync.aligned.m16n8k", ir::depth_bytes / bytes_of(operand) / steps, ".row.col",
                 type_suffixes(operand), is_float(accumulator) ? ".f32 " : ".s32 ", d, ", ", a, ", ", b, ", ", d, ";"},
                false);
    }
  }

  /// `ldmatrix` or `stmatrix`.
  void write_matrix_move(const ir::Node& node) {
    const auto [count, is_transposed] = node.get<ir::MatricesAttributes>();
    const std::string name = text({"matrix.sync.aligned.m8n8.x", count, is_transposed ? ".trans" : "", ".shared.b16 "});
    PtxStatement ptx(ctx_);
    if (node.op == Op::store_matrices)
      return ptx.write({"st", name, ptx.address(node.operands[0]), ", ", ptx.words(node.operands[1]), ";"});
    const std::string result = ctx_.values.declare_variable(node.result());
    ptx.write(
        {"ld", name, ptx.outputs("=", Scalar::u32, result + ".at", count), ", ", ptx.address(node.operands[0]), ";"});
  }

  /// A load tells its barrier how many bytes to expect in the same statement, so the count cannot be wrong.
  void write_tensor_copy(const ir::Node& node) {
    const u32 source = node.get<ir::TileCopyAttributes>().source;
    const ir::TileSource& shape = ctx_.function.signature.tile_sources[source];
    const auto first = static_cast<u32>(info(node.op).fixed_operands());
    const auto rank = static_cast<u32>(node.operands.size() - first);
    if (is_multicast(node)) return write_multicast(node, source);
    PtxStatement ptx(ctx_);
    const std::string tile = ptx.address(node.operands[0]), map = ptx.input(Scalar::u64, text({"&map", source}));
    const std::string coordinates = comma_list(rank, [&](u32 k) {
      return ptx.input(Scalar::i32, ctx_.values.get(node.operands[first + shape.order.axis(k, rank)]));
    });
    const std::string box = text({"[", map, ", {", coordinates, "}]"});
    if (node.op == Op::tensor_store)
      return ptx.write({"cp.async.bulk.tensor.", rank, "d.global.shared::cta.bulk_group ", box, ", ", tile, ";"});
    // On sm_120, a copy to `shared::cluster` is a call into the driver. But `shared::cta` needs PTX 8.6.
    ctx_.prelude.require(
        "#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8\n#define TILE_SPACE \"shared::cluster\"\n"
        "#else\n#define TILE_SPACE \"shared::cta\"\n#endif\n");
    const std::string barrier = ptx.address(node.operands[2]);
    const std::string head = text({"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 ", barrier, ", ",
                                   shape.rows * shape.swizzle, "; cp.async.bulk.tensor.", rank, "d."});
    const std::string tail = text({".global.mbarrier::complete_tx::bytes ", tile, ", ", box, ", ", barrier, ";"});
    guard_barrier_update();
    ptx.write_quoted(text({detail::quote(head), " TILE_SPACE ", detail::quote(tail)}));
  }

  /// The cube fetches its own box, and its barrier expects the boxes of all. The others' bytes may come first, which
  /// takes the count below zero but cannot end the phase, since that still lacks this unit's arrival.
  void write_multicast(const ir::Node& node, u32 source) {
    const ir::TileSource& shape = ctx_.function.signature.tile_sources[source];
    const auto first = static_cast<u32>(info(node.op).fixed_operands());
    const auto rank = static_cast<u32>(node.operands.size() - first);
    const u32 cubes = ctx_.function.cluster_dim(), bytes = shape.rows * shape.swizzle;
    const auto share = [&](u32 size) { return text({" + blockIdx.x % ", cubes, " * ", size}); };
    PtxStatement ptx(ctx_);
    const std::string tile = ptx.input(
        Scalar::u32, text({"u32(__cvta_generic_to_shared(&", ctx_.values.get(node.operands[0]), "))", share(bytes)}));
    const std::string map = ptx.input(Scalar::u64, text({"&map", source}));
    const std::string coordinates = comma_list(rank, [&](u32 k) {
      const u32 axis = shape.order.axis(k, rank);
      const std::string corner = ctx_.values.get(node.operands[first + axis]);
      return ptx.input(Scalar::i32, axis == shape.order.row_axis(rank)
                                        ? text({"i32(u32(", corner, ")", share(shape.rows), ")"})
                                        : corner);
    });
    const std::string barrier = ptx.address(node.operands[2]);
    guard_barrier_update();
    ptx.write({"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 ", barrier, ", ", cubes * bytes,
               "; cp.async.bulk.tensor.", rank,
               "d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [", tile, "], [", map, ", {",
               coordinates, "}], ", barrier, ", ", ptx.input(Scalar::u16, text({"u16(", (1 << cubes) - 1, ")"})), ";"});
  }

  /// A release to the cluster is a fence over the whole GPU. The default, a release to the cube, needs no instruction.
  void write_cluster_arrive(const ir::Node& node) {
    PtxStatement ptx(ctx_);
    const std::string own =
        ptx.input(Scalar::u32, text({"u32(__cvta_generic_to_shared(&", ctx_.values.get(node.operands[0]), "))"}));
    const std::string cube = ptx.input(Scalar::u32, ctx_.values.get(node.operands[1]));
    guard_barrier_update();
    ptx.write({"{ .reg .b32 other; mapa.shared::cluster.u32 other, ", own, ", ", cube, "; mbarrier.arrive",
               node.get<ir::SyncAttributes>().is_relaxed ? "" : ".release.cluster",
               ".shared::cluster.b64 _, [other]; }"});
  }

  /// Whether other cubes publish writes through the barriers that this wait may be for.
  bool must_acquire_from_cluster(const ir::Node& wait) const {
    return std::ranges::any_of(ctx_.function.nodes(), [&](const ir::Node& node) {
      return node.op == Op::cluster_arrive && !node.get<ir::SyncAttributes>().is_relaxed &&
             roots_[node.operands[0].id] == roots_[wait.operands[0].id];
    });
  }

  /// Makes the next statement conditional. A unit that has stopped waiting would overflow a barrier's counts.
  void guard_barrier_update() {
    if (ctx_.exits.skips_barriers()) ctx_.out.statement({"if (!bounds.skips_barriers)"});
  }

  /// Whether a tile copy may follow an ordinary write to global memory, which a proxy fence must then cover too.
  bool writes_mapped_buffer() const {
    const ir::Function& function = ctx_.function;
    for (const ir::Node& node : function.nodes()) {
      for (std::size_t i = 0; i < node.operands.size() && node.op != Op::tensor_store; ++i) {
        if (!writes_through(function, node, i)) continue;
        const ir::Node& root = function.node(roots_[node.operands[i].id]);
        if (root.op == Op::buffer && may_have_tensor_map(root.get<ir::ArgumentAttributes>().parameter)) return true;
      }
    }
    return false;
  }

  bool may_have_tensor_map(u32 parameter) const {
    const ir::Signature& signature = ctx_.function.signature;
    return std::ranges::any_of(signature.tile_sources, [&](const ir::TileSource& source) {
      const bool may_overlap =
          signature.parameters[parameter].aliased && signature.parameters[source.parameter].aliased;
      return source.has_map() && (source.parameter == parameter || may_overlap);
    });
  }

  /// In a kernel with checks, the wait ends once the launch has failed, since a unit that it waits for may have exited.
  void write_barrier_wait(const ir::Node& node) {
    const bool is_for_cluster = ctx_.function.cluster_dim() > 1 && must_acquire_from_cluster(node);
    const char* const test = is_for_cluster ? "has_passed_in_cluster" : "has_passed";
    ctx_.prelude.require(
        text({"__device__ inline bool ", test, "(u64* barrier, u32 parity) {\n  u32 passed;\n",
              "  asm volatile(\"{ .reg .pred p; mbarrier.", ctx_.architecture() >= 90 ? "try" : "test", "_wait.parity",
              is_for_cluster ? ".acquire.cluster" : "",
              ".shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }\"\n    : \"=r\"(passed) : ",
              "\"r\"(u32(__cvta_generic_to_shared(barrier))), \"r\"(parity) : \"memory\");\n  return passed;\n}\n"}));
    const std::string parity = ctx_.values.repeatable(node.operands[1]);
    const std::string is_pending = text({"!", test, "(&", ctx_.values.get(node.operands[0]), ", ", parity, ")"});
    if (ctx_.function.cluster_dim() > 1 && ctx_.function.info_layout.has_report_header) {
      // Only a wait that is stuck is abandoned, so that no cube runs ahead of multicasts that are on their way to it.
      const char* const is_stuck = "tries % 1024 == 0 && bounds.has_failed()";
      ctx_.out.statement({"for (u32 tries = 1; !bounds.skips_barriers && ", is_pending, "; ++tries) ",
                          ctx_.exits.skips_barriers() ? text({"bounds.skips_barriers = ", is_stuck, ";"})
                                                      : ctx_.exits.exit_if(is_stuck)});
    } else if (ctx_.exits.skips_barriers()) {
      ctx_.out.statement(
          {"while (!bounds.skips_barriers && ", is_pending, ") bounds.skips_barriers = bounds.poll_failure();"});
    } else {
      ctx_.out.statement(
          {"while (", is_pending, ") {", ctx_.exits.exits_at_barriers() ? ctx_.exits.exit_if_failed() : "", "}"});
    }
  }

  /// The `wgmma` matrix descriptor of an operand in shared memory, without its address.
  static u64 descriptor_bits(const ir::SharedOperand& operand) {
    const u64 leading = operand.is_k_major ? 16 : operand.panel_bytes(), stride = u64{8} * operand.swizzle;
    const u64 mode = operand.swizzle == 128 ? 1 : operand.swizzle == 64 ? 2 : 3;
    return leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
  }

  /// The fence, all the steps along k and the commit are one statement, so that the compiler puts nothing between them.
  void write_group_mma(const ir::Node& node) {
    const bool a_is_in_registers = node.op == Op::group_mma_rs;
    const Scalar type = ctx_.type(node.operands[1]).scalar;
    const u32 bytes = bytes_of(type), k = ir::depth_bytes / bytes;
    const auto [a, b, columns, steps, overwrites, padding] = node.get<ir::GroupMmaAttributes>();
    ctx_.prelude.require(
        "__device__ inline u64 describe(const void* tile, u32 offset, u64 layout) {\n"
        "  return layout & ~0xffffffffull | "
        "u32(layout) + offset / 16 + u32(__cvta_generic_to_shared(tile)) % 0x40000 / 16;\n"
        "}\n");
    PtxStatement ptx(ctx_);
    const auto descriptor = [&](ir::Value tile, const ir::SharedOperand& operand, u32 step) {
      return ptx.input(Scalar::u64, text({"describe(&", ctx_.values.get(tile), ", ", operand.offset(0, step * k, bytes),
                                          ", 0x", detail::hex_text(descriptor_bits(operand), 16), ")"}));
    };
    const std::string d =
        ptx.outputs(overwrites ? "=" : "+", ir::accumulator_type(type), ctx_.values.get(node.operands[0]), columns / 2);
    // The predicate of each instruction says whether it adds to the accumulators.
    std::string code = "{ .reg .pred p, q; setp.eq.u32 p, 0, 0; setp.ne.u32 q, 0, 0; wgmma.fence.sync.aligned;\n";
    for (u32 step = 0; step < steps; ++step) {
      const std::string left =
          a_is_in_registers ? ptx.words(node.operands[3 + step]) : descriptor(node.operands[2], a, step);
      append(code, {"wgmma.mma_async.sync.aligned.m64n", columns, "k", k, type_suffixes(type), " ", d, ", ", left, ", ",
                    descriptor(node.operands[1], b, step), overwrites && step == 0 ? ", q" : ", p",
                    is_float(type) ? ", 1, 1" : ""});
      if (bytes == 2 && !a_is_in_registers) code += a.is_k_major ? ", 0" : ", 1";
      if (bytes == 2) code += b.is_k_major ? ", 0" : ", 1";
      code += ";\n";
    }
    ptx.write({code, "wgmma.commit_group.sync.aligned; }"});
  }

  void write_wait_group(const ir::Node& node) {
    const auto [queue, pending] = node.get<ir::QueueAttributes>();
    PtxStatement ptx(ctx_);
    if (queue != ir::Queue::multiplies)
      return ptx.write({queue_name(node), ".wait_group", queue == ir::Queue::stores ? ".read " : " ", pending, ";"});
    ptx.write({"wgmma.wait_group.sync.aligned ", pending, ";"});
    // To the compiler a `wgmma` has its results at once. This keeps it from moving their uses above the wait.
    pin_accumulators(node, false);
  }

  /// Writes empty assembly that reads and writes accumulators, which forces them into their registers at this point.
  /// It covers all that are in scope at `at`, or with `only_inside` those of the `wgmma`s inside that node.
  void pin_accumulators(const ir::Node& at, bool only_inside) {
    std::vector<ir::NodeId> pinned;
    for (const ir::NodeId id : group_mmas_) {
      const ir::Node& mma = ctx_.function.node(id);
      const ir::Node& array = ctx_.function.definition(mma.operands[0]);
      const bool is_in_scope = array.id < at.id && is_within(at, array.parent);
      const bool is_inside = std::ranges::any_of(at.regions, [&](ir::RegionId inner) { return is_within(mma, inner); });
      const bool is_pinned = std::ranges::find(pinned, array.id) != pinned.end();
      if (!is_in_scope || (only_inside && !is_inside) || is_pinned) continue;
      pinned.push_back(array.id);
      PtxStatement ptx(ctx_);
      ptx.outputs("+", ctx_.type(array.result()).scalar, ctx_.values.get(array.result()),
                  mma.get<ir::GroupMmaAttributes>().columns / 2);
      ptx.write({""});
    }
  }

  bool is_within(const ir::Node& node, ir::RegionId outer) const {
    ir::RegionId region = node.parent;
    while (region != outer && region != ir::Function::body) region = ctx_.function.owner(region).parent;
    return region == outer;
  }

  Context& ctx_;
  const std::vector<ir::NodeId> roots_ = find_roots(ctx_.function);
  std::vector<ir::NodeId> group_mmas_;
};

}  // namespace cube::codegen::cuda
