// Turns what a long host loop has unrolled back into a device loop, since compilers take more than linear time.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/rolling/repeats.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::ir {

class LoopRoller final : public Rewriter {
 public:
  LoopRoller(const Function& function, rolling::Means means, u32 min_period)
      : Rewriter(function),
        outline_(function),
        means_(means),
        min_period_(min_period),
        homes_(function.value_count()) {}

  /// Once all the tables are complete.
  void set_table_sizes(Function& rolled) const {
    for (NodeId id = 0; id < rolled.node_count(); ++id) {
      Node& node = rolled.node(id);
      if (node.op != Op::constant_array) continue;
      const u32 text = node.get<ConstantArrayAttributes>().text;
      if (text < source.texts.size()) continue;
      node.attributes.set(&ConstantArrayAttributes::length,
                          rolled.texts[text].size() / rolled.type(node.result()).bytes());
    }
  }

 private:
  using Repeat = rolling::Repeat;

  /// A result in round 1, and where the loop leaves it: in a slot, in an array of all rounds' results, or in both.
  struct Output {
    Value model;
    bool is_carried = false, is_kept = false;
    Value slot = {};
    u32 array = 0, column = 0;
  };
  struct Array {
    Type type;
    u32 columns = 0;
    Value pointer = {};
  };
  struct Home {
    Value array;
    u64 position = 0;
  };

  void rewrite_region(RegionId region) override {
    const Span<NodeId> nodes = source.region(region).nodes;
    u32 done = 0;
    if (open_ == nullptr) {
      for (const Repeat& repeat : rolling::RepeatFinder(outline_, region, means_, min_period_).run()) {
        std::vector<Output> outputs = find_outputs(repeat, nodes);
        std::vector<Array> arrays;
        if (!lay_out(repeat, outputs, arrays)) continue;
        rewrite_nodes({nodes.begin() + done, repeat.first + repeat.length - done});
        write_loop(repeat, {nodes.begin() + repeat.first + repeat.length, repeat.length}, outputs, arrays);
        done = repeat.end();
      }
    }
    rewrite_nodes({nodes.begin() + done, nodes.size() - done});
  }

