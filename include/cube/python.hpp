// Turns C++ functions of buffers and views into Python functions of arrays. It needs nanobind and dlpack/dlpack.h.
#pragma once

#include <nanobind/nanobind.h>

#include <concepts>
#include <cube/python/signature.hpp>
#include <tuple>
#include <utility>

namespace cube {
namespace concepts {

/// A function or a lambda that names its parameters' types. The first takes a `const Stream&`, and none is a Python
/// object.
template <class F>
concept PythonFunction = requires {
  typename detail::python::SignatureOf<F>::InPython;
};

/// A function that has the parameters of `Other`, apart from the types of its buffers and views.
template <class F, class Other>
concept PythonOverloadOf = PythonFunction<F> && std::same_as < typename detail::python::SignatureOf<F>::InPython,
typename detail::python::SignatureOf<Other>::InPython > ;

}  // namespace concepts

namespace python {

/// Functions for several element types. A call takes the first that suits its arrays.
template <concepts::PythonFunction First, concepts::PythonOverloadOf<First>... Rest>
struct Overloads {
  explicit Overloads(First first, Rest... rest) : functions(std::move(first), std::move(rest)...) {}

  std::tuple<First, Rest...> functions;
};

/// Adds a function to the module. Python's callers leave out its first parameter, the stream for its work, and pass
/// arrays for its buffers and views. It runs without the GIL. `extras` are those of nanobind's own `def`.
template <class First, class... Rest, class... Extra>
void def(nanobind::module_& module, const char* name, Overloads<First, Rest...> overloads, const Extra&... extras) {
  namespace python = detail::python;
  const auto bind = [&](auto&... functions) {
    typename python::SignatureOf<First>::InPython* const parameters = nullptr;
    return python::bind(parameters, {name, python::parameter_names(extras...)}, std::move(functions)...);
  };
  module.def(name, std::apply(bind, overloads.functions), extras...);
  python::add_set_host_device(module);
}

template <concepts::PythonFunction F, class... Extra>
void def(nanobind::module_& module, const char* name, F function, const Extra&... extras) {
  def(module, name, Overloads(std::move(function)), extras...);
}

}  // namespace python
}  // namespace cube
