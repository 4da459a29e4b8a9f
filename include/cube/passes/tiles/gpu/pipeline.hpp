// Software pipelining of a counted loop: each iteration begins the loads of a later one, into a ring of stages in
// shared memory or into spare registers.
#pragma once

#include <cube/passes/tiles/gpu/sources.hpp>
#include <memory>
#include <set>
#include <vector>

namespace cube::ir::tiles::gpu {

using Sources = std::vector<std::unique_ptr<Source>>;

/// Computes the sources of some loads of a loop for any iteration.
class Lookahead {
 public:
  /// It must be made before the loop.
  Lookahead(Context& ctx, TileValues& values, const Node& loop, Transfer transfer)
      : loads(ctx.plan.loads_of(loop, transfer)), ctx_(ctx), values_(values), loop_(loop) {
    for (const Node* const load : loads) {
      const std::set<NodeId> slice = address_slice(ctx.graph, loop, *load).value();
      for (const NodeId id : slice) {
        if (!ctx.graph.has_tiles(function_.node(id))) scalar_slice_.insert(id);
      }
      if (const std::optional<Gather>& gather = ctx.plan.load(*load).gather) {
        const Layout layout = gather->layout(ctx.units, shape_of(*load));
        hoist_operands(*load, layout);
        for (const NodeId id : slice) hoist_operands(function_.node(id), layout);
      }
    }
  }

  struct Iteration {
    Int counter, exists;
  };

  Iteration first() const { return {bound(0), bound(0) < bound(1)}; }

  /// Past the loop's end the counter stays as it is, so that no address is computed that the loop would not compute.
  Iteration later(Iteration from, u32 iterations) const {
    const Int step = bound(2);
    Int distance = step;
    for (u32 i = 1; i < iterations; ++i) distance = distance.with(Op::saturating_add, step);
    const Int exists = from.exists.and_also(distance < (bound(1) - from.counter).to(step.scalar()));
    return {exists.select(from.counter + distance.to(from.counter.scalar()), from.counter), exists};
  }

  /// If `is_later`, an earlier iteration has made the checks that do not depend on the counter.
  Sources sources(Iteration iteration, bool is_later) const {
    Lowering& lowering = ctx_.lowering;
    lowering.map(counter_of(function_, loop_), iteration.counter);
    for (const NodeId id : scalar_slice_) {
      const Node& node = function_.node(id);
      if (is_later && is_invariant_check(node)) {
        lowering.map(node.result(), lowering.mapped(node.operands[0]));
      } else {
        lowering.copy_plain(node);
      }
    }
    Sources list;
    for (const Node* const load : loads) {
      if (load->op == Op::tile_load) {
        list.push_back(std::make_unique<WindowSource>(ctx_, *load, iteration.exists));
      } else {
        list.push_back(std::make_unique<GatherSource>(ctx_, values_, *load, iteration.exists));
      }
    }
    return list;
  }

  /// The sources of the iteration so many after the current one.
  Sources sources_ahead(u32 iterations) const {
    const Int counter = ctx_.code.integer(ctx_.lowering.mapped(counter_of(function_, loop_)));
    Sources list = sources(later({counter, ctx_.code.truth(true)}, iterations), true);
    ctx_.lowering.map(counter_of(function_, loop_), counter);
    return list;
  }

  const std::vector<const Node*> loads;

 private:
  Int bound(u32 operand) const { return ctx_.code.integer(ctx_.lowering.mapped(loop_.operands[operand])); }

  /// Brings the tiles that the node takes from outside the loop into a gather's layout, once for all iterations.
  void hoist_operands(const Node& node, const Layout& layout) const {
    for (const Value tile : ctx_.graph.operands(node)) {
      if (!is_inside(function_, function_.definition(tile), loop_))
        values_.registers(tile, layout.within(ctx_.graph.shape(tile)));
    }
  }

  /// The guard of a pointer also keeps its access from happening, so that must stay.
  bool is_invariant_check(const Node& node) const {
    const auto is_invariant = [&](Value value) {
      const Node& made = function_.definition(value);
      return &made != &loop_ && !is_inside(function_, made, loop_);
    };
    return node.op == Op::guard && function_.type(node.result()).is_value() && is_invariant(node.operands[1]) &&
           is_invariant(node.operands[2]);
  }

  Context& ctx_;
  TileValues& values_;
  const Function& function_ = ctx_.graph.function;
  const Node& loop_;
  std::set<NodeId> scalar_slice_;  // Tiles are computed when they are asked for.
};

class Pipeline {
 public:
  /// Writes what comes before the loop.
  Pipeline(Context& ctx, TileValues& values, const Node& loop)
      : ctx_(ctx),
        values_(values),
        copies_(ctx, values, loop, Transfer::ring),
        prefetches_(ctx, values, loop, Transfer::prefetch) {
    if (!copies_.loads.empty()) fill_ring(loop);
    if (!prefetches_.loads.empty()) prefetch_first();
  }

