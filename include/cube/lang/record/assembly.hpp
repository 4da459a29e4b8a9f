// Checks and records a statement of inline assembly.
#pragma once

#include <cube/ir/intrinsics/assembly.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail::record {

/// An input has only a value, an output only a place, and an in-out has both.
struct AsmOperand {
  Handle input = {};
  Place output = {};
  ir::Type type = {};

  bool is_read() const { return static_cast<bool>(input.value); }
  bool is_written() const { return static_cast<bool>(output.pointer.value); }
};

struct Assembly {
  std::string source;
  std::vector<AsmOperand> operands = {};
  ir::AssemblyAttributes promises = {};

  /// This runs on every device, so that a slip shows without a GPU too.
  void validate() const {
    const Trace& trace = Trace::current();
    std::vector<u8> named(operands.size());
    ir::substitute_placeholders(source, [&](u64 k) {
      if (k >= operands.size()) {
        trace.fail({"the assembly ", quote(source), " names %", k, ", but has ", operands.size(),
                    " operands, numbered from 0 as they are added. Add one, or write %% for a percent sign"});
      }
      named[k] = 1;
      return "";
    });
    bool has_output = false;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      has_output |= operands[k].is_written();
      if (named[k] == 0 && !operands[k].is_read()) {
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
    // The IR wants the in-outs, then the other outputs, then the other inputs.
    std::vector<const AsmOperand*> outputs;
    std::vector<ir::Value> inputs;
    std::vector<ir::Type> results;
    std::vector<u32> renumbered(operands.size());
    u32 next = 0, tied = 0;
    for (const int group : {0, 1, 2}) {
      for (std::size_t k = 0; k < operands.size(); ++k) {
        const AsmOperand& operand = operands[k];
        if (group != (!operand.is_written() ? 2 : operand.is_read() ? 0 : 1)) continue;
        renumbered[k] = next++;
        tied += group == 0;
        if (operand.is_read()) inputs.push_back(use(operand.input));
        if (operand.is_written()) {
          outputs.push_back(&operand);
          results.push_back(operand.type);
        }
      }
    }
    ir::AssemblyAttributes attributes = promises;
    attributes.tied_results = static_cast<u32>(tied);
    attributes.text = trace.intern(ir::substitute_placeholders(source, [&](u64 k) {
      return text({"%", renumbered[k]});
    }));
    const ir::Node& node = trace.add(Op::assembly, inputs, attributes, results);
    trace.note_write();
    for (std::size_t k = 0; k < outputs.size(); ++k) outputs[k]->output.write(node.results[k]);
  }
};

}  // namespace cube::detail::record
