// The vector types, macros and helper functions that precede a kernel for the cpu device, which includes no header.
#pragma once

#include <algorithm>
#include <cube/codegen/expressions.hpp>
#include <cube/codegen/literals.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// Which encoding of `vpdpbusd`, the dot product of bytes, an x86 CPU has.
enum class Vnni : u8 { none, avx, avx512 };

/// What the generated code may rely on, apart from the vector size, which the target gives.
struct CpuFeatures {
  bool is_x86 = false;
  bool (*has_vector_function)(const char* name) = nullptr;  ///< whether the vector math library has this symbol
  Vnni vnni = Vnni::none;
};

/// Each lane of a vector of bools has all its 32 bits set, or none.
inline std::string vector_type(Scalar type) { return type == Scalar::boolean ? "i32v" : text({name_of(type), "v"}); }
inline std::string type_name(Scalar type, bool is_vector) { return is_vector ? vector_type(type) : name_of(type); }

/// A vector with `scalar` in each lane.
inline std::string splat(Scalar type, const std::string& scalar) {
  return text(
      {"SPLAT(", vector_type(type), ", ", type == Scalar::boolean ? text({"-i32(", scalar, ")"}) : scalar, ")"});
}

/// AS is a bit cast, and TO and CAST convert a vector and a scalar. FOR_EACH loops over the set bits of a mask, and AT
/// is an unaligned lvalue.
inline constexpr const char* common_macros = R"(#define AS(x, T) __builtin_bit_cast(T, x)
#define TO(x, T) __builtin_convertvector(x, T)
#define CAST(x, T) T(x)
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define __uint_as_float(x) AS(u32(x), f32)
#define __longlong_as_double(x) AS(u64(x), f64)
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define FOR_EACH(u, mask) for (u32 rest = mask, u; rest != 0 && (u = __builtin_ctz(rest), true); rest &= rest - 1)
#define AT(T, p) (*({ typedef T Loose __attribute__((aligned(1))); (Loose*)(p); }))
)";

class Prelude {
 public:
  Prelude(const CpuFeatures& features, u32 simd_bytes, u32 lanes, bool has_fast_math)
      : features(features),
        lanes(lanes),
        has_avx2(features.is_x86 && simd_bytes >= 32),
        has_avx512(features.is_x86 && simd_bytes == 64),
        has_fast_math(has_fast_math),
        simd_bytes_(simd_bytes) {
    for (int type = 1; type < static_cast<int>(std::size(detail::scalar_facts)); ++type) {
      const auto [name, bytes] = detail::scalar_facts[type];
      append(out_, {"typedef ", name, " ", name, "v __attribute__((vector_size(", bytes * lanes, ")));\n"});
    }
    append(out_, {"#define IOTA(T) T{", comma_list(lanes, [](u32 lane) { return lane; }), "}\n"});
    append(out_, {"#define SPLAT(T, x) T{", comma_list(lanes, [](u32) { return "x"; }), "}\n", common_macros});
  }

  const CpuFeatures features;
  const u32 lanes;
  const bool has_avx2, has_avx512, has_fast_math;
  std::vector<std::string> imports;  ///< the host functions whose addresses the loader must pass to `take_imports`

  /// Whether a vector of this type is exactly one x86 register, and so can be an operand of inline assembly.
  bool fits_register(Scalar type) const {
    return features.is_x86 && bytes_of(type) * lanes >= 16 && bytes_of(type) * lanes <= simd_bytes_;
  }
  /// The inline assembly constraint for any of the vector registers.
  const char* vector_constraint() const { return has_avx512 ? "v" : "x"; }

  bool is_defined(const std::string& name) const { return std::ranges::find(defined_, name) != defined_.end(); }

  /// Adds a definition unless there is one of that name, and returns the name.
  std::string define(const std::string& name, TextParts definition) {
    if (is_defined(name)) return name;
    defined_.push_back(name);
    append(out_, {text(definition), "\n"});
    return name;
  }

  /// An expression for a function of the host program, cast to this signature.
  std::string import(const std::string& name, const std::string& result, const std::string& parameters) {
    const std::ptrdiff_t index = std::ranges::find(imports, name) - imports.begin();
    if (index == std::ssize(imports)) imports.push_back(name);
    return text({"((", result, " (*)(", parameters, "))imports[", index, "])"});
  }

  /// The function that returns one bit for each lane of a vector of bools.
  std::string movemask() {
    const char* const body = !features.is_x86
                                 ? "u32 b = 0; for (int i = 0; i < int(sizeof x / 4); ++i) b |= (x[i] & 1) << i;"
                             : lanes == 16 ? R"(u16 b; asm("vpmovd2m %1, %0" : "=k"(b) : "v"(x));)"
                             : lanes == 8  ? "u32 b = __builtin_ia32_movmskps256(AS(x, f32v));"
                                           : "u32 b = __builtin_ia32_movmskps(AS(x, f32v));";
    return define("bits", {"INLINE u32 bits(i32v x) { ", body, " return b; }"});
  }

  /// The shared object fills in its table of imports itself. ThreadSanitizer does not see the loader reuse an address,
  /// and would report a race if the host wrote to the tables of two objects.
  std::string str() const {
    return text({"static void* imports[", imports.size() + 1, "];\nextern \"C\" void take_imports(void* const* found) ",
                 "{ for (int k = 0; k < ", imports.size(), "; ++k) imports[k] = found[k]; }\n", out_});
  }

 private:
  u32 simd_bytes_;
  std::string out_ = scalar_definitions;
  std::vector<std::string> defined_;
};

}  // namespace cube::codegen::cpu
