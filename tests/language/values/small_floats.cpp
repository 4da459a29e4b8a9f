// 16- and 8-bit floats in kernels give the bits that the host's classes give.
#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class T>
using BitsOf = decltype(T().bits());

/// Compares bits, but takes all NaNs for one.
template <class T>
void check_same_floats(const std::vector<T>& got, const std::vector<T>& want) {
  REQUIRE(got.size() == want.size());
  std::size_t i = 0;
  while (i < got.size() &&
         (std::isnan(f64(want[i])) ? std::isnan(f64(got[i]))
                                   : std::bit_cast<u64>(f64(got[i])) == std::bit_cast<u64>(f64(want[i]))))
    ++i;
  CHECK_MESSAGE(i == got.size(), "element ", i, " is ", f64(got[i % got.size()]), ", not ", f64(want[i % got.size()]));
}

/// Whether the device may take this value of a `T` for zero.
template <class T>
bool may_flush(f64 value) {
  return !device().target().has_subnormals<T>() && value != 0 && std::abs(value) < 0x1p-126;
}

template <class To, class From>
void check_device_cast(const std::vector<From>& values) {
  const Kernel kernel{"convert", [](Array<const Vector<From>> in, Array<Vector<To>> out) {
                        if_(absolute_pos() < in.size(), [&] { out[absolute_pos()] = cast<To>(in[absolute_pos()]); });
                      }};
  const Buffer<To> out = device().empty<To>(values.size());
  device().launch(kernel, cover(values.size()), device().upload(values), out);
  std::vector<To> want;
  want.reserve(values.size());
  for (const From value : values) want.push_back(static_cast<To>(value));
  check_same_floats(out.download(), want);
}

template <class T>
std::vector<T> every_value() {
  std::vector<T> values;
  for (u32 bits = 0; bits >> (8 * sizeof(T)) == 0; ++bits) values.push_back(T::from_bits(static_cast<BitsOf<T>>(bits)));
  return values;
}

/// The points halfway between neighbouring values, and the nearest `Wide` on either side of each.
template <class Wide, class T>
std::vector<Wide> around_ties() {
  const std::vector<T> values = every_value<T>();
  std::vector<Wide> points = {INFINITY,    -INFINITY, NAN,         Wide(3.4e38),
                              Wide(65520), Wide(464), Wide(61440), Wide(-1e-45)};
  for (std::size_t i = 0; i + 1 < values.size(); i += sizeof(T) == 1 ? 1 : 7) {
    const auto tie = static_cast<Wide>((f64(values[i]) + f64(values[i + 1])) / 2);
    points.insert(points.end(), {Wide(values[i]), tie, std::nextafter(tie, Wide(0)), std::nextafter(tie, 2 * tie)});
  }
  return points;
}

static_assert(static_cast<int>(f16(bf16(-2.5))) == -2 && e5m2(1e9).bits() == 0x7b);

TEST_CASE_TEMPLATE("conversions of small floats agree with the host's", T, f16, bf16, e4m3, e5m2) {
  check_device_cast<f32>(every_value<T>());
  check_device_cast<T>(around_ties<f32, T>());
  std::vector<f64> wide = around_ties<f64, T>();
  std::erase_if(wide, may_flush<T>);
  check_device_cast<T>(wide);
  // Each of the large ones is just above a tie, by less than an f32 or an f64 can hold.
  check_device_cast<T>(
      std::vector<i64>{0, -3, 257, 2049, 70000, (i64{257} << 22) + 1, -(i64{257} << 54) - 1, INT64_MIN});
}

TEST_CASE_TEMPLATE("16-bit arithmetic is rounded once, on scalars and on vectors", T, f16, bf16) {
  std::mt19937 random(7);
  constexpr std::size_t count = 2048;
  std::vector<T> in, want(6 * count);
  for (std::size_t i = 0; i < 3 * count; ++i) {
    // Half have any bits; the others are close enough in size to round against each other.
    in.push_back(i % 2 == 0 ? T::from_bits(static_cast<u16>(random()))
                            : T(static_cast<f64>(random() % 4001) / 125 - 16));
  }
  const auto results_of = [&](std::size_t i) {
    const f64 a = f64(in[i]), b = f64(in[count + i]), c = f64(in[2 * count + i]);
    // Where a * b is a tie, an addend too small to change the f64 still decides it.
    const f64 sum = a * b + c,
              fused = sum == a * b && c != 0 && std::isfinite(sum) ? std::nextafter(sum, c * HUGE_VAL) : sum;
    return std::array{a + b, a - b, a * b, a / b, fused, a < b ? -std::sqrt(b) : std::floor(c)};
  };
  for (std::size_t i = 0; i < count; ++i) {
    const std::array operands{f64(in[i]), f64(in[count + i]), f64(in[2 * count + i])};
    if (std::ranges::any_of(operands, may_flush<T>) || std::ranges::any_of(results_of(i), may_flush<T>))
      in[i] = in[count + i] = in[2 * count + i] = T(1);
    for (std::size_t at = i; const f64 exact : results_of(i)) want[std::exchange(at, at + count)] = T(exact);
  }
  const Kernel kernel{"arithmetic",
                      [](Tensor<const Vector<T>> x, Tensor<Vector<T>> y) {
                        const auto i = absolute_pos();
                        const Vector<T> a = x(0, i), b = x(1, i), c = x(2, i);
                        y(0, i) = a + b, y(1, i) = a - b, y(2, i) = a * b, y(3, i) = a / b;
                        y(4, i) = fma(a, b, c), y(5, i) = select(a < b, -sqrt(b), floor(c));
                      },
                      {.fuse = false}};
  for (const int width : {1, 8}) {
    const Buffer<T> out = device().empty<T>(want.size());
    Launch launch = cover(count);
    launch.vector_width = width;
    device().launch(kernel, launch, device().upload(in).view({3, count}), out.view({6, count}));
    check_same_floats(out.download(), want);
  }
}

TEST_CASE_TEMPLATE("16-bit floats are arguments, literals, plane values and atomic sums", T, f16, bf16) {
  const Kernel kernel{"uses", [](Array<T> a, Var<T> half, Var<T> two) {
                        atomic_add(a[1], half);
                        const Var<f32> widened = plane_sum(two * 0.25) + plane_max(cast<T>(unit_pos())) + T(3);
                        if_(unit_pos() == 0, [&] { a[3] = cast<T>(widened), a[4] = cast<T>(cast<u8>(two * 200)); });
                      }};
  const Buffer<T> a = device().upload(std::vector<T>(5, T(1)));
  device().launch(kernel, {.units = 10}, a, T(0.5), 2);
  const u32 first_plane = std::min(10U, device_plane_dim());
  check_same_floats(a.download(), {T(1), T(6), T(1), T(first_plane * 0.5 + (first_plane - 1) + 3), T(255)});
}

TEST_CASE("a host number that would become infinite in a small float is refused") {
  check_error<TraceError>([] { run_on<f16>({f16(1)}, [](Array<f16> a) { a[0] += 65520; }); }, {"65520", "f16"});
  CHECK(f32(run_on<f16>({f16(1)}, [](Array<f16> a) { a[0] = 65519; })[0]) == 65504);
}

}  // namespace
