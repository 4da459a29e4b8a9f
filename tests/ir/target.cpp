// What a Target says about each architecture, and that the passes take their limits from it.
#include <string>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("all CUDA targets have the same limits on launches") {
  for (const int architecture : {75, 80, 86, 87, 89, 90, 100, 120}) {
    CAPTURE(architecture);
    const Target target = Target::cuda(architecture);
    CHECK(target.architecture() == architecture);
    CHECK(target.plane_dim() == 32);
    CHECK(target.max_cube_dim() == 1024);
    CHECK(target.max_units() == Dim3{1024, 1024, 64});
    CHECK(target.max_cubes() == Dim3{0x7fffffff, 65535, 65535});
    CHECK(target.max_local_bytes() == 512 * 1024);
    CHECK(target.simd_bytes() == 0);
    CHECK(target.has_ptx());
    CHECK(!target.has_amx());
    CHECK(target.has_type<f64>());
    CHECK(target.has_type<e4m3>());
    CHECK(target.has_atomics<u64>());
    CHECK(target.has_mma<f16>());
  }
}

TEST_CASE("shared memory and the features of the tensor cores depend on the architecture") {
  struct Expected {
    int architecture;
    u32 shared_kib;
    bool ampere_features, fp8, tensor_copy, group_mma;
  };
  constexpr Expected table[] = {{75, 64, false, false, false, false}, {80, 163, true, false, false, false},
                                {86, 99, true, false, false, false},  {87, 163, true, false, false, false},
                                {89, 99, true, true, false, false},   {90, 227, true, true, true, true},
                                {100, 227, true, true, true, false},  {120, 99, true, true, true, false}};
  for (const Expected& expected : table) {
    CAPTURE(expected.architecture);
    const Target target = Target::cuda(expected.architecture);
    CHECK(target.max_shared_bytes() == expected.shared_kib * 1024);
    CHECK(target.has_async_copy() == expected.ampere_features);
    CHECK(target.has_mma<bf16>() == expected.ampere_features);
    CHECK(target.has_mma<f32>() == expected.ampere_features);
    CHECK(target.has_mma<i8>() == expected.ampere_features);
    CHECK(target.has_mma<u8>() == expected.ampere_features);
    CHECK(target.has_mma<e4m3>() == expected.fp8);
    CHECK(target.has_mma<e5m2>() == expected.fp8);
    CHECK(target.has_tensor_copy() == expected.tensor_copy);
    CHECK(target.has_group_mma() == expected.group_mma);
  }
}

TEST_CASE("the k of a matrix instruction follows the operand type, and a missing instruction has no shape") {
  CHECK(Target::cuda(90).mma_shape<f32>() == MmaShape{16, 8, 8});
  CHECK(Target::cuda(90).mma_shape<f16>() == MmaShape{16, 8, 16});
  CHECK(Target::cuda(90).mma_shape<e4m3>() == MmaShape{16, 8, 32});
  CHECK(Target::cuda(75).mma_shape<bf16>() == MmaShape{});
}

TEST_CASE("targets are equal only if their capabilities are, and an old architecture is refused") {
  CHECK(Target::cuda(86) == Target::cuda(86));
  CHECK(Target::cuda(86) != Target::cuda(89));
  check_error<Unsupported>([] { Target::cuda(70); }, {"sm_70", "sm_75 or later"});
  check_error<Unsupported>([] { Target::cuda(9); }, {"9.0 is written 90"});
}

TEST_CASE("the passes take the limits on cubes and on parameters from the target") {
  const Kernel kernel{"k", [](Array<u32> a, Var<u64> x, Var<u64> y) {
                        a.unchecked(0) = SharedMemory<u32>(100)[cube_pos_x()] + cast<u32>(x / 2 + y / 2);
                      }};
  const auto lowered_for = [&](const detail::Capabilities& capabilities) {
    return lower_verified(trace_for(make_target(capabilities), kernel, one_unit, checker().zeros<u32>(1), 1, 2));
  };
  detail::Capabilities capabilities = detail::cuda_capabilities(90);
  const ir::Function usual = lowered_for(capabilities);
  CHECK(count(usual, Op::report) == 1);
  CHECK(!usual.info_layout.through_pointer);

  capabilities.max_cubes = 100;
  capabilities.max_parameter_bytes = 16;
  const ir::Function limited = lowered_for(capabilities);
  CHECK(count(limited, Op::report) == 0);
  CHECK(limited.info_layout.through_pointer);
}

TEST_CASE("element types have names, and say which host numbers they hold") {
  CHECK(std::string(element_name<u8>()) == "u8");
  CHECK(std::string(element_name<bf16>()) == "bf16");
  CHECK(fits_element<u8>(255));
  CHECK(!fits_element<u8>(256));
  CHECK(!fits_element<u64>(-1));
  CHECK(!fits_element<i32>(1.0));
  CHECK(fits_element<f16>(65519.0));
  CHECK(!fits_element<f16>(65520.0));
}

}  // namespace
