// Divergence analysis within a plane: finds the values that are uniform or affine in the unit's index, and the branches
// and loops at which units may diverge.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// For a function without slots. It starts from the optimistic answer, and weakens that to a fixed point.
class Uniformity {
 public:
  explicit Uniformity(const Function& function) : Uniformity(function, function.plane_dim()) {}

  /// For a target that runs only `units` units of a plane together, which is a power of two.
  Uniformity(const Function& function, u32 units)
      : function_(function),
        units_(units),
        shapes_(function.value_count()),
        divergent_(function.node_count()),
        divergent_continues_(function.node_count()),
        first_continued_(function.value_count()),
        roots_(find_roots(function)) {
    do {
      has_changed_ = false;
      visit(Function::body, false);
    } while (has_changed_);
  }

  bool is_uniform(Value value) const { return shape(value).is_uniform(); }
  /// Whether unit i has the value of unit 0 plus `i * stride`, with wrapping. A uniform value has a stride of 0.
  bool is_affine(Value value) const { return shape(value).kind != Kind::varying; }
  /// Of an affine value, sign-extended from the size of its type.
  i64 stride(Value value) const { return static_cast<i64>(shape(value).stride); }
  /// Of an affine value: how many low bits are known to be zero in unit 0.
  u32 trailing_zeros(Value value) const { return shape(value).zeros; }

  /// Whether units may take different arms of a branch, or run different iterations of a loop.
  bool is_divergent(const Node& owner) const { return divergent_.contains(owner.id) || has_divergent_continue(owner); }
  /// Whether units may go on to a loop's next iteration from different places.
  bool has_divergent_continue(const Node& loop) const { return divergent_continues_.contains(loop.id); }

 private:
  enum class Kind : u8 { unknown, affine, varying };
  static constexpr u32 max_zeros = 12;

  /// How a value varies over the units: an element of the lattice.
  struct Shape {
    Kind kind = Kind::unknown;
    u8 zeros = 0;
    u64 stride = 0;

    bool is_uniform() const { return kind != Kind::varying && stride == 0; }
    bool operator==(const Shape&) const = default;
  };

  static constexpr Shape uniform() { return {Kind::affine}; }
  static constexpr Shape varying() { return {Kind::varying}; }
  static constexpr Shape uniform_if(bool holds) { return holds ? uniform() : varying(); }
  static Shape affine(Scalar type, u64 stride, u32 zeros) {
    return {Kind::affine, static_cast<u8>(std::min(zeros, max_zeros)),
            canonical(detail::integer_type(true, bytes_of(type)), stride)};
  }

  static Shape meet(Shape a, Shape b) {
    if (a.kind == Kind::unknown || b.kind == Kind::unknown) return a.kind == Kind::unknown ? b : a;
    if (a.kind == Kind::varying || b.kind == Kind::varying || a.stride != b.stride) return varying();
    return a.zeros < b.zeros ? a : b;
  }

  /// The shape of `a + b * factor`.
  static Shape sum(Scalar type, Shape a, Shape b, u64 factor) {
    if (a.kind == Kind::varying || b.kind == Kind::varying) return varying();
    return affine(type, a.stride + b.stride * factor, std::min(a.zeros, b.zeros));
  }

  Shape shape(Value value) const {
    if (!function_.is_constant(value)) return shapes_[value.id];
    const Type type = function_.type(value);
    return type.is_index() ? affine(type.scalar, 0, std::countr_zero(function_.constant_bits(value))) : uniform();
  }

  void weaken(Value value, Shape to) {
    const Shape met = meet(shapes_[value.id], to);
    has_changed_ |= std::exchange(shapes_[value.id], met) != met;
  }

