// Which launches replace what a failed one left: those that cube can prove to write all of it.
#include <cube/structs.hpp>
#include <random>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace recovery {
struct alignas(8) Point {
  cube::u32 x, y, z;
  cube::f32 weight;
};
}  // namespace recovery

CUBE_STRUCT(recovery::Point, x, y, z, weight);

namespace {

/// Whether `work` makes a failed buffer of `count` elements good, before the failure is known.
bool recovers(u32 count, const auto& work) {
  const Buffer<u32> out = device().zeros<u32>(count);
  mark_on(device(), out, count);
  work(out);
  CHECK_THROWS_AS(device().sync(), BoundsError);
  try {
    const std::vector<u32> values = out.download();
    CHECK(std::ranges::count(values, 0) == 0);
    return true;
  } catch (const BoundsError&) {
    return false;
  }
}

/// All forms are in one kernel, since each specialization takes a while to compile. The device picks one by `form`.
bool form_recovers(u32 form, u32 count, u32 cubes, u32 n = 0) {
  static const Kernel kernel{"forms", [](Var<u32> which, Var<i32> n, Array<const u32> in, Array<u32> out) {
                               const auto i = absolute_pos();
                               const auto is_in = i < out.size();
                               if_(which == 0, [&] { out[i] = 1; });
                               if_(which == 1 && is_in, [&] { out[i] = in[0]; });
                               if_(which == 2, [&] {
                                 for (auto k : range(i, out.size(), cube_count() * cube_dim())) out[k] = 1;
                               });
                               if_(which == 3 && i == 0, [&] {
                                 for (auto k : range(n)) out[k] = 1;
                               });
                               if_(which == 4 && is_in,
                                   [&] { if_(in[0] > i, [&] { out[i] = 1; }).else_([&] { out[i] = 2; }); });
                               if_(which == 5 && i == 0, [&] { out[0] = 1, out[1] = 2; });
                               if_(which == 6 && is_in && in[0] != 0, [&] { out[i] = 1; });
                               if_(which == 7 && is_in && i != 3, [&] { out[i] = 1; });
                               if_(which == 8 && i == 0, [&] {
                                 for (auto k : range(out.size())) {
                                   out[k] = 1;
                                   break_if(in[0] != 0);
                                 }
                               });
                               exit_if(which < 9 || cast<i32>(i) >= n);
                               assert_(in[0] != 0);
                               if_(which == 9, [&] { out[i] = 1; });
                               exit_if(in[0] == i);
                               if_(which == 10, [&] { out[i] = 1; });
                             }};
  return recovers(count, [&](const Buffer<u32>& out) {
    device().launch(kernel, {.cubes = cubes, .units = 8}, form, n, device().upload({5u}), out);
  });
}

}  // namespace

TEST_CASE("a kernel that stores to each element in one of the usual ways replaces a failed buffer") {
  CHECK(form_recovers(0, 24, 3));
  CHECK(form_recovers(1, 20, 3));
  CHECK(form_recovers(2, 100, 3));
  CHECK(form_recovers(2, 5, 3));
  CHECK(form_recovers(3, 20, 2, 20));
  CHECK(form_recovers(4, 20, 3));
  CHECK(form_recovers(5, 2, 1));
  CHECK(form_recovers(9, 20, 3, 20));
}

TEST_CASE("a kernel that may leave out an element does not replace a failed buffer") {
  CHECK_FALSE(form_recovers(0, 25, 3));
  CHECK_FALSE(form_recovers(1, 20, 2));
  CHECK_FALSE(form_recovers(3, 20, 2, 19));
  CHECK_FALSE(form_recovers(5, 3, 1));
  for (const u32 form : {6, 7, 8, 10}) CHECK_FALSE(form_recovers(form, 20, 3, 20));
  CHECK_FALSE(form_recovers(9, 20, 3, 19));
  CHECK_FALSE(recovers(4, [](const Buffer<u32>& out) { step(device(), 1, device().zeros<u32>(4), out); }));
}

