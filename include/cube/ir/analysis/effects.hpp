// Finds the side effects of each node, including those of the nodes in its regions.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::ir {

namespace effect {

inline constexpr u8 reads = 1;
inline constexpr u8 writes = 2;
inline constexpr u8 jumps = 4;  ///< It breaks or continues an enclosing loop.
inline constexpr u8 other = 8;  ///< for example a report, an exit or a convergent op
/// A node with one of these can be neither moved nor removed.
inline constexpr u8 pinned = writes | jumps | other;

/// The effects of the node itself, without those of its regions.
inline u8 own(const Node& node) {
  if (is_loop_jump(node.op)) return jumps;
  // Among the owners of regions, only a `loop` has an effect of its own: it may never end.
  const bool is_structure = node.op == Op::yield || (!node.regions.empty() && node.op != Op::loop);
  return (reads_memory(node) ? reads : 0) | (writes_memory(node) ? writes : 0) |
         (is_pure(node) || is_structure || is_allocation(node) ? 0 : other);
}

inline u8 collect(const Function& function, RegionId region, std::vector<u8>& effects) {
  u8 all = 0;
  for (const NodeId id : function.region(region).nodes) {
    const Node& node = function.node(id);
    u8 inside = 0;
    for (const RegionId child : node.regions) inside |= collect(function, child, effects);
    effects[id] = own(node) | (is_loop(node.op) ? inside & ~jumps : inside);
    all |= effects[id];
  }
  return all;
}

inline void mark_tail(const Function& function, const std::vector<u8>& effects, RegionId region,
                      std::vector<u8>& is_tail) {
  const Span<NodeId> nodes = function.region(region).nodes;
  for (std::size_t i = nodes.size() - 1; i-- > 0;) {
    const Node& node = function.node(nodes[i]);
    is_tail[node.id] = 1;
    for (const RegionId arm : node.regions) {
      if (!is_loop(node.op) && function.yields(arm)) mark_tail(function, effects, arm, is_tail);
    }
    if (effects[node.id] != 0) return;
  }
}

}  // namespace effect

/// The effects of each node, by its id.
inline std::vector<u8> find_effects(const Function& function) {
  std::vector<u8> effects(function.node_count());
  effect::collect(function, Function::body, effects);
  return effects;
}

/// For each node, by its id, whether it is in tail position: no effect lies between it and the unit's exit.
inline std::vector<u8> find_tail_nodes(const Function& function) {
  const std::vector<u8> effects = find_effects(function);
  std::vector<u8> is_tail(function.node_count());
  for (const Node& node : function.nodes()) {
    if (node.op == Op::exit) effect::mark_tail(function, effects, node.parent, is_tail);
  }
  return is_tail;
}

}  // namespace cube::ir
