// The copies, and the maps of one input, in which the input and the output are consecutive along different axes.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/lanes.hpp>
#include <vector>

namespace cube::ops::detail {

/// A cube's part of a batch of matrices whose axes are the last two. The input is consecutive down a column, and the
/// output along a row.
struct MatrixTile {
  template <class In, class Out>
  MatrixTile(const Tensor<const In>& in, const Tensor<Out>& out, const Var<usize>& across, const Var<usize>& down,
             u32 height, u32 width)
      : top(cube_pos() / across % down * height),
        left(cube_pos() % across * width),
        rows(in.shape(in.rank() - 2)),
        columns(in.shape(in.rank() - 1)),
        in_start(offset_of(in, cube_pos() / across / down, 0, in.rank() - 2)),
        out_start(offset_of(out, cube_pos() / across / down, 0, out.rank() - 2)) {}

  Var<bool> holds(const Var<u32>& row, const Var<u32>& column) const {
    return (top + row < rows) & (left + column < columns);
  }
  template <class T>
  Var<usize> offset(const Tensor<T>& tensor, const Var<u32>& row, const Var<u32>& column) const {
    const int rank = tensor.rank();
    return (std::is_const_v<T> ? in_start : out_start) + (top + row) * tensor.stride(rank - 2) +
           (left + column) * tensor.stride(rank - 1);
  }

  Var<usize> top, left, rows, columns, in_start, out_start;
};

/// Each unit loads a square of vectors and stores its transpose, so the turn costs no shared memory and no barrier. A
/// plane takes 8 by 4 squares: it loads runs of 128 bytes and stores runs of 64.
template <class In, class Out>
void turn_in_registers(const Function<Out, In>& convert, const MatrixTile& tile, const Tensor<const In>& in,
                       const Tensor<Out>& out) {
  const int side = vector_width();
  const Var<u32> row = (unit_pos_plane() % 8 + plane_pos() % 2 * 8) * side;
  const Var<u32> column = (unit_pos_plane() / 8 + plane_pos() / 2 * 4) * side;
  exit_if(!tile.holds(row, column));
  std::vector<Lanes<In>> columns;
  columns.reserve(side);
  for (int k = 0; k < side; ++k) columns.push_back(load(in, tile.offset(in, row, column + k), side));
  for (int k = 0; k < side; ++k) {
    Lanes<Out> turned;
    for (const Lanes<In>& loaded : columns) turned.push_back(convert(loaded[k]));
    store(out, tile.offset(out, row + k, column), turned);
  }
}

/// For any extents and alignment: units load down the columns of a tile, and store along its rows.
template <class In, class Out>
void turn_in_shared_memory(const Function<Out, In>& convert, const MatrixTile& tile, const Tensor<const In>& in,
                           const Tensor<Out>& out, u32 height, u32 width) {
  // The tile lies in lines along its longer side. Going across them, the units that share the banks take a few
  // elements of each, and each line starts that much further round the banks than the one before.
  const auto lines = static_cast<u32>(std::min<u64>(height, width));
  const u64 sharing = std::min<u64>(plane_units, 128 / sizeof(In)), in_bank = divide_up(4, sizeof(In));
  const auto pitch = static_cast<u32>(std::max<u64>(height, width) + std::max<u64>(sharing / lines, in_bank));
  const SharedMemory<In> turned(pitch * lines);
  const auto place = [&](const Var<u32>& row, const Var<u32>& column) {
    return height < width ? Var<u32>(row * pitch + column) : Var<u32>(column * pitch + row);
  };
  Lanes<In> loaded;
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const Var<u32> row = (first + unit_pos()) % height, column = (first + unit_pos()) / height;
    loaded.push_back(load(in, tile.offset(in, row, column), 1, tile.holds(row, column))[0]);
  }
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const auto position = first + unit_pos();
    turned[place(position % height, position / height)] = loaded[first / cube_dim()];
  }
  sync_cube();
  for (u32 first = 0; first < height * width; first += cube_dim()) {
    const Var<u32> row = (first + unit_pos()) / width, column = (first + unit_pos()) % width;
    if_(tile.holds(row, column), [&] { out[tile.offset(out, row, column)] = convert(turned[place(row, column)]); });
  }
}

