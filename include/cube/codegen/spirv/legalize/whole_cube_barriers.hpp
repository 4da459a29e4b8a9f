// Makes every unit of a cube come to every barrier, as Vulkan demands. In cube, a unit that has exited need not.
//
// A unit that exits, jumps or takes another arm only becomes *inactive*. It goes on through the skeleton of the kernel
// with the others, and skips the code in between. Where it cannot compute the skeleton's way, the active units vote.
#pragma once

#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <cube/ir/analysis/barrier_skeleton.hpp>
#include <cube/ir/analysis/cube_uniformity.hpp>
#include <cube/passes/open_loops.hpp>
#include <utility>
#include <vector>

namespace cube::codegen::spirv {

class UniformBarrierLowering final : public Legalizer {
 public:
  explicit UniformBarrierLowering(const ir::Function& function) : Legalizer(function), skeleton_(function) {
    store(is_active_, bool_constant(true));
  }

 private:
  /// The slots of the innermost loop of the skeleton.
  struct Loop {
    const ir::Node* node = nullptr;
    std::vector<ir::Value> carried = {};
    ir::Value has_broken = {}, has_continued = {};
  };

  void rewrite_region(ir::RegionId region) override {
    if (region != ir::Function::body) return Rewriter::rewrite_region(region);
    rewrite_skeleton(region, {});
    builder.add(Op::exit, {});
  }

  // The skeleton, which all units run.

  /// If the region yields, it stores to `results`.
  void rewrite_skeleton(ir::RegionId region, Span<ir::Value> results) {
    const Span<ir::NodeId> nodes = source.region(region).nodes;
    std::size_t first = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const ir::Node& node = source.node(nodes[i]);
      if (skeleton_.of(node).has_barrier) {
        rewrite_run(nodes.subspan(first, i - first), results);
        builder.location = node.location;
        is_loop(node.op) ? rewrite_loop(node) : node.op == Op::if_ ? rewrite_branch(node) : rewrite_barrier(node);
        first = i + 1;
      }
    }
    rewrite_run(nodes.subspan(first), results);
  }

  void rewrite_barrier(const ir::Node& node) {
    if (node.op == Op::sync_cube) return keep(node);
    copy(node, {binary(Op::bit_and, load(is_active_), mapped(node.operands[0]))});
  }

  ir::Value is_any_active() { return builder.value(Op::sync_cube_any, {load(is_active_)}); }

  void rewrite_branch(const ir::Node& node) {
    const std::vector<ir::Value> results = make_slots(node.results);
    const ir::Value was_active = load(is_active_), goes_on = make_slot(ir::boolean);
    const bool needs_vote = !skeleton_.is_invariant(node.operands[0]), was_any_active = is_any_known_active_;
    // An arm without a barrier comes first, so that the other's barriers publish what its units wrote before they left.
    const std::size_t first = skeleton_.of(node.regions[1]).has_barrier ? 0 : 1;
    for (const ir::RegionId arm : {node.regions[first], node.regions[1 - first]}) {
      const ir::Value takes = takes_arm(node, arm);
      const bool votes = needs_vote && skeleton_.of(arm).has_barrier;
      store(is_active_, binary(Op::bit_and, was_active, takes));
      is_any_known_active_ = votes || was_any_active;
      add_if(votes ? is_any_active() : takes, [&] { rewrite_skeleton(arm, results); });
      store(goes_on, binary(Op::bit_or, load(goes_on), load(is_active_)));
    }
    store(is_active_, load(goes_on));
    is_any_known_active_ = was_any_active && !skeleton_.of(node).leaves();
    map_loaded(node.results, results);
  }

  void rewrite_loop(const ir::Node& node) {
    Loop outer =
        std::exchange(loop_, {&node, make_slots(node.results), make_slot(ir::boolean), make_slot(ir::boolean)});
    for (u32 i = 0; i < node.results.size(); ++i)
      store(loop_.carried[i], mapped(node.operands[bound_count(node.op) + i]));
    const bool was_any_active = is_any_known_active_;
    if (node.op == Op::for_) {
      // If all units have left, the bounds may mean nothing.
      add_if(was_any_active ? bool_constant(true) : is_any_active(), [&] { add_iterations(node); });
    } else {
      add_iterations(node);
      store(is_active_, load(loop_.has_broken));
    }
    is_any_known_active_ = was_any_active && !skeleton_.of(node).exits;
    map_loaded(node.results, loop_.carried);
    loop_ = std::move(outer);
  }

