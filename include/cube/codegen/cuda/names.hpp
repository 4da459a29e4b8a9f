// What stands for each value in the generated text.
#pragma once

#include <cube/codegen/cuda/prelude.hpp>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Whether a node is an `offset` whose position is narrower than its address.
inline bool is_widening_offset(const ir::Function& function, const ir::Node& node) {
  if (node.op != ir::Op::offset) return false;
  const ir::Space space = function.type(node.result()).space;
  return (space == ir::Space::global || space == ir::Space::shared) && function.index_type() == Scalar::u32 &&
         !function.is_constant(node.operands[1]);
}

/// If such a position is a sum with a constant, that sum. The two terms are widened apart.
inline const ir::Node* displaced(const ir::Function& function, const ir::Node& node) {
  if (!is_widening_offset(function, node)) return nullptr;
  const ir::Node& sum = function.definition(node.operands[1]);
  return sum.op == ir::Op::add && function.is_constant(sum.operands[1]) ? &sum : nullptr;
}

/// Most values are a `const` of their own. A short pure expression with one use is written into that use instead, and
/// a pointer is the lvalue that it points to. Both are for the reader: the compiler sees no difference.
class Names {
 public:
  Names(const ir::Function& function, SourceWriter& out, Prelude& prelude)
      : function_(function), out_(out), prelude_(prelude), entries_(function.value_count()) {
    for (const ir::Node& node : function.nodes()) {
      const ir::Node* const sum = displaced(function, node);
      if (sum != nullptr) entries_[sum->operands[0].id].uses += 2;
      for (const ir::Value operand : node.operands) {
        if (sum != nullptr && operand == sum->result()) continue;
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
    if (entry.uses <= 1 && expression.size() <= max_inline_length && function_.type(value).width == 1) {
      entry.text = std::move(expression);
      entry.is_inline = true;
    } else {
      declare(value, expression);
    }
  }

  void declare(ir::Value value, const std::string& expression) {
    std::string name = fresh();
    out_.statement({"const ", type_name(value), " ", name, " = ", expression, ";"});
    entries_[value.id] = {.text = std::move(name)};
  }

  /// The value, for a use that writes it once.
  std::string whole(ir::Value value) {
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

  std::string lane(ir::Value value, u64 k) {
    const ir::Type type = function_.type(value);
    const ir::Node& made = function_.definition(value);
    if (made.op == ir::Op::constant) return literal(type.scalar, made.get<ir::ConstantAttributes>().bits);
    if (made.op == ir::Op::splat) return repeatable(made.operands[0]);
    if (!is_packed(type)) return type.width == 1 ? whole(value) : text({whole(value), ".at[", k, "]"});
    if (const u32 lanes = entries_[value.id].lanes; lanes != ir::no_id) return text({"lanes", lanes, "[", k, "]"});
    const u32 each = 4 / bytes_of(type.scalar);
    return prelude_.unpacked(type.scalar, word(value, k / each), k % each);
  }

  /// Word `k` of a packed vector.
  std::string word(ir::Value value, u64 k) {
    if (!is_uniform(value) && entries_[value.id].lanes == ir::no_id) return text({whole(value), ".words[", k, "]"});
    const ir::Type type = function_.type(value);
    return packed(type, static_cast<u32>(k) * 4 / bytes_of(type.scalar), [&](u32 i) { return lane(value, i); });
  }

  /// `value` is the vector whose lanes are what `make_lane` gives.
  template <class MakeLane>
  void define_lanes(ir::Value value, const MakeLane& make_lane) {
    const ir::Type type = function_.type(value);
    if (!is_packed(type)) return define(value, vector(type, make_lane));
    // They are packed only for a use that takes the vector whole.
    std::string list;
    for (u32 k = 0; k < type.width; ++k) detail::append_item(list, {make_lane(k)});
    entries_[value.id].lanes = next_;
    const std::string name = fresh("lanes");
    out_.statement({"const ", name_of(type.scalar), " ", name, "[] = {", list, "};"});
    alias(value, vector(type, [&](u32 k) { return lane(value, k); }));
  }

  /// `value` is the packed vector whose words are what `make_word` gives.
  template <class MakeWord>
  void declare_words(ir::Value value, const MakeWord& make_word) {
    std::string words;
    for (u32 k = 0; k < function_.type(value).bytes() / 4; ++k) detail::append_item(words, {make_word(k)});
    declare(value, text({type_name(value), "{", words, "}"}));
  }

  /// A value of `type` whose lanes are what `make_lane` gives.
  template <class MakeLane>
  std::string vector(ir::Type type, const MakeLane& make_lane) {
    if (type.width == 1) return make_lane(0);
    std::string lanes;
    for (u32 k = 0; k < type.width; k += is_packed(type) ? 4 / bytes_of(type.scalar) : 1)
      detail::append_item(lanes, {is_packed(type) ? packed(type, k, make_lane) : make_lane(k)});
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
    u32 lanes = ir::no_id;  // the number in the name of its array, if it is packed but was computed lane by lane
  };

  template <class MakeLane>
  std::string packed(ir::Type type, u32 first, const MakeLane& make_lane) {
    std::string lanes;
    for (u32 k = 0; k < 4 / bytes_of(type.scalar); ++k) detail::append_item(lanes, {make_lane(first + k)});
    return text({prelude_.pack(type), "(", lanes, ")"});
  }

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
