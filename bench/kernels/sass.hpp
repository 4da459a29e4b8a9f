// Makes machine code with nvcc, and reads it with cuobjdump.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

struct Sass {
  std::string listing;
  int instructions = 0;  ///< without the padding behind the kernel's end
  int registers = 0;
  int stack_bytes = 0;  ///< which spills would take
  int loads = 0;        ///< from global memory
  int wide_loads = 0;   ///< those of 16 bytes
  int batches = 0;      ///< A batch of loads ends where the code first needs one of them.
};

/// A file that is removed with this object.
struct TemporaryFile {
  TemporaryFile() { close(mkstemp(path.data())); }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { std::remove(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / "cube-bench-XXXXXX";
};

inline std::string output_of(const std::string& command) {
  std::string out;
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c)
  for (int c = 0; pipe != nullptr && (c = std::fgetc(pipe)) != EOF;) out += static_cast<char>(c);
  if (pipe == nullptr || pclose(pipe) != 0) throw std::runtime_error("this failed: " + command);
  return out;
}

inline std::string nvcc_cubin(const std::string& source, int architecture) {
  const TemporaryFile cubin;
  output_of("nvcc -O3 -cubin -arch=sm_" + std::to_string(architecture) + " " + source + " -o '" + cubin.path + "'");
  return (std::ostringstream() << std::ifstream(cubin.path, std::ios::binary).rdbuf()).str();
}

inline std::string dump_cubin(const std::string& cubin, const std::string& options) {
  const TemporaryFile file;
  std::ofstream(file.path, std::ios::binary) << cubin;
  return output_of("cuobjdump " + options + " '" + file.path + "'");
}

/// Follows the code in the order of its addresses.
inline int count_batches(const std::string& listing) {
  int batches = 0;
  std::vector<int> awaited;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    std::vector<int> registers;
    for (std::size_t i = 1; i + 1 < line.size(); ++i) {
      if (line[i] == 'R' && std::isdigit(line[i + 1]) != 0 && std::isalpha(line[i - 1]) == 0)
        registers.push_back(std::stoi(line.substr(i + 1)));
    }
    const auto has = [&](const char* part) { return line.find(part) != std::string::npos; };
    for (std::size_t i = has(" ST") || has("SETP") ? 0 : 1; i < registers.size(); ++i) {
      if (std::find(awaited.begin(), awaited.end(), registers[i]) != awaited.end()) awaited.clear();
    }
    if (!has(" LDG")) continue;
    batches += awaited.empty() ? 1 : 0;
    for (int k = 0; k < (has(".128") ? 4 : has(".E.64") ? 2 : 1); ++k) awaited.push_back(registers[0] + k);
  }
  return batches;
}

inline Sass read_sass(const std::string& cubin, const std::string& entry) {
  Sass sass;
  const std::string usage = dump_cubin(cubin, "-res-usage");
  const auto figure = [&](const std::string& key) {
    return std::stoi(usage.substr(usage.find(key, usage.find("Function " + entry + ":")) + key.size()));
  };
  sass.registers = figure("REG:");
  sass.stack_bytes = figure("STACK:");

  std::istringstream lines(dump_cubin(cubin, "-sass -fun " + entry));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t address = line.find("/*"), end = line.find(';');
    if (address == std::string::npos || end == std::string::npos || line.find(" NOP") < end) continue;
    sass.listing += line.substr(address, end - address) + "\n";
    ++sass.instructions;
    sass.loads += line.find(" LDG") < end;
    sass.wide_loads += line.find(" LDG") < end && line.find(".128") < end;
  }
  --sass.instructions;  // Every kernel ends in a branch to itself, which never runs.
  sass.batches = count_batches(sass.listing);
  return sass;
}

}  // namespace bench
