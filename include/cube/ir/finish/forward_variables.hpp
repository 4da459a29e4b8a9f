// Replaces each variable that is written only in its own region by the values stored in it.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

class VariableForwarder final : public Rewriter {
 public:
  explicit VariableForwarder(const Function& function)
      : Rewriter(function), stays_(function.value_count()), held_(function.value_count()) {
    for (const Node& node : source.nodes()) {
      const Value slot = accessed_slot(source, node);
      if (slot && node.op == Op::store && node.parent != source.scope(slot)) stays_[slot.id] = 1;
    }
  }

 private:
  void rewrite(const Node& node) override {
    const Value slot = node.op == Op::slot ? node.result() : accessed_slot(source, node);
    if (!slot || stays_[slot.id] != 0) {
      copy(node);
    } else if (node.op == Op::store) {
      held_[slot.id] = mapped(node.operands[1]);
    } else if (node.op == Op::load) {
      map(node.result(), held_[slot.id] ? held_[slot.id] : builder.zero(source.type(node.result())));
    }
  }

  std::vector<u8> stays_;
  std::vector<Value> held_;
};

/// Afterwards a read that passed through a helper's parameter is tied directly to its uses.
inline Function forward_variables(const Function& function) { return VariableForwarder(function).run(); }

}  // namespace cube::ir
