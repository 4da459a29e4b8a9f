// Writes the lane-wise ops, and those that build IR vectors and take them apart.
#pragma once

#include <cube/codegen/cpu/arithmetic/dot_products.hpp>
#include <cube/codegen/cpu/arithmetic/op_patterns.hpp>
#include <cube/codegen/cpu/context.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// The bitmask of the units for which the comparison of `a` and `b` holds. Both are in vectors.
inline std::string compare_vectors(Context& ctx, Op op, Scalar type, const Exprs& a, const Exprs& b) {
  Exprs results;
  for (u32 k = 0; k < ctx.gang.vectors(); ++k)
    results.push_back(OpPattern(ctx.prelude, op, type, Scalar::boolean, true).fill({a[k], b[k]}));
  return ctx.values.to_bitmask(results);
}

/// The bitmask of the units in which an integer equals a constant.
inline std::string units_equal_to(Context& ctx, ir::Value value, u64 constant) {
  const Scalar type = ctx.type(value).scalar;
  const std::string number = literal(type, constant);
  if (ctx.uniformity.is_uniform(value))
    return ctx.values.broadcast_bit(text({ctx.values.scalar(value), " == ", number}));
  return compare_vectors(ctx, Op::equal, type, ctx.values.get(value, Layout::soa),
                         Exprs(ctx.gang.vectors(), splat(type, number)));
}

class ArithmeticWriter {
 public:
  explicit ArithmeticWriter(Context& ctx) : ctx_(ctx), dot_products_(ctx) {}

  void write_lane_wise(const ir::Node& node) {
    const ir::Function& function = ctx_.function;
    const ir::Value result = node.result(), last = node.operands.back();
    const Layout layout = ctx_.layouts[result];
    if (layout == Layout::bitmask) return ctx_.values.define(result, {compute_bitmask(node)});
    const Scalar from = ctx_.type(node.operands[node.op == Op::select ? 1 : 0]).scalar;
    const bool is_vector = is_in_vectors(layout);
    const bool has_scalar_count = is_vector && (node.op == Op::shl || node.op == Op::shr) &&
                                  (function.is_constant(last) || ctx_.type(last).width == 1) &&
                                  ctx_.uniformity.is_uniform(last);
    // This needs no guard, and the compiler turns it into a multiplication.
    const bool has_constant_divisor = (node.op == Op::div || node.op == Op::rem) && is_integer(from) &&
                                      function.is_constant(last) && static_cast<i64>(function.constant_bits(last)) > 0;
    const bool is_unfused = node.op == Op::add && node.get<ir::RoundingAttributes>().is_unfused;
    const u32 count = ctx_.values.count(result);
    std::vector<Exprs> operands;
    for (const ir::Value operand : node.operands) {
      const bool stays_scalar = operands.size() == 1 && (has_scalar_count || has_constant_divisor);
      operands.push_back(stays_scalar ? Exprs(count, ctx_.values.scalar(operand)) : ctx_.values.get(operand, layout));
    }
    if (is_vector && is_dot4(node.op)) return ctx_.values.define(result, dot_products_.write(node, operands));
    OpPattern pattern(ctx_.prelude, node.op, from, ctx_.type(result).scalar, is_vector, has_scalar_count);
    Exprs results;
    for (u32 k = 0; k < count; ++k) {
      Exprs x;
      for (const Exprs& operand : operands)
        x.push_back(is_unfused ? prevent_fusion(ctx_.prelude, from, operand[k], is_vector) : operand[k]);
      results.push_back(has_constant_divisor ? text({x[0], node.op == Op::div ? " / " : " % ", x[1]})
                                             : pattern.fill(x));
    }
    ctx_.values.define(result, results);
  }

  /// Writes a `compose` or a `splat`.
  void write_compose(const ir::Node& node) {
    const ir::Value result = node.result();
    Exprs all;
    for (u32 k = 0; k < ctx_.type(result).width; ++k)
      detail::append_range(all, ctx_.values.get(node.operands[node.op == Op::splat ? 0 : k], ctx_.layouts[result]));
    ctx_.values.alias_temporaries(result, all);
  }

  void write_extract(const ir::Node& node) {
    const ir::Value result = node.result();
    const u32 count = ctx_.values.count(result);
    const Exprs all = ctx_.values.get(node.operands[0], ctx_.layouts[result]);
    Exprs chosen(count, ctx_.values.type_name(result) + "{}");
    for (u32 k = 0; k < ctx_.type(node.operands[0]).width; ++k)
      chosen = select_by_index(node, k, component(all, k, count), chosen);
    ctx_.values.alias_temporaries(result, chosen);
  }

  void write_insert(const ir::Node& node) {
    const Layout layout = ctx_.layouts[node.result()];
    const Exprs old = ctx_.values.get(node.operands[0], layout), inserted = ctx_.values.get(node.operands[2], layout);
    Exprs all;
    for (u32 k = 0; k < ctx_.type(node.result()).width; ++k)
      detail::append_range(all, select_by_index(node, k, inserted, component(old, k, inserted.size())));
    ctx_.values.alias_temporaries(node.result(), all);
  }

