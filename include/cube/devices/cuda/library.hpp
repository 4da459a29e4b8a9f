// Opens CUDA's libraries at run time, so that one program starts on machines with and without them.
#pragma once

#include <dlfcn.h>

#include <climits>
#include <cstdlib>
#include <cube/core/error.hpp>
#include <cube/devices/selection.hpp>
#include <cube/runtime/fork.hpp>
#include <mutex>
#include <string>

// The toolkit's headers give the prototypes and the versioned names.
#if CUBE_DETAIL_HAS_CUDA
#include <cuda.h>
#include <nvrtc.h>
#endif

namespace cube::detail::cuda {

inline constexpr const char* built_without_toolkit =
    "this program was built without the CUDA toolkit's headers (cuda.h and nvrtc.h). Install the toolkit, 12 or 13, "
    "and build with its include folder on the path";

/// A shared library. It is never closed, since code in it may run until the process ends.
class Library {
 public:
  /// Tries to open `path`, unless an earlier call has succeeded.
  void try_open(const std::string& path) {
    if (handle_ != nullptr) return;
    const std::lock_guard lock(loader_lock);
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    path_ = path;
    if (handle_ == nullptr && first_error_.empty())
      first_error_ = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
  }

  bool is_open() const { return handle_ != nullptr; }
  /// The library's folder with its final slash, or empty if the loader's own search found the library.
  std::string folder() const { return path_.substr(0, path_.rfind('/') + 1); }
  const std::string& first_error() const { return first_error_; }

  /// The file that holds `symbol`, with links resolved.
  std::string real_path(const char* symbol) const {
    Dl_info info = {};
    if (dladdr(find(symbol), &info) == 0 || info.dli_fname == nullptr) return path_;
    char resolved[PATH_MAX];
    return realpath(info.dli_fname, resolved) != nullptr ? resolved : info.dli_fname;
  }

  void* find(const char* symbol) const {
    void* const address = dlsym(handle_, symbol);
    if (address == nullptr)
      fail<DeviceError>({path_, " has no ", symbol, ", so it is too old. cube needs CUDA 12 or later"});
    return address;
  }

 private:
  void* handle_ = nullptr;
  std::string path_, first_error_;
};

}  // namespace cube::detail::cuda

// Declares a member that holds a function of `library`. cuda.h turns a name into its versioned one by a macro, which is
// why the name is expanded before it becomes a string.
#define CUBE_DETAIL_STRING(name) #name
#define CUBE_DETAIL_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(CUBE_DETAIL_STRING(name)))
