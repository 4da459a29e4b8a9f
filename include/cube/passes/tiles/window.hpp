// The addresses and the edges of a window: the part of a tensor that a tile_load or a tile_store covers.
#pragma once

#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/passes/tiles/code.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <vector>

namespace cube::ir::tiles {

/// The elements in 16 bytes.
inline u32 chunk_of(const Parameter& tensor) { return detail::max_access_bytes / bytes_of(tensor.type.scalar); }
/// The axis along which neighbours are taken to be closest in memory.
inline u32 inner_axis_of(const Parameter& tensor) { return tensor.rank - 1 - tensor.layout.is_transposed; }
inline bool is_contiguous(const Parameter& tensor) {
  return tensor.is_last_stride_one || tensor.layout.is_transposed != 0;
}

inline Int read_axis(const Code& code, Op op, u32 parameter, u32 axis) {
  return code.integer(code.builder.value(op, code.builder.index_type(), {}, ArgumentAttributes{parameter, axis}));
}

/// An axis of one element may have a stride that is not aligned. Rounding it keeps aligned the address of a cp.async
/// that lies outside the tensor, and so reads nothing.
inline Int stride_of(const Code& code, u32 parameter, u32 axis, bool is_aligned) {
  const Parameter& tensor = code.builder.function().signature.parameters[parameter];
  if (axis == inner_axis_of(tensor) && is_contiguous(tensor)) return code.word(1).to(Scalar::u64);
  const Int given = read_axis(code, Op::stride, parameter, axis);
  return is_aligned ? given.with(Op::div, chunk_of(tensor)) * chunk_of(tensor) : given;
}

/// What is known of a window before the launch.
struct WindowLayout {
  WindowLayout(const TileGraph& graph, const Node& access)
      : parameter(graph.root_of(access.operands[window_operand::buffer]).get<ArgumentAttributes>().parameter),
        tensor(graph.function.signature.parameters[parameter]),
        shape(shape_of(access)),
        inner(tensor.layout.is_transposed != 0 ? row_bits : column_bits),
        chunk(chunk_of(tensor)),
        is_aligned(tensor.layout.alignment != Alignment::none &&
                   graph.is_multiple(access.operands[window_operand::corner + tensor_axis(inner)], chunk)) {}

  u32 tensor_axis(Bits axis) const { return tensor.rank - (axis == row_bits ? 2 : 1); }
  /// The bits that one access may cover.
  Bits vector_bits() const { return is_aligned ? lowest_bits(shape & inner, log2(chunk)) : 0; }

  u32 parameter;
  Parameter tensor;
  Bits shape;
  Bits inner;       ///< the axis along which neighbours are closest in memory
  u32 chunk;        ///< the elements in 16 bytes
  bool is_aligned;  ///< Each chunk along the inner axis begins at a multiple of 16 bytes.
};

/// Coordinates within a tile, as u32s.
struct Point {
  Int row, column;

  Int along(Bits axis) const { return axis == row_bits ? row : column; }
  Point moved(Bits by) const { return {row + coordinate(by, row_bits), column + coordinate(by, column_bits)}; }
};

class Window {
 public:
  /// `operands` are those of the access, in the function that is being built.
  Window(const Code& code, const WindowLayout& layout, Span<Value> operands)
      : layout(layout),
        code_(code),
        buffer_(operands[window_operand::buffer]),
        has_matrix_(code.integer(operands[window_operand::has_matrix])),
        first_offset_(code.word(0).to(Scalar::u64)) {
    for (u32 axis = 0; axis < layout.tensor.rank; ++axis) {
      corner_.push_back(code.integer(operands[window_operand::corner + axis]));
      first_offset_ = first_offset_ + corner_[axis].to(Scalar::u64) * stride(axis);
    }
    columns_ = clip(column_bits);
    rows_ = layout.tensor.rank > 1
                ? clip(row_bits)
                : Run{code.word(0), has_matrix_.select(code.word(1), code.word(0)), first_offset_.like(0)};
  }

