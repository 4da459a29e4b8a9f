// The chains of calls of device functions that errors show. A source location names its chain by a number.
#pragma once

#include <atomic>
#include <cube/core/types.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace cube::detail {

/// One call of a Function. A process has one frame for each distinct chain of calls in its source, and keeps it, since
/// a compiled kernel can fail at any later time. The list takes no lock, which a forked child could inherit.
struct CallFrame {
  std::string function, file;
  u32 line = 0;    ///< of the call. It is 0 in code that several calls share.
  u32 caller = 0;  ///< the frame that the call is in, or 0 for the kernel
  u32 id = 0;
  const CallFrame* older = nullptr;

  static u32 intern(std::string_view function, std::string_view file, u32 line, u32 caller);
  static const CallFrame& find(u32 id);
};

[[gnu::visibility("default")]] inline std::atomic<const CallFrame*> newest_call_frame = nullptr;

inline u32 CallFrame::intern(std::string_view function, std::string_view file, u32 line, u32 caller) {
  for (const CallFrame* newest = newest_call_frame.load();;) {
    for (const CallFrame* known = newest; known != nullptr; known = known->older) {
      if (known->line == line && known->caller == caller && known->function == function && known->file == file)
        return known->id;
    }
    auto added = std::make_unique<const CallFrame>(
        CallFrame{std::string(function), std::string(file), line, caller, newest ? newest->id + 1 : 1, newest});
    if (newest_call_frame.compare_exchange_strong(newest, added.get())) return added.release()->id;
  }
}

inline const CallFrame& CallFrame::find(u32 id) {
  const CallFrame* frame = newest_call_frame.load();
  while (frame->id != id) frame = frame->older;
  return *frame;
}

}  // namespace cube::detail
