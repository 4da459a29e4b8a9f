// The state that all parts of the lowering for the cpu share: tiles in memory, and loops over them.
#pragma once

#include <cube/passes/tiles/arena.hpp>
#include <cube/passes/tiles/lowering.hpp>
#include <cube/passes/tiles/window.hpp>

namespace cube::ir::tiles::cpu {

/// A tile in the arena.
struct Buffer {
  Scalar type;  ///< For an operand of dots, it is that of their sums.
  Bits shape;
  ByteRange range;
  u32 row_bytes, column_bytes;  ///< from one row to the next, and from one column to the next

  Buffer transposed() const { return {type, tiles::transposed(shape), range, column_bytes, row_bytes}; }
  bool is_row_major() const { return column_bytes == bytes_of(type); }
  bool operator==(const Buffer&) const = default;
};

/// The units of a cube form *workers*, whose units are the lanes of a vector. Without unit-level code, a cube is just
/// one worker, and its barriers cost nothing.
struct Context {
  Context(Lowering& lowering, u32 units)
      : lowering(lowering),
        lanes(std::min(units, graph.function.plane_dim())),
        workers(units / lanes),
        lane(workers == 1 ? code.unit_position() : code.unit_position() & (lanes - 1)),
        worker(workers == 1 ? code.word(0) : code.unit_position().with(Op::shr, log2(lanes))) {}

  /// It is in use until the statement `last` has been lowered.
  ByteRange allocate(u64 bytes, NodeId last) { return arena.allocate(bytes, cache_line_bytes, last); }

  Buffer allocate(Scalar type, Bits shape, Bits inner, NodeId last) {
    // The padding keeps long rows from competing for the same sets of the cache.
    const u32 bytes = bytes_of(type), length = extent(shape, inner) * bytes;
    const u32 pitch = length + (length >= 4 * cache_line_bytes ? cache_line_bytes : 0);
    const ByteRange range = allocate(u64{pitch} * extent(shape, ~inner), last);
    return inner == column_bits ? Buffer{type, shape, range, pitch, bytes} : Buffer{type, shape, range, bytes, pitch};
  }

  /// `at` is within the buffer, and `relative` is added to it.
  Value pointer(const Buffer& buffer, Point at, Bits relative = 0) const {
    const u64 constant =
        coordinate(relative, row_bits) * buffer.row_bytes + coordinate(relative, column_bits) * buffer.column_bytes;
    return arena.pointer(at.row * buffer.row_bytes + at.column * buffer.column_bytes, buffer.range.begin + constant,
                         Type::of(buffer.type));
  }

  /// The axis along which the lanes go: that of the rows only if the columns are too few to fill a vector.
  Bits inner_axis(Bits shape) const {
    return extent(shape, column_bits) < std::min(lanes, extent(shape, row_bits)) ? row_bits : column_bits;
  }

  /// Visits the indices below `count`, one vector at a time.
  void for_each_vector(u32 count, FunctionRef<void(Int)> body) const {
    visit_vectors(worker * lanes, count, workers * lanes, body);
  }

  /// The same in just one worker.
  void for_each_own_vector(u32 count, FunctionRef<void(Int)> body) const {
    visit_vectors(code.word(0), count, lanes, body);
  }

  void for_each_position(Bits shape, Bits inner, FunctionRef<void(Point)> body) const {
    const auto visit = [&](Int outer, Int i) { body(inner == column_bits ? Point{outer, i} : Point{i, outer}); };
    if ((shape & ~inner) == 0) return for_each_vector(extent(shape, inner), [&](Int i) { visit(code.word(0), i); });
    code.for_(worker, extent(shape, ~inner), workers,
              [&](Int outer) { for_each_own_vector(extent(shape, inner), [&](Int i) { visit(outer, i); }); });
  }

  void barrier() const { builder.add(Op::sync_cube, {}); }

  static constexpr u32 cache_line_bytes = 64;

  Lowering& lowering;
  const TileGraph& graph = lowering.graph;
  const Code& code = lowering.code;
  Builder& builder = lowering.builder;
  const u32 lanes, workers;
  const Int lane, worker;
  Arena arena{code};

 private:
  void visit_vectors(Int begin, u32 count, u32 step, FunctionRef<void(Int)> body) const {
    code.for_(begin, count, step, [&](Int first) {
      code.if_(count < lanes ? lane < count : code.truth(true), [&] { body(first + lane); });
    });
  }
};

}  // namespace cube::ir::tiles::cpu
