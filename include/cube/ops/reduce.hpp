// sum, min, max, mean, argmin, argmax and reduce, along one axis or over everything.
#pragma once

#include <algorithm>
#include <concepts>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/reduction.hpp>
#include <limits>
#include <optional>

namespace cube::ops {
namespace detail {

/// Only bools reduce to a bool.
template <class Out, class In>
concept ResultOf = NumberData<Out> ||(Data<Out>&& std::same_as<element_t<In>, bool>);

/// The arguments of a reduction, checked against each other.
template <class In, class Out>
class ReductionCall {
 public:
  /// A negative axis counts from the last.
  template <class Handle>
  ReductionCall(const char* name, const TensorView<In>& in, std::optional<i64> axis, const Handle& out)
      : in_(in), out_(output_view(name, out, result_shape(name, axis))) {
    if (!axis && count_of(shape_of(out_)) != 1) {
      refuse(name, {"over all of the input ", shape_text(in), " there is one result, but the output has the shape ",
                    shape_text(out_), ". Give it one element, or name an axis"});
    }
    if (!axis) return;
    const Shape result = result_shape(name, axis);
    axis_ = *axis < 0 ? *axis + in.rank() : *axis;
    if (out_.rank() == in.rank() && out_.shape(*axis_) == 1 && Layout(out_).without(*axis_).shape == result)
      out_ = Layout(out_).without(*axis_).over(out_);
    if (shape_of(out_) != result) {
      refuse(name, {"along axis ", *axis, ", the input ", shape_text(in), " gives the shape ", list_text(result),
                    ", but the output has ", shape_text(out_), ". Give it the input's shape without that axis"});
    }
  }

  /// The elements behind each result.
  u64 length() const { return axis_ ? in_.shape(*axis_) : count_of(shape_of(in_)); }

  /// For a function that has no result for no elements. As in NumPy, it refuses even if no result is asked for.
  void expect_elements(const char* name, const char* remedy) const {
    if (length() != 0) return;
    refuse(name, {"the input ", shape_text(in_), " has no elements",
                  axis_ ? cube::detail::text({" along axis ", *axis_}) : "", ", so there is no result. ", remedy});
  }

  template <class Acc>
  void run(const DeviceOrStream& on, const Reducer<Acc>& how) const {
    if (count_of(shape_of(out_)) == 0) return;
    const TensorView<In> in = apart_from(on, in_, out_);
    const Layout from(in), to(out_);
    ReductionAxes axes{from.along({}).merged(), from.merged(), to.merged()};
    if (axis_) {
      const Layout kept = from.without(*axis_);
      const AxisOrder order = kept.memory_order();
      axes = {kept.along(order).merged(), from.along({*axis_}).merged(), to.along(order).merged()};
    } else if (!is_position(how.outcome)) {
      axes.reduced = from.along(from.memory_order()).merged();
    }
    if (length() == 0) axes.reduced.shape = axes.reduced.strides = {0};
    run_reduction(on, how, axes, in, out_);
  }

 private:
  Shape result_shape(const char* name, std::optional<i64> axis) const {
    if (!axis) return {};
    if (*axis < -in_.rank() || *axis >= in_.rank()) {
      refuse(name, {"the input ", shape_text(in_), " has no axis ", *axis,
                    ". Axes count from 0, or from -1 backwards; a Buffer has only one"});
    }
    return Layout(in_).without(*axis < 0 ? *axis + in_.rank() : *axis).shape;
  }

  TensorView<In> in_;
  TensorView<Out> out_;
  std::optional<u64> axis_;
};

/// An axis of any integer type, or none.
struct Axis {
  Axis() = default;
  template <std::integral I>
  Axis(I given) : number(given > 0 ? static_cast<i64>(std::min<u64>(given, std::numeric_limits<i64>::max())) : given) {}

