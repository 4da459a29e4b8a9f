// What ptxas makes of the matmul kernels, and what they do to memory. Neither needs a GPU.
#include <cstdio>
#include <cube/devices/cuda/tensor_map.hpp>
#include <cube/ops.hpp>
#include <optional>

#include "support/child.hpp"
#include "support/kernels.hpp"
#include "support/sass.hpp"

using namespace cube;
using namespace testing;

namespace {

namespace gemm = ops::detail::gemm;
using gemm::MatmulPass;
using gemm::Path;
using gemm::Tiling;

struct Variant {
  bool is_a_turned, is_b_turned;
  bool is_split_and_long = false;
  MatmulPass pass = MatmulPass::multiply;
};

/// On sm_90a the path `mma` would become wgmma, and it is chiefly for the GPUs that lack that.
Device checker_for(const Tiling& tiling) { return Device::open(tiling.path == Path::mma ? "check:sm_80" : "check"); }

/// Gives `use` the launch for one tile and a step or two, of aligned matrices, with a bias and GELU.
template <class T, class Use>
void with_launch(const Tiling& tiling, Variant variant, const Use& use) {
  const auto gelu = [](const auto& sum, const auto& bias) {
    const auto x = sum + bias;
    return 0.5 * x * (1 + erf(x * 0.70710678));
  };
  const u32 splits = variant.is_split_and_long ? 2 : 1, depth = splits * tiling.depth, width = 16 / sizeof(T);
  const gemm::MatmulCall<T, T, T, T> call{
      {Target::cuda(90), 1, 1, tiling.rows, tiling.columns, depth, sizeof(T), sizeof(T), {variant.is_b_turned, width}},
      {!variant.is_a_turned, width},
      DeviceFunction<T(f32, T)>::stateless(gelu, Bounds::unchecked),
      {{{false, true}}, 4, true}};
  gemm::Plan plan(call.problem, tiling, tiling.rows, tiling.columns, splits);
  plan.is_long = variant.is_split_and_long;
  const auto matrix = [&](u32 rows, u32 columns, bool is_turned = false) {
    return checker_for(tiling)
        .zeros<T>(rows * columns)
        .view({1, 1, is_turned ? columns : rows, is_turned ? rows : columns});
  };
  const auto use_wanted = [&](const auto& kernel, const Launch& launch, MatmulPass pass, const auto&... arguments) {
    if (pass == variant.pass) use(kernel, launch, pass, arguments...);
  };
  call.for_each_pass(plan, use_wanted, checker_for(tiling).zeros<f32>(plan.partial_sums()),
                     matrix(tiling.rows, depth, variant.is_a_turned),
                     matrix(depth, tiling.columns, variant.is_b_turned), matrix(tiling.rows, tiling.columns),
                     matrix(1, tiling.columns));
}

/// In the type that the path is chiefly for.
template <class Use>
void with_usual_launch(const Tiling& tiling, Variant variant, const Use& use) {
  if (tiling.is_gemv()) variant.is_a_turned = false, variant.is_b_turned = tiling.path == Path::dot;
  tiling.path == Path::simt ? with_launch<f32>(tiling, variant, use) : with_launch<bf16>(tiling, variant, use);
}

Compiled compile_matmul(const Tiling& tiling, Variant variant) {
  std::optional<Compiled> compiled;
  with_usual_launch(tiling, variant, [&](const auto& kernel, const auto&... launch) {
    compiled = compile(kernel, Target::cuda(tiling.path == Path::mma ? 80 : 90), launch...);
  });
  return compiled.value();
}

/// The 16-byte loads that are issued before the first multiply-add needs one.
std::size_t loads_in_flight(const std::string& sass) {
  return occurrences(sass.substr(0, sass.find("FFMA", sass.find("LDG.E.128"))), "LDG.E.128");
}

/// From the label before the first multiply to the branch after it. For `wgmma`, which peels a step, it is the last.
std::string inner_loop_of(const std::string& sass) {
  const std::size_t multiply = std::min({sass.rfind(" HGMMA"), sass.find(" HMMA"), sass.find(" FFMA")});
  REQUIRE(multiply != std::string::npos);
  const std::size_t label = sass.rfind("\n.L_", multiply);
  return sass.substr(label, sass.find(" BRA", multiply) - label);
}

void check_machine_code(const Tiling& tiling, Variant variant) {
  INFO(std::string(tiling.name), ", split and long: ", variant.is_split_and_long);
  const Compiled compiled = compile_matmul(tiling, variant);
  if (!variant.is_split_and_long) CHECK(compiled.spilled_bytes() == 0);
  // The cost model counts on that many cubes to a multiprocessor.
  CHECK(compiled.registers() * tiling.units * tiling.resident <= 65536);
  // With fewer to begin with, the groups that grow would wait for ever.
  if (tiling.path == Path::wgmma) CHECK(compiled.registers() == 168);
  if (tiling.path == Path::wgmma || tiling.path == Path::simt) {
    const char* const for_old_nvrtc =
        tiling.path == Path::wgmma ? "__launch_bounds__(384, 1)" : "__launch_bounds__(256, 2)";
    CHECK(occurrences(compiled.source(), for_old_nvrtc) == 1);
  }
  const std::string sass = disassemble(compiled.cubin());
  if (sass.empty()) {
    std::fputs("no nvdisasm\n", stderr);
    return;
  }
  // The totals of a long sum may be in local memory, but the inner loop at most reads a bound from there.
  const std::string hot = variant.is_split_and_long ? inner_loop_of(sass) : sass;
  CHECK(occurrences(hot, " STL") == 0);
  CHECK(occurrences(hot, " LDL") <= (variant.is_split_and_long ? 1 : 0));
  if (tiling.path == Path::wgmma) {
    // Only the last multiply of a step may be one that is waited for.
    CHECK(occurrences(sass, "HGMMA.64x" + std::to_string(tiling.columns) + "x16.F32.BF16") ==
          4 * occurrences(sass, ", gsb0 ;"));
    for (const char* name : {"HGMMA", "UTMALDG", "UTMASTG", "STSM", "USETMAXREG", "UTMACCTL.PF"})
      CHECK(occurrences(sass, name) > 0);
    CHECK((occurrences(sass, ".MULTICAST") > 0) == (tiling.cluster > 1));
    CHECK(occurrences(sass, "MEMBAR.ALL.GPU") == 0);
    // The first step overwrites the accumulators, and the loop has no division and little besides its descriptors.
    CHECK((occurrences(sass, ", RZ, !UPT") > 0) == !variant.is_split_and_long);
    const std::string loop = inner_loop_of(sass);
    CHECK(occurrences(loop, "MUFU") == 0);
    CHECK(occurrences(loop, " ;") <= 16 * occurrences(loop, " HGMMA"));
  } else if (tiling.path == Path::mma) {
    for (const char* name : {"HMMA.16816.F32.BF16", "LDGSTS.E.BYPASS.128", "LDSM"}) CHECK(occurrences(sass, name) > 0);
    // Besides its products and the loads of their fragments, a step has little to do.
    const std::string loop = inner_loop_of(sass);
    const std::size_t others = occurrences(loop, " ;") - occurrences(loop, " HMMA") - occurrences(loop, " LDSM");
    CHECK(others <= (variant.is_split_and_long ? 220 : 120));
  } else if (tiling.path == Path::simt) {
    for (const char* name : {"FFMA", "LDG.E.128", "LDS.128", "STG.E.128"}) CHECK(occurrences(sass, name) > 0);
  } else {
    CHECK(loads_in_flight(sass) >= tiling.stages);
  }
}

/// The main loop of one kernel over tiles, for aligned operands that are stored with k last.
template <class T>
std::string tile_loop_of(const Tiling& tiling, int architecture, const char* multiply) {
  INFO(std::string(tiling.name), " on sm_", architecture);
  std::string sass;
  const auto keep_sass = [&](const auto& kernel, const auto&... launch) {
    const Compiled compiled = compile(kernel, Target::cuda(architecture), launch...);
    CHECK(compiled.spilled_bytes() == 0);
    sass = disassemble(compiled.cubin());
  };
  const auto choose = [&](const DeviceOrStream& on, const auto& call, const auto&... views) {
    call.for_each_pass(gemm::Plan(call.problem, tiling, tiling.rows, tiling.columns), keep_sass,
                       on.device().empty<tiles::sum_t<T>>(0), views...);
  };
  const Device check = Device::open("check");
  const TensorView<T> x = check.empty<T>(64 * 64).view({64, 64});
  ops::detail::run_matmul(check, choose, x, x.transpose(), check.empty<f32>(64 * 64));
  if (sass.empty()) return sass;
  CHECK((occurrences(sass, "UTMALDG") > 0) == (architecture == 90));
  const std::size_t first = sass.find(multiply);
  REQUIRE(first != std::string::npos);
  const std::size_t label = sass.rfind("\n.L_", first);
  return sass.substr(label, sass.find(" BRA", first) - label);
}

void check_tile_kernels() {
  const std::string integers = tile_loop_of<i8>(gemm::byte_tilings[0], 90, " IGMMA.64x256x32");
  if (integers.empty()) return;
  CHECK(occurrences(integers, " IGMMA") == 4 * occurrences(integers, ", gsb0 ;"));
  // Each step starts from zero, and is added to all 64 accumulators in f32.
  const std::string floats = tile_loop_of<e4m3>(gemm::byte_tilings[1], 90, " QGMMA.64x128x32");
  CHECK(occurrences(floats, " QGMMA") == 4);
  CHECK(occurrences(floats, ", RZ, !UPT") == 1);
  CHECK(occurrences(floats, " FADD") == 64);
  const std::string doubles = tile_loop_of<f64>(gemm::f64_tilings[0], 80, " DFMA");
  CHECK(4 * occurrences(doubles, " ;") <= 5 * occurrences(doubles, " DFMA"));
  const Tiling& widest = *std::ranges::find(gemm::tilings, Path::mma, &Tiling::path);
  const std::string on_t4 = tile_loop_of<f16>(widest, 75, " HMMA.1688.F32");
  CHECK(occurrences(on_t4, " ;") <= 2 * occurrences(on_t4, " HMMA"));
}

TEST_CASE("child: compile each tiling" * doctest::skip()) {
  for (const Tiling& tiling : gemm::tilings) {
    if (tiling.is_for_cpu()) continue;
    const bool is_turned = tiling.columns == 128 && tiling.path != Path::simt;
    check_machine_code(tiling, {is_turned, !is_turned && tiling.path != Path::simt});
    // The first of a path has the fewest registers to spare.
    if (&tiling == gemm::tilings || (&tiling)[-1].path != tiling.path) check_machine_code(tiling, {false, false, true});
  }
  check_tile_kernels();
  const Compiled adding = compile_matmul(gemm::tilings[0], {false, false, true, MatmulPass::add_partial_sums});
  CHECK(adding.spilled_bytes() == 0);
  if (const std::string sass = disassemble(adding.cubin()); !sass.empty()) CHECK(occurrences(sass, "LDG.E.128") >= 4);
}

TEST_CASE("the matmul kernels use their units, do not spill, and draw no warning from ptxas") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const ChildOutcome outcome = run_child("compile each tiling");
  INFO(outcome.errors);
  CHECK(outcome.status == 0);
  CHECK(outcome.count("ptxas warns") == 0);
  SKIP_UNLESS_INSTALLED(outcome.count("no nvdisasm") == 0, "nvdisasm, to look at the instructions");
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
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const ChildOutcome outcome = run_child("serialize");
  INFO(outcome.errors);
  CHECK(outcome.count("ptxas warns") == 1);
  CHECK(outcome.count("serialized") == 1);
}

