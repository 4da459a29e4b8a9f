// inclusive_sum and exclusive_sum.
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

Doubles running_sums(Doubles values, bool is_inclusive) {
  double sum = 0;
  for (double& value : values) value = is_inclusive ? sum += value : std::exchange(sum, sum + value);
  return values;
}

template <class In, class Out = In>
void check_scan(const Shape& shape, bool is_inclusive, Place from = Place::dense, Place to = Place::dense) {
  INFO(text_of(shape), " from place ", from, " to ", to);
  const Doubles values = random_steps(count_of(shape));
  const Placed<In> in(shape, from, values);
  const Placed<Out> out(shape, to);
  is_inclusive ? ops::inclusive_sum(in.view, out.view) : ops::exclusive_sum(in.view, out.view);
  check_values(out.values(), running_sums(values, is_inclusive));
}

/// Each cube has one tile whose total is given, so many tiles cost little.
template <class T>
const Kernel look_back{"look_back", [](Array<const T> totals, Array<T> before, Array<u64> state) {
                         ops::detail::LookBack<T> others(state);
                         const Var<usize> tile = others.take_tile(totals.size());
                         const Var<T> sum = others.prefix_of(tile, {totals[tile]}).value;
                         if_(unit_pos() == 0, [&] { before[tile] = sum; });
                       }};

}  // namespace

TEST_CASE("scans take any size, strides and types") {
  for (const u64 size : {0, 1, 1001, 8192, 8193, 25001}) {
    check_scan<f32>({size}, true);
    check_scan<f32>({size}, false);
  }
  check_scan<f32>({9001}, true, Place::shifted);
  check_scan<f32>({3, 41, 39}, false, Place::reversed, Place::spread);
  check_scan<f32>({100, 84}, true, Place::padded);
  check_scan<f16, f32>({9001}, true);
  check_scan<i8, i64>({9001}, false);
}

TEST_CASE("a scan spans several groups of tiles") {
  check_scan<i8, i64>({(std::max(device().target().plane_dim(), 32U) + 2) * 4096 + 5}, true);
}

TEST_CASE("the look-back gives the same floats from whichever group it starts") {
  // A group has a tile for each unit of a plane, and there are more groups than one plane can poll.
  const u32 group_size = device().target().plane_dim(), groups = group_size + 3, tiles = group_size * groups;
  const Doubles values = random_steps(tiles, 0.1);
  const Buffer<f32> totals = device().upload(std::vector<f32>(values.begin(), values.end()));
  const Buffer<f32> before = device().empty<f32>(tiles);
  const Buffer<u64> state = device().zeros<u64>(ops::detail::LookBack<f32>::state_words(device().target(), tiles));
  ops::detail::launch_with_look_back(device(), look_back<f32>, Launch{tiles, group_size}, totals, before, state);
  const std::vector<f32> first = before.download();
  check_values({first.begin(), first.end()}, running_sums(values, false), 0, 1e-3);

  SKIP_UNLESS(device().target().has_forward_progress(), "a target on which the cubes look back");

  // Devices that run cubes in turn always find the inclusive prefix of the group just before. So here the last group is
  // run again, at a moment when some groups before it have published only their aggregates.
  const std::vector<u64> finished = state.download();
  const std::size_t first_group = finished.size() - groups, first_tile = first_group - tiles;
  const auto aggregate = [&](u32 group) {
    std::vector<f32> lanes(group_size);
    for (u32 k = 0; k + 1 < group_size; ++k) lanes[k] = static_cast<f32>(values[group_size * group + k]);
    for (u32 half = group_size / 2; half > 0; half /= 2) {
      for (u32 k = 0; k < half; ++k) lanes[k] += lanes[k + half];
    }
    return lanes[0] + static_cast<f32>(values[group_size * (group + 1) - 1]);
  };
  for (const u32 late : {1U, group_size / 4 - 1, group_size - 1}) {
    // The groups' entries follow those of a launch's cubes, and this launch has only one group of them.
    std::vector<u64> midway(finished.size());
    midway[0] = tiles - group_size;
    for (u32 group = 0; group + 1 < groups; ++group) {
      const u64 only_aggregate = u64{1} << 32 | std::bit_cast<u32>(aggregate(group));
      midway[first_tile + group_size + group] =
          group + 1 + late < groups ? finished[first_group + group] : only_aggregate;
    }
    ops::fill(0, before);
    device().launch(look_back<f32>, Launch{group_size, group_size}, totals, before, device().upload(midway));
    CHECK(before.slice(tiles - group_size, tiles).download() == std::vector(first.end() - group_size, first.end()));
  }
}

TEST_CASE("an infinity spoils only the sums that hold it") {
  const Placed<f32> data({6}, Place::dense, {1, 2, infinity, 3, -infinity, 4});
  ops::exclusive_sum(data.view, data.view);
  check_values(data.values(), {0, 1, 3, infinity, infinity, not_a_number});
}

TEST_CASE("a scan works in place and into an overlapping output, and refuses another shape") {
  const Buffer<f32> data = device().upload(std::vector<f32>(9001, 1));
  ops::inclusive_sum(data, data);
  CHECK(data.download() == iota<f32>(9001, 1));
  ops::fill(1, data);
  ops::exclusive_sum(data.slice(0, 9000).view({90, 100}), data.slice(1, 9001));
  CHECK(data.slice(1, 9001).download() == iota<f32>(9000));
  check_error<LaunchError>([&] { ops::inclusive_sum(data, data.slice(0, 5)); },
                           {"ops::inclusive_sum", "[9001]", "[5]"});
}
