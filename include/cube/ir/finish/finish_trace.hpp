// The steps that end every trace. They are part of a kernel's meaning, so every device starts from their result.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/finish/forward_variables.hpp>
#include <cube/ir/finish/shared_layout.hpp>
#include <cube/ir/finish/sink_divisions.hpp>
#include <cube/ir/finish/sink_reads.hpp>

namespace cube::ir {

/// Afterwards a read or a division runs, and so can fail, only on the paths where its result may be used.
/// The exception is that no read moves past a write, and nor does the select that guards it.
inline Function finish_trace(const Function& raw) {
  Function function = forward_variables(raw);
  function = remove_dead_code(function);
  function = sink_reads(function);
  if (contains(function, Op::guard_nonzero)) function = sink_divisions(function);
  lay_out_shared_memory(function);
  return function;
}

}  // namespace cube::ir
