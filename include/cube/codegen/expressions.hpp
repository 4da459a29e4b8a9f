// Builds the text of C++ expressions from patterns and lists, for both code generators.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/support/function_ref.hpp>
#include <cube/support/span.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <string_view>

namespace cube::codegen {

using detail::append;
using detail::append_item;
using detail::FunctionRef;
using detail::Span;
using detail::text;
using ir::Op;

/// `item(0)` to `item(count - 1)`, called in that order and separated by commas. An item is a string or an integer.
template <class Item>
std::string comma_list(std::size_t count, const Item& item) {
  std::string list;
  for (u32 k = 0; k < count; ++k) append_item(list, {item(k)});
  return list;
}

inline std::string comma_list(Span<std::string> items) {
  return comma_list(items.size(), [&](u32 k) { return items[k]; });
}

/// Whether an expression needs parentheses to be the operand of an operator.
inline bool needs_parentheses(std::string_view expression) {
  int depth = 0;
  for (const char c : expression) {
    if (depth == 0 && (c == ' ' || c == '-' || c == '!' || c == '~')) return true;
    depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
  }
  return false;
}

/// `pattern` with $0, $1 and $2 replaced by the operands, in parentheses where they need them.
inline std::string fill_pattern(std::string_view pattern, Span<std::string> operands) {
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
    out += is_argument || !needs_parentheses(operand) ? operand : text({"(", operand, ")"});
  }
  return out;
}

/// `pattern` with each @ and the letter after it replaced by `replacement(letter)`.
inline std::string expand_placeholders(std::string_view pattern, FunctionRef<std::string(char)> replacement) {
  std::string out;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '@') {
      out += replacement(pattern[++i]);
    } else {
      out += pattern[i];
    }
  }
  return out;
}

/// The pattern of a bitwise op on whole words, or null for any other op.
constexpr const char* bitwise_pattern(Op op) {
  switch (op) {
    case Op::bit_and: return "$0 & $1";
    case Op::bit_or: return "$0 | $1";
    case Op::bit_xor: return "$0 ^ $1";
    case Op::bit_not: return "~$0";
    default: return nullptr;
  }
}

inline std::string axis_name(const ir::Node& node) { return {"xyz"[node.get<ir::AxisAttributes>().axis]}; }

/// The arguments of the `printf` call for a `print` node.
inline std::string printf_arguments(const ir::Function& function, const ir::Node& node,
                                    FunctionRef<std::string(ir::Value)> expression_of) {
  std::string arguments = detail::quote(function.texts[node.get<ir::PrintAttributes>().text]);
  for (const ir::Value operand : node.operands) append_item(arguments, {expression_of(operand)});
  return arguments;
}

}  // namespace cube::codegen