  /// `has_diverged` says whether a divergent branch lies between the region and the innermost loop around it.
  void visit(RegionId region, bool has_diverged) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (!node.regions.empty()) {
        visit_owner(node, has_diverged);
      } else if (is_jump(node.op)) {
        visit_jump(node, has_diverged);
      } else {
        for (const Value result : node.results) weaken(result, compute(node));
      }
    }
  }

  void visit_owner(const Node& node, bool has_diverged) {
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) {
      if (!is_uniform(node.operands[i])) has_changed_ |= divergent_.insert(node.id);
    }
    if (!is_loop(node.op)) {
      for (const RegionId arm : node.regions) visit(arm, has_diverged || is_divergent(node));
      return;
    }
    for (u32 i = 0; i < node.results.size(); ++i) {
      const Value initial = node.operands[bound_count(node.op) + i];
      weaken(carried_arguments(function_, node)[i], shape(initial));
      if (node.op == Op::for_) pass_to_result(node, i, initial);
    }
    if (node.op == Op::for_) {
      const Value counter = counter_of(function_, node);
      weaken(counter, shape(node.operands[0]));
      weaken(counter, sum(function_.type(counter).scalar, shape(node.operands[0]), shape(node.operands[2]), 1));
    }
    visit(node.regions[0], false);
  }

  void visit_jump(const Node& jump, bool has_diverged) {
    const Node& target = function_.jump_target(jump);
    if (has_diverged && jump.op == Op::break_) has_changed_ |= divergent_.insert(target.id);
    if (has_diverged && jump.op == Op::continue_) has_changed_ |= divergent_continues_.insert(target.id);
    for (u32 i = 0; i < target.results.size(); ++i) {
      // A continue in the last iteration ends a counted loop.
      if (jump.op != Op::continue_ || target.op == Op::for_) pass_to_result(target, i, jump.operands[i]);
      if (jump.op == Op::continue_) pass_to_next_iteration(target, i, jump.operands[i]);
    }
  }

  void pass_to_result(const Node& owner, u32 index, Value value) {
    weaken(owner.results[index], is_divergent(owner) ? varying() : shape(value));
  }

  /// The units of one iteration agree on a carried value, unless different continues gave them different ones.
  void pass_to_next_iteration(const Node& loop, u32 index, Value value) {
    const Value carried = carried_arguments(function_, loop)[index];
    Value& first = first_continued_[carried.id];
    if (!first) first = value;
    weaken(carried, has_divergent_continue(loop) && value != first ? varying() : shape(value));
  }

  Shape compute(const Node& node) const {
    if (node.results.size() == 1 && is_unit_position(node.result())) return consecutive();
    switch (node.op) {
      case Op::unit_index: return unit_index(node.get<AxisAttributes>().axis);
      case Op::parameter: return uniform_if(node.get<ParameterAttributes>().is_uniform);
      case Op::plane_mask:
      case Op::ballot:
      case Op::plane_reduce:
      case Op::shared_array:
      case Op::sync_cube_any: return uniform();
      case Op::shuffle:
        return uniform_if(node.get<ShuffleAttributes>().kind == Shuffle::index && is_uniform(node.operands[2]));
      default: break;
    }
    if (!is_pure(node) || is_opaque(node) || (node.op == Op::load && !is_load_uniform(node.operands[0])))
      return varying();
    if (info(node.op).is_lane_wise() && function_.type(node.operands.back()).is_index()) {
      if (const Shape known = compute_integer(node); known.kind == Kind::affine) return known;
    }
    return uniform_if(std::ranges::all_of(node.operands, [&](Value operand) { return is_uniform(operand); }));
  }

  /// The rules by which `unit_pos() / plane_dim()` and `unit_pos() < 2 * plane_dim()` are uniform, and
  /// `4 * absolute_pos() + 1` is affine.
  Shape compute_integer(const Node& node) const {
    const Value x = node.operands[0], y = node.operands.back();
    const Shape a = shape(x), b = shape(y);
    const Scalar type = function_.type(node.result()).scalar;
    const bool is_y_constant = function_.is_constant(y);
    const u64 constant = is_y_constant ? function_.constant_bits(y) : 0;
    const u32 low_bits = varying_bits(x);
    // The units' values of x lie in one aligned block, and y is a multiple of the size of that block.
    const bool is_y_aligned = b.is_uniform() && low_bits <= b.zeros;
    if (node.op == Op::select) return a.is_uniform() ? meet(shape(node.operands[1]), b) : varying();
    if (a.kind == Kind::varying || b.kind == Kind::varying) return varying();
    switch (node.op) {
      case Op::add: return sum(type, a, b, 1);
      case Op::sub: return sum(type, a, b, ~u64{0});
      case Op::neg: return affine(type, 0 - a.stride, a.zeros);
      case Op::mul:
        if (function_.is_constant(x)) return affine(type, b.stride * function_.constant_bits(x), a.zeros + b.zeros);
        if (!is_y_constant && !(a.is_uniform() && b.is_uniform())) return varying();
        return affine(type, a.stride * constant, a.zeros + b.zeros);
      case Op::shl:
        if (!is_y_constant || constant >= bits_of(type)) return varying();
        return affine(type, a.stride << constant, a.zeros + static_cast<u32>(constant));
      case Op::cast:
        if (!is_integer(type) || (bytes_of(type) > function_.type(x).bytes() && low_bits > max_zeros)) return varying();
        return affine(type, a.stride, a.zeros);
      case Op::min:
      case Op::max: return a.is_uniform() && b.is_uniform() ? meet(a, b) : varying();
      case Op::less: return uniform_if(is_y_aligned);
      case Op::less_equal: return uniform_if(a.is_uniform() && varying_bits(y) <= a.zeros);
      case Op::div: return uniform_if(is_y_aligned && is_unsigned(type));
      case Op::rem: return is_y_aligned && is_unsigned(type) ? sum(type, a, b, 0) : varying();
      case Op::shr: return uniform_if(is_y_constant && low_bits <= constant && low_bits <= max_zeros);
      case Op::bit_and:
        if (is_y_aligned) return affine(type, 0, std::max(a.zeros, b.zeros));
        return is_y_constant && low_bits <= static_cast<u32>(std::countr_one(constant)) ? a : varying();
      default: return varying();
    }
  }

  /// The number of low bits outside which all units have the same bits. If unknown, it is more than any type has.
  u32 varying_bits(Value value) const {
    constexpr u32 unknown = 65;
    const Shape own = shape(value);
    if (own.kind == Kind::varying || own.stride >> max_zeros != 0) return unknown;
    const auto bits = static_cast<u32>(std::bit_width(own.stride * (units_ - 1)));
    return bits <= own.zeros && bits < bits_of(function_.type(value).scalar) ? bits : unknown;
  }

  Shape consecutive() const { return affine(Scalar::u32, 1, std::countr_zero(units_)); }

  Shape unit_index(u32 axis) const {
    const Dim3& units = function_.signature.geometry.units;
    if (axis == 0) return units.x % units_ == 0 ? consecutive() : varying();
    return uniform_if((axis == 1 ? units.x : units.x * units.y) % units_ == 0);
  }

  /// Matches the unit's linear index, as the language computes it: `(z * Y + y) * X + x`. That is consecutive within a
  /// plane, even where none of the three indices is.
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

  /// Whether units that load from one address get one value. Unless they run in lockstep, a write may come between.
  bool is_load_uniform(Value pointer) const {
    return function_.capabilities().runs_in_lockstep || is_read_only(function_, function_.node(roots_[pointer.id]));
  }

  const Function& function_;
  u32 units_;
  std::vector<Shape> shapes_;  // by value
  IdSet divergent_, divergent_continues_;
  std::vector<Value> first_continued_;  // by carried value: what the loop's first `continue_` passes to it
  std::vector<NodeId> roots_;
  bool has_changed_ = false;
};

}  // namespace cube::ir
