// Raises cube's exceptions as Python's built-in ones.
#pragma once

#include <nanobind/nanobind.h>

#include <cube/core/error.hpp>
#include <string_view>
#include <typeinfo>

namespace cube::detail::python {

namespace nb = nanobind;

/// Called with the GIL. `function` is the name that Python knows.
[[noreturn]] inline void raise(PyObject* type, std::string_view function, TextParts message) {
  PyErr_Format(type, "%s", text({function, "(): ", text(message)}).c_str());
  throw nb::python_error();
}

inline PyObject* python_type_of(const Error& error) {
  const std::type_info& type = typeid(error);
  if (type == typeid(LaunchError) || type == typeid(Error)) return PyExc_ValueError;
  if (type == typeid(BoundsError)) return PyExc_IndexError;
  if (type == typeid(AssertionError)) return PyExc_AssertionError;
  if (type == typeid(OutOfMemory)) return PyExc_MemoryError;
  if (type == typeid(Unsupported)) return PyExc_NotImplementedError;
  return PyExc_RuntimeError;
}

/// This is not one of nanobind's translators, since those would also apply to other modules' functions.
template <class Body>
auto with_python_errors(std::string_view function, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    raise(python_type_of(error), function, {error.what()});
  }
}

}  // namespace cube::detail::python
