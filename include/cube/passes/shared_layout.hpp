// Gives each shared array its place in the cube's shared memory.
#pragma once

#include <cube/ir/arrays.hpp>
#include <cube/ir/function.hpp>

namespace cube::ir {

/// Sets the attribute `index` of each shared array to its offset in bytes. No two overlap.
inline void lay_out_shared_memory(Function& function) {
  u64 end = 0;
  for (NodeId id = 0; id < function.node_count(); ++id) {
    Node& node = function.node(id);
    if (node.op != Op::shared_array) continue;
    node.attributes.index = static_cast<u32>(end);
    end += array_bytes(function, node);
  }
}

}  // namespace cube::ir
