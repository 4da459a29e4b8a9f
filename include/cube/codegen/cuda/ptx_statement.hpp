// Builds an `asm volatile` statement and its lists of operands.
#pragma once

#include <cube/codegen/cuda/context.hpp>
#include <string>

namespace cube::codegen::cuda {

/// The asm operand for the address of an lvalue in its own state space. That in another cube is generic.
inline std::string address_operand(ir::Type pointer, const std::string& lvalue) {
  if (pointer.space == ir::Space::cluster) return text({"\"l\"(&", lvalue, ")"});
  return text({pointer.space == ir::Space::shared ? "\"r\"(u32" : "\"l\"(u64", "(__cvta_generic_to_",
               name_of(pointer.space), "(&", lvalue, ")))"});
}

/// Each function that adds operands returns the PTX that refers to them. All outputs must be added before any input.
class PtxStatement {
 public:
  explicit PtxStatement(Context& ctx) : ctx_(ctx) {}

  /// `access` is "+" if the statement reads and writes the variable, and "=" if it only writes it.
  std::string output(const char* access, Scalar type, const std::string& variable) {
    return add(outputs_, text({"\"", access, constraint(type), "\"(", variable, ")"}));
  }
  /// The first `count` elements of an array.
  std::string outputs(const char* access, Scalar type, const std::string& array, u32 count) {
    return text({"{", comma_list(count, [&](u32 k) { return output(access, type, text({array, "[", k, "]"})); }), "}"});
  }

  std::string input(Scalar type, const std::string& expression) {
    return add(inputs_, text({"\"", constraint(type), "\"(", expression, ")"}));
  }
  std::string address(ir::Value pointer) {
    return text({"[", add(inputs_, address_operand(ctx_.type(pointer), ctx_.values.get(pointer))), "]"});
  }
  /// The 32-bit words of a vector, or one of so many equal `parts` of them.
  std::string words(ir::Value vector, u32 part = 0, u32 parts = 1) {
    const ir::Type type = ctx_.type(vector);
    const u32 count = type.bytes() / 4 / parts;
    const std::string list = comma_list(count, [&](u32 i) {
      const u32 k = part * count + i;
      const std::string word = is_packed(type) ? ctx_.values.word(vector, k) : ctx_.values.lane(vector, k);
      return input(Scalar::u32, type.scalar == Scalar::f32 ? text({"__float_as_uint(", word, ")"}) : word);
    });
    return text({"{", list, "}"});
  }

  void write(TextParts code, bool clobbers_memory = true) { write_quoted(detail::quote(text(code)), clobbers_memory); }
  void write_quoted(const std::string& literal, bool clobbers_memory = true) {
    ctx_.out.statement(
        {"asm volatile(", literal, " : ", outputs_, " : ", inputs_, clobbers_memory ? " : \"memory\");" : ");"});
  }

 private:
  std::string add(std::string& list, const std::string& operand) {
    append_item(list, {operand});
    return text({"%", count_++});
  }

  Context& ctx_;
  std::string outputs_, inputs_;
  u32 count_ = 0;
};

}  // namespace cube::codegen::cuda
