// The matmul kernels (*paths*) with their tile sizes, and which of them can compute a given product.
//
// The output is m × n, and `depth` is a length along k.
#pragma once

#include <algorithm>
#include <cube/ops/common/layout.hpp>
#include <span>

namespace cube::ops::detail::gemm {

enum class Path : u8 {
  wgmma,      ///< tile loads and `multiply_add_async`
  mma,        ///< the kernel over tiles, on the tensor cores
  tiles,      ///< the same for the 8-bit types and f64, on whatever the GPU has for them
  simt,       ///< register tiles, without the tensor cores
  dot,        ///< a few rows times a `b` that is stored n by k
  axpy,       ///< a few rows times a `b` that is stored k by n
  cpu,        ///< packed operands, for the `cpu` device
  cpu_dot,    ///< `dot` for the `cpu` device
  cpu_axpy,   ///< `axpy` for the `cpu` device
  cpu_tiles,  ///< `tiles` for the `cpu` device
};

/// A cube, or a cluster of them, computes a tile of `rows` by `columns`, in steps of `depth` along k. On `cpu`, a tile
/// may be smaller.
struct Tiling {
  const char* name;
  Path path;
  u32 rows, columns, depth;
  u32 block;                  ///< the length of k after which the accumulators are flushed (common/kahan.hpp)
  u32 stages = 0;             ///< in shared memory; for `dot` and `axpy`, the loads of `b` that a unit has in flight
  u32 units = 0;              ///< in a cube; but see `cube_dim_of`
  u32 resident = 1;           ///< the cubes that fit a multiprocessor together
  u32 rate = 0;               ///< the multiply-adds that a multiprocessor can do in a cycle, if memory keeps up
  u32 cluster = 1;            ///< the cubes that divide a tile's rows, and share its loads of `b`
  bool is_ping_pong = false;  ///< The two groups of a `wgmma` cube take tiles in turn, and not half of each.

