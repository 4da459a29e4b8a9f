// The attention kernels for a GPU. They follow FlashAttention, but do not use the tensor cores.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/attention/split_kv.hpp>
#include <vector>

namespace cube::ops::detail {

/// The floats in a Float4, which is one access to shared memory.
inline constexpr u32 quad = 4;

/// How many elements of a tensor one load takes.
template <class T>
u32 load_width(const Heads<const T>&, bool has_vectors) {
  return has_vectors ? full_width<T> : 1;
}

/// `count` elements of a row, or zeros if they lie past the head's end.
template <class T>
Vars<f32> read_floats(const Heads<const T>& tensor, const Var<usize>& row, const Var<u32>& column, u32 count,
                      bool has_vectors, const Var<bool>& is_inside) {
  constexpr u32 width = full_width<T>;
  Vars<f32> floats;
  while (floats.size() < count) {
    const Var<u32> next = column + floats.size();
    if (has_vectors && count % width == 0) {
      const auto memory = tensor.template vector<width>(row, next);
      const auto all = select(is_inside, memory[0], 0);
      for (u32 i = 0; i < width; ++i) floats.emplace_back(cast<f32>(all[i]));
    } else {
      const auto element = [&] { return tensor.read(row, next); };
      floats.emplace_back(select(is_inside, element, 0));
    }
  }
  return floats;
}

/// Writes one, four or eight floats to shared memory.
inline void write_shared(const Slice<f32>& memory, const Var<u32>& offset, const Vars<f32>& x) {
  if (x.size() == 1) {
    memory[offset] = x[0];
    return;
  }
  const auto quads = reinterpret<Float4>(memory);
  const Float4 low{x[0], x[1], x[2], x[3]};
  if (x.size() == quad) {
    quads[offset / quad] = low;
    return;
  }
  // Eight units that are 32 bytes apart would have bank conflicts, unless four of them write their second half first.
  const Float4 high{x[4], x[5], x[6], x[7]};
  const Var<u32> first = (offset / quad + unit_pos() / 4) % 2;
  quads[offset / quad + first] = select(first == 0, low, high);
  quads[offset / quad + (1 - first)] = select(first == 0, high, low);
}

/// Reduces over the units whose positions in the plane differ only in the bits from `low` up to `high`.
template <class F>
Var<f32> butterfly(Var<f32> x, u32 low, u32 high, const F& f) {
  for (u32 bit = low; bit < high; bit *= 2) x = f(x, plane_shuffle_xor(x, bit));
  return x;
}
inline Var<f32> butterfly_sum(const Var<f32>& x, u32 low, u32 high) {
  return butterfly(x, low, high, [](auto a, auto b) { return a + b; });
}

/// The accumulators of earlier segments of keys. An f32 accumulator loses more of each term as it grows, so each
/// segment starts from zero.
class SavedAccumulators {
 public:
  static constexpr u32 segment = 1024;

  /// `zero_` is always 0, but the compiler cannot prove it. As a part of each index, it keeps the array in local memory
  /// and out of the registers.
  SavedAccumulators(const AttentionPlan& plan, u32 rows, u32 quads)
      : plan_(plan), quads_(quads), zero_(cast<u32>(cube_pos() / cube_count())), memory_(rows * (quads + 1)) {}

  /// Saves the accumulators, which must include all earlier segments, and resets them to zero.
  void save(std::vector<Float4>& accumulators, Vars<f32>& total_weights, const Vars<f32>& maxima) const {
    for (u32 i = 0; i < maxima.size(); ++i) {
      memory_[index(i, quads_)] = Float4{maxima[i], total_weights[i], 0, 0};
      total_weights[i] = 0;
      for (u32 c = 0; c < quads_; ++c) {
        memory_[index(i, c)] = accumulators[i * quads_ + c];
        accumulators[i * quads_ + c] = 0;
      }
    }
  }

  void add_to(std::vector<Float4>& accumulators, Vars<f32>& total_weights, const Vars<f32>& maxima) const {
    for (u32 i = 0; i < maxima.size(); ++i) {
      const Float4 maximum_and_weight = memory_[index(i, quads_)];
      const Var<f32> factor = softmax_weight(plan_, maximum_and_weight[0] - maxima[i]);
      total_weights[i] += maximum_and_weight[1] * factor;
      for (u32 c = 0; c < quads_; ++c) accumulators[i * quads_ + c] += memory_[index(i, c)] * factor;
    }
  }

