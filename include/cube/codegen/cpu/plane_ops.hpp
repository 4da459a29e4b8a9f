// Writes shuffles and reductions over a plane. In a kernel that has any, the gang is a whole plane.
#pragma once

#include <cube/codegen/cpu/arithmetic/op_patterns.hpp>
#include <cube/codegen/cpu/context.hpp>
#include <string>

namespace cube::codegen::cpu {

/// The source is the same for all units, and so is the result.
inline void write_broadcast(Context& ctx, const ir::Node& node) {
  const ir::Value result = node.result();
  ctx.values.define(result);
  ctx.out.statement({"{ const u32 u = ", ctx.values.scalar(node.operands[2]), " % ", plane_dim, ";"});
  for (u32 k = 0; k < ctx.type(result).width; ++k)
    ctx.out.statement({ctx.values.get(result)[k], " = ", ctx.values.of_unit(node.operands[1], text({k})), ";"});
  ctx.out.statement({"}"});
}

/// With a constant distance, each vector of the result is one shuffle of at most two vectors of the operand.
inline void write_constant_shuffle(Context& ctx, const ir::Node& node) {
  const ir::Shuffle kind = node.get<ir::ShuffleAttributes>().kind;
  const auto distance = static_cast<u32>(ctx.function.constant_bits(node.operands[2]) % plane_dim);
  const auto source_of = [&](u32 u) {
    const u32 source = kind == ir::Shuffle::bit_xor ? u ^ distance
                       : kind == ir::Shuffle::up    ? u - distance
                                                    : u + distance;
    return source < plane_dim ? source : u;
  };
  const u32 lanes = ctx.gang.lanes, vectors = ctx.gang.vectors();
  const Exprs from = ctx.values.get(node.operands[1], Layout::soa);
  Exprs to;
  for (u32 k = 0; k < from.size(); ++k) {
    const u32 first = k % vectors * lanes, component = k / vectors * vectors, a = source_of(first) / lanes;
    u32 b = a;
    for (u32 u = first; u < first + lanes; ++u) {
      if (source_of(u) / lanes != a) b = source_of(u) / lanes;
    }
    const auto lane = [&](u32 i) {
      return source_of(first + i) % lanes + (source_of(first + i) / lanes == a ? 0 : lanes);
    };
    to.push_back(ctx.values.shuffle(ctx.type(node.result()).scalar, from[component + a], from[component + b], lane));
  }
  ctx.values.alias_temporaries(node.result(), to);
}

inline void write_shuffle(Context& ctx, const ir::Node& node) {
  const ir::Value result = node.result();
  if (ctx.layouts[result] == Layout::scalar) return write_broadcast(ctx, node);
  if (ctx.function.is_constant(node.operands[2])) return write_constant_shuffle(ctx, node);
  constexpr const char* sources[] = {"n", "u ^ n", "u - n", "u + n"};
  const char* const source = sources[static_cast<int>(node.get<ir::ShuffleAttributes>().kind)];
  ctx.values.define_through_array(result, [&](const std::string& array) {
    const std::string n = ctx.values.of_unit(node.operands[2]), value = ctx.values.of_unit(node.operands[1], "k");
    ctx.out.statement({"FOR_EACH(u, m) for (u32 k = 0; k < ", ctx.type(result).width,
                       "; ++k) { auto& own = ", ctx.values.element(array, result, "k"), "; const u32 n = ", n, " % ",
                       plane_dim, ", wanted = ", source, ", from = wanted < ", plane_dim,
                       " ? wanted : u; { const u32 u = from; own = ",
                       ctx.type(result).scalar == Scalar::boolean ? "-" : "", value, "; } }"});
  });
}

/// A full plane combines its vectors into one, and then the halves of that. Any other loops over its active units.
inline void write_reduce(Context& ctx, const ir::Node& node) {
  const Scalar type = ctx.type(node.result()).scalar;
  OpPattern combine(ctx.prelude, op_of(node.get<ir::ReduceAttributes>().update), type, type, ctx.all_active);
  if (!ctx.all_active) {
    ctx.values.define(node.result(), {"0"});
    const std::string total = ctx.values.scalar(node.result());
    ctx.out.statement({"{"});
    const std::string value = ctx.values.of_unit(node.operands[1]);
    return ctx.out.statement(
        {"FOR_EACH(u, m) ", total, " = rest == m ? ", value, " : ", combine.fill({total, value}), "; }"});
  }
  const Exprs vectors = ctx.values.get(node.operands[1], Layout::soa);
  std::string total = vectors[0];
  const auto accumulate = [&](const std::string& other) {
    total = ctx.values.temporary(vector_type(type), combine.fill({total, other}));
  };
  for (u32 k = 1; k < vectors.size(); ++k) accumulate(vectors[k]);
  for (u32 half = ctx.gang.lanes / 2; half > 0; half /= 2)
    accumulate(ctx.values.shuffle(type, total, total, [&](u32 i) { return i ^ half; }));
  ctx.values.define(node.result(), {total + "[0]"});
}

}  // namespace cube::codegen::cpu
