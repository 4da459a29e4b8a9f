// The concepts that say which arguments the functions of cube::ops take.
#pragma once

#include <concepts>
#include <cube/cube.hpp>
#include <utility>

namespace cube::concepts {

/// A Buffer or a TensorView of scalars. The concepts after it narrow down the element type.
template <class H>
concept ScalarData = BufferOrView<H> && Storable<typename H::value_type>;

template <class H, class... T>
concept DataOf = BufferOrView<H> && OneOf<typename H::value_type, T...>;
template <class H>
concept NumberData = ScalarData<H> && !DataOf<H, bool>;
template <class H>
concept IntegerData = NumberData<H> && std::integral<typename H::value_type>;
template <class H>
concept FloatData = ScalarData<H> && HostFloat<typename H::value_type>;
/// The types that `matmul`, `linear` and `attention` all multiply. Their products are accumulated in f32.
template <class H>
concept ProductData = DataOf<H, f16, bf16, f32>;

/// A Buffer or a TensorView with the same element type as `Other`.
template <class H, class Other>
concept DataLike = DataOf<H, typename Other::value_type>;

/// A host number that may be given for an element of `H`. A float may be given only for a float.
template <class N, class H>
concept NumberFor = HostInteger<N> ||(HostFloat<N>&& FloatData<H>);

/// A lambda that takes device values of the types `A`, and gives a scalar.
template <class F, class... A>
concept ScalarFunction = requires(const F& f) {
  requires Storable<value_t<decltype(f(std::declval<Var<A>>()...))>>;
};

}  // namespace cube::concepts
