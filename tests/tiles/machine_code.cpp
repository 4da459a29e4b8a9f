// What ptxas makes of the matmul kernels, and what they do to memory. Neither needs a GPU.
#include <cstdio>
#include <cube/devices/cuda/tensor_map.hpp>
#include <cube/ops.hpp>
#include <fstream>

#include "support/child.hpp"
#include "support/kernels.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

using ops::detail::Path;
using ops::detail::Tiling;

/// Gives `use` the launch for one tile and one step, of aligned matrices, with a bias and GELU.
template <class T, class Use>
auto with_launch(const Tiling& tiling, bool is_a_turned, bool is_b_turned, const Use& use) {
  const auto gelu = [](const auto& sum, const auto& bias) {
    const auto x = sum + bias;
    return 0.5 * x * (1 + erf(x * 0.70710678));
  };
  const auto epilogue = ops::detail::Function<T, f32, T>::fixed(gelu);
  const ops::detail::Design<T, T> design{tiling,   {!is_a_turned, true}, {is_b_turned, true}, 4, true,
                                         epilogue, {{{false, true}}}};
  const auto matrix = [](u32 rows, u32 columns, bool is_turned = false) {
    return Device::open("check")
        .zeros<T>(rows * columns)
        .view({1, 1, is_turned ? columns : rows, is_turned ? rows : columns});
  };
  return use(ops::detail::matmul_kernel<T, T, T>(Bounds::unchecked), Launch{.cubes = 1, .units = tiling.units}, design,
             matrix(tiling.rows, tiling.depth, is_a_turned), matrix(tiling.depth, tiling.columns, is_b_turned),
             matrix(tiling.rows, tiling.columns), matrix(1, tiling.columns));
}

template <class T>
Compiled compile_matmul(const Tiling& tiling, int architecture, bool is_a_turned, bool is_b_turned) {
  return with_launch<T>(tiling, is_a_turned, is_b_turned, [&](const auto& kernel, const auto&... launch) {
    return compile(kernel, Target::cuda(architecture), launch...);
  });
}

/// Empty without nvdisasm.
std::string sass_of(const Compiled& compiled) {
  const TemporaryFolder folder;
  const std::string path = folder / "kernel.cubin";
  std::ofstream(path, std::ios::binary) << compiled.cubin();
  std::string sass;
  FILE* const pipe = popen(("nvdisasm -c '" + path + "' 2>/dev/null").c_str(), "r");  // NOLINT(cert-env33-c)
  REQUIRE(pipe != nullptr);
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) sass += static_cast<char>(c);
  pclose(pipe);
  return sass;
}

TEST_CASE("child: compile each tiling" * doctest::skip()) {
  for (const Tiling& tiling : ops::detail::tilings) {
    if (tiling.path == Path::columns) continue;
    INFO(std::string(tiling.name));
    const bool is_turned = tiling.columns == 128;
    const Compiled compiled =
        tiling.path == Path::registers
            ? compile_matmul<f32>(tiling, 90, false, false)
            : compile_matmul<bf16>(tiling, tiling.path == Path::groups ? 90 : 80, is_turned, !is_turned);
    CHECK(compiled.spilled_bytes() == 0);
    if (tiling.path == Path::registers) CHECK(compiled.registers() <= 128);
    // With fewer to begin with, the groups that grow would wait for ever.
    if (tiling.path == Path::groups) CHECK(compiled.registers() == 168);
    if (tiling.path != Path::planes) {
      const char* const for_old_nvrtc =
          tiling.path == Path::groups ? "__launch_bounds__(384, 1)" : "__launch_bounds__(256, 2)";
      CHECK(occurrences(compiled.source(), for_old_nvrtc) == 1);
    }
    const std::string sass = sass_of(compiled);
    if (sass.empty()) {
      std::fputs("no nvdisasm\n", stderr);
      continue;
    }
    CHECK(occurrences(sass, " LDL") + occurrences(sass, " STL") == 0);
    if (tiling.path == Path::groups) {
      // Only the last multiply of a step may be one that is waited for.
      CHECK(occurrences(sass, "HGMMA.64x" + std::to_string(tiling.columns) + "x16.F32.BF16") ==
            4 * occurrences(sass, ", gsb0 ;"));
      for (const char* name : {"HGMMA", "UTMALDG", "UTMASTG", "STSM", "USETMAXREG"}) CHECK(occurrences(sass, name) > 0);
    } else if (tiling.path == Path::planes) {
      for (const char* name : {"HMMA.16816.F32.BF16", "LDGSTS.E.BYPASS.128", "LDSM"})
        CHECK(occurrences(sass, name) > 0);
    } else {
      for (const char* name : {"FFMA", "LDG.E.128", "LDS.128", "STG.E.128"}) CHECK(occurrences(sass, name) > 0);
    }
  }
}

