// Reads a PTX module: its directives, variables, functions and statements.
#include <algorithm>
#include <cstring>

#include "decoder.hpp"

namespace simgpu::ptx {
namespace {

// What precedes the names in a declaration.
struct Element {
  Type type;
  u64 bytes, alignment;
};

struct Declaration {
  std::string_view name;
  u64 bytes, alignment;
  int dimensions = 0;
  bool unsized = false;
};

class Parser {
 public:
  Parser(std::string_view text, GlobalMemory& memory) : in_(text), memory_(memory) {}

  Program module() {
    in_.expect(".version");
    in_.next();
    in_.expect(".target");
    program_.target = in_.name();
    while (in_.accept(",")) in_.name();
    in_.expect(".address_size");
    if (in_.integer() != 64) in_.unsupported("32-bit addresses");
    while (in_.peek().kind != Token::end)
      if (!annotation()) definition();
    return std::move(program_);
  }

 private:
  // Skips a directive that has no bearing on execution.
  bool annotation() {
    if (in_.at(".file") || in_.at(".loc"))
      in_.skip_line();
    else if (in_.at(".pragma"))
      in_.skip_past(";");
    else if (in_.at(".section"))
      in_.skip_past("}");
    else
      return false;
    return true;
  }

  void definition() {
    const bool external = in_.accept(".extern");
    while (in_.accept(".visible") || in_.accept(".weak") || in_.accept(".common")) continue;
    if (in_.accept(".entry"))
      function(true);
    else if (in_.accept(".func"))
      function(false);
    else if (!variables(nullptr, external))
      unexpected();
  }

  [[noreturn]] void unexpected() {
    const std::string text(in_.peek().text);
    if (in_.peek().kind == Token::directive) in_.unsupported("directive " + text);
    in_.invalid(text.empty() ? "unexpected end" : "unexpected '" + text + "'");
  }

  Element element() {
    std::optional<Type> type;
    u64 alignment = 0, count = 1;
    bool pointer = false;  // what follows .ptr describes the pointee
    while (in_.peek().kind == Token::directive) {
      if (in_.accept(".align")) {
        const u64 value = in_.integer();
        if (!std::has_single_bit(value)) in_.invalid("alignment must be a power of two");
        if (!pointer) alignment = value;
      } else if (in_.accept(".attribute")) {
        in_.skip_past(")");
      } else if (in_.accept(".ptr")) {
        pointer = true;
        if (in_.at(".global") || in_.at(".shared") || in_.at(".const") || in_.at(".local")) in_.next();
      } else if (in_.at(".v2") || in_.at(".v4")) {
        count = in_.next().text[2] - '0';
      } else if ((type = Type::parse(in_.peek().text.substr(1)))) {
        in_.next();
      } else {
        unexpected();
      }
    }
    if (!type) in_.invalid("expected a type");
    const u64 bytes = type->bytes() * count;
    return {*type, bytes, std::max<u64>(1, alignment ? alignment : bytes)};
  }

  Declaration declarator(const Element& element) {
    Declaration result{in_.name(), element.bytes, element.alignment};
    for (; in_.accept("["); ++result.dimensions) {
      if (in_.at("]"))
        result.unsized = true;
      else
        result.bytes *= in_.integer();
      in_.expect("]");
    }
    return result;
  }

  void declare(Builder* builder, std::string_view name, const Symbol& symbol) {
    if (!builder)
      globals_[name] = symbol;
    else if (!builder->declare(name, symbol))
      in_.invalid("redefinition of " + std::string(name));
  }

  bool variables(Builder* builder, bool external) {
    Space space;
    if (in_.accept(".global"))
      space = Space::global;
    else if (in_.accept(".const"))
      space = Space::constant;
    else if (in_.accept(".shared"))
      space = Space::shared;
    else if (builder && in_.accept(".local"))
      space = Space::local;
    else if (builder && in_.accept(".param"))
      space = Space::frame;
    else
      return false;
    const Element kind = element();
    do {
      const Declaration variable = declarator(kind);
      Symbol symbol{Symbol::variable, space, 0, variable.bytes};
      if (space == Space::shared) {
        symbol.value = program_.shared.size();
        program_.shared.push_back({variable.bytes, variable.alignment, external});
      } else if (space == Space::local || space == Space::frame) {
        symbol.value = builder->reserve_frame(variable.bytes, variable.alignment);
        if (space == Space::local) builder->function.local_bytes += variable.bytes;
      } else {
        if (external) in_.unsupported("external variable " + std::string(variable.name));
        symbol.value = global_variable(variable, kind.type);
      }
      declare(builder, variable.name, symbol);
    } while (in_.accept(","));
    in_.expect(";");
    return true;
  }

