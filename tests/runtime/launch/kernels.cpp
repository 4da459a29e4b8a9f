// What a Kernel may be made of and called, and how its arguments reach it.
#include <bit>
#include <limits>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

void add_one_to_first(Array<u32> a) { a[0] += 1; }

template <class T>
Kernel<void(Array<T>)> doubling_kernel() {
  return {"double", [](Array<T> a) { a[0] *= 2; }};
}

}  // namespace

TEST_CASE("a kernel is made from a function, or from a lambda of any kind") {
  const Buffer<u32> a = device().upload({1u});
  device().launch(Kernel{"function", add_one_to_first}, one_unit, a);
  device().launch(doubling_kernel<u32>(), one_unit, a);
  device().launch(Kernel{"references", [](const Array<u32>& out, Var<u32>& n) { out[0] += ++n; }}, one_unit, a, 9);
  device().launch(Kernel{"mutable", [k = 99](Array<u32> out) mutable { out[0] += ++k; }}, one_unit, a);
  device().launch(Kernel{"move_only", [k = std::make_unique<int>(1000)](Array<u32> out) { out[0] += *k; }}, one_unit,
                  a);
  device().launch(Kernel{"nothing", [] {}}, one_unit);
  CHECK(a.download() == std::vector<u32>{1114});
}

TEST_CASE("any name works, and stays text") {
  const std::string names[] = {"",
                               "main",
                               "float",
                               "sinf",
                               "threadIdx",
                               "u32",
                               "3 d",
                               "*/ #error \"no\" \\\n%s %0 ?\?/",
                               "größe/../核",
                               std::string("a\0b", 3),
                               std::string(5000, 'n')};
  const Buffer<u32> a = device().zeros<u32>(1);
  for (const std::string& name : names) {
    const Kernel kernel{name, add_one_to_first};
    CHECK(kernel.name() == name);
    device().launch(kernel, one_unit, a);
  }
  CHECK(a.download()[0] == std::size(names));
  device().launch(Kernel{"größe %s", add_one_to_first}, one_unit, a.slice(0, 0));
  check_error<BoundsError>([] { device().sync(); }, {"größe %s"});
}

TEST_CASE("scalars of every type arrive whole, in any order") {
  const Kernel kernel{
      "scalars", [](Var<i8> a, Var<f64> b, Var<bool> c, Var<u16> d, Array<u64> out, Var<f32> e, Var<u8> f, Var<i64> g,
                    Var<i16> h, Var<usize> i, Var<u32> j, Var<u64> k, Var<i32> l) {
        const std::vector<Var<u64>> all = {
            cast<u64>(a), bit_cast<u64>(b), cast<u64>(c), d, bit_cast<u32>(e), f, cast<u64>(g), cast<u64>(h), i, j, k,
            cast<u64>(l)};
        for (std::size_t n = 0; n < all.size(); ++n) out[n] = all[n];
      }};
  const Buffer<u64> out = device().zeros<u64>(12);
  const auto negative = [](i64 x) { return static_cast<u64>(x); };
  const f32 signaling = std::numeric_limits<f32>::signaling_NaN();
  device().launch(kernel, one_unit, -128, -0.0, true, 65535, out, signaling, 255, INT64_MIN, -32768, 7, UINT32_MAX,
                  UINT64_MAX, INT32_MIN);
  CHECK(out.download() == std::vector<u64>{negative(-128), u64{1} << 63, 1, 65535, std::bit_cast<u32>(signaling), 255,
                                           u64{1} << 63, negative(-32768), 7, UINT32_MAX, UINT64_MAX,
                                           negative(INT32_MIN)});
  device().launch(kernel, one_unit, 1LL, 0.1f, false, 'a', out, 0.1, u64{2}, -3, 4u, std::size_t{5}, 6, 7, short{8});
  CHECK(out.download() == std::vector<u64>{1, std::bit_cast<u64>(f64{0.1f}), 0, 'a', std::bit_cast<u32>(0.1f), 2,
                                           negative(-3), 4, 5, 6, 7, 8});
}

TEST_CASE("a scalar that does not fit its parameter is refused") {
  const Kernel kernel{"narrow", [](Var<u8>, Var<i32>, Var<usize>, Var<f32>, Var<bool>) {}};
  const auto refused = [&](std::initializer_list<std::string> mentions, auto... arguments) {
    check_error<LaunchError>([&] { device().launch(kernel, one_unit, arguments...); }, mentions);
  };
  refused({"narrow", "argument 1", "256", "u8"}, 256, 0, 0, 0, false);
  refused({"argument 1", "-1"}, -1, 0, 0, 0, false);
  refused({"argument 2", "2147483648", "i32"}, 0, 0x80000000, 0, 0, false);
  refused({"argument 3", "-1", "usize"}, 0, 0, -1, 0, false);
  refused({"argument 4", "f32"}, 0, 0, 0, 1e39, false);
  refused({"argument 5", "bool"}, 0, 0, 0, 0, 2);
}

TEST_CASE("a scalar parameter is each unit's own variable") {
  const Kernel kernel{"own", [](Var<u32> n, Array<u32> out) {
                        if_(unit_pos() != 1, [&] { n += unit_pos(); });
                        out[unit_pos()] = n;
                      }};
  const Buffer<u32> out = device().zeros<u32>(3);
  device().launch(kernel, {.cubes = {1}, .units = {3}}, 10, out);
  CHECK(out.download() == std::vector<u32>{10, 10, 12});
}

TEST_CASE("launch information too large for the parameter space reaches each of several queued launches") {
  constexpr u32 rank = 600;
  const Kernel kernel{"high_rank", [](Tensor<const u8> t, Var<u32> seed, Array<u32> out) {
                        Var<u32> digest = seed;
                        for (int axis = 0; axis < t.rank(); ++axis) {
                          digest = digest * 31 + cast<u32>(t.shape(axis) * 7 + t.stride(axis));
                        }
                        out[0] = digest;
                      }};
  const Buffer<u8> storage = device().zeros<u8>(4 * rank);
  const Buffer<u32> out = device().zeros<u32>(3);
  std::vector<u32> expected;
  for (u32 launch = 0; launch < 3; ++launch) {
    std::vector<u32> shape(rank, 1), strides = iota<u32>(rank, launch);
    shape[rank - 1 - launch] = 3;
    device().launch(kernel, one_unit, storage.view(shape, strides), launch, out.slice(launch, launch + 1));
    u32& digest = expected.emplace_back(launch);
    for (u32 axis = 0; axis < rank; ++axis) digest = digest * 31 + shape[axis] * 7 + strides[axis];
  }
  CHECK(out.download() == expected);

  device().launch(kernel, one_unit, storage.view(std::vector(rank, 1), iota<u32>(rank)), 0, out.slice(0, 0));
  check_error<BoundsError>([] { device().sync(); }, {"high_rank", "argument 3"});
}
