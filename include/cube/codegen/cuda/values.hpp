// Maps IR values to CUDA C++ expressions and variables.
#pragma once

#include <cube/codegen/cuda/prelude.hpp>
#include <cube/codegen/source_writer.hpp>
#include <cube/ir/function.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// Whether a node is an `offset` that adds a variable 32-bit index to a 64-bit address.
inline bool is_widening_offset(const ir::Function& function, const ir::Node& node) {
  if (node.op != Op::offset) return false;
  const ir::Space space = function.type(node.result()).space;
  return space != ir::Space::local && function.index_type() == Scalar::u32 && !function.is_constant(node.operands[1]);
}

/// The index of such an `offset` if it is a sum with a constant, or else null. Its terms are widened separately.
inline const ir::Node* sum_with_constant(const ir::Function& function, const ir::Node& node) {
  if (!is_widening_offset(function, node)) return nullptr;
  const ir::Node& sum = function.definition(node.operands[1]);
  return sum.op == Op::add && function.is_constant(sum.operands[1]) ? &sum : nullptr;
}

/// Most values get a `const` variable. A short pure expression with one use is inlined into that use instead, and a
/// pointer is the lvalue that it points to. Both make the text easier to read. No expression moves past a barrier,
/// though: the compiler would leave it there, and hold all of its operands in registers until then.
class ValueMap {
 public:
  using MakePart = FunctionRef<std::string(u32)>;

  ValueMap(const ir::Function& function, Prelude& prelude, SourceWriter& out)
      : function_(function), prelude_(prelude), out_(out), entries_(function.value_count()) {
    u32 barriers = 0;
    count_uses(ir::Function::body, barriers);
  }

  std::string type_name(ir::Value value) { return prelude_.type_name(function_.type(value)); }

  /// Maps `value` to an expression that can be repeated at no cost.
  void alias(ir::Value value, std::string name) { entries_[value.id].text = std::move(name); }

  /// Maps `value` to a pure expression, either inlined or in a variable.
  void define(ir::Value value, std::string expression) {
    Entry& entry = entries_[value.id];
    if (entry.uses <= 1 && expression.size() <= max_inline_length && function_.type(value).width == 1) {
      entry.text = std::move(expression);
      entry.is_inline = true;
    } else {
      declare(value, expression);
    }
  }

  /// Evaluates an expression here, into a `const` variable for `value`.
  void declare(ir::Value value, const std::string& expression) {
    std::string name = out_.fresh_name();
    out_.statement({"const ", type_name(value), " ", name, " = ", expression, ";"});
    entries_[value.id] = {.text = std::move(name)};
  }

  /// Declares a mutable variable for `value`, and returns its name.
  std::string declare_variable(ir::Value value, ir::Value initial = {}) {
    const std::string initializer = initial ? " = " + get(initial) : "";
    std::string name = out_.fresh_name();
    out_.statement({type_name(value), " ", name, initializer, ";"});
    alias(value, name);
    return name;
  }

  /// The expression for a use that evaluates it once.
  std::string get(ir::Value value) {
    const ir::Type type = function_.type(value);
    if (!has_equal_lanes(value)) return entries_[value.id].text;
    if (type.width > 1 && function_.is_constant(value, 0)) return type_name(value) + "{}";
    return type.width == 1 ? lane(value, 0) : vector(type, [&](u32 k) { return lane(value, k); });
  }

  /// The expression for a use that repeats it or that lies in another region.
  std::string repeatable(ir::Value value) {
    if (entries_[value.id].is_inline) declare(value, entries_[value.id].text);
    return get(value);
  }

  std::string lane(ir::Value value, u64 k) {
    const ir::Type type = function_.type(value);
    const ir::Node& source = function_.definition(value);
    if (source.op == Op::constant) return literal(type.scalar, source.get<ir::ConstantAttributes>().bits);
    if (source.op == Op::splat) return repeatable(source.operands[0]);
    if (!is_packed(type)) return type.width == 1 ? get(value) : text({get(value), ".at[", k, "]"});
    if (const std::string& array = entries_[value.id].lane_array; !array.empty()) return text({array, "[", k, "]"});
    const u32 per_word = 4 / bytes_of(type.scalar);
    return prelude_.unpack(type.scalar, word(value, static_cast<u32>(k / per_word)), k % per_word);
  }

