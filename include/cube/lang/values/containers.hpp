// The containers that a kernel indexes. All are handles, like std::span, and all are a Slice.
#pragma once

#include <cube/lang/record/axes.hpp>
#include <cube/lang/values/element.hpp>
#include <cube/support/span.hpp>
#include <initializer_list>
#include <type_traits>
#include <vector>

namespace cube {

template <detail::MaybeConstValueOrStruct T>
class Slice;
template <detail::MaybeConstValueOrStruct T>
class Tensor;

namespace detail::proxy {

struct WindowHolder {
  explicit WindowHolder(const record::Window& window) : window_(window) {}

 protected:
  friend Access;
  record::Window window_;
};

}  // namespace detail::proxy

/// A run of elements in any memory. `Slice<T>` derives from `Slice<const T>`, so that templates deduce `T`.
template <detail::MaybeConstValueOrStruct T>
class Slice : public std::conditional_t<std::is_const_v<T>, detail::proxy::WindowHolder, Slice<const T>> {
  using Base = std::conditional_t<std::is_const_v<T>, detail::proxy::WindowHolder, Slice<const T>>;

 protected:
  using Index = detail::proxy::Index;
  using Element = detail::proxy::Element<T>;

 public:
  Element operator[](Index i) const { return Element(this->window_.at(i.value, detail::record::Check::on)); }
  /// An access that is not checked whatever the kernel's Bounds, except by the `check` device.
  Element unchecked(Index i) const { return Element(this->window_.at(i.value, detail::record::Check::off)); }

  detail::proxy::Value<usize> size() const { return detail::proxy::Value<usize>(this->window_.size); }

  /// The elements from `begin` up to `end`; none if `end` is not past `begin`. An access to one that lies outside
  /// this container is out of bounds.
  Slice slice(Index begin, Index end) const { return Slice(this->window_.part(begin.value, end.value)); }

  /// These elements as a row-major tensor. An access is checked against its shape, and against this container.
  Tensor<T> view(std::initializer_list<Index> shape) const {
    std::vector<ir::Value> extents;
    for (const Index extent : shape) extents.push_back(extent.value);
    return detail::Access::make<Tensor<T>>(this->window_, detail::record::Axes::row_major(this->window_, extents));
  }

 protected:
  friend detail::Access;
  explicit Slice(const detail::record::Window& window) : Base(window) {}
};

/// A kernel's parameter for a Buffer.
template <detail::MaybeConstValueOrStruct T>
class Array : public Slice<T> {
 public:
  template <class U>
  requires std::is_const_v<T> && std::same_as<const U, T> &&(!std::is_const_v<U>)Array(const Array<U>& writable)
      : Slice<T>(writable) {}

 private:
  friend detail::Access;
  explicit Array(const detail::record::Window& window) : Slice<T>(window) {}
};

/// Elements with a shape and strides. `t[i]` and `size()` concern the storage, from the first element to the last.
template <detail::MaybeConstValueOrStruct T>
class Tensor : public Slice<T> {
  using typename Slice<T>::Index;
  using typename Slice<T>::Element;
  using Size = detail::proxy::Value<usize>;

 public:
  template <class U>
  requires std::is_const_v<T> && std::same_as<const U, T> &&(!std::is_const_v<U>)Tensor(const Tensor<U>& writable)
      : Slice<T>(writable), axes_(writable.axes_) {}

  int rank() const { return static_cast<int>(axes_.rank()); }
  Size shape(Index axis) const { return Size(axes_.shape(axis.value)); }
  Size stride(Index axis) const { return Size(axes_.stride(axis.value)); }

  /// The element at these coordinates, each checked against its own axis.
  template <detail::Operand... Rest>
  Element operator()(Index first, Rest... rest) const {
    return Element(axes_.at(this->window_, {first.value, Index(rest, {}).value...}));
  }
  Element operator()() const { return Element(axes_.at(this->window_, {})); }

 private:
  friend detail::Access;
  template <detail::MaybeConstValueOrStruct>
  friend class Tensor;
  Tensor(const detail::record::Window& window, detail::record::Axes axes) : Slice<T>(window), axes_(std::move(axes)) {}

  detail::record::Axes axes_;
};

namespace detail {

template <class N>
Number host_size(const N& size) {
  if constexpr (HostInteger<N>) {
    return size;
  } else {
    static_assert(never<N>,
                  "cube: the size of a SharedMemory or a LocalArray must be a host integer. "
                  "Pass it as a Comptime<int> parameter, or use cube_dim()");
    return 0;
  }
}

}  // namespace detail

/// Memory that the units of one cube share. It starts uninitialized.
template <detail::ValueOrStruct T>
class SharedMemory : public Slice<T> {
 public:
  template <detail::Operand N>
  explicit SharedMemory(N size, SourceLocation at = SourceLocation::here())
      : Slice<T>(detail::record::allocate(ir::Space::shared, detail::chunks_of<T>(), detail::host_size(size), at)) {}
};

/// An array that each unit has to itself. It starts uninitialized.
template <detail::ValueOrStruct T>
class LocalArray : public Slice<T> {
 public:
  template <detail::Operand N>
  explicit LocalArray(N size, SourceLocation at = SourceLocation::here())
      : Slice<T>(detail::record::allocate(ir::Space::local, detail::chunks_of<T>(), detail::host_size(size), at)) {}
};

}  // namespace cube
