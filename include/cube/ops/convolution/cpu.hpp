// Convolution on `cpu`: matmul's register-blocked product, with a left operand that is read in place.
//
// Once the images are padded, the im2col matrix is a strided view of them, in which an element's offset is that of its
// pixel plus that of its k. The inner loop takes both from small tables, and broadcasts the element to the lanes, which
// are output channels. So only the weights are packed, in strips of one column for each unit.
#pragma once

#include <cube/ops/convolution/product.hpp>
#include <cube/ops/matmul/common/cpu_packing.hpp>

namespace cube::ops::detail::conv {

/// The part of a product that each cube takes.
struct CpuBlocks {
  /// The sums of a block stay in the L2 cache, and a strip of weights for one step along k stays in L1.
  static constexpr u32 max_pixels = 840, max_channels = 256, max_sums = 56 * 1024, strip_floats = 4096;

  u32 pixels, channels;

  /// Tall blocks come first, since each packs its weights again. The order of a sum does not depend on them.
  static CpuBlocks choose(const ProductPlan& plan, const ProductShape& shape, u32 threads) {
    const auto even_part = [](u64 extent, u32 max, u32 multiple) {
      return static_cast<u32>(round_up(divide_up(extent, divide_up(extent, max / multiple * multiple)), multiple));
    };
    CpuBlocks blocks{even_part(shape.pixels, max_pixels, plan.rows), 0};
    blocks.channels = even_part(shape.channels, std::min(max_sums / blocks.pixels, max_channels), plan.columns);
    while (shape.count_blocks(blocks.pixels, blocks.channels) < u64{4} * (threads - 1)) {
      const bool can_narrow = blocks.channels > plan.columns, can_shorten = blocks.pixels > 8 * plan.rows;
      if (can_shorten && (blocks.pixels > 4 * blocks.channels || !can_narrow)) {
        blocks.pixels = round_up(blocks.pixels / 2, plan.rows);
      } else if (can_narrow) {
        blocks.channels = round_up(blocks.channels / 2, plan.columns);
      } else {
        break;
      }
    }
    return blocks;
  }
};

/// A tile is two vectors wide. Each of its rows takes a register for an address, which limits it to 8 with AVX-512. A
/// small image gets one row fewer if that leaves less of the last tile unused: 49 pixels are 10 tiles of 5, or 9 of 6.
inline ProductPlan plan_registers(const ProductPlan& plan, const ProductShape& shape, const Target& target) {
  const u32 rows = target.simd_bytes() == 64 ? 8 : 6;
  const bool is_wasteful = 20 * round_up(shape.pixels, rows) > 21 * round_up(shape.pixels, rows - 1);
  // The window is in the strides of the patches, so one kernel serves all windows.
  return {{}, false, plan.is_k_major, is_wasteful ? rows - 1 : rows, 2 * simd_lanes_of(target)};
}

/// The images as f32 with their padding: a copy, unless they are that already.
template <class In>
TensorView<f32> padded_images(const DeviceOrStream& on, const TensorView<In>& in, const ProductPlan& plan) {
  const WindowAxis &y = plan.window.y, &x = plan.window.x;
  const bool has_padding = y.padding != 0 || x.padding != 0;
  if constexpr (std::is_same_v<In, f32>) {
    if (!has_padding) return in;
  }
  const u64 height = in.shape(2), width = in.shape(3);
  const Shape shape{in.shape(0), in.shape(1), y.padded(height), x.padded(width)};
  if (cube::detail::View::count_of(shape) > std::numeric_limits<i64>::max() / sizeof(f32)) {
    refuse("conv2d", "with a padding of ", y.padding, " by ", x.padding, ", the images have the shape ", shape,
           ", and no memory holds the copy of them that `cpu` needs. Use less padding");
  }
  const TensorView<f32> padded = scratch_images<f32>(on, shape, plan.channels_last);
  if (has_padding) run_elementwise(on, identity_function<f32>(), padded, 0.0f);
  const auto widen = DeviceFunction<f32(In)>::stateless([](const auto& value) { return value; }, Bounds::unchecked);
  run_elementwise(on, widen, padded.slice(2, y.padding, y.padding + height).slice(3, x.padding, x.padding + width), in);
  return padded;
}

/// The im2col matrices as a view of the padded images: an axis of groups, three of output pixels, and three of k.
inline TensorView<f32> patches_of(const TensorView<f32>& padded, const ProductPlan& plan, u64 groups,
                                  const Shape& out) {
  const WindowAxis &y = plan.window.y, &x = plan.window.x;
  const u64 channels = padded.shape(1) / groups;
  Layout patches;
  patches.add_axis(groups, channels * padded.stride(1));
  patches.add_axis(out[0], padded.stride(0));
  patches.add_axis(out[2], y.stride * padded.stride(2));
  patches.add_axis(out[3], x.stride * padded.stride(3));
  if (!plan.channels_last) patches.add_axis(channels, padded.stride(1));
  patches.add_axis(y.size, y.dilation * padded.stride(2));
  patches.add_axis(x.size, x.dilation * padded.stride(3));
  if (plan.channels_last) patches.add_axis(channels, padded.stride(1));
  return patches.applied_to(padded);
}

/// Fills a table with the offsets of `count` positions of the three axes from `axis` on. Further entries repeat the
/// last one, so a tile that is cut off reads valid memory.
inline void tabulate(const Slice<usize>& table, const Tensor<const f32>& patches, int axis, const Var<usize>& first,
                     const Var<u32>& count, const Var<u32>& entries) {
  sync_cube();
  for (auto start : range(0, entries, cube_dim())) {
    const Var<u32> i = start + unit_pos();
    table[i] = offset_of(patches, first + cube::min(i, count - 1), axis, axis + 3);
  }
  sync_cube();
}

/// The output is NHWC.
template <class Weight>
void convolve_cpu(const ProductPlan& plan, const Block& block, const Tensor<const f32>& patches,
                  const Tensor<const Weight>& weights, const Position& shape, const StoreResult& store) {
  const u32 units = cube_dim(), height = plan.rows, step = CpuBlocks::strip_floats / units, pitch = step + 1;
  const Var<u32> strips = (block.channels + (units - 1)) / units;
  const Var<u32> rows = (block.pixels + (height - 1)) / height * height;
  const gemm::Operand<Weight> filters{Role::b, {plan.is_k_major, 1}, weights};
  const Slice<const f32> images = patches.slice(block.group * patches.stride(0), patches.size());
  const SharedMemory<usize> pixel_offsets(round_up(CpuBlocks::max_pixels, units)), k_offsets(step);
  const LocalArray<f32> sums(CpuBlocks::max_sums / units), packed(CpuBlocks::max_channels / units * pitch);

  tabulate(pixel_offsets, patches, 1, block.first_pixel, block.pixels, rows);
  for (auto i : range(rows * strips)) sums[i] = 0;
  for (auto k : range(0, block.depth, step)) {
    const Var<u32> depth = cast<u32>(cube::min(block.depth - k, step));
    tabulate(k_offsets, patches, 4, k, depth, depth);
    // Weights that are stored k by n are packed all together, which reads them in long runs.
    const gemm::Coordinate corner{0, block.group, 0, block.first_channel};
    if (!plan.is_k_major) gemm::pack_strips(filters, packed, pitch, corner, strips, k, depth);
    for (auto strip : range(strips)) {
      if (plan.is_k_major) gemm::pack_transposed_strip(filters, packed, corner.moved(0, strip * units), k, depth);
      const Slice<f32> columns = plan.is_k_major ? Slice<f32>(packed) : packed.slice(strip * pitch, packed.size());
      for (auto row : range(0, rows, height)) {
        // A reinterpreted slice has a pointer of its own, which saves the loop two instructions for each row.
        std::vector<Slice<const Vector<f32, 1>>> pixels;
        for (u32 i = 0; i < height; ++i)
          pixels.push_back(reinterpret<Vector<f32, 1>>(images.slice(pixel_offsets[row + i], images.size())));
        Vars<f32> accumulators(height);
        for (auto n : range(depth)) {
          const auto column = columns[n];
          const auto offset = k_offsets[n];
          for (u32 i = 0; i < height; ++i) accumulators[i] += pixels[i][offset][0] * column;
        }
        for (u32 i = 0; i < height; ++i) sums[strip * rows + row + i] += accumulators[i];
      }
    }
  }

  for (auto row : range(block.pixels)) {
    const Var<usize> pixel = block.first_pixel + row, line = pixel / shape[2];
    const Var<usize> image = line / shape[1], y = line % shape[1], x = pixel % shape[2];
    for (auto strip : range(strips)) {
      const Var<u32> column = strip * units + unit_pos();
      if_(column < block.channels, [&] {
        store({image, y, x, block.output_channel(column)}, sums[strip * rows + row]);
      });
    }
  }
}

}  // namespace cube::ops::detail::conv
