// The public function top_k: the largest elements of each row, in order, and their positions.
#pragma once

#include <algorithm>
#include <cube/ops/map/overlap.hpp>
#include <cube/ops/top_k/kernel.hpp>

namespace cube::ops {

/// The k largest elements of each row along the last axis, from the largest down, and their positions. k is the last
/// extent of the outputs, up to 2,048. Equal elements go by position, and a NaN comes before every number.
template <concepts::NumberData In, concepts::NumberData Values, concepts::IntegerData Indices>
void top_k(const DeviceOrStream& on, const In& in, const Values& values, const Indices& indices) {
  using namespace detail;
  const auto from = as_view(in);
  if (from.rank() == 0) refuse("top_k", "the input has no axes. Give it at least one, of which the last is searched");
  const u64 length = from.shape().back(), rows = Layout::unflipped(from).without_axis(from.rank() - 1).count();
  const Shape given = shape_of_argument(values);
  Shape result = from.shape();
  const u64 k = given.size() == result.size() ? given.back() : element_count(given) / std::max<u64>(rows, 1);
  result.back() = k;

  const auto best = output_view("top_k", values, result);
  const auto positions = output_view("top_k", indices, result);
  if (best.shape() != result || positions.shape() != result) {
    refuse("top_k", "the input has the shape ", from.shape(), ", the values ", best.shape(), " and the indices ",
           positions.shape(), ". Give both the input's shape, with k as the last extent");
  }
  if (const u64 limit = std::min(length, max_top_k); k > limit)
    refuse("top_k", "k is ", k, ", for rows of ", length, ". Give the outputs a last extent of at most ", limit);
  if (overlaps(best, positions)) refuse("top_k", "the values and the indices overlap. Give each memory of its own");
  if (rows == 0 || k == 0) return;
  checked_number<element_t<Indices>>("top_k", length - 1);
  check_devices("top_k", on,
                {{"the input", in.device()},
                 {"the output of values", values.device()},
                 {"the output of indices", indices.device()}});
  if (is_reversed(values))
    return write_reversed("top_k", on, values, [&](const auto& to) { ops::top_k(on, in, to, indices); });
  if (is_reversed(indices))
    return write_reversed("top_k", on, indices, [&](const auto& to) { ops::top_k(on, in, values, to); });
  launch_top_k(on, as_rows(unaliased(on, unaliased(on, from, best), positions)), as_rows(best), as_rows(positions));
}
template <concepts::NumberData In, concepts::NumberData Values, concepts::IntegerData Indices>
void top_k(const In& in, const Values& values, const Indices& indices) {
  ops::top_k(in.device(), in, values, indices);
}

template <class Unused = void>
detail::WrongArguments top_k(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::top_k takes (in, values, indices): Buffers or TensorViews of numbers, with indices "
                "that are integers. k is the last extent of the outputs");
  return {};
}

}  // namespace cube::ops
