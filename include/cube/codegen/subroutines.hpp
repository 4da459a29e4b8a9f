// What both code generators need to know in order to declare and to call a subroutine.
#pragma once

#include <algorithm>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <string>
#include <vector>

namespace cube::codegen {

/// What is left of a subroutine's interface after the passes.
struct SubroutineInterface {
  explicit SubroutineInterface(const ir::Function& subroutine) {
    for (const ir::Node& node : subroutine.nodes()) {
      if (node.op == ir::Op::parameter) parameters.push_back(&node);
      if (node.op == ir::Op::results) results = node.operands;
      if (node.op != ir::Op::buffer) continue;
      const u32 position = node.get<ir::ArgumentAttributes>().parameter;
      if (std::ranges::find(buffers, position) == buffers.end()) buffers.push_back(position);
    }
  }

  std::vector<u32> buffers;  ///< their positions among the kernel's parameters
  std::vector<const ir::Node*> parameters;
  detail::Span<ir::Value> results;
};

inline ir::Value argument_for(const ir::Node& call, const ir::Node& parameter) {
  return call.operands[call.get<ir::CallAttributes>().written_end + parameter.get<ir::ParameterAttributes>().index];
}

inline std::string subroutine_name(const ir::Function& subroutine, u32 index) {
  return text({detail::identifier(subroutine.signature.subroutine_name), "_function", index});
}

}  // namespace cube::codegen
