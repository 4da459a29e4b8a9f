// Collects the scopes, registers and instructions of the function that is being parsed.
#pragma once

#include <unordered_map>

#include "../program.hpp"

namespace simgpu::ptx {

struct Symbol {
  enum Kind : u8 { reg, variable, function };
  Kind kind = reg;
  Space space = Space::generic;
  u64 value = 0;  // an address, a frame offset, or an index into Program::shared or Program::functions
  u64 bytes = 0;
  Type type{};
  Row row = no_row;  // a .b128 register has the next row too
};

using Symbols = std::unordered_map<std::string_view, Symbol>;

// An instruction before layout.
struct ParsedInstruction {
  struct Edge {
    u32 id;      // index into Program::edges
    u32 target;  // index of a ParsedInstruction
  };
  Instruction instruction;
  std::vector<Edge> edges;
  bool falls_through = true;
};

// Appends a function's instructions to the program's code in the order in which diverged lanes should run them.
void lay_out(std::vector<ParsedInstruction> instructions, Program& program);

class Builder {
 public:
  Builder(Program& program, Function& function, const Symbols& globals);

  Program& program;
  Function& function;

  void open_scope();
  void close_scope();
  // These return false if the name is taken.
  bool declare(std::string_view name, const Symbol& symbol);
  bool declare_registers(std::string_view prefix, u64 count, Type type);
  bool declare_label(std::string_view name);
  void declare_targets(std::string_view name, std::vector<std::string_view> labels);
  u64 reserve_frame(u64 bytes, u64 alignment);

  std::optional<Symbol> find(std::string_view name);
  const std::vector<std::string_view>* find_targets(std::string_view name) const;
  Row preset(Preset::Kind kind, u64 value);
  Row constant(u64 value) { return preset(Preset::constant, value); }
  Row address_of(const Symbol& symbol);
  Row sink();

  // Adds an edge from the instruction being decoded, and returns its index into Program::edges.
  u32 edge_to(std::string_view label);
  void append(Instruction instruction, bool falls_through);
  void finish();

 private:
  struct Scope {
    int parent;
    u64 frame_top;
    Symbols symbols{};
    std::unordered_map<std::string_view, std::pair<u64, Type>> ranges{};
    std::unordered_map<std::string_view, u32> labels{};
  };
  struct Reference {
    std::string_view label;
    int scope;
    u32 instruction, edge;
  };

  Row new_rows(int count);

  const Symbols& globals_;
  std::deque<Scope> scopes_;
  int scope_ = -1;
  std::map<std::pair<Preset::Kind, u64>, Row> presets_;
  std::map<std::string_view, std::vector<std::string_view>> targets_;
  Row sink_ = no_row;
  std::vector<ParsedInstruction> instructions_;
  std::vector<Reference> references_;
};

}  // namespace simgpu::ptx
