// Writes shuffles and reductions over a plane. In a kernel that has any, the gang has all the units of its plane.
// A small cube has a small gang, and the units past that are never active.
#pragma once

#include <cube/codegen/cpu/arithmetic/op_patterns.hpp>
#include <cube/codegen/cpu/context.hpp>
#include <string>

namespace cube::codegen::cpu {

/// The source is the same for all units, and so is the result.
inline void write_broadcast(Context& ctx, const ir::Node& node) {
  const ir::Value result = node.result();
  ctx.values.define(result);
  ctx.out.statement({"{ const u32 u = ", ctx.values.scalar(node.operands[2]), " % ", ctx.gang.units, ";"});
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
    return source < ctx.gang.units ? source : u;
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

/// The unit that `u` reads from, if there is one, given the operand `n`.
inline const char* source_expression(const ir::Node& shuffle) {
  constexpr const char* sources[] = {"n", "u ^ n", "u - n", "u + n"};
  return sources[static_cast<int>(shuffle.get<ir::ShuffleAttributes>().kind)];
}

/// Defines the function that picks lanes from all of a gang's vectors, `a` and perhaps `b`, by indices that it takes
/// modulo their number. For one register that is one instruction, such as `vpermd`. Clang has no builtin for it, but
/// finds the instruction in the loop.
inline std::string permute_function(Context& ctx, Scalar type) {
  const std::string vector = vector_type(type), name = "permute_" + vector;
  const std::string indices = vector_type(detail::integer_type(false, type == Scalar::boolean ? 4 : bytes_of(type)));
  const u32 lanes = ctx.gang.lanes;
  const bool has_two = ctx.gang.vectors() == 2;
  return ctx.prelude.define(name, {"INLINE ",
                                   vector,
                                   " ",
                                   name,
                                   "(u32v i, ",
                                   vector,
                                   " a",
                                   has_two ? text({", ", vector, " b"}) : "",
                                   ") {\n#ifdef __clang__\n  const u32v j = i % ",
                                   lanes,
                                   "; ",
                                   vector,
                                   " r; for (int k = 0; k < ",
                                   lanes,
                                   "; ++k) r[k] = ",
                                   has_two ? text({"i[k] & ", lanes, " ? b[j[k]] : "}) : "",
                                   "a[j[k]]; return r;\n#else\n  return __builtin_shuffle(a, ",
                                   has_two ? "b, " : "",
                                   "TO(i, ",
                                   indices,
                                   "));\n#endif\n}"});
}

/// A shuffle from any units, in a gang of one or two vectors. The compiler folds indices that turn out to be constants.
inline void write_permutation(Context& ctx, const ir::Node& node) {
  const Scalar element = ctx.type(node.result()).scalar;
  const Scalar type = is_small_float(element) ? unsigned_type(element) : element;
  const ir::Shuffle kind = node.get<ir::ShuffleAttributes>().kind;
  const bool is_shift = kind == ir::Shuffle::up || kind == ir::Shuffle::down;
  const u32 vectors = ctx.gang.vectors();
  // AVX2 permutes no lanes of under 32 bits across a register, so it is faster to widen them.
  const Scalar moved = ctx.prelude.has_avx2 && is_integer(type) && bytes_of(type) < 4 ? Scalar::u32 : type;
  const auto convert = [&](const std::string& vector, Scalar from, Scalar to) {
    return from == to ? vector : OpPattern(ctx.prelude, Op::cast, from, to, true).fill({&vector, 1});
  };
  const Exprs from = ctx.values.get(node.operands[1], Layout::soa);
  Exprs sources, to;
  for (const std::string& operand : ctx.values.get(node.operands[2], Layout::soa)) {
    const std::string source = ctx.values.temporary("u32v");
    ctx.out.statement({"{ const u32v u = IOTA(u32v) + ", sources.size() * ctx.gang.lanes, ", n = ", operand,
                       is_shift ? text({" % ", plane_dim}) : "", ", wanted = ", source_expression(node), "; ", source,
                       " = ", is_shift ? text({"wanted < ", ctx.gang.units, " ? wanted : u"}) : "wanted", "; }"});
    sources.push_back(source);
  }
  for (u32 k = 0; k < from.size(); ++k) {
    const std::string component =
        comma_list(vectors, [&](u32 i) { return convert(from[k / vectors * vectors + i], type, moved); });
    to.push_back(
        convert(text({permute_function(ctx, moved), "(", sources[k % vectors], ", ", component, ")"}), moved, type));
  }
  ctx.values.define(node.result(), to);
}

inline void write_shuffle(Context& ctx, const ir::Node& node) {
  const ir::Value result = node.result();
  if (ctx.layouts[result] == Layout::scalar) return write_broadcast(ctx, node);
  if (ctx.function.is_constant(node.operands[2])) return write_constant_shuffle(ctx, node);
  if (ctx.gang.vectors() <= 2) return write_permutation(ctx, node);
  ctx.values.define_through_array(result, [&](const std::string& array) {
    const std::string n = ctx.values.of_unit(node.operands[2]), value = ctx.values.of_unit(node.operands[1], "k");
    ctx.out.statement({"FOR_EACH(u, m) for (u32 k = 0; k < ", ctx.type(result).width,
                       "; ++k) { auto& own = ", ctx.values.element(array, result, "k"), "; const u32 n = ", n, " % ",
                       plane_dim, ", wanted = ", source_expression(node), ", from = wanted < ", ctx.gang.units,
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
