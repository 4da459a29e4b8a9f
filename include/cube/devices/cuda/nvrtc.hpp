// Compiles CUDA C++ with NVRTC.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <cube/codegen/cuda/emit.hpp>
#include <cube/devices/cuda/foreign_source.hpp>
#include <cube/devices/cuda/library.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/support/scope_exit.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail::cuda {

/// What NVRTC produces. `cubin` is empty if only PTX was asked for.
struct Images {
  std::string ptx, cubin;
  std::string entry = {};  ///< the kernel's symbol in both
  /// For each unit, as ptxas reports them; -1 where unknown, as without a cubin. The bytes are those of spill stores.
  int registers = -1, spilled_bytes = -1;

  /// The start of each key in the disk cache. It must change whenever `pack` does.
  static constexpr const char* format = "CUDA images 1";

  std::string pack() const {
    const Header header = {entry.size(), ptx.size(), registers, spilled_bytes};
    return text({std::string_view(reinterpret_cast<const char*>(&header), sizeof header), entry, ptx, cubin});
  }

  bool unpack(const std::string& packed) {
    Header header = {};
    if (packed.size() < sizeof header) return false;
    std::memcpy(&header, packed.data(), sizeof header);
    const std::size_t rest = packed.size() - sizeof header;
    if (header.entry_bytes > rest || header.ptx_bytes > rest - header.entry_bytes) return false;
    entry.assign(packed, sizeof header, header.entry_bytes);
    ptx.assign(packed, sizeof header + entry.size(), header.ptx_bytes);
    cubin.assign(packed, sizeof header + entry.size() + ptx.size());
    registers = header.registers;
    spilled_bytes = header.spilled_bytes;
    return true;
  }

  /// Takes the counts from the log of ptxas, which has a section for each function of the source.
  void read_report(const std::string& log) {
    const std::size_t part = log.find(text({"Function properties for ", entry, "\n"}));
    const auto number_before = [&](const char* words) {
      const std::size_t end = log.find(words, part);
      return end == std::string::npos ? -1 : std::atoi(log.c_str() + log.rfind(' ', end - 1));
    };
    registers = number_before(" registers");
    spilled_bytes = number_before(" bytes spill stores");
  }

 private:
  struct Header {
    u64 entry_bytes, ptx_bytes;
    int registers, spilled_bytes;
  };
};

/// How often this process has run NVRTC's compiler.
inline std::atomic<u64> nvrtc_runs;

inline constexpr int newest_major_version = 13;

#if CUBE_DETAIL_HAS_CUDA

class Nvrtc {
  Library library;
  static inline ForeignLock in_use_;

 public:
  /// The newest NVRTC whose code a driver of this major version can load. Throws a DeviceError if there is none.
  static const Nvrtc& get(int driver_major = newest_major_version) {
    const std::lock_guard lock(in_use_);
    if (driver_major >= newest_major_version) {
      static const Nvrtc* const newest = new Nvrtc({13, 12});  // Never destroyed, for launches during exit.
      return *newest;
    }
    static const Nvrtc* const older = new Nvrtc({12});
    return *older;
  }

  std::string version() const { return text({major_, ".", minor_}); }
  /// The file of the library that was loaded, with links resolved.
  std::string path() const { return library.real_path("nvrtcVersion"); }

  /// The newest architecture that NVRTC knows and whose PTX runs on `architecture`; 0 if there is none.
  int nearest_architecture(int architecture) const {
    int nearest = 0;
    for (const int known : architectures_) {
      if (known <= architecture) nearest = std::max(nearest, known);
    }
    return nearest;
  }

