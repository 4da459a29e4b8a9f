// Finds the stores whose index and conditions do not depend on any data, and expresses them as formulas.
//
// With a launch's sizes filled in, these can prove that it writes all of an argument: see
// runtime/failures/coverage.hpp.
#pragma once

#include <algorithm>
#include <cube/ir/function.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

struct StoreFormulas {
  /// An integer or a bool: an op of the IR on earlier terms. `for_` is a loop's counter, and has the loop's bounds as
  /// its operands. `guard` tells whether its first operand is an index below its second.
  struct Term {
    Op op;
    Scalar type;
    Attributes attributes = {};
    u32 operands[3] = {no_id, no_id, no_id};
    bool varies = false;  ///< between units, or between iterations
    NodeId loop = no_id;  ///< whose counter a for_ term is

    bool operator==(const Term&) const = default;
  };

  struct Condition {
    u32 term;
    bool holds;

    bool operator==(const Condition&) const = default;
  };

  /// Unless the launch fails, each unit and each loop iteration that meets the conditions stores to this element.
  /// The index counts elements as large as the store, which may be a lane of a vector or a member of a struct.
  struct Store {
    u32 parameter, element_bytes, index;
    std::vector<Condition> conditions;

    bool operator==(const Store&) const = default;
  };

  std::vector<Term> terms;
  std::vector<Store> stores;
};

/// It leaves out the stores that it cannot analyse. That can only make a proof fail, so its limits can be small.
class StoreFinder {
 public:
  /// `wanted` has a flag for each parameter.
  StoreFinder(const Function& function, const std::vector<u8>& wanted)
      : function_(function), wanted_(wanted), terms_(function.value_count(), unvisited) {}

  StoreFormulas run() {
    found_.stores = visit(Function::body).stores;
    clear_unused_terms();
    return found_.stores.empty() ? StoreFormulas() : std::move(found_);
  }

 private:
  using Store = StoreFormulas::Store;
  using Conditions = std::vector<StoreFormulas::Condition>;

  static constexpr u32 unvisited = no_id - 1, max_terms = 512, max_depth = 48, max_stores = 32, max_conditions = 16;
  static constexpr u8 exits = 1, breaks = 2, continues = 4;

  struct Summary {
    std::vector<Store> stores;  ///< of a unit that enters the region
    u8 jumps = 0;               ///< how a unit may leave it early
  };

  /// Every launch records the launch information that the terms name, so unused terms would cost time.
  void clear_unused_terms() {
    std::vector<u8> is_used(found_.terms.size());
    for (const Store& store : found_.stores) {
      is_used[store.index] = 1;
      for (const StoreFormulas::Condition& condition : store.conditions) is_used[condition.term] = 1;
    }
    for (std::size_t id = is_used.size(); id-- > 0;) {
      if (is_used[id] == 0) found_.terms[id] = {Op::constant, Scalar::u32, ConstantAttributes{}};
      for (const u32 operand : found_.terms[id].operands) {
        if (operand != no_id) is_used[operand] = 1;
      }
    }
  }

