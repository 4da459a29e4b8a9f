// Lowers tiles for the cpu: a tile lives in its thread's memory, and each op is a loop over vectors.
#pragma once

#include <cube/passes/tiles/checks.hpp>
#include <cube/passes/tiles/cpu/dot.hpp>
#include <cube/passes/tiles/cpu/reduce.hpp>
#include <map>
#include <vector>

namespace cube::ir::tiles::cpu {

class CpuLowering final : public Lowering {
 public:
  CpuLowering(const TileGraph& graph, Dim3 units)
      : Lowering(graph, units), ctx_(*this, static_cast<u32>(detail::volume(units))) {}

  const Arena& arena() const { return ctx_.arena; }

 private:
  void lower_statement(const Node& node) override {
    Lowering::lower_statement(node);
    ctx_.arena.free_after(node);
  }

  void lower(const Node& node) override {
    const bool has_tile = node.results.size() == 1 && graph.is_tile(node.result());
    if (node.op == Op::tile_transpose || (has_tile && values_.is_computed_at_use(node.result()))) return;
    if (graph.effects[node.id] != 0) ctx_.barrier();  // Unit-level code may have accessed the same memory.
    switch (node.op) {
      case Op::tile_load: return lower_load(node);
      case Op::tile_store: lower_store(node); break;
      case Op::tile_dot: return DotWriter(ctx_, values_, node).write(place(node));
      case Op::tile_reduce: return Combiner(ctx_, values_, node).reduce(place(node));
      case Op::tile_scan: return Combiner(ctx_, values_, node).scan(place(node));
      case Op::tile_scalar: map(node.result(), values_.element(node.operands[0], {code.word(0), code.word(0)})); break;
      default:
        if (has_tile) return values_.fill(place(node), [&](Point at) { return values_.compute(node, at); });
        ctx_.for_each_position(shape_of(node), ctx_.inner_axis(shape_of(node)),
                               [&](Point at) { values_.compute(node, at); });
    }
    ctx_.barrier();
  }

  Bits inner_axis(const WindowLayout& window) const {
    return extent(window.shape, window.inner) > 1 ? window.inner : ~window.inner;
  }

  void lower_load(const Node& node) {
    const Window window(code, WindowLayout(graph, node), scalar_operands(node));
    const Value fill = mapped(node.operands[window_operand::fill]);
    const Buffer buffer = place(node, window.layout.inner);
    const auto copy = [&](bool is_inside) {
      ctx_.for_each_position(buffer.shape, inner_axis(window.layout), [&](Point at) {
        const Value element = code.either(
            is_inside ? code.truth(true) : window.contains(at), builder.type(fill),
            [&] { return code.load(window.pointer(window.offset_of(at))); }, [&] { return fill; });
        code.store(ctx_.pointer(buffer, at), builder.cast(element, buffer.type));
      });
    };
    code.if_else(
        window.is_inside(), [&] { copy(true); }, [&] { copy(false); });
    ctx_.barrier();
  }

  void lower_store(const Node& node) {
    const Window window(code, WindowLayout(graph, node), scalar_operands(node));
    ctx_.for_each_position(window.layout.shape, inner_axis(window.layout), [&](Point at) {
      const Value element = values_.element(node.operands[window_operand::tile], at);
      code.if_(window.contains(at), [&] { code.store(window.pointer(window.offset_of(at)), element); });
    });
  }

  /// Gives the result of an op its buffer.
  Buffer place(const Node& node, Bits inner = column_bits) {
    const Value tile = node.result();
    const Value variable = inner == column_bits ? variable_to_overwrite(node) : Value{};
    const Buffer buffer =
        variable ? variables_.at(variable.id)
                 : ctx_.allocate(stored_type(node), graph.shape(tile), inner, values_.last_read(tile, node.parent));
    values_.define(tile, buffer);
    return buffer;
  }

  /// A tile that is only multiplied is widened once, as it is written.
  Scalar stored_type(const Node& node) const {
    const std::vector<const Node*> readers = graph.readers(node.result());
    const bool is_operand =
        (node.op == Op::tile_load || node.op == Op::tile_map) &&
        std::ranges::all_of(readers, [&](const Node* reader) { return graph.multiplies(*reader, node.result()); });
    return graph.scalar(is_operand ? readers[0]->result() : node.result());
  }

