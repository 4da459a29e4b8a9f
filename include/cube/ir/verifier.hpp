// Checks that a function is well formed.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/ir/type_rule.hpp>
#include <vector>

namespace cube::ir {

class Verifier {
 public:
  explicit Verifier(const Function& function) : function_(function), visible_(function.value_count()) {}

  void verify_region(RegionId id, const Node* owner, const Node* loop) {
    const Region& region = function_.region(id);
    if (region.nodes.empty()) detail::fail<InternalError>({"region ", id, " has no terminator"});
    set_visible(region.arguments, true);
    for (const NodeId node_id : region.nodes) {
      const Node& node = function_.node(node_id);
      require(node.parent == id, node, "is not in the region that it names as its parent");
      require(is_terminator(node) == (node_id == region.nodes.back()), node,
              "breaks the rule that the last node of a region, and no other, is a terminator");
      verify_attributes(node);
      verify_types(node);
      if (node.op == Op::yield) verify_jump(node, owner != nullptr && !is_loop(owner->op) ? owner : nullptr);
      if (is_loop_jump(node.op)) verify_jump(node, loop);
      verify_regions(node, loop);
      set_visible(node.results, true);
    }
    for (const NodeId node : region.nodes) set_visible(function_.node(node).results, false);
    set_visible(region.arguments, false);
  }

 private:
  void require(bool holds, const Node& node, const char* complaint) const {
    if (holds) return;
    detail::fail<InternalError>(
        {detail::message_prefix(function_.signature.name, node.location), info(node.op).name, " ", complaint});
  }

  void set_visible(Values values, bool visible) {
    for (const Value value : values) visible_[value.id] = visible;
  }

  void verify_types(const Node& node) const {
    for (const Value operand : node.operands) {
      require(operand.id < visible_.size() && (visible_[operand.id] != 0 || function_.is_constant(operand)), node,
              "uses a value that is not in scope");
    }
    const std::vector<Type> results = types_of(function_, node.results);
    const Typing typing = apply_rule(function_, node.op, node.operands, node.attributes, results);
    const bool agrees =
        typing.result.kind == Kind::none ? results.empty() : results == std::vector<Type>{typing.result};
    require(typing.valid && (agrees || declares_results(info(node.op).rule)), node, "breaks its type rule");
  }

  void verify_attributes(const Node& node) const {
    require(node.attributes.family() == info(node.op).family, node, "has attributes of the wrong family");
    const std::vector<Parameter>& parameters = function_.signature.parameters;
    if (const auto text = node.attributes.text()) {
      require(*text < function_.texts.size(), node, "names a text that does not exist");
    } else if (node.op == Op::info) {
      require(node.get<FieldAttributes>().index < function_.info_layout.fields.size(), node,
              "names a field that does not exist");
    } else if (info(node.op).family == Family::argument) {
      const auto [index, axis] = node.get<ArgumentAttributes>();
      const bool has_axis = node.op == Op::shape || node.op == Op::stride;
      require(index < parameters.size() && parameters[index].is_buffer() == (node.op != Op::scalar) &&
                  (!has_axis || axis < parameters[index].rank),
              node, "does not match the kernel's parameters");
    }
  }

  void verify_jump(const Node& jump, const Node* target) const {
    require(target != nullptr, jump, "has nowhere to go");
    require(typing::carries(function_, jump.operands, 0, types_of(function_, target->results)), jump,
            "does not pass what its target expects");
  }

  void verify_regions(const Node& node, const Node* loop) {
    const std::size_t count = node.regions.size();
    const bool has_function =
        node.op == Op::function || node.op == Op::tile_map || node.op == Op::tile_reduce || node.op == Op::tile_scan;
    const std::size_t expected = node.op == Op::if_ ? 2 : is_loop(node.op) || has_function ? 1 : 0;
    require(node.op == Op::switch_ ? count >= 1 : count == expected, node, "has the wrong number of regions");
    for (const RegionId id : node.regions) {
      const Region& region = function_.region(id);
      require(region.owner == node.id, node, "does not own one of its regions");
      require(region.labels.empty() != (node.op == Op::switch_ && id != node.regions[0]), node,
              "has a case without labels, or labels on something else");
      verify_region(id, &node, is_loop(node.op) ? &node : loop);
    }
  }

  const Function& function_;
  std::vector<u8> visible_;
};

/// Throws an InternalError that names the first fault.
inline void verify(const Function& function) {
  Verifier(function).verify_region(Function::body, nullptr, nullptr);
  for (const Function& subroutine : subroutines_of(function)) verify(subroutine);
}

}  // namespace cube::ir
