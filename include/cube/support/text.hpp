// Builds messages and generated code from strings and integers, whatever the locale.
#pragma once

#include <concepts>
#include <cube/core/types.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail {

/// A string or an integer. It only refers to a string, so it belongs in an argument list.
class Piece {
 public:
  Piece(const char* string) : data_(string), value_(std::char_traits<char>::length(string)) {}
  Piece(std::string_view string) : data_(string.empty() ? "" : string.data()), value_(string.size()) {}
  Piece(const std::string& string) : data_(string.data()), value_(string.size()) {}
  template <std::integral T>
  Piece(T number) : value_(static_cast<u64>(number)), has_sign_(std::is_signed_v<T>) {}

  void append_to(std::string& out) const {
    if (data_ != nullptr) {
      out.append(data_, value_);
    } else {
      out += has_sign_ ? std::to_string(static_cast<i64>(value_)) : std::to_string(value_);
    }
  }

 private:
  const char* data_ = nullptr;
  u64 value_;
  bool has_sign_ = false;
};

using Pieces = Span<Piece>;

inline void append(std::string& out, Pieces pieces) {
  for (const Piece& piece : pieces) piece.append_to(out);
}

inline std::string text(Pieces pieces) {
  std::string out;
  append(out, pieces);
  return out;
}

/// Appends one more item to a list that is separated by commas.
inline void append_item(std::string& list, Pieces item) {
  if (!list.empty()) list += ", ";
  append(list, item);
}

inline std::string list_text(Span<u64> numbers) {
  std::string list;
  for (const u64 number : numbers) append_item(list, {number});
  return text({"[", list, "]"});
}

inline std::string hex_text(u64 bits, u32 digits) {
  std::string out(digits, '0');
  for (u32 i = digits; i-- > 0; bits >>= 4) out[i] = "0123456789abcdef"[bits & 15];
  return out;
}

inline char lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

/// `raw` as a C string literal. Whatever it holds stays text.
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
