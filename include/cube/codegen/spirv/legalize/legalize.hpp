// Takes a lowered function to the small part of the IR that SPIR-V has one instruction each for.
#pragma once

#include <cube/codegen/spirv/emulation/emulate_ops.hpp>
#include <cube/codegen/spirv/legalize/guarded_loads.hpp>
#include <cube/codegen/spirv/legalize/positions.hpp>
#include <cube/codegen/spirv/legalize/prints.hpp>
#include <cube/codegen/spirv/legalize/reports.hpp>
#include <cube/codegen/spirv/legalize/switches.hpp>
#include <cube/codegen/spirv/legalize/tables.hpp>
#include <cube/codegen/spirv/legalize/total_order.hpp>
#include <cube/codegen/spirv/legalize/votes.hpp>
#include <cube/codegen/spirv/legalize/whole_cube_barriers.hpp>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/explicit_fma.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/gpu/plane_masks.hpp>
#include <string>
#include <vector>

namespace cube::codegen::spirv {

/// What the host needs in order to run a legalized function, and to read what it leaves.
struct HostData {
  std::vector<ir::FaultSite> fault_sites;
  std::vector<PrintSite> print_sites;
  std::string tables;
};

/// The order matters, since a step may emit ops that a later one lowers.
inline ir::Function legalize(const ir::Function& lowered, HostData& host) {
  // A build without the cuda device leaves this pass out of the pipeline.
  ir::Function f = has_plane_mask(lowered) ? derive_plane_masks(lowered) : ir::Rewriter(lowered).run();
  add_hidden_parameters(f.signature);
  const bool needs_uniform_barriers = may_leave_before_barrier(f) || (has_barrier(f) && needs_padding(f));

  if (contains(f, Op::print)) f = PrintLowering(f, host.print_sites).run();
  // No op is left for the driver to contract, since allowing that would also let it reassociate.
  if (f.signature.options.fuse) f = ir::make_fma_explicit(f, ir::Contraction::all);
  f = merge_common_subexpressions(fold(emulate_ops(f)));
  if (contains(f, Op::constant_array)) f = TableLowering(f, host.tables).run();
  f = LoadFlattener(f).run();
  if (std::ranges::any_of(f.nodes(), is_seq_cst)) f = TotalOrderLowering(f).run();
  if (contains(f, Op::report)) f = ReportLowering(f, host.fault_sites).run();
  f = PositionLowering(f).run();
  if (contains(f, Op::switch_)) f = SwitchLowering(f).run();
  if (needs_uniform_barriers) f = make_barriers_uniform(f);
  if (contains(f, Op::sync_cube_any)) f = VoteLowering(f).run();
  return remove_dead_code(open_counted_loops(f));
}

}  // namespace cube::codegen::spirv
