// scatter_add.
#include <cube/ops/scatter_add.hpp>
#include <random>

#include "ops/tensors.hpp"

namespace scatter_add_tests {

using namespace cube;
using namespace testing;

Shape joined(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

/// The indices are drawn from the last `used` rows. The values are small integers, so all sums are exact.
template <class In, class Index, class Table>
void check_sums(u32 rows, u32 used, const Shape& named, const Shape& row, Place table_place = Place::dense,
                Place other_place = Place::dense) {
  INFO(text_of(named), " into ", used, " of ", rows, " rows of ", text_of(row), " in ", table_place, ", ", other_place);
  std::mt19937 random(rows + used);
  Doubles which(count_of(named));
  for (double& index : which) index = static_cast<double>(rows - 1 - random() % used);
  const std::size_t length = count_of(row);
  const Doubles before = random_steps(rows * length), given = random_steps(which.size() * length, 1, 2);
  Doubles expected = before;
  for (std::size_t i = 0; i < given.size(); ++i)
    expected[static_cast<std::size_t>(which[i / length]) * length + i % length] += given[i];
  for (double& sum : expected) sum = static_cast<double>(static_cast<Table>(static_cast<i64>(sum)));

  const Placed<Table> table(joined({rows}, row), table_place, before);
  ops::scatter_add(Placed<In>(joined(named, row), other_place, given).view,
                   Placed<Index>(named, other_place, which).view, table.view);
  check_values(table.values(), expected);
}

template <class T>
void check_shapes() {
  for (const u64 count : {0, 1, 31, 32, 33, 256, 257, 513}) {
    for (const u32 used : {1, 3, 700}) check_sums<T, i32, T>(700, used, {count}, {});
  }
  check_sums<T, i32, T>(1, 1, {100}, {});
  check_sums<T, i32, T>(3, 3, {2}, {0});
  check_sums<T, i32, T>(3, 3, {}, {70});
  for (const u32 rows : {5, 90}) {
    check_sums<T, i32, T>(rows, 5, {300}, {37}, Place::padded, Place::shifted);
    check_sums<T, i32, T>(rows, 5, {20, 15}, {2, 1, 3}, Place::spread, Place::reversed);
  }
}

TEST_CASE("scatter_add sums floats, for any shapes and layouts") { check_shapes<f32>(); }
TEST_CASE("scatter_add sums integers, for any shapes and layouts") { check_shapes<i32>(); }

TEST_CASE("scatter_add sums random indices, from all equal to nearly all different") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 8; ++trial) {
    const u32 rows = 1 + random() % (trial % 2 == 0 ? 3000 : 100), used = 1 + (rows - 1) / (1 << random() % 12);
    check_sums<f32, i32, f32>(rows, used, {1 + random() % 3000}, {});
  }
}

TEST_CASE("scatter_add rounds a small float once, and lets a small integer wrap") {
  for (const u32 rows : {2, 200}) {
    check_sums<f32, i32, bf16>(rows, 2, {600}, {});
    check_sums<i32, i32, i8>(rows, 2, {600}, {});
  }
}

TEST_CASE("scatter_add gives the same bits on every run, and leaves the sign of a zero") {
  std::mt19937 random(1);
  std::vector<f32> values(2000);
  std::vector<i32> which(values.size());
  for (f32& value : values) value = std::ldexp(static_cast<f32>(random() % 999) - 499, static_cast<int>(random() % 30));
  for (i32& index : which) index = static_cast<i32>(random() % 3);
  for (const u32 rows : {4, 1000}) {
    const auto run = [&] {
      const Buffer<f32> table = device().upload(std::vector(rows, -0.0f));
      ops::scatter_add(device().upload(values), device().upload(which), table);
      return table.download();
    };
    const std::vector<f32> first = run();
    CHECK(run() == first);
    CHECK(std::signbit(first[3]));
  }
}

TEST_CASE("scatter_add may read its table") {
  const Buffer<i32> x = device().upload({2, 0, 3, 2});
  ops::scatter_add(x, x, x);
  CHECK(x.download() == std::vector({2, 0, 7, 5}));
}

template <class T, class Index>
void check_out_of_range(Index bad, std::size_t count, std::size_t rows = 5) {
  std::vector<Index> which(count, rows == 0 ? bad : 1);
  which[1] = bad;
  // The table has memory around it, which a near miss would reach.
  const Buffer<T> all = device().zeros<T>(rows + 2);
  ops::scatter_add(device().upload(std::vector<T>(count, 1)), device().upload(which), all.slice(1, rows + 1));
  check_error<BoundsError>([] { device().sync(); },
                           {"scatter_add", "index " + std::to_string(bad) + " ", "size " + std::to_string(rows)});
  CHECK(all.slice(0, 1).download()[0] == 0);
  CHECK(all.slice(rows + 1, rows + 2).download()[0] == 0);
}

TEST_CASE("scatter_add reports an index that is out of range") {
  for (const std::size_t count : {3, 300}) {
    for (const i32 bad : {5, -1}) {
      check_out_of_range<f32>(bad, count);
      check_out_of_range<i32>(bad, count);
    }
  }
  check_out_of_range<f32>(0, 3, 0);
  check_out_of_range<f32>((i64{1} << 32) + 1, 3);
}

TEST_CASE("scatter_add refuses arguments that do not match") {
  const Buffer<f32> x = device().zeros<f32>(6), y = device().zeros<f32>(6);
  const Buffer<i32> indices = device().zeros<i32>(2);
  const u64 many = u64{1} << 31;
  check_error<LaunchError>([&] { ops::scatter_add(x, indices, y.view({2, 3})); }, {"scatter_add", "[6]", "[2, 3]"});
  check_error<LaunchError>([&] { ops::scatter_add(x.view({2, 3}), indices, y.view({2, 3}, {0, 1})); }, {"twice"});
  check_error<LaunchError>([&] { ops::scatter_add(x.view({many}, {0}), indices.view({many}, {0}), y); }, {"2^31"});
  check_error<LaunchError>([&] { ops::scatter_add(x, Device::open("check:sm_75").zeros<i32>(6), y); },
                           {"indices", "check:sm_75"});
}

}  // namespace scatter_add_tests