  u64 global_variable(const Declaration& variable, Type type) {
    std::vector<std::byte> data;
    if (in_.accept("=")) initializer(type, data);
    if (variable.dimensions > 1 && !data.empty() && data.size() != variable.bytes)
      in_.unsupported("partial initializers of nested arrays");
    const u64 bytes = variable.unsized ? data.size() : variable.bytes;
    if (data.size() > bytes) in_.invalid("too many initializers");
    data.resize(bytes);
    // Allocations are aligned to at least 256 bytes.
    const u64 slack = variable.alignment > 256 ? variable.alignment : 0;
    const Region region = memory_.allocate(std::max<u64>(1, bytes + slack));
    const u64 skipped = round_up(region.base, variable.alignment) - region.base;
    std::ranges::copy(data, region.host + skipped);
    program_.variables[std::string(variable.name)] = {region.base + skipped, bytes, region.host + skipped};
    return region.base + skipped;
  }

  void initializer(Type type, std::vector<std::byte>& data) {
    if (in_.accept("{")) {
      do initializer(type, data);
      while (in_.accept(","));
      return in_.expect("}");
    }
    const u64 value = initial_value(type);
    if (type.bytes() > sizeof value) in_.unsupported("128-bit initializers");
    for (unsigned i = 0; i < type.bytes(); ++i) data.push_back(std::byte(value >> 8 * i));
  }

  u64 initial_value(Type type) {
    if (in_.peek().kind != Token::name) {
      const std::optional<u64> value = in_.constant().as(type);
      if (!value) in_.unsupported("an initializer of another type");
      if (*value == 0 || !in_.accept("(")) return *value;
      const u64 masked = initial_value(u64_type) & *value;  // 0xFF00(x) is the second byte of x
      in_.expect(")");
      return masked >> std::countr_zero(*value);
    }
    const bool generic = in_.accept("generic");
    if (generic) in_.expect("(");
    const auto found = globals_.find(in_.name());
    if (found == globals_.end() || found->second.space == Space::shared) in_.unsupported("this address initializer");
    if (generic) in_.expect(")");
    const Symbol& symbol = found->second;
    if (symbol.kind != Symbol::function) return symbol.value + (in_.at("+") ? in_.integer() : 0);
    program_.functions[symbol.value].address_taken = true;
    return function_window + symbol.value;
  }

  std::vector<Declaration> parameter_list() {
    std::vector<Declaration> list;
    if (!in_.accept("(") || in_.accept(")")) return list;
    do {
      if (!in_.accept(".param")) unexpected();
      list.push_back(declarator(element()));
    } while (in_.accept(","));
    in_.expect(")");
    return list;
  }

  std::array<u32, 3> dimensions() {
    std::array<u32, 3> size{1, 1, 1};
    int axis = 0;
    do size[axis++] = u32(in_.integer());
    while (axis < 3 && in_.accept(","));
    return size;
  }

  void attributes(Entry& entry) {
    while (in_.peek().kind == Token::directive) {
      if (in_.accept(".maxntid")) {
        const auto size = dimensions();
        entry.max_threads = size[0] * size[1] * size[2];
      } else if (in_.accept(".reqntid")) {
        entry.required_block = dimensions();
      } else if (in_.accept(".reqnctapercluster")) {
        entry.required_cluster = dimensions();
      } else if (in_.accept(".minnctapersm") || in_.accept(".maxnctapersm") || in_.accept(".maxnreg") ||
                 in_.accept(".maxclusterrank")) {
        in_.integer();
      } else if (!in_.accept(".noreturn") && !in_.accept(".explicitcluster") && !annotation()) {
        unexpected();
      }
    }
  }

  Function& function_named(std::string_view name) {
    const auto [found, added] = globals_.try_emplace(name, Symbol{Symbol::function, {}, program_.functions.size()});
    if (found->second.kind != Symbol::function) in_.invalid("redefinition of " + std::string(name));
    if (added) program_.functions.emplace_back().name = name;
    Function& function = program_.functions[found->second.value];
    function.index = u32(found->second.value);
    return function;
  }

