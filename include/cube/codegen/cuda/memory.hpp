// Writes arrays, the pointers into them, and loads and stores.
#pragma once

#include <cstring>
#include <cube/codegen/cuda/context.hpp>
#include <cube/codegen/cuda/ptx_access.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/reflection.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// A kernel that needs more shared memory than this must get it dynamically, at its launch.
inline constexpr u64 max_static_shared_bytes = u64{48} * 1024;

/// The expression for a buffer, an array or an `in_cube` is its address, and for any other pointer the lvalue that it
/// points to. Casts between element types are sound because NVRTC does no type-based alias analysis.
class MemoryWriter {
 public:
  explicit MemoryWriter(Context& ctx) : ctx_(ctx) {}

  /// An address in the shared memory that `EarlyExits` and then `ClusterExit` need, which follows the kernel's arrays.
  std::string reserved_address(u64 offset = 0) const {
    return text({"shared_memory + ", shared_bytes_ - reserved_bytes_ + offset});
  }

  u32 dynamic_shared_bytes() const {
    return shared_bytes_ > max_static_shared_bytes ? static_cast<u32>(shared_bytes_) : 0;
  }

  /// Shared arrays are parts of one pool if they overlap, need the alignment of a tile, or are too large to be static.
  std::string pool_declaration() const {
    const std::string pool = text({"__shared__ __align__(", alignment_, ") u8 shared_memory["});
    if (dynamic_shared_bytes() != 0) return text({"  extern ", pool, "];\n"});
    return is_pooled_ ? text({"  ", pool, shared_bytes_, "];\n"}) : "";
  }

  void write_array(const ir::Node& node) {
    const bool is_shared = node.op == Op::shared_array, is_table = node.op == Op::constant_array;
    const std::string type = ctx_.values.type_name(node.result());
    const std::string name = ctx_.out.fresh_name(is_shared ? "shared" : is_table ? "table" : "local");
    ctx_.values.alias(node.result(), name);
    const u64 count =
        is_table ? node.get<ir::ConstantArrayAttributes>().length : node.get<ir::ArrayAttributes>().length;
    if (is_table) {
      ctx_.out.line({"const ", type, "* const ", name, " = (const ", type, "*)",
                     define_table(node.get<ir::ConstantArrayAttributes>().text), ";"});
    } else if (is_shared && (is_pooled_ || count == 0)) {
      ctx_.out.line({type, "* const ", name, " = ",
                     count == 0 ? "nullptr"
                                : text({"(", type, "*)(shared_memory + ", node.get<ir::ArrayAttributes>().offset, ")"}),
                     ";"});
    } else {
      // The array is declared with its padding, since NVRTC may read the last elements with one wider load.
      const u64 padded = count == 0 ? 1 : array_bytes(ctx_.function, node) / ctx_.type(node.result()).bytes();
      ctx_.out.line({is_shared ? "__shared__ " : "", "__align__(16) ", type, " ", name, "[", padded, "];"});
    }
  }

  void write_pointer(const ir::Node& node) {
    const ir::Value from = node.operands[0], to = node.result();
    if (node.op == Op::reinterpret) {
      ctx_.values.alias(to, text({"((", ctx_.values.type_name(to), "*)", address(from), ")[0]"}));
    } else if (node.op == Op::offset) {
      ctx_.values.alias(to, text({address(from), "[", subscript(node), "]"}));
    } else if (ctx_.type(from).width == 1) {
      ctx_.values.alias(to, ctx_.values.get(from));
    } else if (is_packed(ctx_.type(from))) {
      ctx_.values.alias(to, text({"((", ctx_.values.type_name(to), "*)&", ctx_.values.get(from), ")[",
                                  ctx_.values.repeatable(node.operands[1]), "]"}));
    } else {
      ctx_.values.alias(to, text({ctx_.values.get(from), ".at[", ctx_.values.repeatable(node.operands[1]), "]"}));
    }
  }

  /// The result is a generic address, through which ordinary C++ reaches the other cube.
  void write_in_cube(const ir::Node& node) {
    ctx_.prelude.require(
        "template <class T> __device__ inline T* in_cube(T* own, u32 cube) {\n"
        "  T* other; asm(\"mapa.u64 %0, %1, %2;\" : \"=l\"(other) : \"l\"(own), \"r\"(cube)); return other;\n}\n");
    const std::string name = ctx_.out.fresh_name("remote");
    ctx_.out.statement({ctx_.values.type_name(node.result()), "* const ", name, " = in_cube(",
                        address(node.operands[0]), ", ", ctx_.values.get(node.operands[1]), ");"});
    ctx_.values.alias(node.result(), name);
  }

  void write_store(const ir::Node& node) {
    const std::string lvalue = ctx_.values.get(node.operands[0]), value = ctx_.values.get(node.operands[1]);
    if (has_cache_hint(node)) return ctx_.out.statement({ptx_function(node), "(&", lvalue, ", ", value, ");"});
    ctx_.out.statement({lvalue, " = ", value, ";"});
  }

  void write_load(const ir::Node& node) {
    const std::string lvalue = ctx_.values.get(node.operands[0]);
    const std::string read = has_cache_hint(node) ? text({ptx_function(node), "(&", lvalue, ")"}) : lvalue;
    // A load may be inlined into its use only if nothing can come between the two.
    const ir::Node& last = ctx_.function.terminator(node.parent);
    const bool is_only_yielded =
        ctx_.function.region(node.parent).nodes.size() == 2 && last.op == Op::yield && last.operands.size() == 1;
    is_only_yielded ? ctx_.values.alias(node.result(), read) : ctx_.values.declare(node.result(), read);
  }

