// The kernel that computes each element of an output from the same element of each input, and its launch.
//
// On a GPU a cube takes a tile of the flattened output, with a few vectors for each unit. On `cpu` it takes a segment
// of one row, if the rows are long enough.
#pragma once

#include <algorithm>
#include <array>
#include <cube/ops/common/access.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// How a unit loads consecutive elements of an input.
enum class LoadKind : u8 {
  vector,     ///< They are an aligned vector.
  broadcast,  ///< They are all the same element.
  scalars,    ///< One by one. A vectorized plan allows this only for an input that repeats, since the cache holds it.
};

/// If elements lie before the first aligned vector or after the last, one more cube takes those.
struct TilePlan {
  u32 width = 1;
  u64 head = 0;  ///< the elements before the first vector
  std::vector<LoadKind> loads = {};
};

/// The widest vectors that suit all layouts. Those are coalesced, and the output's is the last.
inline TilePlan plan_tiles(const std::vector<Layout>& layouts, u32 widest) {
  const Layout& out = layouts.back();
  const bool is_flat = std::ranges::all_of(layouts, [](const Layout& l) { return l.rank() == 1; });
  // Flat arrays with the same misalignment reach a sector boundary after a common head. With several rows, a head would
  // make vectors straddle the rows, so there is one only if the output is misaligned anyway.
  const u64 to_sector = std::min((0 - out.origin) % (vectors_in_sector * widest), out.count());
  for (u32 width = widest; width > 1; width /= 2) {
    const u64 head = is_flat || out.origin % width != 0 ? to_sector : 0;
    TilePlan plan{width, head};
    for (Layout layout : layouts) {
      layout.origin += head;
      const bool has_runs = layout.rank() == 1 || (head == 0 && layout.has_whole_runs(width));
      if (has_runs && layout.has_aligned_rows(width)) {
        plan.loads.push_back(LoadKind::vector);
      } else if (layout.has_zero_stride()) {
        plan.loads.push_back(has_runs && layout.strides.back() == 0 ? LoadKind::broadcast : LoadKind::scalars);
      }
    }
    if (plan.loads.size() == layouts.size()) return plan;
  }
  return {.loads = std::vector(layouts.size(), LoadKind::scalars)};
}

/// An input is a host number that stands for every element, or a TensorView.
template <class Number>
struct InputTraits {
  using Element = value_t<Number>;
  using Parameter = Var<Element>;
  static Layout layout(Number) { return {}; }
  static Number with_layout(Number number, const Layout&) { return number; }
};
template <class T>
struct InputTraits<TensorView<T>> {
  using Element = T;
  using Parameter = Tensor<const T>;
  static Layout layout(const TensorView<T>& view) { return Layout::with_signs(view); }
  static TensorView<T> with_layout(const TensorView<T>& view, const Layout& layout) { return layout.applied_to(view); }
};

template <class Input>
using input_t = typename InputTraits<Input>::Element;
template <class Out, class... Input>
using MapFunction = DeviceFunction<Out(input_t<Input>...)>;

/// The elements of all the chunks, one after another.
template <class T>
Vars<T> load_chunks(const Tensor<const T>& in, const std::vector<Chunk>& chunks, LoadKind kind) {
  Vars<T> values;
  values.reserve(chunks.size() * chunks[0].width);
  for (const auto& [position, width, is_valid] : chunks) {
    const int loaded = kind == LoadKind::vector ? width : 1, copies = kind == LoadKind::broadcast ? width : 1;
    for (int k = 0; k < width; k += loaded * copies) {
      for (const Var<T>& value : load(in, offset_of(in, position + k), loaded, is_valid))
        values.insert(values.end(), copies, value);
    }
  }
  return values;
}
template <class T>
Vars<T> load_chunks(const Var<T>& number, const std::vector<Chunk>& chunks, LoadKind) {
  return Vars<T>(chunks.size() * chunks[0].width, number);
}

