// The kernel for a copy, or a map of one input, whose input and output are contiguous along different axes.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/access.hpp>
#include <optional>
#include <vector>

namespace cube::ops::detail {

/// A cube's tile in a batch of matrices, whose axes are the last two. The input is contiguous down a column, and the
/// output along a row. A matrix has `across` by `down` tiles.
struct TransposeTile {
  template <class In, class Out>
  TransposeTile(const Tensor<const In>& in, const Tensor<Out>& out, const Var<usize>& across, const Var<usize>& down,
                u32 height, u32 width)
      : top(cube_pos() / across % down * height),
        left(cube_pos() % across * width),
        rows(in.shape(in.rank() - 2)),
        columns(in.shape(in.rank() - 1)),
        in_start(offset_of(in, cube_pos() / across / down, 0, in.rank() - 2)),
        out_start(offset_of(out, cube_pos() / across / down, 0, out.rank() - 2)) {}

  /// Whether this element of the tile lies inside the matrix.
  Var<bool> is_inside(const Var<u32>& row, const Var<u32>& column) const {
    return (top + row < rows) & (left + column < columns);
  }
  /// In the input if the tensor is const, and otherwise in the output.
  template <class T>
  Var<usize> offset(const Tensor<T>& tensor, const Var<u32>& row, const Var<u32>& column) const {
    const int rank = tensor.rank();
    return (std::is_const_v<T> ? in_start : out_start) + (top + row) * tensor.stride(rank - 2) +
           (left + column) * tensor.stride(rank - 1);
  }

  Var<usize> top, left, rows, columns, in_start, out_start;
};

/// For `transpose_in_registers`, the units of a cube form a square with this side.
inline constexpr u32 transpose_units_side = 16;

/// Each unit loads a square of vectors and stores its transpose, which needs no shared memory and no barrier. A plane
/// of 32 takes 8 by 4 squares, so it loads runs of 128 bytes and stores runs of 64.
template <class In, class Out>
void transpose_in_registers(const DeviceFunction<Out(In)>& convert, const TransposeTile& tile,
                            const Tensor<const In>& in, const Tensor<Out>& out) {
  const int side = vector_width();
  const u32 plane_rows = std::min(plane_dim(), 8U), plane_columns = plane_dim() / plane_rows;
  const u32 planes_down = transpose_units_side / plane_rows;
  const Var<u32> row = (unit_pos_plane() % plane_rows + plane_pos() % planes_down * plane_rows) * side;
  const Var<u32> column = (unit_pos_plane() / plane_rows + plane_pos() / planes_down * plane_columns) * side;
  exit_if(!tile.is_inside(row, column));
  std::vector<Vars<In>> columns;
  columns.reserve(side);
  for (int k = 0; k < side; ++k) columns.push_back(load(in, tile.offset(in, row, column + k), side));
  for (int k = 0; k < side; ++k) {
    Vars<Out> transposed;
    for (const Vars<In>& loaded : columns) transposed.push_back(convert(loaded[k]));
    store(out, tile.offset(out, row + k, column), transposed);
  }
}

/// For any extents and alignment: units load down the columns of a tile, and store along its rows.
template <class In, class Out>
void transpose_in_shared_memory(const DeviceFunction<Out(In)>& convert, const TransposeTile& tile,
                                const Tensor<const In>& in, const Tensor<Out>& out, u32 height, u32 width) {
  // The tile is stored as lines along its longer side. An access across the lines takes a few elements from each, so
  // padding each line by that many, and by at least one bank, avoids bank conflicts.
  constexpr u32 element_bytes = sizeof(In), bank_bytes = 4, all_banks_bytes = 128;
  const u32 lines = std::min(height, width), units_per_access = std::min(plane_dim(), all_banks_bytes / element_bytes);
  const u32 pitch = std::max(height, width) + std::max(units_per_access / lines, divide_up(bank_bytes, element_bytes));
  const SharedMemory<In> staged(pitch * lines);
  const auto index = [&](const Var<u32>& row, const Var<u32>& column) {
    return height < width ? Var<u32>(row * pitch + column) : Var<u32>(column * pitch + row);
  };
  Vars<In> loaded;
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const Var<u32> row = (first + unit_pos()) % height, column = (first + unit_pos()) / height;
    loaded.push_back(load(in, tile.offset(in, row, column), 1, tile.is_inside(row, column))[0]);
  }
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const auto position = first + unit_pos();
    staged[index(position % height, position / height)] = loaded[first / cube_dim()];
  }
  sync_cube();
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const Var<u32> row = (first + unit_pos()) / width, column = (first + unit_pos()) % width;
    if_(tile.is_inside(row, column), [&] { out[tile.offset(out, row, column)] = convert(staged[index(row, column)]); });
  }
}

