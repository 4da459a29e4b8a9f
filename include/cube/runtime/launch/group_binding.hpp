// Bindings for parameters that are flattened into several Arguments: a struct value, a struct of parameters, a list.
#pragma once

#include <boost/hana/at.hpp>
#include <boost/hana/basic_tuple.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <cube/runtime/launch/binding.hpp>
#include <iterator>
#include <utility>
#include <vector>

namespace cube::detail {

/// The `count` of a parameter that holds a list. A count at least this large is known only at the launch.
inline constexpr u64 varying_count = u64{1} << 40;

/// A group becomes a header Argument, followed by those of its items. In place of `erase`, its Binding has
///   count                the number of all these, or at least `varying_count`
///   count_in(held)       their number in this launch
///   items(held, next)    writes the items' Arguments, and returns the number of items
struct GroupBinding {
  static constexpr auto kind = ir::ParameterKind::comptime;
  static constexpr bool holds_comptime = false;
};

template <class P>
concept Group = std::is_base_of_v<GroupBinding, Binding<P>>;

template <class P>
inline constexpr u64 argument_count = 1;
template <Group P>
inline constexpr u64 argument_count<P> = Binding<P>::count;

template <class P>
inline constexpr bool has_comptime = false;
template <class T>
inline constexpr bool has_comptime<Comptime<T>> = true;
template <Group P>
inline constexpr bool has_comptime<P> = Binding<P>::holds_comptime;

template <class P, class Held>
u64 count_arguments(const Held& held) {
  if constexpr (argument_count<P> < varying_count) {
    return argument_count<P>;
  } else {
    return Binding<P>::count_in(held);
  }
}

/// Constructs the Arguments for one parameter at `next`, and advances `next` past them.
template <class P, class Held>
void flatten(const Held& held, Argument*& next, const char* member = nullptr) {
  Argument* const first = next++;
  if constexpr (Group<P>) {
    const u32 items = Binding<P>::items(held, next);
    new (first) Argument{.parameter = {.rank = items}, .descendants = static_cast<u32>(next - first - 1)};
  } else {
    new (first) Argument(Binding<P>::erase(held));
  }
  first->member = member;
}

/// The proxy for the parameter whose Arguments start at `next`, which is advanced past them.
template <class P>
P next_proxy(const Argument* arguments, u32& next) {
  return Binding<P>::proxy(arguments, std::exchange(next, next + 1 + arguments[next].descendants));
}

template <Struct S>
struct Binding<Var<S>> : GroupBinding {
  static constexpr u64 count = 1 + count_fields<S>();

