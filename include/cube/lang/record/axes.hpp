// Records the shapes and strides of tensors, and the accesses through them.
#pragma once

#include <cube/lang/record/slices.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::record {

/// How a tensor's coordinates map to its window.
class Axes {
 public:
  static Axes of_parameter(u32 position) {
    Trace& trace = Trace::current();
    Axes axes;
    for (u32 axis = 0; axis < trace.signature().parameters[position].rank; ++axis) {
      const auto read = [&](Op op) {
        return keep(
            trace.value(op, trace.index_type(), {}, ir::ArgumentAttributes{.parameter = position, .axis = axis}));
      };
      axes.shape_.push_back(read(Op::shape));
      axes.strides_.push_back(read(Op::stride));
    }
    return axes;
  }

  static Axes row_major(const Window& window, Span<ir::Value> shape) {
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

  Place at(const Window& window, Span<ir::Value> coordinates) const {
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
    if (reach_.value) pointer = window.guarded(pointer, offset, use(reach_), Check::on);
    return {.pointer = keep(pointer), .cache = window.cache};
  }

 private:
  static ir::Value pick(const std::vector<Handle>& by_axis, ir::Value axis) {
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
