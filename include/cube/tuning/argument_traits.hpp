// The types that a tuner takes as arguments, and how each is described to the code that knows no types.
#pragma once

#include <cube/runtime/buffer.hpp>
#include <cube/tuning/arguments.hpp>
#include <functional>
#include <type_traits>

namespace cube::detail::tuning {

template <StorableOrStruct T>
TunedArgument erase_memory(const Storage& storage, const View* view) {
  TunedArgument erased{.storage = &storage, .view = view, .bytes_each = sizeof(T), .holds_structs = Struct<T>};
  if constexpr (Struct<T>) {
    erased.fields = fields_of<T>();
  } else {
    static constexpr Field only{0, scalar_of<T>()};
    erased.fields = {&only, 1};
  }
  return erased;
}

/// `erase` describes an argument, and `rebind` gives the same argument on a copy of its memory.
template <class A>
struct ArgumentTraits {};

template <class A>
requires HostNumber<A> || std::is_enum_v<A>
struct ArgumentTraits<A> {
  static TunedArgument erase(const A& value) {
    if constexpr (std::is_enum_v<A>) {
      return {.number = static_cast<std::underlying_type_t<A>>(value), .is_enumerator = true};
    } else {
      return {.number = value};
    }
  }
  static A rebind(const A& value, const Storage&) { return value; }
};

template <class T>
struct ArgumentTraits<Buffer<T>> {
  static TunedArgument erase(const Buffer<T>& buffer) { return erase_memory<T>(HostAccess::contents(buffer), nullptr); }
  static Buffer<T> rebind(const Buffer<T>&, const Storage& copy) { return Access::make<Buffer<T>>(copy); }
};

template <class T>
struct ArgumentTraits<TensorView<T>> {
  static TunedArgument erase(const TensorView<T>& tensor) {
    const View& view = HostAccess::contents(tensor);
    return erase_memory<T>(view.storage, &view);
  }
  static TensorView<T> rebind(const TensorView<T>& tensor, const Storage& copy) {
    const View& view = HostAccess::contents(tensor);
    return Access::make<TensorView<T>>(View{copy, view.shape, view.strides, view.reversed});
  }
};

template <class T>
struct ArgumentTraits<std::reference_wrapper<const T>> {
  static TunedArgument erase(std::reference_wrapper<const T>) { return {.is_reference = true}; }
  static std::reference_wrapper<const T> rebind(std::reference_wrapper<const T> same, const Storage&) { return same; }
};

/// Any other type could hide a buffer, which tuning would overwrite since it could not copy it.
template <class A>
concept Tunable = requires(const A& argument) {
  ArgumentTraits<A>::erase(argument);
};

}  // namespace cube::detail::tuning
