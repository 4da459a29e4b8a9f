// How many registers a kernel's units have.
#pragma once

#include <cube/lang/tensor_cores/operands.hpp>

namespace cube {
namespace detail::record {

inline void set_registers(const char* what, proxy::Count registers, bool is_rise, SourceLocation at) {
  require_groups(what, at);
  const auto count = static_cast<u16>(registers.within("a unit's registers", 24, 256, 8));
  Trace::current().add(Op::set_registers, {}, ir::RegistersAttributes{.count = count, .grows = is_rise});
}

}  // namespace detail::record

/// Has the kernel compiled for at most this many registers a unit, so that more cubes fit a multiprocessor.
inline void limit_registers(detail::proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  u32& limit = detail::Trace::current(at).function().signature.max_registers;
  const u32 own = registers.within("a unit's registers", 24, 248, 8);
  limit = own < limit ? own : limit;
}

/// Leaves each unit of a group this many registers, and the rest to the cube's other groups.
inline void shrink_registers(detail::proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  detail::record::set_registers("shrink_registers", registers, false, at);
}
/// Waits until other groups have left enough for each unit of this one to have this many.
inline void grow_registers(detail::proxy::Count registers, SourceLocation at = SourceLocation::here()) {
  detail::record::set_registers("grow_registers", registers, true, at);
}

}  // namespace cube
