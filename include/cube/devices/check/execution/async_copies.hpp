// Runs asynchronous copies (cp.async and TMA), and the commits and waits of all asynchronous ops.
#pragma once

#include <cstring>
#include <cube/devices/check/execution/plane_state.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <vector>

namespace cube::detail::check {

/// PTX's two paths to memory. Tile copies and group multiplies take the second.
enum class Proxy : u8 { generic, async };

/// Runs all the checks on an access of a tensor op. Gives its memory, or null if it is empty or out of bounds.
inline u8* checked_memory(PlaneState& plane, const Access& access, Proxy proxy = Proxy::generic) {
  LaunchState& launch = plane.launch;
  const MemoryObject& object = *access.object;
  if (access.bytes == 0) return nullptr;
  if (!object.contains(access.offset, access.bytes)) {
    launch.findings.outside_memory(*access.node, access.unit);
    return nullptr;
  }
  if (object.root->op != Op::local_array) plane.set_last_access(*access.node, access.unit);
  if (proxy == Proxy::async) launch.pending_async.check_proxy_fences(access);
  launch.pending_async.check(access);
  launch.races.check(access);
  for (u64 at = access.offset; object.written != nullptr && at < access.offset + access.bytes; ++at) {
    if (access.writes()) {
      object.written->add(object.start + at, 1);
    } else if (!object.written->has(object.start + at, 1)) {
      launch.findings.uninitialized_read(access, at);
      break;
    }
  }
  return access.data();
}

inline AsyncQueue& queue_of(PlaneState& plane, ir::Queue queue) { return plane.async_queues[static_cast<int>(queue)]; }

/// The access is pending until its unit waits for the group that it commits next.
inline void enqueue(PlaneState& plane, ir::Queue kind, const Access& access) {
  AsyncQueue& queue = queue_of(plane, kind);
  plane.launch.pending_async.start(access);
  queue.entries.push_back({access, queue.committed_groups[access.unit - plane.first_unit]});
}

inline void commit_group(PlaneState& plane, ir::Queue kind) {
  for (const u32 u : EachUnit{plane.active}) ++queue_of(plane, kind).committed_groups[u];
}

/// Completes all but the latest `pending` groups of each active unit.
inline void wait_for_groups(PlaneState& plane, ir::Queue kind, u64 pending) {
  AsyncQueue& queue = queue_of(plane, kind);
  std::erase_if(queue.entries, [&](const AsyncQueue::Entry& entry) {
    const u32 u = entry.access.unit - plane.first_unit;
    const bool completes = has_unit(plane.active, u) && entry.group + pending < queue.committed_groups[u];
    if (completes) plane.launch.pending_async.complete(entry.access);
    return completes;
  });
}

/// At the end of a plane. A cp.async that nobody waits for does no harm, but a tile store or a multiply would go on
/// using shared memory that the next cube may get.
inline void abandon_queues(PlaneState& plane) {
  for (const ir::Queue kind : {ir::Queue::stores, ir::Queue::multiplies}) {
    for (const AsyncQueue::Entry& entry : queue_of(plane, kind).entries)
      plane.launch.findings.never_awaited(entry.access);
  }
  for (AsyncQueue& queue : plane.async_queues) queue.entries.clear();
}

/// Each unit copies as many bytes as its third operand says, and fills the rest of its target with zeros.
inline void run_copy_async(PlaneState& plane, const ir::Node& node) {
  u64 target_offsets[max_plane_dim] = {}, source_offsets[max_plane_dim] = {};
  const Mask with_source = plane.unmasked(node.operands[1]);
  Mask reading = 0;
  for (const u32 u : EachUnit{plane.expect_defined(node, node.operands[2]) & plane.unmasked(node.operands[0])}) {
    const Access to = plane.access(node, 0, u, AccessKind::write);
    Access from = plane.access(node, 1, u, AccessKind::read);
    from.bytes = has_unit(with_source, u) ? static_cast<u32>(plane.row(node.operands[2])[u]) : 0;
    const u8* const source = checked_memory(plane, from);
    u8* const target = checked_memory(plane, to);
    if (target == nullptr) continue;
    std::memset(target, 0, to.bytes);
    enqueue(plane, ir::Queue::copies, to);
    target_offsets[u] = to.object->start + to.offset;
    if (source == nullptr) continue;
    std::memcpy(target, source, from.bytes);
    enqueue(plane, ir::Queue::copies, from);
    source_offsets[u] = from.object->start + from.offset;
    reading |= only_unit(u);
  }
  if (Profiler* const profiler = plane.launch.settings.profiler) {
    profiler->count_access(node, plane.type(node.operands[0]), plane.active, target_offsets, false);
    profiler->count_access(node, plane.type(node.operands[1]), reading, source_offsets, true);
  }
}

/// The mbarrier that one unit names in an op, in the cube at `rank` or else in its own.
inline PartialBarriers::Barrier& mbarrier_of(PlaneState& plane, const ir::Node& node, u32 u, u32 rank) {
  const Access pointer = plane.access(node, node.op == Op::tensor_load ? 2 : 0, u, AccessKind::write);
  return plane.launch.barriers.at(pointer.object->data + pointer.object->in_cube(pointer.offset, rank), rank);
}
inline PartialBarriers::Barrier& mbarrier_of(PlaneState& plane, const ir::Node& node, u32 u) {
  return mbarrier_of(plane, node, u, plane.launch.clocks.rank());
}

/// The tensor's side of one chunk of a tile copy, which is `at` bytes into the tile before swizzling. It is cut short,
/// or empty, where the tile reaches past the tensor.
inline Access tensor_chunk(PlaneState& plane, const ir::Node& node, u32 u, const ir::TileSource& map, u32 at) {
  const Argument& tensor = plane.launch.invocation.arguments[map.parameter];
  const auto rank = static_cast<u32>(tensor.shape.size());
  const u32 column_axis = map.order.axis(0, rank), row_axis = map.order.row_axis(rank);
  const u64 element = bytes_of(tensor.type.scalar);
  Access chunk = plane.access(node, 1, u, node.op == Op::tensor_load ? AccessKind::read : AccessKind::write);
  chunk.offset = 0;
  chunk.bytes = max_access_bytes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const ir::Value corner = node.operands[node.operands.size() - rank + axis];
    if (at == 0) plane.expect_defined(node, corner);
    const u64 within_tile = axis == column_axis ? at % map.swizzle / element : axis == row_axis ? at / map.swizzle : 0;
    const u64 index = plane.row(corner)[u] + within_tile;
    const u64 left = index < tensor.shape[axis] ? tensor.shape[axis] - index : 0;
    if (left == 0 || (axis == column_axis && left * element < chunk.bytes))
      chunk.bytes = static_cast<u32>(left * element);
    chunk.offset += index * tensor.strides[axis] * element;
  }
  return chunk;
}

