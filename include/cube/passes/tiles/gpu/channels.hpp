// Warp specialization: one extra unit runs the kernel's control flow on its own, and does nothing but load tiles with
// TMA. It hands them to the other units through rings of stages, each with a `full` and a `free` mbarrier.
//
// The producer runs ahead as far as the rings allow, also across the iterations of outer loops. So the loads for the
// next tile of a persistent kernel overlap the epilogue of the last.
#pragma once

#include <cube/passes/tiles/gpu/global_access.hpp>
#include <cube/passes/tiles/gpu/values.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The ring for the loads of one region that are first read by the same statement, and last read by the same one.
class Channel {
 public:
  Channel(Context& ctx, const Node& load)
      : region(load.parent),
        lifetime(ctx.graph.lifetime(load.result(), load.parent)),
        stages(ctx.plan.load(load).stages),
        ctx_(ctx),
        barriers_(ctx.builder.value(Op::shared_array, Type::of(Scalar::u64).pointer_in(Space::shared), {},
                                    ArrayAttributes{.length = u64{2} * stages})),
        stage_(ctx.code.variable(ctx.code.word(0))),
        phase_(ctx.code.variable(ctx.code.word(0))) {}

  /// The ring lasts for the whole kernel.
  void add(const Node& load) {
    const WindowLayout window(ctx_.graph, load);
    const AtLine line(ctx_.builder, load);
    loads.push_back(&load);
    tiles_.push_back(ctx_.allocate_operand(window.tensor.type.scalar, window.shape, window.inner, no_id, stages));
    tiles_.back().is_pipelined = true;
  }

  void initialize() const {
    for (u32 stage = 0; stage < stages; ++stage) {
      ctx_.builder.add(Op::barrier_init, {full(ctx_.code.word(stage))}, BarrierAttributes{.arrivals = 1});
      ctx_.builder.add(Op::barrier_init, {free(ctx_.code.word(stage))},
                       BarrierAttributes{.arrivals = ctx_.units.planes()});
    }
  }

  /// In the producer, at the last of the loads.
  void produce() const {
    const Int stage = current(stage_);
    ctx_.builder.add(Op::barrier_wait, {free(stage), current(phase_) ^ 1});  // The first round does not wait.
    for (std::size_t i = 0; i < loads.size(); ++i) load_with_tma(*loads[i], at_stage(i, stage), full(stage));
    ctx_.builder.add(Op::barrier_arrive, {full(stage)});
    advance();
  }

  /// In the consumers, before the first statement that reads the tiles.
  void acquire(TileValues& values) const {
    const Int stage = current(stage_);
    ctx_.builder.add(Op::barrier_wait, {full(stage), current(phase_)});
    for (std::size_t i = 0; i < loads.size(); ++i) values.define(loads[i]->result(), at_stage(i, stage));
    advance();
  }

  /// Frees the stage that was acquired last, or one so many before that.
  void release(u32 age = 0) const {
    const Code& code = ctx_.code;
    // wgmma reads through the same proxy as TMA writes, and has finished in the whole plane. Other reads have not.
    if (!std::ranges::all_of(loads, [&](const Node* load) { return is_read_only_by_groups(*load); })) {
      ctx_.builder.add(Op::proxy_fence, {});
      ctx_.builder.add(Op::sync_plane, {ctx_.plane_mask()});
    }
    const Int next = current(stage_);
    const Int stage = (next < age + 1).select(next + stages, next) - (age + 1);
    code.if_((ctx_.unit & (mma_lanes - 1)).equals(0), [&] { ctx_.builder.add(Op::barrier_arrive, {free(stage)}); });
  }

  const RegionId region;
  const TileGraph::Lifetime lifetime;
  const u32 stages;
  std::vector<const Node*> loads;

 private:
  Int current(Value variable) const { return ctx_.code.integer(ctx_.code.load(variable)); }
  Value full(Int stage) const { return ctx_.code.offset(barriers_, stage); }
  Value free(Int stage) const { return ctx_.code.offset(full(stage), ctx_.code.word(stages)); }

  void advance() const {
    const Int stage = current(stage_), phase = current(phase_), wraps = stage.equals(stages - 1);
    ctx_.code.store(stage_, wraps.select(ctx_.code.word(0), stage + 1));
    ctx_.code.store(phase_, wraps.select(phase ^ 1, phase));
  }

