// sample: draws a token from each row of logits, with a temperature and top-k and top-p filters.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/philox.hpp>
#include <cube/ops/placement.hpp>
#include <cube/ops/selection.hpp>
#include <limits>

namespace cube::ops {

/// The filters apply in the order temperature, top-k, top-p.
struct SampleOptions {
  f64 temperature = 1;  ///< divides the logits; 0 takes the first largest
  f64 top_p = 1;        ///< keeps the fewest likeliest tokens that have this much probability, and at least one
  cube::detail::Count top_k = 0;  ///< keeps so many of the likeliest tokens, and their ties; 0 keeps all
  u64 seed = 0;
  Buffer<u32> steps = {};  ///< none, or one for each row. Another step gives another draw, also in a replayed graph.
};

namespace detail {

/// Each unit adds up its share of a row in f32, which longer rows would make inaccurate.
inline constexpr u64 max_logits = u64{1} << 24;

/// The Rank of this unit's first largest logit, and the row's largest. A row that has no distribution fails the launch.
template <class In>
auto largest_logit(const RankedRow<In>& row) {
  using Row = RankedRow<In>;
  typename Row::Rank own{Row::lowest, 0};
  const auto keep_larger = [&](const typename Row::Rank& rank) {
    own.position = select(rank.value > own.value, rank.position, own.position);
    own.value = select(rank.value > own.value, rank.value, own.value);
  };
  row.for_each(keep_larger, -Row::lowest);
  const Var<typename Row::T> largest = cube_max(own.value);
  assert_(isfinite(largest),
          "a row of logits holds NaN or infinity, or nothing but minus infinity, so no token can be drawn from it. "
          "Look for an overflow in what computed it, or for a mask that hides every token");
  return std::pair{own, largest};
}

template <class In>
RankedRow<In> row_of_cube(const Tensor<const In>& logits) {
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

/// The weight of one unit's elements, of those of the units before it, and of all.
struct Masses {
  Var<f32> own, before, total;
};

/// First within each plane, and then among the planes. In a loop that can break, cube_sum and cube_exclusive_sum would
/// also bring their long paths for partial planes, which take a processor's compiler as long as the rest of the kernel.
inline Masses add_masses(const Var<f32>& own) {
  Masses masses{own, 0, own};
  const auto add_up = [&](const Var<u32>& first, u32 count, u32 step, const Var<u32>& place) {
    const SharedMemory<f32> totals(cube_dim());
    totals[unit_pos()] = masses.total;
    sync_cube();
    masses.total = 0;
    for (auto k : range(count)) {
      masses.before += select(k == place, masses.total, 0);
      masses.total += totals[first + k * step];
    }
    sync_cube();
  };
  add_up(plane_pos() * plane_units, plane_units, 1, unit_pos_plane());
  if (cube_dim() > plane_units) add_up(0, cube_dim() / plane_units, plane_units, plane_pos());
  return masses;
}

/// A position, with a probability in proportion to its `weight`. The first random word picks a unit, and the second one
/// of that unit's elements.
template <class In, class Weight>
Var<u32> draw(const RankedRow<In>& row, const Weight& weight, const Masses& masses, const PhiloxBlock& random) {
  const Var<f32> goal = Variates<f32>::uniform(random[1]) * masses.own;
  Var<f32> passed;
  Var<u32> picked;
  row.for_each([&](const auto& rank) {
    const Var<f32> own = weight(rank);
    picked = select((own > 0) & (passed <= goal), rank.position, picked);
    passed += own;
  });
  const auto is_reached = (masses.own > 0) & (masses.before <= Variates<f32>::uniform(random[0]) * masses.total);
  const auto unit = cube_max(select(is_reached, unit_pos(), 0));
  return cube_max(select(unit_pos() == unit, picked, 0));
}

/// Top-p is rejection sampling, which needs no sort. A token is in the nucleus if those ahead of it weigh less than
/// `top_p` of the whole. If it is not, the nucleus lies among those ahead, and the next round draws from them. That
/// takes at most 1 + ln(1 / top_p) rounds on average.
template <class In, class Out>
const auto& sample_kernel() {
  using Row = RankedRow<In>;
  using Rank = typename Row::Rank;
  const auto body = [](Var<typename Row::T> scale, Var<f32> top_p, Var<u32> top_k, Var<u64> seed,
                       Array<const u32> steps, Tensor<const In> logits, Tensor<Out> out) {
    const Row row = row_of_cube(logits);
    const auto largest = largest_logit(row).second;
    const Var<u32> step = select(steps.size() == 0, 0, steps[cube_pos()]);

    Rank cut{Row::lowest, ~0U};
    if_(top_k != 0, [&] { cut.value = row.threshold(top_k).first; });
    const auto weight = [&](const Rank& rank) -> Var<f32> {
      const Var<f32> unfiltered = exp(cast<f32>((rank.value - largest) * scale));
      return select(rank.is_ahead_of(cut), unfiltered, 0);
    };

    Var<f32> nucleus;
    for (auto round : range(1, max_logits + 2)) {
      Var<f32> mass;
      row.for_each([&](const Rank& rank) { mass += weight(rank); });
      const Masses masses = add_masses(mass);
      break_if((masses.total < nucleus) | (masses.total == 0));
      nucleus = select(round == 1, top_p * masses.total, nucleus);
      // `uniform` and `normal` leave the last word of the counter at 0, so they may have the same seed.
      cut.position = draw(row, weight, masses, philox({cast<u32>(cube_pos()), step, 0, round}, seed));
      cut.value = cast<typename Row::T>(row.element(cut.position));
      break_if(top_p == 1);
    }
    if_(unit_pos() == 0, [&] { out[offset_of(out, cube_pos())] = cast<Out>(cut.position); });
  };
  return kernel_of("ops_sample", body);
}

inline void check_sample_options(const SampleOptions& options, u64 rows) {
  using cube::detail::Number;
  if (!(options.temperature >= 0 && std::isfinite(options.temperature))) {
    refuse("sample", {"the temperature is ", Number(options.temperature).to_text(6),
                      ". Give a finite number above 0, or 0 for the likeliest token"});
  }
  if (!(options.top_p >= 0 && options.top_p <= 1))
    refuse("sample", {"top_p is ", Number(options.top_p).to_text(6), ". Give a number from 0 to 1"});
  if (options.steps.size() != 0 && options.steps.size() != rows)
    refuse("sample",
           {"there are ", options.steps.size(), " steps for ", rows, " rows. Give one for each row, or none"});
}

}  // namespace detail

/// Draws a position along the last axis for each row, with the probabilities of `softmax(logits / temperature)` among
/// the tokens that the filters keep. A row that holds NaN or infinity, or only minus infinity, fails the launch with an
/// AssertionError.
template <detail::FloatData Logits, detail::IntegerData Out>
void sample(const DeviceOrStream& on, const Logits& logits, const Out& out, const SampleOptions& options = {}) {
  using namespace detail;
  using In = element_t<Logits>;
  const auto from = as_view(logits);
  const u64 length = from.rank() == 0 ? 0 : shape_of(from).back();
  if (length == 0 || length > max_logits) {
    refuse("sample",
           {"the logits have the shape ", shape_text(from), ". Give them a last axis of 1 to ", max_logits, " tokens"});
  }
  const Shape result(shape_of(from).begin(), shape_of(from).end() - 1);
  Shape with_last_axis = result;
  with_last_axis.push_back(1);
  const auto to = output_view("sample", out, result);
  if (shape_of(to) != result && shape_of(to) != with_last_axis) {
    refuse("sample", {"the logits have the shape ", shape_text(from), " and the output ", shape_text(to),
                      ". Give it the shape ", list_text(result), ", or view the logits with a row for each result"});
  }
  const u64 rows = count_of(result);
  check_sample_options(options, rows);
  number_as<element_t<Out>>("sample", length - 1);
  if (rows == 0) return;
  check_placement("sample", on, {{"the input", logits.device()}, {"the output", out.device()}});
  if (options.steps.size() != 0) check_placement("sample", on, {{"the buffer of steps", options.steps.device()}});

  const Launch launch{.cubes = rows, .units = units_for_row(queue_target(on), length)};
  const auto in = as_rows(apart_from(on, from, to));
  const auto tokens = Layout(to).merged().over(to);
  if (options.temperature == 0) return on.launch(greedy_kernel<In, element_t<Out>>(), launch, in, tokens);
  using Limits = std::numeric_limits<real_t<In>>;
  const f64 scale = std::clamp<f64>(1 / options.temperature, Limits::min(), Limits::max());
  on.launch(sample_kernel<In, element_t<Out>>(), launch, static_cast<real_t<In>>(scale),
            static_cast<f32>(options.top_p), options.top_k < length ? u64{options.top_k} : 0, options.seed,
            storage_of(apart_from(on, as_view(options.steps), to)), in, tokens);
}
template <detail::FloatData Logits, detail::IntegerData Out>
void sample(const Logits& logits, const Out& out, const SampleOptions& options = {}) {
  ops::sample(out.device(), logits, out, options);
}

}  // namespace cube::ops
