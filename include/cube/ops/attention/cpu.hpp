// The attention kernels for `cpu`, where the units of a cube are the lanes of one or two vectors.
//
// Units exchange values through shared memory. Barriers are free in so small a cube, while a plane operation would make
// every value as wide as a plane.
#pragma once

#include <algorithm>
#include <cube/ops/attention/split_kv.hpp>
#include <vector>

namespace cube::ops::detail {

/// A head as strips of one element for each unit. The last strip may reach past its end.
class Strips {
 public:
  explicit Strips(u32 head_size) : count(divide_up(head_size, cube_dim())), head_size_(head_size) {}

  static Var<u32> column(const Var<u32>& strip) { return strip * cube_dim() + unit_pos(); }
  Var<bool> is_inside(const Var<u32>& strip) const {
    return head_size_ % cube_dim() == 0 || column(strip) < head_size_;
  }

  template <class T>
  Var<f32> read(const Heads<T>& tensor, const Var<usize>& row, const Var<u32>& strip) const {
    return select(
        is_inside(strip), [&] { return tensor.read(row, column(strip)); }, 0);
  }

  /// The largest divisor of the number of strips, up to `limit`.
  u32 largest_divisor(u32 limit) const {
    while (count % limit != 0) --limit;
    return limit;
  }

  const u32 count;

 private:
  u32 head_size_;
};

/// Gives each unit `f` folded over the values of all.
template <class F>
Var<f32> fold_units(const Var<f32>& own, Var<f32> result, const F& f) {
  const SharedMemory<f32> all(cube_dim());
  sync_cube();
  all[unit_pos()] = own;
  sync_cube();
  for (auto unit : range(cube_dim())) result = f(result, all[unit]);
  return result;
}

/// The accumulators for the weighted sum of values, for each row. The units lie along the head, so a weight is one
/// scalar for all of them.
class ValueAccumulators {
 public:
  ValueAccumulators(const Strips& strips, u32 rows) : strips_(strips), accumulators_(rows * strips.count) {
    for (auto i : range(accumulators_.size())) accumulators_[i] = 0;
  }

  Var<f32> at(const Var<u32>& row, const Var<u32>& strip) const { return accumulators_[row * strips_.count + strip]; }

  /// Rescales `height` rows from `top` on and adds a block of keys, in register tiles of `height` rows by `width`
  /// strips. The block is summed on its own first, so that its terms are not rounded to the precision of a long sum.
  template <class Weight, class Value>
  void add(const Var<u32>& top, u32 height, u32 width, const Slice<const f32>& factors, const Var<u32>& keys,
           const Weight& weight, const Value& value) const {
    for (auto left : range(0, strips_.count, width)) {
      Vars<f32> tile(height * width);
      for (auto key : range(keys)) {
        for (u32 j = 0; j < width; ++j) {
          const Var<f32> element = value(key, left, j);
          for (u32 i = 0; i < height; ++i) tile[i * width + j] += weight(key, i) * element;
        }
      }
      for (u32 i = 0; i < height * width; ++i) {
        const Var<u32> row = top + i / width, strip = left + i % width;
        accumulators_[row * strips_.count + strip] = at(row, strip) * factors[row] + tile[i];
      }
    }
  }

 private:
  const Strips& strips_;
  LocalArray<f32> accumulators_;
};

/// The rows of a cube in prefill. The heads that share a KV head are neighbours in it, so they share the loads of k and
/// v. The tile then also spans few queries, so under a causal mask it computes little beyond the diagonal.
class QueryTile {
 public:
  template <class Operands>
  explicit QueryTile(const Operands& in) : group_(in.group), first_head_(in.kv_head * in.group) {
    const u32 height = cube_dim();
    const Var<usize> all = in.q.rows() * in.group;
    // The last queries see the most keys, so their cubes start first.
    first_ = ((all - 1) / height - in.task) * height;
    count = cast<u32>(min(all - first_, height));
    const Var<usize> last_query = row(height).query;
    for (auto query : range(in.plan.has_positions ? row(0).query : last_query, last_query + 1))
      key_limit = max(key_limit, in.visibility.key_limit(query));
  }

