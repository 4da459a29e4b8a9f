// Defines the element types in generated C++, and writes literals of them.
#pragma once

#include <bit>
#include <charconv>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/evaluate.hpp>
#include <string>
#include <string_view>

namespace cube::codegen {

using detail::Scalar;

inline constexpr const char* scalar_definitions =
    "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
    "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;\n"
    "typedef float f32; typedef double f64; typedef u16 f16, bf16; typedef u8 e4m3, e5m2;\n";

inline std::string float_literal(Scalar type, u64 bits) {
  const bool is_f32 = type == Scalar::f32;
  if (ir::evaluation::magnitude(type, bits) >= ir::evaluation::infinity(type)) {
    return text(
        {is_f32 ? "__uint_as_float(0x" : "__longlong_as_double(0x", detail::hex_text(bits, 2 * bytes_of(type)), ")"});
  }
  char digits[32];  // for the shortest decimal number that parses to the same bits
  char* const end = is_f32 ? std::to_chars(digits, std::end(digits), std::bit_cast<f32>(static_cast<u32>(bits))).ptr
                           : std::to_chars(digits, std::end(digits), std::bit_cast<f64>(bits)).ptr;
  const std::string_view number(digits, static_cast<std::size_t>(end - digits));
  return text({number, number.find_first_of(".e") == std::string_view::npos ? ".0" : "", is_f32 ? "f" : ""});
}

/// An expression that has exactly this type and these bits.
inline std::string literal(Scalar type, u64 bits) {
  if (is_small_float(type)) return text({name_of(type), "(0x", detail::hex_text(bits, 2 * bytes_of(type)), ")"});
  if (is_float(type)) return float_literal(type, bits);
  if (type == Scalar::boolean) return bits != 0 ? "true" : "false";
  if (bytes_of(type) < 4) return text({name_of(type), "(", static_cast<i64>(bits), ")"});
  const char* const suffix = bytes_of(type) == 8 ? "ll" : "";
  if (is_unsigned(type)) return text({bits, "u", suffix});
  return bits == lowest(type) ? text({"(-", highest(type), suffix, " - 1)"}) : text({static_cast<i64>(bits), suffix});
}

}  // namespace cube::codegen
