// Derives from a C++ function the one that nanobind binds, which converts its arrays and its results.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <concepts>
#include <cube/python/call.hpp>
#include <cube/support/function_type.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube::detail::python {

template <class T>
concept Handle = concepts::DlpackHandle<std::remove_cvref_t<T>>;

template <class T>
concept PairOrTuple = requires {
  std::tuple_size<T>::value;
};

/// A parameter or a result that can be used without the GIL.
template <class T>
concept WithoutGil = !std::derived_from<std::remove_cvref_t<T>, nb::handle>;

/// What nanobind converts an argument to.
template <class P>
using Passed = std::conditional_t<Handle<P>, nb::handle, P>;

template <class P>
decltype(auto) argument_for(PythonCall& call, std::size_t position, Passed<P>& passed) {
  using H = std::remove_cvref_t<P>;
  if constexpr (!Handle<P>) {
    return static_cast<P&&>(passed);
  } else if constexpr (std::same_as<H, Buffer<typename H::value_type>>) {
    return Access::make<H>(call.take_view(position).storage);
  } else {
    return Access::make<H>(call.take_view(position));
  }
}

/// Replaces the buffers and views in a result by DLPack tensors. That may wait, so it is done without the GIL.
template <class R>
auto exported(const Stream& consumer, R result) {
  if constexpr (Handle<R>) {
    return std::make_unique<dlpack::Export>(HostAccess::contents(consumer), dlpack::view_of(result),
                                            scalar_of<typename R::value_type>());
  } else if constexpr (PairOrTuple<R>) {
    return std::apply([&](auto&... items) { return std::make_tuple(exported(consumer, std::move(items))...); }, result);
  } else {
    return result;
  }
}

template <class R>
nb::object to_python(const Library& library, R result) {
  if constexpr (std::same_as<R, ExportedTensor>) {
    return export_to(library, std::move(result));
  } else if constexpr (PairOrTuple<R>) {
    return std::apply([&](auto&... items) { return nb::make_tuple(to_python(library, std::move(items))...); }, result);
  } else {
    return nb::cast(std::move(result));
  }
}

/// It has no members if the function cannot be bound.
template <class Function>
struct Signature {};

template <WithoutGil R, class On, WithoutGil... P, bool is_noexcept>
requires std::convertible_to<const Stream&, On>
struct Signature<R(On, P...) noexcept(is_noexcept)> {
  using InPython = void(Passed<P>...);

  static std::vector<ArrayParameter> arrays() {
    std::vector<ArrayParameter> found;
    [[maybe_unused]] std::size_t position = 0;
    (add_if_array<std::remove_cvref_t<P>>(found, position++), ...);
    return found;
  }

  template <class F>
  static nb::object invoke(const F& function, PythonCall& call, Passed<P>&... passed) {
    const auto body = [&]<std::size_t... position>(std::index_sequence<position...>) {
      return function(call.stream(), argument_for<P>(call, position, passed)...);
    };
    const std::index_sequence_for<P...> positions;
    if constexpr (std::is_void_v<R>) {
      call.run([&] { body(positions); });
      return nb::none();
    } else {
      std::optional<decltype(exported(call.stream(), body(positions)))> result;
      call.run([&] { result.emplace(exported(call.stream(), body(positions))); });
      return to_python(call.library(), std::move(*result));
    }
  }

 private:
  template <class H>
  static void add_if_array([[maybe_unused]] std::vector<ArrayParameter>& found, [[maybe_unused]] std::size_t position) {
    if constexpr (Handle<H>) {
      using T = typename H::value_type;
      found.push_back({position, scalar_of<T>(), std::same_as<H, Buffer<T>>});
    }
  }
};

template <class F>
using SignatureOf = Signature<typename FunctionTypeOf<F>::type>;

template <class A>
PyObject* object_of([[maybe_unused]] const A& passed) {
  if constexpr (std::same_as<A, nb::handle>) return passed.ptr();
  return nullptr;
}

/// The lambda for nanobind, with the parameters `A...`. It calls the first overload that suits its arrays.
template <class... A, class... F>
auto bind(void (*)(A...), Interface interface, F... overloads) {
  interface.overloads = {SignatureOf<F>::arrays()...};
  return [interface = std::move(interface), overloads...](A... passed) {
    return with_python_errors(interface.name, [&] {
      const std::array<PyObject*, sizeof...(A)> objects{object_of(passed)...};
      PythonCall call(interface, {objects.data(), objects.size()});
      const auto invoke = [&]<class Overload>(const Overload& overload) {
        return SignatureOf<Overload>::invoke(overload, call, passed...);
      };
      nb::object result;
      std::size_t index = 0;
      ((index++ == call.overload() ? void(result = invoke(overloads)) : void()), ...);
      return result;
    });
  };
}

/// The names that `nanobind::arg`s among these give.
template <class... Extra>
std::vector<std::string> parameter_names(const Extra&... extras) {
  std::vector<std::string> names;
  [[maybe_unused]] const auto add = [&]<class E>(const E& extra) {
    if constexpr (requires { extra.name_; }) names.emplace_back(extra.name_ != nullptr ? extra.name_ : "");
  };
  (add(extras), ...);
  return names;
}

}  // namespace cube::detail::python
