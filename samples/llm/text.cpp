#include "text.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "common.hpp"

namespace llm {
namespace {

std::size_t character_size(unsigned char first) { return std::max(1, std::countl_one(first)); }

/// Whether `byte` may follow `before` in a character. The ranges rule out overlong forms and surrogates.
bool may_follow(std::string_view before, unsigned char byte) {
  if (before.empty()) return byte < 0x80 || (byte >= 0xc2 && byte <= 0xf4);
  const int lowest = before == "\xe0" ? 0xa0 : before == "\xf0" ? 0x90 : 0x80;
  const int highest = before == "\xed" ? 0x9f : before == "\xf4" ? 0x8f : 0xbf;
  return byte >= lowest && byte <= highest;
}

std::string pcre2_message(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> all;
  for (; !text.empty(); text.remove_prefix(all.back().size())) all.push_back(text.substr(0, character_size(text[0])));
  return all;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  if (from.empty()) return text;
  for (std::size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) text.replace(at, from.size(), to);
  return text;
}

std::string Utf8Stream::push(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!may_follow(pending_, byte)) text += finish();
    if (!may_follow(pending_, byte)) {
      text += "\ufffd";
      continue;
    }
    pending_ += byte;
    if (pending_.size() == character_size(pending_[0])) text += std::exchange(pending_, "");
  }
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(pending_, "").empty() ? "" : "\ufffd"; }

Regex::Regex(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  // In the tokenizers library, ^ and $ match at every line.
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
              pcre2_code_free);
  if (code_ == nullptr) fail("the pattern ", pattern, " is not supported: ", pcre2_message(error));
}

std::vector<std::string> Regex::split(std::string_view text) const {
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string> pieces;
  std::size_t done = 0;
  const auto cut_at = [&](std::size_t end) {
    if (end > done) pieces.emplace_back(text.substr(done, end - done));
    done = end;
  };
  while (done < text.size()) {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail("the tokenizer's pattern failed on this text: ", pcre2_message(status));
    cut_at(pcre2_get_ovector_pointer(match.get())[0]);
    cut_at(pcre2_get_ovector_pointer(match.get())[1]);
  }
  cut_at(text.size());
  return pieces;
}

}  // namespace llm
