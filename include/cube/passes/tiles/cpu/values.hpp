// Decides which tiles get a buffer and for how long, and computes the elements of the others where they are used.
#pragma once

#include <cube/passes/tiles/cpu/context.hpp>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace cube::ir::tiles::cpu {

class TileValues {
 public:
  explicit TileValues(Context& ctx)
      : ctx_(ctx), buffers_(graph_.function.value_count()), consumers_(graph_.function.value_count()) {
    for (std::size_t k = graph_.tile_ops.size(); k-- > 0;) fuse(*graph_.tile_ops[k]);
  }

  /// Whether a tile is computed in the loop of the op that uses it, and so has no buffer.
  bool is_computed_at_use(Value tile) const { return graph_.is_generated(tile) || consumers_[tile.id].op != nullptr; }

  void define(Value tile, const Buffer& buffer) { buffers_[tile.id] = buffer; }

  /// There is none if the tile is computed at its use.
  std::optional<Buffer> buffer(Value tile) const {
    const TileGraph::View view = graph_.view(tile);
    const std::optional<Buffer>& own = buffers_[view.source.id];
    return own && view.is_transposed ? own->transposed() : own;
  }

  /// The last statement of a region that reads the tile's buffer.
  NodeId last_read(Value tile, RegionId region) const {
    NodeId last = 0;
    for (const Node* reader : graph_.readers(tile)) {
      if (reader->op == Op::tile_map && reader->results.size() == 1 && consumers_[reader->result().id].op != nullptr)
        reader = consumers_[reader->result().id].op;
      if (const Node* const statement = graph_.statement_in(region, *reader)) last = std::max(last, statement->id);
    }
    return last;
  }

  /// A position outside the tile's shape is broadcast from it.
  Value element(Value tile, Point at) const {
    Elements known;
    return element(tile, at, known);
  }

  /// Calls the function of a tile_map for one position.
  Value compute(const Node& map, Point at) const {
    Elements known;
    return compute(map, at, known);
  }

  void copy(Value tile, const Buffer& to) const {
    fill(to, [&](Point at) { return element(tile, at); });
  }

  void fill(const Buffer& to, FunctionRef<Value(Point)> element_at) const {
    const Bits inner = to.is_row_major() ? ctx_.inner_axis(to.shape) : row_bits;
    ctx_.for_each_position(to.shape, inner, [&](Point at) {
      ctx_.code.store(ctx_.pointer(to, at), ctx_.builder.cast(element_at(at), to.type));
    });
    ctx_.barrier();
  }

 private:
  /// The op whose loop computes a tile_map, and how many other maps lie between the two.
  struct Consumer {
    const Node* op = nullptr;
    u32 distance = 0;
  };
  using Elements = std::map<std::tuple<u32, u32, u32>, Value>;  // by the ids of the tile, the row and the column

  /// A map is fused into the one op that reads each of its elements once.
  void fuse(const Node& node) {
    constexpr u32 max_distance = 32;
    if (node.op != Op::tile_map || graph_.effects[node.id] != 0 || graph_.is_generated(node.result())) return;
    const std::vector<const Node*>& users = graph_.users(node.result());
    const Node& user = *users[0];
    const bool reads_once = user.op == Op::tile_store || user.op == Op::tile_reduce || user.op == Op::tile_scan ||
                            (user.op == Op::tile_map && shape_of(user) == shape_of(node)) ||
                            (user.op == Op::tile_dot && users.size() == 1 && user.operands[2] == node.result());
    if (!reads_once || user.parent != node.parent || users.back() != &user) return;
    const Consumer outer =
        user.op == Op::tile_map && user.results.size() == 1 ? consumers_[user.result().id] : Consumer{};
    if (outer.distance < max_distance)
      consumers_[node.result().id] = {outer.op != nullptr ? outer.op : &user, outer.distance + 1};
  }

  Value element(Value tile, Point at, Elements& known) const {
    const TileGraph::View view = graph_.view(tile);
    const Bits shape = graph_.shape(view.source);
    if (view.is_transposed) std::swap(at.row, at.column);
    if ((shape & row_bits) == 0) at.row = ctx_.code.word(0);
    if ((shape & column_bits) == 0) at.column = ctx_.code.word(0);
    Value& value = known[{view.source.id, Value(at.row).id, Value(at.column).id}];
    if (value) return value;
    if (!is_computed_at_use(view.source))
      return value =
                 ctx_.builder.cast(ctx_.code.load(ctx_.pointer(*buffers_[view.source.id], at)), graph_.scalar(tile));
    const Node& node = graph_.function.definition(view.source);
    return value = node.op == Op::tile_index ? at.along(axis_bits(node.get<TileAttributes>().axis))
                                             : compute(node, at, known);
  }

  Value compute(const Node& map, Point at, Elements& known) const {
    return ctx_.lowering.apply(map, [&](const Node& operand) { return element(operand.operands[0], at, known); });
  }

  Context& ctx_;
  const TileGraph& graph_ = ctx_.graph;
  // By value.
  std::vector<std::optional<Buffer>> buffers_;
  std::vector<Consumer> consumers_;
};

}  // namespace cube::ir::tiles::cpu
