// The language's type rules, evaluated at compile time: what counts as an operand, and how operand types are promoted.
#pragma once

#include <boost/hana/at.hpp>
#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/type.hpp>
#include <concepts>
#include <cube/core/scalar.hpp>
#include <initializer_list>
#include <iterator>
#include <type_traits>

namespace cube {

/// The base of every device value. It is in this namespace so that argument-dependent lookup finds the operators and
/// functions of cube.
struct DetailProxy {};

// The types that the language's functions return or convert their arguments to. Their namespace holds no functions, so
// argument-dependent lookup cannot offer cube's internals to a user's calls. It ignores using-directives.
namespace proxy {
using namespace detail;
}

namespace detail {

namespace hana = boost::hana;

inline constexpr int launch_lanes = 0;  ///< The lane count of `Vector<T>`, whose width the launch picks.
inline constexpr int no_lanes = -1;     ///< The lane count of a scalar.

/// For a static_assert that fires only if its template is instantiated.
template <class...>
inline constexpr bool never = false;

}  // namespace detail

namespace concepts {

/// The type of a scalar, or of a vector's lanes.
template <class T>
concept ElementType = Storable<T> || std::same_as<T, usize>;

/// A vector's width. 0 leaves it to the launch.
template <int N>
concept LaneCount = (N == 0 || N == 1 || N == 2 || N == 4 || N == 8 || N == 16);

/// A variable, an element or an expression of a kernel.
template <class T>
concept DeviceValue = std::is_base_of_v<DetailProxy, std::remove_cvref_t<T>>;
/// A device value or a host number.
template <class T>
concept Operand = DeviceValue<T> || HostNumber<std::remove_cvref_t<T>>;
/// Operands of which at least one is on the device. Calls on host numbers alone are left to the standard library.
template <class... T>
concept Operands = (DeviceValue<T> || ...) && (Operand<T> && ...);

}  // namespace concepts

template <concepts::ElementType T, int N = 0>
requires concepts::LaneCount<N>
class Vector;

namespace detail {

/// The OperandType of a device value, packed into an integer so that it can be a template argument. g++ 12 crashes on a
/// class there.
enum class TypeCode : u32 {};

/// Describes the type of an operand, so that the type rules can be ordinary constexpr functions.
struct OperandType {
  Scalar scalar = Scalar::boolean;
  bool is_usize = false;
  int lanes = no_lanes;
  bool is_host = false;

  constexpr operator TypeCode() const {
    const std::size_t element = is_usize ? std::size(scalar_facts) : static_cast<std::size_t>(scalar);
    return static_cast<TypeCode>(element << 8 | static_cast<std::size_t>(lanes - no_lanes));
  }

  constexpr bool is_vector() const { return lanes != no_lanes; }
  constexpr OperandType with(Scalar other) const { return {other, false, lanes}; }
  constexpr OperandType with_lanes(int count) const { return {scalar, is_usize, count}; }
  constexpr bool has_element_of(OperandType other) const {
    return scalar == other.scalar && is_usize == other.is_usize;
  }
};

template <class V>
struct ValueTraits {};
template <ElementType T>
struct ValueTraits<T> {
  using Lane = T;
  static constexpr OperandType type = {scalar_of<std::conditional_t<Storable<T>, T, u64>>(), !Storable<T>};
};
template <class T, int N>
struct ValueTraits<Vector<T, N>> {
  using Lane = T;
  static constexpr OperandType type = ValueTraits<T>::type.with_lanes(N);
};

}  // namespace detail

namespace concepts {

/// What a variable or a container can hold: an element type, or a Vector of one.
template <class V>
concept ValueType = requires {
  detail::ValueTraits<V>::type;
};
template <class V>
concept MaybeConstValueType = ValueType<std::remove_const_t<V>>;

}  // namespace concepts

namespace detail {

/// Describes `V`, as it is written in `Var<V>`.
template <ValueType V>
inline constexpr OperandType declared_type = ValueTraits<V>::type;

/// Describes an operand of the C++ type `X`.
template <Operand X>
constexpr OperandType operand_type() {
  if constexpr (DeviceValue<X>) {
    return declared_type<typename std::remove_cvref_t<X>::value_type>;
  } else {
    return {.scalar = scalar_of<std::remove_cvref_t<X>>(), .is_host = true};
  }
}

/// The C++ element types, in the order of the enumerators of Scalar, followed by usize.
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

template <TypeCode code>
struct Decoded : ValueAt<(static_cast<u32>(code) >> 8), static_cast<u8>(code) + no_lanes> {};
/// The inverse of `declared_type`.
template <TypeCode code>
using ValueOf = typename Decoded<code>::type;

/// Whether the element type of `to` can represent every value of that of `from`.
constexpr bool widens(OperandType from, OperandType to) {
  if (from.has_element_of(to)) return true;
  if (from.is_usize) return to.scalar == Scalar::u64;
  if (to.is_usize) return is_unsigned(from.scalar) && bytes_of(from.scalar) <= 4;
  if (bytes_of(from.scalar) >= bytes_of(to.scalar)) return false;
  if (is_float(from.scalar)) return is_float(to.scalar);
  return is_signed(from.scalar) ? is_signed(to.scalar) : is_unsigned(from.scalar) && is_integer(to.scalar);
}

/// The type to which some operands are promoted, and the reasons why they cannot be, if there are any.
struct Promotion {
  OperandType type = {.is_host = true};
  bool mixed_elements = false;
  bool mixed_lanes = false;
  bool host_float = false;
};

constexpr Promotion promote(std::initializer_list<OperandType> operands) {
  Promotion promotion;
  int lanes = no_lanes;
  for (const OperandType next : operands) {
    if (next.is_host) continue;
    promotion.mixed_lanes |= next.is_vector() && lanes != no_lanes && next.lanes != lanes;
    if (next.is_vector()) lanes = next.lanes;
    if (promotion.type.is_host || widens(promotion.type, next)) {
      promotion.type = next;
    } else {
      promotion.mixed_elements |= !widens(next, promotion.type);
    }
  }
  promotion.type.lanes = lanes;
  for (const OperandType next : operands) {
    promotion.host_float |= next.is_host && is_float(next.scalar) && !is_float(promotion.type.scalar);
  }
  return promotion;
}

/// Promotes these operands, or explains with a static_assert why they do not mix. With `by_value`, which comparisons
/// use, integers of any types mix.
template <bool by_value, class... X>
struct CheckedPromotion {
  static constexpr Promotion promotion = promote({operand_type<X>()...});
  static constexpr bool integers = by_value && (is_integer(operand_type<X>().scalar) && ...);

  static_assert(!promotion.mixed_elements || integers,
                "cube: these types do not mix, because neither holds all values of the other. "
                "Convert one with cast<T>(x)");
  static_assert(!promotion.host_float,
                "cube: a host float cannot stand beside a device integer. Write cast<f32>(x) for the integer first");
  static_assert(!promotion.mixed_lanes,
                "cube: these vectors differ in width, and Vector<T> does not mix with Vector<T, N>. "
                "Give them one width, or take lanes with v[k]");

  static constexpr OperandType type = promotion.type;
};

template <class... X>
inline constexpr OperandType promoted_type = CheckedPromotion<false, X...>::type;

}  // namespace detail

/// The value type of a device value, such as `f32` or `Vector<f32, 4>`. For a host number, it is the element type that
/// holds it.
template <concepts::Operand X>
using value_t = detail::ValueOf<detail::operand_type<X>()>;

/// The type of one lane of a device value.
template <concepts::Operand X>
using scalar_t = typename detail::ValueTraits<value_t<X>>::Lane;

}  // namespace cube
