// A query on a tree of nested scopes, for the steps that sink a node to the innermost scope that holds all its uses.
#pragma once

#include <cube/ir/function.hpp>
#include <vector>

namespace cube::ir {

/// The lowest common ancestor of two scopes, each of which has a `parent` and a `depth`. If `a` is `no_id`, it is `b`.
template <class Scope>
u32 common_ancestor(const std::vector<Scope>& scopes, u32 a, u32 b) {
  if (a == no_id) return b;
  while (a != b) {
    u32& deeper = scopes[a].depth > scopes[b].depth ? a : b;
    deeper = scopes[deeper].parent;
  }
  return a;
}

}  // namespace cube::ir
