// Turns one parsed statement into an Op. A decoding function consumes the statement's modifiers and operands;
// if it leaves any behind, the instruction is unsupported.
#pragma once

#include <initializer_list>
#include <utility>

#include "../state.hpp"
#include "builder.hpp"
#include "lexer.hpp"

namespace simgpu::ptx {

struct Operand {
  enum Kind : u8 { named, literal, address, vector, list };  // x, 1, [x+1, ...], {...}, (...)
  Kind kind = named;
  std::string_view name{}, component{};  // %tid and .x
  Literal value{};                       // or the offset from a name
  bool negated = false;
  bool paired = false;  // the p of d|p
  std::vector<Operand> items{};
};

struct Statement {
  u32 line = 0;
  std::optional<Operand> guard;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;  // without their dots
  std::vector<Operand> operands;
};

// Decodes the statement and appends it to the function. An instruction that is valid PTX but not implemented faults
// when it is executed, so that it does not keep the rest of the module from running.
void add_instruction(Builder& builder, Statement statement);

struct Address {
  Space space;
  Row base;
  u64 offset, mask;

  u64 of(const Warp& warp, int lane) const { return (warp[base][lane] + offset) & mask; }
};

struct Predicate {
  Row row;
  u64 negate;

  bool of(const Warp& warp, int lane) const { return (warp[row][lane] ^ negate) & 1; }
};

class Decoder {
 public:
  using Names = std::initializer_list<std::string_view>;

  Decoder(Builder& builder, Statement statement);

  Builder& builder;
  bool falls_through = true;

  std::string_view opcode() const { return statement_.opcode; }
  const std::string& spelling() const { return spelling_; }
  [[noreturn]] void unsupported(const std::string& why = "") const;
  [[noreturn]] void invalid(const std::string& why) const;
  void require(bool supported) const {
    if (!supported) unsupported();
  }
  void check_consumed() const;

  // Modifiers.
  bool has(std::string_view name) const;
  bool take(std::string_view name);
  int choose(Names names);  // the index of the first modifier present, or -1
  int must_choose(Names names);
  void ignore(Names names);
  std::string_view take_if(bool (*matches)(std::string_view));
  std::optional<Type> peek_type() const;
  Type type();
  Space space();
  std::optional<Round> rounding();
  unsigned vector_size();
  // Memory orders and scopes, which sequential execution satisfies. True if the access is not weak.
  bool ordering();

  // Operands, in order.
  std::size_t remaining() const { return statement_.operands.size() - next_; }
  const Operand& peek(std::size_t ahead = 0) const;
  const Operand& next();
  Row dest() { return dest(next()); }
  Row paired_dest();  // the p of d|p, or a sink
  Row source(Type type) { return source(next(), type); }
  Predicate predicate();
  std::vector<Row> dests(std::size_t count);  // a vector, or a lone operand
  std::vector<Row> sources(std::size_t count, Type type);
  u64 immediate();
  Address address(Space space);
  void skip_cache_policy();

  Row dest(const Operand& operand);
  Row source(const Operand& operand, Type type);
  Symbol symbol(const Operand& operand);

 private:
  std::span<const Operand> elements(std::size_t count);

  Statement statement_;
  std::string spelling_;
  std::size_t next_ = 0;
};

// The common shape of instruction: dest = f(sources...) in each lane, on raw bits.
template <class F, class... Types>
Op lanewise(Decoder& d, F f, Types... types) {
  const Row dest = d.dest();
  const std::array<Row, sizeof...(Types)> sources{d.source(types)...};
  const auto make_op = [=]<std::size_t... I>(std::index_sequence<I...>) {
    return [=](Warp& w, Mask lanes) {
      const F local = f;
      u64* out = w[dest];
      const u64* in[] = {w[sources[I]]...};
      for_lanes_fast(lanes, [&](int lane) { out[lane] = local(in[I][lane]...); });
    };
  };
  return make_op(std::index_sequence_for<Types...>{});
}

// An instruction that all 32 lanes execute together.
template <class F>
Op aligned(Decoder& d, F f) {
  d.ignore({"sync", "aligned"});
  return [f](Warp& w, Mask lanes) {
    if (w.converge(lanes)) f(w);
  };
}

inline Op no_op() {
  return [](Warp&, Mask) {};
}

// Each file in instructions/ lists the opcodes that it decodes.
using Decode = Op (*)(Decoder&);
using Opcodes = std::vector<std::pair<std::string_view, Decode>>;
Opcodes integer_opcodes();
Opcodes float_opcodes();
Opcodes bit_opcodes();
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes memory_opcodes();
Opcodes control_opcodes();
Opcodes sync_opcodes();
Opcodes matrix_opcodes();
Opcodes wgmma_opcodes();
Opcodes copy_opcodes();
Opcodes mbarrier_opcodes();

// Runs a call to a function that the device runtime provides. False if there is none of that name.
bool call_builtin(Warp& warp, int lane, std::string_view name, std::span<const u64> arguments, u64& result);

}  // namespace simgpu::ptx
