// Inspects a user's struct through Boost.Hana: its members, whether a device can hold it, and the offsets of its
// scalars.
#pragma once

#include <algorithm>
#include <array>
#include <boost/hana/accessors.hpp>
#include <boost/hana/fwd/pair.hpp>
#include <boost/hana/fwd/tuple.hpp>
#include <cstring>
#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/core/number.hpp>
#include <cube/core/target.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <cube/support/once.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace cube::concepts {

/// Any class counts as a struct, so that an unsuitable one gets an explanation from `StructCheck`.
template <class S>
concept Struct = std::is_class_v<S> && !ValueType<S> && std::same_as<S, std::remove_cv_t<S>>;

template <class T>
concept ValueOrStruct = ValueType<T> || Struct<T>;
template <class T>
concept MaybeConstValueOrStruct = ValueOrStruct<std::remove_const_t<T>>;
template <class T>
concept StorableOrStruct = Storable<T> || Struct<T>;

}  // namespace cube::concepts

namespace cube::detail {

template <class...>
struct List {};

/// One member of the adapted struct `S`. Its `Name` is a hana::string.
template <class S, class NameType, class Accessor>
struct Member {
  using Name = NameType;
  using Type = std::remove_reference_t<std::invoke_result_t<Accessor, S&>>;

  static const Type& of(const S& object) { return Accessor{}(object); }
};

/// Accessors that return copies, as those of BOOST_HANA_ADAPT_ADT do, say nothing about the layout and are rejected.
template <class S, class... Name, class... Accessor>
requires(std::is_lvalue_reference_v<std::invoke_result_t<Accessor, S&>>&&...)
    List<Member<S, Name, Accessor>...> list_members(const hana::tuple<hana::pair<Name, Accessor>...>&);

template <class S>
using MembersOf = decltype(detail::list_members<S>(hana::accessors_impl<S>::apply()));

template <class S>
concept Adapted = std::is_class_v<S> && requires {
  typename MembersOf<S>;
};

template <class S>
inline constexpr bool is_std_array = false;
template <class T, std::size_t N>
inline constexpr bool is_std_array<std::array<T, N>> = N > 0;

template <class T, std::size_t>
using Repeated = T;
template <class T, std::size_t... k>
List<Repeated<T, k>...> repeat(std::index_sequence<k...>);
template <class... M>
List<typename M::Type...> types_of(List<M...>);

template <class S>
struct MemberList : std::type_identity<List<>> {};
template <Adapted S>
struct MemberList<S> : std::type_identity<decltype(detail::types_of(MembersOf<S>()))> {};
template <class T, std::size_t N>
struct MemberList<std::array<T, N>> : std::type_identity<decltype(detail::repeat<T>(std::make_index_sequence<N>()))> {};

/// The types of the members, in order. Those of a std::array are its elements.
template <class S>
using MemberTypes = typename MemberList<S>::type;

/// Initializes any member of `S`. The second parameter only lets a pack be expanded into these.
template <class S, class = void>
struct AnyMember {
  template <class T>
  requires(!std::is_base_of_v<T, S>) operator T() const;
};

/// Whether an aggregate has members beyond those that were adapted.
template <class S, class... M>
concept HasMoreMembers = std::is_aggregate_v<S> && requires {
  S{AnyMember<S, M>()..., AnyMember<S>()};
};

/// Whether a device can hold an `S`. If not, a static_assert says why, once for each struct.
template <class S, class = MemberTypes<S>>
struct StructCheck;

template <class T>
constexpr bool is_storable() {
  if constexpr (is_std_array<T>) {
    return StructCheck<T, List<typename T::value_type>>::passes;
  } else if constexpr (Struct<T>) {
    return StructCheck<T>::passes;
  } else {
    return true;
  }
}

template <class S, class... M>
struct StructCheck<S, List<M...>> {
  static constexpr bool is_adapted = sizeof...(M) > 0;
  static constexpr bool is_plain = std::is_trivially_copyable_v<S> && std::is_default_constructible_v<S>;
  static constexpr bool has_storable_members = (StorableOrStruct<M> && ...);

  static_assert(is_adapted,
                "cube: this type is not an element type or an adapted struct. Right after the struct, in the global "
                "namespace, write CUBE_STRUCT(Name, members...) from <cube/structs.hpp>");
  static_assert(!is_adapted || is_plain,
                "cube: a struct in a Var or a container must be trivially copyable and have a default constructor. "
                "Keep only plain data in it; a struct of Arrays is a kernel's parameter as it is, without Var");
  static_assert(!is_plain || has_storable_members,
                "cube: a struct's members must be element types such as f32 and u32, adapted structs or std::arrays "
                "of those, and not const. Replace pointers by indices, enums by integers and T[N] by std::array");

