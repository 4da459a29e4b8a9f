// The arguments that the Vulkan device passes to a kernel besides the user's, and the base of the passes that read
// them.
#pragma once

#include <cube/codegen/spirv/emulation/term.hpp>
#include <cube/ir/rewriter.hpp>

namespace cube::codegen::spirv {

/// They follow the kernel's own parameters, in this order.
enum class Hidden : u32 {
  // The addresses of u64.
  report_log,
  failure_flag,  ///< in the host's memory
  print_queue,   ///< in the host's memory
  order_word,    ///< All seq_cst operations of the device pass through it.
  tables,        ///< the kernel's constant arrays
  harmless,      ///< `harmless_bytes` that any unit may read, and none writes
  // Scalars.
  launch,      ///< its serial number, a u64
  program,     ///< the Program's id, a u32
  first_cube,  ///< A u32: a grid too long for one dispatch is split along x.
};
inline constexpr u32 harmless_bytes = 256;
inline constexpr u32 hidden_count = static_cast<u32>(Hidden::first_cube) + 1;

inline void add_hidden_parameters(ir::Signature& signature) {
  for (u32 k = 0; k < hidden_count; ++k) {
    const auto which = static_cast<Hidden>(k);
    signature.parameters.push_back(
        {.kind = which < Hidden::launch ? ir::ParameterKind::array : ir::ParameterKind::scalar,
         .type = ir::Type::of(which <= Hidden::launch ? Scalar::u64 : Scalar::u32),
         .writable = which < Hidden::tables});
  }
}

class Legalizer : public ir::Rewriter {
 public:
  using Rewriter::Rewriter;

 protected:
  Term term(ir::Value value) { return {builder, value}; }
  Term constant(Scalar type, u64 bits) { return term(builder.constant(ir::Type::of(type), bits)); }
  Term read(ir::Value pointer) { return term(load(pointer)); }

  ir::Value hidden(Hidden which) {
    const auto position = static_cast<u32>(source.signature.parameters.size()) - hidden_count + static_cast<u32>(which);
    const ir::Parameter& parameter = source.signature.parameters[position];
    const ir::ArgumentAttributes argument{.parameter = position};
    return parameter.is_buffer() ? builder.value(Op::buffer, parameter.type.pointer_in(ir::Space::global), {}, argument)
                                 : builder.value(Op::scalar, parameter.type, {}, argument);
  }

  ir::Value element(ir::Value array, Term index) {
    return builder.value(Op::offset, {array, index.to(source.index_type()).value()});
  }
  ir::Value element(ir::Value array, u64 index) { return element(array, term(index_constant(index))); }

  Term atomic_update(ir::Update update, ir::Value pointer, Term x, Order order = Order::relaxed) {
    return term(
        builder.value(Op::atomic_update, {pointer, x.value()}, ir::AtomicAttributes{update, order, Scope::device}));
  }
  Term atomic_load(ir::Value pointer, Scope scope = Scope::device) {
    return term(builder.value(Op::atomic_load, {pointer}, ir::AtomicAttributes{.scope = scope}));
  }
  void atomic_store(ir::Value pointer, Term x, Scope scope = Scope::device) {
    builder.add(Op::atomic_store, {pointer, x.value()}, ir::AtomicAttributes{.scope = scope});
  }
};

}  // namespace cube::codegen::spirv
