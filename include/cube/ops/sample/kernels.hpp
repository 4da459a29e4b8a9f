// The kernels of sample. A cube takes one row of logits, and never sorts it.
#pragma once

#include <cube/ops/top_k/selection.hpp>
#include <cube/random.hpp>
#include <utility>

namespace cube::ops::detail {

/// Each unit adds up its share of a row in f32, which would be inaccurate for longer rows.
inline constexpr u64 max_logits = u64{1} << 24;

/// The first of this unit's largest logits, and the row's largest value. A row that defines no distribution fails the
/// launch.
template <class In>
auto largest_logit(const SelectionRow<In>& row) {
  using Row = SelectionRow<In>;
  typename Row::SortKey own{Row::lowest, 0};
  const auto keep_larger = [&](const typename Row::SortKey& key) {
    own.position = select(key.value > own.value, key.position, own.position);
    own.value = select(key.value > own.value, key.value, own.value);
  };
  // A NaN counts as infinity, so one test finds both.
  row.for_each(keep_larger, -Row::lowest);
  const Var<typename Row::T> largest = cube_max(own.value);
  assert_(isfinite(largest),
          "a row of logits holds NaN or infinity, or nothing but minus infinity, so no token can be drawn from it. "
          "Look for an overflow in what computed it, or for a mask that hides every token");
  return std::pair{own, largest};
}

template <class In>
SelectionRow<In> row_of_cube(const Tensor<const In>& logits) {
  return {logits, cube_pos(), 0, cast<u32>(logits.shape(logits.rank() - 1))};
}

template <class In, class Out>
const auto& greedy_kernel() {
  const auto body = [](Tensor<const In> logits, Tensor<Out> out) {
    const auto [own, largest] = largest_logit(row_of_cube(logits));
    const auto token = cube_min(select(own.value == largest, own.position, ~0U));
    if_(unit_pos() == 0, [&] { out[offset_of(out, cube_pos())] = cast<Out>(token); });
  };
  return kernel_of("ops_sample_greedy", body);
}

/// Sums of unnormalized probabilities: of one unit's elements, of those of the units before it, and of all.
struct ProbabilityMass {
  Var<f32> own, before, total;
};

/// An exclusive scan over the cube, first within each plane and then among the planes. In a loop that can break,
/// cube_sum and cube_exclusive_sum would bring along their code for partial planes, which takes as long to compile for
/// `cpu` as the rest of the kernel.
inline ProbabilityMass scan_mass(const Var<f32>& own) {
  ProbabilityMass mass{own, 0, own};
  const auto scan = [&](const Var<u32>& first, u32 count, u32 step, const Var<u32>& own_index) {
    const SharedMemory<f32> totals(cube_dim());
    totals[unit_pos()] = mass.total;
    sync_cube();
    mass.total = 0;
    for (auto k : range(count)) {
      mass.before += select(k == own_index, mass.total, 0);
      mass.total += totals[first + k * step];
    }
    sync_cube();
  };
  scan(plane_pos() * plane_dim(), plane_dim(), 1, unit_pos_plane());
  if (cube_dim() > plane_dim()) scan(0, cube_dim() / plane_dim(), plane_dim(), plane_pos());
  return mass;
}

/// Draws a position with a probability in proportion to its `weight`. The first random word picks a unit, and the
/// second picks one of that unit's elements.
template <class In, class Weight>
Var<u32> draw(const SelectionRow<In>& row, const Weight& weight, const ProbabilityMass& mass, Random random) {
  const Var<f32> for_unit = random.uniform(), for_token = random.uniform();
  const Var<f32> goal = for_token * mass.own;
  Var<f32> cumulative;
  Var<u32> picked;
  row.for_each([&](const auto& key) {
    const Var<f32> own = weight(key);
    picked = select((own > 0) & (cumulative <= goal), key.position, picked);
    cumulative += own;
  });
  const auto is_reached = (mass.own > 0) & (mass.before <= for_unit * mass.total);
  const auto unit = cube_max(select(is_reached, unit_pos(), 0));
  return cube_max(select(unit_pos() == unit, picked, 0));
}

/// Top-p is done by rejection sampling. A drawn token is in the nucleus if the tokens that precede it weigh less than
/// `top_p` of the whole. If it is not, the nucleus lies among those tokens, and the next round draws from them. That
/// takes at most 1 + ln(1 / top_p) rounds on average.
template <class In, class Out>
const auto& sample_kernel() {
  using Row = SelectionRow<In>;
  using SortKey = typename Row::SortKey;
  const auto body = [](Var<typename Row::T> scale, Var<f32> top_p, Var<u32> top_k, Var<u64> seed,
                       Array<const u32> steps, Tensor<const In> logits, Tensor<Out> out) {
    const Row row = row_of_cube(logits);
    const auto largest = largest_logit(row).second;
    const Var<u32> step = select(steps.size() == 0, 0, steps[cube_pos()]);

    // Only the tokens that precede the cutoff can be drawn. After the first round, it is the token last drawn.
    SortKey cutoff{Row::lowest, ~0U};
    if_(top_k != 0, [&] { cutoff.value = row.threshold(top_k).first; });
    const auto weight = [&](const SortKey& key) -> Var<f32> {
      const Var<f32> unfiltered = exp(cast<f32>((key.value - largest) * scale));
      return select(key.precedes(cutoff), unfiltered, 0);
    };

    Var<f32> nucleus_mass;
    for (auto round : range(1, max_logits + 2)) {
      Var<f32> own_mass;
      row.for_each([&](const SortKey& key) { own_mass += weight(key); });
      const ProbabilityMass mass = scan_mass(own_mass);
      break_if((mass.total < nucleus_mass) | (mass.total == 0));
      nucleus_mass = select(round == 1, top_p * mass.total, nucleus_mass);
      // `uniform` and `normal` leave the last word of the counter at 0, so they may share a seed with this.
      cutoff.position =
          draw(row, weight, mass, Random(seed, cast<u64>(round) << 32, cast<u64>(step) << 32 | cast<u32>(cube_pos())));
      cutoff.value = cast<typename Row::T>(row.element(cutoff.position));
      break_if(top_p == 1);
    }
    if_(unit_pos() == 0, [&] { out[offset_of(out, cube_pos())] = cast<Out>(cutoff.position); });
  };
  return kernel_of("ops_sample", body);
}

}  // namespace cube::ops::detail
