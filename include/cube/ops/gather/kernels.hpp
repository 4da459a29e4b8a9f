// The kernels of gather and scatter, which copy the rows of a table that a list of indices selects, and their launch.
//
// A row may have several axes of its own. A *line* is the longest run at the end of a row that is evenly spaced in both
// the source and the destination.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/access.hpp>
#include <numeric>

namespace cube::ops::detail {

/// The index as a row of a table. One that is out of range ends the unit and fails the launch with a BoundsError,
/// whatever the kernel's Bounds.
template <class Index>
Var<usize> checked_row(const Var<Index>& index, const Var<usize>& rows) {
  exit_if(!check_bounds(index, rows,
                        "index {} is out of bounds for axis 0 of the table, of size {size}. Give indices from 0 up to "
                        "one less than that"));
  return cast<usize>(index);
}

/// The direction of the copy, and how a scatter finds the last of equal indices.
enum class RowCopy : u8 {
  gather,
  scatter_by_search,       ///< It compares each index with those after it, which needs no other launch.
  scatter_by_last_writer,  ///< It looks in the result of `find_last_writers`.
  scatter_in_order,        ///< One cube writes all rows in turn.
};

/// The search takes quadratic time, so it is for no more indices than this.
inline constexpr u64 max_searched_indices = 1024;

/// On `cpu`, one thread writes a row of up to this many elements in less time than it takes to find its last writer.
inline constexpr u64 max_row_in_order = 16;

struct RowCopyConfig {
  RowCopy kind;
  int index_axes;  ///< the leading axes of the tensor that has a row for each index

  bool operator==(const RowCopyConfig&) const = default;
};

/// What a unit moves at a time: a vector of scalars, or one struct.
template <class T>
struct RowPiece : std::type_identity<Vector<stored_t<T>>> {};
template <concepts::Struct S>
struct RowPiece<S> : std::type_identity<S> {};

/// The units along x share a segment of one line. So on `cpu` the index is a scalar, and the accesses are contiguous.
template <class From, class Index, class To>
const auto& copy_rows_kernel(bool for_gather) {
  const auto body = [](Comptime<RowCopyConfig> config, Var<usize> count, Var<usize> lines, Var<usize> segments,
                       Var<usize> segment_length, Tensor<const Index> indices, Array<const u32> last_writers,
                       Tensor<const typename RowPiece<From>::type> from, Tensor<typename RowPiece<To>::type> to) {
    const bool is_gather = config->kind == RowCopy::gather;
    const auto copy_segment = [&](const Var<usize>& task) {
      const Var<usize> position = task / segments / lines, line = task / segments % lines;
      exit_if(position >= count);
      const Var<Index> index = indices[offset_of(indices, position)];
      const Var<usize> row = checked_row(index, is_gather ? from.shape(0) : to.shape(0));

      if (config->kind == RowCopy::scatter_by_last_writer) exit_if(last_writers[row] != position);
      if (config->kind == RowCopy::scatter_by_search) {
        Var<u32> repeats;
        for (auto later : range(position + 1, count)) repeats += cast<u32>(indices[offset_of(indices, later)] == index);
        exit_if(repeats != 0);
      }

      const auto line_start = [&](const auto& tensor, bool is_table) -> Var<usize> {
        const int outer = is_table ? 1 : config->index_axes;
        return offset_of(tensor, is_table ? row : position, 0, outer) +
               offset_of(tensor, line, outer, tensor.rank() - 1);
      };
      const Var<usize> source = line_start(from, is_gather), destination = line_start(to, !is_gather);
      const Var<usize> begin = task % segments * segment_length;
      const Var<usize> end = cube::min(begin + segment_length, to.shape(to.rank() - 1));
      for (auto first : range(begin, end, cube_dim_x())) {
        const auto column = first + unit_pos_x();
        if_(column < end, [&] {
          const Var<usize> read = source + column * from.stride(from.rank() - 1);
          const Var<usize> written = destination + offset_along(to, to.rank() - 1, column);
          if constexpr (concepts::Struct<To>) {
            to[written] = from[read];
          } else {
            to[written] = cast<stored_t<To>>(cast<To>(from[read]));
          }
        });
      }
    };
    if (config->kind != RowCopy::scatter_in_order) return copy_segment(cube_pos() * cube_dim_y() + unit_pos_y());
    for (auto task : range(count * lines * segments)) copy_segment(task);
  };
  return cached_kernel(for_gather ? "ops_gather" : "ops_scatter", body,
                       {.bounds = Bounds::unchecked, .fills_outputs = for_gather}, for_gather);
}

/// For each row that an index selects, the last position in `indices` that selects it. The entries of the other rows
/// are not even cleared, so the time does not depend on the table's size.
template <class Index>
Buffer<u32> find_last_writers(const DeviceOrStream& on, const TensorView<Index>& indices, u64 rows) {
  const auto body = [](Var<bool> clears, Var<usize> count, Tensor<const Index> all, Array<u32> writers) {
    exit_if(absolute_pos() >= count);
    const Var<usize> row = checked_row(Var<Index>(all[offset_of(all, absolute_pos())]), writers.size());
    if_(clears, [&] { atomic_store(writers[row], 0); }).else_([&] {
      atomic_max(writers[row], cast<u32>(absolute_pos()));
    });
  };
  const auto& kernel = kernel_of("ops_scatter_owners", body);
  Buffer<u32> writers = on.scratch<u32>(rows);
  const u64 count = indices.size();
  for (const bool clears : {true, false}) on.launch(kernel, cover_units(count), clears, count, indices, writers);
  return writers;
}

/// A layout in three parts: the axes that select a row, those that select a line in it, and the line.
class LineLayout {
 public:
  /// The line starts as a single element.
  LineLayout(const Layout& whole, std::size_t row_axes)
      : rows(axes_between(whole, 0, row_axes)), lines(axes_between(whole, row_axes, whole.rank())) {}

