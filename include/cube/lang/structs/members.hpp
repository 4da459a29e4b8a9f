// How the members of a device struct are reached: by name, by a pointer to a member, or by an index.
#pragma once

#include <cube/lang/structs/record.hpp>
#include <cube/lang/values/element.hpp>
#include <cube/lang/values/variable.hpp>

namespace cube {

/// The base of every device struct. It is in this namespace so that argument-dependent lookup finds `swap` and
/// `select`.
struct DetailStruct {};

namespace concepts {
/// A Var of a struct, or an element of a container of structs.
template <class X>
concept DeviceStruct = std::is_base_of_v<DetailStruct, std::remove_cvref_t<X>>;
}  // namespace concepts

namespace detail {

/// Makes the members of a struct that has been read.
template <bool is_const>
struct AsElements {
  template <class M>
  using Proxy = proxy::Element<std::conditional_t<is_const, const M, M>>;

  template <class M>
  static Proxy<M> make(const record::Parts& parts) {
    if constexpr (Struct<M>) {
      return Access::make<Proxy<M>>(parts);
    } else {
      return {parts[0].lvalue, resolve(parts[0].value)};
    }
  }
};

/// Makes the members of a struct variable, which alias its slots.
struct AsVariables {
  template <class M>
  using Proxy = Var<M>;

  template <class M>
  static Var<M> make(const record::Parts& parts) {
    if constexpr (Struct<M>) {
      return Access::make<Var<M>>(parts);
    } else {
      return Access::make<Var<M>>(parts[0].lvalue);
    }
  }
};

/// What `s[key]` selects in an `S`.
template <class S, class Key>
struct Selection {
  static_assert(is_std_array<S>,
                "cube: a struct is indexed by a pointer to one of its own members. Write s[&Name::member], or name "
                "the member: v.x of a Vec, m.rows[0].x of a Mat");
  static_assert(!is_std_array<S>,
                "cube: a std::array in a struct takes a host index. Walk it with a C++ for loop, or keep the "
                "elements in an Array or a LocalArray");
  using Type = f32;
  static u32 offset(const Key&) { return 0; }
};

template <class S, class M, class Owner>
requires std::is_base_of_v<Owner, S>
struct Selection<S, M Owner::*> {
  using Type = M;
  static u32 offset(M Owner::*member) {
    return detail::offset_in(default_instance<S>(), default_instance<S>().*member);
  }
};

template <class M, std::size_t N, HostInteger Key>
struct Selection<std::array<M, N>, Key> {
  using Type = M;
  static u32 offset(Key index) { return record::array_position(index, N) * u32{sizeof(M)}; }
};

template <class S, class Maker, class Key>
auto select_member(const record::Parts& whole, const Key& key) {
  using M = typename Selection<S, Key>::Type;
  return Maker::template make<M>(record::member_parts(whole, Selection<S, Key>::offset(key), sizeof(M)));
}

template <class S, class X>
constexpr bool expect_struct() {
  constexpr bool converts = std::convertible_to<X, Var<S>>;
  static_assert(converts,
                "cube: a struct only goes with a struct of its own type. Take its members one by one, or build the "
                "other from them: Var<Name>{a, b, c}");
  return converts;
}

}  // namespace detail

namespace proxy {

/// The names in a device struct belong to the user's members, so cube's own all start with `detail`.
template <class S>
struct StructParts : DetailStruct {
  using DetailType = S;

  record::Parts detail_parts;
};

/// CUBE_STRUCT specializes this on `Key` with one proxy, made by `Maker`, for each member. `S` is the same type as
/// `Key`, but stays a template parameter, so that the members are instantiated only when they are used.
template <class Key, class S, class Maker>
struct NamedMembers : StructParts<S> {};

}  // namespace proxy
}  // namespace cube
