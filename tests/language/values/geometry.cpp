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

/// Checks that `formula` gives exactly `expected`, on the host and in a kernel.
template <class In, class Out>
void check_both(const auto& formula, const std::vector<In>& in, const std::vector<Out>& expected) {
  const Kernel kernel{"both", [&](Array<const In> x, Array<Out> y) { y[unit_pos()] = formula(x[unit_pos()]); }};
  const Buffer<Out> out = device().zeros<Out>(in.size());
  device().launch(kernel, {.units = static_cast<u32>(in.size())}, device().upload(in), out);
  CHECK(out.download() == expected);
  for (std::size_t k = 0; k < in.size(); ++k) CHECK(formula(in[k]) == expected[k]);
}

TEST_CASE("a matrix inverts although its determinant is out of range") {
  using M = Mat4<f32>;
  const auto affine = [](f32 scale, f32 shift) {
    return M{{{{scale, 0, 0, shift}, {0, scale, 0, shift}, {0, 0, scale, shift}, {0, 0, 0, 1}}}};
  };
  const M one = M::identity();
  const auto invert = [](const auto& m) { return inverse(m); };
  const f32 largest = device().target().has_subnormals<f32>() ? 0x1p127f : 0x1p125f;
  check_both<M, M>(invert, {one * 0x1p40, one * 0x1p-40, one * largest, affine(0x1p-60, 0), affine(1, 1e20f)},
                   {one * 0x1p-40, one * 0x1p40, one * (1 / largest), affine(0x1p60, 0), affine(1, -1e20f)});
  const Mat2<f64> m{{{{2, 1}, {5, 3}}}}, inverted{{{{3, -1}, {-5, 2}}}};
  check_both<Mat2<f64>, Mat2<f64>>(invert, {m * 0x1p900, m * 0x1p-900}, {inverted * 0x1p-900, inverted * 0x1p900});
  CHECK(!std::isfinite(inverse(one * 0).rows[0].x));
}

TEST_CASE("vectors take scalars and functions component by component, and build matrices") {
  using Rows = Mat<f32, 4, 3>;
  const auto functions = [](const auto& v) {
    return from_rows(abs(v) + floor(v) * ceil(v), clamp(v, -1, V3{1, 0, 1}), max(v, 0.0f) + min(v.y, v),
                     lerp(v, filled<V3>(v.z), 0.25));
  };
  check_both<V3, Rows>(functions, {{-1.5, 0.5, 4}},
                       {Rows{{{{3.5, 0.5, 20}, {-1, 0, 1}, {-1.5, 1, 4.5}, {-0.125, 1.375, 4}}}}});
  const auto operators = [](const auto& v) {
    auto sum = 1 + v;
    sum += 1.0f;
    return from_rows(sum, (v.x - v) - 1, 1.0f / v, Quat<f32>{0, 0, 1, 0} * v);
  };
  check_both<V3, Rows>(operators, {{1, 2, 4}}, {Rows{{{{3, 4, 6}, {-1, -2, -4}, {1, 0.5, 0.25}, {-1, -2, 4}}}}});
  using Cell = Vec2<i32>;
  using Table = Mat<i32, 2, 3>;
  const auto integers = [](const auto& cell) { return outer(cell % 4 + abs(cell) % cell.y, Vec3<i32>{1, 2, 3}); };
  check_both<Cell, Table>(integers, {{-7, 5}}, {from_rows(Vec3<i32>{-1, -2, -3}, Vec3<i32>{1, 2, 3})});
}

TEST_CASE("a kernel compares all components") {
  const auto body = [](Array<i32> out) {
    const Var<V3> v{1, 2, cast<f32>(out[0])};
    out[0] = cast<i32>(v == V3{1, 2, 3});
    out[1] = cast<i32>(V3{1, 2, 4} == v);
    out[2] = cast<i32>(v * NAN != v * NAN);
    out[3] = cast<i32>(outer(v, v).rows[1].z == 6 && outer(v, v) == transpose(outer(v, v)));
    out[4] = cast<i32>(Var<Complex>{v.x, v.z} != Complex{1, 3});
  };
  CHECK(run_on<i32>({3, 3, 3, 3, 3}, body) == std::vector{1, 0, 1, 1, 0});
}

TEST_CASE("complex numbers keep the sign of a zero, and divide near the largest float") {
  const auto body = [](Array<Complex> z) {
    z[0] = 1 - z[0];
    z[1] = 1 + z[1];
    z[2] /= z[2];
    z[3] /= Complex{1, 1};
  };
  const std::vector<Complex> got = run_on<Complex>({{4, 0}, {4, -0.0f}, {3e38f, 3e38f}, {3e38f, 3e38f}}, body);
  CHECK(got == std::vector<Complex>{-3, 5, 1, 3e38f});
  CHECK(std::signbit(got[0].imag()));
  CHECK(std::signbit(got[1].imag()));
}

TEST_CASE("both parts of a complex root are accurate at every magnitude") {
  std::vector<Complex> in;
  const f32 tiny = device().target().has_subnormals<f32>() ? 1e-44f : 1e-30f;
  for (const f32 x : {0.0f, tiny, 1e-20f, 0.7f, 4.0f, 3e38f}) {
    for (const f32 y : {0.0f, tiny, 1e-10f, 3.0f, 3e38f}) in.insert(in.end(), {{x, y}, {-x, y}, {-x, -y}});
  }
  const auto body = [](Array<Complex> z) { z[unit_pos()] = sqrt(z[unit_pos()]); };
  const std::vector<Complex> got = run_on(in, body, {}, {.units = static_cast<u32>(in.size())});
  const auto near = [](f64 x) { return doctest::Approx(x).epsilon(3e-7).scale(1e-38); };
  for (std::size_t k = 0; k < in.size(); ++k) {
    const std::complex<f64> root = std::sqrt(std::complex<f64>(in[k]));
    CHECK(got[k].real() == near(root.real()));
    CHECK(got[k].imag() == near(root.imag()));
  }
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
