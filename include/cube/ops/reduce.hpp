// The public reductions: sum, mean, min, max, argmin, argmax and reduce, along one axis or over all elements.
#pragma once

#include <algorithm>
#include <concepts>
#include <cube/ops/map/overlap.hpp>
#include <cube/ops/reduce/plan.hpp>
#include <limits>
#include <optional>

namespace cube::proxy {

/// An axis of any integer type, or none. A negative one counts from the last.
struct ReductionAxis {
  ReductionAxis() = default;
  template <std::integral I>
  ReductionAxis(I given)
      : number(given > 0 ? static_cast<i64>(std::min<u64>(given, std::numeric_limits<i64>::max())) : given) {}

  std::optional<i64> number;
};

}  // namespace cube::proxy

namespace cube::ops::detail {

/// The arguments of a reduction, checked against each other.
template <class InHandle, class OutHandle>
class ReductionCall {
 public:
  ReductionCall(const char* name, const InHandle& in, proxy::ReductionAxis axis, const OutHandle& out)
      : name_(name),
        in_(as_stored(in)),
        axis_(checked_axis(axis.number)),
        out_(output_view(name, out, result_shape())) {
    if (!axis_) {
      if (out_.size() == 1) return;
      refuse(name, "over all of the input ", in_.shape(), " there is one result, but the output has the shape ",
             out_.shape(), ". Give it one element, or name an axis");
    }
    const Shape result = result_shape();
    if (out_.rank() == in_.rank() && out_.shape(*axis_) == 1 && out_.squeeze(*axis_).shape() == result)
      out_ = out_.squeeze(*axis_);
    if (out_.shape() != result) {
      refuse(name, "along axis ", *axis.number, ", the input ", in_.shape(), " gives the shape ", result,
             ", but the output has ", out_.shape(), ". Give it the input's shape without that axis");
    }
  }

  std::optional<u64> axis() const { return axis_; }
  /// Without the axis.
  const auto& output() const { return out_; }

  /// The number of elements that make up each result.
  u64 length() const { return axis_ ? in_.shape(*axis_) : in_.size(); }

  /// For a reduction that has no result for zero elements. As NumPy does, it refuses even if the output is empty.
  void require_elements(const char* remedy) const {
    if (length() != 0) return;
    refuse(name_, "the input ", in_.shape(), " has no elements", axis_ ? message(" along axis ", *axis_) : "",
           ", so there is no result. ", remedy);
  }

  template <class Acc>
  void run(const DeviceOrStream& on, const Reducer<Acc>& reducer) const {
    if (out_.size() == 0) return;
    if constexpr (!std::is_same_v<OutHandle, Buffer<element_t<OutHandle>>>) {
      if (out_.is_reversed()) {
        return write_reversed(name_, on, out_, [&](const auto& to) {
          ReductionCall redirected = *this;
          redirected.out_ = to;
          redirected.run(on, reducer);
        });
      }
    }
    const auto in = unaliased(on, in_, out_);
    const Layout from(in), to(out_);
    ReductionAxes axes{from.with_axes({}).coalesced(), from.coalesced(), to.coalesced()};
    if (axis_) {
      const Layout kept = from.without_axis(*axis_);
      const AxisOrder order = kept.memory_order();
      axes = {kept.with_axes(order).coalesced(), from.with_axes({*axis_}).coalesced(), to.with_axes(order).coalesced()};
    } else if (!is_position(reducer.result)) {
      // Only a position depends on the row-major order, so other reductions follow the order of memory.
      axes.reduced = from.with_axes(from.memory_order()).coalesced();
    }
    if (length() == 0) axes.reduced.shape = axes.reduced.strides = {0};
    run_reduction(on, reducer, axes, in, out_);
  }

 private:
  std::optional<u64> checked_axis(std::optional<i64> axis) const {
    if (!axis) return {};
    if (*axis < -in_.rank() || *axis >= in_.rank()) {
      refuse(name_, "the input ", in_.shape(), " has no axis ", *axis,
             ". Axes count from 0, or from -1 backwards; a Buffer has only one");
    }
    return *axis < 0 ? *axis + in_.rank() : *axis;
  }

  Shape result_shape() const { return axis_ ? Layout::unflipped(in_).without_axis(*axis_).shape : Shape(); }

