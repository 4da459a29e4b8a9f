// The types of the IR's values.
#pragma once

#include <algorithm>
#include <cube/core/error.hpp>
#include <cube/core/scalar.hpp>
#include <cube/core/target.hpp>
#include <cube/support/span.hpp>
#include <cube/support/text.hpp>
#include <string>

namespace cube::ir {

using detail::InternalError;
using detail::Scalar;
using detail::Span;

/// Where a pointer points. A `slot` is one variable, which need never be in memory. `cluster` is the shared
/// memory of any cube of the cluster.
enum class Space : u8 { none, global, shared, cluster, local, slot };

constexpr const char* name_of(Space space) {
  constexpr const char* names[] = {"none", "global", "shared", "cluster", "local", "slot"};
  return names[static_cast<int>(space)];
}

enum class Kind : u8 {
  none,
  value,
  pointer,
  slice,    ///< The aggregate (base, offset, length).
  checked,  ///< The aggregate (pointer, in bounds).
};

/// A scalar is a vector of width 1. In a pointer or an aggregate, `scalar` and `width` describe what is pointed to.
struct Type {
  Kind kind = Kind::none;
  Scalar scalar = Scalar::boolean;
  u8 width = 1;
  Space space = Space::none;

  static constexpr Type of(Scalar scalar, u32 width = 1) { return {Kind::value, scalar, static_cast<u8>(width)}; }

  constexpr bool is_value() const { return kind == Kind::value; }
  constexpr bool is_scalar() const { return is_value() && width == 1; }
  /// Whether it is a scalar integer of any size.
  constexpr bool is_index() const { return is_scalar() && is_integer(scalar); }
  constexpr bool is_address() const { return kind == Kind::pointer || kind == Kind::checked; }
  constexpr bool is_aggregate() const { return kind == Kind::slice || kind == Kind::checked; }

  constexpr Type element() const { return of(scalar, width); }
  constexpr Type pointer_in(Space where) const { return {Kind::pointer, scalar, width, where}; }
  constexpr Type with(Kind other) const { return {other, scalar, width, space}; }
  constexpr Type with(Scalar other) const { return {kind, other, width, space}; }
  constexpr Type lane() const { return {kind, scalar, 1, space}; }

  /// Of one element in memory.
  constexpr u32 bytes() const { return bytes_of(scalar) * width; }
  constexpr u32 alignment() const { return std::min(bytes(), detail::max_access_bytes); }

  bool operator==(const Type&) const = default;
};

inline constexpr Type boolean = Type::of(Scalar::boolean);

/// The type of a set of a plane's units, with one bit for each.
constexpr Type plane_mask_type(u32 plane_dim) { return Type::of(plane_dim > 32 ? Scalar::u64 : Scalar::u32); }
/// The set of the first `units` units of a plane, for 1 to 64.
constexpr u64 first_units(u32 units) { return ~u64{0} >> (64 - units); }

// An aggregate is made from its fields by Op::aggregate, and Op::field takes one out.

namespace slice_field {
inline constexpr u32 base = 0, offset = 1, length = 2;
}
namespace checked_field {
inline constexpr u32 pointer = 0, in_bounds = 1;
}

constexpr u32 field_count(Type type) { return type.kind == Kind::slice ? 3 : type.kind == Kind::checked ? 2 : 0; }

constexpr Type field_type(Type aggregate, u32 field, Scalar index_type) {
  if (field == 0) return aggregate.with(Kind::pointer);
  return aggregate.kind == Kind::slice ? Type::of(index_type) : boolean;
}

inline std::string to_text(Type type) {
  constexpr const char* kinds[] = {"none", "", "pointer", "slice", "checked"};
  std::string element = name_of(type.scalar);
  if (type.width != 1) detail::append(element, {"x", type.width});
  if (type.is_value()) return element;
  return detail::text({kinds[static_cast<int>(type.kind)], "<", name_of(type.space), " ", element, ">"});
}

}  // namespace cube::ir
