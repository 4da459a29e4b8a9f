// Finds the decoding function of an opcode, and reads a statement's modifiers and operands for it.
#include "decoder.hpp"

#include <algorithm>

namespace simgpu::ptx {
namespace {

using Table = std::unordered_map<std::string_view, Decode>;

Table make_table(std::initializer_list<Opcodes> families) {
  Table table;
  for (const Opcodes& family : families) table.insert(family.begin(), family.end());
  return table;
}

Op decode(Decoder& d) {
  static const Table floats = make_table({float_opcodes()});
  static const Table others = make_table({integer_opcodes(), bit_opcodes(), compare_opcodes(), convert_opcodes(),
                                          memory_opcodes(), control_opcodes(), sync_opcodes(), matrix_opcodes(),
                                          wgmma_opcodes(), copy_opcodes(), mbarrier_opcodes()});
  static constexpr std::string_view unimplemented =
      " alloca clusterlaunchcontrol istypep multimem stackrestore stacksave suld suq sured sust tcgen05 tensormap tex"
      " tld4 txq vabsdiff vabsdiff2 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2"
      " vset4 vshl vshr vsub vsub2 vsub4 ";

  const std::optional<Type> type = d.peek_type();
  if (type && type->is_float() && floats.contains(d.opcode())) return floats.at(d.opcode())(d);
  if (others.contains(d.opcode())) return others.at(d.opcode())(d);
  if (unimplemented.find(' ' + std::string(d.opcode()) + ' ') != std::string_view::npos) d.unsupported();
  d.invalid("unknown instruction");
}

}  // namespace

void add_instruction(Builder& builder, Statement statement) {
  Instruction instruction{.op = {}, .line = statement.line};
  std::optional<Operand> guard = std::move(statement.guard);
  Decoder d(builder, std::move(statement));
  if (guard) {
    instruction.guard_negated = std::exchange(guard->negated, false);
    instruction.guard = d.source(*guard, pred_type);
  }
  try {
    instruction.op = decode(d);
    d.check_consumed();
  } catch (const Fault& fault) {
    if (fault.kind != Fault::Kind::unsupported) throw;
    instruction.op = [what = std::string(fault.what())](Warp& w, Mask lanes) {
      w.fault(Fault::Kind::unsupported, first_lane(lanes), what);
    };
  }
  builder.append(std::move(instruction), d.falls_through || guard);
}

Decoder::Decoder(Builder& builder, Statement statement)
    : builder(builder), statement_(std::move(statement)), spelling_(statement_.opcode) {
  for (std::string_view modifier : statement_.modifiers) (spelling_ += '.') += modifier;
}

void Decoder::unsupported(const std::string& why) const {
  throw Fault(Fault::Kind::unsupported, "unsupported instruction " + spelling_ + (why.empty() ? "" : " (" + why + ")"));
}

void Decoder::invalid(const std::string& why) const {
  throw Fault(Fault::Kind::invalid_ptx, "PTX line " + std::to_string(statement_.line) + ": " + spelling_ + ": " + why);
}

void Decoder::check_consumed() const {
  if (!statement_.modifiers.empty()) unsupported("modifier ." + std::string(statement_.modifiers.front()));
  if (remaining()) unsupported("operand " + std::to_string(next_ + 1));
}

bool Decoder::has(std::string_view name) const { return std::ranges::count(statement_.modifiers, name) != 0; }

bool Decoder::take(std::string_view name) { return choose({name}) == 0; }

int Decoder::choose(Names names) {
  auto& modifiers = statement_.modifiers;
  for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier)
    if (const auto found = std::ranges::find(names, *modifier); found != names.end()) {
      modifiers.erase(modifier);
      return int(found - names.begin());
    }
  return -1;
}

int Decoder::must_choose(Names names) {
  const int index = choose(names);
  require(index >= 0);
  return index;
}

void Decoder::ignore(Names names) {
  while (choose(names) >= 0) continue;
}

std::string_view Decoder::take_if(bool (*matches)(std::string_view)) {
  const auto found = std::ranges::find_if(statement_.modifiers, matches);
  require(found != statement_.modifiers.end());
  const std::string_view modifier = *found;
  statement_.modifiers.erase(found);
  return modifier;
}

std::optional<Type> Decoder::peek_type() const {
  for (std::string_view modifier : statement_.modifiers)
    if (const auto type = Type::parse(modifier)) return type;
  return std::nullopt;
}

Type Decoder::type() {
  return *Type::parse(take_if([](std::string_view name) { return Type::parse(name).has_value(); }));
}

Space Decoder::space() {
  using enum Space;
  constexpr Space spaces[] = {generic, global, constant, local, shared, shared, cluster, param, param, param};
  return spaces[1 + choose({"global", "const", "local", "shared", "shared::cta", "shared::cluster", "param",
                            "param::entry", "param::func"})];
}

