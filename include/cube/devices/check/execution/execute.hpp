// Dispatches an op that is not control flow, and runs it for all the active units of a plane at once.
#pragma once

#include <algorithm>
#include <cube/devices/check/execution/memory_ops.hpp>
#include <cube/devices/check/execution/plane_ops.hpp>
#include <cube/devices/check/execution/value_ops.hpp>
#include <cube/runtime/launch/pack_info.hpp>

namespace cube::detail::check {

/// Tensor ops may block, so `try_tensor_op` runs those instead.
inline void execute(PlaneState& plane, const ir::Node& node) {
  if (info(node.op).is_lane_wise()) return run_lane_wise(plane, node);
  if (info(node.op).has(ir::trait::convergent)) return run_plane_op(plane, node);
  LaunchState& launch = plane.launch;
  Registers& registers = plane.registers;
  const Span<ir::Value> in = node.operands;
  const ir::Value out = node.result();
  const auto axis = [&] { return node.get<ir::AxisAttributes>().axis; };
  if (is_launch_info(node.op))
    return registers.fill(out, read_info(launch.invocation.arguments, node.op, node.attributes));
  switch (node.op) {
    case Op::splat:
    case Op::compose:
    case Op::aggregate:
      for (u32 k = 0; k < Registers::row_count(plane.type(out)); ++k)
        registers.copy_row(plane.row(out, k), plane.row(in[node.op == Op::splat ? 0 : k]));
      return;
    case Op::field: return registers.copy_row(plane.row(out), plane.row(in[0], node.get<ir::FieldAttributes>().index));
    case Op::extract:
    case Op::insert: return run_lane_access(plane, node);
    case Op::unit_index:
      std::copy_n(&launch.unit_positions[axis()][plane.first_unit], plane.plane_dim, plane.row(out));
      return;
    case Op::cube_index: return registers.fill(out, launch.cube_position[axis()]);
    case Op::cube_count: return registers.fill(out, along(launch.invocation.cubes, axis()));
    case Op::info: {
      const ir::InfoField& field = plane.function.info_layout.fields[node.get<ir::FieldAttributes>().index];
      return registers.fill(out, read_info(launch.invocation.arguments, field.source, field.attributes));
    }
    case Op::slot: return registers.fill(out, 0);
    case Op::buffer:
    case Op::constant_array:
    case Op::shared_array:
    case Op::local_array: return run_declaration(plane, node);
    case Op::element:
    case Op::offset:
    case Op::lane_pointer: return run_pointer_arithmetic(plane, node);
    case Op::in_cube: return run_in_cube(plane, node);
    case Op::reinterpret: return registers.copy(out, in[0]);
    case Op::guard: return run_bounds_guard(plane, node);
    case Op::guard_nonzero: return run_nonzero_guard(plane, node);
    case Op::report:
      return throw_if_failed(plane, node, plane.expect_defined(node, in[0]) & plane.where(plane.row(in[0]), 0));
    case Op::exit_if_failed: return;  // A failure has already ended the launch.
    case Op::print: return run_print(plane, node);
    case Op::load:
      if (plane.type(in[0]).space == ir::Space::slot) return registers.copy(out, in[0]);
      return MemoryOp(plane, node).load();
    case Op::store:
      if (plane.type(in[0]).space == ir::Space::slot) return registers.copy(in[0], in[1], plane.active);
      return MemoryOp(plane, node).store();
    case Op::atomic_update:
    case Op::atomic_compare:
    case Op::atomic_load:
    case Op::atomic_store: return MemoryOp(plane, node).atomic();
    case Op::fence: {
      const auto fence = node.get<ir::AtomicAttributes>();
      for (const u32 u : EachUnit{plane.active}) launch.clocks.fence(plane.first_unit + u, fence.order, fence.scope);
      return;
    }
    default: fail<InternalError>({"the check device cannot run ", info(node.op).name});
  }
}

}  // namespace cube::detail::check
