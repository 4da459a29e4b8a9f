// What ptxas makes of the samples and of a convolution, and what they do to memory. Neither needs a GPU.
#include <cube/ops/convolution.hpp>

#include "../../samples/tiles/attention.hpp"
#include "../../samples/tiles/matmul.hpp"
#include "../../samples/tiles/softmax.hpp"
#include "support/kernels.hpp"
#include "support/occurrences.hpp"
#include "support/sass.hpp"

namespace machine_code_tests {
namespace {

using namespace cube;
using namespace testing;

/// Gives `use` the launches of the product and of attention, for one tile of the output.
template <class Use>
void with_sample_launches(const Use& use) {
  const auto tensor = [](const std::vector<u64>& shape) {
    return device().zeros<bf16>(std::reduce(shape.begin(), shape.end(), u64{1}, std::multiplies())).view(shape);
  };
  for (const lessons::MatmulTiling tiling : {lessons::MatmulTiling{}, {128, 256}}) {
    INFO("a product with ", tiling.columns, " columns");
    use(lessons::matmul_kernel<bf16>, lessons::matmul_launch(128, tiling.columns, tiling), tiling, tensor({128, 128}),
        tensor({128, tiling.columns}), tensor({128, tiling.columns}));
  }
  for (const u64 d : {64, 128}) {
    INFO("attention with heads of ", d);
    const TensorView<bf16> x = tensor({1, 128, d});
    use(lessons::attention_kernel<bf16>, lessons::attention_launch(1, 128, {}), lessons::AttentionTiling{}, d, x, x, x,
        tensor({1, 128, d}), 1.0f);
  }
}

bool pretends_to_have_async_copies() {
  return device().name().starts_with("check") && device().target().has_async_copy() &&
         device().target().has_mma<bf16>();
}

TEST_CASE("the samples use the tensor cores and asynchronous copies, and spill nothing") {
  SKIP_UNLESS(pretends_to_have_async_copies(), "the check device, for sm_80 or later");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Target target = Target::cuda(device().target().architecture());
  std::string sass;
  with_sample_launches([&](const auto& kernel, const auto&... launch) {
    const Compiled compiled = compile(kernel, target, launch...);
    CHECK(compiled.spilled_bytes() == 0);
    sass = disassemble(compiled.cubin());
    if (sass.empty()) return;
    CHECK(occurrences(sass, target.has_group_mma() ? " UTMALDG" : " LDGSTS.E.BYPASS.128") > 0);
    CHECK(occurrences(sass, " STG.E.128") > 0);
    CHECK((occurrences(sass, " HMMA") == 0) == target.has_group_mma());
    // Where ptxas serializes wgmma, each one ends a group that is waited for.
    if (target.has_group_mma()) CHECK(occurrences(sass, " HGMMA") > 3 * occurrences(sass, ", gsb0 ;"));
  });
  SKIP_UNLESS_INSTALLED(!sass.empty(), "nvdisasm, to look at the instructions");
}

TEST_CASE("the samples have no bank conflicts, and write whole sectors") {
  SKIP_UNLESS(pretends_to_have_async_copies(), "the check device, for sm_80 or later");
  u64 shared_accesses = 0;
  const auto check_profile = [&](const auto&... launch) {
    const Profile::Counts counts = device().profile(launch...).total();
    shared_accesses += counts.shared_accesses;
    CHECK(counts.bank_conflicts == 0);
    CHECK(counts.bytes_stored == 32 * counts.sectors_stored);
  };
  with_sample_launches(check_profile);
  // With TMA and wgmma, no unit touches the operands.
  CHECK((shared_accesses == 0) == device().target().has_group_mma());
  const auto row = [] { return device().zeros<f32>(4096).view({1, 4096}); };
  check_profile(lessons::softmax_kernel, Launch{}, u64{4096}, row(), row());
}

TEST_CASE("a convolution copies its gathers asynchronously, as vectors") {
  SKIP_UNLESS(pretends_to_have_async_copies(), "the check device, for sm_80 or later");
  namespace conv = ops::detail::conv;
  const TensorView<bf16> in = device().zeros<bf16>(128 * 64).view({2, 8, 8, 1, 64});
  const TensorView<bf16> weights = device().zeros<bf16>(128 * 576).view({1, 1, 128, 576});
  const Kernel kernel{
      "convolution",
      [](Comptime<conv::ProductPlan> plan, Tensor<const bf16> x, Tensor<const bf16> w, Tensor<f32> out) {
        const auto store = [&](const conv::Position& at, const Var<f32>& sum) { conv::element_at(out, at) = sum; };
        conv::convolve_tiles(*plan, x, w, conv::shape_of(out), store);
      },
      {.bounds = Bounds::unchecked}};
  const conv::ProductPlan plan{{{3, 1, 1}, {3, 1, 1}}, true, true, 128, 128, true};
  const Launch launch = conv::launch_of_tiles(plan, {1, 128, 128}, device().target());
  const TensorView<f32> out = device().zeros<f32>(128 * 128).view({2, 8, 8, 128});

  const Profile::Counts counts = device().profile(kernel, launch, plan, in, weights, out).total();
  CHECK(counts.bank_conflicts == 0);
  CHECK(counts.bytes_loaded == 32 * counts.sectors_loaded);
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Compiled compiled =
      compile(kernel, Target::cuda(device().target().architecture()), launch, plan, in, weights, out);
  CHECK(compiled.spilled_bytes() == 0);
  const std::string sass = disassemble(compiled.cubin());
  SKIP_UNLESS_INSTALLED(!sass.empty(), "nvdisasm, to look at the instructions");
  CHECK(occurrences(sass, " LDGSTS.E.BYPASS.128") == occurrences(sass, " LDGSTS"));
  for (const char* const through_registers : {" LDG.", " STS"}) CHECK(occurrences(sass, through_registers) == 0);
}

}  // namespace
}  // namespace machine_code_tests
