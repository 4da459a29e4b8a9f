// Asynchronous copies, and the barriers that go with them.
#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

TEST_CASE_TEMPLATE("copy_async moves an element, and groups are waited for in order", V, u32, Vector<u32, 2>,
                   Vector<u32, 4>) {
  SKIP_UNLESS(device().target().has_async_copy(), "cp.async");
  const Kernel kernel{"reverse", [](Array<const V> in, Array<V> out) {
                        SharedMemory<V> shared(96);
                        for (u32 k = 0; k < 96; k += 48) {
                          copy_async(shared[k + unit_pos()], in[k + unit_pos()]);
                          commit_copies();
                        }
                        for (u32 k = 0; k < 96; k += 48) {
                          wait_for_copies(k == 0 ? 1 : 0);
                          sync_cube();
                          out[k + unit_pos()] = shared[k + 47 - unit_pos()];
                        }
                      }};
  const u32 width = Var<V>::width();
  const Buffer<u32> out = device().empty<u32>(96 * width);
  device().launch(kernel, one_cube(48), device().upload(iota<u32>(96 * width)), out);
  std::vector<u32> expected;
  for (u32 i = 0; i < 96 * width; ++i)
    expected.push_back((i / width / 48 * 48 + 47 - i / width % 48) * width + i % width);
  CHECK(out.download() == expected);
}

TEST_CASE("copy_async is checked like an assignment") {
  SKIP_UNLESS(device().target().has_async_copy(), "cp.async");
  const auto body = [](Array<u32> x) {
    SharedMemory<u32> shared(2);
    for (int k = 0; k < 3; ++k) copy_async(shared[unit_pos() + k], x[2 + k]);
    commit_copies();
    wait_for_copies();
    x[0] = shared[0], x[1] = shared[1];
  };
  CHECK(run_on<u32>({7, 8, 9}, body, {.bounds = Bounds::mask}) == std::vector<u32>{9, 0, 9});
  check_error<BoundsError>([&] { run_on<u32>({7, 8, 9}, body); }, {"copies.cpp", "index 3", "size 3"});
}

/// Fills a tile from each corner, by the cube's units or by a tensor map.
template <class T>
void check_tile_loads(bool has_map, int rows, int columns) {
  const auto body = [=](Tensor<const T> in, Var<i32> top, Var<i64> left, Tensor<T> out) {
    const SharedTile<T> tile = SharedTile<T>(rows, columns, 2).stage(1);
    if (has_map) {
      const Barriers landed(1, 1);
      if_(unit_pos() == 33, [&] {
        load_tile_async(tile, in, {top, left}, landed[0]);
        landed[0].arrive();
      });
      landed[0].wait(0);
    } else {
      copy_async(tile, in, {top, left});
      commit_copies();
      wait_for_copies();
      sync_cube();
    }
    empty_tile(tile, out);
  };
  const Kernel kernel{"load", body};
  const HostMatrix matrix(rows + 13, columns + 21, 3, 1);
  for (const auto& corner : {std::pair<int, i64>{3, 16}, {-5, -16}, {19, 32}, {0, i64{1} << 32}, {-100000, 0}}) {
    const int top = corner.first;
    const i64 left = corner.second;
    INFO(rows, " by ", columns, " from ", top, ", ", left);
    HostMatrix expected(rows, columns);
    const TensorView<T> out = expected.upload<T>();
    for (int i = 0; i < rows * columns && left < 100; ++i)
      expected.values[i] = matrix.at(top + i / columns, static_cast<int>(left) + i % columns);
    device().launch(kernel, one_cube(96), matrix.upload<T>(), top, left, out);
    CHECK(doubles_of(out) == expected.values);
  }
  device().launch(kernel, one_cube(96), matrix.upload<T>(), 0, 1, HostMatrix(rows, columns).upload<T>());
  check_error<BoundsError>([] { device().sync(); }, {"copies.cpp", "corner must be a multiple", "1 past"});
}

TEST_CASE("a tile is filled from any corner, with zeros outside the tensor") {
  SKIP_UNLESS(device().target().has_async_copy(), "cp.async");
  for (const bool has_map : {false, true}) {
    if (has_map && !device().target().has_tensor_copy()) continue;
    check_tile_loads<u8>(has_map, 264, 32);
    check_tile_loads<f16>(has_map, 8, 96);
    check_tile_loads<f32>(has_map, 24, 64);
  }
}

