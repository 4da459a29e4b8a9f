// Writes arrays, loads and stores for a processor.
#pragma once

#include <cube/codegen/cpu/arithmetic.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <vector>

namespace cube::codegen::cpu {

class MemoryWriter : public ArithmeticWriter {
 public:
  using ArithmeticWriter::ArithmeticWriter;

 protected:
  /// Unit `u` is at `base + u * stride`, plus each term times its scale.
  struct Address {
    struct Term {
      ir::Value index;
      u64 scale;
    };
    std::string base;
    u64 stride = 0;
    std::vector<Term> terms = {};
  };

  void write_array(const ir::Node& node) {
    std::string name = fresh(node.op == Op::local_array ? "local" : "table");
    if (node.op == Op::shared_array) {
      name = text({"shared + ", node.get<ir::ArrayAttributes>().offset});
    } else if (node.op == Op::local_array) {
      detail::append(frame, {"  alignas(64) char ", name, "[", array_bytes(function, node) * gang.units + 1, "];\n"});
      name.insert(0, "f.");
    } else {
      std::string bytes;
      for (const char byte : function.texts[node.get<ir::ConstantArrayAttributes>().text])
        detail::append(bytes, {static_cast<u8>(byte), ","});
      name = "(char*)" + prelude.define(name, {"alignas(16) static const u8 ", name, "[] = {", bytes, "0};"});
    }
    alias(node.result(), {name});
  }

  /// The index of a unit that is here lies below 2^31. The first unit's may lie a little before 0, so it has a sign.
  Address address_of(ir::Value pointer) {
    constexpr i64 max_stride = 1 << 16;
    const ir::Node& root = gang.root(pointer);
    const bool is_interleaved = gang.is_interleaved(pointer);
    const u64 factor = is_interleaved ? gang.units : 1;
    Address address{names_of(root.result())[0]};
    if (root.op == Op::local_array)
      address.stride = is_interleaved ? bytes_of(function.type(pointer).scalar) : array_bytes(function, root);
    for (const ir::Node* step = &function.definition(pointer); step != &root;
         step = &function.definition(step->operands[0])) {
      if (step->op == Op::reinterpret) continue;
      const ir::Value index = step->operands[1];
      const u64 scale = function.type(step->result()).bytes() * factor;
      const i64 stride = gang.uniformity().stride(index);
      if (gang.form(index) != Form::scalar || stride < 0 || stride > max_stride ||
          (stride != 0 && step->op != Op::offset)) {
        address.terms.push_back({index, scale});
        continue;
      }
      address.stride += static_cast<u64>(stride) * scale;
      detail::append(address.base, {" + ", position(index), " * ", scale});
    }
    return address;
  }

  /// For code that goes through the units one by one.
  std::string of_unit(const Address& address) {
    std::string sum = text({"(", address.base, " + u * ", address.stride, "ull"});
    for (const Address::Term& term : address.terms)
      detail::append(sum, {" + u64(", of_unit(term.index), ") * ", term.scale});
    return sum + ")";
  }
  using ArithmeticWriter::of_unit;

  void write_load(const ir::Node& node) {
    const ir::Value result = node.result();
    const ir::Type type = function.type(result);
    const Address address = address_of(node.operands[0]);
    Names names;
    if (gang.form(result) == Form::scalar) {
      for (u32 k = 0; k < type.width; ++k)
        names.push_back(text({"((", name_of(stored(type.scalar)), "*)(", address.base, "))[", k, "]"}));
      return define(result, names);
    }
    for_each_run(node, address, [&](const Address& run, u32 width) {
      Names own;
      for (u32 k = 0; k < width * gang.parts(); ++k)
        own.push_back(variable(Prelude::type_name(stored(type.scalar), true), false));
      move(run, {stored(type.scalar), own, width, true, gang.avoids_branches(node)});
      detail::append_range(names, own);
    });
    if (type.scalar != Scalar::boolean) return borrow(result, names);
    for (std::string& name : names) name = text({"TO(", name, " != 0, i32v)"});
    define(result, names);
  }

  void write_store(const ir::Node& node) {
    const ir::Value value = node.operands[1];
    const ir::Type type = function.type(value);
    const Address address = address_of(node.operands[0]);
    if (address.stride == 0 && address.terms.empty() && gang.uniformity().is_uniform(value)) {
      for (u32 k = 0; k < type.width; ++k)
        out.statement({"((", name_of(type.scalar), "*)(", address.base, "))[", k, "] = ", names_of(value)[k], ";"});
      return;
    }
    Names names = in_form(value, type.width == 1 || gang.is_interleaved(node.operands[0]) ? Form::split : Form::flat);
    for (std::string& name : names) name = type.scalar == Scalar::boolean ? text({"TO(", name, " & 1, u8v)"}) : name;
    const std::string* next = names.data();
    for_each_run(node, address, [&](const Address& run, u32 width) {
      const std::string* const first = std::exchange(next, next + width * gang.parts());
      move(run, {stored(type.scalar), Names(first, next), width, false, gang.avoids_branches(node)});
    });
  }

