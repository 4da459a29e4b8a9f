// The language's type rules, as constant expressions: what an operand is, and which operands mix.
#pragma once

#include <boost/hana/at.hpp>
#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/type.hpp>
#include <concepts>
#include <cube/core/scalar.hpp>
#include <initializer_list>
#include <type_traits>

namespace cube {

/// The base of every device value. It is here so that argument-dependent lookup finds cube's operators and functions.
struct DetailProxy {};

namespace detail {

namespace hana = boost::hana;

inline constexpr int launch_lanes = 0;  ///< `Vector<T>`
inline constexpr int no_lanes = -1;     ///< a scalar

template <class T>
concept ElementType = Storable<T> || std::same_as<T, usize>;

template <int N>
concept LaneCount = (N == launch_lanes || N == 1 || N == 2 || N == 4 || N == 8 || N == 16);

}  // namespace detail

template <detail::ElementType T, int N = detail::launch_lanes>
requires detail::LaneCount<N>
class Vector;

namespace detail {

/// For a static_assert that fires only if its template is used.
template <class...>
inline constexpr bool never = false;

template <class T>
concept DeviceValue = std::is_base_of_v<DetailProxy, std::remove_cvref_t<T>>;
template <class T>
concept Operand = DeviceValue<T> || HostNumber<std::remove_cvref_t<T>>;
/// Operands of which at least one is on the device. Calls on host numbers alone are left to the standard library.
template <class... T>
concept Operands = (DeviceValue<T> || ...) && (Operand<T> && ...);

/// A device value's Form as a template argument. (g++ 12 crashes on a class there.)
enum class FormCode : u32 {};

/// The type of an operand, as a value.
struct Form {
  Scalar scalar = Scalar::boolean;
  bool is_usize = false;
  int lanes = no_lanes;
  bool is_host = false;

  constexpr operator FormCode() const {
    const std::size_t element = is_usize ? std::size(scalar_facts) : static_cast<std::size_t>(scalar);
    return static_cast<FormCode>(element << 8 | static_cast<std::size_t>(lanes - no_lanes));
  }

  constexpr bool is_vector() const { return lanes != no_lanes; }
  constexpr Form with(Scalar other) const { return {other, false, lanes}; }
  constexpr Form with_lanes(int count) const { return {scalar, is_usize, count}; }
  constexpr bool has_element_of(Form other) const { return scalar == other.scalar && is_usize == other.is_usize; }
};

template <class V>
struct ValueTraits {};
template <ElementType T>
struct ValueTraits<T> {
  using Lane = T;
  static constexpr Form form = {scalar_of<std::conditional_t<Storable<T>, T, u64>>(), !Storable<T>};
};
template <class T, int N>
struct ValueTraits<Vector<T, N>> {
  using Lane = T;
  static constexpr Form form = ValueTraits<T>::form.with_lanes(N);
};

/// What a variable or a container can hold: an element type, or a Vector of one.
template <class V>
concept ValueType = requires {
  ValueTraits<V>::form;
};
template <class V>
concept MaybeConstValueType = ValueType<std::remove_const_t<V>>;

template <ValueType V>
inline constexpr Form form_of_value = ValueTraits<V>::form;

template <Operand X>
constexpr Form form_of() {
  if constexpr (DeviceValue<X>) {
    return form_of_value<typename std::remove_cvref_t<X>::value_type>;
  } else {
    return {.scalar = scalar_of<std::remove_cvref_t<X>>(), .is_host = true};
  }
}

/// In the order of Scalar, then usize.
inline constexpr hana::basic_tuple<
    hana::basic_type<bool>, hana::basic_type<i8>, hana::basic_type<i16>, hana::basic_type<i32>, hana::basic_type<i64>,
    hana::basic_type<u8>, hana::basic_type<u16>, hana::basic_type<u32>, hana::basic_type<u64>, hana::basic_type<f32>,
    hana::basic_type<f64>, hana::basic_type<f16>, hana::basic_type<bf16>, hana::basic_type<e4m3>,
    hana::basic_type<e5m2>, hana::basic_type<usize>>
    element_types{};

template <std::size_t position, int lanes>
struct ValueAt {
  using type = Vector<typename ValueAt<position, no_lanes>::type, lanes>;
};
template <std::size_t position>
struct ValueAt<position, no_lanes> : std::remove_cvref_t<decltype(hana::at_c<position>(element_types))> {};

template <FormCode code>
struct Decoded : ValueAt<(static_cast<u32>(code) >> 8), static_cast<u8>(code) + no_lanes> {};
template <FormCode code>
using ValueOf = typename Decoded<code>::type;

/// Whether every element of `from` is an element of `to` as well.
constexpr bool widens(Form from, Form to) {
  if (from.has_element_of(to)) return true;
  if (from.is_usize) return to.scalar == Scalar::u64;
  if (to.is_usize) return is_unsigned(from.scalar) && bytes_of(from.scalar) <= 4;
  if (bytes_of(from.scalar) >= bytes_of(to.scalar)) return false;
  if (is_float(from.scalar)) return is_float(to.scalar);
  return is_signed(from.scalar) ? is_signed(to.scalar) : is_unsigned(from.scalar) && is_integer(to.scalar);
}

/// The form in which operands meet, and what is wrong with them if they cannot.
struct Meeting {
  Form form = {.is_host = true};
  bool mixed_elements = false;
  bool mixed_lanes = false;
  bool host_float = false;
};

constexpr Meeting meet(std::initializer_list<Form> operands) {
  Meeting met;
  int lanes = no_lanes;
  for (const Form next : operands) {
    if (next.is_host) continue;
    met.mixed_lanes |= next.is_vector() && lanes != no_lanes && next.lanes != lanes;
    if (next.is_vector()) lanes = next.lanes;
    if (met.form.is_host || widens(met.form, next)) {
      met.form = next;
    } else {
      met.mixed_elements |= !widens(next, met.form);
    }
  }
  met.form.lanes = lanes;
  for (const Form next : operands) {
    met.host_float |= next.is_host && is_float(next.scalar) && !is_float(met.form.scalar);
  }
  return met;
}

/// The form of the result of combining these operands. With `by_value`, integers of any types may meet.
template <bool by_value, class... X>
struct Common {
  static constexpr Meeting met = meet({form_of<X>()...});
  static constexpr bool integers = by_value && (is_integer(form_of<X>().scalar) && ...);

  static_assert(!met.mixed_elements || integers,
                "cube: these types do not mix, because neither holds all values of the other. "
                "Convert one with cast<T>(x)");
  static_assert(!met.host_float,
                "cube: a host float cannot stand beside a device integer. Write cast<f32>(x) for the integer first");
  static_assert(!met.mixed_lanes,
                "cube: these vectors differ in width, and Vector<T> does not mix with Vector<T, N>. "
                "Give them one width, or take lanes with v[k]");

  static constexpr Form form = met.form;
};

template <class... X>
inline constexpr Form common_form = Common<false, X...>::form;

}  // namespace detail

/// The value type of a device value: `f32`, or `Vector<f32, 4>`. That of a host number is the type that holds it.
template <detail::Operand X>
using value_t = detail::ValueOf<detail::form_of<X>()>;

/// The type of one lane of a device value.
template <detail::Operand X>
using scalar_t = typename detail::ValueTraits<value_t<X>>::Lane;

}  // namespace cube