/// Copies one of a tile's boxes between the tensor and the cube at `rank`. What lies outside the tensor is loaded as
/// zeros, and is not stored.
inline void copy_box(PlaneState& plane, const ir::Node& node, u32 u, u32 box, u32 rank) {
  LaunchState& launch = plane.launch;
  const bool is_load = node.op == Op::tensor_load;
  const ir::TileSource& map = plane.function.signature.tile_sources[node.get<ir::TileCopyAttributes>().source];
  Access tile = plane.access(node, 0, u, is_load ? AccessKind::write : AccessKind::read);
  const auto tile_start = static_cast<u32>(tile.object->in_cube(tile.offset, rank));
  const u32 box_bytes = map.rows * map.swizzle;
  for (u32 at = box * box_bytes; at < (box + 1) * box_bytes; at += max_access_bytes) {
    const Access tensor = tensor_chunk(plane, node, u, map, at);
    tile.offset = ir::swizzled(tile_start + at, map.swizzle);
    if (!is_load) tile.bytes = tensor.bytes;  // A store does not read what it leaves out.
    u8* const in_tile = checked_memory(plane, tile, Proxy::async);
    u8* const in_tensor = checked_memory(plane, tensor, Proxy::async);
    if (in_tile == nullptr) continue;
    if (is_load) {
      std::memset(in_tile, 0, tile.bytes);
      launch.barriers.add_load(mbarrier_of(plane, node, u, rank), tile);
    } else {
      enqueue(plane, ir::Queue::stores, tile);
    }
    if (in_tensor == nullptr) continue;
    std::memcpy(is_load ? in_tile : in_tensor, is_load ? in_tensor : in_tile, tensor.bytes);
    // A kernel can wait until a store has read its tile, but not until it has written. So that write stays pending.
    if (!is_load) launch.pending_async.start(tensor);
    if (Profiler* const profiler = launch.settings.profiler; profiler != nullptr && rank == launch.clocks.rank())
      profiler->count_tile_chunk(node, tensor.object->start + tensor.offset, tensor.bytes, at % map.swizzle == 0,
                                 is_load);
  }
}

/// A TMA load or store by one unit.
inline void run_tile_copy(PlaneState& plane, const ir::Node& node, u32 u) {
  copy_box(plane, node, u, 0, plane.launch.clocks.rank());
  if (node.op == Op::tensor_load)
    plane.launch.barriers.add_use(mbarrier_of(plane, node, u), node, plane.first_unit + u);
}

/// One cube's share of a multicast load.
inline void run_multicast(PlaneState& plane, const ir::Node& node, u32 u) {
  LaunchState& launch = plane.launch;
  const u32 unit = plane.first_unit + u, cubes = plane.function.cluster_dim();
  const Access tile = plane.access(node, 0, u, AccessKind::write);
  u64 arguments = ir::mix(ir::mix(node.get<ir::TileCopyAttributes>().source, tile.object->index),
                          tile.object->in_cube(tile.offset, 0));
  for (std::size_t k = info(node.op).fixed_operands(); k < node.operands.size(); ++k) {
    plane.expect_defined(node, node.operands[k]);
    arguments = ir::mix(arguments, plane.row(node.operands[k])[u]);
  }
  const u64 phase = mbarrier_of(plane, node, u).phase;
  launch.barriers.add_use(mbarrier_of(plane, node, u), node, unit);
  for (u32 rank = 0; rank < cubes; ++rank) {
    launch.lifetimes.access(node, unit, rank);
    copy_box(plane, node, u, launch.clocks.rank(), rank);
    launch.barriers.add_multicast(mbarrier_of(plane, node, u, rank), node, unit, phase, arguments, cubes);
  }
}

}  // namespace cube::detail::check