TEST_CASE("one multiply stays in flight in the usual loops, however the accumulators begin") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  enum class Variant : u8 { zeros, loaded, open_ended };
  const Kernel kernel{"usual", [](Comptime<Variant> variant, Tensor<const bf16> x, Tensor<f32> out) {
                        const SharedTile<bf16> tile(64, 64, 2);
                        const Barriers full(2, 1);
                        Fragment<Role::sum, f32> sum(16, 64);
                        if (*variant == Variant::loaded) sum.load(out, {16 * plane_pos(), 0});
                        const auto step = [&](const Var<usize>& k) {
                          if_(unit_pos() == 0, [&] {
                            load_tile_async(tile.stage(k % 2), x, {0, 64 * k}, full[k % 2]);
                            full[k % 2].arrive();
                          });
                          full[k % 2].wait(k / 2);
                          multiply_add_async(tile.stage(k % 2), tile.stage(k % 2).transpose(), sum);
                          wait_for_multiplies(1);
                          sync_cube();
                        };
                        if (*variant == Variant::open_ended) {
                          Var<usize> k;
                          while_([&] { return k < x.shape(1) / 64; }, [&] { step(k), ++k; });
                        } else {
                          for (auto k : range(x.shape(1) / 64)) step(k);
                        }
                        wait_for_multiplies();
                        sum.store(out, {16 * plane_pos(), 0});
                      }};
  const Device check = Device::open("check");
  for (const Variant variant : {Variant::zeros, Variant::loaded, Variant::open_ended}) {
    const Compiled compiled = compile(kernel, Target::cuda(90), {.cubes = 1, .units = 128}, variant,
                                      check.empty<bf16>(4096).view({64, 64}), check.empty<f32>(4096).view({64, 64}));
    CHECK((occurrences(compiled.source(), "group.is_whole()") > 0) == (variant == Variant::open_ended));
    const std::string sass = disassemble(compiled.cubin());
    SKIP_UNLESS_INSTALLED(!sass.empty(), "nvdisasm, to look at the instructions");
    CHECK(occurrences(sass, " HGMMA") > 0);
    CHECK(occurrences(sass, " HGMMA") == 4 * occurrences(sass, ", gsb0 ;"));
  }
}

