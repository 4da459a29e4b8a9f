// Records the allocation and slicing of containers, and the bounds checks of their elements.
#pragma once

#include <cube/lang/record/memory.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail::record {

/// Remembers the region in which a container's C++ object was declared. Assigning to the object happens while tracing,
/// whatever the device conditions around it, so an assignment in any other region throws.
class DeclaringRegion {
 public:
  /// Outside a kernel this does not throw, and leaves that to the container's constructor, which knows the user's line.
  DeclaringRegion() : region_(active_trace != nullptr ? active_trace->region : ir::no_id) {}
  DeclaringRegion(const DeclaringRegion&) : region_(Trace::current().region) {}
  DeclaringRegion& operator=(const DeclaringRegion&) {  // NOLINT(bugprone-unhandled-self-assignment): it copies nothing
    if (const Trace& trace = Trace::current(); trace.region != region_) {
      trace.fail(
          {"a Slice was assigned outside its own region, inside a device branch or loop, where the assignment "
           "would happen just once and whatever the condition. Keep its offset in a Var, and slice by that"});
    }
    return *this;
  }
  ~DeclaringRegion() = default;

 private:
  ir::RegionId region_;
};

/// The untyped state of a container: consecutive elements in some memory.
struct SliceState {
  /// A container that this one was sliced from, directly or not.
  struct Parent {
    Handle begin;  ///< where its child begins in it, as an i64
    Handle accessible_size;
    u32 subject;
  };

  Handle slice = {};            ///< the IR's aggregate of base, offset and length
  Handle size = {};             ///< what `size()` returns
  Handle accessible_size = {};  ///< how many of those elements lie within the parent too, and so may be accessed
  u32 subject = 0;              ///< the interned text that names the container in errors
  DeclaringRegion declared_in = {};
  /// Clamping `accessible_size` keeps a slice within its parent at no cost per access. That is not enough for a slice
  /// that may begin before its parent. In such a slice, and in those cut from it, an access is checked against each
  /// of these too, the nearest first.
  std::vector<Parent> parents = {};
  Cache cache = Cache::normal;
  /// How many of the IR's elements one struct takes. Sizes, indices and the slice's offset count structs.
  u32 chunks = 1;

  /// All `length` elements from `base` on.
  static SliceState over(ir::Value base, ir::Value length, const std::string& subject, u32 chunks = 1) {
    Trace& trace = Trace::current();
    const ir::Value slice = trace.value(Op::aggregate, trace.type(base).with(ir::Kind::slice),
                                        {base, trace.zero(trace.index_type()), length});
    return {.slice = to_handle(slice),
            .size = to_handle(length),
            .accessible_size = to_handle(length),
            .subject = trace.intern(subject),
            .chunks = chunks};
  }

  ir::Value pointer_to(ir::Value index) const {
    Trace& trace = Trace::current();
    const ir::Value whole = resolve(slice);
    if (chunks == 1) return trace.value(Op::element, {whole, index});
    const ir::Type type = trace.index_type();
    const ir::Value position =
        trace.value(Op::add, {trace.field(whole, ir::slice_field::offset), trace.cast(index, type.scalar)});
    return trace.value(Op::offset, {trace.field(whole, ir::slice_field::base),
                                    trace.value(Op::mul, {position, trace.constant(type, chunks)})});
  }

  LValue at(ir::Value index, Check check) const {
    return {.pointer = to_handle(guarded(pointer_to(index), index, resolve(accessible_size), check)), .cache = cache};
  }

  ir::Value guarded(ir::Value pointer, ir::Value index, ir::Value limit, Check check) const {
    Trace& trace = Trace::current();
    pointer = guard(pointer, index, limit, subject, check);
    for (const Parent& parent : parents) {
      const ir::Value begin = resolve(parent.begin);
      index = trace.value(Op::add, {trace.cast(index, trace.type(begin).scalar), begin});
      pointer = guard(pointer, index, resolve(parent.accessible_size), parent.subject, check);
    }
    return pointer;
  }

  SliceState subslice(ir::Value begin, ir::Value end) const {
    Trace& trace = Trace::current();
    const ir::Value whole = resolve(slice);
    const ir::Value first = trace.cast(begin, Scalar::u64);
    const ir::Value span = trace.value(Op::sub, {trace.cast(end, Scalar::u64), first});
    const ir::Value count =
        trace.value(Op::select, {compare(Op::less, begin, end), span, trace.zero(trace.index_type())});
    const ir::Function& function = trace.function();
    const bool is_known_nonnegative =
        function.is_constant(begin) && static_cast<i64>(function.constant_bits(begin)) >= 0;
    const bool is_begin_signed = is_signed(trace.type(begin).scalar);
    std::vector<Parent> chain = parents;
    const ir::Value largest = trace.constant(trace.index_type(), highest(Scalar::i64));
    ir::Value room = largest;
    if (chain.empty() && (!is_begin_signed || is_known_nonnegative)) {
      room = trace.value(Op::saturating_sub, {trace.field(whole, ir::slice_field::length), first});
    } else {
      const ir::Value from = is_begin_signed ? begin : trace.value(Op::min, {first, largest});
      chain.insert(chain.begin(), Parent{to_handle(trace.cast(from, Scalar::i64)), accessible_size, subject});
    }
    const ir::Value length = trace.value(Op::min, {count, room});
    const ir::Value offset = trace.value(Op::add, {trace.field(whole, ir::slice_field::offset), first});
    const ir::Value made =
        trace.value(Op::aggregate, trace.type(whole), {trace.field(whole, ir::slice_field::base), offset, length});
    const std::string& parent = trace.function().texts[subject];
    return {.slice = to_handle(made),
            .size = to_handle(count),
            .accessible_size = to_handle(length),
            .subject = parent.starts_with("a slice") ? subject : trace.intern("a slice of " + parent),
            .parents = std::move(chain),
            .cache = cache,
            .chunks = chunks};
  }
};

/// A shared or a local array.
inline SliceState allocate(ir::Space space, Chunks element, Number count, SourceLocation at) {
  Trace& trace = Trace::current(at);
  const char* subject = space == ir::Space::shared ? "a SharedMemory" : "a LocalArray";
  if (count.is_negative_integer() || !count.fits(Scalar::i32)) {
    trace.fail({subject, " cannot have ", count.to_text(), " elements. Give it a size that its memory can hold"});
  }
  const u64 length = count.bits_as(Scalar::u64);
  const ir::ArrayAttributes array{.length = length * element.count,
                                  .struct_elements = element.count > 1 ? element.count : 0};
  const ir::Value base = trace.value(space == ir::Space::shared ? Op::shared_array : Op::local_array,
                                     ir_type(element.type).pointer_in(space), {}, array);
  return SliceState::over(base, trace.constant(trace.index_type(), length), subject, element.count);
}

inline SliceState buffer_parameter(u32 position, const std::string& name, u32 chunks) {
  Trace& trace = Trace::current();
  const ir::Type element = trace.signature().parameters[position].type;
  const ir::ArgumentAttributes argument{.parameter = position};
  const ir::Value base = trace.value(Op::buffer, element.pointer_in(ir::Space::global), {}, argument);
  return SliceState::over(base, trace.value(Op::length, trace.index_type(), {}, argument), name, chunks);
}

}  // namespace cube::detail::record
