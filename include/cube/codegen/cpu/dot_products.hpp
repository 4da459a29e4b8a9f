// Writes `dot4` on vectors, with the best instructions that the processor has for it.
//
// VNNI does it in one. AVX2 has only `vpmaddubsw`, which adds products in pairs and saturates at 16 bits. That is exact
// if the unsigned bytes are small, and the smaller they are, the more results can be added up in 16 bits before they
// must be widened. So whole bytes are split into nibbles, and a chain of up to eight `dot4`s is widened only once.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/gang.hpp>
#include <cube/codegen/cpu/prelude.hpp>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <map>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

class DotProducts {
 public:
  using Names = std::vector<std::string>;
  using Op = ir::Op;

  DotProducts(const ir::Function& function, Prelude& prelude, SourceWriter& out)
      : function_(function), prelude_(prelude), out_(out) {}

  /// Gives an expression for each vector of the result. A chain continues only within one `block` of straight code,
  /// and in one `form`, since that decides which lanes its sums are in.
  Names write(const ir::Node& node, const Names (&operands)[3], u32 block, Form form) {
    const bool is_chained = node.op == Op::dot4_us && prelude_.has_avx2 && prelude_.processor.vnni == Vnni::none;
    Names made = is_chained ? extend_chain(node, operands, block, form) : Names();
    for (std::size_t k = 0; !is_chained && k < operands[0].size(); ++k) {
      made.push_back(text({whole_function(node.op), "(", as_i32(operands[0][k]), ", ", as_i32(operands[1][k]), ", ",
                           as_i32(operands[2][k]), ")"}));
    }
    const std::string type = Prelude::type_name(function_.type(node.result()).scalar, true);
    for (std::string& each : made) each = text({"AS(", each, ", ", type, ")"});
    return made;
  }

 private:
  /// Sums of 16 bits, and the sum of the largest unsigned bytes that have gone into them.
  struct NarrowSums {
    Names names = {};
    u32 load = 0;
  };
  /// Its value is `base + low + 16 * high`.
  struct Chain {
    Names base;
    u32 block;
    Form form;
    NarrowSums low = {}, high = {};
  };

  /// Two products of so much with -128 just fit in 16 bits.
  static constexpr u32 max_load = 128;

  static std::string as_i32(const std::string& name) { return text({"AS(", name, ", i32v)"}); }

  /// Each step's full result is written too. The compiler drops those that only the next step would have used.
  Names extend_chain(const ir::Node& node, const Names (&operands)[3], u32 block, Form form) {
    const u32 largest = largest_byte(node.operands[0]);
    const bool is_split = largest > max_load;
    const u32 low = is_split ? 15 : largest, high = is_split ? 15 : 0;
    const auto earlier = chains_.find(node.operands[2].id);
    const bool continues = earlier != chains_.end() && earlier->second.block == block && earlier->second.form == form &&
                           earlier->second.low.load + low <= max_load && earlier->second.high.load + high <= max_load;
    Chain chain = continues ? earlier->second : Chain{operands[2], block, form};
    add_products(chain.low, low, is_split ? "$0 & 0x0f0f0f0f" : "$0", operands);
    if (is_split) add_products(chain.high, high, "$0 >> 4 & 0x0f0f0f0f", operands);

    Names made;
    for (std::size_t k = 0; k < chain.base.size(); ++k) {
      made.push_back(text({as_i32(chain.base[k]), " + ", dot2(), "(", chain.low.names[k], ", ALL(i32v, 0x10001))"}));
      if (!chain.high.names.empty())
        detail::append(made.back(), {" + ", dot2(), "(", chain.high.names[k], ", ALL(i32v, 0x100010))"});
    }
    chains_.insert_or_assign(node.result().id, std::move(chain));
    return made;
  }

