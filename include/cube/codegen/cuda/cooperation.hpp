// Writes plane operations and atomics.
#pragma once

#include <cube/codegen/cuda/assembly.hpp>
#include <cube/codegen/cuda/names.hpp>
#include <string>

namespace cube::codegen::cuda {

inline const char* update_name(ir::Update update) {
  constexpr const char* names[] = {"add", "min", "max", "and", "or", "xor", "exch"};
  return names[static_cast<int>(update)];
}

/// These are declared where they stand and never written into a use, which might be reached by other units.
inline void write_plane_op(const ir::Function& function, const ir::Node& node, Names& names) {
  const ir::Type type = function.type(node.result());
  const ir::Value x = node.operands[1];
  const std::string mask = names.repeatable(node.operands[0]);
  if (node.op == ir::Op::ballot)
    return names.declare(node.result(), text({"__ballot_sync(", mask, ", ", names.whole(x), ")"}));
  if (node.op == ir::Op::plane_reduce) {
    const ir::Update update = node.get<ir::ReduceAttributes>().update;
    return names.declare(node.result(), text({name_of(type.scalar), "(__reduce_", update_name(update), "_sync(", mask,
                                              ", ", is_bitwise(update) ? "u32(" : "(", names.whole(x), ")))"}));
  }
  constexpr const char* functions[] = {"__shfl_sync(", "__shfl_xor_sync(", "__shfl_up_sync(", "__shfl_down_sync("};
  const char* const shuffle = functions[static_cast<int>(node.get<ir::ShuffleAttributes>().kind)];
  const std::string source = names.repeatable(node.operands[2]);
  if (is_packed(type)) {
    return names.declare_words(node.result(), [&](u32 k) {
      return text({shuffle, mask, ", ", names.word(x, k), ", ", source, ")"});
    });
  }
  names.declare(node.result(), names.vector(type, [&](u32 k) {
    std::string moved = text({shuffle, mask, ", ", names.lane(x, k), ", ", source, ")"});
    return bytes_of(type.scalar) < 4 ? text({name_of(type.scalar), "(", moved, ")"}) : moved;
  }));
}

/// PTX's suffix for the type. It adds signed integers as unsigned, and moves and masks plain bits.
inline std::string atomic_suffix(const ir::Node& node, Scalar type) {
  const auto update = node.get<ir::AtomicAttributes>().update;
  if (is_small_float(type) && node.op == ir::Op::atomic_update) return text({".noftz.", name_of(type)});
  const bool computes = node.op == ir::Op::atomic_update && update != ir::Update::exchange && !is_bitwise(update);
  return text({!computes                                      ? ".b"
               : is_float(type)                               ? ".f"
               : is_signed(type) && update != ir::Update::add ? ".s"
                                                              : ".u",
               bits_of(type)});
}

/// CUDA's functions for atomics have no orders without a header, so this writes PTX.
inline void write_atomic(const ir::Function& function, const ir::Node& node, Names& names, SourceWriter& out) {
  constexpr const char* orders[] = {".relaxed", ".acquire", ".release", ".acq_rel"};
  constexpr const char* scopes[] = {".cta", ".gpu", ".sys"};
  const char* const scope = scopes[static_cast<int>(node.get<ir::AtomicAttributes>().scope)];
  auto order = node.get<ir::AtomicAttributes>().order;
  if (order == Order::seq_cst || node.op == ir::Op::fence) {
    out.statement(
        {"asm volatile(\"fence", order == Order::seq_cst ? ".sc" : ".acq_rel", scope, ";\" ::: \"memory\");"});
    if (node.op == ir::Op::fence) return;
    order = node.op == ir::Op::atomic_store ? Order::relaxed : Order::acquire;  // The fence has done the releasing.
  }

  const ir::Type pointer = function.type(node.operands[0]);
  const char* const kind = constraint(pointer.scalar);
  const bool has_result = node.results.size() == 1;
  std::string code = text({node.op == ir::Op::atomic_load ? "ld"
                           : has_result                   ? "atom"
                                                          : "st",
                           orders[static_cast<int>(order)], scope, ".", name_of(pointer.space)});
  if (info(node.op).rule == ir::Rule::exchange)
    detail::append(
        code, {".", node.op == ir::Op::atomic_compare ? "cas" : update_name(node.get<ir::AtomicAttributes>().update)});
  detail::append(code, {atomic_suffix(node, pointer.scalar), has_result ? " %0, [%1]" : " [%0]"});
  std::string inputs = address_operand(pointer, names.whole(node.operands[0])), output;
  for (std::size_t i = 1; i < node.operands.size(); ++i) {
    detail::append(code, {", %", i + has_result});
    detail::append_item(inputs, {"\"", kind, "\"(", names.whole(node.operands[i]), ")"});
  }
  if (has_result) {
    const std::string name = names.fresh();
    out.statement({name_of(pointer.scalar), " ", name, ";"});
    names.alias(node.result(), name);
    output = text({"\"=", kind, "\"(", name, ")"});
  }
  out.statement({"asm volatile(\"", code, ";\" : ", output, " : ", inputs, " : \"memory\");"});
}

}  // namespace cube::codegen::cuda
