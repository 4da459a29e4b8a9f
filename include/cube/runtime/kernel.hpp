// Kernel: a named lambda, from which each kind of launch gets its own specialization.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <concepts>
#include <cube/runtime/api.hpp>
#include <cube/runtime/launch/group_binding.hpp>
#include <cube/runtime/specialization/kernel_core.hpp>
#include <cube/support/function_type.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube {
namespace detail {

/// The signature of the Kernel for a lambda: `void(P...)`, with its parameters stripped of const and references.
template <class F, class Function = typename FunctionTypeOf<F>::type>
struct SignatureOf {
  static_assert(never<F>,
                "cube: a kernel's lambda must name its parameters' types, such as Array<f32>, not auto. "
                "For a generic kernel, return the Kernel from a function template");
  using type = void();
};
template <class F, class R, class... P, bool is_noexcept>
struct SignatureOf<F, R(P...) noexcept(is_noexcept)> {
  static_assert(std::is_void_v<R>, "cube: a kernel returns nothing. Write its results to an Array<T> parameter");
  static_assert(!is_noexcept, "cube: tracing a kernel can throw a TraceError. Remove the noexcept");
  using type = void(std::remove_cvref_t<P>...);
};

template <class F, class... P>
class TypedKernel final : public KernelCore {
 public:
  TypedKernel(std::string name, F lambda, KernelOptions options, SourceLocation at)
      : KernelCore(std::move(name), options, at), lambda_(std::move(lambda)) {
    // A function has no captures, and captures too small to hold an address change only if the lambda is mutable.
    captures_may_change = std::is_class_v<F> && !std::is_empty_v<F> && (may_hold_address<F> || is_mutable);
  }

  void run_lambda([[maybe_unused]] const Argument* arguments) override {
    if constexpr ((KernelParameter<P> && ...) && std::is_invocable_v<F&, P&...>) {
      [[maybe_unused]] u32 next = 0;
      // Braces fix the order of evaluation, so that every compiler gives the same trace.
      hana::basic_tuple<P...> proxies{next_proxy<P>(arguments, next)...};
      hana::unpack(proxies, lambda_);
    }
  }

  std::unique_ptr<KernelCore> copy_if_mutable() const override {
    if constexpr (is_mutable && std::is_trivially_copy_constructible_v<F>)
      return std::make_unique<TypedKernel>(name, lambda_, options, location);
    return nullptr;
  }

 private:
  static constexpr bool is_mutable = !std::is_invocable_v<const F&, P&...>;

  F lambda_;
};

template <class Signature>
inline constexpr bool is_signature = false;
template <class... P>
inline constexpr bool is_signature<void(P...)> = true;

}  // namespace detail

namespace concepts {

/// `void(P...)`.
template <class Signature>
concept KernelSignature = detail::is_signature<Signature>;

/// A lambda or function with these parameters, apart from const and references.
template <class F, class Signature>
concept KernelBody = std::same_as<typename detail::SignatureOf<F>::type, Signature>;

}  // namespace concepts

/// The signature is deduced: `Kernel k{"name", lambda}`. Copies share their specializations.
template <concepts::KernelSignature Signature>
class Kernel;

template <class... P>
class Kernel<void(P...)> {
  static_assert((detail::KernelParameter<P> && ...),
                "cube: a kernel's parameters must be Var<T>, Comptime<T>, Array<T>, Tensor<T>, or adapted structs or "
                "std::vectors of those. For a plain number or struct write Var<f32> or Var<Name>; a buffer cannot "
                "hold usize, so use u32 or u64");

 public:
  template <concepts::KernelBody<void(P...)> F>
  Kernel(std::string name, F lambda, KernelOptions options = {}, SourceLocation at = SourceLocation::here())
      : contents_(std::make_shared<detail::TypedKernel<F, P...>>(std::move(name), std::move(lambda), options, at)) {
    static_assert(sizeof...(P) == 0 || std::is_invocable_v<F&, P&...>,
                  "cube: a kernel takes its parameters by value or by &, not by &&");
  }
  // There is no move, so a kernel that was moved from is still valid.
  Kernel(const Kernel&) = default;
  Kernel& operator=(const Kernel&) = default;
  ~Kernel() = default;

  const std::string& name() const { return contents_->name; }

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit Kernel(std::shared_ptr<detail::KernelCore> core) : contents_(std::move(core)) {}

  std::shared_ptr<detail::KernelCore> contents_;
};

template <class F>
Kernel(std::string, F, KernelOptions = {}, SourceLocation = {}) -> Kernel<typename detail::SignatureOf<F>::type>;

namespace detail {

/// Gives `use` room for the Arguments of a launch that has lists. Unless those are very long, the room is on the stack,
/// so that the launch allocates nothing.
inline void with_room_for_arguments(std::size_t count, FunctionRef<void(Argument*, std::size_t)> use) {
  constexpr std::size_t max_on_stack = 256;
  std::vector<Argument> on_heap(count > max_on_stack ? count : 0);
  void* const on_stack = __builtin_alloca((count > max_on_stack ? 1 : count) * sizeof(Argument));
  use(count > max_on_stack ? on_heap.data() : static_cast<Argument*>(on_stack), count);
}

/// Pairs each argument with its parameter, and gives `use` the call with the types erased.
template <class... P, class Use, class... A>
void with_call(const Kernel<void(P...)>& kernel, const Launch& launch, const Use& use, const A&... given) {
  static_assert(sizeof...(P) == sizeof...(A),
                "cube: a launch needs one argument for each parameter of the kernel's lambda");
  if constexpr (sizeof...(P) == sizeof...(A) && (KernelParameter<P> && ...)) {
    if constexpr ((Binding<P>::template accepts<A>() && ...)) {
      hana::unpack(hana::make_basic_tuple(Binding<P>::hold(given)...), [&](const auto&... held) {
        constexpr u64 count = (argument_count<P> + ... + 0);
        const auto call_with = [&](Argument* arguments, std::size_t size) {
          [[maybe_unused]] Argument* next = arguments;
          (flatten<P>(held, next), ...);
          use(Call{*HostAccess::contents(kernel), launch, arguments, size});
        };
        if constexpr (count < varying_count) {
          alignas(Argument) unsigned char room[count * sizeof(Argument) + 1];
          call_with(reinterpret_cast<Argument*>(room), count);
        } else {
          with_room_for_arguments((count_arguments<P>(held) + ...), call_with);
        }
      });
    }
  }
}

}  // namespace detail
}  // namespace cube
