// The epilogue of `matmul` and `linear`: the user's lambda that is applied to each sum, with its own inputs.
#pragma once

#include <cube/ops/common/access.hpp>
#include <functional>

namespace cube::ops::detail {

template <class Sum, class... Arguments>
inline constexpr bool is_epilogue = sizeof...(Arguments) == 0;
template <class Sum, class F, concepts::ScalarData... Extra>
inline constexpr bool is_epilogue<Sum, F, Extra...> = concepts::ScalarFunction<F, Sum, element_t<Extra>...>;

/// Gives the output's element from a sum and one element of each extra input.
template <class Sum, class Out, class... Extra>
using EpilogueOf = DeviceFunction<Out(Sum, Extra...)>;
template <class Out, class... Extra>
using Epilogue = EpilogueOf<f32, Out, Extra...>;

/// Takes a finished sum, with its position in the output.
using StoreSum = std::function<void(const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum)>;

/// Adapts the user's lambda to the inputs as kernels load them, which is with bools as bytes.
template <class... Extra, class F>
auto on_stored_inputs(const F& epilogue) {
  return [&epilogue]<class Sum>(const Var<Sum>& sum, const Var<stored_t<Extra>>&... x) {
    return epilogue(Var<Sum>(sum), Var<Extra>(cast<Extra>(x))...);
  };
}

}  // namespace cube::ops::detail

namespace cube::concepts {

/// Nothing, or a lambda followed by its inputs. The lambda takes an f32 and one element of each input.
template <class... Arguments>
concept EpilogueArguments = ops::detail::is_epilogue<f32, Arguments...>;

}  // namespace cube::concepts
