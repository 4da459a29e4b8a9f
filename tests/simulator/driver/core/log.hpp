// Explanations on stderr and the JSON lines of SIMGPU_LOG.
#pragma once

#include "../../machine.hpp"
#include "api.hpp"

namespace simgpu::driver {

// Made by the client and not explicitly released, even if a dying context has since taken it along.
struct Outstanding {
  std::int64_t allocations, bytes, host_allocations, modules, streams, events, graphs, contexts, operations;
};
inline Outstanding outstanding{};

void explain(const char* where, const std::string& what);  // stderr only
void report(const char* where, const Refusal& refusal);    // stderr and the log
void log_call(const char* symbol);
void log_launch(const Entry& entry, const Launch& launch, const Counters& counters);
void log_exit();

}  // namespace simgpu::driver
