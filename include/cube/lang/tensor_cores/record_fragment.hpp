// Records matrices that a plane holds in its registers. All of it follows from the tables in ir/intrinsics/matrix.hpp.
#pragma once

#include <cube/lang/record/axes.hpp>
#include <cube/lang/tensor_cores/record_tile.hpp>
#include <vector>

namespace cube::detail::record {

/// The rows and columns of one operand of the target's matrix instruction.
inline ir::Position instruction_shape(ir::Role role, Scalar scalar) {
  const Capabilities& device = capabilities();
  const u32 depth = device.mma_depth_bytes / bytes_of(scalar);
  return {role == ir::Role::b ? depth : device.mma_rows, role == ir::Role::a ? depth : device.mma_columns};
}

/// A row-major grid of blocks, each the matrix of one instruction. A unit has its share of them in a local array.
class Matrix {
 public:
  Matrix(ir::Role role, Scalar scalar, proxy::Extents extents, SourceLocation at)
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
    rows = extents.rows.within("the rows of this Fragment", step.row, max_extent, step.row);
    columns = extents.columns.within("the columns of this Fragment", step.column, max_extent, step.column);
    array_ = keep(trace.value(Op::local_array, ir::Type::of(scalar).pointer_in(ir::Space::local), {},
                              ir::ArrayAttributes{.length = size(), .alignment = max_access_bytes}));
  }

  u32 rows, columns;

  u32 size() const { return rows / table_.rows * (columns / table_.columns) * table_.elements(); }
  std::string shape_text() const { return text({rows, " by ", columns}); }
  ir::Value array() const { return use(array_); }

  /// Points to the unit's share of the block that begins here.
  ir::Value block(u32 row, u32 column) const {
    return elements((row / table_.rows * (columns / table_.columns) + column / table_.columns) * table_.elements(),
                    table_.elements());
  }

  Place at(ir::Value k) const {
    Trace& trace = Trace::current();
    return Window::over(array(), trace.constant(trace.index_type(), size()), "a Fragment").at(k, Check::on);
  }

  Word coordinate(proxy::Count k, u32 ir::Position::*axis) const {
    return evaluated(of_lane(axis) + position(k.within("the number of an element", 0, size() - 1)).*axis);
  }

  void fill(ir::Value x) const {
    const ir::Value all = Trace::current().broadcast(x, table_.elements());
    for (u32 k = 0; k < size(); k += table_.elements()) Place{keep(elements(k, table_.elements()))}.write(all);
  }

  void assign(const Matrix& other) const {
    expect_shape({other.rows, other.columns}, "another");
    for (u32 k = 0; k < size(); k += table_.elements())
      move(elements(k, table_.elements()), other.elements(k, table_.elements()), true);
  }

  /// Loads or stores, with as few instructions as the two layouts allow.
  void exchange(const Tile& tile, bool is_load) const {
    expect_shape(tile.shape(), "a tile");
    const ir::Position run = tile.stored(table_.by_lane[0]);  // what a unit holds together
    const u32 bytes = bytes_of(scalar_);
    if ((run.row + run.column) * bytes == 4 && (run.column != 0 || bytes == 2) &&
        (is_load ? capabilities().has_matrix_load : capabilities().has_matrix_store)) {
      return exchange_matrices(tile, is_load, run.column == 0);
    }
    const u32 width = run.column != 0 ? run.column : 1;
    const Word row = of_lane(&ir::Position::row), column = of_lane(&ir::Position::column);
    for (u32 k = 0; k < size(); k += width) {
      move(elements(k, width),
           tile.pointer(tile.is_transposed ? column : row, tile.is_transposed ? row : column, tile.stored(position(k)),
                        width),
           is_load);
    }
  }

