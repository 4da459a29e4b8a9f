// Writes the lane-wise ops, and those that take vectors apart and put them together, for a processor.
#pragma once

#include <cube/codegen/cpu/dot_products.hpp>
#include <cube/codegen/cpu/values.hpp>

namespace cube::codegen::cpu {

class ArithmeticWriter : public ValueWriter {
 public:
  using ValueWriter::ValueWriter;

 protected:
  void write_lane_wise(const ir::Node& node) {
    const ir::Value result = node.result();
    const Form form = gang.form(result);
    if (form == Form::bits) return define(result, {as_bits(node)});
    const Scalar from = function.type(node.operands[node.op == Op::select ? 1 : 0]).scalar;
    const ir::Value last = node.operands.back();
    const bool is_vector = form != Form::scalar, is_one = function.is_constant(last) || function.type(last).width == 1;
    const bool has_one_count =
        is_vector && (node.op == Op::shl || node.op == Op::shr) && is_one && gang.uniformity().is_uniform(last);
    // Compilers multiply in place of such a division.
    const bool has_plain_divisor = (node.op == Op::div || node.op == Op::rem) && is_integer(from) &&
                                   function.is_constant(last) && static_cast<i64>(function.constant_bits(last)) > 0;
    const bool is_unfused = node.op == Op::add && node.get<ir::RoundingAttributes>().is_unfused;
    Names operands[3], made;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_scalar = i == 1 && (has_one_count || has_plain_divisor);
      operands[i] = is_scalar ? Names(name_count(result), scalar(last)) : in_form(node.operands[i], form);
    }
    if (is_vector && is_dot4(node.op)) return define(result, dot_products_.write(node, operands, block(), form));
    Speller speller(prelude, node.op, from, function.type(result).scalar, is_vector, has_one_count);
    for (u32 k = 0; k < name_count(result); ++k) {
      std::string x[3];
      for (std::size_t i = 0; i < node.operands.size(); ++i)
        x[i] = is_unfused ? rounded(from, operands[i][k], is_vector) : operands[i][k];
      made.push_back(has_plain_divisor ? text({x[0], node.op == Op::div ? " / " : " % ", x[1]}) : speller.apply(x));
    }
    define(result, made);
  }

  void write_compose(const ir::Node& node) {
    Names names;
    for (u32 k = 0; k < function.type(node.result()).width; ++k)
      detail::append_range(names, in_form(node.operands[node.op == Op::splat ? 0 : k], gang.form(node.result())));
    borrow(node.result(), names);
  }

  void write_extract(const ir::Node& node) {
    const ir::Value result = node.result();
    const u32 count = name_count(result);
    const Names all = in_form(node.operands[0], gang.form(result));
    Names names(count, type_of(result) + "{}");
    for (u32 k = 0; k < function.type(node.operands[0]).width; ++k)
      choose(node, k, names, Names(all.begin() + k * count, all.begin() + (k + 1) * count));
    borrow(result, names);
  }

  void write_insert(const ir::Node& node) {
    const Form form = gang.form(node.result());
    const Names all = in_form(node.operands[0], form), given = in_form(node.operands[2], form);
    Names names;
    for (u32 k = 0; k < function.type(node.result()).width; ++k) {
      Names own(all.begin() + k * given.size(), all.begin() + (k + 1) * given.size());
      choose(node, k, own, given);
      detail::append_range(names, own);
    }
    borrow(node.result(), names);
  }

  /// The units for which an integer is a constant.
  std::string bits_where(ir::Value value, u64 constant) {
    const Scalar type = function.type(value).scalar;
    const std::string number = literal(type, constant);
    if (gang.uniformity().is_uniform(value))
      return text({"(", scalar(value), " == ", number, " ? ", full_mask(), " : 0u)"});
    return compare_lanes(Op::equal, type, in_form(value, Form::split),
                         Names(gang.parts(), Speller::splat(type, number)));
  }

  std::string blend(Scalar type, bool is_vector, const std::string& where, const std::string& a, const std::string& b) {
    const std::string x[] = {where, a, b};
    return Speller(prelude, Op::select, type, type, is_vector).apply(x);
  }

