// Writes arrays, the pointers into them, and loads and stores.
#pragma once

#include <cstring>
#include <cube/codegen/cuda/names.hpp>
#include <cube/codegen/cuda/ptx_access.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cuda {

/// More than this has to be asked for at the launch.
inline constexpr u64 max_static_shared_bytes = u64{48} * 1024;

/// A buffer or an array is named by its address, and any other pointer by the lvalue that it points to. Casts between
/// element types are sound because NVRTC draws no conclusions about aliasing from types.
class MemoryWriter {
 public:
  /// The generated code gets `own_bytes` of shared memory for itself, after the kernel's arrays.
  MemoryWriter(const ir::Function& function, Names& names, SourceWriter& out, Prelude& prelude, u64 own_bytes)
      : function_(function), names_(names), out_(out), prelude_(prelude), own_bytes_(own_bytes) {}

  std::string own_address() const { return text({"shared_memory + ", shared_bytes_ - own_bytes_}); }

  u32 dynamic_shared_bytes() const {
    return shared_bytes_ > max_static_shared_bytes ? static_cast<u32>(shared_bytes_) : 0;
  }

  /// Shared arrays are cut from one pool if they overlap, hold a tile, or are too large to be declared.
  std::string pool_declaration() const {
    const std::string pool = text({"__shared__ __align__(", alignment_, ") u8 shared_memory["});
    if (dynamic_shared_bytes() != 0) return text({"  extern ", pool, "];\n"});
    return is_pooled_ ? text({"  ", pool, shared_bytes_, "];\n"}) : "";
  }

  void write_array(const ir::Node& node) {
    const bool is_shared = node.op == ir::Op::shared_array, is_table = node.op == ir::Op::constant_array;
    const std::string type = names_.type_name(node.result());
    const std::string name = names_.fresh(is_shared ? "shared" : is_table ? "table" : "local");
    names_.alias(node.result(), name);
    const u64 count =
        is_table ? node.get<ir::ConstantArrayAttributes>().length : node.get<ir::ArrayAttributes>().length;
    if (is_table) {
      out_.line({"const ", type, "* const ", name, " = (const ", type, "*)",
                 table(node.get<ir::ConstantArrayAttributes>().text), ";"});
    } else if (is_shared && (is_pooled_ || count == 0)) {
      out_.line({type, "* const ", name, " = ",
                 count == 0 ? "nullptr"
                            : text({"(", type, "*)(shared_memory + ", node.get<ir::ArrayAttributes>().offset, ")"}),
                 ";"});
    } else {
      // With its padding, since NVRTC may read the last elements with one wider load.
      const u64 padded = count == 0 ? 1 : array_bytes(function_, node) / function_.type(node.result()).bytes();
      out_.line({is_shared ? "__shared__ " : "", "__align__(16) ", type, " ", name, "[", padded, "];"});
    }
  }

  void write_pointer(const ir::Node& node) {
    const ir::Value from = node.operands[0], to = node.result();
    if (node.op == ir::Op::reinterpret) {
      names_.alias(to, text({"((", names_.type_name(to), "*)", address(from), ")[0]"}));
    } else if (node.op == ir::Op::offset) {
      names_.alias(to, text({address(from), "[", position(node), "]"}));
    } else if (function_.type(from).width == 1) {
      names_.alias(to, names_.whole(from));
    } else if (is_packed(function_.type(from))) {
      names_.alias(to, text({"((", names_.type_name(to), "*)&", names_.whole(from), ")[",
                             names_.repeatable(node.operands[1]), "]"}));
    } else {
      names_.alias(to, text({names_.whole(from), ".at[", names_.repeatable(node.operands[1]), "]"}));
    }
  }

  void write_access(const ir::Node& node) {
    const ir::Value pointer = node.operands[0];
    const bool is_hinted =
        node.get<ir::AccessAttributes>().cache != Cache::normal && function_.type(pointer).space == ir::Space::global;
    const std::string place = names_.whole(pointer);
    if (node.op == ir::Op::store) {
      const std::string value = names_.whole(node.operands[1]);
      return is_hinted ? out_.statement({function_for(node), "(&", place, ", ", value, ");"})
                       : out_.statement({place, " = ", value, ";"});
    }
    const std::string read = is_hinted ? text({function_for(node), "(&", place, ")"}) : place;
    // A load may be written into its use only if nothing can come between the two.
    const ir::Span<ir::NodeId> nodes = function_.region(node.parent).nodes;
    const ir::Node& last = function_.node(nodes.back());
    const bool is_only_yielded = nodes.size() == 2 && last.op == ir::Op::yield && last.operands.size() == 1;
    is_only_yielded ? names_.alias(node.result(), read) : names_.declare(node.result(), read);
  }

