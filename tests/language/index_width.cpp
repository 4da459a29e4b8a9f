// usize: 32 bits while a launch's numbers allow it, else 64.
#include "probe.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("usize wraps at the launch's width") {
  for (const IndexBits bits : {IndexBits::narrow, IndexBits::wide}) {
    const u64 mask = bits == IndexBits::wide ? UINT64_MAX : UINT32_MAX;
    probe(
        [&](Probe& p) {
          const auto eight = p.data.size();
          p.equal(eight - 9, mask);
          p.equal(eight * 0x40000001, 8 * u64{0x40000001} & mask);
          p.equal(eight << 40, u64{8} << 40 & mask);
          p.equal(~eight & ~3, ~u64{11} & mask);
          p.equal(cast<usize>(p.opaque(-1)), mask);
          p.equal(countl_zero(eight), std::popcount(mask) - 4);
          p.equal(eight > -1, true);
          p.equal(cast<u32>(eight) * 0x40000001, 8);
        },
        {}, bits);
  }
}

TEST_CASE("containers, loops and checks work with a usize of 64 bits") {
  probe(
      [](Probe& p) {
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
      },
      {.bounds = Bounds::mask}, IndexBits::wide);
}

TEST_CASE("usize widens at 2^31, with an argument, a stride or a count of elements") {
  const Kernel bits{"bits", [](Var<usize> n, Tensor<const u8> t, Array<u64> out) {
                      out[0] = popcount(n | ~n);
                      out[1] = n;
                      out[2] = t.stride(0);
                    }};
  const Buffer<u8> byte = device().zeros<u8>(1);
  const auto run = [&](u64 n, const TensorView<u8>& view) {
    const Buffer<u64> out = device().zeros<u64>(3);
    device().launch(bits, one_unit, n, view, out);
    return out.download();
  };
  constexpr u64 limit = u64{1} << 31;
  CHECK(run(limit - 1, byte.view({1}, {limit - 1})) == std::vector<u64>{32, limit - 1, limit - 1});
  CHECK(run(limit, byte.view({1})) == std::vector<u64>{64, limit, 1});
  CHECK(run(UINT64_MAX, byte.view({1})) == std::vector<u64>{64, UINT64_MAX, 1});
  CHECK(run(0, byte.view({1}, {limit})) == std::vector<u64>{64, 0, limit});
  CHECK(run(0, byte.view({limit}, {0})) == std::vector<u64>{64, 0, 0});
  CHECK(run(0, byte.view({1 << 16, 1 << 15}, {0, 0})) == std::vector<u64>{64, 0, 0});
}

TEST_CASE("a view of shape [3] and stride 2^31 reaches past 4 GB") {
  constexpr u64 stride = u64{1} << 31;
  Buffer<u8> huge;
  try {
    huge = device().empty<u8>(2 * stride + 1);
  } catch (const OutOfMemory&) {
    SKIP_UNLESS(false, "4 GB of device memory");
  }
  const Kernel number{"number", [](Tensor<u8> t) { t(unit_pos()) = cast<u8>(unit_pos() + 1); }};
  device().launch(number, {.cubes = {1}, .units = {3}}, huge.view({3}, {stride}));
  CHECK(huge.view({3}, {stride}).download() == std::vector<u8>{1, 2, 3});
  CHECK(huge.slice(2 * stride, 2 * stride + 1).download() == std::vector<u8>{3});
}

TEST_CASE("wide_usize gives usize 64 bits in a small launch") {
  const auto bits = [](Array<u32> a) { a[0] = popcount(~absolute_pos()); };
  CHECK(run_on<u32>({0}, bits) == std::vector<u32>{32});
  CHECK(run_on<u32>({0}, bits, {.wide_usize = true}) == std::vector<u32>{64});
}

TEST_CASE("a position is right when its terms wrap, or lie on both sides of 2^31") {
  const auto body = [](Array<u32> a) {
    const auto minus_five = a[0], high = a[1];
    a[minus_five + 7] =
        a[high - 0x7ffffffe] + a[high - 0x7fffffff] + a[high + 0x80000004] + a[(minus_five + 6) * 2 - 1];
  };
  CHECK(run_on<u32>({~4u, 0x80000001, 20, 300, 4000, 50'000}, body)[2] == 300 + 20 + 50'000 + 0x80000001);
}
