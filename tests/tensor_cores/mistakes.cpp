// What tracing refuses, and what the check device finds, in kernels for the tensor cores.
#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

using Body = void (*)(Tensor<f16>);
using Tile = SharedTile<f16>;
using Sums = Fragment<Role::sum, f32>;

void run(Body body, int units = 128, const char* name = "check") {
  const Device device = Device::open(name);
  device.launch(Kernel{"suspect", body}, one_cube(units), device.zeros<f16>(64 * 64).view({64, 64}));
  device.sync();
}

template <class Error>
void expect(Body body, std::initializer_list<std::string> mentions, int units = 128, const char* name = "check",
            SourceLocation at = SourceLocation::here()) {
  check_error<Error>([&] { run(body, units, name); }, mentions, at);
}

/// A tile that a group may multiply.
Tile ready_tile() {
  Tile tile(64, 16);
  for_each_element(64, 16, [&](auto i, auto j) { tile(i, j) = 1; });
  fence_for_async();
  sync_cube();
  return tile;
}

void load(const Tile& tile, const Tensor<f16>& x, const Barrier& barrier) {
  if_(unit_pos() == 0, [&] {
    load_tile_async(tile, x, {0, 0}, barrier);
    barrier.arrive();
  });
}

TEST_CASE("targets say what they have") {
  const auto has = [](int architecture) {
    const Target target = Target::cuda(architecture);
    return std::vector<int>{target.has_mma<f16>(),   target.has_mma<bf16>(),   target.has_mma<e4m3>(),
                            target.has_async_copy(), target.has_tensor_copy(), target.has_group_mma()};
  };
  CHECK(has(75) == std::vector{1, 0, 0, 0, 0, 0});
  CHECK(has(80) == std::vector{1, 1, 0, 1, 0, 0});
  CHECK(has(89) == std::vector{1, 1, 1, 1, 0, 0});
  CHECK(has(90) == std::vector{1, 1, 1, 1, 1, 1});
  CHECK(has(100) == std::vector{1, 1, 1, 1, 1, 0});
}

TEST_CASE("what the target lacks is Unsupported, with the architecture that has it") {
  const auto on = [](const char* name, const char* needed, Body body) {
    expect<Unsupported>(body, {"\"suspect\"", "mistakes.cpp", std::string("needs ") + needed, "target()."}, 128, name);
  };
  on("check:sm_80", "sm_89", [](Tensor<f16>) {
    Sums sum(16, 8);
    multiply_add(Fragment<Role::a, e4m3>(16, 32), Fragment<Role::b, e4m3>(32, 8), sum);
  });
  on("check:sm_80", "sm_90a", [](Tensor<f16>) {
    Sums sum(16, 16);
    multiply_add_async(Tile(64, 16), Tile(16, 16), sum);
  });
  on("check:sm_80", "sm_90a", [](Tensor<f16>) { wait_for_multiplies(); });
  on("check:sm_80", "sm_90a", [](Tensor<f16>) { grow_registers(248); });
  on("check:sm_80", "sm_90", [](Tensor<f16> x) { store_tile_async(Tile(8, 16), x, {0, 0}); });
  on("check:sm_80", "sm_90", [](Tensor<f16>) { fence_for_async(); });
  on("check:sm_75", "sm_80", [](Tensor<f16> x) { copy_async(Tile(8, 16), x, {0, 0}); });
  on("check:sm_75", "sm_80", [](Tensor<f16>) { Barriers(1, 1); });
  for (const char* name : {"check:plane_8", "check:plane_32", "check:plane_64"}) {
    on(name, "sm_75", [](Tensor<f16>) { Sums(16, 8); });
    on(name, "sm_75", [](Tensor<f16>) { NamedBarrier(0, 64).sync(); });
    on(name, "sm_80", [](Tensor<f16>) { commit_copies(); });
    on(name, "sm_90", [](Tensor<f16>) { wait_for_stores(); });
    on(name, "sm_90a", [](Tensor<f16>) { shrink_registers(24); });
  }
}

