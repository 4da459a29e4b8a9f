// Counts a part of a message or of generated code.
#pragma once

#include <string>

namespace testing {

inline int occurrences(const std::string& text, const std::string& part) {
  int found = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++found;
  return found;
}

}  // namespace testing
