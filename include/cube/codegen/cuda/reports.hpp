// How a kernel tells the host that an access was out of bounds: the log, and the device code that writes to it.
#pragma once

#include <cube/codegen/source_writer.hpp>
#include <cube/core/scalar.hpp>
#include <string>

namespace cube::codegen::cuda {

/// One to a stream or a graph, in the device's memory. Each launch that fails adds one entry, while there is room.
struct ReportLog {
  static constexpr u32 capacity = 4096;

  struct Entry {
    u64 launch, index, size;
    u32 program, site;
  };

  u64 base;    ///< added to the number of each launch, which a graph cannot change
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
      "struct ReportLog { u64 base, latest, count; ReportEntry entries[", ReportLog::capacity, "]; };\n"
      "struct ReportHeader { ReportLog* log; u32* alarm; u64 launch; u32 program; };\n"
      "struct Bounds {\n"
      "  const ReportHeader& to;\n"
      "  bool ok = true, skips_barriers = false; u32 rounds = 0, site; ", index, " index; ", size, " size;\n"
      "  __device__ Bounds(const ReportHeader& header) : to(header) {}\n"
      "  __device__ void check(bool in_bounds, u32 at, ", index, " i, ", size, " n) {\n"
      "    site = ok ? at : site; index = ok ? i : index; size = ok ? n : size; ok &= in_bounds;\n"
      "  }\n"
      "  __device__ u64 launch() { return to.launch + *(volatile u64*)&to.log->base; }\n"
      "  __device__ bool gives_up() { return ++rounds % 1024 == 0 && (!ok || *(volatile u64*)&to.log->latest >= launch()); }\n"
      "  __device__ ~Bounds() { tell(); }\n"
      "  __device__ void tell() {\n"
      "    if (ok) return;\n"
      "    const u64 own = launch();\n"
      "    if (atomicMax(&to.log->latest, own) >= own) return;\n"
      "    *to.alarm = 1;\n"
      "    const u64 k = atomicAdd(&to.log->count, 1ull);\n"
      "    if (k < ", ReportLog::capacity, ") to.log->entries[k] = {own, index, size, to.program, site};\n"
      "  }\n"
      "};\n"});
  // clang-format on
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

}  // namespace cube::codegen::cuda