  /// Word `k` of a packed vector.
  std::string word(ir::Value value, u32 k) {
    if (!has_equal_lanes(value) && entries_[value.id].lane_array.empty()) return text({get(value), ".words[", k, "]"});
    return pack_word(function_.type(value), k, [&](u32 i) { return lane(value, i); });
  }

  /// Maps `value` to the vector whose lane `k` is `make_lane(k)`.
  void define_lanes(ir::Value value, MakePart make_lane) {
    const ir::Type type = function_.type(value);
    if (!is_packed(type)) return define(value, vector(type, make_lane));
    // The lanes go into an array, and are packed only for a use that needs the entire vector.
    const std::string lanes = comma_list(type.width, make_lane), array = out_.fresh_name("lanes");
    out_.statement({"const ", name_of(type.scalar), " ", array, "[] = {", lanes, "};"});
    entries_[value.id].lane_array = array;
    alias(value, vector(type, [&](u32 k) { return lane(value, k); }));
  }

  /// Declares `value` as the packed vector whose word `k` is `make_word(k)`.
  void declare_words(ir::Value value, MakePart make_word) {
    const std::string words = comma_list(function_.type(value).bytes() / 4, make_word);
    declare(value, text({type_name(value), "{", words, "}"}));
  }

  /// An expression of `type` whose lane `k` is `make_lane(k)`.
  std::string vector(ir::Type type, MakePart make_lane) {
    if (type.width == 1) return make_lane(0);
    const auto make_word = [&](u32 k) { return pack_word(type, k, make_lane); };
    const std::string parts =
        is_packed(type) ? comma_list(type.bytes() / 4, make_word) : comma_list(type.width, make_lane);
    return text({prelude_.type_name(type), "{", parts, "}"});
  }

  /// Whether the expression for `value` may mention a loop-carried variable.
  bool may_read_carried(ir::Value value) const {
    const ir::Node& source = function_.definition(value);
    return entries_[value.id].is_inline || source.op == Op::splat || function_.scope(value) != source.parent;
  }

 private:
  static constexpr std::size_t max_inline_length = 60;

  struct Entry {
    std::string text = {};
    u32 uses = 0;  // A use in another region, on another line or past a barrier counts twice.
    u32 barriers_before = 0;
    bool is_inline = false;
    std::string lane_array = {};  // if it is a packed vector that was computed lane by lane
  };

  /// `barriers` counts those in the text so far.
  void count_uses(ir::RegionId region, u32& barriers) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      const ir::Node* const sum = sum_with_constant(function_, node);
      if (sum != nullptr) entries_[sum->operands[0].id].uses += 2;
      for (const ir::Value operand : node.operands) {
        if (sum != nullptr && operand == sum->result()) continue;
        const ir::Node& source = function_.definition(operand);
        Entry& entry = entries_[operand.id];
        const bool is_near =
            source.parent == node.parent && source.location == node.location && entry.barriers_before == barriers;
        entry.uses += is_near ? 1 : 2;
      }
      barriers += info(node.op).has(ir::trait::convergent | ir::trait::ordering) || node.op == Op::barrier_wait;
      for (const ir::RegionId inner : node.regions) count_uses(inner, barriers);
      for (const ir::Value result : node.results) entries_[result.id].barriers_before = barriers;
    }
  }

  std::string pack_word(ir::Type type, u32 word, MakePart make_lane) {
    const u32 per_word = 4 / bytes_of(type.scalar);
    const std::string lanes = comma_list(per_word, [&](u32 k) { return make_lane(word * per_word + k); });
    return text({prelude_.pack(type), "(", lanes, ")"});
  }

  /// Constants and splats are never declared: their lanes are used directly.
  bool has_equal_lanes(ir::Value value) const {
    return function_.is_constant(value) || function_.definition(value).op == Op::splat;
  }

  const ir::Function& function_;
  Prelude& prelude_;
  SourceWriter& out_;
  std::vector<Entry> entries_;
};

}  // namespace cube::codegen::cuda