TEST_CASE("a tile load names the cube's own memory, through a map that is aligned as in cuda.h") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"load", [](Tensor<const f16> x) {
                        const Barriers landed(1, 1);
                        load_tile_async(SharedTile<f16>(8, 16), x, {0, 0}, landed[0]);
                        landed[0].arrive();
                        landed[0].wait(0);
                      }};
  const TensorView<f16> x = Device::open("check").empty<f16>(128).view({8, 16});
  const std::string ptx = compile(kernel, Target::cuda(90), one_unit, x).ptx();
  CHECK(occurrences(ptx, ".param .align 128") == 1);
  SKIP_UNLESS_AVAILABLE(std::stod(ptx.substr(ptx.find(".version ") + 9)) >= 8.6, "NVRTC 12.8");
  CHECK(occurrences(ptx, "tensor.2d.shared::cta.global") == 1);
  const std::string cubin = compile(kernel, Target::cuda(120), one_unit, x).cubin();
  CHECK(cubin.find("__cuda_syscall") == std::string::npos);
}

TEST_CASE("a wait acquires from the cluster only where another cube releases to it") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Kernel kernel{"signal", [](Comptime<Order> order) {
                        const Barriers ready(1, 1);
                        ready[0].arrive_in(1 - cube_pos_cluster(), *order);
                        ready[0].wait(0);
                      }};
  const Launch pair{.cubes = 2, .units = 1, .cluster = 2};
  const std::string releasing = compile(kernel, Target::cuda(90), pair, Order::release).ptx();
  CHECK(occurrences(releasing, ".reqnctapercluster 2, 1, 1") == 1);
  CHECK(occurrences(releasing, "arrive.release.cluster") == 1);
  CHECK(occurrences(releasing, "parity.acquire.cluster") > 0);
  CHECK(occurrences(compile(kernel, Target::cuda(90), pair, Order::relaxed).ptx(), "acquire.cluster") == 0);
}

