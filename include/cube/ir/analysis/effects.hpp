// What each node does apart from giving results, counting all that its regions hold.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

namespace effect {
inline constexpr u8 reads = 1;
inline constexpr u8 writes = 2;
inline constexpr u8 jumps = 4;  ///< to a loop around it
inline constexpr u8 acts = 8;   ///< in any other way that keeps it where it is
inline constexpr u8 pinned = writes | jumps | acts;
}  // namespace effect

namespace effect {

inline u8 own(const Node& node) {
  if (node.op == Op::break_ || node.op == Op::continue_) return jumps;
  // Only `loop` among the owners of regions does something by itself: it may never end.
  const bool is_structure = node.op == Op::yield || (!node.regions.empty() && node.op != Op::loop);
  return (reads_memory(node) ? reads : 0) | (writes_memory(node) ? writes : 0) |
         (is_pure(node) || is_structure || is_allocation(node) ? 0 : acts);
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

}  // namespace effect

/// The effects of each node, by its id.
inline std::vector<u8> find_effects(const Function& function) {
  std::vector<u8> effects(function.node_count());
  effect::collect(function, Function::body, effects);
  return effects;
}

namespace effect {

inline void mark_last(const Function& function, const std::vector<u8>& effects, RegionId region,
                      std::vector<u8>& is_last) {
  const Span<NodeId> nodes = function.region(region).nodes;
  for (std::size_t i = nodes.size() - 1; i-- > 0;) {
    const Node& node = function.node(nodes[i]);
    is_last[node.id] = 1;
    for (const RegionId arm : node.regions) {
      if (!is_loop(node.op) && function.node(function.region(arm).nodes.back()).op == Op::yield)
        mark_last(function, effects, arm, is_last);
    }
    if (effects[node.id] != 0) return;
  }
}

}  // namespace effect

/// For each node, by its id, whether a unit that is past it does nothing more but end.
inline std::vector<u8> find_last_nodes(const Function& function) {
  const std::vector<u8> effects = find_effects(function);
  std::vector<u8> is_last(function.node_count());
  for (const Node& node : function.nodes()) {
    if (node.op == Op::exit) effect::mark_last(function, effects, node.parent, is_last);
  }
  return is_last;
}

}  // namespace cube::ir
