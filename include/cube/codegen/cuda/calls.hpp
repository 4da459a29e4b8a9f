// Writes the calls of subroutines, and their declarations. One takes the buffers that it uses under their names in the
// kernel, then where to report a failure, and then its parameters. It returns a struct.
#pragma once

#include <cube/codegen/cuda/context.hpp>
#include <cube/codegen/cuda/interface.hpp>
#include <cube/codegen/subroutines.hpp>
#include <string>

namespace cube::codegen::cuda {

inline std::string parameter_name(const ir::Node& parameter) {
  return text({"in", parameter.get<ir::ParameterAttributes>().index});
}

/// The struct of the results, and the head of the function.
inline std::string subroutine_declaration(Context& ctx, u32 index) {
  const SubroutineInterface interface(ctx.function);
  std::string members, list;
  for (std::size_t k = 0; k < interface.results.size(); ++k)
    append(members, {ctx.values.type_name(interface.results[k]), " out", k, "; "});
  for (const u32 position : interface.buffers) {
    const ir::Parameter& buffer = ctx.function.signature.parameters[position];
    append_item(list,
                {buffer.writable ? "" : "const ", ctx.prelude.type_name(buffer.type), "* ", argument_name(position)});
  }
  if (ctx.function.info_layout.has_report_header) append_item(list, {"const ReportHeader reports, bool is_caller_ok"});
  for (const ir::Node* const parameter : interface.parameters)
    append_item(list, {ctx.values.type_name(parameter->result()), " ", parameter_name(*parameter)});
  return text({"struct Results", index, " { ", members, "};\n__device__ __noinline__ Results", index, " ",
               subroutine_name(ctx.function, index), "(", list, ")"});
}

inline void write_results(Context& ctx, const ir::Node& node) {
  const std::string list = comma_list(node.operands.size(), [&](u32 k) { return ctx.values.get(node.operands[k]); });
  ctx.out.statement({"return {", list, "};"});
}

inline void write_call(Context& ctx, const ir::Node& node) {
  const auto attributes = node.get<ir::CallAttributes>();
  const ir::Function& callee = subroutines_of(ctx.module.kernel)[attributes.subroutine];
  const SubroutineInterface interface(callee);
  std::string list;
  for (const u32 position : interface.buffers) append_item(list, {argument_name(position)});
  if (callee.info_layout.has_report_header) append_item(list, {"bounds.to, bounds.ok"});
  for (const ir::Node* const parameter : interface.parameters)
    append_item(list, {ctx.values.get(argument_for(node, *parameter))});
  const std::string results = ctx.out.fresh_name("call");
  ctx.out.statement({"const Results", attributes.subroutine, " ", results, " = ",
                     subroutine_name(callee, attributes.subroutine), "(", list, ");"});
  for (u32 k = 0; k < node.results.size(); ++k) ctx.values.alias(node.results[k], text({results, ".out", k}));
}

}  // namespace cube::codegen::cuda
