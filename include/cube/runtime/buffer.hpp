// Buffer and TensorView: the host's handles on device memory.
#pragma once

#include <concepts>
#include <cube/lang/structs/layout.hpp>
#include <cube/lang/values/expression.hpp>
#include <cube/runtime/memory/view.hpp>
#include <initializer_list>
#include <iterator>
#include <vector>

namespace cube {

class Device;
template <concepts::StorableOrStruct T>
class Buffer;

namespace concepts {

/// A range whose values a buffer can hold.
template <class R>
concept StorableRange = std::ranges::range<R> && StorableOrStruct<std::ranges::range_value_t<R>>;

template <class R>
concept IntegerRange = std::ranges::range<R> && HostInteger<std::ranges::range_value_t<R>>;

}  // namespace concepts

namespace proxy {

/// A parameter that takes a shape: a braced list or a range, of any integer types.
struct Sizes {
  Sizes(std::initializer_list<Size> sizes = {}) : values(sizes.begin(), sizes.end()) {}
  template <concepts::IntegerRange R>
  Sizes(const R& sizes) {
    for (const Size size : sizes) values.push_back(size);
  }

  std::vector<u64> values;
};

/// A parameter that takes a stride, a step or an axis of any integer type.
struct SignedSize {
  template <concepts::HostInteger T>
  SignedSize(T value)
      : bits(detail::Number(value).bits_as(detail::Scalar::u64)),
        is_negative(detail::Number(value).is_negative_integer()) {}
  SignedSize(Size size) : bits(size) {}

  u64 magnitude() const { return is_negative ? 0 - bits : bits; }
  /// It throws if the number is negative.
  Size size() const { return is_negative ? Size(static_cast<i64>(bits)) : Size(bits); }
  i64 saturated() const { return static_cast<i64>(is_negative ? bits : std::min(bits, ~u64{0} >> 1)); }

  u64 bits;
  bool is_negative = false;
};

/// A parameter that takes an order of axes, as `Sizes` takes a shape. They may be negative.
struct Axes {
  Axes(std::initializer_list<SignedSize> axes = {}) : values(axes) {}
  template <concepts::IntegerRange R>
  Axes(const R& axes) {
    for (const SignedSize axis : axes) values.push_back(axis);
  }

  std::vector<SignedSize> values;
};

/// A parameter that takes strides, as `Sizes` takes a shape. They may be negative.
struct Strides {
  Strides(std::initializer_list<SignedSize> strides = {}) { add(strides); }
  template <concepts::IntegerRange R>
  Strides(const R& strides) {
    add(strides);
  }
  Strides(const Sizes& strides) : magnitudes(strides.values) {}

  std::vector<u64> magnitudes, reversed_axes;

 private:
  void add(const auto& strides) {
    if constexpr (std::ranges::sized_range<decltype(strides)>) magnitudes.reserve(std::ranges::size(strides));
    for (const SignedSize stride : strides) {
      if (stride.is_negative) reversed_axes.push_back(magnitudes.size());
      magnitudes.push_back(stride.magnitude());
    }
  }
};

}  // namespace proxy

namespace detail {

/// The element type of a host vector for values of `T`, since std::vector<bool> has no data().
template <class T>
using Stored = std::conditional_t<std::same_as<T, bool>, u8, T>;

/// Calls `use(data, count)` on the values, copying them only if they are not contiguous in memory.
template <class R, class Use>
decltype(auto) with_contiguous(R& values, const Use& use) {
  if constexpr (std::ranges::contiguous_range<R> && std::ranges::sized_range<R>) {
    return use(std::ranges::data(values), std::ranges::size(values));
  } else {
    std::vector<Stored<std::ranges::range_value_t<R>>> copy;
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): a range need not know its size
    for (const std::ranges::range_value_t<R> value : values) copy.push_back(value);
    return use(copy.data(), copy.size());
  }
}

template <class T>
std::vector<T> download(const Storage& storage, Span<u64> shape, Span<i64> strides) {
  std::vector<Stored<T>> values(View::count_of(shape));
  storage.read(values.data(), shape, strides);
  if constexpr (std::same_as<T, bool>) {
    return {values.begin(), values.end()};
  } else {
    return values;
  }
}

/// Gives the library access to what a public handle holds.
struct HostAccess {
  template <class Handle>
  static const auto& contents(const Handle& handle) {
    return handle.contents_;
  }
};

}  // namespace detail

