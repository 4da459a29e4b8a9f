// Shorthands with which the lowering of tiles writes unit-level IR: operators on integers, branches and loops.
#pragma once

#include <cube/ir/builder.hpp>
#include <cube/passes/tiles/bits.hpp>
#include <cube/support/function_ref.hpp>
#include <numeric>
#include <vector>

namespace cube::ir::tiles {

using detail::FunctionRef;

/// An integer or a bool of the function that is being built. Its operators append ops, unless an operand is neutral.
class Int {
 public:
  Int() = default;
  Int(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  operator Value() const { return value_; }
  Scalar scalar() const { return builder_->type(value_).scalar; }
  bool is(u64 bits) const { return builder_->function().is_constant(value_, bits); }

  Int to(Scalar type) const { return {*builder_, builder_->cast(value_, type)}; }
  /// A constant of the same type.
  Int like(u64 bits) const { return {*builder_, builder_->constant(builder_->type(value_), bits)}; }
  Int with(Op op, Value other) const { return {*builder_, builder_->value(op, {value_, other})}; }
  Int with(Op op, u64 other) const { return with(op, like(other)); }
  /// For a bool.
  Int select(Value then, Value otherwise) const {
    return {*builder_, is(1) ? then : builder_->value(Op::select, {value_, then, otherwise})};
  }

  friend Int operator+(Int a, Int b) { return a.is(0) ? b : b.is(0) ? a : a.with(Op::add, b); }
  friend Int operator-(Int a, Int b) { return b.is(0) ? a : a.with(Op::sub, b); }
  friend Int operator*(Int a, Int b) { return a.is(0) || b.is(1) ? a : b.is(0) || a.is(1) ? b : a.with(Op::mul, b); }
  friend Int operator^(Int a, Int b) { return a.is(0) ? b : b.is(0) ? a : a.with(Op::bit_xor, b); }
  friend Int operator&(Int a, Int b) { return a.with(Op::bit_and, b); }
  friend Int operator<(Int a, Int b) { return a.with(Op::less, b); }

  friend Int operator+(Int a, u64 b) { return a + a.like(b); }
  friend Int operator-(Int a, u64 b) { return a - a.like(b); }
  friend Int operator*(Int a, u64 b) { return a * a.like(b); }
  friend Int operator^(Int a, u64 b) { return a ^ a.like(b); }
  friend Int operator&(Int a, u64 b) { return a & a.like(b); }
  friend Int operator<(Int a, u64 b) { return a < a.like(b); }
  Int equals(u64 b) const { return with(Op::equal, b); }
  Int differs_from(u64 b) const { return with(Op::not_equal, b); }
  /// For two bools, of which both are computed.
  Int and_also(Int b) const { return is(1) ? b : b.is(1) ? *this : *this & b; }

 private:
  Builder* builder_ = nullptr;
  Value value_;
};

/// While it lives, new nodes get the user's line of another node.
class AtLine {
 public:
  AtLine(Builder& builder, const Node& node)
      : builder_(builder), outer_(std::exchange(builder.location, node.location)) {}
  AtLine(const AtLine&) = delete;
  AtLine& operator=(const AtLine&) = delete;
  ~AtLine() { builder_.location = outer_; }

 private:
  Builder& builder_;
  SourceLocation outer_;
};

class Code {
 public:
  explicit Code(Builder& builder) : builder(builder) {}

  Int integer(Value value) const { return {builder, value}; }
  Int word(u64 number) const { return integer(builder.constant(Type::of(Scalar::u32), number)); }
  Int truth(bool holds) const { return integer(builder.constant(boolean, holds)); }

  /// The XOR of `images[i]` over the bits `i` that are set in `x`. Bits that move equally far share a mask and a shift.
  Int linear_map(Int x, Span<u32> images) const {
    // Where no two terms share a bit, a sum gives the same, and the passes know its range.
    const bool is_sum = std::accumulate(images.begin(), images.end(), u64{0}) == union_of(images);
    Int result = word(0);
    for (int distance = -31; distance < 32; ++distance) {
      u32 mask = 0;
      for (int from = 0; from < static_cast<int>(images.size()); ++from) {
        const int to = from + distance;
        if (to >= 0 && to < 32 && (images[from] >> to & 1) != 0) mask |= 1U << from;
      }
      if (mask == 0) continue;
      const Int moved =
          distance == 0 ? x & mask : (x & mask).with(distance > 0 ? Op::shl : Op::shr, std::abs(distance));
      result = is_sum ? result + moved : result ^ moved;
    }
    return result;
  }

  /// The unit's linear index, written as the language writes it, which is the form that the analyses recognize.
  Int unit_position() const {
    Int position = word(0);
    for (u32 axis = 3; axis-- > 0;) {
      const u64 units = detail::along(builder.function().signature.geometry.units, axis);
      if (units == 1) continue;
      position =
          position * units + integer(builder.value(Op::unit_index, Type::of(Scalar::u32), {}, AxisAttributes{axis}));
    }
    return position;
  }

