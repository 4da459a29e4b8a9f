// Records `reinterpret`: a view of a container's bytes as elements of another type, with a check of its alignment.
#pragma once

#include <bit>
#include <cube/lang/record/slices.hpp>

namespace cube::detail::record {

/// A u32 that is congruent to the address of a slice's first element, modulo `max_access_bytes`. It adds up the offsets
/// along the chain of ops from the slice back to its buffer or array.
inline ir::Value low_address_bits(ir::Value slice) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  const ir::Type word = ir::Type::of(Scalar::u32);
  ir::Value misalignment = trace.zero(word);
  for (ir::Value step = slice;;) {
    const ir::Node& node = function.definition(step);
    const u32 bytes = trace.type(step).bytes();
    const bool is_aligned = bytes % max_access_bytes == 0;
    if (node.op == Op::buffer && !is_aligned) {
      return trace.value(Op::add, {misalignment, trace.value(Op::skew, word, {}, node.get<ir::ArgumentAttributes>())});
    }
    if (node.operands.empty()) return misalignment;
    if (node.op != Op::field && node.op != Op::reinterpret && node.op != Op::in_cube && !is_aligned) {
      const ir::Value elements = trace.cast(node.operands[1], word.scalar);
      misalignment =
          trace.value(Op::add, {misalignment, trace.value(Op::mul, {elements, trace.constant(word, bytes)})});
    }
    step = node.op == Op::field ? function.definition(node.operands[0]).operands[0] : node.operands[0];
  }
}

/// How many elements, from the first on, lie within all parents. It is 0 if the container begins before one of them.
inline ir::Value size_within_parents(const SliceState& container) {
  Trace& trace = Trace::current();
  const ir::Value zero = trace.zero(ir::Type::of(Scalar::i64));
  ir::Value accessible_size = resolve(container.accessible_size), begin = zero;
  for (const SliceState::Parent& parent : container.parents) {
    begin = trace.value(Op::saturating_add, {begin, trace.cast(resolve(parent.begin), Scalar::i64)});
    const ir::Value skipped = saturate(begin, trace.index_type().scalar);
    accessible_size = trace.value(
        Op::min, {accessible_size, trace.value(Op::saturating_sub, {resolve(parent.accessible_size), skipped})});
  }
  return accessible_size;
}

inline SliceState reinterpret(const SliceState& container, OperandType type, SourceLocation at) {
  Trace& trace = Trace::current(at);
  const ir::Value slice = resolve(container.slice), zero = trace.zero(trace.index_type());
  const ir::Type from = trace.type(slice), to = ir_type(type), word = ir::Type::of(Scalar::u32);
  const auto rescaled = [&](ir::Value count) {
    const int shift = std::countr_zero(from.bytes()) - std::countr_zero(to.bytes());
    if (shift <= 0) return trace.value(Op::shr, {count, trace.constant(word, static_cast<u64>(-shift))});
    const ir::Value largest = trace.constant(trace.index_type(), highest(trace.index_type().scalar) / 2 >> shift);
    return trace.value(Op::shl,
                       {trace.value(Op::min, {count, largest}), trace.constant(word, static_cast<u64>(shift))});
  };
  const std::string source = trace.function().texts[container.subject];
  ir::Value accessible_size = rescaled(size_within_parents(container));
  if (to.alignment() > from.alignment()) {
    const ir::Value misalignment =
        trace.value(Op::bit_and, {low_address_bits(slice), trace.constant(word, to.alignment() - 1)});
    const std::string message =
        text({source, " cannot be reinterpreted as ", to_text(to), ": it is misaligned by {} bytes. Begin it at a ",
              "multiple of ", to.alignment() / from.alignment(), " elements of its buffer or array"});
    const ir::Value is_aligned = trace.value(Op::equal, {misalignment, trace.zero(word)});
    accessible_size = trace.value(Op::guard,
                                  {trace.value(Op::select, {is_aligned, accessible_size, zero}), misalignment,
                                   trace.constant(trace.index_type(), 1)},
                                  ir::CheckAttributes{.text = trace.intern(message), .is_unmaskable = true});
  }
  const bool is_described = source.starts_with("a reinterpretation");
  SliceState made = SliceState::over(trace.reinterpret(container.pointer_to(zero), to), accessible_size,
                                     is_described ? source : "a reinterpretation of " + source);
  made.size = to_handle(rescaled(resolve(container.size)));
  made.cache = container.cache;
  return made;
}

}  // namespace cube::detail::record