  /// The load in a branch that is only the bounds check of a whole element of a read-only buffer, or else null.
  const ir::Node* predicable_load(const ir::Node& branch) const {
    const Span<ir::NodeId> then = ctx_.function.region(branch.regions[0]).nodes;
    const Span<ir::NodeId> otherwise = ctx_.function.region(branch.regions[1]).nodes;
    if (branch.results.size() != 1 || then.size() != 2 || otherwise.size() != 1) return nullptr;
    const ir::Node& load = ctx_.function.node(then[0]);
    const ir::Node &then_yield = ctx_.function.node(then[1]), &else_yield = ctx_.function.node(otherwise[0]);
    if (load.op != Op::load || then_yield.op != Op::yield || else_yield.op != Op::yield ||
        then_yield.operands[0] != load.result() || !ctx_.function.is_constant(else_yield.operands[0], 0)) {
      return nullptr;
    }
    // The compiler can merge the loads of a struct's members, and fold those from a table, only if they stay in C++.
    const ir::Value pointer = load.operands[0];
    const bool is_buffer_element = ctx_.function.definition(pointer).op == Op::offset && root(pointer).op == Op::buffer;
    return is_buffer_element && is_read_only(ctx_.function, root(pointer)) ? &load : nullptr;
  }

  /// ptxas would predicate most such branches itself. But before any that it keeps, it waits for all earlier loads.
  void write_predicated_load(const ir::Node& branch, const ir::Node& load) {
    ctx_.values.declare(branch.result(), text({ptx_function(load, true), "(&", ctx_.values.get(load.operands[0]), ", ",
                                               ctx_.values.get(branch.operands[0]), ")"}));
  }

 private:
  const ir::Node& root(ir::Value pointer) const { return ctx_.function.node(roots_[pointer.id]); }

  bool has_cache_hint(const ir::Node& access) const {
    return access.get<ir::AccessAttributes>().cache != Cache::normal &&
           ctx_.type(access.operands[0]).space == ir::Space::global;
  }

  /// To NVRTC an address has 64 bits, so a constant becomes an instruction's displacement only if it is added in 64
  /// bits. That gives the same as a 32-bit sum, since the index of an access that is carried out is below 2^31: with a
  /// constant from -1 up, the other term fits an i32, and with a lower one a u32.
  std::string subscript(const ir::Node& offset) {
    const ir::Value index = offset.operands[1];
    if (!is_widening_offset(ctx_.function, offset)) return ctx_.values.repeatable(index);
    const ir::Node* const sum = sum_with_constant(ctx_.function, offset);
    if (sum == nullptr) return text({"i32(", ctx_.values.repeatable(index), ")"});
    const i64 constant = static_cast<i32>(ctx_.function.constant_bits(sum->operands[1]));
    const std::string rest = ctx_.values.repeatable(sum->operands[0]);
    return constant < -1 ? text({"i64(", rest, ") - ", -constant, "ll"})
                         : text({"i32(", rest, constant < 0 ? ") - " : ") + ", constant < 0 ? 1 : constant, "ll"});
  }

  std::string address(ir::Value pointer) {
    const ir::Node& source = ctx_.function.definition(pointer);
    std::string name = ctx_.values.get(pointer);
    if (source.op == Op::reinterpret) return name.substr(0, name.rfind('['));
    return source.operands.empty() || source.op == Op::in_cube ? name : text({"(&", name, ")"});
  }

  /// Defines a constant array. It is in global memory, since constant memory serializes a plane's reads of different
  /// addresses. It is written as integers, since a NaN has no literal.
  std::string define_table(u32 index) {
    std::string bytes = ctx_.function.texts[index], name = text({"table_data", ctx_.module.tables.of(bytes)}), words;
    bytes.resize(bytes.size() / sizeof(u32) * sizeof(u32) + sizeof(u32));
    for (std::size_t i = 0; i < bytes.size(); i += sizeof(u32)) {
      u32 word = 0;
      std::memcpy(&word, &bytes[i], sizeof word);
      append(words, {i % 32 == 0 ? "\n  0x" : " 0x", detail::hex_text(word, 8), ","});
    }
    ctx_.prelude.require(text({"__device__ __align__(16) const u32 ", name, "[] = {", words, "\n};\n"}));
    return name;
  }

  /// Defines the function for an access that C++ cannot express.
  std::string ptx_function(const ir::Node& access, bool is_predicated = false) {
    const bool is_load = access.op == Op::load;
    return PtxAccess{ctx_.type(access.operands[0]), access.get<ir::AccessAttributes>().cache, is_load,
                     is_load && is_read_only(ctx_.function, root(access.operands[0])), is_predicated}
        .define(ctx_.prelude);
  }

  Context& ctx_;
  const std::vector<ir::NodeId> roots_ = find_roots(ctx_.function);
  const u64 reserved_bytes_ = ctx_.exits.shared_bytes() + ctx_.cluster_exit.shared_bytes();
  const u64 shared_bytes_ = shared_bytes(ctx_.function) + reserved_bytes_, alignment_ = shared_alignment(ctx_.function);
  const bool is_pooled_ = reserved_bytes_ != 0 || dynamic_shared_bytes() != 0 ||
                          alignment_ > detail::max_access_bytes ||
                          shared_bytes_ < total_array_bytes(ctx_.function, Op::shared_array);
};

}  // namespace cube::codegen::cuda
