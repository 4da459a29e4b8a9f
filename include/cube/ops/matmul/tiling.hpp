// The ways in which a product can be cut into tiles, and which of them suits it.
#pragma once

#include <cube/ops/layout.hpp>
#include <vector>

namespace cube::ops::detail {

/// From the fastest to the most general.
enum class Path : u8 {
  groups,     ///< tile loads and `multiply_add_async`
  planes,     ///< `copy_async` and `multiply_add`
  registers,  ///< no tensor cores
  columns,    ///< for a processor, and its only one
};

/// A cube computes `rows` by `columns` sums, from `depth` products at a time.
struct Tiling {
  const char* name;
  Path path;
  u32 rows, columns, depth, stages, units;

  bool operator==(const Tiling&) const = default;
};

/// Within a path, from the largest to the smallest.
inline constexpr Tiling tilings[] = {
    {"wgmma 128x256x64", Path::groups, 128, 256, 64, 4, 384}, {"wgmma 128x128x64", Path::groups, 128, 128, 64, 6, 384},
    {"mma 128x256x64", Path::planes, 128, 256, 64, 3, 256},   {"mma 128x128x32", Path::planes, 128, 128, 32, 4, 128},
    {"mma 64x64x64", Path::planes, 64, 64, 64, 3, 128},       {"fma 128x128x8", Path::registers, 128, 128, 8, 2, 256},
    {"fma 64x64x16", Path::registers, 64, 64, 16, 2, 256},    {"simd 384x32x512", Path::columns, 384, 32, 512, 1, 32},
    {"simd 384x16x512", Path::columns, 384, 16, 512, 1, 16},
};

/// How a matrix lies in memory, from the best case to the worst.
enum class Fit : u8 {
  nested,   ///< aligned, and each stride spans the axes after it, as a tensor map needs
  aligned,  ///< Its rows are consecutive, and begin at multiples of 16 bytes.
  loose,
};

template <class T>
Fit fit_of(const TensorView<T>& view) {
  constexpr u64 max_extent = u64{1} << 30, max_stride = u64{1} << 36;
  const Layout layout(view);
  if (!layout.has_aligned_rows(full_width<T>) || layout.count() == 0) return Fit::loose;
  u64 inner = 1;
  for (std::size_t axis = layout.rank(); axis-- > 0;) {
    if (layout.shape[axis] == 1) continue;
    if (layout.strides[axis] < inner || layout.strides[axis] > max_stride || layout.shape[axis] > max_extent)
      return Fit::aligned;
    inner = layout.strides[axis] * layout.shape[axis];
  }
  return Fit::nested;
}

/// What the choice depends on.
struct Problem {
  Target target;
  u32 multiprocessors;
  u64 matrices, rows, columns;
  bool has_halves;       ///< The factors have 16 bits.
  Fit fit = Fit::loose;  ///< of the worse factor

  u64 tiles(const Tiling& tiling) const {
    return matrices * divide_up(rows, tiling.rows) * divide_up(columns, tiling.columns);
  }

  bool is_processor() const { return target.simd_bytes() != 0; }

  bool allows(const Tiling& tiling) const {
    if (tiling.path == Path::columns)
      return tiling.columns * sizeof(f32) == 2 * most(target.simd_bytes(), 32) && is_processor();
    if (tiling.path == Path::registers || is_processor()) return !is_processor();
    const u32 shared_bytes = (tiling.rows + tiling.columns) * tiling.depth * tiling.stages * 2;
    if (!has_halves || shared_bytes > target.max_shared_bytes()) return false;
    return tiling.path == Path::groups ? target.has_group_mma() && fit == Fit::nested
                                       : target.has_async_copy() && fit != Fit::loose;
  }

  /// On the fastest path, the largest tiles that the matrix fills and that leave few multiprocessors idle.
  const Tiling& usual_tiling() const {
    const Tiling* best = nullptr;
    for (const Tiling& tiling : tilings) {
      if (!allows(tiling) || (tiling.path == Path::groups && least(rows, columns) < tiling.rows)) continue;
      if (best != nullptr && best->path != tiling.path) break;
      best = &tiling;
      if (rows >= tiling.rows && columns >= tiling.columns && 4 * tiles(tiling) >= u64{3} * multiprocessors) break;
    }
    return *best;  // NOLINT(clang-analyzer-core.uninitialized.UndefReturn): each target is allowed one
  }

  /// Those that are the usual one for some number of multiprocessors.
  std::vector<const Tiling*> possible_tilings() const {
    constexpr u32 most_multiprocessors = 256;
    std::vector<const Tiling*> found;
    Problem other = *this;
    for (other.multiprocessors = 1; other.multiprocessors <= most_multiprocessors; ++other.multiprocessors) {
      if (found.empty() || found.back() != &other.usual_tiling()) found.push_back(&other.usual_tiling());
    }
    return found;
  }
};

}  // namespace cube::ops::detail
