// Lowers tiles for a GPU, and for `check`: each unit keeps its share of a tile in registers.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/finish/shared_layout.hpp>
#include <cube/passes/tiles/checks.hpp>
#include <cube/passes/tiles/gpu/channels.hpp>
#include <cube/passes/tiles/gpu/dot.hpp>
#include <cube/passes/tiles/gpu/pipeline.hpp>
#include <cube/passes/tiles/gpu/reduce.hpp>
#include <map>
#include <vector>

namespace cube::ir::tiles::gpu {

class GpuLowering final : public Lowering {
 public:
  GpuLowering(const TileGraph& graph, const Plan& plan, Dim3 units) : Lowering(graph, units), plan_(plan) {}

  /// Where the kernel's need for shared memory is largest.
  SourceLocation peak_location() const { return ctx_.arena.peak_location; }

 private:
  void rewrite_region(RegionId region) override {
    if (region != Function::body) return Lowering::rewrite_region(region);
    const auto consume = [&] {
      if (plan_.has_groups) ctx_.first_unit_of_plane = code.integer(ctx_.shuffle(Shuffle::index, ctx_.unit, 0));
      Lowering::rewrite_region(region);
    };
    if (!plan_.has_producer) return consume();
    channels_ = make_channels(ctx_);
    result.signature.has_safe_waits = true;
    const auto produce = [&] {
      move_registers(ctx_, false);
      is_in_producer_ = true;
      code.if_(ctx_.unit.equals(plan_.units.count()), [&] { Lowering::rewrite_region(region); });
    };
    code.if_else(
        ctx_.unit < plan_.units.count(), [&] { move_registers(ctx_, true), consume(); }, produce);
    builder.add(Op::exit, {});
  }

  // Statements.

  void lower_statement(const Node& node) override {
    if (is_in_producer_) return lower_in_producer(node);
    ctx_.statement = &node;
    for (const Channel& channel : channels_) {
      if (channel.lifetime.first == node.id) channel.acquire(values_);
    }
    const bool is_structure = !is_tile_op(node.op) && !node.regions.empty() && graph.has_tiles(node);
    if (is_structure || is_terminator(node) || graph.may_leave(node)) finish_work_in_flight(node);
    if (is_structure) {
      lower_structure(node);
    } else {
      const std::vector<Access> accesses = accesses_of(graph, node);
      ctx_.sync.order(accesses);
      Lowering::lower_statement(node);
      ctx_.sync.add(accesses);
    }
    for (const Channel& channel : channels_) {
      if (channel.lifetime.last == node.id && !keeps_multiplying(node.parent))
        ctx_.multiplies.then([&channel] { channel.release(); });
    }
    ctx_.arena.free_after(node);
  }

  /// All that the loads do not need is dead code there.
  void lower_in_producer(const Node& node) {
    if (!is_tile_op(node.op) && node.op != Op::report) Lowering::lower_statement(node);
    for (const Channel& channel : channels_) {
      if (channel.loads.back() == &node) channel.produce();
    }
  }

  void fetch_ahead() {
    if (pipeline_ != nullptr) pipeline_->fetch();
  }

  /// Nothing is left to do later on just one side of a branch.
  void finish_work_in_flight(const Node& node) {
    fetch_ahead();
    ctx_.multiplies.finish_all();
    if (graph.may_leave(node)) ctx_.sync.finish_copies();
    if (node.op == Op::continue_ && keeps_multiplying(node.parent))
      finish_previous_iteration(source.owner(node.parent));
  }

  void lower_structure(const Node& node) {
    std::optional<Pipeline> pipeline;
    if (is_loop(node.op)) share_invariant_operands(node);
    if (node.op == Op::for_) pipeline.emplace(ctx_, values_, node);
    ctx_.sync.publish_arena();
    Pipeline* const outer = std::exchange(pipeline_, pipeline ? &*pipeline : nullptr);
    Lowering::lower_statement(node);
    pipeline_ = outer;
    if (pipeline) pipeline->finish();
  }

  void lower_region(RegionId region) override {
    if (is_in_producer_) return rewrite_region(region);
    const Node& owner = source.owner(region);
    if (is_loop(owner.op)) ctx_.sync.begin_loop(accesses_of(graph, owner));
    ctx_.sync.in_region(owner, region, [&] {
      values_.in_scope([&] {
        if (owner.op == Op::for_) pipeline_->begin_iteration();
        rewrite_region(region);
      });
    });
  }