  const char* name_;
  TensorView<stored_t<element_t<InHandle>>> in_;
  std::optional<u64> axis_;
  TensorView<stored_t<element_t<OutHandle>>> out_;
};

/// The reducer for the minimum or the maximum of elements of type `T`.
template <class T>
Reducer<compute_t<T>> extremum_reducer(bool is_min, ReductionResult result) {
  using Acc = compute_t<T>;
  using Limits = std::numeric_limits<Acc>;
  if constexpr (Limits::has_infinity) {
    return {extremum<Acc>(is_min), is_min ? Limits::infinity() : -Limits::infinity(), result};
  } else {
    return {extremum<Acc>(is_min), is_min ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min(), result};
  }
}

template <class In, class Out>
void run_min_or_max(const DeviceOrStream& on, bool is_min, const In& in, proxy::ReductionAxis axis, const Out& out) {
  const ReductionCall call(is_min ? "min" : "max", in, axis, out);
  call.require_elements("Test for that first, or call ops::reduce with an identity");
  call.run(on, extremum_reducer<element_t<In>>(is_min, ReductionResult::value));
}

template <class In, class Out>
void run_arg_min_or_max(const DeviceOrStream& on, bool is_min, const In& in, proxy::ReductionAxis axis,
                        const Out& out) {
  const char* const name = is_min ? "argmin" : "argmax";
  const ReductionCall call(name, in, axis, out);
  call.require_elements("Test for that first");
  if (!fits_element<element_t<Out>>(call.length() - 1)) {
    refuse(name, "a position among ", call.length(), " elements does not fit in ", element_name<element_t<Out>>(),
           ". Give the output a wider type");
  }
  call.run(on, extremum_reducer<element_t<In>>(is_min, is_min ? ReductionResult::argmin : ReductionResult::argmax));
}

/// The type of the operands that `reduce` gives the user's lambda.
template <class Out>
using reduce_operand_t = std::conditional_t<concepts::SmallFloat<element_t<Out>>, f32, element_t<Out>>;

}  // namespace cube::ops::detail

namespace cube::concepts {

/// Any numbers can hold the result of a reduction, but bools only that of bools.
template <class Out, class In>
concept ReductionOutput = NumberData<Out> ||(ScalarData<Out>&& DataOf<In, bool>);

template <class F, class N, class In, class Out>
concept ReduceArguments = ScalarData<In> && ReductionOutput<Out, In> && NumberFor<N, Out> &&
    ScalarFunction<F, ops::detail::reduce_operand_t<Out>, ops::detail::reduce_operand_t<Out>>;

}  // namespace cube::concepts

