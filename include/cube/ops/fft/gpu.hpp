// A pass on a GPU: the units of a line compute butterflies in registers, and exchange points through shared memory.
//
// The first stage reads global memory and the last writes it, so there is one exchange fewer than there are stages.
#pragma once

#include <cube/ops/fft/line.hpp>
#include <cube/ops/fft/untangle.hpp>
#include <vector>

namespace cube::ops::detail::fourier {

/// A unit's line, in global and in shared memory, and its rank among the units of that line.
template <class T>
class Role {
 public:
  /// Neighbouring units take what is contiguous in global memory, so that their accesses coalesce.
  Role(const Pass<T>& pass, Access access, const Slice<Pair<T>>& shared)
      : units(cube_dim() / pass.config.lines),
        place(unit_pos() / (access == Access::along ? units : 1) % pass.config.lines),
        rank(unit_pos() / (access == Access::along ? 1 : pass.config.lines) % units),
        line(line_at(pass, cube_pos() * pass.config.lines + place)),
        config_(pass.config),
        shared_(shared) {}

  Points<T> read_shared(const Comb& points) const {
    Points<T> x;
    for (u32 i = 0; i < points.count; ++i) x.push_back(Complex<T>::from(shared_[slot(points[i])]));
    return x;
  }
  void write_shared(const Comb& points, const Points<T>& y) const {
    for (u32 i = 0; i < points.count; ++i) shared_[slot(points[i])] = y[i].pair();
  }

  const u32 units;
  const Var<u32> place, rank;  ///< `place` is the line's, in the cube
  const Line<T> line;

 private:
  static Line<T> line_at(const Pass<T>& pass, const Var<usize>& index) {
    const u32 lanes = lanes_of<T>(target());
    const Var<usize> extent = pass.in.shape(pass.inner_axis());
    return {pass, index / extent, index % extent / lanes, index % extent % lanes, index < pass.count};
  }

  Var<u32> slot(const Var<u32>& point) const { return place * config_.pitch + point + point / config_.gap; }

  const PassConfig& config_;
  Slice<Pair<T>> shared_;
};

template <class T>
class GpuPass {
 public:
  explicit GpuPass(const Pass<T>& pass)
      : pass_(pass),
        stages_(stages_of<T>(config_.length)),
        shared_(stages_.size() == 1 && config_.job == Job::complex ? 1 : config_.lines * config_.pitch),
        loader_(pass, config_.load, shared_),
        storer_(pass, config_.store, shared_) {}

  void run() const {
    switch (config_.job) {
      case Job::complex: return transform(load_, store_);
      case Job::from_real: return transform_from_real();
      case Job::to_real: return transform_to_real();
      case Job::bluestein: return convolve();
    }
  }

 private:
  void transform_from_real() const {
    transform(load_, {});
    const Untangler<T> untangler(config_.length, storer_.units);
    const auto read = [&](const Comb& point) {
      return storer_.read_shared({select(point.first < config_.length, point.first, 0), 1, 1});
    };
    for (u32 round = 0; round < untangler.rounds(); ++round) untangler.store(storer_.rank, round, read, store_);
  }

  void transform_to_real() const {
    const Untangler<T> untangler(config_.length, stages_[0].butterflies);
    transform([&](const Comb& points) { return untangler.load(points, load_); }, store_);
  }

  /// All of bluestein.hpp's steps. In the place of twiddle factors, the pass has the chirp and then its spectrum.
  void convolve() const {
    const Var<usize> length = pass_.in.shape(pass_.inner_axis() + 1);
    const auto factor = [&](const Var<u32>& k) { return Complex<T>::from(reinterpret<Pair<T>>(pass_.twiddles)[k]); };
    const auto load_padded = [&](const Comb& points) {
      Points<T> x(points.count);
      for (u32 i = 0; i < points.count; ++i)
        if_(points[i] < length, [&] { x[i] = load_({points[i], 1, 1})[0] * factor(points[i]); });
      return x;
    };
    const auto multiply = [&](const Comb& points, Points<T> y) {
      for (u32 i = 0; i < points.count; ++i) y[i] = y[i].conjugate() * factor(points[i] + config_.length);
      return y;
    };
    const auto store_cut = [&](const Comb& points, const Points<T>& y) {
      for (u32 i = 0; i < points.count; ++i)
        if_(points[i] < length, [&] { store_({points[i], 1, 1}, {y[i].conjugate() * factor(points[i])}); });
    };
    transform(load_padded, {});
    transform([&](const Comb& points) { return multiply(points, loader_.read_shared(points)); }, store_cut, true);
  }

  /// Without a `store`, the results stay in shared memory.
  void transform(const Load<T>& load, const Store<T>& store, bool loads_shared = false) const {
    for (const Stage<T>& stage : stages_) {
      const bool is_first = &stage == &stages_.front(), stores = &stage == &stages_.back() && store;
      // Units may change roles at an exchange, so a pass that transposes costs no more than another.
      const Role<T>& role = is_first ? loader_ : storer_;

      // Where the butterflies do not divide evenly, the spare units repeat the last one and store nothing.
      std::vector<Points<T>> results;
      for (u32 first = 0; first < stage.butterflies; first += role.units) {
        Var<u32> butterfly = first + role.rank;
        if (first + role.units > stage.butterflies) butterfly = cube::min(butterfly, stage.butterflies - 1);
        const Comb points = stage.inputs(butterfly);
        results.push_back(stage.compute(butterfly, is_first ? load(points) : role.read_shared(points)));
      }
      // The results wait in registers until all inputs are read, so one array serves for both.
      if ((!is_first || loads_shared) && !stores) sync_cube();
      for (u32 round = 0; round < results.size(); ++round) {
        const Var<u32> butterfly = round * role.units + role.rank;
        if_(butterfly < stage.butterflies, [&] {
          const Comb points = stage.outputs(butterfly);
          stores ? store(points, results[round]) : role.write_shared(points, results[round]);
        });
      }
      if (!stores) sync_cube();
    }
  }

  const Pass<T>& pass_;
  const PassConfig& config_ = pass_.config;
  std::vector<Stage<T>> stages_;
  SharedMemory<Pair<T>> shared_;
  Role<T> loader_, storer_;
  /// A single stage has no exchange at which to change roles.
  const Role<T>& last_ = stages_.size() == 1 && config_.job != Job::from_real ? loader_ : storer_;
  Load<T> load_ = [this](const Comb& points) { return loader_.line.load(points); };
  Store<T> store_ = [this](const Comb& points, const Points<T>& y) { last_.line.store(points, y); };
};

}  // namespace cube::ops::detail::fourier