TEST_CASE("shapes that the hardware cannot take are refused, with the numbers") {
  expect<TraceError>([](Tensor<f16>) { Tile(12, 16); }, {"mistakes.cpp", "rows", "multiple of 8", "not 12"});
  expect<TraceError>([](Tensor<f16>) { Tile(8, -16); }, {"columns", "multiple of 16", "not -16"});
  expect<TraceError>([](Tensor<f16>) { Sums(8, 8); }, {"multiple of 16", "not 8"});
  expect<TraceError>([](Tensor<f16>) { Sums(16, 8).row(4); }, {"from 0 to 3", "not 4"});
  expect<TraceError>([](Tensor<f16>) { Tile(8, 16, 2)(0, 0) = 1; }, {"2 stages", ".stage(s)"});
  expect<TraceError>([](Tensor<f16>) { Tile(8, 16, 2).stage(2); }, {"no stage 2"});
  expect<TraceError>([](Tensor<f16>) { Tile(16, 192).part({16, 96}, 0, 0); }, {"16 by 192", "16 by 96", "128 bytes"});
  expect<TraceError>([](Tensor<f16>) { Fragment<Role::a, f16>(16, 16).load(Tile(16, 32)); }, {"16 by 16", "16 by 32"});
  expect<TraceError>(
      [](Tensor<f16>) {
        Sums sum(16, 8);
        multiply_add(Fragment<Role::a, f16>(16, 32), Fragment<Role::b, f16>(16, 8), sum);
      },
      {"16 by 32", "16 by 8"});
  const Body wide = [](Tensor<f16>) {
    Sums sum(16, 272);
    multiply_add_async(Tile(64, 16), Tile(16, 272), sum);
  };
  expect<TraceError>(wide, {"64 by 272", "up to 256"});
  expect<TraceError>(wide, {"groups of 128", "has 96"}, 96);
  expect<TraceError>(
      [](Tensor<f16>) {
        Sums sum(16, 8);
        multiply_add_async(SharedTile<f32>(64, 8), SharedTile<f32>(8, 8), sum);
      },
      {"only 16-bit", "b.transpose()"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(Tile(8, 16), x, {0}); }, {"rank 2", "1 coordinates"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(Tile(8, 16), x, {0, 4}); }, {"multiple of 8", "4 past"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(Tile(8, 16), x.view({8, 16}), {0, 0}); }, {"parameter"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(Tile(16, 16).transpose(), x, {0, 0}); }, {"as they are stored"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(SharedMemory<f16>(1)[0], x[0]); }, {"4, 8 or 16", "has 2"});
  expect<TraceError>([](Tensor<f16> x) { copy_async(x[0], SharedMemory<f16>(1)[0]); }, {"from shared to global"});
  expect<TraceError>([](Tensor<f16>) { if_(unit_pos() == 0, [] { Barriers(1, 1); }); }, {"outside all branches"});
  expect<TraceError>([](Tensor<f16>) { NamedBarrier(0, 48); }, {"multiple of 32", "not 48"});
  expect<TraceError>([](Tensor<f16>) { shrink_registers(20); }, {"from 24 to 256"});
  expect<LaunchError>([](Tensor<f16>) { Tile(128, 128, 8).stage(0)(0, unit_pos()) = 1; }, {"262144"});
}

TEST_CASE("data of a copy that was not waited for is found") {
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile(8, 16);
        copy_async(tile, x, {0, 0});
        commit_copies();
        wait_for_copies(1);
        sync_cube();
        x(32, 0) = tile(0, 0);
      },
      {"copy was not waited for", "mistakes.cpp", "SharedTile", "wait_for_copies"}, 1);
  // A unit's wait tells it nothing of the others' copies.
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile(32, 16);
        copy_async(tile, x, {0, 0});
        commit_copies();
        wait_for_copies();
        if_(unit_pos() == 63, [&] { x(32, 0) = tile(0, 0); });
      },
      {"data race", "only the units that waited"}, 64);
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile(8, 16);
        const Barriers landed(1, 1);
        load(tile, x, landed[0]);
        sync_cube();
        if_(unit_pos() == 0, [&] { x(32, 0) = tile(0, 0); });
        landed[0].wait(0);
      },
      {"copy was not waited for", "wait for that phase"});
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile = ready_tile();
        store_tile_async(tile, x, {0, 0});
        tile(0, 0) = 2;
        wait_for_stores();
      },
      {"copy was not waited for", "is written", "wait_for_stores"}, 1);
  expect<CheckError>([](Tensor<f16> x) { store_tile_async(ready_tile(), x, {0, 0}); }, {"before the end"}, 1);
}

TEST_CASE("data of a multiply that was not waited for is found") {
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile = ready_tile();
        Sums sum(16, 64);
        multiply_add_async(tile, tile.transpose(), sum);
        wait_for_multiplies(1);
        x[unit_pos()] = cast<f16>(sum[0]);
        wait_for_multiplies();
      },
      {"multiply was not waited for", "Fragment", "wait_for_multiplies"});
  // The stage is handed back while it is still being read.
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile = ready_tile();
        const Barriers landed(1, 1);
        Sums sum(16, 64);
        multiply_add_async(tile, tile.transpose(), sum);
        sync_cube();
        load(tile, x, landed[0]);
        landed[0].wait(0);
        wait_for_multiplies();
      },
      {"multiply was not waited for", "SharedTile", "is written"});
}

