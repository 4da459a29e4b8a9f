// All of cube, with the macros that adapt a struct: CUBE_STRUCT and Boost.Hana's own.
#pragma once

#include <boost/hana/adapt_struct.hpp>
#include <boost/hana/define_struct.hpp>
#include <cube/cube.hpp>

/// BOOST_HANA_ADAPT_STRUCT, which also lets kernels reach the members by name: `bodies[i].x`. It goes after the struct
/// and before its first use with cube, in the global namespace.
#define CUBE_STRUCT(Name, ...)                                                          \
  BOOST_HANA_ADAPT_STRUCT(Name, __VA_ARGS__);                                           \
  template <class DetailS, class DetailMaker>                                           \
  struct cube::proxy::NamedMembers<Name, DetailS, DetailMaker> : StructParts<DetailS> { \
    CUBE_DETAIL_NAMED_MEMBERS(__VA_ARGS__)                                              \
  }

#define CUBE_DETAIL_NAMED_MEMBERS(...) CUBE_DETAIL_RESCAN_64(CUBE_DETAIL_MEMBERS(__VA_ARGS__))

// The struct is called DetailS here, since its own name could mean something else in cube's namespaces.
#define CUBE_DETAIL_MEMBERS(member, ...)                                                         \
  typename DetailMaker::template Proxy<decltype(DetailS::member)> member =                       \
      ::cube::detail::select_member<DetailS, DetailMaker>(this->detail_parts, &DetailS::member); \
  __VA_OPT__(CUBE_DETAIL_MEMBERS_AGAIN CUBE_DETAIL_PARENTHESES(__VA_ARGS__))

// A macro cannot call itself, but it can leave a call for the next scan of its result.
#define CUBE_DETAIL_MEMBERS_AGAIN() CUBE_DETAIL_MEMBERS
#define CUBE_DETAIL_PARENTHESES ()
#define CUBE_DETAIL_RESCAN_64(...) \
  CUBE_DETAIL_RESCAN_16(CUBE_DETAIL_RESCAN_16(CUBE_DETAIL_RESCAN_16(CUBE_DETAIL_RESCAN_16(__VA_ARGS__))))
#define CUBE_DETAIL_RESCAN_16(...) \
  CUBE_DETAIL_RESCAN_4(CUBE_DETAIL_RESCAN_4(CUBE_DETAIL_RESCAN_4(CUBE_DETAIL_RESCAN_4(__VA_ARGS__))))
#define CUBE_DETAIL_RESCAN_4(...) \
  CUBE_DETAIL_RESCAN(CUBE_DETAIL_RESCAN(CUBE_DETAIL_RESCAN(CUBE_DETAIL_RESCAN(__VA_ARGS__))))
#define CUBE_DETAIL_RESCAN(...) __VA_ARGS__