  static constexpr bool passes = [] {
    if constexpr (is_adapted && is_plain && has_storable_members) {
      // The members of a struct with a constructor cannot be counted, but padding explains only so many bytes.
      constexpr bool is_filled = sizeof(S) <= (round_up(sizeof(M), alignof(S)) + ...);
      constexpr bool is_complete = is_std_array<S> || (is_filled && !HasMoreMembers<S, M...>);
      static_assert(is_complete,
                    "cube: this struct has a member that was not adapted, which a copy on the device would lose. "
                    "List every member in the macro");
      constexpr bool is_aligned = ((alignof(M) <= alignof(S)) && ...);
      static_assert(is_aligned,
                    "cube: a GPU cannot access the misaligned members of a packed struct. Remove the packing");
      return (is_storable<M>() && ...);
    }
    return false;
  }();
};

/// One scalar of a struct, at any depth.
struct Field {
  u32 offset = 0;
  Scalar scalar = Scalar::boolean;

  /// Its value in a host object.
  Number in(const void* object) const {
    u64 bits = 0;
    std::memcpy(&bits, static_cast<const char*>(object) + offset, bytes_of(scalar));
    return Number::from_bits(scalar, canonical(scalar, bits));
  }
};

template <class S, class M>
u32 offset_in(const S& object, const M& member) {
  return static_cast<u32>(reinterpret_cast<const char*>(std::addressof(member)) -
                          reinterpret_cast<const char*>(std::addressof(object)));
}

template <class T>
constexpr std::size_t count_fields() {
  if constexpr (is_std_array<T>) {
    return std::tuple_size_v<T> * count_fields<typename T::value_type>();
  } else if constexpr (Struct<T>) {
    return []<class... M>(List<M...>) { return (count_fields<M>() + ... + 0); }(MemberTypes<T>());
  } else {
    return 1;
  }
}

template <class T, class U>
constexpr bool has_only() {
  if constexpr (is_std_array<T>) {
    return has_only<typename T::value_type, U>();
  } else if constexpr (Struct<T>) {
    return []<class... M>(List<M...>) { return (has_only<M, U>() && ...); }(MemberTypes<T>());
  } else {
    return std::is_same_v<T, U>;
  }
}

template <class T>
void list_fields(const T& part, u32 offset, Field*& next) {
  if constexpr (Storable<T>) {
    *next++ = {offset, scalar_of<T>()};
  } else if constexpr (is_std_array<T>) {
    for (const auto& element : part) detail::list_fields(element, offset + detail::offset_in(part, element), next);
  } else {
    [&]<class... M>(List<M...>) {
      (detail::list_fields(M::of(part), offset + detail::offset_in(part, M::of(part)), next), ...);
    }(MembersOf<T>());
  }
}

/// A value-initialized `S`. It supplies the initial values of a Var<S>, and the offsets of the members.
template <class S>
const S& default_instance() {
  return detail::made_once([] { return S(); });
}

/// A struct with a constructor may hide a member that was not adapted in what would be padding. Only g++ can tell.
template <class S>
void expect_every_member([[maybe_unused]] Span<Field> fields) {
#if __has_builtin(__builtin_clear_padding)
  S object = default_instance<S>();
  auto* const bytes = reinterpret_cast<unsigned char*>(std::addressof(object));
  std::memset(bytes, 1, sizeof(S));
  __builtin_clear_padding(std::addressof(object));
  for (const Field& field : fields) std::memset(bytes + field.offset, 0, bytes_of(field.scalar));
  if (const void* const left = std::memchr(bytes, 1, sizeof(S))) {
    fail<TraceError>({"a struct of ", sizeof(S), " bytes has a member at byte ",
                      static_cast<const unsigned char*>(left) - bytes,
                      " that was not adapted, which a copy on the device would lose. List every member in the macro"});
  }
#endif
}

/// The scalars of `S`, in the order of its adaptation.
template <Struct S>
Span<Field> fields_of() {
  if constexpr (is_storable<S>()) {
    const auto& fields = detail::made_once([] {
      std::array<Field, count_fields<S>()> all;
      Field* next = all.data();
      detail::list_fields(default_instance<S>(), 0, next);
      expect_every_member<S>({all.data(), all.size()});
      return all;
    });
    return {fields.data(), fields.size()};
  } else {
    return {};
  }
}

/// How the IR sees an element of a container. A struct is `count` integer vectors, each as wide as the struct's
/// alignment, so that the GPU's compiler can tell which members one access may cover.
struct Chunks {
  OperandType type;
  u32 count = 1;
};

template <ValueOrStruct T>
constexpr Chunks chunks_of() {
  if constexpr (ValueType<T>) {
    return {declared_type<T>};
  } else {
    constexpr u32 bytes = is_storable<T>() && alignof(T) < max_access_bytes ? alignof(T) : max_access_bytes;
    constexpr u32 word = std::min<u32>(bytes, sizeof(u32));
    return {{.scalar = integer_type(false, word), .lanes = bytes / word}, sizeof(T) / bytes};
  }
}

}  // namespace cube::detail

namespace cube::concepts {
/// A struct whose scalars, at any depth, are all of the type `U`, with no padding.
template <class S, class U>
concept StructOf = Struct<S> && detail::has_only<S, U>() &&(detail::count_fields<S>() * sizeof(U) == sizeof(S));
}  // namespace cube::concepts
