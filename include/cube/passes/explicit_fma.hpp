// Contracts a multiplication and an addition into an fma, if a constant or a scalar argument is an operand of either.
//
// Left to itself, a compiler decides by whether such a number is a constant, and by its sign. The same launch would
// then round differently once a float constant has been turned into an argument.
#pragma once

#include <cube/ir/rewriter.hpp>

namespace cube::ir {

/// `all` is for a target whose compiler contracts nothing.
enum class Contraction : u8 { with_host_numbers, all };

class FmaMaker final : public Rewriter {
 public:
  FmaMaker(const Function& function, Contraction contraction) : Rewriter(function), contraction_(contraction) {}

 private:
  void rewrite(const Node& node) override {
    const bool is_sum = (node.op == Op::add && !node.get<RoundingAttributes>().is_unfused) || node.op == Op::sub;
    if (!is_sum || !has_instruction(source.type(node.result()).scalar)) return keep(node);
    const Node *const left = product_in(node.operands[0]), *const right = product_in(node.operands[1]);
    const Node* const product = left != nullptr ? left : right;
    const bool is_wanted = contraction_ == Contraction::all || uses_host_number(&node) || uses_host_number(left) ||
                           uses_host_number(right);
    if (product == nullptr || !is_wanted) return keep(node);

    const std::size_t side = left != nullptr ? 0 : 1;
    const auto is_subtracted = [&](std::size_t k) { return node.op == Op::sub && k == 1; };
    const auto negated_if = [&](bool negates, Value x) { return negates ? builder.value(Op::neg, {x}) : x; };
    const bool is_negated = product->result() != node.operands[side];
    const Value factor = negated_if(is_negated != is_subtracted(side), mapped(product->operands[0]));
    const Value addend = negated_if(is_subtracted(1 - side), mapped(node.operands[1 - side]));
    map(node.result(), builder.value(Op::fma, {factor, mapped(product->operands[1]), addend}));
  }

  /// The interpreter rounds after every op, even where the device that it imitates would fuse.
  bool has_instruction(Scalar type) const {
    return source.capabilities().fma_types.contains(type) && !source.capabilities().is_interpreted;
  }

  /// The product that `value` is, or is the negative of. Null if there is none.
  const Node* product_in(Value value) const {
    const Node& outer = source.definition(value);
    const Node& node = outer.op == Op::neg ? source.definition(outer.operands[0]) : outer;
    return node.op == Op::mul ? &node : nullptr;
  }

  bool uses_host_number(const Node* node) const {
    for (std::size_t k = 0; node != nullptr && k < node->operands.size(); ++k) {
      const Node* definition = &source.definition(node->operands[k]);
      for (const Op wrapper : {Op::splat, Op::cast, Op::neg}) {
        if (definition->op == wrapper) definition = &source.definition(definition->operands[0]);
      }
      if (definition->op == Op::constant || definition->op == Op::scalar) return true;
    }
    return false;
  }

  Contraction contraction_;
};

/// For a finished trace of a kernel that may fuse.
inline Function make_fma_explicit(const Function& function, Contraction contraction = Contraction::with_host_numbers) {
  return FmaMaker(function, contraction).run();
}

}  // namespace cube::ir
