// Sorts a segment with one unit, which on `cpu` is plain scalar code that works in the cache. Any other units of the
// cube help to copy it there, as the lanes of a vector.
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
  /// The range of all units' codes. The whole cube must get here, and it is also a barrier.
  CodeRange of_cube() const {
    const SharedMemory<code_t<K>> mins(cube_dim()), maxes(cube_dim());
    mins[unit_pos()] = min;
    maxes[unit_pos()] = max;
    sync_cube();
    CodeRange all;
    for (u32 unit = 0; unit < cube_dim(); ++unit)
      all = {cube::min(all.min, mins[unit]), cube::max(all.max, maxes[unit])};
    sync_cube();
    return all;
  }
  /// The bits that tell the codes apart, once `min` is subtracted.
  Var<u32> bits() const { return bit_width(max - min); }
};

/// Turns the sizes of `count` buckets into the positions at which they begin. If `count` is a power of two, `flips` may
/// be one less, which puts them in reverse order.
inline void sizes_to_starts(const Slice<u32>& buckets, const Var<u32>& count, Var<u32> start,
                            const Var<u32>& flips = 0) {
  for (auto k : range(count)) {
    const Var<u32> size = buckets[k ^ flips];
    buckets[k ^ flips] = start;
    start += size;
  }
}

/// Moves each record to the next position of its key's bucket, in order.
template <class K, class V, class BucketOf>
void distribute(const Interval& positions, const Records<K, V>& from, const Records<K, V>& to, const Slice<u32>& next,
                const BucketOf& bucket_of) {
  for (auto i : range(positions.begin, positions.end)) {
    const Record<K, V> record = from.load(i);
    to.store(next[bucket_of(record.key)]++, record);
  }
}

/// Collects the records of one segment in `out`, from the position `begin` on, and sorts them there.
template <class K, class V>
class SerialSort {
 public:
  SerialSort(const KeyOrder& order, const Records<K, V>& out, const Var<u32>& begin)
      : order_(order), out_(out), begin_(begin), end_(begin) {}

  /// Writing in order lets the processor prefetch the output, which it cannot do for the scattered stores that follow.
  template <class From>
  void append(const From& from, const Interval& positions) {
    for (auto first : range(0, positions.size(), cube_dim())) {
      const auto i = first + unit_pos();
      if_(i < positions.size(), [&] {
        const Record<K, V> record = from.load(positions.begin + i);
        own_codes_.include(order_.code(record.key));
        out_.store(end_ + i, record);
      });
    }
    end_ += positions.size();
  }

  /// The records go back and forth between the output and shared memory, which is always in the cache. Only if they do
  /// not fit there does it use their positions in `spare`, whose pages are otherwise never touched.
  void sort(const Records<K, V>& spare, const Var<bool>& is_reversed = false) const {
    const u32 record_bytes = sizeof(K) + (out_.config.has_values ? sizeof(V) : 0);
    const auto capacity = static_cast<u32>((target().max_shared_bytes() - reserved_bytes) / record_bytes);
    const Records<K, V> shared = Records<K, V>::shared(out_.config, capacity);
    const CodeRange<K> codes = own_codes_.of_cube();
    const auto sort_many = [&] {
      if_(size() <= capacity, [&] { radix_sort(codes, is_reversed, shared, 0); }).else_([&] {
        radix_sort(codes, is_reversed, spare, begin_);
      });
    };
    if_(unit_pos() == 0,
        [&] { if_(size() <= max_ranked_length, [&] { rank_sort(shared, is_reversed); }).else_(sort_many); });
  }

 private:
  using Code = code_t<K>;
  static constexpr u32 max_ranked_length = 32;
  /// The counters of two such digits take half of a small L1 cache.
  static constexpr u32 max_digit_bits = 11, max_buckets = 1 << max_digit_bits;
  /// The shared memory for those counters, and for the small arrays of `rank_sort` and `CodeRange`.
  static constexpr u32 reserved_bytes = 2 * max_buckets * sizeof(u32) + 1024;

  Var<u32> size() const { return end_ - begin_; }

  /// Compares all pairs. Unlike an insertion sort, it has no branch that depends on the keys.
  void rank_sort(const Records<K, V>& spare, const Var<bool>& is_reversed) const {
    const SharedMemory<Code> codes(max_ranked_length);
    const SharedMemory<u32> ranks(max_ranked_length);
    for (auto i : range(size())) {
      const Record<K, V> record = out_.load(begin_ + i);
      const Var<Code> code = order_.code(record.key) ^ -cast<Code>(is_reversed);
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
  void radix_sort(const CodeRange<K>& codes, const Var<bool>& is_reversed, const Records<K, V>& spare,
                  const Var<u32>& spare_begin) const {
    const Var<u32> max_round_bits = 2 * cube::min(bit_width(size()), max_digit_bits);
    const Var<u32> rounds = (codes.bits() + max_round_bits - 1) / max_round_bits;
    for (auto round : range(rounds)) {
      const Var<u32> bits = (codes.bits() + 2 * rounds - 1) / (2 * rounds), buckets = 1U << bits;
      const auto digit = [&](const Var<u32>& index) {
        // The bound spares each shift a test of its count.
        const Var<u32> shift = cube::min(index * bits, 8 * sizeof(Code) - 1);
        return [&, shift](const Var<K>& key) {
          return Var<u32>(cast<u32>((order_.code(key) - codes.min) >> shift) & (buckets - 1));
        };
      };
      const auto low_digit = digit(2 * round), high_digit = digit(2 * round + 1);
      for (auto bucket : range(buckets)) {
        low_buckets_[bucket] = 0;
        high_buckets_[bucket] = 0;
      }
      for_each_batch({begin_, end_}, [&](const Var<u32>& first, u32 count) {
        for (u32 k = 0; k < count; ++k) {
          const Var<K> key = out_.keys[first + k];
          ++low_buckets_[low_digit(key)];
          ++high_buckets_[high_digit(key)];
        }
      });
      const Var<u32> flips = select(is_reversed, buckets - 1, 0);
      sizes_to_starts(low_buckets_, buckets, spare_begin, flips);
      sizes_to_starts(high_buckets_, buckets, begin_, flips);
      distribute({begin_, end_}, out_, spare, low_buckets_, low_digit);
      distribute({spare_begin, spare_begin + size()}, spare, out_, high_buckets_, high_digit);
    }
  }

  KeyOrder order_;
  Records<K, V> out_;
  Var<u32> begin_, end_;
  SharedMemory<u32> low_buckets_{max_buckets}, high_buckets_{max_buckets};
  CodeRange<K> own_codes_;  ///< of the records that this unit has copied
};

}  // namespace cube::ops::detail::sorting
