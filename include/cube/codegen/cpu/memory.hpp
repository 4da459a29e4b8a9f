// Writes arrays, loads and stores.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/addresses.hpp>
#include <cube/codegen/cpu/analysis/run_lengths.hpp>
#include <cube/codegen/cpu/masked_moves.hpp>
#include <cube/codegen/cpu/member_loads.hpp>
#include <cube/codegen/cpu/strided.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

class MemoryWriter {
 public:
  explicit MemoryWriter(Context& ctx) : ctx_(ctx), run_lengths_(find_run_lengths(ctx.function, ctx.gang)) {}

  void write_array(const ir::Node& node) {
    std::string name = ctx_.out.fresh_name("local");
    if (node.op == Op::shared_array) {
      name = text({"shared + ", node.get<ir::ArrayAttributes>().offset});
    } else if (node.op == Op::local_array) {
      const u64 bytes = array_bytes(ctx_.function, node) * ctx_.gang.units;
      append(ctx_.values.frame, {"  alignas(64) char ", name, "[", bytes + 1, "];\n"});
      name.insert(0, "f.");
    } else {
      const u32 index = node.get<ir::ConstantArrayAttributes>().text;
      name = text({"table", ctx_.module.tables.of(ctx_.function.texts[index])});
      std::string bytes;
      for (const char byte : ctx_.function.texts[index]) append(bytes, {static_cast<u8>(byte), ","});
      name = "(char*)" + ctx_.prelude.define(name, {"alignas(16) static const u8 ", name, "[] = {", bytes, "0};"});
    }
    ctx_.values.alias(node.result(), {name});
  }

  void write_load(const ir::Node& node) {
    if (std::erase(already_written_, node.id) != 0) return;
    const ir::Value result = node.result();
    const ir::Type type = ctx_.type(result);
    const Scalar stored = stored_type(type.scalar);
    const Address address = address_of(ctx_, node.operands[0]);
    Exprs loaded;
    if (ctx_.layouts[result] == Layout::scalar) {
      for (u32 k = 0; k < type.width; ++k)
        loaded.push_back(text({"((", name_of(stored), "*)(", address.base, "))[", k, "]"}));
      return ctx_.values.define(result, loaded);
    }
    if (write_members(node, address)) return;
    for_each_access(node, address, [&](Access access) {
      for (u32 k = 0; k < access.width * ctx_.gang.vectors(); ++k)
        access.vectors.push_back(ctx_.values.temporary(vector_type(stored)));
      write(access);
      detail::append_range(loaded, access.vectors);
    });
    if (type.scalar != Scalar::boolean) return ctx_.values.alias_temporaries(result, loaded);
    for (std::string& vector : loaded) vector = text({"TO(", vector, " != 0, i32v)"});
    ctx_.values.define(result, loaded);
  }

  void write_store(const ir::Node& node) {
    if (std::erase(already_written_, node.id) != 0) return;
    const ir::Value pointer = node.operands[0], value = node.operands[1];
    const ir::Type type = ctx_.type(value);
    const Address address = address_of(ctx_, pointer);
    if (address.stride == 0 && address.terms.empty() && ctx_.uniformity.is_uniform(value)) {
      for (u32 k = 0; k < type.width; ++k)
        ctx_.out.statement(
            {"((", name_of(type.scalar), "*)(", address.base, "))[", k, "] = ", ctx_.values.get(value)[k], ";"});
      return;
    }
    if (write_whole_structs(node, address)) return;
    const bool is_soa = type.width == 1 || ctx_.layouts.is_interleaved(pointer);
    const Exprs vectors = ctx_.values.get(value, is_soa ? Layout::soa : Layout::aos);
    auto next = vectors.begin();
    for_each_access(node, address, [&](Access access) {
      for (u32 k = 0; k < access.width * ctx_.gang.vectors(); ++k, ++next)
        access.vectors.push_back(type.scalar == Scalar::boolean ? text({"TO(", *next, " & 1, u8v)"}) : *next);
      write(access);
    });
  }

