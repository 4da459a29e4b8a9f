// Writes branches, loops and waits for a processor. Where units part, a gang takes each way in turn, under a mask.
#pragma once

#include <cube/codegen/cpu/cooperation.hpp>
#include <cube/codegen/cpu/scheduler.hpp>
#include <vector>

namespace cube::codegen::cpu {

class ControlWriter : public CooperationWriter {
 public:
  using CooperationWriter::CooperationWriter;
  ControlWriter(const ControlWriter&) = delete;
  ControlWriter& operator=(const ControlWriter&) = delete;
  virtual ~ControlWriter() = default;

 protected:
  /// Writes any node that is not control flow.
  virtual void write_plain(const ir::Node& node) = 0;

  void write_region(ir::RegionId region) {
    for (const ir::NodeId id : function.region(region).nodes) {
      const ir::Node& node = function.node(id);
      out.location = node.location;
      switch (node.op) {
        case Op::if_:
        case Op::switch_: write_branch(node); break;
        case Op::loop: write_loop(node); break;
        case Op::yield: write_yield(node); break;
        case Op::break_:
        case Op::continue_: write_jump(node); break;
        case Op::exit: out.statement({"goto ", lost_, ";"}); break;
        default: write_plain(node);
      }
    }
  }

  /// Gives the other gangs their turn, unless `condition` is false.
  void suspend(Turn why, const std::string& condition = "true") {
    const u32 point = ++resumptions;
    out.statement({"if (", condition, ") { f.resume = ", point, "; ", is_full ? "" : "f.m = m; ", "return ",
                   static_cast<int>(why), "; resume", point, ": m = ", is_full ? full_mask() : "f.m", "; }"});
    label(fresh("resumed"));
  }

  u32 resumptions = 0;
  bool has_waiting_loop = false;

 private:
  struct Branch {
    std::string end = {}, joined = {};
    bool is_parted = false, has_yielded = false, stays_full = true;
  };

  struct Loop {
    const ir::Node* node = nullptr;
    std::string head = {}, end = {}, left = {}, going = {};
    std::vector<Names> next = {};  // what it carries on, if units continue apart
  };

  /// The units that are here give `names` the value; the others keep theirs if `is_masked`.
  Names merged(ir::Value like, const Names& names, ir::Value value, bool is_masked) {
    const Form form = gang.form(like);
    const ir::Type type = function.type(like);
    Names given = in_form(value, form);
    if (!is_masked || form == Form::scalar) return given;
    if (form == Form::bits) return {text({"(", given[0], " & m) | (", names[0], " & ~m)"})};
    const Names where = lanes_of("m", type.width, form);
    for (u32 k = 0; k < given.size(); ++k) given[k] = blend(type.scalar, true, where[k], given[k], names[k]);
    return given;
  }

  void assign(const Names& names, const Names& values) {
    for (u32 k = 0; k < names.size(); ++k) out.statement({names[k], " = ", values[k], ";"});
  }

