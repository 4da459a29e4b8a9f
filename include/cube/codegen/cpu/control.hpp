// Writes branches, loops and jumps. Where units diverge, a gang runs each path in turn under an execution mask.
#pragma once

#include <cube/codegen/cpu/arithmetic/lane_wise.hpp>
#include <cube/codegen/cpu/context.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::codegen::cpu {

class ControlWriter {
 public:
  using WriteRegion = FunctionRef<void(ir::RegionId)>;

  explicit ControlWriter(Context& ctx) : ctx_(ctx) {}

  /// Writes an `if_` or a `switch_`.
  void write_branch(const ir::Node& node, WriteRegion write_region) {
    const bool was_all_active = ctx_.all_active, loses_units = may_lose_units(node);
    const bool is_always_taken = node.op == Op::if_ && ctx_.values.get(node.operands[0])[0] == "true";
    const std::size_t arms = is_always_taken ? 1 : node.regions.size();
    const std::size_t default_arm = node.op == Op::if_ ? arms - 1 : 0;
    declare_results(node);
    Branch branch{.end = ctx_.out.fresh_name("end"), .diverges = ctx_.uniformity.is_divergent(node)};
    Exprs masks(arms);
    if (branch.diverges) {
      std::string remaining = "m";
      for (std::size_t i = 0; i < arms; ++i) {
        if (i == default_arm) continue;
        masks[i] = mask_variable(node, arm_condition(node, i, Layout::bitmask) + " & m");
        append(remaining, {" ^ ", masks[i]});
      }
      masks[default_arm] = mask_variable(node, remaining);
      branch.join_mask = mask_variable(node, loses_units ? "0" : "m");
    }

    Branch* const outer = std::exchange(branch_, &branch);
    const std::string outer_all_off = all_off_;
    for (const std::size_t i : arm_order(node, arms, default_arm)) {
      const std::string next = ctx_.out.fresh_name("next");
      ctx_.all_active = was_all_active && !branch.diverges;
      if (branch.diverges) {
        all_off_ = next;
        set_mask(masks[i], true);
      } else if (i != default_arm) {
        ctx_.out.statement({"if (!", arm_condition(node, i, Layout::scalar), ") goto ", next, ";"});
      }
      write_region(node.regions[i]);
      ctx_.label(next);
    }
    branch_ = outer;
    all_off_ = outer_all_off;
    ctx_.label(branch.end);
    if (branch.diverges) set_mask(branch.join_mask, loses_units);
    ctx_.all_active = branch.diverges ? was_all_active && !loses_units : branch.all_active_at_yields;
  }

