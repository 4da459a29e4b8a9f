// ops::attention against a plain computation in doubles.
#include <algorithm>
#include <optional>
#include <random>

#include "ops/meter.hpp"
#include "ops/tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The kernels to run, as the lanes of a processor's vectors or 0 for a GPU's. `check` looks at both kinds.
std::vector<u32> plans() {
  if (device().name() == "check") return {8};
  return {std::max(device().target().simd_bytes() / 4, 8u)};
}

struct Case {
  Shape batch = {};
  u64 heads = 1, kv_heads = 1, queries = 1, keys = 1, d = 8;
  bool causal = false;
  std::optional<f64> scale = {};
  Shape mask = {};                  ///< its shape, with all of [heads, queries, keys] or some of them 1
  std::vector<u32> positions = {};  ///< for each query, or for those of each sequence
  Place place = Place::dense;

  Shape shape(u64 count, u64 rows) const {
    Shape all = batch;
    all.insert(all.end(), {count, rows, d});
    return all;
  }

  /// It hides scattered keys, a long run of them, and all from the second query.
  static bool mask_at(u64 head, u64 query, u64 key) {
    return query != 1 && (head * 5 + query * 3 + key * key) % 7 > 1 && (key < 40 || key >= 200);
  }

  std::vector<bool> mask_values() const {
    std::vector<bool> values(count_of(mask));
    for (u64 i = 0; i < values.size(); ++i)
      values[i] = mask_at(i / mask[2] / mask[1], i / mask[2] % mask[1], i % mask[2]);
    return values;
  }

  u64 position(u64 sequence, u64 query) const { return positions[(sequence * queries + query) % positions.size()]; }

  bool sees(u64 sequence, u64 head, u64 query, u64 key) const {
    return (!causal || key + queries <= keys + query) && (positions.empty() || key <= position(sequence, query)) &&
           (mask.empty() || mask_at(head % mask[0], query % mask[1], key % mask[2]));
  }

  /// Random, but NaN in the rows past all of a sequence's positions.
  Doubles cache(u32 seed) const {
    Doubles values = random_steps(count_of(shape(kv_heads, keys)), 1.0 / 32, seed);
    for (u64 row = 0; !positions.empty() && row < values.size() / d; ++row) {
      u64 last = 0;
      for (u64 query = 0; query < queries; ++query) last = std::max(last, position(row / keys / kv_heads, query));
      if (row % keys > last) std::fill_n(&values[row * d], d, not_a_number);
    }
    return values;
  }

  Doubles expected(const Doubles& q, const Doubles& k, const Doubles& v) const {
    Doubles out(q.size());
    for (u64 row = 0; row < q.size() / d; ++row) {
      const u64 query = row % queries, head = row / queries % heads, sequence = row / queries / heads;
      const u64 first = (sequence * kv_heads + head / (heads / kv_heads)) * keys;
      Doubles scores(keys, -infinity);
      double largest = -infinity, total = 0;
      for (u64 key = 0; key < keys; ++key) {
        if (!sees(sequence, head, query, key)) continue;
        const double product = std::inner_product(&q[row * d], &q[row * d] + d, &k[(first + key) * d], 0.0);
        largest = std::max(largest, scores[key] = product * scale.value_or(1 / std::sqrt(d)));
      }
      for (const double score : scores) total += std::exp(score - largest);
      for (u64 key = 0; key < keys; ++key) {
        for (u64 j = 0; scores[key] != -infinity && j < d; ++j)
          out[row * d + j] += std::exp(scores[key] - largest) / total * v[(first + key) * d + j];
      }
    }
    return out;
  }

  ops::AttentionOptions options() const {
    ops::AttentionOptions made{.scale = scale, .causal = causal};
    if (!mask.empty()) made.mask = device().upload(mask_values()).view(mask);
    if (!positions.empty()) {
      Shape own = positions.size() == queries ? Shape{} : batch;
      own.push_back(queries);
      made.positions = device().upload(positions).view(own);
    }
    return made;
  }
};