/// The elements of a row that one cube takes on `cpu`.
inline constexpr u32 row_segment_length = 2048;

/// Brings layouts of one shape to the fewest axes that suit them all, but at least two: rows and columns.
inline void coalesce_into_rows(std::vector<Layout>& layouts) {
  std::vector<Layout*> all(layouts.size());
  std::ranges::transform(layouts, all.begin(), [](Layout& layout) { return &layout; });
  Layout::coalesce_together(all);
  for (Layout& layout : layouts) {
    const std::size_t missing = 2 - std::min<std::size_t>(layout.rank(), 2);
    layout.shape.insert(layout.shape.begin(), missing, 1);
    layout.strides.insert(layout.strides.begin(), missing, 0);
  }
}

template <class T>
Var<T> load_in_row(const Tensor<const T>& in, LoadKind kind, const Var<usize>& row, const Var<usize>& column) {
  if (kind == LoadKind::broadcast) return in[row_offset(in, row)];
  return row_element(in, row, column);
}
template <class T>
Var<T> load_in_row(const Var<T>& number, LoadKind, const Var<usize>&, const Var<usize>&) {
  return number;
}

/// On `cpu` the units already are the lanes of a vector, and need no alignment. Staying within one row keeps the
/// divisions of the index out of the loop.
template <class Out, class F, class... Input>
void map_row_segment(const F& f, const std::vector<LoadKind>& loads, const Var<usize>& segments, const Tensor<Out>& out,
                     const Input&... in) {
  const Var<usize> row = cube_pos() / segments, begin = cube_pos() % segments * row_segment_length;
  const Var<usize> end = min(begin + row_segment_length, out.shape(out.rank() - 1));
  for (auto first : range(begin, end, cube_dim())) {
    const Var<usize> column = first + unit_pos();
    if_(column < end, [&] {
      [[maybe_unused]] auto kind = loads.begin();
      const std::tuple<decltype(load_in_row(in, {}, row, column))...> elements{
          load_in_row(in, *kind++, row, column)...};
      out[row_offset(out, row) + column] = std::apply(f, elements);
    });
  }
}

/// The vectors lie from element `head` up to element `tail`, of `count`. With `is_by_rows`, `tiles` counts the segments
/// of a row.
template <class Out, class... Input>
const auto& elementwise_kernel(Bounds bounds) {
  const auto body = [](Comptime<MapFunction<Out, Input...>> f, Comptime<std::vector<LoadKind>> loads,
                       Comptime<bool> is_by_rows, Comptime<u32> vectors_per_unit, Var<usize> tiles, Var<usize> head,
                       Var<usize> tail, Var<usize> count, Tensor<Out> out,
                       typename InputTraits<Input>::Parameter... in) {
    if (*is_by_rows) return map_row_segment(*f, *loads, tiles, out, in...);
    // All loads come before the first store, so they are in flight together even where the output is an input.
    const auto map_chunks = [&](const std::vector<Chunk>& chunks) {
      [[maybe_unused]] auto kind = loads->begin();
      const std::tuple<Vars<input_t<Input>>...> inputs{load_chunks(in, chunks, *kind++)...};
      std::size_t next = 0;
      for (const Chunk& chunk : chunks) {
        if_(chunk.is_valid, [&] {
          Vars<Out> results;
          for (int k = 0; k < chunk.width; ++k, ++next)
            results.push_back(std::apply([&](const auto&... values) { return (*f)(values[next]...); }, inputs));
          store(out, offset_of(out, chunk.position), results);
        });
      }
    };
    const int width = vector_width();
    if (width > 1) {
      // The cube after the last tile takes the scalars at both ends.
      if_(cube_pos() == tiles, [&] {
        const Var<usize> position = select(unit_pos() < head, unit_pos(), tail + unit_pos() - head);
        map_chunks({{position, 1, position < count}});
        exit_();
      });
    }
    const u32 step = cube_dim() * width;
    const Var<usize> first = head + cube_pos() * (*vectors_per_unit * step) + unit_pos() * width;
    std::vector<Chunk> chunks;
    for (u32 k = 0; k < *vectors_per_unit; ++k) chunks.push_back({first + k * step, width, first + k * step < tail});
    map_chunks(chunks);
  };
  return kernel_of("ops_map", body, bounds);
}

