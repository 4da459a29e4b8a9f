// The state that all parts of the CUDA code generator share while they write one kernel or subroutine.
#pragma once

#include <cube/codegen/cuda/cluster_exit.hpp>
#include <cube/codegen/cuda/early_exits.hpp>
#include <cube/codegen/cuda/values.hpp>
#include <cube/codegen/table_numbers.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <vector>

namespace cube::codegen::cuda {

/// What a kernel shares with its subroutines.
struct Module {
  const ir::Function& kernel;
  Prelude prelude = {};
  std::vector<ir::FaultSite> sites = {};  ///< A failure is reported with an index into these.
  TableNumbers tables = {};
};

struct Context {
  Context(Module& module, const ir::Function& lowered) : module(module), function(lowered) {}

  Module& module;
  const ir::Function& function;
  const EarlyExits exits{function};
  const ClusterExit cluster_exit{function};

  Prelude& prelude = module.prelude;
  SourceWriter out;
  ValueMap values{function, prelude, out};

  ir::Type type(ir::Value value) const { return function.type(value); }
  int architecture() const { return function.signature.target.architecture(); }
};

}  // namespace cube::codegen::cuda