TEST_CASE("a split of registers is held against what ptxas allots") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const auto split = [](int groups, u32 low, u32 high, bool is_by_data = false) {
    const Kernel kernel{"split", [=](Array<const u32> x) {
                          const auto plane = is_by_data ? Var<u32>(x[0]) : Var<u32>(plane_broadcast(plane_pos(), 0));
                          if_(plane < 4, [&] { shrink_registers(low); }).else_([&] { grow_registers(high); });
                        }};
    return compile(kernel, Target::cuda(90), {.cubes = 1, .units = 128 * groups}, Device::open("check").empty<u32>(1))
        .registers();
  };
  CHECK(split(3, 24, 240) == 168);
  CHECK(split(2, 40, 232) == 232);
  CHECK(split(3, 40, 240, true) == 168);
  check_error<CompileError>([&] { split(3, 40, 240); }, {"machine_code.cpp", "grow_registers(240)", "520", "504"});
  check_error<CompileError>([&] { split(3, 176, 184); }, {"shrink_registers(176)", "has 168"});
}

TEST_CASE("matmul is compiled ahead for the target that is named, and not for the buffers' device") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const ScopedVariable cache("CUBE_CACHE", "off");
  const auto work = [](const Stream& stream) {
    const TensorView<bf16> x = stream.empty<bf16>(64).view({8, 8});
    ops::detail::run_matmul(stream, gemm::ByCostModel(), x, x, stream.empty<bf16>(64).view({8, 8}));
  };
  // The check device would take a path that this target lacks.
  CHECK_NOTHROW(precompile(Target::cuda(75), work));
}

