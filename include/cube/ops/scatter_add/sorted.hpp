// scatter_add by a stable sort of the indices, which fixes the order of the additions, and a tree of segmented sums.
//
// A *run* is the entries of one row, which the sort makes consecutive. A chunk adds the runs that lie inside it to the
// table. Its first and its last run may go on in other chunks, so it *carries* their sums to the next launch, as two
// entries. Those are sorted too. So each launch has a fraction of the work of the one before, however long the runs
// are, and each element of the table is written by one unit, once.
#pragma once

#include <cube/ops/scatter_add/entries.hpp>
#include <cube/ops/sort.hpp>

namespace cube::ops::detail::scattering {

/// Entries in the order of their rows. One whose index is out of range has the row after the table's last.
struct SortedEntries {
  Buffer<u32> rows;
  Buffer<u32> positions;  ///< of their values, or empty if those are in the same order
};

/// It also reports an index that is out of range.
template <class Index>
SortedEntries sort_entries(const DeviceOrStream& on, const TensorView<Index>& indices, u64 table_rows) {
  const auto list = [](Var<usize> row_count, Tensor<const Index> all, Array<u32> rows, Array<u32> positions) {
    const auto i = absolute_pos();
    exit_if(i >= rows.size());
    // A negative index becomes a huge one.
    rows[i] = cast<u32>(cube::min(cast<usize>(all[offset_of(all, i)]), row_count));
    positions[i] = cast<u32>(i);
  };
  // A failed check may end its launch at once, so it has one of its own, whose results no other needs.
  const auto check_last = [](Var<usize> row_count, Tensor<const Index> all, Array<const u32> positions) {
    checked_row(Var<Index>(all[offset_of(all, cast<usize>(positions[positions.size() - 1]))]), row_count);
  };
  SortedEntries entries{on.scratch<u32>(indices.size()), on.scratch<u32>(indices.size())};
  on.launch(kernel_of("ops_scatter_add_list", list), cover_units(indices.size()), table_rows, indices, entries.rows,
            entries.positions);
  ops::sort(on, entries.rows, entries.positions, entries.rows, entries.positions);
  on.launch(kernel_of("ops_scatter_add_check", check_last), Launch{1, 1}, table_rows, indices, entries.positions);
  return entries;
}

template <class In, class Sum, class Table>
const auto& add_runs_kernel() {
  const auto body = [](Comptime<int> row_axes, Var<usize> chunks, Var<usize> chunk_length, Var<usize> columns,
                       Array<const u32> rows, Array<const u32> positions, Tensor<const In> from, Tensor<Table> to,
                       Array<u32> carried_rows, Array<Sum> carried_sums) {
    const Task task(chunks, columns);
    const Var<usize> begin = task.chunk * chunk_length, end = cube::min(begin + chunk_length, rows.size());
    const Var<u32> first_row = rows[begin], last_row = rows[end - 1];
    const Var<bool> carries = chunks > 1;
    Var<Sum> sum = empty_sum<Sum>, first_sum = empty_sum<Sum>;
    Var<u32> run_row = first_row;
    const auto add_run = [&] {
      if_(run_row < to.shape(0), [&] { add_to(to, cast<usize>(run_row), task.column, sum); });
    };
    for (auto i : range(begin, end)) {
      const Var<u32> row = rows[i];
      if_(row != run_row, [&] {
        if_(carries && run_row == first_row, [&] { first_sum = sum; }).else_(add_run);
        run_row = row;
        sum = empty_sum<Sum>;
      });
      const Var<usize> position = select(positions.size() == 0, i, cast<usize>(positions[i]));
      sum += cast<Sum>(element(from, *row_axes, position, task.column));
    }
    if_(carries, [&] {
      carried_sums[2 * task.chunk * columns + task.column] = first_sum;
      carried_sums[(2 * task.chunk + 1) * columns + task.column] = sum;
      if_(task.column == 0, [&] {
        carried_rows[2 * task.chunk] = first_row;
        carried_rows[2 * task.chunk + 1] = last_row;
      });
    }).else_(add_run);
  };
  return cached_kernel("ops_scatter_add_runs", body, {.bounds = Bounds::unchecked});
}

template <class Sum, class In, class Table>
void add_runs(const DeviceOrStream& on, const SortedEntries& entries, const Matrix<In>& in,
              const Matrix<Table>& table) {
  const u64 chunk_length = is_cpu(on.target()) ? 256 : 32;
  const u64 chunks = divide_up(in.rows, chunk_length), carried = chunks > 1 ? 2 * chunks : 0;
  const Buffer<u32> rows = on.scratch<u32>(carried);
  const Buffer<Sum> sums = on.scratch<Sum>(carried * in.columns);
  on.launch(add_runs_kernel<In, Sum, Table>(), cover_chunks(on.target(), chunks, in.columns), in.row_axes, chunks,
            chunk_length, in.columns, entries.rows, entries.positions, in.view, table.view, rows, sums);
  if (carried != 0) add_runs<Sum>(on, {rows, {}}, Matrix(sums.view({carried, in.columns}), 1), table);
}

}  // namespace cube::ops::detail::scattering
