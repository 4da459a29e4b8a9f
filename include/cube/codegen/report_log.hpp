// The log through which a kernel on a GPU reports a failed check to the host.
#pragma once

#include <cube/core/types.hpp>

namespace cube::codegen {

/// Each stream and each graph has one, in device memory. Each launch that fails adds one entry, while there is room.
struct ReportLog {
  static constexpr u32 capacity = 4096;

  struct Entry {
    u64 launch, index, size;
    u32 program, site;
  };

  u64 base;    ///< added to each launch's serial number, since a graph replays its launches with fixed numbers
  u64 latest;  ///< the last launch that failed
  u64 count;   ///< of the launches that failed
  Entry entries[capacity];
};

}  // namespace cube::codegen
