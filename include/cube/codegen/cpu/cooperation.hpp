// Writes plane operations, atomics and the ops of the tensor cores for a processor.
#pragma once

#include <cube/codegen/cpu/memory.hpp>

namespace cube::codegen::cpu {

class CooperationWriter : public MemoryWriter {
 public:
  using MemoryWriter::MemoryWriter;

 protected:
  void write_shuffle(const ir::Node& node) {
    const ir::Value result = node.result(), x = node.operands[1], n = node.operands[2];
    const auto kind = node.get<ir::ShuffleAttributes>().kind;
    const u32 width = function.type(result).width, lanes = gang.lanes, parts = gang.parts();
    if (gang.form(result) == Form::scalar) {
      define(result);
      out.statement({"{ const u32 u = ", scalar(n), " % 32;"});
      for (u32 k = 0; k < width; ++k) out.statement({names_of(result)[k], " = ", of_unit(x, text({k})), ";"});
      return out.statement({"}"});
    }
    if (!function.is_constant(n)) return shuffle_one_by_one(node, kind);
    const Names from = in_form(x, Form::split);
    const auto distance = static_cast<u32>(function.constant_bits(n) % detail::plane_units);
    const auto source = [&](u32 u) {
      const u32 wanted = kind == ir::Shuffle::bit_xor ? u ^ distance
                         : kind == ir::Shuffle::up    ? u - distance
                                                      : u + distance;
      return wanted < detail::plane_units ? wanted : u;
    };
    // A vector's units come from two vectors at most.
    Names names;
    for (u32 k = 0; k < width * parts; ++k) {
      const u32 first = k % parts * lanes, a = source(first) / lanes;
      u32 b = a;
      for (u32 i = 0; i < lanes; ++i) b = source(first + i) / lanes != a ? source(first + i) / lanes : b;
      names.push_back(shuffled(x, from[k / parts * parts + a], from[k / parts * parts + b], [&](u32 i) {
        return source(first + i) % lanes + (source(first + i) / lanes == a ? 0 : lanes);
      }));
    }
    borrow(result, names);
  }

  void write_reduce(const ir::Node& node) {
    if (is_full) return reduce_whole_plane(node);
    define(node.result(), {"0"});
    const std::string total = names_of(node.result())[0];
    out.statement({"{"});
    const std::string own = of_unit(node.operands[1]);
    out.statement({"EACH(u, m) ", total, " = rest == m ? ", own, " : ", combined(node, total, own), "; }"});
  }

  /// A cube has one thread, so in shared memory an atomic is a plain access.
  void write_atomic(const ir::Node& node) {
    const ir::Type pointer = function.type(node.operands[0]);
    const Address address = address_of(node.operands[0]);
    const auto update = node.get<ir::AtomicAttributes>().update;
    const char *const type = name_of(pointer.scalar), *const bits = name_of(unsigned_type(pointer.scalar));
    const char* const order =
        node.get<ir::AtomicAttributes>().order == Order::relaxed ? "__ATOMIC_RELAXED" : "__ATOMIC_SEQ_CST";
    const bool is_shared = pointer.space == ir::Space::shared;
    const auto write = [&](const std::string& array) {
      const std::string place = of_unit(address),
                        given = node.op == Op::atomic_load ? "0" : of_unit(node.operands.back());
      const std::string expected = node.op == Op::atomic_compare ? of_unit(node.operands[1]) : "";
      const std::string load = is_shared ? "*p" : text({"__atomic_load_n(p, ", order, ")"});
      const auto exchange = [&](const std::string& wanted) {
        return is_shared
                   ? text({"(*p == old ? (*p = ", wanted, ", true) : (old = *p, false))"})
                   : text({"__atomic_compare_exchange_n(p, &old, ", wanted, ", false, ", order, ", ", order, ")"});
      };
      const std::string whole = text({"AS(x, ", bits, ")"});
      std::string action;
      if (node.op == Op::atomic_load) {
        action = text({"old = ", load, ";"});
      } else if (node.op == Op::atomic_store) {
        action = is_shared ? text({"*p = ", whole, ";"}) : text({"__atomic_store_n(p, ", whole, ", ", order, ");"});
      } else if (node.op == Op::atomic_compare) {
        action = text({"old = AS(", expected, ", ", bits, "); ", exchange(whole), ";"});
      } else if (!is_shared && update == ir::Update::add && is_integer(pointer.scalar)) {
        action = text({"old = __atomic_fetch_add(p, x, ", order, ");"});
      } else {
        const std::string next = update == ir::Update::exchange ? "x" : updated(node, text({"AS(old, ", type, ")"}));
        action = text({"old = ", load, "; while (!", exchange(text({"AS(", next, ", ", bits, ")"})), ") {}"});
      }
      out.statement({"EACH(u, ", mask(), ") { ", bits, " *p = (", bits, "*)", place, ", old; const ", type,
                     " x = ", given, "; ", action,
                     array.empty() ? "" : text({" ", element(array, node.result(), "0"), " = AS(old, ", type, ");"}),
                     " }"});
    };
    if (node.op != Op::atomic_store) return define_through_array(node.result(), write);
    out.statement({"{"}), write({}), out.statement({"}"});
  }

