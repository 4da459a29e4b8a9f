// The one kernel behind all reductions.
//
// If the reduced axis is the contiguous one, a group of units shares each row. Otherwise each unit stays in its own
// columns, so that neighbouring units still read neighbouring elements. Nothing is atomic, so the order of the
// operations depends only on the layout of the input.
#pragma once

#include <concepts>
#include <cube/ops/common/rows.hpp>
#include <vector>

namespace cube::ops::detail {

/// What a reduction stores.
enum class ReductionResult : u8 {
  value,
  mean,
  argmin,  ///< The position of the first element that has the value. The operator must be `extremum(true)`.
  argmax,
};

inline bool is_position(ReductionResult result) {
  return result == ReductionResult::argmin || result == ReductionResult::argmax;
}

/// Unlike the language's `min` and `max`, this propagates a NaN, and does not order the two zeros.
template <class T>
BinaryOp<T> extremum(bool is_min) {
  if constexpr (std::floating_point<T>) {
    using Operand = const Var<T>&;
    return is_min ? BinaryOp<T>::stateless([](Operand a, Operand b) { return select((a < b) | isnan(a), a, b); },
                                           Bounds::unchecked)
                  : BinaryOp<T>::stateless([](Operand a, Operand b) { return select((a > b) | isnan(a), a, b); },
                                           Bounds::unchecked);
  } else {
    return is_min ? minimum<T>() : maximum<T>();
  }
}

/// What the kernel is specialized for.
struct ReductionConfig {
  ReductionResult result = ReductionResult::value;
  int kept_axes = 0;  ///< They come first in the input, and there is at least one.
  bool is_by_columns = false;
  u32 group = 1;  ///< the units along the contiguous axis
  bool is_ragged = false;
  bool stores_vectors = false;
  bool is_first_pass = true, is_last_pass = true;

  bool operator==(const ReductionConfig&) const = default;
};

/// The loads that a unit issues before it uses the first, which hides their latency.
constexpr u32 reduction_loads_in_flight(u32 width) { return width == 1 ? 8 : 4; }

/// One launch, as the kernel sees it. Cubes along x have different outputs, and cubes along y different parts of the
/// reduced axis.
template <class In, class Acc, class Out>
struct ReductionPass {
  const BinaryOp<Acc>& combine;
  const ReductionConfig& config;
  Var<Acc> identity, divisor;
  Var<usize> outputs, length, misalignment, part_size;
  Tensor<const In> in;
  Array<const u64> original_positions;  ///< After the first pass, where each element of `in` came from.
  Tensor<Out> out;
  Array<Acc> partial_values;  ///< Every pass but the last writes these, and not `out`.
  Array<u64> partial_positions;

  Vars<Acc> accumulators = {};
  Vars<usize> positions = {};

  void reduce_rows() {
    const Var<usize> row = cube_pos_x() * Var<usize>(cube_dim() / config.group) + unit_pos() / config.group;
    const Var<usize> start = offset_of(in, row, 0, config.kept_axes);
    const RowPart part(config.group, config.is_ragged, misalignment + start, select(row < outputs, length, 0),
                       cube_pos_y(), cube_count_y(), part_size);
    reset(1);
    const auto add_chunks = [&](const std::vector<Chunk>& chunks) {
      const std::vector<Vars<In>> loaded = load_all(start, chunks);
      for (std::size_t i = 0; i < chunks.size(); ++i) {
        const Vars<Acc> values = cast_each<Acc>(loaded[i]);
        if (is_position(config.result)) {
          for (int k = 0; k < chunks[i].width; ++k) add(0, values[k], chunks[i].position + k, chunks[i].is_valid);
        } else {
          if_(chunks[i].is_valid, [&] { accumulators[0] = combine(accumulators[0], tree_reduce(values, combine)); });
        }
      }
    };
    const u32 loads = reduction_loads_in_flight(vector_width());
    add_chunks(part.head());
    for (auto from : range(part.first(), part.end(), loads * config.group).unroll(1))
      add_chunks(part.vectors(from, loads));
    add_chunks(part.tail());
    reduce_across_units(1, config.group);
    if_((unit_pos() % config.group == 0) & (row < outputs),
        [&] { write(row, start, row * cube_count_y() + cube_pos_y()); });
  }

  /// A cube is `group` units wide and `depth` units deep, and a unit has one vector of columns.
  void reduce_columns() {
    const int width = vector_width();
    const u32 depth = cube_dim() / config.group, loads = reduction_loads_in_flight(width);
    const Var<usize> column = (cube_pos_x() * Var<usize>(config.group) + unit_pos() % config.group) * width;
    const Var<usize> start = offset_of(in, column, 0, config.kept_axes), first = cube_pos_y() * part_size;
    const Var<usize> end = select(column < outputs, cube::min(first + part_size, length), 0);
    reset(width);
    for (auto from : range(first + unit_pos() / config.group, end, loads * depth).unroll(1)) {
      std::vector<Chunk> chunks;
      for (u32 k = 0; k < loads; ++k) chunks.push_back({from + k * depth, width, from + k * depth < end});
      const std::vector<Vars<In>> loaded = load_all(start, chunks);
      for (u32 i = 0; i < loads; ++i) {
        for (int k = 0; k < width; ++k) add(k, cast<Acc>(loaded[i][k]), chunks[i].position, chunks[i].is_valid);
      }
    }
    reduce_across_units(config.group, cube_dim());
    if_((unit_pos() < config.group) & (column < outputs),
        [&] { write(column, start, cube_pos_y() * outputs + column); });
  }

