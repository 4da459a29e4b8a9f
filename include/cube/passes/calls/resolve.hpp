// Replaces each `function` node of a raw trace by its body, or by the call of a subroutine, and lowers early returns.
#pragma once

#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/ir/finish/finish_trace.hpp>
#include <cube/passes/calls/bodies.hpp>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace cube::ir::calls {

/// `at`, which lies in the frame `from` or in one that it calls, as it would be if that frame were `to`.
inline SourceLocation moved_to_frame(SourceLocation at, u32 from, u32 to) {
  if (at.call == from || at.call == 0) return {at.file, at.line, to};
  const detail::CallFrame& frame = detail::CallFrame::find(at.call);
  const u32 caller = moved_to_frame({.call = frame.caller}, from, to).call;
  return {at.file, at.line, detail::CallFrame::intern(frame.function, frame.file, frame.line, caller)};
}

/// The frame that a `function` or a `call` node opens.
inline u32 frame_of(const Function& function, const Node& call) {
  const SourceLocation at = call.location;
  return detail::CallFrame::intern(function.texts[call.get<CallAttributes>().text], at.file, at.line, at.call);
}

/// The frame of a subroutine's code, which does not know its caller.
inline u32 shared_frame_of(const Function& function, const Node& call) {
  return detail::CallFrame::intern(function.texts[call.get<CallAttributes>().text], "", 0, 0);
}

/// What the calls of a subroutine need to know about it.
struct Callee {
  CallAttributes attributes;
  std::vector<u32> buffers;  ///< the parameters that it reads, and then those that it writes
  std::vector<u8> is_input_used;
};

/// The subroutines that have been made. Each comes after those that it calls.
struct Program {
  Bodies bodies;
  std::vector<Function> subroutines = {};
  std::map<u32, Callee> callees = {};  ///< by model
};

/// Rewrites the kernel, or one body as a subroutine.
///
/// A body with an early return becomes a loop that runs once, which a return breaks out of. From inside an inner loop
/// it first sets a flag, on which the code after that loop breaks too. A subroutine cannot end the unit, so there an
/// `exit` leaves all bodies in the same way, and its flag is the last result.
class Resolver final : public Rewriter {
 public:
  Resolver(const Function& raw, Program& program) : Rewriter(raw), program_(program) {}

  Function make_subroutine(const Body& body) {
    frames_ = {frame_of(source, *body.node), shared_frame_of(source, *body.node)};
    builder.location = body.node->location;
    for (u32 index = 0; index < body.inputs.size(); ++index) {
      const Value input = body.inputs[index];
      const Value parameter = builder.value(Op::parameter, source.type(input).element(), {},
                                            ParameterAttributes{index, is_launch_constant(source, input)});
      map(input, source.type(input).is_value() ? parameter : make_slot(source.type(input)));
      if (!source.type(input).is_value()) store(mapped(input), parameter);
    }
    for (const NodeId id : body.addresses) copy(source.node(id));
    if (body.exits) exited_ = make_slot(boolean);
    inline_body(*body.node);
    std::vector<Value> results;
    for (const Value output : body.outputs) results.push_back(load(mapped(output)));
    if (exited_) results.push_back(load(exited_));
    builder.add(Op::results, results);
    builder.add(Op::exit, {});
    result.signature.subroutine_name = source.texts[body.node->get<CallAttributes>().text];
    result.signature.geometry.is_narrow = false;  // Narrowing would need the ranges of the parameters.
    return finish_trace(result);
  }

 private:
  /// The ways in which a unit may leave a node, other than by a break or a continue.
  struct Escapes {
    bool returns = false, exits = false;
  };

  void rewrite(const Node& node) override {
    if (frames_.first != 0) builder.location = moved_to_frame(node.location, frames_.first, frames_.second);
    if (node.op == Op::return_) return escape(returned_);
    if (node.op == Op::exit) return exit();
    if (node.op == Op::function && program_.bodies.of(node).model != no_id) return add_call(program_.bodies.of(node));
    node.op == Op::function ? inline_body(node) : keep(node);
    if (node.op != Op::function && !is_loop(node.op)) return;
    const Escapes escapes = escapes_from(node);
    if (escapes.returns) break_if_set(returned_);
    if (escapes.exits && exited_ && !builder.is_terminated()) break_if_set(exited_);
  }

  void escape(Value flag) {
    store(flag, bool_constant(true));
    builder.add(Op::break_, {});
  }
  void exit() { exited_ ? escape(exited_) : static_cast<void>(builder.add(Op::exit, {})); }
  void break_if_set(Value flag) {
    add_if(load(flag), [&] { builder.add(Op::break_, {}); });
  }

