// Vectors: in variables and in memory, of every width.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T, int N>
void check_vector_width(Probe& p) {
  p.label = "width " + std::to_string(N);
  static_assert(Vector<T, N>::width() == N);
  Vector<T, N> v;
  for (const auto k : range(p.opaque<u32>(N))) v[k] = cast<T>(k + 1);
  const auto w = v * 2 + 1;
  for (int k = 0; k < N; ++k) p.equal(w[k], 2 * k + 3);
  p.equal(w[p.opaque(N - 1)], 2 * N + 1);
  p.equal(lane_sum(v), N * (N + 1) / 2);
  p.equal(lane_min(w), 3);
  p.equal(lane_max(v), N);
}

}  // namespace

TEST_CASE("vectors of every width compute lane by lane") {
  probe([](Probe& p) {
    check_vector_width<f32, 1>(p);
    check_vector_width<f64, 2>(p);
    check_vector_width<i16, 4>(p);
    check_vector_width<u64, 8>(p);
    check_vector_width<u8, 16>(p);
  });
}

TEST_CASE("a vector is made from lanes, from one scalar or from nothing") {
  probe([](Probe& p) {
    const Vector<f32, 4> listed{p.opaque(1.0f), 2, 3.5, p.opaque(2.0f) * 2};
    const Vector<f32, 4> filled = p.opaque(7.0f);
    const Vector<f32, 4> zero = 0;
    p.lanes(listed, {1, 2, 3.5, 4});
    p.lanes(filled, {7, 7, 7, 7});
    p.lanes(zero, {0, 0, 0, 0});
    p.lanes(Vector<i32, 2>(), {0, 0});
    p.lanes(Vector<i32, 2>{0, -1}, {0, -1});
    p.lanes(Vector<f64, 4>(listed), {1, 2, 3.5, 4});
    p.lanes(10 - listed, {9, 8, 6.5, 6});
    p.lanes(cast<i32>(-listed), {-1, -2, -3, -4});
    p.lanes(bit_cast<u32>(filled), {0x40e00000, 0x40e00000, 0x40e00000, 0x40e00000});
    p.equal(dot(listed, filled), 73.5f);
    p.equal(lane_sum(Vector<usize, 2>{p.data.size(), 1} * 2), 18);
  });
}

TEST_CASE("a lane is a value once it is read, and writing one leaves the others") {
  probe([](Probe& p) {
    Vector<i32, 4> v{1, 2, 3, 4};
    const auto first = v[0];
    const auto doubled = v * 2;
    Vector<i32, 4> copy = v;
    v[0] = 10;
    v[p.opaque<i64>(2)] = 30;
    v.unchecked(p.opaque<u8>(3)) += 36;
    copy[1] = v.unchecked(p.opaque(2));
    if_(p.opaque(false), [&] { v[1] = 0; });
    p.equal(first, 1);
    p.lanes(doubled, {2, 4, 6, 8});
    p.lanes(v, {10, 2, 30, 40});
    p.lanes(copy, {1, 30, 3, 4});

    LocalArray<Vector<i32, 4>> stored(1);
    stored[0] = v;
    const auto read = stored[0];
    stored[0][1] = -1;
    p.equal(read[1], 2);
    p.lanes(stored[0], {10, -1, 30, 40});
  });
}

TEST_CASE("comparing vectors gives vectors of bools, which choose lane by lane") {
  probe([](Probe& p) {
    const Vector<i32, 4> v{p.opaque(-2), -1, 1, 2};
    const auto positive = v > 0;
    const auto odd = (v & 1) == 1;
    p.lanes(positive, {false, false, true, true});
    p.lanes(positive && odd, {false, false, true, false});
    p.lanes(positive || !odd, {true, false, true, true});
    p.lanes(p.opaque(false) || odd, {false, true, true, false});
    p.lanes(odd && p.opaque(true), {false, true, true, false});
    p.lanes(v < p.opaque(2u), {true, true, true, false});
    p.lanes(select(positive, v, -v), {2, 1, 1, 2});
    p.lanes(select(odd, 1.5f, 0.0f), {0, 1.5, 1.5, 0});
    p.lanes(select(p.opaque(false), v, 3), {3, 3, 3, 3});
    p.equal(lane_any(positive), true);
    p.equal(lane_all(positive), false);
  });
}

TEST_CASE("units may write different lanes of one element") {
  const auto fill = [](Array<Vector<u8, 16>> a) { a[1][15 - unit_pos() * 2] = cast<u8>(unit_pos() + 100); };
  std::vector<u8> expected = iota<u8>(32);
  for (int unit = 0; unit < 8; ++unit) expected[31 - 2 * unit] = static_cast<u8>(unit + 100);
  CHECK(run_on(iota<u8>(32), fill, {}, {.cubes = {1}, .units = {8}}) == expected);
}

TEST_CASE("one kernel serves every width of the launch") {
  const Kernel kernel{"reverse_lanes", [](Array<Vector<i32>> a, Array<i32> sums) {
                        const auto i = absolute_pos();
                        exit_if(i >= a.size());
                        const Vector<i32> v = a[i];
                        CHECK(v.width() == vector_width());
                        sums[i] = lane_sum(v);
                        for (const auto k : range(v.width())) a[i][k] = v[v.width() - 1 - k];
                        a[i] *= 2;
                      }};
  for (const int width : {1, 2, 4, 8, 16}) {
    CAPTURE(width);
    std::vector<i32> reversed(32), sums(32);
    for (int i = 0; i < 32; ++i) {
      reversed[i] = 2 * (i ^ (width - 1));
      sums[i / width] += i;
    }
    const Buffer<i32> values = device().upload(iota<i32>(32)), totals = device().zeros<i32>(32);
    device().launch(kernel, {.cubes = {1}, .units = {32}, .vector_width = width}, values, totals);
    CHECK(values.download() == reversed);
    CHECK(totals.download() == sums);
  }
}

TEST_CASE("buffers hold vectors of bools and vectors wider than one access") {
  CHECK(run_on<bool>({true, false, false, true, true, true, false, false}, [](Array<Vector<bool, 4>> a) {
          a[0] = !a[0] && a[1];
          a[1][3] = true;
        }) == std::vector<bool>{false, true, false, false, true, true, false, true});

  std::vector<f64> expected = iota<f64>(32);
  for (int k = 0; k < 16; ++k) expected[k] += expected[16 + k];
  CHECK(run_on(iota<f64>(32), [](Array<Vector<f64, 16>> a) { a[0] += a[a.size() - 1]; }) == expected);
}

static_assert(std::same_as<decltype(Vector(std::declval<Vector<f32, 4>>() + 1)), Vector<f32, 4>>);
