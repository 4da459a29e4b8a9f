// Var and Vector: the device values that can change.
#pragma once

#include <cube/lang/structs/layout.hpp>
#include <cube/lang/values/element.hpp>
#include <cube/lang/values/expression.hpp>

namespace cube {
namespace detail {

template <class V>
void refuse_const_variable() {
  static_assert(never<V>,
                "cube: this variable is const. Remove the const, or capture it with [&] where a lambda copies it. "
                "The result of a Function is a copy too");
}

}  // namespace detail

namespace proxy {

/// The base of Var and Vector. Copying or moving one makes a new variable, as it does for an `int`.
template <class V>
class Variable : public Readable<V, Variable<V>> {
  using Base = Readable<V, Variable>;
  using Lane = typename Base::Lane;

 public:
  Variable(const Variable&) = delete;  // Var and Vector have their own, which capture the user's line.
  ~Variable() = default;

  Variable& operator=(const Variable& other) {  // NOLINT(bugprone-unhandled-self-assignment): a read, then a write
    lvalue_.write(other.record());
    return *this;
  }

  using Base::operator[];
  using Base::unchecked;
  Element<Lane> operator[](Index k) { return lane(k, record::Check::on); }
  Element<Lane> unchecked(Index k) { return lane(k, record::Check::off); }

  static void detail_refuse_assignment() { refuse_const_variable<V>(); }

 protected:
  explicit Variable(ir::Value initial, SourceLocation at = {})
      : lvalue_(record::variable(Base::static_type, initial, at)) {}
  explicit Variable(const record::LValue& lvalue) : lvalue_(lvalue) {}

  template <class X>
  static ir::Value initial_value(const X& x, SourceLocation at) {
    Trace::current(at);
    return recorded_as<V>(x);
  }

  template <class X>
  void assign(const X& x) {
    lvalue_.write(recorded_as<V>(x));
  }

 private:
  friend Access;
  Value<V> operand() const { return Value<V>(record()); }
  ir::Value record() const { return lvalue_.read(); }

  Element<Lane> lane(Index k, record::Check check) {
    Base::expect_lanes();
    return Element<Lane>(lvalue_.lane_at(k.value, check));
  }

  record::LValue lvalue_;
};

}  // namespace proxy

/// A variable. It starts as zero unless it is given a value.
template <concepts::ValueOrStruct T>
class Var : public proxy::Variable<T> {
  using Base = proxy::Variable<T>;

 public:
  Var(SourceLocation at = SourceLocation::here()) : Base({}, at) {}
  Var(const Var& other, SourceLocation at = SourceLocation::here()) : Base(Base::initial_value(other, at), at) {}
  Var& operator=(const Var&) = default;
  ~Var() = default;

  template <concepts::Operand X>
  Var(X x, SourceLocation at = SourceLocation::here()) : Base(Base::initial_value(x, at), at) {}

  template <concepts::Operand X>
  Var& operator=(X x) {
    this->assign(x);
    return *this;
  }
  template <concepts::Operand X>
  void operator=(const X&) const {  // NOLINT(misc-unconventional-assign-operator): it only reports the mistake
    Base::detail_refuse_assignment();
  }

 private:
  friend detail::Access;
  explicit Var(const detail::record::LValue& member) : Base(member) {}
};

template <concepts::Operand X>
Var(const X&) -> Var<value_t<X>>;

/// A variable of `N` lanes. Without `N`, the launch picks the number. A scalar is broadcast to every lane.
template <concepts::ElementType T, int N>
requires concepts::LaneCount<N>
class Vector : public proxy::Variable<Vector<T, N>> {
  using Base = proxy::Variable<Vector>;

 public:
  Vector(SourceLocation at = SourceLocation::here()) : Base({}, at) {}
  Vector(const Vector& other, SourceLocation at = SourceLocation::here()) : Base(Base::initial_value(other, at), at) {}
  Vector& operator=(const Vector&) = default;
  ~Vector() = default;

  template <concepts::Operand X>
  Vector(X x, SourceLocation at = SourceLocation::here()) : Base(Base::initial_value(x, at), at) {}
  template <concepts::Operand... X>
  requires(sizeof...(X) > 1) Vector(X... lanes) : Base(detail::record::compose({detail::recorded_as<T>(lanes)...})) {
    static_assert(sizeof...(X) == N,
                  "cube: Vector<T, N> takes N lanes, or one value for all. Vector<T> takes only the latter");
  }

  template <concepts::Operand X>
  Vector& operator=(X x) {
    this->assign(x);
    return *this;
  }
  template <concepts::Operand X>
  void operator=(const X&) const {  // NOLINT(misc-unconventional-assign-operator): it only reports the mistake
    Base::detail_refuse_assignment();
  }
};

template <concepts::DeviceValue X>
Vector(const X&) -> Vector<scalar_t<X>, detail::operand_type<X>().lanes>;

}  // namespace cube
