// Writes a function as text, for people and for tests.
#pragma once

#include <cube/core/number.hpp>
#include <cube/ir/attribute_printer.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/text.hpp>
#include <string>
#include <vector>

namespace cube::ir {

class Printer {
 public:
  explicit Printer(const Function& function) : function_(function), numbers_(function.value_count(), no_id) {}

  std::string run() {
    constexpr const char* kinds[] = {"comptime", "scalar ", "array ", "tensor "};
    std::string list;
    for (const Parameter& parameter : function_.signature.parameters) {
      detail::append_item(
          list, {parameter.is_buffer() && !parameter.writable ? "const " : "", kinds[static_cast<int>(parameter.kind)],
                 parameter.type.is_value() ? to_text(parameter.type) : ""});
    }
    const Signature& signature = function_.signature;
    out_ = signature.subroutine_name.empty() ? detail::text({"kernel ", detail::quote(signature.name), "(", list, ")"})
                                             : "subroutine " + detail::quote(signature.subroutine_name);
    print_region(Function::body, 0);
    return out_ + "\n";
  }

 private:
  // Values are numbered as they appear, so the text does not depend on the order of the arena.
  std::string name(Value value) {
    if (function_.is_constant(value)) {
      const Type type = function_.type(value);
      const auto number = detail::Number::from_bits(type.scalar, function_.constant_bits(value));
      return detail::text({number.to_text(), ":", to_text(type)});
    }
    if (numbers_[value.id] == no_id) numbers_[value.id] = next_number_++;
    return detail::text({"%", numbers_[value.id]});
  }

  std::string declarations(Values values) {
    std::string list;
    for (const Value value : values) detail::append_item(list, {name(value), ": ", to_text(function_.type(value))});
    return list;
  }

  std::string attributes(const Node& node) const {
    const std::string list = AttributePrinter::print(function_, node.attributes);
    return list.empty() ? list : detail::text({" [", list, "]"});
  }

  void print_region(RegionId id, std::size_t depth) {
    const Region& region = function_.region(id);
    if (!region.labels.empty()) detail::append(out_, {" case ", detail::list_text(region.labels)});
    if (region.arguments.size() != 0) detail::append(out_, {" (", declarations(region.arguments), ")"});
    out_ += " {\n";
    for (const NodeId node : region.nodes) print_node(function_.node(node), depth + 1);
    out_.append(2 * depth, ' ') += '}';
  }

  void print_node(const Node& node, std::size_t depth) {
    out_.append(2 * depth, ' ');
    if (node.results.size() != 0) detail::append(out_, {declarations(node.results), " = "});
    std::string_view op = info(node.op).name;
    if (op.ends_with('_')) op.remove_suffix(1);
    std::string operands;
    for (const Value operand : node.operands) detail::append_item(operands, {name(operand)});
    detail::append(out_, {op, operands.empty() ? "" : " ", operands, attributes(node)});
    for (const RegionId region : node.regions) print_region(region, depth);
    out_ += '\n';
  }

  const Function& function_;
  std::vector<u32> numbers_;
  u32 next_number_ = 0;
  std::string out_;
};

/// Attributes that are zero are left out.
inline std::string to_text(const Function& function) {
  std::string out;
  for (const Function& subroutine : subroutines_of(function)) out += Printer(subroutine).run();
  return out + Printer(function).run();
}

}  // namespace cube::ir
