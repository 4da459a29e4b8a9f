// How the kernels of scatter_add see its arguments, and divide them among units.
//
// An *entry* is an index and its row of the input. A unit adds up one column of a *chunk* of entries.
#pragma once

#include <cube/ops/gather/kernels.hpp>

namespace cube::ops::detail::scattering {

/// The type in which the input is summed for a table.
template <class In, class Table>
using sum_t = std::conditional_t<concepts::HostFloat<Table>, real_t<In, Table>, Table>;

/// Adding it changes nothing. For floats that is -0.0, since 0.0 would turn a -0.0 in the table into 0.0.
template <class Sum>
inline constexpr Sum empty_sum = static_cast<Sum>(-0.0);

/// A view as a matrix, whose rows are counted by its first `row_axes` axes and whose columns by the others.
template <class T>
struct Matrix {
  /// The view's first `leading` axes select a row.
  Matrix(const TensorView<T>& whole, std::size_t leading) : view(whole) {
    const LineLayout parts(Layout::with_signs(whole), leading);
    const Layout outer = parts.rows.coalesced();
    view = outer.followed_by(parts.lines.coalesced()).applied_to(whole);
    row_axes = static_cast<int>(outer.rank());
    rows = outer.count();
    columns = parts.lines.count();
  }

  TensorView<T> view;
  int row_axes;
  u64 rows, columns;
};

/// An element of a Matrix, to read or write.
template <class T>
auto element(const Tensor<T>& matrix, int row_axes, const Var<usize>& row, const Var<usize>& column) {
  return matrix[offset_of(matrix, row, 0, row_axes) + offset_of(matrix, column, row_axes, matrix.rank())];
}

/// Adds in the type of the sum, so a small float is rounded only once.
template <class Table, class Sum>
void add_to(const Tensor<Table>& table, const Var<usize>& row, const Var<usize>& column, const Var<Sum>& sum) {
  element(table, 1, row, column) = cast<Table>(cast<Sum>(element(table, 1, row, column)) + sum);
}

/// Gives a unit to each column of each chunk. The units along x take neighbouring columns, so their accesses coalesce.
/// On `cpu` a cube has one chunk, so its indices are scalars.
inline Launch cover_chunks(const Target& target, u64 chunks, u64 columns) {
  const u64 across = std::min<u64>(std::bit_ceil(columns), target.plane_dim());
  const u64 down = is_cpu(target) ? 1 : default_cube_dim / across;
  return {.cubes = divide_up(chunks, down) * divide_up(columns, across), .units = {across, down}};
}

/// A unit's part of such a launch. The constructor ends the units that have none.
struct Task {
  Task(const Var<usize>& chunks, const Var<usize>& columns) {
    const Var<usize> cubes_across = (columns + cube_dim_x() - 1) / cube_dim_x();
    chunk = cube_pos() / cubes_across * cube_dim_y() + unit_pos_y();
    column = cube_pos() % cubes_across * cube_dim_x() + unit_pos_x();
    exit_if(chunk >= chunks);
    exit_if(column >= columns);
  }

  Var<usize> chunk, column;
};

}  // namespace cube::ops::detail::scattering
