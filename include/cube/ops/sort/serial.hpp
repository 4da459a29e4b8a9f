// Sorts a segment with one unit, which on `cpu` is plain scalar code that works in the cache.
#pragma once

#include <cube/ops/sort/records.hpp>
#include <cube/ops/sort/segments.hpp>
#include <limits>

namespace cube::ops::detail::sorting {

/// The smallest and the largest of some codes.
template <class K>
struct CodeRange {
  Var<code_t<K>> min = std::numeric_limits<code_t<K>>::max(), max = 0;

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

/// Collects the records of one segment in `out`, from the position `begin` on, and sorts them there.
template <class K, class V>
class SerialSort {
 public:
  SerialSort(const Records<K, V>& out, const Var<u32>& begin) : out_(out), begin_(begin), end_(begin) {}

  /// Writing in order lets the processor prefetch the output, which it cannot do for the scattered stores that follow.
  template <class From>
  void append(const From& from, const Interval& positions) {
    for (auto i : range(positions.begin, positions.end)) {
      const Record<K, V> record = from.load(i);
      codes_.include(out_.config.order.code(record.key));
      out_.store(end_++, record);
    }
  }

  /// The records go back and forth between the output and shared memory, which is always in the cache. Only if they do
  /// not fit there does it use their positions in `spare`, whose pages are otherwise never touched.
  void sort(const Records<K, V>& spare) const {
    const u32 record_bytes = sizeof(K) + (out_.config.has_values ? sizeof(V) : 0);
    const auto capacity = static_cast<u32>((target().max_shared_bytes() - reserved_bytes) / record_bytes);
    const Records<K, V> shared = Records<K, V>::shared(out_.config, capacity);
    const SharedMemory<u32> counters(2 * max_buckets);
    if_(size() <= max_ranked_length, [&] { rank_sort(shared); }).else_([&] {
      if_(size() <= capacity, [&] { radix_sort(shared, 0, counters); }).else_([&] {
        radix_sort(spare, begin_, counters);
      });
    });
  }

 private:
  using Code = code_t<K>;
  static constexpr u32 max_ranked_length = 32;
  /// The counters of two such digits take half of a small L1 cache.
  static constexpr u32 max_digit_bits = 11, max_buckets = 1 << max_digit_bits;
  /// The shared memory for those counters, and for the small arrays of `rank_sort`.
  static constexpr u32 reserved_bytes = 2 * max_buckets * sizeof(u32) + 1024;

  Var<u32> size() const { return end_ - begin_; }

  /// Compares all pairs. Unlike an insertion sort, it has no branch that depends on the keys.
  void rank_sort(const Records<K, V>& spare) const {
    const SharedMemory<Code> codes(max_ranked_length);
    const SharedMemory<u32> ranks(max_ranked_length);
    for (auto i : range(size())) {
      const Record<K, V> record = out_.load(begin_ + i);
      const Var<Code> code = out_.config.order.code(record.key);
      spare.store(i, record);
      Var<u32> rank = i;
      for (auto earlier : range(i)) {
        const Var<u32> is_overtaken = cast<u32>(code < codes[earlier]);
        ranks[earlier] += is_overtaken;
        rank -= is_overtaken;
      }
      codes[i] = code;
      ranks[i] = rank;
    }
    for (auto i : range(size())) out_.store(begin_ + ranks[i], spare.load(i));
  }

  /// From the lowest digit up, over only the bits in which the keys differ. A round sorts by two digits, to `spare` and
  /// back. A digit has at most about as many values as there are keys, so the counters cost no more than the keys do.
  void radix_sort(const Records<K, V>& spare, const Var<u32>& spare_begin, const Slice<u32>& counters) const {
    const Var<u32> max_round_bits = 2 * cube::min(bit_width(size()), max_digit_bits);
    const Var<u32> rounds = (codes_.bits() + max_round_bits - 1) / max_round_bits;
    const Slice<u32> low_buckets = counters.slice(0, max_buckets);
    const Slice<u32> high_buckets = counters.slice(max_buckets, 2 * max_buckets);
    for (auto round : range(rounds)) {
      const Var<u32> bits = (codes_.bits() + 2 * rounds - 1) / (2 * rounds), buckets = 1U << bits;
      const auto digit = [&](const Var<u32>& index) {
        // The bound spares each shift a test of its count.
        const Var<u32> shift = cube::min(index * bits, 8 * sizeof(Code) - 1);
        return [&, shift](const Var<Code>& code) {
          return Var<u32>(cast<u32>((code - codes_.min) >> shift) & (buckets - 1));
        };
      };
      const auto low_digit = digit(2 * round), high_digit = digit(2 * round + 1);
      for (auto bucket : range(buckets)) {
        low_buckets[bucket] = 0;
        high_buckets[bucket] = 0;
      }
      for (auto i : range(begin_, end_)) {
        const Var<Code> code = out_.config.order.code(out_.load(i).key);
        ++low_buckets[low_digit(code)];
        ++high_buckets[high_digit(code)];
      }
      sizes_to_starts(low_buckets, buckets, spare_begin);
      sizes_to_starts(high_buckets, buckets, begin_);
      distribute({begin_, end_}, out_, spare, low_buckets, low_digit);
      distribute({spare_begin, spare_begin + size()}, spare, out_, high_buckets, high_digit);
    }
  }

  Records<K, V> out_;
  Var<u32> begin_, end_;
  CodeRange<K> codes_;
};

}  // namespace cube::ops::detail::sorting
