// The state that all parts of the lowering for a GPU share, and the two forms that a tile takes there.
#pragma once

#include <cube/passes/tiles/gpu/sync.hpp>
#include <cube/passes/tiles/lowering.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

/// A unit's share of a tile.
struct Registers {
  Registers(Bits shape, const Layout& layout) : shape(shape), layout(layout), values(count_of(own())) {}

  /// The bits that select a register.
  Bits own() const { return shape & ~layout.spread(); }
  /// The other bits of the position are ignored, which broadcasts the tile.
  Value& operator[](Bits at) { return values[index_among(at, own())]; }
  Value operator[](Bits at) const { return values[index_among(at, own())]; }

  /// The vector of the elements that differ from the one `at` in the bits `lanes`.
  Value pack(const Code& code, Bits at, Span<Bits> lanes) const {
    std::vector<Value> elements;
    for (const Bits lane : positions_of(lanes)) elements.push_back((*this)[at | lane]);
    return code.vector_of(elements);
  }
  void unpack(const Code& code, Bits at, Span<Bits> lanes, Value vector) {
    const std::vector<Value> elements = code.lanes_of(vector);
    const std::vector<Bits> positions = positions_of(lanes);
    for (std::size_t k = 0; k < elements.size(); ++k) (*this)[at | positions[k]] = elements[k];
  }

  Registers transposed() const {
    Registers other(tiles::transposed(shape), layout.transposed());
    for (const Bits at : positions_of(own())) other[tiles::transposed(at)] = (*this)[at];
    return other;
  }

  Bits shape;
  Layout layout;
  std::vector<Value> values;
};

/// The lowest of the bits `own`, as many as select the elements that fill a word.
inline Bits packed_bits(Scalar type, Bits own) {
  return type == Scalar::boolean ? 0 : lowest_bits(own, log2(std::max(bank_bytes / bytes_of(type), 1U)));
}

/// A tile in the arena.
struct SharedTile {
  Scalar type;
  Bits shape, inner;
  SharedLayout layout;
  ByteRange range;
  Int stage_offset;           ///< in bytes, from the start of the range
  bool is_pipelined = false;  ///< Its pipeline orders the accesses to it.

  SharedTile transposed() const {
    return {type,        tiles::transposed(shape), tiles::transposed(inner), layout.transposed(), range, stage_offset,
            is_pipelined};
  }
};

struct Context {
  Context(Lowering& lowering, const Plan& plan) : lowering(lowering), plan(plan) {}

  Scalar scalar_of(const Registers& registers) const { return builder.type(registers.values[0]).scalar; }

  /// Computes a word that depends only on the unit, before the innermost loop that is being written if there is one. A
  /// move hides it from NVRTC, which would otherwise save its register by computing it again in each iteration.
  Int invariant(FunctionRef<Int()> compute) const {
    Function& function = builder.function();
    RegionId region = builder.region;
    while (region != Function::body && !is_loop(function.owner(region).op)) region = function.owner(region).parent;
    if (region == Function::body) return compute();
    // The loop is still the last node of its region, so it is taken off for the new nodes.
    const Node& loop = function.owner(region);
    IdList<NodeId>& nodes = function.region(loop.parent).nodes;
    nodes.truncate(nodes.size() - 1);
    Int word;
    builder.inside(loop.parent, [&] {
      word = compute();
      if (!function.capabilities().has_ptx || function.is_constant(word)) return;
      const AssemblyAttributes move{
          .text = builder.intern("mov.b32 %0, %1;"), .is_pure = true, .never_reads = true, .never_writes = true};
      word = code.integer(builder.value(Op::assembly, builder.type(word), {word}, move));
    });
    nodes.push_back(loop.id);
    return word;
  }

  /// The row or the column of the unit's first element.
  Int first_along(Bits axis, Layout layout) const {
    for (Bits& step : layout.steps) step = coordinate(step, axis);
    return code.linear_map(unit, layout.steps);
  }

  /// Whether the unit's elements have this bit of the layout set in their positions.
  Int has_bit(const Layout& layout, Bits bit) const { return (unit & layout.unit_bits(bit)).differs_from(0); }

  /// Runs `body` in one of each set of replicas.
  void in_first_replica(const Layout& layout, FunctionRef<void()> body) const {
    const u32 replicas = (units.count() - 1) & ~layout.unit_bits(layout.spread());
    code.if_(replicas == 0 ? code.truth(true) : (unit & replicas).equals(0), body);
  }

  /// All units of a plane reach all tile code.
  Value plane_mask() const {
    return builder.constant(builder.function().mask_type(), first_units(1U << units.lane_bits));
  }
  Value shuffle(Shuffle kind, Value x, u32 lane) const {
    return builder.value(Op::shuffle, {plane_mask(), x, code.word(lane)}, ShuffleAttributes{.kind = kind});
  }

  /// The tile is in use until the statement `last` has been lowered.
  SharedTile allocate_operand(Scalar type, Bits shape, Bits inner, NodeId last, u32 stages = 1) {
    const ByteRange range = arena.allocate(stage_bytes(type, shape) * stages, alignment_of(type, shape), last);
    const detail::BlockDotShape blocks = graph.function.capabilities().block_dot;
    const SharedLayout layout = blocks && type == Scalar::f16
                                    ? panel_layout(shape, inner, bytes_of(type), blocks.panel_bytes())
                                    : operand_layout(shape, inner, bytes_of(type));
    return {type, shape, inner, layout, range, code.word(0)};
  }
  static u64 stage_bytes(Scalar type, Bits shape) { return count_of(shape) * bytes_of(type); }
  static u32 alignment_of(Scalar type, Bits shape) {
    return static_cast<u32>(std::min<u64>(stage_bytes(type, shape), tile_alignment));
  }

  Lowering& lowering;
  const Plan& plan;
  const TileGraph& graph = lowering.graph;
  const Code& code = lowering.code;
  Builder& builder = lowering.builder;
  const Units units = plan.units;
  const Int unit = code.unit_position();
  /// The same in all but the lane's bits. The shuffle lets ptxas keep what is computed from it in uniform registers.
  Int first_unit_of_plane;
  Arena arena{code};
  Multiplies multiplies{code};
  Synchronizer sync{code, plan, multiplies};
  const Node* statement = nullptr;  ///< the one that is being lowered
};

}  // namespace cube::ir::tiles::gpu
