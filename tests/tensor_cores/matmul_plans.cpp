// The plans that matmul's cost model makes. None of this needs a device.
#include <doctest/doctest.h>

#include <cube/devices/cpu/capabilities.hpp>
#include <cube/ops/matmul/plan.hpp>
#include <random>
#include <string>

using namespace cube;
using namespace cube::ops::detail::gemm;

namespace {

/// Of aligned operands with elements of `bytes`, and a `b` that is stored n by k.
Problem on_h100(u64 m, u64 n, u64 k, u32 bytes = 2) {
  return {Target::cuda(90),
          132,
          1,
          m,
          n,
          k,
          bytes,
          bytes,
          {true, 16 / bytes},
          bytes == 2 ? Alignment::tensor_map : Alignment::none};
}

Problem on(Problem problem, const Target& target, u32 multiprocessors) {
  problem.target = target;
  problem.multiprocessors = multiprocessors;
  return problem;
}

Target cpu_with(u32 simd_bytes) { return detail::cpu::target_with(simd_bytes); }

std::string described(const Problem& problem) {
  const Plan plan = plan_for(problem);
  if (!plan.is_split()) return plan.tiling->name;
  return detail::text({plan.tiling->name, ", ", plan.whole_tiles, " whole, ", plan.split_tiles, " in ", plan.splits});
}

TEST_CASE("on an H100, large products take the tile whose last wave is full, or split that wave") {
  CHECK(described(on_h100(4096, 4096, 4096)) == "wgmma 256x256x64 cluster");
  CHECK(described(on_h100(8192, 8192, 8192)) == "wgmma 256x256x64 cluster");
  CHECK(described(on_h100(3072, 3072, 3072)) == "wgmma 256x256x64 cluster, 132 whole, 12 in 5");
  CHECK(described(on_h100(1408, 2304, 4096)) == "wgmma 128x192x64");
  CHECK(described(on_h100(1024, 1024, 1024)) == "wgmma 128x64x64");
  CHECK(described(on_h100(2176, 2048, 4096)) == "wgmma 128x256x64, 132 whole, 4 in 16");
  CHECK(described(on_h100(4096, 4096, 4096, 4)) == "simt 128x128x8");
}

TEST_CASE("on an H100, clusters take only products with several waves, in ping-pong if the epilogue is a large part") {
  CHECK(described(on_h100(8192, 8192, 512)) == "wgmma 256x128x64 ping-pong");
  CHECK(described(on_h100(2048, 2048, 2048)) == "wgmma 128x256x64");
  CHECK(described(on_h100(128, 65536, 4096)) == "wgmma 128x256x64");
}

TEST_CASE("on an H100, small outputs split k until the multiprocessors have work") {
  CHECK(described(on_h100(128, 4096, 4096)) == "wgmma 128x128x64, 0 whole, 32 in 4");
  CHECK(described(on_h100(16, 4096, 14336)) == "mma 16x64x128, 0 whole, 64 in 2");
  CHECK(described(on_h100(256, 256, 65536)) == "wgmma 128x128x64, 0 whole, 4 in 32");
  CHECK(plan_for(on_h100(1, 1, 20'000'000, 4)).splits > 132);
  CHECK(!plan_for(on_h100(128, 128, 128)).is_split());
}

TEST_CASE("on an H100, a few rows are one launch that reads b as it is stored") {
  for (const u32 bytes : {2, 4}) {
    Problem one = on_h100(1, 4096, 4096, bytes), four = on_h100(4, 4096, 4096, bytes);
    CHECK(described(one) == "dot 1x8");
    CHECK(described(four) == "dot 4x16");
    one.b.is_k_major = four.b.is_k_major = false;
    CHECK(described(one) == "axpy 1x32");
    CHECK(described(four) == "axpy 4x32");
  }
}

TEST_CASE("other targets and alignments take the best path that they have") {
  Problem square = on_h100(4096, 4096, 4096);
  CHECK(described(on(square, Target::cuda(80), 108)) == "mma 128x256x64");
  CHECK(plan_for(on(square, Target::cuda(86), 82)).tiling->name == std::string("mma 128x128x32"));
  CHECK(plan_for(on(square, Target::cuda(75), 40)).tiling->path == Path::mma);
  CHECK(plan_for(on(square, Target::cuda(100), 148)).tiling->path == Path::mma);
  square.alignment = Alignment::rows;
  CHECK(plan_for(square).tiling->path == Path::mma);
  square.alignment = Alignment::none;
  CHECK(plan_for(square).tiling->path == Path::simt);
}

TEST_CASE("the 8-bit types and f64 take the largest tile that suits the shape, the type and the target") {
  Problem bytes = on_h100(4096, 4096, 4096, 1);
  CHECK(described(bytes) == "tiles 128x128x128");
  bytes.has_integers = true;
  CHECK(described(bytes) == "tiles 128x256x128");
  CHECK(plan_for(on(bytes, Target::cuda(89), 128)).tiling->name == std::string("tiles 128x128x128"));
  CHECK(described(on(bytes, cpu_with(32), 8)) == "cpu tiles 256x256x128");
  CHECK(plan_for(on_h100(16, 4096, 14336, 1)).tiling->rows == 16);
  CHECK(plan_for(on_h100(4096, 4096, 4096, 8)).tiling->name == std::string("tiles 128x128x16"));
  CHECK(plan_for(on_h100(1, 4096, 4096, 8)).tiling->rows == 8);
  bytes.depth = 1 << 20;
  CHECK(!plan_for(bytes).is_long);
}

TEST_CASE("on cpu, the threads get equal numbers of tiles, and a small product stays on one") {
  for (const u32 threads : {1, 2, 6, 16}) {
    const Plan plan = plan_for(on(on_h100(2048, 2048, 2048, 4), cpu_with(32), threads));
    CHECK(plan.tiling->path == Path::cpu);
    CHECK((plan.whole_tiles + plan.split_items()) % threads == 0);
  }
  CHECK(plan_for(on(on_h100(16, 16, 16, 4), cpu_with(32), 16)).whole_tiles == 1);
  CHECK(described(on(on_h100(1, 3072, 768, 4), cpu_with(32), 8)) == "cpu dot 1");
  CHECK(described(on(on_h100(16, 3072, 768, 4), cpu_with(32), 8)) == "cpu dot 16");
  CHECK(described(on(on_h100(1, 1, 20'000'000, 4), cpu_with(32), 8)) == "cpu dot 1, 0 whole, 1 in 8");
}

TEST_CASE("every plan covers the product with parts that are not empty, and needs little scratch memory") {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto up_to = [&](u32 bits) { return random() % (u64{1} << random() % (bits + 1)); };
  const Target targets[] = {Target::cuda(75), Target::cuda(90), cpu_with(16), cpu_with(32), cpu_with(64)};
  for (int round = 0; round < 2000; ++round) {
    Problem problem = on(on_h100(1 + up_to(16), 1 + up_to(16), up_to(32), 1 << round % 4), targets[round % 5],
                         static_cast<u32>(1 + up_to(8)));
    problem.b.is_k_major = round % 3 == 0;
    INFO("round ", round);
    const Plan plan = plan_for(problem);
    REQUIRE(problem.allows(*plan.tiling));
    REQUIRE((plan.tile_rows <= plan.tiling->rows && plan.tile_columns <= plan.tiling->columns));
    REQUIRE(plan.whole_tiles + plan.split_tiles ==
            detail::divide_up(problem.rows, plan.tile_rows) * detail::divide_up(problem.columns, plan.tile_columns));
    REQUIRE(plan.splits * plan.split_depth >= problem.depth);
    if (plan.is_split()) REQUIRE((plan.splits - 1) * plan.split_depth < problem.depth);
    REQUIRE(plan.partial_sums() * problem.sum_bytes() <= problem.multiprocessors * max_partial_bytes);
  }
}

TEST_CASE("the plans for a named target include that of each GPU") {
  const Problem problem = on_h100(2176, 2048, 4096);
  const std::vector<Plan> possible = possible_plans(problem);
  for (const u32 multiprocessors : {3, 78, 114, 132}) {
    const Plan plan = plan_for(on(problem, problem.target, multiprocessors));
    CHECK(std::count_if(possible.begin(), possible.end(), [&](const Plan& each) { return each.has_kernel_of(plan); }) ==
          1);
  }
}

}  // namespace