  Value multiply_add(Value a, Value b, Value c) const {
    if (is_float(builder.type(c).scalar)) return builder.value(Op::fma, {a, b, c});
    return builder.value(Op::add, {builder.value(Op::mul, {a, b}), c});
  }

  Value variable(Type type) const { return builder.value(Op::slot, type.pointer_in(Space::slot)); }
  Value variable(Value initial) const {
    const Value slot = variable(builder.type(initial));
    store(slot, initial);
    return slot;
  }
  Value load(Value pointer, Cache cache = Cache::normal) const {
    return builder.value(Op::load, {pointer}, AccessAttributes{.cache = cache});
  }
  void store(Value pointer, Value x, Cache cache = Cache::normal) const {
    builder.add(Op::store, {pointer, x}, AccessAttributes{.cache = cache});
  }

  /// A pointer to an `element`, `count` of its own elements after `pointer`.
  Value offset(Value pointer, Int count, Type element) const {
    // An array or a buffer is accessed only through an offset.
    if (!count.is(0) || builder.function().definition(pointer).op != Op::offset)
      pointer = builder.value(Op::offset, {pointer, count.to(builder.index_type().scalar)});
    return builder.type(pointer).element() == element ? pointer : builder.reinterpret(pointer, element);
  }
  Value offset(Value pointer, Int count) const { return offset(pointer, count, builder.type(pointer).element()); }

  Value local_array(Scalar type, u32 length) const {
    return builder.value(Op::local_array, Type::of(type).pointer_in(Space::local), {},
                         ArrayAttributes{.length = length, .alignment = detail::max_access_bytes});
  }

  /// The bits of a vector as one with lanes of another size. The target's compiler keeps the array in registers.
  Value transmute(Value x, Type to) const {
    const Type from = builder.type(x);
    if (from == to) return x;
    const Value array = local_array(from.scalar, from.width);
    store(offset(array, word(0), from), x);
    return load(offset(array, word(0), to));
  }

  std::vector<Value> lanes_of(Value vector) const {
    const u32 width = builder.type(vector).width;
    if (width == 1) return {vector};
    std::vector<Value> lanes;
    for (u32 k = 0; k < width; ++k) lanes.push_back(builder.value(Op::extract, {vector, word(k)}));
    return lanes;
  }

  /// It undoes `lanes_of`, and converts whole vectors where the lanes are converted, which a GPU does two at a time.
  Value vector_of(Span<Value> lanes) const {
    if (lanes.size() == 1) return lanes[0];
    const Function& function = builder.function();
    const Node& first = function.definition(lanes[0]);
    bool is_whole = first.op == Op::extract && builder.type(first.operands[0]).width == lanes.size();
    bool is_converted = first.op == Op::cast;
    std::vector<Value> sources;
    for (u32 k = 0; k < lanes.size(); ++k) {
      const Node& lane = function.definition(lanes[k]);
      is_whole = is_whole && lane.op == Op::extract && lane.operands[0] == first.operands[0] &&
                 function.is_constant(lane.operands[1], k);
      is_converted = is_converted && lane.op == Op::cast && builder.type(lane.operands[0]) == Type::of(Scalar::f32);
      if (is_converted) sources.push_back(lane.operands[0]);
    }
    if (is_whole) return first.operands[0];
    if (is_converted) return builder.cast(vector_of(sources), builder.type(lanes[0]).scalar);
    return builder.value(Op::compose, lanes);
  }

  void if_(Int condition, FunctionRef<void()> then) const {
    if_else(condition, then, [] {});
  }
  void if_else(Int condition, FunctionRef<void()> then, FunctionRef<void()> otherwise) const {
    if (condition.is(1)) return then();
    Node& branch = builder.add(Op::if_, {condition});
    for (const FunctionRef<void()> arm : {then, otherwise}) fill(builder.add_region(branch), arm, Op::yield);
  }

  /// Computes only the arm that is chosen.
  Value either(Int condition, Type type, FunctionRef<Value()> then, FunctionRef<Value()> otherwise) const {
    if (condition.is(1)) return then();
    Node& branch = builder.add(Op::if_, {condition}, {}, {type});
    for (const FunctionRef<Value()> arm : {then, otherwise})
      builder.inside(builder.add_region(branch), [&] { builder.add(Op::yield, {arm()}); });
    return branch.result();
  }

  /// A loop on the device, unless it is known to run once.
  void for_(Int begin, u32 end, u32 step, FunctionRef<void(Int)> body, LoopAttributes hints = {}) const {
    if (begin.is(0) && end <= step) return end == 0 ? void() : body(begin);
    const RegionId region = builder.add_region(builder.add(Op::for_, {begin, word(end), word(step)}, hints));
    fill(
        region, [&] { body(integer(builder.function().region(region).arguments[0])); }, Op::continue_);
  }

  Builder& builder;

 private:
  void fill(RegionId region, FunctionRef<void()> write, Op terminator) const {
    builder.inside(region, [&] {
      write();
      if (!builder.is_terminated()) builder.add(terminator, {});
    });
  }
};

}  // namespace cube::ir::tiles
