// The kernel that computes each element of an output from the same element of each input, and its launch.
#pragma once

#include <algorithm>
#include <array>
#include <cube/ops/lanes.hpp>
#include <cube/ops/placement.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// How a unit gets at consecutive elements of an input.
enum class Reach : u8 {
  vector,  ///< They are an aligned vector.
  once,    ///< They are all the same element.
  each,    ///< One by one, which only a broadcast input may need, since the cache holds it.
};

/// A cube takes a tile of a few vectors for each unit. If elements lie before the first vector or after the last, one
/// more cube takes those.
struct TilePlan {
  u32 width = 1;
  u64 head = 0;  ///< the elements before the first vector
  std::vector<Reach> reaches = {};
};

/// The layouts are merged, and the output's is the last.
inline TilePlan plan_tiles(const std::vector<Layout>& layouts, u32 widest) {
  const Layout& out = layouts.back();
  bool is_flat = true;
  for (const Layout& layout : layouts) is_flat &= layout.rank() == 1;
  // Slices that start at the same odd place come to whole sectors after a head. Rows keep their vectors only without.
  const u64 to_sector = std::min<u64>((0 - out.first) % (vectors_in_sector * widest), out.count());
  for (u32 width = widest; width > 1; width /= 2) {
    const u64 head = is_flat || out.first % width != 0 ? to_sector : 0;
    TilePlan plan{width, head};
    for (Layout layout : layouts) {
      layout.first += head;
      const bool has_runs = layout.rank() == 1 || (head == 0 && layout.has_whole_runs(width));
      if (has_runs && layout.has_aligned_rows(width)) {
        plan.reaches.push_back(Reach::vector);
      } else if (layout.has_zero_stride()) {
        plan.reaches.push_back(has_runs && layout.strides.back() == 0 ? Reach::once : Reach::each);
      }
    }
    if (plan.reaches.size() == layouts.size()) return plan;
  }
  return {.reaches = std::vector(layouts.size(), Reach::each)};
}

/// An input is a TensorView, or a host number that stands for every element.
template <class N>
struct InputTraits {
  using Element = value_t<N>;
  using Parameter = Var<Element>;
};
template <class T>
struct InputTraits<TensorView<T>> {
  using Element = T;
  using Parameter = Tensor<const T>;
};
template <class Input>
using input_t = typename InputTraits<Input>::Element;

template <class T>
Layout layout_of(const T&) {
  return {};
}
template <class T>
Layout layout_of(const TensorView<T>& view) {
  return Layout(view);
}

template <class T>
T laid_out(T number, const Layout&) {
  return number;
}
template <class T>
TensorView<T> laid_out(const TensorView<T>& view, const Layout& layout) {
  return layout.over(view);
}

/// The lanes of all the pieces.
template <class T>
Lanes<T> gather(const Tensor<const T>& in, const std::vector<Piece>& pieces, Reach reach) {
  Lanes<T> all;
  all.reserve(pieces.size() * pieces[0].width);
  for (const auto& [position, width, is_wanted] : pieces) {
    const int loaded = reach == Reach::vector ? width : 1, copies = reach == Reach::once ? width : 1;
    for (int k = 0; k < width; k += loaded * copies) {
      for (const Var<T>& lane : load(in, offset_of(in, position + k), loaded, is_wanted))
        all.insert(all.end(), copies, lane);
    }
  }
  return all;
}
template <class T>
Lanes<T> gather(const Var<T>& number, const std::vector<Piece>& pieces, Reach) {
  return Lanes<T>(pieces.size() * pieces[0].width, number);
}

/// The elements of a line, which runs along the last axis, that one cube takes on a processor.
inline constexpr u32 line_segment = 2048;

/// Brings layouts of one shape to the fewest axes that suit them all, and at least two, for `map_line_segment`.
inline void merge_into_lines(std::vector<Layout>& layouts) {
  std::vector<Layout*> all(layouts.size());
  for (std::size_t k = 0; k < layouts.size(); ++k) all[k] = &layouts[k];
  merge_together(all);
  for (Layout& layout : layouts) {
    while (layout.rank() < 2)
      layout.shape.insert(layout.shape.begin(), 1), layout.strides.insert(layout.strides.begin(), 0);
  }
}

template <class T>
Var<T> line_element(const Tensor<const T>& in, Reach reach, const Var<usize>& line, const Var<usize>& column) {
  if (reach == Reach::once) return in[row_offset(in, line)];
  return row_element(in, line, column);
}
template <class T>
Var<T> line_element(const Var<T>& number, Reach, const Var<usize>&, const Var<usize>&) {
  return number;
}

/// On a processor the units are a vector's lanes already, and need no alignment. Within a line, no index is divided.
template <class Out, class F, class... Input>
void map_line_segment(const F& f, const std::vector<Reach>& reaches, const Var<usize>& segments, const Tensor<Out>& out,
                      const Input&... in) {
  const Var<usize> line = cube_pos() / segments, begin = cube_pos() % segments * line_segment;
  const Var<usize> end = min(begin + line_segment, out.shape(out.rank() - 1));
  for (auto first : range(begin, end, cube_dim())) {
    const Var<usize> column = first + unit_pos();
    if_(column < end, [&] {
      [[maybe_unused]] auto reach = reaches.begin();
      const std::tuple<decltype(line_element(in, {}, line, column))...> elements{
          line_element(in, *reach++, line, column)...};
      out[row_offset(out, line) + column] = std::apply(f, elements);
    });
  }
}

