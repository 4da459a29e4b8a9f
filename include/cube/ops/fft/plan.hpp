// Plans the passes of a transform: their lengths, the lines that each reads and writes, and the shape of its cubes.
//
// A *pass* is one launch, and one trip through memory. It computes the DFTs of *lines* that are short enough to stay on
// the chip, in *stages* of one radix each. A longer signal takes several passes, as in the four-step algorithm.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/fft/factors.hpp>
#include <cube/ops/fft/signals.hpp>
#include <numeric>
#include <optional>
#include <utility>

namespace cube::ops::detail::fourier {

/// What is contiguous in memory.
enum class Access : u8 {
  along,   ///< the points of a line. On `cpu` they also form aligned runs of `run_bytes`
  across,  ///< the same point of neighbouring lines
  strided,
};

/// The axis of lines whose coordinate selects the twiddle factors.
enum class TwiddleAxis : u8 { none, inner, outer };

/// On `cpu`, a unit moves this much of a contiguous line at a time.
inline constexpr u32 run_bytes = 32;
/// On a GPU, a cube takes enough strided lines to use this many consecutive bytes, and has at most this many units.
inline constexpr u32 min_segment_bytes = 64, max_units = 512;

struct PassConfig {
  u32 length = 1;
  Job job = Job::complex;  ///< Only a single pass on a GPU takes another.
  Access load = Access::strided, store = Access::strided;
  TwiddleAxis twiddles = TwiddleAxis::none;
  u32 lines = 1;           ///< of a cube
  u32 pitch = 0, gap = 0;  ///< In shared memory, lines are `pitch` apart, and skip a slot after each `gap` points
  bool is_ragged = true;   ///< whether a cube may have units without a line

