// Clusters: distributed shared memory, arrivals in other cubes and multicast, and the mistakes that check finds in
// them.
#include <cube/interop.hpp>

#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The largest cluster up to this size that the device has. Without clusters, the same kernels run on single cubes.
u32 cluster_of(u32 wanted) { return std::min(wanted, device().target().max_cluster_dim()); }

TEST_CASE("cubes know their place in a cluster, and read and write each other's shared memory") {
  const u32 cubes = cluster_of(3), units = 40;
  const Kernel kernel{"rotate", [](Tensor<u32> out) {
                        const SharedMemory<u32> own(cube_dim()), inbox(cube_dim() + 4);
                        own[unit_pos()] = cast<u32>(absolute_pos());
                        sync_cluster();
                        const auto next = (cube_pos_cluster() + 1) % cluster_dim();
                        // The units of a plane go to different cubes.
                        out(absolute_pos(), 0) = in_cube(own, unit_pos() % cluster_dim())[unit_pos()];
                        if_(unit_pos() < cube_dim() / 4, [&] {
                          using Quad = Vector<u32, 4>;
                          reinterpret<Quad>(in_cube(inbox.slice(4, inbox.size()), next))[unit_pos()] =
                              reinterpret<Quad>(own)[unit_pos()];
                        });
                        sync_cluster();
                        out(absolute_pos(), 1) = inbox[4 + unit_pos()];
                        out(absolute_pos(), 2) =
                            cast<u32>(100 * cluster_count() + 10 * cluster_pos()) + cube_pos_cluster();
                      }};
  std::vector<u32> expected;
  for (u32 i = 0; i < 4 * cubes * units; ++i) {
    const u32 unit = i % units, rank = i / units % cubes, cluster = i / units / cubes, first = cluster * cubes * units;
    expected.insert(expected.end(), {first + unit % cubes * units + unit,
                                     first + (rank + cubes - 1) % cubes * units + unit, 400 + 10 * cluster + rank});
  }
  const Buffer<u32> out = device().empty<u32>(expected.size());
  const Launch launch{.cubes = {2 * cubes, 2}, .units = units, .cluster = cubes};
  const Stream stream = device().new_stream();
  const Graph graph = device().capture([&](const Stream& recording) {
    recording.launch(kernel, launch, out.view({expected.size() / 3, 3}));
  });
  stream.replay(graph);
  CHECK(out.download() == expected);
}

TEST_CASE("atomics add up a histogram that is spread over a cluster") {
  const u32 cubes = cluster_of(8);
  const auto histogram = [](Array<f32> out) {
    const SharedMemory<f32> bins(2);
    if_(unit_pos() < 2, [&] { bins[unit_pos()] = 0; });
    sync_cluster();
    atomic_add(in_cube(bins, unit_pos() / 2 % cluster_dim())[unit_pos() % 2], cast<f32>(1 + unit_pos() % 2));
    if_(unit_pos() == 0, [&] { atomic_add(bins[0], 0.5); });
    sync_cluster();
    if_(unit_pos() < 2, [&] { out[2 * cube_pos() + unit_pos()] = bins[unit_pos()]; });
  };
  std::vector<f32> expected;
  for (u32 i = 0; i < cubes; ++i) expected.insert(expected.end(), {32.5, 64});
  CHECK(run_on(std::vector<f32>(expected.size()), histogram, {}, {.cubes = cubes, .units = 64, .cluster = cubes}) ==
        expected);
}

TEST_CASE("an arrival in another cube publishes writes, and keeps that cube from exiting") {
  SKIP_UNLESS(device().target().has_async_copy(), "mbarriers");
  const u32 cubes = cluster_of(2);
  const auto exchange = [](Array<u32> out) {
    const SharedMemory<u32> inbox(32);
    const Barriers delivered(1, 32);
    const auto other = cluster_dim() - 1 - cube_pos_cluster();
    in_cube(inbox, other)[31 - unit_pos()] = cast<u32>(absolute_pos());
    delivered[0].arrive_in(other);
    delivered[0].wait(0);
    out[absolute_pos()] = inbox[unit_pos()];
  };
  std::vector<u32> expected = iota<u32>(u64{32} * cubes);
  std::ranges::reverse(expected);
  CHECK(run_on(std::vector<u32>(expected.size()), exchange, {}, {.cubes = cubes, .units = 32, .cluster = cubes}) ==
        expected);
}

