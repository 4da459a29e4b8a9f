// What the lowerings for a GPU and for the cpu share: they copy unit-level code, inline the functions of elements, and
// turn what branches and loops pass on into variables.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/tiles/code.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <vector>

namespace cube::ir::tiles {

class Lowering : public Rewriter {
 public:
  /// The result has cubes of `units` units.
  Lowering(const TileGraph& graph, Dim3 units)
      : Rewriter(graph.function), graph(graph), variables_(graph.function.value_count()) {
    result.signature.lower_tiles = nullptr;
    result.signature.geometry.units = units;
  }

  using Rewriter::builder;
  using Rewriter::map;
  using Rewriter::mapped;
  using Rewriter::source;

  /// Inlines the function of a tile_map, a tile_reduce or a tile_scan once, and returns its result if it has one.
  /// `element` is called with each tile_element.
  Value apply(const Node& owner, FunctionRef<Value(const Node&)> element) {
    const AtLine line(builder, owner);
    for (const NodeId id : source.region(owner.regions[0]).nodes) {
      if (const Node& node = source.node(id); node.op == Op::tile_element) map(node.result(), element(node));
    }
    const std::vector<Value> yielded = copy_arm(owner.regions[0]);
    return yielded.empty() ? Value{} : yielded[0];
  }

  /// For a tile_reduce or a tile_scan.
  Value combine(const Node& owner, Value first, Value second) {
    return apply(owner, [&](const Node& element) { return element.get<TileAttributes>().is_second ? second : first; });
  }

  /// The operands of a tile_load or a tile_store, with no value in the place of a tile.
  std::vector<Value> scalar_operands(const Node& access) {
    std::vector<Value> operands;
    for (const Value operand : access.operands) operands.push_back(graph.is_tile(operand) ? Value{} : mapped(operand));
    return operands;
  }

  /// Copies a node that has no tiles, with whatever its operands are mapped to now.
  void copy_plain(const Node& node) {
    const AtLine line(builder, node);
    const bool was_copying = std::exchange(is_copying_, true);
    rewrite_structure(node);
    is_copying_ = was_copying;
  }

  const TileGraph& graph;
  const Code code{builder};

 protected:
  /// Lowers an op on tiles.
  virtual void lower(const Node& tile_op) = 0;
  /// Lowers a node of a region that has tile code. An override surrounds this with what it needs.
  virtual void lower_statement(const Node& node) {
    if (is_tile_op(node.op)) return lower(node);
    if (graph.has_tiles(node)) return rewrite_structure(node);
    copy_plain(node);
  }
  /// Lowers a region of a branch or a loop that has tile code, once its arguments have been read.
  virtual void lower_region(RegionId region) { rewrite_region(region); }

  // A variable is named by the result of the branch or loop that it belongs to.
  struct Assignment {
    Value variable, tile;
  };
  virtual void declare(Value variable) = 0;
  /// The assignments happen at once, so a tile may be the old value of one of the variables.
  virtual void assign(Span<Assignment> assignments) = 0;
  /// Makes `tile` stand for what the variable holds now.
  virtual void read(Value variable, Value tile) = 0;

 private:
  void rewrite(const Node& node) final {
    if (node.op == Op::tile_element) return;
    is_copying_ ? rewrite_structure(node) : lower_statement(node);
  }

  std::vector<Value> copy_arm(RegionId arm) {
    const bool was_copying = std::exchange(is_copying_, true);
    std::vector<Value> yielded = inline_arm(arm);
    is_copying_ = was_copying;
    return yielded;
  }

  /// The steps that finish a trace expect the results of a `select`, but variables for all that a loop carries.
  bool uses_variables(const Node& owner) const { return is_loop(owner.op) || graph.has_tiles(owner); }

  void rewrite_structure(const Node& node) {
    if (!node.regions.empty() && uses_variables(node)) return rewrite_owner(node);
    if (!is_jump(node.op) || !uses_variables(source.jump_target(node))) return keep(node);
    assign_results(source.jump_target(node), node.operands);
    builder.add(node.op, {});
  }

  void rewrite_owner(const Node& node) {
    for (const Value each : node.results) {
      if (graph.is_tile(each)) {
        declare(each);
      } else {
        variables_[each.id] = code.variable(source.type(each));
      }
    }
    const Span<Value> operands = node.operands;
    const std::size_t fixed = info(node.op).fixed_operands();
    if (is_loop(node.op)) assign_results(node, operands.subspan(fixed));
    std::vector<Value> own;
    for (const Value operand : operands.first(fixed)) own.push_back(mapped(operand));
    Node& replacement = builder.add(node.op, own, node.attributes);
    for (const RegionId region : node.regions) {
      builder.inside(add_region_like(replacement, region), [&] {
        if (node.op == Op::for_) map(counter_of(source, node), counter_of(result, replacement));
        if (is_loop(node.op)) read_results(node, carried_arguments(source, node));
        is_copying_ ? rewrite_region(region) : lower_region(region);
      });
    }
    read_results(node, node.results);
  }

  void assign_results(const Node& owner, Span<Value> values) {
    std::vector<Assignment> tiles;
    for (u32 i = 0; i < values.size(); ++i) {
      if (graph.is_tile(values[i])) {
        tiles.push_back({owner.results[i], values[i]});
      } else {
        store(variables_[owner.results[i].id], mapped(values[i]));
      }
    }
    if (!tiles.empty()) assign(tiles);
  }

  void read_results(const Node& owner, Values values) {
    for (u32 i = 0; i < values.size(); ++i) {
      if (graph.is_tile(values[i])) {
        read(owner.results[i], values[i]);
      } else {
        map(values[i], load(variables_[owner.results[i].id]));
      }
    }
  }

  bool is_copying_ = false;       // The nodes are unit-level code, or a function of elements.
  std::vector<Value> variables_;  // by scalar result of a branch or a loop
};

}  // namespace cube::ir::tiles
