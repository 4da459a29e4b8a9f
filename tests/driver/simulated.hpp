// For the tests that watch or disturb the calls to the driver, which only the simulator allows.
#pragma once

#include <fstream>
#include <map>

#include "support/child.hpp"
#include "support/stream_kernels.hpp"
#include "support/temporary_folder.hpp"

namespace testing {

inline bool is_simulated() { return device().description().starts_with("simgpu"); }

using Calls = std::map<std::string, int>;

/// How often each function is in the log, from `position` on, which is moved to the end.
inline Calls calls_in(const std::string& log, std::streamoff& position) {
  std::ifstream file(log);
  file.seekg(position);
  Calls calls;
  const std::string start = R"({"call":")";
  for (std::string line; std::getline(file, line); position += static_cast<std::streamoff>(line.size()) + 1) {
    if (line.starts_with(start)) ++calls[line.substr(start.size(), line.size() - start.size() - 2)];
  }
  return calls;
}

/// Runs a child that has a log of its own.
struct LoggedChild {
  explicit LoggedChild(const std::string& name) {
    const ScopedVariable variable("SIMGPU_LOG", log);
    child.emplace(name);
  }

  /// The last line, with the counts of what was never given back.
  std::string exit_line() const {
    std::ifstream file(log);
    std::string last;
    for (std::string line; std::getline(file, line);) last = line.starts_with(R"({"exit")") ? line : last;
    return last;
  }

  bool has_leaked() const { return exit_line().empty() || exit_line().find_first_of("123456789") != std::string::npos; }

  TemporaryFolder folder;
  std::string log = folder / "calls.jsonl";
  std::optional<Child> child;
};

}  // namespace testing