 private:
  /// A load or a store of `width` consecutive scalars for each unit.
  struct Access {
    Address address;
    Scalar scalar;
    u32 width;
    bool is_load, avoids_branches;
    Exprs vectors = {};  ///< the destination or the source, in the `aos` layout

    u32 unit_bytes() const { return bytes_of(scalar) * width; }
  };

  /// Where fewer units than this share an index, a gather is faster than a scalar load for each run.
  static constexpr u32 min_run_length = 4;

  static Scalar stored_type(Scalar type) { return type == Scalar::boolean ? Scalar::u8 : type; }

  /// A node is one access, except in an interleaved array, where each component is one.
  void for_each_access(const ir::Node& node, const Address& address, FunctionRef<void(Access)> visit) const {
    const ir::Type type = ctx_.type(node.operands[0]);
    Access access{address, stored_type(type.scalar), type.width, node.op == Op::load, ctx_.flow.avoids_branches(node)};
    if (!ctx_.layouts.is_interleaved(node.operands[0])) return visit(access);
    access.width = 1;
    for (u32 k = 0; k < type.width; ++k) {
      visit(access);
      append(access.address.base, {" + ", bytes_of(type.scalar) * ctx_.gang.units});
    }
  }

  /// The scalars from one unit to the next, if shuffles can rearrange such an access, and otherwise 0.
  u32 small_stride(const Access& access) const {
    const u64 bytes = access.unit_bytes(), stride = access.address.stride / bytes;
    const bool is_suitable = access.address.terms.empty() && access.width == 1 && access.address.stride % bytes == 0 &&
                             bytes >= 4 && ctx_.prelude.fits_register(access.scalar) && !access.avoids_branches;
    return is_suitable && stride > 1 && stride <= max_shuffled_stride ? static_cast<u32>(stride) : 0;
  }

  /// If this store and those after it fill the gaps between the units, it writes them all together.
  bool write_whole_structs(const ir::Node& first, const Address& address) {
    if (ctx_.layouts.is_interleaved(first.operands[0])) return false;
    const ir::Type type = ctx_.type(first.operands[1]);
    const u32 stride = small_stride({address, type.scalar, type.width, false, ctx_.flow.avoids_branches(first)});
    const std::vector<const ir::Node*> stores = consecutive_stores(ctx_.function, first, stride);
    if (stores.empty()) return false;
    std::vector<Exprs> members;
    members.reserve(stores.size());
    for (const ir::Node* const store : stores) members.push_back(ctx_.values.get(store->operands[1], Layout::soa));
    const auto one_by_one = [&] {
      for (std::size_t k = 0; k < stores.size(); ++k) {
        const Address member{text({address.base, " + ", k * type.bytes()}), address.stride};
        write_scattered({member, ctx_.type(stores[k]->operands[1]).scalar, 1, false, false, members[k]});
      }
    };
    ctx_.by_mask(
        [&] { write_interleaved_store(ctx_, detail::integer_type(false, type.bytes()), address.base, members); },
        one_by_one);
    for (std::size_t k = 1; k < stores.size(); ++k) already_written_.push_back(stores[k]->id);
    return true;
  }

  /// If loads of the words after this one's follow, at an index that differs among the units, it writes them together.
  bool write_members(const ir::Node& first, const Address& address) {
    if (address.terms.size() != 1 || address.stride != 0 || ctx_.type(address.terms[0].index).bytes() != 4 ||
        run_lengths_[address.terms[0].index.id] >= min_run_length || ctx_.flow.avoids_branches(first) ||
        ctx_.layouts.is_interleaved(first.operands[0]))
      return false;
    const std::vector<const ir::Node*> loads = member_loads(ctx_.function, first);
    const auto is_written = [&](const ir::Node* load) { return std::ranges::count(already_written_, load->id) != 0; };
    if (loads.empty() || std::ranges::any_of(loads, is_written)) return false;
    write_member_loads(ctx_, address, loads);
    for (std::size_t k = 1; k < loads.size(); ++k) already_written_.push_back(loads[k]->id);
    return true;
  }

