// Lesson 12: a matrix product on the tensor cores, first written by hand, and then by ops::matmul with an epilogue.
//
// The kernel here is the shortest that stages its operands in shared memory. cube/ops/matmul/wgmma.hpp builds on it,
// with the TMA and the warpgroup multiplies of an H100. Lesson 13 leaves all of this to the library.
#include <algorithm>
#include <cstdio>
#include <cube/ops.hpp>
#include <cube/tensor_cores.hpp>
#include <vector>

using namespace cube;

namespace {

constexpr int rows = 128, columns = 64, depth = 72, tile = 64;

// A cube of four planes computes a 64 by 64 tile of the output, and each plane 32 by 32 of it.
const Kernel product{"product", [](Tensor<const f16> a, Tensor<const f16> b, Tensor<f32> out) {
                       const SharedTile<f16> a_tile(tile, tile), b_tile(tile, tile);
                       const auto top = cube_pos_y() * tile;
                       const auto left = cube_pos_x() * tile;
                       const auto i = plane_pos() / 2;
                       const auto j = plane_pos() % 2;
                       Fragment<Role::sum, f32> accumulators(32, 32);
                       for (auto k : range(0, a.shape(1), tile)) {
                         // What lies past the end of k arrives as zeros.
                         copy_async(a_tile, a, {top, k});
                         copy_async(b_tile, b, {k, left});
                         commit_copies();
                         // Leave out either of these two lines, and the check device says what was read too early.
                         wait_for_copies();
                         sync_cube();

                         Fragment<Role::a, f16> x(32, tile);
                         Fragment<Role::b, f16> y(tile, 32);
                         x.load(a_tile.part({32, tile}, i, 0));
                         y.load(b_tile.part({tile, 32}, 0, j));
                         multiply_add(x, y, accumulators);
                         sync_cube();
                       }
                       accumulators.store(out, {top + 32 * i, left + 32 * j});
                     }};

/// Small whole numbers, so that every order of summing gives the same result.
template <class T>
std::vector<T> numbers(int count) {
  std::vector<T> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<T>(static_cast<f32>(i * 7 % 11 - 5));
  return values;
}

}  // namespace

int main() try {
  const Device device = Device::open();
  const std::vector<f16> x = numbers<f16>(rows * depth), y = numbers<f16>(depth * columns);
  const std::vector<f32> bias = numbers<f32>(columns);
  const TensorView<f16> a = device.upload(x).view({rows, depth}), b = device.upload(y).view({depth, columns});
  const TensorView<f32> plain = device.empty<f32>(rows * columns).view({rows, columns});
  const TensorView<f32> layer = device.empty<f32>(rows * columns).view({rows, columns});

  if (device.target().has_async_copy()) {
    device.launch(product, {.cubes = {columns / tile, rows / tile}, .units = 128}, a, b, plain);
  } else {
    std::puts("This device has no copy_async, so the library computes the first product too.");
    ops::matmul(a, b, plain);
  }
  // The lambda is traced into the kernel, so the sums never go to memory before it.
  const auto bias_relu = [](auto sum, auto shift) { return max(sum + shift, 0); };
  ops::matmul(a, b, layer, bias_relu, device.upload(bias));

  const std::vector<f32> first = plain.download(), second = layer.download();
  int wrong = 0;
  for (int i = 0; i < rows * columns; ++i) {
    f32 want = 0;
    for (int k = 0; k < depth; ++k)
      want += static_cast<f32>(x[i / columns * depth + k]) * static_cast<f32>(y[k * columns + i % columns]);
    wrong += first[i] != want || second[i] != std::max(want + bias[i % columns], 0.0f);
  }
  std::printf("device: %s\n%d of %d elements differ from the host's\n", device.name().c_str(), wrong, rows * columns);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "12_tensor_cores: %s\n", error.what());
  return 1;
}
