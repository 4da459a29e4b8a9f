// Records the address computations of a SharedTile, whose rows are cut into swizzled panels.
#pragma once

#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/lang/record/slices.hpp>
#include <cube/lang/tensor_cores/operands.hpp>
#include <utility>

namespace cube::detail::record {

/// The untyped state of a SharedTile. Rows and columns refer to the stored matrix, before any transposition, except in
/// the arguments of `part` and `at` and in the result of `shape`.
struct SharedTileState {
  static constexpr u32 pattern_rows = 8, max_extent = 1 << 18;

  Handle array;
  Handle start;         ///< the byte offset of the first row in the first panel, which the swizzle does not affect
  Handle column_start;  ///< the byte offset of the first column within that row
  Scalar scalar;
  u32 rows, columns, stages;
  u32 swizzle;  ///< the bytes in a row of a panel: 32, 64 or 128
  u32 panel_bytes, stage_bytes;
  bool is_transposed = false;
  DeclaringRegion declared_in = {};

  static SharedTileState allocate(Scalar scalar, proxy::Extents extents, proxy::Count stage_count, SourceLocation at) {
    Trace& trace = Trace::current(at);
    const u32 step = ir::depth_bytes / bytes_of(scalar);
    const u32 rows = extents.rows.checked("the rows of a SharedTile", pattern_rows, max_extent, pattern_rows);
    const u32 columns =
        extents.columns.checked(text({"the columns of a SharedTile of ", name_of(scalar)}), step, max_extent, step);
    const u32 stages = stage_count.checked("the stages of a SharedTile", 1, max_extent);
    const u32 row_bytes = columns * bytes_of(scalar), swizzle = row_bytes % 128 == 0 ? 128 : 64 - row_bytes % 64;
    const ir::Value array =
        trace.value(Op::shared_array, ir::Type::of(scalar).pointer_in(ir::Space::shared), {},
                    ir::ArrayAttributes{.length = u64{rows} * columns * stages, .alignment = ir::tile_alignment});
    const Handle zero = to_handle(u32_constant(0));
    return {to_handle(array), zero, zero, scalar, rows, columns, stages, swizzle, rows * swizzle, rows * row_bytes};
  }

  ir::Position stored(ir::Position given) const {
    return is_transposed ? ir::Position{given.column, given.row} : given;
  }
  ir::Position shape() const { return stored({rows, columns}); }
  std::string shape_text() const { return text({shape().row, " by ", shape().column}); }
  bool has_whole_panels() const { return columns * bytes_of(scalar) % swizzle == 0; }

  SharedTileState stage(ir::Value index) const {
    SharedTileState selected = *this;
    selected.start = to_handle(recorded(Word(start) + checked_index(index, stages, "stage") * stage_bytes));
    selected.stages = 1;
    return selected;
  }

  SharedTileState part(proxy::Extents extents, ir::Value i, ir::Value j) const {
    const ir::Position size = stored({extents.rows.checked("the rows of a part", 1, shape().row),
                                      extents.columns.checked("the columns of a part", 1, shape().column)});
    const u32 bytes = size.column * bytes_of(scalar);
    if (rows % size.row != 0 || columns % size.column != 0 || size.row % pattern_rows != 0 ||
        bytes % max_access_bytes != 0 || (bytes % swizzle != 0 && swizzle % bytes != 0)) {
      Trace::current().fail({"a tile of ", shape_text(), " cannot be cut into parts of ", stored(size).row, " by ",
                             stored(size).column, ". They must divide it. As it is stored, they must have a multiple ",
                             "of 8 rows, of 16 bytes or more each, that divide or fill its panels of ", swizzle,
                             " bytes"});
    }
    const ir::Position parts = stored({rows / size.row, columns / size.column});
    const Word first = checked_index(i, parts.row, "row of parts"),
               second = checked_index(j, parts.column, "column of parts");
    const auto column_offset = evaluated(Word(column_start) + (is_transposed ? first : second) * bytes);
    SharedTileState made = *this;
    made.start = to_handle(recorded(Word(start) + column_offset / swizzle * panel_bytes +
                                    (is_transposed ? second : first) * (size.row * swizzle)));
    made.column_start = bytes % swizzle == 0 ? column_start : to_handle(recorded(column_offset % swizzle));
    made.rows = size.row;
    made.columns = size.column;
    return made;
  }

  /// Points to `width` elements at `{row, column} + fixed`. The terms are arranged so that `fixed` becomes the
  /// immediate offset of an instruction.
  ir::Value pointer(const Word& row, const Word& column, ir::Position fixed, u32 width) const {
    const u32 bytes = bytes_of(scalar), fixed_byte = fixed.column * bytes;
    const Word row_offset = evaluated((row + fixed.row % pattern_rows) * swizzle);
    const Word column_offset = evaluated(Word(column_start) + column * bytes + fixed_byte % swizzle);
    const Word swizzled = evaluated(column_offset / swizzle * panel_bytes + row_offset +
                                    (column_offset % swizzle ^ (row_offset >> 3 & (swizzle - 16))));
    return at_byte(evaluated(swizzled + Word(start)), width,
                   fixed_byte / swizzle * panel_bytes + fixed.row / pattern_rows * pattern_rows * swizzle);
  }

  /// The unswizzled address of a row of a panel, for the instructions that apply the swizzle themselves.
  ir::Value origin(u32 panel = 0, u32 row = 0) const {
    return at_byte(evaluated(Word(start) + Word(column_start)), max_access_bytes / bytes_of(scalar),
                   panel * panel_bytes + row * swizzle);
  }

  LValue at(ir::Value i, ir::Value j) const {
    Trace& trace = Trace::current();
    const Word row(trace.cast(is_transposed ? j : i, Scalar::u32)),
        column(trace.cast(is_transposed ? i : j, Scalar::u32));
    const auto checked = [&](ir::Value address, ir::Value index, u32 size, const char* axis) {
      return guard(address, index, trace.constant(trace.index_type(), size), trace.intern(axis), Check::on);
    };
    const ir::Value address = checked(pointer(row, column, {}, 1), i, shape().row, "the rows of a SharedTile");
    return {to_handle(checked(address, j, shape().column, "the columns of a SharedTile"))};
  }

 private:
  ir::Value at_byte(const Word& byte, u32 width, u32 fixed_bytes) const {
    Trace& trace = Trace::current();
    if (stages != 1) trace.fail({"this SharedTile has ", stages, " stages. Pick one with .stage(s)"});
    const u32 bytes = bytes_of(scalar);
    const auto advance = [&](ir::Value from, ir::Value elements) {
      return trace.value(Op::offset, {from, trace.cast(elements, trace.index_type().scalar)});
    };
    const ir::Value address =
        advance(advance(resolve(array), recorded(byte / bytes)), u32_constant(fixed_bytes / bytes));
    return width == 1 ? address : trace.reinterpret(address, ir::Type::of(scalar, width));
  }
};

}  // namespace cube::detail::record
