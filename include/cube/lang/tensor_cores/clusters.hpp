// Clusters: groups of cubes that run together, meet at barriers, and reach each other's shared memory.
//
// A launch that asks for none has clusters of one cube, so all of this works on every device.
#pragma once

#include <cube/lang/control.hpp>
#include <cube/lang/tensor_cores/operands.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/containers.hpp>

namespace cube {

/// The cubes in a cluster: a host number.
inline u32 cluster_dim(SourceLocation at = SourceLocation::here()) { return detail::record::geometry(at).cluster_dim; }

/// The cube's position in its cluster, which CUDA calls its rank.
inline proxy::Value<u32> cube_pos_cluster(SourceLocation at = SourceLocation::here()) {
  return detail::evaluated(cube_pos_x(at) % cluster_dim(at));
}

/// The cluster's position in the launch, and the number of clusters.
inline proxy::Value<usize> cluster_pos(SourceLocation at = SourceLocation::here()) {
  return detail::evaluated(cube_pos(at) / cluster_dim(at));
}
inline proxy::Value<usize> cluster_count(SourceLocation at = SourceLocation::here()) {
  return detail::evaluated(cube_count(at) / cluster_dim(at));
}

/// A `sync_cube()` for all the cubes of the cluster.
inline void sync_cluster(SourceLocation at = SourceLocation::here()) {
  detail::record::barrier(cluster_dim(at) == 1 ? ir::Op::sync_cube : ir::Op::sync_cluster, at);
}

namespace detail::record {

inline ir::Value checked_cube(ir::Value position) {
  return recorded(checked_index(position, cluster_dim(), "cube of the cluster at"));
}

inline SliceState in_cube(SliceState container, ir::Value position) {
  Trace& trace = Trace::current();
  const ir::Value slice = resolve(container.slice);
  if (const ir::Space space = trace.type(slice).space; space != ir::Space::shared && space != ir::Space::cluster) {
    trace.fail({"in_cube takes a SharedMemory or a part of one, and this is in ", name_of(space),
                " memory. Index it directly"});
  }
  const ir::Value cube = checked_cube(position);
  if (cluster_dim() == 1) {
    // Only the check of the position is left, which an access must depend on.
    const ir::Value size =
        trace.value(Op::add, {resolve(container.accessible_size), trace.cast(cube, trace.index_type().scalar)});
    container.accessible_size = to_handle(size);
    return container;
  }
  const ir::Value base = trace.value(Op::in_cube, {trace.field(slice, ir::slice_field::base), cube});
  container.slice = to_handle(
      trace.value(Op::aggregate, trace.type(base).with(ir::Kind::slice),
                  {base, trace.field(slice, ir::slice_field::offset), trace.field(slice, ir::slice_field::length)}));
  return container;
}

}  // namespace detail::record

/// The same elements in the shared memory of the cube at this position in the cluster. That cube must be running: let
/// a `sync_cluster()` come before the first access, and another after the last.
template <concepts::MaybeConstValueOrStruct T>
Slice<T> in_cube(const Slice<T>& shared, proxy::Index position) {
  return detail::Access::make<Slice<T>>(detail::record::in_cube(detail::Access::state(shared), position.value));
}

}  // namespace cube
