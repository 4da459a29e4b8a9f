// Uniformity and the masks of plane operations. That the masks are right is tested on random kernels; this tests that
// they cost nothing where they need not.
#include <bit>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class Body>
ir::Function lowered_on(Dim3 units, Body body, const Target& target = Target::cuda(90)) {
  return lower_verified(trace_for(target, Kernel{"k", body, {.bounds = Bounds::unchecked}},
                                  {.cubes = 2, .units = units}, checker().zeros<f32>(16)));
}

/// Whether a sum under `condition()` is the five bare shuffles of a full plane.
template <class Condition>
bool is_bare_under(Dim3 units, Condition condition) {
  const ir::Function function =
      lowered_on(units, [=](Array<f32> a) { if_(condition(a), [&] { a[0] = plane_sum(a[1]); }); });
  return count(function, Op::shuffle) == 5 && count(function, Op::ballot) == 0;
}

TEST_CASE("plane masks: a condition that is the same for a whole plane keeps it full") {
  CHECK(is_bare_under(64, [](Array<f32> a) { return cube_pos() < a.size(); }));
  CHECK(is_bare_under(64, [](Array<f32>) { return unit_pos() < 32; }));
  CHECK(is_bare_under(64, [](Array<f32>) { return plane_pos() == 1; }));
  CHECK(is_bare_under(64, [](Array<f32> a) { return absolute_pos() / plane_dim() < a.size(); }));
  CHECK(is_bare_under({32, 4}, [](Array<f32>) { return unit_pos_y() == 1; }));
  for (const Dim3 units : {Dim3{16, 4}, Dim3{4, 4, 4}, Dim3{1, 64}, Dim3{8, 1, 8}, Dim3{1, 8, 8}}) {
    CHECK(is_bare_under(units, [](Array<f32>) { return plane_pos() == 1; }));
  }
}

TEST_CASE("plane masks: any other condition, and a partial plane, do not") {
  CHECK(!is_bare_under(64, [](Array<f32>) { return unit_pos() < 33; }));
  CHECK(!is_bare_under(64, [](Array<f32>) { return unit_pos() + 1 < 32; }));
  CHECK(!is_bare_under(64, [](Array<f32> a) { return a[2] > 0; }));
  CHECK(!is_bare_under({16, 4}, [](Array<f32>) { return unit_pos_y() == 1; }));
  CHECK(!is_bare_under({16, 4}, [](Array<f32>) { return unit_pos_y() * 8 + unit_pos_x() < 32; }));
  CHECK(
      !is_bare_under({4, 4, 4}, [](Array<f32>) { return (unit_pos_y() * 4 + unit_pos_z()) * 4 + unit_pos_x() < 32; }));
  CHECK(!is_bare_under(48, [](Array<f32> a) { return cube_pos() < a.size(); }));
}

TEST_CASE("plane masks: what is uniform, and the type of a mask, follow the size of the plane") {
  for (const u32 plane_dim : {4, 8, 16, 64}) {
    CAPTURE(plane_dim);
    const auto sum_below = [&](u32 limit) {
      const auto body = [=](Array<f32> a) { if_(unit_pos() < limit, [&] { a[0] = plane_sum(a[1]); }); };
      return lowered_on(2 * plane_dim, body, target_with_planes(plane_dim));
    };
    const ir::Function whole = sum_below(plane_dim);
    CHECK(count(whole, Op::ballot) == 0);
    CHECK(count(whole, Op::shuffle) == std::countr_zero(plane_dim));
    const ir::Value mask = first(whole, Op::shuffle).operands[0];
    CHECK(whole.type(mask).scalar == (plane_dim == 64 ? Scalar::u64 : Scalar::u32));
    CHECK(whole.is_constant(mask, plane_dim == 64 ? ~u64{0} : (u64{1} << plane_dim) - 1));
    CHECK(count(sum_below(plane_dim / 2), Op::ballot) > 0);
  }
}

TEST_CASE("plane masks: units rejoin after a divergent loop, and a uniform loop needs no vote") {
  const ir::Function function = lowered_on(64, [](Array<f32> a) {
    for (auto row : range(cube_pos(), a.size(), cube_count())) {
      Var<f32> sum;
      for (auto i : range(unit_pos(), a.size(), cube_dim())) sum += a[i];
      a[row] = plane_sum(sum);
    }
  });
  CHECK(count(function, Op::shuffle) == 5);
  CHECK(count(function, Op::ballot) == 0);
  CHECK(count(function, Op::for_) == 2);
}

TEST_CASE("plane masks: an exit costs a vote only if a plane operation follows it") {
  const auto ballots = [](bool exits_first) {
    const auto body = [=](Array<f32> a) {
      if (exits_first) exit_if(unit_pos() == 3);
      a[0] = plane_shuffle(a[1], 0);
      exit_if(unit_pos() == 4);
      a[1] = 0;
    };
    return count(lowered_on(64, body), Op::ballot);
  };
  CHECK(ballots(true) == 1);
  CHECK(ballots(false) == 0);
}

}  // namespace
