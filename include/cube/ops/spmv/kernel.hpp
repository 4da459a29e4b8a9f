// The merge-based product of a CSR matrix and a vector, after Merrill and Garland, and its launch.
//
// The work is a sequence of *steps*: each adds one entry's product to a sum, or ends a row and stores the sum. That
// sequence is the merge of the entries' positions with the rows' ends, so a binary search finds the row and the entry
// at any step. Every unit takes equally many steps, however uneven the rows are. A row that spans units or tiles is
// completed by a segmented scan, so there are no atomic additions, and the bits do not depend on timing.
#pragma once

#include <cube/ops/scan/offsets.hpp>
#include <cube/ops/scan/single_pass.hpp>

namespace cube::ops::detail {

/// The steps of a unit on a GPU. An odd number spreads the units' reads over the banks of shared memory.
inline constexpr u32 spmv_unit_steps = 9;

inline u32 spmv_tile_steps(const Target& target) { return is_cpu(target) ? 16384 : default_cube_dim * spmv_unit_steps; }

/// How many rows end within the first `steps` steps.
template <class Index, class EndOf>
Var<Index> search_merge_path(const Var<Index>& steps, const Var<Index>& rows, const Var<Index>& entries,
                             const EndOf& end_of) {
  Var<Index> low = steps - cube::min(steps, entries), high = cube::min(steps, rows);
  while_([&] { return low < high; },
         [&] {
           const Var<Index> middle = (low + high) / 2;
           if_(cast<Index>(end_of(middle)) + middle < steps, [&] { low = middle + 1; }).else_([&] { high = middle; });
         });
  return low;
}

/// Checks the offsets, and finds the row in which each tile starts. The result's last element is 1 if they are bad.
template <class Offset>
Buffer<u64> find_tile_rows(const DeviceOrStream& on, const TensorView<Offset>& row_offsets, u64 entry_count,
                           u64 tiles) {
  const auto body = [](Var<usize> entries, Tensor<const Offset> offsets, Array<u64> tile_rows) {
    const Var<usize> index = absolute_pos(), rows = offsets.shape(0) - 1, verdict = tile_rows.size() - 1;
    if_(index < verdict, [&] {
      const Var<usize> steps = cube::min(index * spmv_tile_steps(target()), rows + entries);
      tile_rows[index] = search_merge_path(steps, rows, entries, [&](const auto& row) { return offsets(row + 1); });
    });
    if_(index <= rows, [&] { check_offset(offsets, index, entries, [&] { atomic_store(tile_rows[verdict], 1); }); });
  };
  Buffer<u64> tile_rows = on.zeros<u64>(tiles + 2);
  on.launch(cached_kernel("ops_spmv_offsets", body, {.bounds = Bounds::unchecked}),
            cover_units(std::max(row_offsets.size(), tiles + 1)), entry_count, row_offsets, tile_rows);
  return tile_rows;
}

/// One cube's steps. They end the rows from `first_row` up to `end_row`.
template <class Offset, class Column, class Value, class X, class Y>
struct SpmvTile {
  using Acc = real_t<Value, X, Y>;

  /// What a unit's steps leave to do. Earlier units may hold a part of the first row that it ends.
  struct Walk {
    Var<usize> first_row;
    Var<Acc> first_sum;
    Partial<Acc> rest;  ///< the sum since the last row that it ended, and how many it ended
  };

  Tensor<const Offset> offsets;
  Tensor<const Column> columns;
  Tensor<const Value> values;
  Tensor<const X> x;
  Tensor<Y> y;
  Var<usize> first_row, end_row, first_entry, end_entry;

  Walk walk_in_parallel() const {
    const Var<u32> rows = cast<u32>(end_row - first_row), entries = cast<u32>(end_entry - first_entry);
    const SharedMemory<Acc> products(spmv_tile_steps(target()));
    const SharedMemory<u32> ends(spmv_tile_steps(target()));
    load_products(entries, products);
    for (auto row : range(unit_pos(), rows, cube_dim()))
      ends[row] = cast<u32>(cast<usize>(offsets(first_row + row + 1)) - first_entry);
    sync_cube();

    const Var<u32> first_step = cube::min(unit_pos() * spmv_unit_steps, rows + entries);
    Var<u32> row = search_merge_path(first_step, rows, entries, [&](const auto& index) { return ends[index]; });
    Var<u32> entry = first_step - row;
    Walk walk{first_row + row, 0, {}};
    for (u32 step = 0; step < spmv_unit_steps; ++step) {
      if_(row < rows && ends[row] == entry, [&] { end_sum(walk, first_row + row++); }).else_if(entry < entries, [&] {
        walk.rest.value += products[entry++];
      });
    }
    return walk;
  }

