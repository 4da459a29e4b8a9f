// Records the operations on a Fragment. Its register layout comes from the tables in ir/intrinsics/matrix.hpp.
#pragma once

#include <cube/lang/record/axes.hpp>
#include <cube/lang/tensor_cores/record_tile.hpp>
#include <vector>

namespace cube::detail::record {

enum class Transfer : bool { load, store };

/// The rows and columns of one operand of the target's matrix instruction.
inline ir::Position instruction_shape(ir::Role role, Scalar scalar) {
  const Capabilities& device = capabilities();
  const u32 depth = device.mma_depth_bytes / bytes_of(scalar);
  return {role == ir::Role::b ? depth : device.mma_rows, role == ir::Role::a ? depth : device.mma_columns};
}

/// The untyped state of a Fragment: a row-major grid of blocks, each the operand of one instruction. Each unit keeps
/// its elements of all blocks in a local array.
class FragmentState {
 public:
  FragmentState(ir::Role role, Scalar scalar, proxy::Extents extents, SourceLocation at)
      : scalar_(scalar), table_(ir::lane_table(role, scalar)) {
    constexpr u32 max_extent = 1024;
    Trace& trace = Trace::current(at);
    require_tensor_cores("Fragment");
    const ir::Position step = instruction_shape(role, scalar);
    if (step != ir::Position{table_.rows, table_.columns} ||
        table_.elements() * plane_dim() != step.row * step.column) {
      trace.fail<InternalError>({"there is no register layout for a matrix instruction of ", step.row, " by ",
                                 step.column, " over ", plane_dim(), " units"});
    }
    rows = extents.rows.checked("the rows of this Fragment", step.row, max_extent, step.row);
    columns = extents.columns.checked("the columns of this Fragment", step.column, max_extent, step.column);
    array_ = to_handle(trace.value(Op::local_array, ir::Type::of(scalar).pointer_in(ir::Space::local), {},
                                   ir::ArrayAttributes{.length = size(), .alignment = max_access_bytes}));
  }

  u32 rows, columns;

  u32 size() const { return rows / table_.rows * (columns / table_.columns) * table_.elements(); }
  std::string shape_text() const { return text({rows, " by ", columns}); }
  ir::Value array() const { return resolve(array_); }

  /// Points to the unit's share of the block that begins here.
  ir::Value block(u32 row, u32 column) const {
    return elements((row / table_.rows * (columns / table_.columns) + column / table_.columns) * table_.elements(),
                    table_.elements());
  }

  LValue at(ir::Value k) const {
    Trace& trace = Trace::current();
    return SliceState::over(array(), trace.constant(trace.index_type(), size()), "a Fragment").at(k, Check::on);
  }

  Word coordinate(proxy::Count k, u32 ir::Position::*axis) const {
    return evaluated(lane_offset(axis) + position(k.checked("the number of an element", 0, size() - 1)).*axis);
  }

  void fill(ir::Value x) const {
    const ir::Value all = Trace::current().broadcast(x, table_.elements());
    for (u32 k = 0; k < size(); k += table_.elements()) LValue{to_handle(elements(k, table_.elements()))}.write(all);
  }

  void assign(const FragmentState& other) const {
    expect_shape({other.rows, other.columns}, "another");
    for (u32 k = 0; k < size(); k += table_.elements())
      move(elements(k, table_.elements()), other.elements(k, table_.elements()), Transfer::load);
  }

  /// Assigns a fragment of another type or role, if its units hold the same elements, in whatever order.
  void convert(const FragmentState& other) const {
    Trace& trace = Trace::current();
    if (!std::ranges::equal(table_.by_lane, other.table_.by_lane)) {
      trace.fail(
          {"the units hold other elements of this Fragment than of its cast. Only a sum and an `a` of 16 bits are "
           "laid out alike; store any other to a SharedTile, and load it from there"});
    }
    std::vector<u32> element_at(std::size_t{rows} * columns);
    for (u32 k = 0; k < size(); ++k) element_at[other.position(k).row * columns + other.position(k).column] = k;
    for (u32 k = 0; k < size(); ++k) {
      const ir::Value x =
          trace.value(Op::load, {other.elements(element_at[position(k).row * columns + position(k).column], 1)});
      LValue{to_handle(elements(k, 1))}.write(trace.cast(x, scalar_));
    }
  }

  /// Loads or stores, with as few instructions as the two layouts allow.
  void transfer(const SharedTileState& tile, Transfer direction) const {
    expect_shape(tile.shape(), "a tile");
    const ir::Position run = tile.stored(table_.by_lane[0]);  // the extent of the adjacent elements that one unit holds
    const u32 bytes = bytes_of(scalar_);
    if ((run.row + run.column) * bytes == 4 && (run.column != 0 || bytes == 2) &&
        (direction == Transfer::load ? capabilities().has_matrix_load : capabilities().has_matrix_store)) {
      return transfer_matrices(tile, direction, run.column == 0);
    }
    const u32 width = run.column != 0 ? run.column : 1;
    const Word row = lane_offset(&ir::Position::row), column = lane_offset(&ir::Position::column);
    for (u32 k = 0; k < size(); k += width) {
      move(elements(k, width),
           tile.pointer(tile.is_transposed ? column : row, tile.is_transposed ? row : column, tile.stored(position(k)),
                        width),
           direction);
    }
  }

