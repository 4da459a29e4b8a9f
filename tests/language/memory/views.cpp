// Reinterpreted containers, cache hints and constant tables.
#include <array>
#include <list>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a container is reinterpreted as narrower, wider and vector elements") {
  for (const IndexBits bits : {IndexBits::narrow, IndexBits::wide}) {
    const auto body = [](Probe& p) {
      p.equal(reinterpret<u8>(p.data).size(), 32);
      p.equal(reinterpret<u8>(p.data)[p.opaque(4)], 11);
      p.equal(reinterpret<u64>(p.data)[p.opaque(1)], u64{13} << 32 | 12);
      p.equal(reinterpret<u64>(p.data.slice(p.opaque(2u), 7)).size(), 2);
      p.equal(reinterpret<u64>(p.data.slice(p.opaque(2), 7))[1], u64{15} << 32 | 14);
      const auto quads = reinterpret<Vector<u32, 4>>(p.data);
      p.lanes(quads[1], {14, 15, 16, 17});
      p.equal(reinterpret<u16>(quads.slice(1, 2)).slice(2, 4)[0], 15);
      p.equal(reinterpret<Vector<u32, 8>>(p.data)[0][p.opaque(6)], 16);

      p.data[p.opaque(0)] = 1;
      reinterpret<f32>(p.data)[p.opaque(0u)] = 1.0f;
      p.equal(p.data[p.opaque(0)], 0x3f800000);
      quads[1][2] = 99;
      p.equal(p.data[6], 99);
    };
    probe(body, {}, bits);
  }
}

TEST_CASE("shared and local arrays are reinterpreted too") {
  probe([](Probe& p) {
    const SharedMemory<u8> shared(32);
    const LocalArray<u8> local(32);
    for (const Slice<u8>& bytes : {Slice<u8>(shared), Slice<u8>(local)}) {
      for (auto i : range(32)) bytes[i] = cast<u8>(i);
      p.equal(reinterpret<Vector<u32, 4>>(bytes)[p.opaque(1)][1], 0x17161514);
      reinterpret<u16>(bytes.slice(p.opaque(6), 32))[0] = 0xbeef;
      p.equal(bytes[7], 0xbe);
    }
  });
}

TEST_CASE("only the units that reinterpret a slice need it to be aligned") {
  for (const u32 step : {1, 6}) {
    const auto body = [=](Array<u32> a) {
      const auto begin = unit_pos() * step;
      if_(begin % 4 == 0,
          [&] { a[48 + unit_pos()] = reinterpret<u32>(reinterpret<u8>(a).slice(begin, begin + 4))[0]; });
    };
    std::vector<u32> expected = iota<u32>(80);
    for (u32 unit = 0; unit < 32; ++unit) {
      if (unit * step % 4 == 0) expected[48 + unit] = unit * step / 4;
    }
    CHECK(run_on(iota<u32>(80), body, {}, {.units = 32}) == expected);
  }
}

TEST_CASE("a misaligned reinterpretation is reported and touches nothing, wherever its offset comes from") {
  for (const Bounds bounds : {Bounds::report, Bounds::mask}) {
    const int line = __LINE__ + 2;
    const auto lambda = [](Array<u32> a, Var<i32> begin) {
      const auto quads = reinterpret<Vector<u32, 4>>(a.slice(begin, a.size()));
      quads[0] = 7;
    };
    const Kernel kernel{"quads", lambda, {.bounds = bounds}};
    for (const int on_host : {0, 1, 2, 3}) {
      for (const int on_device : {0, 1, 3}) {
        const Buffer<u32> whole = device().zeros<u32>(16);
        device().launch(kernel, one_unit, whole.slice(on_host, 16), on_device);
        if (const int skew = (on_host + on_device) % 4; skew != 0) {
          check_error<BoundsError>([] { device().sync(); },
                                   {"quads", "views.cpp:" + std::to_string(line), "argument 1", "u32x4",
                                    "misaligned by " + std::to_string(4 * skew) + " bytes"});
        } else {
          CHECK(whole.download()[on_host + on_device + 3] == 7);
        }
      }
    }
  }
}

TEST_CASE("the check device finds a misaligned reinterpretation in an unchecked kernel") {
  const Device check = Device::open("check");
  const Kernel kernel{"k", [](Array<u8> a) { reinterpret<u32>(a)[0] = 1; }, {.bounds = Bounds::unchecked}};
  check.launch(kernel, one_unit, check.zeros<u8>(9).slice(1, 9));
  check_error<CheckError>([&] { check.sync(); }, {"misaligned by 1 bytes"});
}

TEST_CASE("a reinterpretation ends where its container and that one's parents do") {
  const auto stored = [](auto make, int index) {
    const auto body = [=](Array<u32> a) { reinterpret<u64>(make(a))[index] = ~u64{0}; };
    return run_on<u32>({0, 0, 0, 0, 0}, body, {.bounds = Bounds::mask})[4];
  };
  CHECK(stored([](Slice<u32> a) { return a; }, 2) == 0);
  CHECK(stored([](Slice<u32> a) { return a.slice(0, 4).slice(Var<i32>(2), 100); }, 1) == 0);
  CHECK(stored([](Slice<u32> a) { return a.slice(0, 4).slice(Var<i32>(-2), 100); }, 3) == 0);
  check_error<BoundsError>(
      [] {
        run_on<u32>({1, 2, 3}, [](Array<u32> a) { reinterpret<u64>(a)[1] = 0; });
      },
      {"index 1", "a reinterpretation of argument 1", "size 1"});
}

