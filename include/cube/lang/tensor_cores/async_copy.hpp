// Asynchronous copies between global and shared memory: cp.async and TMA.
#pragma once

#include <cube/lang/range.hpp>
#include <cube/lang/tensor_cores/barriers.hpp>
#include <cube/lang/tensor_cores/record_tile_copy.hpp>
#include <cube/lang/tensor_cores/shared_tile.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/containers.hpp>
#include <type_traits>

namespace cube {
namespace detail {
namespace record {

inline void copy_async(const LValue& to, const LValue& from, SourceLocation at) {
  require_async_copy("copy_async", at);
  Trace& trace = Trace::current();
  const ir::Type target = trace.type(resolve(to.pointer)), source = trace.type(resolve(from.pointer));
  if (target.space != ir::Space::shared || source.space != ir::Space::global) {
    trace.fail({"copy_async goes from a buffer to shared memory, and this goes from ", name_of(source.space), " to ",
                name_of(target.space), " memory. Give the destination first, or assign"});
  }
  const u32 bytes = target.bytes();
  if (bytes < 4 || bytes > max_access_bytes) {
    trace.fail({"copy_async moves 4, 8 or 16 bytes, and a ", to_text(target.element()), " has ", bytes,
                ". Copy vectors of such a size, or assign"});
  }
  trace.add(Op::copy_async, {resolve(to.pointer), resolve(from.pointer), u32_constant(bytes)});
  trace.note_write();
}

}  // namespace record

template <class T>
record::TileCopy tile_copy(const char* what, const SharedTile<T>& tile, const Tensor<const T>& tensor,
                           proxy::Corner corner, SourceLocation at) {
  Trace::current(at);
  return {what, Access::state(tile), Access::state(tensor), Access::axes(tensor), corner};
}

}  // namespace detail

namespace concepts {
template <class U, class T>
concept MaybeConst = std::same_as<std::remove_const_t<U>, T>;
}  // namespace concepts

/// Begins `to = from`, as in `copy_async(shared[i], x[j])`. Both are checked like any other access.
template <concepts::ValueType T, concepts::MaybeConst<T> U>
void copy_async(proxy::Element<T>&& to, proxy::Element<U>&& from, SourceLocation at = SourceLocation::here()) {
  detail::record::copy_async(detail::Access::lvalue(to), detail::Access::lvalue(from), at);
}

/// All units of the cube begin their share of `to[i] = from[i]`, for each element of `from`.
template <concepts::ValueType T>
void copy_async(const Slice<T>& to, const Slice<const T>& from, SourceLocation at = SourceLocation::here()) {
  for (auto i : range(unit_pos(at), from.size(), cube_dim(at))) cube::copy_async(to[{i, at}], from[{i, at}], at);
}

/// All units of the cube begin their share of filling a tile. What lies outside the tensor is read as zero.
template <concepts::TileElement T>
void copy_async(const SharedTile<T>& tile, const Tensor<const T>& tensor, proxy::Corner corner,
                SourceLocation at = SourceLocation::here()) {
  detail::record::require_async_copy("copy_async", at);
  detail::tile_copy("copy_async", tile, tensor, corner, at).copy_by_units();
}

/// Closes a group of the unit's calls of `copy_async` since the last commit. The group may be empty.
inline void commit_copies(SourceLocation at = SourceLocation::here()) {
  detail::record::require_async_copy("commit_copies", at);
  detail::Trace::current().add(ir::Op::commit_group, {}, ir::QueueAttributes{.queue = ir::Queue::copies});
}

/// Waits until only the unit's latest `pending` groups may still run. Other units need a barrier after this.
inline void wait_for_copies(proxy::Count pending = 0, SourceLocation at = SourceLocation::here()) {
  detail::record::require_async_copy("wait_for_copies", at);
  detail::record::wait(ir::Queue::copies, pending);
}

/// One unit begins filling a tile, and the barrier's current phase does not end before the data has arrived. The unit
/// must therefore call `arrive` after this. What lies outside the tensor is read as zero.
template <concepts::TileElement T>
void load_tile_async(const SharedTile<T>& tile, const Tensor<const T>& tensor, proxy::Corner corner,
                     const Barrier& barrier, SourceLocation at = SourceLocation::here()) {
  detail::tile_copy("load_tile_async", tile, tensor, corner, at)
      .copy_by_tensor_map(detail::resolve(detail::Access::state(barrier)));
}

/// Loads the same tile into all the cubes of the cluster, and reads it only once. One unit of each cube calls this with
/// the same arguments, as it would `load_tile_async`, and fetches a share of the rows for all. So before the call, the
/// tile must be free in every cube, and every cube's barrier must have ended its previous phase.
template <concepts::TileElement T>
void multicast_tile_async(const SharedTile<T>& tile, const Tensor<const T>& tensor, proxy::Corner corner,
                          const Barrier& barrier, SourceLocation at = SourceLocation::here()) {
  detail::tile_copy("multicast_tile_async", tile, tensor, corner, at)
      .copy_by_tensor_map(detail::resolve(detail::Access::state(barrier)), cluster_dim(at));
}

/// One unit begins writing a tile to a tensor, for later launches to read. What lies outside the tensor is left out.
/// The tensor's rows must have a multiple of 16 bytes.
template <concepts::TileElement T>
void store_tile_async(const SharedTile<T>& tile, const Tensor<T>& tensor, proxy::Corner corner,
                      SourceLocation at = SourceLocation::here()) {
  detail::tile_copy("store_tile_async", tile, tensor, corner, at).copy_by_tensor_map();
}

/// Waits until only the unit's latest `pending` calls of `store_tile_async` may still read their tiles.
inline void wait_for_stores(proxy::Count pending = 0, SourceLocation at = SourceLocation::here()) {
  detail::record::require_tensor_copy("wait_for_stores", at);
  detail::record::wait(ir::Queue::stores, pending);
}

/// Makes this unit's earlier writes, including those of `copy_async`, visible to tile copies and `multiply_add_async`,
/// and keeps tile loads from overtaking its earlier reads. Put it before the barrier after which other units begin
/// those operations.
inline void fence_for_async(SourceLocation at = SourceLocation::here()) {
  detail::record::require_tensor_copy("fence_for_async", at);
  detail::Trace::current().add(ir::Op::proxy_fence, {});
}

}  // namespace cube
