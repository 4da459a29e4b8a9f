// What a tile kernel means must not depend on the pipelines, the barriers and the units that the lowering chooses.
#include <cube/tensor_cores.hpp>

#include "tiles/matrix.hpp"

namespace ordering_tests {
namespace {

using namespace cube;
using namespace cube::tiles;
using namespace testing;

using Halves = Tensor<const f16>;

template <class T>
TensorView<T> filled(const std::vector<u64>& shape, int value) {
  return device().upload(std::vector<T>(detail::View::count_of(shape), static_cast<T>(value))).view(shape);
}

template <class T>
bool all_are(const TensorView<T>& view, int value) {
  return view.download() == std::vector<T>(view.size(), static_cast<T>(value));
}

TEST_CASE("a jump between a load and its product leaves no copy in flight") {
  const Kernel kernel{"jumps", [](Halves a, Halves b, Var<u32> n, Tensor<f32> out) {
                        for (auto k : range(2).stages(1)) {
                          const Tile<f16> t = load(a, {k * 32, 0}, {32, 32});
                          continue_if(k == n);
                          store(out, {0, 0}, dot(t, t));
                        }
                        loop([&] {
                          const Tile<f16> t = load(a, {n * 32, 0}, {32, 32});
                          break_if(n++ == 2);
                          store(out, {0, 0}, dot(t, t));
                        });
                        const Tile<f16> u = load(b, {0, 0}, {32, 32}, 1);
                        store(out, {0, 0}, dot(u, u));
                      }};
  const TensorView<f32> out = filled<f32>({32, 32}, 0);
  device().launch(kernel, {}, filled<f16>({96, 32}, 1), filled<f16>({32, 32}, 2), 1, out);
  CHECK(all_are(out, 128));
}

TEST_CASE("a pipeline does not read the indices of iterations that its loop skips") {
  const auto body = [](Halves a, Array<const i32> pages, Tensor<f32> out) {
    Tile<f32> sum(32, 32);
    for (auto k : range(8)) {
      const Var<i32> page = pages[k];
      break_if(page < 0);
      const Tile<f16> t = load(a, {page, 0, 0}, {32, 32});
      sum += dot(gather_if(Tile<bool>(1, 1, true), a, k, row_indices(32), column_indices(32)), t);
    }
    store(out, {0, 0}, sum);
  };
  for (const Bounds bounds : {Bounds::report, Bounds::unchecked}) {
    const TensorView<f32> out = filled<f32>({32, 32}, 0);
    device().launch(Kernel{"paged", body, {.bounds = bounds}}, {}, filled<f16>({2, 32, 32}, 1),
                    device().upload({1, 0, -1}), out);
    CHECK(all_are(out, 64));
  }
}

/// How the columns of a gather depend on k. Only the first two make vectors.
enum class Columns { counting, wrapping, shifted, reversed, cut };

/// The column that k reads, in a table of so many, and whether it reads one.
template <class K, class N>
auto column_for(Columns columns, const K& k, const N& count) {
  const K column = columns == Columns::wrapping   ? K(k % count)
                   : columns == Columns::shifted  ? K(k + 1)
                   : columns == Columns::reversed ? K(k ^ 1)
                                                  : k;
  return std::pair{column, columns == Columns::cut ? column < 21 : column < count};
}

/// Multiplies rows of a table by a matrix. Each step of k takes the rows after those of the step before.
template <class T>
auto gathering_kernel(Bounds bounds) {
  const auto body = [](Comptime<Columns> columns, Tensor<const T> table, Tensor<const u32> picks, Tensor<const T> b,
                       Tensor<f32> out) {
    const Tile<u32> picked = load(picks, {0}, {64, 1});
    Tile<f32> sum(64, 16);
    for (auto first : range(0, b.shape(1), 32)) {
      const auto [column, is_read] = column_for(*columns, cast<usize>(column_indices(32)) + first, table.shape(2));
      const Tile<T> a = gather_if(is_read, table, 0, picked + cast<u32>(first / 32), column);
      sum += dot(a, load(b, {0, first, 0}, {32, 16}));
    }
    store(out, {0, 0}, sum);
  };
  return Kernel{"gathering", body, {.bounds = bounds}};
}

/// The table has 12 rows, and the 5 steps read rows from `picks` to 4 after them.
template <class T>
void check_gathering(Columns columns, Storage storage, u32 picks = 8, Bounds bounds = Bounds::report) {
  INFO("columns ", static_cast<int>(columns), ", storage ", static_cast<int>(storage));
  const u32 count = columns == Columns::wrapping ? 24 : 136;
  Matrix<i32> table({12, count}, [](u32 i, u32 j) { return static_cast<i32>((i * 5 + j * j) % 7); });
  const Matrix<i32> b({160, 16}, [](u32 i, u32 j) { return static_cast<i32>((i + j) % 3); });
  const Matrix<u32> picked({64, 1}, [&](u32 i, u32) { return i * 3 % picks; });
  const Matrix<f32> expected({64, 16}, [&](u32 i, u32 j) {
    i32 sum = 0;
    for (u32 k = 0; k < 160; ++k) {
      const auto [column, is_read] = column_for(columns, k, count);
      const i32* const element = table.find(picked(i, 0) + k / 32, column);
      if (is_read && element != nullptr) sum += *element * b(k, j);
    }
    return static_cast<f32>(sum);
  });
  const TensorView<f32> out = filled<f32>({64, 16}, 0);
  device().launch(gathering_kernel<T>(bounds), {}, columns, upload_as<T, i32>(storage, {table}),
                  device().upload(picked.values), upload_as<T, i32>(Storage::rows, {b}), out);
  const std::vector<f32> got = out.download();
  CHECK(got == expected.values);
}

TEST_CASE("a pipelined gather reads what a plain one would") {
  check_gathering<f16>(Columns::wrapping, Storage::rows);
  check_gathering<f16>(Columns::shifted, Storage::rows);
  if (!device().name().starts_with("check")) return;
  for (const Columns columns : {Columns::counting, Columns::reversed, Columns::cut})
    check_gathering<f16>(columns, Storage::rows);
  for (const Storage storage : {Storage::columns, Storage::misaligned})
    check_gathering<f32>(Columns::counting, storage);
}

TEST_CASE("a pipelined gather checks its indices") {
  check_error<BoundsError>([] { check_gathering<f16>(Columns::wrapping, Storage::rows, 10); }, {"axis 1", "12"});
  check_gathering<f16>(Columns::wrapping, Storage::rows, 10, Bounds::mask);
}

TEST_CASE("an atomic sees the atomics of a tile before it") {
  const Kernel kernel{"atomics", [](Tensor<i32> counts, Tensor<i32> seen) {
                        atomic_add(counts, {0, 0}, Tile<i32>(16, 16, 1));
                        seen[unit_pos()] = atomic_load(counts[255 - unit_pos()]);
                        for_each([&](auto i, auto j) { atomic_max(counts(15 - i, j), 5); }, row_indices(16),
                                 column_indices(16));
                        atomic_add(counts, {0, 0}, Tile<i32>(16, 16, 1));
                      }};
  const TensorView<i32> counts = filled<i32>({16, 16}, 0), seen = filled<i32>({256}, 0);
  device().launch(kernel, {.units = 256}, counts, seen);
  CHECK(all_are(seen, 1));
  CHECK(all_are(counts, 6));
}

TEST_CASE("scalar code runs once for each cube, while cube chooses the units") {
  // The last cube to take a ticket adds up what all have stored. One unit could not hold these tiles.
  const Kernel kernel{"last_cube", [](Tensor<i32> parts, Array<u32> tickets, Array<i32> totals) {
                        const Tile<i32> own(32, 64, cast<i32>(cube_pos()) + 1);
                        store(parts, {cube_pos(), 0, 0}, own);
                        if_(unit_pos() == 0, [&] { atomic_add(totals[0], tile_sum(own)); });
                        sync_cube();
                        const auto ticket = atomic_add(tickets[0], 1, Order::acq_rel);
                        if_(ticket + 1 == cube_count(), [&] {
                          for (auto k : range(cube_count())) totals[1] += tile_sum(load(parts, {k, 0, 0}, {32, 64}));
                        });
                      }};
  const Buffer<i32> totals = device().zeros<i32>(2);
  device().launch(kernel, {.cubes = 3}, filled<i32>({3, 32, 64}, 0), device().zeros<u32>(1), totals);
  CHECK(totals.download() == std::vector({6 * 2048, 6 * 2048}));
}

TEST_CASE("code that keeps cube from choosing the units is named") {
  SKIP_UNLESS(device().target().simd_bytes() == 0, "a limit on a unit's elements");
  const u32 line = SourceLocation::here().line + 2;
  const Kernel kernel{"bound", [](Tensor<i32> x) {
                        x[0] = plane_sum(x[1]);
                        store(x, {0, 0}, load(x, {0, 0}, {32, 32}));
                      }};
  check_error<LaunchError>(
      [&] {
        device().launch(kernel, {}, filled<i32>({4, 4}, 0));
      },
      {"cannot choose them", "ordering.cpp:" + std::to_string(line)});
}

TEST_CASE("a scan gives its function only what a scan combines, and a sum is uniform whatever its elements were") {
  const Kernel kernel{"lookups", [](Array<const u32> identity, Tensor<u32> out) {
                        const auto through_local = [](auto i) {
                          LocalArray<u32> pair(2);
                          pair[0] = 3, pair[1] = 0;
                          return pair[min(i, 1)];
                        };
                        const Tile<u32> x = map(through_local, column_indices(64));
                        store(out, {0}, row_scan(x, [&](auto a, auto b) { return identity[a + b]; }) * tile_sum(x));
                      }};
  const TensorView<u32> out = filled<u32>({64}, 0);
  device().launch(kernel, {}, device().upload(iota<u32>(4)), out);
  CHECK(all_are(out, 9));
}

TEST_CASE("a limit on registers holds beside the units that only load") {
  SKIP_UNLESS(device().target().has_tensor_copy(), "TMA");
  const Kernel kernel{"limited", [](Halves a, Tensor<f32> out) {
                        limit_registers(160);
                        Tile<f32> sum(128, 256);
                        for (auto k : range(0, a.shape(0), 16))
                          sum += dot(transpose(load(a, {k, 0}, {16, 128})), load(a, {k, 0}, {16, 256}));
                        store(out, {0, 0}, sum);
                      }};
  const TensorView<f32> out = filled<f32>({8, 8}, 0);
  device().launch(kernel, {}, filled<f16>({32, 8}, 1), out);
  CHECK(all_are(out, 32));
}

TEST_CASE("an unsigned corner below zero counts as negative") {
  const Kernel kernel{"halo", [](Tensor<const i32> x, Tensor<i32> out) {
                        Var<usize> moving = cube_pos();
                        for ([[maybe_unused]] auto step : range(x.size() - 2)) --moving;
                        store(out, {0, 0}, load(x, {cube_pos() * 4 - 1}, {1, 4}, -7));
                        store(out, {1, 0}, load(x, {cube_pos_x() * 4 - 1}, {1, 4}, -7));
                        store(out, {2, 0}, load(x, {moving}, {1, 4}, -7));
                        store(out, {3, 0}, load(x.view({3}), {cube_pos_x() - 1}, {1, 4}, -7));
                      }};
  const TensorView<i32> out = filled<i32>({4, 4}, 0);
  device().launch(kernel, {}, device().upload({1, 2, 3}), out);
  CHECK(out.download() == std::vector({-7, 1, 2, 3, -7, 1, 2, 3, -7, 1, 2, 3, -7, 1, 2, 3}));
}

TEST_CASE("a masked matrix gives the fill") {
  const Kernel kernel{"masked",
                      [](Tensor<const i32> x, Tensor<i32> out) {
                        store(out, {0, 0}, load(x, {2, 0, 0}, {1, 4}, 7));
                        store(out, {1, 0}, load(x.view({2, 1, 4}), {2, 0, 0}, {1, 4}, 7));
                      },
                      {.bounds = Bounds::mask}};
  const TensorView<i32> out = filled<i32>({2, 4}, 0);
  device().launch(kernel, {}, filled<i32>({2, 1, 4}, 1), out);
  CHECK(all_are(out, 7));
}

TEST_CASE("gathers and scatters take a condition") {
  const Kernel kernel{"ragged", [](Tensor<const i32> table, Tensor<i32> row, Tensor<i32> grid) {
                        const Tile<u32> j = column_indices(8);
                        const Tile<bool> is_inside = j < table.shape(1);
                        const Tile<i32> x = gather_if(is_inside, table, 1, j);
                        scatter_if(is_inside, row, 2 - j, x);
                        scatter_add_if(is_inside, row, j, tile_sum(x));
                        scatter_if(is_inside, grid, 0, j, x);
                        scatter_add_if(is_inside && j > 0, grid, 0, 0, x);
                      }};
  const TensorView<i32> row = filled<i32>({3}, 0), grid = filled<i32>({1, 3}, 0);
  device().launch(kernel, {}, device().upload(iota<i32>(6)).view({2, 3}), row, grid);
  CHECK(row.download() == std::vector({17, 16, 15}));
  CHECK(grid.download() == std::vector({12, 4, 5}));
}

}  // namespace
}  // namespace ordering_tests
