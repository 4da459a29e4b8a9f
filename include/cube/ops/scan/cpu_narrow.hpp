// The scans on `cpu` whose rows are narrower than a vector: down a few columns, and along short rows. They ignore the
// rows, and walk through the elements in whole vectors.
#pragma once

#include <cube/ops/scan/cpu_pipeline.hpp>
#include <cube/ops/scan/kernel.hpp>
#include <limits>

namespace cube::ops::detail {

/// Combines each unit's value with those of the units a multiple of `stride` before it, up to `reach` units away. It is
/// Sklansky's network, whose first two rounds stay within the halves of a register, where shuffles are cheaper.
template <class T>
Partial<T> scan_vector(const Monoid<T>& monoid, Partial<T> own, u32 stride, const Var<i32>& reach = step_width) {
  const Var<u32> row = unit_pos() / stride;
  for (u32 half = 1; half * stride < step_width; half *= 2) {
    // The upper half of each block of rows takes the result of the lower half's last row.
    const Var<bool> is_upper = (row & half) != 0;
    const Var<u32> distance = select(is_upper, (row % half + 1) * stride, 0);
    const Var<bool> takes = reach > select(is_upper, cast<i32>(distance) - 1, std::numeric_limits<i32>::max());
    own = monoid({monoid.value_if(takes, plane_shuffle(own.value, unit_pos() - distance))}, own);
  }
  return own;
}

/// The result of `scan_vector` without each unit's own value.
template <class T>
Partial<T> without_own(const Monoid<T>& monoid, const Partial<T>& through, u32 stride,
                       const Var<i32>& reach = step_width) {
  const Var<T> before = plane_shuffle(through.value, (unit_pos() - stride) % step_width);
  return {monoid.value_if((unit_pos() >= stride) & (reach >= stride), before)};
}

/// The element at a position in row-major order, converted to `T`, or the identity if it does not exist.
template <class T, class In>
auto load_partial(const Monoid<widened_t<T>>& monoid, const Tensor<const In>& in, const Var<usize>& position,
                  const Var<bool>& exists) {
  Partial<widened_t<T>> own = monoid.identity();
  if_(exists, [&] { own.value = cast<widened_t<T>>(cast<T>(in[offset_of(in, position)])); });
  return own;
}

/// A tile has whole vectors and whole rows, and stays in the second cache.
inline u32 narrow_tile_size(u32 columns) { return round_up(8192U, columns * step_width); }

/// The first pass scans a tile into shared memory, and the second puts the result of the earlier tiles before each.
template <class In, class T, class Out>
const auto& scan_narrow_columns_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<bool> is_inclusive, Comptime<u32> columns,
                       Var<usize> matrices, Var<usize> size, Tensor<const In> in, Tensor<Out> out, Array<u64> state) {
    const Monoid<Acc> monoid(*op);
    const TilePipeline pipeline(state, matrices, size, narrow_tile_size(*columns));
    const SharedMemory<Acc> staged(narrow_tile_size(*columns));
    // Both are for the column that the unit has in the next step: the result so far in its tile, and before that tile.
    Partial<Acc> total = monoid.identity(), prefix = total;
    const auto above_next = [&](const Partial<Acc>& x) {
      return monoid.of_unit(x, step_width - *columns + unit_pos() % *columns);
    };
    const auto advanced = [&](const Partial<Acc>& x) { return step_width % *columns == 0 ? x : above_next(x); };

    const auto scan = [&](const TilePipeline::Step& step) {
      const Var<usize> position = step.line * size + step.first + unit_pos();
      const auto own = scan_vector(monoid, load_partial<T>(monoid, in, position, unit_pos() < step.length), *columns);
      staged[step.in_tile + unit_pos()] = monoid(total, *is_inclusive ? own : without_own(monoid, own, *columns)).value;
      total = monoid(advanced(total), above_next(own));
    };
    const auto relay = [&](const TilePipeline::Tile& tile) {
      const Slice<Acc> carries = pipeline.carries<Acc>();
      prefix.value = monoid.value_if(tile.first != 0, carries[unit_pos()]);
      carries[unit_pos()] = monoid(prefix, total).value;
      total = monoid.identity();
    };
    const auto store = [&](const TilePipeline::Step& step) {
      const Var<Out> result = cast<Out>(monoid(prefix, {staged[step.in_tile + unit_pos()]}).value);
      if_(unit_pos() < step.length, [&] { out[offset_of(out, step.line * size + step.first + unit_pos())] = result; });
      prefix = advanced(prefix);
    };
    pipeline.run(step_width, scan, relay, store);
  };
  return kernel_of("ops_scan_narrow_columns", body, bounds);
}

