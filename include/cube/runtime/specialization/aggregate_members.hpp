// Reflection for plain aggregates, as in Boost.PFR: counts their members, and visits them with a structured binding.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace cube::detail {

inline constexpr std::size_t max_aggregate_members = 16;

/// Counts members by trying initializers. Each initializer stands for a member, or for one element of a C array.
template <class S>
class MemberCounter {
 public:
  /// 0 unless a structured binding is known to work.
  static constexpr std::size_t count() { return count_from<0, count_initializers<0>(), 0>(); }

 private:
  static constexpr std::size_t max_initializers = 64;

  // These never run, but clang wants a definition once it has seen a constexpr constructor that would call one.
  template <std::size_t>
  struct Any {
    template <class T>
    requires(!std::is_base_of_v<T, S>) operator T() const { std::abort(); }
  };
  struct BaseOrUnion {
    template <class T>
    requires std::is_union_v<T> || std::is_base_of_v<T, S>
    operator T() const { std::abort(); }
  };

  template <std::size_t... k>
  static constexpr bool takes(std::index_sequence<k...>) {
    return requires { S{Any<k>()...}; };
  }
  template <std::size_t... before, std::size_t... after>
  static constexpr bool takes_braces(std::index_sequence<before...>, std::index_sequence<after...>) {
    return requires { S{Any<before>()..., {}, Any<after>()...}; };
  }
  template <std::size_t... before>
  static constexpr bool takes_base_or_union(std::index_sequence<before...>) {
    return requires { S{Any<before>()..., BaseOrUnion()}; };
  }

  template <std::size_t n>
  static constexpr std::size_t count_initializers() {
    if constexpr (n < max_initializers && takes(std::make_index_sequence<n + 1>())) {
      return count_initializers<n + 1>();
    } else {
      return n;
    }
  }

  /// Empty braces initialize a whole member, so the number of initializers that fit after them gives an array's size.
  template <std::size_t first, std::size_t total, std::size_t members, std::size_t width = 1>
  static constexpr std::size_t count_from() {
    constexpr auto before = std::make_index_sequence<first>();
    if constexpr (first == total) {
      return takes_braces(before, std::index_sequence<>()) ? 0 : members;
    } else if constexpr (first + width > total || members == max_aggregate_members || takes_base_or_union(before)) {
      return 0;
    } else if constexpr (takes_braces(before, std::make_index_sequence<total - first - width>())) {
      return count_from<first + width, total, members + 1>();
    } else {
      return count_from<first, total, members, width + 1>();
    }
  }
};

/// A structured binding would go by `std::tuple_size` where there is one, and that need not cover all members.
template <class S>
concept Decomposable = std::is_class_v<S> && std::is_aggregate_v<S> && std::is_default_constructible_v<S> &&
                       (!requires { std::tuple_size<S>::value; }) &&
                       (MemberCounter<S>::count() != 0);

/// Calls `use` with all members.
template <Decomposable S, class Use>
void with_members(const S& object, const Use& use) {
  constexpr std::size_t count = MemberCounter<S>::count();
#define CUBE_MEMBERS(n, ...)            \
  if constexpr (count == (n)) {         \
    const auto& [__VA_ARGS__] = object; \
    use(__VA_ARGS__);                   \
  }
  CUBE_MEMBERS(1, a)
  CUBE_MEMBERS(2, a, b)
  CUBE_MEMBERS(3, a, b, c)
  CUBE_MEMBERS(4, a, b, c, d)
  CUBE_MEMBERS(5, a, b, c, d, e)
  CUBE_MEMBERS(6, a, b, c, d, e, f)
  CUBE_MEMBERS(7, a, b, c, d, e, f, g)
  CUBE_MEMBERS(8, a, b, c, d, e, f, g, h)
  CUBE_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  CUBE_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  CUBE_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  CUBE_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  CUBE_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  CUBE_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  CUBE_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  CUBE_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
#undef CUBE_MEMBERS
}

}  // namespace cube::detail
