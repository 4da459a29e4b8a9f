// The containers that a kernel indexes. Like std::span they refer to memory, and all of them derive from Slice.
//
// `Slice<T>`, `Array<T>` and `Tensor<T>` each derive from the same template of `const T`, so that a function template
// which takes a read-only container deduces `T` from a writable one. `Tensor<T>` then reaches `Slice<const T>` by two
// paths, which is why the slices are virtual bases.
#pragma once

#include <concepts>
#include <cube/lang/record/axes.hpp>
#include <cube/lang/values/element.hpp>
#include <initializer_list>
#include <type_traits>
#include <vector>

namespace cube {

template <concepts::MaybeConstValueOrStruct T>
class Slice;
template <concepts::MaybeConstValueOrStruct T>
class Tensor;

namespace proxy {

/// The data of every container. Only the most derived class can initialize a virtual base, and that may be a class of
/// the user's. So every constructor of a container assigns the data, and no copy constructor is defaulted.
struct SliceBase {
 protected:
  friend Access;
  record::SliceState state_;
};

struct ArrayBase {};

struct TensorBase {
 protected:
  friend Access;
  record::Axes axes_;
};

/// The base class of a container of `T`: its `ReadOnly` version, or `Root` if `T` is const already. It does not take
/// the template itself, because clang 14 crashes when it precompiles a constrained template template parameter.
template <class T, class ReadOnly, class Root>
using ReadOnlyBase = std::conditional_t<std::is_const_v<T>, Root, ReadOnly>;

}  // namespace proxy

/// Consecutive elements in any memory.
template <concepts::MaybeConstValueOrStruct T>
class Slice : public virtual proxy::ReadOnlyBase<T, Slice<const T>, proxy::SliceBase> {
  using Index = proxy::Index;
  using Element = proxy::Element<T>;

 public:
  // There are no moves, because a virtual base may be assigned twice.
  Slice(const Slice& other) : Slice(other.state_) {}
  Slice& operator=(const Slice&) = default;
  ~Slice() = default;

  Element operator[](Index i) const { return Element(this->state_.at(i.value, detail::record::Check::on)); }
  /// An access without a bounds check, whatever the kernel's Bounds. Only the `check` device still checks it.
  Element unchecked(Index i) const { return Element(this->state_.at(i.value, detail::record::Check::off)); }

  proxy::Value<usize> size() const { return proxy::Value<usize>(this->state_.size); }

  /// The elements from `begin` up to `end`, or none if `end <= begin`. The slice may extend outside this container, but
  /// an access there is out of bounds.
  Slice slice(Index begin, Index end) const { return Slice(this->state_.subslice(begin.value, end.value)); }

  /// These elements as a row-major tensor. An access is checked against its shape, and against this container.
  Tensor<T> view(std::initializer_list<Index> shape) const {
    std::vector<ir::Value> extents;
    for (const Index extent : shape) extents.push_back(extent.value);
    return detail::Access::make<Tensor<T>>(this->state_, detail::record::Axes::row_major(this->state_, extents));
  }

 protected:
  friend detail::Access;
  Slice() = default;
  explicit Slice(const detail::record::SliceState& state) { this->state_ = state; }
};

/// A kernel's parameter for a Buffer.
template <concepts::MaybeConstValueOrStruct T>
class Array : public virtual Slice<T>, public proxy::ReadOnlyBase<T, Array<const T>, proxy::ArrayBase> {
 public:
  Array(const Array& other) : Array(other.state_) {}
  Array& operator=(const Array&) = default;
  ~Array() = default;

 protected:
  friend detail::Access;
  Array() = default;
  explicit Array(const detail::record::SliceState& state) { this->state_ = state; }
};

/// Elements with a shape and strides. `t[i]` and `size()` refer to the storage, in the order of its addresses.
template <concepts::MaybeConstValueOrStruct T>
class Tensor : public virtual Slice<T>, public proxy::ReadOnlyBase<T, Tensor<const T>, proxy::TensorBase> {
  using Index = proxy::Index;
  using Element = proxy::Element<T>;
  using Size = proxy::Value<usize>;

 public:
  Tensor(const Tensor& other) : Tensor(other.state_, other.axes_) {}
  Tensor& operator=(const Tensor&) = default;
  ~Tensor() = default;

  int rank() const { return static_cast<int>(this->axes_.rank()); }
  Size shape(Index axis) const { return Size(this->axes_.shape(axis.value)); }
  /// It is a TraceError if any axis is reversed.
  Size stride(Index axis) const { return Size(this->axes_.stride(axis.value)); }
  /// Whether the argument's stride along this axis is negative.
  bool is_reversed(int axis) const { return this->axes_.reversed().has(axis); }
  /// The same storage, with each reversed axis flipped back.
  Tensor unflipped() const { return Tensor(this->state_, this->axes_.unflipped()); }

  /// The element at these coordinates, each checked against its own axis.
  template <concepts::Operand... Rest>
  Element operator()(Index first, Rest... rest) const {
    return Element(this->axes_.at(this->state_, {first.value, Index(rest, {}).value...}));
  }
  Element operator()() const { return Element(this->axes_.at(this->state_, {})); }

 protected:
  friend detail::Access;
  Tensor() = default;
  Tensor(const detail::record::SliceState& state, const detail::record::Axes& axes) {
    this->state_ = state;
    this->axes_ = axes;
  }
};

namespace concepts {
/// A Slice, or any of the containers that derive from it.
template <class C>
concept AnySlice = std::derived_from<C, proxy::SliceBase>;
}  // namespace concepts

namespace detail {

template <class T, class N>
record::SliceState allocate_array(ir::Space space, N size, SourceLocation at) {
  if constexpr (HostInteger<N>) {
    return record::allocate(space, chunks_of<T>(), size, at);
  } else {
    static_assert(never<N>,
                  "cube: the size of a SharedMemory or a LocalArray must be a host integer. "
                  "Pass it as a Comptime<int> parameter, or use cube_dim()");
    return {};
  }
}

}  // namespace detail

/// Memory that the units of one cube share. It starts uninitialized.
template <concepts::ValueOrStruct T>
class SharedMemory : public Slice<T> {
 public:
  template <concepts::Operand N>
  explicit SharedMemory(N size, SourceLocation at = SourceLocation::here())
      : Slice<T>(detail::allocate_array<T>(ir::Space::shared, size, at)) {}
};

/// An array that each unit has to itself. It starts uninitialized.
template <concepts::ValueOrStruct T>
class LocalArray : public Slice<T> {
 public:
  template <concepts::Operand N>
  explicit LocalArray(N size, SourceLocation at = SourceLocation::here())
      : Slice<T>(detail::allocate_array<T>(ir::Space::local, size, at)) {}
};

}  // namespace cube
