// The kernel behind all reductions, and the passes in which it is launched.
//
// Units share a row if the reduced axis is the consecutive one, and else each keeps to its own columns. Where there are
// too few outputs to fill a GPU, the reduced axis is cut into parts, and a further pass reduces their results. Nothing
// is atomic, so the order of the operations depends only on the layout of the input.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cube/ops/rows.hpp>
#include <vector>

namespace cube::ops::detail {

/// What is made of the combined value.
enum class Outcome : u8 {
  value,
  mean,
  first_min,  ///< the position of the first element that has it. The operator must be `extreme_of(true)`.
  first_max,
};

inline bool is_position(Outcome outcome) { return outcome == Outcome::first_min || outcome == Outcome::first_max; }

/// Unlike the language's `min` and `max`, it passes a NaN on, and takes either of two zeros.
template <class T>
Operator<T> extreme_of(bool is_min) {
  if constexpr (std::floating_point<T>) {
    using Value = const Var<T>&;
    return is_min ? Operator<T>::fixed([](Value a, Value b) { return select((a < b) | isnan(a), a, b); })
                  : Operator<T>::fixed([](Value a, Value b) { return select((a > b) | isnan(a), a, b); });
  } else {
    return is_min ? minimum<T>() : maximum<T>();
  }
}

struct ReductionPlan {
  Outcome outcome = Outcome::value;
  int kept_axes = 0;  ///< They come first in the input, and are at least one.
  bool is_by_columns = false;
  u32 group = 1;  ///< the units along the consecutive axis
  bool is_ragged = false;
  bool stores_vectors = false;
  bool is_first_pass = true, is_last_pass = true;

  bool operator==(const ReductionPlan&) const = default;
};

/// The loads that a unit has in flight.
constexpr u32 loads_in_round(u32 width) { return width == 1 ? 8 : 4; }

/// One launch, as the kernel sees it.
template <class In, class Acc, class Out>
struct Reduction {
  const Operator<Acc>& combine;
  const ReductionPlan& plan;
  Var<Acc> identity, divisor;
  Var<usize> outputs, length, skew, part_size;
  Tensor<const In> in;
  Array<const u64> earlier_positions;  ///< beside `in`, after the first pass
  Tensor<Out> out;
  Array<Acc> part_values;
  Array<u64> part_positions;

  Lanes<Acc> values = {};
  Lanes<usize> positions = {};

  void by_rows() {
    const Var<usize> row = cube_pos_x() * Var<usize>(cube_dim() / plan.group) + unit_pos() / plan.group;
    const Var<usize> start = offset_of(in, row, 0, plan.kept_axes);
    const RowPart part(plan.group, plan.is_ragged, skew + start, select(row < outputs, length, 0), cube_pos_y(),
                       cube_count_y(), part_size);
    begin(1);
    const auto take_all = [&](const std::vector<Piece>& pieces) {
      const std::vector<Lanes<In>> loaded = load_all(start, pieces);
      for (std::size_t i = 0; i < pieces.size(); ++i) {
        const Lanes<Acc> lanes = converted<Acc>(loaded[i]);
        if (is_position(plan.outcome)) {
          for (int k = 0; k < pieces[i].width; ++k) take(0, lanes[k], pieces[i].position + k, pieces[i].is_wanted);
        } else {
          if_(pieces[i].is_wanted, [&] { values[0] = combine(values[0], combine_lanes(lanes, combine)); });
        }
      }
    };
    const u32 loads = loads_in_round(vector_width());
    take_all(part.head());
    for (auto from : range(part.first(), part.end(), loads * plan.group).unroll(1)) take_all(part.vectors(from, loads));
    take_all(part.tail());
    combine_all(1, plan.group);
    if_((unit_pos() % plan.group == 0) & (row < outputs),
        [&] { write(row, start, row * cube_count_y() + cube_pos_y()); });
  }

  void by_columns() {
    const int width = vector_width();
    const u32 depth = cube_dim() / plan.group, loads = loads_in_round(width);
    const Var<usize> column = (cube_pos_x() * Var<usize>(plan.group) + unit_pos() % plan.group) * width;
    const Var<usize> start = offset_of(in, column, 0, plan.kept_axes), first = cube_pos_y() * part_size;
    const Var<usize> end = select(column < outputs, cube::min(first + part_size, length), 0);
    begin(width);
    for (auto from : range(first + unit_pos() / plan.group, end, loads * depth).unroll(1)) {
      std::vector<Piece> pieces;
      for (u32 k = 0; k < loads; ++k) pieces.push_back({from + k * depth, width, from + k * depth < end});
      const std::vector<Lanes<In>> loaded = load_all(start, pieces);
      for (u32 i = 0; i < loads; ++i) {
        for (int k = 0; k < width; ++k) take(k, cast<Acc>(loaded[i][k]), pieces[i].position, pieces[i].is_wanted);
      }
    }
    combine_all(plan.group, cube_dim());
    if_((unit_pos() < plan.group) & (column < outputs), [&] { write(column, start, cube_pos_y() * outputs + column); });
  }