  std::optional<i64> number;
};

template <Data In, Data Out>
auto reduction_call(const char* name, const In& in, Axis axis, const Out& out) {
  return ReductionCall<stored_t<element_t<In>>, stored_t<element_t<Out>>>(name, stored(in), axis.number, out);
}

/// What no `T` is beyond, in the type that it is computed in.
template <class T>
constexpr computed_t<T> extreme(bool is_upper) {
  using Limits = std::numeric_limits<computed_t<T>>;
  if constexpr (Limits::has_infinity) {
    return is_upper ? Limits::infinity() : -Limits::infinity();
  } else {
    return is_upper ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
  }
}

template <class In, class Out>
void run_extreme(const DeviceOrStream& on, bool is_min, const In& in, Axis axis, const Out& out) {
  using Acc = computed_t<element_t<In>>;
  const char* const name = is_min ? "min" : "max";
  const auto call = reduction_call(name, in, axis, out);
  call.expect_elements(name, "Test for that first, or call ops::reduce with an identity");
  call.run(on, Reducer<Acc>{extreme_of<Acc>(is_min), extreme<element_t<In>>(is_min)});
}

template <class In, class Out>
void run_first_extreme(const DeviceOrStream& on, bool is_min, const In& in, Axis axis, const Out& out) {
  using Acc = computed_t<element_t<In>>;
  const char* const name = is_min ? "argmin" : "argmax";
  const auto call = reduction_call(name, in, axis, out);
  call.expect_elements(name, "Test for that first");
  if (call.length() - 1 > static_cast<u64>(std::numeric_limits<element_t<Out>>::max())) {
    refuse(name, {"a position among ", call.length(), " elements does not fit in ",
                  name_of(cube::detail::scalar_of<element_t<Out>>()), ". Give the output a wider type"});
  }
  call.run(on, Reducer<Acc>{extreme_of<Acc>(is_min), extreme<element_t<In>>(is_min),
                            is_min ? Outcome::first_min : Outcome::first_max});
}

}  // namespace detail

// Each of these reduces along `axis`, which the output lacks or has with an extent of 1. Without an axis, it reduces
// all elements into an output of one.

/// Floats are added in f32, or in f64 if either side is that. Integers are added in the output's type.
template <detail::Data In, detail::NumberData Out>
void sum(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  using namespace detail;
  using Acc = sum_t<element_t<In>, element_t<Out>>;
  reduction_call("sum", in, axis, out).run(on, Reducer<Acc>{addition<Acc>(), 0});
}

/// Integers are added in f64.
template <detail::Data In, detail::NumberData Out>
void mean(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  using namespace detail;
  using Acc = sum_t<element_t<In>, real_t<element_t<Out>>>;
  const auto call = reduction_call("mean", in, axis, out);
  if constexpr (IntegerData<Out>)
    call.expect_elements("mean", "Test for that first, or give it an output of floats, which gets NaN");
  call.run(on, Reducer<Acc>{addition<Acc>(), 0, Outcome::mean, static_cast<Acc>(call.length())});
}

/// NaN if any element is. There must be an element.
template <detail::Data In, detail::ResultOf<In> Out>
void min(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  detail::run_extreme(on, true, in, axis, out);
}
template <detail::Data In, detail::ResultOf<In> Out>
void max(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  detail::run_extreme(on, false, in, axis, out);
}

/// The position of the first NaN, or else of the first least or largest element, along the axis or in row-major order.
template <detail::Data In, detail::IntegerData Out>
void argmin(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  detail::run_first_extreme(on, true, in, axis, out);
}
template <detail::Data In, detail::IntegerData Out>
void argmax(const DeviceOrStream& on, const In& in, detail::Axis axis, const Out& out) {
  detail::run_first_extreme(on, false, in, axis, out);
}

#define CUBE_DETAIL_OVERLOADS(name, Result)                           \
  template <detail::Data In, Result Out>                              \
  void name(const DeviceOrStream& on, const In& in, const Out& out) { \
    ops::name(on, in, detail::Axis(), out);                           \
  }                                                                   \
  template <detail::Data In, Result Out>                              \
  void name(const In& in, detail::Axis axis, const Out& out) {        \
    ops::name(out.device(), in, axis, out);                           \
  }                                                                   \
  template <detail::Data In, Result Out>                              \
  void name(const In& in, const Out& out) {                           \
    ops::name(out.device(), in, detail::Axis(), out);                 \
  }
CUBE_DETAIL_OVERLOADS(sum, detail::NumberData)
CUBE_DETAIL_OVERLOADS(mean, detail::NumberData)
CUBE_DETAIL_OVERLOADS(min, detail::ResultOf<In>)
CUBE_DETAIL_OVERLOADS(max, detail::ResultOf<In>)
CUBE_DETAIL_OVERLOADS(argmin, detail::IntegerData)
CUBE_DETAIL_OVERLOADS(argmax, detail::IntegerData)
#undef CUBE_DETAIL_OVERLOADS

namespace detail {

/// What `reduce` gives its operator.
template <class Out>
using operand_t = std::conditional_t<cube::detail::SmallFloat<element_t<Out>>, f32, element_t<Out>>;

template <class F, class N, class In, class Out>
concept Reduces = Data<In> && ResultOf<Out, In> && NumberFor<N, Out> && Computes<F, operand_t<Out>, operand_t<Out>>;

}  // namespace detail

/// `f(a, b)` must be associative and commutative, and `f(identity, a)` must be `a`. It works in the output's type, or
/// for the small floats in f32.
template <class F, class N, class In, class Out>
requires detail::Reduces<F, N, In, Out>
void reduce(const DeviceOrStream& on, const F& f, N identity, const In& in, detail::Axis axis, const Out& out) {
  using namespace detail;
  using T = operand_t<Out>;
  using Acc = stored_t<T>;
  const auto call = reduction_call("reduce", in, axis, out);
  const auto on_stored = [&](const Var<Acc>& a, const Var<Acc>& b) {
    return cast<T>(f(Var<T>(cast<T>(a)), Var<T>(cast<T>(b))));
  };
  call.run(on, Reducer<Acc>{Operator<Acc>::traced("ops_reduce", out.device().target(), on_stored),
                            number_as<T>("reduce", identity)});
}
template <class F, class N, class In, class Out>
requires detail::Reduces<F, N, In, Out>
void reduce(const DeviceOrStream& on, const F& f, N identity, const In& in, const Out& out) {
  ops::reduce(on, f, identity, in, detail::Axis(), out);
}
template <class F, class N, class In, class Out>
requires detail::Reduces<F, N, In, Out>
void reduce(const F& f, N identity, const In& in, detail::Axis axis, const Out& out) {
  ops::reduce(out.device(), f, identity, in, axis, out);
}
template <class F, class N, class In, class Out>
requires detail::Reduces<F, N, In, Out>
void reduce(const F& f, N identity, const In& in, const Out& out) {
  ops::reduce(out.device(), f, identity, in, detail::Axis(), out);
}

}  // namespace cube::ops
