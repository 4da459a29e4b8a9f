// The types and helper functions that precede a CUDA kernel, which includes no header.
#pragma once

#include <cube/codegen/expressions.hpp>
#include <cube/codegen/literals.hpp>
#include <cube/ir/type.hpp>
#include <string>

namespace cube::codegen::cuda {

/// The type in which inline assembly takes a value. It has no 8-bit registers, and no constraint for a predicate.
inline Scalar register_type(Scalar type) {
  return type == Scalar::boolean ? Scalar::u32 : bytes_of(type) == 1 ? detail::integer_type(is_signed(type), 2) : type;
}
inline const char* constraint(Scalar type) {
  const u32 bytes = bytes_of(register_type(type));
  return bytes == 2 ? "h" : is_float(type) ? (bytes == 4 ? "f" : "d") : bytes == 4 ? "r" : "l";
}

/// Whether a vector's lanes are packed several to a 32-bit word, as a register holds them. If each lane were a
/// variable, every branch and loop would unpack and repack them.
constexpr bool is_packed(ir::Type type) {
  return type.scalar != Scalar::boolean && bytes_of(type.scalar) < 4 && type.bytes() >= 4;
}

/// It holds only the definitions that the kernel uses, each once.
class Prelude {
 public:
  void require(const std::string& definition) {
    if (out_.find(definition) == std::string::npos) out_ += definition;
  }

  /// A vector is an aligned struct, so that it is loaded and stored 16 bytes at a time.
  std::string type_name(ir::Type type) {
    std::string name = to_text(type.element());
    u32& defined = defined_widths_[static_cast<int>(type.scalar)];
    if (type.width > 1 && (defined & type.width) == 0) {
      defined |= type.width;
      const std::string members = is_packed(type) ? text({"u32 words[", type.bytes() / 4, "];"})
                                                  : text({name_of(type.scalar), " at[", type.width, "];"});
      require(text({"struct __align__(", type.alignment(), ") ", name, " { ", members, " };\n"}));
    }
    return name;
  }

  /// Defines the function that packs lanes into a word, and returns its name.
  const char* pack(ir::Type type) {
    require(
        R"(__device__ inline u32 pack(u16 a, u16 b) { u32 w; asm("mov.b32 %0, {%1, %2};" : "=r"(w) : "h"(a), "h"(b)); return w; })"
        "\n");
    if (bytes_of(type.scalar) == 1) {
      require(
          "__device__ inline u32 pack(u8 a, u8 b, u8 c, u8 d) { return __byte_perm(__byte_perm(a, b, 0x40), "
          "__byte_perm(c, d, 0x40), 0x5410); }\n");
    }
    return "pack";
  }

  /// Lane `k` of a word.
  std::string unpack(Scalar type, const std::string& word, u64 k) {
    if (bytes_of(type) == 1)
      return k == 0 ? text({name_of(type), "(", word, ")"}) : text({name_of(type), "(", word, " >> ", 8 * k, ")"});
    require(
        R"(__device__ inline u16 half_of(u32 w, int k) { u16 h[2]; asm("mov.b32 {%0, %1}, %2;" : "=h"(h[0]), "=h"(h[1]) : "r"(w)); return h[k]; })"
        "\n");
    return text({is_signed(type) ? "(i16)" : "", "half_of(", word, ", ", k, ")"});
  }

  const std::string& str() const { return out_; }

 private:
  std::string out_ = scalar_definitions;
  u32 defined_widths_[std::size(detail::scalar_facts)] = {};
};

}  // namespace cube::codegen::cuda
