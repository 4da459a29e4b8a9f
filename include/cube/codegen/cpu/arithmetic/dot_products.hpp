// Writes `dot4` on vectors, with the best instructions that the CPU has for it.
//
// VNNI has one instruction for it. AVX2 has only `vpmaddubsw`, which adds pairs of products and saturates at 16 bits.
// That is exact if the unsigned bytes are small, and the smaller they are, the more results fit in 16 bits before they
// must be widened. So full bytes are split into nibbles, and a chain of up to eight `dot4`s is widened once.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/context.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

class DotProductWriter {
 public:
  explicit DotProductWriter(Context& ctx) : ctx_(ctx) {}

  /// Returns an expression for each vector of the result. The operands are in the result's layout.
  Exprs write(const ir::Node& node, Span<Exprs> operands) {
    Exprs results;
    if (node.op == Op::dot4_us && prelude_.has_avx2 && prelude_.features.vnni == Vnni::none) {
      results = extend_chain(node, operands);
    } else {
      for (std::size_t k = 0; k < operands[0].size(); ++k) {
        const std::string arguments = comma_list(operands.size(), [&](u32 i) { return as_i32(operands[i][k]); });
        results.push_back(text({unchained_function(node.op), "(", arguments, ")"}));
      }
    }
    const std::string type = vector_type(ctx_.type(node.result()).scalar);
    for (std::string& result : results) result = text({"AS(", result, ", ", type, ")"});
    return results;
  }

 private:
  /// Accumulators of 16 bits.
  struct NarrowSums {
    Exprs vectors = {};
    u32 bound = 0;  ///< the total, over all steps so far, of the largest unsigned byte that the step can have
  };
  /// `dot4`s of which each accumulates onto the one before. The value is `base + low + 16 * high`.
  struct Chain {
    Exprs base = {};
    u32 block = 0;  ///< No basic block has the number 0.
    Layout layout = Layout::soa;
    NarrowSums low = {}, high = {};
  };

  /// Two products of this with -128 just fit in 16 bits.
  static constexpr u32 max_bound = 128;

  static std::string as_i32(const std::string& vector) { return text({"AS(", vector, ", i32v)"}); }

  /// A chain continues only within one basic block, and in one layout, since that decides which lanes its sums are in.
  /// The widened result of every step is written, and the compiler drops those that only the next step would have used.
  Exprs extend_chain(const ir::Node& node, Span<Exprs> operands) {
    const u32 largest = largest_byte(node.operands[0]), block = ctx_.values.block();
    const Layout layout = ctx_.layouts[node.result()];
    const bool needs_nibbles = largest > max_bound;
    const u32 low = needs_nibbles ? 15 : largest, high = needs_nibbles ? 15 : 0;
    chains_.resize(ctx_.function.value_count());
    const Chain& earlier = chains_[node.operands[2].id];
    const bool continues = earlier.block == block && earlier.layout == layout && earlier.low.bound + low <= max_bound &&
                           earlier.high.bound + high <= max_bound;
    Chain chain = continues ? earlier : Chain{operands[2], block, layout};
    add_products(chain.low, low, needs_nibbles ? "$0 & 0x0f0f0f0f" : "$0", operands);
    if (needs_nibbles) add_products(chain.high, high, "$0 >> 4 & 0x0f0f0f0f", operands);

    Exprs results;
    for (std::size_t k = 0; k < chain.base.size(); ++k) {
      results.push_back(
          text({as_i32(chain.base[k]), " + ", dot2(), "(", chain.low.vectors[k], ", SPLAT(i32v, 0x10001))"}));
      if (!chain.high.vectors.empty())
        append(results.back(), {" + ", dot2(), "(", chain.high.vectors[k], ", SPLAT(i32v, 0x100010))"});
    }
    chains_[node.result().id] = std::move(chain);
    return results;
  }

  /// The addition is assembly too, or g++ would delay all additions to the chain's end and run out of registers.
  void add_products(NarrowSums& sums, u32 largest, const char* bytes_pattern, Span<Exprs> operands) {
    Exprs next;
    for (std::size_t k = 0; k < operands[0].size(); ++k) {
      const std::string bytes = fill_pattern(bytes_pattern, {as_i32(operands[0][k])});
      std::string value = text({instruction("vpmaddubsw"), "(", bytes, ", ", as_i32(operands[1][k]), ")"});
      if (!sums.vectors.empty()) value = text({instruction("vpaddw"), "(", sums.vectors[k], ", ", value, ")"});
      next.push_back(text({"narrow", narrow_count_++}));
      ctx_.out.statement({"i32v ", next.back(), "; ", next.back(), " = ", value, ";"});
    }
    sums = {std::move(next), sums.bound + largest};
  }

