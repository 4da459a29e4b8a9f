// The attention kernels for a GPU, without its tensor cores.
#pragma once

#include <bit>
#include <cube/ops/attention/split.hpp>
#include <vector>

namespace cube::ops::detail {

/// The floats in one access to shared memory.
inline constexpr u32 quad = 4;
using Quad = Vector<f32, quad>;

/// How many elements of a tensor one load takes.
template <class T>
u32 load_width(const Heads<const T>&, bool has_vectors) {
  return has_vectors ? full_width<T> : 1;
}

/// `count` elements of a row, or zeros if they lie past the head's end.
template <class T>
Lanes<f32> read_floats(const Heads<const T>& tensor, const Var<usize>& row, const Var<u32>& column, u32 count,
                       bool has_vectors, const Var<bool>& is_inside) {
  constexpr u32 width = full_width<T>;
  Lanes<f32> floats;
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
inline void write_shared(const Slice<f32>& memory, const Var<u32>& offset, const Lanes<f32>& x) {
  if (x.size() == 1) {
    memory[offset] = x[0];
    return;
  }
  const auto quads = reinterpret<Quad>(memory);
  const Quad low{x[0], x[1], x[2], x[3]};
  if (x.size() == quad) {
    quads[offset / quad] = low;
    return;
  }
  // Eight units that are 32 bytes apart would meet in the banks, unless four of them write their second half first.
  const Quad high{x[4], x[5], x[6], x[7]};
  const Var<u32> first = (offset / quad + unit_pos() / 4) % 2;
  quads[offset / quad + first] = select(first == 0, low, high);
  quads[offset / quad + (1 - first)] = select(first == 0, high, low);
}

/// Reduces over the units whose places in the plane differ in the bits from `low` up to `high`.
template <class F>
Var<f32> butterfly(Var<f32> x, u32 low, u32 high, const F& f) {
  for (u32 bit = low; bit < high; bit *= 2) x = f(x, plane_shuffle_xor(x, bit));
  return x;
}
inline Var<f32> butterfly_sum(const Var<f32>& x, u32 low, u32 high) {
  return butterfly(x, low, high, [](auto a, auto b) { return a + b; });
}

/// What a unit's rows have gathered from earlier stretches of keys. An f32 sum loses more of each term as it grows, so
/// each stretch starts from zero.
class EarlierSums {
 public:
  static constexpr u32 stretch = 1024;

  /// An index that a compiler cannot foresee, though it is always 0, keeps all this out of the registers.
  EarlierSums(const AttentionPlan& plan, u32 rows, u32 quads)
      : plan_(plan), quads_(quads), zero_(cast<u32>(cube_pos() / cube_count())), memory_(rows * (quads + 1)) {}

  /// Takes the sums, which include all earlier ones, and leaves zeros.
  void take(std::vector<Quad>& sums, Lanes<f32>& total_weights, const Lanes<f32>& maxima) const {
    for (u32 i = 0; i < maxima.size(); ++i) {
      memory_[place(i, quads_)] = Quad{maxima[i], total_weights[i], 0, 0};
      total_weights[i] = 0;
      for (u32 c = 0; c < quads_; ++c) {
        memory_[place(i, c)] = sums[i * quads_ + c];
        sums[i * quads_ + c] = 0;
      }
    }
  }

  void add_to(std::vector<Quad>& sums, Lanes<f32>& total_weights, const Lanes<f32>& maxima) const {
    for (u32 i = 0; i < maxima.size(); ++i) {
      const Quad maximum_and_weight = memory_[place(i, quads_)];
      const Var<f32> factor = softmax_weight(plan_, maximum_and_weight[0] - maxima[i]);
      total_weights[i] += maximum_and_weight[1] * factor;
      for (u32 c = 0; c < quads_; ++c) sums[i * quads_ + c] += memory_[place(i, c)] * factor;
    }
  }

 private:
  Var<u32> place(u32 row, u32 number) const { return zero_ + (row * (quads_ + 1) + number); }

  const AttentionPlan& plan_;
  u32 quads_;
  Var<u32> zero_;
  LocalArray<Quad> memory_;
};

/// A cube keeps its tile of q in shared memory, and brings k and v there block by block. Eight units share a few rows.
/// Each has every eighth key of a block for the scores, and every eighth quad of the head for the output.
template <class Operands>
void prefill_with_simt(const Operands& in) {
  const AttentionPlan& plan = in.plan;
  const u32 across = 8, down = cube_dim() / across, d = plan.head_size, rows = plan.tile_rows();
  const u32 own_rows = rows / down, own_quads = static_cast<u32>(divide_up(d, across * quad));
  // The padding of both pitches spreads neighbouring rows over the banks.
  const u32 padded_size = own_quads * across * quad, pitch = padded_size + quad;
  const auto shared_bytes = [&](u32 keys) { return ((rows + keys) * pitch + rows * (keys + across)) * sizeof(f32); };
  // The blocks are as long as lets several cubes share a multiprocessor.
  u32 block = 64;
  while (block > across && shared_bytes(block) > 63 * 1024) block /= 2;
  const u32 own_keys = block / across, weight_pitch = block + across;

  const QueryTile tile(in);
  const Var<u32> x = unit_pos() % across, y = unit_pos() / across;
  const SharedMemory<f32> q(rows * pitch), staged(block * pitch), weights(rows * weight_pitch);
  const auto stage = [&](const SharedMemory<f32>& to, const auto& from, bool has_vectors, const auto& row_of) {
    const u32 width = load_width(from, has_vectors), pieces = padded_size / width;
    const u32 count = (&to == &q ? rows : block) * pieces;
    for (auto round : range(static_cast<u32>(divide_up(count, cube_dim()))).unroll(4)) {
      const Var<u32> i = round * cube_dim() + unit_pos(), row = i / pieces, column = i % pieces * width;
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
  Lanes<usize> limits;
  for (u32 i = 0; i < own_rows; ++i) {
    own.push_back(tile.row(y + i * down));
    limits.push_back(in.key_limit(own[i].query));
  }
  Lanes<f32> maxima(own_rows, no_maximum), total_weights(own_rows);
  std::vector<Quad> sums(own_rows * own_quads);
  const EarlierSums earlier(plan, own_rows, own_quads);
  for (auto start : range(0, tile.key_limit, block)) {
    if_((start != 0) & (start % EarlierSums::stretch == 0), [&] {
      if_(start != EarlierSums::stretch, [&] { earlier.add_to(sums, total_weights, maxima); });
      earlier.take(sums, total_weights, maxima);
    });

    // Bit `j` of a row's word tells whether it sees the unit's key `j`.
    Lanes<u32> seen(own_rows);
    Var<u32> any;
    for (u32 i = 0; i < own_rows; ++i) {
      const Var<u32> keys = cast<u32>(min(limits[i] - min(start + x, limits[i]), block));
      seen[i] = (1u << (keys + (across - 1)) / across) - 1;
      for (u32 j = 0; plan.has_mask && j < own_keys; ++j)
        seen[i] ^= cast<u32>(j * across < keys && !in.is_unmasked(own[i], start + x + j * across)) << j;
      any |= seen[i];
    }
    // The vote shows that whole planes go on, which keeps the shuffles below cheap.
    if (plan.has_mask) continue_if(plane_all(cube_max(any) == 0));

    stage_block(in.k, start);
    Lanes<f32> scores(own_rows * own_keys);
    for (auto step : range(static_cast<u32>(divide_up(d, quad))).unroll(2)) {
      for (u32 j = 0; j < own_keys; ++j) {
        const auto key = reinterpret<Quad>(staged)[(x + j * across) * (pitch / quad) + step];
        for (u32 i = 0; i < own_rows; ++i) {
          const auto query = reinterpret<Quad>(q)[(y + i * down) * (pitch / quad) + step];
          for (u32 e = 0; e < quad; ++e) scores[i * own_keys + j] += query[e] * key[e];
        }
      }
    }

    for (u32 i = 0; i < own_rows; ++i) {
      Var<f32> highest = maxima[i];
      for (u32 j = 0; j < own_keys; ++j) {
        Var<f32>& score = scores[i * own_keys + j];
        score = score_if_seen((seen[i] >> j & 1) != 0, score * in.scale);
        highest = max(highest, score);
      }
      highest = butterfly(highest, 1, across, [](auto a, auto b) { return max(a, b); });
      const Var<f32> factor = softmax_weight(plan, maxima[i] - highest);
      maxima[i] = highest;
      total_weights[i] *= factor;
      for (u32 c = 0; c < own_quads; ++c) sums[i * own_quads + c] *= factor;
      for (u32 j = 0; j < own_keys; ++j) {
        const Var<f32> weight = softmax_weight(plan, scores[i * own_keys + j] - highest);
        total_weights[i] += weight;
        weights[(y + i * down) * weight_pitch + x + j * across] = weight;
      }
    }

    stage_block(in.v, start);
    for (auto step : range(block / quad).unroll(2)) {
      for (u32 i = 0; i < own_rows; ++i) {
        const auto weight = reinterpret<Quad>(weights)[(y + i * down) * (weight_pitch / quad) + step];
        for (u32 key = 0; key < quad; ++key) {
          for (u32 c = 0; c < own_quads; ++c) {
            const auto value = reinterpret<Quad>(staged)[(step * quad + key) * (pitch / quad) + x + c * across];
            sums[i * own_quads + c] += weight[key] * value;
          }
        }
      }
    }
  }

  if_(tile.key_limit > EarlierSums::stretch, [&] { earlier.add_to(sums, total_weights, maxima); });
  for (u32 i = 0; i < own_rows; ++i) {
    const Var<f32> total = final_weight(butterfly_sum(total_weights[i], 1, across), maxima[i]);
    const Var<usize> row = in.out.row(own[i].head, own[i].query);
    for (u32 c = 0; c < own_quads; ++c) {
      const Var<u32> column = (x + c * across) * quad;
      const auto result = [&](u32 e) { return weighted_mean(sums[i * own_quads + c][e], total); };
      const auto where_inside = [&](u32 e, const auto& write) {
        if_(y + i * down < tile.count && column + e < d, write);
      };
      if (plan.has_query_vectors) {
        where_inside(0, [&] { in.out.write(row, column, Quad{result(0), result(1), result(2), result(3)}); });
      } else {
        for (u32 e = 0; e < quad; ++e) where_inside(e, [&] { in.out.write(row, column + e, result(e)); });
      }
    }
  }
  for (const QueryRow& row : own) in.check_position(row.query);
}

/// A team of 8 to 32 units reads a key's row straight into registers, and uses it for all of the cube's heads. Each
/// team has keys and a softmax of its own, so the loop has no barrier.
template <class Operands>
void decode_with_simt(const Operands& in, const KeySplit<Operands>& split) {
  const AttentionPlan& plan = in.plan;
  const u32 d = plan.head_size, heads = plan.decoded_heads, width = load_width(in.k, plan.has_key_vectors);
  const u32 team = std::bit_ceil(std::clamp(d / width, 8u, plane_dim())), teams = cube_dim() / team;
  const u32 pieces = static_cast<u32>(divide_up(d, team * width)), elements = pieces * width;
  const u32 keys_in_flight = elements <= 8 ? 4 : 2;
  const auto column = [&](u32 piece) -> Var<u32> { return (piece * team + unit_pos() % team) * width; };
  const auto read = [&](const auto& tensor, const Var<usize>& row, bool has_vectors) {
    Lanes<f32> all;
    for (u32 piece = 0; piece < pieces; ++piece) {
      for (const Var<f32>& x : read_floats(tensor, row, column(piece), width, has_vectors, column(piece) < d))
        all.push_back(x);
    }
    return all;
  };

  std::vector<Lanes<f32>> q, sums(heads, Lanes<f32>(elements));
  for (u32 head = 0; head < heads; ++head)
    q.push_back(read(in.q, in.q.row(split.row(head).head, split.row(head).query), plan.has_query_vectors));
  Lanes<f32> maxima(heads, no_maximum), total_weights(heads);

  for (auto start : range(split.begin, split.end, teams * keys_in_flight)) {
    const auto key = [&](u32 i) -> Var<usize> { return start + i * teams + unit_pos() / team; };
    Lanes<bool> is_seen;
    Var<bool> any;
    for (u32 i = 0; i < heads * keys_in_flight; ++i) {
      is_seen.emplace_back(key(i % keys_in_flight) < split.end);
      if (plan.has_mask)
        is_seen[i] = is_seen[i] && in.is_unmasked(split.row(i / keys_in_flight), key(i % keys_in_flight));
      any = any | is_seen[i];
    }
    if (plan.has_mask) continue_if(!plane_any(any));

    std::vector<Lanes<f32>> k, v;
    for (u32 i = 0; i < keys_in_flight; ++i) {
      k.push_back(read(in.k, in.k.row(in.kv_head, min(key(i), split.end - 1)), plan.has_key_vectors));
      v.push_back(read(in.v, in.v.row(in.kv_head, min(key(i), split.end - 1)), plan.has_key_vectors));
    }
    for (u32 head = 0; head < heads; ++head) {
      Lanes<f32> scores(keys_in_flight);
      Var<f32> highest = maxima[head];
      for (u32 i = 0; i < keys_in_flight; ++i) {
        for (u32 e = 0; e < elements; ++e) scores[i] += q[head][e] * k[i][e];
        scores[i] = butterfly_sum(scores[i], 1, team) * in.scale;
        scores[i] = score_if_seen(is_seen[head * keys_in_flight + i], scores[i]);
        highest = max(highest, scores[i]);
      }
      const Var<f32> factor = softmax_weight(plan, maxima[head] - highest);
      maxima[head] = highest;
      total_weights[head] *= factor;
      for (Var<f32>& sum : sums[head]) sum *= factor;
      for (u32 i = 0; i < keys_in_flight; ++i) {
        const Var<f32> weight = softmax_weight(plan, scores[i] - highest);
        total_weights[head] += weight;
        for (u32 e = 0; e < elements; ++e) sums[head][e] += weight * v[i][e];
      }
    }
  }

  // The teams of a plane add up by shuffles, and the planes through shared memory.
  const u32 planes = cube_dim() / plane_dim();
  const PartialSums of_planes(plan, SharedMemory<f32>(planes * heads * plan.partial_size()), 0);
  for (u32 head = 0; head < heads; ++head) {
    const Var<f32> maximum = plane_max(maxima[head]), factor = softmax_weight(plan, maxima[head] - maximum);
    const Var<f32> total = butterfly_sum(total_weights[head] * factor, team, plane_dim());
    const Var<u32> at = cast<u32>(of_planes.offset(plane_pos(), head));
    for (u32 piece = 0; piece < pieces; ++piece) {
      Lanes<f32> own;
      for (u32 e = 0; e < width; ++e)
        own.push_back(butterfly_sum(sums[head][piece * width + e] * factor, team, plane_dim()));
      if_(unit_pos_plane() < team && column(piece) < d,
          [&] { write_shared(of_planes.memory, at + column(piece), own); });
    }
    if_(unit_pos_plane() == 0, [&] { of_planes.write_weights(at, maximum, total); });
  }
  sync_cube();
  of_planes.combine(planes, [&](const Var<u32>& head, const Var<u32>& element, const PartialSum& all) {
    const Var<usize> at = split.partials.offset(split.part, head);
    split.partials.memory[at + element] = all.sum;
    if_(element == 0, [&] { split.partials.write_weights(at, all.maximum, all.total_weight); });
  });
  split.finish();
}

}  // namespace cube::ops::detail
