// Builds messages and generated code from strings and integers, whatever the locale.
#pragma once

#include <concepts>
#include <cstdint>
#include <cube/support/span.hpp>
#include <string>
#include <string_view>
#include <type_traits>

namespace cube::detail {

/// One part of a text: a string or an integer. It does not own a string, so it belongs in an argument list.
class TextPart {
 public:
  TextPart(const char* string) : data_(string), value_(std::char_traits<char>::length(string)) {}
  TextPart(std::string_view string) : data_(string.empty() ? "" : string.data()), value_(string.size()) {}
  TextPart(const std::string& string) : data_(string.data()), value_(string.size()) {}
  template <std::integral T>
  TextPart(T number) : value_(static_cast<std::uint64_t>(number)), has_sign_(std::is_signed_v<T>) {}

  void append_to(std::string& out) const {
    if (data_ != nullptr) {
      out.append(data_, value_);
    } else {
      out += has_sign_ ? std::to_string(static_cast<std::int64_t>(value_)) : std::to_string(value_);
    }
  }

 private:
  const char* data_ = nullptr;  // null for an integer
  std::uint64_t value_;         // the string's length, or the integer
  bool has_sign_ = false;
};

using TextParts = Span<TextPart>;

inline void append(std::string& out, TextParts parts) {
  for (const TextPart& part : parts) part.append_to(out);
}

inline std::string text(TextParts parts) {
  std::string out;
  append(out, parts);
  return out;
}

/// Appends one more item to a list that is separated by commas.
inline void append_item(std::string& list, TextParts item) {
  if (!list.empty()) list += ", ";
  append(list, item);
}

/// As in "[2, 3]".
inline std::string list_text(Span<std::uint64_t> numbers) {
  std::string list;
  for (const std::uint64_t number : numbers) append_item(list, {number});
  return text({"[", list, "]"});
}

/// The lowest `digits` hexadecimal digits, without a prefix.
inline std::string hex_text(std::uint64_t bits, std::size_t digits) {
  std::string out(digits, '0');
  for (std::size_t i = digits; i-- > 0; bits >>= 4) out[i] = "0123456789abcdef"[bits & 15];
  return out;
}

inline char lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

/// `raw` as a C string literal. Quotes and control characters are escaped, so it is safe in generated code.
inline std::string quote(std::string_view raw) {
  std::string out = "\"";
  for (const char c : raw) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '\n' || c == '\t') {
      out += c == '\n' ? "\\n" : "\\t";
    } else if (byte < ' ' || byte == 127) {
      append(out, {"\\", byte / 64, byte / 8 % 8, byte % 8});
    } else {
      if (c == '"' || c == '\\') out += '\\';
      out += c;
    }
  }
  return out += '"';
}

/// `raw` reduced to something that is safe as a C identifier and as a file name.
inline std::string identifier(std::string_view raw) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string out = !raw.empty() && is_letter(raw[0]) ? "" : "k";
  for (const char c : raw.substr(0, 100)) out += is_letter(c) || (c >= '0' && c <= '9') ? c : '_';
  return out;
}

}  // namespace cube::detail