  /// An upper bound on the bytes of a word, which is below 255 if the word was masked with a constant.
  u32 largest_byte(ir::Value word) const {
    const ir::Function& function = ctx_.function;
    const ir::Node* node = &function.definition(word);
    if (node->op == Op::cast && contains(ir::Domain::word, function.type(node->operands[0]).scalar))
      node = &function.definition(node->operands[0]);
    if (node->op != Op::bit_and || !function.is_constant(node->operands[1])) return 255;
    const auto mask = static_cast<u32>(function.constant_bits(node->operands[1]));
    return std::max({mask & 255, mask >> 8 & 255, mask >> 16 & 255, mask >> 24});
  }

  /// Defines the function for a `dot4` that is not part of a chain.
  std::string unchained_function(Op op) {
    const std::string name = text({info(op).name, "_lanes"});
    const std::string body = !prelude_.has_avx2                     ? by_shifts(op)
                             : prelude_.features.vnni == Vnni::none ? by_halves(op)
                                                                    : by_vnni(op);
    return prelude_.define(name, {"INLINE i32v ", name, "(i32v a, i32v b, i32v c) { ", body, " }"});
  }

  static std::string by_shifts(Op op) {
    std::string sum = "return c";
    for (u32 shift = 0; shift < 32; shift += 8) {
      const auto byte = [&](const char* word, bool has_sign) {
        return has_sign ? text({"(", word, " << ", 24 - shift, " >> 24)"})
                        : text({"(", word, " >> ", shift, " & 255)"});
      };
      append(sum, {" + ", byte("a", op == Op::dot4_ss), " * ", byte("b", op != Op::dot4_uu)});
    }
    return sum + ";";
  }

  /// Multiplies the even and the odd bytes separately, extended to 16 bits. The operands have the same signedness.
  std::string by_halves(Op op) {
    return text({"typedef ", op == Op::dot4_ss ? "i16" : "u16", " H __attribute__((vector_size(sizeof a))); ",
                 "const H x = H(a), y = H(b); return c + (", dot2(), "(i32v(x << 8 >> 8), i32v(y << 8 >> 8)) + ",
                 dot2(), "(i32v(x >> 8), i32v(y >> 8)));"});
  }

  /// VNNI multiplies unsigned bytes by signed ones. Flipping the top bit converts one to the other, offset by 128.
  std::string by_vnni(Op op) {
    const char* const reg = prelude_.vector_constraint();
    prelude_.define("vpdpbusd", {"INLINE i32v vpdpbusd(i32v a, i32v b, i32v c) { asm(\"",
                                 prelude_.features.vnni == Vnni::avx ? "%{vex%} " : "", "vpdpbusd %2, %1, %0\" : \"+",
                                 reg, "\"(c) : \"", reg, "\"(a), \"", reg, "\"(b)); return c; }"});
    if (op == Op::dot4_us) return "return vpdpbusd(a, b, c);";
    return text({"const i32v top = SPLAT(i32v, i32(0x80808080)); return ",
                 op == Op::dot4_ss ? "vpdpbusd(a ^ top, b, c) - vpdpbusd(top, b, i32v{});"
                                   : "vpdpbusd(a, b ^ top, c) - vpdpbusd(a, top, i32v{});"});
  }

  /// Adds the products of the two signed halves of each word.
  std::string dot2() { return instruction("vpmaddwd"); }

  std::string instruction(const char* name) {
    const char* const reg = prelude_.vector_constraint();
    return prelude_.define(name,
                           {"INLINE i32v ", name, "(i32v a, i32v b) { i32v r; asm(\"", name, " %2, %1, %0\" : \"=", reg,
                            "\"(r) : \"", reg, "\"(a), \"", reg, "\"(b)); return r; }"});
  }

  Context& ctx_;
  Prelude& prelude_ = ctx_.prelude;
  std::vector<Chain> chains_;  // by the value that ends each; empty until a kernel has one
  u32 narrow_count_ = 0;
};

}  // namespace cube::codegen::cpu