template <class In, class Out>
const auto& transpose_kernel(Bounds bounds) {
  const auto body = [](Comptime<DeviceFunction<Out(In)>> convert, Comptime<u32> height, Comptime<u32> width,
                       Var<usize> across, Var<usize> down, Tensor<const In> in, Tensor<Out> out) {
    const TransposeTile tile(in, out, across, down, *height, *width);
    if (vector_width() > 1) return transpose_in_registers(*convert, tile, in, out);
    transpose_in_shared_memory(*convert, tile, in, out, *height, *width);
  };
  return kernel_of("ops_transpose", body, bounds);
}

inline constexpr u32 transpose_cube_dim = transpose_units_side * transpose_units_side;

struct TransposePlan {
  Layout in, out;  ///< batches of matrices, as TransposeTile takes them
  u32 vector_width = 1;
  u32 height = 0, width = 0;  ///< of a tile
};

/// Gives nothing if the elementwise kernel does as well. The layouts have one shape, which is not empty.
inline std::optional<TransposePlan> plan_transpose(const Target& target, const Layout& given_in,
                                                   const Layout& given_out, u32 widest) {
  const AxisOrder output_order = given_out.memory_order();
  TransposePlan plan{given_in.with_axes(output_order), given_out.with_axes(output_order)};
  Layout &in = plan.in, &out = plan.out;
  Layout* const both[] = {&in, &out};
  Layout::coalesce_together(both);
  if (in.rank() < 2 || in.strides.back() == 0) return {};
  const u64 innermost = in.memory_order().back(), last = in.rank() - 1;
  if (innermost == last) return {};

  // The input's innermost axis counts the rows of the matrices, and the output's their columns.
  AxisOrder order;
  for (u64 axis = 0; axis < last; ++axis) {
    if (axis != innermost) order.push_back(axis);
  }
  order.insert(order.end(), {innermost, last});
  in = in.with_axes(order);
  out = out.with_axes(order);
  const u64 rows = in.shape[last - 1], columns = in.shape[last];
  // Small matrices would leave most of a tile empty, and the cache keeps the sectors that a plain copy uses in part.
  if (rows * columns <= transpose_cube_dim) return {};
  const Layout in_by_columns = in.without_axis(last - 1).followed_by(in.with_axes({last - 1}));
  if (in.rank() == 2) {
    // A single matrix becomes a batch of one.
    in = in.with_axes({}).coalesced().followed_by(in);
    out = out.with_axes({}).coalesced().followed_by(out);
  }

  if (in_by_columns.has_vectors(widest) && out.has_vectors(widest) && std::min(rows, columns) >= 8 * widest) {
    plan.vector_width = widest;
    plan.height = plan.width = transpose_units_side * widest;
  } else {
    // A narrow matrix gets a narrow tile, so that few units idle.
    constexpr u64 area = 8 * transpose_cube_dim;
    const u64 width = std::min(std::bit_ceil(columns), area / std::min<u64>(std::bit_ceil(rows), target.plane_dim()));
    plan.width = static_cast<u32>(width);
    plan.height = static_cast<u32>(area / width);
  }
  return plan;
}

/// Launches the kernel if the views call for a transpose, and returns whether they do. They may overlap only in place,
/// which never does.
template <class In, class Out>
bool try_transpose(const DeviceOrStream& on, const DeviceFunction<Out(In)>& convert, const TensorView<In>& in,
                   const TensorView<Out>& out) {
  const auto plan = plan_transpose(on.target(), Layout(in).broadcast(out.shape()), Layout(out), full_width<In, Out>);
  if (!plan) return false;
  const u64 rows = plan->in.shape.end()[-2], columns = plan->in.shape.back();
  const u64 across = divide_up(columns, plan->width), down = divide_up(rows, plan->height);
  const Launch launch{plan->in.count() / rows / columns * across * down, transpose_cube_dim, plan->vector_width};
  on.launch(transpose_kernel<In, Out>(convert.bounds()), launch, convert, plan->height, plan->width, across, down,
            plan->in.applied_to(in), plan->out.applied_to(out));
  return true;
}

}  // namespace cube::ops::detail
