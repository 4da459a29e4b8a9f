// What all parts of the sample share.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace llm {

using Token = std::uint32_t;

/// Throws a std::runtime_error whose message is the parts, one after another.
[[noreturn]] void fail(const auto&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

}  // namespace llm