  /// The first arm to yield may overwrite the results of all units, since the later arms then replace their own.
  void write_yield(const ir::Node& node) {
    const ir::Node& owner = ctx_.function.owner(node.parent);
    const bool is_masked = std::exchange(branch_->has_yielded, true) && branch_->diverges;
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const Exprs& variables = ctx_.values.get(owner.results[i]);
      assign(variables, blend(owner.results[i], variables, node.operands[i], is_masked));
    }
    branch_->all_active_at_yields &= ctx_.all_active;
    if (!branch_->diverges) return ctx_.out.statement({"goto ", branch_->end, ";"});
    if (may_lose_units(owner)) ctx_.out.statement({branch_->join_mask, " |= m;"});
  }

  void write_loop(const ir::Node& node, WriteRegion write_region) {
    constexpr int spins_before_suspending = 16;
    const ControlFlow::Summary& summary = ctx_.flow[node];
    const bool diverges = ctx_.uniformity.is_divergent(node);
    const bool continues_divergently = ctx_.uniformity.has_divergent_continue(node);
    const bool all_active_after = ctx_.all_active && !summary.exits_divergently;
    const ir::Values carried = carried_arguments(ctx_.function, node);
    declare_results(node);
    Loop loop{&node, ctx_.out.fresh_name("head"), ctx_.out.fresh_name("end")};
    for (u32 i = 0; i < carried.size(); ++i) {
      ctx_.values.define(carried[i], ctx_.values.get(node.operands[i], ctx_.layouts[carried[i]]));
      if (continues_divergently)
        loop.next_values.push_back(
            ctx_.values.variables_like(carried[i], summary.suspends, ctx_.values.get(carried[i])));
    }
    if (diverges) loop.break_mask = mask_variable(node, "0");
    const std::string latch = ctx_.out.fresh_name("latch"), outer_all_off = all_off_;
    if (diverges) all_off_ = latch;
    Loop* const outer = std::exchange(loop_, &loop);
    ctx_.all_active = all_active_after && !diverges;

    ctx_.label(loop.head);
    ctx_.out.indent();
    if (ctx_.flow.may_wait(node)) {
      ctx_.has_spin_loop = true;
      ctx_.suspend(GangStatus::waiting, text({"++rounds % ", spins_before_suspending, " == 0"}));
    }
    if (continues_divergently) loop.continue_mask = mask_variable(node, "0");
    ctx_.out.outdent();
    write_region(node.regions[0]);
    loop_ = outer;
    all_off_ = outer_all_off;

    ctx_.label(latch);
    if (continues_divergently) {
      for (u32 i = 0; i < carried.size(); ++i) assign(ctx_.values.get(carried[i]), loop.next_values[i]);
      ctx_.out.statement({"m = ", loop.continue_mask, "; if (m != 0) goto ", loop.head, ";"});
    }
    ctx_.label(loop.end);
    if (diverges) set_mask(loop.break_mask, summary.exits);
    ctx_.all_active = all_active_after;
  }

  /// Writes a `break_` or a `continue_`.
  void write_jump(const ir::Node& node) {
    const ir::Node& loop = *loop_->node;
    const bool is_break = node.op == Op::break_;
    const bool is_masked = is_break ? ctx_.uniformity.is_divergent(loop) : ctx_.uniformity.has_divergent_continue(loop);
    const ir::Values targets = is_break ? loop.results : carried_arguments(ctx_.function, loop);
    const auto variables = [&](u32 i) {
      return is_masked && !is_break ? loop_->next_values[i] : ctx_.values.get(targets[i]);
    };
    // This is a parallel copy: the new value of one carried variable may be the old value of another.
    std::vector<Exprs> sources;
    for (u32 i = 0; i < targets.size(); ++i) {
      const Exprs source = blend(targets[i], variables(i), node.operands[i], is_masked);
      sources.push_back(is_break || is_masked ? source : ctx_.values.variables_like(targets[i], false, source));
    }
    for (u32 i = 0; i < targets.size(); ++i) assign(variables(i), sources[i]);
    if (!is_masked) return ctx_.out.statement({"goto ", is_break ? loop_->end : loop_->head, ";"});
    ctx_.out.statement({is_break ? loop_->break_mask : loop_->continue_mask, " |= m; goto ", all_off_, ";"});
  }

  void write_exit() { ctx_.out.statement({"goto ", all_off_, ";"}); }

 private:
  struct Branch {
    std::string end = {};
    std::string join_mask = {};  // the units that reach the end, if it diverges
    bool diverges = false, has_yielded = false, all_active_at_yields = true;
  };

  struct Loop {
    const ir::Node* node = nullptr;
    std::string head = {}, end = {};
    std::string break_mask = {}, continue_mask = {};  // the units that have jumped, if they can do so divergently
    std::vector<Exprs> next_values = {};              // the carried values of the units in `continue_mask`
  };

  bool may_lose_units(const ir::Node& branch) const { return ctx_.flow[branch].exits || ctx_.flow[branch].jumps; }

  /// The default arm goes last. In a divergent branch the arms with a barrier do instead, so that the units which exit
  /// in the other arms have done so by then.
  std::vector<std::size_t> arm_order(const ir::Node& branch, std::size_t arms, std::size_t default_arm) const {
    const bool diverges = ctx_.uniformity.is_divergent(branch);
    std::vector<std::size_t> order;
    for (const bool is_late : {false, true}) {
      for (std::size_t i = 0; i < arms; ++i) {
        if (is_late == (diverges ? ctx_.flow.has_barrier(branch.regions[i]) : i == default_arm)) order.push_back(i);
      }
    }
    return order;
  }

  /// A mask that is live throughout a branch or a loop.
  std::string mask_variable(const ir::Node& owner, const std::string& initial) {
    return ctx_.values.variable("u32", ctx_.flow[owner].suspends, initial);
  }

  void set_mask(const std::string& mask, bool may_be_empty) {
    ctx_.out.statement({"m = ", mask, ";", may_be_empty ? text({" if (m == 0) goto ", all_off_, ";"}) : ""});
  }

  /// `value` in the layout of `target`. If `is_masked`, the inactive units get `old` instead.
  Exprs blend(ir::Value target, const Exprs& old, ir::Value value, bool is_masked) {
    const Layout layout = ctx_.layouts[target];
    const ir::Type type = ctx_.type(target);
    Exprs blended = ctx_.values.get(value, layout);
    if (!is_masked || layout == Layout::scalar) return blended;
    if (layout == Layout::bitmask) return {text({"(", blended[0], " & m) | (", old[0], " & ~m)"})};
    const Exprs is_active = ctx_.values.from_bitmask("m", type.width, layout);
    OpPattern select(ctx_.prelude, Op::select, type.scalar, type.scalar, true);
    for (u32 k = 0; k < blended.size(); ++k) blended[k] = select.fill({is_active[k], blended[k], old[k]});
    return blended;
  }

  void assign(const Exprs& variables, const Exprs& sources) {
    for (u32 k = 0; k < variables.size(); ++k) ctx_.out.statement({variables[k], " = ", sources[k], ";"});
  }

  /// A result that only some units write starts as zero, since reading an uninitialized one is undefined behaviour.
  void declare_results(const ir::Node& owner) {
    for (const ir::Value result : owner.results) {
      const u32 zeros = ctx_.uniformity.is_divergent(owner) ? ctx_.values.count(result) : 0;
      ctx_.values.define(result, Exprs(zeros, ctx_.values.type_name(result) + "{}"));
    }
  }

  /// The bitmask of the units that take an arm, or as a scalar whether they all do.
  std::string arm_condition(const ir::Node& node, std::size_t arm, Layout layout) {
    if (node.op == Op::if_) return ctx_.values.get(node.operands[0], layout)[0];
    std::string any = "(0";
    for (const u64 label : ctx_.function.region(node.regions[arm]).labels)
      append(any, {" | ", units_equal_to(ctx_, node.operands[0], label)});
    return any + ")";
  }

  Context& ctx_;
  std::string all_off_ = "done";  // the label to jump to when no unit is active any more
  Branch* branch_ = nullptr;      // the innermost of each
  Loop* loop_ = nullptr;
};

}  // namespace cube::codegen::cpu
