// Limits the registers of a kernel's units, and moves registers between groups of planes (setmaxnreg).
#pragma once

#include <algorithm>
#include <cube/lang/tensor_cores/operands.hpp>

namespace cube {
namespace detail::record {

inline void set_registers(const char* what, proxy::Count registers, bool grows, SourceLocation at) {
  require_groups(what, at);
  const auto count = static_cast<u16>(registers.checked("a unit's registers", 24, 256, 8));
  Trace::current().add(Op::set_registers, {}, ir::RegistersAttributes{.count = count, .grows = grows});
}

}  // namespace detail::record

/// Compiles the kernel for at most this many registers per unit, so that more cubes fit on a multiprocessor.
inline void limit_registers(proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  u32& limit = detail::Trace::current(at).function().signature.max_registers;
  limit = std::min(limit, registers.checked("a unit's registers", 24, 248, 8));
}

/// Lowers the registers of each unit in a group to this many, and releases the rest to the cube's other groups.
inline void shrink_registers(proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  detail::record::set_registers("shrink_registers", registers, false, at);
}
/// Raises the registers of each unit in a group to this many. It waits until other groups have released enough.
inline void grow_registers(proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  detail::record::set_registers("grow_registers", registers, true, at);
}

}  // namespace cube
