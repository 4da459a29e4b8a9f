// Moves tiles between registers and shared memory, in the widest accesses that the two layouts allow.
#pragma once

#include <cube/passes/tiles/gpu/context.hpp>
#include <map>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The addresses of one unit in a shared tile. The swizzle makes them differ by an XOR in a few bits, and by a constant
/// in the others, so many accesses share one register.
class SharedAddresses {
 public:
  SharedAddresses(const Context& ctx, const SharedTile& tile, const Layout& layout, Int unit)
      : ctx_(ctx), tile_(tile), offset_(ctx.code.word(0)) {
    move_by(unit, layout.steps);
  }
  SharedAddresses(const Context& ctx, const SharedTile& tile, const Layout& layout)
      : SharedAddresses(ctx, tile, layout, ctx.unit) {}

  /// Adds `steps[i]` to all positions if `index` has its bit `i` set.
  void move_by(Int index, Span<Bits> steps) {
    std::vector<u32> images;
    for (const Bits step : steps) images.push_back(tile_.layout.offset(step));
    offset_ = offset_ ^ ctx_.code.linear_map(index, images);
    varying_ |= union_of(images);
    bases_.clear();
  }

  /// Points to `width` elements.
  Value pointer(Bits at, u32 width) {
    const u32 constant = tile_.layout.offset(at);
    const auto [base, is_new] = bases_.try_emplace(constant & varying_);
    if (is_new) base->second = (offset_ ^ (constant & varying_)) + tile_.stage_offset;
    return ctx_.arena.pointer(base->second, tile_.range.begin + (constant & ~varying_), Type::of(tile_.type, width));
  }

 private:
  const Context& ctx_;
  const SharedTile& tile_;
  Int offset_;
  u32 varying_ = 0;  // the bits that may be set in `offset_`
  std::map<u32, Int> bases_;
};

/// Those of the bits `own` whose elements are consecutive in memory, in that order.
inline std::vector<Bits> vector_bits(const SharedTile& tile, Bits own) {
  std::vector<Bits> lanes;
  for (u32 offset = bytes_of(tile.type); offset < tile.layout.vector_bytes; offset *= 2) {
    const std::vector<Bits> bits = each_bit(own);
    const auto next = std::ranges::find(bits, offset, [&](Bits bit) { return tile.layout.offset(bit); });
    if (next == bits.end()) break;
    lanes.push_back(*next);
  }
  return lanes;
}

inline void before_access(Context& ctx, const SharedTile& tile, bool writes) {
  if (!tile.is_pipelined) ctx.sync.before({Access{.range = tile.range, .writes = writes}});
}

/// `from` may have more bits than the tile. `part` gives their values.
inline void write_shared(Context& ctx, const SharedTile& tile, const Registers& from, Bits part = 0) {
  before_access(ctx, tile, true);
  const std::vector<Bits> lanes = vector_bits(tile, from.own() & tile.shape);
  ctx.in_first_replica(from.layout, [&] {
    SharedAddresses addresses(ctx, tile, from.layout);
    for (const Bits at : positions_of(from.own() & tile.shape & ~union_of(lanes)))
      ctx.code.store(addresses.pointer(at, 1U << lanes.size()), from.pack(ctx.code, at | part, lanes));
  });
}

/// The caller has ordered the read.
inline void read_shared(const Context& ctx, const SharedTile& tile, SharedAddresses& addresses, Registers& to,
                        Bits part = 0) {
  const std::vector<Bits> lanes = vector_bits(tile, to.own() & tile.shape);
  for (const Bits at : positions_of(to.own() & tile.shape & ~union_of(lanes)))
    to.unpack(ctx.code, at | part, lanes, ctx.code.load(addresses.pointer(at, 1U << lanes.size())));
}

inline void read_shared(Context& ctx, const SharedTile& tile, Registers& to, Bits part = 0) {
  before_access(ctx, tile, false);
  SharedAddresses addresses(ctx, tile, to.layout);
  read_shared(ctx, tile, addresses, to, part);
}

}  // namespace cube::ir::tiles::gpu
