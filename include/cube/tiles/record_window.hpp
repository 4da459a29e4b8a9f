// Records the accesses to a window: the part of a tensor that a tile covers, which may reach past the tensor's edges.
#pragma once

#include <cube/lang/atomics.hpp>
#include <cube/lang/record/axes.hpp>
#include <cube/lang/record/plane.hpp>
#include <cube/tiles/record.hpp>
#include <vector>

namespace cube::detail::record {

class Window {
 public:
  /// In a tensor of rank 1, the tile may be a row or a column.
  Window(const SliceState& container, const Axes& axes, proxy::Corner corner, TileShape shape)
      : container_(container), axes_(axes), is_column_(axes.rank() == 1 && shape.rows != 1) {
    if (axes.rank() == 0 || corner.size() != axes.rank()) {
      trace_.fail({"a tensor of rank ", axes.rank(), " was given a corner of ", corner.size(),
                   " coordinates. A window needs a rank of 1 or more, and one coordinate for each axis"});
    }
    if (is_column_ && shape.columns != 1) {
      trace_.fail({"a tile of ", shape.to_text(),
                   " does not fit a tensor of rank 1. Use one row or one column, or pass a view of rank 2"});
    }
    shape_ = is_column_ ? TileShape{1, shape.rows} : shape;
    for (const proxy::Index& index : corner) corner_.push_back(index.value);
  }

  TileValue load(ir::Value fill) const {
    const TileValue loaded = is_in_parameter() ? access_whole(Op::tile_load, fill) : load_elements(fill);
    return is_column_ ? transposed(loaded) : loaded;
  }

  void store(const TileValue& tile) const {
    if (!is_in_parameter()) return update(tile, [](const LValue& element, ir::Value x) { element.write(x); });
    access_whole(Op::tile_store, (is_column_ ? transposed(tile) : tile).value);
    trace_.note_write();
  }

  /// Calls `write` with each element of the tensor that the window covers, and the tile's element for it.
  void update(const TileValue& given, FunctionRef<void(const LValue&, ir::Value)> write) const {
    const TileValue tile = is_column_ ? transposed(given) : given;
    for_each_position({}, [&](ir::Value is_inside, Span<ir::Value> coordinates) {
      const ir::Value x = element_of(tile);
      const auto body = [&] { write(axes_.at(container_, coordinates), x); };
      const Branches branch(is_inside, Body<void>(body));
      return ir::Value{};
    });
  }

 private:
  /// A launch knows the layout of a parameter. Any other tensor, and a reversed one, is accessed element by element.
  bool is_in_parameter() const {
    return !axes_.reversed().any() &&
           trace_.function().definition(axes_.stride(u32_constant(axes_.rank() - 1))).op == Op::stride;
  }

  TileValue access_whole(Op op, ir::Value operand) const {
    // The coordinates before the last two pick a matrix, and are checked like any other index.
    ir::Value has_matrix = trace_.constant(ir::boolean, 1);
    for (u32 axis = 0; axis + 2 < axes_.rank(); ++axis) {
      const ir::Value extent = axes_.shape(u32_constant(axis));
      const u32 subject = trace_.intern(text({"axis ", axis, " of ", trace_.function().texts[container_.subject]}));
      has_matrix = guard(trace_.value(Op::bit_and, {has_matrix, trace_.in_range(corner_[axis], extent)}), corner_[axis],
                         extent, subject, Check::on);
    }
    std::vector<ir::Value> operands{trace_.function().definition(resolve(container_.slice)).operands[0], has_matrix,
                                    operand};
    append_range(operands, corner_);
    const ir::TileAttributes attributes{.rows = shape_.rows, .columns = shape_.columns, .cache = container_.cache};
    const ir::Node& node = add_tile_op(op, operands, attributes, {trace_.type(operand)});
    return {op == Op::tile_load ? node.result() : ir::Value{}, shape_};
  }

  TileValue load_elements(ir::Value fill) const {
    return for_each_position({trace_.type(fill)}, [&](ir::Value is_inside, Span<ir::Value> coordinates) {
      return either(
          is_inside, trace_.type(fill), [&] { return axes_.at(container_, coordinates).read(); }, [&] { return fill; });
    });
  }

  TileValue for_each_position(Span<ir::Type> results, FunctionRef<ir::Value(ir::Value, Span<ir::Value>)> visit) const {
    const TileValue indices[] = {index_tile(shape_.columns, 1), index_tile(shape_.rows, 0)};
    return per_element(Op::tile_map, shape_.attributes(), results, [&] {
      std::vector<ir::Value> at = corner_;
      ir::Value is_inside = trace_.constant(ir::boolean, 1);
      for (std::size_t k = 0; k < std::min(std::size(indices), at.size()); ++k) {
        const std::size_t axis = at.size() - 1 - k;
        at[axis] = moved(at[axis], element_of(indices[k]));
        is_inside = trace_.value(Op::bit_and, {is_inside, is_in_range(at, axis)});
      }
      // A matrix that is masked lies outside the tensor too, and so gives the fill.
      for (std::size_t axis = 0; axis + 2 < at.size() && trace_.signature().options.bounds == Bounds::mask; ++axis)
        is_inside = trace_.value(Op::bit_and, {is_inside, is_in_range(at, axis)});
      return visit(is_inside, at);
    });
  }

  /// A u32 or a usize that has gone below zero wraps back.
  ir::Value moved(ir::Value corner, ir::Value offset) const {
    const Scalar type = trace_.type(corner).scalar;
    if (is_signed(type) || bytes_of(type) < 4) corner = trace_.cast(corner, Scalar::i64);
    return trace_.value(Op::add, {corner, trace_.cast(offset, trace_.type(corner).scalar)});
  }

  ir::Value is_in_range(Span<ir::Value> at, std::size_t axis) const {
    return trace_.in_range(at[axis], axes_.shape(u32_constant(axis)));
  }

  Trace& trace_ = Trace::current();
  const SliceState& container_;
  const Axes& axes_;
  bool is_column_;
  TileShape shape_;  // along the tensor's last two axes
  std::vector<ir::Value> corner_;
};

}  // namespace cube::detail::record