  /// An operand that does not change goes to shared memory once, before the loop.
  void share_invariant_operands(const Node& loop) {
    for (const Node* const dot : graph.tile_ops) {
      if (dot->op != Op::tile_dot || !is_inside(source, *dot, loop)) continue;
      for (const Role role : {Role::a, Role::b}) {
        const Value operand = dot->operands[static_cast<u32>(role)];
        const Node& made = source.definition(graph.view(operand).source);
        if (&made != &loop && !is_inside(source, made, loop) && !(role == Role::a && plan_.has_a_in_registers(*dot)))
          values_.shared(operand, plan_.operand_inner(*dot, role));
      }
    }
  }

  // Ops.

  void lower(const Node& node) override {
    switch (node.op) {
      case Op::tile_load: return lower_load(node);
      case Op::tile_store: return lower_store(node);
      case Op::tile_dot: return lower_dot(node);
      case Op::tile_map: return lower_map(node);
      case Op::tile_scalar: return map(node.result(), values_.registers(node.operands[0])[0]);
      case Op::tile_reduce:
      case Op::tile_scan: {
        const Combiner combiner(ctx_, node);
        const Registers tile = values_.registers(graph.combined_tile(node));
        return values_.define(node.result(), node.op == Op::tile_scan ? combiner.scan(tile) : combiner.reduce(tile));
      }
      default: return;  // Indices and transpositions are computed where they are used.
    }
  }

  void lower_load(const Node& node) {
    const Transfer transfer = plan_.load(node).transfer;
    if (transfer != Transfer::registers && transfer != Transfer::copy) return;
    const Window window = window_of(ctx_, node);
    const WindowLayout& known = window.layout;
    if (transfer == Transfer::copy) {
      const SharedTile tile = ctx_.allocate_operand(known.tensor.type.scalar, known.shape, known.inner,
                                                    graph.lifetime(node.result(), node.parent).last);
      before_access(ctx_, tile, true);
      copy_async(ctx_, window, tile);
      ctx_.sync.commit_copies(false);
      return values_.define(node.result(), tile);
    }
    const Layout layout =
        values_.empty(known.shape, access_layout(plan_.units, known, plan_.layout(node.result()))).layout;
    const WindowAccess access(ctx_, window, layout, node.get<TileAttributes>().cache);
    values_.define(node.result(), access.load(mapped(node.operands[window_operand::fill])));
  }

  void lower_store(const Node& node) {
    const Value tile = node.operands[window_operand::tile];
    const Window window = window_of(ctx_, node);
    const Registers stored = values_.registers(tile, access_layout(plan_.units, window.layout, plan_.layout(tile)));
    WindowAccess(ctx_, window, stored.layout, node.get<TileAttributes>().cache).store(stored);
  }

  void lower_map(const Node& node) {
    if (node.results.size() == 1) {
      if (!graph.is_generated(node.result()) && !plan_.is_load(node))
        values_.define(node.result(), values_.map(node, plan_.layout(node.result())));
    } else {
      const std::vector<Value> operands = graph.operands(node);
      const auto whole = std::ranges::find_if(
          operands, [&](Value tile) { return graph.shape(tile) == shape_of(node) && !graph.is_generated(tile); });
      values_.map(node, whole != operands.end() ? plan_.layout(*whole)
                                                : blocked_layout(plan_.units, shape_of(node), column_bits, 0));
    }
  }

  void lower_dot(const Node& node) {
    const DotPlan& plan = plan_.dot(node);
    const Value initial = node.operands[2];
    const auto overlapped = [&] { fetch_ahead(); };
    const DotWriter writer(ctx_, values_, node, overlapped);
    if (plan.engine != Engine::wgmma)
      return values_.define(node.result(), writer.add_to(values_.registers(initial, plan.layout)));
    if (keeps_multiplying(node.parent)) {
      groups_in_iteration_ += writer.begin_with_groups(accumulators_.at(plan_.accumulated_variable(node).id), false);
      return;
    }
    const GroupAccumulators accumulators(ctx_, node);
    if (!graph.is_zero(initial)) accumulators.write(values_.registers(initial, plan.layout));
    ctx_.multiplies.add(node.result(), writer.begin_with_groups(accumulators, graph.is_zero(initial)));
    ctx_.multiplies.then([this, accumulators, &node] { values_.define(node.result(), accumulators.read()); });
  }

  // A loop that only multiplies leaves each iteration's wgmmas in flight during the next, so that the tensor cores
  // never wait for it. Its accumulators stay in their arrays, and it releases each stage one iteration late.

  bool keeps_multiplying(RegionId body) const { return plan_.keeps_multiplying(body); }

  void finish_previous_iteration(const Node& loop) {
    wait_for_groups(code, Queue::multiplies, groups_in_iteration_);
    release_stages(loop, code.integer(mapped(counter_of(source, loop))).with(Op::not_equal, mapped(loop.operands[0])),
                   1);
  }