/// A buffer's elements with a shape and strides. It shares ownership of the memory, and never copies it. A
/// negative axis counts from the last.
template <concepts::StorableOrStruct T>
class TensorView {
 public:
  using value_type = T;

  int rank() const { return static_cast<int>(contents_.shape.size()); }
  std::size_t shape(proxy::SignedSize axis) const { return contents_.shape[contents_.checked_axis(resolved(axis))]; }
  std::size_t stride(proxy::SignedSize axis) const { return strides()[contents_.checked_axis(resolved(axis))]; }
  const std::vector<u64>& shape() const { return contents_.shape; }
  /// It throws if the view is reversed, and so does `stride`.
  const std::vector<u64>& strides() const {
    return contents_.expect_forward("an unsigned stride", "Use signed_strides()").strides;
  }
  std::vector<i64> signed_strides() const { return contents_.signed_strides(); }
  /// Whether any stride is negative, or that of one axis.
  bool is_reversed() const { return contents_.reversed.any(); }
  bool is_reversed(proxy::SignedSize axis) const {
    return contents_.reversed.has(contents_.checked_axis(resolved(axis)));
  }
  /// The number of elements, which is the product of the shape.
  std::size_t size() const { return detail::View::count_of(contents_.shape); }

  Device device() const;
  /// The memory from the view's lowest address to its highest, including any gaps.
  [[nodiscard]] Buffer<T> buffer() const { return detail::Access::make<Buffer<T>>(contents_.storage); }
  /// The device address of `buffer()`. That is the first element's, unless the view is reversed.
  u64 address() const { return contents_.storage.extent().address; }

  /// The same bytes as elements of another scalar type of the same size.
  template <concepts::Storable U>
  requires(concepts::Storable<T> && sizeof(U) == sizeof(T)) [[nodiscard]] TensorView<U> reinterpret() const {
    return detail::Access::make<TensorView<U>>(contents_);
  }

  /// Swaps the last two axes.
  [[nodiscard]] TensorView transpose() const { return TensorView(contents_.transposed()); }
  /// Axis `k` of the result is axis `order[k]` of this.
  [[nodiscard]] TensorView permute(const proxy::Axes& order) const {
    std::vector<u64> axes(order.values.size());
    for (std::size_t k = 0; k < axes.size(); ++k) axes[k] = resolved(order.values[k]);
    return TensorView(contents_.permuted(axes));
  }
  /// Reverses the order of the elements along one axis.
  [[nodiscard]] TensorView flip(proxy::SignedSize axis) const { return TensorView(contents_.flipped(resolved(axis))); }
  /// The same elements, with each reversed axis flipped back.
  [[nodiscard]] TensorView unflipped() const {
    return TensorView({contents_.storage, contents_.shape, contents_.strides});
  }
  /// Along one axis, every `step`th element from `begin` up to `end`. A negative step counts down, and reaches index 0
  /// if `end` is -1.
  [[nodiscard]] TensorView slice(proxy::SignedSize axis, proxy::SignedSize begin, proxy::SignedSize end,
                                 proxy::SignedSize step = 1) const {
    return TensorView(step.is_negative ? contents_.slice_backwards(resolved(axis), begin.saturated(), end.saturated(),
                                                                   step.magnitude())
                                       : contents_.slice(resolved(axis), begin.size(), end.size(), step.magnitude()));
  }
  /// The elements that have this index along an axis, without that axis.
  [[nodiscard]] TensorView at(proxy::SignedSize axis, proxy::Size index) const {
    return TensorView(contents_.at(resolved(axis), index));
  }
  /// The same elements in the same row-major order. It throws if no strides can express that.
  [[nodiscard]] TensorView reshape(const proxy::Sizes& shape) const {
    return TensorView(contents_.reshaped(shape.values));
  }
  /// Repeats the elements along new leading axes and those of extent 1, as NumPy does.
  [[nodiscard]] TensorView broadcast(const proxy::Sizes& shape) const {
    return TensorView(contents_.broadcast(shape.values));
  }
  /// Adds an axis of extent 1, which has this number in the result.
  [[nodiscard]] TensorView unsqueeze(proxy::SignedSize axis) const {
    return TensorView(contents_.unsqueezed(resolved(axis, 1)));
  }
  /// Drops an axis of extent 1.
  [[nodiscard]] TensorView squeeze(proxy::SignedSize axis) const {
    return TensorView(contents_.squeezed(resolved(axis)));
  }