  /// On `cpu` one unit takes all the steps, in the plain loop over rows.
  Walk walk_in_sequence() const {
    Walk result{first_row, 0, {}};
    if_(unit_pos() == 0, [&] {
      Walk walk{first_row, 0, {}};
      Var<usize> begin = first_entry;
      for (auto row : range(first_row, end_row + 1)) {
        const Var<usize> end = select(row < end_row, cast<usize>(offsets(row + 1)), end_entry);
        for (auto entry : range(begin, end)) {
          const Var<Column> column = columns(entry);
          if_(check_column(column), [&] { walk.rest.value += cast<Acc>(values(entry)) * cast<Acc>(x(column)); });
        }
        begin = end;
        if_(row < end_row, [&] { end_sum(walk, row); });
      }
      result = walk;
    });
    return result;
  }

 private:
  Var<bool> check_column(const Var<Column>& column) const {
    return check_bounds(column, x.shape(0),
                        "column {} is out of bounds for the vector, of size {size}. Give columns from 0 up to one less "
                        "than that");
  }

  /// The loads are coalesced, and all of a unit's are in flight before it checks the first column.
  void load_products(const Var<u32>& entries, const SharedMemory<Acc>& products) const {
    const auto index = [](u32 k) { return k * cube_dim() + unit_pos(); };
    Vars<Column> own_columns;
    Vars<Value> own_values;
    Vars<X> own_x;
    for (u32 k = 0; k < spmv_unit_steps; ++k) {
      own_columns.emplace_back(select(index(k) < entries, columns(first_entry + index(k)), 0));
      own_values.emplace_back(select(index(k) < entries, values(first_entry + index(k)), 0));
    }
    for (u32 k = 0; k < spmv_unit_steps; ++k) {
      const Var<Column>& column = own_columns[k];
      own_x.emplace_back(select((index(k) < entries) & (column >= 0) & (column < x.shape(0)), x(column), 0));
    }
    for (u32 k = 0; k < spmv_unit_steps; ++k) products[index(k)] = cast<Acc>(own_values[k]) * cast<Acc>(own_x[k]);
    for (u32 k = 0; k < spmv_unit_steps; ++k) if_(index(k) < entries, [&] { check_column(own_columns[k]); });
  }

  void end_sum(Walk& walk, const Var<usize>& row) const {
    if_(walk.rest.heads == 0, [&] { walk.first_sum = walk.rest.value; }).else_([&] {
      y(row) = cast<Y>(walk.rest.value);
    });
    walk.rest = {0, walk.rest.heads + 1};
  }
};

template <class Offset, class Column, class Value, class X, class Y>
const auto& spmv_kernel() {
  const auto body = [](Array<const u64> tile_rows, Tensor<const Offset> offsets, Tensor<const Column> columns,
                       Tensor<const Value> values, Tensor<const X> x, Tensor<Y> y, Array<u64> state) {
    using Acc = real_t<Value, X, Y>;
    exit_if(tile_rows[tile_rows.size() - 1] != 0);
    const SinglePassScan<Acc> pass(Monoid<Acc>(sum_operator<Acc>(), true), state);
    const Var<usize> rows = y.shape(0), begin = pass.tile() * spmv_tile_steps(target());
    const Var<usize> end = cube::min(begin + spmv_tile_steps(target()), rows + values.shape(0));
    // The bounds change no value, but prove to the range analysis that rows need only 32 bits.
    const Var<usize> first_row = cube::min(cast<usize>(tile_rows[pass.tile()]), rows);
    const Var<usize> end_row = cube::min(cast<usize>(tile_rows[pass.tile() + 1]), rows);
    const SpmvTile<Offset, Column, Value, X, Y> tile{offsets, columns,           values,       x, y, first_row,
                                                     end_row, begin - first_row, end - end_row};
    const auto walk = is_cpu(target()) ? tile.walk_in_sequence() : tile.walk_in_parallel();
    std::vector<Partial<Acc>> carries{walk.rest};
    pass.scan(carries, 1, false);
    if_(walk.rest.heads != 0, [&] { y(walk.first_row) = cast<Y>(carries[0].value + walk.first_sum); });
  };
  return kernel_of("ops_spmv", body);
}

/// The views have one axis each, their shapes have been checked, and `y` overlaps none of the others.
template <class Offset, class Column, class Value, class X, class Y>
void launch_spmv(const DeviceOrStream& on, const TensorView<Offset>& offsets, const TensorView<Column>& columns,
                 const TensorView<Value>& values, const TensorView<X>& x, const TensorView<Y>& y) {
  const Target target = on.target();
  const u64 tiles = divide_up(y.size() + values.size(), spmv_tile_steps(target));
  const Buffer<u64> tile_rows = find_tile_rows(on, offsets, values.size(), tiles);
  launch_with_look_back(on, spmv_kernel<Offset, Column, Value, X, Y>(),
                        Launch{tiles, is_cpu(target) ? target.plane_dim() : default_cube_dim}, tile_rows, offsets,
                        columns, values, x, y,
                        on.zeros<u64>(LookBack<real_t<Value, X, Y>>::state_words(target, tiles, true)));
}

}  // namespace cube::ops::detail
