// What each node does apart from giving results, counting all that its regions hold.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>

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

inline u8 collect(const Function& function, RegionId region, Seq<u8>& effects) {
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
inline Seq<u8> find_effects(const Function& function) {
  Seq<u8> effects(function.node_count());
  effect::collect(function, Function::body, effects);
  return effects;
}

}  // namespace cube::ir
