// All that is decided before any code is written: the engine of each dot, the transfer of each load, and the layout of
// each tile.
#pragma once

#include <cube/passes/tiles/gpu/plan_dots.hpp>
#include <cube/passes/tiles/gpu/plan_loads.hpp>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The units for a kernel whose launch leaves them open.
inline u32 choose_units(const TileGraph& graph) {
  u64 wanted = 0, largest = 0;
  for (const Node* const node : graph.tile_ops) {
    const u64 elements = count_of(shape_of(*node));
    largest = std::max(largest, elements);
    if (node->op != Op::tile_dot) continue;
    // A unit has room for 128 accumulators. Two groups keep the tensor cores busy where one would make them wait.
    const bool is_for_planes = suits_tensor_cores(graph, *node) && !graph.function.capabilities().has_group_mma;
    wanted += elements * bytes_of(graph.scalar(node->result())) / sizeof(f32) / (is_for_planes ? 128 : 64);
  }
  wanted = wanted != 0 ? std::clamp<u64>(wanted, 128, 256) : std::clamp<u64>(largest / 16, 128, 512);
  const u64 units = std::bit_ceil(std::max(wanted, largest / 128));
  return static_cast<u32>(std::min<u64>(units, graph.function.capabilities().max_cube_dim));
}

class Plan {
 public:
  Plan(const TileGraph& graph, Units units, u32 max_stages, bool may_add_units)
      : units(units), graph_(graph), layouts_(graph.function.value_count()), neighbours_(graph.function.value_count()) {
    const detail::Capabilities& device = graph.function.capabilities();
    const DotPlanner dots(graph, units, max_stages);
    LoadPlanner loads(graph, units, max_stages,
                      may_add_units && device.has_tensor_copy && device.has_group_mma && units.count() >= group_units &&
                          units.count() < device.max_cube_dim);
    for (const Node* const node : graph.tile_ops) {
      if (node->op == Op::tile_load) loads_[node->id] = loads.plan(*node);
      if (const LoadPlan gathered = loads.plan_gather(*node); gathered.gather) loads_[node->id] = gathered;
      if (node->op == Op::tile_dot) has_groups |= (dots_[node->id] = dots.plan(*node)).engine == Engine::wgmma;
    }
    has_producer = loads.has_producer();
    link_tiles();
    assign_layouts();
    for (const Node& node : graph.function.nodes()) {
      if (node.op == Op::for_ && only_multiplies(node)) multiplying_.insert(node.regions[0]);
    }
  }

  const DotPlan& dot(const Node& node) const { return dots_.at(node.id); }
  const LoadPlan& load(const Node& node) const { return loads_.at(node.id); }
  /// Whether the node is a tile_load, or a gather that is pipelined.
  bool is_load(const Node& node) const { return loads_.contains(node.id); }
  const Layout& layout(Value tile) const { return *layouts_[tile.id]; }

  /// The loads of a loop's body that have this transfer.
  std::vector<const Node*> loads_of(const Node& loop, Transfer transfer) const {
    std::vector<const Node*> list;
    for (const auto& [id, plan] : loads_) {
      const Node& node = graph_.function.node(id);
      if (node.parent == loop.regions[0] && plan.transfer == transfer) list.push_back(&node);
    }
    return list;
  }

  /// Whether a tile is in shared memory without having been in registers.
  bool is_copied(Value tile) const {
    const Node& made = graph_.function.definition(graph_.view(tile).source);
    return is_load(made) && load(made).ends_in_shared_memory();
  }

  /// Whether the tensor cores take the `a` of a dot from the registers in which it is.
  bool has_a_in_registers(const Node& node) const {
    const Value a = node.operands[0];
    return dot(node).has_fragments() && !is_copied(a) && !graph_.is_generated(a) &&
           layout(a) == dot(node).a_layout(graph_.scalar(a));
  }

  /// The axis along which an operand of a dot lies in shared memory. The tensor cores transpose only 16-bit types.
  Bits operand_inner(const Node& node, Role role) const {
    const Value operand = node.operands[static_cast<u32>(role)];
    const bool needs_k_major = dot(node).has_fragments() && bytes_of(graph_.scalar(operand)) != 2;
    return needs_k_major ? (role == Role::a ? column_bits : row_bits) : natural_inner(graph_, operand);
  }