TEST_CASE("a multicast fills the tiles of all cubes, round after round, with zeros outside the tensor") {
  SKIP_UNLESS(device().target().has_tensor_copy(), "TMA");
  constexpr u32 rows = 32, columns = 48, rounds = 3;
  const Kernel kernel{"multicast", [](Tensor<const f16> x, Tensor<f16> out) {
                        const SharedTile<f16> tile(rows, columns);
                        const Barriers full(1, 1), free(1, cluster_dim() * cube_dim());
                        for (auto round : range(rounds)) {
                          if_(unit_pos() == 0, [&] {
                            multicast_tile_async(tile, x, {rows * round, 0}, full[0]);
                            full[0].arrive();
                          });
                          full[0].wait(round);
                          for_each_element(rows, columns,
                                           [&](auto i, auto j) { out(cube_pos(), rows * round + i, j) = tile(i, j); });
                          fence_for_async();
                          for (u32 cube = 0; cube < cluster_dim(); ++cube) free[0].arrive_in(cube, Order::relaxed);
                          free[0].wait(round);
                        }
                      }};
  const HostMatrix x(rows * rounds - 20, columns - 8, 1);
  for (const u32 cubes : {1, 4}) {
    const TensorView<f16> out = device().empty<f16>(u64{4} * rounds * rows * columns).view({4, rounds * rows, columns});
    device().launch(kernel, {.cubes = 4, .units = 64, .cluster = cubes}, x.upload<f16>(), out);
    std::vector<double> expected;
    for (u32 i = 0; i < 4 * rounds * rows * columns; ++i)
      expected.push_back(x.at(static_cast<int>(i / columns % (rounds * rows)), static_cast<int>(i % columns)));
    CHECK(doubles_of(out) == expected);
  }
}

TEST_CASE("a cube that a failed check ends stays for as long as others use its memory") {
  const u32 cubes = cluster_of(2);
  const auto search = [](Array<u32> x) {
    const SharedMemory<u32> count(1);
    atomic_store(count[0], 0);
    sync_cluster();
    Var<usize> i;
    if_(cube_pos_cluster() == 0, [&] { while_([&] { return x[i] == 0; }, [&] { ++i; }); });
    sync_cluster();
    atomic_add(in_cube(count, 0)[0], 1);
    sync_cluster();
  };
  const Launch launch{.cubes = cubes, .units = 32, .cluster = cubes};
  check_error<BoundsError>([&] { run_on<u32>({0, 0}, search, {}, launch); }, {"index 2"});
  CHECK(run_on<u32>({0, 1}, search, {}, launch) == std::vector<u32>{0, 1});
  const auto stray = [](Array<u32> x) {
    const SharedMemory<u32> word(1);
    sync_cluster();
    atomic_store(in_cube(word, x[0])[0], 1);
    sync_cluster();
  };
  check_error<BoundsError>([&] { run_on<u32>({5}, stray, {}, launch); }, {"clusters.cpp", "cube of the cluster at 5"});
}

TEST_CASE("a launch's clusters must suit its cubes and its target") {
  const Kernel kernel{"idle", [] {}};
  const auto launch = [&](const char* name, u32 cubes, u32 cluster) {
    Device::open(name).launch(kernel, {.cubes = cubes, .cluster = cluster});
  };
  check_error<LaunchError>([&] { launch("check", 5, 2); }, {"\"idle\"", "5 cubes", "clusters of 2", "Launch 6"});
  check_error<LaunchError>([&] { launch("check", 16, 16); }, {"from 1 to 8"});
  check_error<LaunchError>([&] { launch("check", 1, 0); }, {"from 1 to 8"});
  for (const char* const name : {"check:sm_89", "check:plane_8", "cpu"})
    check_error<Unsupported>([&] { launch(name, 2, 2); }, {"needs sm_90", "target().max_cluster_dim()"});
  const auto foreign = cuda_kernel<>("k", "__global__ void k() {}");
  check_error<LaunchError>([&] { Device::open("check").launch(foreign, {.cubes = 2, .cluster = 2}); },
                           {"__cluster_dims__"});
}

