// What tests of kernels share. One test body runs on every device: CUBE_DEVICE picks it.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <cube/cube.hpp>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "support/skip.hpp"

namespace doctest {

template <class T>
requires std::is_arithmetic_v<T>
struct StringMaker<std::vector<T>> {
  static String convert(const std::vector<T>& values) {
    std::string list;
    for (std::size_t i = 0; i < values.size() && i < 64; ++i) {
      cube::detail::append_item(list, {toString(+values[i]).c_str()});
    }
    return ("[" + list + (values.size() > 64 ? ", ...]" : "]")).c_str();
  }
};

}  // namespace doctest

namespace testing {

inline cube::Device device() { return cube::Device::open(); }

/// What `plane_dim()` is in a kernel on that device.
inline cube::u32 device_plane_dim() { return device().target().plane_dim(); }

inline bool is_vulkan() { return device().name().starts_with("vulkan"); }

/// Whether a unit may spin to wait for another plane. `check` lets it, even for a target that promises nothing.
inline bool can_spin() { return device().target().has_forward_progress() || device().name().starts_with("check"); }

inline const cube::Launch one_unit{.cubes = {1}, .units = {1}};

template <class T>
std::vector<T> iota(std::size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Runs `body(Array<T>)` over `values`, and returns what it left there.
template <class T, class Body>
std::vector<T> run_on(const std::vector<T>& values, Body body, cube::KernelOptions options = {},
                      const cube::Launch& launch = one_unit) {
  const cube::Buffer<T> buffer = device().upload(values);
  device().launch(cube::Kernel{"under_test", body, options}, launch, buffer);
  return buffer.download();
}

/// Checks that `action` throws an `Error` whose message holds each of `mentions`.
template <class Error, class Action>
void check_error(const Action& action, std::initializer_list<std::string> mentions,
                 cube::SourceLocation at = cube::SourceLocation::here()) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(!message.empty(), "line ", at.line, ": the error has no message");
    for (const std::string& word : mentions) {
      CHECK_MESSAGE(message.find(word) != std::string::npos, "line ", at.line, ": '", word, "' is not in: ", message);
    }
    return;
  }
  FAIL_CHECK("line ", at.line, ": expected an error, got none");
}

/// Whether `compile` works: the toolkit's headers were there at build time, and NVRTC is there now.
inline bool has_nvrtc() {
  static const bool found = [] {
    try {
      cube::compile(cube::Kernel{"probe", [] {}}, cube::Target::cuda(80), one_unit);
      return true;
    } catch (const cube::DeviceError&) {
      return false;
    }
  }();
  return found;
}

/// Sets an environment variable for a while.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) previous_ = old;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { previous_ ? setenv(name_, previous_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

}  // namespace testing
