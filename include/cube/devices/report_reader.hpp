// Turns the entries that failed launches have left in a GPU's report logs into failures.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cube/codegen/report_log.hpp>
#include <cube/runtime/backend.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

using codegen::ReportLog;

inline void decode_report_log(Backend& backend, const ReportLog& log, std::vector<Failure>& found) {
  for (u64 i = 0; i < log.count && i < ReportLog::capacity; ++i) {
    const ReportLog::Entry& entry = log.entries[i];
    const std::shared_ptr<Program> program = backend.programs.find(entry.program);
    if (program == nullptr || entry.site >= program->fault_sites.size()) {
      fail<DeviceError>(
          {"an unchecked access has overwritten the bounds reports. To find it, run with CUBE_DEVICE=check"});
    }
    const ir::FaultSite& site = program->fault_sites[entry.site];
    found.push_back({entry.launch, entry.launch, site.describe(program->name, entry.index, entry.size), site.kind});
  }
  if (log.count > ReportLog::capacity) {
    found.push_back({found.back().last_launch + 1, log.latest,
                     text({log.count - ReportLog::capacity,
                           " more launches of one graph failed, too many to tell apart. Capture fewer at a time"})});
  }
}

/// Adds the entries of the logs to `found`, and empties the logs. All streams must be idle.
inline void read_report_logs(Backend& backend, void* stream, Span<u64> logs, std::vector<Failure>& found) {
  const auto log = std::make_unique<ReportLog>();
  for (const u64 address : logs) {
    backend.copy(stream, address_of(log.get()), address, offsetof(ReportLog, entries));
    backend.finish_copy(stream);
    if (log->count == 0) continue;
    backend.copy(stream, address_of(log->entries), address + offsetof(ReportLog, entries),
                 std::min<u64>(log->count, ReportLog::capacity) * sizeof(ReportLog::Entry));
    backend.finish_copy(stream);
    backend.zero(stream, address + offsetof(ReportLog, count), sizeof log->count);
    decode_report_log(backend, *log, found);
    backend.finish_copy(stream);
  }
}

}  // namespace cube::detail