  /// Element by element, each checked like any other access.
  void exchange(const Window& window, const Axes& axes, proxy::Corner corner, bool is_load) const {
    Trace& trace = Trace::current();
    std::vector<ir::Value> at;
    for (const proxy::Index& index : corner) at.push_back(index.value);
    if (at.size() < 2) trace.fail({"a corner needs a row and a column. Give a tensor of rank 2 or more, and them all"});
    const auto beyond = [&](ir::Value start, u32 k, u32 ir::Position::*axis) {
      const Scalar own = trace.type(start).scalar;
      const Scalar wide = bytes_of(own) >= 4 ? own : Scalar::i32;
      return trace.value(Op::saturating_add,
                         {trace.cast(start, wide), trace.cast(recorded(coordinate(k, axis)), wide)});
    };
    for (u32 k = 0; k < size(); ++k) {
      at[at.size() - 2] = beyond(corner.end()[-2].value, k, &ir::Position::row);
      at[at.size() - 1] = beyond(corner.end()[-1].value, k, &ir::Position::column);
      const Place own{keep(elements(k, 1))}, far = axes.at(window, at);
      is_load ? own.write(far.read()) : far.write(own.read());
    }
  }

 private:
  /// Of element `k` of the first unit.
  ir::Position position(u32 k) const {
    const u32 block = k / table_.elements(), across = columns / table_.columns;
    return table_.at(0, k % table_.elements()) +
           ir::Position{block / across * table_.rows, block % across * table_.columns};
  }

  /// In every table, the low two bits of a lane count along one axis and the high three along the other.
  Word of_lane(u32 ir::Position::*axis) const {
    const Word lane = unit_pos_plane();
    return evaluated(lane % 4 * (table_.by_lane[0].*axis) + lane / 4 * (table_.by_lane[2].*axis));
  }

  ir::Value elements(u32 first, u32 width) const {
    Trace& trace = Trace::current();
    const ir::Value place = trace.value(Op::offset, {array(), trace.constant(trace.index_type(), first)});
    return width == 1 ? place : trace.reinterpret(place, ir::Type::of(scalar_, width));
  }

  static void move(ir::Value own, ir::Value far, bool is_load) {
    Place{keep(is_load ? own : far)}.write(Place{keep(is_load ? far : own)}.read());
  }

  void expect_shape(ir::Position shape, const char* other) const {
    if (shape == ir::Position{rows, columns}) return;
    Trace::current().fail({"a Fragment of ", shape_text(), " does not match ", other, " of ", shape.row, " by ",
                           shape.column, ". Give them one shape; a tile has part() and transpose() for that"});
  }

  /// Each 32-bit word of the plane is a matrix of 8 rows of 16 bytes. Eight units point to the rows of each.
  void exchange_matrices(const Tile& tile, bool is_load, bool transposes) const {
    Trace& trace = Trace::current();
    const u32 each = 4 / bytes_of(scalar_), words = size() / each;
    const Word lane = unit_pos_plane();
    for (u32 w = 0, taken = 0; w < words; w += taken) {
      const ir::Position first = tile.stored(position(w * each)), second = tile.stored(position((w + 1) * each));
      ir::Position third = tile.stored(position((w + 2) * each));
      taken = w % 4 == 0 && w + 4 <= words && third.row >= first.row && third.column >= first.column ? 4 : 2;
      if (taken == 2) third = first;
      const auto of_matrix = [&](u32 ir::Position::*axis) {
        return evaluated(lane / 8 % 2 * (second.*axis - first.*axis) + lane / 16 * (third.*axis - first.*axis));
      };
      const ir::Value rows_at = tile.pointer(evaluated(of_matrix(&ir::Position::row) + lane % 8),
                                             of_matrix(&ir::Position::column), first, 4 * each);
      const Place own{keep(trace.reinterpret(elements(w * each, 1), ir::Type::of(Scalar::u32, taken)))};
      const ir::MatricesAttributes form{.count = static_cast<u8>(taken), .is_transposed = transposes};
      if (is_load) {
        own.write(trace.value(Op::load_matrices, {rows_at}, form));
      } else {
        trace.add(Op::store_matrices, {rows_at, own.read()}, form);
        trace.note_write();
      }
    }
  }

  Scalar scalar_;
  const ir::LaneTable& table_;
  Handle array_;
};

}  // namespace cube::detail::record