  bool operator==(const PassConfig&) const = default;
};

inline Factors cpu_pass_lengths(u64 length, bool is_contiguous) {
  constexpr u64 max_single = 256, streams = 16, max_streamed = 4096, max_strided = 1024;
  if (length <= max_single) return {length};
  // The first pass then reads so few sequential streams that the processor prefetches them all.
  if (is_contiguous && length % streams == 0 && length / streams <= max_streamed) return {streams, length / streams};
  // A vector of short lines stays in the L1 cache. Longer ones stay in L2, which still beats a third pass.
  return balanced_factors(length, std::min(length - 1, max_strided));
}

/// The lengths of the passes. `is_contiguous` says that of each signal, in both the input and the output.
inline Factors pass_lengths(const Target& target, u64 length, u32 pair_bytes, bool is_contiguous) {
  if (is_cpu(target)) return cpu_pass_lengths(length, is_contiguous);
  // This leaves room for padding, and the points fit in the cube's registers during an exchange.
  const u64 bytes = std::bit_floor(std::min<u64>(target.max_shared_bytes() * 3 / 4, 64 << 10));
  if (is_contiguous && length * pair_bytes <= bytes) return {length};
  return balanced_factors(length, bytes / min_segment_bytes);
}

/// Larger radices need fewer exchanges, and more registers. On a GPU, even a short line is shared by a few units, so
/// that their accesses coalesce.
inline Factors radices_of(const Target& target, u32 length) {
  return balanced_factors(length, is_cpu(target) ? 8 : length <= 16 ? 4 : 16);
}

struct PassPlan {
  PassConfig config;
  Layout in, out;  ///< the lines, with the axes [outer..., inner, point]
  Launch launch;
  u64 count = 0;  ///< on `cpu`, the cubes along the inner axis; on a GPU, all lines
};

/// Replaces the last axis with one for each digit of its index, from the least significant.
inline Layout split_digits(const Layout& points, const Factors& bases) {
  Layout digits = points.without_axis(points.rank() - 1);
  u64 stride = points.strides.back();
  for (const u64 base : bases) digits.add_axis(base, std::exchange(stride, stride * base));
  return digits;
}

/// Orders the axes of a pass along `axis`. The inner one is the most nearly contiguous of those with `min_extent`
/// lines. If the axis of the twiddle factors is not that one, it comes just before it.
inline PassPlan arrange_lines(const Layout& in, const Layout& out, u64 axis, std::optional<u64> twiddle_axis,
                              u32 min_extent) {
  AxisOrder order = in.memory_order();
  std::erase_if(order, [&](u64 other) { return other == axis || other == twiddle_axis; });
  Layout from = in.with_axes(order), to = out.with_axes(order);
  Layout* const both[] = {&from, &to};
  Layout::coalesce_together(both);
  for (const auto& [lines, whole] : {std::pair{&from, &in}, std::pair{&to, &out}}) {
    while (lines->rank() < (twiddle_axis ? 1 : 2)) lines->add_axis(1, 0);
    if (twiddle_axis) lines->add_axis(whole->shape[*twiddle_axis], whole->strides[*twiddle_axis]);
    lines->add_axis(whole->shape[axis], whole->strides[axis]);
  }

  order.resize(from.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto inner = std::min_element(order.begin(), order.end() - 1, [&](u64 a, u64 b) {
    const u64 a_extent = std::min<u64>(from.shape[a], min_extent), b_extent = std::min<u64>(from.shape[b], min_extent);
    return a_extent != b_extent ? a_extent > b_extent : is_inner_stride(from.strides[a], from.strides[b]);
  });
  PassPlan plan;
  if (twiddle_axis) plan.config.twiddles = inner == order.end() - 2 ? TwiddleAxis::inner : TwiddleAxis::outer;
  std::rotate(inner, inner + 1, order.end() - 1);
  plan.in = from.with_axes(order);
  plan.out = to.with_axes(order);
  plan.config.length = static_cast<u32>(in.shape[axis]);
  return plan;
}

inline Access access_of(const Target& target, const Layout& lines, u32 pair_bytes) {
  if (lines.strides[lines.rank() - 2] == pair_stride) return Access::across;
  if (lines.strides.back() != pair_stride) return Access::strided;
  Layout scalars = lines;
  scalars.strides.back() = 1;
  const bool has_runs =
      scalars.has_aligned_rows(2 * access_bytes / pair_bytes) && lines.shape.back() * pair_bytes % run_bytes == 0;
  return has_runs || !is_cpu(target) ? Access::along : Access::strided;
}

/// A cube is one vector of lines.
inline void shape_cpu_cubes(PassPlan& plan, u32 lanes, u32 pair_bytes) {
  const u64 inner = plan.in.shape[plan.in.rank() - 2];
  plan.config.lines = lanes;
  plan.config.is_ragged = inner % lanes != 0;
  plan.count = divide_up(inner, lanes);
  plan.launch = {.cubes = plan.in.count() / plan.config.length / inner * plan.count, .units = lanes};
  plan.launch.vector_width = 2 * run_bytes / pair_bytes;
}

/// A line gets a unit for each butterfly of its largest radix, if the cube has that many.
inline void shape_gpu_cubes(PassPlan& plan, const Target& target, u32 pair_bytes) {
  PassConfig& config = plan.config;
  const bool is_contiguous = config.load == Access::along && config.store == Access::along;
  const auto radix = static_cast<u32>(radices_of(target, config.length)[0]);
  const u32 butterflies = config.length / radix, banks = cache_line_bytes / pair_bytes;
  // The first stage stores with a stride of its radix, which the gaps make odd, so that it has no bank conflicts. If
  // the radix divides the banks, one gap for each row of them is enough, and spares the loads a conflict too.
  config.gap = radix % 2 != 0 ? config.length : banks % radix == 0 && butterflies >= banks ? banks : radix;
  const u32 row = round_up(config.length + config.length / config.gap, banks);
  config.lines = std::max(default_cube_dim / butterflies, is_contiguous ? 1 : min_segment_bytes / pair_bytes);
  config.lines = std::bit_floor(std::min<u32>(config.lines, target.max_shared_bytes() / ((row + banks) * pair_bytes)));
  const u32 units = divide_up(butterflies, divide_up(butterflies, max_units / config.lines));
  // The lines that are accessed together start in different banks.
  config.pitch = row + (is_contiguous ? units % banks : divide_up(banks, config.lines));
  plan.count = plan.in.count() / config.length;
  plan.launch = {.cubes = divide_up(plan.count, config.lines), .units = units * config.lines};
}

/// Pass `index` of a transform by decimation in time, between signals with these points. The first pass stores its
/// lines in digit-reversed order, so that each later one reads and writes the same positions.
inline PassPlan plan_pass(const Target& target, const Layout& in, const Layout& out, const Factors& lengths,
                          std::size_t index, u32 pair_bytes, u32 lanes) {
  const u64 first_digit = in.rank() - 1;
  const u32 min_extent = is_cpu(target) ? lanes : 2;
  PassPlan plan;
  if (index == 0) {
    Layout reversed = split_digits(in, Factors(lengths.rbegin(), lengths.rend()));
    std::reverse(reversed.shape.end() - std::ssize(lengths), reversed.shape.end());
    std::reverse(reversed.strides.end() - std::ssize(lengths), reversed.strides.end());
    plan = arrange_lines(reversed, split_digits(out, lengths), first_digit, std::nullopt, min_extent);
  } else {
    Factors bases = {1, lengths[index], 1};
    for (std::size_t other = 0; other < lengths.size(); ++other) {
      if (other != index) bases[other < index ? 0 : 2] *= lengths[other];
    }
    plan = arrange_lines(split_digits(in, bases), split_digits(out, bases), first_digit + 1, first_digit, min_extent);
  }
  plan.config.load = access_of(target, plan.in, pair_bytes);
  plan.config.store = access_of(target, plan.out, pair_bytes);
  is_cpu(target) ? shape_cpu_cubes(plan, lanes, pair_bytes) : shape_gpu_cubes(plan, target, pair_bytes);
  return plan;
}

}  // namespace cube::ops::detail::fourier