 private:
  void begin(int count) {
    values = Lanes<Acc>(count, identity);
    positions = Lanes<usize>(is_position(plan.outcome) ? count : 0);
  }

  Var<usize> offset(const Var<usize>& start, const Var<usize>& position) const {
    return start + offset_of(in, position, plan.kept_axes, in.rank());
  }

  std::vector<Lanes<In>> load_all(const Var<usize>& start, const std::vector<Piece>& pieces) const {
    std::vector<Lanes<In>> loaded;
    loaded.reserve(pieces.size());
    for (const Piece& piece : pieces)
      loaded.push_back(load(in, offset(start, piece.position), piece.width, piece.is_wanted));
    return loaded;
  }

  static Var<bool> is_nan(const Var<Acc>& value) {
    if constexpr (std::floating_point<Acc>) return isnan(value);
    return false;
  }

  /// A NaN beats every number, and nothing beats a NaN.
  Var<bool> beats(const Var<Acc>& value, const Var<Acc>& best) const {
    const Var<bool> is_behind =
        plan.outcome == Outcome::first_min ? Var<bool>(value >= best) : Var<bool>(value <= best);
    return !(is_behind | is_nan(best));
  }

  /// A unit meets its elements in order, so it keeps the first of equals. If none beats the identity, that is 0.
  void take(int k, const Var<Acc>& value, const Var<usize>& position, const Var<bool>& is_wanted) {
    if (is_position(plan.outcome)) {
      const Var<bool> is_better = is_wanted & beats(value, values[k]);
      positions[k] = select(is_better, position, positions[k]);
      values[k] = select(is_better, value, values[k]);
    } else {
      if_(is_wanted, [&] { values[k] = combine(values[k], value); });
    }
  }

  void combine_all(u32 step, u32 group) {
    const Lanes<Acc> own = values;
    combine_units(values, step, group, combine);
    if (!is_position(plan.outcome)) return;
    for (std::size_t k = 0; k < own.size(); ++k)
      positions[k] = select((own[k] == values[k]) | is_nan(own[k]), positions[k], length);
    combine_units(positions, step, group, minimum<usize>());
  }

  template <class T>
  void store_all(const Slice<T>& memory, const Var<usize>& offset, const Var<usize>& stride, const Lanes<T>& lanes) {
    if (plan.stores_vectors) return store(memory, offset, lanes);
    for (std::size_t k = 0; k < lanes.size(); ++k) memory[offset + k * stride] = lanes[k];
  }

