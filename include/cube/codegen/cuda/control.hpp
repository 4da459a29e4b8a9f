// Writes branches, loops and jumps. Their results and what they carry become C++ variables.
#pragma once

#include <cube/codegen/cuda/names.hpp>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

class ControlWriter {
 public:
  explicit ControlWriter(const ir::Function& function) : function(function), names(function, out, prelude) {}
  ControlWriter(const ControlWriter&) = delete;
  ControlWriter& operator=(const ControlWriter&) = delete;
  virtual ~ControlWriter() = default;

 protected:
  /// Writes any node that is not control flow.
  virtual void write_plain(const ir::Node& node) = 0;

  /// Writes what must come before a node of any kind.
  virtual void write_before(const ir::Node& node) = 0;

  /// Whether it has written a branch as something simpler.
  virtual bool write_flat(const ir::Node& branch) = 0;

  void write_region(ir::RegionId region) {
    out.indent();
    for (const ir::NodeId id : function.region(region).nodes) {
      const ir::Node& node = function.node(id);
      out.location = node.location;
      write_before(node);
      switch (node.op) {
        case ir::Op::if_:
          if (!write_flat(node)) write_if(node);
          break;
        case ir::Op::switch_: write_switch(node); break;
        case ir::Op::for_:
        case ir::Op::loop: write_loop(node); break;
        case ir::Op::yield: write_yield(node); break;
        case ir::Op::break_:
        case ir::Op::continue_: write_jump(node); break;
        case ir::Op::exit:
          if (region != ir::Function::body) out.statement({"return;"});
          break;
        default: write_plain(node);
      }
    }
    out.outdent();
  }

  const ir::Function& function;
  SourceWriter out;
  Prelude prelude;
  Names names;

 private:
  struct Loop {
    const ir::Node* node = nullptr;
    bool is_in_switch = false;
    std::string end_label = {};  // C++'s `break` would only leave the switch
  };

  const ir::Node& terminator(ir::RegionId region) const { return function.node(function.region(region).nodes.back()); }
  bool only_yields(ir::RegionId region) const {
    return function.region(region).nodes.size() == 1 && terminator(region).op == ir::Op::yield;
  }

  /// A jump, or one access as a bounds check leaves it.
  bool is_brief(ir::RegionId region) const {
    const ir::Span<ir::NodeId> nodes = function.region(region).nodes;
    const ir::Op first = function.node(nodes[0]).op;
    return nodes.size() == 1 || (nodes.size() == 2 && (first == ir::Op::load || first == ir::Op::store));
  }

  void declare_variable(ir::Value value, ir::Value initial) {
    const std::string initializer = initial ? " = " + names.whole(initial) : "", name = names.fresh();
    out.statement({names.type_name(value), " ", name, initializer, ";"});
    names.alias(value, name);
  }

  /// An `else` that only gives results is written as their initial values.
  void write_if(const ir::Node& node) {
    const bool has_else = !only_yields(node.regions[1]);
    const std::string condition = names.whole(node.operands[0]);
    for (u32 i = 0; i < node.results.size(); ++i) {
      declare_variable(node.results[i], has_else ? ir::Value{} : terminator(node.regions[1]).operands[i]);
    }
    out.open({"if (", condition, ")"}, !has_else && is_brief(node.regions[0]));
    write_region(node.regions[0]);
    if (has_else) {
      out.line({"} else {"});
      write_region(node.regions[1]);
    }
    out.close();
  }

  void write_switch(const ir::Node& node) {
    for (u32 i = 0; i < node.results.size(); ++i) declare_variable(node.results[i], {});
    out.open({"switch (", names.whole(node.operands[0]), ")"});
    const bool was_in_switch = std::exchange(loop_.is_in_switch, true);
    out.indent();
    for (std::size_t i = 1; i <= node.regions.size(); ++i) {
      const ir::RegionId region = node.regions[i % node.regions.size()];
      std::string labels;
      for (const u64 label : function.region(region).labels) {
        detail::append(labels, {"case ", literal(function.type(node.operands[0]).scalar, label), ": "});
      }
      out.line({labels.empty() ? "default: " : labels, "{"});
      write_region(region);
      out.line({terminator(region).op == ir::Op::yield ? "} break;" : "}"});
    }
    out.outdent();
    loop_.is_in_switch = was_in_switch;
    out.close();
  }

