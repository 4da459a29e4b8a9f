// The kernels of gather and scatter, which move the rows of a table that a list of indices names.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/lanes.hpp>
#include <cube/ops/placement.hpp>

namespace cube::ops::detail {

/// The index as a row of a table. One that is out of range ends the unit and fails the launch with a BoundsError,
/// whatever the kernel's Bounds.
template <class Index>
Var<usize> checked_row(const Var<Index>& index, const Var<usize>& rows) {
  exit_if(!expect_below(index, rows,
                        "index {} is out of bounds for axis 0 of the table, of size {size}. Give indices from 0 up to "
                        "one less than that"));
  return cast<usize>(index);
}

/// Which way the rows go, and how a scatter finds the last of equal indices.
enum class RowMove : u8 {
  gather,
  scatter_by_search,  ///< It compares each index with those after it, which needs no other launch.
  scatter_by_owners,  ///< `owners` holds, for each row that is named, the last position that names it.
};

/// The search takes quadratic time, so it is for no more indices than this.
inline constexpr u64 max_searched_indices = 1024;

struct RowMoveForm {
  RowMove move;
  int index_axes;  ///< of the side that has a row for each index

  bool operator==(const RowMoveForm&) const = default;
};

/// Both sides end in the same axes. A *line* is a run along the last of those, and the units along x share a segment of
/// one line. So on a processor the index is a scalar and the accesses are consecutive.
template <class From, class Index, class To>
const auto& move_rows_kernel(RowMove move) {
  const auto body = [](Comptime<RowMoveForm> form, Var<usize> count, Var<usize> lines, Var<usize> segments,
                       Var<usize> segment_length, Tensor<const Index> indices, Array<const u32> owners,
                       Tensor<const Vector<stored_t<From>>> from, Tensor<Vector<stored_t<To>>> to) {
    const bool is_gather = form->move == RowMove::gather;
    const Var<usize> task = cube_pos() * cube_dim_y() + unit_pos_y();
    const Var<usize> position = task / segments / lines, line = task / segments % lines;
    exit_if(position >= count);
    const Var<Index> index = indices[offset_of(indices, position)];
    const Var<usize> row = checked_row(index, is_gather ? from.shape(0) : to.shape(0));

    if (form->move == RowMove::scatter_by_owners) exit_if(owners[row] != position);
    if (form->move == RowMove::scatter_by_search) {
      Var<u32> repeats;
      for (auto later : range(position + 1, count)) repeats += cast<u32>(indices[offset_of(indices, later)] == index);
      exit_if(repeats != 0);
    }

    const auto line_start = [&](const auto& side, bool is_table) -> Var<usize> {
      const int outer = is_table ? 1 : form->index_axes;
      return offset_of(side, is_table ? row : position, 0, outer) + offset_of(side, line, outer, side.rank() - 1);
    };
    const Var<usize> source = line_start(from, is_gather), target = line_start(to, !is_gather);
    const Var<usize> begin = task % segments * segment_length;
    const Var<usize> end = cube::min(begin + segment_length, to.shape(to.rank() - 1));
    for (auto first : range(begin, end, cube_dim_x())) {
      const auto column = first + unit_pos_x();
      if_(column < end, [&] {
        to[target + column * to.stride(to.rank() - 1)] =
            cast<stored_t<To>>(cast<To>(from[source + column * from.stride(from.rank() - 1)]));
      });
    }
  };
  const auto& gather = made_once([&] {
    return Kernel{"ops_gather", body, {.bounds = Bounds::unchecked, .trace_once = true, .detail_fills_outputs = true}};
  });
  const auto& scatter = made_once([&] {
    return Kernel{"ops_scatter", body, {.bounds = Bounds::unchecked, .trace_once = true}};
  });
  return move == RowMove::gather ? gather : scatter;
}

/// For each row that is named, the last position that names it. The other rows are not even cleared, so the time does
/// not depend on the table's size.
template <class Index>
Buffer<u32> find_owners(const DeviceOrStream& on, const TensorView<Index>& indices, u64 rows) {
  const auto body = [](Var<bool> clears, Var<usize> count, Tensor<const Index> named, Array<u32> owners) {
    exit_if(absolute_pos() >= count);
    const Var<usize> row = checked_row(Var<Index>(named[offset_of(named, absolute_pos())]), owners.size());
    if_(clears, [&] { atomic_store(owners[row], 0); }).else_([&] {
      atomic_max(owners[row], cast<u32>(absolute_pos()));
    });
  };
  const auto& kernel = kernel_of("ops_scatter_owners", body);
  Buffer<u32> owners = scratch_buffer<u32>(on, rows);
  const u64 count = count_of(shape_of(indices));
  for (const bool clears : {true, false}) on.launch(kernel, cover_units(count), clears, count, indices, owners);
  return owners;
}

/// A layout as three runs of axes: those that pick a row, those that pick a line in it, and the line.
struct RowLayout {
  RowLayout(const Layout& whole, std::size_t row_axis) : rows(part(whole, 0, row_axis)), lines(part(whole, row_axis)) {}

