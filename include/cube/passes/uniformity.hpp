// Finds the values that are the same for all the units of a plane that compute them, and the constructs that part
// units.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>

namespace cube::ir {

/// For a function without slots. It assumes the best of every value, and weakens that until nothing changes.
class Uniformity {
 public:
  explicit Uniformity(const Function& function)
      : function_(function),
        spread_(function.value_count()),
        parts_(function.node_count()),
        roots_(find_roots(function)) {
    do {
      has_changed_ = false;
      visit(Function::body, nullptr, false);
    } while (has_changed_);
  }

  bool is_uniform(Value value) const { return spread(value) <= Spread::uniform; }

  /// Whether units of one plane may take different arms of a branch, or do different iterations of a loop.
  bool parts_units(const Node& owner) const { return parts_[owner.id] != 0; }

 private:
  /// Each says less than the one before it, except that `consecutive` stands apart from the two uniform ones.
  enum class Spread : u8 {
    unknown,
    aligned,  ///< uniform, and a multiple of the plane's size
    uniform,
    consecutive,  ///< such a multiple plus the unit's place in its plane
    varying,
  };

  Spread spread(Value value) const {
    if (!function_.is_constant(value)) return spread_[value.id];
    const bool is_aligned =
        function_.type(value).is_index() && function_.constant_bits(value) % detail::plane_units == 0;
    return is_aligned ? Spread::aligned : Spread::uniform;
  }

  void weaken(Value value, Spread to) {
    Spread& own = spread_[value.id];
    const bool clashes = own != to && own != Spread::unknown && to != Spread::unknown &&
                         (own == Spread::consecutive || to == Spread::consecutive);
    const Spread met = clashes ? Spread::varying : to > own ? to : own;
    has_changed_ |= std::exchange(own, met) != met;
  }

  void part(const Node& owner) { has_changed_ |= std::exchange(parts_[owner.id], 1) == 0; }