TEST_CASE("a fragment that a multiply still reads cannot be written") {
  expect<CheckError>(
      [](Tensor<f16>) {
        const Tile tile = ready_tile();
        Sums sum(16, 64);
        for (auto k : range(2)) {
          Fragment<Role::a, f16> a(16, 16);
          a[7] = cast<f16>(k);
          multiply_add_async(a, tile.transpose(), sum);
          wait_for_multiplies(1);
        }
        wait_for_multiplies();
      },
      {"multiply was not waited for", "is written"});
}

enum class Fence : u8 { none, before_barrier, after_barrier, by_loader };

/// Another plane reads or writes a tile, and then lets unit 0 load it anew.
template <bool writes, Fence fence>
void reload(Tensor<f16> x) {
  const Tile tile = ready_tile();
  const Barriers barriers(2, 1);
  if_(unit_pos() == 32, [&] {
    writes ? static_cast<void>(tile(0, 0) = 2) : static_cast<void>(x(0, 63) = tile(0, 0));
    if (fence == Fence::before_barrier) fence_for_async();
    barriers[0].arrive();
    if (fence == Fence::after_barrier) fence_for_async();
  });
  barriers[0].wait(0);
  if (fence == Fence::by_loader) fence_for_async();
  load(tile, x, barriers[1]);
  barriers[1].wait(0);
}

TEST_CASE("a tile load needs a fence after ordinary reads and writes, on the way from them to it") {
  expect<CheckError>(reload<false, Fence::none>, {"may overtake the read", "unit 32", "fence_for_async()"});
  expect<CheckError>(reload<true, Fence::after_barrier>, {"may overtake the write"});
  CHECK_NOTHROW(run(reload<false, Fence::before_barrier>));
  CHECK_NOTHROW(run(reload<true, Fence::by_loader>));
}

TEST_CASE("a phase that could end too early is found, although it does not in the order that runs") {
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Barriers landed(1, 1);
        if_(unit_pos() == 0, [&] { load_tile_async(Tile(8, 16), x, {0, 0}, landed[0]); });
        if_(unit_pos() == 32, [&] { landed[0].arrive(), landed[0].wait(0); });
      },
      {"may end before this load begins"});
  expect<CheckError>(
      [](Tensor<f16>) {
        const Barriers full(1, 1);
        if_(unit_pos() == 0, [&] { full[0].arrive(); });
        if_(unit_pos() == 32, [&] { full[0].wait(0); });
        if_(unit_pos() == 64, [&] { full[0].wait(0), full[0].arrive(); });
      },
      {"the next phase may end before this wait"});
}

TEST_CASE("a group must meet between two changes of its registers") {
  expect<CheckError>([](Tensor<f16>) { shrink_registers(64), shrink_registers(40); }, {"must meet between"});
  CHECK_NOTHROW(run([](Tensor<f16>) { shrink_registers(64), NamedBarrier(0, 128).sync(), grow_registers(72); }));
}

TEST_CASE("a missing fence, an unwritten tile, and divergent planes or groups are found") {
  expect<CheckError>(
      [](Tensor<f16> x) {
        const Tile tile(8, 16);
        tile(unit_pos() / 16, unit_pos() % 16) = 1;
        sync_cube();
        if_(unit_pos() == 0, [&] { store_tile_async(tile, x, {0, 0}), wait_for_stores(); });
      },
      {"may not see", "fence_for_async()"});
  expect<CheckError>([](Tensor<f16>) { Fragment<Role::a, f16>(16, 16).load(Tile(16, 16)); }, {"uninitialized"});
  expect<CheckError>(
      [](Tensor<f16>) {
        Sums sum(16, 8);
        exit_if(unit_pos() == 5);
        multiply_add(Fragment<Role::a, f16>(16, 16), Fragment<Role::b, f16>(16, 8), sum);
      },
      {"all 32 units"}, 8);
  expect<CheckError>(
      [](Tensor<f16>) {
        const Tile tile = ready_tile();
        Sums sum(16, 64);
        if_(plane_pos() != 2, [&] { multiply_add_async(tile, tile.transpose(), sum); });
        wait_for_multiplies();
      },
      {"the four planes of a group"});
}

TEST_CASE("a wait that cannot end is a finding, and not a hang") {
  expect<CheckError>(
      [](Tensor<f16>) {
        const Barriers both(1, 129);
        both[0].arrive();
        both[0].wait(0);
      },
      {"deadlock", "mistakes.cpp", "arrivals"});
  expect<CheckError>([](Tensor<f16>) { if_(plane_pos() == 0, [] { NamedBarrier(0, 64).sync(); }); }, {"deadlock"});
  expect<CheckError>([](Tensor<f16>) { grow_registers(232); }, {"deadlock", "registers"}, 384);
}

}  // namespace
