// Splits PTX into tokens, and reads its constant expressions.
#pragma once

#include <string>

#include "../types.hpp"

namespace simgpu::ptx {

struct Token {
  enum Kind : u8 { end, name, directive, number, string, punctuation };  // a directive is any ".word"
  Kind kind = end;
  std::string_view text;
  u32 line = 0;
};

struct Literal {
  enum Kind : u8 { integer, f32, f64 };
  Kind kind = integer;
  u64 bits = 0;

  // Its bits as an operand of `type`, if it can be one.
  std::optional<u64> as(Type type) const;
};

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { next(); }

  const Token& peek() const { return token_; }
  Token next();
  bool at(std::string_view text) const { return token_.text == text; }
  bool accept(std::string_view text) {
    if (!at(text)) return false;
    next();
    return true;
  }
  void expect(std::string_view text);
  std::string_view name();
  void skip_line();
  void skip_past(std::string_view text);

  Literal constant(int lowest_precedence = 1);
  u64 integer();

  [[noreturn]] void invalid(const std::string& what) const;
  [[noreturn]] void unsupported(const std::string& what) const;

 private:
  char ahead(std::size_t count = 0) const { return position_ + count < text_.size() ? text_[position_ + count] : '\0'; }
  void skip_blanks();
  Token::Kind scan();
  Literal primary();

  std::string_view text_;
  std::size_t position_ = 0;
  u32 line_ = 1;
  Token token_;
};

}  // namespace simgpu::ptx
