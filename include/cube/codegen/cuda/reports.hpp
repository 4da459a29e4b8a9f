// How a kernel tells the host that an access was out of bounds: the log, and the device code that writes to it.
#pragma once

#include <cube/codegen/source_writer.hpp>
#include <cube/core/scalar.hpp>
#include <string>

namespace cube::codegen::cuda {

/// One to a device, in its memory. Each launch that fails adds one entry, while there is room.
struct ReportLog {
  static constexpr u32 capacity = 64;

  struct Entry {
    u64 launch, index, size;
    u32 program, site;
  };

  u64 latest;  ///< the last launch that failed
  u64 count;   ///< of the launches that failed
  Entry entries[capacity];
};

/// A check has no branch, since one would stop the loads around it from being issued together. A unit keeps its first
/// failure in registers, and tells it on its way out. The first unit to raise `latest` speaks for its launch.
/// Open-ended loops look at that now and then, as they may be waiting for a unit that has failed.
inline std::string report_definitions(detail::Scalar index_type, detail::Scalar size_type) {
  const char *const index = name_of(index_type), *const size = name_of(size_type);
  // NOLINTBEGIN(bugprone-suspicious-missing-comma)
  // clang-format off
  return text({
      "struct ReportEntry { u64 launch, index, size; u32 program, site; };\n"
      "struct ReportLog { u64 latest, count; ReportEntry entries[", ReportLog::capacity, "]; };\n"
      "struct ReportHeader { ReportLog* log; u64 launch; u32 program; };\n"
      "struct Bounds {\n"
      "  const ReportHeader& to;\n"
      "  bool ok = true; u32 rounds = 0, site; ", index, " index; ", size, " size;\n"
      "  __device__ Bounds(const ReportHeader& header) : to(header) {}\n"
      "  __device__ void check(bool in_bounds, u32 at, ", index, " i, ", size, " n) {\n"
      "    site = ok ? at : site; index = ok ? i : index; size = ok ? n : size; ok &= in_bounds;\n"
      "  }\n"
      "  __device__ bool gives_up() { return ++rounds % 1024 == 0 && (!ok || *(volatile u64*)&to.log->latest >= to.launch); }\n"
      "  __device__ ~Bounds() { tell(); }\n"
      "  __device__ void tell() {\n"
      "    if (ok || atomicMax(&to.log->latest, to.launch) >= to.launch) return;\n"
      "    const u64 k = atomicAdd(&to.log->count, 1ull);\n"
      "    if (k < ", ReportLog::capacity, ") to.log->entries[k] = {to.launch, index, size, to.program, site};\n"
      "  }\n"
      "};\n"});
  // clang-format on
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

}  // namespace cube::codegen::cuda
