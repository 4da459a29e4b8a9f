// A pass on `cpu`: each lane of a vector transforms a line of its own, so the butterflies need no shuffles.
#pragma once

#include <cube/ops/fft/line.hpp>
#include <vector>

namespace cube::ops::detail::fourier {

/// Where the lines come from or go to. If `run` is 0, the first or the last stage moves its own points. Otherwise a
/// separate loop moves that many consecutive points at a time, which transposes them.
template <class Move>
struct Port {
  u32 run;
  Move move;
};

/// The FFT of each lane's line, in place in a local array. Indices and twiddle factors are scalars, so a digit reversal
/// costs next to nothing here, and Stockham's second array would only crowd the cache.
template <class T>
class LaneTransform {
 public:
  LaneTransform(u32 length, const Port<Load<T>>& in, const Port<Store<T>>& out)
      : length_(length), in_(in), out_(out), stages_(stages_of<T>(length)), line_(length) {}

  void run() const {
    if (in_.run == 0) {
      run_first_stage(in_.move);
    } else {
      const LocalArray<Pair<T>> loaded(length_);
      for (auto first : range(0, length_, in_.run)) write(loaded, {first, 1, in_.run}, in_.move({first, 1, in_.run}));
      run_first_stage([&](const Comb& points) { return read(loaded, points); });
    }
    if (stages_.size() > 1) combine(stages_.size() - 1, 0);
    if (out_.run == 0) return;
    for (auto first : range(0, length_, out_.run)) out_.move({first, 1, out_.run}, read(line_, {first, 1, out_.run}));
  }

 private:
  /// It reads its inputs in order, and puts each butterfly's results where the later stages will combine them.
  void run_first_stage(const Load<T>& load) const {
    const Stage<T>& stage = stages_[0];
    for (auto butterfly : range(stage.butterflies)) {
      Var<u32> digits = butterfly, reversed = 0;
      for (std::size_t later = stages_.size() - 1; later > 0; --later) {
        reversed += digits % stages_[later].radix * stages_[later].done;
        digits /= stages_[later].radix;
      }
      put(stage, {reversed, 1, stage.radix}, stage.compute(butterfly, load(stage.inputs(butterfly))));
    }
  }

  /// Finishes one DFT of a later stage, from `first` on. Going depth first keeps the parts of a long line in the L1
  /// cache.
  void combine(std::size_t index, const Var<u32>& first) const {
    const Stage<T>& stage = stages_[index];
    if (index > 1) {
      for (auto part : range(stage.radix)) combine(index - 1, first + part * stage.done);
    }
    for (auto k : range(stage.done)) {
      const Comb points{first + k, stage.done, stage.radix};
      put(stage, points, stage.compute(k, read(line_, points)));
    }
  }

  void put(const Stage<T>& stage, const Comb& points, const Points<T>& y) const {
    &stage == &stages_.back() && out_.run == 0 ? out_.move(points, y) : write(line_, points, y);
  }

  static Points<T> read(const LocalArray<Pair<T>>& array, const Comb& points) {
    Points<T> x;
    for (u32 i = 0; i < points.count; ++i) x.push_back(Complex<T>::from(array[points[i]]));
    return x;
  }
  static void write(const LocalArray<Pair<T>>& array, const Comb& points, const Points<T>& y) {
    for (u32 i = 0; i < points.count; ++i) array[points[i]] = y[i].pair();
  }

  u32 length_;
  Port<Load<T>> in_;
  Port<Store<T>> out_;
  std::vector<Stage<T>> stages_;
  LocalArray<Pair<T>> line_;
};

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
  LaneTransform<T>(config.length, {loads_runs ? run : 0, load}, {stores_runs ? run : 0, store}).run();
}

}  // namespace cube::ops::detail::fourier
