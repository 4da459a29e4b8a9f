// UTF-8 and regular expressions, for the tokenizer.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace llm {

/// The characters of valid UTF-8.
std::vector<std::string_view> characters(std::string_view text);

std::string replace_all(std::string text, std::string_view from, std::string_view to);

/// Turns bytes that arrive in pieces into whole characters. What is not UTF-8 becomes U+FFFD, as in transformers.
class Utf8Stream {
 public:
  /// The text that these bytes complete.
  std::string push(std::string_view bytes);
  /// U+FFFD if the last character is unfinished.
  std::string finish();

 private:
  std::string pending_;
};

class Regex {
 public:
  explicit Regex(const std::string& pattern);

  /// Cuts valid UTF-8 before and after each match. No piece is empty.
  std::vector<std::string> split(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace llm
