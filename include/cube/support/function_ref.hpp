// A reference to something callable, so that a plain function can take a lambda. It is C++26's std::function_ref.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace cube::detail {

template <class Signature>
class FunctionRef;

/// It does not own the callable, so it belongs in an argument list.
template <class R, class... A>
class FunctionRef<R(A...)> {
 public:
  template <class F>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): the constraint leaves copies to the copy constructor
  requires(!std::same_as<std::remove_cvref_t<F>, FunctionRef> && std::invocable<F&, A...>) FunctionRef(F&& callable)
      : callable_(const_cast<std::remove_cvref_t<F>*>(std::addressof(callable))),
        call_([](void* erased, A... arguments) {
          return static_cast<R>((*static_cast<std::remove_reference_t<F>*>(erased))(std::forward<A>(arguments)...));
        }) {}

  R operator()(A... arguments) const { return call_(callable_, std::forward<A>(arguments)...); }

 private:
  void* callable_;
  R (*call_)(void*, A...);
};

}  // namespace cube::detail
