// A kernel in structured SSA form: nodes of one C++ type in an arena, some of which own regions of further nodes.
#pragma once

#include <cube/core/location.hpp>
#include <cube/ir/attributes.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/signature.hpp>
#include <cube/ir/storage.hpp>
#include <cube/ir/type.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::ir {

using NodeId = u32;
using RegionId = u32;
inline constexpr u32 no_id = ~u32{0};

/// A result of a node or an argument of a region.
struct Value {
  u32 id = no_id;

  explicit operator bool() const { return id != no_id; }
  bool operator==(const Value&) const = default;
};

/// Values with consecutive ids.
struct Values {
  struct Iterator {
    u32 id;

    Value operator*() const { return {id}; }
    void operator++() { ++id; }
    bool operator==(const Iterator&) const = default;
  };

  u32 first = 0;
  u32 count = 0;

  u32 size() const { return count; }
  Iterator begin() const { return {first}; }
  Iterator end() const { return {first + count}; }
  /// At least `size()` for a value that is not among these.
  u32 index_of(Value value) const { return value.id - first; }
  bool contains(Value value) const { return index_of(value) < count; }
  Value operator[](std::size_t i) const { return {first + static_cast<u32>(i)}; }
};

struct Node {
  Op op = Op::exit;
  NodeId id = no_id;
  RegionId parent = no_id;  ///< `no_id` for a constant
  Values results;
  Attributes attributes;
  SourceLocation location;
  IdList<Value> operands;
  IdList<RegionId> regions;

  Value result() const { return results[0]; }
  /// The attributes, which must be of this family.
  template <FamilyAttributes A>
  A get() const {
    return attributes.get<A>();
  }
};

inline bool is_host_float(const Node& node) {
  return node.op == Op::constant && node.get<ConstantAttributes>().is_host_float;
}

/// Whether the node is a barrier that belongs to a cube-wide operation.
inline bool is_cube_wide(const Node& node) {
  return node.op == Op::sync_cube && node.get<SyncAttributes>().is_cube_wide;
}

/// Nodes that run in order. The last, and only the last, is a terminator.
struct Region {
  NodeId owner = no_id;
  Values arguments;
  IdList<NodeId> nodes;
  std::vector<u64> labels;  ///< of a case: the values that select it
};

/// References to nodes and regions stay valid while the function grows.
class Function {
 public:
  static constexpr RegionId body = 0;

  explicit Function(Signature signature) : signature(std::move(signature)) { regions_.push_back({}); }
  Function(Function&&) = default;
  Function& operator=(Function&&) = default;

  Signature signature;
  std::vector<std::string> texts;  ///< what attributes refer to by index
  InfoLayout info_layout;          ///< empty until the launch information is laid out

  const Node& node(NodeId id) const { return nodes_[id]; }
  Node& node(NodeId id) { return nodes_[id]; }
  const Region& region(RegionId id) const { return regions_[id]; }
  Region& region(RegionId id) { return regions_[id]; }
  const Arena<Node>& nodes() const { return nodes_; }

  u32 node_count() const { return nodes_.size(); }
  u32 region_count() const { return regions_.size(); }
  u32 value_count() const { return static_cast<u32>(values_.size()); }

  Type type(Value value) const { return values_[value.id].type; }
  Scalar index_type() const { return signature.index_type; }
  const detail::Capabilities& capabilities() const { return detail::capabilities_of(signature.target); }
  u32 plane_dim() const { return signature.target.plane_dim(); }
  u32 cluster_dim() const { return signature.geometry.cluster_dim; }
  Type mask_type() const { return plane_mask_type(plane_dim()); }
  u64 full_mask() const { return first_units(plane_dim()); }
  /// The node that defines `value`, or that owns the region whose argument it is.
  const Node& definition(Value value) const { return nodes_[values_[value.id].node]; }
  bool is_constant(Value value) const { return definition(value).op == Op::constant; }
  u64 constant_bits(Value value) const { return definition(value).get<ConstantAttributes>().bits; }
  bool is_constant(Value value, u64 bits) const { return is_constant(value) && constant_bits(value) == bits; }

  /// The region in which `value` can be used, with those inside it. It is `no_id` for a constant.
  RegionId scope(Value value) const {
    const Node& node = definition(value);
    return node.results.contains(value) ? node.parent : node.regions[0];
  }

  /// The branch or loop that a region belongs to. The body has none.
  const Node& owner(RegionId id) const { return node(region(id).owner); }
  const Node& terminator(RegionId id) const { return node(region(id).nodes.back()); }
  /// Whether an arm falls through to the code after its branch.
  bool yields(RegionId arm) const { return terminator(arm).op == Op::yield; }

  /// The branch that a yield leaves, or the innermost loop around a break or a continue.
  const Node& jump_target(const Node& jump) const {
    const Node* target = &owner(jump.parent);
    while (jump.op != Op::yield && !is_loop(target->op)) target = &owner(target->parent);
    return *target;
  }

  /// Makes a node without checking it and without placing it in its parent. The Builder does both.
  Node& make_node(Op op, Span<Value> operands, const Attributes& attributes, Span<Type> results, RegionId parent,
                  SourceLocation at) {
    const NodeId id = node_count();
    return nodes_.push_back({op, id, parent, make_values(id, results), attributes, at, IdList<Value>(operands), {}});
  }

  RegionId make_region(Node& owner, Span<Type> arguments) {
    owner.regions.push_back(region_count());
    regions_.push_back({owner.id, make_values(owner.id, arguments), {}, {}});
    return owner.regions.back();
  }

 private:
  struct Definition {
    Type type;
    NodeId node;
  };

  Values make_values(NodeId node, Span<Type> types) {
    const Values values{value_count(), static_cast<u32>(types.size())};
    for (const Type type : types) values_.push_back({type, node});
    return values;
  }

  Arena<Node> nodes_;
  Arena<Region> regions_;
  std::vector<Definition> values_;
};

/// Each comes after those that it calls.
inline Span<Function> subroutines_of(const Function& kernel) {
  return kernel.signature.subroutines != nullptr ? *kernel.signature.subroutines : Span<Function>();
}

/// How many operands of a loop come before its loop-carried values: the begin, end and step of a `for_`.
constexpr u32 bound_count(Op loop) { return loop == Op::for_ ? 3 : 0; }

inline Value counter_of(const Function& function, const Node& for_loop) {
  return function.region(for_loop.regions[0]).arguments[0];
}

/// The arguments of a loop's body that hold the loop-carried values.
inline Values carried_arguments(const Function& function, const Node& loop) {
  const Values all = function.region(loop.regions[0]).arguments;
  return {all.first + all.count - loop.results.count, loop.results.count};
}

inline std::vector<Type> types_of(const Function& function, Values values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back(function.type(value));
  return types;
}

}  // namespace cube::ir
