// Scans along an axis that is not the innermost in memory. Each unit walks down its own columns, so the accesses are
// coalesced and no unit waits for another.
//
// If there are too few columns to fill the device, the axis is cut into parts. One launch finds the parts' totals,
// those are scanned, and a last launch starts each part from its prefix.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/scan/kernel.hpp>

namespace cube::ops::detail {

enum class ColumnPass : u8 { whole, totals, from_prefixes };

struct ColumnConfig {
  ColumnPass pass;
  bool is_inclusive;
  u32 rows_in_flight;    ///< A unit loads this many rows before it stores any.
  u32 columns_per_unit;  ///< at most

  bool operator==(const ColumnConfig&) const = default;
};

/// An element of one of the matrices on a tensor's last two axes, to read or write.
template <class T>
auto matrix_element(const Tensor<T>& tensor, const Var<usize>& matrix, const Var<usize>& row,
                    const Var<usize>& column) {
  const int last = tensor.rank() - 1;
  return tensor[offset_of(tensor, matrix, 0, last - 1) + row * tensor.stride(last - 1) + column * tensor.stride(last)];
}

/// `in` and `out` are matrices on their last two axes. The units along x share a strip of columns in one part of one
/// matrix. `carries` has a row for each part.
template <class In, class T, class Out>
const auto& scan_columns_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<ColumnConfig> config, Var<usize> tasks,
                       Var<usize> strips, Var<usize> strip_width, Var<usize> parts, Var<usize> part_length,
                       Tensor<const In> in, Tensor<Out> out, Array<Acc> carries) {
    const Monoid<Acc> monoid(*op);
    const Var<usize> task = cube_pos() * cube_dim_y() + unit_pos_y();
    exit_if(task >= tasks);
    const Var<usize> matrix = task / strips / parts, columns = in.shape(in.rank() - 1);
    const Var<usize> left = task % strips * strip_width, right = cube::min(left + strip_width, columns);
    const Var<usize> top = task / strips % parts * part_length;
    const Var<usize> bottom = cube::min(top + part_length, in.shape(in.rank() - 2));

    const LocalArray<Acc> running(config->columns_per_unit);
    const auto for_each_column = [&](const auto& work) {
      const auto visit = [&](const Var<usize>& k) {
        const Var<usize> column = left + k * cube_dim_x() + unit_pos_x();
        if_(column < right, [&] { work(k, column); });
      };
      if (config->columns_per_unit == 1) return visit(0);
      for (auto k : range((right - left + cube_dim_x() - 1) / cube_dim_x())) visit(k);
    };
    const Var<usize> own_carries = task / strips * columns;
    for_each_column([&](const Var<usize>& k, const Var<usize>& column) {
      running[k] = monoid.identity().value;
      if (config->pass == ColumnPass::from_prefixes) running[k] = carries[own_carries + column];
    });

    for (auto row : range(top, bottom, config->rows_in_flight)) {
      for_each_column([&](const Var<usize>& k, const Var<usize>& column) {
        const auto exists = [&](u32 r) { return r == 0 ? Var<bool>(true) : Var<bool>(row + r < bottom); };
        Vars<In> values;
        for (u32 r = 0; r < config->rows_in_flight; ++r)
          values.emplace_back(select(
              exists(r), [&] { return matrix_element(in, matrix, row + r, column); }, 0));
        Partial<Acc> total{running[k]};
        for (u32 r = 0; r < config->rows_in_flight; ++r) {
          const Partial<Acc> before = total;
          total = monoid(before, {monoid.value_if(exists(r), cast<Acc>(cast<T>(values[r])))});
          if (config->pass == ColumnPass::totals) continue;
          const Var<Out> result = cast<Out>((config->is_inclusive ? total : before).value);
          if_(exists(r), [&] { matrix_element(out, matrix, row + r, column) = result; });
        }
        running[k] = total.value;
      });
    }
    if (config->pass == ColumnPass::totals)
      for_each_column(
          [&](const Var<usize>& k, const Var<usize>& column) { carries[own_carries + column] = running[k]; });
  };
  return kernel_of("ops_scan_columns", body, bounds);
}

/// Scans down the columns of matrices, which at least one axis before them counts. The views overlap only in place.
template <class T, class In, class Out>
void scan_columns(const DeviceOrStream& on, const Scan<T>& scan, const TensorView<In>& in, const TensorView<Out>& out) {
  using Acc = widened_t<T>;
  const Target target = on.target();
  const u64 columns = in.shape().back(), length = in.shape(in.rank() - 2), matrices = in.size() / columns / length;
  // The parts decide how floats are rounded, so they depend only on the shape and the target.
  const u64 enough_columns = is_cpu(target) ? 1024 : 1 << 16, min_part_length = is_cpu(target) ? 4096 : 64;
  const u64 wanted_parts = std::max<u64>(std::min(enough_columns / (matrices * columns), length / min_part_length), 1);
  const u64 part_length = divide_up(length, wanted_parts), parts = divide_up(length, part_length);

  const u64 across = std::min<u64>(std::bit_ceil(columns), target.plane_dim());
  const u64 down = (is_cpu(target) ? target.plane_dim() : default_cube_dim) / across;
  ColumnConfig config{ColumnPass::whole, scan.is_inclusive, 16, 1};
  u64 strip_width = across;
  if (is_cpu(target)) {
    // A processor prefetches along rows, so strips are as wide as leaves one for each thread.
    config.rows_in_flight = 1;
    config.columns_per_unit = down == 1 ? 128 : 1;
    const u64 wanted_strips = divide_up(on.device().multiprocessors(), matrices * parts);
    strip_width *= std::min<u64>(divide_up(columns, wanted_strips * across), config.columns_per_unit);
  }
  const u64 strips = divide_up(columns, strip_width), tasks = matrices * parts * strips;

  Buffer<Acc> carries;
  const auto run = [&](ColumnPass pass) {
    config.pass = pass;
    on.launch(scan_columns_kernel<In, T, Out>(bounds_of(scan.op)), Launch{divide_up(tasks, down), {across, down}},
              scan.op, config, tasks, strips, strip_width, parts, part_length, in, out, carries);
  };
  if (parts == 1) return run(ColumnPass::whole);
  const TensorView<Acc> totals = scratch_tensor<Acc>(on, {matrices, parts, columns});
  carries = totals.buffer();
  run(ColumnPass::totals);
  scan_columns(on, Scan<T>{scan.op, false}, totals, totals);
  run(ColumnPass::from_prefixes);
}

}  // namespace cube::ops::detail
