// Launches the passes of a complex transform whose length has only small prime factors.
#pragma once

#include <algorithm>
#include <cube/ops/fft/cpu.hpp>
#include <cube/ops/fft/cpu_fused.hpp>
#include <cube/ops/fft/gpu.hpp>
#include <utility>
#include <vector>

namespace cube::ops::detail::fourier {

/// On `cpu`, each thread takes about this much of a batch through all passes, while it is in the cache.
inline constexpr u64 chunk_bytes = 1 << 20;

template <class T>
void launch_pass(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, const Factors& lengths,
                 std::size_t index, const TwiddleTable<T>& table, Direction direction) {
  const auto body = [](Comptime<PassConfig> config, Var<usize> count, Var<T> in_sign, Var<T> out_sign, Var<T> scale,
                       Var<usize> fine_blocks, Array<const T> twiddles, Tensor<const Pair<T>> from,
                       Tensor<Pair<T>> to) {
    const Pass<T> pass{*config, count, in_sign, out_sign, scale, fine_blocks, twiddles, from, to};
    is_cpu(target()) ? run_cpu_pass(pass) : run_gpu_pass(pass);
  };
  const Target& target = on.target();
  const PassPlan plan =
      plan_pass(target, points_of(in), points_of(out), lengths, index, 2 * sizeof(T), lanes_of<T>(target));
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

/// The output may be the input, point for point.
template <class T>
void transform_smooth(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out,
                      Direction direction) {
  const u64 axis = in.rank() - 2;
  const bool is_contiguous = are_contiguous(in, out);
  const Factors lengths = pass_lengths(on.target(), length_of(in), 2 * sizeof(T), is_contiguous);
  if (is_contiguous && try_fused_passes(on, in, out, direction)) return;
  std::vector<TwiddleTable<T>> tables{TwiddleTable<T>(on)};
  if (lengths.size() == 1) return launch_pass(on, in, out, lengths, 0, tables[0], direction);
  for (u64 index = 1, done = lengths[0]; index < lengths.size(); done *= lengths[index++])
    tables.emplace_back(on, done, lengths[index], done * lengths[index]);

  // Chunks are cut along the outermost axis, unless that is the axis of the transform.
  const u64 outer = points_of(out).memory_order()[0], extent = in.shape(outer);
  u64 chunk = extent;
  if (is_cpu(on.target()) && outer != axis)
    chunk = std::min(extent, divide_up(chunk_bytes * on.device().multiprocessors(), in.size() / extent * sizeof(T)));
  const TensorView<T> scratch = scratch_like(on, out.slice(outer, 0, chunk));
  for (u64 begin = 0; begin < extent; begin += chunk) {
    const u64 end = std::min(begin + chunk, extent);
    const TensorView<T> between = scratch.slice(outer, 0, end - begin);
    for (std::size_t index = 0; index < lengths.size(); ++index) {
      launch_pass(on, index == 0 ? in.slice(outer, begin, end) : between,
                  index + 1 == lengths.size() ? out.slice(outer, begin, end) : between, lengths, index, tables[index],
                  direction);
    }
  }
}

}  // namespace cube::ops::detail::fourier
