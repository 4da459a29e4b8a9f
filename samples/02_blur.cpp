// Lesson 2: tensors, shared memory and barriers. It blurs a picture.
//
//   02_blur IN.png|jpg [OUT.png]   OUT defaults to IN's name with _blurred.png, in the current folder
//   02_blur                        blurs a test card, and writes nothing
//
// The arithmetic is in integers, so every device gives exactly the same picture. Alpha is blurred like any channel.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cube/cube.hpp>
#include <filesystem>
#include <string>

#include "picture.hpp"

using namespace cube;

namespace {

// A row of Pascal's triangle is close to a Gaussian. It is applied across and then down.
constexpr std::array<u32, 9> weights = {1, 8, 28, 56, 70, 56, 28, 8, 1};
constexpr u32 total_weight = 256 * 256;
constexpr int radius = weights.size() / 2;

// A cube blurs one square tile of one channel, with a unit for each pixel. It needs the pixels around the tile too.
constexpr int tile = 32;
constexpr int padded = tile + 2 * radius;

// A C++ loop runs while the kernel is recorded, so the device gets nine terms with constant weights and no loop.
Var<u32> weighted_sum(const auto& tap) {
  Var<u32> sum;
  for (std::size_t k = 0; k < weights.size(); ++k) sum += weights[k] * cast<u32>(tap(k));
  return sum;
}

// The coordinate in the picture of element `offset` of the padded tile at `start`. Past an edge, the edge repeats.
auto clamped(const auto& start, const auto& offset, const auto& extent) {
  return min(saturating_sub(start + offset, radius), extent - 1);
}

// Both tensors are indexed (channel, y, x). How that maps to memory is up to the views that the host passes.
void blur_tiles(Tensor<const u8> in, Tensor<u8> out) {
  const auto channel = cube_pos_z(), row = unit_pos_y(), column = unit_pos_x();
  const auto height = in.shape(1), width = in.shape(2);
  const auto left = cast<usize>(cube_pos_x()) * tile;

  const Tensor<u8> patch = SharedMemory<u8>(padded * padded).view({padded, padded});
  const Tensor<u32> across = SharedMemory<u32>(padded * tile).view({padded, tile});

  // `range` is a loop on the device. This one repeats only if there are more tiles than cubes.
  for (auto top : range(cube_pos_y() * tile, height, cube_count_y() * tile)) {
    // The units fetch the patch together, each pixel once, though up to 81 results depend on it.
    for (auto i : range(unit_pos(), padded * padded, cube_dim())) {
      patch[i] = in(channel, clamped(top, i / padded, height), clamped(left, i % padded, width));
    }
    sync_cube();  // From here on, a unit may read what the others wrote.

    for (auto y : range(row, padded, tile)) {
      across(y, column) = weighted_sum([&](auto k) { return patch(y, column + k); });
    }
    sync_cube();

    // The last tiles may hang over the picture's edge. Without this guard, the download would throw a BoundsError.
    if_(top + row < height && left + column < width, [&] {
      const auto sum = weighted_sum([&](auto k) { return across(row + k, column); });
      out(channel, top + row, left + column) = cast<u8>((sum + total_weight / 2) / total_weight);
    });
  }
}

const Kernel blur_kernel{"blur", blur_tiles};  // A function serves as well as a lambda.

Picture blur(const Device& device, const Picture& picture) {
  // A view copies nothing: this one only reorders the strides of the file's (y, x, channel).
  const auto by_channel = [&](const Buffer<u8>& buffer) {
    return buffer.view({picture.height, picture.width, picture.channels}).permute({2, 0, 1});
  };
  const Buffer<u8> in = device.upload(picture.bytes), out = device.empty<u8>(in.size());

  const int rows = std::min(picture.height, 65535 * tile);  // A launch has at most 65,535 cubes along y.
  device.launch(blur_kernel, cover_units({picture.width, rows, picture.channels}, {tile, tile}), by_channel(in),
                by_channel(out));
  return {picture.width, picture.height, picture.channels, out.download()};
}

// The same filter in plain C++, to check the device's result.
Picture blur_on_host(Picture picture) {
  const auto filter = [](const auto& values, i64 extent, i64 stride) {
    std::vector<u32> sums(values.size());
    for (i64 i = 0; i < std::ssize(sums); ++i) {
      const i64 position = i / stride % extent;
      for (int k = -radius; k <= radius; ++k) {
        sums[i] += weights[k + radius] * values[i + (std::clamp(position + k, i64{0}, extent - 1) - position) * stride];
      }
    }
    return sums;
  };
  const std::vector<u32> across = filter(picture.bytes, picture.width, picture.channels);
  const std::vector<u32> sums = filter(across, picture.height, i64{picture.width} * picture.channels);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    picture.bytes[i] = static_cast<u8>((sums[i] + total_weight / 2) / total_weight);
  }
  return picture;
}

// Neither side is a multiple of the tile.
Picture test_card() {
  Picture card{150, 100, 3, {}};
  for (int y = 0; y < card.height; ++y) {
    for (int x = 0; x < card.width; ++x) {
      for (const int value : {(x / 10 + y / 10) % 2 * 255, x, x * y}) card.bytes.push_back(static_cast<u8>(value));
    }
  }
  return card;
}

}  // namespace

int main(int argc, char** argv) try {
  const char* const usage = "usage: 02_blur IN.png|jpg [OUT.png]";
  if (argc > 3 || std::any_of(argv + 1, argv + argc, [](const char* word) { return word[0] == '-'; })) {
    std::fprintf(stderr, "%s\n", usage);
    return 2;
  }
  if (argc == 3) expect_png_name(argv[2]);
  if (argc == 1) std::printf("%s\nNo picture was given, so this blurs a test card and writes nothing.\n", usage);

  const Picture picture = argc == 1 ? test_card() : load_picture(argv[1]);
  const Device device = Device::open();
  const Picture blurred = blur(device, picture);
  if (blurred.bytes != blur_on_host(picture).bytes) throw std::runtime_error("the device and the host disagree");
  std::printf("blurred %d x %d x %d bytes on %s, and every one agrees with the host\n", picture.width, picture.height,
              picture.channels, device.name().c_str());

  if (argc > 1) {
    const std::string path = argc == 3 ? argv[2] : std::filesystem::path(argv[1]).stem().string() + "_blurred.png";
    save_png(blurred, path);
    std::printf("wrote %s\n", path.c_str());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "02_blur: %s\n", error.what());
  return 1;
}
