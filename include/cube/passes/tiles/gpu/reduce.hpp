// Reductions and scans. Both take one bit of the axis at a time, wherever the layout has put it: in a unit's registers,
// in its lane or in its plane.
#pragma once

#include <cube/passes/tiles/gpu/convert.hpp>
#include <optional>

namespace cube::ir::tiles::gpu {

class Combiner {
 public:
  /// For a tile_reduce or a tile_scan.
  Combiner(Context& ctx, const Node& node)
      : ctx_(ctx), node_(node), axis_(axis_bits(node.get<TileAttributes>().axis)) {}

  /// All replicas get the same bits, since they combine the same values in the same order.
  Registers reduce(Registers tile) const {
    tile = combine_registers(tile, tile.own() & axis_);
    for (const Bits bit : each_bit(tile.layout.spread(ctx_.units.lane_bits) & axis_)) tile = combine_lanes(tile, bit);
    return combine_registers(gather(tile, tile.shape & axis_), tile.shape & axis_);
  }

  /// Sklansky's scan: at each bit, the upper half of a block adds the total of the lower half.
  Registers scan(Registers tile) const {
    const bool can_speculate = ctx_.graph.can_speculate(node_);
    Registers totals = tile;
    for (const Bits bit : each_bit(tile.shape & axis_)) {
      const Registers halves = gather(totals, bit);
      const bool is_in_registers = (tile.own() & bit) != 0;
      const Int is_upper = is_in_registers ? ctx_.code.truth(true) : ctx_.has_bit(tile.layout, bit);
      for (const Bits at : positions_of(tile.own())) {
        if (is_in_registers && (at & bit) == 0) continue;
        const Value own = tile[at];
        const auto combined = [&] { return ctx_.lowering.combine(node_, halves[at & ~bit], own); };
        // In the lower half the operands overlap, so a function that may fail must not see them.
        tile[at] = can_speculate ? is_upper.select(combined(), own)
                                 : ctx_.code.either(is_upper, ctx_.builder.type(own), combined, [&] { return own; });
      }
      totals = combine_registers(halves, bit);
    }
    return tile;
  }

 private:
  /// Moves bits from the units' indices to their registers.
  Registers gather(const Registers& tile, Bits bits) const { return convert(ctx_, tile, tile.layout.within(~bits)); }

  Registers combine_registers(Registers tile, Bits bits) const {
    for (const Bits bit : each_bit(bits)) {
      Registers half(tile.shape & ~bit, tile.layout);
      for (const Bits at : positions_of(half.own())) half[at] = ctx_.lowering.combine(node_, tile[at], tile[at | bit]);
      tile = half;
    }
    return tile;
  }

  Registers combine_lanes(const Registers& tile, Bits bit) const {
    const std::optional<Op> op = commutative_op();
    if (!op) return combine_registers(gather(tile, bit), bit);
    // A sum that was fused with a product would round that on one side only.
    const Attributes rounding = op == Op::add ? RoundingAttributes{.is_unfused = true} : Attributes();
    Registers half(tile.shape & ~bit, tile.layout.within(~bit));
    for (const Bits at : positions_of(half.own())) {
      const Value other = ctx_.shuffle(Shuffle::bit_xor, tile[at], tile.layout.unit_bits(bit));
      half[at] = ctx_.builder.value(*op, {tile[at], other}, rounding);
    }
    return half;
  }

  /// If the function is one op that gives the same in either order, the two lanes need not sort their operands.
  std::optional<Op> commutative_op() const {
    const Function& function = ctx_.graph.function;
    const Span<NodeId> body = function.region(node_.regions[0]).nodes;
    if (body.size() != 4 || function.node(body[1]).op != Op::tile_element) return {};
    const Node& only = function.node(body[2]);
    return is_commutative(only) ? std::optional(only.op) : std::nullopt;
  }

  Context& ctx_;
  const Node& node_;
  Bits axis_;
};

}  // namespace cube::ir::tiles::gpu