  SharedTile at_stage(std::size_t load, Int stage) const {
    SharedTile tile = tiles_[load];
    if (stages > 1) tile.stage_offset = stage * Context::stage_bytes(tile.type, tile.shape);
    return tile;
  }

  bool is_read_only_by_groups(const Node& load) const {
    return std::ranges::all_of(ctx_.graph.readers(load.result()), [&](const Node* reader) {
      if (!ctx_.graph.multiplies(*reader, load.result()) || ctx_.plan.dot(*reader).engine != Engine::wgmma)
        return false;
      return std::ranges::all_of(std::array{Role::a, Role::b}, [&](Role role) {
        const Value operand = reader->operands[static_cast<u32>(role)];
        return ctx_.plan.operand_inner(*reader, role) == natural_inner(ctx_.graph, operand);
      });
    });
  }

  /// One instruction moves up to 256 rows of a panel.
  void load_with_tma(const Node& load, const SharedTile& tile, Value barrier) const {
    const AtLine line(ctx_.builder, load);
    const Window window = window_of(ctx_, load);
    const u32 swizzle = swizzle_of(tile.shape, tile.inner, bytes_of(tile.type));
    const u32 rows = std::min(extent(tile.shape, ~tile.inner), 256U);
    const Bits box = along(~tile.inner, rows - 1) | along(tile.inner, swizzle / bytes_of(tile.type) - 1);
    const u32 source =
        tensor_map({window.layout.parameter, rows, swizzle, load.location, false, window.layout.tensor.layout.order});
    SharedAddresses addresses(ctx_, tile, {});
    for (const Bits at : positions_of(tile.shape & ~box)) {
      std::vector<Value> operands{addresses.pointer(at, window.layout.chunk), window.buffer(), barrier};
      detail::append_range(operands, window.map_coordinates(at));
      ctx_.builder.add(Op::tensor_load, operands, TileCopyAttributes{.source = source});
    }
  }

  u32 tensor_map(const TileSource& wanted) const {
    std::vector<TileSource>& sources = ctx_.builder.function().signature.tile_sources;
    const auto found = std::ranges::find_if(sources, [&](const TileSource& known) {
      return known.parameter == wanted.parameter && known.rows == wanted.rows && known.swizzle == wanted.swizzle;
    });
    const auto index = static_cast<u32>(found - sources.begin());
    if (found == sources.end()) sources.push_back(wanted);
    return index;
  }

  Context& ctx_;
  Value barriers_;
  Value stage_, phase_;  // variables for the next stage to fill or to read, of which each unit has its own
  std::vector<SharedTile> tiles_;
};

/// Sets up all channels of a kernel. Every unit must run this.
inline std::vector<Channel> make_channels(Context& ctx) {
  std::vector<Channel> channels;
  for (const Node* const node : ctx.graph.tile_ops) {
    if (node->op != Op::tile_load || ctx.plan.load(*node).transfer != Transfer::producer) continue;
    const auto found = std::ranges::find_if(channels, [&](const Channel& channel) {
      return channel.region == node->parent && channel.lifetime == ctx.graph.lifetime(node->result(), node->parent);
    });
    (found != channels.end() ? *found : channels.emplace_back(ctx, *node)).add(*node);
  }
  ctx.code.if_(ctx.unit.equals(0), [&] {
    for (const Channel& channel : channels) channel.initialize();
    ctx.builder.add(Op::proxy_fence, {});
  });
  ctx.builder.add(Op::sync_cube, {});
  return channels;
}

/// Every unit must run this, on its own side of the branch between the producer and the consumers.
inline void move_registers(const Context& ctx, bool is_consumer) {
  constexpr u32 producer_registers = 40, granule = 8;
  const u32 consumers = ctx.units.count(), all = consumers + ctx.plan.producer_units();
  const bool has_authors_limit = ctx.graph.function.signature.max_registers != ~u32{0};
  if (ctx.plan.producer_units() != group_units || has_authors_limit) return;
  const u64 pool = multiprocessor_registers / all / granule * granule * all;
  const u64 count =
      is_consumer ? (pool - producer_registers * group_units) / consumers / granule * granule : producer_registers;
  ctx.builder.add(Op::set_registers, {}, RegistersAttributes{.count = static_cast<u16>(count), .grows = is_consumer});
}

}  // namespace cube::ir::tiles::gpu
