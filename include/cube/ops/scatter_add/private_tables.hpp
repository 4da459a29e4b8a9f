// scatter_add on `cpu` for many more indices than rows. Each chunk is added to a table of its own by a plain loop, and
// those tables are then added up in order.
#pragma once

#include <cube/ops/scatter_add/entries.hpp>

namespace cube::ops::detail::scattering {

/// The number of private tables, or 0 if clearing and adding enough of them for a few threads would cost too much. It
/// does not depend on the number of threads, so neither do the results.
inline u64 private_table_count(const Target& target, u64 entries, u64 rows) {
  const u64 tables = std::min<u64>(entries / std::max<u64>(2 * rows, 1), 64);
  return is_cpu(target) && rows != 0 && tables >= 4 ? tables : 0;
}

template <class In, class Index, class Table>
void add_through_private_tables(const DeviceOrStream& on, const Matrix<In>& in, const TensorView<Index>& indices,
                                const Matrix<Table>& table, u64 tables) {
  using Sum = sum_t<In, Table>;
  const auto add_chunks = [](Comptime<int> row_axes, Var<usize> count, Tensor<const Index> all, Tensor<const In> from,
                             Tensor<Sum> sums) {
    const Var<usize> chunks = sums.shape(0), rows = sums.shape(1);
    const Task task(chunks, sums.shape(2));
    for (auto row : range(rows)) sums(task.chunk, row, task.column) = empty_sum<Sum>;
    for (auto i : range(task.chunk * count / chunks, (task.chunk + 1) * count / chunks)) {
      const Var<usize> row = checked_row(Var<Index>(all[offset_of(all, i)]), rows);
      sums(task.chunk, row, task.column) += cast<Sum>(element(from, *row_axes, i, task.column));
    }
  };
  const auto add_tables = [](Var<usize> columns, Tensor<const Sum> sums, Tensor<Table> to) {
    const auto i = absolute_pos();
    exit_if(i >= sums.shape(1));
    Var<Sum> sum = empty_sum<Sum>;
    for (auto chunk : range(sums.shape(0))) sum += sums(chunk, i);
    add_to(to, i / columns, i % columns, sum);
  };
  const u64 size = table.rows * table.columns;
  const Buffer<Sum> sums = on.scratch<Sum>(tables * size);
  on.launch(kernel_of("ops_scatter_add_private", add_chunks), cover_chunks(on.target(), tables, in.columns),
            in.row_axes, in.rows, indices, in.view, sums.view({tables, table.rows, table.columns}));
  on.launch(cached_kernel("ops_scatter_add_tables", add_tables, {.bounds = Bounds::unchecked}), cover_units(size),
            in.columns, sums.view({tables, size}), table.view);
}

}  // namespace cube::ops::detail::scattering
