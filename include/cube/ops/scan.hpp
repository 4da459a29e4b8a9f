// The public scans: running sums, or running results of any associative operator, over all elements, along an axis or
// within segments.
#pragma once

#include <concepts>
#include <cube/ops/reduce.hpp>
#include <cube/ops/scan/axis.hpp>
#include <cube/ops/scan/offsets.hpp>

namespace cube::ops {

/// Makes a scan start again wherever a key differs from the one before it. There is a key for each element.
template <concepts::ScalarData Keys>
struct ByKey {
  explicit ByKey(const Keys& given) : keys(given) {}
  Keys keys;
};

/// Makes a scan start again at each offset. They rise from 0 to the number of elements, as a CSR matrix's do.
template <concepts::IntegerData Offsets>
struct ByOffsets {
  explicit ByOffsets(const Offsets& given) : offsets(given) {}
  Offsets offsets;
};

namespace detail {

/// The scope of a scan that is given none.
struct AllElements {};

template <class Scope>
inline constexpr bool is_scan_scope = std::integral<Scope> || std::same_as<Scope, AllElements>;
template <class Keys>
inline constexpr bool is_scan_scope<ByKey<Keys>> = true;
template <class Offsets>
inline constexpr bool is_scan_scope<ByOffsets<Offsets>> = true;

/// The arguments of a scan, checked against each other.
template <class T, class In, class Out>
class ScanCall {
 public:
  template <class InHandle, class OutHandle>
  ScanCall(const DeviceOrStream& on, const char* name, const Scan<T>& scan, const InHandle& in, const OutHandle& out)
      : on_(on), name_(name), scan_(scan), in_(as_stored(in)), out_(output_view(name, out, in_.shape())) {
    check_same_elements(name, "output", in_.shape(), out_.shape());
    check_devices(name, on, {{"the input", in.device()}, {"the output", out.device()}});
  }

  void run(AllElements) const {
    if (in_.size() != 0) scan_long_rows(on_, scan_, 1, unaliased_or_in_place(on_, in_, out_), out_);
  }

  void run(proxy::ReductionAxis axis) const {
    const i64 number = *axis.number, rank = in_.rank();
    if (number < -rank || number >= rank)
      refuse(name_, "the input ", in_.shape(), " has no axis ", number, ". Axes count from 0, or from -1 backwards");
    if (out_.shape() != in_.shape()) {
      refuse(name_, "the input has the shape ", in_.shape(), " and the output ", out_.shape(),
             ". Along an axis, give the output the input's shape");
    }
    if (in_.size() != 0) scan_along(on_, scan_, (number + rank) % rank, unaliased_or_in_place(on_, in_, out_), out_);
  }

  template <class Keys>
  void run(const ByKey<Keys>& scope) const {
    const auto keys = as_stored(scope.keys);
    check_same_elements(name_, "keys", in_.shape(), keys.shape());
    check_devices(name_, on_, {{"the list of keys", scope.keys.device()}});
    // A cube reads the key before its tile, so the keys cannot be overwritten even in place.
    run_in_order(SegmentHeads<stored_t<element_t<Keys>>>{HeadKind::keys, 1, flattened(unaliased(on_, keys, out_))});
  }

  template <class Offsets>
  void run(const ByOffsets<Offsets>& scope) const {
    const auto offsets = as_view(scope.offsets);
    check_offsets_shape(name_, offsets.shape());
    check_devices(name_, on_, {{"the list of offsets", offsets.device()}});
    run_in_order(SegmentHeads<>{HeadKind::bits, 1, as_view(mark_heads(on_, offsets, in_.size()))});
  }

 private:
  template <class Key>
  void run_in_order(const SegmentHeads<Key>& heads) const {
    if (in_.size() != 0) launch_scan(on_, scan_, unaliased_or_in_place(on_, in_, out_), out_, heads);
  }

  const DeviceOrStream& on_;
  const char* name_;
  Scan<T> scan_;
  TensorView<In> in_;
  TensorView<Out> out_;
};

template <class T, class In, class Out>
using scan_call_t = ScanCall<T, stored_t<element_t<In>>, stored_t<element_t<Out>>>;

template <class In, class Scope, class Out>
void run_sum_scan(const DeviceOrStream& on, bool is_inclusive, const In& in, const Scope& scope, const Out& out) {
  // Narrow integers wrap to the same sums in 32 bits.
  using T = widened_t<accumulator_t<element_t<In>, element_t<Out>>>;
  const char* const name = is_inclusive ? "inclusive_sum" : "exclusive_sum";
  if (is_reversed(out))
    return write_reversed(name, on, out, [&](const auto& to) { run_sum_scan(on, is_inclusive, in, scope, to); });
  scan_call_t<T, In, Out>(on, name, {sum_operator<T>(), is_inclusive}, in, out).run(scope);
}

template <class F, class N, class In, class Scope, class Out>
void run_user_scan(const DeviceOrStream& on, bool is_inclusive, const F& f, N identity, const In& in,
                   const Scope& scope, const Out& out) {
  using T = reduce_operand_t<Out>;
  const char* const name = is_inclusive ? "inclusive_scan" : "exclusive_scan";
  if (is_reversed(out))
    return write_reversed(name, on, out,
                          [&](const auto& to) { run_user_scan(on, is_inclusive, f, identity, in, scope, to); });
  scan_call_t<T, In, Out>(on, name, {user_operator<T>(name, on.target(), f, identity), is_inclusive}, in, out)
      .run(scope);
}

}  // namespace detail
}  // namespace cube::ops

