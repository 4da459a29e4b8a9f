// Records the shapes and strides of tensors, and the accesses through them.
#pragma once

#include <cube/lang/record/slices.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::record {

/// The shape and strides of a tensor, which map its coordinates to offsets in its container.
class Axes {
 public:
  static Axes of_parameter(u32 position) {
    Trace& trace = Trace::current();
    Axes axes;
    axes.reversed_ = trace.signature().parameters[position].reversed;
    for (u32 axis = 0; axis < trace.signature().parameters[position].rank; ++axis) {
      const auto read = [&](Op op) {
        return to_handle(
            trace.value(op, trace.index_type(), {}, ir::ArgumentAttributes{.parameter = position, .axis = axis}));
      };
      axes.shape_.push_back(read(Op::shape));
      axes.strides_.push_back(read(Op::stride));
    }
    return axes;
  }

  static Axes row_major(const SliceState& container, Span<ir::Value> shape) {
    Trace& trace = Trace::current();
    const ir::Function& function = trace.function();
    Axes axes;
    axes.shape_.resize(shape.size());
    axes.strides_.resize(shape.size());
    ir::Value stride = trace.constant(trace.index_type(), 1);
    ir::Value overflow = trace.zero(trace.index_type());
    u64 volume = 1;  // It saturates if an extent is not a constant.
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const bool is_known = function.is_constant(shape[axis]);
      const u64 known = is_known ? function.constant_bits(shape[axis]) : ~u64{0};
      const ir::Value extent =
          is_known ? resolve(literal(Number::from_bits(trace.type(shape[axis]).scalar, known), declared_type<usize>))
                   : saturate(shape[axis], function.index_type());
      axes.shape_[axis] = to_handle(extent);
      axes.strides_[axis] = to_handle(stride);
      overflow = trace.value(Op::bit_or, {overflow, trace.value(Op::mul_hi, {stride, extent})});
      stride = trace.value(Op::mul, {stride, extent});
      volume = saturating_product(volume, known);
    }
    const ir::Value accessible_size = resolve(container.accessible_size);
    if (container.parents.empty() && function.is_constant(accessible_size) &&
        volume <= function.constant_bits(accessible_size))
      return axes;

    // Offsets would wrap in a view with a negative extent, or with more elements than a size can count. Every access to
    // such a view is out of bounds.
    const ir::Value zero = trace.zero(trace.index_type());
    const ir::Value largest = trace.constant(trace.index_type(), highest(function.index_type()) / 2);
    const ir::Value is_valid = trace.value(
        Op::bit_and, {trace.value(Op::equal, {overflow, zero}), trace.value(Op::less_equal, {stride, largest})});
    axes.offset_limit_ = to_handle(trace.value(Op::select, {is_valid, accessible_size, zero}));
    return axes;
  }

  std::size_t rank() const { return shape_.size(); }
  ir::Value shape(ir::Value axis) const { return at_axis(shape_, axis); }
  /// Code that computes its own offsets would walk a reversed axis forwards, so it is refused.
  ir::Value stride(ir::Value axis) const {
    if (reversed_.any()) {
      Trace::current().fail(
          {"the strides of a tensor were read, but one of them is negative. Index it by coordinates, read "
           "the strides of its unflipped(), or pass a copy made with ops::copy"});
    }
    return at_axis(strides_, axis);
  }
  ir::ReversedAxes reversed() const { return reversed_; }

  Axes unflipped() const {
    Axes forward = *this;
    forward.reversed_ = {};
    return forward;
  }

  LValue at(const SliceState& container, Span<ir::Value> coordinates) const {
    Trace& trace = Trace::current();
    ir::Value offset = trace.zero(trace.index_type());
    if (coordinates.size() != rank()) {
      trace.fail({"a tensor of rank ", rank(), " was given ", coordinates.size(),
                  " coordinates. Give one for each axis, or pass a view of rank ", coordinates.size()});
    }
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      ir::Value coordinate = trace.cast(coordinates[axis], trace.index_type().scalar);
      if (reversed_.has(axis)) {
        const ir::Value last = trace.value(Op::sub, {resolve(shape_[axis]), trace.constant(trace.index_type(), 1)});
        coordinate = trace.value(Op::sub, {last, coordinate});
      }
      const ir::Value term = trace.value(Op::mul, {coordinate, resolve(strides_[axis])});
      offset = axis == 0 ? term : trace.value(Op::add, {offset, term});
    }
    ir::Value pointer = container.pointer_to(offset);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const u32 subject = trace.intern(text({"axis ", axis, " of ", trace.function().texts[container.subject]}));
      pointer = guard(pointer, coordinates[axis], resolve(shape_[axis]), subject, Check::on);
    }
    if (offset_limit_.value) pointer = container.guarded(pointer, offset, resolve(offset_limit_), Check::on);
    return {.pointer = to_handle(pointer), .cache = container.cache};
  }

 private:
  static ir::Value at_axis(const std::vector<Handle>& by_axis, ir::Value axis) {
    Trace& trace = Trace::current();
    const ir::Function& function = trace.function();
    if (function.is_constant(axis) && function.constant_bits(axis) < by_axis.size()) {
      return resolve(by_axis[function.constant_bits(axis)]);
    }
    ir::Value picked = trace.zero(trace.index_type());
    for (std::size_t k = 0; k < by_axis.size(); ++k) {
      const ir::Value is_this = compare(Op::equal, axis, trace.constant(trace.index_type(), k));
      picked = trace.value(Op::select, {is_this, resolve(by_axis[k]), picked});
    }
    return guard(picked, axis, trace.constant(trace.index_type(), by_axis.size()), trace.intern("the axes of a tensor"),
                 Check::on);
  }

  std::vector<Handle> shape_, strides_;
  ir::ReversedAxes reversed_;
  // The limit for offsets. It is empty if the launch or the trace has shown that they all lie within the container.
  Handle offset_limit_;
};

}  // namespace cube::detail::record
