// Var and Element for structs. Each consists of one variable or element for each member.
#pragma once

#include <cube/lang/logic.hpp>
#include <cube/lang/structs/members.hpp>
#include <cube/support/span.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube {
namespace detail {

template <class M>
void append_member(std::vector<ir::Value>& values, const Var<M>& member) {
  if constexpr (Struct<M>) {
    record::append_values(values, member.detail_parts);
  } else {
    values.push_back(recorded(member));
  }
}

template <class S, class... M>
record::Parts variables_from(SourceLocation at, const Var<M>&... members) {
  Trace::current(at);
  record::expect_declared_order(fields_of<S>());
  std::vector<ir::Value> values;
  (detail::append_member(values, members), ...);
  return record::variables(fields_of<S>(), values, at);
}

/// A struct that failed `StructCheck` gets no members, so that no further errors follow the first.
template <class S, class Maker>
using MembersIfStorable = proxy::NamedMembers<std::conditional_t<is_storable<S>(), S, void>, S, Maker>;

}  // namespace detail

namespace proxy {

/// The constructor reads all members, and the reads that are not used are removed later. A member of an rvalue is an
/// rvalue too, so `a[i].x = 1` assigns.
template <MaybeConstValueOrStruct T>
requires Struct<std::remove_const_t<T>>
class Element<T> : public MembersIfStorable<std::remove_const_t<T>, AsElements<std::is_const_v<T>>> {
  using DetailSelf = std::remove_const_t<T>;
  using DetailMaker = AsElements<std::is_const_v<T>>;

 public:
  explicit Element(const record::LValue& start)
      : Element(record::read(record::parts_at(start, fields_of<DetailSelf>()))) {}
  Element(const Element&) = default;
  ~Element() = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): an assignment returns the value that it wrote
  auto operator=(Var<DetailSelf> x) && {
    expect_writable_element<T>();
    return Access::make<Element<const DetailSelf>>(record::copy(x.detail_parts, this->detail_parts));
  }
  auto operator=(const Element& other) && { return std::move(*this) = Var<DetailSelf>(other); }
  template <class X>
  requires(!std::convertible_to<X, Var<DetailSelf>>) void operator=(const X&) && { expect_struct<DetailSelf, X>(); }
  void operator=(const Var<DetailSelf>&) const& { refuse_named_element<T>(); }
  void operator=(const Element&) const& { refuse_named_element<T>(); }
  // NOLINTEND(misc-unconventional-assign-operator)

  template <class Key>
  auto operator[](Key key) && {
    return select_member<DetailSelf, DetailMaker>(this->detail_parts, key);
  }
  /// Being const, the result refuses assignment as an element with a name does.
  template <class Key>
  std::add_const_t<typename DetailMaker::template Proxy<typename Selection<DetailSelf, Key>::Type>> operator[](
      Key key) const& {
    return select_member<DetailSelf, DetailMaker>(this->detail_parts, key);
  }

 private:
  friend Access;
  explicit Element(const record::Parts& parts) : MembersIfStorable<DetailSelf, DetailMaker>{{{}, parts}} {}
};

/// Gives Var<S> the constructor that takes one value for each member. That constructor is not a template, so that
/// braces can nest.
template <class S, class = std::conditional_t<is_storable<S>(), MemberTypes<S>, List<>>>
class StructVariable;

template <class S, class... M>
class StructVariable<S, List<M...>> : public MembersIfStorable<S, AsVariables> {
 public:
  StructVariable(Var<M>... members, SourceLocation at = SourceLocation::here())
      : StructVariable(detail::variables_from<S>(at, members...)) {}
  template <Operand... X>
  requires(sizeof...(X) > 1 && sizeof...(X) != sizeof...(M)) StructVariable(X...) : StructVariable(record::Parts()) {
    static_assert(never<S>, "cube: a struct is built from one value for each of its members. Give them all, in order");
  }

 protected:
  explicit StructVariable(const record::Parts& parts) : MembersIfStorable<S, AsVariables>{{{}, parts}} {}
};

}  // namespace proxy