 private:
  /// The flat vectors of `width` consecutive scalars of each unit.
  struct Cargo {
    Scalar scalar;
    Names names;
    u32 width;
    bool is_load, avoids_branches;
  };

  /// For shorter runs of one index, a gather is quicker.
  static constexpr u32 min_run = 4;

  static Scalar stored(Scalar type) { return type == Scalar::boolean ? Scalar::u8 : type; }

  /// A constant that is added in 64 bits becomes part of the instruction.
  std::string position(ir::Value index) {
    const auto [rest, constant] = gang.displaced(index);
    return text({function.type(index).bytes() == 4 ? "(i64(i32(" : "(i64((", scalar(rest), ")) + ", constant, ")"});
  }

  void for_each_run(const ir::Node& access, Address address, detail::FunctionRef<void(const Address&, u32)> use) {
    const ir::Type type = function.type(access.operands[0]);
    if (!gang.is_interleaved(access.operands[0])) return use(address, type.width);
    for (u32 k = 0; k < type.width; ++k) {
      use(address, 1);
      detail::append(address.base, {" + ", bytes_of(type.scalar) * gang.units});
    }
  }

  void move(const Address& address, const Cargo& cargo) {
    const u32 bytes = bytes_of(cargo.scalar) * cargo.width;
    if (!address.terms.empty() || address.stride != bytes) return move_scattered(address, cargo);
    const std::string vector = Prelude::type_name(cargo.scalar, true);
    const auto each_vector = [&](bool is_masked) {
      for (u32 k = 0; k < cargo.names.size(); ++k) {
        const std::string place = text({address.base, " + ", k * gang.lanes * bytes_of(cargo.scalar)}),
                          &own = cargo.names[k];
        const std::string whole = text({"AT(", vector, ", ", place, ")"});
        if (!is_masked) {
          out.statement({cargo.is_load ? own : whole, " = ", cargo.is_load ? whole : own, ";"});
        } else {
          out.statement({cargo.is_load ? own + " = " : "", masked(cargo), "(", place, ", m >> ", k * gang.lanes,
                         cargo.is_load ? "" : ", " + own, ");"});
        }
      }
    };
    const bool has_masks = cargo.width == 1 && prelude.fits_register(cargo.scalar) &&
                           (prelude.has_avx512 || (prelude.has_avx2 && bytes == 4));
    if (is_full || (has_masks && (prelude.has_avx512 || cargo.avoids_branches))) return each_vector(!is_full);
    out.statement({"if (USUALLY(m == ", full_mask(), ")) {"});
    each_vector(false);
    out.statement({"} else {"});
    has_masks ? each_vector(true) : move_scattered(address, cargo);
    out.statement({"}"});
  }

  std::string masked(const Cargo& cargo) {
    const std::string vector = Prelude::type_name(cargo.scalar, true), name = (cargo.is_load           ? "load_"
                                                                               : cargo.avoids_branches ? "store_apart_"
                                                                                                       : "store_") +
                                                                              vector;
    const std::string where = prelude.has_avx512 ? "\"Yk\"(u16(m))" : "\"x\"(ALL(u32v, m) << (31 - STEPS(u32v)))";
    const std::string instruction = prelude.has_avx512 ? text({"vmovdqu", bits_of(cargo.scalar)}) : "vmaskmovps";
    const char* const own = prelude.has_avx512 ? "v" : "x";
    if (cargo.is_load) {
      return prelude.define(name, {"INLINE ", vector, " ", name, "(char* p, u32 m) { ", vector, " r; asm(\"",
                                   instruction, prelude.has_avx512 ? " %1, %0%{%2%}%{z%}" : " %1, %2, %0",
                                   "\" : \"=", own, "\"(r) : \"m\"(*(char(*)[sizeof r])p), ", where, "); return r; }"});
    }
    // On AMD's processors AVX2's masked store takes dozens of cycles, whatever the mask.
    const std::string unless_plain =
        prelude.has_avx512 ? ""
                           : text({"m &= ", (u32{1} << gang.lanes) - 1, "; if (m == ", (u32{1} << gang.lanes) - 1,
                                   ") AT(", vector, ", p) = x; else if (m != 0) "});
    return prelude.define(
        name, {cargo.avoids_branches ? "APART void " : "INLINE void ", name, "(char* p, u32 m, ", vector, " x) { ",
               unless_plain, "asm(\"", instruction, prelude.has_avx512 ? " %1, %0%{%2%}" : " %1, %2, %0",
               "\" : \"+m\"(*(char(*)[sizeof x])p) : \"", own, "\"(x), ", where, "); }"});
  }