  /// The operand of a sum that must not be fused with the product that made it.
  std::string rounded(Scalar type, const std::string& operand, bool is_vector) {
    if (!is_float(type) || is_small_float(type)) return operand;
    const std::string own = Prelude::type_name(type, is_vector);
    const char* const place = prelude.processor.is_x86 && (!is_vector || prelude.fits_register(type)) ? "x" : "m";
    return text({prelude.define("rounded_" + own, {"INLINE ", own, " rounded_", own, "(", own, " x) { asm(\"\" : \"+",
                                                   place, "\"(x)); return x; }"}),
                 "(", operand, ")"});
  }

 private:
  /// `names` become `others` where the node's lane is `k`.
  void choose(const ir::Node& node, u32 k, Names& names, const Names& others) {
    const ir::Value lane = node.operands[1];
    if (function.is_constant(lane)) {
      if (function.is_constant(lane, k)) names = others;
      return;
    }
    const bool is_vector = gang.form(node.result()) != Form::scalar;
    const std::string bits = variable("u32", false, bits_where(lane, k));
    const Names where = is_vector ? lanes_of(bits, 1, Form::split) : Names{bits};
    for (u32 i = 0; i < names.size(); ++i) {
      names[i] = variable(type_of(node.result()), false,
                          blend(function.type(node.result()).scalar, is_vector, where[i], others[i], names[i]));
    }
  }

  std::string compare_lanes(Op op, Scalar type, const Names& a, const Names& b) {
    std::string joined;
    for (u32 part = 0; part < gang.parts(); ++part) {
      const std::string x[] = {a[part], b[part], {}};
      detail::append(joined, {part == 0 ? "(" : " | ", prelude.bits(), "(",
                              Speller(prelude, op, type, Scalar::boolean, true).apply(x), ") << ", part * gang.lanes});
    }
    return joined + ")";
  }

  std::string as_bits(const ir::Node& node) {
    if (info(node.op).rule == ir::Rule::test) return compare_evenly(node);
    std::string x[3];
    for (std::size_t i = 0; i < node.operands.size(); ++i) x[i] = in_form(node.operands[i], Form::bits)[0];
    if (node.op == Op::bit_not) return text({x[0], " ^ ", full_mask()});
    return fill_pattern(node.op == Op::select    ? "($0 & $1) | (~$0 & $2)"
                        : node.op == Op::bit_and ? "$0 & $1"
                        : node.op == Op::bit_or  ? "$0 | $1"
                                                 : "$0 ^ $1",
                        x);
  }

  /// A guard on an index that rises from unit to unit mostly holds for all, and that takes one test of the last.
  std::string compare_evenly(const ir::Node& node) {
    constexpr i64 max_stride = 1 << 20;
    const ir::Value a = node.operands[0], b = node.operands[1];
    const Scalar type = function.type(a).scalar;
    const auto written = [&](ir::Value value) {
      Names parts;
      for (u32 part = 0; part < gang.parts(); ++part) {
        const auto stride = static_cast<u64>(gang.uniformity().stride(value));
        parts.push_back(text({"((STEPS(", name_of(type), "v) + ", part * gang.lanes, ") * ",
                              literal(type, canonical(type, stride)), " + ", scalar(value), ")"}));
      }
      return parts;
    };
    std::string each = compare_lanes(node.op, type, written(a), written(b));
    const i64 left = gang.uniformity().stride(a), right = gang.uniformity().stride(b);
    const bool is_ordering = node.op == Op::less || node.op == Op::less_equal;
    if (!is_ordering || (left != 0 && right != 0) || left + right < -max_stride || left + right > max_stride)
      return each;
    const auto end = [&](ir::Value value, bool is_highest) {
      const i64 stride = gang.uniformity().stride(value);
      return text({bytes_of(type) == 8 ? "__int128(" : "i64(", scalar(value), ") + ",
                   (stride > 0) == is_highest ? stride * (gang.units - 1) : 0});
    };
    // The end that the test does not bound must not wrap.
    const std::string is_unwrapped = left < 0    ? text({" && ", end(a, false), " >= ", literal(type, lowest(type))})
                                     : right > 0 ? text({" && ", end(b, true), " <= ", literal(type, highest(type))})
                                                 : "";
    return text({"USUALLY(", end(a, true), node.op == Op::less ? " < " : " <= ", end(b, false), is_unwrapped, ") ? ",
                 full_mask(), " : ", each});
  }

  DotProducts dot_products_{function, prelude, out};
};

}  // namespace cube::codegen::cpu
