// For each type of kernel parameter: which arguments it takes, and the proxy that the lambda gets for it.
#pragma once

#include <concepts>
#include <cube/lang/comptime.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/variable.hpp>
#include <cube/runtime/buffer.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <cube/runtime/specialization/comptime_key.hpp>
#include <memory>

namespace cube::detail {

/// For each valid parameter type `P`, this has
///   accepts<A>()   whether it takes an argument of type A; if not, a static_assert says why
///   hold(a)        converts the argument to something that stays alive during the launch
///   erase(held)    the Argument for that
///   proxy(all, i)  the lambda's parameter for the Argument `all[i]`, while tracing
template <class P>
struct Binding {};

template <class P>
concept KernelParameter = requires {
  Binding<P>::kind;
};

template <class T, class A>
constexpr bool accepts_number() {
  constexpr bool is_number = HostNumber<A>;
  constexpr bool keeps_fraction = !HostFloat<A> || HostFloat<T>;
  static_assert(is_number,
                "cube: a Var<T> parameter takes a host number. For a Buffer, declare the parameter as Array<T>");
  static_assert(keeps_fraction,
                "cube: a float was passed for an integer parameter. Round it, or declare the parameter as f32");
  return is_number && keeps_fraction;
}

template <ElementType T>
struct Binding<Var<T>> {
  static constexpr auto kind = ir::ParameterKind::scalar;

  template <class A>
  static constexpr bool accepts() {
    return accepts_number<T, A>();
  }
  static Number hold(Number number) { return number; }
  static Argument erase(Number number) { return {.parameter = {kind}, .type = declared_type<T>, .number = number}; }
  static Var<T> proxy(const Argument*, u32 position) {
    return {proxy::Value<T>(record::scalar_parameter(position)), {}};
  }
};

template <class T>
struct Binding<Comptime<T>> {
  static constexpr auto kind = ir::ParameterKind::comptime;

  static void visit(KeyVisitor& visitor, const void* value) { visit_contents(visitor, *static_cast<const T*>(value)); }

  template <class A>
  static constexpr bool accepts() {
    constexpr bool converts = std::convertible_to<const A&, T>;
    static_assert(converts,
                  "cube: a Comptime<T> parameter takes a host value that converts to T. Pass one, or change T");
    if constexpr (converts && HostNumber<T> && HostNumber<A>) return accepts_number<T, A>();
    return converts;
  }

  /// A number is also kept unconverted, so that the launch can refuse one that does not fit.
  struct Converted {
    T value;
    Number given = 0;
  };

  template <class A>
  static auto hold(const A& a) {
    if constexpr (std::same_as<A, T>) {
      return std::addressof(a);
    } else if constexpr (HostNumber<T> && HostNumber<A>) {
      return Converted{static_cast<T>(a), a};
    } else {
      return Converted{static_cast<T>(a)};
    }
  }
  static Argument erase(const T* value) { return {.parameter = {kind}, .comptime = value, .visit_comptime = visit}; }
  static Argument erase(const Converted& held) {
    Argument argument = erase(std::addressof(held.value));
    argument.number = held.given;
    if constexpr (HostNumber<T>) argument.type = {scalar_of<T>()};
    return argument;
  }
  static Comptime<T> proxy(const Argument* arguments, u32 position) {
    return Access::make<Comptime<T>>(static_cast<const T*>(arguments[position].comptime));
  }
};

/// The element type of the Buffer behind an `Array<T>` or a `Tensor<T>`.
template <class T>
struct InBuffer : std::type_identity<T> {};
template <class T, int N>
struct InBuffer<Vector<T, N>> : std::type_identity<T> {};

/// An element that a Buffer can hold, or a Vector of one.
template <class T>
concept BufferElement = StorableOrStruct<typename InBuffer<std::remove_const_t<T>>::type>;

template <class T, ir::ParameterKind parameter_kind>
struct BufferBinding {
  using Lane = typename InBuffer<std::remove_const_t<T>>::type;
  static constexpr Chunks chunks = chunks_of<std::remove_const_t<T>>();
  static constexpr auto kind = parameter_kind;
  static constexpr u64 unit_stride = 1;

  template <class A>
  static const auto* hold(const A& handle) {
    return &HostAccess::contents(handle);
  }
  static Argument erase(const Storage* storage) { return erase(*storage, {&storage->count(), 1}, {&unit_stride, 1}); }
  static Argument erase(const View* view) { return erase(view->storage, view->shape, view->strides, view->reversed); }
  static Argument erase(const Storage& storage, Span<u64> shape, Span<u64> strides, ir::ReversedAxes reversed = {}) {
    return {.parameter = {.kind = kind, .reversed = reversed, .writable = !std::is_const_v<T>},
            .type = chunks.type,
            .extent = storage.extent(),
            .shape = shape,
            .strides = strides,
            .struct_bytes = Struct<Lane> ? u32{sizeof(Lane)} : 0};
  }
  static record::SliceState slice_state(const Argument* arguments, u32 position) {
    return record::buffer_parameter(position, argument_name(arguments, position), chunks.count);
  }
};

template <BufferElement T>
struct Binding<Array<T>> : BufferBinding<T, ir::ParameterKind::array> {
  template <class A>
  static constexpr bool accepts() {
    constexpr bool fits = std::same_as<A, Buffer<typename Binding::Lane>>;
    static_assert(fits,
                  "cube: an Array<T> parameter takes a Buffer<T> of the same element type (of the lanes' type, for "
                  "vectors). Upload that type, or change T; for a TensorView, declare the parameter as Tensor<T>");
    return fits;
  }
  static Array<T> proxy(const Argument* arguments, u32 position) {
    return Access::make<Array<T>>(Binding::slice_state(arguments, position));
  }
};

template <BufferElement T>
struct Binding<Tensor<T>> : BufferBinding<T, ir::ParameterKind::tensor> {
  template <class A>
  static constexpr bool accepts() {
    constexpr bool fits = OneOf<A, Buffer<typename Binding::Lane>, TensorView<typename Binding::Lane>>;
    static_assert(fits,
                  "cube: a Tensor<T> parameter takes a TensorView<T> or a Buffer<T> of the same element type (of the "
                  "lanes' type, for vectors). Upload that type, or change T");
    return fits;
  }
  static Tensor<T> proxy(const Argument* arguments, u32 position) {
    const record::SliceState slice_state = Binding::slice_state(arguments, position);
    return Access::make<Tensor<T>>(slice_state, record::Axes::of_parameter(position));
  }
};

}  // namespace cube::detail