  /// Moves the last axis of `lines` to the line, if the line stays evenly spaced on both sides.
  static bool extend_lines(RowLayout& a, RowLayout& b) {
    if (a.lines.rank() == 0 || !a.can_extend_line() || !b.can_extend_line()) return false;
    a.extend_line();
    b.extend_line();
    return true;
  }

  /// The table keeps its one axis of rows as it is, since indices are checked against it.
  Layout joined(bool is_table) const {
    Layout all = (is_table ? rows : rows.merged()).around(lines.merged());
    all.add_axis(length, step);
    for (std::size_t axis = 0; axis + 1 < all.rank(); ++axis) all.strides[axis] *= all.shape[axis] > 1;
    return all;
  }

  Layout rows, lines;
  u64 length = 1, step = 1;

 private:
  static Layout part(const Layout& layout, std::size_t begin, std::size_t end = ~std::size_t{0}) {
    AxisOrder axes;
    for (std::size_t axis = begin; axis < std::min(end, layout.rank()); ++axis) axes.push_back(axis);
    return layout.along(axes);
  }

  bool can_extend_line() const {
    return length == 1 || lines.shape.back() == 1 || lines.strides.back() == length * step;
  }
  void extend_line() {
    if (length == 1 && lines.shape.back() != 1) step = lines.strides.back();
    length *= lines.shape.back();
    lines = lines.without(lines.rank() - 1);
  }
};

/// The shapes have been checked, and `to` overlaps neither input.
template <class From, class To, class Index>
void move_rows(const DeviceOrStream& on, bool is_gather, const TensorView<stored_t<From>>& from,
               const TensorView<Index>& indices, const TensorView<stored_t<To>>& to) {
  const u64 count = count_of(shape_of(indices)), index_axes = shape_of(indices).size();
  RowLayout source(Layout(from), is_gather ? 1 : index_axes), target(Layout(to), is_gather ? index_axes : 1);
  while (RowLayout::extend_lines(source, target)) continue;
  const u64 lines = target.lines.count(), length = target.length;
  if (count == 0 || lines == 0 || length == 0) return;
  const Layout reads = source.joined(is_gather), writes = target.joined(!is_gather);

  // On a processor the units are the vector, and a long segment spreads the cost of finding its line.
  const bool is_processor = queue_target(on).simd_bytes() != 0;
  constexpr u32 widest = full_width<From, To>;
  const bool has_vectors = !is_processor && reads.has_vectors(widest) && writes.has_vectors(widest);
  const u32 width = has_vectors ? widest : 1;
  const u64 group = std::min<u64>(std::bit_ceil(length / width), plane_units);
  const u64 groups = (is_processor ? plane_units : cube_units) / group;
  const u64 segment_length = group * (is_processor ? 256 : 4), segments = divide_up(length / width, segment_length);

  const TensorView<Index> named = Layout(indices).merged().over(indices);
  const RowMove move = is_gather                       ? RowMove::gather
                       : count <= max_searched_indices ? RowMove::scatter_by_search
                                                       : RowMove::scatter_by_owners;
  const Buffer<u32> owners = move == RowMove::scatter_by_owners ? find_owners(on, named, to.shape(0)) : Buffer<u32>();
  const RowMoveForm form{move, static_cast<int>((is_gather ? target : source).rows.merged().rank())};
  const Launch launch{
      .cubes = divide_up(count * lines * segments, groups), .units = {group, groups}, .vector_width = width};
  on.launch(move_rows_kernel<From, Index, To>(move), launch, form, count, lines, segments, segment_length, named,
            owners, reads.over(from), writes.over(to));
}

}  // namespace cube::ops::detail
