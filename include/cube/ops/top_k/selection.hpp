// Selection of a row's largest elements without sorting it, for top_k and sample. One cube works on a row, and bisects
// on the bits of the k-th largest value.
#pragma once

#include <cube/ops/common/access.hpp>
#include <limits>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// How many units share a row. On `cpu` it is one plane, which needs no barriers.
inline u32 selection_cube_dim(const Target& target, u64 length) {
  if (is_cpu(target) || length <= 1024) return target.plane_dim();
  return length <= 8192 ? default_cube_dim : target.max_cube_dim();
}

/// The type of 32 or 64 bits in which elements are compared.
template <class T>
using compared_t = std::conditional_t<concepts::HostFloat<T>, real_t<T>, std::conditional_t<(sizeof(T) < 4), i32, T>>;

/// The same, but a float is compared as an integer, which orders NaN above infinity.
template <class T>
using total_order_t = std::conditional_t<concepts::HostFloat<T>, std::make_signed_t<bits_t<real_t<T>>>, compared_t<T>>;

/// Finds the largest number of `bits` bits for which `count(number)` is at least `k`, where `count` never rises. It
/// stops early at a number that gives exactly `k`, and also returns whether it did.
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

/// A row, or a part of one, that the units of a cube read together. All of them must make each call.
template <class In, class Compared = compared_t<In>>
class SelectionRow {
 public:
  using T = Compared;
  static constexpr bool is_float = std::is_floating_point_v<T>;
  static constexpr T lowest = is_float ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();

  /// Elements are ordered by falling value, and equal ones by their positions.
  struct SortKey {
    Var<T> value;
    Var<u32> position;

    Var<bool> precedes(const SortKey& other) const {
      return (value > other.value) | ((value == other.value) & (position < other.position));
    }
  };

  SelectionRow(const Tensor<const In>& rows, const Var<usize>& row, const Var<usize>& begin, const Var<u32>& length)
      : rows_(rows), row_(row), begin_(begin), length_(length) {}

  Var<In> element(const Var<u32>& position) const { return row_element(rows_, row_, begin_ + position); }

  /// Calls `visit` on the SortKey of each of this unit's elements, by position. If `T` is a float, a NaN gets the value
  /// `for_nan`. The row is padded with the key that comes last, so that no branch separates a batch of loads, and a GPU
  /// has them in flight together.
  template <class Visit>
  void for_each(const Visit& visit, T for_nan = lowest) const {
    const u32 batch = is_cpu(target()) ? 1 : 4;
    for (auto first : range(0, length_, batch * cube_dim())) {
      std::vector<SortKey> keys;
      for (u32 k = 0; k < batch; ++k) {
        const Var<u32> position = first + k * cube_dim() + unit_pos();
        const Var<In> loaded = select(position < length_, row_element(rows_, row_, begin_ + position), 0);
        Var<T> value = select(position < length_, to_compared(loaded), lowest);
        if constexpr (is_float) value = select(isnan(value), for_nan, value);
        keys.push_back({value, select(position < length_, position, ~0U)});
      }
      for (const SortKey& key : keys) visit(key);
    }
  }

  template <class Predicate>
  Var<u32> count_if(const Predicate& predicate) const {
    Var<u32> count;
    for_each([&](const SortKey& key) { count += cast<u32>(predicate(key)); });
    return cube_sum(count);
  }

  /// A value that only the `k` largest elements and their ties reach. It also returns whether there are no such ties.
  std::pair<Var<T>, Var<bool>> threshold(const Var<u32>& k) const {
    const auto [code, is_exact] = bisect<Code>(8 * sizeof(T), k, [&](const Var<Code>& tried) {
      const Var<T> bound = decode(tried);
      return count_if([&](const SortKey& key) { return key.value >= bound; });
    });
    return {select(code == 0, lowest, decode(code)), is_exact};
  }

 private:
  /// An unsigned integer that stands for a value, and orders as the values do.
  using Code = bits_t<T>;

  /// If floats are compared as integers, the two zeros become equal, and so do all NaNs.
  static Var<T> to_compared(const Var<In>& x) {
    if constexpr (concepts::HostFloat<In> && !is_float) {
      constexpr T highest = std::numeric_limits<T>::max();
      const Var<real_t<In>> real = cast<real_t<In>>(x);
      const Var<T> bits = bit_cast<T>(real), magnitude = bits & highest;
      return select(isnan(real), highest, select(bits < 0, -magnitude, magnitude));
    } else {
      return cast<T>(x);
    }
  }

  /// For a float, the codes beyond either infinity give NaN, which no element reaches. So the search for minus infinity
  /// ends at code 0.
  static Var<T> decode(const Var<Code>& code) {
    constexpr Code sign = Code{1} << (8 * sizeof(T) - 1);
    if constexpr (is_float) return bit_cast<T>(select(code >= sign, code ^ sign, ~code));
    return bit_cast<T>(std::is_signed_v<T> ? Var<Code>(code ^ sign) : code);
  }

  Tensor<const In> rows_;
  Var<usize> row_, begin_;
  Var<u32> length_;
};

}  // namespace cube::ops::detail
