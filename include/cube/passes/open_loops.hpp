// Turns each `for_` into a `loop` that carries its counter and tests it.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/support/function_ref.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class LoopOpener final : public Rewriter {
 public:
  using Filter = detail::FunctionRef<bool(const Node& for_loop)>;

  LoopOpener(const Function& function, Filter should_open) : Rewriter(function), should_open_(should_open) {}

 private:
  /// The innermost loop.
  struct Loop {
    std::vector<Value> added_operands;  // for each of its jumps
    bool has_break = false;
  };

  void rewrite(const Node& node) override {
    if (is_loop_jump(node.op)) {
      std::vector<Value>& operands = mapped_operands(node);
      detail::append_range(operands, loop_.added_operands);
      builder.add(node.op, operands);
      loop_.has_break |= node.op == Op::break_;
    } else if (is_loop(node.op)) {
      Loop outer = std::exchange(loop_, {});
      const bool opens = node.op == Op::for_ && should_open_(node);
      opens ? open(node) : keep(node);
      loop_ = std::move(outer);
    } else {
      copy(node);
    }
  }

  /// Where a step could wrap, the loop also carries whether there is another iteration.
  void open(const Node& node) {
    const std::vector<Value> operands = mapped_operands(node);
    const Value begin = operands[0], end = operands[1], step = operands[2];
    const Scalar type = result.type(begin).scalar, step_type = unsigned_type(type);
    const bool cannot_wrap = node.get<LoopAttributes>().has_plain_step || result.is_constant(step, 1);
    std::vector<Value> initial(operands.begin() + bound_count(Op::for_), operands.end());
    initial.push_back(begin);
    if (!cannot_wrap) {
      const Value advances = binary(Op::not_equal, step, builder.zero(result.type(step)));
      initial.push_back(binary(Op::bit_and, binary(Op::less, begin, end), advances));
    }
    std::vector<Type> types;
    types.reserve(initial.size());
    for (const Value value : initial) types.push_back(result.type(value));

    Node& loop = builder.add(Op::loop, initial, LoopAttributes{.unroll = node.get<LoopAttributes>().unroll}, types);
    builder.inside(builder.add_region(loop), [&] {
      std::vector<Value> carried;
      for (const Value value : carried_arguments(result, loop)) carried.push_back(value);
      const Value counter = carried[node.results.size()];
      Node& test = builder.add(Op::if_, {cannot_wrap ? binary(Op::less, counter, end) : carried.back()});
      builder.terminate(builder.add_region(test), Op::yield);
      builder.terminate(builder.add_region(test), Op::break_, carried);

      loop_.added_operands = {binary(Op::add, counter, builder.cast(step, type))};
      if (!cannot_wrap) {
        const Value from = builder.cast(counter, step_type), to = builder.cast(end, step_type);
        loop_.added_operands.push_back(binary(Op::less, step, binary(Op::sub, to, from)));
      }
      map(counter_of(source, node), counter);
      map(carried_arguments(source, node), carried_arguments(result, loop));
      rewrite_region(node.regions[0]);
    });
    loop.attributes.set(&LoopAttributes::is_counted, !loop_.has_break);
    map(node.results, loop.results);
  }

  Filter should_open_;
  Loop loop_;
};

/// The cpu code generator has only one kind of loop.
inline bool wants_open_loops(const Function& function) {
  return function.signature.is_for_cpu() && contains(function, Op::for_);
}

inline Function open_counted_loops(const Function& function) {
  return LoopOpener(function, [](const Node&) { return true; }).run();
}

}  // namespace cube::ir
