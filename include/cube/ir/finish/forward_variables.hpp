// Replaces each variable that is written only in its own region by the values stored in it.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

class VariableForwarder final : public Rewriter {
 public:
  explicit VariableForwarder(const Function& function)
      : Rewriter(function), stored_elsewhere_(function.value_count()), current_(function.value_count()) {
    for (const Node& node : source.nodes()) {
      const Value slot = accessed_slot(source, node);
      if (slot && node.op == Op::store && node.parent != source.scope(slot)) stored_elsewhere_.insert(slot.id);
    }
  }

 private:
  void rewrite(const Node& node) override {
    const Value slot = node.op == Op::slot ? node.result() : accessed_slot(source, node);
    if (!slot || stored_elsewhere_.contains(slot.id)) {
      copy(node);
    } else if (node.op == Op::store) {
      current_[slot.id] = mapped(node.operands[1]);
    } else if (node.op == Op::load) {
      map(node.result(), current_[slot.id] ? current_[slot.id] : builder.zero(source.type(node.result())));
    }
  }

  IdSet stored_elsewhere_;      // the slots that a nested region stores to
  std::vector<Value> current_;  // by slot: the value that was stored last
};

/// It connects a read that was passed as a helper's parameter directly to its uses, so that it can be dropped or sunk.
inline Function forward_variables(const Function& function) { return VariableForwarder(function).run(); }

}  // namespace cube::ir