  /// Whether a region is the body of a loop that does nothing but add products of the producer's tiles to what it
  /// carries, with wgmma.
  bool keeps_multiplying(RegionId body) const { return multiplying_.contains(body); }
  /// In such a loop, the result of the loop that a dot adds to.
  Value accumulated_variable(const Node& node) const {
    const Node& loop = graph_.function.owner(node.parent);
    return loop.results[carried_arguments(graph_.function, loop).index_of(node.operands[2])];
  }
  /// The inverse. It is null for the result of any other branch or loop.
  const Node* dot_that_accumulates(Value variable) const {
    const Node& owner = graph_.function.definition(variable);
    if (!keeps_multiplying(owner.regions[0])) return nullptr;
    return &graph_.function.definition(
        graph_.function.terminator(owner.regions[0]).operands[owner.results.index_of(variable)]);
  }

  /// Whether two groups need so few registers that two such cubes fit on a multiprocessor. One then multiplies while
  /// the other fills its stages or stores its results.
  bool can_pair_cubes() const {
    u64 accumulators = 0;
    for (const auto& [id, plan] : dots_) {
      const Node& node = graph_.function.node(id);
      if (!keeps_multiplying(node.parent)) return false;
      accumulators += count_of(shape_of(node) & ~plan.layout.spread());
    }
    return units.count() == 2 * group_units && accumulators != 0 && accumulators <= 64;
  }

  /// The units that are added for the producer: a plane, or a whole group if the others need its registers.
  u32 producer_units() const {
    if (!has_producer) return 0;
    return units.count() > group_units && !can_pair_cubes() ? group_units : mma_lanes;
  }

  const Units units;
  bool has_producer = false;
  bool has_groups = false;  ///< Some dot is a wgmma.

 private:
  bool only_multiplies(const Node& loop) const {
    const Function& function = graph_.function;
    const Node& end = function.terminator(loop.regions[0]);
    const Values carried = carried_arguments(function, loop);
    const auto adds_in_place = [&](const Node& node) {
      const Value sum = node.operands[2];
      const auto is_ready = [&](Role role) {
        const Value operand = node.operands[static_cast<u32>(role)];
        return is_copied(operand) && operand_inner(node, role) == natural_inner(graph_, operand);
      };
      return dot(node).engine == Engine::wgmma && is_ready(Role::a) && is_ready(Role::b) && carried.contains(sum) &&
             graph_.users(sum).size() == 1 && graph_.users(node.result()).size() == 1 &&
             end.operands[carried.index_of(sum)] == node.result();
    };
    std::size_t dots = 0;
    for (const NodeId id : function.region(loop.regions[0]).nodes) {
      const Node& node = function.node(id);
      dots += node.op == Op::tile_dot;
      const bool is_allowed =
          &node == &end              ? end.op == Op::continue_
          : node.op == Op::tile_load ? load(node).transfer == Transfer::producer && load(node).stages > 1
          : node.op == Op::tile_dot
              ? end.op == Op::continue_ && adds_in_place(node)
              : node.op == Op::tile_transpose || !(graph_.has_tiles(node) || graph_.may_leave(node));
      if (!is_allowed) return false;
    }
    return has_producer && dots != 0 && dots == graph_.operands(end).size();
  }

  /// Two tiles need no conversion between them if the layout of the smaller is that of the larger, within its shape.
  void link(Value a, Value b) {
    if (graph_.is_generated(a) || graph_.is_generated(b)) return;
    neighbours_[a.id].push_back(b);
    neighbours_[b.id].push_back(a);
  }

  void link_tiles() {
    const Function& function = graph_.function;
    for (const Node& node : function.nodes()) {
      if (node.op == Op::tile_dot) {
        link(node.result(), node.operands[2]);
      } else if (is_tile_op(node.op) && graph_.has_tiles(node)) {
        const std::vector<Value> operands = graph_.operands(node);
        const bool has_tile = node.results.size() == 1 && graph_.is_tile(node.result());
        for (const Value operand : operands) link(has_tile ? node.result() : largest_of(operands), operand);
      } else if (is_loop(node.op) || is_jump(node.op)) {
        const Node& owner = is_loop(node.op) ? node : function.jump_target(node);
        for (u32 i = 0; i < owner.results.size(); ++i) {
          if (!graph_.is_tile(owner.results[i])) continue;
          link(owner.results[i], node.operands[bound_count(node.op) + i]);
          if (is_loop(node.op)) link(owner.results[i], carried_arguments(function, node)[i]);
        }
      }
    }
  }

