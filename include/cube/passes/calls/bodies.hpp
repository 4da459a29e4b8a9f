// Finds the calls of a raw trace that recorded the same code, and chooses those that will share one subroutine.
//
// The body of a Function is traced at each call, as the region of a `function` node. So its captures and host arguments
// need no rules of their own: two calls are alike exactly if their regions are, up to the values that they take from
// outside.
#pragma once

#include <algorithm>
#include <cube/ir/reflection.hpp>
#include <map>
#include <vector>

namespace cube::ir::calls {

/// The region of one `function` node.
struct Body {
  const Node* node = nullptr;
  u32 outer = no_id;  ///< the body that it lies in
  u32 ops = 0;        ///< at any depth, without variables
  bool exits = false;
  /// Whether it can run apart from its caller: each unit runs it alone, and its only outside memory is global.
  bool is_separable = true;

  std::vector<Value> inputs = {};      ///< the values and variables that it uses from outside, by their first use
  std::vector<Value> outputs = {};     ///< those variables that it stores to
  std::vector<NodeId> addresses = {};  ///< the nodes outside it that compute its pointers, which a subroutine repeats
  std::vector<u32> shape = {};         ///< equal for bodies that are alike
  u32 model = no_id;                   ///< if it becomes a call, the body that the subroutine is made from
};

/// Whether all the units of a launch have the same value.
inline bool is_launch_constant(const Function& function, Value value) {
  return is_launch_info(function.definition(value).op);
}

/// Fills in a body's inputs, outputs, addresses and shape.
class BodyScanner {
 public:
  explicit BodyScanner(const Function& function) : function_(function), numbers_(function.value_count()) {}

  void scan(Body& body) {
    body_ = &body;
    first_number_ = next_number_;
    add_node(*body.node);
  }

 private:
  enum Tag : u32 { constant = no_id - 3, input, uniform_input, region_end };

  void add(Span<u32> words) { detail::append_range(body_->shape, words); }
  void add_bits(u64 bits) { add({static_cast<u32>(bits), static_cast<u32>(bits >> 32)}); }

  void define(Value value) {
    numbers_[value.id] = next_number_++;
    add({std::bit_cast<u32>(function_.type(value))});
  }
  bool is_defined(Value value) const { return numbers_[value.id] >= first_number_; }

  void add_node(const Node& node) {
    for (const Value operand : node.operands) add_operand(operand);
    add({static_cast<u32>(node.op), static_cast<u32>(node.operands.size()),
         &node == body_->node ? 0 : node.location.line});
    add(node.attributes.words());
    for (const Value result : node.results) define(result);
    const Value slot = accessed_slot(function_, node);
    if (slot && node.op == Op::store && function_.definition(slot).id < body_->node->id &&
        std::ranges::find(body_->outputs, slot) == body_->outputs.end())
      body_->outputs.push_back(slot);
    for (const RegionId id : node.regions) {
      const Region& region = function_.region(id);
      for (const u64 label : region.labels) add_bits(label);
      for (const Value argument : region.arguments) define(argument);
      for (const NodeId inner : region.nodes) add_node(function_.node(inner));
      add({region_end});
    }
  }

  void add_operand(Value value) {
    if (function_.is_constant(value)) {
      add({constant, std::bit_cast<u32>(function_.type(value))});
      return add_bits(function_.constant_bits(value));
    }
    if (!is_defined(value)) take_from_outside(value);
    add({numbers_[value.id] - first_number_});
  }

  /// A pointer keeps its root, so that a subroutine knows as much about the memory as its caller does.
  void take_from_outside(Value value) {
    const Type type = function_.type(value);
    const Node& source = function_.definition(value);
    if (type.is_value() || type.space == Space::slot) {
      add({is_launch_constant(function_, value) ? uniform_input : input});
      define(value);
      body_->inputs.push_back(value);
    } else if (type.space != Space::global || is_guard(source.op)) {
      body_->is_separable = false;
    } else {
      add_node(source);
      body_->addresses.push_back(source.id);
    }
  }

