// What the attention kernels on tiles share: the windows of one head, and the blocks of scores that a cube visits.
#pragma once

#include <cube/ops/attention/operands.hpp>
#include <cube/ops/attention/tiling.hpp>
#include <cube/tiles.hpp>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace cube::ops::detail {

using tiles::Tile;

/// Loads and stores runs of rows, for one head of a tensor of [batch..., heads, rows, head size].
template <class T>
class HeadRows {
 public:
  HeadRows(const Tensor<T>& tensor, const Sequence& sequence, const Var<usize>& head, u32 width)
      : tensor_(tensor), width_(width) {
    Var<usize> rest = sequence.number;
    for (int axis = sequence.batch_axes - 1; axis > 0; --axis) {
      matrix_.emplace(matrix_.begin(), rest % tensor.shape(axis));
      rest /= tensor.shape(axis);
    }
    if (sequence.batch_axes > 0) matrix_.emplace(matrix_.begin(), rest);
    matrix_.emplace_back(head);
  }

  /// Rows outside the tensor, and columns past the head size, are zeros.
  auto load(proxy::Index first, u32 count) const { return tiles::load(tensor_, corner(first), {count, width_}); }
  void store(proxy::Index first, const Tile<f32>& rows) const {
    tiles::store(tensor_, corner(first), tiles::cast<T>(rows));
  }

 private:
  std::vector<proxy::Index> corner(proxy::Index row) const {
    std::vector<proxy::Index> all = matrix_;
    all.insert(all.end(), {row, 0});
    return all;
  }

  Tensor<T> tensor_;
  u32 width_;
  std::vector<proxy::Index> matrix_;
};

/// The rows of one head that a cube keeps.
struct CubeRows {
  /// Consecutive cubes share a head, and so find the tiles that they go through in the cache. Under a causal mask the
  /// last queries and the first keys have the most work, so their cubes should start first.
  template <class T>
  CubeRows(const Tensor<T>& tensor, u32 rows, const Var<usize>& cubes_for_head, bool starts_with_last)
      : head_in_batch(cube_pos() / cubes_for_head),
        sequence{head_in_batch / tensor.shape(tensor.rank() - 3), tensor.rank() - 3},
        head(head_in_batch % tensor.shape(tensor.rank() - 3)),
        first(cube_pos() % cubes_for_head * rows) {
    if (starts_with_last) first = (cubes_for_head - 1) * rows - first;
  }

  Var<usize> head_in_batch;  ///< counted through all sequences
  Sequence sequence;
  Var<usize> head, first;
};

/// Which scores of a block count. Without a mask, only a block that `is_partial` computes that.
class BlockMask {
 public:
  BlockMask(const AttentionPlan& plan, const Var<bool>& is_partial, std::function<Tile<bool>()> find_visible)
      : is_partial_(is_partial), find_visible_(std::move(find_visible)) {
    if (plan.has_mask) visible.emplace(find_visible_());
  }

  /// Skips the work, with its loads, if the mask hides the whole block.
  template <class Work>
  void unless_all_hidden(const Work& work) const {
    if (!visible) return work();
    if_(tiles::tile_any(*visible), work);
  }

  Tile<f32> hide(Tile<f32> scores) const {
    if (visible) return tiles::select(*visible, scores, masked_score);
    if_(is_partial_, [&] { scores = tiles::select(find_visible_(), scores, masked_score); });
    return scores;
  }

  std::optional<Tile<bool>> visible;  ///< only if there is a mask

 private:
  Var<bool> is_partial_;
  std::function<Tile<bool>()> find_visible_;
};

/// The blocks of keys that a cube's queries see. Each is named by its end.
///
/// The last block ends with the last of those keys, and it is the first that is ragged: it begins before key 0, where a
/// load gives zeros. So no row past the keys in use is ever read, and TMA can still load every block. A causal diagonal
/// also crosses as few blocks as it can, whatever the numbers of queries and keys.
class KeyBlocks {
 public:
  KeyBlocks(const AttentionPlan& plan, const AttentionTiling& tiling, const Visibility& visibility, const CubeRows& own)
      : queries(tiles::min(own.first + tiles::row_indices(tiling.rows), visibility.queries - 1)),
        limits(tiles::map([&](const Var<usize>& query) { return visibility.key_limit(query); }, queries)),
        plan_(plan),
        visibility_(visibility),
        head_(own.head),
        size_(tiling.columns),
        min_limit_(visibility.key_limit(own.first)) {
    // This is scalar code, since a reduction of `limits` would rule out TMA.
    const Var<usize> last_query = min(own.first + tiling.rows, visibility.queries) - 1;
    last_end = visibility.key_limit(last_query);
    if (plan.has_positions) {
      for (auto query : range(own.first, last_query + 1).unroll(8)) {
        min_limit_ = min(min_limit_, visibility.key_limit(query));
        last_end = max(last_end, visibility.key_limit(query));
        max_position = max(max_position, visibility.position(query));
      }
    }
    first_end = select(last_end == 0, 0, (last_end - 1) % size_ + 1);
  }

  template <class T>
  auto load(const HeadRows<T>& rows, const Var<usize>& end, u32 blocks_back = 0) const {
    return rows.load(cast<i64>(end) - (blocks_back + 1) * size_, size_);
  }

  BlockMask mask(const Var<usize>& end) const {
    const auto find_visible = [this, end] {
      // How far each key lies before the block's end, and the range of those distances that each query sees.
      const Tile<u32> distances = size_ - tiles::column_indices(size_);
      const Tile<u32> hidden = tiles::cast<u32>(tiles::min(end - tiles::min(limits, end), size_));
      const Tile<bool> is_in_range = distances > hidden && distances <= cast<u32>(min(end, size_));
      if (!plan_.has_mask) return is_in_range;
      const auto is_unmasked = [&](const Var<bool>& is_key, const Var<usize>& query, const Var<u32>& distance) {
        return is_key && visibility_.is_unmasked({head_, query}, end - distance);
      };
      return tiles::map(is_unmasked, is_in_range, queries, distances);
    };
    return {plan_, (end < size_) | (end > min_limit_), find_visible};
  }

  const Tile<usize> queries;  ///< Past the last query, that one is repeated.
  const Tile<usize> limits;   ///< the `key_limit` of each
  Var<usize> first_end, last_end, max_position;

 private:
  const AttentionPlan& plan_;
  const Visibility& visibility_;
  Var<usize> head_;
  u32 size_;
  Var<usize> min_limit_;
};

/// 2 to each power.
inline Tile<f32> softmax_weights(const AttentionPlan& plan, const Tile<f32>& powers) {
  return tiles::map([&](const Var<f32>& power) { return softmax_weight(plan, power); }, powers);
}

/// `sum + a * b`. A product of f32 is summed on its own first, so that its terms are not rounded to the precision of a
/// long sum. For 16-bit types, the rounding of `a` outweighs that.
template <class T>
Tile<f32> add_product(const Tile<f32>& sum, const Tile<T>& a, const Tile<T>& b) {
  return sizeof(T) == sizeof(f32) ? sum + tiles::dot(a, b) : tiles::dot(a, b, sum);
}

/// Nothing is fused. `score * scale - maximum`, rounded once, would not be 0 for the largest score, and for a very
/// large one its weight would overflow. `add_product` would lose its accuracy too.
template <class Body>
const auto& tile_kernel_of(const char* name, Body body, SourceLocation at = SourceLocation::here()) {
  return cached_kernel(name, body, {.bounds = Bounds::unchecked, .fuse = false, .fills_outputs = true}, false, at);
}

}  // namespace cube::ops::detail
