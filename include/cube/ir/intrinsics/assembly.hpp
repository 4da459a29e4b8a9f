// The form that inline assembly has in the IR.
//
// In the text, %0 onwards are the results, the operands that are not tied follow them, and %% is a percent sign.
#pragma once

#include <cube/core/types.hpp>
#include <string>
#include <string_view>

namespace cube::ir {

/// `text` with each placeholder %N replaced by `substitute(N)`, and every other percent sign written as %%.
template <class Substitute>
std::string substitute_placeholders(std::string_view text, const Substitute& substitute) {
  const auto is_digit = [&](std::size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      out += text[i];
    } else if (is_digit(i + 1)) {
      u64 number = 0;
      while (is_digit(i + 1) && number <= 0xffffffff) number = number * 10 + static_cast<u64>(text[++i] - '0');
      out += substitute(number);
    } else {
      out += "%%";
      if (text.substr(i).starts_with("%%")) ++i;
    }
  }
  return out;
}

}  // namespace cube::ir
