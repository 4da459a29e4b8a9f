// The op table: every operation of the IR is defined here, once.
#pragma once

#include <cube/core/scalar.hpp>
#include <string_view>

namespace cube::ir {

/// How an op's result type follows from its operands. type_rule.hpp spells each one out.
enum class Rule : u8 {
  // Lane-wise arithmetic, which the evaluator computes.
  same,
  test,
  count,
  shift,
  select,
  cast,
  bit_cast,
  // Vectors.
  splat,
  compose,
  extract,
  insert,
  // Sources, without operands.
  value,
  pointer,
  // Pointers and aggregates.
  aggregate,
  field,
  element,
  offset,
  lane_pointer,
  reinterpret,
  in_cube,
  pointer_or,
  guard,
  nonzero,
  load,
  store,
  report,
  exchange,
  // Cubes and planes.
  vote,
  ballot,
  shuffle,
  plane_reduce,
  // Tensor cores.
  mma,
  matrices,
  // Control.
  branch,
  multiway,
  counted,
  loop,
  jump,
  assembly,
};

/// The element types that an op's first operand may have. The 8-bit floats have no arithmetic, so only `any` has them.
enum class Domain : u8 {
  any,
  number,  ///< integers and floats
  integer,
  word,  ///< 32-bit integers
  bits,  ///< integers and bool
  real,  ///< floats
};

constexpr bool contains(Domain domain, detail::Scalar s) {
  switch (domain) {
    case Domain::any: return true;
    case Domain::number: return s != detail::Scalar::boolean && !is_byte_float(s);
    case Domain::integer: return is_integer(s);
    case Domain::word: return is_integer(s) && bytes_of(s) == 4;
    case Domain::bits: return !is_float(s);
    case Domain::real: return is_float(s) && !is_byte_float(s);
  }
  return false;
}

/// Which struct of attribute_families.hpp holds an op's attributes.
enum class Family : u8 {
  none,
  rounding,
  constant,
  axis,
  argument,
  reciprocal,
  field,
  constant_array,
  array,
  reinterpret,
  access,
  check,
  print,
  atomic,
  sync,
  shuffle,
  reduce,
  matrices,
  group_mma,
  block_dot,
  amx,
  tile_copy,
  queue,
  barrier,
  registers,
  tile,
  assembly,
  call,
  parameter,
  branch,
  loop,
};

constexpr const char* name_of(Family family) {
  constexpr const char* names[] = {
      "none",      "rounding",    "constant",  "axis",      "argument",  "reciprocal", "field", "constant_array",
      "array",     "reinterpret", "access",    "check",     "print",     "atomic",     "sync",  "shuffle",
      "reduce",    "matrices",    "group_mma", "block_dot", "amx",       "tile_copy",  "queue", "barrier",
      "registers", "tile",        "assembly",  "call",      "parameter", "branch",     "loop"};
  return names[static_cast<int>(family)];
}

namespace trait {
inline constexpr u32 none = 0;
/// It has no side effects, and its results depend only on its operands, its attributes and the memory that it reads.
inline constexpr u32 pure = 1;
/// Pure, and rounded alike on every device, so it may be folded.
inline constexpr u32 exact = 2 | pure;
inline constexpr u32 commutative = 4;
/// It fails for some operands, so it must not be executed speculatively even though it is pure.
inline constexpr u32 partial = 8;
/// Units run it together, so it matters which of them reach it.
inline constexpr u32 convergent = 16;
/// It ends its region.
inline constexpr u32 terminator = 32;
/// Through it, a unit may publish its writes to any memory and see those of others.
inline constexpr u32 ordering = 64;
/// It is for the tensor cores, or for the copy engines that feed them. If it is convergent, it needs a whole plane.
inline constexpr u32 tensor = 128;
/// It goes on using its memory until a later wait.
inline constexpr u32 async = 256 | tensor | ordering;
}  // namespace trait

// A row is: enumerator, operand kinds, type rule, domain, family of attributes, traits. The operand kinds are
//   v  a value; given a pointer, the builder loads from it     r  a pointer that is read
//   p  a pointer that is only computed with                    w  a pointer that is written
//   a  anything                                                m  a pointer that is read and written
//   *  any number of the kind before it
// The order of the rows has no meaning.
// clang-format off
#define CUBE_OPS(X)                                                                                        \
  X(add,            "vv",     same,         number,  rounding,       exact | commutative)                  \
  X(sub,            "vv",     same,         number,  none,           exact)                                \
  X(mul,            "vv",     same,         number,  none,           exact | commutative)                  \
  X(div,            "vv",     same,         number,  none,           exact | partial)                      \
  X(rem,            "vv",     same,         integer, none,           exact | partial)                      \
  X(neg,            "v",      same,         number,  none,           exact)                                \
  X(abs,            "v",      same,         number,  none,           exact)                                \
  X(min,            "vv",     same,         number,  none,           exact | commutative)                  \
  X(max,            "vv",     same,         number,  none,           exact | commutative)                  \
  X(bit_and,        "vv",     same,         bits,    none,           exact | commutative)                  \
  X(bit_or,         "vv",     same,         bits,    none,           exact | commutative)                  \
  X(bit_xor,        "vv",     same,         bits,    none,           exact | commutative)                  \
  X(bit_not,        "v",      same,         bits,    none,           exact)                                \
  X(shl,            "vv",     shift,        integer, none,           exact)                                \
  X(shr,            "vv",     shift,        integer, none,           exact)                                \
  X(rotl,           "vv",     shift,        integer, none,           exact)                                \
  X(mul_hi,         "vv",     same,         integer, none,           exact | commutative)                  \
  X(saturating_add, "vv",     same,         integer, none,           exact | commutative)                  \
  X(saturating_sub, "vv",     same,         integer, none,           exact)                                \
  /* (a, b, c) is c plus the products of the four bytes of a and of b, which are unsigned or signed. */    \
  X(dot4_uu,        "vvv",    same,         word,    none,           exact)                                \
  X(dot4_us,        "vvv",    same,         word,    none,           exact)                                \
  X(dot4_ss,        "vvv",    same,         word,    none,           exact)                                \
  X(reverse_bits,   "v",      same,         integer, none,           exact)                                \
  X(byteswap,       "v",      same,         integer, none,           exact)                                \
  X(popcount,       "v",      count,        integer, none,           exact)                                \
  X(countl_zero,    "v",      count,        integer, none,           exact)                                \
  X(countr_zero,    "v",      count,        integer, none,           exact)                                \
  X(equal,          "vv",     test,         any,     none,           exact | commutative)                  \
  X(not_equal,      "vv",     test,         any,     none,           exact | commutative)                  \
  X(less,           "vv",     test,         any,     none,           exact)                                \
  X(less_equal,     "vv",     test,         any,     none,           exact)                                \
  X(select,         "vvv",    select,       any,     none,           exact)                                \
  X(cast,           "v",      cast,         any,     none,           exact)                                \
  X(bit_cast,       "v",      bit_cast,     any,     none,           exact)                                \
  X(fma,            "vvv",    same,         real,    none,           exact)                                \
  X(sqrt,           "v",      same,         real,    none,           exact)                                \
  X(floor,          "v",      same,         real,    none,           exact)                                \
  X(ceil,           "v",      same,         real,    none,           exact)                                \
  X(trunc,          "v",      same,         real,    none,           exact)                                \
  X(round,          "v",      same,         real,    none,           exact)                                \
  X(rint,           "v",      same,         real,    none,           exact)                                \
  X(copysign,       "vv",     same,         real,    none,           exact)                                \
  X(fmod,           "vv",     same,         real,    none,           exact)                                \
  X(remainder,      "vv",     same,         real,    none,           exact)                                \
  X(ldexp,          "vv",     shift,        real,    none,           exact)                                \
  X(isnan,          "v",      test,         real,    none,           exact)                                \
  X(isinf,          "v",      test,         real,    none,           exact)                                \
  X(isfinite,       "v",      test,         real,    none,           exact)                                \
  X(signbit,        "v",      test,         real,    none,           exact)                                \
  X(rsqrt,          "v",      same,         real,    none,           pure)                                 \
  X(cbrt,           "v",      same,         real,    none,           pure)                                 \
  X(hypot,          "vv",     same,         real,    none,           pure)                                 \
  X(pow,            "vv",     same,         real,    none,           pure)                                 \
  X(exp,            "v",      same,         real,    none,           pure)                                 \
  X(exp2,           "v",      same,         real,    none,           pure)                                 \
  X(expm1,          "v",      same,         real,    none,           pure)                                 \
  X(log,            "v",      same,         real,    none,           pure)                                 \
  X(log2,           "v",      same,         real,    none,           pure)                                 \
  X(log10,          "v",      same,         real,    none,           pure)                                 \
  X(log1p,          "v",      same,         real,    none,           pure)                                 \
  X(sin,            "v",      same,         real,    none,           pure)                                 \
  X(cos,            "v",      same,         real,    none,           pure)                                 \
  X(tan,            "v",      same,         real,    none,           pure)                                 \
  X(asin,           "v",      same,         real,    none,           pure)                                 \
  X(acos,           "v",      same,         real,    none,           pure)                                 \
  X(atan,           "v",      same,         real,    none,           pure)                                 \
  X(atan2,          "vv",     same,         real,    none,           pure)                                 \
  X(sinh,           "v",      same,         real,    none,           pure)                                 \
  X(cosh,           "v",      same,         real,    none,           pure)                                 \
  X(tanh,           "v",      same,         real,    none,           pure)                                 \
  X(asinh,          "v",      same,         real,    none,           pure)                                 \
  X(acosh,          "v",      same,         real,    none,           pure)                                 \
  X(atanh,          "v",      same,         real,    none,           pure)                                 \
  X(erf,            "v",      same,         real,    none,           pure)                                 \
  X(erfc,           "v",      same,         real,    none,           pure)                                 \
  X(tgamma,         "v",      same,         real,    none,           pure)                                 \
  X(lgamma,         "v",      same,         real,    none,           pure)                                 \
  /* Extracting a lane that is out of range gives zero, and inserting one changes nothing. */              \
  X(splat,          "v",      splat,        any,     none,           pure)                                 \
  X(compose,        "v*",     compose,      any,     none,           pure)                                 \
  X(extract,        "vv",     extract,      any,     none,           pure)                                 \
  X(insert,         "vvv",    insert,       any,     none,           pure)                                 \
  /* Constants belong to no region. */                                                                     \
  X(constant,       "",       value,        any,     constant,       pure)                                 \
  X(unit_index,     "",       value,        any,     axis,           pure)                                 \
  X(cube_index,     "",       value,        any,     axis,           pure)                                 \
  X(cube_count,     "",       value,        any,     axis,           pure)                                 \
  /* These read an argument. Sizes and strides count the parameter's elements, which may be vectors. */    \
  X(buffer,         "",       pointer,      any,     argument,       pure)                                 \
  X(scalar,         "",       value,        any,     argument,       pure)                                 \
  X(length,         "",       value,        any,     argument,       pure)                                 \
  /* The argument's address modulo max_access_bytes. */                                                    \
  X(skew,           "",       value,        any,     argument,       pure)                                 \
  X(shape,          "",       value,        any,     argument,       pure)                                 \
  X(stride,         "",       value,        any,     argument,       pure)                                 \
  /* A part of the reciprocal of one of those numbers; see intrinsics/reciprocal.hpp. */                   \
  X(reciprocal,     "",       value,        any,     reciprocal,     pure)                                 \
  /* A field of the function's launch information. */                                                      \
  X(info,           "",       value,        any,     field,          pure)                                 \
  X(constant_array, "",       pointer,      any,     constant_array, pure)                                 \
  /* Each of these allocates memory. */                                                                    \
  X(slot,           "",       pointer,      any,     none,           none)                                 \
  X(local_array,    "",       pointer,      any,     array,          none)                                 \
  X(shared_array,   "",       pointer,      any,     array,          none)                                 \
  X(aggregate,      "a*",     aggregate,    any,     none,           pure)                                 \
  X(field,          "a",      field,        any,     field,          pure)                                 \
  /* The pointer to an element of a slice, of an array, and to a lane of a vector. */                      \
  X(element,        "av",     element,      any,     none,           pure)                                 \
  X(offset,         "pv",     offset,       any,     none,           pure)                                 \
  X(lane_pointer,   "pv",     lane_pointer, any,     none,           pure)                                 \
  /* The same address with another element type. */                                                        \
  X(reinterpret,    "p",      reinterpret,  any,     reinterpret,    pure)                                 \
  /* (pointer, a cube's position in the cluster) is the same place in that cube's shared memory. */        \
  X(in_cube,        "pv",     in_cube,      any,     none,           pure)                                 \
  /* (pointer, another, a bool) is the first if that is true, and else the address of the second. */       \
  X(pointer_or,     "ppv",    pointer_or,   any,     none,           pure)                                 \
  /* (x, index, size) is x, but only valid if 0 <= index < size. */                                        \
  X(guard,          "avv",    guard,        any,     check,          pure | partial)                       \
  /* (x, d) is x in the lanes where d is not zero, and else an invalid zero. */                            \
  X(guard_nonzero,  "vv",     nonzero,      integer, check,          pure | partial)                       \
  /* (in bounds, index, size) makes the launch fail unless in bounds. */                                   \
  X(report,         "vvv",    report,       any,     check,          none)                                 \
  X(print,          "v*",     jump,         any,     print,          none)                                 \
  X(load,           "r",      load,         any,     access,         pure)                                 \
  X(store,          "wv",     store,        any,     access,         none)                                 \
  /* An update and an exchange give the old value. */                                                      \
  X(atomic_update,  "mv",     exchange,     number,  atomic,         ordering)                             \
  X(atomic_compare, "mvv",    exchange,     number,  atomic,         ordering)                             \
  X(atomic_load,    "r",      load,         number,  atomic,         ordering)                             \
  X(atomic_store,   "wv",     store,        number,  atomic,         ordering)                             \
  X(fence,          "",       jump,         any,     atomic,         ordering)                             \
  X(sync_cube,      "",       jump,         any,     sync,           convergent | ordering)                \
  /* The same, and whether a bool is true for any of the units that wait there. */                         \
  X(sync_cube_any,  "v",      vote,         any,     none,           convergent | ordering)                \
  X(sync_cluster,   "",       jump,         any,     sync,           convergent | ordering)                \
  /* One bit for each active unit of the plane. It is the first operand of the four ops below. */          \
  X(plane_mask,     "",       value,        any,     none,           convergent)                           \
  X(sync_plane,     "v",      jump,         integer, none,           convergent | ordering)                \
  X(ballot,         "vv",     ballot,       integer, none,           convergent)                           \
  /* (mask, value, a u32 below the size of a plane). */                                                    \
  X(shuffle,        "vvv",    shuffle,      integer, shuffle,        convergent)                           \
  /* (mask, a 32-bit integer). */                                                                          \
  X(plane_reduce,   "vv",     plane_reduce, integer, reduce,         convergent)                           \
  /* (a, b, accumulator), distributed over a plane as intrinsics/matrix.hpp says. */                       \
  X(mma,            "vvv",    mma,          any,     none,           tensor | convergent)                  \
  X(load_matrices,  "r",      matrices,     any,     matrices,       tensor | convergent)                  \
  X(store_matrices, "wv",     jump,         any,     matrices,       tensor | convergent)                  \
  /* (accumulator, b, a). For rs, a is in registers, and its values for each step follow. Both commit. */  \
  X(group_mma,      "mrr",    jump,         any,     group_mma,      async | convergent)                   \
  X(group_mma_rs,   "mrrv*",  jump,         any,     group_mma,      async | convergent)                   \
  /* (product, a, b), all in shared memory. Only the lowering of tiles for `vulkan` records it. */         \
  X(block_dot,      "wrr",    jump,         any,     block_dot,      tensor | convergent)                  \
  /* (accumulator, a, b's left half, b's right half, steps, whether to accumulate); see amx.hpp. */        \
  X(amx_multiply,   "mrrrvv", jump,         any,     amx,            tensor)                               \
  /* (to, from, the bytes to read). The rest becomes zeros. */                                             \
  X(copy_async,     "wrv",    jump,         any,     none,           async)                                \
  /* (tile, buffer, [barrier,] corner...). */                                                              \
  X(tensor_load,    "wrmv*",  jump,         any,     tile_copy,      async)                                \
  X(tensor_store,   "rwv*",   jump,         any,     tile_copy,      async)                                \
  X(commit_group,   "",       jump,         any,     queue,          tensor | ordering)                    \
  X(wait_group,     "",       jump,         any,     queue,          tensor | ordering)                    \
  X(proxy_fence,    "",       jump,         any,     none,           tensor | ordering)                    \
  X(barrier_init,   "w",      jump,         any,     barrier,        async)                                \
  X(barrier_arrive, "m",      jump,         any,     none,           async)                                \
  /* (barrier, a cube's position in the cluster) arrives at that cube's barrier. */                        \
  X(cluster_arrive, "mv",     jump,         any,     sync,           async)                                \
  /* (barrier, the parity of the phase). */                                                                \
  X(barrier_wait,   "mv",     jump,         any,     none,           async)                                \
  /* (the barrier's number). */                                                                            \
  X(named_barrier,  "v",      jump,         any,     barrier,        tensor | ordering | convergent)       \
  X(set_registers,  "",       jump,         any,     registers,      tensor | convergent)                  \
  /* Ops on whole tiles, which passes/tiles/ lowers before the trace is finished. A tile has the type */   \
  /* of its elements. (buffer, whether the leading coordinates are in range, fill or tile, corner...). */  \
  X(tile_load,      "rvvv*",  value,        any,     tile,           pure)                                 \
  X(tile_store,     "wvvv*",  jump,         any,     tile,           none)                                 \
  /* Each element is its position along the axis. */                                                       \
  X(tile_index,     "",       value,        any,     tile,           pure)                                 \
  X(tile_transpose, "v",      value,        any,     tile,           pure)                                 \
  /* (a, b, accumulator). */                                                                               \
  X(tile_dot,       "vvv",    value,        any,     tile,           pure)                                 \
  /* The only element of a tile of 1 by 1. */                                                              \
  X(tile_scalar,    "v",      value,        any,     tile,           pure)                                 \
  /* The region of each of these three computes with single elements, which tile_element gives it. */      \
  X(tile_map,       "",       assembly,     any,     tile,           none)                                 \
  X(tile_reduce,    "",       assembly,     any,     tile,           none)                                 \
  X(tile_scan,      "",       assembly,     any,     tile,           none)                                 \
  X(tile_element,   "v",      value,        any,     tile,           pure)                                 \
  /* See intrinsics/assembly.hpp. Its attributes take the place of its traits. */                          \
  X(assembly,       "a*",     assembly,     any,     assembly,       none)                                 \
  /* Only in a raw trace: its region is the body of one call of a Function, which return_ leaves. */       \
  X(function,       "",       jump,         any,     call,           none)                                 \
  X(return_,        "",       jump,         any,     none,           terminator)                           \
  /* (buffers..., arguments...) runs a subroutine. Its attributes take the place of its traits. */         \
  X(call,           "a*",     assembly,     any,     call,           none)                                 \
  /* Only in a subroutine: an argument, and its results, which come right before its only exit. */         \
  X(parameter,      "",       value,        any,     parameter,      pure)                                 \
  X(results,        "v*",     jump,         any,     none,           none)                                 \
  /* Regions: then, else. */                                                                               \
  X(if_,            "v",      branch,       any,     branch,         none)                                 \
  /* Regions: the default, then the cases, which carry their labels. */                                    \
  X(switch_,        "v",      multiway,     any,     none,           none)                                 \
  /* (begin, end, step, carried...) counts up by an unsigned step and never wraps; a step of zero */       \
  /* runs nothing. The body's arguments are (counter, carried...). */                                      \
  X(for_,           "vvvv*",  counted,      any,     loop,           none)                                 \
  /* (carried...), which are the body's arguments too. A loop's results are what it carried last. */       \
  X(loop,           "v*",     loop,         any,     loop,           none)                                 \
  /* yield gives the results of an if_ or a switch_; the other two give what the nearest loop carries. */  \
  X(yield,          "v*",     jump,         any,     none,           terminator)                           \
  X(continue_,      "v*",     jump,         any,     none,           terminator)                           \
  X(break_,         "v*",     jump,         any,     none,           terminator)                           \
  X(exit,           "",       jump,         any,     none,           terminator)                           \
  /* Ends the unit if the launch has failed. It may test that only from time to time. */                   \
  X(exit_if_failed, "",       jump,         any,     none,           none)
// clang-format on

enum class Op : u8 {
#define CUBE_ENUMERATOR(op, operands, rule, domain, family, traits) op,
  CUBE_OPS(CUBE_ENUMERATOR)
#undef CUBE_ENUMERATOR
};

struct OpInfo {
  std::string_view name;
  std::string_view operands;
  Rule rule;
  Domain domain;
  Family family;
  u32 traits;

