// Scalar replacement of aggregates: replaces slices and checked pointers by their fields.
#pragma once

#include <algorithm>
#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

class ScalarReplacer final : public Rewriter {
 public:
  explicit ScalarReplacer(const Function& function) : Rewriter(function), first_field_(function.value_count()) {}

 private:
  void rewrite(const Node& node) override {
    if (node.op == Op::aggregate) {
      define(node.result(), mapped_operands(node));
    } else if (node.op == Op::field) {
      map(node.result(), field(node.operands[0], node.get<FieldAttributes>().index));
    } else if (node.op == Op::element) {
      const Value slice = node.operands[0], index = builder.cast(mapped(node.operands[1]), source.index_type());
      const Value position = builder.value(Op::add, {field(slice, slice_field::offset), index});
      map(node.result(), builder.value(Op::offset, {field(slice, slice_field::base), position}));
    } else if (std::ranges::any_of(node.operands, [&](Value operand) { return is_checked(operand); })) {
      rewrite_checked(node);
    } else {
      copy(node);
    }
  }

  void define(Value aggregate, Span<Value> fields) {
    first_field_[aggregate.id] = static_cast<u32>(fields_.size());
    detail::append_range(fields_, fields);
  }
  Value field(Value aggregate, u32 index) const { return fields_[first_field_[aggregate.id] + index]; }

  bool is_checked(Value value) const { return source.type(value).kind == Kind::checked; }

  /// An op that derives a pointer passes the condition on. Any other op runs only if it holds, and otherwise gives
  /// zeros.
  void rewrite_checked(const Node& node) {
    std::vector<Value> operands;
    Value in_bounds, source_in_bounds;
    for (const Value operand : node.operands) {
      operands.push_back(is_checked(operand) ? field(operand, checked_field::pointer) : mapped(operand));
      if (!is_checked(operand)) continue;
      const Value own = field(operand, checked_field::in_bounds);
      if (node.op == Op::copy_async && operands.size() == 2) {
        source_in_bounds = own;
      } else {
        in_bounds = in_bounds ? builder.value(Op::bit_and, {in_bounds, own}) : own;
      }
    }
    // A copy from out of bounds reads no bytes, and so writes zeros.
    if (source_in_bounds)
      operands[2] = builder.value(Op::select, {source_in_bounds, operands[2], builder.zero(result.type(operands[2]))});
    if (!in_bounds) {
      copy(node, operands);
      return;
    }
    if (node.results.size() == 1 && is_checked(node.result())) {
      define(node.result(), {rebuild(builder, source, node, operands).result(), in_bounds});
      return;
    }
    const std::vector<Type> types = types_of(source, node.results);
    Node& branch = builder.add(Op::if_, {in_bounds}, {}, types);
    std::vector<Value> results, zeros;
    builder.inside(builder.add_region(branch), [&] {
      for (const Value value : rebuild(builder, source, node, operands).results) results.push_back(value);
      builder.add(Op::yield, results);
    });
    for (const Type type : types) zeros.push_back(builder.zero(type));
    builder.terminate(builder.add_region(branch), Op::yield, zeros);
    map(node.results, branch.results);
  }

  std::vector<u32> first_field_;  // by aggregate: where its fields start in `fields_`
  std::vector<Value> fields_;
};

/// Afterwards no value is an aggregate.
inline Function replace_aggregates(const Function& function) { return ScalarReplacer(function).run(); }

}  // namespace cube::ir
