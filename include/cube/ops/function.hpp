// A function of device values as a comptime argument, so that one Kernel serves all lambdas of the same types.
#pragma once

#include <cube/cube.hpp>
#include <cube/runtime/specialization/fingerprint.hpp>
#include <cube/support/once.hpp>
#include <string>
#include <type_traits>
#include <utility>

namespace cube::ops::detail {

/// A lambda that takes device values of the types `A`, and gives a scalar.
template <class F, class... A>
concept Computes = requires(const F& f) {
  requires cube::detail::ElementType<value_t<decltype(f(std::declval<Var<A>>()...))>>;
};

/// Two have the same key if they record the same code, so a launch need not trace the whole kernel to find its
/// specialization. Those that differ only in floats come to share one.
template <class R, class... A>
class Function {
 public:
  /// One of the library's own lambdas, which captures and reads nothing.
  template <class F>
  requires std::is_empty_v<F>
  static Function fixed(F) {
    return {nullptr, [](const void*, const Var<A>&... x) -> Var<R> { return cast<R>(F()(x...)); }};
  }

  /// The user's lambda, which must outlive the launch call. Its type does not tell what it computes, and nor do its
  /// bytes, since it may read references and globals. So it is traced each time.
  template <class F>
  static Function traced(const char* name, const Target& target, const F& f) {
    Function made{&f, [](const void* erased, const Var<A>&... x) -> Var<R> {
                    return cast<R>((*static_cast<const F*>(erased))(x...));
                  }};
    const auto call = [&] { made(Var<A>()...); };
    made.print_ = cube::detail::seam::fingerprint(name, target, call);
    return made;
  }

  Var<R> operator()(const Var<A>&... x) const { return call_(lambda_, x...); }

  /// The library's own accesses need no checks, but the indices and the divisors of the user's lambda do.
  Bounds bounds() const { return print_.has_checks ? Bounds::report : Bounds::unchecked; }

  /// Shows its parts to a launch's key.
  void detail_visit(cube::detail::KeyVisitor& visitor) const {
    visitor.add_opaque(call_);
    visitor.add_opaque(print_.code);
    visitor.add_floats(print_.floats);
  }

 private:
  using Call = Var<R> (*)(const void*, const Var<A>&...);
  Function(const void* lambda, Call call) : lambda_(lambda), call_(call) {}

  const void* lambda_;
  Call call_;
  cube::detail::Fingerprint print_;
};

/// The one Kernel of a lambda without captures, for `Bounds::report` or `Bounds::unchecked`. It must store to every
/// element of the arguments that it writes, alone or with the other launches of its operation.
template <class Body>
const auto& kernel_of(const char* name, Body body, Bounds bounds = Bounds::unchecked,
                      SourceLocation at = SourceLocation::here()) {
  const auto make = [&] {
    return Kernel{name, body, {.bounds = bounds, .trace_once = true, .detail_fills_outputs = true}, at};
  };
  static constinit std::atomic<decltype(make())*> checked = nullptr, unchecked = nullptr;
  return cube::detail::made_once(bounds == Bounds::report ? checked : unchecked, make);
}

}  // namespace cube::ops::detail
