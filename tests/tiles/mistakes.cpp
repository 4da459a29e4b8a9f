// What is refused while a tile kernel is traced, and what is reported when one runs.
#include "tiles/matrix.hpp"

namespace mistake_tests {
namespace {

using namespace cube;
using namespace cube::tiles;
using namespace testing;

using Data = Tensor<f32>;

u32 culprit_line = 0;

/// The error is about the next line.
void blame_next(SourceLocation at = SourceLocation::here()) { culprit_line = at.line + 1; }

/// The kernel gets two matrices of 8 by 8.
template <class Expected = TraceError>
void expect(const std::string& cause, const std::string& remedy, void (*body)(Data),
            const Launch& launch = {.units = 32}, SourceLocation at = SourceLocation::here()) {
  INFO("the check on line ", at.line);
  try {
    device().launch(Kernel{"suspect", body}, launch, device().zeros<f32>(2 * 8 * 8).view({2, 8, 8}));
    device().sync();
    FAIL_CHECK("it was not refused");
  } catch (const Expected& error) {
    check_error<Expected>([&] { throw error; },
                          {"\"suspect\"", "mistakes.cpp:" + std::to_string(culprit_line), cause, remedy}, at);
  }
}

Tile<f32> square(const Data& x) { return load(x, {0, 0, 0}, {8, 8}); }

TEST_CASE("shapes that do not fit") {
  expect("24 rows", "Give it 32", [](Data x) {
    blame_next();
    load(x, {0, 0, 0}, {24, 8});
  });
  expect("the columns of a Tile", "65536", [](Data) {
    blame_next();
    const Tile<f32> empty(8, 0);
  });
  expect("8 by 8 cannot be combined with one of 4 by 1", "transpose", [](Data x) {
    const Tile<f32> a = square(x), b(4, 1);
    blame_next();
    store(x, {0, 0, 0}, a * 2 + b);
  });
  expect("8 by 1 cannot be assigned to one of 8 by 8", "broadcast", [](Data x) {
    Tile<f32> a = square(x);
    blame_next();
    a = row_sum(a);
  });
  expect("8 by 8 cannot be multiplied by one of 16 by 8", "transpose(b)", [](Data x) {
    const Tile<f32> a = square(x), b(16, 8);
    blame_next();
    dot(a, b);
  });
  expect("its accumulator is 8 by 1", "the same shape", [](Data x) {
    const Tile<f32> a = square(x), sum(8, 1);
    blame_next();
    dot(a, a, sum);
  });
  expect("rank 3 was given a corner of 2", "one coordinate for each axis", [](Data x) {
    blame_next();
    load(x, {0, 0}, {8, 8});
  });
  expect("8 by 8 does not fit a tensor of rank 1", "a view of rank 2", [](Data) {
    const auto line = SharedMemory<f32>(64).view({64});
    blame_next();
    load(line, {0}, {8, 8});
  });
}

TEST_CASE("tile code that the units do not run together") {
  expect("only some units", "select", [](Data x) {
    if_(unit_pos() < 16, [&] {
      blame_next();
      store(x, {0, 0, 0}, Tile<f32>(8, 8));
    });
  });
  expect("only some units", "cube_pos()", [](Data x) {
    for (auto row : range(unit_pos())) {
      blame_next();
      store(x, {0, row, 0}, Tile<f32>(1, 8));
    }
  });
  expect("may have exited", "if_", [](Data x) {
    exit_if(unit_pos() == 3);
    blame_next();
    store(x, {0, 0, 0}, Tile<f32>(8, 8));
  });
  expect("differs between the units", "SharedMemory", [](Data x) {
    const Var<f32> own = cast<f32>(unit_pos());
    blame_next();
    store(x, {0, 0, 0}, Tile<f32>(8, 8, own));
  });
  expect("differs between the units", "cube_pos()", [](Data x) {
    const Tile<f32> zeros(8, 8);
    blame_next();
    store(x, {0, unit_pos(), 0}, zeros);
  });
}

TEST_CASE("a function of elements that does more than compute") {
  expect("change a variable outside it", "tile_sum", [](Data x) {
    Var<f32> total = 0;
    const Tile<f32> tile = square(x);
    blame_next();
    for_each([&](const Var<f32>& element) { total += element; }, tile);
  });
  expect("both write to memory and return a value", "for_each", [](Data x) {
    const Tile<f32> tile = square(x);
    blame_next();
    map([&](const Var<f32>& element) { return x(1, 0, 0) = element, element; }, tile);
  });
  expect("depend on the unit", "row_indices", [](Data x) {
    const Tile<f32> tile = square(x);
    blame_next();
    map([](const Var<f32>& element) { return plane_sum(element); }, tile);
  });
  expect("compute with whole tiles", "another operand", [](Data x) {
    const Tile<f32> tile = square(x);
    blame_next();
    map([&](const Var<f32>& element) { return element + tile_sum(tile); }, tile);
  });
  expect("exit", "tile_any", [](Data x) {
    const Tile<f32> tile = square(x);
    blame_next();
    for_each([](const Var<f32>& element) { exit_if(element > 0); }, tile);
  });
}

TEST_CASE("tiles that do not suit the launch or the target") {
  const auto plain = [](Data x) {
    blame_next();
    store(x, {0, 0, 0}, Tile<f32>(8, 8));
  };
  expect<LaunchError>("96 units", "Launch 64 or 128", plain, {.units = 96});
  const bool is_cpu = device().name() == "cpu";
  expect<LaunchError>(is_cpu ? "allows 8388608" : "gives each of 32 units 131072 elements", "smaller tiles",
                      [](Data x) {
                        blame_next();
                        const Tile<f32> huge = load(x, {0, 0, 0}, {2048, 2048});
                        store(x, {1, 0, 0}, huge);
                      });
  if (is_cpu) return;
  const auto deep = [](Data x) {
    const Tile<f32> a = load(x, {0, 0, 0}, {64, 1024});
    blame_next();
    store(x, {1, 0, 0}, dot(a, transpose(a)));
  };
  expect<LaunchError>("bytes of shared memory", "smaller tiles", deep, {.units = 512});
}

TEST_CASE("an index out of range is reported at its line") {
  expect<BoundsError>("axis 0", "2", [](Data x) {
    blame_next();
    const Tile<f32> beyond = load(x, {x.shape(0), 0, 0}, {8, 8});
    store(x, {0, 0, 0}, beyond);
  });
  expect<BoundsError>("axis 2", "8", [](Data x) {
    const Tile<u32> columns = column_indices(2) + 7;
    blame_next();
    store(x, {0, 0, 0}, map([&](const Var<u32>& column) { return x(1, 0, column); }, columns));
  });
}

TEST_CASE("check finds races between the tiles of two cubes, and within a scatter") {
  SKIP_UNLESS(device().name().starts_with("check"), "the check device");
  const auto overlapping = [](Data x) {
    const Tile<f32> own(4, 8, cast<f32>(cube_pos() + 1));
    blame_next();
    store(x, {0, 3 * cube_pos(), 0}, own);
  };
  expect<CheckError>("race", "cube", overlapping, {.cubes = 2});
  expect<CheckError>("race", "unit", [](Data) {
    const auto line = SharedMemory<u32>(4).view({4});
    const Tile<u32> indices = column_indices(8) / 2, values = column_indices(8);
    blame_next();
    scatter(line, indices, values);
  });
}

}  // namespace
}  // namespace mistake_tests