  /// For an architecture that NVRTC does not know, this gives only PTX, for the nearest that it does know.
  Images compile(const codegen::cuda::Source& source, const ir::Signature& signature, bool wants_cubin) const {
    const std::vector<std::string> options = options_for(signature, wants_cubin);
    std::vector<const char*> pointers;
    pointers.reserve(options.size());
    for (const std::string& option : options) pointers.push_back(option.c_str());
    const bool is_foreign = signature.source != nullptr;

    const std::lock_guard lock(in_use_);
    nvrtcProgram program = nullptr;
    const std::string file = text({is_foreign ? identifier(source.entry) : source.entry, ".cu"});
    check(nvrtcCreateProgram(&program, source.text.c_str(), file.c_str(), 0, nullptr, nullptr));
    const ScopeExit destroy([&] { nvrtcDestroyProgram(&program); });
    if (is_foreign) check(nvrtcAddNameExpression(program, source.entry.c_str()));
    ++nvrtc_runs;
    const nvrtcResult result = nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data());
    const std::string log = fetch_text(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    if (result != NVRTC_SUCCESS) {
      fail<CompileError>({message_prefix(signature.name, signature.location), "NVRTC ", version(),
                          " could not compile it for sm_", signature.target.architecture(), " (",
                          nvrtcGetErrorString(result), "). ", is_foreign ? "" : "Look at its inline assembly first; ",
                          "CUBE_DUMP=folder saves the source. The log:\n", log});
    }

    if (const std::size_t loss = log.find("Potential Performance Loss"); loss != std::string::npos) {
      print_message({message_prefix(signature.name, signature.location),
                     "ptxas warns: ", log.substr(loss, log.find('\n', loss) - loss)});
    }

    const char* entry = source.entry.c_str();
    if (is_foreign) check(nvrtcGetLoweredName(program, source.entry.c_str(), &entry));
    Images images = {fetch_text(program, nvrtcGetPTXSize, nvrtcGetPTX),
                     makes_cubin(signature, wants_cubin) ? fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN) : "",
                     entry};
    images.read_report(log);
    return images;
  }

  /// `compile`, through the disk cache. Source that includes headers bypasses the cache, since those may change.
  Images find_or_compile(const codegen::cuda::Source& source, const ir::Signature& signature, bool wants_cubin) const {
    const bool is_cacheable = signature.source == nullptr || !reads_headers(*signature.source);
    std::string key = text({Images::format, "\nNVRTC ", version(), "\n"}), packed;
    for (const std::string& option : options_for(signature, wants_cubin)) append(key, {quote(option), " "});
    append(key, {"\n", quote(source.entry), "\n", source.text});

    Images images;
    if (is_cacheable && DiskCache::find(key, packed) && images.unpack(packed)) return images;
    images = compile(source, signature, wants_cubin);
    if (is_cacheable) DiskCache::store(key, images.pack());
    return images;
  }

 private:
  explicit Nvrtc(Span<int> majors) : library(open(majors)) {
    int count = 0;
    check(nvrtcVersion(&major_, &minor_));
    // NVRTC asks the loader for this by name, which fails if its folder is not on the loader's path.
    Library().try_open(text({library.folder(), "libnvrtc-builtins.so.", version()}));
    check(nvrtcGetNumSupportedArchs(&count));
    architectures_.resize(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(architectures_.data()));
  }

  static Library open(Span<int> majors) {
    Library found;
    for (const int major : majors) {
      const std::string file = text({"libnvrtc.so.", major});
      found.try_open(file);
      for (const std::string& root :
           {environment_path("CUDA_HOME"), environment_path("CUDA_PATH"), std::string("/usr/local/cuda")}) {
        if (root.empty()) continue;
        for (const char* folder : {"/lib64/", "/lib/"}) found.try_open(text({root, folder, file}));
      }
    }
    if (!found.is_open()) {
      fail<DeviceError>({"NVRTC ", majors.size() == 1 ? "12, which this driver needs," : "12 or 13", " was not found (",
                         found.first_error(), "). Install it, and put its folder on LD_LIBRARY_PATH or set CUDA_HOME"});
    }
    return found;
  }

  bool makes_cubin(const ir::Signature& signature, bool wants_cubin) const {
    return wants_cubin && nearest_architecture(signature.target.architecture()) == signature.target.architecture();
  }

  std::vector<std::string> options_for(const ir::Signature& signature, bool wants_cubin) const {
    const int wanted = signature.target.architecture();
    const bool is_cubin = makes_cubin(signature, wants_cubin);
    const CudaSource* const foreign = signature.source;
    std::vector<std::string> options;
    // The user's flag takes the place of ours, since NVRTC 12 refuses an option that is given twice.
    const auto add = [&](const char* name, const char* value = "") {
      if (foreign == nullptr || !has_flag(foreign->options, name)) options.push_back(text({"--", name, value}));
    };
    options.push_back(text(
        {"--gpu-architecture=", is_cubin ? "sm_" : "compute_", nearest_architecture(wanted), wanted == 90 ? "a" : ""}));
    add("std", "=c++17");
    add("generate-line-info");
    add("disable-warnings");
    if (!signature.options.fuse) add("fmad", "=false");
    if (foreign == nullptr && (major_ > 12 || minor_ >= 4)) add("minimal");
    if (is_cubin) options.push_back("--ptxas-options=-v");
    // A hit in NVRTC's own cache would leave out that report.
    if (is_cubin && (major_ > 12 || minor_ >= 9)) add("no-cache");
    if (foreign == nullptr) return options;

    append_range(options, foreign->options.flags);
    // Only where it is needed, as the folder would tie a cached kernel to one machine.
    if (const std::string headers = reads_headers(*foreign) ? toolkit_headers(path()) : ""; !headers.empty()) {
      for (const char* folder : {"", "/cccl"}) options.push_back(text({"--include-path=", headers, folder}));
    }
    return options;
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail<DeviceError>({"NVRTC failed: ", nvrtcGetErrorString(result)});
  }

  std::string fetch(nvrtcProgram program, decltype(&::nvrtcGetPTXSize) get_size, decltype(&::nvrtcGetPTX) get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string out(size, '\0');
    check(get(program, out.data()));
    return out;
  }

  std::string fetch_text(nvrtcProgram program, decltype(&::nvrtcGetPTXSize) get_size,
                         decltype(&::nvrtcGetPTX) get) const {
    const std::string terminated = fetch(program, get_size, get);
    return terminated.substr(0, terminated.find('\0'));
  }

  CUBE_DETAIL_IMPORT(nvrtcVersion);
  CUBE_DETAIL_IMPORT(nvrtcGetErrorString);
  CUBE_DETAIL_IMPORT(nvrtcGetNumSupportedArchs);
  CUBE_DETAIL_IMPORT(nvrtcGetSupportedArchs);
  CUBE_DETAIL_IMPORT(nvrtcCreateProgram);
  CUBE_DETAIL_IMPORT(nvrtcDestroyProgram);
  CUBE_DETAIL_IMPORT(nvrtcAddNameExpression);
  CUBE_DETAIL_IMPORT(nvrtcCompileProgram);
  CUBE_DETAIL_IMPORT(nvrtcGetLoweredName);
  CUBE_DETAIL_IMPORT(nvrtcGetProgramLogSize);
  CUBE_DETAIL_IMPORT(nvrtcGetProgramLog);
  CUBE_DETAIL_IMPORT(nvrtcGetPTXSize);
  CUBE_DETAIL_IMPORT(nvrtcGetPTX);
  CUBE_DETAIL_IMPORT(nvrtcGetCUBINSize);
  CUBE_DETAIL_IMPORT(nvrtcGetCUBIN);

  int major_ = 0, minor_ = 0;
  std::vector<int> architectures_;
};

#else

/// Without the toolkit's headers there is nothing to call NVRTC with.
class Nvrtc {
 public:
  [[noreturn]] static const Nvrtc& get() { fail<DeviceError>({"NVRTC is not available: ", built_without_toolkit}); }
  std::string version() const { get(); }
  std::string path() const { get(); }
  int nearest_architecture(int) const { get(); }
  Images compile(const codegen::cuda::Source&, const ir::Signature&, bool) const { get(); }
  Images find_or_compile(const codegen::cuda::Source&, const ir::Signature&, bool) const { get(); }
};

#endif

}  // namespace cube::detail::cuda
