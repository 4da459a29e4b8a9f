// The order of keys: maps the bits of any element type to an unsigned *code*, which rises in the order of the sort.
//
// Kernels move keys as plain bits, and compute a code whenever they need one. So they are instantiated for each size of
// key and not for each type, and both zeros and all NaNs keep their bits although they share a code.
#pragma once

#include <bit>
#include <cube/ops/common/arguments.hpp>
#include <limits>
#include <type_traits>

namespace cube::ops::detail::sorting {

/// The unsigned integer with the size of `T`.
template <class T>
using raw_t = std::conditional_t<sizeof(T) == 1, u8,
                                 std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>>;

template <class T>
TensorView<raw_t<T>> as_raw(const TensorView<T>& view) {
  return view.template reinterpret<raw_t<T>>();
}

/// A code has no more significant bits than its key.
template <class K>
using code_t = std::conditional_t<sizeof(K) == 8, u64, u32>;

struct KeyOrder {
  bool is_descending = false;
  bool is_signed_integer = false;
  u64 largest_float = 0;  ///< the bits of the largest float that is not NaN, or 0 for integers

  bool operator==(const KeyOrder&) const = default;

  template <class T>
  static KeyOrder of(bool is_descending) {
    if constexpr (std::is_same_v<T, e4m3>) {
      return {is_descending, false, 0x7e};  // It has no infinity.
    } else if constexpr (std::is_same_v<T, e5m2>) {
      return {is_descending, false, 0x7c};
    } else if constexpr (concepts::HostFloat<T>) {
      return {is_descending, false, std::bit_cast<raw_t<T>>(static_cast<T>(std::numeric_limits<f32>::infinity()))};
    } else {
      return {is_descending, std::is_signed_v<T>};
    }
  }

  bool is_float() const { return largest_float != 0; }

  /// The codes of the floats that are *tied*: equal although their bits may differ.
  template <class K>
  static constexpr code_t<K> zero_code = code_t<K>{1} << (8 * sizeof(K) - 1);
  template <class K>
  static constexpr code_t<K> nan_code = std::numeric_limits<K>::max();

  template <class K>
  Var<bool> is_tied(const Var<code_t<K>>& code) const {
    return (code == zero_code<K>) | (code == nan_code<K>);
  }

  template <class K>
  Var<code_t<K>> code(const Var<K>& key) const {
    using Code = code_t<K>;
    constexpr u32 sign_bit = 8 * sizeof(K) - 1;
    const Var<Code> bits = cast<Code>(key);
    if (!is_float()) return bits ^ flipped_bits<K>();

    // The code is the middle of the range plus or minus the magnitude, so the zeros meet there. The magnitude is
    // negated with a mask, since on `cpu` a `select` may become a branch, and signs are hard to predict.
    const Var<Code> magnitude = bits & (sign<K> - 1), negates = -((bits >> sign_bit) ^ Code{is_descending});
    return select(magnitude > largest_float, nan_code<K>, zero_code<K> + ((magnitude ^ negates) - negates));
  }

  /// The inverse of `code`, except for tied keys.
  template <class K>
  Var<K> key(const Var<code_t<K>>& code) const {
    if (!is_float()) return cast<K>(code ^ flipped_bits<K>());
    const Var<code_t<K>> rising = select(code < zero_code<K>, (zero_code<K> - code) | sign<K>, code - zero_code<K>);
    return cast<K>(rising ^ (is_descending ? sign<K> : 0));
  }

 private:
  template <class K>
  static constexpr code_t<K> sign = zero_code<K>;

  /// The bits in which an integer differs from its code.
  template <class K>
  code_t<K> flipped_bits() const {
    return (is_signed_integer ? sign<K> : 0) ^ (is_descending ? std::numeric_limits<K>::max() : 0);
  }
};

}  // namespace cube::ops::detail::sorting
