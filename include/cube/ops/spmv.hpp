// The public function spmv, which multiplies a sparse matrix in compressed sparse row (CSR) form by a vector.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/spmv/kernel.hpp>

namespace cube::ops {
namespace detail {

inline void check_spmv_shapes(const Shape& offsets, const Shape& columns, const Shape& values, const Shape& x,
                              const Shape& y) {
  check_offsets_shape("spmv", offsets);
  if (columns.size() != 1 || columns != values) {
    refuse("spmv", "the columns have the shape ", columns, " and the values ", values,
           ". Give both one axis, with an element for each entry");
  }
  if (x.size() != 1) refuse("spmv", "the vector has the shape ", x, ". Give it one axis");
  if (const Shape rows{offsets[0] - 1}; y != rows) {
    refuse("spmv", "the offsets have the shape ", offsets, " and the output ", y, ". Give the output the shape ", rows,
           ", with an element for each row");
  }
}

}  // namespace detail

/// `y[r]` is the sum of `values[k] * x[columns[k]]`, for `k` from `offsets[r]` up to `offsets[r + 1]`. If the offsets
/// do not rise from 0 to the number of values, or a column is not a position in `x`, the next wait throws a
/// BoundsError.
template <concepts::IntegerData Offsets, concepts::IntegerData Columns, concepts::FloatData Values,
          concepts::FloatData X, concepts::FloatData Y>
void spmv(const DeviceOrStream& on, const Offsets& offsets, const Columns& columns, const Values& values, const X& x,
          const Y& y) {
  using namespace detail;
  const auto out = output_view("spmv", as_view(y), {});
  check_spmv_shapes(shape_of_argument(offsets), shape_of_argument(columns), shape_of_argument(values),
                    shape_of_argument(x), out.shape());
  check_devices("spmv", on,
                {{"the list of offsets", offsets.device()},
                 {"the list of columns", columns.device()},
                 {"the list of values", values.device()},
                 {"the vector", x.device()},
                 {"the output", y.device()}});
  const auto readable = [&](const auto& input) { return unaliased(on, as_view(input), out); };
  launch_spmv(on, readable(offsets), readable(columns), readable(values), readable(x), out);
}
template <concepts::IntegerData Offsets, concepts::IntegerData Columns, concepts::FloatData Values,
          concepts::FloatData X, concepts::FloatData Y>
void spmv(const Offsets& offsets, const Columns& columns, const Values& values, const X& x, const Y& y) {
  ops::spmv(y.device(), offsets, columns, values, x, y);
}

template <class Unused = void>
detail::WrongArguments spmv(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::spmv takes (offsets, columns, values, x, y): Buffers or TensorViews, the first two of "
                "integers and the others of floats");
  return {};
}

}  // namespace cube::ops