 private:
  void reset(int count) {
    accumulators = Vars<Acc>(count, identity);
    positions = Vars<usize>(is_position(config.result) ? count : 0);
  }

  Var<usize> offset(const Var<usize>& start, const Var<usize>& position) const {
    return start + offset_of(in, position, config.kept_axes, in.rank());
  }

  std::vector<Vars<In>> load_all(const Var<usize>& start, const std::vector<Chunk>& chunks) const {
    std::vector<Vars<In>> loaded;
    loaded.reserve(chunks.size());
    for (const Chunk& chunk : chunks)
      loaded.push_back(load(in, offset(start, chunk.position), chunk.width, chunk.is_valid));
    return loaded;
  }

  static Var<bool> is_nan(const Var<Acc>& value) {
    if constexpr (std::floating_point<Acc>) return isnan(value);
    return false;
  }

  /// A NaN beats every number, and nothing beats a NaN.
  Var<bool> beats(const Var<Acc>& value, const Var<Acc>& best) const {
    const Var<bool> is_no_better =
        config.result == ReductionResult::argmin ? Var<bool>(value >= best) : Var<bool>(value <= best);
    return !(is_no_better | is_nan(best));
  }

  /// Adds an element to accumulator `k`. A unit visits its elements in order, so of equal ones it keeps the first
  /// position. If no element beats the identity, the position stays 0.
  void add(int k, const Var<Acc>& value, const Var<usize>& position, const Var<bool>& is_valid) {
    if (is_position(config.result)) {
      const Var<bool> is_better = is_valid & beats(value, accumulators[k]);
      positions[k] = select(is_better, position, positions[k]);
      accumulators[k] = select(is_better, value, accumulators[k]);
    } else {
      if_(is_valid, [&] { accumulators[k] = combine(accumulators[k], value); });
    }
  }

  /// The position of a result is the smallest among the units that hold the winning value.
  void reduce_across_units(u32 step, u32 group) {
    const Vars<Acc> own = accumulators;
    all_reduce_each(accumulators, step, group, combine);
    if (!is_position(config.result)) return;
    for (std::size_t k = 0; k < own.size(); ++k)
      positions[k] = select((own[k] == accumulators[k]) | is_nan(own[k]), positions[k], length);
    all_reduce_each(positions, step, group, minimum<usize>());
  }

  template <class T>
  void store_all(const Slice<T>& memory, const Var<usize>& offset, const Var<usize>& stride, const Vars<T>& values) {
    if (config.stores_vectors) return store(memory, offset, values);
    for (std::size_t k = 0; k < values.size(); ++k) memory[offset + k * stride] = values[k];
  }

  void write(const Var<usize>& output, const Var<usize>& start, const Var<usize>& partial_offset) {
    Vars<u64> found = cast_each<u64>(positions);
    if (!config.is_first_pass) {
      for (std::size_t k = 0; k < found.size(); ++k) found[k] = original_positions[offset(start + k, positions[k])];
    }
    if (!config.is_last_pass) {
      store_all(partial_values, partial_offset, 1, accumulators);
      if (!found.empty()) store_all(partial_positions, partial_offset, 1, found);
      return;
    }
    if (config.result == ReductionResult::mean) {
      for (Var<Acc>& sum : accumulators) sum /= divisor;
    }
    store_all(out, offset_of(out, output), out.stride(out.rank() - 1),
              found.empty() ? cast_each<Out>(accumulators) : cast_each<Out>(found));
  }
};

template <class In, class Acc, class Out>
const auto& reduction_kernel(Bounds bounds) {
  const auto body = [](Comptime<BinaryOp<Acc>> combine, Comptime<ReductionConfig> config, Var<Acc> identity,
                       Var<Acc> divisor, Var<usize> outputs, Var<usize> length, Var<usize> misalignment,
                       Var<usize> part_size, Tensor<const In> in, Array<const u64> original_positions, Tensor<Out> out,
                       Array<Acc> partial_values, Array<u64> partial_positions) {
    ReductionPass<In, Acc, Out> pass{*combine, *config,        identity,         divisor, outputs,
                                     length,   misalignment,   part_size,        in,      original_positions,
                                     out,      partial_values, partial_positions};
    config->is_by_columns ? pass.reduce_columns() : pass.reduce_rows();
  };
  return kernel_of("ops_reduce", body, bounds);
}

}  // namespace cube::ops::detail
