// Writes indented C++, with #line directives that tie each statement to the user's line.
#pragma once

#include <cube/core/location.hpp>
#include <cube/support/span.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <vector>

namespace cube::codegen {

using detail::Pieces;
using detail::text;

class SourceWriter {
 public:
  /// Where the statements that follow come from.
  SourceLocation location = {};

  /// Each line of text needs its own directive, so short statements from one line of the user's share one.
  void statement(Pieces pieces) {
    const std::string code = text(pieces);
    const bool fits = out_.size() - line_start_ + code.size() < max_line_length;
    if (is_inside_line_ || (can_continue_ && fits && location == SourceLocation{presumed_.file, presumed_.line - 1})) {
      out_.back() = ' ';
      detail::append(out_, {code, "\n"});
    } else {
      direct();
      line({code});
    }
    can_continue_ = true;
  }

  /// A line that generates no code, and so needs no directive.
  void line(Pieces pieces) {
    line_start_ = out_.size();
    out_.append(2 * depth_, ' ');
    detail::append(out_, pieces);
    out_ += '\n';
    ++presumed_.line;
    can_continue_ = false;
  }

  /// The head of a block, such as `if (c)`. A block that is `brief` stays on that line.
  void open(Pieces head, bool brief = false) {
    can_continue_ = can_continue_ && brief && out_.size() - line_start_ < max_line_length / 2;
    statement({text(head), " {"});
    can_continue_ = false;
    is_inside_line_ = brief;
  }

  void close() {
    is_inside_line_ ? statement({"}"}) : line({"}"});
    is_inside_line_ = false;
  }

  void indent() { ++depth_; }
  void outdent() { --depth_; }
  const std::string& str() const { return out_; }

 private:
  static constexpr std::size_t max_line_length = 100;

  void direct() {
    if (location.line == 0 || location == presumed_) return;
    const bool same_file = SourceLocation{location.file, 0} == SourceLocation{presumed_.file, 0};
    detail::append(out_, {"#line ", location.line, same_file ? "" : " " + detail::quote(location.file), "\n"});
    presumed_ = location;
  }

  std::string out_;
  std::size_t line_start_ = 0;
  bool can_continue_ = false, is_inside_line_ = false;
  std::size_t depth_ = 0;
  SourceLocation presumed_ = {};  // what the compiler takes the next line to be
};

/// Whether an expression needs parentheses to be the operand of an operator.
inline bool is_loose(std::string_view expression) {
  int depth = 0;
  for (const char c : expression) {
    if (depth == 0 && (c == ' ' || c == '-' || c == '!' || c == '~')) return true;
    depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
  }
  return false;
}

/// `pattern` with $0, $1 and $2 replaced by the operands, in parentheses where they need them.
inline std::string fill_pattern(std::string_view pattern, const std::string* operands) {
  std::string out;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '$') {
      out += pattern[i];
      continue;
    }
    const std::string_view before = pattern.substr(0, i), after = pattern.substr(i + 2);
    const std::string& operand = operands[pattern[++i] - '0'];
    const bool is_argument =
        (before.ends_with('(') || before.ends_with(", ")) && (after.starts_with(')') || after.starts_with(','));
    out += is_argument || !is_loose(operand) ? operand : text({"(", operand, ")"});
  }
  return out;
}

}  // namespace cube::codegen
