// Dispatches the ops of the tensor cores and of the copies that feed them, and runs those at which a plane may block.
#pragma once

#include <cube/devices/check/execution/async_copies.hpp>
#include <cube/devices/check/execution/matrix_ops.hpp>
#include <utility>

namespace cube::detail::check {

/// Whether all the units of a full plane are active. If not, that is a finding.
inline bool expect_full_plane(PlaneState& plane, const ir::Node& node) {
  if (plane.active == plane.function.full_mask()) return true;
  plane.report_misuse(
      node, text({"all ", plane.plane_dim, " units of a plane must do this together, and only some are here. ",
                  "Branch by plane_pos(), let no unit exit before it, and give the cube a multiple of ",
                  plane.plane_dim, " units"}));
  return false;
}

/// Each unit names the parity of the phase that it waits for. The plane passes once all those phases have ended.
inline bool try_mbarrier_wait(PlaneState& plane, const ir::Node& node) {
  PartialBarriers& barriers = plane.launch.barriers;
  const u64* const parity = plane.row(node.operands[1]);
  for (const u32 u : EachUnit{plane.expect_defined(node, node.operands[1])}) {
    if (mbarrier_of(plane, node, u).phase % 2 == parity[u]) return false;
  }
  for (const u32 u : EachUnit{plane.active}) {
    PartialBarriers::Barrier& barrier = mbarrier_of(plane, node, u);
    barriers.acquire(barrier, parity[u], plane.first_unit + u);
    barriers.add_use(barrier, node, plane.first_unit + u);
    barriers.complete_loads(barrier, parity[u], plane.first_unit + u);
  }
  return true;
}

inline void run_cluster_arrive(PlaneState& plane, const ir::Node& node) {
  const bool is_relaxed = node.get<ir::SyncAttributes>().is_relaxed;
  for (const u32 u : EachUnit{plane.expect_defined(node, node.operands[1])}) {
    const auto rank = static_cast<u32>(plane.row(node.operands[1])[u]);
    plane.launch.lifetimes.access(node, plane.first_unit + u, rank);
    plane.launch.barriers.arrive(mbarrier_of(plane, node, u, rank), node, plane.first_unit + u, 1, is_relaxed);
  }
}

/// The plane arrives on its first try. Its first unit releases and acquires for all of them.
inline bool try_named_barrier(PlaneState& plane, const ir::Node& node) {
  PartialBarriers& barriers = plane.launch.barriers;
  const auto attributes = node.get<ir::BarrierAttributes>();
  const u64* const names = plane.row(node.operands[0]);
  PartialBarriers::Barrier& barrier = barriers.named(names[0]);
  if (plane.awaited_phase == 0) {
    if (plane.where(names, names[0]) != plane.active ||
        (barrier.arrived != 0 && barrier.expected != attributes.arrivals)) {
      plane.report_misuse(node,
                          "units disagree about a NamedBarrier. A plane must name one, and all that meet at it must "
                          "give the same number of units");
    }
    barrier.expected = attributes.arrivals;
    const u64 next_phase = barrier.phase + 1;
    plane.sync_whole_plane();
    barriers.arrive(barrier, node, plane.first_unit, plane.plane_dim);
    ++plane.launch.steps;  // The arrival is progress even if the plane then blocks, so it is no deadlock yet.
    if (attributes.only_arrives) return true;
    plane.awaited_phase = next_phase;
  }
  if (barrier.phase < plane.awaited_phase) return false;
  barriers.acquire(barrier, std::exchange(plane.awaited_phase, 0) - 1, plane.first_unit);
  plane.sync_whole_plane();
  return true;
}

/// False if the plane is blocked, and must try the same op again after other planes have run.
inline bool try_tensor_op(PlaneState& plane, const ir::Node& node) {
  LaunchState& launch = plane.launch;
  const EachUnit active{plane.active};
  if (info(node.op).has(ir::trait::convergent) && !expect_full_plane(plane, node)) return true;
  switch (node.op) {
    case Op::mma: run_mma(plane, node); break;
    case Op::load_matrices:
    case Op::store_matrices: run_matrix_move(plane, node); break;
    case Op::group_mma:
    case Op::group_mma_rs: run_group_mma(plane, node); break;
    case Op::amx_multiply: run_amx_multiply(plane, node); break;
    case Op::copy_async: run_copy_async(plane, node); break;
    case Op::tensor_load:
    case Op::tensor_store:
      for (const u32 u : active) is_multicast(node) ? run_multicast(plane, node, u) : run_tile_copy(plane, node, u);
      break;
    case Op::commit_group: commit_group(plane, node.get<ir::QueueAttributes>().queue); break;
    case Op::wait_group: {
      const auto [queue, pending] = node.get<ir::QueueAttributes>();
      if (queue == ir::Queue::multiplies && !expect_full_plane(plane, node)) break;
      wait_for_groups(plane, queue, pending);
      if (queue == ir::Queue::multiplies) plane.sync_whole_plane();
      break;
    }
    case Op::proxy_fence:
      for (const u32 u : active) launch.pending_async.proxy_fence(plane.first_unit + u);
      break;
    case Op::barrier_init:
      mbarrier_of(plane, node, *active).expected = node.get<ir::BarrierAttributes>().arrivals;
      break;
    case Op::barrier_arrive:
      for (const u32 u : active) launch.barriers.arrive(mbarrier_of(plane, node, u), node, plane.first_unit + u, 1);
      break;
    case Op::cluster_arrive: run_cluster_arrive(plane, node); break;
    case Op::barrier_wait: return try_mbarrier_wait(plane, node);
    case Op::named_barrier: return try_named_barrier(plane, node);
    case Op::set_registers: return launch.warpgroups().try_set_registers(node, plane.first_unit);
    default: fail<InternalError>({"the check device cannot run ", info(node.op).name});
  }
  return true;
}

}  // namespace cube::detail::check