 private:
  Var<u32> index(u32 row, u32 number) const { return zero_ + (row * (quads_ + 1) + number); }

  const AttentionPlan& plan_;
  u32 quads_;
  Var<u32> zero_;
  LocalArray<Float4> memory_;
};

/// A cube keeps its tile of q in shared memory, and stages k and v there block by block. A few rows are shared by
/// `across` units, which are eight on most targets. Each of those has every eighth key of a block for the scores, and
/// every eighth Float4 of the head for the output.
template <class Operands>
void prefill_with_simt(const Operands& in) {
  const AttentionPlan& plan = in.plan;
  const u32 across = prefill_units_across(target()), down = prefill_units_down, d = plan.head_size,
            rows = plan.tile_rows();
  const u32 own_rows = rows / down, own_quads = divide_up(d, across * quad);
  // The padding of both pitches spreads neighbouring rows over the banks.
  const u32 padded_size = own_quads * across * quad, pitch = padded_size + quad;
  const auto shared_bytes = [&](u32 keys) { return ((rows + keys) * pitch + rows * (keys + across)) * sizeof(f32); };
  // The longest block that still lets several cubes share a multiprocessor.
  const u32 shared_budget = std::min(63U * 1024, target().max_shared_bytes());
  u32 block = 64;
  while (block > across && shared_bytes(block) > shared_budget) block /= 2;
  const u32 own_keys = block / across, weight_pitch = block + across;

  const QueryTile tile(in);
  const Var<u32> x = unit_pos() % across, y = unit_pos() / across;
  const SharedMemory<f32> q(rows * pitch), staged(block * pitch), weights(rows * weight_pitch);
  const auto stage = [&](const SharedMemory<f32>& to, const auto& from, bool has_vectors, const auto& row_of) {
    const u32 width = load_width(from, has_vectors), chunks = padded_size / width;
    const u32 count = (&to == &q ? rows : block) * chunks;
    for (auto round : range(divide_up(count, cube_dim())).unroll(4)) {
      const Var<u32> i = round * cube_dim() + unit_pos(), row = i / chunks, column = i % chunks * width;
      if_(i < count, [&] {
        write_shared(to, row * pitch + column, read_floats(from, row_of(row), column, width, has_vectors, column < d));
      });
    }
  };
  const auto stage_block = [&](const auto& from, const Var<usize>& start) {
    sync_cube();
    stage(staged, from, plan.has_key_vectors,
          [&](const Var<u32>& key) { return from.row(in.kv_head, min(start + key, tile.key_limit - 1)); });
    sync_cube();
  };
  stage(q, in.q, plan.has_query_vectors, [&](const Var<u32>& number) {
    const QueryRow row = tile.row(number);
    return in.q.row(row.head, row.query);
  });

  std::vector<QueryRow> own;
  Vars<usize> limits;
  for (u32 i = 0; i < own_rows; ++i) {
    own.push_back(tile.row(y + i * down));
    limits.push_back(in.key_limit(own[i].query));
  }
  Vars<f32> maxima(own_rows, no_maximum), total_weights(own_rows);
  std::vector<Float4> accumulators(own_rows * own_quads);
  const SavedAccumulators saved(plan, own_rows, own_quads);
  for (auto start : range(0, tile.key_limit, block)) {
    if_((start != 0) & (start % SavedAccumulators::segment == 0), [&] {
      if_(start != SavedAccumulators::segment, [&] { saved.add_to(accumulators, total_weights, maxima); });
      saved.save(accumulators, total_weights, maxima);
    });

    // Bit `j` of a row's word tells whether it sees the unit's key `j`.
    Vars<u32> seen(own_rows);
    Var<u32> any;
    for (u32 i = 0; i < own_rows; ++i) {
      const Var<u32> keys = cast<u32>(min(limits[i] - min(start + x, limits[i]), block));
      seen[i] = (1u << (keys + (across - 1)) / across) - 1;
      for (u32 j = 0; plan.has_mask && j < own_keys; ++j)
        seen[i] ^= cast<u32>(j * across < keys && !in.is_unmasked(own[i], start + x + j * across)) << j;
      any |= seen[i];
    }
    // A block that is masked for the whole tile is skipped. The vote proves that the branch is uniform in each plane,
    // which keeps the shuffles below cheap.
    if (plan.has_mask) continue_if(plane_all(cube_max(any) == 0));

    // scores = q * k transposed
    stage_block(in.k, start);
    Vars<f32> scores(own_rows * own_keys);
    for (auto step : range(divide_up(d, quad)).unroll(2)) {
      for (u32 j = 0; j < own_keys; ++j) {
        const auto key = reinterpret<Float4>(staged)[(x + j * across) * (pitch / quad) + step];
        for (u32 i = 0; i < own_rows; ++i) {
          const auto query = reinterpret<Float4>(q)[(y + i * down) * (pitch / quad) + step];
          for (u32 e = 0; e < quad; ++e) scores[i * own_keys + j] += query[e] * key[e];
        }
      }
    }

    for (u32 i = 0; i < own_rows; ++i) {
      Var<f32> highest = maxima[i];
      for (u32 j = 0; j < own_keys; ++j) {
        Var<f32>& score = scores[i * own_keys + j];
        score = score_if_visible((seen[i] >> j & 1) != 0, score * in.scale);
        highest = max(highest, score);
      }
      highest = butterfly(highest, 1, across, [](auto a, auto b) { return max(a, b); });
      const Var<f32> factor = softmax_weight(plan, maxima[i] - highest);
      maxima[i] = highest;
      total_weights[i] *= factor;
      for (u32 c = 0; c < own_quads; ++c) accumulators[i * own_quads + c] *= factor;
      for (u32 j = 0; j < own_keys; ++j) {
        const Var<f32> weight = softmax_weight(plan, scores[i * own_keys + j] - highest);
        total_weights[i] += weight;
        weights[(y + i * down) * weight_pitch + x + j * across] = weight;
      }
    }

    // accumulators += weights * v
    stage_block(in.v, start);
    for (auto step : range(block / quad).unroll(2)) {
      for (u32 i = 0; i < own_rows; ++i) {
        const auto weight = reinterpret<Float4>(weights)[(y + i * down) * (weight_pitch / quad) + step];
        for (u32 key = 0; key < quad; ++key) {
          for (u32 c = 0; c < own_quads; ++c) {
            const auto value = reinterpret<Float4>(staged)[(step * quad + key) * (pitch / quad) + x + c * across];
            accumulators[i * own_quads + c] += weight[key] * value;
          }
        }
      }
    }
  }

  if_(tile.key_limit > SavedAccumulators::segment, [&] { saved.add_to(accumulators, total_weights, maxima); });
  for (u32 i = 0; i < own_rows; ++i) {
    const Var<f32> total = softmax_denominator(butterfly_sum(total_weights[i], 1, across), maxima[i]);
    const Var<usize> row = in.out.row(own[i].head, own[i].query);
    for (u32 c = 0; c < own_quads; ++c) {
      const Var<u32> column = (x + c * across) * quad;
      const auto result = [&](u32 e) { return weighted_mean(accumulators[i * own_quads + c][e], total); };
      const auto where_inside = [&](u32 e, const auto& write) {
        if_(y + i * down < tile.count && column + e < d, write);
      };
      if (plan.has_query_vectors) {
        where_inside(0, [&] { in.out.write(row, column, Float4{result(0), result(1), result(2), result(3)}); });
      } else {
        for (u32 e = 0; e < quad; ++e) where_inside(e, [&] { in.out.write(row, column + e, result(e)); });
      }
    }
  }
  for (const QueryRow& row : own) in.check_position(row.query);
}

/// A team of 8 units up to a whole plane reads a key's row straight into registers, and uses it for all of the cube's
/// heads. Each team has its own keys and its own online softmax, so the loop has no barrier.
template <class Operands>
void decode_with_simt(const Operands& in, const KeySplit<Operands>& split) {
  const AttentionPlan& plan = in.plan;
  const u32 d = plan.head_size, heads = plan.decoded_heads, width = load_width(in.k, plan.has_key_vectors);
  const u32 team = std::min(std::bit_ceil(std::max(d / width, 8u)), plane_dim()), teams = cube_dim() / team;
  const u32 chunks = divide_up(d, team * width), elements = chunks * width;
  const u32 keys_in_flight = elements <= 8 ? 4 : 2;
  const auto column = [&](u32 chunk) -> Var<u32> { return (chunk * team + unit_pos() % team) * width; };
  const auto read = [&](const auto& tensor, const Var<usize>& row, bool has_vectors) {
    Vars<f32> all;
    for (u32 chunk = 0; chunk < chunks; ++chunk) {
      for (const Var<f32>& x : read_floats(tensor, row, column(chunk), width, has_vectors, column(chunk) < d))
        all.push_back(x);
    }
    return all;
  };

  std::vector<Vars<f32>> q, accumulators(heads, Vars<f32>(elements));
  for (u32 head = 0; head < heads; ++head)
    q.push_back(read(in.q, in.q.row(split.row(head).head, split.row(head).query), plan.has_query_vectors));
  Vars<f32> maxima(heads, no_maximum), total_weights(heads);

  for (auto start : range(split.begin, split.end, teams * keys_in_flight)) {
    const auto key = [&](u32 i) -> Var<usize> { return start + i * teams + unit_pos() / team; };
    Vars<bool> is_visible;
    Var<bool> any;
    for (u32 i = 0; i < heads * keys_in_flight; ++i) {
      is_visible.emplace_back(key(i % keys_in_flight) < split.end);
      if (plan.has_mask)
        is_visible[i] = is_visible[i] && in.is_unmasked(split.row(i / keys_in_flight), key(i % keys_in_flight));
      any = any | is_visible[i];
    }
    if (plan.has_mask) continue_if(!plane_any(any));

    std::vector<Vars<f32>> k, v;
    for (u32 i = 0; i < keys_in_flight; ++i) {
      k.push_back(read(in.k, in.k.row(in.kv_head, min(key(i), split.end - 1)), plan.has_key_vectors));
      v.push_back(read(in.v, in.v.row(in.kv_head, min(key(i), split.end - 1)), plan.has_key_vectors));
    }
    for (u32 head = 0; head < heads; ++head) {
      Vars<f32> scores(keys_in_flight);
      Var<f32> highest = maxima[head];
      for (u32 i = 0; i < keys_in_flight; ++i) {
        for (u32 e = 0; e < elements; ++e) scores[i] += q[head][e] * k[i][e];
        scores[i] = butterfly_sum(scores[i], 1, team) * in.scale;
        scores[i] = score_if_visible(is_visible[head * keys_in_flight + i], scores[i]);
        highest = max(highest, scores[i]);
      }
      const Var<f32> factor = softmax_weight(plan, maxima[head] - highest);
      maxima[head] = highest;
      total_weights[head] *= factor;
      for (Var<f32>& sum : accumulators[head]) sum *= factor;
      for (u32 i = 0; i < keys_in_flight; ++i) {
        const Var<f32> weight = softmax_weight(plan, scores[i] - highest);
        total_weights[head] += weight;
        for (u32 e = 0; e < elements; ++e) accumulators[head][e] += weight * v[i][e];
      }
    }
  }

  // The teams of a plane are combined by shuffles, and the planes through shared memory.
  const u32 planes = cube_dim() / plane_dim();
  const PartialSums plane_sums(plan, SharedMemory<f32>(planes * heads * plan.partial_size()), 0);
  for (u32 head = 0; head < heads; ++head) {
    const Var<f32> maximum = plane_max(maxima[head]), factor = softmax_weight(plan, maxima[head] - maximum);
    const Var<f32> total = butterfly_sum(total_weights[head] * factor, team, plane_dim());
    const Var<u32> at = cast<u32>(plane_sums.offset(plane_pos(), head));
    for (u32 chunk = 0; chunk < chunks; ++chunk) {
      Vars<f32> own;
      for (u32 e = 0; e < width; ++e)
        own.push_back(butterfly_sum(accumulators[head][chunk * width + e] * factor, team, plane_dim()));
      if_(unit_pos_plane() < team && column(chunk) < d,
          [&] { write_shared(plane_sums.memory, at + column(chunk), own); });
    }
    if_(unit_pos_plane() == 0, [&] { plane_sums.write_weights(at, maximum, total); });
  }
  sync_cube();
  plane_sums.combine(planes, [&](const Var<u32>& head, const Var<u32>& element, const PartialSum& all) {
    const Var<usize> at = split.partials.offset(split.part, head);
    split.partials.memory[at + element] = all.sum;
    if_(element == 0, [&] { split.partials.write_weights(at, all.maximum, all.total_weight); });
  });
  split.finish();
}

}  // namespace cube::ops::detail
