// Checks and records a statement of inline assembly.
#pragma once

#include <cube/ir/intrinsics/assembly.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail::record {

enum class Direction : u8 { in, out, inout };

/// An input has only `input`, an output has only `output`, and an in-out operand has both.
struct AsmOperand {
  Handle input = {};
  LValue output = {};
  ir::Type type = {};

  bool is_read() const { return static_cast<bool>(input.value); }
  bool is_written() const { return static_cast<bool>(output.pointer.value); }
  Direction direction() const { return !is_written() ? Direction::in : is_read() ? Direction::inout : Direction::out; }
};

struct Assembly {
  std::string source;
  std::vector<AsmOperand> operands = {};
  ir::AssemblyAttributes promises = {};

  /// This runs on every device, so that a mistake is found without a GPU too.
  void validate() const {
    const Trace& trace = Trace::current();
    std::vector<bool> is_named(operands.size());
    ir::substitute_placeholders(source, [&](u64 k) {
      if (k >= operands.size()) {
        trace.fail({"the assembly ", quote(source), " names %", k, ", but has ", operands.size(),
                    " operands, numbered from 0 as they are added. Add one, or write %% for a percent sign"});
      }
      is_named[k] = true;
      return "";
    });
    bool has_output = false;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      has_output |= operands[k].is_written();
      if (!is_named[k] && !operands[k].is_read()) {
        trace.fail({"the assembly ", quote(source), " never names its output %", k, ". Write to it, or remove it"});
      }
    }
    if (promises.is_pure && !promises.never_writes) {
      trace.fail({"pure assembly cannot write memory. Add .nomem(), or .readonly() if it reads memory"});
    }
    if (promises.is_pure && !has_output) {
      trace.fail({"pure assembly without an output would always be dropped. Add an output, or remove .pure()"});
    }
  }

  void record() const {
    Trace& trace = Trace::current();
    std::vector<const AsmOperand*> outputs;
    std::vector<ir::Value> inputs;
    std::vector<ir::Type> results;
    std::vector<u32> renumbered(operands.size());
    ir::AssemblyAttributes attributes = promises;
    u32 next = 0;
    // The IR numbers the operands in this order.
    for (const Direction direction : {Direction::inout, Direction::out, Direction::in}) {
      for (std::size_t k = 0; k < operands.size(); ++k) {
        const AsmOperand& operand = operands[k];
        if (operand.direction() != direction) continue;
        renumbered[k] = next++;
        if (direction == Direction::inout) ++attributes.tied_results;
        if (operand.is_read()) inputs.push_back(resolve(operand.input));
        if (operand.is_written()) {
          outputs.push_back(&operand);
          results.push_back(operand.type);
        }
      }
    }
    attributes.text = trace.intern(ir::substitute_placeholders(source, [&](u64 k) {
      return text({"%", renumbered[k]});
    }));
    const ir::Node& node = trace.add(Op::assembly, inputs, attributes, results);
    trace.note_write();
    for (std::size_t k = 0; k < outputs.size(); ++k) outputs[k]->output.write(node.results[k]);
  }
};

}  // namespace cube::detail::record