  void write(const Var<usize>& output, const Var<usize>& start, const Var<usize>& among_parts) {
    Lanes<u64> found = converted<u64>(positions);
    for (std::size_t k = 0; !plan.is_first_pass && k < found.size(); ++k)
      found[k] = earlier_positions[offset(start + k, positions[k])];
    if (!plan.is_last_pass) {
      store_all(part_values, among_parts, 1, values);
      if (!found.empty()) store_all(part_positions, among_parts, 1, found);
      return;
    }
    for (std::size_t k = 0; plan.outcome == Outcome::mean && k < values.size(); ++k) values[k] /= divisor;
    store_all(out, offset_of(out, output), out.stride(out.rank() - 1),
              found.empty() ? converted<Out>(values) : converted<Out>(found));
  }
};

template <class In, class Acc, class Out>
const auto& reduction_kernel(Bounds bounds) {
  const auto body = [](Comptime<Operator<Acc>> combine, Comptime<ReductionPlan> plan, Var<Acc> identity,
                       Var<Acc> divisor, Var<usize> outputs, Var<usize> length, Var<usize> skew, Var<usize> part_size,
                       Tensor<const In> in, Array<const u64> earlier_positions, Tensor<Out> out, Array<Acc> part_values,
                       Array<u64> part_positions) {
    Reduction<In, Acc, Out> pass{*combine,  *plan, identity,          divisor, outputs,     length,        skew,
                                 part_size, in,    earlier_positions, out,     part_values, part_positions};
    plan->is_by_columns ? pass.by_columns() : pass.by_rows();
  };
  return kernel_of("ops_reduce", body, bounds);
}

/// An input split into the axes that stay and those that go, and the output's axes in the order of the former. Each
/// is merged.
struct ReductionAxes {
  Layout kept, reduced, out;
};

struct ReductionLaunch {
  ReductionPlan plan;
  Launch launch;
  u64 part_size;  ///< in vectors along a row, or in rows
};

inline ReductionLaunch plan_reduction(const ReductionAxes& axes, u32 widest) {
  // Several times what an H100 holds at once, so that the last cubes to finish leave little of it idle.
  constexpr u64 enough_cubes = 4096;
  const auto& [kept, reduced, out] = axes;
  const u64 outputs = kept.count(), length = reduced.count();
  ReductionPlan plan{.kept_axes = static_cast<int>(kept.rank())};
  plan.is_by_columns =
      outputs > 1 && kept.strides.back() != 0 && (length <= 1 || kept.strides.back() - 1 < reduced.strides.back() - 1);

  u32 width = widest;
  u64 cubes = 0, steps = length, round = 0, least_part = 0;
  if (plan.is_by_columns) {
    while (width > 1 && !(reduced.around(kept).has_vectors(width) && out.has_whole_runs(width))) width /= 2;
    const u64 across = std::min<u64>(std::bit_ceil(kept.shape.back() / width), plane_units);
    const u64 depth = std::min<u64>(cube_units / across, std::bit_ceil(divide_up(length, 2 * loads_in_round(width))));
    plan.group = static_cast<u32>(cube_units / depth);
    cubes = divide_up(outputs / width, plan.group);
    round = depth * loads_in_round(width);
    least_part = std::max<u64>(2 * round, 256);  // Its results then add little to the traffic.
  } else {
    const Layout whole = kept.around(reduced);
    const bool may_be_ragged = reduced.rank() == 1 && whole.strides.back() == 1;
    plan.is_ragged = may_be_ragged && length >= shortest_ragged_row * widest && !whole.has_vectors(widest);
    while (width > 1 && !plan.is_ragged && !whole.has_vectors(width)) width /= 2;
    steps = length / width;
    plan.group = group_for(steps, width, widest, loads_in_round(width), plan.is_ragged ? vectors_in_sector * width : 0);
    cubes = divide_up(outputs, cube_units / plan.group);
    round = u64{plan.group} * loads_in_round(width);
    least_part = 2 * cube_units * loads_in_round(width);
  }
  const u64 wanted_parts = std::max<u64>(std::min<u64>(enough_cubes / cubes, steps / least_part), 1);
  const u64 part_size = std::max<u64>(divide_up(divide_up(steps, wanted_parts), round), 1) * round;
  const u64 parts = std::max<u64>(divide_up(steps, part_size), 1);
  plan.is_last_pass = parts == 1;
  plan.stores_vectors = plan.is_by_columns && (parts > 1 || out.has_vectors(width));
  return {plan, {{cubes, parts}, cube_units, width}, part_size};
}

/// What stays the same through all passes.
template <class Acc>
struct Reducer {
  Operator<Acc> combine;
  Acc identity;
  Outcome outcome = Outcome::value;
  Acc divisor = 1;
};

template <class In, class Acc, class Out>
void run_reduction(const DeviceOrStream& on, const Reducer<Acc>& how, const ReductionAxes& axes,
                   const TensorView<In>& in, const TensorView<Out>& out,
                   const Buffer<u64>* earlier_positions = nullptr) {
  auto [plan, launch, part_size] = plan_reduction(axes, full_width<In>);
  plan.outcome = how.outcome;
  plan.is_first_pass = earlier_positions == nullptr;
  const u64 outputs = axes.kept.count(), parts = launch.cubes.y;
  Buffer<Acc> values;
  Buffer<u64> positions;
  if (parts > 1) values = scratch_buffer<Acc>(on, outputs * parts);
  if (parts > 1 && is_position(how.outcome)) positions = scratch_buffer<u64>(on, outputs * parts);

  on.launch(reduction_kernel<In, Acc, Out>(how.combine.bounds()), launch, how.combine, plan, how.identity, how.divisor,
            outputs, axes.reduced.count(), axes.kept.first % (vectors_in_sector * launch.vector_width), part_size,
            axes.kept.around(axes.reduced).over(in), plan.is_first_pass ? Buffer<u64>() : *earlier_positions,
            axes.out.over(out), values, positions);
  if (parts == 1) return;

  const TensorView<Acc> by_part =
      values.view({outputs, parts}, plan.is_by_columns ? Shape{1, outputs} : Shape{parts, 1});
  const Layout next(by_part);
  run_reduction(on, how, {next.along({0}).merged(), next.along({1}), axes.out}, by_part, out, &positions);
}

}  // namespace cube::ops::detail
