// What host code can ask about element types, to check an argument before it launches a kernel.
#pragma once

#include <cube/core/number.hpp>
#include <cube/core/scalar.hpp>
#include <string_view>

namespace cube {

/// Whether a kernel accepts this host number as a `T`. An integer type must hold it exactly, and takes no float. A
/// float type takes any number that does not become infinite by rounding.
template <detail::Storable T, detail::HostNumber N>
constexpr bool fits_in(N number) {
  return detail::Number(number).fits(detail::scalar_of<T>());
}

/// The name of an element type as messages spell it, such as "bf16".
template <detail::Storable T>
constexpr std::string_view element_name() {
  return name_of(detail::scalar_of<T>());
}

}  // namespace cube
