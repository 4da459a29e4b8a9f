// Element: an element of a container or a lane of a variable. As an rvalue, as in `a[i] = x`, it can be assigned to.
// Once it has a name, as in `auto e = a[i]`, it is the value that was read.
#pragma once

#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube {
namespace detail {

template <class T>
void refuse_named_element() {
  static_assert(never<T>,
                "cube: an element with a name is the value that was read, and cannot change. "
                "To write the memory, assign to a[i] itself; for a variable, declare Var<T> x = a[i];");
}

template <class T>
constexpr void expect_writable_element() {
  static_assert(
      !std::is_const_v<T>,
      "cube: this writes to a container of const elements. Declare it without const: Array<T>, not Array<const T>");
}

}  // namespace detail

namespace proxy {

/// `T` is const if the container is. The constructor records the read, which is removed later if the value is not used.
template <class T>
class Element : public Value<std::remove_const_t<T>> {
  using V = std::remove_const_t<T>;
  using Lane = typename ValueTraits<V>::Lane;
  using LaneElement = Element<std::conditional_t<std::is_const_v<T>, const Lane, Lane>>;

 public:
  explicit Element(const record::LValue& lvalue) : Element(lvalue, lvalue.read()) {}
  Element(const record::LValue& lvalue, ir::Value value) : Value<V>(value), lvalue_(lvalue) {}
  Element(const Element&) = default;
  ~Element() = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): an assignment returns the value that it wrote
  template <Operand X>
  Value<V> operator=(X x) && {
    return assign(x);
  }
  Value<V> operator=(const Element& other) && { return assign(other); }
  template <Operand X>
  void operator=(const X&) const& {
    detail_refuse_assignment();
  }
  void operator=(const Element&) const& { detail_refuse_assignment(); }
  // NOLINTEND(misc-unconventional-assign-operator)

  LaneElement operator[](Index k) && { return lane(k, record::Check::on); }
  LaneElement unchecked(Index k) && { return lane(k, record::Check::off); }
  Value<Lane> operator[](Index k) const& { return Value<V>::operator[](k); }
  Value<Lane> unchecked(Index k) const& { return Value<V>::unchecked(k); }

  static void detail_refuse_assignment() { refuse_named_element<T>(); }
  static constexpr void detail_expect_writable() { expect_writable_element<T>(); }

 private:
  friend Access;

  template <class X>
  Value<V> assign(const X& x) const {
    detail_expect_writable();
    const ir::Value value = recorded_as<V>(x);
    lvalue_.write(value);
    return Value<V>(value);
  }

  /// Reads only that lane, unless the element was read earlier and may since have been overwritten.
  LaneElement lane(Index k, record::Check check) const {
    Value<V>::expect_lanes();
    const record::LValue lvalue = lvalue_.lane_at(k.value, check);
    const ir::Value whole = Access::record(*this);
    return {lvalue, Trace::current().is_up_to_date(whole) ? lvalue.read() : record::extract(whole, k.value, check)};
  }

  record::LValue lvalue_;
};

}  // namespace proxy
}  // namespace cube
