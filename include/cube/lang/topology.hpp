// The position of a unit in its launch, the sizes of the launch, and the target of the kernel.
#pragma once

#include <cube/core/target.hpp>
#include <cube/lang/values/expression.hpp>

namespace cube {
namespace detail::record {

inline const ir::Geometry& geometry(SourceLocation at = {}) { return Trace::current(at).signature().geometry; }

/// `unit_index`, `cube_index` or `cube_count` along one axis. It is a constant where the specialization knows it.
inline ir::Value coordinate(Op op, u32 axis, SourceLocation at = {}) {
  Trace& trace = Trace::current(at);
  const ir::Geometry& launch = geometry();
  const ir::Type type = ir::Type::of(Scalar::u32);
  const bool one_cube = (axis == 1 && launch.one_cube_in_y) || (axis == 2 && launch.one_cube_in_z);
  if (op == Op::unit_index ? along(launch.units, axis) == 1 : one_cube)
    return trace.constant(type, op == Op::cube_count);
  return trace.value(op, type, {}, ir::AxisAttributes{.axis = axis});
}

/// `high * scale + low` in `type`, leaving out a multiplication by a constant 1 and an addition of a constant 0.
inline ir::Value scale_and_add(Scalar type, ir::Value high, ir::Value scale, ir::Value low) {
  Trace& trace = Trace::current();
  const ir::Function& function = trace.function();
  if (function.is_constant(high, 0)) return trace.cast(low, type);
  ir::Value sum = trace.cast(high, type);
  if (!function.is_constant(scale, 1)) sum = trace.value(Op::mul, {sum, trace.cast(scale, type)});
  return function.is_constant(low, 0) ? sum : trace.value(Op::add, {sum, trace.cast(low, type)});
}

inline ir::Value u32_constant(u64 number) { return literal(number, {Scalar::u32}).value; }

/// The position of the unit in its cube, or of the cube in the launch, with x fastest.
inline ir::Value linear_position(Op index, SourceLocation at = {}) {
  const ir::Geometry& launch = geometry(at);
  const Scalar type = index == Op::unit_index ? Scalar::u32 : Scalar::u64;
  ir::Value position = u32_constant(0);
  for (u32 axis = 3; axis-- > 0;) {
    const ir::Value extent =
        index == Op::unit_index ? u32_constant(along(launch.units, axis)) : coordinate(Op::cube_count, axis);
    position = scale_and_add(type, position, extent, coordinate(index, axis));
  }
  return position;
}

inline ir::Value absolute_position(u32 axis, SourceLocation at) {
  const ir::Value cube = coordinate(Op::cube_index, axis, at);
  return scale_and_add(Scalar::u64, cube, u32_constant(along(geometry().units, axis)),
                       coordinate(Op::unit_index, axis));
}

}  // namespace detail::record

// For each axis: the position of the unit in its cube, of the cube in the launch and of the unit in the launch; the
// number of cubes; and the number of units in a cube, which is a host number.
#define CUBE_AXIS(name, axis)                                                                  \
  inline proxy::Value<u32> unit_pos_##name(SourceLocation at = SourceLocation::here()) {       \
    return proxy::Value<u32>(detail::record::coordinate(ir::Op::unit_index, axis, at));        \
  }                                                                                            \
  inline proxy::Value<u32> cube_pos_##name(SourceLocation at = SourceLocation::here()) {       \
    return proxy::Value<u32>(detail::record::coordinate(ir::Op::cube_index, axis, at));        \
  }                                                                                            \
  inline proxy::Value<usize> absolute_pos_##name(SourceLocation at = SourceLocation::here()) { \
    return proxy::Value<usize>(detail::record::absolute_position(axis, at));                   \
  }                                                                                            \
  inline proxy::Value<u32> cube_count_##name(SourceLocation at = SourceLocation::here()) {     \
    return proxy::Value<u32>(detail::record::coordinate(ir::Op::cube_count, axis, at));        \
  }                                                                                            \
  inline u32 cube_dim_##name(SourceLocation at = SourceLocation::here()) {                     \
    return static_cast<u32>(detail::record::geometry(at).units.name);                          \
  }
CUBE_AXIS(x, 0)
CUBE_AXIS(y, 1)
CUBE_AXIS(z, 2)
#undef CUBE_AXIS

inline u32 cube_dim(SourceLocation at = SourceLocation::here()) {
  return static_cast<u32>(detail::volume(detail::record::geometry(at).units));
}

inline proxy::Value<u32> unit_pos(SourceLocation at = SourceLocation::here()) {
  return proxy::Value<u32>(detail::record::linear_position(ir::Op::unit_index, at));
}

inline proxy::Value<usize> cube_pos(SourceLocation at = SourceLocation::here()) {
  return proxy::Value<usize>(detail::record::linear_position(ir::Op::cube_index, at));
}

/// `cube_pos() * cube_dim() + unit_pos()`.
inline proxy::Value<usize> absolute_pos(SourceLocation at = SourceLocation::here()) {
  using namespace detail::record;
  const ir::Value cube = linear_position(Op::cube_index, at);
  return proxy::Value<usize>(
      scale_and_add(detail::Scalar::u64, cube, u32_constant(cube_dim(at)), linear_position(Op::unit_index)));
}

inline proxy::Value<usize> cube_count(SourceLocation at = SourceLocation::here()) {
  using namespace detail::record;
  ir::Value product = coordinate(Op::cube_count, 0, at);
  for (const u32 axis : {1, 2})
    product = scale_and_add(detail::Scalar::u64, product, coordinate(Op::cube_count, axis), u32_constant(0));
  return proxy::Value<usize>(product);
}

/// The units in a full plane: a host number.
inline u32 plane_dim(SourceLocation at = SourceLocation::here()) {
  return detail::Trace::current(at).function().plane_dim();
}

/// Which plane of its cube the unit is in.
inline proxy::Value<u32> plane_pos(SourceLocation at = SourceLocation::here()) {
  return detail::evaluated(detail::apply<ir::Op::div>(unit_pos(at), plane_dim(at)));
}

/// The unit's position in its plane.
inline proxy::Value<u32> unit_pos_plane(SourceLocation at = SourceLocation::here()) {
  return detail::evaluated(detail::apply<ir::Op::rem>(unit_pos(at), plane_dim(at)));
}

/// The width of `Vector<T>` in this specialization: a host number.
inline int vector_width(SourceLocation at = SourceLocation::here()) {
  return static_cast<int>(detail::record::geometry(at).vector_width);
}

inline Target target(SourceLocation at = SourceLocation::here()) {
  return detail::Trace::current(at).signature().target;
}

}  // namespace cube
