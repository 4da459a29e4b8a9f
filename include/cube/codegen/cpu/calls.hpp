// Writes the calls of subroutines, and the function around one's body. A whole gang calls it, with the execution mask.
//
// It takes a uniform parameter as scalars, and any other value as the vectors of the `soa` layout. It never suspends.
// Its local arrays are in a frame, which is a member of its caller's.
#pragma once

#include <cube/codegen/cpu/context.hpp>
#include <cube/codegen/subroutines.hpp>
#include <string>

namespace cube::codegen::cpu {

inline Exprs parameter_names(const Context& ctx, const ir::Node& parameter) {
  Exprs names;
  for (u32 k = 0; k < ctx.values.count(parameter.result()); ++k)
    names.push_back(text({"in", parameter.get<ir::ParameterAttributes>().index, "_", k}));
  return names;
}

inline void write_results(Context& ctx, const ir::Node& node) {
  u32 count = 0;
  for (const ir::Value result : node.operands) {
    for (const std::string& vector : ctx.values.get(result, Layout::soa))
      ctx.out.statement({"out", count++, " = ", vector, ";"});
  }
}

/// Wraps the statements that `ctx` has collected, preceded by the type of their frame.
inline std::string subroutine_function(const Context& ctx, u32 index, bool uses_longjmp) {
  const SubroutineInterface interface(ctx.function);
  std::string list =
      text({"char* const* __restrict buffers, const u32* __restrict cubes, Frame", index,
            "& __restrict f,\n    void* launch, u64 cube, u32 cube_x, u32 cube_y, u32 cube_z, u32 first, ", "u32 m",
            uses_longjmp ? ", Escape* escape" : ""});
  for (const ir::Node* const parameter : interface.parameters) {
    for (const std::string& name : parameter_names(ctx, *parameter))
      append_item(list, {ctx.values.type_name(parameter->result()), " ", name});
  }
  u32 count = 0;
  for (const ir::Value result : interface.results) {
    for (u32 k = 0; k < ctx.type(result).width * ctx.gang.vectors(); ++k)
      append_item(list, {vector_type(ctx.type(result).scalar), "& __restrict out", count++});
  }
  return text({"\nstruct Frame", index, " {\n", ctx.values.frame, "};\nNOINLINE int ",
               subroutine_name(ctx.function, index), "(", list, ") {\n", ctx.out.str(), "done:\n  return ",
               status_literal(GangStatus::done), ";\n}\n"});
}

inline void write_call(Context& ctx, const ir::Node& node) {
  const u32 index = node.get<ir::CallAttributes>().subroutine;
  const ir::Function& callee = subroutines_of(ctx.module.kernel)[index];
  if (const std::string member = text({"  Frame", index, " callee", index, ";\n"});
      ctx.values.frame.find(member) == std::string::npos)
    ctx.values.frame += member;
  std::string list = text({"buffers, cubes, f.callee", index, ", launch, cube, cube_x, cube_y, cube_z, first, ",
                           ctx.mask(), ctx.module.takes_escape[index] ? ", escape" : ""});
  for (const ir::Node* const parameter : SubroutineInterface(callee).parameters) {
    const Layout layout = parameter->get<ir::ParameterAttributes>().is_uniform ? Layout::scalar : Layout::soa;
    append_item(list, {comma_list(ctx.values.get(argument_for(node, *parameter), layout))});
  }
  std::vector<Exprs> results;
  for (const ir::Value result : node.results)
    append_item(list, {comma_list(results.emplace_back(ctx.values.variables_like(result, false, {})))});
  const std::string failed = status_literal(GangStatus::failed);
  ctx.out.statement({"if (", subroutine_name(callee, index), "(", list, ") == ", failed, ") return ", failed, ";"});
  for (u32 k = 0; k < node.results.size(); ++k) ctx.values.alias_temporaries(node.results[k], results[k]);
}

}  // namespace cube::codegen::cpu
