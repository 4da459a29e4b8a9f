// Function: a named lambda that kernels call, with early returns. Large ones are compiled once for all their calls.
#pragma once

#include <concepts>
#include <cube/lang/assignment.hpp>
#include <cube/lang/record/function.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <cube/support/function_type.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube {
namespace concepts {
/// A value, a host number, or a struct of the device or of the host.
template <class X>
concept Returnable = Operand<X> || requires {
  typename detail::StructIn<std::remove_cvref_t<X>>::type;
};
}  // namespace concepts

namespace detail {

/// The variable that can hold an `X`.
template <Returnable X>
auto variable_for() {
  if constexpr (Operand<X>) {
    return std::type_identity<Var<value_t<X>>>();
  } else {
    return std::type_identity<Var<typename StructIn<std::remove_cvref_t<X>>::type>>();
  }
}
template <Returnable X>
using VariableFor = typename decltype(variable_for<X>())::type;

template <Returnable X>
record::ResultType result_type() {
  if constexpr (Operand<X>) {
    return {.value = declared_type<value_t<X>>};
  } else {
    return {.fields = fields_of<typename VariableFor<X>::DetailType>().begin()};
  }
}

template <class V>
std::vector<record::LValue> lvalues_of(const Var<V>& variable) {
  if constexpr (Struct<V>) {
    std::vector<record::LValue> lvalues;
    for (const record::Part& part : variable.detail_parts) lvalues.push_back(part.lvalue);
    return lvalues;
  } else {
    return {Access::lvalue(variable)};
  }
}

template <Returnable X>
void return_result(ir::Value condition, const X& x, SourceLocation at) {
  const record::OpenCall& call = record::call_to_leave(result_type<X>(), HostNumber<X>, at);
  if constexpr (HostNumber<X>) {
    record::return_from(call, condition, {record::literal(x, call.type.value).value});
  } else if constexpr (DeviceValue<X>) {
    record::return_from(call, condition, {record::convert(recorded(x), record::ir_type(call.type.value))});
  } else {
    record::return_from(call, condition, record::values_of(VariableFor<X>(x).detail_parts));
  }
}

/// What a generic lambda gets for an argument. The caller evaluates an expression, which would otherwise be a part of
/// the body, so that calls with different expressions can share their code.
template <class A>
decltype(auto) passed(A&& argument) {
  if constexpr (DeviceValue<A>) {
    if constexpr (!IsVariable<A>) {
      return static_cast<const VariableFor<A>>(argument);
    } else {
      return std::forward<A>(argument);
    }
  } else {
    return std::forward<A>(argument);
  }
}

}  // namespace detail

namespace proxy {

template <class F>
class FunctionCore {
 public:
  FunctionCore(std::string name, F lambda, SourceLocation at = SourceLocation::here())
      : name_(std::move(name)), lambda_(std::move(lambda)), location_(at) {}

  const std::string& name() const { return name_; }

 protected:
  template <class... A>
  decltype(auto) call(SourceLocation at, A&&... arguments) const {
    const auto run = [&] { return lambda_(std::forward<A>(arguments)...); };
    using R = decltype(run());
    static_assert(std::is_void_v<R> || Returnable<R>,
                  "cube: a Function returns nothing, a value or an adapted struct. Give further results through "
                  "Var<T>& parameters");
    if constexpr (Returnable<R>) {
      VariableFor<R> result(at);
      record::call(
          {this, name_, result_type<R>(), lvalues_of(result)}, [&] { result = run(); }, location_, at);
      // It is const, so that `f(x) = 1` does not compile. With a plain lambda, that could have been a store.
      return static_cast<const VariableFor<R>>(std::move(result));
    } else {
      record::call({this, name_, {}, {}}, run, location_, at);
    }
  }

 private:
  std::string name_;
  F lambda_;
  SourceLocation location_;
};

/// The call operators for a generic lambda. The caller's line is a default argument, which cannot follow a deduced
/// pack, so there is one for each number of arguments.
template <class F, class Type = typename FunctionTypeOf<F>::type>
class Callable : public FunctionCore<F> {
 public:
  using FunctionCore<F>::FunctionCore;

