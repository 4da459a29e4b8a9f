// Resolves the names and labels of a function, and assigns its operands to rows of the register file.
#include "builder.hpp"

#include <charconv>

namespace simgpu::ptx {

Builder::Builder(Program& program, Function& function, const Symbols& globals)
    : program(program), function(function), globals_(globals) {
  open_scope();
}

void Builder::open_scope() {
  scopes_.push_back({scope_, scope_ < 0 ? 0 : scopes_[scope_].frame_top});
  scope_ = int(scopes_.size()) - 1;
}

void Builder::close_scope() { scope_ = scopes_[scope_].parent; }

bool Builder::declare(std::string_view name, const Symbol& symbol) {
  return scopes_[scope_].symbols.emplace(name, symbol).second;
}

bool Builder::declare_registers(std::string_view prefix, u64 count, Type type) {
  return scopes_[scope_].ranges.emplace(prefix, std::pair(count, type)).second;
}

bool Builder::declare_label(std::string_view name) {
  return scopes_[scope_].labels.emplace(name, instructions_.size()).second;
}

void Builder::declare_targets(std::string_view name, std::vector<std::string_view> labels) {
  targets_[name] = std::move(labels);
}

u64 Builder::reserve_frame(u64 bytes, u64 alignment) {
  u64& top = scopes_[scope_].frame_top;
  const u64 offset = round_up(top, alignment);
  top = offset + bytes;
  function.frame_bytes = std::max(function.frame_bytes, top);
  function.frame_alignment = std::max(function.frame_alignment, alignment);
  return offset;
}

Row Builder::new_rows(int count) {
  function.row_count += count;
  if (function.is_kernel) return function.row_count - count;
  program.function_rows += count;
  return function.first_row = -program.function_rows;
}

std::optional<Symbol> Builder::find(std::string_view name) {
  const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
  u64 number = ~u64{0};
  std::from_chars(name.begin() + prefix.size(), name.end(), number);
  for (int at = scope_; at >= 0; at = scopes_[at].parent) {
    Scope& scope = scopes_[at];
    auto found = scope.symbols.find(name);
    if (found == scope.symbols.end()) {
      const auto range = scope.ranges.find(prefix);
      if (range == scope.ranges.end() || number >= range->second.first) continue;
      found = scope.symbols.emplace(name, Symbol{.type = range->second.second}).first;
    }
    // Only registers that are used get rows.
    Symbol& symbol = found->second;
    if (symbol.kind == Symbol::reg && symbol.row == no_row) symbol.row = new_rows(symbol.type.bits == 128 ? 2 : 1);
    return symbol;
  }
  const auto found = globals_.find(name);
  return found == globals_.end() ? std::nullopt : std::optional(found->second);
}

const std::vector<std::string_view>* Builder::find_targets(std::string_view name) const {
  const auto found = targets_.find(name);
  return found == targets_.end() ? nullptr : &found->second;
}

Row Builder::preset(Preset::Kind kind, u64 value) {
  const auto [found, added] = presets_.try_emplace({kind, value});
  if (added) {
    found->second = new_rows(1);
    function.presets.push_back({kind, found->second, value});
  }
  return found->second;
}

Row Builder::address_of(const Symbol& symbol) {
  if (symbol.kind == Symbol::function) {
    program.functions[symbol.value].address_taken = true;
    return constant(function_window + symbol.value);
  }
  if (symbol.space == Space::shared) return preset(Preset::shared_address, symbol.value);
  if (symbol.space == Space::local || symbol.space == Space::frame) return preset(Preset::frame_address, symbol.value);
  return constant(symbol.value);
}

Row Builder::sink() {
  if (sink_ == no_row) sink_ = new_rows(1);
  return sink_;
}

u32 Builder::edge_to(std::string_view label) {
  references_.push_back({label, scope_, u32(instructions_.size()), u32(program.edges.size())});
  program.edges.push_back(0);
  return references_.back().edge;
}

void Builder::append(Instruction instruction, bool falls_through) {
  instructions_.push_back({std::move(instruction), {}, falls_through});
}

void Builder::finish() {
  for (const Reference& reference : references_) {
    ParsedInstruction& parsed = instructions_[reference.instruction];
    int at = reference.scope;
    while (at >= 0 && !scopes_[at].labels.contains(reference.label)) at = scopes_[at].parent;
    if (at < 0)
      throw Fault(Fault::Kind::invalid_ptx, "PTX line " + std::to_string(parsed.instruction.line) +
                                                ": undefined label " + std::string(reference.label));
    parsed.edges.push_back({reference.edge, scopes_[at].labels[reference.label]});
  }
  function.start = u32(program.code.size());
  function.is_defined = true;
  lay_out(std::move(instructions_), program);
}

}  // namespace simgpu::ptx
