// The public function scatter_add, which adds to the rows of a table by checked indices, in a fixed order.
#pragma once

#include <cube/ops/gather.hpp>
#include <cube/ops/scatter_add/atomic.hpp>
#include <cube/ops/scatter_add/private_tables.hpp>
#include <cube/ops/scatter_add/sorted.hpp>

namespace cube::ops {

/// `table[indices[i], ...] += in[i, ...]`, where equal indices all count. The bits are the same on every run. An index
/// that is negative or past the table's first axis adds nothing, and the next wait throws a BoundsError.
template <concepts::NumberData In, concepts::IntegerData Indices, concepts::NumberData Table>
void scatter_add(const DeviceOrStream& on, const In& in, const Indices& indices, const Table& table) {
  using namespace detail;
  using namespace detail::scattering;
  const char* const name = "scatter_add";
  const auto from = as_view(in);
  const auto index_view = as_view(indices);
  const auto to = output_view(name, as_view(table), {});
  check_gathered_shape(name, "input", to.shape(), index_view.shape(), from.shape());
  if (index_view.size() > sorting::max_keys)
    refuse(name, "the indices have the shape ", index_view.shape(), ". Give fewer than 2^31 in one call");
  if (to.shape(0) > std::numeric_limits<u32>::max())
    refuse(name, "the table has the shape ", to.shape(), ". Give it fewer than 2^32 rows");
  check_devices(name, on,
                {{"the input", in.device()}, {"the list of indices", indices.device()}, {"the table", table.device()}});
  if (from.size() == 0) return;

  const Matrix source(unaliased(on, from, to), index_view.shape().size());
  const Matrix destination(to, 1);
  const auto own_indices = unaliased(on, index_view, to);
  const auto flat_indices = Layout(own_indices).coalesced().applied_to(own_indices);
  if (const u64 tables = private_table_count(on.target(), source.rows, destination.rows); tables != 0) {
    add_through_private_tables(on, source, flat_indices, destination, tables);
  } else if constexpr (AtomicInteger<element_t<Table>>) {
    add_atomically(on, source, flat_indices, destination);
  } else {
    add_runs<sum_t<element_t<In>, element_t<Table>>>(on, sort_entries(on, flat_indices, destination.rows), source,
                                                     destination);
  }
}
template <concepts::NumberData In, concepts::IntegerData Indices, concepts::NumberData Table>
void scatter_add(const In& in, const Indices& indices, const Table& table) {
  ops::scatter_add(table.device(), in, indices, table);
}

template <class Unused = void>
detail::WrongArguments scatter_add(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::scatter_add takes (in, indices, table): Buffers or TensorViews of numbers, with indices "
                "that are integers");
  return {};
}

}  // namespace cube::ops