  void finish_last_iteration(const Node& loop) {
    groups_in_iteration_ = 0;
    wait_for_groups(code, Queue::multiplies, 0);
    release_stages(loop, code.integer(mapped(loop.operands[0])) < code.integer(mapped(loop.operands[1])), 0);
  }

  void release_stages(const Node& loop, Int condition, u32 age) {
    code.if_(condition, [&] {
      for (const Channel& channel : channels_) {
        if (channel.region == loop.regions[0]) channel.release(age);
      }
    });
  }

  // Variables.

  void declare(Value variable) override {
    if (is_in_producer_) return;
    if (const Node* const dot = plan_.dot_that_accumulates(variable)) {
      accumulators_.try_emplace(variable.id, ctx_, *dot);
      return;
    }
    const Scalar type = graph.scalar(variable);
    const Registers like = values_.empty(graph.shape(variable), plan_.layout(variable));
    variables_.try_emplace(variable.id, ctx_, type, like, each_bit(packed_bits(type, like.own())));
  }

  void assign(Span<Assignment> assignments) override {
    if (is_in_producer_) return;
    for (const auto& [variable, tile] : assignments) {
      if (const auto found = variables_.find(variable.id); found != variables_.end()) {
        found->second.write(values_.registers(tile, found->second.layout()));
      } else if (ctx_.statement->op != Op::continue_) {
        const GroupAccumulators& accumulators = accumulators_.at(variable.id);
        accumulators.write(values_.registers(tile, accumulators.layout()));
      }
    }
  }

  void read(Value variable, Value tile) override {
    if (is_in_producer_) return;
    if (const auto found = variables_.find(variable.id); found != variables_.end())
      return values_.define(tile, found->second.read());
    if (tile != variable) return;
    if (groups_in_iteration_ != 0) finish_last_iteration(source.definition(variable));
    values_.define(tile, accumulators_.at(variable.id).read());
  }

  const Plan& plan_;
  Context ctx_{*this, plan_};
  TileValues values_{ctx_};
  std::vector<Channel> channels_;
  bool is_in_producer_ = false;
  Pipeline* pipeline_ = nullptr;  // of the loop whose body the statement is in
  u32 groups_in_iteration_ = 0;
  // By the id of the variable.
  std::map<u32, RegisterVariable> variables_;
  std::map<u32, GroupAccumulators> accumulators_;
};

/// The registers of a unit, if shared memory has room for `resident` cubes on a multiprocessor.
inline u32 register_budget(const Plan& plan, u64 resident) {
  constexpr u32 paired = 96, all = 255, unlimited = ~u32{0};
  if (plan.has_producer) return plan.can_pair_cubes() && resident >= 2 ? paired : unlimited;
  // ptxas does not know what shared memory allows. To fit more cubes, it would compute addresses again in each
  // iteration.
  return resident * plan.units.count() * all <= multiprocessor_registers ? all : unlimited;
}

/// Loops that do not name their stages get as many as fit in shared memory.
inline Function lower(const TileGraph& graph) {
  constexpr u64 reserved_bytes = 1024;  // of shared memory, which the driver takes for each cube
  const Signature& signature = graph.function.signature;
  const bool is_free = !has_unit_level_code(graph);
  const bool chooses_units = is_free && detail::volume(signature.geometry.units) == 1;
  const Units units(chooses_units ? choose_units(graph) : launched_units(graph), signature.target.plane_dim());
  for (u32 max_stages = 4;; --max_stages) {
    const Plan plan(graph, units, max_stages, is_free);
    const Dim3 all_units = is_free ? Dim3(units.count() + plan.producer_units()) : signature.geometry.units;
    GpuLowering lowering(graph, plan, all_units);
    Function function = remove_dead_code(lowering.run());
    lay_out_shared_memory(function);
    const u64 bytes = shared_bytes(function), limit = signature.target.max_shared_bytes();
    const u64 resident = (limit + reserved_bytes) / (bytes + reserved_bytes);
    if (plan.can_pair_cubes() && resident < 2 && max_stages > 3) continue;
    function.signature.max_registers = std::min(signature.max_registers, register_budget(plan, resident));
    if (bytes <= limit || lowering.peak_location().line == 0) return function;
    if (max_stages > 1) continue;
    detail::fail<LaunchError>({detail::message_prefix(signature.name, lowering.peak_location()),
                               "with this tile, the kernel takes ", bytes, " bytes of shared memory, and a cube of ",
                               detail::target_name(signature.target), " has ", limit,
                               ". Use smaller tiles, or give the loop fewer stages"});
  }
}

}  // namespace cube::ir::tiles::gpu
