// The views that are derived from a view: by reshaping, stepping, broadcasting, and adding and dropping axes.
#include <algorithm>
#include <cube/geometry.hpp>
#include <random>

#include "support/kernels.hpp"

namespace view_tests {
namespace {

using namespace cube;
using namespace testing;

using Shape = std::vector<u64>;

TEST_CASE("a view is stepped, indexed and broadcast, and gains and loses axes") {
  const TensorView<i32> grid = device().upload(iota<i32>(12)).view({3, 4});
  CHECK(grid.slice(1, 0, 4, 3).download() == std::vector({0, 3, 4, 7, 8, 11}));
  CHECK(grid.slice(0, 1, 3, ~u64{0} >> 1).download() == std::vector({4, 5, 6, 7}));
  CHECK(grid.slice(0, 3, 3, 2).shape() == Shape{0, 4});
  CHECK(grid.at(1, 2).download() == std::vector({2, 6, 10}));
  CHECK(grid.at(0, 2).at(0, 1).rank() == 0);
  CHECK(grid.unsqueeze(0).strides() == Shape{12, 4, 1});
  CHECK(grid.unsqueeze(2).squeeze(2).strides() == grid.strides());
  CHECK(grid.at(1, 1).unsqueeze(1).broadcast({1, 3, 2}).download() == std::vector({1, 1, 5, 5, 9, 9}));

  check_error<Error>([&] { return grid.slice(0, 0, 3, 0); }, {"a step of 0"});
  check_error<BoundsError>([&] { return grid.at(0, 3); }, {"index 3", "[3, 4]"});
  check_error<Error>([&] { return grid.squeeze(1); }, {"axis 1", "at(axis, index)"});
  check_error<BoundsError>([&] { return grid.unsqueeze(3); }, {"from 0 to 2"});
  check_error<Error>([&] { return grid.broadcast({3, 8}); }, {"[3, 4] does not broadcast to [3, 8]"});
  check_error<BoundsError>([&] { return grid.reshape({5, 2}); }, {"has 10 elements", "has 12"});
  check_error<Error>([&] { return grid.transpose().reshape({12}); }, {"[1, 4]", "ops::copy"});
}

TEST_CASE("a reshape keeps the order of the elements, and is refused only if no strides can") {
  std::mt19937 random(7);
  const Buffer<i32> memory = Device::open("check").upload(iota<i32>(400));
  const auto random_shape = [&] {
    Shape shape(1 + random() % 4, 1);
    for (const u64 factor : {2, 2, 3}) shape[random() % shape.size()] *= factor;
    return shape;
  };
  int kept = 0;
  for (int round = 0; round < 400; ++round) {
    const Shape from = random_shape(), to = random_shape();
    Shape strides(from.size());
    for (u64 axis = from.size(), dense = 1 + random() % 2; axis-- > 0; dense = strides[axis] * from[axis])
      strides[axis] = random() % 4 != 0 ? dense : random() % 5;
    const TensorView<i32> view = memory.view(from, strides);
    // The only strides that could work are the distances from the first element to its neighbours.
    const std::vector<i32> offsets = view.download();
    Shape steps(to.size());
    for (u64 axis = to.size(), apart = 1; axis-- > 0; apart *= to[axis])
      steps[axis] = to[axis] > 1 ? offsets[apart] : 0;
    if (memory.view(to, steps).download() == offsets) {
      CHECK(view.reshape(to).download() == offsets);
      ++kept;
    } else {
      CHECK_THROWS_AS(static_cast<void>(view.reshape(to)), Error);
    }
  }
  CHECK(kept > 100);
  CHECK(kept < 380);
  CHECK(memory.view({2, 0}, {3, 1}).reshape({0, 5}).shape() == Shape{0, 5});
}

TEST_CASE("the components of structs are a view of scalars") {
  const auto points = device().upload<Vec3<f32>>({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}).view({3}).slice(0, 0, 3, 2);
  CHECK(points.components<f32>().shape() == Shape{2, 3});
  CHECK(points.components<f32>().at(1, 2).download() == std::vector<f32>({3, 9}));
}

}  // namespace
}  // namespace view_tests
