// Writes indented C++, with #line directives that tie each statement to the user's line.
#pragma once

#include <cube/core/location.hpp>
#include <cube/support/text.hpp>
#include <string>

namespace cube::codegen {

using detail::text;
using detail::TextParts;

class SourceWriter {
 public:
  /// The line of the user's source that the next statements come from.
  SourceLocation location = {};

  /// A name for a variable or a label that no other in the text has.
  std::string fresh_name(const char* prefix = "v") { return text({prefix, next_name_++}); }

  /// Each generated line needs its own directive, so short statements from one source line share a generated line.
  void statement(TextParts pieces) {
    const std::string code = text(pieces);
    const bool fits = out_.size() - line_start_ + code.size() < max_line_length;
    if (is_in_one_line_block_ ||
        (can_continue_ && fits && location == SourceLocation{presumed_.file, presumed_.line - 1})) {
      out_.back() = ' ';
      detail::append(out_, {code, "\n"});
    } else {
      write_directive();
      line({code});
    }
    can_continue_ = true;
  }

  /// A line that generates no code, and so needs no directive.
  void line(TextParts pieces) {
    line_start_ = out_.size();
    out_.append(2 * depth_, ' ');
    detail::append(out_, pieces);
    out_ += '\n';
    ++presumed_.line;
    can_continue_ = false;
  }

  /// Opens a block after a head such as `if (c)`. With `on_one_line`, the whole block stays on the line of its head.
  void open(TextParts head, bool on_one_line = false) {
    can_continue_ = can_continue_ && on_one_line && out_.size() - line_start_ < max_line_length / 2;
    statement({text(head), " {"});
    can_continue_ = false;
    is_in_one_line_block_ = on_one_line;
  }

  void close() {
    is_in_one_line_block_ ? statement({"}"}) : line({"}"});
    is_in_one_line_block_ = false;
  }

  void indent() { ++depth_; }
  void outdent() { --depth_; }
  const std::string& str() const { return out_; }

 private:
  static constexpr std::size_t max_line_length = 100;

  void write_directive() {
    if (location.line == 0 || location == presumed_) return;
    const bool same_file = SourceLocation{location.file, 0} == SourceLocation{presumed_.file, 0};
    detail::append(out_, {"#line ", location.line, same_file ? "" : " " + detail::quote(location.file), "\n"});
    presumed_ = location;
  }

  std::string out_;
  std::size_t line_start_ = 0;
  bool can_continue_ = false, is_in_one_line_block_ = false;
  std::size_t depth_ = 0;
  u32 next_name_ = 0;
  SourceLocation presumed_ = {};  // the location that the compiler will assume for the next line
};

}  // namespace cube::codegen
