// Expression templates: immutable trees of arithmetic over leaves that have already been recorded.
//
// A read is recorded where it is written, and the tree holds the value that it gave. So an expression means what its
// operands held at that point and never dangles, although its arithmetic is recorded only where it is used.
//
// Whatever may be a host number is taken by value. A reference would stop a lambda without captures from using the
// constexpr variables around it.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cube/lang/record/arithmetic.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/lang/values/host_numbers.hpp>
#include <cube/lang/values/operand_type.hpp>

namespace cube::detail {

// The proxies have a namespace of their own, without functions, so that argument-dependent lookup cannot offer
// cube's internals to a user's calls.
namespace proxy {
template <class V>
class Value;
template <class V>
class Divisor;
}  // namespace proxy

template <class X>
concept DeviceInteger = DeviceValue<X> && is_integer(form_of<X>().scalar);

template <ir::Op op, class... X>
auto apply(const X&... x);
template <ir::Op op, bool gives_old, class P, class X>
decltype(auto) update(P&& target, const X& x);

/// The way in to the proxies' private parts.
struct Access {
  /// What a tree holds for `x`. For a variable, this is when it is read.
  template <class X>
  static auto operand(const X& x) {
    return x.operand();
  }
  template <class X>
  static ir::Value record(const X& x) {
    return x.record();
  }
  template <class X>
  static const record::Place& place(const X& x) {
    return x.place_;
  }
  template <class Container>
  static auto& window(Container& container) {
    return container.window_;
  }
  template <class Container>
  static auto& axes(Container& tensor) {
    return tensor.axes_;
  }
  template <class T, class... Arguments>
  static T make(Arguments&&... arguments) {
    return T(static_cast<Arguments&&>(arguments)...);
  }
};

/// A host number as a constant of the type that holds it.
template <HostNumber X>
Handle own_literal(X x) {
  return record::literal(x, {scalar_of<X>()});
}

/// Records `x` in its own type.
template <Operand X>
ir::Value recorded(const X& x) {
  if constexpr (DeviceValue<X>) {
    return Access::record(x);
  } else {
    return own_literal(x).value;
  }
}

/// Records `x` as a `V`, as assignment and initialization do.
template <class V, class X>
ir::Value recorded_as(const X& x) {
  constexpr Form from = form_of<X>(), to = form_of_value<V>;
  if constexpr (from.is_host) {
    static_assert(!is_float(from.scalar) || is_float(to.scalar),
                  "cube: a host float cannot become a device integer. Round it on the host first");
    return record::literal(x, to).value;
  } else {
    static_assert(widens(from, to),
                  "cube: this value has another type than its destination, and converting it could lose something. "
                  "Say so with cast<T>(x)");
    static_assert(!from.is_vector() || from.lanes == to.lanes,
                  "cube: a vector only fits a destination of the same width. Take one lane with v[k], "
                  "or combine them with lane_sum(v)");
    return record::convert(Access::record(x), record::type_of(to));
  }
}

namespace proxy {

/// An integer of any type, host or device. Being converted to this is how an operator learns the user's line.
class Index {
 public:
  template <Operand X>
  Index(X x, SourceLocation at = SourceLocation::here()) {
    static_assert(is_integer(form_of<X>().scalar) && !form_of<X>().is_vector(),
                  "cube: an index or a size must be a scalar integer. Convert it with cast<u32>(x)");
    Trace::current(at);
    value = recorded(x);
  }

  ir::Value value;
};

/// The operators that divide by a device integer of the type `V`. They are friends so that `V` need not be deduced,
/// which lets the conversion to a Divisor take the user's line.
template <class V>
struct Divides {
  template <Operand A>
  friend auto operator/(A a, const Divisor<V>& b) {
    return detail::apply<ir::Op::div>(a, b);
  }
  template <Operand A>
  friend auto operator%(A a, const Divisor<V>& b) {
    return detail::apply<ir::Op::rem>(a, b);
  }
  template <DeviceValue P>
  friend decltype(auto) operator/=(P&& target, const Divisor<V>& b) {
    return detail::update<ir::Op::div, false>(static_cast<P&&>(target), b);
  }
  template <DeviceValue P>
  friend decltype(auto) operator%=(P&& target, const Divisor<V>& b) {
    return detail::update<ir::Op::rem, false>(static_cast<P&&>(target), b);
  }
};

/// What every device value offers. `Self` can record itself.
template <class V, class Self>
class Readable : public DetailProxy, public Divides<V> {
 protected:
  static constexpr Form form = form_of_value<V>;
  using Lane = typename ValueTraits<V>::Lane;

