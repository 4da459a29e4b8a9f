// A read-only std::span that can also be written as a braced list in a call, as C++26 allows.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <vector>

namespace cube::detail {

template <class T>
class Span : public std::span<const T> {
 public:
  using std::span<const T>::span;  // NOLINT(modernize-use-equals-default): it is inherited
  Span(std::span<const T> items) : std::span<const T>(items) {}
  /// The items of a braced list live only until the end of the statement.
  Span(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}

  /// The iterators are plain pointers, as those of std::initializer_list are.
  const T* begin() const { return this->data(); }
  const T* end() const { return this->data() + this->size(); }

  friend bool operator==(Span a, Span b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }
};

/// As C++23's `std::vector::append_range`. The items must not be elements of `list`.
template <class T>
void append_range(std::vector<T>& list, std::type_identity_t<Span<T>> items) {
  list.insert(list.end(), items.begin(), items.end());
}

}  // namespace cube::detail