  constexpr bool has(u32 trait) const { return (traits & trait) == trait; }
  constexpr bool is_lane_wise() const {
    return rule == Rule::same || rule == Rule::test || rule == Rule::count || rule == Rule::shift ||
           rule == Rule::select || rule == Rule::cast || rule == Rule::bit_cast;
  }
  constexpr bool is_variadic() const { return operands.ends_with('*'); }
  constexpr std::size_t fixed_operands() const { return operands.size() - (is_variadic() ? 2 : 0); }
  constexpr char operand_kind(std::size_t i) const { return operands[i < fixed_operands() ? i : fixed_operands()]; }
};

namespace trait {
inline constexpr OpInfo table[] = {
#define CUBE_ROW(op, operands, rule, domain, family, traits) \
  {#op, operands, Rule::rule, Domain::domain, Family::family, traits},
    CUBE_OPS(CUBE_ROW)
#undef CUBE_ROW
};
}  // namespace trait
#undef CUBE_OPS

inline constexpr std::size_t op_count = std::size(trait::table);

constexpr const OpInfo& info(Op op) { return trait::table[static_cast<std::size_t>(op)]; }
/// Whether the op is a check that the kernel's Bounds govern.
constexpr bool is_guard(Op op) { return op == Op::guard || op == Op::guard_nonzero; }
/// Whether the op gives a number that the host computes from an argument.
constexpr bool is_launch_info(Op op) {
  return op == Op::scalar || op == Op::length || op == Op::skew || op == Op::shape || op == Op::stride ||
         op == Op::reciprocal;
}
constexpr bool is_bitwise(Op op) {
  return op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor || op == Op::bit_not;
}
constexpr bool is_comparison(Op op) {
  return op == Op::equal || op == Op::not_equal || op == Op::less || op == Op::less_equal;
}
/// Whether the op only moves lanes into or out of a vector.
constexpr bool moves_lanes(Op op) {
  return op == Op::splat || op == Op::compose || op == Op::extract || op == Op::insert;
}
constexpr bool is_dot4(Op op) { return op == Op::dot4_uu || op == Op::dot4_us || op == Op::dot4_ss; }
/// Whether all the live units of a cube meet at the op.
constexpr bool is_cube_barrier(Op op) {
  return op == Op::sync_cube || op == Op::sync_cube_any || op == Op::sync_cluster;
}
constexpr bool is_tile_op(Op op) { return info(op).family == Family::tile; }
constexpr bool is_loop(Op op) { return op == Op::for_ || op == Op::loop; }
constexpr bool is_loop_jump(Op op) { return op == Op::break_ || op == Op::continue_; }
/// Whether the op passes its operands to an enclosing branch or loop.
constexpr bool is_jump(Op op) { return op == Op::yield || is_loop_jump(op); }
/// The atomics with which a unit can wait for another.
constexpr bool is_atomic_read(Op op) {
  return op == Op::atomic_update || op == Op::atomic_compare || op == Op::atomic_load;
}
constexpr bool is_atomic_access(Op op) { return is_atomic_read(op) || op == Op::atomic_store; }

}  // namespace cube::ir