  /// It is over at once, so its groups need no waits.
  void write_copy(const ir::Node& node) {
    const Address target = address_of(node.operands[0]), source = address_of(node.operands[1]);
    const u32 size = function.type(node.operands[0]).bytes();
    out.statement({"{"});
    const std::string to = of_unit(target), from = of_unit(source), bytes = of_unit(node.operands[2]);
    out.statement({"EACH(u, ",
                   mask(),
                   ") { if (",
                   bytes,
                   " == ",
                   size,
                   ") { __builtin_memcpy(",
                   to,
                   ", ",
                   from,
                   ", ",
                   size,
                   "); continue; } __builtin_memset(",
                   to,
                   ", 0, ",
                   size,
                   "); for (u32 i = 0; i < ",
                   bytes,
                   "; ++i) ",
                   to,
                   "[i] = ",
                   from,
                   "[i]; } }"});
  }

  void write_mma(const ir::Node& node) {
    Names operands[3];
    for (std::size_t i = 0; i < 3; ++i) operands[i] = in_form(node.operands[i], Form::split);
    define_through_array(node.result(), [&](const std::string& array) {
      std::string list = text({static_cast<int>(function.type(node.operands[0]).scalar), ", ", array});
      for (std::size_t i = 0; i < 3; ++i)
        detail::append_item(list,
                            {array_of(Prelude::type_name(function.type(node.operands[i]).scalar, true), operands[i])});
      out.statement({prelude.import("multiply", "void", "int, void*, void*, void*, void*"), "(", list, ");"});
    });
  }

  void write_load_matrices(const ir::Node& node) {
    const Address address = address_of(node.operands[0]);
    define_through_array(node.result(), [&](const std::string& array) {
      const std::string row = of_unit(address);
      out.statement({"u16* rows[32]; for (u32 u = 0; u < 32; ++u) rows[u] = (u16*)", row, ";"});
      out.statement({"for (u32 i = 0; i < ", 64 * node.get<ir::MatricesAttributes>().count, "; ++i) ((u16*)", array,
                     ")[i] = ",
                     node.get<ir::MatricesAttributes>().is_transposed ? "rows[i / 64 * 8 + i % 8][i / 8 % 8]"
                                                                      : "rows[i / 8][i % 8]",
                     ";"});
    });
  }

 private:
  /// The vectors are combined into one, and then its halves.
  void reduce_whole_plane(const ir::Node& node) {
    const ir::Value x = node.operands[1];
    const Scalar type = function.type(x).scalar;
    Speller speller(prelude, op_of(node.get<ir::ReduceAttributes>().update), type, type, true);
    const Names parts = in_form(x, Form::split);
    std::string total = parts[0];
    const auto add = [&](const std::string& other) {
      const std::string operands[] = {total, other, {}};
      total = variable(Prelude::type_name(type, true), false, speller.apply(operands));
    };
    for (u32 k = 1; k < parts.size(); ++k) add(parts[k]);
    for (u32 half = gang.lanes / 2; half > 0; half /= 2)
      add(shuffled(x, total, total, [&](u32 i) { return i ^ half; }));
    define(node.result(), {total + "[0]"});
  }

  void shuffle_one_by_one(const ir::Node& node, ir::Shuffle kind) {
    constexpr const char* sources[] = {"n", "u ^ n", "u - n", "u + n"};
    const ir::Value result = node.result();
    define_through_array(result, [&](const std::string& array) {
      const std::string n = of_unit(node.operands[2]), value = of_unit(node.operands[1], "k");
      out.statement({"EACH(u, m) for (u32 k = 0; k < ", function.type(result).width,
                     "; ++k) { auto& own = ", element(array, result, "k"), "; const u32 n = ", n, " % 32, wanted = ",
                     sources[static_cast<int>(kind)], ", from = wanted < 32 ? wanted : u; { const u32 u = from; own = ",
                     function.type(result).scalar == Scalar::boolean ? "-" : "", value, "; } }"});
    });
  }

  std::string combined(const ir::Node& node, const std::string& a, const std::string& b) {
    const Scalar type = function.type(node.result()).scalar;
    const std::string x[] = {a, b, {}};
    const ir::Update update =
        node.op == Op::plane_reduce ? node.get<ir::ReduceAttributes>().update : node.get<ir::AtomicAttributes>().update;
    return Speller(prelude, op_of(update), type, type, false).apply(x);
  }

  /// As on a GPU, an f32 sum in a buffer takes and gives subnormal numbers as zeros.
  std::string updated(const ir::Node& node, const std::string& old) {
    const ir::Type type = function.type(node.operands[0]);
    if (type.scalar != Scalar::f32 || type.space != ir::Space::global ||
        node.get<ir::AtomicAttributes>().update != ir::Update::add)
      return combined(node, old, rounded(type.scalar, "x", false));
    prelude.define(
        "flushed",
        {"INLINE f32 flushed(f32 x) { return AS(x, u32) & 0x7f800000 ? x : AS(AS(x, u32) >> 31 << 31, f32); }"});
    return text({"flushed(flushed(", old, ") + flushed(x))"});
  }
};

}  // namespace cube::codegen::cpu
