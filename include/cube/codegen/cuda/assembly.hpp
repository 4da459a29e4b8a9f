// Writes a statement of the user's inline assembly.
#pragma once

#include <cube/codegen/cuda/ptx_statement.hpp>
#include <cube/ir/intrinsics/assembly.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

class AssemblyWriter {
 public:
  AssemblyWriter(Context& ctx, const ir::Node& node) : ctx_(ctx), node_(node) {}

  void write() {
    const u64 tied = node_.get<ir::AssemblyAttributes>().tied_results;
    for (u32 i = 0; i < node_.results.size(); ++i)
      add_output(node_.results[i], i < tied ? node_.operands[i] : ir::Value{});
    for (std::size_t i = tied; i < node_.operands.size(); ++i) add_input(node_.operands[i]);

    std::string code = ir::substitute_placeholders(ctx_.function.texts[node_.get<ir::AssemblyAttributes>().text],
                                                   [&](u64 k) { return placeholders_[k]; });
    if (!before_.empty()) code = text({"{ ", before_, "\n", code, "\n", after_, "}"});
    if (next_number_ == 0) inputs_ = "\"n\"(0)";  // Without any operand, NVRTC would leave %% as it is.
    // The clobber is the only way to say that assembly reads memory, so read-only assembly has it too.
    ctx_.out.statement({is_pure(node_) ? "asm(" : "asm volatile(", detail::quote(code), " : ", outputs_, " : ", inputs_,
                        reads_memory(node_) ? " : \"memory\");" : ");"});

    std::size_t next = 0;
    for (const ir::Value result : node_.results) {
      const ir::Type type = ctx_.type(result);
      ctx_.values.declare(
          result, ctx_.values.vector(type, [&](u32) { return convert(type.scalar, registers_[next++], type.scalar); }));
    }
  }

 private:
  /// Casts to `to`, which is `type` or the type of its register, if those two differ.
  static std::string convert(Scalar to, const std::string& expression, Scalar type) {
    return register_type(type) == type ? expression : text({name_of(to), "(", expression, ")"});
  }

  /// Takes the next operand number, and returns the PTX that refers to it. A bool is passed through a predicate.
  std::string next_register(Scalar type, bool is_read, bool is_written) {
    const u32 number = next_number_++;
    if (type != Scalar::boolean) return text({"%", number});
    std::string predicate = text({"cube_predicate_", number});
    append(before_, {".reg .pred ", predicate, "; "});
    if (is_read) append(before_, {"setp.ne.u32 ", predicate, ", %", number, ", 0; "});
    if (is_written) append(after_, {"selp.u32 %", number, ", 1, 0, ", predicate, "; "});
    return predicate;
  }

  void add_placeholder(ir::Type type, const std::string& registers) {
    placeholders_.push_back(type.width == 1 ? registers : text({"{", registers, "}"}));
  }

  void add_output(ir::Value result, ir::Value incoming) {
    const ir::Type type = ctx_.type(result);
    std::string registers;
    for (u32 k = 0; k < type.width; ++k) {
      const std::string initial = incoming ? " = " + ctx_.values.lane(incoming, k) : "";
      const std::string& name = registers_.emplace_back(ctx_.out.fresh_name("r"));
      ctx_.out.line({name_of(register_type(type.scalar)), " ", name, initial, ";"});
      append_item(outputs_, {incoming ? "\"+" : "\"=", constraint(type.scalar), "\"(", name, ")"});
      append_item(registers, {next_register(type.scalar, static_cast<bool>(incoming), true)});
    }
    add_placeholder(type, registers);
  }

  void add_input(ir::Value operand) {
    const ir::Type type = ctx_.type(operand);
    if (type.is_address()) {
      append_item(inputs_, {address_operand(type, ctx_.values.get(operand))});
      placeholders_.push_back(next_register(Scalar::u64, true, false));
      return;
    }
    std::string registers;
    for (u32 k = 0; k < type.width; ++k) {
      append_item(inputs_, {"\"", constraint(type.scalar), "\"(",
                            convert(register_type(type.scalar), ctx_.values.lane(operand, k), type.scalar), ")"});
      append_item(registers, {next_register(type.scalar, true, false)});
    }
    add_placeholder(type, registers);
  }

  Context& ctx_;
  const ir::Node& node_;
  std::vector<std::string> placeholders_;  // by the IR's numbering
  std::vector<std::string> registers_;     // of the outputs
  std::string outputs_, inputs_;
  std::string before_, after_;  // PTX that moves bools into and out of predicates
  u32 next_number_ = 0;
};

}  // namespace cube::codegen::cuda
