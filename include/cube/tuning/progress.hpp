// Shows a tuner's progress on the terminal.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cube/runtime/environment.hpp>
#include <string>

namespace cube::detail::tuning {

/// A status line on stderr that each update overwrites. Nothing is written unless stderr is a terminal.
class Progress {
 public:
  explicit Progress(const std::string& tuner)
      : prefix_(text({"cube: tuning ", quote(tuner)})),
        is_shown_(isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb") {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_shown_) std::fputs(erase_line, stderr);
  }

  void show(TextParts state) const {
    if (!is_shown_) return;
    // A line that wraps cannot be erased.
    winsize size = {};
    const std::size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : 80;
    std::fputs(text({erase_line, text({prefix_, ": ", text(state)}).substr(0, columns - 1)}).c_str(), stderr);
  }

  /// Replaces the status by a line that stays.
  void conclude(TextParts outcome) const {
    if (is_shown_) std::fputs(text({erase_line, prefix_, " ", text(outcome), "\n"}).c_str(), stderr);
  }

 private:
  static constexpr const char* erase_line = "\r\x1b[K";

  std::string prefix_;
  bool is_shown_;
};

}  // namespace cube::detail::tuning
