// The public functions gather and scatter, which read and write the rows of a table by checked indices.
#pragma once

#include <cube/ops/gather/kernels.hpp>
#include <cube/ops/map/overlap.hpp>
#include <limits>

namespace cube::ops {
namespace detail {

/// The shape that has a row of the table for each index.
inline Shape gathered_shape(const char* name, const Shape& table, Shape indices) {
  if (table.empty()) refuse(name, "the table has no axes. Give it at least one, along which the indices count");
  indices.insert(indices.end(), table.begin() + 1, table.end());
  return indices;
}

inline void check_gathered_shape(const char* name, const char* role, const Shape& table, const Shape& indices,
                                 const Shape& given) {
  if (const Shape wanted = gathered_shape(name, table, indices); given != wanted) {
    refuse(name, "the table has the shape ", table, " and the indices ", indices, ", but the ", role, " ", given,
           ". Give it the shape ", wanted);
  }
}

/// The output of `gather` as a view, after checking its shape.
template <class Out>
auto gather_output(const Shape& table, const Shape& indices, const Out& out) {
  auto view = output_view("gather", out, gathered_shape("gather", table, indices));
  check_gathered_shape("gather", "output", table, indices, view.shape());
  return view;
}

inline constexpr auto unaliased_scalars = [](const auto&... arguments) { return detail::unaliased(arguments...); };

// `readable` is `unaliased` for the type of the elements, since structs have a copy of their own.

template <class Table, class Indices, class Out, class Readable>
void run_gather(const DeviceOrStream& on, const Table& table, const Indices& indices, const Out& out,
                Readable readable) {
  const auto from = as_stored(table);
  const auto index_view = as_view(indices);
  const auto to = gather_output(from.shape(), index_view.shape(), out);
  check_devices(
      "gather", on,
      {{"the table", table.device()}, {"the list of indices", indices.device()}, {"the output", out.device()}});
  copy_rows<element_t<Table>, element_t<Out>>(on, true, readable(on, from, to), unaliased(on, index_view, to), to);
}

template <class In, class Indices, class Table, class Readable>
void run_scatter(const DeviceOrStream& on, const In& in, const Indices& indices, const Table& table,
                 Readable readable) {
  const auto from = as_stored(in);
  const auto index_view = as_view(indices);
  const auto to = output_view("scatter", as_view(table), {});
  check_gathered_shape("scatter", "input", to.shape(), index_view.shape(), from.shape());
  if (index_view.size() > std::numeric_limits<u32>::max())
    refuse("scatter", "the indices have the shape ", index_view.shape(), ". Give fewer than 2^32 in one call");
  check_devices("scatter", on,
                {{"the input", in.device()}, {"the list of indices", indices.device()}, {"the table", table.device()}});
  copy_rows<element_t<In>, element_t<Table>>(on, false, readable(on, from, to), unaliased(on, index_view, to), to);
}

}  // namespace detail

// An index that is negative or past the table's first axis moves nothing, and the next wait throws a BoundsError.
// Elements are converted as `cast` does.

/// `out[i, ...] = table[indices[i], ...]`, where `i` stands for all the axes of `indices`.
template <concepts::ScalarData Table, concepts::IntegerData Indices, concepts::ScalarData Out>
void gather(const DeviceOrStream& on, const Table& table, const Indices& indices, const Out& out) {
  detail::run_gather(on, table, indices, out, detail::unaliased_scalars);
}
template <concepts::ScalarData Table, concepts::IntegerData Indices, concepts::ScalarData Out>
void gather(const Table& table, const Indices& indices, const Out& out) {
  ops::gather(out.device(), table, indices, out);
}

template <class Unused = void>
detail::WrongArguments gather(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::gather takes (table, indices, out): Buffers or TensorViews of scalars, with indices "
                "that are integers. The table may also be Weights, if the output is of floats. Structs need "
                "<cube/ops/structs.hpp>, and an output of the same type");
  return {};
}

/// `table[indices[i], ...] = in[i, ...]`. Of equal indices the last wins, and the other rows stay as they are.
template <concepts::ScalarData In, concepts::IntegerData Indices, concepts::ScalarData Table>
void scatter(const DeviceOrStream& on, const In& in, const Indices& indices, const Table& table) {
  detail::run_scatter(on, in, indices, table, detail::unaliased_scalars);
}
template <concepts::ScalarData In, concepts::IntegerData Indices, concepts::ScalarData Table>
void scatter(const In& in, const Indices& indices, const Table& table) {
  ops::scatter(table.device(), in, indices, table);
}

template <class Unused = void>
detail::WrongArguments scatter(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::scatter takes (in, indices, table): Buffers or TensorViews of scalars, with indices "
                "that are integers. Structs need <cube/ops/structs.hpp>, and a table of the same type");
  return {};
}

}  // namespace cube::ops
