// Appends well-typed nodes to a function.
#pragma once

#include <cube/core/error.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/ir/type_rule.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::ir {

class Builder {
 public:
  explicit Builder(Function& function) : function_(function) {}

  Function& function() const { return function_; }
  Type type(Value value) const { return function_.type(value); }
  Type index_type() const { return Type::of(function_.index_type()); }

  /// Where new nodes go, and the user's line that they get.
  RegionId region = Function::body;
  SourceLocation location = {};

  /// Makes any op from its opcode and operands. Where the op wants a value and is given a pointer, it is loaded.
  /// Without attributes, the node gets the defaults of the op's family.
  Node& add(Op op, Span<Value> operands, const Attributes& given = {}, Span<Type> declared = {}) {
    const Attributes attributes = given.or_defaults(op);
    if (attributes.family() != info(op).family) fail_wrong_family(op, attributes.family());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (type(operands[i]).is_address() && wants_value(op, i)) {
        std::vector<Value> loaded(operands.begin(), operands.end());
        for (; i < loaded.size(); ++i) {
          if (type(loaded[i]).is_address() && wants_value(op, i)) loaded[i] = value(Op::load, {loaded[i]});
        }
        return add(op, loaded, attributes, declared);
      }
    }
    const Typing typing = apply_rule(function_, op, operands, attributes, declared);
    if (!typing.valid) fail_type_rule(op, operands);
    const Span<Type> inferred(&typing.result, typing.result.kind == Kind::none ? 0 : 1);
    Node& node = function_.make_node(op, operands, attributes, declares_results(info(op).rule) ? declared : inferred,
                                     region, location);
    function_.region(region).nodes.push_back(node.id);
    return node;
  }

  Value value(Op op, Span<Value> operands, const Attributes& attributes = {}) {
    return add(op, operands, attributes).result();
  }
  Value value(Op op, Type result, Span<Value> operands = {}, const Attributes& attributes = {}) {
    return add(op, operands, attributes, {result}).result();
  }

  /// A constant with these bits in every lane. Equal constants are the same value.
  Value constant(Type type, u64 bits) {
    bits = canonical(type.scalar, bits);
    const u64 hash = mix(bits, static_cast<u64>(type.scalar) << 8 | type.width);
    u32& id = constants_.find(
        hash, [&](u32 known) { return this->type({known}) == type && function_.constant_bits({known}) == bits; });
    if (id == no_id)
      id = function_.make_node(Op::constant, {}, ConstantAttributes{.bits = bits}, {type}, no_id, {}).result().id;
    return {id};
  }
  Value zero(Type type) { return constant(type, 0); }

  /// `x` with lanes of type `to`.
  Value cast(Value x, Scalar to) {
    const Type from = type(x);
    if (from.scalar == to) return x;
    if (is_integer(from.scalar) && is_integer(to) && function_.is_constant(x)) {
      return constant(from.with(to), function_.constant_bits(x));
    }
    return value(Op::cast, from.with(to), {x});
  }

  /// A scalar in each of `width` lanes; a vector as it is.
  Value broadcast(Value x, u32 width) {
    const Type to = Type::of(type(x).scalar, width);
    if (type(x) == to) return x;
    if (const Node& made = function_.definition(x); is_host_float(made))
      return function_.make_node(Op::constant, {}, made.attributes, {to}, no_id, {}).result();
    return function_.is_constant(x) ? constant(to, function_.constant_bits(x)) : value(Op::splat, to, {x});
  }

  /// Whether `0 <= index < size`, by value. A size never has its top bit set, so one unsigned comparison does it.
  Value in_range(Value index, Value size) {
    return value(Op::less, {cast(index, Scalar::u64), cast(size, Scalar::u64)});
  }

  /// Whether a bool, or each lane of a vector of them, is true.
  Value all_lanes(Value truths) {
    if (type(truths).width == 1) return truths;
    const auto lane = [&](u32 k) { return value(Op::extract, {truths, constant(Type::of(Scalar::u32), k)}); };
    Value all = lane(0);
    for (u32 k = 1; k < type(truths).width; ++k) all = value(Op::bit_and, {all, lane(k)});
    return all;
  }

  /// The unit's linear index in its cube, with x varying fastest.
  Value unit_position() {
    const Type word = Type::of(Scalar::u32);
    Value position = zero(word);
    for (u32 axis = 3; axis-- > 0;) {
      const Value scaled =
          value(Op::mul, {position, constant(word, detail::along(function_.signature.geometry.units, axis))});
      position = value(Op::add, {scaled, value(Op::unit_index, word, {}, AxisAttributes{.axis = axis})});
    }
    return position;
  }

  /// Makes the launch fail unless the condition holds. The text of `check` is the whole message.
  void report(Value holds, CheckAttributes check) {
    const Value none = zero(index_type());
    check.is_whole_message = true;
    add(Op::report, {holds, none, none}, check);
  }

  /// A pointer to an `element` at the same address, which must be aligned for it.
  Value reinterpret(Value pointer, Type element) {
    return value(Op::reinterpret, {pointer}, ReinterpretAttributes{.element = element.element()});
  }

  Value field(Value aggregate, u32 index) { return value(Op::field, {aggregate}, FieldAttributes{.index = index}); }

  /// Gives `owner` one more region, with the arguments that its op prescribes.
  RegionId add_region(Node& owner) {
    std::vector<Type> arguments = types_of(function_, is_loop(owner.op) ? owner.results : Values{});
    if (owner.op == Op::for_) arguments.insert(arguments.begin(), type(owner.operands[0]));
    return function_.make_region(owner, arguments);
  }

  /// Calls `write` with `other` as the current region.
  template <class Write>
  void inside(RegionId other, const Write& write) {
    const RegionId current = std::exchange(region, other);
    write();
    region = current;
  }

  /// Appends a terminator to a region other than the current one.
  void terminate(RegionId other, Op terminator, Span<Value> operands = {}) {
    inside(other, [&] { add(terminator, operands); });
  }

  bool is_terminated() const {
    return !function_.region(region).nodes.empty() && info(function_.terminator(region).op).has(trait::terminator);
  }

  /// The index of `text` among the function's texts. Equal texts have equal indices.
  u32 intern(const std::string& text) {
    std::vector<std::string>& texts = function_.texts;
    u32& index = texts_.find(hash_text(text), [&](u32 known) { return texts[known] == text; });
    if (index == no_id) {
      index = static_cast<u32>(texts.size());
      texts.push_back(text);
    }
    return index;
  }

 private:
  static bool wants_value(Op op, std::size_t operand) {
    const OpInfo& row = info(op);
    return (row.is_variadic() || operand < row.fixed_operands()) && row.operand_kind(operand) == 'v';
  }

  [[noreturn]] void fail_type_rule(Op op, Span<Value> operands) const {
    std::string types;
    for (const Value operand : operands) detail::append_item(types, {to_text(type(operand))});
    detail::fail<InternalError>({detail::message_prefix(function_.signature.name, location), info(op).name, "(", types,
                                 ") breaks its type rule"});
  }

  [[noreturn]] void fail_wrong_family(Op op, Family given) const {
    detail::fail<InternalError>({detail::message_prefix(function_.signature.name, location), info(op).name,
                                 " takes attributes of the family ", name_of(info(op).family), ", not ",
                                 name_of(given)});
  }

  Function& function_;
  HashTable constants_;
  HashTable texts_;
};

}  // namespace cube::ir