  Escapes escapes_from(const Node& node) const {
    Escapes all{node.op == Op::return_, node.op == Op::exit};
    for (const RegionId region : node.regions) {
      for (const NodeId id : source.region(region).nodes) {
        const Escapes inner = escapes_from(source.node(id));
        all.returns |= inner.returns && node.op != Op::function;
        all.exits |= inner.exits;
      }
    }
    return all;
  }

  /// A return that no branch or loop encloses just ends the body.
  void inline_body(const Node& call) {
    const Span<NodeId> all = source.region(call.regions[0]).nodes;
    const auto ends_body = [&](NodeId id) { return source.node(id).op == Op::return_ || id == all.back(); };
    const Span<NodeId> nodes(all.begin(), std::ranges::find_if(all, ends_body));
    const bool needs_block = std::ranges::any_of(nodes, [&](NodeId id) {
      const Escapes escapes = escapes_from(source.node(id));
      return escapes.returns || (escapes.exits && exited_);
    });
    if (!needs_block) return rewrite_nodes(nodes);
    const Value outer = std::exchange(returned_, make_slot(boolean));
    add_block([&] { rewrite_nodes(nodes); });
    returned_ = outer;
  }

  void add_call(const Body& body) {
    const Callee& callee = callee_of(body.model);
    std::vector<Value> operands;
    for (const u32 parameter : callee.buffers) {
      const Type pointer = source.signature.parameters[parameter].type.pointer_in(Space::global);
      operands.push_back(builder.value(Op::buffer, pointer, {}, ArgumentAttributes{.parameter = parameter}));
    }
    for (std::size_t k = 0; k < body.inputs.size(); ++k) {
      const Type type = source.type(body.inputs[k]);
      const Value input = callee.is_input_used[k] ? mapped(body.inputs[k]) : builder.zero(type.element());
      operands.push_back(result.type(input).is_value() ? input : load(input));
    }
    std::vector<Type> types;
    for (const Value output : body.outputs) types.push_back(source.type(output).element());
    if (body.exits) types.push_back(boolean);
    const Values results = builder.add(Op::call, operands, callee.attributes, types).results;
    for (std::size_t k = 0; k < body.outputs.size(); ++k) store(mapped(body.outputs[k]), results[k]);
    if (body.exits) add_if(results[body.outputs.size()], [&] { exit(); });
  }

  const Callee& callee_of(u32 model) {
    if (const auto known = program_.callees.find(model); known != program_.callees.end()) return known->second;
    const Body& body = program_.bodies[model];
    Function subroutine = Resolver(source, program_).make_subroutine(body);
    Callee callee{body.node->get<CallAttributes>(), {}, std::vector<u8>(body.inputs.size())};
    const auto add_buffers = [&](const std::vector<u8>& is_accessed) {
      for (u32 parameter = 0; parameter < is_accessed.size(); ++parameter) {
        if (is_accessed[parameter]) callee.buffers.push_back(parameter);
      }
      return static_cast<u16>(callee.buffers.size());
    };
    callee.attributes.read_end = add_buffers(read_parameters(subroutine));
    callee.attributes.written_end = add_buffers(written_parameters(subroutine));
    callee.attributes.subroutine = static_cast<u32>(program_.subroutines.size());
    callee.attributes.is_pure = std::ranges::all_of(subroutine.nodes(), [&](const Node& node) {
      const bool is_private = node.op == Op::store && subroutine.type(node.operands[0]).space != Space::global;
      return is_private || is_terminator(node) || node.op == Op::results || (effect::own(node) & effect::pinned) == 0;
    });
    for (const Node& node : subroutine.nodes()) {
      if (node.op == Op::parameter) callee.is_input_used[node.get<ParameterAttributes>().index] = 1;
    }
    program_.subroutines.push_back(std::move(subroutine));
    return program_.callees[model] = std::move(callee);
  }

  Program& program_;
  Value returned_, exited_;          // the flags of the innermost body, and of the subroutine
  std::pair<u32, u32> frames_ = {};  // of a subroutine: that of its model, and its own
};

/// Whether a finished trace has a check that the passes turn into a report.
inline bool has_reported_checks(const Function& function) {
  return std::ranges::any_of(function.nodes(), [&](const Node& node) {
    return node.op == Op::report || (is_guard(node.op) && bounds_mode(function, node) == Bounds::report);
  });
}

}  // namespace cube::ir::calls

namespace cube::ir {

/// The result is still a raw trace, but its subroutines are finished.
inline Function resolve_calls(const Function& raw) {
  calls::Program program{calls::Bodies(raw)};
  Function kernel = calls::Resolver(raw, program).run();
  if (program.subroutines.empty()) return kernel;
  kernel.signature.may_fail_elsewhere = std::ranges::any_of(program.subroutines, calls::has_reported_checks);
  kernel.signature.subroutines = std::make_shared<const std::vector<Function>>(std::move(program.subroutines));
  return kernel;
}

}  // namespace cube::ir