  void add_iterations(const ir::Node& node) {
    std::vector<ir::Value> bounds = mapped_operands(node);
    bounds.resize(bound_count(node.op));
    ir::Node& loop = builder.add(node.op, bounds, node.attributes);
    builder.inside(builder.add_region(loop), [&] {
      if (node.op == Op::for_) {
        map(counter_of(source, node), counter_of(result, loop));
      } else {
        add_if(logical_not(is_any_active()), [&] { builder.add(Op::break_, {}); });
      }
      is_any_known_active_ = true;
      map_loaded(carried_arguments(source, node), loop_.carried);
      store(loop_.has_continued, bool_constant(false));
      rewrite_skeleton(node.regions[0], {});
      store(is_active_, load(loop_.has_continued));
      builder.add(Op::continue_, {});
    });
  }

  void map_loaded(ir::Values values, Span<ir::Value> slots) {
    for (u32 i = 0; i < values.size(); ++i) map(values[i], load(slots[i]));
  }

  // The runs of code in between, which only the active units execute.

  /// Values leave the run through slots. Pointers cannot, so they are computed again behind it.
  void rewrite_run(Span<ir::NodeId> run, Span<ir::Value> results) {
    std::vector<const ir::Node*> guarded;
    std::vector<std::pair<ir::Value, ir::Value>> slots;
    for (const ir::NodeId id : run) {
      const ir::Node& node = source.node(id);
      if (skeleton_.is_hoistable(node) || is_allocation(node)) {
        keep(node);
        continue;
      }
      guarded.push_back(&node);
      is_any_known_active_ &= !skeleton_.of(node).leaves();
      for (const ir::Value value : node.results) {
        if (source.type(value).is_value()) slots.emplace_back(value, make_slot(source.type(value)));
      }
    }
    if (guarded.empty()) return;

    add_if(load(is_active_), [&] {
      add_block([&] {
        auto slot = slots.begin();
        for (const ir::Node* const node : guarded) {
          builder.location = node->location;
          if (node->op == Op::yield) return store_all(results, *node);
          rewrite(*node);
          for (; slot != slots.end() && node->results.contains(slot->first); ++slot)
            store(slot->second, mapped(slot->first));
        }
      });
    });
    if (is_terminator(*guarded.back())) return;
    for (const auto& [value, slot] : slots) map(value, load(slot));
    for (const ir::Node* const node : guarded) {
      if (node->results.size() == 1 && source.type(node->result()).is_address()) keep(*node);
    }
  }

  void store_all(Span<ir::Value> slots, const ir::Node& jump) {
    for (std::size_t i = 0; i < slots.size(); ++i) store(slots[i], mapped(jump.operands[i]));
  }

  void rewrite(const ir::Node& node) override {
    const bool leaves_skeleton_loop = is_loop_jump(node.op) && &source.jump_target(node) == loop_.node;
    if (leaves_skeleton_loop) {
      store_all(loop_.carried, node);
      store(node.op == Op::break_ ? loop_.has_broken : loop_.has_continued, bool_constant(true));
    }
    if (leaves_skeleton_loop || node.op == Op::exit) {
      store(is_active_, bool_constant(false));
      return break_out(node);
    }
    keep(node);
    if (is_loop(node.op) && skeleton_.of(node).exits) add_if(logical_not(load(is_active_)), [&] { break_out(node); });
  }

  /// Leaves the innermost loop around a node of a run, or else the run.
  void break_out(const ir::Node& node) {
    std::vector<ir::Value> unused;
    for (ir::RegionId region = node.parent;
         region != ir::Function::body && !skeleton_.of(source.owner(region)).has_barrier;
         region = source.owner(region).parent) {
      if (!is_loop(source.owner(region).op)) continue;
      for (const ir::Value value : source.owner(region).results) unused.push_back(builder.zero(source.type(value)));
      break;
    }
    builder.add(Op::break_, unused);
  }

  const ir::BarrierSkeleton skeleton_;
  const ir::Value is_active_ = make_slot(ir::boolean);
  bool is_any_known_active_ = true;  // where the builder is
  Loop loop_;
};

inline bool has_barrier(const ir::Function& function) {
  return contains(function, Op::sync_cube) || contains(function, Op::sync_cube_any);
}

/// For a function without slots.
inline bool may_leave_before_barrier(const ir::Function& function) {
  if (!has_barrier(function)) return false;
  const ir::CubeUniformity uniformity(function);
  return contains(function, Op::exit_if_failed) || std::ranges::any_of(function.nodes(), [&](const ir::Node& node) {
           return is_cube_barrier(node.op) && !uniformity.is_reached_by_all(node);
         });
}

/// The function must have no switch.
inline ir::Function make_barriers_uniform(const ir::Function& function) {
  const ir::BarrierSkeleton skeleton(function);
  const auto needs_votes = [&](const ir::Node& loop) {
    return skeleton.of(loop).has_barrier && !skeleton.has_fixed_trips(loop);
  };
  return UniformBarrierLowering(ir::LoopOpener(function, needs_votes).run()).run();
}

}  // namespace cube::codegen::spirv
