// Vectors, matrices, quaternions and complex numbers, and the operations on whole structs.
#include <cube/geometry.hpp>

#include "support/kernels.hpp"

namespace geometry_tests {
struct Particle {
  cube::Vec3<cube::f32> position;
  cube::u32 hits;
};
/// It has only `+=`.
struct Tally {
  cube::i32 sum, count;
};
}  // namespace geometry_tests
CUBE_STRUCT(geometry_tests::Particle, position, hits);
CUBE_STRUCT(geometry_tests::Tally, sum, count);

namespace geometry_tests {

using namespace cube;
using namespace testing;

inline void operator+=(Var<Tally>& tally, const Var<i32>& x) { tally = {tally.sum + x, tally.count + 1}; }

namespace {

using V3 = Vec3<f32>;
using Complex = std::complex<f32>;

template <class S>
void check_near(const S& got, const S& expected) {
  const auto a = detail::unpack<false>(got), b = detail::unpack<false>(expected);
  for (std::size_t k = 0; k < a.size(); ++k) CHECK(a[k] == doctest::Approx(b[k]).epsilon(2e-6));
}

TEST_CASE("the host's vectors, matrices and quaternions obey their definitions") {
  const V3 x{1, 0, 0}, y{0, 1, 0}, z{0, 0, 1};
  CHECK(cross(x, y) == z);
  CHECK(length(3 * x - y * 4) == 5);
  CHECK(min(V3{NAN, 1, 5}, V3{2, 3, 4}) == V3{2, 1, 4});
  CHECK(cast<i32>(V3{1.5, -2.5, 3} / V3{1, 1, 2}) == Vec3<i32>{1, -2, 1});
  const Mat<f32, 2, 3> wide{{{{1, 2, 3}, {4, 5, 6}}}};
  CHECK(wide * V3{1, 0, -1} == Vec2<f32>{-2, -2});
  CHECK(wide * transpose(wide) == Mat2<f32>{{{{14, 32}, {32, 77}}}});
  const Mat4<f64> m{{{{2, 1, 0, 3}, {0, 4, 1, 1}, {5, 0, 3, 2}, {1, 2, 2, 6}}}};
  CHECK(determinant(m) == 183);
  check_near(m * inverse(m), Mat4<f64>::identity());
  const Quat<f32> about_z = rotation(z, std::numbers::pi / 2), about_x = rotation(x, std::numbers::pi / 2);
  check_near(rotate(about_z, x), y);
  check_near(rotate(about_x * about_z, x), z);
  check_near(to_matrix(about_x * about_z) * V3{1, 2, 3}, rotate(about_x, rotate(about_z, V3{1, 2, 3})));
  check_near(2 * about_x * inverse(2 * about_x), Quat<f32>::identity());
}

TEST_CASE("a kernel computes with them what the host does") {
  const auto formula = [](const auto& v, const auto& m, const auto& angle) {
    const auto q = rotation(normalize(v), angle);
    auto sum = inverse(m) * rotate(q * conj(q) * q, v + V3{1, 2, 3}) - max(v, V3{0, 0, 0}) * v / determinant(m);
    sum += transpose(m * to_matrix(q)) * cross(v, -sum) * dot(v, v);
    sum /= 8;
    return sum;
  };
  const Kernel kernel{"formula", [&](Array<V3> v, Var<Mat3<f32>> m, Var<f32> angle) {
                        v[unit_pos()] = formula(v[unit_pos()], m, angle);
                      }};
  const std::vector<V3> in{{1, -2, 0.5}, {0.25, 1, 1}};
  const Mat3<f32> m{{{{2, 1, 0}, {0, 3, 1}, {1, 0, 2}}}};
  const Buffer<V3> buffer = device().upload(in);
  device().launch(kernel, {.units = 2}, buffer, m, 0.7f);
  for (const int k : {0, 1}) check_near(buffer.download()[k], formula(in[k], m, 0.7f));
}

TEST_CASE("std::complex uploads as it is, and has its arithmetic in kernels") {
  const auto formula = [](const auto& a, const auto& b) {
    return (a * conj(b) + 2.0f) / (1.0f - b) + exp(a) * abs(b) - a / norm(b) + Complex{0, 1} * arg(a);
  };
  const auto body = [&](Array<Complex> z) {
    z[0] = formula(z[0], z[1]);
    z[2] /= z[3];
    z[3] = polar(z[1].imag(), 0);
  };
  const std::vector<Complex> got = run_on<Complex>({{1, -2}, {0.5, 3}, {3e30f, 1e30f}, {1e30f, 1e30f}}, body);
  check_near(got[0], formula(Complex{1, -2}, Complex{0.5, 3}));
  check_near(got[2], {2, -1});
  check_near(got[3], {3, 0});
}

TEST_CASE("elements of structs take compound assignments, atomics, sums and shuffles") {
  const Kernel kernel{"gather", [](Array<Particle> all, Array<Particle> totals, Array<Tally> tallies) {
                        all[unit_pos()].position += V3{1, 0, 0};
                        tallies[unit_pos()] += 5;
                        const Var<Particle> own = all[unit_pos()], sum = cube_sum(own);
                        atomic_add(totals[0], plane_shuffle_xor(own, 1));
                        if_(unit_pos() == 0, [&] { totals[1] = sum; });
                      }};
  const Buffer<Particle> totals = device().zeros<Particle>(2);
  const Buffer<Tally> tallies = device().zeros<Tally>(64);
  device().launch(kernel, {.units = 64}, device().upload(std::vector<Particle>(64, {{1, 2, 3}, 4})), totals, tallies);
  for (const Particle& total : totals.download()) {
    CHECK(total.position == V3{128, 128, 192});
    CHECK(total.hits == 256);
  }
  CHECK(10 * tallies.download()[63].sum + tallies.download()[63].count == 51);
}

TEST_CASE("powi, angles and product scans") {
  const auto body = [](Array<f32> x) {
    const auto n = cast<i32>(unit_pos()) - 2;
    const auto factor = cast<f32>(unit_pos() + 2);
    const Slice<f32> out = x.slice(5 * unit_pos(), x.size());
    out[0] = powi(Var(-2.0f), n);
    out[1] = powi(factor, 5) + powi(factor * 0, 0) + cast<f32>(powi(n, 3u));
    out[2] = round(degrees(radians(factor * 45) + std::numbers::pi));
    out[3] = plane_inclusive_prod(factor);
    out[4] = plane_exclusive_prod(factor);
  };
  CHECK(run_on(std::vector<f32>(20), body, {}, {.units = 4}) ==
        std::vector<f32>({0.25, 25, 270, 2, 1, -0.5, 243, 315, 6, 2, 1, 1025, 360, 24, 6, -2, 3127, 405, 120, 24}));
}

}  // namespace
}  // namespace geometry_tests
