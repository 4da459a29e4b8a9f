// The public function searchsorted, a binary search for each of many queries, and its kernel.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/sort/key_order.hpp>
#include <cube/ops/sort/partition_point.hpp>

namespace cube::ops {

struct SearchOptions {
  /// Gives the position after the keys that equal the query, and not the one before them.
  bool right = false;
  /// The keys were sorted with `descending`.
  bool descending = false;
};

namespace detail::sorting {

/// A unit takes one query. All take the same number of steps, and their first steps read the same few keys.
template <class K, class Index>
const auto& search_kernel() {
  const auto body = [](Comptime<KeyOrder> order, Var<bool> is_right, Var<usize> count, Tensor<const K> keys,
                       Tensor<const K> queries, Tensor<Index> out) {
    exit_if(absolute_pos() >= count);
    const auto query = order->code<K>(queries[offset_of(queries, absolute_pos())]);
    const auto is_before = [&](const Var<usize>& tried) {
      // The bound changes no value, but proves to the range analysis that positions need only 32 bits.
      const auto key = order->code<K>(keys(cube::min(tried, keys.shape(0))));
      return (key < query) | (is_right & (key == query));
    };
    out[offset_of(out, absolute_pos())] = cast<Index>(partition_point<usize>(0, keys.shape(0), is_before));
  };
  return kernel_of("ops_searchsorted", body);
}

}  // namespace detail::sorting

/// For each query, the first position in `sorted` at which inserting it would keep the order of `sort`. `sorted` has
/// one axis, and `out` has the shape of the queries.
template <concepts::ScalarData Sorted, concepts::DataLike<Sorted> Queries, concepts::IntegerData Out>
void searchsorted(const DeviceOrStream& on, const Sorted& sorted, const Queries& queries, const Out& out,
                  const SearchOptions& options = {}) {
  using namespace detail;
  using namespace detail::sorting;
  const char* const name = "searchsorted";
  const auto keys = as_raw(as_view(sorted)), wanted = as_raw(as_view(queries));
  const auto to = as_raw(output_view(name, out, wanted.shape()));
  if (keys.rank() != 1) refuse(name, "the sorted keys have the shape ", keys.shape(), ". Give them one axis");
  if (to.shape() != wanted.shape())
    refuse(name, "the queries have the shape ", wanted.shape(), " and the output ", to.shape(), ". Give both the same");
  if (to.size() == 0) return;
  checked_number<element_t<Out>>(name, keys.size());
  if (keys.size() != 0) check_devices(name, on, {{"the list of keys", sorted.device()}});
  check_devices(name, on, {{"the list of queries", queries.device()}, {"the output", out.device()}});

  const auto flat = [](const auto& view) { return Layout::with_signs(view).coalesced().applied_to(view); };
  on.launch(search_kernel<raw_t<element_t<Sorted>>, raw_t<element_t<Out>>>(), cover_units(to.size()),
            KeyOrder::of<element_t<Sorted>>(options.descending), options.right, to.size(), unaliased(on, keys, to),
            flat(unaliased_or_in_place(on, wanted, to)), flat(to));
}
template <concepts::ScalarData Sorted, concepts::DataLike<Sorted> Queries, concepts::IntegerData Out>
void searchsorted(const Sorted& sorted, const Queries& queries, const Out& out, const SearchOptions& options = {}) {
  ops::searchsorted(out.device(), sorted, queries, out, options);
}

template <class Unused = void>
detail::WrongArguments searchsorted(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::searchsorted takes (sorted, queries, out [, options]): two Buffers or TensorViews of the "
                "same scalar type, one of integers, and SearchOptions");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(searchsorted, SearchOptions)

}  // namespace cube::ops
