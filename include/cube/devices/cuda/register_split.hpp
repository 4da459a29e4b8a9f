// Refuses a kernel whose groups ask for more registers than its cube has. A GPU would wait for them for ever.
#pragma once

#include <algorithm>
#include <cube/ir/evaluate.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::detail::cuda {

/// Follows the first plane of a group through the branches that its position decides, and lists its changes of
/// registers.
class RegisterChanges {
 public:
  RegisterChanges(const ir::Function& function, u32 group)
      : function_(function), first_unit_(group * ir::group_units), rows_(function.value_count(), ir::no_id) {
    follow(ir::Function::body);
  }

  std::vector<const ir::Node*> certain;
  /// The fewest registers that a change leaves which may or may not come after those.
  u64 lowest_uncertain = ~u64{0};

 private:
  struct Row {
    u64 of_unit[plane_units];
  };

  /// Gives whether the plane may go on after the region.
  bool follow(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      if (node.op == ir::Op::exit) return false;
      if (node.op == ir::Op::set_registers) {
        certain.push_back(&node);
        if (!is_certain_) {
          certain.pop_back();
          lowest_uncertain = std::min<u64>(lowest_uncertain, node.get<ir::RegistersAttributes>().count);
        }
      } else if (node.regions.empty()) {
        compute(node);
      } else if (const ir::RegionId arm = taken_arm(node); arm != ir::no_id) {
        if (!follow(arm)) return false;
      } else {
        // An exit on the data does not count: the split must fit when the group stays.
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
      std::fill_n(row.of_unit, plane_units, function_.constant_bits(value));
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
      for (u32 u = 0; u < plane_units; ++u) out.of_unit[u] = (first_unit_ + u) / inner % along(units, axis);
    } else if (node.op == ir::Op::shuffle && node.get<ir::ShuffleAttributes>().kind == ir::Shuffle::index) {
      if (!read(node.operands[1], x[1]) || !read(node.operands[2], x[2])) return;
      for (u32 u = 0; u < plane_units; ++u) out.of_unit[u] = x[1].of_unit[x[2].of_unit[u] % plane_units];
    } else if (info(node.op).has(ir::trait::exact)) {
      for (std::size_t i = 0; i < 3; ++i) {
        if (!read(node.operands[i < node.operands.size() ? i : 0], x[i])) return;
      }
      ir::evaluate(node.op, {function_.type(node.operands[0]).scalar, function_.type(node.result()).scalar, plane_units,
                             out.of_unit, x[0].of_unit, x[1].of_unit, x[2].of_unit});
    } else {
      return;
    }
    rows_[node.result().id] = static_cast<u32>(known_.size());
    known_.push_back(out);
  }

  const ir::Function& function_;
  u32 first_unit_;
  std::vector<u32> rows_;  // by value
  std::vector<Row> known_;
  bool is_certain_ = true;
};

/// `allotted` is what ptxas has given each unit to begin with. Where the data or the timing decides, a group is taken
/// to release all that it might, so only a split that cannot work is refused.
inline void check_register_split(const ir::Function& function, u64 allotted) {
  const u64 groups = volume(function.signature.geometry.units) / ir::group_units;
  const auto refuse = [&](const ir::Node& change, Pieces why) {
    fail<CompileError>({message_prefix(function.signature.name, change.location),
                        change.get<ir::RegistersAttributes>().grows ? "grow" : "shrink", "_registers(",
                        change.get<ir::RegistersAttributes>().count, ") ", text(why)});
  };
  // A rise, and how far it takes its group above the fewest registers that the group ever has.
  const ir::Node* rise = nullptr;
  u64 height = 0, sum_of_lowest = 0, sum_at_end = 0;
  for (u32 group = 0; group < groups; ++group) {
    const RegisterChanges changes(function, group);
    u64 own = allotted, lowest = std::min(allotted, changes.lowest_uncertain);
    for (const ir::Node* change : changes.certain)
      lowest = std::min<u64>(lowest, change->get<ir::RegistersAttributes>().count);
    for (const ir::Node* change : changes.certain) {
      const u64 wanted = change->get<ir::RegistersAttributes>().count;
      if (change->get<ir::RegistersAttributes>().grows ? wanted < own : wanted > own) {
        refuse(*change, {"goes the wrong way, as each unit has ", own,
                         " there. Name another number, or set with limit_registers how many a unit begins with"});
      }
      if (wanted > own && wanted - lowest > height) rise = change, height = wanted - lowest;
      own = wanted;
    }
    sum_of_lowest += lowest, sum_at_end += std::min(own, changes.lowest_uncertain);
  }
  if (const u64 needed = std::max(sum_at_end, sum_of_lowest + height); rise != nullptr && needed > groups * allotted) {
    refuse(*rise, {"would wait for ever: the groups' registers add up to ", needed, ", and the cube has only ", groups,
                   " times the ", allotted, " that a unit begins with, or ", groups * allotted,
                   ". Grow less, or shrink more"});
  }
}

}  // namespace cube::detail::cuda
