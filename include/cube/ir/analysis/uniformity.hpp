// Finds the values that are the same for all the units of a plane, or that step evenly from one to the next, and the
// constructs that part units.
#pragma once

#include <bit>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

/// For a function without slots. It assumes the best of every value, and weakens that until nothing changes.
class Uniformity {
 public:
  explicit Uniformity(const Function& function) : Uniformity(function, function.plane_dim()) {}

  /// For a target that runs only `units` units of a plane together, which is a power of two.
  Uniformity(const Function& function, u32 units)
      : function_(function),
        units_(units),
        spread_(function.value_count()),
        parts_(function.node_count()),
        continued_(function.value_count()),
        roots_(find_roots(function)) {
    do {
      has_changed_ = false;
      visit(Function::body, nullptr, false);
    } while (has_changed_);
  }

  bool is_uniform(Value value) const { return spread(value).is_uniform(); }
  /// Whether each unit has the first one's value plus its place times `stride`, wrapping. Uniform values do.
  bool is_even(Value value) const { return spread(value).kind != Kind::varying; }
  /// In the canonical form of the signed type of its size.
  i64 stride(Value value) const { return static_cast<i64>(spread(value).stride); }

  /// Of an even value: the first unit's is a multiple of two to this power.
  u32 trailing_zeros(Value value) const { return spread(value).zeros; }

  /// Whether units may take different arms of a branch, or do different iterations of a loop.
  bool parts_units(const Node& owner) const { return parts_[owner.id] != 0; }
  /// Whether units may go on to a loop's next iteration from different places.
  bool continues_apart(const Node& loop) const { return (parts_[loop.id] & apart) != 0; }

 private:
  enum class Kind : u8 { unknown, even, varying };
  static constexpr u8 parted = 1, apart = 2;
  static constexpr u32 max_zeros = 12;

  struct Spread {
    Kind kind = Kind::unknown;
    u8 zeros = 0;  ///< The first unit's value is a multiple of two to this power.
    u64 stride = 0;

    bool is_uniform() const { return kind != Kind::varying && stride == 0; }
    bool operator==(const Spread&) const = default;
  };
  static constexpr Spread uniform() { return {Kind::even}; }
  static constexpr Spread varying() { return {Kind::varying}; }

  static Spread even(Scalar type, u64 stride, u32 zeros) {
    return {Kind::even, static_cast<u8>(zeros < max_zeros ? zeros : max_zeros),
            canonical(detail::integer_type(true, bytes_of(type)), stride)};
  }

  Spread spread(Value value) const {
    if (!function_.is_constant(value)) return spread_[value.id];
    const Type type = function_.type(value);
    return type.is_index() ? even(type.scalar, 0, std::countr_zero(function_.constant_bits(value))) : uniform();
  }

  static Spread meet(Spread a, Spread b) {
    if (a.kind == Kind::unknown || b.kind == Kind::unknown) return a.kind == Kind::unknown ? b : a;
    if (a.kind == Kind::varying || b.kind == Kind::varying || a.stride != b.stride) return varying();
    return a.zeros < b.zeros ? a : b;
  }

  void weaken(Value value, Spread to) {
    const Spread met = meet(spread_[value.id], to);
    has_changed_ |= std::exchange(spread_[value.id], met) != met;
  }

  void part(const Node& owner, u8 how = parted) {
    has_changed_ |= (parts_[owner.id] & how) == 0;
    parts_[owner.id] |= how;
  }

