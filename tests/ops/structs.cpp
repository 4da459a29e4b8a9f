// map, copy, fill and sum on structs.
#include <cube/geometry.hpp>
#include <cube/ops/structs.hpp>

#include "support/kernels.hpp"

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

}  // namespace
}  // namespace struct_op_tests
