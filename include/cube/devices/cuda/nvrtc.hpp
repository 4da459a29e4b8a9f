// Compiles CUDA C++ with NVRTC.
#pragma once

#include <cube/codegen/cuda/emit.hpp>
#include <cube/core/seq.hpp>
#include <cube/devices/cuda/library.hpp>
#include <cube/runtime/environment.hpp>
#include <string>

namespace cube::detail::cuda {

/// `cubin` is empty if only PTX was asked for.
struct Images {
  std::string ptx, cubin;
};

inline constexpr int newest_major_version = 13;

#if CUBE_DETAIL_HAS_CUDA

class Nvrtc {
  Library library;

 public:
  /// The newest NVRTC whose code a driver of this major version can load. Throws a DeviceError if there is none.
  static const Nvrtc& get(int driver_major = newest_major_version) {
    if (driver_major >= newest_major_version) {
      static const Nvrtc* const newest = new Nvrtc({13, 12});  // Never destroyed, for launches during exit.
      return *newest;
    }
    static const Nvrtc* const older = new Nvrtc({12});
    return *older;
  }

  std::string version() const { return text({major_, ".", minor_}); }

  /// The newest architecture that NVRTC knows and whose PTX runs on `architecture`; 0 if there is none.
  int nearest_architecture(int architecture) const {
    int nearest = 0;
    for (const int known : architectures_) nearest = known <= architecture && known > nearest ? known : nearest;
    return nearest;
  }

  /// For an architecture that NVRTC does not know, this can only give PTX, of the nearest that it does.
  Images compile(const codegen::cuda::Source& source, const ir::Signature& signature, bool wants_cubin) const {
    const int wanted = signature.target.architecture(), nearest = nearest_architecture(wanted);
    const bool makes_cubin = wants_cubin && nearest == wanted;
    const std::string architecture =
        text({"--gpu-architecture=", makes_cubin ? "sm_" : "compute_", nearest, wanted == 90 ? "a" : ""});
    Seq<const char*> options = {architecture.c_str(), "--std=c++17", "--generate-line-info", "--disable-warnings"};
    if (major_ > 12 || minor_ >= 4) options.push_back("--minimal");
    if (!signature.options.fuse) options.push_back("--fmad=false");

    Session session{*this};
    check(
        nvrtcCreateProgram(&session.program, source.text.c_str(), (source.entry + ".cu").c_str(), 0, nullptr, nullptr));
    const nvrtcResult result = nvrtcCompileProgram(session.program, static_cast<int>(options.size()), options.begin());
    if (result != NVRTC_SUCCESS) {
      fail<CompileError>({message_prefix(signature.name, signature.location), "NVRTC ", version(),
                          " could not compile it for sm_", wanted, " (", nvrtcGetErrorString(result),
                          "). Look at its inline assembly first; CUBE_DUMP=folder saves the source. The log:\n",
                          fetch_text(session.program, nvrtcGetProgramLogSize, nvrtcGetProgramLog)});
    }
    return {fetch_text(session.program, nvrtcGetPTXSize, nvrtcGetPTX),
            makes_cubin ? fetch(session.program, nvrtcGetCUBINSize, nvrtcGetCUBIN) : ""};
  }

 private:
  struct Session {
    const Nvrtc& nvrtc;
    nvrtcProgram program = nullptr;
    ~Session() {
      if (program != nullptr) nvrtc.nvrtcDestroyProgram(&program);
    }
  };

  explicit Nvrtc(Span<int> majors) : library(open(majors)) {
    int count = 0;
    check(nvrtcVersion(&major_, &minor_));
    // NVRTC asks the loader for this by name, which fails if its folder is not on the loader's path.
    Library().try_open(text({library.folder(), "libnvrtc-builtins.so.", version()}));
    check(nvrtcGetNumSupportedArchs(&count));
    architectures_.resize(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(architectures_.begin()));
  }

  static Library open(Span<int> majors) {
    Library found;
    for (const int major : majors) {
      const std::string file = text({"libnvrtc.so.", major});
      found.try_open(file);
      for (const std::string& root :
           {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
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
  CUBE_DETAIL_IMPORT(nvrtcCompileProgram);
  CUBE_DETAIL_IMPORT(nvrtcGetProgramLogSize);
  CUBE_DETAIL_IMPORT(nvrtcGetProgramLog);
  CUBE_DETAIL_IMPORT(nvrtcGetPTXSize);
  CUBE_DETAIL_IMPORT(nvrtcGetPTX);
  CUBE_DETAIL_IMPORT(nvrtcGetCUBINSize);
  CUBE_DETAIL_IMPORT(nvrtcGetCUBIN);

  int major_ = 0, minor_ = 0;
  Seq<int> architectures_;
};

#else

/// Without the toolkit's headers there is nothing to call NVRTC with.
class Nvrtc {
 public:
  [[noreturn]] static const Nvrtc& get() { fail<DeviceError>({"NVRTC is not available: ", built_without_toolkit}); }
  std::string version() const { get(); }
  int nearest_architecture(int) const { get(); }
  Images compile(const codegen::cuda::Source&, const ir::Signature&, bool) const { get(); }
};

#endif

}  // namespace cube::detail::cuda
