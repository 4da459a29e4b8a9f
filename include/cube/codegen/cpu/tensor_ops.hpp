// Writes the matrix ops. AMX is native, while the instructions of a GPU's tensor cores and `cp.async` are emulated.
#pragma once

#include <cube/codegen/cpu/addresses.hpp>
#include <cube/codegen/cpu/amx.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// The copy is synchronous, so committing it and waiting for it need no code.
inline void write_copy_async(Context& ctx, const ir::Node& node) {
  const u32 size = ctx.type(node.operands[0]).bytes();
  ctx.out.statement({"{"});
  const std::string to = address_of_unit(ctx, node.operands[0]), from = address_of_unit(ctx, node.operands[1]);
  const std::string bytes = ctx.values.of_unit(node.operands[2]);
  const std::string whole = text({"__builtin_memcpy(", to, ", ", from, ", ", size, ");"});
  const std::string partial = text({"__builtin_memset(", to, ", 0, ", size, "); for (u32 i = 0; i < ", bytes, "; ++i) ",
                                    to, "[i] = ", from, "[i];"});
  ctx.out.statement(
      {"FOR_EACH(u, ", ctx.mask(), ") { if (", bytes, " == ", size, ") { ", whole, " continue; } ", partial, " } }"});
}

inline void write_mma(Context& ctx, const ir::Node& node) {
  std::vector<Exprs> operands;
  for (const ir::Value operand : node.operands) operands.push_back(ctx.values.get(operand, Layout::soa));
  ctx.values.define_through_array(node.result(), [&](const std::string& result) {
    const std::string arrays = comma_list(operands.size(), [&](u32 i) {
      return ctx.values.declare_array(vector_type(ctx.type(node.operands[i]).scalar), operands[i]);
    });
    ctx.out.statement({ctx.prelude.import("multiply", "void", "int, void*, void*, void*, void*"), "(",
                       static_cast<int>(ctx.type(node.operands[0]).scalar), ", ", result, ", ", arrays, ");"});
  });
}

/// As in `ldmatrix`, each unit gives the address of one row of an 8 x 8 matrix of 16-bit elements.
inline void write_load_matrices(Context& ctx, const ir::Node& node) {
  const auto matrices = node.get<ir::MatricesAttributes>();
  ctx.values.define_through_array(node.result(), [&](const std::string& array) {
    ctx.out.statement({"u16* rows[", plane_dim, "]; for (u32 u = 0; u < ", plane_dim, "; ++u) rows[u] = (u16*)",
                       address_of_unit(ctx, node.operands[0]), ";"});
    ctx.out.statement({"for (u32 i = 0; i < ", 64 * matrices.count, "; ++i) ((u16*)", array, ")[i] = ",
                       matrices.is_transposed ? "rows[i / 64 * 8 + i % 8][i / 8 % 8];" : "rows[i / 8][i % 8];"});
  });
}

inline void write_amx_multiply(Context& ctx, const ir::Node& node) {
  ctx.out.statement({"{"});
  std::string arguments = text({node.get<ir::AmxAttributes>().b_pitch * sizeof(u32)});
  for (const ir::Value operand : node.operands)
    append_item(arguments,
                {ctx.type(operand).is_value() ? ctx.values.of_unit(operand) : address_of_unit(ctx, operand)});
  ctx.out.statement({"FOR_EACH(u, ", ctx.mask(), ") ", ctx.prelude.define("amx_multiply", {amx_definitions}), "(",
                     arguments, "); }"});
}

}  // namespace cube::codegen::cpu
