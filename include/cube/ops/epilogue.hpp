// The user's lambda that `matmul` and `linear` apply to each sum, and its inputs.
#pragma once

#include <cube/ops/function.hpp>
#include <cube/ops/layout.hpp>
#include <functional>
#include <vector>

namespace cube::ops::detail {

/// Takes a finished sum, with its place in the output.
using StoreSum = std::function<void(const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum)>;

inline void check_epilogue_shapes(const char* name, const std::vector<Shape>& inputs, const Shape& out) {
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (broadcasts_to(inputs[k], out)) continue;
    refuse(name, {"input ", k + 1, " of the epilogue has the shape ", list_text(inputs[k]),
                  ", which does not broadcast to the output's ", list_text(out),
                  ". Matched from the last axis, each extent must be the output's or 1"});
  }
}

/// The lambda as a function of the inputs as kernels take them, which is with bools as bytes.
template <class... Extra, class F>
auto on_stored_inputs(const F& epilogue) {
  return [&epilogue](const Var<f32>& sum, const Var<stored_t<Extra>>&... x) {
    return epilogue(Var<f32>(sum), Var<Extra>(cast<Extra>(x))...);
  };
}

}  // namespace cube::ops::detail
