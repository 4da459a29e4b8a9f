// Records variables, containers and the accesses to them.
#pragma once

#include <cube/lang/record_arithmetic.hpp>
#include <cube/lang/trace.hpp>
#include <string>
#include <vector>

namespace cube::detail::record {

enum class Check : bool { off, on };

/// `x`, valid only where `index` is below `size`. `subject` is a text that says what is being indexed.
[[gnu::noinline]] inline ir::Value guard(ir::Value x, ir::Value index, ir::Value size, u32 subject, Check check) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  if (function.is_constant(index) && function.is_constant(size) &&
      function.constant_bits(index) < function.constant_bits(size)) {
    return x;
  }
  return trace.value(Op::guard, {x, index, size},
                     {.index = subject, .flags = check == Check::on ? 0 : ir::flag::unchecked});
}

inline ir::Value guard_lane(ir::Value x, ir::Value vector, ir::Value lane, Check check) {
  Trace& trace = Trace::current();
  return guard(x, lane, trace.constant(trace.index_type(), trace.type(vector).width),
               trace.intern("the lanes of a vector"), check);
}

[[gnu::noinline]] inline ir::Value extract(ir::Value vector, ir::Value lane, Check check) {
  return guard_lane(Trace::current().value(Op::extract, {vector, lane}), vector, lane, check);
}

/// Something that can be assigned to: what a pointer points to, or one lane of a variable.
struct Place {
  Handle pointer = {};
  Handle lane = {};
  Check check = Check::on;

  [[gnu::noinline]] ir::Value read() const {
    const ir::Value whole = Trace::current().value(Op::load, {use(pointer)});
    return lane.value ? extract(whole, use(lane), check) : whole;
  }

  [[gnu::noinline]] void write(ir::Value x) const {
    Trace& trace = Trace::current();
    const ir::Value to = use(pointer);
    if (lane.value) x = guard_lane(trace.value(Op::insert, {to, use(lane), x}), to, use(lane), check);
    trace.add(Op::store, {to, x});
    trace.note_write();
  }

  /// In memory a lane has its own address, so that writing it leaves the other lanes to other units.
  [[gnu::noinline]] Place lane_at(ir::Value k, Check checked) const {
    Trace& trace = Trace::current();
    const ir::Value whole = use(pointer);
    if (trace.type(whole).space == ir::Space::slot) return {pointer, keep(k), checked};
    return {keep(guard_lane(trace.value(Op::lane_pointer, {whole, k}), whole, k, checked))};
  }
};

