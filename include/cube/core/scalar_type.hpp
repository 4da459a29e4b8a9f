// Element types as run-time values.
#pragma once

#include <bit>
#include <cube/core/types.hpp>

namespace cube::detail {

enum class Scalar : u8 { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64, f16, bf16, e4m3, e5m2 };

constexpr bool is_signed(Scalar s) { return s >= Scalar::i8 && s <= Scalar::i64; }
constexpr bool is_unsigned(Scalar s) { return s >= Scalar::u8 && s <= Scalar::u64; }
constexpr bool is_integer(Scalar s) { return is_signed(s) || is_unsigned(s); }
constexpr bool is_float(Scalar s) { return s >= Scalar::f32; }
constexpr bool is_small_float(Scalar s) { return s >= Scalar::f16; }
/// These are only for storage: they have conversions, but no arithmetic.
constexpr bool is_byte_float(Scalar s) { return s >= Scalar::e4m3; }

/// Two limits of the language, and so the same on every device: the lanes of a `Vector`, and the bytes of one load or
/// store, to which arrays are aligned.
inline constexpr u32 max_vector_width = 16, max_access_bytes = 16;

struct ScalarFacts {
  const char* name;
  u32 bytes;
};
inline constexpr ScalarFacts scalar_facts[] = {{"bool", 1}, {"i8", 1},  {"i16", 2},  {"i32", 4},  {"i64", 8},
                                               {"u8", 1},   {"u16", 2}, {"u32", 4},  {"u64", 8},  {"f32", 4},
                                               {"f64", 8},  {"f16", 2}, {"bf16", 2}, {"e4m3", 1}, {"e5m2", 1}};

constexpr const char* name_of(Scalar s) { return scalar_facts[static_cast<int>(s)].name; }
constexpr u32 bytes_of(Scalar s) { return scalar_facts[static_cast<int>(s)].bytes; }
constexpr u32 bits_of(Scalar s) { return 8 * bytes_of(s); }

constexpr Scalar integer_type(bool has_sign, u32 bytes) {
  return static_cast<Scalar>(static_cast<int>(has_sign ? Scalar::i8 : Scalar::u8) + std::countr_zero(bytes));
}
constexpr Scalar unsigned_type(Scalar s) { return integer_type(false, bytes_of(s)); }

/// The *canonical form* of an element has 64 bits: a signed integer is sign-extended, an unsigned integer or the bits
/// of a float are zero-extended, and a bool is 0 or 1. This converts the low bits of `bits` to that form.
constexpr u64 canonical(Scalar s, u64 bits) {
  const u32 spare = 64 - bits_of(s);
  return is_signed(s) ? static_cast<u64>(static_cast<i64>(bits << spare) >> spare) : bits << spare >> spare;
}

/// The limits of an integer type or of bool, in canonical form.
constexpr u64 highest(Scalar s) { return s == Scalar::boolean ? 1 : ~u64{0} >> (64 - bits_of(s) + is_signed(s)); }
constexpr u64 lowest(Scalar s) { return is_signed(s) ? ~highest(s) : 0; }

}  // namespace cube::detail