/// Takes the elements in row-major order as matrices of up to `step_width` columns, and scans down those. So with one
/// column, a matrix is a long row. The views overlap only in place.
template <class T, class In, class Out>
void scan_narrow_columns(const DeviceOrStream& on, const Scan<T>& scan, u64 matrices, u32 columns,
                         const TensorView<In>& in, const TensorView<Out>& out) {
  const u64 size = in.size() / matrices;
  on.launch(scan_narrow_columns_kernel<In, T, Out>(bounds_of(scan.op)),
            TilePipeline::launch(on, matrices, size, narrow_tile_size(columns)), scan.op, scan.is_inclusive, columns,
            matrices, size, flattened(in), flattened(out), on.zeros<u64>(TilePipeline::state_words(step_width)));
}

/// A cube has `chunk` elements, which are whole rows, and so needs nothing from another. If the rows' length divides a
/// vector it is also the `fixed_length`: each unit then stays in its column, and half of the work is folded away.
template <class In, class T, class Out>
const auto& scan_short_rows_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<bool> is_inclusive, Comptime<u32> fixed_length,
                       Var<usize> count, Var<usize> chunk, Var<u32> length, Tensor<const In> in, Tensor<Out> out) {
    const Monoid<Acc> monoid(*op);
    const Var<usize> begin = cube_pos() * chunk, end = cube::min(begin + chunk, count);
    if (*fixed_length != 0) length = *fixed_length;
    const Var<u32> advance = step_width % length;
    Var<u32> column = unit_pos() % length;
    Partial<Acc> before = monoid.identity();  // the part of the unit's row that earlier steps had
    const auto step = [&](const Var<usize>& position, const Var<bool>& exists) {
      const Var<i32> reach = cast<i32>(column);
      const auto own = scan_vector(monoid, load_partial<T>(monoid, in, position, exists), 1, reach);
      const Var<Out> result = cast<Out>(monoid(before, *is_inclusive ? own : without_own(monoid, own, 1, reach)).value);
      if_(exists, [&] { out[offset_of(out, position)] = result; });
      // The difference wraps to a large number unless the row has ended.
      column = cube::min(column + advance, column + advance - length);
      // A row that began before this step keeps what it had. So no shuffle lies on the path from step to step.
      const Var<i32> earlier = cast<i32>(column - unit_pos());
      before = monoid({monoid.value_if(earlier > step_width, before.value)},
                      {monoid.value_if(earlier > 0, monoid.of_unit(own, step_width - 1).value)});
    };
    const Var<usize> whole = end - (end - begin) % step_width;
    for (auto first : range(begin, whole, step_width)) step(first + unit_pos(), true);
    if_(whole < end, [&] { step(whole + unit_pos(), whole + unit_pos() < end); });
  };
  return kernel_of("ops_scan_short_rows", body, bounds);
}

/// Takes the elements in row-major order as rows of `length`. The views overlap only in place.
template <class T, class In, class Out>
void scan_short_rows(const DeviceOrStream& on, const Scan<T>& scan, u32 length, const TensorView<In>& in,
                     const TensorView<Out>& out) {
  const u64 chunk = narrow_tile_size(length);
  on.launch(scan_short_rows_kernel<In, T, Out>(bounds_of(scan.op)), Launch{divide_up(in.size(), chunk), step_width},
            scan.op, scan.is_inclusive, step_width % length == 0 ? length : 0, in.size(), chunk, length, flattened(in),
            flattened(out));
}

}  // namespace cube::ops::detail
