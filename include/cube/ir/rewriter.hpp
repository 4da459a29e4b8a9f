// The frame of every pass: it copies a function in order, and the pass overrides what it changes.
#pragma once

#include <cube/ir/builder.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// Copying keeps the arena dense and in program order, and needs no lists of uses. Whatever follows a terminator
/// is left behind.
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
  /// Appends what stands for `node` to the builder's region, and maps its results.
  virtual void rewrite(const Node& node) { copy(node); }

  /// Appends what stands for the nodes of `region` to the builder's region.
  virtual void rewrite_region(RegionId region) { rewrite_nodes(source.region(region).nodes); }

  void rewrite_nodes(Span<NodeId> nodes) {
    for (const NodeId id : nodes) {
      if (builder.is_terminated()) return;
      builder.location = source.node(id).location;
      rewrite(source.node(id));
    }
  }

  void map(Value old, Value now) { mapping_[old.id] = now; }
  void map(Values old, Values now) {
    for (u32 i = 0; i < old.size(); ++i) map(old[i], now[i]);
  }

  Value mapped(Value old) {
    Value& now = mapping_[old.id];
    if (!now) {
      if (!source.is_constant(old)) detail::fail<InternalError>({"%", old.id, " is used before it is defined"});
      now = builder.constant(source.type(old), source.constant_bits(old));
    }
    return now;
  }

  /// The node's mapped operands, for the caller to change. The next call reuses the list.
  std::vector<Value>& mapped_operands(const Node& node) {
    operands_.clear();
    for (const Value operand : node.operands) operands_.push_back(mapped(operand));
    return operands_;
  }

  Node& copy(const Node& node) { return copy(node, mapped_operands(node)); }

  Node& copy(const Node& node, Span<Value> operands) {
    return stand_in(node, rebuild(builder, source, node, operands));
  }

  /// Maps the results of `node` to those of `made`, and gives that the node's regions.
  Node& stand_in(const Node& node, Node& made) {
    map(node.results, made.results);
    for (const RegionId region : node.regions) {
      const RegionId twin = add_twin(made, region);
      map(source.region(region).arguments, result.region(twin).arguments);
      rewrite_into(twin, region);
    }
    return made;
  }

  /// Gives `owner` an empty region that stands for `region`.
  RegionId add_twin(Node& owner, RegionId region) {
    const RegionId twin = builder.add_region(owner);
    result.region(twin).labels = source.region(region).labels;
    return twin;
  }

  void rewrite_into(RegionId twin, RegionId region) {
    const RegionId outer = std::exchange(builder.region, twin);
    rewrite_region(region);
    builder.region = outer;
  }

  const Function& source;
  Function result;
  Builder builder;

 private:
  std::vector<Value> mapping_;
  std::vector<Value> operands_;
};

}  // namespace cube::ir