namespace cube::ops {

// Each of these reduces along `axis`, which the output lacks or has with an extent of 1. Without an axis, it reduces
// all elements into an output of one.

/// Floats are added in f32, or in f64 if either side is that. Integers are added in the output's type.
template <concepts::ScalarData In, concepts::NumberData Out>
void sum(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  using namespace detail;
  using Acc = accumulator_t<element_t<In>, element_t<Out>>;
  ReductionCall("sum", in, axis, out).run(on, Reducer<Acc>{addition<Acc>(), 0});
}

/// Integers are added in f64.
template <concepts::ScalarData In, concepts::NumberData Out>
void mean(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  using namespace detail;
  using Acc = accumulator_t<element_t<In>, real_t<element_t<Out>>>;
  const ReductionCall call("mean", in, axis, out);
  if constexpr (concepts::IntegerData<Out>)
    call.require_elements("Test for that first, or give it an output of floats, which gets NaN");
  call.run(on, Reducer<Acc>{addition<Acc>(), 0, ReductionResult::mean, static_cast<Acc>(call.length())});
}

/// The result is NaN if any element is. There must be at least one element.
template <concepts::ScalarData In, concepts::ReductionOutput<In> Out>
void min(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  detail::run_min_or_max(on, true, in, axis, out);
}
template <concepts::ScalarData In, concepts::ReductionOutput<In> Out>
void max(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  detail::run_min_or_max(on, false, in, axis, out);
}

/// The position of the first NaN, or else of the first smallest or largest element, along the axis or in row-major
/// order.
template <concepts::ScalarData In, concepts::IntegerData Out>
void argmin(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  detail::run_arg_min_or_max(on, true, in, axis, out);
}
template <concepts::ScalarData In, concepts::IntegerData Out>
void argmax(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  detail::run_arg_min_or_max(on, false, in, axis, out);
}

// The overloads without a stream, without an axis, or without either.
#define CUBE_DETAIL_OVERLOADS(name, Result)                            \
  template <concepts::ScalarData In, Result Out>                       \
  void name(const DeviceOrStream& on, const In& in, const Out& out) {  \
    ops::name(on, in, proxy::ReductionAxis(), out);                    \
  }                                                                    \
  template <concepts::ScalarData In, Result Out>                       \
  void name(const In& in, proxy::ReductionAxis axis, const Out& out) { \
    ops::name(out.device(), in, axis, out);                            \
  }                                                                    \
  template <concepts::ScalarData In, Result Out>                       \
  void name(const In& in, const Out& out) {                            \
    ops::name(out.device(), in, proxy::ReductionAxis(), out);          \
  }
CUBE_DETAIL_OVERLOADS(sum, concepts::NumberData)
CUBE_DETAIL_OVERLOADS(mean, concepts::NumberData)
CUBE_DETAIL_OVERLOADS(min, concepts::ReductionOutput<In>)
CUBE_DETAIL_OVERLOADS(max, concepts::ReductionOutput<In>)
CUBE_DETAIL_OVERLOADS(argmin, concepts::IntegerData)
CUBE_DETAIL_OVERLOADS(argmax, concepts::IntegerData)
#undef CUBE_DETAIL_OVERLOADS

/// `f(a, b)` must be associative and commutative, and `f(identity, a)` must be `a`. It works in the output's type, or
/// for the small floats in f32.
template <class F, class N, class In, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void reduce(const DeviceOrStream& on, const F& f, N identity, const In& in, proxy::ReductionAxis axis, const Out& out) {
  using namespace detail;
  using T = reduce_operand_t<Out>;
  using Acc = stored_t<T>;
  const ReductionCall call("reduce", in, axis, out);
  const auto on_stored = [&](const Var<Acc>& a, const Var<Acc>& b) {
    return cast<T>(f(Var<T>(cast<T>(a)), Var<T>(cast<T>(b))));
  };
  call.run(on, Reducer<Acc>{BinaryOp<Acc>::traced("ops_reduce", on.target(), on_stored),
                            checked_number<T>("reduce", identity)});
}
template <class F, class N, class In, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void reduce(const DeviceOrStream& on, const F& f, N identity, const In& in, const Out& out) {
  ops::reduce(on, f, identity, in, proxy::ReductionAxis(), out);
}
template <class F, class N, class In, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void reduce(const F& f, N identity, const In& in, proxy::ReductionAxis axis, const Out& out) {
  ops::reduce(out.device(), f, identity, in, axis, out);
}
template <class F, class N, class In, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void reduce(const F& f, N identity, const In& in, const Out& out) {
  ops::reduce(out.device(), f, identity, in, proxy::ReductionAxis(), out);
}

template <class Unused = void>
detail::WrongArguments sum(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::sum takes (in, [axis,] out): Buffers or TensorViews of scalars, and an integer axis. "
                "The output cannot be of bool. Structs need <cube/ops/structs.hpp>, and members that are all of one "
                "type of number. If their types are mixed, pick a member with ops::map, and sum that");
  return {};
}

template <class Unused = void>
detail::WrongArguments mean(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::mean takes (in, [axis,] out): Buffers or TensorViews of scalars, and an integer axis. "
                "The output cannot be of bool");
  return {};
}

template <class Unused = void>
detail::WrongArguments min(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::min takes (in, [axis,] out): Buffers or TensorViews of scalars, and an integer axis. "
                "The output can be of bool only if the input is");
  return {};
}

template <class Unused = void>
detail::WrongArguments max(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::max takes (in, [axis,] out): Buffers or TensorViews of scalars, and an integer axis. "
                "The output can be of bool only if the input is");
  return {};
}

template <class Unused = void>
detail::WrongArguments argmin(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::argmin takes (in, [axis,] out): a Buffer or TensorView of scalars, an integer axis, "
                "and a Buffer or TensorView of integers");
  return {};
}

template <class Unused = void>
detail::WrongArguments argmax(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::argmax takes (in, [axis,] out): a Buffer or TensorView of scalars, an integer axis, "
                "and a Buffer or TensorView of integers");
  return {};
}

template <class Unused = void>
detail::WrongArguments reduce(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::reduce takes (f, identity, in, [axis,] out): a lambda of two values that returns a "
                "scalar, a host number, Buffers or TensorViews of scalars, and an integer axis. The identity may "
                "be a float only for an output of floats, and the output can be of bool only if the input is");
  return {};
}

}  // namespace cube::ops
