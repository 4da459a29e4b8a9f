// Rewriter: the base class of passes. It copies a function in program order, and a pass overrides what it changes.
#pragma once

#include <cube/ir/builder.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// Copying keeps the arena dense and in program order, and needs no use lists. Nodes that follow a terminator are
/// unreachable, and are not copied.
class Rewriter {
 public:
  explicit Rewriter(const Function& function)
      : source(function), result(function.signature), builder(result), mapping_(function.value_count()) {
    result.texts = source.texts;
    result.info_layout = source.info_layout;
  }
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  Function run() {
    rewrite_region(Function::body);
    return std::move(result);
  }

 protected:
  /// Appends the replacement of `node` to the builder's region, and maps its results.
  virtual void rewrite(const Node& node) { keep(node); }

  /// Appends the replacements of the nodes of `region` to the builder's region.
  virtual void rewrite_region(RegionId region) { rewrite_nodes(source.region(region).nodes); }

  void rewrite_nodes(Span<NodeId> nodes) {
    for (const NodeId id : nodes) {
      if (builder.is_terminated()) return;
      builder.location = source.node(id).location;
      rewrite(source.node(id));
    }
  }

  /// Rewrites an arm in the place of its branch, and returns what it yields. An arm that jumps terminates the builder's
  /// region instead.
  std::vector<Value> inline_arm(RegionId arm) {
    const Span<NodeId> nodes = source.region(arm).nodes;
    rewrite_nodes(nodes.first(nodes.size() - (source.yields(arm) ? 1 : 0)));
    return builder.is_terminated() ? std::vector<Value>() : mapped_operands(source.terminator(arm));
  }

  // The mapping from values of `source` to values of `result`.

  void map(Value old, Value replacement) { mapping_[old.id] = replacement; }
  void map(Values old, Values replacements) {
    for (u32 i = 0; i < old.size(); ++i) map(old[i], replacements[i]);
  }

  Value mapped(Value old) {
    Value& replacement = mapping_[old.id];
    if (!replacement) {
      if (!source.is_constant(old)) detail::fail<InternalError>({"%", old.id, " is used before it is defined"});
      replacement = builder.constant(source.type(old), source.constant_bits(old));
    }
    return replacement;
  }

  /// The node's mapped operands, for the caller to change. The next call reuses the list.
  std::vector<Value>& mapped_operands(const Node& node) {
    operands_.clear();
    for (const Value operand : node.operands) operands_.push_back(mapped(operand));
    return operands_;
  }

  // Copying. The regions of a copied node are rewritten in turn.

  void keep(const Node& node) { copy(node); }
  Node& copy(const Node& node) { return copy(node, mapped_operands(node)); }
  Node& copy(const Node& node, Span<Value> operands) { return replace(node, rebuild(builder, source, node, operands)); }

  /// Maps the results of `node` to those of `replacement`, and rewrites the regions of the first into the second.
  Node& replace(const Node& node, Node& replacement) {
    map(node.results, replacement.results);
    for (const RegionId region : node.regions) {
      const RegionId new_region = add_region_like(replacement, region);
      map(source.region(region).arguments, result.region(new_region).arguments);
      rewrite_into(new_region, region);
    }
    return replacement;
  }

  /// Gives `owner` an empty region with the case labels of `model`.
  RegionId add_region_like(Node& owner, RegionId model) {
    const RegionId region = builder.add_region(owner);
    result.region(region).labels = source.region(model).labels;
    return region;
  }

  void rewrite_into(RegionId new_region, RegionId region) {
    builder.inside(new_region, [&] { rewrite_region(region); });
  }

  // Shorthands for the code that passes add.

  Value binary(Op op, Value a, Value b) { return builder.value(op, {a, b}); }
  Value logical_not(Value x) { return builder.value(Op::bit_not, {x}); }
  Value bool_constant(bool truth) { return builder.constant(boolean, truth); }
  Value index_constant(u64 number) { return builder.constant(builder.index_type(), number); }
  Value make_slot(Type type) { return builder.value(Op::slot, type.pointer_in(Space::slot)); }
  Value load(Value pointer) { return builder.value(Op::load, {pointer}); }
  void store(Value pointer, Value value) { builder.add(Op::store, {pointer, value}); }

  /// One new slot for each of these values of `source`.
  std::vector<Value> make_slots(Values values) {
    std::vector<Value> slots;
    for (const Value value : values) slots.push_back(make_slot(source.type(value)));
    return slots;
  }

  /// Adds an `if` without an else, whose body `write` appends.
  template <class Write>
  void add_if(Value condition, const Write& write) {
    Node& branch = builder.add(Op::if_, {condition});
    add_region(branch, write, Op::yield);
    builder.terminate(builder.add_region(branch), Op::yield);
  }

  /// Adds a `do { ... } while (false)`, so that a break in what `write` appends skips only the rest of that.
  template <class Write>
  void add_block(const Write& write) {
    add_region(builder.add(Op::loop, {}), write, Op::break_);
  }

  /// Computes whether the unit takes this arm of a branch of `source`.
  Value takes_arm(const Node& branch, RegionId arm) {
    const Value subject = mapped(branch.operands[0]);
    const bool is_first = arm == branch.regions[0];
    if (branch.op == Op::if_) return is_first ? subject : logical_not(subject);
    // The first arm of a switch is its default, which is taken if no case matches.
    Value matches = bool_constant(false);
    for (const RegionId other : is_first ? Span<RegionId>(branch.regions) : Span<RegionId>(&arm, 1)) {
      for (const u64 label : source.region(other).labels)
        matches =
            binary(Op::bit_or, matches, binary(Op::equal, subject, builder.constant(result.type(subject), label)));
    }
    return is_first ? logical_not(matches) : matches;
  }

  const Function& source;
  Function result;
  Builder builder;

 private:
  template <class Write>
  void add_region(Node& owner, const Write& write, Op default_terminator) {
    builder.inside(builder.add_region(owner), [&] {
      write();
      if (!builder.is_terminated()) builder.add(default_terminator, {});
    });
  }

  std::vector<Value> mapping_;
  std::vector<Value> operands_;
};

}  // namespace cube::ir
