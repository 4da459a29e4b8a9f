// Records containers and slices, and the accesses to them.
#pragma once

#include <cube/lang/record/memory.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail::record {

/// The region in which a container's C++ object was made. Assigning to the object happens while tracing, whatever
/// the conditions around it, so that is allowed only in the same region.
class Home {
 public:
  Home() : region_(Trace::current().region) {}
  Home(const Home&) : Home() {}
  Home& operator=(const Home&) {  // NOLINT(bugprone-unhandled-self-assignment): it copies nothing
    if (const Trace& trace = Trace::current(); trace.region != region_) {
      trace.fail(
          {"a Slice was assigned outside its own region, inside a device branch or loop, where the assignment "
           "would happen just once and whatever the condition. Keep its offset in a Var, and slice by that"});
    }
    return *this;
  }
  ~Home() = default;

 private:
  ir::RegionId region_;
};

/// What every container is: a run of elements in some memory.
struct Window {
  Handle slice;
  Handle size;   ///< as the author gave it
  Handle reach;  ///< how many of those elements lie within the parent too
  u32 subject;
  Home home = {};

  /// One step from a slice up to what it was cut from.
  struct Parent {
    Handle begin, reach;
    u32 subject;
  };
  /// Shortening `reach` keeps a slice within its parent at no cost to each access, but not if it may begin before it.
  /// From such a slice on, an access is checked against each parent too.
  std::vector<Parent> parents = {};
  Cache cache = Cache::normal;
  /// How many of the IR's elements one struct takes. Sizes, indices and the slice's offset count structs.
  u32 chunks = 1;

  static Window over(ir::Value base, ir::Value length, const std::string& subject, u32 chunks = 1) {
    Trace& trace = Trace::current();
    const ir::Value slice = trace.value(Op::aggregate, trace.type(base).with(ir::Kind::slice),
                                        {base, trace.zero(trace.index_type()), length});
    return {.slice = keep(slice),
            .size = keep(length),
            .reach = keep(length),
            .subject = trace.intern(subject),
            .chunks = chunks};
  }

  ir::Value pointer_to(ir::Value index) const {
    Trace& trace = Trace::current();
    const ir::Value whole = use(slice);
    if (chunks == 1) return trace.value(Op::element, {whole, index});
    const ir::Type type = trace.index_type();
    const ir::Value position =
        trace.value(Op::add, {trace.field(whole, ir::slice_field::offset), trace.cast(index, type.scalar)});
    return trace.value(Op::offset, {trace.field(whole, ir::slice_field::base),
                                    trace.value(Op::mul, {position, trace.constant(type, chunks)})});
  }

  Place at(ir::Value index, Check check) const {
    return {.pointer = keep(guarded(pointer_to(index), index, use(reach), check)), .cache = cache};
  }

  ir::Value guarded(ir::Value pointer, ir::Value index, ir::Value limit, Check check) const {
    Trace& trace = Trace::current();
    pointer = guard(pointer, index, limit, subject, check);
    for (const Parent& parent : parents) {
      const ir::Value begin = use(parent.begin);
      index = trace.value(Op::add, {trace.cast(index, trace.type(begin).scalar), begin});
      pointer = guard(pointer, index, use(parent.reach), parent.subject, check);
    }
    return pointer;
  }

  Window part(ir::Value begin, ir::Value end) const {
    Trace& trace = Trace::current();
    const ir::Value whole = use(slice);
    const ir::Value first = trace.cast(begin, Scalar::u64);
    const ir::Value span = trace.value(Op::sub, {trace.cast(end, Scalar::u64), first});
    const ir::Value count =
        trace.value(Op::select, {compare(Op::less, begin, end), span, trace.zero(trace.index_type())});
    const ir::Function& function = trace.function();
    const bool is_known_natural = function.is_constant(begin) && static_cast<i64>(function.constant_bits(begin)) >= 0;
    const bool has_sign = is_signed(trace.type(begin).scalar);
    std::vector<Parent> chain = parents;
    const ir::Value largest = trace.constant(trace.index_type(), highest(Scalar::i64));
    ir::Value left = largest;
    if (chain.empty() && (!has_sign || is_known_natural)) {
      left = trace.value(Op::saturating_sub, {trace.field(whole, ir::slice_field::length), first});
    } else {
      const ir::Value from = has_sign ? begin : trace.value(Op::min, {first, largest});
      chain.insert(chain.begin(), Parent{keep(trace.cast(from, Scalar::i64)), reach, subject});
    }
    const ir::Value length = trace.value(Op::min, {count, left});
    const ir::Value offset = trace.value(Op::add, {trace.field(whole, ir::slice_field::offset), first});
    const ir::Value made =
        trace.value(Op::aggregate, trace.type(whole), {trace.field(whole, ir::slice_field::base), offset, length});
    const std::string& parent = trace.function().texts[subject];
    return {keep(made),   keep(count),
            keep(length), parent.starts_with("a slice") ? subject : trace.intern("a slice of " + parent),
            {},           std::move(chain),
            cache,        chunks};
  }
};

/// A shared or a local array.
inline Window allocate(ir::Space space, Chunks element, Number count, SourceLocation at) {
  Trace& trace = Trace::current(at);
  const char* subject = space == ir::Space::shared ? "a SharedMemory" : "a LocalArray";
  if (count.is_negative_integer() || !count.fits(Scalar::i32)) {
    trace.fail({subject, " cannot have ", count.to_text(), " elements. Give it a size that its memory can hold"});
  }
  const u64 length = count.bits_as(Scalar::u64);
  const ir::ArrayAttributes array{.length = length * element.count,
                                  .struct_elements = static_cast<u16>(element.count > 1 ? element.count : 0)};
  const ir::Value base = trace.value(space == ir::Space::shared ? Op::shared_array : Op::local_array,
                                     type_of(element.form).pointer_in(space), {}, array);
  return Window::over(base, trace.constant(trace.index_type(), length), subject, element.count);
}

inline Window buffer_parameter(u32 position, const std::string& name, u32 chunks) {
  Trace& trace = Trace::current();
  const ir::Type element = trace.signature().parameters[position].type;
  const ir::ArgumentAttributes argument{.parameter = position};
  const ir::Value base = trace.value(Op::buffer, element.pointer_in(ir::Space::global), {}, argument);
  return Window::over(base, trace.value(Op::length, trace.index_type(), {}, argument), name, chunks);
}

}  // namespace cube::detail::record