TEST_CASE("the stores of an unrolled loop replace a buffer together, also through a slice") {
  const Kernel kernel{"unrolled",
                      [](Var<u32> which, Var<u32> apart, Array<u32> out) {
                        for (u32 k = 0; k < 3; ++k) {
                          if_(which == 0, [&] { out[3 * absolute_pos() + k] = 1; });
                          if_(which == 1, [&] { out[cube_pos() * 12 + k * apart + unit_pos()] = 1; });
                          if_(which == 2 && k != 1, [&] { out[3 * absolute_pos() + k] = 1; });
                        }
                        if_(which == 3, [&] { out.slice(apart, out.size())[absolute_pos()] = 1; });
                      },
                      {.bounds = Bounds::mask}};
  const auto with = [&](u32 which, u32 count, u32 apart = 0) {
    return recovers(count, [&](const auto& out) { device().launch(kernel, {2, 4}, which, apart, out); });
  };
  CHECK(with(0, 24));
  CHECK(with(0, 22));
  CHECK_FALSE(with(0, 25));
  CHECK(with(1, 21, 4));
  CHECK_FALSE(with(1, 21, 5));
  CHECK_FALSE(with(2, 24));
  CHECK(with(3, 8));
  CHECK_FALSE(with(3, 9, 1));
}

TEST_CASE("a buffer of structs is replaced by a kernel that writes every member") {
  using recovery::Point;
  const Kernel kernel{"points", [](Var<bool> weighs, Array<Point> out) {
                        out[unit_pos()].x = 1, out[unit_pos()].y = 2, out[unit_pos()].z = 2;
                        if_(weighs, [&] { out[unit_pos()].weight = 3; });
                      }};
  const Buffer<Point> points = device().zeros<Point>(4);
  device().launch(kernel, {.units = 5}, true, points);
  device().launch(kernel, {.units = 4}, false, points);
  device().launch(kernel, {.units = 3}, true, points);
  CHECK_THROWS_AS(points.slice(3, 4).download(), BoundsError);
  device().launch(kernel, {.units = 4}, true, points);
  CHECK(points.download()[3].weight == 3);
}

TEST_CASE("a tensor is replaced in any order of its axes, unless its view has gaps") {
  const Kernel kernel{"matrix", [](Tensor<Vector<u32>> out) {
                        const auto row = absolute_pos_y(), column = absolute_pos_x();
                        if_(row < out.shape(0) && column < out.shape(1), [&] { out(row, column) = 1; });
                      }};
  const auto through = [&](u32 count, const auto& view_of) {
    return recovers(count, [&](const Buffer<u32>& out) { device().launch(kernel, {{3, 3}, {4, 4}}, view_of(out)); });
  };
  CHECK(through(120, [](const auto& out) { return out.view({10, 12}); }));
  CHECK(through(90, [](const auto& out) { return out.view({10, 9}).transpose(); }));
  CHECK_FALSE(through(89, [](const auto& out) { return out.view({8, 10}, {1, 9}).slice(1, 0, 9); }));
  CHECK_FALSE(through(130, [](const auto& out) { return out.view({10, 13}).transpose(); }));
}

TEST_CASE("no launch counts as replacing a buffer of which it has missed an element") {
  const Kernel kernel{"sums",
                      [](const std::vector<Var<u32>>& c, Array<u32> out) {
                        const Var<u32> x = cube_pos_x() * c[0] + unit_pos_x() * c[1];
                        exit_if(x >= c[2]);
                        for (auto k : range(c[3], c[4], c[5])) {
                          const Var<u32> y = k + unit_pos_y() * c[6];
                          for (u32 copy = 0; copy < 3; ++copy) {
                            if_(y < c[7] && copy < c[10], [&] { out[y * c[8] + x * c[11] + copy * c[12] + c[9]] = 1; });
                          }
                        }
                      },
                      {.bounds = Bounds::mask}};
  const Device check = Device::open("check");
  std::mt19937 random(5);
  int replaced = 0;
  for (int round = 0; round < 1500; ++round) {
    CAPTURE(round);
    const u32 width = 1 + random() % 9, height = 1 + random() % 5;
    // The copies of a store lie side by side, a row apart, or a matrix apart.
    const u32 copies = 1 + random() % 3, place = random() % 3;
    const u32 row = place < 2 ? width * copies : width, apart[] = {1, width, width * height};
    std::vector<u32> c{3, 1, width, 0, height, 2, 1, height, row, 0, copies, place == 0 ? copies : 1, apart[place]};
    for (u32 changes = random() % 3; changes-- > 0;) c[random() % c.size()] = random() % 6;
    c[5] = std::max(c[5], 1u);
    const Buffer<u32> out = check.zeros<u32>(width * height * copies - random() % 2 * (copies - 1));
    mark_on(check, out, 999);
    CHECK_THROWS_AS(check.sync(), BoundsError);
    check.launch(kernel, {.cubes = 1 + random() % 4, .units = {3, 2}}, c, out);
    try {
      check.sync();
      const std::vector<u32> values = out.download();
      CHECK(std::ranges::count(values, 0) == 0);
      ++replaced;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is still failed, or its units have raced
    }
  }
  CHECK(replaced > 300);
}