using ClusterBody = void (*)(Tensor<f16>);

void run_pair(ClusterBody body) {
  const Device check = Device::open("check");
  check.launch(Kernel{"pair", body}, {.cubes = 2, .units = 1, .cluster = 2}, check.zeros<f16>(1024).view({32, 32}));
  check.sync();
}

template <class Error = CheckError>
void expect_of_pair(std::initializer_list<std::string> mentions, ClusterBody body,
                    SourceLocation at = SourceLocation::here()) {
  check_error<Error>([&] { run_pair(body); }, mentions, at);
}

Var<u32> peer() { return 1 - cube_pos_cluster(); }

TEST_CASE("tracing refuses what a cluster cannot do") {
  expect_of_pair<TraceError>({"global memory"}, [](Tensor<f16> x) { in_cube(x, 0); });
  expect_of_pair<TraceError>({"cluster at 2", "0 to 1"}, [](Tensor<f16>) { in_cube(SharedMemory<u32>(1), 2); });
  expect_of_pair<TraceError>({"cannot acquire"}, [](Tensor<f16>) { Barriers(1, 1)[0].arrive_in(0, Order::acquire); });
  expect_of_pair<TraceError>({"multiple of 16 rows"}, [](Tensor<f16> x) {
    multicast_tile_async(SharedTile<f16>(8, 16), x, {0, 0}, Barriers(1, 1)[0]);
  });
}

TEST_CASE("check finds accesses to cubes that may not be running") {
  expect_of_pair({"unit 0 of cube 0", "position 1", "may not have started"}, [](Tensor<f16>) {
    in_cube(SharedMemory<u32>(1), peer())[0] = 1;
    sync_cluster();
  });
  // Here the cube that writes runs first, and there it runs last.
  expect_of_pair({"unit 0 of cube 0", "may have exited"}, [](Tensor<f16>) {
    sync_cluster();
    if_(cube_pos() == 0, [] { in_cube(SharedMemory<u32>(1), 1)[0] = 1; });
  });
  expect_of_pair({"unit 0 of cube 1", "may have exited"}, [](Tensor<f16>) {
    const Barriers barrier(1, 1);
    if_(cube_pos() == 1, [&] { barrier[0].arrive_in(0); });
  });
}

TEST_CASE("check finds races between the cubes of a cluster") {
  expect_of_pair({"race", "of cube 0", "of cube 1", "position 1 of the cluster", "sync_cluster()"}, [](Tensor<f16> x) {
    const SharedMemory<f16> word(1);
    sync_cluster();
    word[0] = 1;
    sync_cube();
    x(cube_pos(), 0) = in_cube(word, peer())[0];
    sync_cluster();
  });
  expect_of_pair({"race", "Scope::device"}, [](Tensor<f16>) {
    const SharedMemory<u32> word(1);
    sync_cluster();
    atomic_store(in_cube(word, 0)[0], 1, Order::relaxed, Scope::cube);
    sync_cluster();
  });
  static constexpr auto pass_on = [](const Tensor<f16>& x, Order order) {
    const Barriers written(1, 1);
    x(cube_pos(), 0) = 1;
    written[0].arrive_in(peer(), order);
    written[0].wait(0);
    x(cube_pos(), 1) = x(peer(), 0);
  };
  CHECK_NOTHROW(run_pair([](Tensor<f16> x) { pass_on(x, Order::release); }));
  expect_of_pair({"race", "Order::relaxed"}, [](Tensor<f16> x) { pass_on(x, Order::relaxed); });
}

TEST_CASE("a sync_cluster orders buffers within its cluster, and not beyond") {
  const Device check = Device::open("check");
  const Kernel kernel{"neighbour", [](Array<u32> x, Array<u32> out, Var<u32> distance) {
                        x[cube_pos()] = 1;
                        sync_cluster();
                        out[cube_pos()] = x[cube_pos() ^ distance];
                      }};
  const auto run = [&](u32 distance) {
    const Buffer<u32> out = check.empty<u32>(4);
    check.launch(kernel, {.cubes = 4, .units = 1, .cluster = 2}, check.zeros<u32>(4), out, distance);
    return out.download();
  };
  CHECK(run(1) == std::vector<u32>(4, 1));
  check_error<CheckError>([&] { run(2); }, {"race", "No barrier spans"});
}

