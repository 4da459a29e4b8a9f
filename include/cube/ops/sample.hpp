// The public function sample, which draws a token from each row of logits, with a temperature, top-k and top-p.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/map/overlap.hpp>
#include <cube/ops/sample/kernels.hpp>
#include <limits>

namespace cube::ops {

/// The filters apply in the order temperature, top-k, top-p.
struct SampleOptions {
  f64 temperature = 1;          ///< Divides the logits. 0 takes the first of the largest.
  f64 top_p = 1;                ///< Keeps the fewest likeliest tokens with this much probability, and at least one.
  proxy::LaunchSize top_k = 0;  ///< Keeps this many of the likeliest tokens, and their ties. 0 keeps all.
  u64 seed = 0;
  Buffer<u32> steps = {};  ///< None, or one for each row. Another step gives another draw, also in a replayed graph.
};

namespace detail {

inline void check_sample_options(const SampleOptions& options, u64 rows) {
  if (!(options.temperature >= 0 && std::isfinite(options.temperature))) {
    refuse("sample", "the temperature is ", options.temperature,
           ". Give a finite number above 0, or 0 for the likeliest token");
  }
  if (!(options.top_p >= 0 && options.top_p <= 1))
    refuse("sample", "top_p is ", options.top_p, ". Give a number from 0 to 1");
  if (options.steps.size() != 0 && options.steps.size() != rows)
    refuse("sample", "there are ", options.steps.size(), " steps for ", rows, " rows. Give one for each row, or none");
}

}  // namespace detail

/// Draws a position along the last axis for each row, with the probabilities of `softmax(logits / temperature)` among
/// the tokens that the filters keep. A row that holds NaN or infinity, or only minus infinity, fails the launch with an
/// AssertionError.
template <concepts::FloatData Logits, concepts::IntegerData Out>
void sample(const DeviceOrStream& on, const Logits& logits, const Out& out, const SampleOptions& options = {}) {
  using namespace detail;
  using In = element_t<Logits>;
  const auto from = as_view(logits);
  const u64 length = from.rank() == 0 ? 0 : from.shape().back();
  if (length == 0 || length > max_logits) {
    refuse("sample", "the logits have the shape ", from.shape(), ". Give them a last axis of 1 to ", max_logits,
           " tokens");
  }
  const Shape result(from.shape().begin(), from.shape().end() - 1);
  Shape with_last_axis = result;
  with_last_axis.push_back(1);
  const auto to = output_view("sample", out, result);
  if (to.shape() != result && to.shape() != with_last_axis) {
    refuse("sample", "the logits have the shape ", from.shape(), " and the output ", to.shape(), ". Give it the shape ",
           result, ", or view the logits with a row for each result");
  }
  const u64 rows = element_count(result);
  check_sample_options(options, rows);
  checked_number<element_t<Out>>("sample", length - 1);
  if (rows == 0) return;
  check_devices("sample", on, {{"the input", logits.device()}, {"the output", out.device()}});
  if (options.steps.size() != 0) check_devices("sample", on, {{"the buffer of steps", options.steps.device()}});

  const Launch launch{.cubes = rows, .units = selection_cube_dim(on.target(), length)};
  const auto in = as_rows(unaliased(on, from, to));
  const auto tokens = Layout::with_signs(to).coalesced().applied_to(to);
  if (options.temperature == 0) return on.launch(greedy_kernel<In, element_t<Out>>(), launch, in, tokens);
  using Limits = std::numeric_limits<real_t<In>>;
  const f64 scale = std::clamp<f64>(1 / options.temperature, Limits::min(), Limits::max());
  on.launch(sample_kernel<In, element_t<Out>>(), launch, static_cast<real_t<In>>(scale),
            static_cast<f32>(options.top_p), options.top_k < length ? u64{options.top_k} : 0, options.seed,
            unaliased(on, as_view(options.steps), to).buffer(), in, tokens);
}
template <concepts::FloatData Logits, concepts::IntegerData Out>
void sample(const Logits& logits, const Out& out, const SampleOptions& options = {}) {
  ops::sample(out.device(), logits, out, options);
}

template <class Unused = void>
detail::WrongArguments sample(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::sample takes (logits, out [, options]): a Buffer or TensorView of floats, one of "
                "integers, and SampleOptions");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(sample, SampleOptions)

}  // namespace cube::ops