  decltype(auto) operator()(SourceLocation at = SourceLocation::here()) const { return this->call(at); }
#define CUBE_LIST_1(X) X(1)
#define CUBE_LIST_2(X) CUBE_LIST_1(X), X(2)
#define CUBE_LIST_3(X) CUBE_LIST_2(X), X(3)
#define CUBE_LIST_4(X) CUBE_LIST_3(X), X(4)
#define CUBE_LIST_5(X) CUBE_LIST_4(X), X(5)
#define CUBE_LIST_6(X) CUBE_LIST_5(X), X(6)
#define CUBE_LIST_7(X) CUBE_LIST_6(X), X(7)
#define CUBE_LIST_8(X) CUBE_LIST_7(X), X(8)
#define CUBE_TYPE(k) class A##k
#define CUBE_PARAMETER(k) A##k&& a##k
#define CUBE_ARGUMENT(k) detail::passed(std::forward<A##k>(a##k))
#define CUBE_CALL(list)                                                                               \
  template <list(CUBE_TYPE)>                                                                          \
  decltype(auto) operator()(list(CUBE_PARAMETER), SourceLocation at = SourceLocation::here()) const { \
    Trace::current(at);                                                                               \
    return this->call(at, list(CUBE_ARGUMENT));                                                       \
  }
  // clang-format off
  CUBE_CALL(CUBE_LIST_1) CUBE_CALL(CUBE_LIST_2) CUBE_CALL(CUBE_LIST_3) CUBE_CALL(CUBE_LIST_4)
  CUBE_CALL(CUBE_LIST_5) CUBE_CALL(CUBE_LIST_6) CUBE_CALL(CUBE_LIST_7) CUBE_CALL(CUBE_LIST_8)
  // clang-format on
#undef CUBE_LIST_1
#undef CUBE_LIST_2
#undef CUBE_LIST_3
#undef CUBE_LIST_4
#undef CUBE_LIST_5
#undef CUBE_LIST_6
#undef CUBE_LIST_7
#undef CUBE_LIST_8
#undef CUBE_TYPE
#undef CUBE_PARAMETER
#undef CUBE_ARGUMENT
#undef CUBE_CALL
};

/// With the parameters' own types, arguments convert at the caller's line, and may be braced lists.
template <class F, class R, class... P>
class Callable<F, R(P...)> : public FunctionCore<F> {
 public:
  using FunctionCore<F>::FunctionCore;

  decltype(auto) operator()(P... arguments, SourceLocation at = SourceLocation::here()) const {
    return this->call(at, std::forward<P>(arguments)...);
  }
};

}  // namespace proxy

/// `Function f{"name", lambda}` is called like the lambda, and gives its result as a Var. Errors inside it show the
/// chain of calls, `return_` leaves it early, and if it is large, all calls that record the same code share one copy.
template <std::move_constructible F>
class Function : public proxy::Callable<F> {
 public:
  Function(std::string name, F lambda, SourceLocation at = SourceLocation::here())
      : proxy::Callable<F>(std::move(name), std::move(lambda), at) {}
};

/// Leaves the innermost Function, from inside any branches, loops and lambdas.
inline void return_(SourceLocation at = SourceLocation::here()) {
  detail::record::return_from(detail::record::call_to_leave({}, false, at), {}, {});
}
template <concepts::Returnable X>
void return_(X result, SourceLocation at = SourceLocation::here()) {
  detail::return_result({}, result, at);
}

inline void return_if(const proxy::Condition& condition) {
  detail::record::return_from(detail::record::call_to_leave({}, false, {}), condition.value, {});
}
/// As in `select`, the reads in `result` happen only where the condition holds.
template <concepts::Returnable X>
void return_if(const proxy::Condition& condition, X result, SourceLocation at = SourceLocation::here()) {
  detail::return_result(condition.value, result, at);
}

}  // namespace cube