  /// The variable to which the end of the node's region assigns its result, if that can be computed there in place.
  Value variable_to_overwrite(const Node& node) const {
    const Node& end = source.terminator(node.parent);
    if (end.op != Op::yield && end.op != Op::continue_) return {};
    const Node& owner = source.owner(node.parent);
    const auto index = static_cast<u32>(std::ranges::find(end.operands, node.result()) - end.operands.begin());
    if (index == end.operands.size() || source.jump_target(end).id != owner.id) return {};
    if (end.op == Op::yield) return owner.results[index];
    // The op itself may still read the old value, if it reads each element only for the same position of its result.
    const Value old = carried_arguments(source, owner)[index];
    const bool reads_in_place =
        (node.op == Op::tile_map || node.op == Op::tile_dot) &&
        std::ranges::none_of(graph.users(old), [&](const Node* user) {
          return user->op == Op::tile_transpose ||
                 (user->op == Op::tile_dot && (user->operands[0] == old || user->operands[1] == old));
        });
    return values_.last_read(old, node.parent) < node.id + reads_in_place ? owner.results[index] : Value{};
  }

  void declare(Value variable) override {
    const Node& owner = source.definition(variable);
    const NodeId last = std::max(owner.id, values_.last_read(variable, owner.parent));
    variables_.emplace(variable.id, ctx_.allocate(graph.scalar(variable), graph.shape(variable), column_bits, last));
  }

  void assign(Span<Assignment> assignments) override {
    const auto is_changed = [&](const Assignment& each) {
      return values_.buffer(each.tile) != variables_.at(each.variable.id);
    };
    // A tile whose buffer is about to be overwritten is set aside first.
    std::map<u32, Buffer> aside;
    for (const Assignment& each : assignments) {
      const std::optional<Buffer> from = values_.buffer(each.tile);
      const auto overwrites = [&](const Assignment& other) {
        return is_changed(other) && variables_.at(other.variable.id).range == from->range;
      };
      if (!from || !is_changed(each) || std::ranges::none_of(assignments, overwrites)) continue;
      const Buffer copy = ctx_.allocate(from->type, from->shape, column_bits, no_id);
      values_.copy(each.tile, copy);
      aside.emplace(each.variable.id, copy);
    }
    for (const Assignment& each : assignments) {
      const Buffer& to = variables_.at(each.variable.id);
      if (const auto found = aside.find(each.variable.id); found != aside.end()) {
        values_.fill(to, [&](Point at) { return code.load(ctx_.pointer(found->second, at)); });
        ctx_.arena.free(found->second.range);
      } else if (is_changed(each)) {
        values_.copy(each.tile, to);
      }
    }
  }

  void read(Value variable, Value tile) override { values_.define(tile, variables_.at(variable.id)); }

  Context ctx_;
  TileValues values_{ctx_};
  std::map<u32, Buffer> variables_;  // by id
};

inline Function lower(const TileGraph& graph) {
  constexpr u64 max_bytes = 8 << 20;
  const Signature& signature = graph.function.signature;
  const bool is_free = !has_unit_level_code(graph);
  if (!is_free || detail::volume(signature.geometry.units) != 1) launched_units(graph);
  CpuLowering lowering(graph, is_free ? Dim3(signature.target.simd_bytes() / sizeof(f32)) : signature.geometry.units);
  Function function = lowering.run();
  const u64 bytes = lowering.arena().bytes();
  if (bytes > max_bytes) {
    detail::fail<LaunchError>({detail::message_prefix(signature.name, lowering.arena().peak_location),
                               "with this tile, the kernel's tiles take ", bytes, " bytes, and the cpu device allows ",
                               max_bytes, ". Loop over smaller tiles"});
  }
  // The arena holds what a GPU keeps in registers, so it does not count towards the limit on shared memory.
  detail::Capabilities device = graph.function.capabilities();
  device.max_shared_bytes += static_cast<u32>(bytes) + Context::cache_line_bytes;
  function.signature.target = detail::make_target(device);
  return function;
}

}  // namespace cube::ir::tiles::cpu
