// Writes the messages on stderr and the JSON lines of SIMGPU_LOG.
#include "log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

namespace simgpu::driver {
namespace {

int open_log() {
  const int file = open(config().log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) {
    std::perror(("simgpu: SIMGPU_LOG=" + config().log_path).c_str());
    std::_Exit(2);
  }
  return file;
}

class JsonLine {
 public:
  JsonLine& add(const char* key, std::string_view value) {
    std::string quoted = "\"";
    for (const unsigned char c : value) {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c < 0x20 || c > 0x7e ? format("\\u%04x", c) : std::string(1, static_cast<char>(c));
    }
    return raw(key, quoted + '"');
  }
  JsonLine& add(const char* key, std::uint64_t value) { return raw(key, std::to_string(value)); }
  JsonLine& add(const char* key, const std::array<std::uint32_t, 3>& value) {
    return raw(key, format("[%u,%u,%u]", value[0], value[1], value[2]));
  }
  JsonLine& raw(const char* key, const std::string& value) {
    text_ += format("%c\"%s\":%s", text_.empty() ? '{' : ',', key, value.c_str());
    return *this;
  }

  // One unbuffered write: a test can read the log while it runs, and processes can share a file.
  void append_to_log() {
    if (config().log_path.empty()) return;
    static const int file = open_log();
    text_ += "}\n";
    if (write(file, text_.data(), text_.size()) < 0) std::perror("simgpu: SIMGPU_LOG");
  }

 private:
  std::string text_;
};

}  // namespace

void explain(const char* where, const std::string& what) {
  if (!config().quiet) std::fprintf(stderr, "simgpu: %s: %s\n", where, what.c_str());
}

void report(const char* where, const Refusal& refusal) {
  const char* known = error_name(refusal.code);
  const std::string name = known ? known : std::to_string(refusal.code);
  explain(where, name + ": " + refusal.why);
  JsonLine().add("error", name).add("in", where).add("why", refusal.why).append_to_log();
}

void log_call(const char* symbol) { JsonLine().add("call", symbol).append_to_log(); }

void log_launch(const Entry& entry, const Launch& launch, const Counters& counters) {
  if (config().log_path.empty()) return;
  JsonLine()
      .add("kernel", entry.name)
      .add("grid", launch.grid)
      .add("block", launch.block)
      .add("cluster", launch.cluster)
      .add("dynamic_shared_bytes", launch.dynamic_shared_bytes)
      .add("instructions", counters.instructions)
      .add("global_load_requests", counters.global_load_requests)
      .add("global_load_sectors", counters.global_load_sectors)
      .add("global_load_bytes", counters.global_load_bytes)
      .add("global_store_requests", counters.global_store_requests)
      .add("global_store_sectors", counters.global_store_sectors)
      .add("global_store_bytes", counters.global_store_bytes)
      .add("shared_requests", counters.shared_requests)
      .add("shared_bank_conflicts", counters.shared_bank_conflicts)
      .add("local_requests", counters.local_requests)
      .add("atomics", counters.atomics)
      .add("barriers", counters.barriers)
      .add("matrix_flops", counters.matrix_flops)
      .append_to_log();
  static_assert(sizeof(Counters) == 13 * sizeof(std::uint64_t), "log the new counter too");
}

void log_exit() {
  JsonLine()
      .raw("exit", "true")
      .add("leaked_allocations", outstanding.allocations)
      .add("leaked_bytes", outstanding.bytes)
      .add("leaked_host_allocations", outstanding.host_allocations)
      .add("leaked_modules", outstanding.modules)
      .add("leaked_streams", outstanding.streams)
      .add("leaked_events", outstanding.events)
      .add("leaked_graphs", outstanding.graphs)
      .add("leaked_contexts", outstanding.contexts)
      .add("unfinished_operations", outstanding.operations)
      .append_to_log();
}

}  // namespace simgpu::driver
