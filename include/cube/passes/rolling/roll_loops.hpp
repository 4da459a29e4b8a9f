// Loop rerolling: turns the code that a long host loop has unrolled back into a device loop, since compile time grows
// faster than the size of the code.
#pragma once

#include <algorithm>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/rolling/repeats.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::ir {

class LoopRoller final : public Rewriter {
 public:
  LoopRoller(const Function& function, rolling::Strategy strategy, u32 min_period)
      : Rewriter(function),
        outline_(function),
        strategy_(strategy),
        min_period_(min_period),
        spills_(function.value_count()) {}

  /// Call it after `run`, when the tables of constants are complete.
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

  /// A result in iteration 1, and where the loop leaves it: in a slot, in an array of all iterations' results, or in
  /// both.
  struct Output {
    Value model;
    bool is_carried = false, is_spilled = false;
    Value slot = {};
    u32 array = 0, column = 0;
  };
  struct Array {
    Type type;
    u32 columns = 0;
    Value pointer = {};
  };
  struct SpillSlot {
    Value array;
    u64 position = 0;
  };

  void rewrite_region(RegionId region) override {
    const Span<NodeId> nodes = source.region(region).nodes;
    u32 done = 0;
    if (current_ == nullptr) {
      for (const Repeat& repeat : rolling::RepeatFinder(outline_, region, strategy_, min_period_).run()) {
        std::vector<Output> outputs = find_outputs(repeat, nodes);
        std::vector<Array> arrays;
        if (!allocate_spill_arrays(repeat, outputs, arrays)) continue;
        rewrite_nodes(nodes.subspan(done, repeat.first + repeat.length - done));
        write_loop(repeat, nodes.subspan(repeat.first + repeat.length, repeat.length), outputs, arrays);
        done = repeat.end();
      }
    }
    rewrite_nodes(nodes.subspan(done));
  }

