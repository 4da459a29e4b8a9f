// How much memory a kernel's shared and local arrays take.
#pragma once

#include <algorithm>
#include <cube/ir/function.hpp>

namespace cube::ir {

/// Each array is padded so that the next is aligned for any access.
inline u64 array_bytes(const Function& function, const Node& array) {
  return detail::round_up(array.get<ArrayAttributes>().length * function.type(array.result()).bytes(),
                          detail::max_access_bytes);
}

/// Of all the arrays that `kind` makes: Op::shared_array or Op::local_array.
inline u64 total_array_bytes(const Function& function, Op kind) {
  u64 total = 0;
  for (const Node& node : function.nodes()) total += node.op == kind ? array_bytes(function, node) : 0;
  return total;
}

inline u64 shared_alignment(const Function& function) {
  u64 alignment = detail::max_access_bytes;
  for (const Node& node : function.nodes()) {
    if (node.op == Op::shared_array) alignment = std::max<u64>(alignment, node.get<ArrayAttributes>().alignment);
  }
  return alignment;
}

/// The shared memory of one cube. It needs the arrays to be laid out, since that lets some of them overlap.
inline u64 shared_bytes(const Function& function) {
  u64 end = 0;
  for (const Node& node : function.nodes()) {
    if (node.op == Op::shared_array)
      end = std::max(end, node.get<ArrayAttributes>().offset + array_bytes(function, node));
  }
  return end;
}

}  // namespace cube::ir
