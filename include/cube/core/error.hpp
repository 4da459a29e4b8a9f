// The exceptions that cube throws.
#pragma once

#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <stdexcept>
#include <string>

namespace cube {

/// The base of all of cube's exceptions.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A kernel's lambda did something that has no meaning on a device.
class TraceError : public Error {
 public:
  using Error::Error;
};

/// The target's compiler refused the generated code. The message holds its log.
class CompileError : public Error {
 public:
  using Error::Error;
};

/// A launch's shape or arguments do not suit the kernel or the device. Nothing ran.
class LaunchError : public Error {
 public:
  using Error::Error;
};

/// An index, a slice or a view was out of range.
class BoundsError : public Error {
 public:
  using Error::Error;
};

/// The condition of an `assert_` was false.
class AssertionError : public Error {
 public:
  using Error::Error;
};

/// The `check` device found a fault that a GPU would let pass. For a barrier that some units miss, and a shuffle from
/// an absent unit, the other devices throw it too.
class CheckError : public Error {
 public:
  using Error::Error;
};

/// A device, its driver or its compiler is missing or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The device or the host has no room for an allocation.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The kernel needs something that its target does not have.
class Unsupported : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// A fault in cube itself, never the user's.
class InternalError : public Error {
 public:
  explicit InternalError(const std::string& what) : Error(text({"a bug in cube, please report it: ", what})) {}
};

template <class Exception>
[[noreturn, gnu::cold]] void fail(TextParts message) {
  throw Exception(text(message));
}

}  // namespace detail
}  // namespace cube