namespace cube::concepts {

/// Where a scan starts again: an axis of any integer type, an `ops::ByKey` or an `ops::ByOffsets`.
template <class Scope>
concept ScanScope = ops::detail::is_scan_scope<Scope>;

}  // namespace cube::concepts

namespace cube::ops {

// Without a scope, each of these runs through all elements in row-major order.

/// Each element of `out` gets the sum of the input up to and including its own position. The types are those of `sum`.
template <concepts::ScalarData In, concepts::ScanScope Scope, concepts::NumberData Out>
void inclusive_sum(const DeviceOrStream& on, const In& in, const Scope& scope, const Out& out) {
  detail::run_sum_scan(on, true, in, scope, out);
}

/// The same without the element at its own position, so the first result is zero.
template <concepts::ScalarData In, concepts::ScanScope Scope, concepts::NumberData Out>
void exclusive_sum(const DeviceOrStream& on, const In& in, const Scope& scope, const Out& out) {
  detail::run_sum_scan(on, false, in, scope, out);
}

/// `f(earlier, later)` must be associative, and with `identity` on either side it must give the other operand. The
/// types are those of `reduce`.
template <class F, class N, class In, concepts::ScanScope Scope, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void inclusive_scan(const DeviceOrStream& on, const F& f, N identity, const In& in, const Scope& scope,
                    const Out& out) {
  detail::run_user_scan(on, true, f, identity, in, scope, out);
}

/// The same without the element at its own position, so the first result is `identity`.
template <class F, class N, class In, concepts::ScanScope Scope, class Out>
requires concepts::ReduceArguments<F, N, In, Out>
void exclusive_scan(const DeviceOrStream& on, const F& f, N identity, const In& in, const Scope& scope,
                    const Out& out) {
  detail::run_user_scan(on, false, f, identity, in, scope, out);
}

// The overloads without a stream, without a scope, or without either.
#define CUBE_DETAIL_OVERLOADS(sum, scan)                                                      \
  template <concepts::ScalarData In, concepts::NumberData Out>                                \
  void sum(const DeviceOrStream& on, const In& in, const Out& out) {                          \
    ops::sum(on, in, detail::AllElements(), out);                                             \
  }                                                                                           \
  template <concepts::ScalarData In, concepts::ScanScope Scope, concepts::NumberData Out>     \
  void sum(const In& in, const Scope& scope, const Out& out) {                                \
    ops::sum(out.device(), in, scope, out);                                                   \
  }                                                                                           \
  template <concepts::ScalarData In, concepts::NumberData Out>                                \
  void sum(const In& in, const Out& out) {                                                    \
    ops::sum(out.device(), in, detail::AllElements(), out);                                   \
  }                                                                                           \
  template <class F, class N, class In, class Out>                                            \
  requires concepts::ReduceArguments<F, N, In, Out>                                           \
  void scan(const DeviceOrStream& on, const F& f, N identity, const In& in, const Out& out) { \
    ops::scan(on, f, identity, in, detail::AllElements(), out);                               \
  }                                                                                           \
  template <class F, class N, class In, concepts::ScanScope Scope, class Out>                 \
  requires concepts::ReduceArguments<F, N, In, Out>                                           \
  void scan(const F& f, N identity, const In& in, const Scope& scope, const Out& out) {       \
    ops::scan(out.device(), f, identity, in, scope, out);                                     \
  }                                                                                           \
  template <class F, class N, class In, class Out>                                            \
  requires concepts::ReduceArguments<F, N, In, Out>                                           \
  void scan(const F& f, N identity, const In& in, const Out& out) {                           \
    ops::scan(out.device(), f, identity, in, detail::AllElements(), out);                     \
  }
CUBE_DETAIL_OVERLOADS(inclusive_sum, inclusive_scan)
CUBE_DETAIL_OVERLOADS(exclusive_sum, exclusive_scan)
#undef CUBE_DETAIL_OVERLOADS

template <class Unused = void>
detail::WrongArguments inclusive_sum(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::inclusive_sum takes (in, [scope,] out): Buffers or TensorViews of scalars, and an axis, "
                "a ByKey or a ByOffsets. The output cannot be of bool");
  return {};
}

template <class Unused = void>
detail::WrongArguments exclusive_sum(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::exclusive_sum takes (in, [scope,] out): Buffers or TensorViews of scalars, and an axis, "
                "a ByKey or a ByOffsets. The output cannot be of bool");
  return {};
}

template <class Unused = void>
detail::WrongArguments inclusive_scan(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::inclusive_scan takes (f, identity, in, [scope,] out): the arguments of ops::reduce, "
                "with an axis, a ByKey or a ByOffsets as the scope");
  return {};
}

template <class Unused = void>
detail::WrongArguments exclusive_scan(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::exclusive_scan takes (f, identity, in, [scope,] out): the arguments of ops::reduce, "
                "with an axis, a ByKey or a ByOffsets as the scope");
  return {};
}

}  // namespace cube::ops
