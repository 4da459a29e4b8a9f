// A place in the user's source.
#pragma once

#include <cube/core/call_frames.hpp>
#include <cube/core/types.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <string_view>

namespace cube {

/// A file and a line. A function that takes one as a default argument can name its caller in errors.
struct SourceLocation {
  const char* file = "";
  u32 line = 0;
  u32 call = 0;  ///< In a trace, the id of the CallFrame of the Function that it lies in. Otherwise 0.

  /// As a default argument, this is where the call is written.
  static constexpr SourceLocation here(const char* file = __builtin_FILE(), u32 line = __builtin_LINE()) {
    return {file, line};
  }

  friend bool operator==(const SourceLocation& a, const SourceLocation& b) {
    return a.line == b.line && (a.file == b.file || std::string_view(a.file) == b.file);
  }
};

namespace detail {

/// How every message about a kernel begins.
inline std::string message_prefix(std::string_view kernel, SourceLocation at) {
  std::string prefix = text({at.file, ":", at.line, ": in "});
  for (u32 id = at.call; id != 0;) {
    const CallFrame& frame = CallFrame::find(id);
    append(prefix, {"function ", quote(frame.function), ", called "});
    append(prefix, {frame.line != 0 ? text({"at ", frame.file, ":", frame.line}) : "from several places", " in "});
    id = frame.caller;
  }
  return text({prefix, "kernel ", quote(kernel), ": "});
}

}  // namespace detail
}  // namespace cube