TEST_CASE("usize widens for a buffer that is counted in smaller elements") {
  const Kernel kernel{"bytes", [](Array<u32> a, Array<u64> out) {
                        const auto bytes = reinterpret<u8>(a);
                        bytes[bytes.size() - 1] = 5;
                        out[0] = bytes.size();
                      }};
  const Kernel size_only{"size_only", [](Array<u32> a, Array<u64> out) { out[0] = reinterpret<u8>(a).size(); }};
  for (const u64 count : {u64{4}, (u64{1} << 29) + 1}) {
    Buffer<u32> words;
    try {
      words = device().zeros<u32>(count);
    } catch (const OutOfMemory&) {
      SKIP_UNLESS_AVAILABLE(false, "more than 2 GiB of device memory");
    }
    const Buffer<u64> size = device().zeros<u64>(1);
    device().launch(kernel, one_unit, words, size);
    CHECK(size.download()[0] == 4 * count);
    CHECK(words.slice(count - 1, count).download()[0] == 5u << 24);
    device().launch(size_only, one_unit, words, size);
    CHECK(size.download()[0] == 4 * count);
  }
}

TEST_CASE_TEMPLATE("cache hints change no result", T, u8, i16, f64, Vector<u8, 2>, Vector<f32>, Vector<u32, 16>) {
  using Lane = scalar_t<Var<T>>;
  for (const Cache hint : {Cache::streaming, Cache::skip_l1}) {
    const Kernel kernel{"hinted", [hint](Array<const T> in, Tensor<T> out) {
                          const auto i = absolute_pos();
                          exit_if(i >= in.size());
                          out[i] = 1;
                          cached(out, hint)(i) += cached(in, hint).slice(0, in.size())[i];
                          out[i] += 1;
                        }};
    const Buffer<Lane> out = device().zeros<Lane>(64);
    device().launch(kernel, cover(64), device().upload(iota<Lane>(64)), out);
    CHECK(out.download() == iota<Lane>(64, 2));
  }
}

TEST_CASE("one kernel gives the same hint to all the types of one size") {
  const auto body = [](Array<u16> a) {
    const auto rotate = [&]<class... T>(T...) {
      (..., (cached(reinterpret<T>(a), Cache::streaming)[0] = cached(reinterpret<T>(a), Cache::streaming)[1]));
    };
    rotate(u16(), i16(), f16(), bf16(), u8(), i8(), e4m3(), e5m2());
  };
  CHECK(run_on<u16>({0, 0x1234}, body)[0] == 0x1212);
}

TEST_CASE("a hint reaches the instructions, and is checked like any access") {
  const Kernel kernel{"hinted", [](Array<const Vector<f32, 4>> in, Array<Vector<f32, 4>> out, Var<u32> i) {
                        cached(out, Cache::skip_l1)[i] = cached(in, Cache::streaming)[i];
                        cached(out, Cache::streaming)[0][1] = 2;
                      }};
  const Buffer<f32> in = device().zeros<f32>(8), out = device().zeros<f32>(8);
  device().launch(kernel, one_unit, in, out, 2);
  check_error<BoundsError>([] { device().sync(); }, {"index 2"});
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const std::string ptx = compile(kernel, Target::cuda(80), one_unit, in, out, 0).ptx();
  for (const char* instruction : {"ld.global.cs.nc.v4.u32", "st.global.cg.v4.u32", "st.global.cs.u32"}) {
    CHECK_MESSAGE(ptx.find(instruction) != std::string::npos, instruction, " is not in ", ptx);
  }
}

TEST_CASE("a constant table holds the bits of any range of host data") {
  probe([](Probe& p) {
    const ConstantArray primes{2u, 3u, 5u, 7u, 11u};
    p.equal(primes.size(), 5);
    p.equal(primes[4], 11);
    p.equal(primes.slice(1, 5).view({2, 2})(p.opaque(1), 0), 7);
    p.equal(reinterpret<u64>(primes)[p.opaque(1)], u64{7} << 32 | 5);
    const ConstantArray odd(std::array{-0.0, std::bit_cast<f64>(0x7ff8'0000'0000'0123)});
    p.equal(odd[p.opaque(0)], -0.0);
    p.equal(bit_cast<u64>(odd[p.opaque(1)]), 0x7ff8'0000'0000'0123);
    p.equal(ConstantArray(std::list<i8>{1, 0, -3})[p.opaque(2)], -3);
    p.equal(ConstantArray(std::vector<bool>{false, true})[p.opaque(1)], true);
    p.equal(cast<f32>(ConstantArray<f16>{f16(1.5f)}[p.opaque(0)]), 1.5f);
    p.equal(ConstantArray(std::vector<u8>{}).size(), 0);
    p.equal(ConstantArray(iota<u32>(20'000))[p.opaque(19'999)], 19'999);
  });
}

TEST_CASE("a constant table is checked, and has a limit") {
  const auto past_the_end = [](Array<u32> a) { a[0] = ConstantArray{1u, 2u}[a[0]]; };
  check_error<BoundsError>([&] { run_on<u32>({2}, past_the_end); }, {"index 2", "a ConstantArray", "size 2"});
  CHECK(run_on<u32>({2}, past_the_end, {.bounds = Bounds::mask})[0] == 0);
  const auto too_large = [](Array<u32> a) { a[0] = ConstantArray(iota<u32>(300'000))[0]; };
  check_error<TraceError>([&] { run_on<u32>({0}, too_large); }, {"1200000", "1048576", "Buffer"});
}