TEST_CASE("a fence covers global memory only where a tile copy may meet an ordinary write there") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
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
TEST_CASE("bit 85 of a tensor map is cleared for small tensors on Blackwell, under the drivers that set it wrongly") {
  const auto mended = [](int architecture, u64 bytes, int driver = 13000) {
    CUtensorMap map = {};
    map.opaque[1] = 0x300001;
    detail::cuda::apply_blackwell_workaround(Target::cuda(architecture), driver, bytes, map);
    return map.opaque[1];
  };
  CHECK(mended(100, 131071) == 0x100001);
  CHECK(mended(120, 131072) == 0x300001);
  CHECK(mended(90, 16) == 0x300001);
  CHECK(mended(120, 16, 13020) == 0x100001);
  CHECK(mended(120, 16, 14000) == 0x300001);
}
#endif

TEST_CASE("the matmul kernels have no bank conflicts, and move whole sectors") {
  for (const Tiling& tiling : gemm::tilings) {
    if (tiling.is_for_cpu()) continue;
    for (const bool is_turned : {false, true}) {
      INFO(std::string(tiling.name), ", turned: ", is_turned);
      Profile::Counts counts;
      with_usual_launch(tiling, {is_turned, is_turned},
                        [&](const auto&... launch) { counts = checker_for(tiling).profile(launch...).total(); });
      CHECK((counts.shared_accesses > 0) == (tiling.path != Path::dot));
      CHECK(counts.bank_conflicts == 0);
      CHECK(counts.bytes_stored == tiling.rows * tiling.columns * (tiling.path == Path::simt ? 4 : 2));
      // Those for a few rows write next to nothing.
      if (!tiling.is_gemv()) CHECK(counts.sectors_stored * 32 == counts.bytes_stored);
    }
  }
}

}  // namespace