  Value largest_of(Span<Value> tiles) const {
    return *std::ranges::max_element(tiles, {}, [&](Value tile) { return count_of(graph_.shape(tile)); });
  }

  /// Layouts spread from the tiles that care most: accumulators, then larger tiles before smaller ones, and among those
  /// of one size the ones that are loaded or stored.
  void assign_layouts() {
    const Function& function = graph_.function;
    for (const auto& [id, plan] : dots_) layouts_[function.node(id).result().id] = plan.layout;
    for (const auto& [id, plan] : dots_) spread_from(function.node(id).result());
    for (const auto& [id, plan] : dots_) {
      // An `a` that is computed from copied tiles, such as dequantized weights, can stay in registers.
      const Node& node = function.node(id);
      const Value a = node.operands[0];
      const Node& made = function.definition(a);
      if (!plan.has_fragments() || made.op != Op::tile_map || made.parent != node.parent) continue;
      if (std::ranges::any_of(graph_.operands(made), [&](Value operand) { return is_copied(operand); }) &&
          plan.layout.within(column_bits).spread() == plan.layout.within(column_bits).spread(units.lane_bits)) {
        seed(a, plan.a_layout(graph_.scalar(a)));
      }
    }

    struct Seed {
      Value tile;
      Bits inner, vector;
    };
    std::vector<Seed> seeds;
    for (const auto& [id, plan] : loads_) {
      if (plan.gather && !plan.ends_in_shared_memory())
        seeds.push_back({function.node(id).result(), column_bits, plan.gather->vector_bits()});
    }
    for (const Node* const node : graph_.tile_ops) {
      if (node->op != Op::tile_store && (node->op != Op::tile_load || is_copied(node->result()))) continue;
      const WindowLayout window(graph_, *node);
      const Value tile = node->op == Op::tile_load ? node->result() : node->operands[window_operand::tile];
      seeds.push_back({tile, window.inner, window.vector_bits()});
    }
    for (const Value tile : graph_.all_tiles) {
      const Bits inner = natural_inner(graph_, tile);
      seeds.push_back({tile, inner, is_copied(tile) ? lowest_bits(graph_.shape(tile) & inner, 2) : 0});
    }
    std::ranges::stable_sort(seeds, std::greater(),
                             [&](const Seed& each) { return count_of(graph_.shape(each.tile)); });
    for (const auto& [tile, inner, vector] : seeds) seed(tile, spread_layout(units, graph_.shape(tile), inner, vector));
  }

  void seed(Value tile, const Layout& layout) {
    if (layouts_[tile.id]) return;
    layouts_[tile.id] = layout;
    spread_from(tile);
  }

  void spread_from(Value first) {
    std::vector<Value> reached{first};
    for (std::size_t i = 0; i < reached.size(); ++i) {
      const Value from = reached[i];
      for (const Value to : neighbours_[from.id]) {
        const bool turns = is_transposition(to, from) || is_transposition(from, to);
        if (layouts_[to.id] || (!turns && (graph_.shape(to) & ~graph_.shape(from)) != 0)) continue;
        layouts_[to.id] = turns ? layout(from).transposed() : layout(from).within(graph_.shape(to));
        reached.push_back(to);
      }
    }
  }

  bool is_transposition(Value tile, Value of) const {
    const Node& made = graph_.function.definition(tile);
    return made.op == Op::tile_transpose && made.operands[0] == of;
  }

  const TileGraph& graph_;
  std::map<NodeId, DotPlan> dots_;
  std::map<NodeId, LoadPlan> loads_;
  std::set<RegionId> multiplying_;
  std::vector<std::optional<Layout>> layouts_;  // by value
  std::vector<std::vector<Value>> neighbours_;  // by value
};

}  // namespace cube::ir::tiles::gpu
