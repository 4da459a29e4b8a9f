// Writes the code that evaluates values at position 0 of a row, their *origin*, from their formulas.
#pragma once

#include <cube/codegen/cpu/arithmetic/op_patterns.hpp>
#include <cube/codegen/cpu/builtins.hpp>
#include <cube/codegen/cpu/rows/assumptions.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

class OriginWriter {
 public:
  OriginWriter(const ir::Function& function, const Assumptions& assumptions, Prelude& prelude)
      : function_(function), assumptions_(assumptions), prelude_(prelude), names_(function.value_count()) {}

  /// The name of the origin of a value whose formula is known.
  std::string of(ir::Value value) {
    if (const ir::Value chosen = assumptions_.chosen(value)) return of(chosen);
    const Scalar type = function_.type(value).scalar;
    if (function_.is_constant(value)) return literal(type, function_.constant_bits(value));
    if (!names_[value.id].empty()) return names_[value.id];
    const std::string code = expression(function_.definition(value)), name = text({"origin", value.id});
    append(definitions_, {"  const ", name_of(type), " ", name, " = ", code, ";\n"});
    return names_[value.id] = name;
  }

  /// The statements that define all the names so far.
  const std::string& definitions() const { return definitions_; }

 private:
  std::string expression(const ir::Node& node) {
    if (node.operands.empty())
      return assumptions_.formula(node.result()).is_constant() ? builtin(function_, node) : "0";
    std::vector<std::string> operands;
    for (const ir::Value operand : node.operands) operands.push_back(of(operand));
    const Scalar from = function_.type(node.operands[node.op == Op::select ? 1 : 0]).scalar;
    return OpPattern(prelude_, node.op, from, function_.type(node.result()).scalar, false).fill(operands);
  }

  const ir::Function& function_;
  const Assumptions& assumptions_;
  Prelude& prelude_;
  std::vector<std::string> names_;  // by value
  std::string definitions_;
};

}  // namespace cube::codegen::cpu
