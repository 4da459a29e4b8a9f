// Writes the ops of the tensor cores and of the asynchronous units that feed them, each as a statement of PTX.
#pragma once

#include <cube/codegen/cuda/assembly.hpp>
#include <cube/codegen/cuda/early_exits.hpp>
#include <cube/codegen/cuda/names.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

class TensorOpWriter {
 public:
  TensorOpWriter(const ir::Function& function, Names& names, SourceWriter& out, Prelude& prelude,
                 const EarlyExits& exits)
      : function_(function), names_(names), out_(out), prelude_(prelude), exits_(exits) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::group_mma || node.op == ir::Op::group_mma_held) multiplies_.push_back(&node);
    }
  }

  /// Left to itself, NVRTC sets the accumulators anew on the path that skips a loop. ptxas then finds an ordinary write
  /// between a multiply and its wait, and makes each multiply wait for the one before.
  void pin_accumulators_before(const ir::Node& construct) { pin_accumulators(construct, true); }

  void write(const ir::Node& node) {
    using ir::Op;
    const ir::Span<ir::Value> x = node.operands;
    switch (node.op) {
      case Op::mma: return write_mma(node);
      case Op::load_matrices:
      case Op::store_matrices: return write_matrices(node);
      case Op::copy_async: {
        const u32 bytes = function_.type(x[0]).bytes();
        const std::string to = address(x[0]), from = address(x[1]), taken = input("r", names_.whole(x[2]));
        return finish(
            {"cp.async.", bytes == 16 ? "cg" : "ca", ".shared.global ", to, ", ", from, ", ", bytes, ", ", taken, ";"});
      }
      case Op::tensor_load:
      case Op::tensor_store: return write_tensor_copy(node);
      case Op::commit_group: return finish({queue_name(node), ".commit_group;"});
      case Op::wait_group: return write_wait(node);
      case Op::proxy_fence: return finish({"fence.proxy.async", copies_written_buffer() ? ";" : ".shared::cta;"});
      case Op::barrier_init:
        return finish(
            {"mbarrier.init.shared.b64 ", address(x[0]), ", ", node.get<ir::BarrierAttributes>().arrivals, ";"});
      case Op::barrier_arrive:
        unless_skipping_barriers();
        return finish({"{ .reg .b64 state; mbarrier.arrive.shared.b64 state, ", address(x[0]), "; }"});
      case Op::barrier_wait: return write_barrier_wait(node);
      case Op::named_barrier: {
        const auto barrier = node.get<ir::BarrierAttributes>();
        return finish({barrier.only_arrives ? "bar.arrive " : "bar.sync ", input("r", names_.whole(x[0])), ", ",
                       barrier.arrivals, ";"});
      }
      case Op::set_registers: {
        const auto change = node.get<ir::RegistersAttributes>();
        return finish({"setmaxnreg.", change.grows ? "inc" : "dec", ".sync.aligned.u32 ", change.count, ";"});
      }
      default: return write_group_mma(node);
    }
  }

 private:
  // Each of these adds operands to the statement, and gives what stands for them in its text. Outputs come first.

  std::string operand(std::string& list, const std::string& spelled) {
    detail::append_item(list, {spelled});
    return text({"%", operands_++});
  }
  std::string input(const char* constraint, const std::string& value) {
    return operand(inputs_, text({"\"", constraint, "\"(", value, ")"}));
  }
  std::string address(ir::Value pointer) {
    return text({"[", operand(inputs_, address_operand(function_.type(pointer), names_.whole(pointer))), "]"});
  }

  /// Of a vector, or with `count` of a part of its 32-bit words.
  std::string registers(ir::Value value, u32 first = 0, u32 count = 0) {
    const ir::Type type = function_.type(value);
    std::string list;
    for (u32 k = first; k < first + (count != 0 ? count : type.bytes() / 4); ++k) {
      const std::string word = is_packed(type) ? names_.word(value, k) : names_.lane(value, k);
      detail::append_item(list,
                          {input("r", type.scalar == Scalar::f32 ? text({"__float_as_uint(", word, ")"}) : word)});
    }
    return text({"{", list, "}"});
  }

  /// The elements of an array, which the statement reads and writes, or with "=" only writes.
  std::string outputs(const std::string& array, Scalar type, u32 count, const char* access = "+") {
    std::string list;
    for (u32 k = 0; k < count; ++k)
      detail::append_item(list,
                          {operand(outputs_, text({"\"", access, constraint(type), "\"(", array, "[", k, "])"}))});
    return text({"{", list, "}"});
  }

  void finish(detail::Pieces code, bool touches_memory = true) {
    finish_literal(detail::quote(text(code)), touches_memory);
  }
  void finish_literal(const std::string& code, bool touches_memory = true) {
    out_.statement({"asm volatile(", code, " : ", std::exchange(outputs_, {}), " : ", std::exchange(inputs_, {}),
                    touches_memory ? " : \"memory\");" : ");"});
    operands_ = 0;
  }

  /// The type suffixes of a product.
  static std::string types(Scalar factor) {
    const char* const name = factor == Scalar::f32 ? "tf32" : factor == Scalar::i8 ? "s8" : name_of(factor);
    return text({is_float(factor) ? ".f32." : ".s32.", name, ".", name});
  }

  static const char* queue_name(const ir::Node& node) {
    return node.get<ir::QueueAttributes>().queue == ir::Queue::copies ? "cp.async" : "cp.async.bulk";
  }

  void write_mma(const ir::Node& node) {
    const Scalar factor = function_.type(node.operands[0]).scalar, sum = ir::sum_type(factor);
    const std::string name = names_.fresh();
    out_.statement({names_.type_name(node.result()), " ", name, " = ", names_.whole(node.operands[2]), ";"});
    names_.alias(node.result(), name);
    // Turing's instruction has half the depth.
    const u32 parts = function_.signature.target.architecture() < 80 ? 2 : 1;
    for (u32 part = 0; part < parts; ++part) {
      const std::string d = outputs(name + ".at", sum, 4), a = registers(node.operands[0], 2 * part, 4 / parts),
                        b = registers(node.operands[1], part, 2 / parts);
      finish({"mma.sync.aligned.m16n8k", ir::depth_bytes / bytes_of(factor) / parts, ".row.col", types(factor),
              is_float(sum) ? ".f32 " : ".s32 ", d, ", ", a, ", ", b, ", ", d, ";"},
             false);
    }
  }

  void write_matrices(const ir::Node& node) {
    const auto [count, is_transposed] = node.get<ir::MatricesAttributes>();
    const std::string form = text({"matrix.sync.aligned.m8n8.x", count, is_transposed ? ".trans" : "", ".shared.b16 "});
    if (node.op == ir::Op::store_matrices) {
      const std::string to = address(node.operands[0]);
      return finish({"st", form, to, ", ", registers(node.operands[1]), ";"});
    }
    const std::string name = names_.fresh();
    out_.statement({names_.type_name(node.result()), " ", name, ";"});
    names_.alias(node.result(), name);
    const std::string to = outputs(name + ".at", Scalar::u32, count, "=");
    finish({"ld", form, to, ", ", address(node.operands[0]), ";"});
  }

  /// The barrier is told of the bytes by the same statement, so the count cannot be wrong.
  void write_tensor_copy(const ir::Node& node) {
    const bool is_load = node.op == ir::Op::tensor_load;
    const ir::TileSource& map = function_.signature.tile_sources[node.get<ir::TileCopyAttributes>().source];
    const std::size_t first = info(node.op).fixed_operands(), rank = node.operands.size() - first;
    const std::string tile = address(node.operands[0]);
    std::string box = text({"[", input("l", text({"&map", node.get<ir::TileCopyAttributes>().source})), ", {"});
    for (std::size_t axis = rank; axis-- > 0;)
      detail::append(box, {input("r", names_.whole(node.operands[first + axis])), axis != 0 ? ", " : "}]"});
    if (!is_load)
      return finish({"cp.async.bulk.tensor.", rank, "d.global.shared::cta.bulk_group ", box, ", ", tile, ";"});
    // On sm_120, a copy to a cluster's memory is a call into the driver. The other form came with PTX 8.6.
    prelude_.require(
        "#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8\n#define TILE_SPACE \"shared::cluster\"\n"
        "#else\n#define TILE_SPACE \"shared::cta\"\n#endif\n");
    const std::string barrier = address(node.operands[2]);
    const std::string head = text({"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 ", barrier, ", ",
                                   map.rows * map.swizzle, "; cp.async.bulk.tensor.", rank, "d."});
    const std::string tail = text({".global.mbarrier::complete_tx::bytes ", tile, ", ", box, ", ", barrier, ";"});
    unless_skipping_barriers();
    finish_literal(text({detail::quote(head), " TILE_SPACE ", detail::quote(tail)}));
  }

  /// Governs the next statement. A unit that no longer waits for phases would overrun a barrier's counts.
  void unless_skipping_barriers() {
    if (exits_.skips_barriers()) out_.statement({"if (!bounds.skips_barriers)"});
  }

  /// Whether a tile copy may follow an ordinary write in global memory, which a fence must then cover too.
  bool copies_written_buffer() const {
    const std::vector<ir::NodeId> roots = find_roots(function_);
    for (const ir::Node& node : function_.nodes()) {
      for (std::size_t i = 0; i < node.operands.size() && node.op != ir::Op::tensor_store; ++i) {
        if (!writes_through(function_, node, i)) continue;
        const ir::Node& root = function_.node(roots[node.operands[i].id]);
        if (root.op == ir::Op::buffer && may_have_map(root.get<ir::ArgumentAttributes>().parameter)) return true;
      }
    }
    return false;
  }

  bool may_have_map(u32 parameter) const {
    const ir::Signature& signature = function_.signature;
    for (const ir::TileSource& source : signature.tile_sources) {
      const bool may_overlap =
          signature.parameters[parameter].aliased && signature.parameters[source.parameter].aliased;
      if (source.has_map() && (source.parameter == parameter || may_overlap)) return true;
    }
    return false;
  }

  /// In a kernel that reports, it gives up once the launch has failed, since a unit that it waits for may have exited.
  void write_barrier_wait(const ir::Node& node) {
    prelude_.require(
        text({"__device__ inline bool has_passed(u64* barrier, u32 parity) {\n  u32 passed;\n  asm volatile(\"{ .reg "
              ".pred p; ",
              "mbarrier.", function_.signature.target.architecture() >= 90 ? "try" : "test",
              "_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }\"\n    : \"=r\"(passed) : "
              "\"r\"(u32(__cvta_generic_to_shared(barrier))), \"r\"(parity) : \"memory\");\n  return passed;\n}\n"}));
    const std::string parity = names_.repeatable(node.operands[1]);
    const std::string is_pending = text({"!has_passed(&", names_.whole(node.operands[0]), ", ", parity, ")"});
    if (exits_.skips_barriers())
      return out_.statement(
          {"while (!bounds.skips_barriers && ", is_pending, ") bounds.skips_barriers = bounds.gives_up();"});
    out_.statement(
        {"while (", is_pending, ") {", exits_.leaves_at_barriers() ? exits_.leave_if("bounds.gives_up()") : "", "}"});
  }

  /// The descriptor of a factor, without its address.
  static u64 descriptor_bits(const ir::SharedFactor& factor) {
    const u64 leading = factor.is_depth_contiguous ? 16 : factor.panel_bytes(), stride = u64{8} * factor.swizzle;
    const u64 mode = factor.swizzle == 128 ? 1 : factor.swizzle == 64 ? 2 : 3;
    return leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
  }

  /// The fence, all the steps and the commit are one statement, so that the compiler can put nothing between them.
  void write_group_mma(const ir::Node& node) {
    const bool holds_a = node.op == ir::Op::group_mma_held;
    const Scalar type = function_.type(node.operands[1]).scalar;
    const u32 bytes = bytes_of(type), depth = ir::depth_bytes / bytes;
    const auto [a, b, columns, steps] = node.get<ir::GroupMmaAttributes>();
    prelude_.require(
        "__device__ inline u64 describe(const void* tile, u32 offset, u64 layout) {\n"
        "  return layout & ~0xffffffffull | u32(layout) + (u32(__cvta_generic_to_shared(tile)) % 0x40000 + offset) / "
        "16;\n"
        "}\n");
    const auto descriptor = [&](ir::Value tile, const ir::SharedFactor& factor, u32 step) {
      return input("l", text({"describe(&", names_.whole(tile), ", ", factor.offset(0, step * depth, bytes), ", 0x",
                              detail::hex_text(descriptor_bits(factor), 16), ")"}));
    };
    const std::string sum = outputs(names_.whole(node.operands[0]), ir::sum_type(type), columns / 2);
    std::string code = "{ .reg .pred p; setp.eq.u32 p, 0, 0; wgmma.fence.sync.aligned;\n";
    for (u32 step = 0; step < steps; ++step) {
      const std::string left = holds_a ? registers(node.operands[3 + step]) : descriptor(node.operands[2], a, step);
      detail::append(code, {"wgmma.mma_async.sync.aligned.m64n", columns, "k", depth, types(type), " ", sum, ", ", left,
                            ", ", descriptor(node.operands[1], b, step), is_float(type) ? ", p, 1, 1" : ", p"});
      if (bytes == 2 && !holds_a) code += a.is_depth_contiguous ? ", 0" : ", 1";
      if (bytes == 2) code += b.is_depth_contiguous ? ", 0" : ", 1";
      code += ";\n";
    }
    finish({code, "wgmma.commit_group.sync.aligned; }"});
  }

  void write_wait(const ir::Node& node) {
    const auto [queue, pending] = node.get<ir::QueueAttributes>();
    if (queue != ir::Queue::multiplies)
      return finish({queue_name(node), ".wait_group", queue == ir::Queue::stores ? ".read " : " ", pending, ";"});
    finish({"wgmma.wait_group.sync.aligned ", pending, ";"});
    // To the compiler the sums were ready at once. This keeps it from moving their uses to before the wait.
    pin_accumulators(node, false);
  }

  /// Makes the compiler hold accumulators in their registers here: all in scope, or those of the multiplies inside
  /// `at`.
  void pin_accumulators(const ir::Node& at, bool only_inside) {
    std::vector<ir::NodeId> pinned;
    for (const ir::Node* multiply : multiplies_) {
      const ir::Node& sum = function_.definition(multiply->operands[0]);
      bool is_new = sum.id < at.id && is_within(at, sum.parent);
      for (const ir::NodeId known : pinned) is_new &= known != sum.id;
      bool is_wanted = !only_inside;
      for (const ir::RegionId inner : at.regions) is_wanted |= is_within(*multiply, inner);
      if (!is_new || !is_wanted) continue;
      pinned.push_back(sum.id);
      outputs(names_.whole(sum.result()), function_.type(sum.result()).scalar,
              multiply->get<ir::GroupMmaAttributes>().columns / 2);
      finish({""});
    }
  }

  bool is_within(const ir::Node& node, ir::RegionId outer) const {
    ir::RegionId region = node.parent;
    while (region != outer && region != ir::Function::body)
      region = function_.node(function_.region(region).owner).parent;
    return region == outer;
  }

  const ir::Function& function_;
  Names& names_;
  SourceWriter& out_;
  Prelude& prelude_;
  const EarlyExits& exits_;
  std::vector<const ir::Node*> multiplies_;
  std::string outputs_, inputs_;
  u32 operands_ = 0;
};

}  // namespace cube::codegen::cuda
