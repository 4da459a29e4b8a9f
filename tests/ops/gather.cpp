// gather and scatter.
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

Shape joined(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

/// From 0 up to `rows`, with repeats.
Doubles random_indices(std::size_t count, u32 rows) {
  Doubles indices = random_steps(count, 1, 7);
  for (double& index : indices) index = static_cast<u32>(index + 64) % rows;
  return indices;
}

template <class From, class Index, class To>
void check_both_ways(u32 rows, const Shape& named, const Shape& row, Place table_place, Place other_place) {
  INFO(text_of(named), " of ", rows, " rows of ", text_of(row), " in places ", table_place, " and ", other_place);
  const std::size_t length = count_of(row);
  const Doubles which = random_indices(count_of(named), rows);
  const Doubles table = random_steps(rows * length), given = random_steps(which.size() * length, 1, 2);
  Doubles gathered, scattered = table;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::size_t in_table = static_cast<std::size_t>(which[i / length]) * length + i % length;
    gathered.push_back(table[in_table]);
    scattered[in_table] = given[i];
  }

  const Placed<Index> indices(named, other_place, which);
  const Placed<To> out(joined(named, row), other_place), target(joined({rows}, row), table_place, table);
  ops::gather(Placed<From>(joined({rows}, row), table_place, table).view, indices.view, out.view);
  check_values(out.values(), gathered);
  ops::scatter(Placed<From>(joined(named, row), other_place, given).view, indices.view, target.view);
  check_values(target.values(), scattered);
}

template <class Index>
void check_out_of_range(Index bad, std::size_t count = 3) {
  std::vector<Index> values(count, 1);
  values[1] = bad;
  const Buffer<Index> indices = device().upload(values);
  const std::string index = "index " + std::to_string(bad) + " ";
  // The table has memory around it, which a near miss would reach.
  const Buffer<f32> all = device().upload(std::vector<f32>(14, 1)), rows = device().zeros<f32>(count * 2);
  const TensorView<f32> table = all.slice(2, 12).view({5, 2});

  ops::scatter(rows.view({count, 2}), indices, table);
  check_error<BoundsError>([] { device().sync(); }, {"scatter", index, "size 5"});
  CHECK(all.slice(0, 2).download() == std::vector<f32>(2, 1));
  CHECK(all.slice(12, 14).download() == std::vector<f32>(2, 1));

  all.write(std::vector<f32>(14, 1));
  ops::gather(table, indices, rows);
  check_error<BoundsError>([&] { rows.download(); }, {"gather", index, "size 5"});
}

}  // namespace

TEST_CASE("gather and scatter move rows between any layouts, and the last of equal indices wins") {
  check_both_ways<f32, u32, f32>(9, {7}, {40}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(9, {7}, {37}, Place::padded, Place::shifted);
  check_both_ways<f32, u32, f32>(9, {1}, {3, 40}, Place::padded, Place::dense);
  check_both_ways<f32, u32, f32>(5, {2, 3}, {2, 1, 3}, Place::reversed, Place::spread);
  check_both_ways<f32, u32, f32>(5, {2, 3}, {2, 3}, Place::dense, Place::reversed);
  check_both_ways<f32, u32, f32>(3, {}, {8300}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(100, {70}, {}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(100, {1100}, {}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(100, {1100}, {17}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(3, {0}, {4}, Place::dense, Place::dense);
  check_both_ways<f32, u32, f32>(3, {2}, {0}, Place::dense, Place::dense);
  check_both_ways<f32, i64, bf16>(9, {7}, {40}, Place::dense, Place::dense);
}

TEST_CASE("gather converts to bool, and may write over its table and its indices") {
  const Buffer<u32> order = device().upload<u32>({2, 0, 3, 1});
  const Buffer<bool> is_set = device().empty<bool>(4);
  ops::gather(device().upload<u32>({0, 256, 0, 7}), order, is_set);
  CHECK(is_set.download() == std::vector({false, false, true, true}));
  ops::gather(order, order, order);
  CHECK(order.download() == std::vector<u32>({3, 2, 1, 0}));
  ops::scatter(order, order, order);
  CHECK(order.download() == std::vector<u32>({0, 1, 2, 3}));
}

TEST_CASE("an index out of range is an error that names it") {
  check_out_of_range<u32>(5);
  check_out_of_range<u32>(5, 1100);
  check_out_of_range<i8>(-1);
  check_out_of_range<i64>((i64{1} << 32) + 1);
}

TEST_CASE("gather and scatter refuse arguments that do not match") {
  const Buffer<f32> x = device().zeros<f32>(6), y = device().zeros<f32>(6);
  const Buffer<u32> indices = device().zeros<u32>(2);
  check_error<LaunchError>([&] { ops::gather(x.view({3, 2}), indices, y); }, {"gather", "[3, 2]", "[6]", "[2, 2]"});
  check_error<LaunchError>([&] { ops::scatter(x, indices, y.view({2, 3})); }, {"scatter", "[6]", "[2, 3]"});
  check_error<LaunchError>([&] { ops::scatter(x.view({2, 3}), indices, y.view({2, 3}, {0, 1})); }, {"twice"});
  check_error<LaunchError>([&] { ops::gather(x.slice(0, 1).view({}), indices, y); }, {"no axes"});
  check_error<LaunchError>([&] { ops::gather(x, Device::open("check:sm_75").zeros<u32>(6), y); },
                           {"gather", "indices", "check:sm_75"});
}