  /// `is_parted` says whether a branch between here and `loop` parts units.
  void visit(RegionId region, const Node* loop, bool is_parted) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (!node.regions.empty()) {
        visit_owner(node, loop, is_parted);
      } else if (node.op == Op::yield) {
        const Node& owner = function_.node(function_.region(region).owner);
        for (u32 i = 0; i < owner.results.size(); ++i)
          weaken(owner.results[i], parts_units(owner) ? Spread::varying : spread(node.operands[i]));
      } else if (node.op == Op::break_ || node.op == Op::continue_) {
        if (is_parted) part(*loop);
        for (u32 i = 0; i < loop->results.size(); ++i) carry(*loop, i, node.operands[i]);
      } else {
        for (u32 i = 0; i < node.results.size(); ++i) weaken(node.results[i], compute(node));
      }
    }
  }

  void carry(const Node& loop, u32 position, Value value) {
    const Spread carried = parts_units(loop) ? Spread::varying : spread(value);
    weaken(carried_arguments(function_, loop)[position], carried);
    weaken(loop.results[position], carried);
  }

  void visit_owner(const Node& node, const Node* loop, bool is_parted) {
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) {
      if (!is_uniform(node.operands[i])) part(node);
    }
    if (!is_loop(node.op)) {
      for (const RegionId arm : node.regions) visit(arm, loop, is_parted || parts_units(node));
      return;
    }
    for (u32 i = 0; i < node.results.size(); ++i) carry(node, i, node.operands[bound_count(node.op) + i]);
    if (node.op == Op::for_) {
      const Value counter = function_.region(node.regions[0]).arguments[0];
      weaken(counter, sum(spread(node.operands[0]), spread(node.operands[2])));
      weaken(counter, spread(node.operands[0]));
    }
    visit(node.regions[0], &node, false);
  }

  static Spread sum(Spread a, Spread b) {
    if (a <= Spread::uniform && b <= Spread::uniform) return a > b ? a : b;
    const bool stays_consecutive =
        (a == Spread::consecutive && b <= Spread::aligned) || (b == Spread::consecutive && a <= Spread::aligned);
    return stays_consecutive ? Spread::consecutive : Spread::varying;
  }

  /// Whether `value` is the unit's place in its cube, as the language computes it: `(z * Y + y) * X + x`. Its planes
  /// are consecutive also where those of the three indices are not.
  bool is_unit_position(Value value, u32 axis = 0) const {
    const Dim3& units = function_.signature.geometry.units;
    while (axis < 2 && detail::along(units, axis) == 1) ++axis;
    const Node& node = function_.definition(value);
    const auto is_index = [&](const Node& n) { return n.op == Op::unit_index && n.attributes.axis == axis; };
    if (axis == 2 || (axis == 1 ? units.z : units.y * units.z) == 1) return is_index(node);
    if (node.op != Op::add || !is_index(function_.definition(node.operands[1]))) return false;
    const Node& product = function_.definition(node.operands[0]);
    return product.op == Op::mul && function_.is_constant(product.operands[1], detail::along(units, axis)) &&
           is_unit_position(product.operands[0], axis + 1);
  }

  Spread compute(const Node& node) const {
    if (node.results.size() == 1 && is_unit_position(node.result())) return Spread::consecutive;
    if (node.op == Op::unit_index) return unit_index(node.attributes.axis);
    if (node.op == Op::plane_mask || node.op == Op::ballot || node.op == Op::plane_reduce) return Spread::uniform;
    if (node.op == Op::shuffle) {
      const bool is_broadcast =
          static_cast<Shuffle>(node.attributes.number) == Shuffle::index && is_uniform(node.operands[2]);
      return is_broadcast ? Spread::uniform : Spread::varying;
    }
    if (node.op == Op::shared_array) return Spread::uniform;
    if (!is_pure(node) || node.op == Op::assembly || (node.op == Op::load && !is_unchanging(node.operands[0])))
      return Spread::varying;
    if (info(node.op).is_lane_wise() && function_.type(node.operands[0]).is_index()) {
      if (const Spread known = integer(node); known != Spread::unknown) return known;
    }
    for (const Value operand : node.operands) {
      if (!is_uniform(operand)) return Spread::varying;
    }
    return Spread::uniform;
  }

  /// The rules by which `unit_pos() / 32`, `absolute_pos() / 32` and `unit_pos() < 64` are uniform.
  Spread integer(const Node& node) const {
    const Value x = node.operands[0], y = node.operands.back();
    const Spread a = spread(x), b = spread(y);
    const bool is_whole_planes = a == Spread::consecutive && b == Spread::aligned;
    switch (node.op) {
      case Op::add: return sum(a, b);
      case Op::cast: return function_.type(node.result()).is_index() ? a : Spread::unknown;
      case Op::mul:
        return is_uniform(x) && is_uniform(y) && (a == Spread::aligned || b == Spread::aligned) ? Spread::aligned
                                                                                                : Spread::unknown;
      case Op::less: return is_whole_planes ? Spread::uniform : Spread::unknown;
      case Op::div: return is_whole_planes && is_unsigned(function_.type(x).scalar) ? Spread::uniform : Spread::unknown;
      case Op::shr:
        return a == Spread::consecutive && function_.is_constant(y) && function_.constant_bits(y) >= 5
                   ? Spread::uniform
                   : Spread::unknown;
      default: return Spread::unknown;
    }
  }

  Spread unit_index(u32 axis) const {
    const Dim3& units = function_.signature.geometry.units;
    if (axis == 0) return units.x % detail::plane_units == 0 ? Spread::consecutive : Spread::varying;
    return (axis == 1 ? units.x : units.x * units.y) % detail::plane_units == 0 ? Spread::uniform : Spread::varying;
  }

  /// Units that load from one address get one value only if nothing can write there in between.
  bool is_unchanging(Value pointer) const { return ir::is_unchanging(function_, function_.node(roots_[pointer.id])); }

  const Function& function_;
  Seq<Spread> spread_;
  Seq<u8> parts_;
  Seq<NodeId> roots_;
  bool has_changed_ = false;
};

}  // namespace cube::ir