 public:
  using value_type = V;

  static constexpr int width() {
    return form.lanes == launch_lanes ? record::type_of(form).width : form.is_vector() ? form.lanes : 1;
  }

  Value<Lane> operator[](Index k) const { return lane(k, record::Check::on); }
  Value<Lane> unchecked(Index k) const { return lane(k, record::Check::off); }

  explicit operator bool() const {
    static_assert(never<V>,
                  "cube: a device value is not known while tracing, so C++ cannot branch on it. "
                  "Write if_(c, [&] { ... }), while_([&] { return c; }, [&] { ... }) or select(c, a, b)");
    return false;
  }

 protected:
  static constexpr void expect_lanes() {
    static_assert(form.is_vector(), "cube: this value is a scalar and has no lanes. Use it without [k]");
  }

 private:
  Value<Lane> lane(Index k, record::Check check) const {
    expect_lanes();
    return Value<Lane>(record::extract(Access::record(static_cast<const Self&>(*this)), k.value, check));
  }
};

template <class V, class Self>
class Immutable : public Readable<V, Self> {
 public:
  Immutable() = default;
  // NOLINTNEXTLINE(modernize-use-equals-default): a trivially copyable proxy would be accepted by std::bit_cast
  Immutable(const Immutable&) noexcept {}
  ~Immutable() = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): these exist to explain why there is no assignment
  void operator=(const Immutable&) const { detail_refuse_assignment(); }
  template <Operand X>
  void operator=(const X&) const {
    detail_refuse_assignment();
  }
  // NOLINTEND(misc-unconventional-assign-operator)

  static void detail_refuse_assignment() {
    static_assert(never<V>,
                  "cube: this is a value, which cannot change: `auto` names a value, and a const Vector's lanes are "
                  "values too. Declare a variable instead: Var<T> x = ...;");
  }
};

/// A leaf: something that has been recorded.
template <class V>
class Value : public Immutable<V, Value<V>> {
 public:
  explicit Value(Handle handle) : handle_(handle) {}
  explicit Value(ir::Value value) : handle_(keep(value)) { record::require_type(form_of_value<V>); }
  using Immutable<V, Value>::operator=;

  static constexpr int detail_nodes = 1;

 private:
  friend Access;
  Value operand() const { return *this; }
  ir::Value record() const { return use(handle_); }

  Handle handle_;
};

/// A leaf that knows the line on which something is divided by it.
template <class V>
class Divisor : public Value<V> {
 public:
  template <DeviceInteger X>
  requires std::same_as<value_t<X>, V> Divisor(const X& x, SourceLocation at = SourceLocation::here())
      : Value<V>(Access::record(x)), detail_location(at) {}

  SourceLocation detail_location;

 private:
  friend Access;
  Divisor operand() const { return *this; }
};

/// An inner node: `op` over its operands, each a leaf or another tree.
template <class V, ir::Op op, class... Operands>
class Expression : public Immutable<V, Expression<V, op, Operands...>> {
 public:
  explicit Expression(const Operands&... operands) : operands_(operands...) {}
  using Immutable<V, Expression>::operator=;

  static constexpr int detail_nodes = (1 + ... + Operands::detail_nodes);

 private:
  friend Access;
  Expression operand() const { return *this; }
  ir::Value record() const {
    return hana::unpack(operands_, [this](const Operands&... x) {
      return record::lane_wise(op, form_of_value<V>, {Access::record(x)...}, location());
    });
  }

