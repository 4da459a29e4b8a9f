// The public functions select, partition and unique, which keep some elements in their order and count them.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/select/kernel.hpp>
#include <cube/ops/structs.hpp>

namespace cube::concepts {

/// A lambda that takes device values of the types `A`, and gives a bool.
template <class F, class... A>
concept DevicePredicate = requires(const F& f) {
  requires std::same_as < value_t<decltype(f(std::declval<Var<A>>()...))>,
  bool > ;
};

/// A Buffer or a TensorView of scalars or of structs.
template <class H>
concept SelectableData = ScalarData<H> || StructData<H>;

/// What picks elements of `In`: a predicate, or a Buffer or TensorView of bools or integers as flags.
template <class S, class In>
concept Selector = DataOf<S, bool> || IntegerData<S> || DevicePredicate<S, typename In::value_type>;

}  // namespace cube::concepts

namespace cube::ops {
namespace detail {

/// Without this, `ops::select` would hide the language's `select` from the kernels in this namespace.
using cube::select;

/// The arguments of a selection, checked against each other.
template <class Element, class Count>
class SelectCall {
 public:
  template <class In, class Kept, class CountHandle, class... Rest>
  SelectCall(const DeviceOrStream& on, const char* name, const In& in, const CountHandle& count, const Kept& kept,
             const Rest&... rest)
      : on_(on),
        name_(name),
        in_(as_stored(in)),
        kept_(list_view(name, kept)),
        rest_(list_view(name, rest)...),
        count_(count_view(name, count, in.size())) {
    check_devices(name, on,
                  {{"the input", in.device()},
                   {"the output", kept.device()},
                   {"the second output", rest.device()}...,
                   {"the count", count.device()}});
    check_separate_outputs(name, count_, kept_, as_stored(rest)...);
  }

  template <class Selector>
  void keep_selected(const Selector& selector) const {
    if constexpr (concepts::ScalarData<Selector>) {
      const auto flags = as_stored(selector);
      check_same_elements(name_, "flags", in_.shape(), flags.shape());
      check_devices(name_, on_, {{"the list of flags", selector.device()}});
      const auto is_set = [](const auto&, const auto& flag) { return flag != 0; };
      const auto test = KeepTest<stored_t<element_t<Selector>>>::stateless(is_set, Bounds::unchecked);
      launch_select(on_, Selection::by_flag, test, readable(flags), readable(in_), kept_, rest_, count_);
    } else {
      keep_if(Selection::by_value, [&](const Var<T>&, const Var<T>& own) { return selector(element(own)); });
    }
  }

  template <class Equal>
  void keep_heads(const Equal& equal) const {
    keep_if(Selection::by_neighbour,
            [&](const Var<T>& before, const Var<T>& own) { return !equal(element(before), element(own)); });
  }

 private:
  using T = stored_t<Element>;

  static Var<Element> element(const Var<T>& stored) {
    if constexpr (concepts::Struct<T>) {
      return stored;
    } else {
      return cast<Element>(stored);
    }
  }

  template <class Test>
  void keep_if(Selection selection, const Test& test) const {
    const TensorView<T> in = readable(in_);
    launch_select(on_, selection, KeepTest<T>::traced(name_, on_.target(), test), in, in, kept_, rest_, count_);
  }

  template <class U>
  TensorView<U> readable(const TensorView<U>& input) const {
    if (!input.is_reversed() && !overlaps(input, kept_) && !overlaps(input, count_) &&
        !(rest_ && overlaps(input, *rest_)))
      return flattened(input);
    if constexpr (concepts::Struct<U>) {
      return flattened(contiguous_copy(on_, input));
    } else {
      return flattened(scratch_copy(on_, input));
    }
  }

  const DeviceOrStream& on_;
  const char* name_;
  TensorView<T> in_, kept_;
  std::optional<TensorView<T>> rest_;
  TensorView<Count> count_;
};

template <class In, class Count>
using select_call_t = SelectCall<element_t<In>, element_t<Count>>;

}  // namespace detail

// These take the input in row-major order, and fill their outputs from the start. If an output has too little room, the
// next wait throws a BoundsError. `count` has one element, which gets the number of results in `out`.

/// Keeps the elements for which the predicate holds, or whose flag is not zero.
template <concepts::SelectableData In, concepts::Selector<In> S, concepts::DataLike<In> Out,
          concepts::IntegerData Count>
void select(const DeviceOrStream& on, const S& selector, const In& in, const Out& out, const Count& count) {
  detail::select_call_t<In, Count>(on, "select", in, count, out).keep_selected(selector);
}
template <concepts::SelectableData In, concepts::Selector<In> S, concepts::DataLike<In> Out,
          concepts::IntegerData Count>
void select(const S& selector, const In& in, const Out& out, const Count& count) {
  ops::select(count.device(), selector, in, out, count);
}

template <class Unused = void>
detail::WrongArguments select(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::select takes (selector, in, out, count): a lambda that returns a bool, or flags of bools "
                "or integers; Buffers or TensorViews of one element type; and one of integers");
  return {};
}

/// As `select`, and the other elements go to `rest`, also in their order.
template <concepts::SelectableData In, concepts::Selector<In> S, concepts::DataLike<In> Out,
          concepts::DataLike<In> Rest, concepts::IntegerData Count>
void partition(const DeviceOrStream& on, const S& selector, const In& in, const Out& out, const Rest& rest,
               const Count& count) {
  detail::select_call_t<In, Count>(on, "partition", in, count, out, rest).keep_selected(selector);
}
template <concepts::SelectableData In, concepts::Selector<In> S, concepts::DataLike<In> Out,
          concepts::DataLike<In> Rest, concepts::IntegerData Count>
void partition(const S& selector, const In& in, const Out& out, const Rest& rest, const Count& count) {
  ops::partition(count.device(), selector, in, out, rest, count);
}

template <class Unused = void>
detail::WrongArguments partition(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::partition takes (selector, in, out, rest, count): a lambda that returns a bool, or flags "
                "of bools or integers; three Buffers or TensorViews of one element type; and one of integers");
  return {};
}

/// Drops each element that equals the one before it in the input, by `equal(before, own)` or by `==`.
template <concepts::ScalarData In, concepts::DevicePredicate<detail::element_t<In>, detail::element_t<In>> Equal,
          concepts::DataLike<In> Out, concepts::IntegerData Count>
void unique(const DeviceOrStream& on, const Equal& equal, const In& in, const Out& out, const Count& count) {
  detail::select_call_t<In, Count>(on, "unique", in, count, out).keep_heads(equal);
}
template <concepts::ScalarData In, concepts::DevicePredicate<detail::element_t<In>, detail::element_t<In>> Equal,
          concepts::DataLike<In> Out, concepts::IntegerData Count>
void unique(const Equal& equal, const In& in, const Out& out, const Count& count) {
  ops::unique(count.device(), equal, in, out, count);
}
template <concepts::ScalarData In, concepts::DataLike<In> Out, concepts::IntegerData Count>
void unique(const DeviceOrStream& on, const In& in, const Out& out, const Count& count) {
  const auto equal = [](const auto& a, const auto& b) { return a == b; };
  ops::unique(on, equal, in, out, count);
}
template <concepts::ScalarData In, concepts::DataLike<In> Out, concepts::IntegerData Count>
void unique(const In& in, const Out& out, const Count& count) {
  ops::unique(count.device(), in, out, count);
}

template <class Unused = void>
detail::WrongArguments unique(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::unique takes ([equal,] in, out, count): a lambda of two values that returns a bool, "
                "Buffers or TensorViews of one scalar type, and one of integers");
  return {};
}

}  // namespace cube::ops
