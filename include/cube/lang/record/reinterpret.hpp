// Records a container whose bytes are taken as elements of another type.
#pragma once

#include <bit>
#include <cube/lang/record/slices.hpp>

namespace cube::detail::record {

/// The address of a slice's first element, as a u32 that is right modulo `max_access_bytes`.
inline ir::Value skew_of(ir::Value slice) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  const ir::Type word = ir::Type::of(Scalar::u32);
  ir::Value skew = trace.zero(word);
  for (ir::Value step = slice;;) {
    const ir::Node& node = function.definition(step);
    const u32 bytes = trace.type(step).bytes();
    const bool is_aligned = bytes % max_access_bytes == 0;
    if (node.op == Op::buffer && !is_aligned) {
      return trace.value(Op::add, {skew, trace.value(Op::skew, word, {}, node.get<ir::ArgumentAttributes>())});
    }
    if (node.operands.empty()) return skew;
    if (node.op != Op::field && node.op != Op::reinterpret && !is_aligned) {
      const ir::Value elements = trace.cast(node.operands[1], word.scalar);
      skew = trace.value(Op::add, {skew, trace.value(Op::mul, {elements, trace.constant(word, bytes)})});
    }
    step = node.op == Op::field ? function.definition(node.operands[0]).operands[0] : node.operands[0];
  }
}

/// How many elements from a window's first on lie within all its parents: none if it begins before one.
inline ir::Value reach_within_parents(const Window& window) {
  Trace& trace = Trace::current();
  const ir::Value zero = trace.zero(ir::Type::of(Scalar::i64));
  ir::Value reach = use(window.reach), begin = zero;
  for (const Window::Parent& parent : window.parents) {
    begin = trace.value(Op::saturating_add, {begin, trace.cast(use(parent.begin), Scalar::i64)});
    const ir::Value skipped = saturate(begin, trace.index_type().scalar);
    reach = trace.value(Op::min, {reach, trace.value(Op::saturating_sub, {use(parent.reach), skipped})});
  }
  return reach;
}

inline Window reinterpret(const Window& window, Form form, SourceLocation at) {
  Trace& trace = Trace::current(at);
  const ir::Value slice = use(window.slice), zero = trace.zero(trace.index_type());
  const ir::Type from = trace.type(slice), to = type_of(form), word = ir::Type::of(Scalar::u32);
  const auto rescaled = [&](ir::Value count) {
    const int shift = std::countr_zero(from.bytes()) - std::countr_zero(to.bytes());
    if (shift <= 0) return trace.value(Op::shr, {count, trace.constant(word, static_cast<u64>(-shift))});
    const ir::Value largest = trace.constant(trace.index_type(), highest(trace.index_type().scalar) / 2 >> shift);
    return trace.value(Op::shl,
                       {trace.value(Op::min, {count, largest}), trace.constant(word, static_cast<u64>(shift))});
  };
  const std::string source = trace.function().texts[window.subject];
  ir::Value reach = rescaled(reach_within_parents(window));
  if (to.alignment() > from.alignment()) {
    const ir::Value skew = trace.value(Op::bit_and, {skew_of(slice), trace.constant(word, to.alignment() - 1)});
    const std::string complaint =
        text({source, " cannot be reinterpreted as ", to_text(to), ": it is misaligned by {} bytes. Begin it at a ",
              "multiple of ", to.alignment() / from.alignment(), " elements of its buffer or array"});
    const ir::Value is_aligned = trace.value(Op::equal, {skew, trace.zero(word)});
    reach = trace.value(
        Op::guard, {trace.value(Op::select, {is_aligned, reach, zero}), skew, trace.constant(trace.index_type(), 1)},
        ir::CheckAttributes{.text = trace.intern(complaint), .is_unmaskable = true});
  }
  const bool is_named = source.starts_with("a reinterpretation");
  Window made = Window::over(trace.reinterpret(window.pointer_to(zero), to), reach,
                             is_named ? source : "a reinterpretation of " + source);
  made.size = keep(rescaled(use(window.size)));
  made.cache = window.cache;
  return made;
}

}  // namespace cube::detail::record
