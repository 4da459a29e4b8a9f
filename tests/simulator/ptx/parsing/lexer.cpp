// Scans PTX tokens, and evaluates constant expressions.
#include "lexer.hpp"

#include <cctype>
#include <charconv>

#include "../../machine.hpp"

namespace simgpu::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$'; }

std::optional<Literal> parse_number(std::string_view text) {
  const auto digits = [](std::string_view part, int base, Literal::Kind kind) -> std::optional<Literal> {
    if (kind == Literal::integer && part.ends_with('U')) part.remove_suffix(1);
    u64 value = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), value, base);
    if (error != std::errc{} || end != part.end()) return std::nullopt;
    return Literal{kind, value};
  };
  if (text.size() > 2 && text[0] == '0') {
    switch (std::tolower(text[1])) {
      case 'x': return digits(text.substr(2), 16, Literal::integer);
      case 'b': return digits(text.substr(2), 2, Literal::integer);
      case 'f': return digits(text.substr(2), 16, Literal::f32);
      case 'd': return digits(text.substr(2), 16, Literal::f64);
    }
  }
  if (text.find_first_of(".eE") == text.npos) return digits(text, text[0] == '0' ? 8 : 10, Literal::integer);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return Literal{Literal::f64, bits_of(value)};
}

int precedence(std::string_view op) {
  constexpr std::pair<std::string_view, int> precedences[] = {{"|", 1}, {"^", 2}, {"&", 3}, {"<<", 4}, {">>", 4},
                                                              {"+", 5}, {"-", 5}, {"*", 6}, {"/", 6}};
  for (const auto& [text, level] : precedences)
    if (text == op) return level;
  return 0;
}

}  // namespace

std::optional<u64> Literal::as(Type type) const {
  if (type.kind == Type::pred) return kind == integer ? std::optional<u64>(bits != 0) : std::nullopt;
  if (kind == integer) return !type.is_float() || bits == 0 ? std::optional(bits) : std::nullopt;
  if (type.width() == (kind == f32 ? 32 : 64)) return bits;
  if (type == f32_type) return bits_of(float(as_f64(bits)));
  if (type == f64_type) return bits_of(double(as_f32(bits)));
  return std::nullopt;
}

void Lexer::skip_blanks() {
  for (;;) {
    if (std::isspace(static_cast<unsigned char>(ahead()))) {
      line_ += text_[position_++] == '\n';
    } else if (ahead() == '/' && ahead(1) == '/') {
      while (ahead() && ahead() != '\n') ++position_;
    } else if (ahead() == '/' && ahead(1) == '*') {
      for (position_ += 2; ahead() && !(ahead() == '*' && ahead(1) == '/');) line_ += text_[position_++] == '\n';
      if (!ahead()) invalid("unterminated comment");
      position_ += 2;
    } else {
      return;
    }
  }
}

Token::Kind Lexer::scan() {
  const char first = ahead();
  if (!first) return Token::end;
  ++position_;
  if (is_digit(first)) {
    const bool decimal = first != '0' || !std::isalpha(static_cast<unsigned char>(ahead()));
    const auto exponent_sign = [&] {
      return decimal && (ahead() == '+' || ahead() == '-') && std::tolower(text_[position_ - 1]) == 'e';
    };
    while (is_word(ahead()) || ahead() == '.' || exponent_sign()) ++position_;
    return Token::number;
  }
  if (is_word(first) || first == '%') {
    while (is_word(ahead())) ++position_;
    return Token::name;
  }
  if (first == '.') {
    while (is_word(ahead()) || (ahead() == ':' && ahead(1) == ':')) position_ += ahead() == ':' ? 2 : 1;
    return Token::directive;
  }
  if (first == '"') {
    while (ahead() && ahead() != '"') position_ += ahead() == '\\' ? 2 : 1;
    if (!ahead()) invalid("unterminated string");
    ++position_;
    return Token::string;
  }
  if ((first == '<' || first == '>') && ahead() == first) ++position_;
  return Token::punctuation;
}

Token Lexer::next() {
  const Token current = token_;
  skip_blanks();
  const std::size_t start = position_;
  const Token::Kind kind = scan();
  token_ = {kind, text_.substr(start, position_ - start), line_};
  return current;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) invalid("expected '" + std::string(text) + "' before '" + std::string(token_.text) + "'");
}

std::string_view Lexer::name() {
  if (token_.kind != Token::name) invalid("expected a name before '" + std::string(token_.text) + "'");
  return next().text;
}

void Lexer::skip_line() {
  for (const u32 line = token_.line; token_.kind != Token::end && token_.line == line;) next();
}

void Lexer::skip_past(std::string_view text) {
  while (token_.kind != Token::end && !at(text)) next();
  expect(text);
}

Literal Lexer::primary() {
  if (accept("+")) return primary();
  if (accept("-")) {
    const Literal value = primary();
    if (value.kind == Literal::integer) return {value.kind, -value.bits};
    return {value.kind, value.bits ^ u64{1} << (value.kind == Literal::f32 ? 31 : 63)};
  }
  if (accept("~")) return {Literal::integer, ~primary().bits};
  if (accept("(")) {
    const Literal value = constant();
    expect(")");
    return value;
  }
  const auto value = token_.kind == Token::number ? parse_number(token_.text) : std::nullopt;
  if (!value) invalid("expected a number, not '" + std::string(token_.text) + "'");
  next();
  return *value;
}

Literal Lexer::constant(int lowest_precedence) {
  Literal left = primary();
  while (precedence(token_.text) >= lowest_precedence) {
    const std::string_view op = next().text;
    const Literal right = constant(precedence(op) + 1);
    if (left.kind != Literal::integer || right.kind != Literal::integer) unsupported("floating-point expressions");
    u64& a = left.bits;
    const u64 b = right.bits;
    if ((op == "/" || op == ">>") && (s64(a) < 0 || s64(b) < 0)) unsupported("negative operands of / and >>");
    if (op == "/" && b == 0) invalid("division by zero");
    switch (op[0]) {
      case '|': a |= b; break;
      case '^': a ^= b; break;
      case '&': a &= b; break;
      case '<': a = b < 64 ? a << b : 0; break;
      case '>': a = b < 64 ? a >> b : 0; break;
      case '+': a += b; break;
      case '-': a -= b; break;
      case '*': a *= b; break;
      case '/': a /= b; break;
    }
  }
  return left;
}

u64 Lexer::integer() {
  const Literal value = constant();
  if (value.kind != Literal::integer) invalid("expected an integer");
  return value.bits;
}

void Lexer::invalid(const std::string& what) const {
  throw Fault(Fault::Kind::invalid_ptx, "PTX line " + std::to_string(token_.line) + ": " + what);
}

void Lexer::unsupported(const std::string& what) const {
  throw Fault(Fault::Kind::unsupported, "PTX line " + std::to_string(token_.line) + ": not supported: " + what);
}

}  // namespace simgpu::ptx
