// The way from a sum to the output, which the kernels of `linear` share.
#pragma once

#include <cube/ops/epilogue.hpp>
#include <cube/ops/lanes.hpp>
#include <tuple>

namespace cube::ops::detail {

/// Applies the epilogue and writes the result. Columns past the output's, which are padding, are dropped.
template <class Out, class... Extra>
StoreSum store_through(const Function<Out, f32, Extra...>& epilogue, const Tensor<Out>& out,
                       const Tensor<const Extra>&... extras) {
  return [=](const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum) {
    if_(column < out.shape(out.rank() - 1), [&] {
      const std::tuple<Var<Extra>...> inputs{row_element(extras, row, column)...};
      row_element(out, row, column) = std::apply([&](const auto&... x) { return epilogue(sum, x...); }, inputs);
    });
  };
}

}  // namespace cube::ops::detail