  /// Moves axes from the end of `lines` into the line, as long as it stays evenly spaced in both layouts.
  static void extend_lines(LineLayout& a, LineLayout& b) {
    while (a.lines.rank() != 0 && a.can_extend_line() && b.can_extend_line()) {
      a.extend_line();
      b.extend_line();
    }
  }

  /// As the kernel takes it. The table's one axis of rows stays as it is, since indices are checked against it.
  Layout combined(bool is_table) const {
    Layout all = (is_table ? rows : rows.coalesced()).followed_by(lines.coalesced());
    all.add_axis(length, step);
    // The vector width must divide every stride, even that of an axis with one element.
    for (std::size_t axis = 0; axis + 1 < all.rank(); ++axis) {
      if (all.shape[axis] <= 1) all.strides[axis] = 0;
    }
    return all;
  }

  Layout rows, lines;
  u64 length = 1, step = 1;

 private:
  static Layout axes_between(const Layout& layout, std::size_t begin, std::size_t end) {
    AxisOrder axes(end - begin);
    std::iota(axes.begin(), axes.end(), begin);
    return layout.with_axes(axes);
  }

  bool can_extend_line() const {
    return length == 1 || lines.shape.back() == 1 || lines.strides.back() == length * step;
  }
  void extend_line() {
    if (length == 1 && lines.shape.back() != 1) step = lines.strides.back();
    length *= lines.shape.back();
    lines = lines.without_axis(lines.rank() - 1);
  }
};

/// The shapes have been checked, and `to` overlaps neither input.
template <class From, class To, class Index>
void copy_rows(const DeviceOrStream& on, bool is_gather, const TensorView<stored_t<From>>& from,
               const TensorView<Index>& indices, const TensorView<stored_t<To>>& to) {
  const u64 count = indices.size(), index_axes = indices.shape().size();
  LineLayout source(Layout(from), is_gather ? 1 : index_axes),
      destination(Layout::with_signs(to), is_gather ? index_axes : 1);
  LineLayout::extend_lines(source, destination);
  const u64 lines = destination.lines.count(), length = destination.length;
  if (count == 0 || lines == 0 || length == 0) return;
  const Layout reads = source.combined(is_gather), writes = destination.combined(!is_gather);

  // On `cpu` the units are the vector's lanes, and a long segment spreads the cost of finding its line.
  const Target target = on.target();
  constexpr u32 widest = concepts::Struct<To> ? 1 : full_width<From, To>;
  const u32 width = !is_cpu(target) && reads.has_vectors(widest) && writes.has_vectors(widest) ? widest : 1;
  const u64 group = std::min<u64>(std::bit_ceil(length / width), target.plane_dim());
  const u64 groups = (is_cpu(target) ? target.plane_dim() : default_cube_dim) / group;
  const u64 segment_length = group * (is_cpu(target) ? 256 : 4), segments = divide_up(length / width, segment_length);

  const TensorView<Index> flat_indices = Layout(indices).coalesced().applied_to(indices);
  const RowCopy kind = is_gather                                              ? RowCopy::gather
                       : is_cpu(target) && lines * length <= max_row_in_order ? RowCopy::scatter_in_order
                       : count <= max_searched_indices                        ? RowCopy::scatter_by_search
                                                                              : RowCopy::scatter_by_last_writer;
  Buffer<u32> last_writers;
  if (kind == RowCopy::scatter_by_last_writer) last_writers = find_last_writers(on, flat_indices, to.shape(0));
  const RowCopyConfig config{kind, static_cast<int>((is_gather ? destination : source).rows.coalesced().rank())};
  Launch launch{.cubes = divide_up(count * lines * segments, groups), .units = {group, groups}, .vector_width = width};
  if (kind == RowCopy::scatter_in_order) launch = {.units = group, .vector_width = width};
  on.launch(copy_rows_kernel<From, Index, To>(is_gather), launch, config, count, lines, segments, segment_length,
            flat_indices, last_writers, reads.applied_to(from), writes.applied_to(to));
}

}  // namespace cube::ops::detail
