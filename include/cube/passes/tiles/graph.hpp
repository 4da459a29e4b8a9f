// Finds which values of a function in SSA form are tiles, their shapes and their uses.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/uniformity.hpp>
#include <cube/passes/tiles/bits.hpp>
#include <cube/support/function_ref.hpp>
#include <vector>

namespace cube::ir::tiles {

/// The operands of a tile_load and a tile_store.
namespace window_operand {
inline constexpr u32 buffer = 0, has_matrix = 1, fill = 2, tile = 2, corner = 3;
}

/// Calls `visit` with the node, and with every node in its regions.
inline void for_each_nested(const Function& function, const Node& node, detail::FunctionRef<void(const Node&)> visit) {
  visit(node);
  for (const RegionId region : node.regions) {
    for (const NodeId id : function.region(region).nodes) for_each_nested(function, function.node(id), visit);
  }
}

/// Whether `node` lies in one of the regions of `owner`, at any depth.
inline bool is_inside(const Function& function, const Node& node, const Node& owner) {
  for (RegionId region = node.parent; region != no_id && region != Function::body;) {
    if (function.region(region).owner == owner.id) return true;
    region = function.owner(region).parent;
  }
  return false;
}

inline IdSet used_values(const Function& function) {
  IdSet used(function.value_count());
  for (const Node& node : function.nodes()) {
    for (const Value operand : node.operands) used.insert(operand.id);
  }
  return used;
}

template <class Exception = TraceError>
[[noreturn]] void refuse(const Function& function, const Node& node, detail::TextParts why) {
  detail::fail<Exception>({detail::message_prefix(function.signature.name, node.location), detail::text(why)});
}

/// The nodes of the function must be numbered in program order, as they are after any pass.
class TileGraph {
 public:
  explicit TileGraph(const Function& function)
      : function(function),
        effects(find_effects(function)),
        roots(find_roots(function)),
        uniformity_(function),
        tiles_(function.value_count()),
        has_tiles_(function.node_count()) {
    visit(Function::body);
    std::ranges::sort(all_tiles, {}, &Value::id);
  }

  bool is_tile(Value value) const { return tiles_[value.id].exists; }
  Bits shape(Value tile) const { return tiles_[tile.id].shape; }
  Scalar scalar(Value tile) const { return function.type(tile).scalar; }
  /// A tile that is computed from positions and scalars alone. It is never stored, since each use can compute it.
  bool is_generated(Value tile) const { return tiles_[tile.id].depth < max_generated_depth; }
  /// The tile ops, jumps and loops that take the tile, once for each time that they do.
  const std::vector<const Node*>& users(Value tile) const { return tiles_[tile.id].users; }
  /// Whether the node is a tile op, holds one, or passes a tile on.
  bool has_tiles(const Node& node) const { return has_tiles_.contains(node.id); }

  /// The tiles that a node takes, directly or in its function of elements.
  std::vector<Value> operands(const Node& node) const {
    std::vector<Value> list;
    for (const Value operand : node.operands) {
      if (is_tile(operand)) list.push_back(operand);
    }
    if (!is_tile_op(node.op) || node.regions.empty()) return list;
    for (const NodeId id : function.region(node.regions[0]).nodes) {
      if (function.node(id).op == Op::tile_element) list.push_back(function.node(id).operands[0]);
    }
    return list;
  }

  /// The tile that a tile_reduce or a tile_scan takes.
  Value combined_tile(const Node& node) const {
    const std::vector<Value> taken = operands(node);
    if (taken.empty())
      refuse(function, node,
             {"the function of this reduction or scan uses neither of its operands. Return a value that is computed "
              "from them"});
    return taken[0];
  }

  /// A tile as the transposition, or not, of one that is no transposition itself.
  struct View {
    Value source;
    bool is_transposed = false;

    /// Converts between the positions of the two, in either direction.
    Bits oriented(Bits bits) const { return is_transposed ? transposed(bits) : bits; }
  };

  View view(Value tile) const {
    View found{tile};
    while (function.definition(found.source).op == Op::tile_transpose)
      found = {function.definition(found.source).operands[0], !found.is_transposed};
    return found;
  }

  /// The users of a tile, with those of each transposition in its place.
  std::vector<const Node*> readers(Value tile) const {
    std::vector<const Node*> list;
    for (const Node* const user : users(tile)) {
      if (user->op == Op::tile_transpose) {
        detail::append_range(list, readers(user->result()));
      } else {
        list.push_back(user);
      }
    }
    return list;
  }

  /// Whether `reader` multiplies the tile or its transposition, and does not merely add to it.
  bool multiplies(const Node& reader, Value tile) const {
    return reader.op == Op::tile_dot && view(reader.operands[2]).source != tile;
  }

  /// The node of `region` that is `node` or holds it. There is none if `node` lies elsewhere.
  const Node* statement_in(RegionId region, const Node& node) const {
    const Node* statement = &node;
    while (statement->parent != region) {
      if (statement->parent == Function::body) return nullptr;
      statement = &function.owner(statement->parent);
    }
    return statement;
  }

