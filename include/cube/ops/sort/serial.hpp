// Sorts one segment with one unit, which on `cpu` is plain scalar code: by insertion, or by a radix sort in the cache.
#pragma once

#include <cube/ops/sort/records.hpp>
#include <cube/ops/sort/segments.hpp>
#include <limits>

namespace cube::ops::detail::sorting {

inline constexpr u32 max_inserted_length = 32;
/// The counters of two such digits take half of a small L1 cache.
inline constexpr u32 max_serial_digit_bits = 11;

/// The smallest and the largest of some codes.
template <class K>
struct CodeRange {
  Var<code_t<K>> min = std::numeric_limits<code_t<K>>::max(), max;

  void include(const Var<code_t<K>>& code) {
    min = cube::min(min, code);
    max = cube::max(max, code);
  }
  /// The bits that tell the codes apart, once `min` is subtracted.
  Var<u32> bits() const { return bit_width(max - min); }
};

/// Turns the sizes of `count` buckets into the positions at which they begin.
inline void sizes_to_starts(const Slice<u32>& buckets, const Var<u32>& count, Var<u32> start) {
  for (auto bucket : range(count)) {
    const Var<u32> size = buckets[bucket];
    buckets[bucket] = start;
    start += size;
  }
}

/// Moves each record to the next position of its bucket, in order.
template <class From, class K, class V, class BucketOf>
void distribute(const Interval& positions, const From& from, const Records<K, V>& to, const Slice<u32>& next,
                const BucketOf& bucket_of) {
  for (auto i : range(positions.begin, positions.end)) {
    const Record<K, V> record = from.load(i);
    const Var<u32> bucket = bucket_of(to.config.order.code(record.key)), position = next[bucket];
    next[bucket] = position + 1;
    to.store(position, record);
  }
}

template <class From, class K, class V>
void insertion_sort(const Interval& segment, const From& from, const Records<K, V>& out) {
  for (auto i : range(segment.begin, segment.end)) {
    const Record<K, V> record = from.load(i);
    const auto code = out.config.order.code(record.key);
    Var<u32> hole = i;
    loop([&] {
      break_if(hole == segment.begin);
      break_if(out.code(hole - 1) <= code);
      out.store(hole, out.load(hole - 1));
      --hole;
    });
    out.store(hole, record);
  }
}

/// From the lowest digit up, over only the bits in which the keys differ. A round sorts by two digits, to `scratch` and
/// back. The digits have about as many values as there are keys, so the counters never cost more than the keys do.
template <class From, class K, class V>
void radix_sort(const Interval& segment, const From& from, const Records<K, V>& scratch, const Records<K, V>& out) {
  using Code = code_t<K>;
  // This copy is sequential, so it is also the cheapest way to bring both sides into the cache.
  CodeRange<K> codes;
  for (auto i : range(segment.begin, segment.end)) {
    const Record<K, V> record = from.load(i);
    codes.include(out.config.order.code(record.key));
    out.store(i, record);
  }

  const Var<u32> max_round_bits = 2 * cube::min(bit_width(segment.size()), max_serial_digit_bits);
  const Var<u32> rounds = (codes.bits() + max_round_bits - 1) / max_round_bits;
  const SharedMemory<u32> low_buckets(1 << max_serial_digit_bits), high_buckets(1 << max_serial_digit_bits);
  for (auto round : range(rounds)) {
    const Var<u32> bits = (codes.bits() + 2 * rounds - 1) / (2 * rounds), buckets = 1U << bits;
    const auto digit = [&](const Var<u32>& index) {
      const Var<u32> shift = cube::min(index * bits, 8 * sizeof(Code) - 1);
      return [&, shift](const Var<Code>& code) { return Var<u32>(cast<u32>((code - codes.min) >> shift) & (buckets - 1)); };
    };
    const auto low_digit = digit(2 * round), high_digit = digit(2 * round + 1);
    for (auto bucket : range(buckets)) {
      low_buckets[bucket] = 0;
      high_buckets[bucket] = 0;
    }
    for (auto i : range(segment.begin, segment.end)) {
      const Var<Code> code = out.code(i);
      ++low_buckets[low_digit(code)];
      ++high_buckets[high_digit(code)];
    }
    sizes_to_starts(low_buckets, buckets, segment.begin);
    sizes_to_starts(high_buckets, buckets, segment.begin);
    distribute(segment, out, scratch, low_buckets, low_digit);
    distribute(segment, scratch, out, high_buckets, high_digit);
  }
}

/// Sorts a segment of `from` into the same positions of `out`. `from` may be `out` or `scratch`.
template <class From, class K, class V>
void sort_serially(const Interval& segment, const From& from, const Records<K, V>& scratch, const Records<K, V>& out) {
  if_(segment.size() <= max_inserted_length, [&] { insertion_sort(segment, from, out); }).else_([&] {
    radix_sort(segment, from, scratch, out);
  });
}

}  // namespace cube::ops::detail::sorting
