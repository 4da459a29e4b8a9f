// The host's small floats against the toolkit's, and the instructions that kernels get for them.
#include <bit>
#include <cmath>

#include "support/kernels.hpp"
#include "support/toolkit_floats.hpp"

namespace {

using namespace cube;
using namespace testing;

#ifdef HAS_TOOLKIT_FLOATS

/// Checks the conversion of every value to f32. From f32, it checks every pattern of the top 20 bits with the low 12 at
/// 0, 1 and their maximum, which covers each tie and both its neighbours.
template <class Ours, class Theirs>
void check_against_toolkit() {
  using Bits = decltype(Ours().bits());
  const auto same = [](f32 a, f32 b) {
    return std::isnan(a) ? std::isnan(b) : std::bit_cast<u32>(a) == std::bit_cast<u32>(b);
  };
  u64 wrong = 0;
  for (u32 bits = 0; bits >> (8 * sizeof(Bits)) == 0; ++bits) {
    wrong += !same(f32(Ours::from_bits(static_cast<Bits>(bits))), f32(std::bit_cast<Theirs>(static_cast<Bits>(bits))));
  }
  for (u32 top = 0; top < 1 << 20; ++top) {
    for (const u32 low : {0, 1, 0xfff}) {
      const f32 value = std::bit_cast<f32>(top << 12 | low);
      wrong += !std::isnan(value) && Ours(value).bits() != std::bit_cast<Bits>(Theirs(value));
    }
  }
  CHECK(wrong == 0);
}

#endif

TEST_CASE("the host's small floats convert as the toolkit's do") {
#ifdef HAS_TOOLKIT_FLOATS
  check_against_toolkit<f16, __half>();
  check_against_toolkit<bf16, __nv_bfloat16>();
  check_against_toolkit<e4m3, __nv_fp8_e4m3>();
  check_against_toolkit<e5m2, __nv_fp8_e5m2>();
#else
  SKIP_UNLESS_INSTALLED(false, "the toolkit's cuda_fp8.h");
#endif
}

TEST_CASE("vectors of 16-bit floats are computed in pairs") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const auto ptx_for = []<class T>(T, int architecture) {
    const Kernel kernel{"k", [](Array<Vector<T>> a) { a[0] += a[1]; }};
    return compile(kernel, Target::cuda(architecture), one_unit, device().zeros<T>(16)).ptx();
  };
  CHECK(ptx_for(f16(), 75).find("add.f16x2") != std::string::npos);
  CHECK(ptx_for(bf16(), 80).find("fma.rn.bf16x2") != std::string::npos);
  CHECK(ptx_for(bf16(), 90).find("add.bf16x2") != std::string::npos);
}

}  // namespace
