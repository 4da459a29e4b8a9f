// Reductions and scans over a whole cube, written in the kernel language. Units that have exited take no part.
#pragma once

#include <algorithm>
#include <cube/lang/assignment.hpp>
#include <cube/lang/atomics.hpp>
#include <cube/lang/bits.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/views.hpp>
#include <vector>

namespace cube {
namespace detail {

inline u32 plane_count(SourceLocation at) { return static_cast<u32>(divide_up(cube_dim(at), plane_dim(at))); }

inline void wait_for_planes(SourceLocation at) {
  Trace& trace = Trace::current(at);
  trace.add(ir::Op::sync_cube, {}, ir::SyncAttributes{.is_cube_wide = true});
  trace.note_write();
}

/// In a loop, the next iteration overwrites the shared partial results, so it must wait until all planes have read
/// them.
inline void end_exchange(SourceLocation at) {
  if (Trace::current().is_in_loop()) wait_for_planes(at);
}

/// A set of the planes of a cube, as a bit for each in as many 32-bit words as that takes.
struct PlaneSet {
  using Word = proxy::Value<u32>;
  static constexpr u32 word_bits = 32;

  std::vector<Word> words;

  auto contains(u32 plane) const { return (words[plane / word_bits] & 1U << plane % word_bits) != 0; }

  /// The set must not be empty.
  Word first() const {
    ir::Value found = recorded(countr_zero(words[0]));
    for (u32 k = 1; k < words.size(); ++k) {
      const Word earlier(found);
      found = recorded(blend(earlier == k * word_bits, earlier + countr_zero(words[k]), earlier));
    }
    return Word(found);
  }

  PlaneSet without_first() const {
    PlaneSet rest{{evaluated(words[0] & (words[0] - 1))}};
    if (words.size() == 1) return rest;
    const Word removed = first();
    for (u32 k = 1; k < words.size(); ++k)
      rest.words.push_back(evaluated(blend(removed < k * word_bits, words[k], words[k] & (words[k] - 1))));
    return rest;
  }

