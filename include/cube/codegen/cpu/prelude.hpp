// What stands before a kernel for a processor: vector types, and the few functions that it needs. It has no #include.
#pragma once

#include <cube/codegen/literals.hpp>
#include <cube/ir/type.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::codegen::cpu {

/// Which encoding of `vpdpbusd`, the dot product of bytes, an x86 processor has.
enum class Vnni : u8 { none, avx, avx512 };

/// What the generated code may count on, beside the size of a vector.
struct Processor {
  bool is_x86 = false;
  bool (*has_function)(const char* name) = nullptr;  ///< in the library of vector math
  Vnni vnni = Vnni::none;
};

class Prelude {
 public:
  Prelude(const Processor& processor, u32 simd_bytes, u32 lanes)
      : processor(processor),
        lanes(lanes),
        has_avx2(processor.is_x86 && simd_bytes >= 32),
        has_avx512(processor.is_x86 && simd_bytes == 64),
        simd_bytes_(simd_bytes) {
    for (int type = 1; type < static_cast<int>(std::size(detail::scalar_facts)); ++type) {
      const auto [name, bytes] = detail::scalar_facts[type];
      detail::append(out_, {"typedef ", name, " ", name, "v __attribute__((vector_size(", bytes * lanes, ")));\n"});
    }
    std::string steps, copies;
    for (u32 lane = 0; lane < lanes; ++lane) detail::append_item(steps, {lane}), detail::append_item(copies, {"x"});
    detail::append(out_, {"#define STEPS(T) T{", steps, "}\n#define ALL(T, x) T{", copies, "}\n"});
    out_ +=
        "#define AS(x, T) __builtin_bit_cast(T, x)\n#define TO(x, T) __builtin_convertvector(x, T)\n"
        "#define CAST(x, T) T(x)\n#define USUALLY(x) __builtin_expect(!!(x), 1)\n"
        "#define __uint_as_float(x) AS(u32(x), f32)\n#define __longlong_as_double(x) AS(u64(x), f64)\n"
        "#define INLINE static inline __attribute__((always_inline))\n#define APART static __attribute__((noinline))\n"
        "#define EACH(u, mask) for (u32 rest = mask, u; rest != 0 && (u = __builtin_ctz(rest), true); rest &= rest - "
        "1)\n"
        "#define AT(T, p) (*({ typedef T Loose __attribute__((aligned(1))); (Loose*)(p); }))\n";
  }

  const Processor processor;
  const u32 lanes;
  const bool has_avx2, has_avx512;
  std::vector<std::string> imports;  ///< what the loader must give to `take_imports`

  /// A bool's vector has all bits of a lane set, or none.
  static std::string type_name(Scalar type, bool is_vector) {
    return !is_vector ? name_of(type) : type == Scalar::boolean ? "i32v" : text({name_of(type), "v"});
  }

  /// Whether the vectors of this type fill a register of x86's, which inline assembly can then name.
  bool fits_register(Scalar type) const {
    return processor.is_x86 && bytes_of(type) * lanes >= 16 && bytes_of(type) * lanes <= simd_bytes_;
  }

  bool has(const std::string& name) const { return names_.find(text({" ", name, " "})) != std::string::npos; }

  /// Gives `name`.
  std::string define(const std::string& name, Pieces definition) {
    if (has(name)) return name;
    detail::append(names_, {name, " "});
    detail::append(out_, definition);
    out_ += '\n';
    return name;
  }

  /// A function of the host's, as one of this type.
  std::string import(const std::string& name, const std::string& result, const std::string& parameters) {
    std::size_t k = 0;
    while (k < imports.size() && imports[k] != name) ++k;
    if (k == imports.size()) imports.push_back(name);
    return text({"((", result, " (*)(", parameters, "))imports[", k, "])"});
  }

  /// The function that gives one bit for each lane of a bool's vector.
  std::string bits() {
    const char* const body = !processor.is_x86
                                 ? "u32 b = 0; for (int i = 0; i < int(sizeof x / 4); ++i) b |= (x[i] & 1) << i;"
                             : lanes == 16 ? R"(u16 b; asm("vpmovd2m %1, %0" : "=k"(b) : "v"(x));)"
                             : lanes == 8  ? "u32 b = __builtin_ia32_movmskps256(AS(x, f32v));"
                                           : "u32 b = __builtin_ia32_movmskps(AS(x, f32v));";
    return define("bits", {"INLINE u32 bits(i32v x) { ", body, " return b; }"});
  }

  /// The library copies its imports itself. ThreadSanitizer does not see the loader reuse an address, and would take
  /// the host's writes to two libraries for a race.
  std::string str() const {
    return text({"static void* imports[", imports.size() + 1, "];\nextern \"C\" void take_imports(void* const* found) ",
                 "{ for (int k = 0; k < ", imports.size(), "; ++k) imports[k] = found[k]; }\n", out_});
  }

 private:
  u32 simd_bytes_;
  std::string out_ = scalar_definitions, names_ = " ";
};

}  // namespace cube::codegen::cpu
