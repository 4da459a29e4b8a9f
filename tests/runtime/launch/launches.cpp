// The shape of a launch, and its limits.
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The cubes along each axis, then the units.
std::vector<u32> shape_of(const Launch& launch) {
  static const Kernel tell{"tell_shape", [](Array<const Vector<f32>>, Array<u32> out) {
                             exit_if(absolute_pos() != 0);
                             out[0] = cube_count_x(), out[1] = cube_count_y(), out[2] = cube_count_z();
                             out[3] = cube_dim_x(), out[4] = cube_dim_y(), out[5] = cube_dim_z();
                           }};
  const Buffer<u32> out = device().zeros<u32>(6);
  device().launch(tell, launch, device().zeros<f32>(4), out);
  return out.download();
}

}  // namespace

TEST_CASE("cover gives a unit to each vector, and cover_units does not count vectors") {
  CHECK(shape_of(cover(4)) == std::vector<u32>{1, 1, 1, 256, 1, 1});
  CHECK(shape_of(cover(1024))[0] == 1);
  CHECK(shape_of(cover(std::size_t{1025}))[0] == 2);
  Launch scalar = cover(1025);
  scalar.vector_width = 1;
  CHECK(shape_of(scalar)[0] == 5);
  CHECK(shape_of(cover_units(1025)) == std::vector<u32>{5, 1, 1, 256, 1, 1});
  CHECK(shape_of(cover_units({33, 16}, {16, 16})) == std::vector<u32>{3, 1, 1, 16, 16, 1});
  CHECK(shape_of(cover_units({1, 5u, 9LL}, {2, 2, 4})) == std::vector<u32>{1, 3, 3, 2, 2, 4});
}

TEST_CASE("a launch of zero cubes does nothing") {
  for (const Launch& launch : {cover(0), cover_units({5, 0}, {8, 8}), Launch{.cubes = {2, 2, 0}, .units = {1}}}) {
    CHECK(shape_of(launch) == std::vector<u32>(6));
  }
}

TEST_CASE("a launch may reach each limit") {
  CHECK(shape_of({.cubes = {1}, .units = {1024}})[3] == 1024);
  CHECK(shape_of({.cubes = {1}, .units = {1, 16, 64}}) == std::vector<u32>{1, 1, 1, 1, 16, 64});
  CHECK(shape_of({.cubes = {1, 65535}, .units = {1}})[1] == 65535);
  CHECK(shape_of({.cubes = {65536}, .units = {1}})[0] == 65536);
}

TEST_CASE("a launch past a limit is refused with the axis and the numbers") {
  const auto refused = [](const Launch& launch, std::initializer_list<std::string> mentions) {
    check_error<LaunchError>([&] { shape_of(launch); }, mentions);
  };
  refused({.cubes = {1}, .units = {1025}}, {"tell_shape", "launches.cpp:", "1025", "1024"});
  refused({.cubes = {1}, .units = {32, 33}}, {"32 x 33", "1024"});
  refused({.cubes = {1}, .units = {u64{1} << 32, u64{1} << 32, 1}}, {"4294967296", "1024"});
  refused({.cubes = {1}, .units = {1, 1, 65}}, {"along z", "65", "64"});
  refused({.cubes = {1}, .units = {0}}, {"from 1"});
  refused(cover_units(10, 0), {"from 1"});
  refused({.cubes = {1, 65536}, .units = {1}}, {"along y", "65536", "65535"});
  refused({.cubes = {1, 1, 70000}, .units = {1}}, {"along z", "70000", "65535"});
  refused({.cubes = {u64{1} << 32 | 1}, .units = {1}}, {"along x", "4294967297", "2147483647"});
  refused({.cubes = {0x7fffffff, 65535, 65535}, .units = {1024}}, {"2^63"});
  check_error<LaunchError>([] { cover(-1); }, {"-1"});
  check_error<LaunchError>([] { Dim3(1, -2); }, {"-2"});
}
