// Writes a dot with Vulkan's cooperative matrices.
//
// Vulkan does not say which unit holds which element of one. So a plane multiplies a few blocks of its part of the
// product at a time, over the whole of k, into shared memory of its own. Its units add them to their accumulators from
// there, in a layout that is known.
#pragma once

#include <cube/passes/tiles/gpu/shared_access.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

inline SharedOperand describe_panels(const SharedTile& tile, Bits k_axis, u32 max_row_bytes) {
  return {static_cast<u16>(extent(tile.shape, ~tile.inner)),
          static_cast<u8>(std::min(extent(tile.shape, tile.inner) * bytes_of(tile.type), max_row_bytes)),
          tile.inner == k_axis};
}

/// The memory in which each plane gets the blocks `staged`, one after the other in row-major order.
inline SharedTile allocate_staged_blocks(Context& ctx, Bits block, Bits staged) {
  SharedLayout layout;
  u32 bytes = sizeof(f32);
  for (const Bits bits : {block, staged & ~block}) {
    for (const Bits bit : each_bit(bits)) layout.of_bit(bit) = std::exchange(bytes, 2 * bytes);
  }
  std::vector<u32> plane_offsets(ctx.units.lane_bits);
  while (plane_offsets.size() < ctx.units.bits) plane_offsets.push_back(std::exchange(bytes, 2 * bytes));
  const ByteRange range = ctx.arena.allocate(bytes, detail::max_access_bytes, ctx.statement->id);
  return {Scalar::f32, staged, column_bits, layout, range, ctx.code.linear_map(ctx.unit, plane_offsets)};
}

inline Registers add_block_products(Context& ctx, const DotPlan& plan, const SharedTile& a, const SharedTile& b,
                                    Registers sum) {
  const detail::BlockDotShape shape = ctx.graph.function.capabilities().block_dot;
  const Bits block = block_of(shape), more_blocks = plan.staged & ~block;
  const SharedTile staged = allocate_staged_blocks(ctx, block, plan.staged);
  ctx.sync.before({Access{.range = a.range}, Access{.range = b.range}, Access{.range = staged.range, .writes = true}});

  const BlockDotAttributes multiply{.a = describe_panels(a, column_bits, shape.panel_bytes()),
                                    .b = describe_panels(b, row_bits, shape.panel_bytes()),
                                    .steps = static_cast<u16>(extent(b.shape, row_bits) / shape.depth),
                                    .rows = static_cast<u8>(count_of(more_blocks & row_bits)),
                                    .columns = static_cast<u8>(count_of(more_blocks & column_bits))};
  const Layout planes = plan.layout.within(~block);
  SharedAddresses rows(ctx, a, planes.within(row_bits)), columns(ctx, b, planes.within(column_bits));
  SharedAddresses blocks(ctx, staged, {}), elements(ctx, staged, plan.layout);
  Registers product(sum.shape, sum.layout);
  for (const Bits at : positions_of(sum.own() & ~plan.staged)) {
    ctx.builder.add(Op::block_dot,
                    {blocks.pointer(0, 1), rows.pointer(at & row_bits, 1), columns.pointer(at & column_bits, 1)},
                    multiply);
    ctx.builder.add(Op::sync_plane, {ctx.plane_mask()});
    read_shared(ctx, staged, elements, product, at);
    ctx.builder.add(Op::sync_plane, {ctx.plane_mask()});
    for (const Bits element : positions_of(sum.own() & plan.staged))
      sum[at | element] = ctx.builder.value(Op::add, {sum[at | element], product[at | element]});
  }
  return sum;
}

}  // namespace cube::ir::tiles::gpu
