// Launches the passes of a transform whose length has only small prime factors.
#pragma once

#include <algorithm>
#include <cube/ops/fft/cpu.hpp>
#include <cube/ops/fft/cpu_fused.hpp>
#include <cube/ops/fft/gpu.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace cube::ops::detail::fourier {

/// On `cpu`, each thread takes about this much of a batch through all passes, while it is in the cache.
inline constexpr u64 chunk_bytes = 1 << 20;

template <class T>
void launch_pass(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, const Factors& lengths,
                 std::size_t index, const TwiddleTable<T>& table, Direction direction, Job job = Job::complex) {
  const auto body = [](Comptime<PassConfig> config, Var<usize> count, Var<T> in_sign, Var<T> out_sign, Var<T> scale,
                       Var<usize> fine_blocks, Array<const T> twiddles, Tensor<const Pair<T>> from,
                       Tensor<Pair<T>> to) {
    const Pass<T> pass{*config, count, in_sign, out_sign, scale, fine_blocks, twiddles, from, to};
    is_cpu(target()) ? run_cpu_pass(pass) : GpuPass<T>(pass).run();
  };
  const Target& target = on.target();
  // The signals of a job are not as long as its lines, so only their strides count for the plan.
  PassPlan plan = plan_pass(target, points_of(in), points_of(out), lengths, index, 2 * sizeof(T), lanes_of<T>(target));
  if (job != Job::complex) {
    plan.config.job = job;
    plan.in.shape.back() = length_of(in);
    plan.out.shape.back() = length_of(out);
  }
  const Direction last = index + 1 == lengths.size() ? direction : Direction{};
  on.launch(kernel_of("ops_fft", body), plan.launch, plan.config, plan.count, static_cast<T>(direction.sign()),
            static_cast<T>(last.sign()), static_cast<T>(last.scale), table.fine_blocks, table.entries,
            signals_at(plan.in, in), signals_at(plan.out, out));
}

/// Scratch signals without gaps, whose axes are in the same order in memory as those of `like`.
template <class T>
TensorView<T> scratch_like(const DeviceOrStream& on, const TensorView<T>& like) {
  Layout points = points_of(like);
  AxisOrder order = points.memory_order();
  std::ranges::reverse(order);
  u64 size = pair_stride;
  for (const u64 axis : order) points.strides[axis] = std::exchange(size, size * points.shape[axis]);
  return signals_at(points, scratch_tensor<T>(on, {size}));
}

/// The output may be the input, point for point. With another job, the two must not overlap.
template <class T>
void transform_smooth(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, Direction direction,
                      Job job = Job::complex) {
  const u64 axis = in.rank() - 2, length = std::min(length_of(in), length_of(out));
  const bool is_contiguous = are_contiguous(in, out);
  const Factors lengths = pass_lengths(on.target(), length, 2 * sizeof(T), is_contiguous);
  if (is_contiguous && try_fused_passes(on, in, out, direction, job)) return;
  std::vector<TwiddleTable<T>> tables{TwiddleTable<T>(on)};
  if (lengths.size() == 1 && (job == Job::complex || !is_cpu(on.target())))
    return launch_pass(on, in, out, lengths, 0, tables[0], direction, job);
  for (u64 index = 1, done = lengths[0]; index < lengths.size(); done *= lengths[index++])
    tables.emplace_back(on, done, lengths[index], done * lengths[index]);
  std::optional<UntanglingPass<T>> untangling;
  if (job != Job::complex) untangling.emplace(on, length);

  // Chunks are cut along the outermost axis, unless that is the axis of the transform.
  const u64 outer = points_of(out).memory_order()[0], extent = outer == axis ? 1 : in.shape(outer);
  u64 chunk = extent;
  if (is_cpu(on.target()))
    chunk = std::min(extent, divide_up(chunk_bytes * on.device().multiprocessors(), in.size() / extent * sizeof(T)));
  const auto part = [&](const TensorView<T>& signals, u64 begin, u64 count) {
    return outer == axis ? signals : signals.slice(outer, begin, begin + count);
  };
  const TensorView<T> scratch = scratch_like(on, part(out, 0, chunk).slice(axis, 0, length));
  for (u64 begin = 0; begin < extent; begin += chunk) {
    const u64 count = std::min(chunk, extent - begin);
    const TensorView<T> from = part(in, begin, count), between = part(scratch, 0, count), to = part(out, begin, count);
    if (job == Job::to_real) untangling->launch(on, from, to);
    for (std::size_t index = 0; index < lengths.size(); ++index) {
      const bool is_last = index + 1 == lengths.size() && job != Job::from_real;
      launch_pass(on,
                  index != 0            ? between
                  : job == Job::to_real ? to
                                        : from,
                  is_last ? to : between, lengths, index, tables[index], direction);
    }
    if (job == Job::from_real) untangling->launch(on, between, to);
  }
}

}  // namespace cube::ops::detail::fourier
