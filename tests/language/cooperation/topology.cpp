// The position of each unit in a launch.
#include <array>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

static_assert(std::same_as<decltype(absolute_pos()), decltype(cube_pos())>);
static_assert(std::same_as<decltype(absolute_pos_y()), decltype(cube_count())>);
static_assert(std::same_as<decltype(unit_pos()), decltype(cube_count_z())>);
static_assert(std::same_as<decltype(plane_pos()), decltype(cube_pos_x())>);
static_assert(std::same_as<value_t<decltype(absolute_pos())>, usize> &&
              std::same_as<value_t<decltype(unit_pos())>, u32>);
static_assert(std::same_as<decltype(cube_dim()), u32> && std::integral<decltype(plane_dim())>);

TEST_CASE("every unit knows its position, with x fastest") {
  const Kernel locate{"locate", [](Array<u64> out) {
                        const std::vector<Var<u64>> facts = {
                            unit_pos_x(), unit_pos_y(),     unit_pos_z(),     unit_pos(),       cube_pos_x(),
                            cube_pos_y(), cube_pos_z(),     cube_pos(),       cube_dim_x(),     cube_dim_y(),
                            cube_dim_z(), cube_dim(),       cube_count_x(),   cube_count_y(),   cube_count_z(),
                            cube_count(), absolute_pos_x(), absolute_pos_y(), absolute_pos_z(), plane_dim(),
                            plane_pos(),  unit_pos_plane()};
                        for (u32 k = 0; k < facts.size(); ++k) out[absolute_pos() * facts.size() + k] = facts[k];
                      }};
  const u64 plane = device_plane_dim();
  for (const Launch& launch : {Launch{{2, 3, 4}, {5, 3, 3}}, Launch{{3}, {40}}, Launch{{1, 1, 2}, {1, 7}},
                               Launch{{1, 2}, {1, 1, 33}}, one_unit}) {
    const Dim3 &c = launch.cubes, &u = launch.units;
    const u64 cubes = c.x * c.y * c.z, units = u.x * u.y * u.z;
    std::vector<u64> expected;
    for (u64 cube = 0; cube < cubes; ++cube) {
      for (u64 unit = 0; unit < units; ++unit) {
        const u64 ux = unit % u.x, uy = unit / u.x % u.y, uz = unit / u.x / u.y;
        const u64 cx = cube % c.x, cy = cube / c.x % c.y, cz = cube / c.x / c.y;
        expected.insert(expected.end(), {ux, uy, uz, unit, cx, cy, cz, cube});
        expected.insert(expected.end(), {u.x, u.y, u.z, units, c.x, c.y, c.z, cubes});
        expected.insert(expected.end(),
                        {cx * u.x + ux, cy * u.y + uy, cz * u.z + uz, plane, unit / plane, unit % plane});
      }
    }
    const Buffer<u64> out = device().zeros<u64>(expected.size());
    device().launch(locate, launch, out);
    CHECK(out.download() == expected);
  }
}

TEST_CASE("target() tells the lambda what it is compiled for") {
  std::optional<Target> seen;
  device().launch(Kernel{"asks", [&] { seen = target(); }}, one_unit);
  CHECK(seen == device().target());
}
