// The two containers that a function is made of. They keep its nodes small and next to each other, without which the
// time for each op would grow with the size of the kernel.
#pragma once

#include <bit>
#include <cstring>
#include <cube/core/types.hpp>
#include <cube/support/span.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube::ir {

/// A list of 32-bit ids in 16 bytes, which allocates only for more than three.
/// It is aligned as a pointer is, since a leak checker does not see the address of its block otherwise.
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
  operator detail::Span<Id>() const { return {begin(), size_}; }

  void push_back(Id id) {
    if (size_ == capacity()) grow();
    ++size_;
    (*this)[size_ - 1] = id;
  }

  void truncate(std::size_t size) {
    if (size <= in_place) {
      *this = IdList({begin(), size});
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

/// A sequence that only grows, and whose items never move.
template <class T>
class Arena {
 public:
  struct Iterator {
    const Arena* arena;
    u32 position;

    const T& operator*() const { return (*arena)[position]; }
    void operator++() { ++position; }
    bool operator==(const Iterator&) const = default;
  };

  u32 size() const { return size_; }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }
  const T& operator[](u32 i) const { return chunks_[i / chunk_size][i % chunk_size]; }
  T& operator[](u32 i) { return chunks_[i / chunk_size][i % chunk_size]; }

  /// Appends a default item.
  T& grow() {
    if (size_ % chunk_size == 0) chunks_.emplace_back().reserve(chunk_size);
    chunks_.back().resize(size_ % chunk_size + 1);
    return (*this)[size_++];
  }

 private:
  static constexpr u32 chunk_size = 256;

  std::vector<std::vector<T>> chunks_;
  u32 size_ = 0;
};

}  // namespace cube::ir