  /// The scalars of structs that consist of nothing but `U`s, along one more axis.
  template <concepts::Storable U>
  requires concepts::StructOf<T, U>
  [[nodiscard]] TensorView<U> components() const {
    return detail::Access::make<TensorView<U>>(contents_.split(sizeof(T) / sizeof(U)));
  }

  /// A row-major copy. It waits and throws as Buffer::download does.
  std::vector<T> download() const { return detail::download<T>(contents_.storage, contents_.shape, signed_strides()); }

  // There is no move, so a view that was moved from is still valid.
  TensorView(const TensorView&) = default;
  TensorView& operator=(const TensorView&) = default;
  ~TensorView() = default;

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit TensorView(detail::View view) : contents_(std::move(view)) {}

  u64 resolved(proxy::SignedSize axis, u64 added = 0) const { return contents_.resolved_axis(axis.saturated(), added); }

  detail::View contents_;
};

/// Elements in a device's memory. Copies and slices share them, and the last handle to be destroyed frees them.
template <concepts::StorableOrStruct T>
class Buffer {
 public:
  using value_type = T;

  /// No elements, on no device in particular.
  Buffer() : Buffer(detail::Storage(sizeof(T))) {}

  std::size_t size() const { return contents_.count(); }
  Device device() const;
  /// The device address of the first element, for telling alignment and overlap. To let other code access the memory,
  /// use `native_pointer`.
  u64 address() const { return contents_.extent().address; }

  /// Waits for the default stream and for the writers of these elements. Throws if they came from a launch
  /// that has failed.
  std::vector<T> download() const { return detail::download<T>(contents_, {contents_.count()}, {1}); }

  /// Replaces all the elements, after the queued work that uses them.
  template <concepts::StorableRange R>
  requires std::same_as<std::ranges::range_value_t<R>, T>
  void write(R&& values) const {
    detail::with_contiguous(values, [&](const void* data, std::size_t count) { contents_.write(data, count); });
  }
  void write(std::initializer_list<T> values) const { contents_.write(values.begin(), values.size()); }

  [[nodiscard]] Buffer slice(proxy::Size begin, proxy::Size end) const { return Buffer(contents_.slice(begin, end)); }

  /// All the elements, in row-major order.
  [[nodiscard]] TensorView<T> view(const proxy::Sizes& shape) const {
    return detail::Access::make<TensorView<T>>(detail::View::row_major(contents_, shape.values));
  }
  /// Strides count elements. One of 0 repeats them, and a negative one flips the axis that its magnitude would give.
  [[nodiscard]] TensorView<T> view(const proxy::Sizes& shape, const proxy::Strides& strides) const {
    return detail::Access::make<TensorView<T>>(
        detail::View::strided(contents_, 0, shape.values, strides.magnitudes, strides.reversed_axes));
  }

 private:
  friend detail::Access;
  friend detail::HostAccess;
  /// Every buffer is made here, so this is where a struct that cannot be stored is refused.
  explicit Buffer(const detail::Storage& storage) : contents_(storage) { detail::is_storable<T>(); }

  detail::Storage contents_;
};

namespace concepts {

/// A `Buffer<T>` or a `TensorView<T>`. Its `value_type` is `T`.
template <class Handle>
concept BufferOrView = OneOf<Handle, Buffer<typename Handle::value_type>, TensorView<typename Handle::value_type>>;

}  // namespace concepts
}  // namespace cube