  const Function& function_;
  Body* body_ = nullptr;
  std::vector<u32> numbers_;  // by value. Those of the current body count from `first_number_`.
  u32 first_number_ = 1, next_number_ = 1;
};

class Bodies {
 public:
  /// A call costs time at each run, and hides its code from optimizations, so it must save this many ops in all, and
  /// have enough of its own.
  static constexpr u32 min_saved_ops = 4000, min_ops = 256;

  explicit Bodies(const Function& raw) : function_(raw), index_(raw.node_count(), no_id) {
    Body kernel;
    collect(Function::body, kernel, no_id);
    // Tiles are lowered with all of a kernel in view. A shuffled value may be passed on unused, which a call would
    // hide.
    if (raw.signature.lower_tiles == nullptr && !has_named_shuffles_) choose_models();
  }

  const Body& of(const Node& call) const { return bodies_[index_[call.id]]; }
  const Body& operator[](u32 index) const { return bodies_[index]; }

 private:
  /// Adds what `region` holds to `around`, which is the body at `index`.
  void collect(RegionId region, Body& around, u32 index) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      has_named_shuffles_ |= node.op == Op::shuffle && node.get<ShuffleAttributes>().has_named_source;
      around.ops += node.op != Op::slot && !accessed_slot(function_, node);
      around.exits |= node.op == Op::exit;
      around.is_separable &= is_separable(node);
      if (node.op != Op::function) {
        for (const RegionId inner : node.regions) collect(inner, around, index);
        continue;
      }
      index_[id] = static_cast<u32>(bodies_.size());
      Body body = bodies_.emplace_back(Body{.node = &node, .outer = index});
      collect(node.regions[0], body, index_[id]);
      around.ops += body.ops;
      around.exits |= body.exits;
      around.is_separable &= body.is_separable;
      bodies_[index_[id]] = body;
    }
  }

  static bool is_separable(const Node& node) {
    const OpInfo& row = info(node.op);
    return !row.has(trait::convergent) && !row.has(trait::ordering) && !row.has(trait::tensor) &&
           node.op != Op::shared_array && node.op != Op::assembly && !is_launch_info(node.op);
  }

  /// The largest bodies go first, since the calls inside them then count only once.
  void choose_models() {
    BodyScanner scanner(function_);
    std::map<u32, std::vector<u32>, std::greater<>> by_size;
    for (u32 index = 0; index < bodies_.size(); ++index) {
      if (bodies_[index].is_separable && bodies_[index].ops >= min_ops) by_size[bodies_[index].ops].push_back(index);
    }
    for (const auto& [ops, candidates] : by_size) {
      const auto is_worth_it = [ops = u64{ops}](std::size_t calls) { return ops * (calls - 1) >= min_saved_ops; };
      if (!is_worth_it(candidates.size())) continue;
      std::map<std::vector<u32>, std::vector<u32>> by_shape;
      for (const u32 index : candidates) {
        Body& body = bodies_[index];
        if (is_dropped(body)) continue;
        scanner.scan(body);
        if (body.is_separable) by_shape[std::move(body.shape)].push_back(index);
      }
      for (const auto& [shape, alike] : by_shape) {
        for (const u32 index : alike) bodies_[index].model = is_worth_it(alike.size()) ? alike[0] : no_id;
      }
    }
  }

  /// Whether it lies in a body that becomes a call of another one.
  bool is_dropped(const Body& body) const {
    for (u32 index = body.outer; index != no_id; index = bodies_[index].outer) {
      if (bodies_[index].model != no_id && bodies_[index].model != index) return true;
    }
    return false;
  }

  const Function& function_;
  std::vector<Body> bodies_;
  std::vector<u32> index_;  // by `function` node
  bool has_named_shuffles_ = false;
};

}  // namespace cube::ir::calls