  template <class A>
  static constexpr bool accepts() {
    constexpr bool fits = std::same_as<A, S>;
    static_assert(fits,
                  "cube: a Var<S> parameter of a struct takes a host S. For a Buffer, declare the parameter as "
                  "Array<S>");
    return fits;
  }
  static const S* hold(const S& object) { return std::addressof(object); }
  static u32 items(const S* object, Argument*& next) {
    for (const Field& field : fields_of<S>()) {
      new (next++)
          Argument{.parameter = {ir::ParameterKind::scalar}, .type = {field.scalar}, .number = field.in(object)};
    }
    return count_fields<S>();
  }
  static Var<S> proxy(const Argument*, u32 position) {
    std::vector<ir::Value> values(fields_of<S>().size());
    for (ir::Value& value : values) value = record::scalar_parameter(++position);
    return Access::make<Var<S>>(values, SourceLocation());
  }
};

/// The member of the host's struct `A` that has this name, or void.
template <class Name, class Members>
struct FindMember {
  using type = void;
};
template <class Name, class First, class... Rest>
struct FindMember<Name, List<First, Rest...>>
    : std::conditional_t<std::same_as<Name, typename First::Name>, std::type_identity<First>,
                         FindMember<Name, List<Rest...>>> {};

template <class M, class A>
using Counterpart = typename FindMember<typename M::Name, MembersOf<A>>::type;

template <class M, class A>
constexpr bool accepts_member() {
  constexpr bool is_missing = std::is_void_v<Counterpart<M, A>>;
  static_assert(!is_missing,
                "cube: this struct lacks a member that the kernel's parameter has. Members are matched by name, so "
                "give it one of that name, and list it in the macro");
  if constexpr (is_missing) {
    return false;
  } else {
    return Binding<typename M::Type>::template accepts<std::remove_const_t<typename Counterpart<M, A>::Type>>();
  }
}

template <class P, class Members>
struct StructBinding {};

template <class P, class... M>
requires(KernelParameter<typename M::Type>&&...) struct StructBinding<P, List<M...>> : GroupBinding {
  static constexpr u64 count = (1 + ... + argument_count<typename M::Type>);
  static constexpr bool holds_comptime = (has_comptime<typename M::Type> || ...);

  template <class A>
  static constexpr bool accepts() {
    constexpr bool is_adapted = Adapted<A>;
    static_assert(is_adapted,
                  "cube: a parameter that is a struct takes an adapted struct with members of the same names. Adapt "
                  "the host's struct too, with CUBE_STRUCT(Name, members...)");
    if constexpr (is_adapted) return (accepts_member<M, A>() && ...);
    return false;
  }

  template <class A>
  static auto hold(const A& object) {
    return hana::make_basic_tuple(Binding<typename M::Type>::hold(Counterpart<M, A>::of(object))...);
  }
  template <class Held>
  static u64 count_in(const Held& held) {
    return hana::unpack(held, [](const auto&... each) { return (1 + ... + count_arguments<typename M::Type>(each)); });
  }
  template <class Held>
  static u32 items(const Held& held, Argument*& next) {
    hana::unpack(held, [&](const auto&... each) { (flatten<typename M::Type>(each, next, M::Name::c_str()), ...); });
    return sizeof...(M);
  }

  static P proxy(const Argument* arguments, u32 position) {
    constexpr bool is_valid = std::is_aggregate_v<P> && !HasMoreMembers<P, M...> && requires {
      P{std::declval<typename M::Type>()...};
    };
    static_assert(is_valid,
                  "cube: a struct of kernel parameters must be an aggregate, adapted with all its members in the "
                  "order of their declarations. Remove its constructors, and check the macro's list");
    if constexpr (is_valid) {
      ++position;
      P result{next_proxy<typename M::Type>(arguments, position)...};
      record::expect_declared_order({Field{detail::offset_in(result, M::of(result))}...});
      return result;
    } else {
      __builtin_unreachable();
    }
  }
};

template <Adapted P>
struct Binding<P> : StructBinding<P, MembersOf<P>> {};

/// A range that holds its items, so that pointers to them stay valid after an iteration.
template <class R>
concept Container = requires(const R& items) {
  std::ranges::size(items);
  requires std::is_lvalue_reference_v<decltype(*std::ranges::begin(items))>;
};

template <KernelParameter P>
struct Binding<std::vector<P>> : GroupBinding {
  static constexpr u64 count = varying_count;
  static constexpr bool holds_comptime = has_comptime<P>;

  template <class A>
  static constexpr bool accepts() {
    constexpr bool is_container = Container<A>;
    static_assert(is_container,
                  "cube: a std::vector parameter takes a container, such as a std::vector, a std::array or a "
                  "std::span. Put the arguments in one");
    if constexpr (is_container) return Binding<P>::template accepts<std::ranges::range_value_t<const A>>();
    return false;
  }

  /// A pointer to the container. Comptime items need a list of held values, since their Arguments point into those.
  template <class A>
  static auto hold(const A& items) {
    if constexpr (has_comptime<P>) {
      std::vector<decltype(Binding<P>::hold(*std::ranges::begin(items)))> held;
      held.reserve(std::ranges::size(items));
      for (const auto& item : items) held.push_back(Binding<P>::hold(item));
      return held;
    } else {
      return std::addressof(items);
    }
  }
  template <class Held, class Use>
  static void for_each_held(const Held& held, const Use& use) {
    if constexpr (has_comptime<P>) {
      for (const auto& each : held) use(each);
    } else {
      for (const auto& item : *held) use(Binding<P>::hold(item));
    }
  }
  template <class Held>
  static u64 count_in(const Held& held) {
    u64 total = 1;
    for_each_held(held, [&](const auto& each) { total += count_arguments<P>(each); });
    return total;
  }
  template <class Held>
  static u32 items(const Held& held, Argument*& next) {
    u32 length = 0;
    for_each_held(held, [&](const auto& each) {
      flatten<P>(each, next);
      ++length;
    });
    return length;
  }

  static std::vector<P> proxy(const Argument* arguments, u32 position) {
    const u32 length = arguments[position++].parameter.rank;
    std::vector<P> result;
    result.reserve(length);
    while (result.size() < length) result.push_back(next_proxy<P>(arguments, position));
    return result;
  }
};

}  // namespace cube::detail