  void write(const Access& access) {
    if (const u32 stride = small_stride(access); stride != 0) {
      const auto write_full = access.is_load ? write_strided_load : write_strided_store;
      return ctx_.by_mask([&] { write_full(ctx_, access.scalar, access.address.base, stride, access.vectors); },
                          [&] { write_scattered(access); });
    }
    if (is_descending(access)) return ctx_.by_mask([&] { write_descending(access); }, [&] { write_scattered(access); });
    if (!access.address.terms.empty() || access.address.stride != access.unit_bytes()) return write_scattered(access);
    const Prelude& prelude = ctx_.prelude;
    const bool can_mask = access.width == 1 && prelude.fits_register(access.scalar) &&
                          (prelude.has_avx512 || (prelude.has_avx2 && access.unit_bytes() >= 4));
    if (ctx_.all_active || (can_mask && (prelude.has_avx512 || access.avoids_branches)))
      return write_contiguous(access, !ctx_.all_active);
    ctx_.by_mask([&] { write_contiguous(access, false); },
                 [&] { can_mask ? write_contiguous(access, true) : write_scattered(access); });
  }

  /// Whether each unit's scalars lie just before those of the unit before it, as for `x[n - i]`.
  bool is_descending(const Access& access) const {
    if (access.address.terms.size() != 1 || access.address.stride != 0 || access.avoids_branches) return false;
    const auto [index, scale] = access.address.terms[0];
    return ctx_.layouts[index] == Layout::scalar && ctx_.uniformity.stride(index) == -1 &&
           scale == access.unit_bytes() && ctx_.gang.lanes % access.width == 0;
  }

  /// For a full gang: contiguous vectors from the last unit's address on, with the order of their units reversed.
  void write_descending(const Access& access) {
    const Gang& gang = ctx_.gang;
    const auto [index, scale] = access.address.terms[0];
    const auto reversed = [&](const std::string& vector) {
      const auto source = [&](u32 i) { return gang.lanes - (i / access.width + 1) * access.width + i % access.width; };
      return ctx_.values.shuffle(access.scalar, vector, vector, source);
    };
    Access ascending = access;
    ascending.address = {
        text({access.address.base, " + u64(", ctx_.values.scalar(index), " - ", gang.units - 1, ") * ", scale})};
    std::ranges::reverse(ascending.vectors);
    if (!access.is_load) std::ranges::transform(ascending.vectors, ascending.vectors.begin(), reversed);
    write_contiguous(ascending, false);
    if (!access.is_load) return;
    for (const std::string& vector : access.vectors) ctx_.out.statement({vector, " = ", reversed(vector), ";"});
  }

  void write_contiguous(const Access& access, bool is_masked) {
    // g++ would compute each address that the paths with and without a mask share before their branch, and spill it.
    std::string base = access.address.base;
    if (is_masked && !ctx_.is_never_full) {
      ctx_.prelude.define("opaque", {R"(INLINE char* opaque(char* p) { asm("" : "+r"(p)); return p; })"});
      base = text({"opaque(", base, ")"});
    }
    const MaskedStore kind = access.avoids_branches ? MaskedStore::out_of_line
                             : ctx_.is_never_full   ? MaskedStore::at_edge
                                                    : MaskedStore::plain;
    for (u32 k = 0; k < access.vectors.size(); ++k) {
      const u32 first = k * ctx_.gang.lanes;
      const std::string& vector = access.vectors[k];
      const std::string pointer = text({base, " + ", first * bytes_of(access.scalar)});
      if (!is_masked) {
        const std::string memory = text({"AT(", vector_type(access.scalar), ", ", pointer, ")"});
        ctx_.out.statement({access.is_load ? vector : memory, " = ", access.is_load ? memory : vector, ";"});
      } else if (access.is_load) {
        ctx_.out.statement(
            {vector, " = ", masked_load(ctx_.prelude, access.scalar), "(", pointer, ", m >> ", first, ");"});
      } else {
        ctx_.out.statement(
            {masked_store(ctx_.prelude, access.scalar, kind), "(", pointer, ", m >> ", first, ", ", vector, ");"});
      }
    }
  }

