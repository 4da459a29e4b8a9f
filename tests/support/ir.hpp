// What tests of the IR share: tracing a lambda without a device, building by hand, and looking at the result.
#pragma once

#include <cube/devices/check/interpreter.hpp>
#include <cube/ir/printer.hpp>
#include <cube/ir/verifier.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/launch/narrow_guard.hpp>
#include <cube/runtime/specialization/tracing.hpp>
#include <optional>
#include <string>

#include "support/kernels.hpp"

namespace testing {

namespace ir = cube::ir;
using cube::detail::Scalar;
using ir::Op;

inline cube::Device checker() { return cube::Device::open("check"); }

/// A target that has planes of `plane_dim` units, and that the passes treat as a GPU.
inline cube::Target target_with_planes(cube::u32 plane_dim) {
  return cube::Device::open("check:plane_" + std::to_string(plane_dim)).target();
}

/// The finished trace of a launch.
template <class K, class... A>
ir::Function trace_for(const cube::Target& target, const K& kernel, const cube::Launch& launch, const A&... arguments) {
  std::optional<ir::Function> traced;
  const auto record = [&](const cube::detail::Call& call) {
    traced = trace_call(call, plan_launch(call, target).geometry, target);
  };
  cube::detail::with_call(kernel, launch, record, arguments...);
  verify(*traced);
  return std::move(*traced);
}

/// The same for sm_90, with inline assembly.
template <class K, class... A>
ir::Function trace(const K& kernel, const cube::Launch& launch, const A&... arguments) {
  return trace_for(cube::Target::cuda(90), kernel, launch, arguments...);
}

/// Whether the launch meets a narrowed kernel's precondition.
template <class K, class... A>
bool meets(const ir::narrowing::Precondition& precondition, const K& kernel, const cube::Launch& launch,
           const A&... arguments) {
  cube::detail::NarrowGuard guard;
  guard.set_precondition(precondition);
  bool is_met = false;
  const auto test = [&](const cube::detail::Call& call) {
    const cube::detail::Plan plan = plan_launch(call, device().target());
    is_met = plan.geometry.is_narrow && guard.admits(call, plan.cubes);
  };
  cube::detail::with_call(kernel, launch, test, arguments...);
  return is_met;
}

/// The trace of `body(Array<T>)` on a cube of 64 units.
template <class T = cube::u32, class Body>
ir::Function trace_body(Body body, cube::Bounds bounds = cube::Bounds::unchecked) {
  return trace(cube::Kernel{"k", body, {.bounds = bounds}}, {.cubes = 1, .units = 64}, checker().zeros<T>(16));
}

/// Runs the pipeline up to and including the first use of `last`, and verifies each step.
inline ir::Function run_through(ir::Function (*last)(const ir::Function&), ir::Function function) {
  for (const ir::Pass& pass : ir::rewriting_passes) {
    if (&pass != ir::narrowing_pass() || pass.is_needed(function)) function = pass.run(function);
    verify(function);
    if (pass.run == last) return function;
  }
  throw std::logic_error("that pass is not in the pipeline");
}

inline ir::Function lower_verified(const ir::Function& traced) {
  return lower(traced, [](const char*, const ir::Function& function) { verify(function); });
}

/// Interprets `function`, which may be at any stage, in the place of `kernel`. It gives the failure, if there is one.
template <class K, class... A>
std::string interpret(const ir::Function& function, const K& kernel, const cube::Launch& launch,
                      const A&... arguments) {
  using namespace cube::detail;
  try {
    const auto run = [&](const Call& call) {
      const Invocation invocation{plan_launch(call, function.signature.target).cubes, {call.arguments, call.count}};
      check::Interpreter(function, check::KernelFacts(function), invocation).run();
    };
    with_call(kernel, launch, run, arguments...);
  } catch (const Failure& failure) {
    return failure.message;
  }
  return {};
}

inline int count(const ir::Function& function, Op op) {
  int found = 0;
  for (const ir::Node& node : function.nodes()) found += node.op == op;
  return found;
}

inline const ir::Node& first(const ir::Function& function, Op op) {
  for (const ir::Node& node : function.nodes()) {
    if (node.op == op) return node;
  }
  throw std::logic_error("there is no " + std::string(info(op).name) + " in\n" + to_text(function));
}

/// How many regions lie around a node, the kernel's body aside.
inline int depth(const ir::Function& function, const ir::Node& node) {
  return node.parent == ir::Function::body ? 0 : 1 + depth(function, function.node(function.region(node.parent).owner));
}

/// A function under construction, whose one parameter is a writable tensor of u32 and whose other is a u32.
struct Workbench {
  static constexpr ir::Type word = ir::Type::of(Scalar::u32);

  ir::Function function{{.name = "k",
                         .parameters = {{.kind = ir::ParameterKind::tensor, .type = word, .rank = 1, .writable = true},
                                        {.kind = ir::ParameterKind::scalar, .type = word}},
                         .index_type = Scalar::u32}};
  ir::Builder builder{function};
  ir::Value buffer = builder.value(Op::buffer, word.pointer_in(ir::Space::global));
  ir::Value unit = builder.value(Op::unit_index, word);

  ir::Value number(cube::u64 bits) { return builder.constant(word, bits); }
  ir::Value at(ir::Value index) { return builder.value(Op::offset, {buffer, index}); }
  const ir::Function& finish() {
    builder.add(Op::exit, {});
    return function;
  }
};

}  // namespace testing