/// A new variable, which holds zero unless it is given a value.
[[gnu::noinline]] inline Place variable(Form form, ir::Value initial = {}, Location at = {}) {
  Trace& trace = Trace::current(at);
  const ir::Value slot = trace.value(Op::slot, type_of(form).pointer_in(ir::Space::slot));
  if (initial) trace.add(Op::store, {slot, initial});
  return {trace.handle(slot)};
}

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

  [[gnu::noinline]] static Window over(ir::Value base, ir::Value length, const std::string& subject) {
    Trace& trace = Trace::current();
    const ir::Value slice = trace.value(Op::aggregate, trace.type(base).with(ir::Kind::slice),
                                        {base, trace.zero(trace.index_type()), length});
    return {keep(slice), keep(length), keep(length), trace.intern(subject)};
  }

  ir::Value pointer_to(ir::Value index) const { return Trace::current().value(Op::element, {use(slice), index}); }

  [[gnu::noinline]] Place at(ir::Value index, Check check) const {
    return {keep(guarded(pointer_to(index), index, use(reach), check))};
  }

  [[gnu::noinline]] ir::Value guarded(ir::Value pointer, ir::Value index, ir::Value limit, Check check) const {
    Trace& trace = Trace::current();
    pointer = guard(pointer, index, limit, subject, check);
    for (const Parent& parent : parents) {
      const ir::Value begin = use(parent.begin);
      index = trace.value(Op::add, {trace.cast(index, trace.type(begin).scalar), begin});
      pointer = guard(pointer, index, use(parent.reach), parent.subject, check);
    }
    return pointer;
  }

  [[gnu::noinline]] Window part(ir::Value begin, ir::Value end) const {
    Trace& trace = Trace::current();
    const ir::Value whole = use(slice);
    const Scalar index = trace.index_type().scalar;
    const Scalar wide = trace.type(begin).bytes() == 8 || trace.type(end).bytes() == 8 ? Scalar::u64 : index;
    const ir::Value first = trace.cast(begin, wide), span = trace.value(Op::sub, {trace.cast(end, wide), first});
    const ir::Value count =
        saturate(trace.value(Op::select, {compare(Op::less, begin, end), span, trace.zero(ir::Type::of(wide))}), index);
    const ir::Function& function = trace.function();
    const bool is_known_natural = function.is_constant(begin) && static_cast<i64>(function.constant_bits(begin)) >= 0;
    const bool has_sign = is_signed(trace.type(begin).scalar);
    std::vector<Parent> chain = parents;
    ir::Value left = trace.constant(trace.index_type(), highest(index) / 2);
    if (chain.empty() && (!has_sign || is_known_natural)) {
      left = trace.value(Op::saturating_sub, {trace.field(whole, ir::slice_field::length), saturate(first, index)});
    } else {
      const Scalar sum = has_sign && wide == Scalar::u32 ? Scalar::i32 : Scalar::i64;
      const ir::Value from =
          has_sign ? begin
                   : trace.value(Op::min, {trace.cast(begin, Scalar::u64),
                                           trace.constant(ir::Type::of(Scalar::u64), highest(Scalar::i64))});
      chain.insert(chain.begin(), {keep(trace.cast(from, sum)), reach, subject});
    }
    const ir::Value length = trace.value(Op::min, {count, left});
    const ir::Value offset =
        trace.value(Op::add, {trace.field(whole, ir::slice_field::offset), trace.cast(first, index)});
    const ir::Value made =
        trace.value(Op::aggregate, trace.type(whole), {trace.field(whole, ir::slice_field::base), offset, length});
    const std::string& parent = trace.function().texts[subject];
    return {keep(made),   keep(count),
            keep(length), parent.starts_with("a slice") ? subject : trace.intern("a slice of " + parent),
            {},           std::move(chain)};
  }
};

/// A shared or a local array.
[[gnu::noinline]] inline Window allocate(ir::Space space, Form form, Number count, Location at) {
  Trace& trace = Trace::current(at);
  const char* subject = space == ir::Space::shared ? "a SharedMemory" : "a LocalArray";
  if (count.is_negative_integer() || !count.fits(Scalar::i32)) {
    trace.fail({subject, " cannot have ", count.to_text(), " elements. Give it a size that its memory can hold"});
  }
  const u64 length = count.bits_as(Scalar::u64);
  const ir::Value base = trace.value(space == ir::Space::shared ? Op::shared_array : Op::local_array,
                                     type_of(form).pointer_in(space), {}, {.number = length});
  return Window::over(base, trace.constant(trace.index_type(), length), subject);
}

inline Window buffer_parameter(u32 position) {
  Trace& trace = Trace::current();
  const ir::Type element = trace.signature().parameters[position].type;
  const ir::Value base = trace.value(Op::buffer, element.pointer_in(ir::Space::global), {}, {.index = position});
  return Window::over(base, trace.value(Op::length, trace.index_type(), {}, {.index = position}),
                      text({"argument ", position + 1}));
}

inline ir::Value scalar_parameter(u32 position) {
  Trace& trace = Trace::current();
  return trace.value(Op::scalar, trace.signature().parameters[position].type, {}, {.index = position});
}

/// How a tensor's coordinates map to its window.
class Axes {
 public:
  [[gnu::noinline]] static Axes of_parameter(u32 position) {
    Trace& trace = Trace::current();
    Axes axes;
    for (u32 axis = 0; axis < trace.signature().parameters[position].rank; ++axis) {
      const auto read = [&](Op op) {
        return keep(trace.value(op, trace.index_type(), {}, {.index = position, .axis = axis}));
      };
      axes.shape_.push_back(read(Op::shape));
      axes.strides_.push_back(read(Op::stride));
    }
    return axes;
  }