  /// The units go one by one, in a function of their own, unless they turn out to be consecutive or there is a gather.
  void move_scattered(const Address& address, const Cargo& cargo) {
    const u32 bytes = bytes_of(cargo.scalar) * cargo.width;
    const std::string vector = Prelude::type_name(cargo.scalar, true);
    const bool has_one_term =
        address.terms.size() == 1 && address.stride == 0 && function.type(address.terms[0].index).bytes() == 4;
    const Names indices = has_one_term ? in_form(address.terms[0].index, Form::split) : Names();
    const u64 scale = has_one_term ? address.terms[0].scale : address.stride;
    if (cargo.is_load && cargo.width == 1 && has_one_term && gang.run_length(address.terms[0].index) >= min_run)
      return load_runs(address, cargo, indices);
    if (cargo.is_load && bytes == 4 && cargo.width == 1 && prelude.has_avx2 && address.stride != bytes &&
        (has_one_term ? scale == 4 : address.terms.empty() && scale % 4 == 0)) {
      for (u32 k = 0; k < gang.parts(); ++k) {
        const std::string index =
            has_one_term ? indices[k] : text({"(STEPS(u32v) + ", k * gang.lanes, ") * ", scale / 4});
        out.statement({cargo.names[k], " = AS(", gather(), "(", address.base, ", AS(", index, ", u32v), ", mask(),
                       " >> ", k * gang.lanes, "), ", vector, ");"});
      }
      return;
    }
    out.statement({"{"});
    const std::string array = array_of(vector, cargo.is_load ? Names(cargo.names.size(), "{}") : cargo.names);
    if (has_one_term || address.terms.empty()) {
      const std::string index =
          has_one_term ? "(u32*)" + array_of(type_of_index(address.terms[0].index), indices) : "nullptr";
      out.statement({mover(bytes, cargo.is_load), "((char*)", array, ", ", address.base, ", ", index, ", ", scale, ", ",
                     mask(), ");"});
    } else {
      const std::string far = of_unit(address), own = text({"(char*)", array, " + u * ", bytes});
      out.statement({"EACH(u, ", mask(), ") __builtin_memcpy(", cargo.is_load ? own : far, ", ",
                     cargo.is_load ? far : own, ", ", bytes, ");"});
    }
    for (u32 k = 0; cargo.is_load && k < cargo.names.size(); ++k)
      out.statement({cargo.names[k], " = ", array, "[", k, "];"});
    out.statement({"}"});
  }

  /// Where runs of units share an index, as for the scales of quantized blocks, each run takes one scalar load.
  void load_runs(const Address& address, const Cargo& cargo, const Names& indices) {
    const u32 run = std::min(gang.run_length(address.terms[0].index), gang.lanes);
    const char* const type = name_of(cargo.scalar);
    for (u32 k = 0; k < gang.parts(); ++k) {
      std::string list;
      for (u32 first = 0; first < gang.lanes; first += run) {
        const std::string one = variable(
            type, false,
            text({"USUALLY(", mask(), " & ", ((u32{1} << run) - 1) << (k * gang.lanes + first), "u) ? *(", type, "*)(",
                  address.base, " + u64(u32(", indices[k], "[", first, "])) * ", address.terms[0].scale, ") : 0"}));
        for (u32 i = 0; i < run; ++i) detail::append_item(list, {one});
      }
      out.statement({cargo.names[k], " = ", Prelude::type_name(cargo.scalar, true), "{", list, "};"});
    }
  }

  std::string type_of_index(ir::Value index) const { return Prelude::type_name(function.type(index).scalar, true); }

  std::string mover(u32 bytes, bool is_load) {
    const std::string name = text({is_load ? "collect" : "scatter", bytes});
    const auto copy = [&](const std::string& own, const char* far, u32 count) {
      return text({"__builtin_memcpy(", is_load ? own : far, ", ", is_load ? far : own, ", ", count, ");"});
    };
    return prelude.define(
        name, {"APART void ", name,
               "(char* own, char* base, const u32* index, u64 scale, u32 m) {\n  if (index && scale == ", bytes,
               " && m == ", full_mask(), ") {\n    i32v differs = {};\n    for (u32 u = 0; u < ", gang.units,
               "; u += ", gang.lanes, ") differs |= *(u32v*)(index + u) != STEPS(u32v) + (index[0] + u);\n    if (",
               prelude.bits(), "(differs) == 0) return (void)",
               copy("own", "base + index[0] * scale", bytes * gang.units), "\n  }\n  EACH(u, m) ",
               copy(text({"own + u * ", bytes}), "base + (index ? index[u] : u) * scale", bytes), "\n}"});
  }

  std::string gather() {
    return prelude.define(
        "gather",
        {"INLINE u32v gather(char* p, u32v index, u32 m) { u32v r = {}; ",
         prelude.has_avx512
             ? R"x(u16 k = m; asm("vpgatherdd (%2,%3,4), %0%{%1%}" : "+&v"(r), "+Yk"(k) : "r"(p), "v"(index))x"
             : R"x(u32v k = ALL(u32v, m) << (31 - STEPS(u32v)); asm("vpgatherdd %1, (%2,%3,4), %0" : "+&x"(r), "+&x"(k) : "r"(p), "x"(index))x",
         " : \"memory\"); return r; }"});
  }
};

}  // namespace cube::codegen::cpu
