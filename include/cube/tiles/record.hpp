// Records the ops on whole tiles, and checks their shapes. passes/tiles/ lowers them once the kernel has been traced.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/lang/tensor_cores/operands.hpp>
#include <cube/runtime/api.hpp>
#include <cube/support/function_ref.hpp>
#include <string>

namespace cube::detail::record {

inline constexpr u32 max_tile_extent = 1 << 16;

struct TileShape {
  u32 rows = 1, columns = 1;

  static TileShape checked(proxy::Extents extents) {
    return {checked_extent(extents.rows, "rows"), checked_extent(extents.columns, "columns")};
  }

  std::string to_text() const { return text({rows, " by ", columns}); }
  ir::TileAttributes attributes() const { return {.rows = rows, .columns = columns}; }
  bool operator==(const TileShape&) const = default;

 private:
  static u32 checked_extent(proxy::Count count, const char* axis) {
    const u32 extent = count.checked(text({"the ", axis, " of a Tile"}), 1, max_tile_extent);
    if (std::has_single_bit(extent)) return extent;
    Trace::current().fail({"a Tile cannot have ", extent, " ", axis, ", which is not a power of two. Give it ",
                           std::bit_ceil(extent), ": load and store leave out what lies past a tensor's edge"});
  }
};

/// A tile as it is at one point of the trace. In the IR it is one value with the type of its elements.
struct TileValue {
  ir::Value value;
  TileShape shape;
};

inline ir::Node& add_tile_op(Op op, Span<ir::Value> operands, ir::TileAttributes attributes, Span<ir::Type> results) {
  Trace& trace = Trace::current();
  trace.function().signature.lower_tiles = api::lower_tiles;
  return trace.add(op, operands, attributes, results);
}

/// The shape to which tiles are broadcast together.
inline TileShape common_shape(Span<TileValue> tiles) {
  TileShape common;
  for (const auto& [value, shape] : tiles) {
    const auto differ = [](u32 a, u32 b) { return a != b && a != 1 && b != 1; };
    if (differ(common.rows, shape.rows) || differ(common.columns, shape.columns)) {
      Trace::current().fail({"a tile of ", common.to_text(), " cannot be combined with one of ", shape.to_text(),
                             ". Along each axis, their extents must be equal, or one of them 1. ",
                             "Give them one shape, or transpose one"});
    }
    common = {std::max(common.rows, shape.rows), std::max(common.columns, shape.columns)};
  }
  return common;
}

/// Records a tile_map, a tile_reduce or a tile_scan. `compute` records its function of single elements, and returns a
/// value of the type in `results`, if there is one.
inline TileValue per_element(Op op, ir::TileAttributes attributes, Span<ir::Type> results,
                             FunctionRef<ir::Value()> compute) {
  Trace& trace = Trace::current();
  ir::Node& node = add_tile_op(op, {}, attributes, results);
  const ir::RegionId region = trace.add_region(node);
  trace.enter(region);
  const ir::Value computed = compute();
  trace.add(Op::yield, {&computed, results.size()});
  trace.leave(region);
  if (results.empty()) trace.note_write();
  return {results.empty() ? ir::Value{} : node.result(), {attributes.rows, attributes.columns}};
}

/// Inside `per_element`, the element of a tile for which the function is called.
inline ir::Value element_of(const TileValue& tile, bool is_second = false) {
  return add_tile_op(Op::tile_element, {tile.value}, {.is_second = is_second}, {Trace::current().type(tile.value)})
      .result();
}

inline TileValue filled_tile(TileShape shape, ir::Value x) {
  return per_element(Op::tile_map, shape.attributes(), {Trace::current().type(x)}, [&] { return x; });
}

inline TileValue index_tile(u32 extent, u8 axis) {
  const TileShape shape = axis == 0 ? TileShape{extent, 1} : TileShape{1, extent};
  const ir::TileAttributes attributes{.rows = shape.rows, .columns = shape.columns, .axis = axis};
  return {add_tile_op(Op::tile_index, {}, attributes, {ir::Type::of(Scalar::u32)}).result(), shape};
}

inline TileValue transposed(const TileValue& tile) {
  const TileShape shape{tile.shape.columns, tile.shape.rows};
  const ir::Type type = Trace::current().type(tile.value);
  return {add_tile_op(Op::tile_transpose, {tile.value}, shape.attributes(), {type}).result(), shape};
}

/// Reduces or scans along an axis.
inline TileValue combine_along(Op op, const TileValue& tile, u8 axis,
                               FunctionRef<ir::Value(ir::Value, ir::Value)> combine) {
  ir::TileAttributes attributes{.rows = tile.shape.rows, .columns = tile.shape.columns, .axis = axis};
  if (op == Op::tile_reduce) (axis == 0 ? attributes.rows : attributes.columns) = 1;
  return per_element(op, attributes, {Trace::current().type(tile.value)}, [&] {
    const ir::Value first = element_of(tile);
    return combine(first, element_of(tile, true));
  });
}

inline ir::Value only_element(const TileValue& tile) {
  return add_tile_op(Op::tile_scalar, {tile.value}, {1, 1}, {Trace::current().type(tile.value)}).result();
}

inline TileValue dot(const TileValue& a, const TileValue& b, const TileValue& accumulator, bool allows_tf32) {
  Trace& trace = Trace::current();
  const TileShape shape{a.shape.rows, b.shape.columns};
  if (a.shape.columns != b.shape.rows) {
    trace.fail({"a tile of ", a.shape.to_text(), " cannot be multiplied by one of ", b.shape.to_text(),
                ". Give them the shapes m by k and k by n, with transpose(b) if b is n by k"});
  }
  if (accumulator.shape != shape) {
    trace.fail({"the product is ", shape.to_text(), ", and its accumulator is ", accumulator.shape.to_text(),
                ". Give both the same shape"});
  }
  const ir::TileAttributes attributes{.rows = shape.rows, .columns = shape.columns, .allows_tf32 = allows_tf32};
  return {add_tile_op(Op::tile_dot, {a.value, b.value, accumulator.value}, attributes, {trace.type(accumulator.value)})
              .result(),
          shape};
}

/// The untyped state of a Tile: a variable whose shape never changes.
class TileVariable {
 public:
  TileVariable(OperandType type, const TileValue& initial)
      : shape_(initial.shape), slot_(variable(type, initial.value)) {}

  TileShape shape() const { return shape_; }
  TileValue read() const { return {slot_.read(), shape_}; }

  void write(const TileValue& tile) const {
    if (tile.shape != shape_) {
      Trace::current().fail({"a tile of ", tile.shape.to_text(), " cannot be assigned to one of ", shape_.to_text(),
                             ". A Tile keeps its shape: declare another, or use ",
                             "broadcast(tile, {rows, columns}) or a reduction such as row_sum(tile)"});
    }
    slot_.write(tile.value);
  }

 private:
  TileShape shape_;
  LValue slot_;
};

}  // namespace cube::detail::record
