// A pass on a GPU: the units of a line compute butterflies in registers, and exchange points through shared memory.
//
// The first stage reads global memory and the last writes it, so there is one exchange fewer than there are stages.
#pragma once

#include <cube/ops/fft/line.hpp>
#include <vector>

namespace cube::ops::detail::fourier {

/// A unit's line in the cube, and its rank among the units of that line.
struct Role {
  Var<u32> line, rank;

  /// Neighbouring units take what is contiguous in global memory, so that their accesses coalesce.
  static Role in(Access access, u32 lines) {
    const u32 units = cube_dim() / lines;
    if (access == Access::along) return {unit_pos() / units, unit_pos() % units};
    return {unit_pos() % lines, unit_pos() / lines};
  }
};

template <class T>
void run_gpu_pass(const Pass<T>& pass) {
  const PassConfig& config = pass.config;
  const u32 units = cube_dim() / config.lines, lanes = lanes_of<T>(target());
  const std::vector<Stage<T>> stages = stages_of<T>(config.length);
  const SharedMemory<Pair<T>> shared(stages.size() == 1 ? 1 : config.lines * config.pitch);

  for (const Stage<T>& stage : stages) {
    const bool is_first = &stage == &stages.front(), is_last = &stage == &stages.back();
    // Units may change roles at an exchange, so a pass that transposes costs no more than another.
    const Role role = Role::in(is_first ? config.load : config.store, config.lines);
    const Var<usize> index = cube_pos() * config.lines + role.line, extent = pass.in.shape(pass.inner_axis());
    const Line<T> line(pass, index / extent, index % extent / lanes, index % extent % lanes, index < pass.count);
    const auto slot = [&](const Var<u32>& point) -> Var<u32> {
      return role.line * config.pitch + point + point / config.gap;
    };

    // Where the butterflies do not divide evenly, the spare units repeat the last one and store nothing.
    std::vector<Points<T>> results;
    for (u32 first = 0; first < stage.butterflies; first += units) {
      Var<u32> butterfly = first + role.rank;
      if (first + units > stage.butterflies) butterfly = cube::min(butterfly, stage.butterflies - 1);
      const Comb points = stage.inputs(butterfly);
      Points<T> x = is_first ? line.load(points) : Points<T>();
      for (u32 i = 0; !is_first && i < points.count; ++i) x.push_back(Complex<T>::from(shared[slot(points[i])]));
      results.push_back(stage.compute(butterfly, x));
    }
    // The results wait in registers until all inputs are read, so one array serves for both.
    if (!is_first && !is_last) sync_cube();
    for (u32 round = 0; round < results.size(); ++round) {
      const Var<u32> butterfly = round * units + role.rank;
      if_(butterfly < stage.butterflies, [&] {
        const Comb points = stage.outputs(butterfly);
        if (is_last) return line.store(points, results[round]);
        for (u32 i = 0; i < points.count; ++i) shared[slot(points[i])] = results[round][i].pair();
      });
    }
    if (!is_last) sync_cube();
  }
}

}  // namespace cube::ops::detail::fourier
