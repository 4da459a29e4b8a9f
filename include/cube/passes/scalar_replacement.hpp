// Replaces slices and checked pointers by their fields.
#pragma once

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
    } else if (has_checked_operand(node)) {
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
  bool has_checked_operand(const Node& node) const {
    for (const Value operand : node.operands) {
      if (is_checked(operand)) return true;
    }
    return false;
  }

  /// An op that derives a pointer passes the condition on. Any other runs only in bounds, and else gives zeros.
  void rewrite_checked(const Node& node) {
    std::vector<Value> operands;
    Value in_bounds, has_source;
    for (const Value operand : node.operands) {
      operands.push_back(is_checked(operand) ? field(operand, checked_field::pointer) : mapped(operand));
      if (!is_checked(operand)) continue;
      const Value own = field(operand, checked_field::in_bounds);
      if (node.op == Op::copy_async && operands.size() == 2) {
        has_source = own;
      } else {
        in_bounds = in_bounds ? builder.value(Op::bit_and, {in_bounds, own}) : own;
      }
    }
    // A copy from out of bounds reads no bytes, and so writes zeros.
    if (has_source)
      operands[2] = builder.value(Op::select, {has_source, operands[2], builder.zero(result.type(operands[2]))});
    if (!in_bounds) return static_cast<void>(copy(node, operands));
    if (node.results.size() == 1 && is_checked(node.result())) {
      define(node.result(), {rebuild(builder, source, node, operands).result(), in_bounds});
      return;
    }
    std::vector<Type> types;
    append_types(types, source, node.results);
    Node& branch = builder.add(Op::if_, {in_bounds}, {}, types);
    const RegionId outer = std::exchange(builder.region, builder.add_region(branch));
    const Values accessed = rebuild(builder, source, node, operands).results;
    std::vector<Value> results, zeros;
    for (u32 i = 0; i < accessed.size(); ++i) {
      results.push_back(accessed[i]);
      zeros.push_back(builder.zero(types[i]));
    }
    builder.add(Op::yield, results);
    builder.region = outer;
    builder.terminate(builder.add_region(branch), Op::yield, zeros);
    map(node.results, branch.results);
  }

  std::vector<u32> first_field_;
  std::vector<Value> fields_;
};

/// Afterwards no value is an aggregate.
inline Function replace_aggregates(const Function& function) { return ScalarReplacer(function).run(); }

}  // namespace cube::ir