  /// The addition is assembly too, or g++ would put off all of a chain's until its end, and run out of registers.
  void add_products(NarrowSums& sums, u32 largest, const char* bytes, const Names (&operands)[3]) {
    Names next;
    for (std::size_t k = 0; k < operands[0].size(); ++k) {
      const std::string word = as_i32(operands[0][k]);
      std::string value =
          text({instruction("vpmaddubsw"), "(", fill_pattern(bytes, &word), ", ", as_i32(operands[1][k]), ")"});
      if (!sums.names.empty()) value = text({instruction("vpaddw"), "(", sums.names[k], ", ", value, ")"});
      next.push_back(text({"narrow", narrow_count_++}));
      out_.statement({"i32v ", next.back(), "; ", next.back(), " = ", value, ";"});
    }
    sums = {std::move(next), sums.load + largest};
  }

  /// A bound on each byte of a word, from the masks that made it.
  u32 largest_byte(ir::Value word) const {
    const ir::Node* made = &function_.definition(word);
    if (made->op == Op::cast && contains(ir::Domain::word, function_.type(made->operands[0]).scalar))
      made = &function_.definition(made->operands[0]);
    if (made->op != Op::bit_and || !function_.is_constant(made->operands[1])) return 255;
    const auto mask = static_cast<u32>(function_.constant_bits(made->operands[1]));
    return std::max({mask & 255, mask >> 8 & 255, mask >> 16 & 255, mask >> 24});
  }

  /// The function for a `dot4` that stands alone.
  std::string whole_function(Op op) {
    const std::string name = text({info(op).name, "_lanes"});
    const std::string body = !prelude_.has_avx2                      ? by_shifts(op)
                             : prelude_.processor.vnni == Vnni::none ? by_halves(op)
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
      detail::append(sum, {" + ", byte("a", op == Op::dot4_ss), " * ", byte("b", op != Op::dot4_uu)});
    }
    return sum + ";";
  }

  /// The even bytes and the odd ones, each extended to 16 bits. Both operands have one type here.
  std::string by_halves(Op op) {
    return text({"typedef ", op == Op::dot4_ss ? "i16" : "u16", " H __attribute__((vector_size(sizeof a))); ",
                 "const H x = H(a), y = H(b); return c + (", dot2(), "(i32v(x << 8 >> 8), i32v(y << 8 >> 8)) + ",
                 dot2(), "(i32v(x >> 8), i32v(y >> 8)));"});
  }

  /// It multiplies unsigned bytes by signed ones. Flipping a byte's top bit changes its kind, and its value by 128.
  std::string by_vnni(Op op) {
    prelude_.define("vpdpbusd", {"INLINE i32v vpdpbusd(i32v a, i32v b, i32v c) { asm(\"",
                                 prelude_.processor.vnni == Vnni::avx ? "%{vex%} " : "", "vpdpbusd %2, %1, %0\" : \"+",
                                 vector_register(), "\"(c) : \"", vector_register(), "\"(a), \"", vector_register(),
                                 "\"(b)); return c; }"});
    if (op == Op::dot4_us) return "return vpdpbusd(a, b, c);";
    return text({"const i32v top = ALL(i32v, i32(0x80808080)); return ",
                 op == Op::dot4_ss ? "vpdpbusd(a ^ top, b, c) - vpdpbusd(top, b, i32v{});"
                                   : "vpdpbusd(a, b ^ top, c) - vpdpbusd(a, top, i32v{});"});
  }

  /// Adds the products of the two signed halves of each word.
  std::string dot2() { return instruction("vpmaddwd"); }

  std::string instruction(const char* name) {
    return prelude_.define(name, {"INLINE i32v ", name, "(i32v a, i32v b) { i32v r; asm(\"", name,
                                  " %2, %1, %0\" : \"=", vector_register(), "\"(r) : \"", vector_register(),
                                  "\"(a), \"", vector_register(), "\"(b)); return r; }"});
  }

  const char* vector_register() const { return prelude_.has_avx512 ? "v" : "x"; }

  const ir::Function& function_;
  Prelude& prelude_;
  SourceWriter& out_;
  std::map<u32, Chain> chains_;  // by the value that ends each
  u32 narrow_count_ = 0;
};

}  // namespace cube::codegen::cpu
