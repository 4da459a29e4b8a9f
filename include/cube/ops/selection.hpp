// Finds the largest elements of a row without sorting it, for top_k and sample. One cube works on a row.
#pragma once

#include <cube/ops/lanes.hpp>
#include <limits>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// How many units share a row. On a processor it is one plane, which needs no barriers.
inline u32 units_for_row(const Target& target, u64 length) {
  if (target.simd_bytes() != 0 || length <= 1024) return plane_units;
  return length <= 8192 ? cube_units : cube::detail::max_cube_units;
}

/// The type of 32 or 64 bits in which elements are compared.
template <class T>
using ranked_t = std::conditional_t<cube::detail::HostFloat<T>, real_t<T>, std::conditional_t<(sizeof(T) < 4), i32, T>>;

/// The same, but a float is compared as an integer, which gives NaN a place above infinity.
template <class T>
using ordered_t =
    std::conditional_t<cube::detail::HostFloat<T>, std::conditional_t<sizeof(T) == 8, i64, i32>, ranked_t<T>>;

/// Builds the largest number of `bits` bits for which `count(number)` is at least `k`, where `count` never rises. It
/// stops early at one that gives exactly `k`, and tells whether it has.
template <class Word, class Count>
std::pair<Var<Word>, Var<bool>> bisect(u32 bits, const Var<u32>& k, const Count& count) {
  Var<Word> found;
  Var<bool> is_exact = false;
  for (auto bit : range(bits).reverse()) {
    const Var<Word> tried = found | Word{1} << bit;
    const Var<u32> counted = count(tried);
    found = select(counted >= k, tried, found);
    is_exact = counted == k;
    break_if(is_exact);
  }
  return {found, is_exact};
}

/// A run of one row, which the units of a cube read together. All of them must make each call.
template <class In, class Compared = ranked_t<In>>
class RankedRow {
 public:
  using T = Compared;
  static constexpr bool is_float = std::is_floating_point_v<T>;
  static constexpr T lowest = is_float ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();

  /// A place in the order by falling value and then by position. What is *ahead* of it comes earlier in that order.
  struct Rank {
    Var<T> value;
    Var<u32> position;

    Var<bool> is_ahead_of(const Rank& other) const {
      return (value > other.value) | ((value == other.value) & (position < other.position));
    }
  };

  RankedRow(const Tensor<const In>& rows, const Var<usize>& row, const Var<usize>& begin, const Var<u32>& length)
      : rows_(rows), row_(row), begin_(begin), length_(length) {}

  Var<In> element(const Var<u32>& position) const { return row_element(rows_, row_, begin_ + position); }

  /// Calls `visit` on the Rank of each of this unit's elements, in order. If `T` is a float, a NaN has the value
  /// `for_nan`. The row is padded with the last of all Ranks, so that no branch parts a batch of loads, and a GPU has
  /// them in flight together.
  template <class Visit>
  void for_each(const Visit& visit, T for_nan = lowest) const {
    const u32 batch = target().simd_bytes() != 0 ? 1 : 4;
    for (auto first : range(0, length_, batch * cube_dim())) {
      std::vector<Rank> ranks;
      for (u32 k = 0; k < batch; ++k) {
        const Var<u32> position = first + k * cube_dim() + unit_pos();
        const Var<In> read = select(position < length_, row_element(rows_, row_, begin_ + position), 0);
        Var<T> value = select(position < length_, compared(read), lowest);
        if constexpr (is_float) value = select(isnan(value), for_nan, value);
        ranks.push_back({value, select(position < length_, position, ~0U)});
      }
      for (const Rank& rank : ranks) visit(rank);
    }
  }

  template <class Test>
  Var<u32> count_if(const Test& test) const {
    Var<u32> count;
    for_each([&](const Rank& rank) { count += cast<u32>(test(rank)); });
    return cube_sum(count);
  }

  /// A value that the `k` largest elements reach, and no others but their ties. It also tells if there are no such
  /// ties.
  std::pair<Var<T>, Var<bool>> threshold(const Var<u32>& k) const {
    const auto [key, is_exact] = bisect<Key>(8 * sizeof(T), k, [&](const Var<Key>& tried) {
      const Var<T> least = value_of(tried);
      return count_if([&](const Rank& rank) { return rank.value >= least; });
    });
    return {select(key == 0, lowest, value_of(key)), is_exact};
  }

 private:
  using Key = std::conditional_t<sizeof(T) == 4, u32, u64>;

  /// As integers, the two zeros are equal, and so are all NaNs.
  static Var<T> compared(const Var<In>& x) {
    if constexpr (cube::detail::HostFloat<In> && !is_float) {
      constexpr T highest = std::numeric_limits<T>::max();
      const Var<real_t<In>> real = cast<real_t<In>>(x);
      const Var<T> bits = bit_cast<T>(real), magnitude = bits & highest;
      return select(isnan(real), highest, select(bits < 0, -magnitude, magnitude));
    } else {
      return cast<T>(x);
    }
  }

  /// Rises with the key. A float's keys beyond either infinity give NaN, which no element reaches, so the search for
  /// minus infinity ends at key 0.
  static Var<T> value_of(const Var<Key>& key) {
    constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
    if constexpr (is_float) return bit_cast<T>(select(key >= sign, key ^ sign, ~key));
    return bit_cast<T>(std::is_signed_v<T> ? Var<Key>(key ^ sign) : key);
  }

  Tensor<const In> rows_;
  Var<usize> row_, begin_;
  Var<u32> length_;
};

}  // namespace cube::ops::detail