  /// The first and the last statement of a region that read a tile.
  struct Lifetime {
    NodeId first = no_id, last = 0;

    bool operator==(const Lifetime&) const = default;
  };

  Lifetime lifetime(Value tile, RegionId region) const {
    Lifetime found;
    for (const Node* const reader : readers(tile)) {
      if (const Node* const statement = statement_in(region, *reader))
        found = {std::min(found.first, statement->id), std::max(found.last, statement->id)};
    }
    return found;
  }

  /// Whether a node is a tile op, or part of one's function of elements.
  bool is_in_tile_op(const Node& node) const {
    return is_tile_op(node.op) || (node.parent != Function::body && is_in_tile_op(function.owner(node.parent)));
  }

  /// The innermost loop around a node, or null.
  const Node* loop_around(const Node& node) const {
    for (const Node* inner = &node; inner->parent != Function::body;) {
      inner = &function.owner(inner->parent);
      if (is_loop(inner->op)) return inner;
    }
    return nullptr;
  }

  /// Whether the node, or one in it, leaves the node's region early.
  bool may_leave(const Node& node) const {
    bool exits = false;
    for_each_nested(function, node, [&](const Node& inner) { exits |= inner.op == Op::exit; });
    return exits || (effects[node.id] & effect::jumps) != 0;
  }

  /// Whether the node, with all that it holds, can neither fail nor have an effect, whatever its operands are.
  bool can_speculate(const Node& node) const {
    bool is_safe = true;
    for_each_nested(function, node, [&](const Node& inner) {
      is_safe &= effect::own(inner) == 0 && !is_loop(inner.op) && !is_guard(inner.op);
    });
    return is_safe;
  }

  /// Whether every element of the tile is known to have no bit set.
  bool is_zero(Value tile) const {
    const Node& map = function.definition(tile);
    return map.op == Op::tile_map && is_generated(tile) &&
           function.is_constant(function.terminator(map.regions[0]).operands[0], 0);
  }

  /// For a scalar integer, and a power of two.
  bool is_multiple(Value index, u32 factor) const {
    return factor == 1 || (uniformity_.is_uniform(index) && uniformity_.trailing_zeros(index) >= log2(factor));
  }

  const Node& root_of(Value pointer) const { return function.node(roots[pointer.id]); }

  const Function& function;
  const std::vector<u8> effects;
  const std::vector<NodeId> roots;
  const IdSet used = used_values(function);
  std::vector<Value> all_tiles;
  std::vector<const Node*> tile_ops;  ///< in program order, without the tile_elements

 private:
  /// Computing a generated tile recurses this deep at most.
  static constexpr u32 max_generated_depth = 32;

  struct Tile {
    bool exists = false;
    u32 depth = max_generated_depth;  ///< of its expression, if it is generated
    Bits shape = 0;
    std::vector<const Node*> users = {};
  };

  bool visit(RegionId region) {
    bool has_any = false;
    for (const NodeId id : function.region(region).nodes) {
      const Node& node = function.node(id);
      const std::vector<Value> taken = operands(node);
      for (const Value tile : taken) tiles_[tile.id].users.push_back(&node);
      bool has_some = !taken.empty() || is_tile_op(node.op);
      if (is_tile_op(node.op)) {
        add_tile_op(node, taken);
      } else {
        pass_on(node);
        for (const RegionId inner : node.regions) has_some |= visit(inner);
      }
      if (has_some) has_tiles_.insert(id);
      has_any |= has_some;
    }
    return has_any;
  }

  void add_tile_op(const Node& node, Span<Value> taken) {
    tile_ops.push_back(&node);
    if (node.results.size() == 0 || node.op == Op::tile_scalar) return;
    define(node.result(), shape_of(node));
    const bool only_computes = node.op == Op::tile_index || node.op == Op::tile_transpose ||
                               (node.op == Op::tile_map && effects[node.id] == 0);
    u32 depth = only_computes ? 0 : max_generated_depth;
    for (const Value tile : taken) depth = std::max(depth, tiles_[tile.id].depth + (node.op != Op::tile_transpose));
    tiles_[node.result().id].depth = std::min(depth, max_generated_depth);
  }

  /// What a loop carries, or a branch yields, is a tile if what it is given is one.
  void pass_on(const Node& node) {
    if (!is_loop(node.op) && node.op != Op::yield) return;
    const Node& owner = is_loop(node.op) ? node : function.owner(node.parent);
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const Value given = node.operands[bound_count(node.op) + i];
      if (!is_tile(given)) continue;
      define(owner.results[i], shape(given));
      if (is_loop(node.op)) define(carried_arguments(function, node)[i], shape(given));
    }
  }

  void define(Value tile, Bits shape) {
    if (!std::exchange(tiles_[tile.id].exists, true)) all_tiles.push_back(tile);
    tiles_[tile.id].shape = shape;
  }

  const Uniformity uniformity_;
  std::vector<Tile> tiles_;  // by value
  IdSet has_tiles_;
};

}  // namespace cube::ir::tiles
