// The state of one plane, on which all the functions that run ops work.
#pragma once

#include <cube/devices/check/execution/registers.hpp>
#include <cube/devices/check/launch_state.hpp>
#include <string_view>
#include <vector>

namespace cube::detail::check {

using ir::Op;

/// The asynchronous accesses of one kind that a plane has not waited for yet. Each unit commits its own in groups.
struct AsyncQueue {
  struct Entry {
    Access access;
    u64 group;
  };
  std::vector<Entry> entries;
  u64 committed_groups[max_plane_dim] = {};  ///< by unit
};

struct PlaneState {
  explicit PlaneState(LaunchState& launch) : launch(launch) {}

  LaunchState& launch;
  const ir::Function& function = launch.function;
  const u32 plane_dim = function.plane_dim();
  Registers registers{function};

  u32 first_unit = 0;
  Mask present = 0;  ///< all its units, which may be fewer than `plane_dim` in the last plane of a cube
  Mask alive = 0;    ///< those that have not exited
  Mask active = 0;   ///< those that run the current op

  /// The last access to shared or global memory since the last barrier, or null, and a unit that made it.
  const ir::Node* last_access = nullptr;
  u32 last_access_unit = 0;

  AsyncQueue async_queues[3];  ///< by ir::Queue
  u64 awaited_phase = 0;       ///< The named barrier at which the plane waits must reach this phase. Otherwise it is 0.

  u64* row(ir::Value value, u64 k = 0) { return registers.row(value, k); }
  ir::Type type(ir::Value value) const { return function.type(value); }
  /// The lowest of some units, as a position in the cube.
  u32 unit_of(Mask units) const { return first_unit + lowest_unit(units); }

  /// The active units whose word in `row` is `bits`.
  Mask where(const u64* row, u64 bits) const {
    Mask mask = 0;
    for (const u32 u : EachUnit{active}) mask |= Mask{row[u] == bits} << u;
    return mask;
  }

  /// The active units for which a pointer is not masked.
  Mask unmasked(ir::Value pointer) {
    const Mask units = active & ~where(row(pointer), null_pointer);
    if (type(pointer).kind != ir::Kind::checked) return units;
    return units & where(row(pointer, ir::checked_field::in_bounds), 1);
  }

  /// What the pointer in operand `k` points to for one unit. If the pointer is masked, the offset is out of bounds.
  Access access(const ir::Node& node, std::size_t k, u32 u, AccessKind kind) {
    const ir::Value pointer = node.operands[k];
    const MemoryObject& object = launch.memory.object_of(launch.facts.root_of(pointer));
    const u64 offset = object.offset_of(row(pointer)[u]);
    return {&node, &object, offset, type(pointer).bytes(), first_unit + u, kind, launch.facts.site_of(node, k)};
  }

  void set_last_access(const ir::Node& node, u32 unit) {
    last_access = &node;
    last_access_unit = unit;
  }

  /// Gives the active units for which a value is defined. If there are others, `use` is a finding.
  Mask expect_defined(const ir::Node& use, ir::Value value) {
    return registers.has_undefined() ? expect_defined(use, row(value), type(value).width) : active;
  }

  [[gnu::cold]] Mask expect_defined(const ir::Node& use, const u64* words, u32 rows) {
    Mask defined = active;
    for (const u64* origins = registers.origins(words); rows-- > 0; origins += plane_dim) {
      const Mask undefined = active & ~where(origins, 0);
      for (const u32 u : EachUnit{undefined}) {
        launch.findings.undefined_value(use, function.node(Registers::source_of(origins[u])),
                                        Registers::position_of(origins[u]), first_unit + u);
      }
      defined &= ~undefined;
    }
    return defined;
  }

  void report_misuse(const ir::Node& node, std::string_view what) {
    launch.findings.misuse(node, unit_of(active), what);
  }
  void sync_whole_plane() { launch.clocks.sync_plane(launch.clocks.plane_of(first_unit), active, true); }
};

}  // namespace cube::detail::check
