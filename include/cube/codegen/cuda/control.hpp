// Writes branches, loops and jumps. Their results and loop-carried values become mutable C++ variables.
#pragma once

#include <cube/codegen/cuda/context.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::codegen::cuda {

class ControlWriter {
 public:
  using WriteRegion = FunctionRef<void(ir::RegionId)>;

  explicit ControlWriter(Context& ctx) : ctx_(ctx) {}

  /// An `else` that only yields values is left out, and those initialize the results instead.
  void write_if(const ir::Node& node, WriteRegion write_region) {
    const bool has_else = !only_yields(node.regions[1]);
    const std::string condition = ctx_.values.get(node.operands[0]);
    const ir::Node& else_end = ctx_.function.terminator(node.regions[1]);
    for (u32 i = 0; i < node.results.size(); ++i)
      ctx_.values.declare_variable(node.results[i], has_else ? ir::Value{} : else_end.operands[i]);
    ctx_.out.open({"if (", condition, ")"}, !has_else && fits_one_line(node.regions[0]));
    write_region(node.regions[0]);
    if (has_else) {
      ctx_.out.line({"} else {"});
      write_region(node.regions[1]);
    }
    ctx_.out.close();
  }

  void write_switch(const ir::Node& node, WriteRegion write_region) {
    for (const ir::Value result : node.results) ctx_.values.declare_variable(result);
    ctx_.out.open({"switch (", ctx_.values.get(node.operands[0]), ")"});
    const bool was_in_switch = std::exchange(loop_.is_in_switch, true);
    ctx_.out.indent();
    // The default, which is the first region, goes last.
    for (std::size_t i = 1; i <= node.regions.size(); ++i) {
      const ir::RegionId region = node.regions[i % node.regions.size()];
      std::string labels;
      for (const u64 label : ctx_.function.region(region).labels) {
        append(labels, {"case ", literal(ctx_.type(node.operands[0]).scalar, label), ": "});
      }
      ctx_.out.line({labels.empty() ? "default: " : labels, "{"});
      write_region(region);
      ctx_.out.line({ctx_.function.yields(region) ? "} break;" : "}"});
    }
    ctx_.out.outdent();
    loop_.is_in_switch = was_in_switch;
    ctx_.out.close();
  }

  void write_yield(const ir::Node& node) {
    const ir::Node& owner = ctx_.function.owner(node.parent);
    for (u32 i = 0; i < owner.results.size(); ++i) {
      ctx_.out.statement({ctx_.values.get(owner.results[i]), " = ", ctx_.values.get(node.operands[i]), ";"});
    }
  }

  void write_loop(const ir::Node& node, WriteRegion write_region) {
    const ir::Values carried = carried_arguments(ctx_.function, node);
    for (u32 i = 0; i < carried.size(); ++i) {
      ctx_.values.declare_variable(carried[i], node.operands[bound_count(node.op) + i]);
      ctx_.values.alias(node.results[i], ctx_.values.get(carried[i]));
    }
    const std::string header = node.op == Op::for_ ? counted_header(node) : ";;";
    if (const u32 unroll = node.get<ir::LoopAttributes>().unroll; unroll != 0)
      ctx_.out.line({"#pragma unroll ", unroll});
    ctx_.out.open({"for (", header, ")"});
    Loop outer = std::exchange(loop_, {&node});
    write_region(node.regions[0]);
    ctx_.out.close();
    if (!loop_.end_label.empty()) ctx_.out.line({loop_.end_label, ":;"});
    loop_ = std::move(outer);
  }

  void write_jump(const ir::Node& node) {
    // This is a parallel copy, so a new value that mentions a carried variable first goes into a temporary.
    const ir::Values carried = carried_arguments(ctx_.function, *loop_.node);
    std::vector<std::string> sources(carried.size());
    for (u32 i = 0; i < carried.size(); ++i) {
      if (node.operands[i] == carried[i]) continue;
      sources[i] = ctx_.values.get(node.operands[i]);
      if (carried.size() == 1 || !ctx_.values.may_read_carried(node.operands[i])) continue;
      const std::string temporary = ctx_.out.fresh_name();
      ctx_.out.statement({"const ", ctx_.values.type_name(carried[i]), " ", temporary, " = ", sources[i], ";"});
      sources[i] = temporary;
    }
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!sources[i].empty()) ctx_.out.statement({ctx_.values.get(carried[i]), " = ", sources[i], ";"});
    }
    if (node.op == Op::continue_) {
      if (node.parent != loop_.node->regions[0]) ctx_.out.statement({"continue;"});
    } else if (loop_.is_in_switch) {
      if (loop_.end_label.empty()) loop_.end_label = ctx_.out.fresh_name("done");
      ctx_.out.statement({"goto ", loop_.end_label, ";"});
    } else {
      ctx_.out.statement({"break;"});
    }
  }

  void write_exit(const ir::Node& node) {
    if (node.parent != ir::Function::body) ctx_.out.statement({"return;"});
  }

 private:
  struct Loop {
    const ir::Node* node = nullptr;
    bool is_in_switch = false;
    std::string end_label = {};  // for a break inside a switch, where C++'s `break` would only leave the switch
  };

  bool only_yields(ir::RegionId region) const {
    return ctx_.function.region(region).nodes.size() == 1 && ctx_.function.yields(region);
  }

  /// Whether a region is short enough for one line: only a jump, or the single access that a bounds check guards.
  bool fits_one_line(ir::RegionId region) const {
    const Span<ir::NodeId> nodes = ctx_.function.region(region).nodes;
    const Op first = ctx_.function.node(nodes[0]).op;
    return nodes.size() == 1 || (nodes.size() == 2 && (first == Op::load || first == Op::store));
  }

  std::string counted_header(const ir::Node& node) {
    const ir::Value counter = counter_of(ctx_.function, node);
    const Scalar scalar = ctx_.type(counter).scalar;
    const char *const type = name_of(scalar), *const bits = name_of(unsigned_type(scalar));
    const std::string begin = ctx_.values.repeatable(node.operands[0]), end = ctx_.values.repeatable(node.operands[1]);
    const std::string step = ctx_.values.repeatable(node.operands[2]), i = ctx_.out.fresh_name("k");
    ctx_.values.alias(counter, i);
    const std::string start = text({type, " ", i, " = ", begin, "; "});
    if (ctx_.function.is_constant(node.operands[2], 1)) return text({start, i, " < ", end, "; ++", i});
    if (node.get<ir::LoopAttributes>().has_plain_step) return text({start, i, " < ", end, "; ", i, " += ", step});
    // Stepping past the end could wrap around, so the loop continues only from values more than a step before it.
    const std::string last = ctx_.out.fresh_name("last"), more = ctx_.out.fresh_name("more");
    const auto wrapping = [&](const char* result, const std::string& a, const char* sign, const std::string& b) {
      return text({result, "(", bits, "(", a, ") ", sign, " ", b, ")"});
    };
    ctx_.out.statement({"const ", type, " ", last, " = ", wrapping(bits, end, "-", text({bits, "(", begin, ")"})),
                        " > ", step, " ? ", wrapping(type, end, "-", step), " : ", begin, ";"});
    ctx_.out.statement({"bool ", more, " = ", begin, " < ", end, " && ", step, " != 0;"});
    return text({start, more, "; ", more, " = ", i, " < ", last, ", ", i, " = ", wrapping(type, i, "+", step)});
  }

  Context& ctx_;
  Loop loop_;  // the innermost
};

}  // namespace cube::codegen::cuda