  void function(bool is_kernel) {
    const std::vector<Declaration> results = parameter_list();
    Function& function = function_named(in_.name());
    const std::vector<Declaration> parameters = parameter_list();
    Entry entry;
    attributes(entry);
    function.is_kernel = is_kernel;
    if (in_.accept(";")) return;
    if (function.is_defined) in_.invalid("redefinition of " + function.name);

    Builder builder(program_, function, globals_);
    const auto place = [&](const Declaration& parameter) -> Parameter {
      const u64 offset = is_kernel ? round_up(entry.parameter_bytes, parameter.alignment)
                                   : builder.reserve_frame(parameter.bytes, parameter.alignment);
      entry.parameter_bytes = offset + parameter.bytes;
      declare(&builder, parameter.name,
              {Symbol::variable, is_kernel ? Space::param : Space::frame, offset, parameter.bytes});
      return {offset, parameter.bytes};
    };
    for (const Declaration& result : results) function.results.push_back(place(result));
    for (const Declaration& parameter : parameters) function.parameters.push_back(place(parameter));
    scope(builder);
    add_instruction(builder, {in_.peek().line, {}, "ret", {}, {}});
    builder.finish();
    if (!is_kernel) return;
    entry.name = function.name;
    entry.parameters = function.parameters;
    program_.entries.push_back(std::move(entry));
  }

  void scope(Builder& builder) {
    in_.expect("{");
    builder.open_scope();
    while (!in_.accept("}")) {
      if (in_.at("{"))
        scope(builder);
      else if (in_.accept(".reg"))
        registers(builder);
      else if (in_.peek().kind == Token::name || in_.at("@"))
        statement(builder);
      else if (!in_.accept(";") && !annotation() && !variables(&builder, in_.accept(".extern")))
        unexpected();
    }
    builder.close_scope();
  }

  void registers(Builder& builder) {
    const Element kind = element();
    if (kind.bytes != kind.type.bytes()) in_.unsupported("vector registers");
    do {
      const std::string_view name = in_.name();
      if (in_.accept("<")) {
        if (!builder.declare_registers(name, in_.integer(), kind.type)) in_.invalid("registers declared twice");
        in_.expect(">");
      } else {
        declare(&builder, name, {.type = kind.type});
      }
    } while (in_.accept(","));
    in_.expect(";");
  }

  void label(Builder& builder, std::string_view name) {
    if (in_.at(".callprototype") || in_.at(".calltargets")) {
      in_.skip_past(";");
    } else if (in_.accept(".branchtargets")) {
      std::vector<std::string_view> labels;
      do labels.push_back(in_.name());
      while (in_.accept(","));
      in_.expect(";");
      builder.declare_targets(name, std::move(labels));
    } else if (!builder.declare_label(name)) {
      in_.invalid("redefinition of label " + std::string(name));
    }
  }

  void statement(Builder& builder) {
    Statement result;
    result.line = in_.peek().line;
    if (in_.accept("@")) result.guard = operand(false);
    result.opcode = in_.name();
    if (!result.guard && in_.accept(":")) return label(builder, result.opcode);
    while (in_.peek().kind == Token::directive) result.modifiers.push_back(in_.next().text.substr(1));
    result.operands = operands(";", result.opcode == "call");
    add_instruction(builder, std::move(result));
  }

  std::vector<Operand> operands(std::string_view closer, bool in_call = false) {
    std::vector<Operand> list;
    if (in_.accept(closer)) return list;
    do {
      list.push_back(operand(in_call));
      if (in_.accept("|")) list.emplace_back(operand(false)).paired = true;
    } while (in_.accept(","));
    in_.expect(closer);
    return list;
  }

  Operand operand(bool in_call) {
    if (in_.accept("{")) return {.kind = Operand::vector, .items = operands("}")};
    if (in_call && in_.accept("(")) return {.kind = Operand::list, .items = operands(")")};
    if (in_.accept("[")) {
      if (in_.at("]")) unexpected();
      return {.kind = Operand::address, .items = operands("]")};
    }
    Operand result{.negated = in_.accept("!")};
    if (!result.negated && in_.peek().kind != Token::name) return {.kind = Operand::literal, .value = in_.constant()};
    result.name = in_.name();
    if (in_.peek().kind == Token::directive) result.component = in_.next().text;
    if (in_.at("+") || in_.at("-")) result.value.bits = in_.integer();
    return result;
  }

  Lexer in_;
  GlobalMemory& memory_;
  Program program_;
  Symbols globals_;
};

}  // namespace

Program parse(std::string_view ptx, GlobalMemory& memory) { return Parser(ptx, memory).module(); }

}  // namespace simgpu::ptx
