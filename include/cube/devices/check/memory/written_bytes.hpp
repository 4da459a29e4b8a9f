// Tracks which bytes of some memory have been written, to find reads of uninitialized memory.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <cube/core/error.hpp>
#include <cube/core/types.hpp>
#include <utility>

namespace cube::detail::check {

/// Zeroed virtual memory, of which only the pages that are touched take up RAM.
class SparseBytes {
 public:
  SparseBytes() = default;
  explicit SparseBytes(u64 bytes) : bytes_(bytes + 1) {
    data_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data_ == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
      fail<OutOfMemory>({"the check device cannot reserve ", bytes, " bytes for its checks. Use smaller buffers here"});
    }
  }
  SparseBytes(SparseBytes&& other) noexcept { *this = std::move(other); }
  SparseBytes& operator=(SparseBytes&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~SparseBytes() {
    if (data_ != nullptr) munmap(data_, bytes_);
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  u64 bytes_ = 0;
};

/// A bitmap with one bit for each byte, all unwritten at first. A default-constructed one tracks nothing.
class WrittenBytes {
 public:
  WrittenBytes() = default;
  explicit WrittenBytes(u64 bytes) : bits_(bytes / 8 + 1) {}

  bool is_tracked() const { return bits_.as<u8>() != nullptr; }

  /// `has` and `add` take one scalar, which is aligned and so has all its bits in one byte.
  bool has(u64 offset, u32 bytes) const { return (~bits_.as<u8>()[offset / 8] & bits_of(offset, bytes)) == 0; }
  void add(u64 offset, u32 bytes) const { bits_.as<u8>()[offset / 8] |= bits_of(offset, bytes); }

  void add_range(u64 offset, u64 bytes) const {
    const u64 end = offset + bytes;
    for (; offset < end && offset % 8 != 0; ++offset) add(offset, 1);
    std::memset(bits_.as<u8>() + offset / 8, 0xff, (end - offset) / 8);
    for (offset += (end - offset) / 8 * 8; offset < end; ++offset) add(offset, 1);
  }

  void remove(u64 offset) const { bits_.as<u8>()[offset / 8] &= static_cast<u8>(~bits_of(offset, 1)); }

  /// `offset` and `bytes` must be multiples of 8.
  void clear(u64 offset, u64 bytes) const { std::memset(bits_.as<u8>() + offset / 8, 0, bytes / 8); }

 private:
  static u8 bits_of(u64 offset, u32 bytes) { return static_cast<u8>(((1U << bytes) - 1) << offset % 8); }

  SparseBytes bits_;
};

}  // namespace cube::detail::check