  /// Whether the tensor has the element at a position relative to `origin`.
  Int contains(Point origin, Bits relative = 0) const {
    return rows_.contains(origin.row, coordinate(relative, row_bits))
        .and_also(columns_.contains(origin.column, coordinate(relative, column_bits)));
  }
  /// Whether the tensor has all of the window.
  Int is_inside() const {
    return rows_.count.equals(extent(layout.shape, row_bits))
        .and_also(columns_.count.equals(extent(layout.shape, column_bits)));
  }
  /// How many elements from `at` on, along the inner axis, lie in the tensor. `at` must do so itself.
  Int room_at(Point at) const {
    const Run& run = layout.inner == row_bits ? rows_ : columns_;
    return run.first + run.count - at.along(layout.inner);
  }

  /// In elements, from the start of the buffer.
  Int offset_of(Point at) const {
    return first_offset_ + at.row.to(Scalar::u64) * rows_.stride + at.column.to(Scalar::u64) * columns_.stride;
  }
  /// Points to `width` elements, at a position relative to the one whose offset is given.
  Value pointer(Int offset, Bits relative = 0, u32 width = 1) const {
    offset =
        offset + rows_.stride * coordinate(relative, row_bits) + columns_.stride * coordinate(relative, column_bits);
    return code_.offset(buffer_, offset, Type::of(layout.tensor.type.scalar, width));
  }

  /// The coordinates of a position for a tensor map, which are i32s. One that is clamped stays outside the tensor.
  std::vector<Value> map_coordinates(Bits at) const {
    std::vector<Value> coordinates;
    for (u32 axis = 0; axis < corner_.size(); ++axis) {
      Int given = corner_[axis].to(is_signed(corner_[axis].scalar()) ? Scalar::i64 : Scalar::u64);
      if (is_signed(given.scalar())) given = given.with(Op::max, 0 - u64{max_tile_corner});
      Int clamped = given.with(Op::min, max_tile_corner).to(Scalar::i32);
      if (axis == 0) clamped = has_matrix_.select(clamped, clamped.like(max_tile_corner));
      for (const Bits own : {row_bits, column_bits}) {
        if (axis == layout.tensor_axis(own)) clamped = clamped + coordinate(at, own);
      }
      coordinates.push_back(clamped);
    }
    return coordinates;
  }

  Value buffer() const { return buffer_; }

  const WindowLayout layout;

 private:
  /// The rows or the columns of the tile that lie in the tensor.
  struct Run {
    Int first, count, stride;

    /// Where it can, it compares the offset itself, so that all of a unit's offsets share the subtraction.
    Int contains(Int origin, u32 offset) const {
      if (!first.is(0)) return origin - first + offset < count;
      const Int left = (count - origin).to(Scalar::i32);
      return left.like(offset) < left;
    }
  };

  Int stride(u32 axis) const { return stride_of(code_, layout.parameter, axis, layout.is_aligned); }

  Run clip(Bits axis) const {
    const u32 own = layout.tensor_axis(axis), length = extent(layout.shape, axis);
    // A matrix that does not exist has no rows.
    const Int given = read_axis(code_, Op::shape, layout.parameter, own),
              size = axis == row_bits ? has_matrix_.select(given, given.like(0)) : given;
    if (!is_signed(corner_[own].scalar())) {
      const Int left = size.with(Op::saturating_sub, corner_[own].to(Scalar::u64));
      return {code_.word(0), left.with(Op::min, length).to(Scalar::u32), stride(own)};
    }
    // Further below zero than the tile is long, the corner's exact value makes no difference.
    const Int corner = corner_[own].to(Scalar::i64).with(Op::max, 0 - u64{length});
    const auto clamp = [&](Int x) { return x.with(Op::max, 0).with(Op::min, length).to(Scalar::u32); };
    const Int first = clamp(corner.like(0) - corner);
    return {first, clamp(size.to(Scalar::i64) - corner) - first, stride(own)};
  }

  const Code& code_;
  Value buffer_;
  Int has_matrix_, first_offset_;
  std::vector<Int> corner_;
  Run rows_, columns_;
};

}  // namespace cube::ir::tiles
