// Flattens the short branches around loads, such as those of bounds checks. Where the condition is false, the unit
// loads from a harmless address instead.
//
// AMD's compiler waits for a load at the end of its branch. So a unit would have only one load in flight, however many
// independent ones follow.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <utility>
#include <vector>

namespace cube::codegen::spirv {

class LoadFlattener final : public Legalizer {
 public:
  using Legalizer::Legalizer;

 private:
  static constexpr u32 max_nodes = 32;

  struct Contents {
    u32 nodes = 0, loads = 0;
  };

  bool is_global_load(const ir::Node& node) const {
    return node.op == Op::load && source.type(node.operands[0]).space == ir::Space::global;
  }

  /// Whether both arms may run whatever the condition, and are short.
  bool can_flatten(const ir::Node& branch, Contents& seen) const {
    for (const ir::RegionId arm : branch.regions) {
      for (const ir::NodeId id : source.region(arm).nodes) {
        const ir::Node& node = source.node(id);
        if (++seen.nodes > max_nodes || !can_speculate(node, seen)) return false;
      }
    }
    return true;
  }

  bool can_speculate(const ir::Node& node, Contents& seen) const {
    if (node.op == Op::if_) return can_flatten(node, seen);
    // After emulation no division sees a zero, so every pure op is safe.
    if (node.op != Op::load) return node.op == Op::yield || info(node.op).has(ir::trait::pure);
    ++seen.loads;
    return is_global_load(node) && source.type(node.result()).bytes() <= harmless_bytes;
  }

  void rewrite(const ir::Node& node) override {
    if (guard_ && is_global_load(node)) {
      copy(node, {builder.value(Op::pointer_or, {mapped(node.operands[0]), hidden(Hidden::harmless), guard_})});
    } else if (Contents seen; node.op == Op::if_ && (guard_ || (can_flatten(node, seen) && seen.loads != 0))) {
      flatten(node);
    } else {
      keep(node);
    }
  }

  void flatten(const ir::Node& branch) {
    const ir::Value outer = guard_, condition = mapped(branch.operands[0]);
    std::vector<ir::Value> yielded[2];
    for (u32 k = 0; k < 2; ++k) {
      const ir::Value takes = takes_arm(branch, branch.regions[k]);
      guard_ = outer ? binary(Op::bit_and, outer, takes) : takes;
      yielded[k] = inline_arm(branch.regions[k]);
    }
    guard_ = outer;
    for (u32 i = 0; i < branch.results.size(); ++i) {
      const ir::Type lanes = source.type(branch.results[i]).with(Scalar::boolean);
      const ir::Value mask = lanes.width == 1 ? condition : builder.value(Op::splat, lanes, {condition});
      map(branch.results[i], builder.value(Op::select, {mask, yielded[0][i], yielded[1][i]}));
    }
  }

  ir::Value guard_;  // within a flattened arm, whether the unit takes it
};

}  // namespace cube::codegen::spirv