template <class Out, class... Input>
const auto& elementwise_kernel(Bounds bounds) {
  const auto body = [](Comptime<Function<Out, input_t<Input>...>> f, Comptime<std::vector<Reach>> reaches,
                       Comptime<bool> has_lines, Comptime<u32> items, Var<usize> tiles, Var<usize> head,
                       Var<usize> tail, Var<usize> count, Tensor<Out> out,
                       typename InputTraits<Input>::Parameter... in) {
    if (*has_lines) return map_line_segment(*f, *reaches, tiles, out, in...);
    // All loads come before the first store, so they are in flight together even where the output is an input.
    const auto compute = [&](const std::vector<Piece>& pieces) {
      [[maybe_unused]] auto reach = reaches->begin();
      const std::tuple<Lanes<input_t<Input>>...> inputs{gather(in, pieces, *reach++)...};
      std::size_t lane = 0;
      for (const Piece& piece : pieces) {
        if_(piece.is_wanted, [&] {
          Lanes<Out> results;
          for (int k = 0; k < piece.width; ++k, ++lane)
            results.push_back(std::apply([&](const auto&... lanes) { return (*f)(lanes[lane]...); }, inputs));
          store(out, offset_of(out, piece.position), results);
        });
      }
    };
    const int width = vector_width();
    if (width > 1) {
      if_(cube_pos() == tiles, [&] {
        const Var<usize> position = select(unit_pos() < head, unit_pos(), tail + unit_pos() - head);
        compute({{position, 1, position < count}});
        exit_();
      });
    }
    const u32 step = cube_dim() * width;
    const Var<usize> first = head + cube_pos() * (*items * step) + unit_pos() * width;
    std::vector<Piece> pieces;
    for (u32 item = 0; item < *items; ++item)
      pieces.push_back({first + item * step, width, first + item * step < tail});
    compute(pieces);
  };
  return kernel_of("ops_map", body, bounds);
}

/// The inputs broadcast to the output, and overlap it only in place.
template <class Out, class... Input>
void run_elementwise(const DeviceOrStream& on, const Function<Out, input_t<Input>...>& f, const TensorView<Out>& out,
                     const Input&... in) {
  const u64 count = count_of(shape_of(out));
  if (count == 0) return;
  const AxisOrder order = Layout(out).memory_order();
  std::vector<Layout> layouts{layout_of(in)..., Layout(out)};
  for (Layout& layout : layouts) layout = layout.broadcast(shape_of(out)).along(order);
  const auto run = [&](const Launch& launch, const std::vector<Layout>& laid, const auto&... plan) {
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      on.launch(elementwise_kernel<Out, Input...>(f.bounds()), launch, f, plan..., count, laid.back().over(out),
                laid_out(in, laid[k])...);
    }
    (std::index_sequence_for<Input...>());
  };

  if (const u32 simd_bytes = queue_target(on).simd_bytes(); simd_bytes != 0) {
    std::vector<Layout> lines = layouts;
    merge_into_lines(lines);
    // A single element takes the strides of a longer line, and so its kernel.
    constexpr std::array<bool, sizeof...(Input) + 1> is_tensor{Data<Input>..., true};
    for (std::size_t k = 0; count == 1 && k < lines.size(); ++k) lines[k].strides.back() = is_tensor[k] ? 1 : 0;
    const u64 length = lines.back().shape.back(), segments = divide_up(length, line_segment);
    const u32 units = simd_bytes / 2;
    // A line's last vector may be partial, and AVX2 can mask only elements of 4 bytes. Others go one by one there.
    constexpr bool has_masks = sizeof(Out) == 4 && ((!Data<Input> || sizeof(input_t<Input>) == 4) && ...);
    const bool is_long = length >= (has_masks ? units : 4 * units) || length == count;
    if (lines.back().strides.back() == 1 && is_long) {
      std::vector<Reach> reaches;
      reaches.reserve(lines.size());
      for (const Layout& line : lines) reaches.push_back(line.strides.back() == 0 ? Reach::once : Reach::each);
      return run({count / length * segments, units}, lines, reaches, true, 1U, segments, u64{0}, u64{0});
    }
  }

  for (Layout& layout : layouts) layout = layout.merged();
  constexpr u32 widest = full_width<Out, std::conditional_t<Data<Input>, input_t<Input>, Out>...>;
  const TilePlan plan = plan_tiles(layouts, widest);
  // With two full accesses for each unit, a multiprocessor has 64 KiB of each input in flight.
  const auto items = static_cast<u32>(std::min<u64>(2 * widest / plan.width, 8));
  const u64 vectors = (count - plan.head) / plan.width, tail = plan.head + vectors * plan.width;
  const u64 tiles = divide_up(vectors, u64{items} * cube_units);
  run({tiles + (vectors * plan.width != count), cube_units, plan.width}, layouts, plan.reaches, false, items, tiles,
      plan.head, tail);
}

/// The input, or if it overlaps the output, a copy that the output cannot disturb.
template <class In, class Out>
TensorView<In> apart_from(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  if (!overlaps(in, out)) return in;
  const TensorView<In> copy = scratch<In>(on, shape_of(in));
  run_elementwise(on, Function<In, In>::fixed([](const auto& x) { return x; }), copy, in);
  return copy;
}

/// The same, for a kernel whose units write only the elements that they have read.
template <class In, class Out>
TensorView<In> apart_or_in_place(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  return overlaps(in, out) && !is_same_place(in, out) ? apart_from(on, in, out) : in;
}

}  // namespace cube::ops::detail
