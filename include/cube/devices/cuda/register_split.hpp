// Rejects a kernel whose warpgroups ask for more registers than its cube has, since setmaxnreg would wait for ever.
#pragma once

#include <algorithm>
#include <cube/ir/evaluate.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <utility>
#include <vector>

namespace cube::detail::cuda {

/// Lists the `set_registers` ops that one warpgroup runs. It evaluates what depends only on the units' positions for
/// the group's first plane, and follows the branches that this decides.
class RegisterChanges {
 public:
  RegisterChanges(const ir::Function& function, u32 group)
      : function_(function), first_unit_(group * ir::group_units), rows_(function.value_count(), ir::no_id) {
    follow(ir::Function::body);
  }

  /// The changes that the group is sure to make, in order.
  std::vector<const ir::Node*> certain;
  /// The lowest count among the later changes, which it may or may not make.
  u64 lowest_uncertain = ~u64{0};

 private:
  static constexpr u32 warp_size = 32;

  /// One value, for each unit of the plane.
  struct Row {
    u64 of_unit[warp_size];
  };

  /// Returns whether the plane may go on after the region.
  bool follow(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      if (node.op == ir::Op::exit) return false;
      if (node.op == ir::Op::set_registers) {
        if (is_certain_) {
          certain.push_back(&node);
        } else {
          lowest_uncertain = std::min<u64>(lowest_uncertain, node.get<ir::RegistersAttributes>().count);
        }
      } else if (node.regions.empty()) {
        compute(node);
      } else if (const ir::RegionId arm = taken_arm(node); arm != ir::no_id) {
        if (!follow(arm)) return false;
      } else {
        // An exit that depends on data is ignored: the registers must suffice if the group goes on.
        const bool was_certain = std::exchange(is_certain_, false);
        const u64 lowest = std::exchange(lowest_uncertain, ~u64{0});
        for (const ir::RegionId inner : node.regions) follow(inner);
        is_certain_ = was_certain && lowest_uncertain == ~u64{0};
        lowest_uncertain = std::min(lowest_uncertain, lowest);
      }
    }
    return true;
  }

  ir::RegionId taken_arm(const ir::Node& node) {
    Row subject;
    if (is_loop(node.op) || !read(node.operands[0], subject)) return ir::no_id;
    if (node.op == ir::Op::if_) return node.regions[subject.of_unit[0] != 0 ? 0 : 1];
    for (const ir::RegionId arm : node.regions) {
      for (const u64 label : function_.region(arm).labels) {
        if (label == subject.of_unit[0]) return arm;
      }
    }
    return node.regions[0];
  }

  bool read(ir::Value value, Row& row) const {
    if (function_.is_constant(value)) {
      std::fill_n(row.of_unit, warp_size, function_.constant_bits(value));
    } else if (rows_[value.id] != ir::no_id) {
      row = known_[rows_[value.id]];
    } else {
      return false;
    }
    return true;
  }

  void compute(const ir::Node& node) {
    if (node.results.size() != 1 || !function_.type(node.result()).is_scalar()) return;
    Row out, x[3];
    if (node.op == ir::Op::unit_index) {
      const Dim3& units = function_.signature.geometry.units;
      const u32 axis = node.get<ir::AxisAttributes>().axis;
      const u64 inner = axis == 0 ? 1 : axis == 1 ? units.x : units.x * units.y;
      for (u32 u = 0; u < warp_size; ++u) out.of_unit[u] = (first_unit_ + u) / inner % along(units, axis);
    } else if (node.op == ir::Op::shuffle && node.get<ir::ShuffleAttributes>().kind == ir::Shuffle::index) {
      if (!read(node.operands[1], x[1]) || !read(node.operands[2], x[2])) return;
      for (u32 u = 0; u < warp_size; ++u) out.of_unit[u] = x[1].of_unit[x[2].of_unit[u] % warp_size];
    } else if (info(node.op).has(ir::trait::exact)) {
      for (std::size_t i = 0; i < 3; ++i) {
        if (!read(node.operands[i < node.operands.size() ? i : 0], x[i])) return;
      }
      ir::evaluate(node.op, {function_.type(node.operands[0]).scalar, function_.type(node.result()).scalar, warp_size,
                             out.of_unit, x[0].of_unit, x[1].of_unit, x[2].of_unit});
    } else {
      return;
    }
    rows_[node.result().id] = static_cast<u32>(known_.size());
    known_.push_back(out);
  }

  const ir::Function& function_;
  u32 first_unit_;
  std::vector<u32> rows_;  // for each value, its index in `known_`
  std::vector<Row> known_;
  bool is_certain_ = true;
};

/// `allotted` is the number of registers with which each unit starts. Where data or timing decides, a group is assumed
/// to release as many as it might, so only a split that can never work is rejected.
inline void check_register_split(const ir::Function& function, u64 allotted) {
  const u64 groups = volume(function.signature.geometry.units) / ir::group_units;
  const auto refuse = [&](const ir::Node& change, TextParts why) {
    fail<CompileError>({message_prefix(function.signature.name, change.location),
                        change.get<ir::RegistersAttributes>().grows ? "grow" : "shrink", "_registers(",
                        change.get<ir::RegistersAttributes>().count, ") ", text(why)});
  };
  // The growth that takes its group furthest above the group's lowest count, and that distance.
  const ir::Node* largest_growth = nullptr;
  u64 growth = 0, sum_of_lowest = 0, sum_at_end = 0;
  for (u32 group = 0; group < groups; ++group) {
    const RegisterChanges changes(function, group);
    u64 current = allotted, lowest = std::min(allotted, changes.lowest_uncertain);
    for (const ir::Node* change : changes.certain)
      lowest = std::min<u64>(lowest, change->get<ir::RegistersAttributes>().count);
    for (const ir::Node* change : changes.certain) {
      const u64 wanted = change->get<ir::RegistersAttributes>().count;
      if (change->get<ir::RegistersAttributes>().grows ? wanted < current : wanted > current) {
        refuse(*change, {"goes the wrong way, as each unit has ", current,
                         " there. Name another number, or set with limit_registers how many a unit begins with"});
      }
      if (wanted > current && wanted - lowest > growth) {
        largest_growth = change;
        growth = wanted - lowest;
      }
      current = wanted;
    }
    sum_of_lowest += lowest;
    sum_at_end += std::min(current, changes.lowest_uncertain);
  }
  if (const u64 needed = std::max(sum_at_end, sum_of_lowest + growth);
      largest_growth != nullptr && needed > groups * allotted) {
    refuse(*largest_growth, {"would wait for ever: the groups' registers add up to ", needed,
                             ", and the cube has only ", groups, " times the ", allotted,
                             " that a unit begins with, or ", groups * allotted, ". Grow less, or shrink more"});
  }
}

}  // namespace cube::detail::cuda
