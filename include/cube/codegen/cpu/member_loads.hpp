// Loads neighbouring members of a struct that each unit finds at an index of its own, as in a tree or a list of
// neighbours. One load for each unit and a transposition take the place of a gather for each member.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/addresses.hpp>
#include <cube/codegen/cpu/strided.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// The load `first`, and those of the 1 or 3 words after its own, if they follow it with no side effect between.
inline std::vector<const ir::Node*> member_loads(const ir::Function& function, const ir::Node& first) {
  constexpr u32 max_distance = 64;
  const auto [base, begin] = split_constant_bytes(function, first.operands[0]);
  std::vector<const ir::Node*> loads;
  for (ir::NodeId id = first.id; loads.size() < 4 && id < first.id + max_distance; ++id) {
    const ir::Node& node = function.node(id);
    if (node.op == Op::constant) continue;
    if (node.parent != first.parent || !node.regions.empty() || node.results.size() != 1 || !is_pure(node)) break;
    if (node.op != Op::load || function.type(node.result()).width != 1 || function.type(node.result()).bytes() != 4)
      continue;
    if (split_constant_bytes(function, node.operands[0]) == std::pair(base, begin + 4 * loads.size()))
      loads.push_back(&node);
  }
  if (loads.size() < 2 || loads[0] != &first) return {};
  loads.resize(loads.size() == 4 ? 4 : 2);
  return loads;
}

/// Defines the function that loads `count` words for each lane, and gives a vector of each.
inline std::string members_function(Context& ctx, u32 count) {
  const u32 lanes = ctx.gang.lanes;
  const auto shuffle = [](const std::string& a, const std::string& b, u32 size, FunctionRef<u32(u32)> source) {
    return text({"__builtin_shufflevector(", a, ", ", b, ", ", comma_list(size, source), ")"});
  };
  const std::string name = text({"load_members", count});
  std::string code = text({"INLINE void ", name, "(char* p, const u32* index, u64 scale, u32v* r) {\n  typedef ",
                           count == 2 ? "u64 Part; typedef u64 Row __attribute__((vector_size(sizeof(u32v))));\n"
                                      : "u32 Part __attribute__((vector_size(16))); typedef u32v Row;\n"});
  // Row k holds the structs of the lanes k, k + count, and so on. That leaves squares to transpose.
  for (u32 row = 0; row < count; ++row) {
    Exprs parts;
    for (u32 lane = row; lane < lanes; lane += count)
      parts.push_back(text({"AT(Part, p + index[", lane, "] * scale)"}));
    for (u32 size = 8; count == 4 && parts.size() > 1; size *= 2) {
      for (std::size_t k = 0; k < parts.size() / 2; ++k)
        parts[k] = shuffle(parts[2 * k], parts[2 * k + 1], size, [](u32 i) { return i; });
      parts.resize(parts.size() / 2);
    }
    append(code, {"  r[", row, "] = AS((Row{", comma_list(parts), "}), u32v);\n"});
  }
  // Each round interleaves the rows of the upper half of a square with those of its lower half.
  const auto interleaved = [&](u32 row) {
    const auto source = [&](u32 i) { return i % 2 * lanes + i / count * count + (row % 2 * count + i % count) / 2; };
    return shuffle(text({"r[", row / 2, "]"}), text({"r[", (row + count) / 2, "]"}), lanes, source);
  };
  for (u32 round = 1; round < count; round *= 2) {
    append(code, {"  { const u32v s[] = {", comma_list(count, interleaved), "};"});
    for (u32 k = 0; k < count; ++k) append(code, {" r[", k, "] = s[", k, "];"});
    code += " }\n";
  }
  return ctx.prelude.define(name, {code, "}"});
}

/// The address has one term, a 32-bit index. An inactive unit reads what the first active one does.
inline void write_member_loads(Context& ctx, const Address& address, Span<const ir::Node*> loads) {
  const auto count = static_cast<u32>(loads.size());
  Exprs indices = ctx.values.get(address.terms[0].index, Layout::soa);
  for (std::string& index : indices) index = text({"AS(", index, ", u32v)"});
  const Exprs is_active = ctx.all_active ? Exprs() : ctx.values.from_bitmask("m", 1, Layout::soa);
  std::vector<Exprs> members(count);
  for (u32 k = 0; k < count; ++k) {
    for (u32 v = 0; v < indices.size(); ++v)
      members[k].push_back(ctx.values.temporary(vector_type(ctx.type(loads[k]->result()).scalar)));
  }
  ctx.out.statement({"{ u32v index[] = {", comma_list(indices), "}, r[", count, "];"});
  if (!ctx.all_active) ctx.out.statement({"const u32 spare = ((u32*)index)[__builtin_ctz(m)];"});
  for (u32 v = 0; v < is_active.size(); ++v)
    ctx.out.statement({"index[", v, "] = ", is_active[v], " ? index[", v, "] : SPLAT(u32v, spare);"});
  // Loading the indices back from memory is quicker than extracting them, which the compiler would otherwise do.
  ctx.out.statement({R"(asm("" : "+m"(index));)"});
  for (u32 v = 0; v < indices.size(); ++v) {
    ctx.out.statement({members_function(ctx, count), "(", address.base, ", (u32*)(index + ", v, "), ",
                       address.terms[0].scale, ", r);"});
    for (u32 k = 0; k < count; ++k)
      ctx.out.statement({members[k][v], " = AS(r[", k, "], ", vector_type(ctx.type(loads[k]->result()).scalar), ");"});
  }
  ctx.out.statement({"}"});
  for (u32 k = 0; k < count; ++k) ctx.values.alias_temporaries(loads[k]->result(), members[k]);
}

}  // namespace cube::codegen::cpu
