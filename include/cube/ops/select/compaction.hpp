// What the ops with a varying number of results share: their checks, and how a cube stores the results of its tile.
#pragma once

#include <cube/ops/scan/single_pass.hpp>
#include <limits>

namespace cube::ops::detail {

/// The view that gets the number of results among `elements`.
template <class Count>
TensorView<element_t<Count>> count_view(const char* name, const Count& count, u64 elements) {
  if (elements > std::numeric_limits<u32>::max())
    refuse(name, "the input has ", elements, " elements. Give fewer than 2^32 in one call");
  if (count.size() != 1) refuse(name, "the count has the shape ", as_view(count).shape(), ". Give it one element");
  if (!fits_element<element_t<Count>>(elements)) {
    refuse(name, "a count of up to ", elements, " does not fit in ", element_name<element_t<Count>>(),
           ". Give the count a wider type");
  }
  return flattened(as_view(count));
}

/// An output that takes as many results as there are, in row-major order.
template <class Out>
auto list_view(const char* name, const Out& out) {
  return flattened(output_view(name, as_view(out), {}));
}

template <class First, class... Rest>
void check_separate_outputs(const char* name, const First& first, const Rest&... rest) {
  if ((overlaps(first, rest) || ...)) refuse(name, "two of the outputs overlap. Give each a buffer of its own");
  if constexpr (sizeof...(Rest) > 1) check_separate_outputs(name, rest...);
}

/// The zeroed state of a look-back. The same launch stores to the count, and so clears the mark that an earlier failure
/// left on it. The op's own kernel cannot, since it fills none of its other outputs.
template <class Count>
Buffer<u64> start_counting(const DeviceOrStream& on, u64 state_words, const TensorView<Count>& count) {
  const auto body = [](Array<u64> state, Array<Count> total) {
    if_(absolute_pos() < state.size(), [&] { state[absolute_pos()] = 0; });
    if_(absolute_pos() == 0, [&] { total[0] = 0; });
  };
  Buffer<u64> state = on.scratch<u64>(state_words);
  on.launch(kernel_of("ops_start_counting", body), cover_units(std::max<u64>(state_words, 1)), state, count.buffer());
  return state;
}

template <class T>
Var<usize> capacity_of(const Tensor<T>& list) {
  Var<usize> capacity = 1;
  for (int axis = 0; axis < list.rank(); ++axis) capacity *= list.shape(axis);
  return capacity;
}

/// Fails the launch with a BoundsError unless the list has room for `count` results.
template <class T>
void check_capacity(const Tensor<T>& list, const Var<usize>& count) {
  if_(count > capacity_of(list), [&] {
    check_bounds(count, capacity_of(list), "there are {} results, but their output holds only {size}. Make it larger");
  });
}

/// A tile's results on their way to a list. Gathering them in shared memory first makes the stores coalesced.
template <class T>
class StagedResults {
 public:
  explicit StagedResults(u32 tile_size) : stage_(tile_size) {}

  void put(const Var<u32>& rank, const Var<T>& value) const { stage_[rank] = value; }

  /// Copies `count` results to the list from position `first` on, as far as it has room. The whole cube must get here.
  void flush(const Var<u32>& count, const Tensor<T>& list, const Var<usize>& first) const {
    sync_cube();
    const Var<usize> capacity = capacity_of(list), end = cube::min(count, capacity - cube::min(first, capacity));
    for (auto start : range(0, end, cube_dim())) {
      const Var<usize> rank = start + unit_pos();
      if_(rank < end, [&] { list[offset_of(list, first + rank)] = stage_[rank]; });
    }
  }

 private:
  SharedMemory<T> stage_;
};

}  // namespace cube::ops::detail
