// usize has 64 bits, whether or not a launch lets it be computed in 32.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("usize wraps at 64 bits in small launches and in large ones") {
  for (const IndexBits bits : {IndexBits::narrow, IndexBits::wide}) {
    probe(
        [&](Probe& p) {
          const auto eight = p.data.size();
          p.equal(eight - 9, UINT64_MAX);
          p.equal(eight * 0x40000001, 8 * u64{0x40000001});
          p.equal(eight << 40, u64{8} << 40);
          p.equal(~eight & ~3, ~u64{11});
          p.equal((eight - 9) / 2, INT64_MAX);
          p.equal(cast<f32>(eight - 9), 0x1p64);
          p.equal(cast<usize>(p.opaque(-1)), UINT64_MAX);
          p.equal(countl_zero(eight), 60);
          p.equal(eight > -1, true);
          p.equal(cast<u32>(eight) * 0x40000001, 8);
          p.equal(bit_cast<i64>(eight - 9), -1);
        },
        {}, bits);
  }
}

TEST_CASE("one kernel gives the right products of sizes, however they grow") {
  const Kernel scale{"scale", [](Var<usize> factor, Var<u32> divisor, Array<u64> out) {
                       const auto i = absolute_pos();
                       if_(i < out.size(), [&] { out[i] = i * factor / divisor; });
                     }};
  const Buffer<u64> out = device().zeros<u64>(300);
  for (const u64 factor : {u64{7}, u64{UINT32_MAX / 299}, u64{UINT32_MAX / 299 + 1}, u64{3}, u64{1} << 40}) {
    device().launch(scale, cover(300), factor, 3, out);
    CHECK(out.download().back() == 299 * factor / 3);
  }
}

TEST_CASE("an index whose low 32 bits are in range is reported with its true value") {
  const Kernel read{"read", [](Var<usize> row, Var<usize> back, Array<u32> a) { a[0] = a[row * row - back]; }};
  const auto run = [&](u64 row, u64 back) {
    device().launch(read, one_unit, row, back, device().zeros<u32>(4));
    device().sync();
  };
  check_error<BoundsError>([&] { run(1 << 16, 0); }, {"index 4294967296 "});
  check_error<BoundsError>([&] { run(0, 1); }, {"index 18446744073709551615 "});
}

TEST_CASE("containers, loops and checks work with numbers past 32 bits") {
  const auto body = [](Probe& p) {
    const Var<usize> far = p.data.size() << 29;
    Var<usize> sum;
    for (const auto i : range(far - 1, far + 2)) sum += i;
    p.equal(sum, u64{3} << 32);
    p.equal(far + 5'000'000'000, (u64{1} << 32) + 5'000'000'000);
    p.equal(absolute_pos() + cube_pos() + cube_count(), 1);

    const SharedMemory<usize> shared(2);
    shared[1] = far;
    p.equal(shared[p.opaque<i8>(1)], u64{1} << 32);
    p.equal(p.data.slice(p.opaque(2), 8).view({2, p.opaque<u8>(3)})(1, p.opaque(1u)), 16);
    p.equal(p.data.slice(1, far).size(), (u64{1} << 32) - 1);

    p.equal(p.data[far], 0);
    p.equal(p.data[p.opaque(-1)], 0);
    p.equal(p.data.slice(far, far + 2)[1], 0);
    p.equal(p.data.view({far, far})(far - 1, 0), 0);
    p.equal(p.data.view({2, far, far})(1, 0, 0), 0);
    p.equal(Vector<u32, 2>(5)[far], 0);
  };
  for (const IndexBits bits : {IndexBits::narrow, IndexBits::wide}) probe(body, {.bounds = Bounds::mask}, bits);
}

TEST_CASE("an argument, a stride or an extent from 2^31 on arrives whole") {
  const Kernel echo{"echo", [](Var<usize> n, Tensor<const u8> t, Array<u64> out) {
                      out[0] = n;
                      out[1] = t.shape(0);
                      out[2] = t.stride(0);
                    }};
  const Buffer<u8> byte = device().zeros<u8>(1);
  for (const u64 large : {u64{INT32_MAX}, u64{1} << 31, u64{5} << 32}) {
    for (const std::vector<u64>& given : {std::vector<u64>{large, 1, 1}, {0, large, 0}, {0, 1, large}}) {
      const Buffer<u64> out = device().zeros<u64>(3);
      device().launch(echo, one_unit, given[0], byte.view({given[1]}, {given[2]}), out);
      CHECK(out.download() == given);
    }
  }
}

TEST_CASE("a view of shape [3] and stride 2^31 reaches past 4 GB") {
  constexpr u64 stride = u64{1} << 31;
  Buffer<u8> huge;
  try {
    huge = device().empty<u8>(2 * stride + 1);
  } catch (const OutOfMemory&) {
    SKIP_UNLESS_AVAILABLE(false, "4 GB of device memory");
  }
  const Kernel number{"number", [](Tensor<u8> t) { t(unit_pos()) = cast<u8>(unit_pos() + 1); }};
  device().launch(number, {.cubes = {1}, .units = {3}}, huge.view({3}, {stride}));
  CHECK(huge.view({3}, {stride}).download() == std::vector<u8>{1, 2, 3});
  CHECK(huge.slice(2 * stride, 2 * stride + 1).download() == std::vector<u8>{3});
}

TEST_CASE("a position is right when its terms wrap, or lie on both sides of 2^31") {
  const auto body = [](Array<u32> a) {
    const auto minus_five = a[0], high = a[1];
    a[minus_five + 7] =
        a[high - 0x7ffffffe] + a[high - 0x7fffffff] + a[high + 0x80000004] + a[(minus_five + 6) * 2 - 1];
  };
  CHECK(run_on<u32>({~4u, 0x80000001, 20, 300, 4000, 50'000}, body)[2] == 300 + 20 + 50'000 + 0x80000001);
}
