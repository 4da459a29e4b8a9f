// Converts a tile from one layout to another: with shuffles if only one or two lane bits change, and else through
// shared memory.
#pragma once

#include <cube/passes/tiles/gpu/shared_access.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

/// Whether shuffles can give each lane bit that differs a register bit, or nothing, in place of the one that it has.
inline bool can_shuffle(Units units, const Layout& from, const Layout& to) {
  u32 changes = 0;
  for (u32 i = 0; i < units.bits; ++i) {
    if (from.steps[i] == to.steps[i]) continue;
    if (i >= units.lane_bits || from.steps[i] == 0 || (to.steps[i] & from.spread()) != 0) return false;
    ++changes;
  }
  return changes <= 2;
}

/// The two units that differ in `lane_bit` trade half of their elements. If `step` is 0, both end up with all.
inline Registers exchange_lanes(const Context& ctx, const Registers& from, u32 lane_bit, Bits step, Bits packed) {
  const Code& code = ctx.code;
  const Bits old_step = from.layout.steps[lane_bit];
  Layout layout = from.layout;
  layout.steps[lane_bit] = step;
  Registers to(from.shape, layout);
  // Narrow elements travel together, as words.
  const std::vector<Bits> lanes = each_bit(packed);
  const Type vector = Type::of(ctx.scalar_of(from), count_of(packed));
  const Type word = packed == 0 ? vector : Type::of(detail::integer_type(false, vector.bytes()));
  const Int is_upper = ctx.has_bit(from.layout, old_step);
  for (const Bits at : positions_of(from.own() & ~step & ~packed)) {
    const Value low = code.transmute(from.pack(code, at, lanes), word);
    const Value high = step == 0 ? low : code.transmute(from.pack(code, at | step, lanes), word);
    const Value got = ctx.shuffle(Shuffle::bit_xor, step == 0 ? low : is_upper.select(low, high), 1U << lane_bit);
    to.unpack(code, at, lanes, code.transmute(is_upper.select(got, low), vector));
    to.unpack(code, at | old_step, lanes, code.transmute(is_upper.select(high, got), vector));
  }
  return to;
}

inline Registers exchange_through_shared(Context& ctx, const Registers& from, const Layout& layout) {
  constexpr u64 max_bytes = 32 * 1024, small_bytes = 2048;
  const Scalar type = ctx.scalar_of(from);
  Registers to(from.shape, layout);
  // A large tile goes in rounds, which differ in bits that select a register on both sides.
  Bits shape = from.shape;
  while (count_of(shape) * bytes_of(type) > max_bytes && (shape & from.own() & to.own()) != 0)
    shape ^= highest_bit(shape & from.own() & to.own());
  // A little more memory saves the barrier that its reuse would need.
  const u64 bytes = count_of(shape) * bytes_of(type);
  const ByteRange range = ctx.arena.allocate(bytes, detail::max_access_bytes, no_id,
                                             bytes <= small_bytes ? ctx.sync.busy_ranges() : std::vector<ByteRange>());
  const SharedTile scratch{
      type, shape, 0, exchange_layout(ctx.units, shape, from.layout, layout, bytes_of(type)), range, ctx.code.word(0)};
  for (const Bits round : positions_of(from.shape & ~shape)) {
    write_shared(ctx, scratch, from, round);
    read_shared(ctx, scratch, to, round);
  }
  ctx.arena.free(range);
  return to;
}

inline Registers convert(Context& ctx, Registers tile, const Layout& layout) {
  if (!can_shuffle(ctx.units, tile.layout, layout)) return exchange_through_shared(ctx, tile, layout);
  const Bits packed = packed_bits(ctx.scalar_of(tile), tile.own() & ~layout.spread());
  for (u32 i = 0; i < ctx.units.lane_bits; ++i) {
    if (tile.layout.steps[i] != layout.steps[i]) tile = exchange_lanes(ctx, tile, i, layout.steps[i], packed);
  }
  return tile;
}

}  // namespace cube::ir::tiles::gpu