  /// Element by element, each checked like any other access.
  void transfer(const SliceState& container, const Axes& axes, proxy::Corner corner, Transfer direction) const {
    Trace& trace = Trace::current();
    std::vector<ir::Value> at;
    for (const proxy::Index& index : corner) at.push_back(index.value);
    if (at.size() < 2)
      trace.fail(
          {"a corner needs a row and a column. Give a tensor of rank 2 or more, and a coordinate for each axis"});
    const auto offset_from = [&](ir::Value start, u32 k, u32 ir::Position::*axis) {
      const Scalar given = trace.type(start).scalar;
      const Scalar wide = bytes_of(given) >= 4 ? given : Scalar::i32;
      return trace.value(Op::saturating_add,
                         {trace.cast(start, wide), trace.cast(recorded(coordinate(k, axis)), wide)});
    };
    for (u32 k = 0; k < size(); ++k) {
      at[at.size() - 2] = offset_from(corner.end()[-2].value, k, &ir::Position::row);
      at[at.size() - 1] = offset_from(corner.end()[-1].value, k, &ir::Position::column);
      const LValue registers{to_handle(elements(k, 1))}, memory = axes.at(container, at);
      move(registers, memory, direction);
    }
  }

 private:
  /// The position in the matrix of element `k` of unit 0.
  ir::Position position(u32 k) const {
    const u32 block = k / table_.elements(), across = columns / table_.columns;
    return table_.at(0, k % table_.elements()) +
           ir::Position{block / across * table_.rows, block % across * table_.columns};
  }

  /// How far this unit's elements are from those of unit 0, along one axis. In every table, the low two bits of a
  /// unit's position count along one axis, and the high three along the other.
  Word lane_offset(u32 ir::Position::*axis) const {
    const Word lane = unit_pos_plane();
    return evaluated(lane % 4 * (table_.by_lane[0].*axis) + lane / 4 * (table_.by_lane[2].*axis));
  }

  ir::Value elements(u32 first, u32 width) const {
    Trace& trace = Trace::current();
    const ir::Value address = trace.value(Op::offset, {array(), trace.constant(trace.index_type(), first)});
    return width == 1 ? address : trace.reinterpret(address, ir::Type::of(scalar_, width));
  }

  static void move(const LValue& registers, const LValue& memory, Transfer direction) {
    if (direction == Transfer::load) {
      registers.write(memory.read());
    } else {
      memory.write(registers.read());
    }
  }
  static void move(ir::Value registers, ir::Value memory, Transfer direction) {
    move(LValue{to_handle(registers)}, LValue{to_handle(memory)}, direction);
  }

  void expect_shape(ir::Position shape, const char* other) const {
    if (shape == ir::Position{rows, columns}) return;
    Trace::current().fail({"a Fragment of ", shape_text(), " does not match ", other, " of ", shape.row, " by ",
                           shape.column, ". Give them one shape; a tile has part() and transpose() for that"});
  }

  /// Uses ldmatrix or stmatrix. The same 32-bit word of all units makes up a matrix of 8 rows of 16 bytes, and eight
  /// units supply the addresses of its rows.
  void transfer_matrices(const SharedTileState& tile, Transfer direction, bool transposes) const {
    Trace& trace = Trace::current();
    const u32 per_word = 4 / bytes_of(scalar_), words = size() / per_word;
    const Word lane = unit_pos_plane();
    for (u32 w = 0, taken = 0; w < words; w += taken) {
      const ir::Position first = tile.stored(position(w * per_word)),
                         second = tile.stored(position((w + 1) * per_word));
      ir::Position third = tile.stored(position((w + 2) * per_word));
      taken = w % 4 == 0 && w + 4 <= words && third.row >= first.row && third.column >= first.column ? 4 : 2;
      if (taken == 2) third = first;
      const auto of_matrix = [&](u32 ir::Position::*axis) {
        return evaluated(lane / 8 % 2 * (second.*axis - first.*axis) + lane / 16 * (third.*axis - first.*axis));
      };
      const ir::Value rows_at = tile.pointer(evaluated(of_matrix(&ir::Position::row) + lane % 8),
                                             of_matrix(&ir::Position::column), first, 4 * per_word);
      const LValue registers{to_handle(trace.reinterpret(elements(w * per_word, 1), ir::Type::of(Scalar::u32, taken)))};
      const ir::MatricesAttributes attributes{.count = static_cast<u8>(taken), .is_transposed = transposes};
      if (direction == Transfer::load) {
        registers.write(trace.value(Op::load_matrices, {rows_at}, attributes));
      } else {
        trace.add(Op::store_matrices, {rows_at, registers.read()}, attributes);
        trace.note_write();
      }
    }
  }

  Scalar scalar_;
  const ir::LaneTable& table_;
  Handle array_;
};

}  // namespace cube::detail::record