  void rewrite(const Node& node) override {
    std::vector<Value> operands;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      const SpillSlot spill = spills_[operand.id];
      if (current_ != nullptr && source.is_constant(operand)) {
        operands.push_back(constant_of_iteration(node, i));
      } else {
        operands.push_back(spill.array ? load(element(spill.array, index_constant(spill.position))) : mapped(operand));
      }
    }
    copy(node, operands);
  }

  std::vector<Output> find_outputs(const Repeat& repeat, Span<NodeId> nodes) const {
    std::vector<Output> outputs;
    for (u32 k = 0; k < repeat.length; ++k) {
      for (const Value defined : source.node(nodes[repeat.first + k]).results) {
        Output output{outline_.counterpart(defined, repeat.period)};
        for (u32 iteration = 1; iteration <= repeat.iterations; ++iteration) {
          const u32 last_use = outline_.last_use(outline_.counterpart(defined, iteration * repeat.period));
          output.is_carried |= last_use >= repeat.base + (iteration + 1) * repeat.period;
          output.is_spilled |=
              iteration < repeat.iterations && last_use >= repeat.base + (iteration + 2) * repeat.period;
        }
        if (output.is_carried) outputs.push_back(output);
      }
    }
    return outputs;
  }

  /// Returns whether there is room for the arrays.
  bool allocate_spill_arrays(const Repeat& repeat, std::vector<Output>& outputs, std::vector<Array>& arrays) {
    u64 bytes = 0;
    for (Output& output : outputs) {
      if (!output.is_spilled) continue;
      const Type type = source.type(output.model);
      while (output.array < arrays.size() && arrays[output.array].type != type) ++output.array;
      if (output.array == arrays.size()) arrays.push_back({type});
      output.column = arrays[output.array].columns++;
      bytes += u64{type.bytes()} * repeat.iterations;
    }
    if (bytes != 0 && local_bytes_ + bytes > source.capabilities().max_local_bytes / 2) return false;
    local_bytes_ += bytes;
    return true;
  }

  void write_loop(const Repeat& repeat, Span<NodeId> body, std::vector<Output>& outputs, std::vector<Array>& arrays) {
    for (Array& array : arrays) {
      array.pointer = builder.value(Op::local_array, array.type.pointer_in(Space::local), {},
                                    ArrayAttributes{.length = u64{array.columns} * repeat.iterations});
    }
    // Within the loop, iteration 1 stands for any iteration, and iteration 0 for the one before it.
    const auto before = [&](const Output& output) { return outline_.counterpart(output.model, 0 - repeat.period); };
    std::vector<Value> initial;
    for (Output& output : outputs) {
      output.slot = make_slot(source.type(output.model));
      initial.push_back(mapped(before(output)));
      store(output.slot, initial.back());
    }
    Node& loop = builder.add(Op::for_, {index_constant(0), index_constant(repeat.iterations), index_constant(1)},
                             LoopAttributes{.unroll = 1});
    const RegionId outer = std::exchange(builder.region, builder.add_region(loop));
    current_ = &repeat;
    counter_ = counter_of(result, loop);
    for (const Output& output : outputs) map(before(output), load(output.slot));
    rewrite_nodes(body);
    for (const Output& output : outputs) {
      store(output.slot, mapped(output.model));
      if (!output.is_spilled) continue;
      const Array& array = arrays[output.array];
      const Value row = builder.value(Op::mul, {counter_, index_constant(array.columns)});
      store(element(array.pointer, binary(Op::add, row, index_constant(output.column))), mapped(output.model));
    }
    builder.add(Op::continue_, {});
    builder.region = outer;
    current_ = nullptr;

    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const Output& output = outputs[k];
      const auto in_iteration = [&](u32 iteration) {
        return outline_.counterpart(output.model, iteration * repeat.period);
      };
      map(before(output), initial[k]);
      map(in_iteration(repeat.iterations - 1), load(output.slot));
      for (u32 iteration = 0; output.is_spilled && iteration < repeat.iterations; ++iteration)
        spills_[in_iteration(iteration).id] = {arrays[output.array].pointer,
                                               u64{iteration} * arrays[output.array].columns + output.column};
    }
  }

  /// Computes a constant operand from the loop's counter if it changes linearly, and otherwise reads it from a table.
  Value constant_of_iteration(const Node& node, std::size_t operand) {
    const Type type = source.type(node.operands[operand]), lane = type.lane();
    std::vector<u64> column;
    for (u32 iteration = 0; iteration < current_->iterations; ++iteration)
      column.push_back(source.constant_bits(
          outline_.at(outline_.position(node.id) + iteration * current_->period).operands[operand]));
    bool is_linear = column[0] == column[1] || is_integer(type.scalar);
    for (u32 iteration = 0; iteration < column.size(); ++iteration)
      is_linear &= column[iteration] == rolling::extrapolate(type.scalar, column[0], column[1], iteration + 1);
    if (!is_linear) return builder.broadcast(look_up(lane, column), type.width);
    if (column[0] == column[1]) return mapped(node.operands[operand]);
    const bool decreases = static_cast<i64>(column[1] - column[0]) < 0;
    const Value step = builder.constant(lane, decreases ? column[0] - column[1] : column[1] - column[0]);
    const Value distance = builder.value(Op::mul, {builder.cast(counter_, type.scalar), step});
    return builder.broadcast(
        builder.value(decreases ? Op::sub : Op::add, {builder.constant(lane, column[0]), distance}), type.width);
  }

  /// All columns of one type share a table, so that the body still repeats where it did.
  Value look_up(Type type, Span<u64> column) {
    u32& text = tables_[static_cast<int>(type.scalar)];
    if (text == 0) {
      result.texts.emplace_back();
      text = static_cast<u32>(result.texts.size());
    }
    std::string& bytes = result.texts[text - 1];
    const Value position = builder.value(Op::add, {counter_, index_constant(bytes.size() / type.bytes())});
    for (const u64& bits : column) bytes.append(reinterpret_cast<const char*>(&bits), type.bytes());
    const Value table = builder.value(Op::constant_array, type.pointer_in(Space::global), {},
                                      ConstantArrayAttributes{.text = text - 1});
    const Value entry = load(element(table, position));
    // The bound lets an index be narrowed, as the constants would have.
    return type.scalar == Scalar::u64
               ? builder.value(Op::min, {entry, builder.constant(type, std::ranges::max(column))})
               : entry;
  }

  Value element(Value array, Value position) { return builder.value(Op::offset, {array, position}); }

  const rolling::Outline outline_;
  rolling::Strategy strategy_;
  u32 min_period_;
  std::vector<SpillSlot> spills_;  // by value, if a loop has spilled it to an array
  u64 local_bytes_ = total_array_bytes(source, Op::local_array);
  u32 tables_[std::size(detail::scalar_facts)] = {};  // by type: one more than the index of its text
  const Repeat* current_ = nullptr;                   // whose loop is being written
  Value counter_;
};

/// It takes a finished trace and gives one that does the same in the same order, with the same lines in its messages.
/// What repeats inside a new loop is left for another call.
inline Function roll_loops(const Function& function, rolling::Strategy strategy, u32 min_period = 96) {
  LoopRoller roller(function, strategy, min_period);
  Function rolled = roller.run();
  roller.set_table_sizes(rolled);
  return rolled;
}

}  // namespace cube::ir
