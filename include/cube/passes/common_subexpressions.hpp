// Common subexpression elimination: replaces a pure node by an equal one that dominates it.
#pragma once

#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

class SubexpressionMerger final : public Rewriter {
 public:
  explicit SubexpressionMerger(const Function& function)
      : Rewriter(function), effects_(find_effects(function)), open_regions_(function.region_count()) {}

 private:
  void rewrite_region(RegionId region) override {
    open_regions_.insert(builder.region);
    Rewriter::rewrite_region(region);
    open_regions_.erase(builder.region);
  }

  void rewrite(const Node& node) override {
    if (is_pure(node)) return merge(node);
    // A write anywhere in a loop comes before the reads of its next iteration.
    if (is_loop(node.op) ? (effects_[node.id] & effect::writes) != 0 : writes_memory(node)) {
      last_write_ = result.node_count();
    }
    copy(node);
  }

  void merge(const Node& node) {
    const std::vector<Value>& operands = mapped_operands(node);
    u32& known = seen_.find(hash(node, operands), [&](NodeId id) { return is_equal(node, operands, result.node(id)); });
    const bool is_available = known != no_id && open_regions_.contains(result.node(known).parent) &&
                              (!reads_memory(node) || known >= last_write_);
    if (is_available) {
      map(node.results, result.node(known).results);
    } else {
      known = copy(node, operands).id;
    }
  }

  /// The terms are added, so that the order of the operands of a commutative op does not matter.
  static u64 hash(const Node& node, Span<Value> operands) {
    const u64 seed = mix(static_cast<u64>(node.op), node.attributes);
    u64 sum = seed;
    for (std::size_t i = 0; i < operands.size(); ++i)
      sum += mix(seed + (is_commutative(node) ? 0 : u64{i} << 32), operands[i].id);
    return sum;
  }

  bool is_equal(const Node& node, Span<Value> operands, const Node& other) const {
    if (node.op != other.op || node.attributes != other.attributes || node.results.size() != other.results.size()) {
      return false;
    }
    for (u32 i = 0; i < node.results.size(); ++i) {
      if (source.type(node.results[i]) != result.type(other.results[i])) return false;
    }
    return operands == Span<Value>(other.operands) ||
           (is_commutative(node) && operands[0] == other.operands[1] && operands[1] == other.operands[0]);
  }

  std::vector<u8> effects_;
  IdSet open_regions_;  // of the result: the builder's region and those around it
  HashTable seen_;
  NodeId last_write_ = 0;  // A read that was made before this node is stale.
};

/// A node that reads memory is merged only if no write or barrier lies between the two.
inline Function merge_common_subexpressions(const Function& function) { return SubexpressionMerger(function).run(); }

}  // namespace cube::ir