  /// `is_parted` says whether a branch between here and `loop` parts units.
  void visit(RegionId region, const Node* loop, bool is_parted) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (!node.regions.empty()) {
        visit_owner(node, loop, is_parted);
      } else if (node.op == Op::yield) {
        const Node& owner = function_.node(function_.region(region).owner);
        for (u32 i = 0; i < owner.results.size(); ++i)
          weaken(owner.results[i], parts_units(owner) ? varying() : spread(node.operands[i]));
      } else if (node.op == Op::break_ || node.op == Op::continue_) {
        if (is_parted) part(*loop, node.op == Op::break_ ? parted : apart);
        for (u32 i = 0; i < loop->results.size(); ++i) {
          if (node.op == Op::break_ || loop->op == Op::for_) leave(*loop, i, node.operands[i]);
          if (node.op == Op::continue_) carry_on(*loop, i, node.operands[i]);
        }
      } else {
        for (u32 i = 0; i < node.results.size(); ++i) weaken(node.results[i], compute(node));
      }
    }
  }

  void leave(const Node& loop, u32 position, Value value) {
    weaken(loop.results[position], parts_units(loop) ? varying() : spread(value));
  }

  /// The units that are in an iteration together agree on what it carries, unless they came with different values.
  void carry_on(const Node& loop, u32 position, Value value) {
    const Value carried = carried_arguments(function_, loop)[position];
    Value& first = continued_[carried.id];
    if (!first) first = value;
    weaken(carried, continues_apart(loop) && value != first ? varying() : spread(value));
  }

  void visit_owner(const Node& node, const Node* loop, bool is_parted) {
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) {
      if (!is_uniform(node.operands[i])) part(node);
    }
    if (!is_loop(node.op)) {
      for (const RegionId arm : node.regions) visit(arm, loop, is_parted || parts_units(node));
      return;
    }
    for (u32 i = 0; i < node.results.size(); ++i) {
      const Value initial = node.operands[bound_count(node.op) + i];
      weaken(carried_arguments(function_, node)[i], spread(initial));
      if (node.op == Op::for_) leave(node, i, initial);
    }
    if (node.op == Op::for_) {
      const Value counter = function_.region(node.regions[0]).arguments[0];
      weaken(counter, spread(node.operands[0]));
      weaken(counter, sum(function_.type(counter).scalar, spread(node.operands[0]), spread(node.operands[2]), 1));
    }
    visit(node.regions[0], &node, false);
  }

  static Spread sum(Scalar type, Spread a, Spread b, u64 factor) {
    if (a.kind == Kind::varying || b.kind == Kind::varying) return varying();
    return even(type, a.stride + b.stride * factor, a.zeros < b.zeros ? a.zeros : b.zeros);
  }

  Spread consecutive() const { return even(Scalar::u32, 1, std::countr_zero(units_)); }

  /// Whether `value` is the unit's place in its cube, as the language computes it: `(z * Y + y) * X + x`. Its planes
  /// are consecutive also where those of the three indices are not.
  bool is_unit_position(Value value, u32 axis = 0) const {
    const Dim3& units = function_.signature.geometry.units;
    while (axis < 2 && detail::along(units, axis) == 1) ++axis;
    const Node& node = function_.definition(value);
    const auto is_index = [&](const Node& n) { return n.op == Op::unit_index && n.get<AxisAttributes>().axis == axis; };
    if (axis == 2 || (axis == 1 ? units.z : units.y * units.z) == 1) return is_index(node);
    if (node.op != Op::add || !is_index(function_.definition(node.operands[1]))) return false;
    const Node& product = function_.definition(node.operands[0]);
    return product.op == Op::mul && function_.is_constant(product.operands[1], detail::along(units, axis)) &&
           is_unit_position(product.operands[0], axis + 1);
  }

  Spread compute(const Node& node) const {
    if (node.results.size() == 1 && is_unit_position(node.result())) return consecutive();
    if (node.op == Op::unit_index) return unit_index(node.get<AxisAttributes>().axis);
    if (node.op == Op::plane_mask || node.op == Op::ballot || node.op == Op::plane_reduce) return uniform();
    if (node.op == Op::shuffle) {
      const bool is_broadcast = node.get<ShuffleAttributes>().kind == Shuffle::index && is_uniform(node.operands[2]);
      return is_broadcast ? uniform() : varying();
    }
    if (node.op == Op::shared_array || node.op == Op::sync_cube_any) return uniform();
    if (!is_pure(node) || node.op == Op::assembly || (node.op == Op::load && !is_read_once(node.operands[0])))
      return varying();
    if (info(node.op).is_lane_wise() && function_.type(node.operands.back()).is_index()) {
      if (const Spread known = integer(node); known.kind == Kind::even) return known;
    }
    for (const Value operand : node.operands) {
      if (!is_uniform(operand)) return varying();
    }
    return uniform();
  }

  /// The low bits in which alone the units differ, if no carry leaves those. Else more than any type has.
  u32 block_bits(Value value) const {
    constexpr u32 none = 65;
    const Spread own = spread(value);
    if (own.kind == Kind::varying || own.stride >> max_zeros != 0) return none;
    const auto bits = static_cast<u32>(std::bit_width(own.stride * (units_ - 1)));
    return bits <= own.zeros && bits < bits_of(function_.type(value).scalar) ? bits : none;
  }

  /// The rules by which `unit_pos() / 32` and `unit_pos() < 64` are uniform, and `4 * absolute_pos() + 1` is even.
  Spread integer(const Node& node) const {
    const Value x = node.operands[0], y = node.operands.back();
    const Spread a = spread(x), b = spread(y);
    const Scalar type = function_.type(node.result()).scalar;
    const u64 constant = function_.is_constant(y) ? function_.constant_bits(y) : 0;
    const u32 block = block_bits(x);
    const bool is_between_blocks = b.is_uniform() && block <= b.zeros;
    if (node.op == Op::select) return a.is_uniform() ? meet(spread(node.operands[1]), b) : varying();
    if (a.kind == Kind::varying || b.kind == Kind::varying) return varying();
    switch (node.op) {
      case Op::add: return sum(type, a, b, 1);
      case Op::sub: return sum(type, a, b, ~u64{0});
      case Op::mul:
        if (function_.is_constant(x)) return even(type, b.stride * function_.constant_bits(x), a.zeros + b.zeros);
        if (!function_.is_constant(y) && !(a.is_uniform() && b.is_uniform())) return varying();
        return even(type, a.stride * constant, a.zeros + b.zeros);
      case Op::shl:
        if (!function_.is_constant(y) || constant >= bits_of(type)) return varying();
        return even(type, a.stride << constant, a.zeros + static_cast<u32>(constant));
      case Op::cast:
        if (!is_integer(type) || (bytes_of(type) > function_.type(x).bytes() && block > max_zeros)) return varying();
        return even(type, a.stride, a.zeros);
      case Op::less: return is_between_blocks ? uniform() : varying();
      case Op::less_equal: return a.is_uniform() && block_bits(y) <= a.zeros ? uniform() : varying();
      case Op::div: return is_between_blocks && is_unsigned(type) ? uniform() : varying();
      case Op::rem: return is_between_blocks && is_unsigned(type) ? sum(type, a, b, 0) : varying();
      case Op::shr: return function_.is_constant(y) && block <= constant && block <= max_zeros ? uniform() : varying();
      case Op::bit_and:
        if (is_between_blocks) return even(type, 0, a.zeros < b.zeros ? b.zeros : a.zeros);
        return function_.is_constant(y) && block <= static_cast<u32>(std::countr_one(constant)) ? a : varying();
      default: return varying();
    }
  }

  Spread unit_index(u32 axis) const {
    const Dim3& units = function_.signature.geometry.units;
    if (axis == 0) return units.x % units_ == 0 ? consecutive() : varying();
    return (axis == 1 ? units.x : units.x * units.y) % units_ == 0 ? uniform() : varying();
  }

  /// On a GPU, units that load from one address get one value only if nothing can write there in between.
  bool is_read_once(Value pointer) const {
    return function_.signature.is_for_processor() || is_unchanging(function_, function_.node(roots_[pointer.id]));
  }

  const Function& function_;
  u32 units_;
  std::vector<Spread> spread_;
  std::vector<u8> parts_;
  std::vector<Value> continued_;  // by carried value: what the loop's first `continue_` gives it
  std::vector<NodeId> roots_;
  bool has_changed_ = false;
};

}  // namespace cube::ir
