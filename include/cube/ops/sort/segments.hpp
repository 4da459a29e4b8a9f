// The segments of a flat array that are sorted apart: rows of one length, or the ranges between offsets.
//
// Only the device knows the offsets, so work is divided by position. A cube takes a *window* of positions, and sorts
// the short segments that begin in it. long_segments.hpp has the others.
#pragma once

#include <cube/ops/common/access.hpp>
#include <cube/ops/sort/partition_point.hpp>

namespace cube::ops::detail::sorting {

/// Kernels hold positions in 32 bits, with room to step past the end.
inline constexpr u64 max_keys = (u64{1} << 31) - 1;

/// The segments as the host knows them.
struct Segmentation {
  u64 keys, row_length;
  Buffer<u32> offsets;  ///< the result of `check_offsets`, or empty for rows

  bool has_offsets() const { return offsets.size() != 0; }
  u64 count() const { return has_offsets() ? offsets.size() - 2 : keys / row_length; }
  /// Whether a launch over windows may have anything to do.
  bool needs_windows(u32 max_short_length) const { return has_offsets() || row_length <= max_short_length; }
};

/// Gives a flag that is set if any offset is wrong, followed by the offsets as `u32`. A wrong one also fails the
/// launch. The launches after it still run, and the flag keeps them from following such offsets out of bounds.
template <class Offset>
Buffer<u32> check_offsets(const DeviceOrStream& on, const TensorView<Offset>& offsets, u64 keys) {
  const auto body = [](Var<usize> key_count, Tensor<const Offset> given, Array<u32> checked) {
    const auto i = absolute_pos();
    exit_if(i >= given.shape(0));
    const Var<Offset> offset = given(i), previous = given(cube::max(i, 1) - 1);
    checked[i + 1] = cast<u32>(offset);
    exit_if(offset >= 0 && offset <= key_count && previous <= offset);

    // The flag comes first, because a failed check may end the launch at once.
    atomic_store(checked[0], 1);
    exit_if(!check_bounds(offset, key_count + 1,
                          "the offset {} is out of range. Give offsets from 0 up to the number of keys, which is one "
                          "less than {size}"));
    // If the offset before is past the keys, its own unit says so.
    exit_if(previous > key_count);
    check_bounds(i, 0, "offsets[{}] is less than the offset before it. Give offsets that never decrease");
  };
  Buffer<u32> checked = on.zeros<u32>(offsets.size() + 1);
  on.launch(kernel_of("ops_sort_offsets", body), cover_units(offsets.size()), keys, offsets, checked);
  return checked;
}

/// Consecutive positions or segments.
struct Interval {
  Var<u32> begin, end;

  Var<u32> size() const { return end - begin; }
};

/// An unrolled loop: calls `visit(first, count)` for consecutive batches, whose `count` is a host number.
template <class Visit>
void for_each_batch(const Interval& positions, const Visit& visit) {
  constexpr u32 count = 4;
  const Var<u32> rest = positions.end - positions.size() % count;
  for (auto first : range(positions.begin, rest, count)) visit(first, count);
  for (auto first : range(rest, positions.end)) visit(first, 1);
}

/// The segments in a kernel. Rows and offsets differ by a uniform branch, so they share their kernels.
class Segments {
 public:
  /// Ends the unit if the offsets are wrong.
  Segments(const Var<usize>& keys, const Var<u32>& row_length, const Array<const u32>& offsets)
      : keys_(cast<u32>(keys)), row_length_(row_length), offsets_(offsets), has_offsets_(offsets.size() != 0) {
    exit_if(has_offsets_ && offsets[0] != 0);
    count_ = select(has_offsets_, cast<u32>(offsets.size()) - 2, keys_ / row_length_);
  }

  const Var<u32>& count() const { return count_; }
  Var<u32> start(const Var<u32>& segment) const {
    return select(has_offsets_, offsets_[segment + 1], segment * row_length_);
  }
  Interval positions(const Var<u32>& segment) const { return {start(segment), start(segment + 1)}; }

  /// The segment that holds a position, which must be one of `candidates`.
  Var<u32> containing(const Var<u32>& position, const Interval& candidates) const {
    return first_from(position + 1, candidates) - 1;
  }

  /// This cube's window.
  Interval window(u32 length) const {
    const Var<u32> begin = cast<u32>(cube_pos()) * length;
    return {begin, cube::min(begin + length, keys_)};
  }

  /// The short segments that begin in a window, which is no longer than they may be. A long segment that begins there
  /// also ends past it, so only the last one can be long.
  Interval short_ones(const Interval& window, u32 max_short_length) const {
    Interval found{first_from(window.begin, {0, count_}), first_from(window.end, {0, count_})};
    if_(found.size() != 0 && positions(found.end - 1).size() > max_short_length, [&] { --found.end; });
    return found;
  }

  /// Copies the window's records that are before the first offset or after the last.
  template <class From, class To>
  void copy_unsorted(const Interval& window, const From& from, const To& to) const {
    const Var<u32> first = start(0), last = start(count_);
    if_(window.begin < first || window.end > last, [&] {
      for (auto i : range(window.begin + unit_pos(), window.end, cube_dim()))
        if_(i < first || i >= last, [&] { to.store(i, from.load(i)); });
    });
  }

 private:
  /// The first of the candidates that begins at `position` or later.
  Var<u32> first_from(const Var<u32>& position, const Interval& candidates) const {
    Var<u32> segment;
    if_(has_offsets_, [&] {
      segment = partition_point(candidates.begin, candidates.end,
                                [&](const Var<u32>& tried) { return offsets_[tried + 1] < position; });
    }).else_([&] { segment = (position + row_length_ - 1) / row_length_; });
    return segment;
  }

  Var<u32> keys_, row_length_, count_;
  Array<const u32> offsets_;
  Var<bool> has_offsets_;
};

}  // namespace cube::ops::detail::sorting
