// scatter_add by atomics, for integers, whose sums do not depend on the order.
#pragma once

#include <cube/ops/scatter_add/entries.hpp>

namespace cube::ops::detail::scattering {

template <class T>
concept AtomicInteger = std::integral<T> && sizeof(T) >= 4;

/// A unit sums equal indices that follow each other in a register, which spares a popular row most of its atomics.
template <class In, class Index, AtomicInteger Table>
void add_atomically(const DeviceOrStream& on, const Matrix<In>& in, const TensorView<Index>& indices,
                    const Matrix<Table>& table) {
  const auto body = [](Comptime<int> row_axes, Var<usize> count, Var<usize> chunks, Var<usize> chunk_length,
                       Var<usize> columns, Tensor<const Index> all, Tensor<const In> from, Tensor<Table> to) {
    const Task task(chunks, columns);
    // The chunks of a cube interleave, so that neighbouring units read neighbouring entries.
    const Var<usize> first = (task.chunk - unit_pos_y()) * chunk_length + unit_pos_y();
    exit_if(first >= count);
    const auto row_of = [&](const Var<usize>& i) {
      return checked_row(Var<Index>(all[offset_of(all, i)]), to.shape(0));
    };
    Var<usize> run_row = row_of(first);
    Var<Table> sum;
    for (auto i : range(first, cube::min(first + chunk_length * cube_dim_y(), count), cube_dim_y())) {
      const Var<usize> row = row_of(i);
      if_(row != run_row, [&] {
        atomic_add(element(to, 1, run_row, task.column), sum);
        run_row = row;
        sum = 0;
      });
      sum += cast<Table>(element(from, *row_axes, i, task.column));
    }
    atomic_add(element(to, 1, run_row, task.column), sum);
  };
  const u64 chunk_length = is_cpu(on.target()) ? 1024 : 16;
  // Since chunks interleave, the last cube needs all its units too.
  const u64 chunks = round_up(divide_up(in.rows, chunk_length), cover_chunks(on.target(), 1, in.columns).units.y);
  on.launch(cached_kernel("ops_scatter_add_atomic", body, {.bounds = Bounds::unchecked}),
            cover_chunks(on.target(), chunks, in.columns), in.row_axes, in.rows, chunks, chunk_length, in.columns,
            indices, in.view, table.view);
}

}  // namespace cube::ops::detail::scattering