TEST_CASE("tiles are loaded from and stored to the matrices of a batch, and the edges are left out") {
  SKIP_UNLESS(device().target().has_tensor_copy(), "TMA");
  const Kernel kernel{"double", [](Tensor<const u32> in, Var<i32> top, Tensor<u32> out) {
                        const SharedTile<u32> tile(8, 64);
                        const Barriers landed(1, 1);
                        if_(unit_pos() == 0, [&] {
                          load_tile_async(tile, in, {cube_pos(), 0, 0}, landed[0]);
                          landed[0].arrive();
                        });
                        landed[0].wait(0);
                        for_each_element(8, 64, [&](auto i, auto j) { tile(i, j) *= 2; });
                        fence_for_async();
                        sync_cube();
                        if_(unit_pos() == 0, [&] {
                          store_tile_async(tile, out, {2 - cube_pos(), top, 0});
                          wait_for_stores();
                        });
                      }};
  const TensorView<u32> in = device().upload(iota<u32>(3 * 5 * 40)).view({3, 5, 40});
  const Buffer<u32> out = device().zeros<u32>(3 * 5 * 40);
  const TensorView<u32> window = out.view({3, 5, 40}).slice(2, 0, 36);
  device().launch(kernel, {.cubes = 3, .units = 64}, in, 1, window);
  std::vector<u32> expected(600);
  for (u32 i = 0; i < 600; ++i)
    expected[i] = i % 200 >= 40 && i % 40 < 36 ? 2 * ((2 - i / 200) * 200 + i % 200 - 40) : 0;
  CHECK(out.download() == expected);

  device().launch(kernel, one_cube(64), in, -1, window);
  check_error<BoundsError>([] { device().sync(); }, {"cannot be stored at the coordinate -1"});
  const auto launch_on = [&](const TensorView<u32>& view) { device().launch(kernel, one_cube(64), view, 0, window); };
  check_error<LaunchError>([&] { launch_on(in.slice(2, 1, 40)); },
                           {"\"double\"", "copies.cpp", "multiple of 16 bytes"});
  check_error<LaunchError>([&] { launch_on(in.transpose()); }, {"last stride is not 1"});
  check_error<LaunchError>([&] { launch_on(in.permute({1, 0, 2})); }, {"[5, 3, 40]", "a stride is less"});
  check_error<LaunchError>([&] { device().launch(kernel, one_cube(64), in, 0, window.slice(2, 0, 35)); },
                           {"[3, 5, 35]", "140 bytes", "multiple of 16"});
}

TEST_CASE("a producer and a consumer pass values through a ring of barriers") {
  SKIP_UNLESS(device().target().has_async_copy(), "mbarriers");
  const auto body = [](Array<u32> out) {
    SharedMemory<u32> ring(3 * 32);
    const Barriers full(3, 32), free(3, 32);
    for (auto step : range(10)) {
      const auto stage = step % 3;
      if_(plane_pos() == 1, [&] {
        free[stage].wait(step / 3 - 1);
        ring[32 * stage + unit_pos_plane()] = step * unit_pos_plane();
        full[stage].arrive();
      }).else_([&] {
        full[stage].wait(step / 3);
        out[unit_pos()] += ring[32 * stage + 31 - unit_pos()];
        free[stage].arrive();
      });
    }
  };
  std::vector<u32> expected(32);
  for (u32 i = 0; i < 32; ++i) expected[i] = 45 * (31 - i);
  CHECK(run_on(std::vector<u32>(32), body, {}, one_cube(64)) == expected);
}

TEST_CASE("a unit that is out of bounds does not leave others waiting at a barrier") {
  SKIP_UNLESS(device().target().has_async_copy(), "mbarriers");
  const auto body = [](Array<u32> x) {
    const Barriers done(1, 1);
    if_(unit_pos() == 0, [&] { if_(x[5] != 0, [&] { done[0].arrive(); }); });
    if_(plane_pos() == 1, [&] { done[0].wait(0); });
  };
  check_error<BoundsError>([&] { run_on<u32>({1}, body, {}, one_cube(64)); }, {"index 5"});
}

TEST_CASE("pairs of planes meet at named barriers") {
  SKIP_UNLESS(device().target().has_mma<f16>(), "named barriers");
  const auto body = [](Array<u32> out) {
    SharedMemory<u32> shared(128);
    const NamedBarrier pair(plane_pos() / 2, 64), handover(14, 64);
    shared[unit_pos()] = unit_pos();
    pair.sync();
    out[unit_pos()] = shared[unit_pos() ^ 32];
    if_(plane_pos() == 3, [&] { handover.arrive(); });
    if_(plane_pos() == 0, [&] {
      handover.sync();
      out[unit_pos()] += 1000 * shared[unit_pos() + 96];
    });
  };
  std::vector<u32> expected(128);
  for (u32 i = 0; i < 128; ++i) expected[i] = (i ^ 32) + (i < 32 ? 1000 * (i + 96) : 0);
  CHECK(run_on(std::vector<u32>(128), body, {}, one_cube(128)) == expected);
}

TEST_CASE("a stage, part or barrier that does not exist is reported, even under Bounds::mask") {
  SKIP_UNLESS(device().target().has_mma<f16>(), "named barriers");
  const auto run = [](const auto& body) { run_on<u32>({2}, body, {.bounds = Bounds::mask}, one_cube(32)); };
  const auto stage = [](Array<u32> x) { SharedTile<u32>(8, 32, 2).stage(x[0])(0, unit_pos()) = 1; };
  check_error<BoundsError>([&] { run(stage); }, {"copies.cpp", "no stage 2", "0 to 1"});
  const auto part = [](Array<u32> x) { SharedTile<u32>(16, 32).part({8, 32}, x[0], 0)(0, unit_pos()) = 1; };
  check_error<BoundsError>([&] { run(part); }, {"no row of parts 2"});
  check_error<BoundsError>([&] { run([](Array<u32> x) { NamedBarrier(x[0] + 13, 32).sync(); }); },
                           {"no NamedBarrier 15"});
  const auto element = [](Array<u32> x) { SharedTile<u32>(8, 8).transpose()(0, x[0] + 6) = 1; };
  check_error<BoundsError>([&] { run_on<u32>({2}, element); }, {"index 8", "the columns of a SharedTile"});
}

}  // namespace