std::optional<Round> Decoder::rounding() {
  const int index = choose({"rn", "rz", "rm", "rp", "rna"});
  return index < 0 ? std::nullopt : std::optional(Round(index));
}

unsigned Decoder::vector_size() { return 1u << (choose({"v2", "v4", "v8"}) + 1); }

bool Decoder::ordering() {
  ignore({"weak", "cta", "cluster", "gpu", "sys", "mmio"});
  return choose({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"}) >= 0;
}

const Operand& Decoder::peek(std::size_t ahead) const {
  if (ahead >= remaining()) invalid("too few operands");
  return statement_.operands[next_ + ahead];
}

const Operand& Decoder::next() {
  const Operand& operand = peek();
  ++next_;
  return operand;
}

Symbol Decoder::symbol(const Operand& operand) {
  if (operand.kind != Operand::named) invalid("expected a name");
  const std::optional<Symbol> found = builder.find(operand.name);
  if (!found) invalid("undeclared name " + std::string(operand.name));
  if (!operand.component.empty()) unsupported("selector " + std::string(operand.component));
  return *found;
}

Row Decoder::dest(const Operand& operand) {
  if (operand.name == "_") return builder.sink();
  if (operand.kind == Operand::vector && operand.items.size() == 1) return dest(operand.items[0]);
  const Symbol found = symbol(operand);
  if (found.kind != Symbol::reg || operand.negated || operand.value.bits) invalid("expected a register");
  return found.row;
}

Row Decoder::paired_dest() { return remaining() && peek().paired ? dest() : builder.sink(); }

Row Decoder::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::vector && operand.items.size() == 1) return source(operand.items[0], type);
  if (operand.kind == Operand::literal) {
    const std::optional<u64> bits = operand.value.as(type);
    if (!bits || type.bits > 64) unsupported("a literal of another type");
    return builder.constant(*bits);
  }
  if (operand.kind != Operand::named || operand.negated || operand.paired || operand.value.bits)
    unsupported("form of operand");
  if (!builder.find(operand.name)) {
    const std::string name = std::string(operand.name) += operand.component;
    if (const auto special = find_special(name)) return builder.preset(Preset::special, *special);
    for (std::string_view known : {"%envreg", "%pm", "%gridid", "%clock", "%globaltimer", "%reserved_smem",
                                   "%aggr_smem", "%total_smem", "%is_explicit_cluster", "%current_graph_exec"})
      if (name.starts_with(known)) unsupported("special register " + name);
  }
  const Symbol found = symbol(operand);
  if (found.kind != Symbol::reg) return builder.address_of(found);
  if (found.type.width() < type.width()) invalid("register " + std::string(operand.name) + " is too narrow");
  return found.row;
}

Predicate Decoder::predicate() {
  Operand operand = next();
  const bool negated = std::exchange(operand.negated, false);
  return {source(operand, pred_type), negated};
}

std::span<const Operand> Decoder::elements(std::size_t count) {
  const Operand& operand = next();
  const std::span<const Operand> all = operand.kind == Operand::vector ? operand.items : std::span(&operand, 1);
  if (all.size() != count) invalid("expected a vector of " + std::to_string(count));
  return all;
}

std::vector<Row> Decoder::dests(std::size_t count) {
  std::vector<Row> rows;
  for (const Operand& element : elements(count)) rows.push_back(dest(element));
  return rows;
}

std::vector<Row> Decoder::sources(std::size_t count, Type type) {
  std::vector<Row> rows;
  for (const Operand& element : elements(count)) rows.push_back(source(element, type));
  return rows;
}

u64 Decoder::immediate() {
  const Operand& operand = next();
  if (operand.kind != Operand::literal || operand.value.kind != Literal::integer) invalid("expected an integer");
  return operand.value.bits;
}

Address Decoder::address(Space space) {
  const Operand& operand = next();
  if (operand.kind != Operand::address) invalid("expected an address");
  const Operand& base = operand.items.front();
  Address result{space, no_row, base.value.bits, ~u64{0}};
  if (base.kind == Operand::literal) return {space, builder.constant(0), base.value.bits, ~u64{0}};
  const Symbol found = symbol(base);
  if (found.kind == Symbol::reg) {
    result.base = found.row;
    result.mask = low_bits(found.type.width());
    if (space == Space::param && !builder.function.is_kernel) result.space = Space::frame;
    return result;
  }
  const bool call_parameter = space == Space::param && found.space == Space::frame;
  const bool own_block = space == Space::cluster && found.space == Space::shared;
  if (space != Space::generic && space != found.space && !call_parameter && !own_block)
    invalid("a variable of another state space");
  result.space = found.space;
  result.base = builder.address_of(found);
  return result;
}

void Decoder::skip_cache_policy() {
  if (take("L2::cache_hint") && remaining()) source(u64_type);
}

}  // namespace simgpu::ptx
