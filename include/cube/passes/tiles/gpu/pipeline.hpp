// Software pipelining of a counted loop: each iteration begins the loads of a later one, into a ring of stages in
// shared memory or into spare registers.
#pragma once

#include <cube/passes/tiles/gpu/global_access.hpp>
#include <cube/passes/tiles/gpu/values.hpp>
#include <set>
#include <vector>

namespace cube::ir::tiles::gpu {

/// Computes the windows of some loads of a loop for any iteration.
class Lookahead {
 public:
  Lookahead(Context& ctx, const Node& loop, Transfer transfer)
      : loads(ctx.plan.loads_of(loop, transfer)), ctx_(ctx), loop_(loop) {
    std::set<NodeId> all;
    for (const Node* const load : loads) all.merge(address_slice(ctx.graph, loop, *load).value());
    slice_.assign(all.begin(), all.end());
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

  /// A load's window, and the value for what lies outside it.
  struct Source {
    Window window;
    Value fill;
  };

  /// If `is_later`, an earlier iteration has made the checks that do not depend on the counter. Unless the iteration
  /// exists, its windows lie outside their tensors.
  std::vector<Source> sources(Iteration iteration, bool is_later) const {
    Lowering& lowering = ctx_.lowering;
    lowering.map(counter_of(function_, loop_), iteration.counter);
    for (const NodeId id : slice_) {
      const Node& node = function_.node(id);
      if (is_later && is_invariant_check(node)) {
        lowering.map(node.result(), lowering.mapped(node.operands[0]));
      } else {
        lowering.copy_plain(node);
      }
    }
    std::vector<Source> list;
    for (const Node* const load : loads) {
      std::vector<Value> operands = lowering.scalar_operands(*load);
      Value& has_matrix = operands[window_operand::has_matrix];
      has_matrix = ctx_.code.integer(has_matrix).and_also(iteration.exists);
      list.push_back({{ctx_.code, WindowLayout(ctx_.graph, *load), operands}, operands[window_operand::fill]});
    }
    return list;
  }

  /// The sources of the iteration so many after the current one.
  std::vector<Source> sources_ahead(u32 iterations) const {
    const Int counter = ctx_.code.integer(ctx_.lowering.mapped(counter_of(function_, loop_)));
    std::vector<Source> list = sources(later({counter, ctx_.code.truth(true)}, iterations), true);
    ctx_.lowering.map(counter_of(function_, loop_), counter);
    return list;
  }

  const std::vector<const Node*> loads;

 private:
  Int bound(u32 operand) const { return ctx_.code.integer(ctx_.lowering.mapped(loop_.operands[operand])); }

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
  const Function& function_ = ctx_.graph.function;
  const Node& loop_;
  std::vector<NodeId> slice_;
};

class Pipeline {
 public:
  /// Writes what comes before the loop.
  Pipeline(Context& ctx, TileValues& values, const Node& loop)
      : ctx_(ctx), values_(values), copies_(ctx, loop, Transfer::ring), prefetches_(ctx, loop, Transfer::prefetch) {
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
  using Sources = std::vector<Lookahead::Source>;

  void fill_ring(const Node& loop) {
    stages_ = ctx_.plan.load(*copies_.loads[0]).stages;
    for (const Node* const load : copies_.loads) {
      const WindowLayout window(ctx_.graph, *load);
      const AtLine line(ctx_.builder, *load);
      ring_.push_back(ctx_.allocate_operand(window.tensor.type.scalar, window.shape, window.inner, loop.id, stages_));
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
      copy_async(ctx_, sources[i].window, at_stage(i, stage));
    }
  }

  void prefetch_first() {
    for (const Node* const load : prefetches_.loads) {
      const WindowLayout window(ctx_.graph, *load);
      const Layout layout = access_layout(ctx_.units, window, ctx_.plan.layout(load->result()));
      spare_.emplace_back(ctx_, window.tensor.type.scalar, Registers(window.shape, layout),
                          each_bit(vector_bits(window, layout)));
    }
    const Lookahead::Iteration first = prefetches_.first();
    ctx_.code.if_(first.exists, [&] { prefetch(prefetches_.sources(first, false)); });
  }

  void prefetch(const Sources& sources) const {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Node& load = *prefetches_.loads[i];
      const AtLine line(ctx_.builder, load);
      spare_[i].write(WindowAccess(ctx_, sources[i].window, spare_[i].layout(), load.get<TileAttributes>().cache)
                          .load(sources[i].fill));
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
