// Serializes a Comptime value into a key, and compares another value with that key without allocating.
#pragma once

#include <array>
#include <concepts>
#include <cstring>
#include <cube/core/scalar.hpp>
#include <cube/runtime/specialization/aggregate_members.hpp>
#include <cube/support/span.hpp>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace cube::detail {

/// Whether a `T` may hold a pointer or a reference, behind which something can change.
template <class T>
inline constexpr bool may_hold_address = alignof(T) >= alignof(void*) && !std::is_empty_v<T>;

/// A part is *opaque* if its contents cannot be read: a pointer, or a class with private members.
struct ComptimeKey {
  std::string bytes;  ///< of all other parts
  u32 opaque_parts = 0;
  std::vector<std::shared_ptr<const void>> copies;  ///< of the opaque parts that have `==`, if `with_opaque`
};

/// Visits the parts of a value, and either writes them to a key or compares them with one.
class KeyVisitor {
 public:
  /// Opaque parts are included only `with_opaque`. That needs `trace_once`, since without that promise what their
  /// copies point to may change or dangle.
  static KeyVisitor writing(ComptimeKey& key, bool with_opaque, std::vector<u64>* floats = nullptr) {
    return {&key, key, with_opaque, floats};
  }
  static KeyVisitor comparing(const ComptimeKey& key, bool with_opaque, std::vector<u64>* floats = nullptr) {
    return {nullptr, key, with_opaque, floats};
  }

  bool is_same() const { return is_same_; }

  void add_bytes(const void* first, std::size_t count) {
    if (count == 0) return;
    if (written_ != nullptr) {
      written_->bytes.append(static_cast<const char*>(first), count);
      return;
    }
    is_same_ = is_same_ && next_byte_ + count <= key_.bytes.size() &&
               std::memcmp(first, key_.bytes.data() + next_byte_, count) == 0;
    next_byte_ += count;
  }

  template <class T>
  void add_opaque(const T& part) {
    if (written_ != nullptr) ++written_->opaque_parts;
    if constexpr (std::equality_comparable<T> && std::copy_constructible<T>) {
      if (!with_opaque_) return;
      if (written_ != nullptr) return written_->copies.push_back(std::make_shared<T>(part));
      is_same_ = is_same_ && part == *static_cast<const T*>(key_.copies[next_copy_++].get());
    }
  }

  /// Adds the bits of the host floats that a DeviceFunction records. The opaque parts before them must determine their
  /// number. If the visitor was given a list for floats, they go there instead of into the key.
  void add_floats(Span<u64> bits) {
    if (!with_opaque_) return;
    floats_ != nullptr ? append_range(*floats_, bits) : add_bytes(bits.begin(), bits.size() * sizeof(u64));
  }

  /// For a type that chooses its own parts, and has this class as a friend.
  template <class T>
  auto add_custom(const T& value) -> decltype(value.detail_visit(*this)) {
    value.detail_visit(*this);
  }

 private:
  KeyVisitor(ComptimeKey* written, const ComptimeKey& key, bool with_opaque, std::vector<u64>* floats)
      : written_(written), key_(key), floats_(floats), with_opaque_(with_opaque) {}

  ComptimeKey* written_;
  const ComptimeKey& key_;
  std::vector<u64>* floats_;
  bool with_opaque_, is_same_ = true;
  std::size_t next_byte_ = 0, next_copy_ = 0;
};

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... A>
inline constexpr bool is_instance<Template<A...>, Template> = true;

/// Whether it holds nothing but its items. Any other class with `begin` and `end` may have further members.
template <class T>
inline constexpr bool is_standard_range =
    std::is_array_v<T> || is_instance<T, std::basic_string_view> || is_instance<T, std::initializer_list>;
template <class T, std::size_t n>
inline constexpr bool is_standard_range<std::array<T, n>> = true;
template <class T, std::size_t n>
inline constexpr bool is_standard_range<std::span<T, n>> = true;
template <template <class...> class Container, class... A>
requires(std::same_as<A, typename Container<A...>::allocator_type> || ...) &&
    std::ranges::sized_range<const Container<A...>> inline constexpr bool is_standard_range<Container<A...>> = true;

/// A type without padding, that points to nothing that can change.
template <class T>
concept BitwiseComparable = (std::is_pointer_v<T> ? std::is_function_v<std::remove_pointer_t<T>>
                                                  : std::is_scalar_v<T>) ||
                            (std::has_unique_object_representations_v<T> && !may_hold_address<T>);

/// Numbers are compared by their bits, so 0.0 differs from -0.0 and a NaN equals itself. Lengths come before items, so
/// no key is a prefix of another.
template <class T>
void visit_contents(KeyVisitor& visitor, const T& value) {
  const auto visit_each = [&](const auto&... parts) { (detail::visit_contents(visitor, parts), ...); };
  if constexpr (std::is_empty_v<T> || std::is_null_pointer_v<T>) {
    return;
  } else if constexpr (requires { visitor.add_custom(value); }) {
    visitor.add_custom(value);
  } else if constexpr (std::same_as<T, long double>) {
    visitor.add_bytes(&value, std::numeric_limits<T>::digits == 64 ? 10 : sizeof value);  // The x87's has padding.
  } else if constexpr (OneOf<T, const char*, char*>) {
    visit_each(value != nullptr, std::string_view(value != nullptr ? value : ""));
  } else if constexpr (BitwiseComparable<T>) {
    visitor.add_bytes(std::addressof(value), sizeof value);  // NOLINT(bugprone-sizeof-expression)
  } else if constexpr (is_standard_range<T>) {
    visit_each(std::ranges::size(value));
    for (auto item = std::ranges::begin(value); visitor.is_same() && item != std::ranges::end(value); ++item)
      visit_each(*item);
  } else if constexpr (is_instance<T, std::optional>) {
    value.has_value() ? visit_each(true, *value) : visit_each(false);
  } else if constexpr (is_instance<T, std::pair> || is_instance<T, std::tuple>) {
    std::apply(visit_each, value);
  } else if constexpr (Decomposable<T>) {
    detail::with_members(value, visit_each);
  } else {
    visitor.add_opaque(value);
  }
}

}  // namespace cube::detail