  void rewrite(const Node& node) override {
    std::vector<Value> operands;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      const Home home = homes_[operand.id];
      operands.push_back(open_ != nullptr && source.is_constant(operand) ? constant_of_round(node, i)
                         : home.array ? builder.value(Op::load, {element(home.array, index(home.position))})
                                      : mapped(operand));
    }
    copy(node, operands);
  }

  std::vector<Output> find_outputs(const Repeat& repeat, Span<NodeId> nodes) const {
    std::vector<Output> outputs;
    for (u32 k = 0; k < repeat.length; ++k) {
      const Values results = source.node(nodes[repeat.first + k]).results;
      for (u32 i = 0; i < results.size(); ++i) {
        Output output{outline_.counterpart(results[i], repeat.period)};
        for (u32 round = 1; round <= repeat.rounds; ++round) {
          const u32 last_use = outline_.last_use(outline_.counterpart(results[i], round * repeat.period));
          output.is_carried |= last_use >= repeat.base + (round + 1) * repeat.period;
          output.is_kept |= round < repeat.rounds && last_use >= repeat.base + (round + 2) * repeat.period;
        }
        if (output.is_carried) outputs.push_back(output);
      }
    }
    return outputs;
  }

  /// Gives whether there is room for the arrays.
  bool lay_out(const Repeat& repeat, std::vector<Output>& outputs, std::vector<Array>& arrays) {
    u64 bytes = 0;
    for (Output& output : outputs) {
      if (!output.is_kept) continue;
      const Type type = source.type(output.model);
      while (output.array < arrays.size() && arrays[output.array].type != type) ++output.array;
      if (output.array == arrays.size()) arrays.push_back({type});
      output.column = arrays[output.array].columns++;
      bytes += u64{type.bytes()} * repeat.rounds;
    }
    if (bytes != 0 && local_bytes_ + bytes > source.capabilities().max_local_bytes / 2) return false;
    local_bytes_ += bytes;
    return true;
  }

  void write_loop(const Repeat& repeat, Span<NodeId> body, std::vector<Output>& outputs, std::vector<Array>& arrays) {
    for (Array& array : arrays) {
      array.pointer = builder.value(Op::local_array, array.type.pointer_in(Space::local), {},
                                    ArrayAttributes{.length = u64{array.columns} * repeat.rounds});
    }
    // Within the loop, round 1 stands for any round, and round 0 for the one before it.
    const auto before = [&](const Output& output) { return outline_.counterpart(output.model, 0 - repeat.period); };
    std::vector<Value> initial;
    for (Output& output : outputs) {
      output.slot = builder.value(Op::slot, source.type(output.model).pointer_in(Space::slot));
      builder.add(Op::store, {output.slot, initial.emplace_back(mapped(before(output)))});
    }
    Node& loop = builder.add(Op::for_, {index(0), index(repeat.rounds), index(1)}, LoopAttributes{.unroll = 1});
    const RegionId outer = std::exchange(builder.region, builder.add_region(loop));
    open_ = &repeat, counter_ = result.region(builder.region).arguments[0];
    for (const Output& output : outputs) map(before(output), builder.value(Op::load, {output.slot}));
    rewrite_nodes(body);
    for (const Output& output : outputs) {
      builder.add(Op::store, {output.slot, mapped(output.model)});
      if (!output.is_kept) continue;
      const Array& array = arrays[output.array];
      const Value row = builder.value(Op::mul, {counter_, index(array.columns)});
      builder.add(Op::store,
                  {element(array.pointer, builder.value(Op::add, {row, index(output.column)})), mapped(output.model)});
    }
    builder.add(Op::continue_, {});
    builder.region = outer, open_ = nullptr;

    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const Output& output = outputs[k];
      const auto in_round = [&](u32 round) { return outline_.counterpart(output.model, round * repeat.period); };
      map(before(output), initial[k]);
      map(in_round(repeat.rounds - 1), builder.value(Op::load, {output.slot}));
      for (u32 round = 0; output.is_kept && round < repeat.rounds; ++round)
        homes_[in_round(round).id] = {arrays[output.array].pointer,
                                      u64{round} * arrays[output.array].columns + output.column};
    }
  }

  Value constant_of_round(const Node& node, std::size_t operand) {
    const Type type = source.type(node.operands[operand]), lane = type.lane();
    std::vector<u64> column;
    for (u32 round = 0; round < open_->rounds; ++round)
      column.push_back(
          source.constant_bits(outline_.at(outline_.place(node.id) + round * open_->period).operands[operand]));
    bool is_even = column[0] == column[1] || is_integer(type.scalar);
    for (u32 round = 0; round < column.size(); ++round)
      is_even &= column[round] == rolling::extrapolate(type.scalar, column[0], column[1], round + 1);
    if (!is_even) return builder.broadcast(look_up(lane, column), type.width);
    if (column[0] == column[1]) return mapped(node.operands[operand]);
    const bool falls = static_cast<i64>(column[1] - column[0]) < 0;
    const Value step = builder.constant(lane, falls ? column[0] - column[1] : column[1] - column[0]);
    const Value distance = builder.value(Op::mul, {builder.cast(counter_, type.scalar), step});
    return builder.broadcast(builder.value(falls ? Op::sub : Op::add, {builder.constant(lane, column[0]), distance}),
                             type.width);
  }

  /// All columns of one type share a table, so that the body still repeats where it did.
  Value look_up(Type type, Span<u64> column) {
    u32& text = tables_[static_cast<int>(type.scalar)];
    if (text == 0) result.texts.push_back({}), text = static_cast<u32>(result.texts.size());
    std::string& bytes = result.texts[text - 1];
    const Value position = builder.value(Op::add, {counter_, index(bytes.size() / type.bytes())});
    u64 largest = 0;
    for (const u64& bits : column)
      bytes.append(reinterpret_cast<const char*>(&bits), type.bytes()), largest = std::max(largest, bits);
    const Value table = builder.value(Op::constant_array, type.pointer_in(Space::global), {},
                                      ConstantArrayAttributes{.text = text - 1});
    const Value entry = builder.value(Op::load, {element(table, position)});
    // The bound lets an index be narrowed, as the constants would have.
    return type.scalar == Scalar::u64 ? builder.value(Op::min, {entry, builder.constant(type, largest)}) : entry;
  }

  Value index(u64 number) { return builder.constant(builder.index_type(), number); }
  Value element(Value array, Value position) { return builder.value(Op::offset, {array, position}); }

  const rolling::Outline outline_;
  rolling::Means means_;
  u32 min_period_;
  std::vector<Home> homes_;  // by value, if a loop has left it in an array
  u64 local_bytes_ = total_array_bytes(source, Op::local_array);
  u32 tables_[std::size(detail::scalar_facts)] = {};  // by type: one more than the index of its text
  const Repeat* open_ = nullptr;                      // whose loop is being written
  Value counter_;
};

/// It takes a finished trace and gives one that does the same in the same order, with the same lines in its messages.
/// What repeats inside a new loop is left for another call.
inline Function roll_loops(const Function& function, rolling::Means means, u32 min_period = 96) {
  LoopRoller roller(function, means, min_period);
  Function rolled = roller.run();
  roller.set_table_sizes(rolled);
  return rolled;
}

}  // namespace cube::ir
