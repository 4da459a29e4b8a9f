// Captures the C++ that the cpu device generates.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "support/kernels.hpp"
#include "support/temporary_folder.hpp"

namespace testing {

/// The generated text of the only kernel that `launch` compiles.
template <class Launcher>
std::string dumped_source(const Launcher& launch) {
  const TemporaryFolder folder;
  const ScopedVariable dump("CUBE_DUMP", folder.path());
  launch();
  std::string source;
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    if (file.path().extension() == ".cpp") std::getline(std::ifstream(file.path()), source, '\0');
  }
  return source;
}

}  // namespace testing
