// Writes a statement of inline assembly.
#pragma once

#include <cube/codegen/cuda/names.hpp>
#include <cube/ir/intrinsics/assembly.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// The operand for the address of `place` in its own state space.
inline std::string address_operand(ir::Type pointer, const std::string& place) {
  return text({pointer.space == ir::Space::shared ? "\"r\"(u32" : "\"l\"(u64", "(__cvta_generic_to_",
               name_of(pointer.space), "(&", place, ")))"});
}

class AssemblyWriter {
 public:
  AssemblyWriter(const ir::Function& function, const ir::Node& node, Names& names, SourceWriter& out)
      : function_(function), node_(node), names_(names), out_(out) {}

  void write() {
    const u64 tied = node_.get<ir::AssemblyAttributes>().tied_results;
    for (u32 i = 0; i < node_.results.size(); ++i)
      add_output(node_.results[i], i < tied ? node_.operands[i] : ir::Value{});
    for (std::size_t i = tied; i < node_.operands.size(); ++i) add_input(node_.operands[i]);

    std::string code = ir::substitute_placeholders(function_.texts[node_.get<ir::AssemblyAttributes>().text],
                                                   [&](u64 k) { return placeholders_[k]; });
    if (!before_.empty()) code = text({"{ ", before_, "\n", code, "\n", after_, "}"});
    if (next_number_ == 0) inputs_ = "\"n\"(0)";  // Without any operand, NVRTC would leave %% as it is.
    // The clobber is the only way to say that assembly reads memory, so read-only assembly has it too.
    out_.statement({is_pure(node_) ? "asm(" : "asm volatile(", detail::quote(code), " : ", outputs_, " : ", inputs_,
                    reads_memory(node_) ? " : \"memory\");" : ");"});

    std::size_t next = 0;
    for (u32 i = 0; i < node_.results.size(); ++i) {
      const ir::Type type = function_.type(node_.results[i]);
      names_.declare(node_.results[i],
                     names_.vector(type, [&](u32) { return as(type.scalar, registers_[next++], type.scalar); }));
    }
  }

 private:
  /// Converts between a value of `type` and its register, if the two differ.
  static std::string as(Scalar to, const std::string& expression, Scalar type) {
    return register_type(type) == type ? expression : text({name_of(to), "(", expression, ")"});
  }

  /// Takes the next operand number, and gives what stands for it in the text.
  std::string next_register(Scalar type, bool is_read, bool is_written) {
    const u32 number = next_number_++;
    if (type != Scalar::boolean) return text({"%", number});
    std::string predicate = text({"cube_predicate_", number});
    detail::append(before_, {".reg .pred ", predicate, "; "});
    if (is_read) detail::append(before_, {"setp.ne.u32 ", predicate, ", %", number, ", 0; "});
    if (is_written) detail::append(after_, {"selp.u32 %", number, ", 1, 0, ", predicate, "; "});
    return predicate;
  }

  void add_placeholder(ir::Type type, const std::string& registers) {
    placeholders_.push_back(type.width == 1 ? registers : text({"{", registers, "}"}));
  }

  void add_output(ir::Value result, ir::Value incoming) {
    const ir::Type type = function_.type(result);
    std::string registers;
    for (u32 k = 0; k < type.width; ++k) {
      const std::string initial = incoming ? " = " + names_.lane(incoming, k) : "";
      const std::string& name = registers_.emplace_back(names_.fresh("r"));
      out_.line({name_of(register_type(type.scalar)), " ", name, initial, ";"});
      detail::append_item(outputs_, {incoming ? "\"+" : "\"=", constraint(type.scalar), "\"(", name, ")"});
      detail::append_item(registers, {next_register(type.scalar, static_cast<bool>(incoming), true)});
    }
    add_placeholder(type, registers);
  }

  void add_input(ir::Value operand) {
    const ir::Type type = function_.type(operand);
    if (type.is_address()) {
      detail::append_item(inputs_, {address_operand(type, names_.whole(operand))});
      placeholders_.push_back(next_register(Scalar::u64, true, false));
      return;
    }
    std::string registers;
    for (u32 k = 0; k < type.width; ++k) {
      detail::append_item(inputs_, {"\"", constraint(type.scalar), "\"(",
                                    as(register_type(type.scalar), names_.lane(operand, k), type.scalar), ")"});
      detail::append_item(registers, {next_register(type.scalar, true, false)});
    }
    add_placeholder(type, registers);
  }

  const ir::Function& function_;
  const ir::Node& node_;
  Names& names_;
  SourceWriter& out_;
  std::vector<std::string> placeholders_;  // by the IR's numbering
  std::vector<std::string> registers_;     // of the outputs
  std::string outputs_, inputs_;
  std::string before_, after_;  // PTX that moves bools into and out of predicates
  u32 next_number_ = 0;
};

}  // namespace cube::codegen::cuda
