// The state that all parts of the CUDA code generator share while they write one kernel.
#pragma once

#include <cube/codegen/cuda/cluster_exit.hpp>
#include <cube/codegen/cuda/early_exits.hpp>
#include <cube/codegen/cuda/values.hpp>

namespace cube::codegen::cuda {

struct Context {
  explicit Context(const ir::Function& lowered) : function(lowered) {}

  const ir::Function& function;
  const EarlyExits exits{function};
  const ClusterExit cluster_exit{function};

  Prelude prelude;
  SourceWriter out;
  ValueMap values{function, prelude, out};

  ir::Type type(ir::Value value) const { return function.type(value); }
  int architecture() const { return function.signature.target.architecture(); }
};

}  // namespace cube::codegen::cuda
