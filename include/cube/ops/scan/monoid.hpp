// What a scan combines and how: an associative operator with its identity, which may restart at the head of a segment.
#pragma once

#include <cube/ops/common/all_reduce.hpp>
#include <tuple>
#include <type_traits>

namespace cube::ops::detail {

/// The type in which a scan holds a `T`. Shuffles and the look-back move at least 32 bits.
template <class T>
using widened_t = std::conditional_t<(sizeof(T) < 4), i32, T>;

/// An operator, its identity, and whether it is addition. It is a tuple so that a kernel can take it as a Comptime.
template <class T>
using ScanOperator = std::tuple<BinaryOp<T>, T, bool>;

template <class T>
ScanOperator<T> sum_operator() {
  return {addition<T>(), T{0}, true};
}

/// A user's lambda, which gets two values of `T`. It must outlive the result.
template <class T, class F, class N>
ScanOperator<widened_t<T>> user_operator(const char* name, const Target& target, const F& f, N identity) {
  using Acc = widened_t<T>;
  const auto on_widened = [&f](const Var<Acc>& a, const Var<Acc>& b) {
    return cast<T>(f(Var<T>(cast<T>(a)), Var<T>(cast<T>(b))));
  };
  return {BinaryOp<Acc>::traced(name, target, on_widened), checked_number<T>(name, identity), false};
}

template <class T>
Bounds bounds_of(const ScanOperator<T>& op) {
  return std::get<BinaryOp<T>>(op).bounds();
}

/// The result for some consecutive elements.
template <class T>
struct Partial {
  Var<T> value;         ///< of the elements from the last head on
  Var<u32> heads = 0U;  ///< how many of the elements start a segment. Only a segmented scan counts them.
};

/// Combines Partials inside a kernel. The earlier elements are always the left operand, so the operator need not be
/// commutative. Where an operand is missing it gets the identity, so it never sees a value that is made up.
template <class T>
class Monoid {
 public:
  explicit Monoid(const ScanOperator<T>& op = sum_operator<T>(), bool is_segmented = false)
      : combine_(std::get<0>(op)), identity_(std::get<1>(op)), is_sum_(std::get<2>(op)), is_segmented_(is_segmented) {}

  bool is_sum() const { return is_sum_; }
  bool is_segmented() const { return is_segmented_; }
  bool is_plain_sum() const { return is_sum_ && !is_segmented_; }
  Partial<T> identity() const { return {identity_}; }

  Partial<T> operator()(const Partial<T>& earlier, const Partial<T>& later) const {
    if (!is_segmented_) return {combine_(earlier.value, later.value)};
    return {combine_(value_if(later.heads == 0, earlier.value), later.value), earlier.heads + later.heads};
  }

  /// The value where the condition holds, and the identity elsewhere.
  Var<T> value_if(const Var<bool>& condition, const Var<T>& value) const { return select(condition, value, identity_); }

  Partial<T> choose(const Var<bool>& condition, const Partial<T>& a, const Partial<T>& b) const {
    return each_member([&](const auto& x, const auto& y) { return select(condition, x, y); }, a, b);
  }

  // The whole plane must reach each of the following.

  Partial<T> of_unit(const Partial<T>& own, const Var<u32>& unit) const {
    return each_member([&](const auto& x) { return plane_broadcast(x, unit); }, own);
  }
  Partial<T> of_last_unit(const Partial<T>& own) const { return of_unit(own, plane_dim() - 1); }

  /// That of the unit `distance` before this one, or the identity if there is none.
  Partial<T> shifted_up(const Partial<T>& own, u32 distance = 1) const {
    const Partial<T> other = each_member([&](const auto& x) { return plane_shuffle_up(x, distance); }, own);
    return choose(unit_pos_plane() < distance, identity(), other);
  }

  Partial<T> plane_inclusive_scan(Partial<T> own) const {
    if (is_plain_sum()) return {plane_inclusive_sum(own.value)};
    for (u32 distance = 1; distance < plane_dim(); distance *= 2) own = (*this)(shifted_up(own, distance), own);
    return own;
  }

  /// A butterfly would mix up the order of the operands, so only a sum can use it.
  Partial<T> plane_total(const Partial<T>& own) const {
    if (is_plain_sum()) return {plane_sum(own.value)};
    return of_last_unit(plane_inclusive_scan(own));
  }

 private:
  template <class F, class... P>
  Partial<T> each_member(const F& f, const P&... partials) const {
    Partial<T> result{f(partials.value...)};
    if (is_segmented_) result.heads = f(partials.heads...);
    return result;
  }

  BinaryOp<T> combine_;
  T identity_;
  bool is_sum_, is_segmented_;
};

/// An array of Partials in shared memory.
template <class T>
class SharedPartials {
 public:
  SharedPartials(const Monoid<T>& monoid, u32 size)
      : has_heads_(monoid.is_segmented()), values_(size), heads_(has_heads_ ? size : 1) {}

  void write(const Var<u32>& index, const Partial<T>& partial) const {
    values_[index] = partial.value;
    if (has_heads_) heads_[index] = partial.heads;
  }

  Partial<T> read(u32 index) const {
    Partial<T> partial{values_[index]};
    if (has_heads_) partial.heads = heads_[index];
    return partial;
  }

 private:
  bool has_heads_;
  SharedMemory<T> values_;
  SharedMemory<u32> heads_;
};

}  // namespace cube::ops::detail