  Summary visit(RegionId region) {
    Summary all;
    Conditions path;  // what must hold for a unit to take none of the jumps so far
    bool is_path_unknown = false;
    Value asserted;
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (node.op == Op::report) asserted = node.operands[0];
      if (node.op == Op::if_ && ends_failed_assertion(node, asserted)) continue;
      Conditions to_fall_through;
      Summary own = node.op == Op::if_ ? visit_branch(node, to_fall_through) : visit_other(node);
      for (Store& store : own.stores) {
        detail::append_range(store.conditions, path);
        if (!is_path_unknown && all.stores.size() < max_stores) all.stores.push_back(std::move(store));
      }
      all.jumps |= own.jumps;
      is_path_unknown |= (own.jumps != 0 && to_fall_through.empty()) || path.size() == max_conditions;
      if (!is_path_unknown) detail::append_range(path, to_fall_through);
    }
    return all;
  }

  /// In a launch that succeeds, no unit takes that branch.
  bool ends_failed_assertion(const Node& branch, Value asserted) const {
    const Node& condition = function_.definition(branch.operands[0]);
    return condition.op == Op::bit_not && condition.operands[0] == asserted &&
           function_.region(branch.regions[1]).nodes.size() == 1 && function_.yields(branch.regions[1]);
  }

  Summary visit_branch(const Node& node, Conditions& to_fall_through) {
    const Summary arms[] = {visit(node.regions[0]), visit(node.regions[1])};
    Summary both{{}, static_cast<u8>(arms[0].jumps | arms[1].jumps)};
    if (both.jumps == 0 && arms[0].stores.empty() && arms[1].stores.empty()) return both;
    const u32 condition = term_of(node.operands[0]);
    for (const bool is_then : {true, false}) {
      const Summary &arm = arms[is_then ? 0 : 1], &other = arms[is_then ? 1 : 0];
      if (condition != no_id && arm.jumps == 0 && other.jumps != 0) to_fall_through.push_back({condition, is_then});
      for (const Store& store : arm.stores) {
        const bool is_in_both = std::ranges::find(other.stores, store) != other.stores.end();
        if (is_in_both && is_then) both.stores.push_back(store);
        if (!is_in_both && condition != no_id)
          both.stores.emplace_back(store).conditions.push_back({condition, is_then});
      }
    }
    return both;
  }

  Summary visit_other(const Node& node) {
    if (node.op == Op::store) return {match_store(node)};
    if (node.op == Op::exit) return {{}, exits};
    if (node.op == Op::break_) return {{}, breaks};
    if (node.op == Op::continue_) return {{}, continues};
    Summary all;
    for (const RegionId region : node.regions) {
      Summary body = visit(region);
      all.jumps |= is_loop(node.op) ? body.jumps & exits : body.jumps;
      if (node.op != Op::for_ || body.stores.empty() || (body.jumps & (exits | breaks)) != 0) continue;
      const u32 runs = in_range(counter_of(function_, node), node.operands[1]);
      if (runs == no_id) continue;
      for (Store& store : body.stores) all.stores.emplace_back(std::move(store)).conditions.push_back({runs, true});
    }
    return all;
  }

  /// Gives the store's formula if it has one and is to a wanted parameter, and otherwise an empty list.
  std::vector<Store> match_store(const Node& node) {
    std::vector<const Node*> guards, offsets;
    const Node* step = &function_.definition(node.operands[0]);
    for (; step->op != Op::buffer; step = &function_.definition(look_through_field(step->operands[0]))) {
      const bool is_slice = step->op == Op::aggregate && function_.type(step->result()).kind == Kind::slice;
      if (is_slice || step->op == Op::element || step->op == Op::offset || step->op == Op::lane_pointer) {
        offsets.push_back(step);
      } else if (step->op == Op::guard) {
        guards.push_back(step);
      } else if (step->op != Op::reinterpret) {
        return {};
      }
    }
    const u32 parameter = step->get<ArgumentAttributes>().parameter;
    if (wanted_[parameter] == 0) return {};

    const u32 bytes = function_.type(node.operands[0]).bytes();
    Store store{parameter, bytes, index_of(offsets, bytes), {}};
    if (store.index == no_id) return {};
    // Under Bounds::mask, a store that is out of range is skipped, and the launch succeeds.
    for (const Node* const guard : guards) {
      store.conditions.push_back({in_range(guard->operands[1], guard->operands[2]), true});
      if (store.conditions.back().term == no_id) return {};
    }
    return {store};
  }

  /// How far these nodes move a pointer in all, in elements of `bytes`. Each has its distance as its second operand.
  u32 index_of(Span<const Node*> offsets, u32 bytes) {
    const auto constant = [&](u64 number) {
      return intern({Op::constant, Scalar::u64, ConstantAttributes{.bits = number}});
    };
    const auto apply = [&](Op op, u32 a, u32 b) {
      return a == no_id || b == no_id ? no_id : intern({op, Scalar::u64, {}, {a, b, no_id}});
    };
    u32 index = constant(0);
    for (const Node* const offset : offsets) {
      const Value distance = look_through_field(offset->operands[1]);
      const u32 element_bytes = function_.type(offset->result()).bytes();
      if (function_.is_constant(distance, 0)) continue;
      if (element_bytes % bytes != 0) return no_id;
      const u32 wide = combine({Op::cast, Scalar::u64}, {distance}, 0);
      index =
          apply(Op::add, index, element_bytes == bytes ? wide : apply(Op::mul, wide, constant(element_bytes / bytes)));
    }
    return index;
  }

  /// For a field of an aggregate, the value that it was made from. Any other value is returned as it is.
  Value look_through_field(Value value) const {
    const Node& node = function_.definition(value);
    if (node.op != Op::field) return value;
    const Node& whole = function_.definition(node.operands[0]);
    return whole.op == Op::aggregate ? whole.operands[node.get<FieldAttributes>().index] : value;
  }

  u32 in_range(Value index, Value size) { return combine({Op::guard, Scalar::boolean}, {index, size}, 0); }

  /// Returns `no_id` if the value has no formula.
  u32 term_of(Value value, u32 depth = 0) {
    value = look_through_field(value);
    if (terms_[value.id] == unvisited) terms_[value.id] = depth < max_depth ? make_term(value, depth + 1) : no_id;
    return terms_[value.id];
  }

  u32 make_term(Value value, u32 depth) {
    const Type type = function_.type(value);
    if (!type.is_scalar() || is_float(type.scalar)) return no_id;
    const Node& node = function_.definition(value);
    const StoreFormulas::Term term{node.op, type.scalar, node.attributes};
    if (node.op == Op::for_) {
      if (value != counter_of(function_, node)) return no_id;
      return combine({.op = Op::for_, .type = type.scalar, .loop = node.id}, {node.operands.begin(), 3}, depth);
    }
    if (node.op == Op::if_ && node.results.size() == 1) {
      const Node &then = function_.terminator(node.regions[0]), &otherwise = function_.terminator(node.regions[1]);
      if (then.op != Op::yield || otherwise.op != Op::yield) return no_id;
      return combine({Op::select, type.scalar}, {node.operands[0], then.operands[0], otherwise.operands[0]}, depth);
    }
    const bool is_source = node.op == Op::constant || node.op == Op::unit_index || node.op == Op::cube_index ||
                           node.op == Op::cube_count || (is_launch_info(node.op) && node.op != Op::reciprocal);
    if (!is_source && node.op != Op::guard_nonzero && !info(node.op).is_lane_wise()) return no_id;
    return combine(term, node.operands, depth);
  }

  u32 combine(StoreFormulas::Term term, Span<Value> operands, u32 depth) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      term.operands[i] = term_of(operands[i], depth);
      if (term.operands[i] == no_id) return no_id;
    }
    return intern(term);
  }

  /// Equal formulas get the same number.
  u32 intern(StoreFormulas::Term term) {
    term.attributes = term.attributes.or_defaults(term.op);
    for (const u32 operand : term.operands) term.varies |= operand != no_id && found_.terms[operand].varies;
    const bool is_affine = term.op == Op::add || term.op == Op::mul || term.op == Op::cast || term.op == Op::for_;
    if (term.varies && !is_affine && term.type != Scalar::boolean) return no_id;
    term.varies |= term.op == Op::unit_index || term.op == Op::cube_index || term.op == Op::for_;
    const auto id = static_cast<u32>(std::ranges::find(found_.terms, term) - found_.terms.begin());
    if (id == max_terms) return no_id;
    if (id == found_.terms.size()) found_.terms.push_back(term);
    return id;
  }

  const Function& function_;
  const std::vector<u8>& wanted_;
  std::vector<u32> terms_;  // by value
  StoreFormulas found_;
};

}  // namespace cube::ir
