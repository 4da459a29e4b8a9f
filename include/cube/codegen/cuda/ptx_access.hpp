// Defines helper functions in PTX for the loads and stores of global memory that have a cache hint or a predicate.
#pragma once

#include <algorithm>
#include <cube/codegen/cuda/prelude.hpp>
#include <cube/core/options.hpp>
#include <string>

namespace cube::codegen::cuda {

/// CUDA's own __ldcs is not used, since the compiler may move it across a store to the same address.
struct PtxAccess {
  ir::Type type;
  Cache cache;
  bool is_load;
  bool is_read_only;   ///< Nothing writes that memory, so the load may move freely.
  bool is_predicated;  ///< The load takes a bool, and returns zero where that is false.

  /// Defines the function, and returns its name. That includes the type, since f16 and u16 are one type to overloading.
  std::string define(Prelude& prelude) const {
    const std::string element = prelude.type_name(type);
    std::string name = text({is_load ? "load" : "store", qualifiers(), is_predicated ? ".if." : ".", element}), body;
    name = detail::identifier(name);
    for (u32 first = 0; first < type.bytes(); first += type.alignment()) body += instruction(first);
    const std::string words =
        text({word_bytes() == 4 ? "  u32" : "  u16", " w[", type.bytes() / word_bytes(), "] = {};"});
    prelude.require(is_load ? text({"__device__ inline ", element, " ", name, "(const ", element,
                                    is_predicated ? "* p, bool on" : "* p", ") {\n", words, "\n", body, "  ", element,
                                    " x; memcpy(&x, w, sizeof x); return x;\n}\n"})
                            : text({"__device__ inline void ", name, "(", element, "* p, ", element, " x) {\n", words,
                                    " memcpy(w, &x, sizeof x);\n", body, "}\n"}));
    return name;
  }

 private:
  u32 word_bytes() const { return std::min(type.bytes(), 4U); }

  std::string qualifiers() const {
    constexpr const char* hints[] = {"", ".cs", ".cg"};
    return text({hints[static_cast<int>(cache)], is_read_only ? ".nc" : ""});
  }

  /// The instruction for up to 16 bytes, starting at the byte `first`.
  std::string instruction(u32 first) const {
    const u32 count = type.alignment() / word_bytes();
    const char* const access = is_predicated ? "+" : is_load ? "=" : "";
    const std::string registers = comma_list(count, [&](u32 k) {
      return text({"\"", access, word_bytes() == 4 ? "r" : "h", "\"(w[", first / word_bytes() + k, "])"});
    });
    std::string numbers = comma_list(count, [&](u32 k) { return text({"%", is_load ? k : k + 1}); });
    if (count > 1) numbers = text({"{", numbers, "}"});
    const std::string suffixes =
        text({".global", qualifiers(), count > 1 ? text({".v", count}) : "", ".u", 8 * word_bytes(), " "});
    const std::string address = text({"\"l\"((const u8*)p + ", first, ")"});
    if (!is_load)
      return text({"  asm volatile(\"st", suffixes, "[%0], ", numbers, ";\" :: ", address, ", ", registers,
                   " : \"memory\");\n"});
    const std::string load = text({"ld", suffixes, numbers, ", [%", count, "];"});
    if (is_predicated) {
      return text({"  asm(\"{ .reg .pred on; setp.ne.u32 on, %", count + 1, ", 0; @on ", load, " }\" : ", registers,
                   " : ", address, ", \"r\"(u32(on)));\n"});
    }
    return text(
        {"  asm volatile(\"", load, "\" : ", registers, " : ", address, is_read_only ? ");\n" : " : \"memory\");\n"});
  }
};

}  // namespace cube::codegen::cuda
