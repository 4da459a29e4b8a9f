// Disassembles a cubin.
#pragma once

#include <doctest/doctest.h>

#include <cstdio>
#include <fstream>
#include <string>

#include "support/temporary_folder.hpp"

namespace testing {

/// Empty without nvdisasm.
inline std::string disassemble(const std::string& cubin) {
  const TemporaryFolder folder;
  const std::string path = folder / "kernel.cubin";
  std::ofstream(path, std::ios::binary) << cubin;
  std::string sass;
  FILE* const pipe = popen(("nvdisasm -c '" + path + "' 2>/dev/null").c_str(), "r");  // NOLINT(cert-env33-c)
  REQUIRE(pipe != nullptr);
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) sass += static_cast<char>(c);
  pclose(pipe);
  return sass;
}

}  // namespace testing
