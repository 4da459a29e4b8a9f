// Makes each of the ops' kernels on first use, and keeps it for the life of the process.
#pragma once

#include <atomic>
#include <cube/cube.hpp>
#include <cube/support/once.hpp>

namespace cube::ops::detail {

/// A function-local static would hide a lock, which a forked child could inherit in its locked state.
using cube::detail::made_once;

/// The Kernel of `body`, a lambda without captures. One body can have up to four Kernels, such as with different names
/// or options, which `variant` tells apart.
template <class Body>
const auto& cached_kernel(const char* name, Body body, KernelOptions options, u32 variant = 0,
                          SourceLocation at = SourceLocation::here()) {
  options.trace_once = true;
  const auto make = [&] { return Kernel{name, body, options, at}; };
  static constinit std::atomic<decltype(make())*> kernels[4] = {};
  return made_once(kernels[variant], make);
}

/// The usual case: a kernel that stores to every element of the arguments that it writes, alone or together with the
/// other launches of its op. Its own accesses need no checks, so `bounds` is `report` only for the sake of a user's
/// lambda that indexes or divides.
template <class Body>
const auto& kernel_of(const char* name, Body body, Bounds bounds = Bounds::unchecked,
                      SourceLocation at = SourceLocation::here()) {
  return cached_kernel(name, body, {.bounds = bounds, .fills_outputs = true}, bounds == Bounds::report, at);
}

}  // namespace cube::ops::detail
