// A view of consecutive objects that, unlike std::span, can be written as a braced list in a call.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <vector>

namespace cube::detail {

template <class T>
class Span {
 public:
  Span() = default;
  Span(const T* data, std::size_t size) : data_(data), size_(size) {}
  Span(std::initializer_list<T> items) : Span(std::data(items), items.size()) {}
  Span(const std::vector<T>& items) : Span(items.data(), items.size()) {}

  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  const T& back() const { return data_[size_ - 1]; }

  friend bool operator==(Span a, Span b) {
    std::size_t same = 0;
    while (same < a.size_ && same < b.size_ && a[same] == b[same]) ++same;
    return same == a.size_ && same == b.size_;
  }

 private:
  const T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// As C++23's `std::vector::append_range`. The items must lie elsewhere.
template <class T>
void append_range(std::vector<T>& list, std::type_identity_t<Span<T>> items) {
  list.insert(list.end(), items.begin(), items.end());
}

}  // namespace cube::detail
