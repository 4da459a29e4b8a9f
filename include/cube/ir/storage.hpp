// The containers of the IR. An unrolled kernel has hundreds of thousands of nodes and every pass copies them, so these
// keep nodes small and adjacent, and avoid an allocation for each.
#pragma once

#include <bit>
#include <cstring>
#include <cube/core/types.hpp>
#include <cube/support/span.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube::ir {

/// A small vector of 32-bit ids in 16 bytes, which allocates only for more than three.
/// It is aligned like a pointer, since a leak checker would not find the address of its heap block otherwise.
template <class Id>
class alignas(void*) IdList {
  static_assert(sizeof(Id) == 4 && std::is_trivially_copyable_v<Id>);

 public:
  IdList() = default;
  explicit IdList(detail::Span<Id> ids) {
    for (const Id id : ids) push_back(id);
  }
  IdList(IdList&& other) noexcept { swap(other); }
  IdList& operator=(IdList&& other) noexcept {
    swap(other);
    return *this;
  }
  ~IdList() {
    if (size_ > in_place) delete[] begin();
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Id* begin() const { return size_ <= in_place ? ids_ : block(); }
  const Id* end() const { return begin() + size_; }
  Id operator[](std::size_t i) const { return begin()[i]; }
  Id& operator[](std::size_t i) { return (size_ <= in_place ? ids_ : block())[i]; }
  Id back() const { return end()[-1]; }

  void push_back(Id id) {
    if (size_ == capacity()) grow();
    ++size_;
    (*this)[size_ - 1] = id;
  }

  void truncate(std::size_t size) {
    if (size <= in_place) {
      *this = IdList(detail::Span<Id>(begin(), size));
    } else {
      size_ = static_cast<u32>(size);
    }
  }

 private:
  static constexpr u32 in_place = 3;

  u32 capacity() const { return size_ <= in_place ? in_place : std::bit_cast<u32>(ids_[0]); }

  Id* block() const {
    Id* address = nullptr;
    std::memcpy(&address, &ids_[1], sizeof(Id*));
    return address;
  }

  void grow() {
    const u32 room = 2 * size_ + 2;
    Id* const larger = new Id[room];
    std::memcpy(larger, begin(), size_ * sizeof(Id));
    if (size_ > in_place) delete[] block();
    ids_[0] = std::bit_cast<Id>(room);
    std::memcpy(static_cast<void*>(&ids_[1]), &larger, sizeof(Id*));
  }

  void swap(IdList& other) {
    std::swap(size_, other.size_);
    std::swap(ids_, other.ids_);
  }

  u32 size_ = 0;
  Id ids_[in_place] = {};  // or else the block's capacity and address
};

/// A sequence that only grows, and whose items never move. It is a std::deque with larger chunks, whose iterators stay
/// valid while it grows.
template <class T>
class Arena {
 public:
  struct Iterator {
    using value_type = T;
    using difference_type = std::ptrdiff_t;

    const Arena* arena = nullptr;
    u32 position = 0;

    const T& operator*() const { return (*arena)[position]; }
    Iterator& operator++() {
      ++position;
      return *this;
    }
    Iterator operator++(int) { return {arena, position++}; }
    bool operator==(const Iterator&) const = default;
  };

  u32 size() const { return size_; }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }
  const T& operator[](u32 i) const { return chunks_[i / chunk_size][i % chunk_size]; }
  T& operator[](u32 i) { return chunks_[i / chunk_size][i % chunk_size]; }

  T& push_back(T item) {
    if (size_++ % chunk_size == 0) chunks_.emplace_back().reserve(chunk_size);
    return chunks_.back().emplace_back(std::move(item));
  }

 private:
  static constexpr u32 chunk_size = 256;

  std::vector<std::vector<T>> chunks_;
  u32 size_ = 0;
};

/// A set of the ids of one function's nodes, values or regions.
class IdSet {
 public:
  explicit IdSet(std::size_t id_count) : flags_(id_count) {}

  bool contains(u32 id) const { return flags_[id] != 0; }
  /// Returns whether the id is new.
  bool insert(u32 id) { return std::exchange(flags_[id], 1) == 0; }
  void erase(u32 id) { flags_[id] = 0; }

 private:
  std::vector<u8> flags_;
};

}  // namespace cube::ir