  void write_yield(const ir::Node& node) {
    const ir::Node& owner = function.node(function.region(node.parent).owner);
    for (u32 i = 0; i < owner.results.size(); ++i) {
      out.statement({names.whole(owner.results[i]), " = ", names.whole(node.operands[i]), ";"});
    }
  }

  void write_loop(const ir::Node& node) {
    const ir::Values carried = carried_arguments(function, node);
    for (u32 i = 0; i < carried.size(); ++i) {
      declare_variable(carried[i], node.operands[bound_count(node.op) + i]);
      names.alias(node.results[i], names.whole(carried[i]));
    }
    const std::string header = node.op == ir::Op::for_ ? counted_header(node) : ";;";
    if (const u32 unroll = node.get<ir::LoopAttributes>().unroll; unroll != 0) out.line({"#pragma unroll ", unroll});
    out.open({"for (", header, ")"});
    Loop outer = std::exchange(loop_, {&node});
    write_region(node.regions[0]);
    out.close();
    if (!loop_.end_label.empty()) out.line({loop_.end_label, ":;"});
    loop_ = std::move(outer);
  }

  std::string counted_header(const ir::Node& node) {
    const ir::Value counter = function.region(node.regions[0]).arguments[0], bound = node.operands[1],
                    stride = node.operands[2];
    const Scalar type = function.type(counter).scalar;
    const char *const own = name_of(type), *const natural = name_of(unsigned_type(type));
    const std::string begin = names.repeatable(node.operands[0]), end = names.repeatable(bound);
    const std::string step = names.repeatable(stride), i = names.fresh("k");
    names.alias(counter, i);
    if (function.is_constant(stride, 1)) return text({own, " ", i, " = ", begin, "; ", i, " < ", end, "; ++", i});
    if (node.get<ir::LoopAttributes>().has_plain_step) {
      return text({own, " ", i, " = ", begin, "; ", i, " < ", end, "; ", i, " += ", step});
    }
    // Stepping past the end could wrap, so the loop goes on only from values that are more than a step before it.
    const std::string last = names.fresh("last"), more = names.fresh("more");
    out.statement({"const ", own,  " ",   last, " = ", natural, "(", natural, "(",    end,  ") - ", natural, "(", begin,
                   ")) > ",  step, " ? ", own,  "(",   natural, "(", end,     ") - ", step, ") : ", begin,   ";"});
    out.statement({"bool ", more, " = ", begin, " < ", end, " && ", step, " != 0;"});
    return text({own,  " ",  i, " = ", begin, "; ", more,    "; ", more, " = ",  i,    " < ",
                 last, ", ", i, " = ", own,   "(",  natural, "(",  i,    ") + ", step, ")"});
  }

  void write_jump(const ir::Node& node) {
    // All carried variables change at once, so new values that mention one are first put aside.
    const ir::Values carried = carried_arguments(function, *loop_.node);
    std::vector<std::string> values(carried.size());
    for (u32 i = 0; i < carried.size(); ++i) {
      if (node.operands[i] == carried[i]) continue;
      values[i] = names.whole(node.operands[i]);
      if (carried.size() == 1 || !names.may_change(node.operands[i])) continue;
      const std::string aside = names.fresh();
      out.statement({"const ", names.type_name(carried[i]), " ", aside, " = ", values[i], ";"});
      values[i] = aside;
    }
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!values[i].empty()) out.statement({names.whole(carried[i]), " = ", values[i], ";"});
    }
    if (node.op == ir::Op::continue_) {
      if (node.parent != loop_.node->regions[0]) out.statement({"continue;"});
    } else if (loop_.is_in_switch) {
      if (loop_.end_label.empty()) loop_.end_label = names.fresh("done");
      out.statement({"goto ", loop_.end_label, ";"});
    } else {
      out.statement({"break;"});
    }
  }

  Loop loop_;
};

}  // namespace cube::codegen::cuda