  /// Uses a scalar load for each run of equal indices, or a gather, or else a copy for each unit.
  void write_scattered(const Access& access) {
    const Address& address = access.address;
    const bool is_indexed =
        address.terms.size() == 1 && address.stride == 0 && ctx_.type(address.terms[0].index).bytes() == 4;
    const Exprs indices = is_indexed ? ctx_.values.get(address.terms[0].index, Layout::soa) : Exprs();
    const u64 scale = is_indexed ? address.terms[0].scale : address.stride;
    if (is_indexed && ctx_.all_active && access.width % ctx_.gang.lanes == 0)
      return write_unit_vectors(access, indices);
    const bool loads_scalars = access.is_load && access.width == 1;
    if (loads_scalars && is_indexed && run_lengths_[address.terms[0].index.id] >= min_run_length)
      return write_run_loads(access, indices);
    const bool can_gather = loads_scalars && access.unit_bytes() == 4 && ctx_.prelude.has_avx2 && address.stride != 4 &&
                            (is_indexed ? scale == 4 : address.terms.empty() && scale % 4 == 0);
    can_gather ? write_gathers(access, indices) : write_unit_copies(access, indices, scale);
  }

  /// Where each unit of a full gang has whole vectors, they move directly, and not through an array.
  void write_unit_vectors(const Access& access, const Exprs& indices) {
    const u32 lanes = ctx_.gang.lanes, count = access.width / lanes;
    for (u32 unit = 0; unit < ctx_.gang.units; ++unit) {
      const auto first = access.vectors.begin() + unit * count;
      Access own = access;
      own.address = {text({access.address.base, " + u64(u32(", indices[unit / lanes], "[", unit % lanes, "])) * ",
                           access.address.terms[0].scale})};
      own.vectors.assign(first, first + count);
      write_contiguous(own, false);
    }
  }

  /// Runs of units share an index into the scales of quantized blocks, say. A run with no active unit is not read.
  void write_run_loads(const Access& access, const Exprs& indices) {
    const auto [index, scale] = access.address.terms[0];
    const u32 lanes = ctx_.gang.lanes, run = std::min(run_lengths_[index.id], lanes);
    const char* const type = name_of(access.scalar);
    for (u32 k = 0; k < ctx_.gang.vectors(); ++k) {
      Exprs elements;
      for (u32 first = 0; first < lanes; first += run) {
        const u64 run_mask = ir::first_units(run) << (k * lanes + first);
        const std::string load =
            text({"*(", type, "*)(", access.address.base, " + u64(u32(", indices[k], "[", first, "])) * ", scale, ")"});
        const std::string guarded = text({"LIKELY(", ctx_.mask(), " & ", run_mask, "u) ? ", load, " : 0"});
        elements.insert(elements.end(), run, ctx_.values.temporary(type, guarded));
      }
      ctx_.out.statement({access.vectors[k], " = ", vector_type(access.scalar), "{", comma_list(elements), "};"});
    }
  }

