// Checks that the four planes of a warpgroup act alike, and models the registers that setmaxnreg moves between groups.
#pragma once

#include <cube/devices/check/findings.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <vector>

namespace cube::detail::check {

/// Its functions name a plane by its first unit.
class Warpgroups {
 public:
  Warpgroups(const ir::Function& function, const Clocks& clocks, Findings& findings)
      : function_(function),
        clocks_(clocks),
        findings_(findings),
        planes_(round_up(volume(function.signature.geometry.units), ir::group_units) / ir::mma_lanes) {}

  void begin_cube() {
    for (PlaneRecord& plane : planes_) plane = {};
    free_registers_ = 0;
  }

  /// Adds an op or an operand that must be the same in all four planes to the history of one of them.
  void record(u32 unit, u64 action) { plane_of(unit).history = ir::mix(plane_of(unit).history, action); }

  /// False if the plane must wait. A cube has no spare registers, so a plane can gain only what others have given up.
  bool try_set_registers(const ir::Node& node, u32 unit) {
    PlaneRecord& plane = plane_of(unit);
    if (plane.registers == 0) plane.registers = ir::initial_registers(function_);
    const auto wanted = node.get<ir::RegistersAttributes>();
    if (wanted.grows ? wanted.count < plane.registers : wanted.count > plane.registers) {
      findings_.misuse(node, unit,
                       "grow_registers must name at least as many registers as the unit has, and shrink_registers at "
                       "most as many");
      return true;
    }
    if (wanted.count > plane.registers + free_registers_) return false;
    free_registers_ += plane.registers - wanted.count;
    plane.registers = wanted.count;
    record(unit, node.id);
    if (plane.changes != 0) check_group_has_met(node, unit);
    plane.change_times[plane.changes++ % 2] = clocks_.now();
    return true;
  }

  void end_cube() {
    for (const ir::Node& node : function_.nodes()) {
      if (node.op != ir::Op::group_mma && node.op != ir::Op::group_mma_rs && node.op != ir::Op::set_registers) continue;
      // A hash does not show where two histories differ, so the report is at the first op that concerns groups.
      for (u32 unit = 0; unit < planes_.size() * ir::mma_lanes; unit += ir::mma_lanes) {
        if (plane_of(unit).history == plane_of(group_of(unit)).history) continue;
        findings_.misuse(node, unit,
                         "the four planes of a group must do the same multiplies, on the same tiles, and move their "
                         "registers alike. Branch and pick tiles by unit_pos() / 128");
      }
      return;
    }
  }

 private:
  struct PlaneRecord {
    u64 history = 0;           // a hash
    u64 registers = 0;         // of each unit, or 0 until the first change
    u64 changes = 0;           // of its registers
    u64 change_times[2] = {};  // of the last two, by the parity of their numbers
  };

  PlaneRecord& plane_of(u32 unit) { return planes_[unit / ir::mma_lanes]; }
  static u32 group_of(u32 unit) { return unit / ir::group_units * ir::group_units; }

  /// The previous change of registers, in each plane of the group, must happen before this one.
  void check_group_has_met(const ir::Node& node, u32 unit) {
    const u64 changes = plane_of(unit).changes;
    for (u32 other = group_of(unit); other < group_of(unit) + ir::group_units; other += ir::mma_lanes) {
      const PlaneRecord& plane = plane_of(other);
      if (plane.changes >= changes && clocks_.happens_before(plane.change_times[(changes - 1) % 2], other, unit))
        continue;
      findings_.misuse(node, unit,
                       "the planes of a group must meet between two changes of their registers. Put a NamedBarrier or "
                       "a sync_cube() before this one");
    }
  }

  const ir::Function& function_;
  const Clocks& clocks_;
  Findings& findings_;
  std::vector<PlaneRecord> planes_;
  u64 free_registers_ = 0;
};

}  // namespace cube::detail::check
