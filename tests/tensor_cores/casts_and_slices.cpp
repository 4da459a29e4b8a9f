// Casts between fragments, and asynchronous copies of slices.
#include <cube/tensor_cores.hpp>

#include "support/kernels.hpp"

namespace cast_and_slice_tests {
namespace {

using namespace cube;
using namespace testing;

TEST_CASE("a cast of a fragment keeps each element in its place") {
  SKIP_UNLESS(device().target().has_mma<bf16>(), "tensor cores");
  const Kernel kernel{"convert", [](Tensor<const f32> in, Tensor<f16> out) {
                        Fragment<Role::sum, f32> sum(32, 32);
                        sum.load(in, {0, 0});
                        cast<Role::a, f16>(sum).store(out, {0, 0});
                      }};
  const Buffer<f16> out = device().empty<f16>(1024);
  device().launch(kernel, {.units = 32}, device().upload(iota<f32>(1024)).view({32, 32}), out.view({32, 32}));
  std::vector<f16> expected;
  for (const f32 x : iota<f32>(1024)) expected.emplace_back(x);
  CHECK(out.download() == expected);

  const auto to_b = [](Array<f32>) { cast<Role::b, f16>(Fragment<Role::sum, f32>(16, 16)); };
  check_error<TraceError>([&] { run_on<f32>({0}, to_b, {}, {.units = 32}); }, {"other elements", "SharedTile"});
}

TEST_CASE("a cube copies a slice asynchronously") {
  SKIP_UNLESS(device().target().has_async_copy(), "asynchronous copies");
  const auto body = [](Array<u32> x) {
    const SharedMemory<u32> staged(70);
    copy_async(staged, x.slice(1, 71));
    commit_copies();
    wait_for_copies();
    sync_cube();
    x[unit_pos()] = staged[69 - unit_pos()];
  };
  const std::vector<u32> got = run_on(iota<u32>(71), body, {}, {.units = 32});
  CHECK(std::vector({got[0], got[31], got[32]}) == std::vector({70u, 39u, 32u}));
}

}  // namespace
}  // namespace cast_and_slice_tests