TEST_CASE("among many readers in cubes that take turns, check finds the one that a write may overtake") {
  const Device check = Device::open("check");
  const Kernel kernel{"readers", [](Array<u32> out, Var<u32> late) {
                        const SharedMemory<u32> word(1);
                        const Barriers all_read(1, cluster_dim() * cube_dim());
                        if_(unit_pos() == 0, [&] { word[0] = 1; });
                        sync_cluster();
                        for (int round = 0; round < 3; ++round) {
                          out[absolute_pos()] += in_cube(word, 0)[0];
                          sync_cube();
                        }
                        all_read[0].arrive_in(0);
                        if_(absolute_pos() == late, [&] { out[absolute_pos()] += in_cube(word, 0)[0]; });
                        if_(absolute_pos() == 0, [&] {
                          all_read[0].wait(0);
                          word[0] = 2;
                        });
                        sync_cluster();
                      }};
  const auto run = [&](u32 late) {
    const Buffer<u32> out = check.zeros<u32>(96);
    check.launch(kernel, {.cubes = 3, .units = 32, .cluster = 3}, out, late);
    return out.download();
  };
  CHECK(run(96) == std::vector<u32>(96, 3));
  check_error<CheckError>([&] { run(5); }, {"race", "unit 5 of cube 0"});
  check_error<CheckError>([&] { run(37); }, {"race", "unit 5 of cube 1"});
}

TEST_CASE("check finds cluster barriers that diverge or deadlock") {
  expect_of_pair({"do not reach", "cube 1 waits at another", "sync_cluster()"}, [](Tensor<f16>) {
    if_(cube_pos() == 0, [] { sync_cluster(); });
    sync_cluster();
  });
  expect_of_pair({"cube 1 has gone on without it"}, [](Tensor<f16> x) {
    if_(cube_pos() == 0, [] { sync_cluster(); });
    x(cube_pos(), 0) = 1;
  });
  expect_of_pair({"deadlock", "of cube 1"}, [](Tensor<f16>) {
    const Barriers barrier(1, 1);
    if_(cube_pos() == 1, [&] { barrier[0].wait(0); });
    sync_cluster();
  });
  CHECK_NOTHROW(run_pair([](Tensor<f16> x) {
    exit_if(cube_pos() == 1);
    sync_cluster();
    x(0, 0) = 1;
  }));
}

TEST_CASE("check finds multicasts that the cubes do not make together") {
  static constexpr auto fetch = [](const SharedTile<f16>& tile, const Tensor<f16>& x, const Var<u32>& row,
                                   const Barrier& full, u32 phase) {
    multicast_tile_async(tile, x, {row, 0}, full);
    full.arrive();
    full.wait(phase);
  };
  expect_of_pair({"deadlock", "every cube"}, [](Tensor<f16> x) {
    const Barriers full(1, 1);
    if_(cube_pos() == 0, [&] { fetch({16, 16}, x, 0, full[0], 0); });
    sync_cluster();
  });
  expect_of_pair({"disagree about a multicast"}, [](Tensor<f16> x) {
    fetch({16, 16}, x, cube_pos_cluster(), Barriers(1, 1)[0], 0);
  });
  expect_of_pair({"in another phase"}, [](Tensor<f16> x) {
    const Barriers full(1, 1);
    for (const u32 phase : {0, 1}) fetch({16, 16}, x, 0, full[0], phase);
  });
  static constexpr auto reuse = [](const Tensor<f16>& x, bool fences, bool syncs) {
    const SharedTile<f16> tile(16, 16);
    const Barriers full(2, 1);
    fetch(tile, x, 0, full[0], 0);
    x(16 + cube_pos(), 0) = tile(8 * peer(), 0);
    if (fences) fence_for_async();
    if (syncs) sync_cluster();
    fetch(tile, x, 0, full[1], 0);
  };
  CHECK_NOTHROW(run_pair([](Tensor<f16> x) { reuse(x, true, true); }));
  expect_of_pair({"may overtake"}, [](Tensor<f16> x) { reuse(x, false, true); });
  expect_of_pair({"SharedTile", "of the cluster"}, [](Tensor<f16> x) { reuse(x, true, false); });
}

}  // namespace
