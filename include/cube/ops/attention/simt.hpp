// Decoding on a GPU. It is bound by the reads of k and v, so it does not use the tensor cores.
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
        is_visible[i] =
            is_visible[i] && in.visibility.is_unmasked(split.row(i / keys_in_flight), key(i % keys_in_flight));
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
