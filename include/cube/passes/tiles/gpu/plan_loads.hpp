// Chooses how each tile_load and each gather reaches the units, and above all how far ahead of its use it can begin.
#pragma once

#include <cube/passes/tiles/gpu/gather.hpp>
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
  std::optional<Gather> gather = {};  ///< for a tile_map

  bool ends_in_shared_memory() const { return transfer != Transfer::registers && transfer != Transfer::prefetch; }
};

/// Whether a statement's result can be computed again from its operands, in any layout and without shared memory.
inline bool can_recompute(const TileGraph& graph, const Node& node) {
  if (!graph.has_tiles(node)) return true;
  return (node.op == Op::tile_map && graph.effects[node.id] == 0) ||
         (is_tile_op(node.op) && graph.is_generated(node.result()));
}

/// The nodes of a counted loop's body that the operands of a load or a gather are computed from. There are none to give
/// if one of those cannot run in an earlier iteration: it has an effect, or depends on what the loop carries or on a
/// tile that it loads, multiplies or reduces. If the loop may skip the load, they must not be able to fail either,
/// since an index may be valid only where it is reached.
inline std::optional<std::set<NodeId>> address_slice(const TileGraph& graph, const Node& loop, const Node& load) {
  const Function& function = graph.function;
  std::set<NodeId> slice;
  const Span<NodeId> body = function.region(loop.regions[0]).nodes;
  const bool may_be_skipped = std::any_of(body.begin(), body.end(), [&](NodeId id) {
    return graph.may_leave(function.node(id)) && function.node(id).op != Op::continue_;
  });
  bool is_movable = !may_be_skipped || load.op == Op::tile_load;  // A gather checks its own indices.
  std::vector<Value> needed;
  for_each_nested(function, load, [&](const Node& node) { detail::append_range(needed, node.operands); });
  while (!needed.empty()) {
    const Value value = needed.back();
    needed.pop_back();
    is_movable &= !carried_arguments(function, loop).contains(value);
    const Node& made = function.definition(value);
    if (made.parent != loop.regions[0] || !slice.insert(made.id).second) continue;
    is_movable &= (graph.effects[made.id] & effect::pinned) == 0 && !is_allocation(made) && can_recompute(graph, made);
    is_movable &= !may_be_skipped || graph.can_speculate(made);
    for_each_nested(function, made, [&](const Node& node) {
      const bool reads_changing_memory =
          reads_memory(node) && (node.op != Op::load || !is_read_only(function, graph.root_of(node.operands[0])));
      is_movable &= !reads_changing_memory;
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
    // Units that copy gathers meet at a barrier in each iteration anyway. Without a producer, more cubes fit.
    has_producer_ = has_producer_ && std::ranges::none_of(graph.tile_ops, [&](const Node* node) {
                      return plan_gather(*node).ends_in_shared_memory();
                    });
  }

  bool has_producer() const { return has_producer_; }

  LoadPlan plan(const Node& load) {
    const WindowLayout window(graph_, load);
    const Node* const loop = graph_.loop_around(load);
    const bool is_operand = is_multiplied(load.result());
    if (!is_operand && !is_pipelined(loop)) return {};
    if (has_producer_ && can_produce(load) && tensor_maps_ < max_tensor_maps) {
      ++tensor_maps_;
      return {Transfer::producer, is_pipelined(loop) ? stages_of(*loop, 4) : 1};
    }
    const bool can_copy = graph_.function.capabilities().has_async_copy && can_copy_asynchronously(load);
    if (is_constant(load) && can_run_ahead(load)) {
      if (can_copy) return {Transfer::ring, stages_of(*loop, 3)};
      if (can_prefetch(window.shape, bytes_of(window.tensor.type.scalar))) return {Transfer::prefetch, 2};
    }
    return {is_operand && can_copy ? Transfer::copy : Transfer::registers};
  }

  /// For any op. A gather is pipelined if a dot multiplies it, as it is or converted. Others are rarely large.
  LoadPlan plan_gather(const Node& node) const {
    const std::optional<Gather> gather = GatherMatcher(graph_, node).match();
    if (!gather || !can_run_ahead(node)) return {};
    const auto converts_for_dot = [&](const Node* reader) {
      return reader->op == Op::tile_map && reader->results.size() == 1 && graph_.operands(*reader).size() == 1 &&
             is_multiplied(reader->result());
    };
    if (!is_multiplied(node.result()) && std::ranges::none_of(graph_.readers(node.result()), converts_for_dot))
      return {};
    // cp.async moves at least a word, and anything less takes a whole register too.
    const u32 bytes = gather->width * bytes_of(graph_.scalar(node.result()));
    if (graph_.function.capabilities().has_async_copy && bytes >= bank_bytes)
      return {Transfer::ring, stages_of(*graph_.loop_around(node), 3), gather};
    if (!can_prefetch(shape_of(node) & ~gather->vector_bits(), std::max(bytes, bank_bytes))) return {};
    return {Transfer::prefetch, 2, gather};
  }

 private:
  bool is_multiplied(Value tile) const {
    return std::ranges::any_of(graph_.readers(tile),
                               [&](const Node* reader) { return graph_.multiplies(*reader, tile); });
  }

  bool can_run_ahead(const Node& load) const {
    const Node* const loop = graph_.loop_around(load);
    return is_pipelined(loop) && loop->op == Op::for_ && load.parent == loop->regions[0] && stages_of(*loop, 2) > 1 &&
           address_slice(graph_, *loop, load);
  }

  /// Whether the units have spare registers for so many bytes at each of the positions.
  bool can_prefetch(Bits positions, u32 bytes) const {
    constexpr u64 max_prefetched_bytes = 128;  // of a unit's registers
    return count_of(positions) * bytes <= max_prefetched_bytes * units_.count();
  }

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