  /// Makes this iteration's tiles available.
  void begin_iteration() {
    const Code& code = ctx_.code;
    is_fetch_due_ = true;
    if (!prefetches_.loads.empty()) next_prefetches_ = prefetches_.sources_ahead(1);
    for (std::size_t i = 0; i < spare_.size(); ++i) values_.define(prefetches_.loads[i]->result(), spare_[i].read());
    if (ring_.empty()) return;
    next_copies_ = copies_.sources_ahead(stages_ - 1);
    // After the barrier, all units' copies to this stage have landed, and none still reads the one before it.
    ctx_.sync.wait_for_copies(stages_ - 2);
    ctx_.sync.barrier();
    free_stage_ = code.integer(code.load(stage_));
    const Int stage = free_stage_.equals(stages_ - 1).select(code.word(0), free_stage_ + 1);
    code.store(stage_, stage);
    for (std::size_t i = 0; i < ring_.size(); ++i) values_.define(copies_.loads[i]->result(), at_stage(i, stage));
  }

  /// Begins the loads of the later iteration, if this one has not done so yet.
  void fetch() {
    if (!std::exchange(is_fetch_due_, false)) return;
    if (!ring_.empty()) {
      copy(next_copies_, free_stage_);
      ctx_.sync.commit_copies(true);
    }
    prefetch(next_prefetches_);
  }

  /// Writes what comes after the loop. Its last iterations have copied zeros, which may still be on their way.
  void finish() const {
    if (!ring_.empty()) wait_for_groups(ctx_.code, Queue::copies, 0);
  }

 private:
  void fill_ring(const Node& loop) {
    stages_ = ctx_.plan.load(*copies_.loads[0]).stages;
    for (const Node* const load : copies_.loads) {
      const Value tile = load->result();
      const AtLine line(ctx_.builder, *load);
      ring_.push_back(ctx_.allocate_operand(ctx_.graph.scalar(tile), shape_of(*load), natural_inner(ctx_.graph, tile),
                                            loop.id, stages_));
      ring_.back().is_pipelined = true;
      ctx_.sync.order({Access{.range = ring_.back().range, .writes = true}});
    }
    Lookahead::Iteration iteration = copies_.first();
    for (u32 stage = 0; stage + 1 < stages_; ++stage, iteration = copies_.later(iteration, 1)) {
      ctx_.code.if_(iteration.exists, [&] { copy(copies_.sources(iteration, stage > 0), ctx_.code.word(stage)); });
      ctx_.sync.commit_copies(true);
    }
    stage_ = ctx_.code.variable(ctx_.code.word(stages_ - 1));
  }

  SharedTile at_stage(std::size_t load, Int stage) const {
    SharedTile tile = ring_[load];
    tile.stage_offset = stage * Context::stage_bytes(tile.type, tile.shape);
    return tile;
  }

  void copy(const Sources& sources, Int stage) const {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const AtLine line(ctx_.builder, *copies_.loads[i]);
      sources[i]->copy_async(at_stage(i, stage));
    }
  }

  RegisterVariable spare_registers(const Node& load) const {
    const auto make = [&](const Layout& layout, Bits vector) {
      return RegisterVariable(ctx_, ctx_.graph.scalar(load.result()), {shape_of(load), layout}, each_bit(vector));
    };
    if (const std::optional<Gather>& gather = ctx_.plan.load(load).gather)
      return make(gather->layout(ctx_.units, shape_of(load)), gather->vector_bits());
    const WindowLayout window(ctx_.graph, load);
    const Layout layout = access_layout(ctx_.units, window, ctx_.plan.layout(load.result()));
    return make(layout, vector_bits(window, layout));
  }

  void prefetch_first() {
    for (const Node* const load : prefetches_.loads) spare_.push_back(spare_registers(*load));
    const Lookahead::Iteration first = prefetches_.first();
    ctx_.code.if_(first.exists, [&] { prefetch(prefetches_.sources(first, false)); });
  }

  void prefetch(const Sources& sources) const {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const AtLine line(ctx_.builder, *prefetches_.loads[i]);
      spare_[i].write(sources[i]->load(spare_[i].layout()));
    }
  }

  Context& ctx_;
  TileValues& values_;
  const Lookahead copies_, prefetches_;
  u32 stages_ = 0;
  std::vector<SharedTile> ring_;
  std::vector<RegisterVariable> spare_;
  Value stage_;  // a variable with the stage that the previous iteration has read
  // These belong to the iteration that is being lowered.
  Int free_stage_;
  Sources next_copies_, next_prefetches_;
  bool is_fetch_due_ = false;
};

}  // namespace cube::ir::tiles::gpu