namespace detail {

template <class X>
struct StructIn {};
template <DeviceStruct X>
struct StructIn<X> {
  using type = typename X::DetailType;
};
template <Adapted X>
struct StructIn<X> {
  using type = X;
};

/// The struct type that an arm of `select` evaluates to, whether it is a host struct or a device struct.
template <class Arm>
using ArmStruct = typename StructIn<typename ArmResult<Arm>::type>::type;

template <class S, class Arm>
record::Parts recorded_struct_arm(const Arm& arm) {
  if constexpr (std::invocable<Arm>) {
    return Var<S>(arm()).detail_parts;
  } else {
    return Var<S>(arm).detail_parts;
  }
}

}  // namespace detail

namespace concepts {
/// An arm of `select` that is a struct, or a lambda that returns one.
template <class X>
concept StructArm = !SelectArm<X> && requires {
  typename detail::ArmStruct<X>;
};
}  // namespace concepts

/// A variable for each member of a struct. They start as those of `S()`: zero, unless the struct initializes them.
template <concepts::Struct S>
class Var<S> : public proxy::StructVariable<S> {
  using DetailBase = proxy::StructVariable<S>;

 public:
  using DetailBase::DetailBase;
  Var(SourceLocation at = SourceLocation::here()) : Var(detail_values(detail::default_instance<S>(), at), at) {}
  Var(const Var& other, SourceLocation at = SourceLocation::here()) : Var(detail_values(other, at), at) {}
  ~Var() = default;

  /// From a host struct, or from an element.
  template <concepts::OneOf<S, proxy::Element<S>, proxy::Element<const S>> X>
  Var(const X& x, SourceLocation at = SourceLocation::here()) : Var(detail_values(x, at), at) {}

  Var& operator=(const Var& other) {  // NOLINT(bugprone-unhandled-self-assignment): reads, then writes
    detail::record::copy(other.detail_parts, this->detail_parts);
    return *this;
  }
  // NOLINTBEGIN(misc-unconventional-assign-operator): these only report the mistake
  template <class X>
  requires(!std::convertible_to<X, Var>) void operator=(const X&) const { detail::expect_struct<S, X>(); }
  void operator=(const Var&) const { detail::refuse_const_variable<S>(); }
  // NOLINTEND(misc-unconventional-assign-operator)

  template <class Key>
  auto operator[](Key key) {
    return detail::select_member<S, detail::AsElements<false>>(detail::record::read(this->detail_parts), key);
  }
  template <class Key>
  auto operator[](Key key) const {
    return detail::select_member<S, detail::AsElements<true>>(detail::record::read(this->detail_parts), key);
  }

 private:
  friend detail::Access;
  explicit Var(const detail::record::Parts& parts) : DetailBase(parts) {}
  explicit Var(const std::vector<ir::Value>& values, SourceLocation at)
      : DetailBase(detail::record::variables(detail::fields_of<S>(), values, at)) {}

  template <class X>
  static std::vector<ir::Value> detail_values(const X& x, SourceLocation at) {
    detail::Trace::current(at);
    if constexpr (std::same_as<X, S>) {
      return detail::record::constants(detail::fields_of<S>(), std::addressof(x));
    } else {
      return detail::record::values_of(x.detail_parts);
    }
  }
};

template <concepts::DeviceStruct X>
Var(const X&) -> Var<typename X::DetailType>;

/// Exchanges two variables or elements of one struct.
template <concepts::DeviceStruct A, concepts::DeviceStruct B>
void swap(A&& a, B&& b) {
  using S = typename std::remove_cvref_t<A>::DetailType;
  if constexpr (detail::expect_struct<S, B>()) {
    const Var<S> from_first = a;
    static_cast<A&&>(a) = b;
    static_cast<B&&>(b) = from_first;
  }
}

/// `select` between two structs of one type, each of which may be a host struct or a device struct.
template <concepts::StructArm A, class B>
auto select(proxy::Condition condition, A a, B b) {
  using namespace detail;
  using S = ArmStruct<A>;
  if constexpr (expect_struct<S, typename ArmResult<B>::type>()) {
    const auto then = [&] { return recorded_struct_arm<S>(a); };
    const auto otherwise = [&] { return recorded_struct_arm<S>(b); };
    using Body = record::Body<record::Parts>;
    return Access::make<proxy::Element<const S>>(record::choose_parts(
        condition.value, fields_of<S>(), Body(then, std::invocable<A>), Body(otherwise, std::invocable<B>)));
  } else {
    return Var<S>();
  }
}

}  // namespace cube
