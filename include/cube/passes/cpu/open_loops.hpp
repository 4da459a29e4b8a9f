// Turns counted loops into open ones that carry their counters, for a target that has only one kind of loop.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class LoopOpener final : public Rewriter {
 public:
  /// `stays_counted` has the loops to leave as they are, by their ids.
  LoopOpener(const Function& function, std::vector<u8> stays_counted)
      : Rewriter(function), stays_counted_(std::move(stays_counted)) {}

 private:
  void rewrite(const Node& node) override {
    if (node.op == Op::continue_ || node.op == Op::break_) {
      std::vector<Value>& operands = mapped_operands(node);
      detail::append_range(operands, next_);
      builder.add(node.op, operands);
      has_break_ |= node.op == Op::break_;
    } else if (is_loop(node.op)) {
      std::vector<Value> outer = std::exchange(next_, {});
      const bool outer_has_break = std::exchange(has_break_, false);
      node.op == Op::for_&& stays_counted_[node.id] == 0 ? open(node) : static_cast<void>(copy(node));
      next_ = std::move(outer), has_break_ = outer_has_break;
    } else {
      copy(node);
    }
  }

  Value op(Op which, Value a, Value b) { return builder.value(which, {a, b}); }

  /// Where a step could wrap, the loop also carries whether there is another round.
  void open(const Node& node) {
    const std::vector<Value> x = mapped_operands(node);
    const Value begin = x[0], end = x[1], step = x[2];
    const Scalar type = result.type(begin).scalar, natural = unsigned_type(type);
    const bool is_plain = node.get<LoopAttributes>().has_plain_step || result.is_constant(step, 1);
    std::vector<Value> initial(x.begin() + bound_count(Op::for_), x.end());
    initial.push_back(begin);
    if (!is_plain) {
      initial.push_back(
          op(Op::bit_and, op(Op::less, begin, end), op(Op::not_equal, step, builder.zero(result.type(step)))));
    }
    std::vector<Type> types;
    for (const Value value : initial) types.push_back(result.type(value));
    Node& made = builder.add(Op::loop, initial, {}, types);
    const RegionId outer = std::exchange(builder.region, builder.add_region(made));
    const Values carried = result.region(builder.region).arguments;
    const u32 own = node.results.size();
    const Value counter = carried[own];

    std::vector<Value> all;
    for (u32 i = 0; i < carried.size(); ++i) all.push_back(carried[i]);
    Node& test = builder.add(Op::if_, {is_plain ? op(Op::less, counter, end) : carried[own + 1]});
    builder.terminate(builder.add_region(test), Op::yield);
    builder.terminate(builder.add_region(test), Op::break_, all);

    next_ = {op(Op::add, counter, builder.cast(step, type))};
    if (!is_plain)
      next_.push_back(op(Op::less, step, op(Op::sub, builder.cast(end, natural), builder.cast(counter, natural))));
    map(source.region(node.regions[0]).arguments[0], counter);
    map(carried_arguments(source, node), carried);
    rewrite_region(node.regions[0]);
    made.attributes.set(&LoopAttributes::is_counted, !has_break_);
    builder.region = outer;
    map(node.results, made.results);
  }

  std::vector<u8> stays_counted_;
  std::vector<Value> next_;  // what the nearest loop's jumps carry beyond their own operands
  bool has_break_ = false;   // whether that loop has had one so far
};

inline bool wants_open_loops(const Function& function) {
  return function.signature.is_for_processor() && contains(function, Op::for_);
}

inline Function open_counted_loops(const Function& function) {
  return LoopOpener(function, std::vector<u8>(function.node_count())).run();
}

}  // namespace cube::ir