  [[gnu::noinline]] static Axes row_major(const Window& window, Span<ir::Value> shape) {
    Trace& trace = Trace::current();
    const ir::Function& function = trace.function();
    Axes axes;
    axes.shape_.resize(shape.size());
    axes.strides_.resize(shape.size());
    ir::Value stride = trace.constant(trace.index_type(), 1);
    ir::Value carries = trace.zero(trace.index_type());
    u64 volume = 1;  // or the highest u64, if only the device knows it
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const bool is_known = function.is_constant(shape[axis]);
      const u64 known = is_known ? function.constant_bits(shape[axis]) : ~u64{0};
      const ir::Value extent =
          is_known ? use(literal(Number::from_bits(trace.type(shape[axis]).scalar, known), form_of_value<usize>))
                   : saturate(shape[axis], function.index_type());
      axes.shape_[axis] = keep(extent);
      axes.strides_[axis] = keep(stride);
      carries = trace.value(Op::bit_or, {carries, trace.value(Op::mul_hi, {stride, extent})});
      stride = trace.value(Op::mul, {stride, extent});
      volume = saturating_product(volume, known);
    }
    const ir::Value reach = use(window.reach);
    if (window.parents.empty() && function.is_constant(reach) && volume <= function.constant_bits(reach)) return axes;

    // Offsets would wrap in a view with a negative extent, or with more elements than a size can count. It holds none.
    const ir::Value zero = trace.zero(trace.index_type());
    const ir::Value largest = trace.constant(trace.index_type(), highest(function.index_type()) / 2);
    const ir::Value is_countable = trace.value(
        Op::bit_and, {trace.value(Op::equal, {carries, zero}), trace.value(Op::less_equal, {stride, largest})});
    axes.reach_ = keep(trace.value(Op::select, {is_countable, reach, zero}));
    return axes;
  }

  std::size_t rank() const { return shape_.size(); }
  ir::Value shape(ir::Value axis) const { return pick(shape_, axis); }
  ir::Value stride(ir::Value axis) const { return pick(strides_, axis); }

  [[gnu::noinline]] Place at(const Window& window, Span<ir::Value> coordinates) const {
    Trace& trace = Trace::current();
    ir::Value offset = trace.zero(trace.index_type());
    if (coordinates.size() != rank()) {
      trace.fail({"a tensor of rank ", rank(), " was given ", coordinates.size(),
                  " coordinates. Give one for each axis, or pass a view of rank ", coordinates.size()});
    }
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const ir::Value coordinate = trace.cast(coordinates[axis], trace.index_type().scalar);
      const ir::Value term = trace.value(Op::mul, {coordinate, use(strides_[axis])});
      offset = axis == 0 ? term : trace.value(Op::add, {offset, term});
    }
    ir::Value pointer = window.pointer_to(offset);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const u32 subject = trace.intern(text({"axis ", axis, " of ", trace.function().texts[window.subject]}));
      pointer = guard(pointer, coordinates[axis], use(shape_[axis]), subject, Check::on);
    }
    return {keep(reach_.value ? window.guarded(pointer, offset, use(reach_), Check::on) : pointer)};
  }

 private:
  [[gnu::noinline]] static ir::Value pick(const std::vector<Handle>& by_axis, ir::Value axis) {
    Trace& trace = Trace::current();
    const ir::Function& function = trace.function();
    if (function.is_constant(axis) && function.constant_bits(axis) < by_axis.size()) {
      return use(by_axis[function.constant_bits(axis)]);
    }
    ir::Value picked = trace.zero(trace.index_type());
    for (std::size_t k = 0; k < by_axis.size(); ++k) {
      const ir::Value is_this = compare(Op::equal, axis, trace.constant(trace.index_type(), k));
      picked = trace.value(Op::select, {is_this, use(by_axis[k]), picked});
    }
    return guard(picked, axis, trace.constant(trace.index_type(), by_axis.size()), trace.intern("the axes of a tensor"),
                 Check::on);
  }

  std::vector<Handle> shape_, strides_;
  Handle reach_;  // What offsets are checked against. None if the host or the trace knows them to lie in the window.
};

}  // namespace cube::detail::record