/// The inputs must broadcast to the output, and may overlap it only in place.
template <class Out, class... Input>
void run_elementwise(const DeviceOrStream& on, const MapFunction<Out, Input...>& f, const TensorView<Out>& out,
                     const Input&... in) {
  const u64 count = out.size();
  if (count == 0) return;
  const AxisOrder order = Layout::unflipped(out).memory_order();
  std::vector<Layout> layouts{InputTraits<Input>::layout(in)..., Layout::with_signs(out)};
  for (Layout& layout : layouts) {
    layout = layout.broadcast(out.shape());
    // Flipping all the operands alike changes no result, and lets the output be written forwards.
    for (u64 axis = 0; out.is_reversed() && axis < layout.rank(); ++axis) {
      if (out.is_reversed(axis)) layout.flip(axis);
    }
    layout = layout.with_axes(order);
  }
  const auto run = [&](const Launch& launch, const std::vector<Layout>& chosen, const auto&... plan) {
    const auto with_inputs = [&]<std::size_t... k>(std::index_sequence<k...>) {
      on.launch(elementwise_kernel<Out, Input...>(f.bounds()), launch, f, plan..., count, chosen.back().applied_to(out),
                InputTraits<Input>::with_layout(in, chosen[k])...);
    };
    with_inputs(std::index_sequence_for<Input...>());
  };

  if (const Target target = on.target(); is_cpu(target)) {
    std::vector<Layout> rows = layouts;
    coalesce_into_rows(rows);
    // A single element gets the strides of a longer row, so that it needs no kernel of its own.
    constexpr std::array<bool, sizeof...(Input) + 1> is_tensor{concepts::ScalarData<Input>..., true};
    for (std::size_t k = 0; count == 1 && k < rows.size(); ++k) rows[k].strides.back() = is_tensor[k] ? 1 : 0;
    const u64 length = rows.back().shape.back(), segments = divide_up(length, row_segment_length);
    const u32 units = 2 * simd_lanes_of(target);
    // A row's last vector may be partial. AVX2 can mask only elements of 4 bytes, and moves others one by one there.
    constexpr bool has_masks =
        sizeof(Out) == 4 && ((!concepts::ScalarData<Input> || sizeof(input_t<Input>) == 4) && ...);
    const bool is_long = length >= (has_masks ? units : 4 * units) || length == count;
    if (rows.back().strides.back() == 1 && is_long) {
      std::vector<LoadKind> loads;
      loads.reserve(rows.size());
      for (const Layout& row : rows) loads.push_back(row.strides.back() == 0 ? LoadKind::broadcast : LoadKind::scalars);
      return run({count / length * segments, units}, rows, loads, true, 1U, segments, u64{0}, u64{0});
    }
  }

  for (Layout& layout : layouts) layout = layout.coalesced();
  constexpr u32 widest = full_width<Out, std::conditional_t<concepts::ScalarData<Input>, input_t<Input>, Out>...>;
  const TilePlan plan = plan_tiles(layouts, widest);
  // With two full accesses for each unit, a multiprocessor has 64 KiB of each input in flight.
  const u32 vectors_per_unit = std::min(2 * widest / plan.width, 8U);
  const u64 vectors = (count - plan.head) / plan.width, tail = plan.head + vectors * plan.width;
  const u64 tiles = divide_up(vectors, vectors_per_unit * default_cube_dim);
  const bool has_scalar_ends = vectors * plan.width != count;
  run({tiles + has_scalar_ends, default_cube_dim, plan.width}, layouts, plan.loads, false, vectors_per_unit, tiles,
      plan.head, tail);
}

}  // namespace cube::ops::detail
