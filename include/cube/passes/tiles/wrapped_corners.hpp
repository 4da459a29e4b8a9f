// Makes signed the unsigned corners that a subtraction may have taken below zero, as in `cube_pos() * 16 - 1`.
//
// Adding a position in the tile to such a corner wraps back into the tensor, as it would in the index of an element.
// All other corners stay unsigned, since their windows have only one edge to test along each axis.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <utility>
#include <vector>

namespace cube::ir::tiles {

class CornerSigner final : public Rewriter {
 public:
  explicit CornerSigner(const Function& function) : Rewriter(function), may_be_negative_(function.value_count()) {
    do {
      for (const Node& node : function.nodes()) propagate(node);
    } while (std::exchange(has_changed_, false));
  }

 private:
  void mark(Value value) { has_changed_ |= may_be_negative_.insert(value.id); }

  void propagate(const Node& node) {
    const Op op = node.op;
    const bool is_negative_constant =
        op == Op::constant && source.type(node.result()).is_index() &&
        source.constant_bits(node.result()) > highest(source.type(node.result()).scalar) / 2;
    const bool is_from_signed = op == Op::cast && is_signed(source.type(node.operands[0]).scalar);
    if (op == Op::sub || op == Op::neg || is_negative_constant || is_from_signed) mark(node.result());
    const bool keeps_sign = op == Op::add || op == Op::mul || op == Op::shl || op == Op::select || op == Op::cast;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!may_be_negative_.contains(node.operands[i].id)) continue;
      if (keeps_sign) mark(node.result());
      if (!is_jump(op) && !(is_loop(op) && i >= bound_count(op))) continue;
      const Node& owner = is_loop(op) ? node : source.jump_target(node);
      mark(owner.results[i - bound_count(op)]);
      if (is_loop(owner.op)) mark(carried_arguments(source, owner)[i - bound_count(op)]);
    }
  }

  void rewrite(const Node& node) override {
    if (node.op != Op::tile_load && node.op != Op::tile_store) return keep(node);
    std::vector<Value> operands = mapped_operands(node);
    const auto shape = node.get<TileAttributes>();
    for (std::size_t i = std::max<std::size_t>(operands.size() - 2, window_operand::corner); i < operands.size(); ++i) {
      const Type type = result.type(operands[i]);
      if (is_signed(type.scalar) || type.bytes() < 4 || !may_be_negative_.contains(node.operands[i].id)) continue;
      operands[i] = to_signed(operands[i], i + 1 == operands.size() ? shape.columns : shape.rows);
    }
    copy(node, operands);
  }

  /// An axis may have over 2^31 elements, so a u32 is negative only if the window reaches past 2^32.
  Value to_signed(Value corner, u32 length) {
    const Type type = result.type(corner);
    if (type.scalar == Scalar::u64) return builder.cast(corner, Scalar::i64);
    const Value end = builder.cast(binary(Op::add, corner, builder.constant(type, length)), Scalar::i64);
    return binary(Op::sub, end, builder.constant(result.type(end), length));
  }

  IdSet may_be_negative_;
  bool has_changed_ = false;
};

/// For a function in SSA form.
inline Function sign_wrapped_corners(const Function& function) { return CornerSigner(function).run(); }

}  // namespace cube::ir::tiles
