// Comptime: a kernel parameter whose value is known while tracing.
#pragma once

#include <concepts>
#include <cube/lang/values/expression.hpp>

namespace cube {

/// `*c` is the host value. Each value gets its own specialization of the kernel.
template <class T>
requires std::copy_constructible<T>
class Comptime {
 public:
  const T& operator*() const { return *value_; }
  const T* operator->() const { return value_; }

 private:
  friend detail::Access;
  explicit Comptime(const T* value) : value_(value) {}

  const T* value_;
};

}  // namespace cube
