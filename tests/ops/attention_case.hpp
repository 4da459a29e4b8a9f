// The shapes and options of a test of attention, and its result in doubles.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include "tensors.hpp"

namespace attention_cases {

using namespace cube;
using namespace testing;

/// The largest relative error of rounding to a 16-bit float.
template <class T>
inline constexpr double rounding_error = std::is_same_v<T, bf16> ? 1.0 / 256 : 1.0 / 2048;

struct Case {
  Shape batch = {};
  u64 heads = 1, kv_heads = 1, queries = 1, keys = 1, d = 8;
  bool causal = false;
  std::optional<f64> scale = {};
  Shape mask = {};                  ///< its shape, with all of [heads, queries, keys] or some of them 1
  std::vector<u32> positions = {};  ///< for each query, or for those of each sequence
  Place place = Place::dense;
  bool has_log_sum_exp = false;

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

  double scale_or_default() const { return scale.value_or(1 / std::sqrt(d)); }

  /// The first row of k and v for a row of q.
  u64 first_key(u64 row) const { return row / queries / (heads / kv_heads) * keys; }

  struct Softmax {
    Doubles weights;
    double log_sum_exp;
  };

  Softmax softmax(u64 row, const Doubles& q, const Doubles& k) const {
    Doubles scores(keys, -infinity);
    double largest = -infinity, total = 0;
    for (u64 key = 0; key < keys; ++key) {
      if (!sees(row / queries / heads, row / queries % heads, row % queries, key)) continue;
      const double product = std::inner_product(&q[row * d], &q[row * d] + d, &k[(first_key(row) + key) * d], 0.0);
      largest = std::max(largest, scores[key] = product * scale_or_default());
    }
    if (largest == -infinity) return {Doubles(keys), -infinity};
    for (double& score : scores) total += score = std::exp(score - largest);
    for (double& weight : scores) weight /= total;
    return {scores, largest + std::log(total)};
  }

  Doubles expected(const Doubles& q, const Doubles& k, const Doubles& v) const {
    Doubles out(q.size());
    for (u64 row = 0; row < q.size() / d; ++row) {
      const Doubles weights = softmax(row, q, k).weights;
      for (u64 key = 0; key < keys; ++key) {
        for (u64 j = 0; weights[key] != 0 && j < d; ++j)
          out[row * d + j] += weights[key] * v[(first_key(row) + key) * d + j];
      }
    }
    return out;
  }

  std::string description() const {
    return ops::detail::message("q ", shape(heads, queries), ", k ", shape(kv_heads, keys), ", causal ", causal,
                                ", mask ", mask, ", positions ", positions.size(), ", place ", static_cast<int>(place));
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

}  // namespace attention_cases
