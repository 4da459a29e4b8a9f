// The growing array of cube's own code.
#pragma once

#include <cstdlib>
#include <cube/support/span.hpp>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

namespace cube::detail {

/// The part of std::vector that cube needs. That instantiates some ninety functions for each type of item, which for
/// cube's fifty types would add a third to the time to build a user's program.
template <class T>
class Seq {
 public:
  Seq() = default;
  explicit Seq(std::size_t size) : Seq() { resize(size); }
  Seq(std::size_t size, const T& item) : Seq() {
    for (reserve(size); size_ < size;) push_back(item);
  }
  Seq(const T* begin, const T* end) : Seq() { append({begin, static_cast<std::size_t>(end - begin)}); }
  Seq(std::initializer_list<T> items) : Seq(items.begin(), items.end()) {}
  Seq(const Seq& other) : Seq(other.begin(), other.end()) {}
  Seq(Seq&& other) noexcept { swap(other); }
  Seq& operator=(Seq other) noexcept {
    swap(other);
    return *this;
  }
  ~Seq() {
    truncate(0);
    ::operator delete(items_);
  }

  [[gnu::always_inline]] std::size_t size() const { return size_; }
  [[gnu::always_inline]] bool empty() const { return size_ == 0; }
  [[gnu::always_inline]] T* begin() { return items_; }
  [[gnu::always_inline]] T* end() { return items_ + size_; }
  [[gnu::always_inline]] const T* begin() const { return items_; }
  [[gnu::always_inline]] const T* end() const { return items_ + size_; }
  [[gnu::always_inline]] T& operator[](std::size_t i) { return *at(i); }
  [[gnu::always_inline]] const T& operator[](std::size_t i) const { return *at(i); }
  [[gnu::always_inline]] T& back() { return *at(size_ - 1); }
  [[gnu::always_inline]] const T& back() const { return *at(size_ - 1); }
  [[gnu::always_inline]] operator Span<T>() const { return {items_, size_}; }

  /// The item is taken by value, so it may be one of this sequence's own.
  T& push_back(T item) {
    if (size_ == capacity_) reserve(size_ + 1);
    return *new (items_ + size_++) T(static_cast<T&&>(item));
  }
  /// Gives `count` more items, which the caller must assign.
  T* extend(std::size_t count) requires std::is_trivially_copyable_v<T> {
    if (size_ + count > capacity_) reserve(size_ + count);
    return items_ + std::exchange(size_, size_ + count);
  }
  void pop_back() { truncate(size_ - 1); }
  void clear() { truncate(0); }

  /// `items` must lie elsewhere.
  void append(Span<T> items) {
    reserve(size_ + items.size());
    for (const T& item : items) push_back(item);
  }

  /// Puts `items`, which must lie elsewhere, in the place of `count` from `first` on.
  void replace(std::size_t first, std::size_t count, Span<T> items) {
    const std::size_t tail = size_ - first - count, from = first + count, to = first + items.size();
    for (std::size_t i = count; i < items.size(); ++i) push_back(items[i]);
    for (std::size_t i = 0; to < from && i < tail; ++i) items_[to + i] = items_[from + i];
    for (std::size_t i = tail; to > from && i-- > 0;) items_[to + i] = items_[from + i];
    for (std::size_t i = 0; i < items.size(); ++i) items_[first + i] = items[i];
    truncate(to + tail);
  }

  /// Gives how many items it removed.
  template <class Test>
  std::size_t remove_if(const Test& test) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      if (!test(items_[i])) items_[kept++] = items_[i];
    }
    const std::size_t removed = size_ - kept;
    truncate(kept);
    return removed;
  }

  void truncate(std::size_t size) {
    while (size_ > size) items_[--size_].~T();
  }

  void resize(std::size_t size) {
    truncate(size);
    for (reserve(size); size_ < size; ++size_) new (items_ + size_) T();
  }

  [[gnu::noinline]] void reserve(std::size_t size) {
    if (size <= capacity_) return;
    const std::size_t capacity = size > 2 * capacity_ ? size : 2 * capacity_;
    T* const larger = static_cast<T*>(::operator new(capacity * sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
    for (std::size_t i = 0; i < size_; ++i) {
      new (larger + i) T(static_cast<T&&>(items_[i]));
      items_[i].~T();
    }
    ::operator delete(items_);
    items_ = larger;
    capacity_ = capacity;
  }

  void swap(Seq& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  friend bool operator==(const Seq& a, const Seq& b) { return Span<T>(a) == Span<T>(b); }

 private:
  [[gnu::always_inline]] T* at(std::size_t i) const {
#ifdef _GLIBCXX_ASSERTIONS
    if (i >= size_) std::abort();
#endif
    return items_ + i;
  }

  T* items_ = nullptr;
  std::size_t size_ = 0, capacity_ = 0;
};

}  // namespace cube::detail
