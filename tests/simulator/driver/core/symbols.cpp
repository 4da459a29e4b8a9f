// cuGetProcAddress, the per-thread-stream twins of entry points, and the obsolete symbols.
#include "log.hpp"

using namespace simgpu::driver;

namespace {

template <auto function>
struct PerThread;

template <class... Arguments, CUresult (*function)(Arguments...)>
struct PerThread<function> {
  static CUresult invoke(Arguments... arguments) {
    in_per_thread_variant = true;
    const CUresult result = function(arguments...);
    in_per_thread_variant = false;
    return result;
  }
};

[[noreturn]] void refuse_obsolete(const char* name);

}  // namespace

// The obsolete names are macros in cuda.h, so they appear here only pasted or quoted.
// An ifunc gives a template instance a C name without spelling out its parameters.
#define PLAIN(symbol, version)
#define STREAMED(symbol, version, suffix)                                                            \
  __attribute__((no_sanitize("address", "thread"))) static decltype(&symbol) resolve_##symbol() asm( \
      "resolve_" #symbol);                                                                           \
  [[gnu::used]] static decltype(&symbol) resolve_##symbol() { return PerThread<symbol>::invoke; }    \
  extern "C" [[gnu::ifunc("resolve_" #symbol)]] decltype(symbol) symbol##suffix;
#define OBSOLETE(symbol, version)                                           \
  CUresult obsolete_##symbol() asm(#symbol);                                \
  CUresult obsolete_##symbol() {                                            \
    return call<Needs::nothing>(#symbol, [] { refuse_obsolete(#symbol); }); \
  }
#include "symbols.def"
#undef PLAIN
#undef STREAMED
#undef OBSOLETE

namespace {

struct Symbol {
  std::string_view name;
  int since;
  void *address, *per_thread_address;
  bool obsolete = false;
};

std::string_view unversioned(std::string_view name) { return name.substr(0, name.find("_v")); }

const auto& symbols() {
#define ADDRESS(function) reinterpret_cast<void*>(&function)
#define PLAIN(symbol, version) {#symbol, version, ADDRESS(symbol), nullptr},
#define STREAMED(symbol, version, suffix) {#symbol, version, ADDRESS(symbol), ADDRESS(PerThread<symbol>::invoke)},
#define OBSOLETE(symbol, version) {#symbol, version, ADDRESS(obsolete_##symbol), nullptr, true},
  static const Symbol table[] = {
#include "symbols.def"
  };
#undef ADDRESS
#undef PLAIN
#undef STREAMED
#undef OBSOLETE
  return table;
}

void refuse_obsolete(const char* name) {
  std::string_view current = "cuGraphInstantiateWithFlags";  // the one successor that was renamed
  for (const Symbol& symbol : symbols())
    if (!symbol.obsolete && unversioned(symbol.name) == unversioned(name)) current = symbol.name;
  refuse(CUDA_ERROR_NOT_SUPPORTED, "this is the obsolete version, not the one cuda.h declares: load %s",
         std::string(current).c_str());
}

CUdriverProcAddressQueryResult look_up(const char* name, void** out, int version, cuuint64_t flags) {
  const std::string_view wanted = &deref(name);
  deref(out) = nullptr;
  REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE, "bad flags");
  REQUIRE(version <= config().driver_version, INVALID_VALUE, "version %d of %s asked of a version %d driver", version,
          name, config().driver_version);
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  bool known = false;
  for (const Symbol& symbol : symbols()) {
    if (unversioned(symbol.name) != wanted || symbol.since > config().driver_version) continue;
    known = true;
    if (symbol.since <= version)
      *out = per_thread && symbol.per_thread_address ? symbol.per_thread_address : symbol.address;
  }
  if (*out) return CU_GET_PROC_ADDRESS_SUCCESS;
  explain("cuGetProcAddress", known ? format("%s is newer than version %d", name, version)
                                    : format("%s is misspelled, has a _v suffix, or is not in this driver", name));
  return known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

}  // namespace

int simgpu::driver::introduced_in(std::string_view name) {
  for (const Symbol& symbol : symbols())
    if (symbol.name == name && !symbol.obsolete) return symbol.since;
  return 0;
}

CUresult cuGetProcAddress(const char* name, void** out, int version, cuuint64_t flags) {
  return call<Needs::nothing>(__func__, [&] {
    return look_up(name, out, version, flags) == CU_GET_PROC_ADDRESS_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuGetProcAddress_v2(const char* name, void** out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  return call<Needs::nothing>(__func__, [&] { set_optional(status, look_up(name, out, version, flags)); });
}

// NVIDIA's own libraries ask for private interfaces here. NVRTC, which wants the compile cache, does without.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  return call<Needs::nothing>(__func__, [&] {
    deref(table) = nullptr;
    return CUDA_ERROR_NOT_SUPPORTED;
  });
}
