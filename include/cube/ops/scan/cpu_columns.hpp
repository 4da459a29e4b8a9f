// The scan on `cpu` down tall matrices that have too few columns to give each thread a strip. Threads take tiles of
// whole rows instead.
#pragma once

#include <cube/ops/scan/columns.hpp>
#include <cube/ops/scan/cpu_narrow.hpp>

namespace cube::ops::detail {

/// With more columns, the relay would take a large part of a tile's time.
inline constexpr u32 max_tall_columns = 512;

/// A kernel is compiled for the number of vectors in a row if it is at most this, since so short a loop is slow.
inline constexpr u32 max_unrolled_vectors = 4;

/// The first pass finds the totals of a tile's columns. The second reads the tile again, and scans it.
template <class In, class T, class Out>
const auto& scan_tall_columns_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<bool> is_inclusive, Comptime<u32> vectors,
                       Var<usize> matrices, Var<usize> rows_in_tile, Tensor<const In> in, Tensor<Out> out,
                       Array<u64> state) {
    const Monoid<Acc> monoid(*op);
    const TilePipeline pipeline(state, matrices, in.shape(in.rank() - 2), rows_in_tile);
    const SharedMemory<Acc> totals(max_tall_columns), running(max_tall_columns);
    // A partial store is slow, so the last vector of a row is moved back to overlap the one before. Each has its own
    // slots in the arrays above.
    const Var<usize> last_column = in.shape(in.rank() - 1) - step_width;
    Var<usize> last_slot = (last_column + step_width - 1) / step_width * step_width;
    if (*vectors <= max_unrolled_vectors) last_slot = (*vectors - 1) * step_width;
    const auto for_each_slot = [&](const auto& work) {
      for (auto first : range(0, last_slot + step_width, step_width)) work(first + unit_pos());
    };
    const auto for_each_element = [&](const TilePipeline::Step& row, const auto& work) {
      const auto load = [&](const Var<usize>& column) {
        return Partial<Acc>{cast<Acc>(cast<T>(matrix_element(in, row.line, row.first, column)))};
      };
      // It is read first, since the output may be the input.
      const Partial<Acc> last = load(last_column + unit_pos());
      sync_plane();
      for (auto first : range(0, last_slot, step_width))
        work(first + unit_pos(), first + unit_pos(), load(first + unit_pos()));
      sync_plane();
      work(last_slot + unit_pos(), last_column + unit_pos(), last);
    };

    const auto reduce = [&](const TilePipeline::Step& row) {
      for_each_element(row, [&](const Var<usize>& slot, const Var<usize>&, const Partial<Acc>& own) {
        totals[slot] = monoid({totals[slot]}, own).value;
      });
    };
    const auto relay = [&](const TilePipeline::Tile& tile) {
      const Slice<Acc> carries = pipeline.carries<Acc>();
      for_each_slot([&](const Var<usize>& slot) {
        running[slot] = monoid.value_if(tile.first != 0, carries[slot]);
        carries[slot] = monoid({running[slot]}, {totals[slot]}).value;
        totals[slot] = monoid.identity().value;
      });
    };
    const auto scan = [&](const TilePipeline::Step& row) {
      for_each_element(row, [&](const Var<usize>& slot, const Var<usize>& column, const Partial<Acc>& own) {
        const Partial<Acc> before{running[slot]}, through = monoid(before, own);
        running[slot] = through.value;
        matrix_element(out, row.line, row.first, column) = cast<Out>((*is_inclusive ? through : before).value);
      });
    };
    for_each_slot([&](const Var<usize>& slot) { totals[slot] = monoid.identity().value; });
    pipeline.run(1, reduce, relay, scan);
  };
  return kernel_of("ops_scan_tall_columns", body, bounds);
}

/// Takes the arguments of `scan_columns`, and calls that if neither of the kernels for tall matrices suits them.
template <class T, class In, class Out>
void scan_columns_on_cpu(const DeviceOrStream& on, const Scan<T>& scan, const TensorView<In>& in,
                         const TensorView<Out>& out) {
  constexpr u64 tile_size = 16384;
  const u64 columns = in.shape().back(), length = in.shape(in.rank() - 2), matrices = in.size() / columns / length;
  const bool is_tall = columns <= max_tall_columns && 2 * length * columns >= tile_size;
  if (is_tall && columns <= step_width && is_one_run(in) && is_one_run(out))
    return scan_narrow_columns(on, scan, matrices, columns, in, out);
  if (!is_tall || columns < step_width) return scan_columns(on, scan, in, out);
  const u64 rows_in_tile = tile_size / columns, vectors = divide_up(columns, step_width);
  on.launch(scan_tall_columns_kernel<In, T, Out>(bounds_of(scan.op)),
            TilePipeline::launch(on, matrices, length, rows_in_tile), scan.op, scan.is_inclusive,
            std::min<u32>(vectors, max_unrolled_vectors + 1), matrices, rows_in_tile, in, out,
            on.zeros<u64>(TilePipeline::state_words(vectors * step_width)));
}

}  // namespace cube::ops::detail
