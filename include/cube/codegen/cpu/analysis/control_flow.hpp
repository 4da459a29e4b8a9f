// Summarizes the control flow inside each node, and finds the values that are live across a suspension.
//
// A gang is a coroutine. It suspends at barriers and in spin loops, so that the cube's other gangs can run.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/analysis/gang.hpp>
#include <cube/ir/analysis/waiting_loops.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::codegen::cpu {

class ControlFlow {
 public:
  /// What a node does, itself or anywhere in its regions.
  struct Summary {
    bool suspends = false;
    bool has_barrier = false;
    bool exits = false;
    bool exits_divergently = false;  ///< Some of the units that enter the node may exit while others go on.
    bool jumps = false;              ///< It breaks from or continues a loop around the node.

    void merge(const Summary& other) {
      suspends |= other.suspends;
      has_barrier |= other.has_barrier;
      exits |= other.exits;
      exits_divergently |= other.exits_divergently;
      jumps |= other.jumps;
    }
  };

  ControlFlow(const ir::Function& function, const Gang& gang)
      : function_(function),
        gang_(gang),
        summaries_(function.node_count()),
        defined_in_(function.value_count()),
        is_in_frame_(function.value_count()) {
    summarize(ir::Function::body);
    find_frame_values(ir::Function::body);
  }

  const Summary& operator[](const ir::Node& node) const { return summaries_[node.id]; }

  bool has_barrier(ir::RegionId region) const {
    return std::ranges::any_of(function_.region(region).nodes,
                               [&](ir::NodeId id) { return summaries_[id].has_barrier; });
  }

  bool may_wait(const ir::Node& loop) const { return waiting_loops_.contains(loop); }

  /// Whether a value is live across a suspension, and so must be stored in the gang's frame.
  bool is_in_frame(ir::Value value) const { return is_in_frame_[value.id] != 0; }

  /// Whether the kernel has so many checks that code at this node should avoid branches, to keep compile time down.
  bool avoids_branches(const ir::Node& node) const {
    constexpr u32 many = 256;
    return checks_in_loops_ > many || (checks_ > many && !is_in_loop(node));
  }

 private:
  bool is_in_loop(const ir::Node& node) const {
    if (node.parent == ir::Function::body) return false;
    const ir::Node& owner = function_.owner(node.parent);
    return is_loop(owner.op) || is_in_loop(owner);
  }

  Summary summarize(ir::RegionId region) {
    const bool has_other_gangs = detail::volume(function_.signature.geometry.units) > gang_.units;
    Summary total;
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const bool is_barrier = is_cube_barrier(node.op);
      Summary& summary = summaries_[id];
      summary = {
          .suspends = (is_barrier && has_other_gangs) || node.op == Op::barrier_wait || node.op == Op::named_barrier,
          .has_barrier = is_barrier,
          .exits = node.op == Op::exit,
          .jumps = is_loop_jump(node.op)};
      for (const ir::RegionId inner : node.regions) summary.merge(summarize(inner));
      summary.exits_divergently |= summary.exits && !node.regions.empty() && gang_.uniformity().is_divergent(node);
      if (node.op == Op::loop) {
        summary.suspends |= may_wait(node);
        summary.jumps = false;
      }
      total.merge(summary);
    }
    return total;
  }

  /// Each node that suspends begins a new epoch. A value needs the frame if it is used in a later epoch than its own.
  void find_frame_values(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const bool suspends = summaries_[id].suspends;
      for (const ir::Value operand : node.operands) use(operand);
      for (const ir::Value result : node.results) defined_in_[result.id] = epoch_;
      epoch_ += suspends;
      // A wait reads its operands again each time that it resumes.
      if (node.regions.empty() && suspends) {
        for (const ir::Value operand : node.operands) use(operand);
      }
      for (const ir::RegionId inner : node.regions) {
        for (const ir::Value argument : function_.region(inner).arguments) {
          defined_in_[argument.id] = epoch_;
          is_in_frame_[argument.id] = suspends;
        }
        find_frame_values(inner);
      }
    }
  }

  /// An address is computed where it is used, so a use of a pointer is a use of the indices that lead to it.
  void use(ir::Value value) {
    if (function_.type(value).is_value()) {
      is_in_frame_[value.id] |= defined_in_[value.id] != epoch_;
      return;
    }
    const Span<ir::Value> operands = function_.definition(value).operands;
    if (operands.size() > 1) {
      use(operands[1]);
      use(gang_.split_constant(operands[1]).first);
    }
    if (!operands.empty()) use(operands[0]);
  }

  u32 count_checks(bool only_in_loops) const {
    u32 count = 0;
    for (const ir::Node& node : function_.nodes())
      count += node.op == Op::report && (!only_in_loops || is_in_loop(node));
    return count;
  }

  const ir::Function& function_;
  const Gang& gang_;
  const ir::WaitingLoops waiting_loops_{function_};
  const u32 checks_ = count_checks(false), checks_in_loops_ = count_checks(true);
  std::vector<Summary> summaries_;
  std::vector<u32> defined_in_;  // the epoch of each value
  std::vector<u8> is_in_frame_;
  u32 epoch_ = 0;
};

}  // namespace cube::codegen::cpu