template <class Q = f32, class KV = f16>
void check_case(const Case& c) {
  INFO("q ", text_of(c.shape(c.heads, c.queries)), ", k ", text_of(c.shape(c.kv_heads, c.keys)), ", causal ", c.causal,
       ", mask ", text_of(c.mask), ", positions ", c.positions.size(), ", place ", static_cast<int>(c.place));
  const Doubles q = random_steps(count_of(c.shape(c.heads, c.queries)), 1.0 / 32), k = c.cache(2), v = c.cache(3);
  const Doubles expected = c.expected(q, k, v);
  const Placed<Q> queries(c.shape(c.heads, c.queries), c.place, q);
  const Placed<KV> keys(c.shape(c.kv_heads, c.keys), c.place, k), values(c.shape(c.kv_heads, c.keys), c.place, v);
  for (const u32 lanes : plans()) {
    CAPTURE(lanes);
    const Placed<Q> out(c.shape(c.heads, c.queries), c.place);
    ops::detail::run_attention(device(), lanes, queries.view, keys.view, values.view, out.view, c.options());
    check_values(out.values(), expected, sizeof(Q) == 4 ? 0 : 1.0 / 256, 1e-5 * std::max(1.0, c.scale.value_or(1)));
  }
}

TEST_SUITE("attention") {
  TEST_CASE("any numbers of queries and keys, causal or not") {
    for (const u64 queries : {1, 3, 17, 45}) {
      for (const u64 keys : {0, 1, 7, 70, 133})
        check_case({.heads = 6,
                    .kv_heads = 2,
                    .queries = queries,
                    .keys = keys,
                    .d = 16,
                    .causal = (keys + queries / 2) % 2 == 1});
    }
  }

  TEST_CASE("a long cache is split among cubes") {
    for (const u64 keys : {256, 257, 2100, 4500}) check_case({.heads = 9, .kv_heads = 3, .keys = keys, .d = 16});
  }

  TEST_CASE("head sizes, types and layouts") {
    for (const u64 queries : {2, 18}) {
      check_case({.heads = 2, .queries = queries, .keys = 9, .d = 1});
      check_case({.heads = 5, .queries = queries, .keys = 67, .d = 37, .causal = true, .place = Place::padded});
      check_case({.batch = {2, 3}, .heads = 2, .kv_heads = 2, .queries = queries, .keys = 5, .place = Place::reversed});
      check_case<bf16, bf16>({.heads = 4, .queries = queries, .keys = 70, .d = 80});
      check_case<f32, f32>({.heads = 3, .queries = queries, .keys = 19, .d = queries == 2 ? 512u : 256u});
    }
  }

  TEST_CASE("masks broadcast, and combine with causal") {
    for (const u64 queries : {3, 19}) {
      const Case base{.batch = {2}, .heads = 2, .queries = queries, .keys = 270};
      for (const Shape& mask : {Shape{2, queries, 270}, Shape{1, 1, 270}, Shape{1, queries, 1}}) {
        Case c = base;
        c.mask = mask;
        c.causal = mask[0] == 2;
        check_case(c);
      }
    }
  }

  TEST_CASE("positions hide the rest of the cache") {
    const Case base{.batch = {2}, .heads = 3, .keys = 600, .d = 16};
    std::vector<u32> shuffled = iota<u32>(20, 40);
    std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(1));
    for (const auto& [queries, positions] : {std::pair<u64, std::vector<u32>>{1, {0}},
                                             {1, {599}},
                                             {1, {300, 5}},
                                             {2, {255, 256}},
                                             {20, shuffled},
                                             {17, iota<u32>(34)}}) {
      Case c = base;
      c.queries = queries;
      c.positions = positions;
      check_case(c);
    }
  }

  TEST_CASE("scores far apart neither overflow nor vanish") {
    for (const u64 queries : {1, 17}) {
      for (const f64 scale : {50.0, -0.5, 0.0})
        check_case({.heads = 6, .kv_heads = 2, .queries = queries, .keys = 300, .d = 16, .scale = scale});
    }
  }
}

}  // namespace
