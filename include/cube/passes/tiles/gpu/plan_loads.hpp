// Chooses how each tile_load reaches the units, and above all how far ahead of its use it can begin.
#pragma once

#include <cube/passes/tiles/gpu/layout.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <cube/passes/tiles/window.hpp>
#include <optional>
#include <set>
#include <vector>

namespace cube::ir::tiles::gpu {

enum class Transfer : u8 {
  registers,  ///< plain loads, where the tile_load stands
  prefetch,   ///< plain loads, one iteration ahead
  copy,       ///< cp.async to shared memory, where the tile_load stands
  ring,       ///< cp.async to a ring of stages, some iterations ahead
  producer,   ///< TMA to a ring of stages, by a unit that does nothing else
};

struct LoadPlan {
  Transfer transfer = Transfer::registers;
  u32 stages = 1;

  bool ends_in_shared_memory() const { return transfer != Transfer::registers && transfer != Transfer::prefetch; }
};

/// The nodes of a counted loop's body that a load's operands are computed from. There are none to give if one of those
/// cannot run in an earlier iteration: it has an effect, or depends on a tile or on what the loop carries. If the loop
/// may skip the load, they must not be able to fail either, since an index may be valid only where it is reached.
inline std::optional<std::set<NodeId>> address_slice(const TileGraph& graph, const Node& loop, const Node& load) {
  const Function& function = graph.function;
  std::set<NodeId> slice;
  const Span<NodeId> body = function.region(loop.regions[0]).nodes;
  const bool may_be_skipped = std::any_of(body.begin(), body.end(), [&](NodeId id) {
    return graph.may_leave(function.node(id)) && function.node(id).op != Op::continue_;
  });
  bool is_movable = true;
  for (std::vector<Value> needed(load.operands.begin(), load.operands.end()); !needed.empty();) {
    const Value value = needed.back();
    needed.pop_back();
    is_movable &= !carried_arguments(function, loop).contains(value);
    const Node& made = function.definition(value);
    if (made.parent != loop.regions[0] || !slice.insert(made.id).second) continue;
    is_movable &= (graph.effects[made.id] & effect::pinned) == 0 && !is_allocation(made);
    is_movable &= !may_be_skipped || graph.can_speculate(made);
    for_each_nested(function, made, [&](const Node& node) {
      const bool reads_changing_memory =
          reads_memory(node) && (node.op != Op::load || !is_read_only(function, graph.root_of(node.operands[0])));
      is_movable &= !is_tile_op(node.op) && !reads_changing_memory;
      detail::append_range(needed, node.operands);
    });
  }
  return is_movable ? std::optional(slice) : std::nullopt;
}

class LoadPlanner {
 public:
  /// A loop that does not name its stages gets at most `max_stages`.
  LoadPlanner(const TileGraph& graph, Units units, u32 max_stages, bool may_add_producer)
      : graph_(graph), units_(units), max_stages_(max_stages), has_producer_(may_add_producer) {
    // A producer pays only if it runs ahead in a loop. It cannot follow control flow that depends on tiles.
    const auto comes_from_consumers = [&](const Node& node) {
      return node.op == Op::tile_scalar || (node.op == Op::load && !graph.is_in_tile_op(node) &&
                                            !is_read_only(graph.function, graph.root_of(node.operands[0])));
    };
    has_producer_ = has_producer_ && std::ranges::none_of(graph.function.nodes(), comes_from_consumers) &&
                    std::ranges::any_of(graph.tile_ops, [&](const Node* node) {
                      return node->op == Op::tile_load && is_pipelined(graph.loop_around(*node)) && can_produce(*node);
                    });
  }

  bool has_producer() const { return has_producer_; }

  LoadPlan plan(const Node& load) {
    const WindowLayout window(graph_, load);
    const Node* const loop = graph_.loop_around(load);
    const bool is_operand = std::ranges::any_of(
        graph_.readers(load.result()), [&](const Node* reader) { return graph_.multiplies(*reader, load.result()); });
    if (!is_operand && !is_pipelined(loop)) return {};
    if (has_producer_ && can_produce(load) && tensor_maps_ < max_tensor_maps) {
      ++tensor_maps_;
      return {Transfer::producer, is_pipelined(loop) ? stages_of(*loop, 4) : 1};
    }
    const bool can_copy = graph_.function.capabilities().has_async_copy && can_copy_asynchronously(load);
    if (is_pipelined(loop) && loop->op == Op::for_ && load.parent == loop->regions[0] && stages_of(*loop, 2) > 1 &&
        is_constant(load) && address_slice(graph_, *loop, load)) {
      if (can_copy) return {Transfer::ring, stages_of(*loop, 3)};
      constexpr u64 max_prefetched_bytes = 128;  // of a unit's registers
      if (count_of(window.shape) * bytes_of(window.tensor.type.scalar) <= max_prefetched_bytes * units_.count())
        return {Transfer::prefetch, 2};
    }
    return {is_operand && can_copy ? Transfer::copy : Transfer::registers};
  }

 private:
  /// Other loops have enough cubes on a multiprocessor to hide their loads, and no shared memory is spent on them.
  bool is_pipelined(const Node* loop) const {
    return loop != nullptr &&
           (loop->get<LoopAttributes>().stages > 1 || std::ranges::any_of(graph_.tile_ops, [&](const Node* node) {
              return node->op == Op::tile_dot && graph_.loop_around(*node) == loop;
            }));
  }

  u32 stages_of(const Node& loop, u32 usual) const {
    const u32 named = loop.get<LoopAttributes>().stages;
    return named != 0 ? named : std::min(usual, max_stages_);
  }

  bool is_constant(const Node& load) const {
    return is_read_only(graph_.function, graph_.root_of(load.operands[window_operand::buffer]));
  }

  /// The hardware fills with zeros.
  bool can_copy_asynchronously(const Node& load) const {
    const WindowLayout window(graph_, load);
    return is_constant(load) && count_of(window.vector_bits()) == window.chunk &&
           graph_.function.is_constant(load.operands[window_operand::fill], 0);
  }

  bool can_produce(const Node& load) const {
    const WindowLayout window(graph_, load);
    if (!can_copy_asynchronously(load) || window.tensor.layout.alignment != Alignment::tensor_map ||
        extent(window.shape, window.inner) < 2 * window.chunk || extent(window.shape, ~window.inner) < 8) {
      return false;
    }
    // The units must take and release each tile that the producer has loaded.
    const NodeId last = graph_.lifetime(load.result(), load.parent).last;
    return std::ranges::none_of(graph_.function.region(load.parent).nodes, [&](NodeId id) {
      const Node& node = graph_.function.node(id);
      return id > load.id && id <= last && (is_terminator(node) || graph_.may_leave(node));
    });
  }

  const TileGraph& graph_;
  Units units_;
  u32 max_stages_, tensor_maps_ = static_cast<u32>(graph_.function.signature.tile_sources.size());
  bool has_producer_;
};

}  // namespace cube::ir::tiles::gpu
