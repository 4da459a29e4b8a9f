// Reads the macros that decide which devices a program has, and which of its files compiles them.
//
//   CUBE_NO_CUDA, CUBE_NO_CPU, CUBE_NO_CHECK   leave that device out. All files of a program must agree.
//   CUBE_SEPARATE_COMPILATION                  this file only declares the passes, the code generators and the devices
//   CUBE_IMPLEMENTATION                        this file defines them for the whole program
#pragma once

#include <atomic>
#include <cube/core/error.hpp>
#include <string_view>

#if !defined(CUBE_NO_CUDA) && __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#define CUBE_DETAIL_HAS_CUDA 1
#else
#define CUBE_DETAIL_HAS_CUDA 0
#endif

#if !CUBE_DETAIL_HAS_CUDA && defined(CUBE_NO_CPU) && defined(CUBE_NO_CHECK)
#error \
    "cube: no device is left. Drop one of CUBE_NO_CUDA, CUBE_NO_CPU and CUBE_NO_CHECK; cuda also needs cuda.h and nvrtc.h"
#endif

namespace cube::detail {

/// The linker keeps one copy of each inline function, from any file. If the files had selected different devices, the
/// program would get an arbitrary mixture. So each file records its selection, and opening a device compares them.
class DeviceSelection {
 public:
  static void record(const char* selection) {
    const char* first = nullptr;
    if (!first_.compare_exchange_strong(first, selection) && std::string_view(first) != selection) other_ = selection;
  }

  static void check_agreement() {
    if (other_ == nullptr) return;
    fail<DeviceError>(
        {"the files of this program were built with different devices: one has ", first_.load(), ", and another has ",
         other_.load(),
         ". Give them all the same CUBE_NO_ macros, and the CUDA toolkit's include folder to all or none"});
  }

 private:
  static constinit inline std::atomic<const char*> first_ = nullptr, other_ = nullptr;
};

/// It does nothing. Its name is the linker's message when no file defines CUBE_IMPLEMENTATION, or when two do.
void exactly_one_file_must_define_CUBE_IMPLEMENTATION();

/// Each file has its own copy. The priority runs it before any static object can open a device.
[[gnu::constructor(101)]] static void record_selection() {
  DeviceSelection::record(
#if defined(CUBE_NO_CUDA)
      "{CUBE_NO_CUDA"
#elif !CUBE_DETAIL_HAS_CUDA
      "{no CUDA headers"
#else
      "{cuda"
#endif
#ifdef CUBE_NO_CPU
      ", CUBE_NO_CPU"
#else
      ", cpu"
#endif
#ifdef CUBE_NO_CHECK
      ", CUBE_NO_CHECK}"
#else
      ", check}"
#endif
  );
#ifdef CUBE_SEPARATE_COMPILATION
  exactly_one_file_must_define_CUBE_IMPLEMENTATION();
#endif
}

#ifdef CUBE_IMPLEMENTATION
void exactly_one_file_must_define_CUBE_IMPLEMENTATION() {}  // NOLINT(misc-definitions-in-headers)
#endif

}  // namespace cube::detail