TEST_CASE("the matmul kernels use their units, do not spill, and draw no warning from ptxas") {
  SKIP_UNLESS(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const ChildOutcome outcome = run_child("compile each tiling");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(outcome.count("ptxas warns") == 0);
  SKIP_UNLESS(outcome.count("no nvdisasm") == 0, "nvdisasm, to look at the instructions");
}

TEST_CASE("child: serialize" * doctest::skip()) {
  const Kernel kernel{"hasty", [](Array<f32> out, Var<u32> n) {
                        const SharedTile<f16> a(64, 16);
                        Fragment<Role::sum, f32> sum(16, 64);
                        for (auto k : range(n)) {
                          multiply_add_async(a, a.transpose(), sum);
                          print("{}", k);
                        }
                        wait_for_multiplies();
                        out[unit_pos()] = sum[0];
                      }};
  compile(kernel, Target::cuda(90), {.cubes = 1, .units = 128}, Device::open("check").empty<f32>(1), 1);
}

TEST_CASE("the user is told if ptxas serializes multiplies") {
  SKIP_UNLESS(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const ChildOutcome outcome = run_child("serialize");
  INFO(outcome.errors);
  CHECK(outcome.count("ptxas warns") == 1);
  CHECK(outcome.count("serialized") == 1);
}

TEST_CASE("matmul is compiled ahead for the target that is named, and not for the buffers' device") {
  SKIP_UNLESS(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const auto work = [](const Stream& stream) {
    const TensorView<bf16> x = stream.empty<bf16>(64).view({8, 8});
    ops::detail::run_matmul(stream, {}, x, x, stream.empty<bf16>(64).view({8, 8}));
  };
  // The check device would take a path that this target lacks.
  CHECK_NOTHROW(precompile(Target::cuda(75), work));
}

TEST_CASE("a fence covers global memory only where a tile copy may meet an ordinary write there") {
  SKIP_UNLESS(has_nvrtc(), "NVRTC");
  const Kernel kernel{"fenced", [](Tensor<f16> x, Array<f16> y) {
                        y[0] = 1;
                        fence_for_async();
                        store_tile_async(SharedTile<f16>(8, 16), x, {0, 0});
                      }};
  const Buffer<f16> x = Device::open("check").empty<f16>(128), y = Device::open("check").empty<f16>(1);
  const auto full_fences = [&](const Buffer<f16>& written) {
    return occurrences(compile(kernel, Target::cuda(90), {}, x.view({8, 16}), written).source(), "fence.proxy.async;");
  };
  CHECK(full_fences(x) == 1);
  CHECK(full_fences(y) == 0);
}

#if CUBE_DETAIL_HAS_CUDA
TEST_CASE("bit 85 of a tensor map is cleared for small tensors on Blackwell alone") {
  const auto mended = [](int architecture, u64 bytes) {
    CUtensorMap map = {};
    map.opaque[1] = 0x300001;
    detail::cuda::mend_tensor_map(Target::cuda(architecture), bytes, map);
    return map.opaque[1];
  };
  CHECK(mended(100, 131071) == 0x100001);
  CHECK(mended(120, 131072) == 0x300001);
  CHECK(mended(90, 16) == 0x300001);
}
#endif

TEST_CASE("the matmul kernels have no bank conflicts, and write whole sectors") {
  const auto profile = [](const auto&... launch) { return Device::open("check").profile(launch...).total(); };
  for (const Tiling& tiling : ops::detail::tilings) {
    if (tiling.path == Path::columns) continue;
    for (const bool is_turned : {false, true}) {
      INFO(std::string(tiling.name), ", turned: ", is_turned);
      const bool is_f32 = tiling.path == Path::registers;
      const Profile::Counts counts = is_f32 ? with_launch<f32>(tiling, is_turned, is_turned, profile)
                                            : with_launch<bf16>(tiling, is_turned, is_turned, profile);
      CHECK(counts.shared_accesses > 0);
      CHECK(counts.bank_conflicts == 0);
      CHECK(counts.bytes_stored == tiling.rows * tiling.columns * (is_f32 ? 4 : 2));
      CHECK(counts.sectors_stored * 32 == counts.bytes_stored);
    }
  }
}

}  // namespace