template <class In, class Out>
const auto& transpose_kernel(Bounds bounds) {
  const auto body = [](Comptime<Function<Out, In>> convert, Comptime<u32> height, Comptime<u32> width,
                       Var<usize> across, Var<usize> down, Tensor<const In> in, Tensor<Out> out) {
    const MatrixTile tile(in, out, across, down, *height, *width);
    vector_width() > 1 ? turn_in_registers(*convert, tile, in, out)
                       : turn_in_shared_memory(*convert, tile, in, out, *height, *width);
  };
  return kernel_of("ops_transpose", body, bounds);
}

struct TransposePlan {
  Layout in, out;  ///< of a batch of matrices, as a MatrixTile takes them
  u32 vector_width = 1;
  u32 height = 0, width = 0;  ///< of a tile, or 0 if the copy is no transpose
};

/// The layouts have one shape, which is not empty.
inline TransposePlan plan_transpose(const Layout& given_in, const Layout& given_out, u32 widest) {
  // Axes are merged only where they can be in both.
  TransposePlan plan{given_in.along({}), given_out.along({})};
  Layout &in = plan.in, &out = plan.out;
  for (const u64 axis : given_out.memory_order()) {
    const u64 extent = given_out.shape[axis], from = given_in.strides[axis], to = given_out.strides[axis];
    if (extent == 1) continue;
    if (in.rank() != 0 && in.strides.back() == extent * from && out.strides.back() == extent * to) {
      in.shape.back() = out.shape.back() *= extent;
      in.strides.back() = from, out.strides.back() = to;
    } else {
      in.add_axis(extent, from), out.add_axis(extent, to);
    }
  }
  if (in.rank() < 2 || in.strides.back() == 0) return {};
  const u64 fastest = in.memory_order().back(), last = in.rank() - 1;
  if (fastest == last) return {};

  AxisOrder order;
  for (u64 axis = 0; axis < last; ++axis) {
    if (axis != fastest) order.push_back(axis);
  }
  order.insert(order.end(), {fastest, last});
  in = in.along(order), out = out.along(order);
  const u64 rows = in.shape[last - 1], columns = in.shape[last];
  // Such matrices would leave most of a tile empty, and the cache holds what a plain copy wastes of their sectors.
  if (rows * columns <= cube_units) return {};
  const Layout in_turned = in.without(last - 1).around(in.along({last - 1}));
  if (in.rank() == 2) {
    in = in.along({}).merged().around(in);
    out = out.along({}).merged().around(out);
  }

  if (in_turned.has_vectors(widest) && out.has_vectors(widest) && std::min<u64>(rows, columns) >= 8 * widest) {
    plan.vector_width = widest;
    plan.height = plan.width = 16 * widest;
  } else {
    // A narrow matrix gets a narrow tile, so that few units idle.
    constexpr u64 area = 8 * cube_units;
    const u64 width = std::min<u64>(std::bit_ceil(columns), area / std::min<u64>(std::bit_ceil(rows), plane_units));
    plan.width = static_cast<u32>(width);
    plan.height = static_cast<u32>(area / width);
  }
  return plan;
}

/// Does the work and says so, if the views need a transpose. They overlap only in place, which needs none.
template <class In, class Out>
bool run_transpose(const DeviceOrStream& on, const Function<Out, In>& convert, const TensorView<In>& in,
                   const TensorView<Out>& out) {
  const TransposePlan plan = plan_transpose(Layout(in).broadcast(shape_of(out)), Layout(out), full_width<In, Out>);
  if (plan.width == 0) return false;
  const u64 rows = plan.in.shape.end()[-2], columns = plan.in.shape.back();
  const u64 across = divide_up(columns, plan.width), down = divide_up(rows, plan.height);
  const Launch launch{plan.in.count() / rows / columns * across * down, cube_units, plan.vector_width};
  on.launch(transpose_kernel<In, Out>(convert.bounds()), launch, convert, plan.height, plan.width, across, down,
            plan.in.over(in), plan.out.over(out));
  return true;
}

}  // namespace cube::ops::detail
