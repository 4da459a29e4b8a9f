// A place in the user's source.
#pragma once

#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <string_view>

namespace cube::detail {

struct Location {
  const char* file = "";
  u32 line = 0;

  /// As a default argument, this is where the call is written.
  static constexpr Location here(const char* file = __builtin_FILE(), u32 line = __builtin_LINE()) {
    return {file, line};
  }

  friend bool operator==(const Location& a, const Location& b) {
    return a.line == b.line && (a.file == b.file || std::string_view(a.file) == b.file);
  }
};

/// How every message about a kernel begins.
inline std::string message_prefix(std::string_view kernel, Location at) {
  return text({at.file, ":", at.line, ": in kernel ", quote(kernel), ": "});
}

}  // namespace cube::detail
