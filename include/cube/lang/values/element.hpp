// An element of a container, or a lane of a variable: a value that can be assigned to while it has no name.
#pragma once

#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube::detail {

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

namespace proxy {

/// `T` is const if the container is. It is read when it is made; if that value is not used, the read is dropped.
template <class T>
class Element : public Value<std::remove_const_t<T>> {
  using V = std::remove_const_t<T>;
  using Lane = typename ValueTraits<V>::Lane;
  using LaneElement = Element<std::conditional_t<std::is_const_v<T>, const Lane, Lane>>;

 public:
  explicit Element(const record::Place& place) : Element(place, place.read()) {}
  Element(const record::Place& place, ir::Value value) : Value<V>(value), place_(place) {}
  Element(const Element&) = default;
  ~Element() = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): an assignment gives the value that it wrote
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
    place_.write(value);
    return Value<V>(value);
  }

  /// Reads only that lane, unless the element was read earlier and may since have been overwritten.
  LaneElement lane(Index k, record::Check check) const {
    Value<V>::expect_lanes();
    const record::Place place = place_.lane_at(k.value, check);
    const ir::Value whole = Access::record(*this);
    return {place, Trace::current().is_fresh(whole) ? place.read() : record::extract(whole, k.value, check)};
  }

  record::Place place_;
};

}  // namespace proxy
}  // namespace cube::detail