  u32 cube_rows() const { return rows / cluster; }
  bool is_for_cpu() const {
    return path == Path::cpu || path == Path::cpu_dot || path == Path::cpu_axpy || path == Path::cpu_tiles;
  }
  bool uses_tensor_cores() const { return path == Path::wgmma || path == Path::mma; }
  bool has_tiles() const { return path == Path::mma || path == Path::tiles || path == Path::cpu_tiles; }
  /// Of the tiles of both operands, for one step.
  u32 step_bytes(u32 element_bytes) const { return (rows + columns) * depth * element_bytes; }
  bool can_shrink() const { return is_for_cpu() && !has_tiles(); }
  bool is_gemv() const { return path == Path::dot || path == Path::axpy; }
  bool operator==(const Tiling&) const = default;
};

/// The rates are estimates from an H100's peaks, which are 2048 for `wgmma` and 128 for FMA. Narrow tiles get less, as
/// they load more from shared memory, or convert more, for each multiply-add. Users' autotune.txt files hold the names,
/// in this order.
// clang-format off
inline constexpr Tiling tilings[] = {
    // name, path, rows, columns, depth, block, stages, units, resident, rate, cluster, is_ping_pong
    {"wgmma 128x256x64", Path::wgmma,     128,  256,   64,  4096, 4, 384, 1, 2048},
    {"wgmma 128x192x64", Path::wgmma,     128,  192,   64,  4096, 4, 384, 1, 2048},
    {"wgmma 256x256x64 cluster",
                         Path::wgmma,     256,  256,   64,  4096, 4, 384, 1, 2048, 2},
    {"wgmma 256x128x64 ping-pong",
                         Path::wgmma,     256,  128,   64,  4096, 6, 384, 1, 2048, 2, true},
    {"wgmma 128x128x64", Path::wgmma,     128,  128,   64,  1024, 6, 384, 1, 2048},
    {"wgmma 128x64x64",  Path::wgmma,     128,   64,   64,  1024, 8, 384, 1, 1536},
    {"mma 128x256x64",   Path::mma,       128,  256,   64,  4096, 3, 256, 1, 1024},
    {"mma 128x128x32",   Path::mma,       128,  128,   32,  4096, 4, 128, 2, 1024},
    {"mma 64x64x64",     Path::mma,        64,   64,   64,  1024, 3, 128, 3,  768},
    {"mma 32x64x128",    Path::mma,        32,   64,  128,  1024, 4, 128, 2,  512},
    {"mma 16x64x128",    Path::mma,        16,   64,  128,  1024, 4, 128, 2,  384},
    {"simt 128x128x8",   Path::simt,      128,  128,    8,  2048, 2, 256, 2,  104},
    {"simt 64x64x16",    Path::simt,       64,   64,   16,  1024, 2, 256, 2,   72},
    {"dot 1x8",          Path::dot,         1,    8, 1024, 16384, 8, 128, 6,   48},
    {"dot 4x16",         Path::dot,         4,   16,  512, 16384, 8, 128, 4,   72},
    {"dot 8x16",         Path::dot,         8,   16,  512, 16384, 8, 128, 3,   80},
    {"axpy 1x32",        Path::axpy,        1,   32,  512, 16384, 8, 256, 3,   48},
    {"axpy 4x32",        Path::axpy,        4,   32,  512, 16384, 8, 256, 2,   72},
    {"axpy 8x32",        Path::axpy,        8,   32,  256, 16384, 4, 256, 1,   80},
    {"cpu 1056x768",     Path::cpu,      1056,  768,  512, 32768},
    {"cpu 1056x384",     Path::cpu,      1056,  384,  512, 32768},
    {"cpu dot 1",        Path::cpu_dot,     1,  384, 4096, 65536},
    {"cpu dot 16",       Path::cpu_dot,    16,   48, 1024, 65536},
    {"cpu axpy 1",       Path::cpu_axpy,    1, 4096,  256,  4096},
    {"cpu axpy 16",      Path::cpu_axpy,   16, 4128,  512,  4096},
};

/// For integers and floats of 8 bits. A step is 128 bytes of a row, which is the widest swizzle. It is also the
/// longest sum of floats that is left to the tensor cores, as in DeepSeek-V3.
inline constexpr Tiling byte_tilings[] = {
    {"tiles 128x256x128",     Path::tiles,     128, 256, 128, 65536, 4, 256, 1, 4096},
    {"tiles 128x128x128",     Path::tiles,     128, 128, 128, 65536, 6, 256, 1, 4096},
    {"tiles 64x64x128",       Path::tiles,      64,  64, 128, 16384, 3, 128, 3, 1536},
    {"tiles 16x64x128",       Path::tiles,      16,  64, 128, 16384, 4, 128, 4,  768},
    {"cpu tiles 256x256x128", Path::cpu_tiles, 256, 256, 128, 16384},
    {"cpu tiles 32x128x128",  Path::cpu_tiles,  32, 128, 128, 16384},
    {"cpu tiles 4x64x128",    Path::cpu_tiles,   4,  64, 128, 16384},
};

inline constexpr Tiling f64_tilings[] = {
    {"tiles 128x128x16",      Path::tiles,     128, 128,  16, 16384, 3, 256, 1, 56},
    {"tiles 64x64x16",        Path::tiles,      64,  64,  16, 16384, 3, 256, 2, 40},
    {"tiles 8x64x32",         Path::tiles,       8,  64,  32, 16384, 3, 128, 3, 16},
    {"cpu tiles 256x256x128", Path::cpu_tiles, 256, 256, 128, 16384},
    {"cpu tiles 32x128x128",  Path::cpu_tiles,  32, 128, 128, 16384},
    {"cpu tiles 4x64x128",    Path::cpu_tiles,   4,  64, 128, 16384},
};
// clang-format on

/// The path `tiles` gets fewer stages than its tiling names where they do not fit. It is chosen only if so many do.
/// A GPU with little shared memory needs room only for one, with bytes that are widened.
inline u32 min_stages(const Target& target) { return target.max_shared_bytes() >= 64 * 1024 ? 3 : 2; }

/// The tilings for operands whose elements have this size.
inline std::span<const Tiling> tilings_for(u32 bytes) {
  if (bytes == 1) return byte_tilings;
  if (bytes == sizeof(f64)) return f64_tilings;
  return tilings;
}

/// An output with at most this many rows is *thin*. One with so few columns is transposed first.
inline constexpr u64 thin_rows = 32;

/// The accumulators that a kernel for `cpu` keeps in vector registers, of which there are 16, or 32 with AVX-512.
struct RegisterTile {
  u32 units;          ///< in a cube: the lanes of one vector, or of two
  u32 rows, vectors;  ///< A unit has this many accumulators down and across.
  u32 columns;        ///< of the output

