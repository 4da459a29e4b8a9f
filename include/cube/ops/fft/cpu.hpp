// A pass on `cpu`: each lane of a vector transforms a line of its own, so the butterflies need no shuffles.
#pragma once

#include <cube/ops/fft/line.hpp>
#include <functional>
#include <vector>

namespace cube::ops::detail::fourier {

/// Where the lines come from or go to. If `run` is 0, the first or the last stage moves its own points. Otherwise a
/// separate loop moves that many consecutive points at a time, which transposes them.
template <class Signature>
struct Port {
  u32 run;
  std::function<Signature> move;
};

/// The stages are loops that go back and forth between two local arrays. Their twiddle factors are broadcast scalars.
template <class T>
void transform_lanes(u32 length, const Port<Points<T>(const Comb&)>& in,
                     const Port<void(const Comb&, const Points<T>&)>& out) {
  const LocalArray<Pair<T>> arrays[] = {LocalArray<Pair<T>>(length), LocalArray<Pair<T>>(length)};
  u32 current = 0;
  const auto read = [&](const Comb& points) {
    Points<T> x;
    for (u32 i = 0; i < points.count; ++i) x.push_back(Complex<T>::from(arrays[current][points[i]]));
    return x;
  };
  const auto write = [&](const Comb& points, const Points<T>& y) {
    for (u32 i = 0; i < points.count; ++i) arrays[1 - current][points[i]] = y[i].pair();
  };

  if (in.run != 0) {
    for (auto first : range(0, length, in.run)) write({first, 1, in.run}, in.move({first, 1, in.run}));
    current = 1 - current;
  }
  const std::vector<Stage<T>> stages = stages_of<T>(length);
  for (const Stage<T>& stage : stages) {
    const bool loads = &stage == &stages.front() && in.run == 0, stores = &stage == &stages.back() && out.run == 0;
    for (auto butterfly : range(stage.butterflies)) {
      const Comb inputs = stage.inputs(butterfly), outputs = stage.outputs(butterfly);
      const Points<T> y = stage.compute(butterfly, loads ? in.move(inputs) : read(inputs));
      stores ? out.move(outputs, y) : write(outputs, y);
    }
    current = 1 - current;
  }
  if (out.run != 0) {
    for (auto first : range(0, length, out.run)) out.move({first, 1, out.run}, read({first, 1, out.run}));
  }
}

template <class T>
void run_cpu_pass(const Pass<T>& pass) {
  const PassConfig& config = pass.config;
  const auto block = cube_pos() % pass.count;
  const Line<T> line(pass, cube_pos() / pass.count, block, unit_pos(),
                     block * config.lines + unit_pos() < pass.in.shape(pass.inner_axis()));
  const u32 run = vector_width() / 2;
  const bool loads_runs = config.load == Access::along, stores_runs = config.store == Access::along;
  const auto load = [&](const Comb& points) { return loads_runs ? line.load_run(points) : line.load(points); };
  const auto store = [&](const Comb& points, const Points<T>& y) {
    stores_runs ? line.store_run(points, y) : line.store(points, y);
  };
  transform_lanes<T>(config.length, {loads_runs ? run : 0, load}, {stores_runs ? run : 0, store});
}

}  // namespace cube::ops::detail::fourier
