// Divides the keys of a long segment into buckets of about equal size, for the plan for `cpu`.
//
// The range of a sample is cut into equal *cells*, and each cell gets a share of the buckets in proportion to its
// samples. So the buckets follow a piecewise linear estimate of the keys' distribution. Buckets of equal width would
// not do for floats, most of which have one of a few exponents.
#pragma once

#include <cube/ops/sort/serial.hpp>

namespace cube::ops::detail::sorting {

/// For 32-bit keys that are spread evenly, this leaves at most 22 bits, or two digits, to sort within a bucket.
inline constexpr u32 max_shared_buckets = 1536;
/// One more takes the keys above all samples, and floats need three to keep their signs, zeros and NaNs apart.
inline constexpr u32 partition_buckets = max_shared_buckets + 4;

/// The partition of one segment, which is stored in a table. `Word` is `const u32` unless a kernel fills that.
template <class K, class Word>
class Partition {
  using Code = code_t<K>;
  static constexpr u32 cell_bits = 9, cells = 1 << cell_bits;

 public:
  /// A word for each cell, two for the smallest code, and one for the shift.
  static constexpr u32 table_size = cells + 3;

  Partition(const KeyOrder& order, const Array<Word>& tables, const Var<u32>& segment_index)
      : order_(order), table_(tables.slice(segment_index * table_size, (segment_index + 1) * table_size)) {}

  void estimate(const Array<const K>& keys, const Interval& segment) const {
    // Multiples of the golden ratio cover the segment evenly, without falling in step with periodic keys.
    constexpr u32 golden_ratio = 0x9e3779b9;
    const auto sample = [&](const Var<u32>& k) {
      return order_.code<K>(keys[segment.begin + mul_hi(k * golden_ratio, segment.size())]);
    };
    // The range comes from few samples, so that rare outliers seldom stretch it.
    CodeRange<K> codes;
    for (auto k : range(256)) codes.include(sample(k));
    table_[cells] = cast<u32>(codes.min);
    table_[cells + 1] = cast<u32>(cast<u64>(codes.min) >> 32);
    table_[cells + 2] = countl_zero((codes.max - codes.min) | 1);

    const Var<u32> samples = cube::min(segment.size() / 64, 1 << 15);
    const auto place = places();
    for (auto cell : range(cells)) table_[cell] = 0;
    for (auto k : range(samples)) ++table_[place(sample(k)) >> fraction_bits];

    // A cell's word holds the start and the width of its share.
    const Var<u32> shares = cube::min(segment.size() / min_bucket_size, max_shared_buckets) << share_bits;
    Var<u32> seen, start;
    for (auto cell : range(cells)) {
      seen += table_[cell];
      const Var<u32> end = seen * shares / samples;
      table_[cell] = start << 16 | (end - start);
      start = end;
    }
  }

  /// The function from a code to its bucket, which never decreases.
  auto buckets() const {
    return [this, place = places()](const Var<Code>& code) {
      const Var<u32> at = place(code), share = table_[at >> fraction_bits];
      const Var<u32> within = (share & 0xffff) * (at % (1 << fraction_bits)) >> fraction_bits;
      Var<u32> bucket = ((share >> 16) + within) >> share_bits;
      if (order_.is_float()) {
        // The zeros and the NaNs get a bucket each, and so no bucket has both signs.
        constexpr Code zero = KeyOrder::zero_code<K>;
        bucket += cast<u32>(code >= zero) + cast<u32>(code > zero) + cast<u32>(code == KeyOrder::nan_code<K>);
      }
      return bucket;
    };
  }

 private:
  /// A code's place in the range is a fixed-point number of cells, and a share is one of buckets.
  static constexpr u32 fraction_bits = 15, share_bits = 5;
  static constexpr u32 min_bucket_size = 2048;

  /// The function from a code to its place. Codes outside the cells go to their ends.
  auto places() const {
    constexpr u32 code_bits = 8 * sizeof(Code);
    const Var<Code> first = cast<Code>(cast<u64>(table_[cells + 1]) << 32 | table_[cells]);
    // The bound spares the shifts a test of their count.
    const Var<u32> shift = table_[cells + 2] % code_bits;
    const Var<Code> last_offset = ~Code{0} >> shift;
    return [first, shift, last_offset](const Var<Code>& code) {
      const Var<Code> offset = cube::min(cube::max(code, first) - first, last_offset);
      return Var<u32>(cast<u32>(offset << shift >> (code_bits - cell_bits - fraction_bits)));
    };
  }

  KeyOrder order_;
  Slice<Word> table_;
};

}  // namespace cube::ops::detail::sorting