  /// Past the last row, it gives that one again.
  QueryRow row(const Var<u32>& number) const {
    const Var<usize> index = first_ + min(number, count - 1);
    return {first_head_ + index % group_, index / group_};
  }

  Var<u32> count;
  Var<usize> key_limit;  ///< the largest among its queries

 private:
  Var<usize> group_, first_head_, first_;
};

/// For the scores, each unit has one row. So an element of k is a broadcast scalar, and the softmax needs no reduction
/// across lanes.
template <class Operands>
void prefill_on_cpu(const Operands& in) {
  const AttentionPlan& plan = in.plan;
  const bool has_32_registers = plan.simd_lanes == 16;
  const u32 rows = cube_dim(), block = 48, keys_at_once = has_32_registers ? 12 : 6;
  const u32 rows_at_once = has_32_registers ? 8 : 4;
  const Strips strips(plan.head_size);
  const u32 pitch = strips.count * rows;
  const QueryTile tile(in);
  const QueryRow own = tile.row(unit_pos());
  const Var<usize> own_limit = in.visibility.key_limit(own.query), q_row = in.q.row(own.head, own.query);

  const LocalArray<f32> q(plan.head_size);
  for (auto column : range(plan.head_size)) q[column] = in.q.read(q_row, column) * in.scale;

  // Keys and values are first copied here as f32. In the KV cache their rows may lie a multiple of 1 KiB apart, and
  // would then evict each other from the processor's cache.
  const SharedMemory<f32> staged(block * pitch), weights(block * rows), per_row(rows);
  const auto stage = [&](const auto& tensor, const Var<usize>& first, const Var<u32>& count) {
    sync_cube();
    for (auto key : range(count)) {
      const Var<usize> row = tensor.row(in.kv_head, min(first + key, tile.key_limit - 1));
      const u32 width = strips.largest_divisor(4);
      for (auto left : range(0, strips.count, width)) {
        for (u32 j = 0; j < width; ++j)
          staged[key * pitch + Strips::column(left + j)] = strips.read(tensor, row, left + j);
      }
    }
    sync_cube();
  };

  const ValueAccumulators accumulators(strips, rows);
  const LocalArray<f32> bias(plan.has_mask ? block : 1);
  Var<f32> maximum = no_maximum, total_weight;
  for (auto start : range(0, tile.key_limit, block)) {
    const Var<u32> keys = cast<u32>(min(tile.key_limit - start, block));
    const Var<u32> padded_keys = (keys + (keys_at_once - 1)) / keys_at_once * keys_at_once;
    if (plan.has_mask) {
      Var<f32> highest = masked_score;
      for (auto key : range(padded_keys)) {
        bias[key] = select(in.visibility.is_unmasked(own, start + min(key, keys - 1)), 0.0f, masked_score);
        highest = fast_max(highest, bias[key]);
      }
      continue_if(fold_units(highest, masked_score, fast_max) != 0);
    }

    stage(in.k, start, padded_keys);
    const Var<f32> old_maximum = maximum;
    for (auto first : range(0, keys, keys_at_once)) {
      Vars<f32> scores(keys_at_once);
      for (auto column : range(plan.head_size)) {
        const Var<u32> at = first * pitch + column;
        for (u32 i = 0; i < keys_at_once; ++i) scores[i] += staged[at + i * pitch] * q[column];
      }
      for (u32 i = 0; i < keys_at_once; ++i) weights[Strips::column(first + i)] = scores[i];
    }
    for (auto key : range(keys)) {
      Var<f32> score = weights[Strips::column(key)];
      score = score_if_visible(start + key < own_limit, score);
      if (plan.has_mask) score = select(bias[key] == 0, score, masked_score);
      weights[Strips::column(key)] = score;
      maximum = fast_max(maximum, score);
    }

    const Var<f32> factor = softmax_weight(plan, old_maximum - maximum);
    Var<f32> block_weight;
    for (auto key : range(keys)) {
      const Var<f32> weight = softmax_weight(plan, weights[Strips::column(key)] - maximum);
      weights[Strips::column(key)] = weight;
      block_weight += weight;
    }
    total_weight = total_weight * factor + block_weight;
    per_row[unit_pos()] = factor;

    stage(in.v, start, keys);
    for (auto top : range(0, tile.count, rows_at_once)) {
      accumulators.add(
          top, rows_at_once, 1, per_row, keys,
          [&](const Var<u32>& key, u32 i) -> Var<f32> { return weights[key * rows + top + i]; },
          [&](const Var<u32>& key, const Var<u32>& strip, u32) -> Var<f32> {
            return staged[key * pitch + Strips::column(strip)];
          });
    }
  }

  sync_cube();
  per_row[unit_pos()] = softmax_denominator(total_weight, maximum);
  sync_cube();
  if (plan.has_log_sum_exp)
    if_(unit_pos() < tile.count, [&] { in.write_log_sum_exp(own, maximum, per_row[unit_pos()]); });
  for (auto number : range(tile.count)) {
    const QueryRow row = tile.row(number);
    const Var<usize> out_row = in.out.row(row.head, row.query);
    const Var<f32> total = per_row[number];
    for (auto strip : range(strips.count)) {
      if_(strips.is_inside(strip),
          [&] { in.out.write(out_row, Strips::column(strip), weighted_mean(accumulators.at(number, strip), total)); });
    }
  }
  in.visibility.check_position(in.visibility.position(own.query));
}

/// The start of `memory` holds `vectors * cube_dim()` runs of `cube_dim()` floats. This sums each run, leaves the sums
/// further on in `memory`, and returns their offset. Adding neighbours, round by round, takes fewer shuffles than
/// reducing each run alone.
inline u32 sum_runs(const SharedMemory<f32>& memory, const Var<u32>& vectors, u32 max_vectors) {
  const auto pairs = reinterpret<Vector<f32, 2>>(memory);
  u32 from = 0;
  for (u32 length = cube_dim(); length > 1; length /= 2) {
    const u32 to = from + max_vectors * length * cube_dim();
    sync_cube();
    for (auto i : range(vectors * (length / 2)))
      memory[to + Strips::column(i)] = lane_sum(pairs[from / 2 + Strips::column(i)]);
    from = to;
  }
  return from;
}

/// Reads one element from each cache line of a block of k and v, so that many lines are in flight at once. The products
/// alone would wait for them nearly one by one, since the hardware does not prefetch rows that lie far apart.
template <class Operands>
void prefetch(const Operands& in, const Var<usize>& start, const Var<u32>& keys) {
  using Element = value_t<decltype(in.k.element(0, 0))>;
  using Bits = std::conditional_t<sizeof(Element) == 2, u16, u32>;
  constexpr u32 line_bytes = 64;
  Var<Bits> all;
  for (auto key : range(keys)) {
    for (u32 column = 0; column < in.plan.head_size; column += line_bytes / sizeof(Element)) {
      for (const auto& tensor : {in.k, in.v})
        all |= bit_cast<Bits>(tensor.element(tensor.row(in.kv_head, start + key), column));
    }
  }
  // A read that nothing uses would be dropped.
  const SharedMemory<Bits> unused(cube_dim());
  unused[unit_pos()] = all;
}

/// The units lie along the head for both products, so k and v are read once, straight from the KV cache. For the
/// softmax between the products, each unit has one key.
template <class Operands>
void decode_on_cpu(const Operands& in, const KeySplit<Operands>& split) {
  const AttentionPlan& plan = in.plan;
  const u32 lanes = cube_dim(), heads = plan.decoded_heads, block = 64, keys_at_once = heads < 4 ? 4 : 2;
  const Strips strips(plan.head_size);

  const LocalArray<f32> q(heads * strips.count), maxima(heads), total_weights(heads);
  for (auto head : range(heads)) {
    const QueryRow row = split.row(head);
    for (auto strip : range(strips.count))
      q[head * strips.count + strip] = strips.read(in.q, in.q.row(row.head, row.query), strip) * in.scale;
    maxima[head] = no_maximum;
    total_weights[head] = 0;
  }

  // The products are laid out as [run of `lanes` keys][head][key][lane], so those of a short block come first.
  const SharedMemory<f32> products(2 * heads * block * lanes), weights(heads * block), factors(heads);
  const ValueAccumulators accumulators(strips, heads);
  for (auto start : range(split.begin, split.end, block)) {
    const Var<u32> keys = cast<u32>(min(split.end - start, block)), runs = (keys + (lanes - 1)) / lanes;
    const auto is_visible = [&](const Var<u32>& head, const Var<u32>& key) -> Var<bool> {
      if (!plan.has_mask) return key < keys;
      return key < keys && in.visibility.is_unmasked(split.row(head), start + key);
    };
    if (plan.has_mask) {
      Var<f32> any;
      for (auto i : range(runs * heads)) any = select(is_visible(i % heads, Strips::column(i / heads)), 1, any);
      continue_if(fold_units(any, 0.0f, fast_max) == 0);
    }

    prefetch(in, start, keys);
    for (auto first : range(0, runs * lanes, keys_at_once)) {
      std::vector<Var<usize>> rows;
      for (u32 i = 0; i < keys_at_once; ++i) rows.push_back(in.k.row(in.kv_head, start + min(first + i, keys - 1)));
      Vars<f32> tile(heads * keys_at_once);
      for (auto strip : range(strips.count)) {
        for (u32 i = 0; i < keys_at_once; ++i) {
          const Var<f32> element = strips.read(in.k, rows[i], strip);
          for (u32 head = 0; head < heads; ++head)
            tile[head * keys_at_once + i] += q[head * strips.count + strip] * element;
        }
      }
      const Var<u32> corner = Strips::column(first / lanes * (heads * lanes) + first % lanes);
      for (u32 i = 0; i < tile.size(); ++i)
        products[corner + (i / keys_at_once * lanes + i % keys_at_once) * lanes] = tile[i];
    }
    const u32 scores = sum_runs(products, runs * heads, block / lanes * heads);

    for (auto head : range(heads)) {
      const auto score = [&](const Var<u32>& run) -> Var<f32> {
        const Var<f32> product = products[scores + Strips::column(run * heads + head)];
        return score_if_visible(is_visible(head, Strips::column(run)), product);
      };
      Var<f32> highest = maxima[head], block_weight;
      for (auto run : range(runs)) highest = fast_max(highest, score(run));
      const Var<f32> maximum = fold_units(highest, no_maximum, fast_max);
      for (auto run : range(runs)) {
        const Var<f32> weight = softmax_weight(plan, score(run) - maximum);
        weights[head * block + Strips::column(run)] = weight;
        block_weight += weight;
      }
      const Var<f32> factor = softmax_weight(plan, maxima[head] - maximum);
      total_weights[head] = total_weights[head] * factor + block_weight;
      maxima[head] = maximum;
      if_(unit_pos() == 0, [&] { factors[head] = factor; });
    }
    sync_cube();

    accumulators.add(
        0, heads, strips.largest_divisor(std::min(12 / heads, 8u)), factors, keys,
        [&](const Var<u32>& key, u32 head) -> Var<f32> { return weights[key + head * block]; },
        [&](const Var<u32>& key, const Var<u32>& left, u32 j) {
          return strips.read(in.v, in.v.row(in.kv_head, start + key), left + j);
        });
  }

  for (auto head : range(heads)) {
    const Var<usize> at = split.partials.offset(split.part, head);
    for (auto strip : range(strips.count))
      if_(strips.is_inside(strip),
          [&] { split.partials.memory[at + Strips::column(strip)] = accumulators.at(head, strip); });
    const Var<f32> total = fold_units(total_weights[head], 0.0f, [](auto a, auto b) { return a + b; });
    if_(unit_pos() == 0, [&] { split.partials.write_weights(at, maxima[head], total); });
  }
  split.finish();
}

}  // namespace cube::ops::detail