 private:
  /// Component `k` of a value that has `count` expressions for each.
  static Exprs component(const Exprs& all, u32 k, std::size_t count) {
    return Exprs(all.data() + k * count, all.data() + (k + 1) * count);
  }

  /// `matched` in the units where the index of an `extract` or `insert` is `k`, and `otherwise` in the rest.
  Exprs select_by_index(const ir::Node& node, u32 k, const Exprs& matched, Exprs otherwise) {
    const ir::Value index = node.operands[1], result = node.result();
    if (ctx_.function.is_constant(index)) return ctx_.function.is_constant(index, k) ? matched : otherwise;
    const bool is_vector = ctx_.layouts[result] != Layout::scalar;
    const std::string mask = ctx_.values.temporary("u32", units_equal_to(ctx_, index, k));
    const Exprs where = is_vector ? ctx_.values.from_bitmask(mask, 1, Layout::soa) : Exprs{mask};
    const Scalar type = ctx_.type(result).scalar;
    OpPattern select(ctx_.prelude, Op::select, type, type, is_vector);
    for (u32 i = 0; i < otherwise.size(); ++i)
      otherwise[i] =
          ctx_.values.temporary(ctx_.values.type_name(result), select.fill({where[i], matched[i], otherwise[i]}));
    return otherwise;
  }

  std::string compute_bitmask(const ir::Node& node) {
    if (info(node.op).rule == ir::Rule::test) return compare_affine(node);
    Exprs masks;
    for (const ir::Value operand : node.operands) masks.push_back(ctx_.values.bitmask(operand));
    if (node.op == Op::bit_not) return text({masks[0], " ^ ", ctx_.gang.full_mask()});
    return fill_pattern(node.op == Op::select ? "($0 & $1) | (~$0 & $2)" : bitwise_pattern(node.op), masks);
  }

  /// Compares two affine integers. A guard on an index usually holds for all units, which one scalar test of the most
  /// extreme unit shows. Only if that fails are the lanes compared.
  std::string compare_affine(const ir::Node& node) {
    constexpr i64 max_stride = 1 << 20;
    const ir::Value a = node.operands[0], b = node.operands[1];
    const Scalar type = ctx_.type(a).scalar;
    const auto in_vectors = [&](ir::Value value) {
      const std::string stride = literal(type, canonical(type, static_cast<u64>(ctx_.uniformity.stride(value))));
      Exprs vectors;
      for (u32 k = 0; k < ctx_.gang.vectors(); ++k) {
        vectors.push_back(text({"((IOTA(", vector_type(type), ") + ", k * ctx_.gang.lanes, ") * ", stride, " + ",
                                ctx_.values.scalar(value), ")"}));
      }
      return vectors;
    };
    std::string by_lanes = compare_vectors(ctx_, node.op, type, in_vectors(a), in_vectors(b));
    const i64 left = ctx_.uniformity.stride(a), right = ctx_.uniformity.stride(b);
    if ((left != 0 && right != 0) || left + right < -max_stride || left + right > max_stride) return by_lanes;
    if (node.op == Op::equal || node.op == Op::not_equal) {
      if (left + right < 0 || bytes_of(type) < 4) return by_lanes;
      // The uniform operand lies outside the range of the other, as an edge usually does.
      const char* const bits = name_of(unsigned_type(type));
      return text({"LIKELY(", bits, "(", bits, "(", ctx_.values.scalar(left != 0 ? b : a), ") - ",
                   ctx_.values.scalar(left != 0 ? a : b), ") > ", (left + right) * (ctx_.gang.units - 1), "u) ? ",
                   node.op == Op::equal ? "0u" : ctx_.gang.full_mask(), " : ", by_lanes});
    }
    const auto extreme = [&](ir::Value value, bool is_max) {
      const i64 stride = ctx_.uniformity.stride(value);
      return text({bytes_of(type) == 8 ? "__int128(" : "i64(", ctx_.values.scalar(value), ") + ",
                   (stride > 0) == is_max ? stride * (ctx_.gang.units - 1) : 0});
    };
    // The extreme that the comparison does not bound must not wrap around.
    const std::string no_wrap = left < 0    ? text({" && ", extreme(a, false), " >= ", literal(type, lowest(type))})
                                : right > 0 ? text({" && ", extreme(b, true), " <= ", literal(type, highest(type))})
                                            : "";
    return text({"LIKELY(", extreme(a, true), node.op == Op::less ? " < " : " <= ", extreme(b, false), no_wrap, ") ? ",
                 ctx_.gang.full_mask(), " : ", by_lanes});
  }

  Context& ctx_;
  DotProductWriter dot_products_;
};

}  // namespace cube::codegen::cpu
