// Turns the guards of a trace into checked pointers and reports, as the kernel's Bounds say.
#pragma once

#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/invariant_division.hpp>

namespace cube::ir {

class BoundsChecker final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Node& node) override {
    if (node.op == Op::guard_nonzero) return check_nonzero(node);
    // The guards of a subroutine become reports too, so its call must stay.
    if (node.op == Op::call && source.signature.may_fail_elsewhere)
      return copy(node).attributes.set(&CallAttributes::is_pure, false);
    if (node.op != Op::guard) return keep(node);
    const Value guarded = mapped(node.operands[0]), index = mapped(node.operands[1]), size = mapped(node.operands[2]);
    const Bounds mode = bounds_mode(source, node);
    map(node.result(), guarded);
    if (mode == Bounds::unchecked) return;
    const Value in_bounds = builder.in_range(index, size);
    if (mode == Bounds::report) builder.add(Op::report, {in_bounds, index, size}, node.attributes);
    if (mode == Bounds::report && source.capabilities().stops_at_first_failure) return;
    // A guarded value needs no mask: the ops that give one are already zero, or do nothing, out of range.
    if (result.type(guarded).is_address()) map(node.result(), restrict_to(guarded, in_bounds));
  }

  void check_nonzero(const Node& node) {
    const Value guarded = mapped(node.operands[0]), divisor = mapped(node.operands[1]);
    const Type type = result.type(divisor);
    const Bounds mode = bounds_mode(source, node);
    map(node.result(), guarded);
    if (mode == Bounds::unchecked) return;
    const Node& definition = result.definition(divisor);
    const Value tested = definition.op == Op::splat ? definition.operands[0] : divisor;
    const Value is_valid = builder.value(Op::not_equal, {tested, builder.zero(result.type(tested))});
    if (mode == Bounds::report) builder.report(builder.all_lanes(is_valid), {.text = node.get<CheckAttributes>().text});
    // Where a unit goes on after a failure, an arbitrary quotient could keep a loop running for minutes. A division
    // by a reciprocal gives zero by itself.
    const bool is_harmless = source.capabilities().stops_at_first_failure ||
                             invariant_divisor(source, source.definition(node.operands[0])) != nullptr;
    if (guarded == divisor || (mode == Bounds::report && is_harmless)) return;
    map(node.result(),
        builder.value(Op::select, {builder.broadcast(is_valid, type.width), guarded, builder.zero(type)}));
  }

  Value restrict_to(Value pointer, Value in_bounds) {
    const Type type = result.type(pointer);
    if (type.kind == Kind::checked) {
      in_bounds = builder.value(Op::bit_and, {builder.field(pointer, checked_field::in_bounds), in_bounds});
      pointer = builder.field(pointer, checked_field::pointer);
    }
    return builder.value(Op::aggregate, type.with(Kind::checked), {pointer, in_bounds});
  }
};

/// Afterwards there are no guards. A report is an effect, which only a proof that it cannot fail may remove.
inline Function insert_bounds_checks(const Function& function) { return BoundsChecker(function).run(); }

}  // namespace cube::ir
