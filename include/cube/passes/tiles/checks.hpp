// Refuses tile code that has no meaning: code that only some units reach, and functions of elements that do more than
// compute with them. Also finds whether a kernel has any unit-level code.
#pragma once

#include <cube/ir/analysis/cube_uniformity.hpp>
#include <cube/passes/tiles/graph.hpp>

namespace cube::ir::tiles {

/// A function of elements runs any number of times in each unit, and in some units not at all.
inline void check_element_function(const Function& raw, const std::vector<NodeId>& roots, const Node& owner) {
  for_each_nested(raw, owner, [&](const Node& node) {
    const auto refuse_it = [&](const char* deed, const char* remedy) {
      refuse(raw, node, {"a function of a tile's elements cannot ", deed, ". ", remedy});
    };
    if (&node == &owner) return;
    if (is_tile_op(node.op) && (node.op != Op::tile_element || node.parent != owner.regions[0]))
      refuse_it("compute with whole tiles", "Pass the tile as another operand, to get its element");
    if (info(node.op).has(trait::convergent) || node.op == Op::unit_index)
      refuse_it("depend on the unit that runs it", "For a position, pass row_indices(n) or column_indices(n)");
    if (node.op == Op::exit || (is_loop_jump(node.op) && !is_inside(raw, raw.jump_target(node), owner)))
      refuse_it("exit, or leave a loop around it", "Decide that outside it, with tile_any(condition)");
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!writes_through(raw, node, i)) continue;
      const Node& root = raw.node(roots[node.operands[i].id]);
      const bool is_private = root.op == Op::slot || root.op == Op::local_array;
      if (is_private && !is_inside(raw, root, owner))
        refuse_it("change a variable outside it",
                  "Return a value from map, and combine those with tile_sum or another reduction");
      if (!is_private && owner.results.size() != 0)
        refuse_it("both write to memory and return a value", "Write in for_each, which runs once for each element");
    }
  });
}

/// For a trace that still has its variables.
inline void check_element_functions(const Function& raw) {
  const std::vector<NodeId> roots = find_roots(raw);
  for (const Node& node : raw.nodes()) {
    if (is_tile_op(node.op) && !node.regions.empty()) check_element_function(raw, roots, node);
  }
}

/// All units hold a tile together, so all must run its ops, and with the same scalars.
inline void check_uniformity(const TileGraph& graph) {
  const Function& function = graph.function;
  const CubeUniformity uniformity(function);
  for (const Node& node : function.nodes()) {
    if (!graph.has_tiles(node) || !(is_tile_op(node.op) || is_jump(node.op))) continue;
    if (!uniformity.is_reached_together(node)) {
      refuse(function, node,
             {"only some units of the cube may reach this tile code: a condition or a loop bound around it depends on "
              "the unit. Compute those from cube_pos() and the arguments, or choose among elements with select"});
    }
    if (!uniformity.is_reached_by_all(node)) {
      refuse(function, node,
             {"some units of the cube may have exited before this tile code, which needs them all. "
              "Let them skip their unit-level work with if_, and not with exit_if or assert_"});
    }
    if (!is_tile_op(node.op)) continue;
    for_each_nested(function, node, [&](const Node& inner) {
      for (const Value operand : inner.operands) {
        if (graph.is_tile(operand) || !uniformity.varies(operand)) continue;
        if (is_inside(function, function.definition(operand), node)) continue;
        refuse(function, inner,
               {"this gives tile code a value that differs between the units of a cube. Compute it from cube_pos() and "
                "the arguments, or put each unit's value in a SharedMemory, and load a tile from a view of that"});
      }
    });
  }
}

/// Without unit-level code, the number of units has no effect on what a kernel does, and the lowering may change it.
inline bool has_unit_level_code(const TileGraph& graph, RegionId region = Function::body) {
  const Function& function = graph.function;
  return std::ranges::any_of(function.region(region).nodes, [&](NodeId id) {
    const Node& node = function.node(id);
    if (is_tile_op(node.op) || is_terminator(node) || node.op == Op::report || node.op == Op::shared_array)
      return false;
    if (!node.regions.empty())
      return std::ranges::any_of(node.regions, [&](RegionId inner) { return has_unit_level_code(graph, inner); });

    return !is_pure(node) || node.op == Op::unit_index || node.op == Op::assembly;
  });
}

/// The units of a cube, which must be a power of two.
inline u32 launched_units(const TileGraph& graph) {
  const auto units = static_cast<u32>(detail::volume(graph.function.signature.geometry.units));
  if (std::has_single_bit(units) || graph.tile_ops.empty()) return units;
  refuse<LaunchError>(graph.function, *graph.tile_ops.front(),
                      {"tiles cannot be spread over a cube of ", units, " units, which is not a power of two. Launch ",
                       std::bit_floor(units), " or ", std::bit_ceil(units)});
}

}  // namespace cube::ir::tiles
