// What stands for each value in the generated text.
#pragma once

#include <cube/codegen/cuda/prelude.hpp>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Most values are a `const` of their own. A short pure expression with one use is written into that use instead, and
/// a pointer is the lvalue that it points to. Both are for the reader: the compiler sees no difference.
class Names {
 public:
  Names(const ir::Function& function, SourceWriter& out, Prelude& prelude)
      : function_(function), out_(out), prelude_(prelude), entries_(function.value_count()) {
    for (const ir::Node& node : function.nodes()) {
      for (const ir::Value operand : node.operands) {
        const ir::Node& made = function.definition(operand);
        entries_[operand.id].uses += made.parent == node.parent && made.location == node.location ? 1 : 2;
      }
    }
  }

  std::string fresh(const char* prefix = "v") { return text({prefix, next_++}); }
  std::string type_name(ir::Value value) { return prelude_.type_name(function_.type(value)); }

  /// `value` is `name`, which can be repeated at no cost.
  void alias(ir::Value value, std::string name) { entries_[value.id].text = std::move(name); }

  /// `value` is what a pure expression gives.
  void define(ir::Value value, std::string expression) {
    Entry& entry = entries_[value.id];
    if (entry.uses == 1 && expression.size() <= max_inline_length && function_.type(value).width == 1) {
      entry.text = std::move(expression);
      entry.is_inline = true;
    } else {
      declare(value, expression);
    }
  }

  [[gnu::noinline]] void declare(ir::Value value, const std::string& expression) {
    std::string name = fresh();
    out_.statement({"const ", type_name(value), " ", name, " = ", expression, ";"});
    entries_[value.id] = {.text = std::move(name)};
  }

  /// The value, for a use that writes it once.
  [[gnu::noinline]] std::string whole(ir::Value value) {
    const ir::Type type = function_.type(value);
    if (!is_uniform(value)) return entries_[value.id].text;
    if (type.width > 1 && function_.is_constant(value, 0)) return type_name(value) + "{}";
    return type.width == 1 ? lane(value, 0) : vector(type, [&](u32 k) { return lane(value, k); });
  }

  /// The value, for a use that repeats it or that lies in another region.
  std::string repeatable(ir::Value value) {
    if (entries_[value.id].is_inline) declare(value, entries_[value.id].text);
    return whole(value);
  }

  [[gnu::noinline]] std::string lane(ir::Value value, u64 k) {
    const ir::Type type = function_.type(value);
    const ir::Node& made = function_.definition(value);
    if (made.op == ir::Op::constant) return literal(type.scalar, made.attributes.number);
    if (made.op == ir::Op::splat) return repeatable(made.operands[0]);
    return type.width == 1 ? whole(value) : text({whole(value), ".at[", k, "]"});
  }

  /// A value of `type` whose lanes are what `make_lane` gives.
  template <class MakeLane>
  std::string vector(ir::Type type, const MakeLane& make_lane) {
    if (type.width == 1) return make_lane(0);
    std::string lanes;
    for (u32 k = 0; k < type.width; ++k) detail::append_item(lanes, {make_lane(k)});
    return text({prelude_.type_name(type), "{", lanes, "}"});
  }

  /// Whether the text of `value` may mention a variable that a loop carries.
  bool may_change(ir::Value value) const {
    const ir::Node& made = function_.definition(value);
    return entries_[value.id].is_inline || made.op == ir::Op::splat || function_.scope(value) != made.parent;
  }

 private:
  static constexpr std::size_t max_inline_length = 60;

  struct Entry {
    std::string text = {};
    u32 uses = 0;  // A use in another region or on another line counts twice.
    bool is_inline = false;
  };

  /// Constants and splats are never declared: their lanes are used directly.
  bool is_uniform(ir::Value value) const {
    return function_.is_constant(value) || function_.definition(value).op == ir::Op::splat;
  }

  const ir::Function& function_;
  SourceWriter& out_;
  Prelude& prelude_;
  std::vector<Entry> entries_;
  u32 next_ = 0;
};

}  // namespace cube::codegen::cuda