  RegisterTile(const Tiling& tiling, const Target& target) {
    const u32 lanes = simd_lanes_of(target), scale = target.simd_bytes() == 64 ? 2 : 1;
    if (tiling.path == Path::cpu) {
      units = 2 * lanes;
      rows = 6 * scale;
      vectors = 1;
    } else {
      units = lanes;
      rows = std::min(tiling.rows, 4U);
      vectors = rows == 1 ? (tiling.path == Path::cpu_dot ? 4 : 8) : 3 * scale;
    }
    columns = tiling.path == Path::cpu_dot ? vectors : vectors * units;
  }
};

/// The path `dot` divides a tile's columns among this many planes, whatever their size.
inline constexpr u32 dot_planes = 4;

inline u32 cube_dim_of(const Tiling& tiling, const Target& target) {
  if (tiling.path == Path::cpu_tiles) return 1;  // This leaves the number to the tile language.
  if (tiling.is_for_cpu()) return RegisterTile(tiling, target).units;
  return tiling.path == Path::dot ? dot_planes * target.plane_dim() : tiling.units;
}

/// How a matrix lies in memory, from the best case to the worst. Users' autotune.txt files hold these numbers.
enum class Alignment : u8 {
  tensor_map,  ///< as `rows`, and each stride spans the axes after it, as a tensor map needs
  rows,        ///< Its rows are contiguous, and begin at multiples of 16 bytes.
  none,
};

inline Alignment alignment_of(const Layout& layout, u32 elements_in_access) {
  constexpr u64 max_extent = u64{1} << 30, max_stride = u64{1} << 36;
  if (!layout.has_aligned_rows(elements_in_access) || layout.count() == 0) return Alignment::none;
  u64 inner = 1;
  for (std::size_t axis = layout.rank(); axis-- > 0;) {
    if (layout.shape[axis] == 1) continue;
    if (layout.strides[axis] < inner || layout.strides[axis] > max_stride || layout.shape[axis] > max_extent)
      return Alignment::rows;
    inner = layout.strides[axis] * layout.shape[axis];
  }
  return Alignment::tensor_map;
}
template <class T>
Alignment alignment_of(const TensorView<T>& view) {
  return alignment_of(Layout(view), full_width<T>);
}

/// An operand is passed as it is stored, with its contiguous axis last.
struct OperandLayout {
  bool is_k_major;   ///< k is that axis: `a` is stored m by k, or `b` n by k.
  u32 vector_width;  ///< It is made of aligned vectors of this many elements: 1, 4 or 8.

  bool operator==(const OperandLayout&) const = default;
};

/// What the choice of a kernel depends on.
struct Problem {
  Target target;
  u32 multiprocessors;
  u64 matrices, rows, columns, depth;
  u32 a_bytes, b_bytes;  ///< of an element
  OperandLayout b;
  /// The worse of the operands' alignments, or `none` for types that the tensor cores do not take.
  Alignment alignment = Alignment::none;
  bool has_integers = false;

  bool is_on_cpu() const { return is_cpu(target); }
  u32 sum_bytes() const { return std::max<u32>(a_bytes, sizeof(f32)); }

  bool allows(const Tiling& tiling) const {
    if (tiling.is_for_cpu() != is_on_cpu() || tiling.cluster > target.max_cluster_dim()) return false;
    // Without asynchronous copies there is one stage, and products may pass through a third as much memory again.
    const u64 stage_bytes = (tiling.cube_rows() + tiling.columns) * tiling.depth * sizeof(f16);
    const u64 bytes = target.has_async_copy() ? stage_bytes * tiling.stages : stage_bytes * 4 / 3;
    if (tiling.uses_tensor_cores() && bytes > target.max_shared_bytes()) return false;
    switch (tiling.path) {
      case Path::wgmma: return target.has_group_mma() && alignment == Alignment::tensor_map;
      case Path::mma: return target.has_tile_mma<f16>() && alignment != Alignment::none;
      // For 8-bit floats, the widest tile has no room for the second set of accumulators, which take each step's sums.
      case Path::tiles:
        return (tiling.columns <= 128 || has_integers) &&
               min_stages(target) * tiling.step_bytes(a_bytes) <= target.max_shared_bytes();
      case Path::dot:
      case Path::cpu_dot: return rows <= thin_rows && b.is_k_major;
      case Path::axpy:
      case Path::cpu_axpy: return rows <= thin_rows && !b.is_k_major;
      // With the narrowest vectors a cube has the fewest units, whose local arrays cannot hold the larger tile.
      case Path::cpu: return tiling.columns == (target.simd_bytes() == 16 ? 384 : 768);
      default: return true;
    }
  }
};

}  // namespace cube::ops::detail::gemm
