// Finds the parameters and the result of a lambda or a function pointer.
#pragma once

#include <type_traits>

namespace cube::detail {

/// It is void for a generic lambda, which has no single function type.
template <class F>
struct FunctionTypeOf : std::type_identity<void> {};
template <class F>
requires requires { &F::operator(); }
struct FunctionTypeOf<F> : FunctionTypeOf<decltype(&F::operator())> {};
template <class R, class... P, bool is_noexcept>
struct FunctionTypeOf<R (*)(P...) noexcept(is_noexcept)> : std::type_identity<R(P...) noexcept(is_noexcept)> {};
template <class R, class C, class... P, bool is_noexcept>
struct FunctionTypeOf<R (C::*)(P...) const noexcept(is_noexcept)> : FunctionTypeOf<R (*)(P...) noexcept(is_noexcept)> {
};
template <class R, class C, class... P, bool is_noexcept>
struct FunctionTypeOf<R (C::*)(P...) noexcept(is_noexcept)> : FunctionTypeOf<R (*)(P...) noexcept(is_noexcept)> {};

}  // namespace cube::detail
