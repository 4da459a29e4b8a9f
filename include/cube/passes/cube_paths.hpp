// Chooses between the fast path and the general path with which each cube-wide operation is recorded.
#pragma once

#include <cube/ir/analysis/cube_uniformity.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

inline bool is_cube_path_choice(const Node& node) {
  return node.op == Op::if_ && node.get<BranchAttributes>().kind == Branch::whole_cube;
}

class CubePathChooser final : public Rewriter {
 public:
  /// Each choice has its own id as its `origin`, by which it is found in a copy without slots.
  explicit CubePathChooser(const Function& function) : Rewriter(function), reached_by_all_(function.node_count()) {
    const Function promoted = slots_to_ssa(function);
    const CubeUniformity uniformity(promoted);
    for (const Node& node : promoted.nodes()) {
      if (is_cube_path_choice(node) && uniformity.is_reached_by_all(node))
        reached_by_all_.insert(node.get<BranchAttributes>().origin);
    }
  }

 private:
  void rewrite(const Node& node) override {
    if (!is_cube_path_choice(node)) return keep(node);
    const std::vector<Value> yielded = inline_arm(node.regions[reached_by_all_.contains(node.id) ? 0 : 1]);
    if (!yielded.empty()) map(node.result(), yielded[0]);
  }

  IdSet reached_by_all_;
};

/// The fast path needs every unit of the cube. Only a whole trace shows whether they all arrive, since an exit or a
/// break may follow in the same loop. This comes before the trace is finished, so that every device takes the same
/// path, and the other one takes no shared memory.
inline Function choose_cube_paths(Function function) {
  bool has_choices = false;
  for (NodeId id = 0; id < function.node_count(); ++id) {
    if (!is_cube_path_choice(function.node(id))) continue;
    function.node(id).attributes.set(&BranchAttributes::origin, id);
    has_choices = true;
  }
  return has_choices ? CubePathChooser(function).run() : std::move(function);
}

}  // namespace cube::ir