  /// The members that are less than `plane`. A shift by 32 or more gives 0, which keeps the whole word.
  PlaneSet below(const Word& plane) const {
    PlaneSet lower{{evaluated(words[0] & ((1U << plane) - 1))}};
    for (u32 k = 1; k < words.size(); ++k)
      lower.words.push_back(evaluated(words[k] & ((1U << saturating_sub(plane, k * word_bits)) - 1)));
    return lower;
  }
};

/// Waits for the other planes, and returns those that have active units. A plane that has exited cannot say so, so the
/// leaders of the active planes first clear a byte for every plane, and then set their own.
inline PlaneSet wait_for_active_planes(const proxy::Value<bool>& is_leader, SourceLocation at) {
  constexpr u32 gather_bytes = 0x01020408;  // Multiplying by this moves bit 0 of byte k to bit 24 + k.
  constexpr u32 flag_words_per_word = PlaneSet::word_bits / sizeof(u32);
  const auto flag_words = static_cast<u32>(divide_up(plane_count(at), sizeof(u32)));
  const SharedMemory<u32> flags(flag_words, at);
  if_({is_leader, at}, [&] {
    for (u32 k = 0; k < flag_words; ++k) atomic_store(flags[{k, at}], 0, Order::relaxed, Scope::cube);
  });
  wait_for_planes(at);
  if_({is_leader, at}, [&] { reinterpret<u8>(flags, at).unchecked({plane_pos(at), at}) = 1; });
  wait_for_planes(at);
  PlaneSet active;
  for (u32 first = 0; first < flag_words; first += flag_words_per_word) {
    Var<u32> word(at);
    for (u32 k = 0; k < std::min(flag_words_per_word, flag_words - first); ++k)
      word |= flags[{first + k, at}] * gather_bytes >> 24 << 4 * k;
    active.words.push_back(evaluated(word));
  }
  return active;
}

/// Records two versions of an operation. A pass keeps the faster `all_active` if it can prove that every unit of the
/// cube reaches this point, and `some_active` otherwise.
template <class V, class AllActive, class SomeActive>
proxy::Value<V> record_both_versions(const AllActive& all_active, const SomeActive& some_active) {
  using Path = record::Body<ir::Value>;
  const auto first = [&] { return recorded(all_active()); };
  const auto second = [&] { return recorded(some_active()); };
  return proxy::Value<V>(
      record::choose(recorded(false), declared_type<V>, Path(first), Path(second), ir::Branch::whole_cube));
}

/// Each plane's leader writes its `x` to shared memory, where it can be read after a barrier.
template <class V>
SharedMemory<V> share_among_planes(const proxy::Value<V>& x, const proxy::Value<bool>& is_leader, SourceLocation at) {
  SharedMemory<V> partial(plane_count(at), at);
  if_({is_leader, at}, [&] { partial.unchecked({plane_pos(at), at}) = x; });
  return partial;
}

/// Combines the results of all planes, where `x` is the result of the unit's own plane.
template <class V, class F>
proxy::Value<V> combine_planes(const proxy::Value<V>& x, const F& combine, SourceLocation at) {
  const u32 planes = plane_count(at);
  if (planes == 1) return x;
  const auto all_active = [&] {
    const SharedMemory<V> partial = share_among_planes(x, evaluated(unit_pos_plane(at) == 0), at);
    wait_for_planes(at);
    Var<V> total(partial[{0, at}], at);
    for (u32 plane = 1; plane < planes; ++plane) total = combine(evaluated(total), evaluated(partial[{plane, at}]));
    end_exchange(at);
    return evaluated(total);
  };
  const auto some_active = [&] {
    const proxy::Value<bool> is_leader = plane_elect(at);
    const SharedMemory<V> partial = share_among_planes(x, is_leader, at);
    const PlaneSet active = wait_for_active_planes(is_leader, at), rest = active.without_first();
    Var<V> total(partial.unchecked({active.first(), at}), at);
    for (u32 plane = 1; plane < planes; ++plane) {
      if_({rest.contains(plane), at}, [&] { total = combine(evaluated(total), evaluated(partial[{plane, at}])); });
    }
    end_exchange(at);
    return evaluated(total);
  };
  return record_both_versions<V>(all_active, some_active);
}

/// The sum of the planes before each unit's own. `inclusive` holds the sums within each plane.
template <class V>
proxy::Value<V> sum_of_earlier_planes(const proxy::Value<V>& inclusive, SourceLocation at) {
  const u32 planes = plane_count(at);
  if (planes == 1) return evaluated(Var<V>(at));
  const auto all_active = [&] {
    const SharedMemory<V> partial =
        share_among_planes(inclusive, evaluated(unit_pos_plane(at) == plane_dim(at) - 1), at);
    wait_for_planes(at);
    Var<V> before(at);
    for (u32 plane = 0; plane + 1 < planes; ++plane)
      before = blend(plane < plane_pos(at), before + evaluated(partial[{plane, at}]), before);
    end_exchange(at);
    return evaluated(before);
  };
  const auto some_active = [&] {
    const proxy::Value<bool> is_leader(record::Plane(at).is_last());
    const SharedMemory<V> partial = share_among_planes(inclusive, is_leader, at);
    const proxy::Value<u32> own_plane = plane_pos(at);
    const PlaneSet earlier = wait_for_active_planes(is_leader, at).below(own_plane);
    Var<V> before(at);
    for (u32 plane = 0; plane + 1 < planes; ++plane)
      if_({earlier.contains(plane), at}, [&] { before += partial[{plane, at}]; });
    end_exchange(at);
    return evaluated(before);
  };
  return record_both_versions<V>(all_active, some_active);
}

template <class X>
auto cube_sums(const X& x, bool is_inclusive, SourceLocation at) {
  using V = value_t<X>;
  const proxy::Value<V> inclusive = plane_inclusive_sum(x, at), before = sum_of_earlier_planes(inclusive, at);
  return evaluated(before +
                   (is_inclusive ? inclusive : proxy::Value<V>(record::Plane(at).previous(recorded(inclusive)))));
}

}  // namespace detail

/// Combines all units' values with `combine(a, b)`, which must be associative and commutative. Each unit gets the
/// result.
template <concepts::Operand X, concepts::Combines<value_t<X>> F>
auto cube_reduce(X x, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(plane_reduce(x, combine, at), combine, at);
}

template <concepts::Operand X>
auto cube_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_sum(x, at), [](const auto& a, const auto& b) { return a + b; }, at);
}

template <concepts::Operand X>
auto cube_min(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_min(x, at), [](const auto& a, const auto& b) { return cube::min(a, b); }, at);
}

template <concepts::Operand X>
auto cube_max(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_max(x, at), [](const auto& a, const auto& b) { return cube::max(a, b); }, at);
}

/// The sum over the units up to and including this one, in the order of `unit_pos()`.
template <concepts::Operand X>
auto cube_inclusive_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::cube_sums(x, true, at);
}

/// The sum over the units before this one.
template <concepts::Operand X>
auto cube_exclusive_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::cube_sums(x, false, at);
}

}  // namespace cube