  /// Writes a branch as one predicated load, if it is what a bounds check makes of a read of a whole element that
  /// cannot change. ptxas predicates most such branches, but waits for the loads before any that it leaves.
  bool write_masked_load(const ir::Node& branch) {
    const ir::Span<ir::NodeId> then = function_.region(branch.regions[0]).nodes,
                               otherwise = function_.region(branch.regions[1]).nodes;
    if (branch.results.size() != 1 || then.size() != 2 || otherwise.size() != 1) return false;
    const ir::Node &load = function_.node(then[0]), &got = function_.node(then[1]),
                   &zero = function_.node(otherwise[0]);
    if (load.op != ir::Op::load || got.op != ir::Op::yield || zero.op != ir::Op::yield ||
        got.operands[0] != load.result() || !function_.is_constant(zero.operands[0], 0)) {
      return false;
    }
    // The compiler can merge the loads of a struct's members, and fold those of a table, only if it sees them.
    const ir::Node& pointer = function_.definition(load.operands[0]);
    if (pointer.op != ir::Op::offset || !is_unchanging(pointer.result()) ||
        function_.node(roots_[pointer.result().id]).op != ir::Op::buffer) {
      return false;
    }
    names_.declare(branch.result(), text({function_for(load, true), "(&", names_.whole(pointer.result()), ", ",
                                          names_.whole(branch.operands[0]), ")"}));
    return true;
  }

 private:
  /// To NVRTC an address has 64 bits, and an instruction adds its constant in as many. That gives what a sum of
  /// 32 bits would, since the sum of an access that is carried out lies below 2^31: with a constant from -1 up, the
  /// rest is an i32, and with a lower one a u32.
  std::string position(const ir::Node& offset) {
    const ir::Value index = offset.operands[1];
    if (!is_widening_offset(function_, offset)) return names_.repeatable(index);
    const ir::Node* const sum = displaced(function_, offset);
    if (sum == nullptr) return text({"i32(", names_.repeatable(index), ")"});
    const i64 constant = static_cast<i32>(function_.constant_bits(sum->operands[1]));
    const std::string rest = names_.repeatable(sum->operands[0]);
    return constant < -1 ? text({"i64(", rest, ") - ", -constant, "ll"})
                         : text({"i32(", rest, constant < 0 ? ") - " : ") + ", constant < 0 ? 1 : constant, "ll"});
  }

  std::string address(ir::Value pointer) {
    const ir::Node& made = function_.definition(pointer);
    std::string name = names_.whole(pointer);
    if (made.op == ir::Op::reinterpret) return name.substr(0, name.rfind('['));
    return made.operands.empty() ? name : text({"(&", name, ")"});
  }

  /// In global memory, since constant memory serves a plane's different addresses one by one. It holds words, since a
  /// NaN has no literal.
  std::string table(u32 index) {
    std::string bytes = function_.texts[index], name = text({"table_data", index}), words;
    bytes.resize(bytes.size() / sizeof(u32) * sizeof(u32) + sizeof(u32));
    for (std::size_t i = 0; i < bytes.size(); i += sizeof(u32)) {
      u32 word = 0;
      std::memcpy(&word, &bytes[i], sizeof word);
      detail::append(words, {i % 32 == 0 ? "\n  0x" : " 0x", detail::hex_text(word, 8), ","});
    }
    prelude_.require(text({"__device__ __align__(16) const u32 ", name, "[] = {", words, "\n};\n"}));
    return name;
  }

  bool is_unchanging(ir::Value pointer) {
    if (roots_.empty()) roots_ = find_roots(function_);
    return ir::is_unchanging(function_, function_.node(roots_[pointer.id]));
  }

  /// Defines the function for an access that C++ cannot express.
  std::string function_for(const ir::Node& access, bool is_masked = false) {
    const bool is_load = access.op == ir::Op::load;
    return PtxAccess{function_.type(access.operands[0]), access.get<ir::AccessAttributes>().cache, is_load,
                     is_load && is_unchanging(access.operands[0]), is_masked}
        .define(prelude_);
  }

  const ir::Function& function_;
  Names& names_;
  SourceWriter& out_;
  Prelude& prelude_;
  u64 own_bytes_, shared_bytes_ = shared_bytes(function_) + own_bytes_, alignment_ = shared_alignment(function_);
  bool is_pooled_ = own_bytes_ != 0 || dynamic_shared_bytes() != 0 || alignment_ > detail::max_access_bytes ||
                    shared_bytes_ < total_array_bytes(function_, ir::Op::shared_array);
  std::vector<ir::NodeId> roots_;
};

}  // namespace cube::codegen::cuda
