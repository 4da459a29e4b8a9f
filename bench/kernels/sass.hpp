// Makes machine code with nvcc, and reads it with cuobjdump.
#pragma once

#include <unistd.h>

#include <algorithm>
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
  return sass;
}

}  // namespace bench
