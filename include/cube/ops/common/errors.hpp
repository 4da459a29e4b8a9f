// How an op rejects its arguments: wrong values with a LaunchError, and wrong types with one short compile error.
#pragma once

#include <concepts>
#include <cstdio>
#include <cube/cube.hpp>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace cube::ops::detail {

inline std::string to_text(std::string_view text) { return std::string(text); }

template <std::integral Integer>
std::string to_text(Integer number) {
  return std::to_string(number);
}

/// With up to `digits` significant digits.
inline std::string to_text(f64 number, int digits = 6) {
  char text[32];
  std::snprintf(text, sizeof text, "%.*g", digits, number);
  return text;
}

/// A shape or strides, such as "[2, 3]".
template <std::integral Integer>
std::string to_text(const std::vector<Integer>& numbers) {
  std::string list;
  for (const Integer number : numbers) list += (list.empty() ? "" : ", ") + std::to_string(number);
  return "[" + list + "]";
}

/// Concatenates strings, numbers and shapes.
template <class... Part>
std::string message(const Part&... parts) {
  return (detail::to_text(parts) + ...);
}

/// Throws the LaunchError "ops::name: reason".
template <class... Part>
[[noreturn]] void refuse(const char* name, const Part&... reason) {
  throw LaunchError(message("ops::", name, ": ", reason...));
}

/// The host number as a `T`. One that does not fit is refused.
template <class T, class N>
T checked_number(const char* name, N given) {
  const auto number = static_cast<value_t<N>>(given);
  if (fits_element<T>(given)) return static_cast<T>(number);
  std::string text;
  if constexpr (concepts::HostFloat<N>) {
    // These are enough digits to tell it from its neighbours.
    text = to_text(static_cast<f64>(number), sizeof number == 8 ? 17 : 9);
  } else {
    text = to_text(number);
  }
  refuse(name, text, " does not fit in ", element_name<T>(), ". Give the output a type that holds it");
}

struct ArgumentDevice {
  std::string role;
  Device device;
  const char* remedy = "Copy it to a buffer there first";
};

/// Refuses an argument on another device. The launch would do so too, but would name a kernel's argument, which the
/// caller never sees. Work that is only compiled for a named target may use buffers on any device.
inline void check_devices(const char* name, const DeviceOrStream& on, std::initializer_list<ArgumentDevice> arguments) {
  if (on.is_cross_compiling()) return;
  const Device expected = on.device();
  for (const auto& [role, device, remedy] : arguments) {
    if (device == expected) continue;
    refuse(name, role, " is on the device ", device.name(), ", and the work goes to ", expected.name(), ". ", remedy);
  }
}

/// Accepts any argument through a user-defined conversion, which ranks below the match of every real overload.
struct AnyArgument {
  AnyArgument() = default;
  template <class T>
  AnyArgument(const T&) {}
};

/// False, but only once the template that asserts it is instantiated.
template <class>
inline constexpr bool never = false;

/// What an overload of last resort returns. Generic code can thus still test a call, with the requirement
/// `{ ops::f(...) } -> std::same_as<void>`.
struct WrongArguments {};

}  // namespace cube::ops::detail

/// The parameters of an op's overload of last resort. That overload is chosen only if no other accepts the call, and
/// its static_assert says what the op takes, where the compiler would list every candidate.
#define CUBE_DETAIL_ANY_ARGUMENTS                                                                         \
  detail::AnyArgument = {}, detail::AnyArgument = {}, detail::AnyArgument = {}, detail::AnyArgument = {}, \
  detail::AnyArgument = {}, detail::AnyArgument = {}, detail::AnyArgument = {}, detail::AnyArgument = {}, ...

/// Follows the overload of last resort of an op that takes options. A list such as `{.axis = 0}` converts only to a
/// struct with such members, so this adds an overload for each place of the options, which leads to the same message.
#define CUBE_DETAIL_ALSO_WITH_OPTIONS(name, Options)                                                      \
  CUBE_DETAIL_OPTIONS_AFTER_EACH(name, Options, detail::AnyArgument)                                      \
  CUBE_DETAIL_OPTIONS_AFTER_EACH(name, Options, CUBE_DETAIL_THREE_ARGUMENTS, detail::AnyArgument)         \
  CUBE_DETAIL_OPTIONS_AFTER_EACH(name, Options, CUBE_DETAIL_THREE_ARGUMENTS, CUBE_DETAIL_THREE_ARGUMENTS, \
                                 detail::AnyArgument)

#define CUBE_DETAIL_THREE_ARGUMENTS detail::AnyArgument, detail::AnyArgument, detail::AnyArgument
/// The options come after the given parameters, or after one or two more.
#define CUBE_DETAIL_OPTIONS_AFTER_EACH(name, Options, ...)                   \
  CUBE_DETAIL_OPTIONS_AFTER(name, Options, __VA_ARGS__)                      \
  CUBE_DETAIL_OPTIONS_AFTER(name, Options, __VA_ARGS__, detail::AnyArgument) \
  CUBE_DETAIL_OPTIONS_AFTER(name, Options, __VA_ARGS__, detail::AnyArgument, detail::AnyArgument)
#define CUBE_DETAIL_OPTIONS_AFTER(name, Options, ...)                                   \
  template <class Unused = void>                                                        \
  detail::WrongArguments name(__VA_ARGS__, const Options&, CUBE_DETAIL_ANY_ARGUMENTS) { \
    return ops::name<Unused>();                                                         \
  }
