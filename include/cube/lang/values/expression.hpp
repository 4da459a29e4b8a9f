// Expression templates: immutable trees of arithmetic over leaves that have already been recorded.
//
// A read is recorded where it is written, and the tree holds the value that was read. An expression therefore means
// what its operands held at that point, and never dangles, although its arithmetic is recorded only where it is used.
//
// Any parameter that may be a host number is taken by value. A reference would odr-use it, and so stop a lambda without
// captures from using the constexpr variables around it.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cube/lang/record/arithmetic.hpp>
#include <cube/lang/record/memory.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <utility>

namespace cube {
namespace proxy {
template <class V>
class Value;
template <class V>
class Divisor;
}  // namespace proxy

namespace concepts {
template <class X>
concept DeviceInteger = DeviceValue<X> && is_integer(detail::operand_type<X>().scalar);
}

namespace detail {

template <ir::Op op, class... X>
auto apply(const X&... x);
template <ir::Op op, bool returns_old, class P, class X>
decltype(auto) update(P&& target, const X& x);

/// The one friend of the public types, through which the library reaches their private members and constructors.
struct Access {
  /// What an expression tree stores for `x`. For a variable, this records the read.
  template <class X>
  static auto operand(const X& x) {
    return x.operand();
  }
  template <class X>
  static ir::Value record(const X& x) {
    return x.record();
  }
  template <class X>
  static const record::LValue& lvalue(const X& x) {
    return x.lvalue_;
  }
  /// The untyped object behind a container, a tile, a fragment or a barrier.
  template <class X>
  static auto& state(X& x) {
    return x.state_;
  }
  template <class Container>
  static auto& axes(Container& tensor) {
    return tensor.axes_;
  }
  template <class T, class... Arguments>
  static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }
};

/// Records `x` in its own type.
template <Operand X>
ir::Value recorded(const X& x) {
  if constexpr (DeviceValue<X>) {
    return Access::record(x);
  } else {
    return record::literal(x, {scalar_of<X>()}).value;
  }
}

/// Records `x` as a `V`, as assignment and initialization do.
template <class V, class X>
ir::Value recorded_as(const X& x) {
  constexpr OperandType from = operand_type<X>(), to = declared_type<V>;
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
    return record::convert(Access::record(x), record::ir_type(to));
  }
}

}  // namespace detail

namespace proxy {

/// An integer of any type, host or device. Operators cannot have default arguments, so they learn the user's line from
/// the conversion to this type.
class Index {
 public:
  template <Operand X>
  Index(X x, SourceLocation at = SourceLocation::here()) {
    static_assert(is_integer(operand_type<X>().scalar) && !operand_type<X>().is_vector(),
                  "cube: an index or a size must be a scalar integer. Convert it with cast<u32>(x)");
    Trace::current(at);
    value = recorded(x);
  }

  ir::Value value;
};

/// The operators that divide by a device integer of the type `V`. They are friends so that `V` need not be deduced.
/// That allows the implicit conversion to a Divisor, which captures the user's line for a division by zero.
template <class V>
struct DivisionOperators {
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

/// The members that every device value has. `Self` is the derived class, which has `record()` and `operand()`.
template <class V, class Self>
class Readable : public DetailProxy, public DivisionOperators<V> {
 protected:
  static constexpr OperandType static_type = declared_type<V>;
  using Lane = typename ValueTraits<V>::Lane;

 public:
  using value_type = V;

  static constexpr int width() {
    if (static_type.lanes == launch_lanes) return record::ir_type(static_type).width;
    return static_type.is_vector() ? static_type.lanes : 1;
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
    static_assert(static_type.is_vector(), "cube: this value is a scalar and has no lanes. Use it without [k]");
  }

 private:
  Value<Lane> lane(Index k, record::Check check) const {
    expect_lanes();
    return Value<Lane>(record::extract(Access::record(static_cast<const Self&>(*this)), k.value, check));
  }
};

/// A device value that cannot be assigned to, and that says so when it is.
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

/// A leaf of an expression tree: a value that has been recorded.
template <class V>
class Value : public Immutable<V, Value<V>> {
 public:
  explicit Value(Handle handle) : handle_(handle) {}
  explicit Value(ir::Value value) : handle_(to_handle(value)) { record::require_type(declared_type<V>); }
  using Immutable<V, Value>::operator=;

  static constexpr int detail_nodes = 1;

 private:
  friend Access;
  Value operand() const { return *this; }
  ir::Value record() const { return resolve(handle_); }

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
      return record::lane_wise(op, declared_type<V>, {Access::record(x)...}, location());
    });
  }

  /// Only a division carries its own source line.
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

namespace detail {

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

/// Makes `x` an operand of a tree. A host number becomes a scalar constant with the element type of `other`.
template <TypeCode other, class X>
auto as_operand(const X& x, Handle (*make_literal)(Number, OperandType) = record::literal) {
  if constexpr (DeviceValue<X>) {
    return Access::operand(x);
  } else {
    constexpr OperandType type = declared_type<ValueOf<other>>.with_lanes(no_lanes);
    return proxy::Value<ValueOf<type>>(make_literal(x, type));
  }
}

/// Records `x` and returns it as a leaf, for a function that uses it more than once.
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
  constexpr OperandType type = promoted_type<X...>;
  constexpr ir::Rule rule = info(op).rule;
  constexpr OperandType result = rule == ir::Rule::test    ? type.with(Scalar::boolean)
                                 : rule == ir::Rule::count ? type.with(Scalar::u32)
                                                           : type;
  constexpr auto make_literal = info(op).domain == ir::Domain::bits ? record::mask_literal : record::literal;
  expect_domain<op, type.scalar>();
  return make_tree<ValueOf<result>, op>(as_operand<type>(x, make_literal)...);
}

/// The result type of a `select`. If both arms are host numbers, it is their common C++ type.
template <class A, class B>
constexpr OperandType select_type() {
  if constexpr (Operands<A, B>) {
    return promoted_type<A, B>;
  } else {
    return {scalar_of<std::common_type_t<A, B>>()};
  }
}

/// `select` for each lane, with both arms computed.
template <class C, class A, class B>
auto blend(const C& condition, const A& a, const B& b) {
  constexpr OperandType arms = select_type<A, B>();
  constexpr OperandType type =
      promoted_type<proxy::Value<ValueOf<arms>>, proxy::Value<ValueOf<arms.with_lanes(operand_type<C>().lanes)>>>;
  return make_tree<ValueOf<type>, ir::Op::select>(Access::operand(condition), as_operand<type>(a), as_operand<type>(b));
}

}  // namespace detail
}  // namespace cube
