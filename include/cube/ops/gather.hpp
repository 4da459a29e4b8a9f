// gather and scatter: reading and writing the rows of a table by checked indices.
#pragma once

#include <cube/ops/elementwise.hpp>
#include <cube/ops/indexed_rows.hpp>
#include <limits>

namespace cube::ops {
namespace detail {

/// The shape that has a row of the table for each index.
inline Shape shape_of_rows(const char* name, const Shape& table, Shape indices) {
  if (table.empty()) refuse(name, {"the table has no axes. Give it at least one, along which the indices count"});
  indices.insert(indices.end(), table.begin() + 1, table.end());
  return indices;
}

inline void check_rows(const char* name, const char* role, const Shape& table, const Shape& indices,
                       const Shape& given) {
  if (const Shape wanted = shape_of_rows(name, table, indices); given != wanted) {
    refuse(name, {"the table has the shape ", list_text(table), " and the indices ", list_text(indices), ", but the ",
                  role, " ", list_text(given), ". Give it the shape ", list_text(wanted)});
  }
}

}  // namespace detail

// An index that is negative or past the table's first axis moves nothing, and the next wait throws a BoundsError.
// Elements are converted as `cast` does.

/// `out[i, ...] = table[indices[i], ...]`, where `i` stands for all the axes of `indices`.
template <detail::Data Table, detail::IntegerData Indices, detail::Data Out>
void gather(const DeviceOrStream& on, const Table& table, const Indices& indices, const Out& out) {
  using namespace detail;
  const auto from = stored(table);
  const auto named = as_view(indices);
  const auto to = output_view("gather", out, shape_of_rows("gather", shape_of(from), shape_of(named)));
  check_rows("gather", "output", shape_of(from), shape_of(named), shape_of(to));
  check_placement(
      "gather", on,
      {{"the table", table.device()}, {"the list of indices", indices.device()}, {"the output", out.device()}});
  move_rows<element_t<Table>, element_t<Out>>(on, true, apart_from(on, from, to), apart_from(on, named, to), to);
}
template <detail::Data Table, detail::IntegerData Indices, detail::Data Out>
void gather(const Table& table, const Indices& indices, const Out& out) {
  ops::gather(out.device(), table, indices, out);
}

/// `table[indices[i], ...] = in[i, ...]`. Of equal indices the last wins, and the other rows stay as they are.
template <detail::Data In, detail::IntegerData Indices, detail::Data Table>
void scatter(const DeviceOrStream& on, const In& in, const Indices& indices, const Table& table) {
  using namespace detail;
  const auto from = stored(in);
  const auto named = as_view(indices);
  const auto to = output_view("scatter", as_view(table), {});
  check_rows("scatter", "input", shape_of(to), shape_of(named), shape_of(from));
  if (count_of(shape_of(named)) > std::numeric_limits<u32>::max())
    refuse("scatter", {"the indices have the shape ", shape_text(named), ". Give fewer than 2^32 in one call"});
  check_placement(
      "scatter", on,
      {{"the input", in.device()}, {"the list of indices", indices.device()}, {"the table", table.device()}});
  move_rows<element_t<In>, element_t<Table>>(on, false, apart_from(on, from, to), apart_from(on, named, to), to);
}
template <detail::Data In, detail::IntegerData Indices, detail::Data Table>
void scatter(const In& in, const Indices& indices, const Table& table) {
  ops::scatter(table.device(), in, indices, table);
}

}  // namespace cube::ops
