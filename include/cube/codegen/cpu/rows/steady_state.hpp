// Loop partitioning, as in Halide: decides whether a kernel is a stencil, and derives the *steady state* of one, which
// is the kernel as it runs far from the edges, without its edge tests, clamps and checks.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/analysis/gang.hpp>
#include <cube/codegen/cpu/rows/assumptions.hpp>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/constant_offsets.hpp>
#include <cube/passes/fold.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace cube::codegen::cpu {

class AssumptionApplier final : public ir::Rewriter {
 public:
  AssumptionApplier(const ir::Function& function, const Assumptions& assumptions)
      : Rewriter(function), assumptions_(assumptions) {}

 private:
  void rewrite(const ir::Node& node) override {
    if (node.results.size() != 1) return keep(node);
    const ir::Value value = node.result();
    if (const std::optional<bool> truth = assumptions_.truth(value)) return map(value, bool_constant(*truth));
    if (const ir::Value chosen = assumptions_.chosen(value)) return map(value, mapped(chosen));
    keep(node);
  }

  const Assumptions& assumptions_;
};

/// The steady state has little scalar work to share among units, so a gang of one vector keeps its code short and its
/// masked edges narrow. But several vectors share a loop's counter and addresses, and overlap in an inexact function.
inline u32 steady_units(const ir::Function& function, const Gang& of_kernel) {
  const bool gains_from_vectors = std::ranges::any_of(function.nodes(), [](const ir::Node& node) {
    return node.op == Op::loop || (info(node.op).is_lane_wise() && !info(node.op).has(ir::trait::exact));
  });
  return gains_from_vectors ? of_kernel.units : of_kernel.lanes;
}

struct SteadyState {
  SteadyState(const ir::Function& kernel, const Gang& of_kernel)
      : assumptions(kernel),
        function(ir::remove_dead_code(ir::merge_common_subexpressions(
            ir::separate_constant_offsets(ir::fold(AssumptionApplier(kernel, assumptions).run()))))),
        gang(function, of_kernel, steady_units(function, of_kernel)) {}

  const Assumptions assumptions;
  const ir::Function function;
  const Gang gang;
};

/// Rows interleave the gangs of several cubes, so the units must not cooperate, nor have arrays or calls, which need a
/// frame. The kernel must also be short, since it is compiled up to three times. Formulas have 32 bits.
inline bool can_run_by_rows(const ir::Function& kernel, const Gang& gang) {
  constexpr u32 max_nodes = 500;
  const auto is_obstacle = [](const ir::Node& node) {
    const ir::OpInfo& row = info(node.op);
    return row.has(ir::trait::convergent) || row.has(ir::trait::ordering) || row.has(ir::trait::tensor) ||
           is_allocation(node) || is_opaque(node) || node.op == Op::print;
  };
  return kernel.node_count() <= max_nodes && kernel.index_type() == Scalar::u32 &&
         kernel.signature.geometry.units.x % gang.units == 0 && std::ranges::none_of(kernel.nodes(), is_obstacle);
}

/// Whether all accesses are uniform or consecutive, and some buffer is read at neighbouring places. Others would gain
/// little for their compile time, or would lose the locality of their cubes, as a transposition or a product does.
inline bool is_stencil(const ir::Function& function, const ir::Uniformity& uniformity) {
  const bool may_count_rows =
      !contains(function, Op::loop) && std::ranges::any_of(function.nodes(), [](const ir::Node& node) {
        return node.op == Op::cube_index && node.get<ir::AxisAttributes>().axis != 0;
      });
  std::vector<std::pair<ir::Value, ir::Value>> reads;  // a buffer, and an index without its constant
  bool has_neighbours = false;
  for (const ir::Node& node : function.nodes()) {
    if (node.op == Op::offset && !uniformity.is_affine(node.operands[1])) return false;
    if (node.op != Op::load) continue;
    const ir::Node& element = function.definition(node.operands[0]);
    if (element.op != Op::offset || uniformity.stride(element.operands[1]) != 1) continue;
    const ir::Node& sum = function.definition(element.operands[1]);
    const bool has_constant = sum.op == Op::add && function.is_constant(sum.operands[1]);
    const ir::Value variable = has_constant ? sum.operands[0] : element.operands[1];
    for (const auto& [buffer, other] : reads)
      has_neighbours |= buffer == element.operands[0] && (other == variable || may_count_rows);
    reads.emplace_back(element.operands[0], variable);
  }
  return has_neighbours;
}

/// Null unless the kernel should run by rows.
inline std::unique_ptr<SteadyState> find_steady_state(const ir::Function& kernel, const Gang& gang) {
  if (!can_run_by_rows(kernel, gang)) return nullptr;
  auto steady = std::make_unique<SteadyState>(kernel, gang);
  return is_stencil(steady->function, steady->gang.uniformity()) ? std::move(steady) : nullptr;
}

}  // namespace cube::codegen::cpu