  /// Without `indices`, the units are a constant stride apart.
  void write_gathers(const Access& access, const Exprs& indices) {
    ctx_.prelude.define(
        "gather",
        {"INLINE u32v gather(char* p, u32v index, u32 m) { u32v r = {}; ",
         ctx_.prelude.has_avx512
             ? R"x(u16 k = m; asm("vpgatherdd (%2,%3,4), %0%{%1%}" : "+&v"(r), "+Yk"(k) : "r"(p), "v"(index))x"
             : R"x(u32v k = SPLAT(u32v, m) << (31 - IOTA(u32v)); asm("vpgatherdd %1, (%2,%3,4), %0" : "+&x"(r), "+&x"(k) : "r"(p), "x"(index))x",
         " : \"memory\"); return r; }"});
    for (u32 k = 0; k < ctx_.gang.vectors(); ++k) {
      const u32 first = k * ctx_.gang.lanes;
      const std::string index =
          indices.empty() ? text({"(IOTA(u32v) + ", first, ") * ", access.address.stride / 4}) : indices[k];
      ctx_.out.statement({access.vectors[k], " = AS(gather(", access.address.base, ", AS(", index, ", u32v), ",
                          ctx_.mask(), " >> ", first, "), ", vector_type(access.scalar), ");"});
    }
  }

  /// Copies unit by unit between memory and an array of the vectors.
  void write_unit_copies(const Access& access, const Exprs& indices, u64 scale) {
    const Address& address = access.address;
    ctx_.out.statement({"{"});
    const std::string array = ctx_.values.declare_array(
        vector_type(access.scalar), access.is_load ? Exprs(access.vectors.size(), "{}") : access.vectors);
    if (!indices.empty() || address.terms.empty()) {
      std::string index_array = "nullptr";
      if (!indices.empty())
        index_array =
            "(u32*)" + ctx_.values.declare_array(vector_type(ctx_.type(address.terms[0].index).scalar), indices);
      ctx_.out.statement({copy_function(access), "((char*)", array, ", ", address.base, ", ", index_array, ", ", scale,
                          ", ", ctx_.mask(), ");"});
    } else {
      const std::string in_array = text({"(char*)", array, " + u * ", access.unit_bytes()});
      ctx_.out.statement(
          {"FOR_EACH(u, ", ctx_.mask(), ") ", copy(access, in_array, address_of_unit(ctx_, address), 1)});
    }
    for (u32 k = 0; access.is_load && k < access.vectors.size(); ++k)
      ctx_.out.statement({access.vectors[k], " = ", array, "[", k, "];"});
    ctx_.out.statement({"}"});
  }

  static std::string copy(const Access& access, const std::string& in_array, const std::string& in_memory, u32 units) {
    return text({"__builtin_memcpy(", access.is_load ? in_array : in_memory, ", ",
                 access.is_load ? in_memory : in_array, ", ", access.unit_bytes() * units, ");"});
  }

  /// Defines an out-of-line loop over the units. It makes a single copy if their indices turn out to be consecutive.
  std::string copy_function(const Access& access) {
    const Gang& gang = ctx_.gang;
    const u32 bytes = access.unit_bytes();
    const std::string name = text({access.is_load ? "collect" : "scatter", bytes});
    std::string code =
        text({"NOINLINE void ", name, "(char* own, char* base, const u32* index, u64 scale, u32 m) {\n"});
    append(code, {"  if (index && scale == ", bytes, " && m == ", gang.full_mask(), ") {\n    i32v differs = {};\n"});
    append(code, {"    for (u32 u = 0; u < ", gang.units, "; u += ", gang.lanes,
                  ") differs |= *(u32v*)(index + u) != IOTA(u32v) + (index[0] + u);\n"});
    append(code, {"    if (", ctx_.prelude.movemask(), "(differs) == 0) return (void)",
                  copy(access, "own", "base + index[0] * scale", gang.units), "\n  }\n"});
    append(code, {"  FOR_EACH(u, m) ",
                  copy(access, text({"own + u * ", bytes}), "base + (index ? index[u] : u) * scale", 1)});
    return ctx_.prelude.define(name, {code, "\n}"});
  }

  Context& ctx_;
  std::vector<u32> run_lengths_;             // by value
  std::vector<ir::NodeId> already_written_;  // the accesses still to come that an earlier one has written
};

}  // namespace cube::codegen::cpu
