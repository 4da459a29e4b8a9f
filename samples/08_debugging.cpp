// Lesson 8: the check device finds a race in a transpose, and then a bank conflict.
//
// A cube reads a tile of the matrix by rows into shared memory, and writes it out by columns. The first version has
// two faults that a GPU would not report: it gives wrong results only now and then, and is slower than it need be.
#include <cstdio>
#include <cube/cube.hpp>
#include <numeric>
#include <vector>

using namespace cube;

namespace {

constexpr int tile_side = 32, rows_at_once = 8;

auto make_transpose(bool has_barrier, int padding) {
  const auto lambda = [=](Tensor<const f32> in, Tensor<f32> out) {
    const int row_length = tile_side + padding;
    const auto tile = SharedMemory<f32>(tile_side * row_length).view({tile_side, row_length});
    const auto x = unit_pos_x();
    const auto left = cube_pos_x() * tile_side, top = cube_pos_y() * tile_side;
    for (auto y : range(unit_pos_y(), tile_side, rows_at_once)) {
      if_(top + y < in.shape(0) && left + x < in.shape(1), [&] { tile(y, x) = in(top + y, left + x); });
    }
    if (has_barrier) sync_cube();
    for (auto y : range(unit_pos_y(), tile_side, rows_at_once)) {
      if_(left + y < out.shape(0) && top + x < out.shape(1), [&] { out(left + y, top + x) = tile(x, y); });
    }
  };
  return Kernel{"transpose", lambda};
}

}  // namespace

int main() try {
  constexpr int rows = 64, columns = 96;
  const Launch tiles{.cubes = {columns / tile_side, rows / tile_side}, .units = {tile_side, rows_at_once}};
  std::vector<f32> values(std::size_t{rows} * columns);
  std::iota(values.begin(), values.end(), 0.0f);

  const Device check = Device::open("check");
  const TensorView<f32> in = check.upload(values).view({rows, columns});
  const TensorView<f32> out = check.empty<f32>(values.size()).view({columns, rows});

  // Units read elements of the tile that other units write, and nothing makes them wait for that.
  bool found_race = false;
  try {
    check.launch(make_transpose(false, 0), tiles, in, out);
    check.sync();
  } catch (const CheckError& error) {
    std::printf("Without the barrier:\n%s\n\n", error.what());
    found_race = true;
  }

  // Now it is right. But a column of the tile lies in a single one of the 32 banks, which serves one word at a time.
  const Profile slow = check.profile(make_transpose(true, 0), tiles, in, out);
  std::printf("With the barrier:\n%s\n", slow.table().c_str());

  // One more element in each row puts a column's elements into 32 different banks.
  const auto transpose = make_transpose(true, 1);
  const Profile fast = check.profile(transpose, tiles, in, out);
  std::printf("With padding:\n%s\n", fast.table().c_str());

  const Device device = Device::open();
  const TensorView<f32> matrix = device.upload(values).view({rows, columns});
  const TensorView<f32> result = device.empty<f32>(values.size()).view({columns, rows});
  device.launch(transpose, tiles, matrix, result);
  const bool is_right = result.download() == matrix.transpose().download();
  std::printf("On %s, the last version is %s.\n", device.name().c_str(), is_right ? "right" : "wrong");
  return found_race && slow.total().bank_conflicts > 0 && fast.worst() == nullptr && is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "08_debugging: %s\n", error.what());
  return 1;
}
