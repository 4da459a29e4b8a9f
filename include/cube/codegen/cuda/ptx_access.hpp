// Loads and stores of global memory in PTX, for those that have a cache hint or a predicate.
#pragma once

#include <cube/codegen/cuda/prelude.hpp>
#include <cube/core/options.hpp>
#include <string>

namespace cube::codegen::cuda {

/// CUDA's own __ldcs would not do, since it may be moved across a store to the same place.
struct PtxAccess {
  ir::Type type;
  Cache cache;
  bool is_load;
  bool is_unchanging;  ///< Nothing writes that memory, so the load may move freely.
  bool is_masked;      ///< The load takes a bool, and gives zero where that is false.

  /// Defines the function, and gives its name. Overloading would not tell f16 from u16, which are one C++ type.
  std::string define(Prelude& prelude) const {
    const std::string element = prelude.type_name(type);
    std::string name = text({is_load ? "load" : "store", qualifiers(), is_masked ? ".if." : ".", element}), body;
    name = detail::identifier(name);
    for (u32 first = 0; first < type.bytes(); first += type.alignment()) body += instruction(first);
    const std::string words =
        text({word_bytes() == 4 ? "  u32" : "  u16", " w[", type.bytes() / word_bytes(), "] = {};"});
    prelude.require(is_load ? text({"__device__ inline ", element, " ", name, "(const ", element,
                                    is_masked ? "* p, bool on" : "* p", ") {\n", words, "\n", body, "  ", element,
                                    " x; memcpy(&x, w, sizeof x); return x;\n}\n"})
                            : text({"__device__ inline void ", name, "(", element, "* p, ", element, " x) {\n", words,
                                    " memcpy(w, &x, sizeof x);\n", body, "}\n"}));
    return name;
  }

 private:
  u32 word_bytes() const { return type.bytes() < 4 ? type.bytes() : 4; }

  std::string qualifiers() const {
    constexpr const char* hints[] = {"", ".cs", ".cg"};
    return text({hints[static_cast<int>(cache)], is_unchanging ? ".nc" : ""});
  }

  /// For up to 16 bytes, from the byte `first` on.
  std::string instruction(u32 first) const {
    const u32 count = type.alignment() / word_bytes();
    std::string numbers, registers;
    for (u32 k = 0; k < count; ++k) {
      detail::append_item(numbers, {"%", k + !is_load});
      detail::append_item(registers, {is_masked ? "\"+"
                                      : is_load ? "\"="
                                                : "\"",
                                      word_bytes() == 4 ? "r" : "h", "\"(w[", first / word_bytes() + k, "])"});
    }
    if (count > 1) numbers = text({"{", numbers, "}"});
    const std::string form =
        text({".global", qualifiers(), count > 1 ? text({".v", count}) : "", ".u", 8 * word_bytes(), " "});
    const std::string place = text({"\"l\"((const u8*)p + ", first, ")"});
    if (!is_load)
      return text(
          {"  asm volatile(\"st", form, "[%0], ", numbers, ";\" :: ", place, ", ", registers, " : \"memory\");\n"});
    const std::string load = text({"ld", form, numbers, ", [%", count, "];"});
    if (is_masked) {
      return text({"  asm(\"{ .reg .pred on; setp.ne.u32 on, %", count + 1, ", 0; @on ", load, " }\" : ", registers,
                   " : ", place, ", \"r\"(u32(on)));\n"});
    }
    return text(
        {"  asm volatile(\"", load, "\" : ", registers, " : ", place, is_unchanging ? ");\n" : " : \"memory\");\n"});
  }
};

}  // namespace cube::codegen::cuda
