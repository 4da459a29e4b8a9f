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
  SharedAddresses(const Context& ctx, const SharedTile& tile, const Layout& layout)
      : ctx_(ctx),
        tile_(tile),
        images_(images_of(layout.steps)),
        varying_(union_of(images_)),
        moved_(ctx.code.word(0)) {}

  /// Adds `steps[i]` to all positions if `index` has its bit `i` set.
  void move_by(Int index, Span<Bits> steps) {
    moved_ = moved_ ^ ctx_.code.linear_map(index, images_of(steps));
    varying_ |= union_of(images_of(steps));
  }

  /// Points to `width` elements.
  Value pointer(Bits at, u32 width) {
    const Code& code = ctx_.code;
    const u32 constant = tile_.layout.offset(at);
    const auto [base, is_new] = bases_.try_emplace(constant & varying_);
    if (is_new) {
      const Int own = ctx_.invariant([&] { return code.linear_map(ctx_.unit, images_) ^ (constant & varying_); });
      base->second = (own ^ moved_) + tile_.stage_offset;
    }
    return ctx_.arena.pointer(base->second, tile_.range.begin + (constant & ~varying_), Type::of(tile_.type, width));
  }

 private:
  std::vector<u32> images_of(Span<Bits> steps) const {
    std::vector<u32> images;
    for (const Bits step : steps) images.push_back(tile_.layout.offset(step));
    return images;
  }

  const Context& ctx_;
  const SharedTile& tile_;
  std::vector<u32> images_;  // for each bit of the unit's index, the bits of the offset that it flips
  u32 varying_;              // the bits of the offset that are not constant
  Int moved_;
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
