// Picks the kernel for a scan along an axis, and has the one with which `cpu` scans many rows.
#pragma once

#include <cube/ops/scan/cpu_columns.hpp>

namespace cube::ops::detail {

/// A cube is one plane, or for short rows one unit, and sweeps whole rows. With no look-back, it loads and stores in
/// the same loop, as a copy does.
template <class In, class T, class Out>
const auto& scan_rows_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<bool> is_inclusive, Var<usize> rows,
                       Var<usize> rows_per_cube, Tensor<const In> in, Tensor<Out> out) {
    const Monoid<Acc> monoid(*op);
    const bool is_alone = cube_dim() == 1;
    const Var<usize> length = in.shape(in.rank() - 1), top = cube_pos() * rows_per_cube;
    for (auto row : range(top, cube::min(top + rows_per_cube, rows))) {
      Partial<Acc> total = monoid.identity();
      const auto step = [&](const Var<usize>& column, const Var<bool>& exists) {
        Partial<Acc> own = monoid.identity();
        if_(exists, [&] { own.value = cast<Acc>(cast<T>(row_element(in, row, column))); });
        if (!is_alone) own = monoid.plane_inclusive_scan(own);
        const Partial<Acc> result = *is_inclusive ? monoid(total, own)
                                    : is_alone    ? total
                                                  : monoid(total, monoid.shifted_up(own));
        if_(exists, [&] { row_element(out, row, column) = cast<Out>(result.value); });
        total = monoid(total, is_alone ? own : monoid.of_last_unit(own));
      };
      const Var<usize> whole = length / cube_dim() * cube_dim();
      for (auto first : range(0, whole, cube_dim())) step(first + unit_pos(), true);
      if_(whole < length, [&] { step(whole + unit_pos(), whole + unit_pos() < length); });
    }
  };
  return kernel_of("ops_scan_rows", body, bounds);
}

/// Scans each of `rows` equal parts of the elements in row-major order. The views have the same number of elements, at
/// least one, and overlap only in place.
template <class T, class In, class Out>
void scan_long_rows(const DeviceOrStream& on, const Scan<T>& scan, u64 rows, const TensorView<In>& in,
                    const TensorView<Out>& out) {
  if (is_cpu(on.target())) return scan_narrow_columns(on, scan, rows, 1, in, out);
  // As segments of one long scan, rows of any length fill the tiles evenly.
  launch_scan(on, scan, in, out, rows == 1 ? SegmentHeads<>{} : SegmentHeads<>{HeadKind::periodic, in.size() / rows});
}

/// The views have the same shape, with at least one element, and overlap only in place.
template <class T, class In, class Out>
void scan_along(const DeviceOrStream& on, const Scan<T>& scan, u64 axis, const TensorView<In>& in,
                const TensorView<Out>& out) {
  // The other axes, in the output's order in memory. Each of their positions has one line to scan.
  const AxisOrder order = Layout(out).without_axis(axis).memory_order();
  Layout from = Layout(in).without_axis(axis).with_axes(order), to = Layout(out).without_axis(axis).with_axes(order);
  Layout* const both[] = {&from, &to};
  Layout::coalesce_together(both);
  const u64 lines = to.count(), length = out.shape()[axis];
  if (lines == 1) return scan_long_rows(on, scan, 1, in, out);
  const Target target = on.target();

  if (length == 1 || is_inner_stride(to.strides.back(), out.strides()[axis])) {
    const auto as_matrices = [&](const Layout& others, const auto& view) {
      const u64 last = others.rank() - 1;
      const Layout matrix = Layout(view).with_axes({axis}).followed_by(others.with_axes({last}));
      return others.without_axis(last).coalesced().followed_by(matrix).applied_to(view);
    };
    const auto run = is_cpu(target) ? scan_columns_on_cpu<T, In, Out> : scan_columns<T, In, Out>;
    return run(on, scan, as_matrices(from, in), as_matrices(to, out));
  }

  const TensorView<In> in_rows = from.followed_by(Layout(in).with_axes({axis})).applied_to(in);
  const TensorView<Out> out_rows = to.followed_by(Layout(out).with_axes({axis})).applied_to(out);
  // Fewer rows would leave threads idle. A short row that ends in a partial plane spends most of its time there.
  constexpr u64 min_rows = 16, min_length_for_plane = 24, max_short_length = 256, elements_per_cube = 8192;
  if (!is_cpu(target) || lines < min_rows) return scan_long_rows(on, scan, lines, in_rows, out_rows);
  if (length <= max_short_length && length % target.plane_dim() != 0 && is_one_run(in_rows) && is_one_run(out_rows))
    return scan_short_rows(on, scan, length, in_rows, out_rows);
  const u64 rows_per_cube = divide_up(elements_per_cube, length);
  on.launch(scan_rows_kernel<In, T, Out>(bounds_of(scan.op)),
            Launch{divide_up(lines, rows_per_cube), length < min_length_for_plane ? 1 : target.plane_dim()}, scan.op,
            scan.is_inclusive, lines, rows_per_cube, in_rows, out_rows);
}

}  // namespace cube::ops::detail