  /// What some units may not write starts as zero, so that the compiler draws no conclusions from it.
  void declare_results(const ir::Node& owner) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const ir::Value result = owner.results[i];
      gang.uniformity().parts_units(owner) ? define(result, Names(name_count(result), type_of(result) + "{}"))
                                           : define(result);
    }
  }

  /// The units that take an arm, or for a branch that parts none whether they all do.
  std::string takes(const ir::Node& node, ir::RegionId arm, bool is_parted) {
    const ir::Value subject = node.operands[0];
    if (node.op == Op::if_) return is_parted ? in_form(subject, Form::bits)[0] : scalar(subject);
    std::string any = "(0";
    for (const u64 label : function.region(arm).labels) detail::append(any, {" | ", bits_where(subject, label)});
    return any + ")";
  }

  /// Where units part, arms with a barrier go last, so that those which exit in the others have done so by then.
  std::vector<std::size_t> order_of_arms(const ir::Node& node, std::size_t count, bool is_parted) const {
    std::vector<std::size_t> order;
    for (const bool is_late : {false, true}) {
      for (std::size_t i = 0; i < count; ++i) {
        if (is_late == (is_parted ? gang.has_barrier(node.regions[i]) : i == plain_arm(node, count)))
          order.push_back(i);
      }
    }
    return order;
  }

  /// The one without a condition of its own.
  static std::size_t plain_arm(const ir::Node& node, std::size_t count) { return node.op == Op::if_ ? count - 1 : 0; }

  void write_branch(const ir::Node& node) {
    const Gang::Facts facts = gang.facts(node);
    const bool is_parted = gang.uniformity().parts_units(node), was_full = is_full, loses = facts.exits || facts.jumps;
    const std::size_t count = node.op == Op::if_ && names_of(node.operands[0])[0] == "true" ? 1 : node.regions.size();
    const std::size_t plain = plain_arm(node, count);
    declare_results(node);
    Branch branch{.end = fresh("end"), .is_parted = is_parted};
    Names masks(count);
    if (is_parted) {
      std::string rest = "m";
      for (std::size_t i = 0; i < count; ++i) {
        if (i == plain) continue;
        masks[i] = variable("u32", facts.suspends, text({takes(node, node.regions[i], true), " & m"}));
        detail::append(rest, {" ^ ", masks[i]});
      }
      masks[plain] = variable("u32", facts.suspends, rest);
      branch.joined = variable("u32", facts.suspends, loses ? "0" : "m");
    }
    Branch* const outer = std::exchange(branch_, &branch);
    const std::string outer_lost = lost_;
    for (const std::size_t i : order_of_arms(node, count, is_parted)) {
      const std::string next = fresh("next");
      is_full = was_full && !is_parted;
      if (is_parted) {
        out.statement({"m = ", masks[i], "; if (m == 0) goto ", lost_ = next, ";"});
      } else if (i != plain) {
        out.statement({"if (!", takes(node, node.regions[i], false), ") goto ", next, ";"});
      }
      out.indent(), write_region(node.regions[i]), out.outdent();
      label(next);
    }
    branch_ = outer, lost_ = outer_lost;
    label(branch.end);
    if (is_parted) out.statement({"m = ", branch.joined, ";", loses ? text({" if (m == 0) goto ", lost_, ";"}) : ""});
    is_full = is_parted ? was_full && !loses : branch.stays_full;
  }

  void write_yield(const ir::Node& node) {
    const ir::Node& owner = function.node(function.region(node.parent).owner);
    const bool is_masked = std::exchange(branch_->has_yielded, true) && branch_->is_parted;
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const Names& names = names_of(owner.results[i]);
      assign(names, merged(owner.results[i], names, node.operands[i], is_masked));
    }
    branch_->stays_full &= is_full;
    if (!branch_->is_parted) return out.statement({"goto ", branch_->end, ";"});
    if (gang.facts(owner).exits || gang.facts(owner).jumps) out.statement({branch_->joined, " |= m;"});
  }

  void write_loop(const ir::Node& node) {
    constexpr int rounds_in_a_turn = 16;
    const Gang::Facts facts = gang.facts(node);
    const bool is_parted = gang.uniformity().parts_units(node), is_apart = gang.uniformity().continues_apart(node);
    const bool stays_full = is_full && !facts.thins;
    const ir::Values carried = carried_arguments(function, node);
    declare_results(node);
    Loop loop{&node, fresh("head"), fresh("end")};
    for (u32 i = 0; i < carried.size(); ++i) {
      define(carried[i], in_form(node.operands[i], gang.form(carried[i])));
      if (is_apart) loop.next.push_back(variables_like(carried[i], facts.suspends, names_of(carried[i])));
    }
    if (is_parted) loop.left = variable("u32", facts.suspends, "0");
    const std::string latch = fresh("latch"), outer_lost = lost_;
    if (is_parted) lost_ = latch;
    Loop* const outer = std::exchange(loop_, &loop);
    is_full = stays_full && !is_parted;
    label(loop.head);
    out.indent();
    has_waiting_loop |= gang.may_wait(node);
    if (gang.may_wait(node)) suspend(Turn::waiting, text({"++rounds % ", rounds_in_a_turn, " == 0"}));
    if (is_apart) loop.going = variable("u32", facts.suspends, "0");
    write_region(node.regions[0]);
    out.outdent();
    loop_ = outer, lost_ = outer_lost;
    label(latch);
    if (is_apart) {
      for (u32 i = 0; i < carried.size(); ++i) assign(names_of(carried[i]), loop.next[i]);
      out.statement({"m = ", loop.going, "; if (m != 0) goto ", loop.head, ";"});
    }
    label(loop.end);
    if (is_parted) out.statement({"m = ", loop.left, ";", facts.exits ? text({" if (m == 0) goto ", lost_, ";"}) : ""});
    is_full = stays_full;
  }

  void write_jump(const ir::Node& node) {
    const ir::Node& loop = *loop_->node;
    const bool is_break = node.op == Op::break_;
    const bool is_masked = is_break ? gang.uniformity().parts_units(loop) : gang.uniformity().continues_apart(loop);
    const ir::Values targets = is_break ? loop.results : carried_arguments(function, loop);
    const auto names = [&](u32 i) { return is_masked && !is_break ? loop_->next[i] : names_of(targets[i]); };
    // All change at once, and one's new value may be another's old one.
    std::vector<Names> values;
    for (u32 i = 0; i < targets.size(); ++i) {
      const Names given = merged(targets[i], names(i), node.operands[i], is_masked);
      values.push_back(is_break || is_masked ? given : variables_like(targets[i], false, given));
    }
    for (u32 i = 0; i < targets.size(); ++i) assign(names(i), values[i]);
    if (!is_masked) return out.statement({"goto ", is_break ? loop_->end : loop_->head, ";"});
    out.statement({is_break ? loop_->left : loop_->going, " |= m; goto ", lost_, ";"});
  }

  std::string lost_ = "done";  // where to go when no unit is left
  Branch* branch_ = nullptr;
  Loop* loop_ = nullptr;
};

}  // namespace cube::codegen::cpu
