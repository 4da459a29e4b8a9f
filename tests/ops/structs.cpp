// map, copy, fill, sum, gather, scatter, select and partition on structs.
#include <cube/geometry.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/structs.hpp>

#include "support/kernels.hpp"

namespace struct_op_tests {

/// It has padding between its members and after them.
struct Record {
  bool flag;
  cube::f64 mass;
  cube::u16 id;

  bool operator==(const Record&) const = default;
};

}  // namespace struct_op_tests

CUBE_STRUCT(struct_op_tests::Record, flag, mass, id);

namespace struct_op_tests {
namespace {

using namespace cube;
using namespace testing;

using Point = Vec3<i32>;

TEST_CASE("structs are filled, mapped, copied and summed, in any layout and with any overlap") {
  const TensorView<Point> grid = device().empty<Point>(6).view({2, 3});
  ops::fill({1, 2, 3}, grid);
  ops::map([](auto p, auto k, auto shift) { return p * k + shift; }, grid, device().upload({1, 2, 3}), Point{0, 0, 1},
           grid);
  ops::copy(grid.at(0, 0).slice(0, 0, 2), grid.at(0, 0).slice(0, 1, 3));
  const Point once{1, 2, 4}, twice{2, 4, 7}, thrice{3, 6, 10};
  CHECK(grid.download() == std::vector({once, once, twice, once, twice, thrice}));

  const Buffer<bool> is_far = device().empty<bool>(6);
  ops::map([](auto p) { return dot(p, p) > 30; }, grid.transpose(), is_far);
  CHECK(is_far.download() == std::vector({false, false, false, true, true, true}));

  const Buffer<Point> sums = device().empty<Point>(3);
  ops::sum(grid, -1, sums.slice(0, 2));
  ops::sum(grid.transpose(), sums.slice(2, 3));
  CHECK(sums.download() == std::vector<Point>({{4, 8, 15}, {6, 12, 21}, {10, 20, 36}}));
  check_error<LaunchError>([&] { ops::sum(grid, 2, sums); }, {"[2, 3] has no axis 2"});
}

TEST_CASE("structs are gathered and scattered, in any layout and with any overlap") {
  const Record a{true, 0.5, 1}, b{false, 1.5, 2}, c{true, 2.5, 3}, d{false, 3.5, 4};
  const Buffer<Record> records = device().empty<Record>(4), picked = device().empty<Record>(3);
  ops::copy(device().upload({a, b, c, d}), records);
  ops::gather(records, device().upload({3, 0, 3}), picked);
  CHECK(picked.download() == std::vector({d, a, d}));
  ops::gather(records, device().upload({1, 2, 3, 0}), records);
  CHECK(records.download() == std::vector({b, c, d, a}));
  const TensorView<Record> grid = records.view({2, 2});
  ops::scatter(grid.flip(1), device().upload({0, 0}), grid.transpose().flip(0));
  CHECK(records.download() == std::vector({b, a, d, d}));

  check_error<LaunchError>([&] { ops::gather(grid, device().upload({0}), picked); }, {"ops::gather", "[1, 2]"});
  ops::gather(records, device().upload({0, 4, 0}), picked);
  check_error<BoundsError>([&] { picked.download(); }, {"index 4"});
}

TEST_CASE("structs are selected and partitioned, in any layout and with any overlap") {
  std::vector<Point> points, kept, rest;
  for (i32 i = 0; i < 5600; ++i) {
    points.push_back({i, i * i % 7, -i});
    (points.back().y < 2 ? kept : rest).push_back(points.back());
  }
  const Buffer<Point> data = device().upload(points), others = device().empty<Point>(rest.size());
  const Buffer<u32> count = device().empty<u32>(1);
  ops::partition([](auto p) { return p.y < 2; }, data, data, others, count);
  CHECK(count.download()[0] == kept.size());
  kept.insert(kept.end(), points.begin() + std::ssize(kept), points.end());
  CHECK(data.download() == kept);
  CHECK(others.download() == rest);

  const Record a{true, 0.5, 1}, b{false, 1.5, 2}, c{true, 2.5, 3}, d{false, 3.5, 4};
  const TensorView<Record> grid = device().upload({a, b, c, d}).view({2, 2}).transpose();
  const Buffer<Record> picked = device().empty<Record>(3);
  ops::select(device().upload({false, true, true, true}), grid, picked, count);
  CHECK(picked.download() == std::vector({c, b, d}));
  ops::select(device().upload({true, true, true, true}), grid, picked, count);
  check_error<BoundsError>([&] { device().sync(); }, {"there are 4 results", "holds only 3"});
}

}  // namespace
}  // namespace struct_op_tests
