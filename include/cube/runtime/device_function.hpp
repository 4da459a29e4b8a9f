// DeviceFunction: a lambda over device values that a kernel takes as a Comptime argument.
#pragma once

#include <concepts>
#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <cube/lang/values/variable.hpp>
#include <cube/runtime/api.hpp>
#include <cube/runtime/specialization/comptime_key.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace cube {

template <class Signature>
requires std::is_function_v<Signature>
class DeviceFunction;

/// Holds any lambda that takes `Var<A>...` and whose result can be cast to `R`, so one Kernel serves them all.
///
/// Two of these select the same specialization if their lambdas are of one type and record the same code. A kernel
/// with `trace_once` can therefore take one and still not be traced at each launch. Lambdas that differ only in the
/// host floats that they use come to share a specialization, as a kernel's captures do.
template <class R, class... A>
class DeviceFunction<R(A...)> {
 public:
  /// Traces `lambda` alone, for `target`, to learn what it computes: neither its type nor its bytes tell that, since
  /// it may read references and globals. What it reads must not change before the launch that gets the result. Errors
  /// give `name` where they would give a kernel's.
  template <std::invocable<const Var<A>&...> F>
  static DeviceFunction traced(const char* name, const Target& target, F lambda,
                               SourceLocation at = SourceLocation::here()) {
    DeviceFunction function(std::make_shared<F>(std::move(lambda)),
                            [](const void* erased, const Var<A>&... x) -> Var<R> {
                              return converted((*static_cast<const F*>(erased))(x...));
                            });
    const auto call = [&] { function(Var<A>()...); };
    function.fingerprint_ = detail::api::fingerprint(name, target, call, at);
    if (!function.fingerprint_.has_checks) function.bounds_ = Bounds::unchecked;
    return function;
  }

  /// For a lambda that always records the same code: it captures nothing, and reads no global that changes. It is
  /// known by its type alone, so it is not traced here and nothing is allocated. Nothing tells whether it
  /// indexes or divides, so `bounds()` gives what the caller passes here.
  template <std::invocable<const Var<A>&...> F>
  requires std::is_empty_v<F> && std::default_initializable<F>
  static DeviceFunction stateless(F /*lambda*/, Bounds bounds = Bounds::report) {
    return {nullptr, [](const void*, const Var<A>&... x) -> Var<R> { return converted(F()(x...)); }, bounds};
  }

  /// Records the lambda's code into the kernel that is being traced.
  Var<R> operator()(const Var<A>&... x) const { return call_(lambda_.get(), x...); }

  /// For a kernel whose own accesses need no checks: `Bounds::report`, unless the lambda is known not to index, divide
  /// or assert.
  Bounds bounds() const { return bounds_; }
  /// Whether it is known to be harmless to call it with arbitrary values, and to discard the result.
  bool can_speculate() const { return bounds_ == Bounds::unchecked && !fingerprint_.has_effects; }

 private:
  friend detail::KeyVisitor;
  using Call = Var<R> (*)(const void*, const Var<A>&...);

  DeviceFunction(std::shared_ptr<const void> lambda, Call call, Bounds bounds = Bounds::report)
      : lambda_(std::move(lambda)), call_(call), bounds_(bounds) {}

  template <class X>
  static Var<R> converted(const X& result) {
    if constexpr (concepts::Struct<R>) {
      if constexpr (detail::expect_struct<R, X>()) return result;
      return {};
    } else {
      return cast<R>(result);
    }
  }

  void detail_visit(detail::KeyVisitor& visitor) const {
    visitor.add_opaque(call_);
    visitor.add_opaque(fingerprint_.code);
    visitor.add_floats(fingerprint_.floats);
  }

  std::shared_ptr<const void> lambda_;
  Call call_;
  Bounds bounds_;
  detail::Fingerprint fingerprint_;
};

}  // namespace cube