  /// Only a division has a line of its own.
  SourceLocation location() const {
    if constexpr (op == ir::Op::div || op == ir::Op::rem) {
      const auto& divisor = hana::at_c<1>(operands_);
      if constexpr (requires { divisor.detail_location; }) return divisor.detail_location;
    }
    return {};
  }

  hana::basic_tuple<Operands...> operands_;
};

}  // namespace proxy

/// A larger tree is recorded at once and becomes a leaf. Otherwise `square(square(...))` would double its type's size
/// with each call.
inline constexpr int max_tree_nodes = 8;

/// The tree of `op` over operands that came from `Access::operand`.
template <class V, ir::Op op, class... X>
auto make_tree(const X&... operands) {
  using Tree = proxy::Expression<V, op, X...>;
  if constexpr (Tree::detail_nodes > max_tree_nodes) {
    return proxy::Value<V>(Access::record(Tree(operands...)));
  } else {
    return Tree(operands...);
  }
}

/// `x` as an operand of a tree. A host number becomes a scalar constant of the element type of `beside`.
template <FormCode beside, class X>
auto as_operand(const X& x, Handle (*make_literal)(Number, Form) = record::literal) {
  if constexpr (DeviceValue<X>) {
    return Access::operand(x);
  } else {
    constexpr Form form = form_of_value<ValueOf<beside>>.with_lanes(no_lanes);
    return proxy::Value<ValueOf<form>>(make_literal(x, form));
  }
}

/// `x` as a leaf, for a function that uses it more than once.
template <Operand X>
auto evaluated(const X& x) {
  return proxy::Value<value_t<X>>(recorded(x));
}

template <ir::Op op, Scalar scalar>
constexpr void expect_domain() {
  constexpr ir::Domain domain = info(op).domain;
  static_assert(!is_byte_float(scalar) || domain == ir::Domain::any,
                "cube: the 8-bit floats have no arithmetic. Compute with cast<f16>(x) or cast<f32>(x)");
  constexpr bool fits = contains(domain, scalar) || is_byte_float(scalar);
  static_assert(fits || domain != ir::Domain::real, "cube: this function needs floats. Write cast<f32>(x)");
  static_assert(fits || domain == ir::Domain::real || scalar != Scalar::boolean,
                "cube: a bool is not a number. Use ! && || on it, or write cast<u32>(x)");
  static_assert(
      fits || !is_float(scalar),
      "cube: this operation needs integers. For floats there are fmod(x, y), cast<i32>(x) and bit_cast<u32>(x)");
}

/// The tree of an op whose operands all take their common type.
template <ir::Op op, class... X>
auto apply(const X&... x) {
  constexpr Form form = common_form<X...>;
  constexpr ir::Rule rule = info(op).rule;
  constexpr Form result = rule == ir::Rule::test    ? form.with(Scalar::boolean)
                          : rule == ir::Rule::count ? form.with(Scalar::u32)
                                                    : form;
  constexpr auto make_literal = info(op).domain == ir::Domain::bits ? record::mask_literal : record::literal;
  expect_domain<op, form.scalar>();
  return make_tree<ValueOf<result>, op>(as_operand<form>(x, make_literal)...);
}

/// The common form of the arms of a `select`. Host numbers alone keep their C++ type.
template <class A, class B>
constexpr Form arms_form() {
  if constexpr (Operands<A, B>) {
    return common_form<A, B>;
  } else {
    return {scalar_of<std::common_type_t<A, B>>()};
  }
}

/// `select` for each lane, with both arms computed.
template <class C, class A, class B>
auto blend(const C& condition, const A& a, const B& b) {
  constexpr Form arms = arms_form<A, B>();
  constexpr Form form =
      common_form<proxy::Value<ValueOf<arms>>, proxy::Value<ValueOf<arms.with_lanes(form_of<C>().lanes)>>>;
  return make_tree<ValueOf<form>, ir::Op::select>(Access::operand(condition), as_operand<form>(a), as_operand<form>(b));
}

}  // namespace cube::detail
