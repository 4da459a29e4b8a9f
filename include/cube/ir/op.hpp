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
  product,
  matrices,
  // Control.
  branch,
  multiway,
  counted,
  loop,
  jump,
  assembly,
};

/// The element types that an op's first operand may have.
enum class Domain : u8 { any, number, integer, word, bits, real };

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

namespace trait {
inline constexpr u32 none = 0;
/// It does nothing but give results, which follow from its operands, attributes and the memory that it reads.
inline constexpr u32 pure = 1;
/// Pure, and rounded alike on every device, so it may be folded.
inline constexpr u32 exact = 2 | pure;
inline constexpr u32 commutative = 4;
/// It goes wrong for some operands, so where it runs matters even though it is pure.
inline constexpr u32 partial = 8;
/// Units run it together, so it matters which of them reach it.
inline constexpr u32 convergent = 16;
/// Through it, a unit may publish its writes to any memory and see those of others.
inline constexpr u32 ordering = 64;
/// It is for the tensor cores, or for the units that feed them. If it is convergent, it needs a whole plane.
inline constexpr u32 tensor = 128;
/// The memory that it reaches is pinned until a later wait.
inline constexpr u32 async = 256 | tensor | ordering;
/// It ends its region.
inline constexpr u32 terminator = 32;
}  // namespace trait

// A row is: enumerator, operand kinds, type rule, domain, traits. The operand kinds are
//   v  a value; given a pointer, the builder loads from it     r  a pointer that is read
//   p  a pointer that is only computed with                    w  a pointer that is written
//   a  anything                                                m  a pointer that is read and written
//   *  any number of the kind before it
// Where the attributes matter, the comment above the row names them.
// clang-format off
#define CUBE_OPS(X)                                                                                      \
  X(add,            "vv",   same,         number,  exact | commutative)                                  \
  X(sub,            "vv",   same,         number,  exact)                                                \
  X(mul,            "vv",   same,         number,  exact | commutative)                                  \
  X(div,            "vv",   same,         number,  exact | partial)                                      \
  X(rem,            "vv",   same,         integer, exact | partial)                                      \
  X(neg,            "v",    same,         number,  exact)                                                \
  X(abs,            "v",    same,         number,  exact)                                                \
  X(min,            "vv",   same,         number,  exact | commutative)                                  \
  X(max,            "vv",   same,         number,  exact | commutative)                                  \
  X(bit_and,        "vv",   same,         bits,    exact | commutative)                                  \
  X(bit_or,         "vv",   same,         bits,    exact | commutative)                                  \
  X(bit_xor,        "vv",   same,         bits,    exact | commutative)                                  \
  X(bit_not,        "v",    same,         bits,    exact)                                                \
  X(shl,            "vv",   shift,        integer, exact)                                                \
  X(shr,            "vv",   shift,        integer, exact)                                                \
  X(rotl,           "vv",   shift,        integer, exact)                                                \
  X(mul_hi,         "vv",   same,         integer, exact | commutative)                                  \
  X(saturating_add, "vv",   same,         integer, exact | commutative)                                  \
  X(saturating_sub, "vv",   same,         integer, exact)                                                \
  /* (a, b, c) is c plus the products of the four bytes of a and of b, which are unsigned or signed. */  \
  X(dot4_uu,        "vvv",  same,         word,    exact)                                                \
  X(dot4_us,        "vvv",  same,         word,    exact)                                                \
  X(dot4_ss,        "vvv",  same,         word,    exact)                                                \
  X(reverse_bits,   "v",    same,         integer, exact)                                                \
  X(byteswap,       "v",    same,         integer, exact)                                                \
  X(popcount,       "v",    count,        integer, exact)                                                \
  X(countl_zero,    "v",    count,        integer, exact)                                                \
  X(countr_zero,    "v",    count,        integer, exact)                                                \
  X(equal,          "vv",   test,         any,     exact | commutative)                                  \
  X(not_equal,      "vv",   test,         any,     exact | commutative)                                  \
  X(less,           "vv",   test,         any,     exact)                                                \
  X(less_equal,     "vv",   test,         any,     exact)                                                \
  X(select,         "vvv",  select,       any,     exact)                                                \
  X(cast,           "v",    cast,         any,     exact)                                                \
  X(bit_cast,       "v",    bit_cast,     any,     exact)                                                \
  X(fma,            "vvv",  same,         real,    exact)                                                \
  X(sqrt,           "v",    same,         real,    exact)                                                \
  X(floor,          "v",    same,         real,    exact)                                                \
  X(ceil,           "v",    same,         real,    exact)                                                \
  X(trunc,          "v",    same,         real,    exact)                                                \
  X(round,          "v",    same,         real,    exact)                                                \
  X(rint,           "v",    same,         real,    exact)                                                \
  X(copysign,       "vv",   same,         real,    exact)                                                \
  X(fmod,           "vv",   same,         real,    exact)                                                \
  X(remainder,      "vv",   same,         real,    exact)                                                \
  X(ldexp,          "vv",   shift,        real,    exact)                                                \
  X(isnan,          "v",    test,         real,    exact)                                                \
  X(isinf,          "v",    test,         real,    exact)                                                \
  X(isfinite,       "v",    test,         real,    exact)                                                \
  X(signbit,        "v",    test,         real,    exact)                                                \
  X(rsqrt,          "v",    same,         real,    pure)                                                 \
  X(cbrt,           "v",    same,         real,    pure)                                                 \
  X(hypot,          "vv",   same,         real,    pure)                                                 \
  X(pow,            "vv",   same,         real,    pure)                                                 \
  X(exp,            "v",    same,         real,    pure)                                                 \
  X(exp2,           "v",    same,         real,    pure)                                                 \
  X(expm1,          "v",    same,         real,    pure)                                                 \
  X(log,            "v",    same,         real,    pure)                                                 \
  X(log2,           "v",    same,         real,    pure)                                                 \
  X(log10,          "v",    same,         real,    pure)                                                 \
  X(log1p,          "v",    same,         real,    pure)                                                 \
  X(sin,            "v",    same,         real,    pure)                                                 \
  X(cos,            "v",    same,         real,    pure)                                                 \
  X(tan,            "v",    same,         real,    pure)                                                 \
  X(asin,           "v",    same,         real,    pure)                                                 \
  X(acos,           "v",    same,         real,    pure)                                                 \
  X(atan,           "v",    same,         real,    pure)                                                 \
  X(atan2,          "vv",   same,         real,    pure)                                                 \
  X(sinh,           "v",    same,         real,    pure)                                                 \
  X(cosh,           "v",    same,         real,    pure)                                                 \
  X(tanh,           "v",    same,         real,    pure)                                                 \
  X(asinh,          "v",    same,         real,    pure)                                                 \
  X(acosh,          "v",    same,         real,    pure)                                                 \
  X(atanh,          "v",    same,         real,    pure)                                                 \
  X(erf,            "v",    same,         real,    pure)                                                 \
  X(erfc,           "v",    same,         real,    pure)                                                 \
  X(tgamma,         "v",    same,         real,    pure)                                                 \
  X(lgamma,         "v",    same,         real,    pure)                                                 \
  /* A lane that is not there is extracted as zero, and inserting it changes nothing. */                 \
  X(splat,          "v",    splat,        any,     pure)                                                 \
  X(compose,        "v*",   compose,      any,     pure)                                                 \
  X(extract,        "vv",   extract,      any,     pure)                                                 \
  X(insert,         "vvv",  insert,       any,     pure)                                                 \
  /* number: the canonical bits of every lane. Constants belong to no region. */                         \
  X(constant,       "",     value,        any,     pure)                                                 \
  /* axis */                                                                                             \
  X(unit_index,     "",     value,        any,     pure)                                                 \
  X(cube_index,     "",     value,        any,     pure)                                                 \
  X(cube_count,     "",     value,        any,     pure)                                                 \
  /* index: the kernel's parameter; axis. All count the parameter's own elements, which may be vectors. */ \
  X(buffer,         "",     pointer,      any,     pure)                                                 \
  X(scalar,         "",     value,        any,     pure)                                                 \
  X(length,         "",     value,        any,     pure)                                                 \
  X(skew,           "",     value,        any,     pure) /* its address modulo max_access_bytes */       \
  X(shape,          "",     value,        any,     pure)                                                 \
  X(stride,         "",     value,        any,     pure)                                                 \
  /* Of one of those; see reciprocal.hpp. number: the Divisor; flags: the part. */                       \
  X(reciprocal,     "",     value,        any,     pure)                                                 \
  /* index: a field of the function's launch information. */                                             \
  X(info,           "",     value,        any,     pure)                                                 \
  /* index: a text that holds its bytes; number: its elements. */                                        \
  X(constant_array, "",     pointer,      any,     pure)                                                 \
  /* Each of these is fresh memory. number: an array's elements; index: a shared array's offset; */ \
  /* axis: how many more of its elements than one make up a struct; flags: log2 of its alignment, or 0. */ \
  X(slot,           "",     pointer,      any,     none)                                                 \
  X(local_array,    "",     pointer,      any,     none)                                                 \
  X(shared_array,   "",     pointer,      any,     none)                                                 \
  X(aggregate,      "a*",   aggregate,    any,     pure)                                                 \
  /* index: the field. */                                                                                \
  X(field,          "a",    field,        any,     pure)                                                 \
  /* The pointer to an element of a slice, of an array, and to a lane of a vector. */                    \
  X(element,        "av",   element,      any,     pure)                                                 \
  X(offset,         "pv",   offset,       any,     pure)                                                 \
  X(lane_pointer,   "pv",   lane_pointer, any,     pure)                                                 \
  /* The same address with another element type. number: that type, as Builder::reinterpret packs it. */ \
  X(reinterpret,    "p",    reinterpret,  any,     pure)                                                 \
  /* (x, index, size) is x, but only valid if 0 <= index < size. index: a text that names what is */     \
  /* indexed; flags: unchecked, unmaskable. */                                                                       \
  X(guard,          "avv",  guard,        any,     pure | partial)                                       \
  /* (x, d) is x in the lanes where d is not zero, and else an invalid zero. index: the message. */      \
  X(guard_nonzero,  "vv",   nonzero,      integer, pure | partial)                                       \
  /* (in bounds, index, size) makes the launch fail unless in bounds. index: as for guard; */            \
  /* flags: assertion, unmaskable, whole_message, finding. */                                            \
  X(report,         "vvv",  report,       any,     none)                                                 \
  /* index: a format for printf, whose conversions are %g, %lld and %llu. */                             \
  X(print,          "v*",   jump,         any,     none)                                                 \
  /* flags: the Cache. */                                                                                \
  X(load,           "r",    load,         any,     pure)                                                 \
  X(store,          "wv",   store,        any,     none)                                                 \
  /* number: the Update; axis: the Order; flags: the Scope. An update and an exchange give the old value. */\
  X(atomic_update,  "mv",   exchange,     number,  ordering)                                             \
  X(atomic_compare, "mvv",  exchange,     number,  ordering)                                             \
  X(atomic_load,    "r",    load,         number,  ordering)                                             \
  X(atomic_store,   "wv",   store,        number,  ordering)                                             \
  X(fence,          "",     jump,         any,     ordering)                                             \
  /* flags: cube_wide. */                                                                                \
  X(sync_cube,      "",     jump,         any,     convergent | ordering)                                \
  /* The same, and whether a bool is true for any of the units that wait there. */                       \
  X(sync_cube_any,  "v",    vote,         any,     convergent | ordering)                                \
  /* One bit for each unit of the plane that is here. It is the first operand of the four ops below. */  \
  X(plane_mask,     "",     value,        any,     convergent)                                           \
  X(sync_plane,     "v",    jump,         integer, convergent | ordering)                                \
  X(ballot,         "vv",   ballot,       integer, convergent)                                           \
  /* (mask, value, a number below 32). number: the Shuffle; flags: named_source. */                      \
  X(shuffle,        "vvv",  shuffle,      integer, convergent)                                           \
  /* (mask, a 32-bit integer). number: the Update, up to bit_xor. */                                     \
  X(plane_reduce,   "vv",   plane_reduce, integer, convergent)                                           \
  /* (a, b, sum), as matrix.hpp shares them out over a plane. */                                         \
  X(mma,            "vvv",  product,      any,     tensor | convergent)                                  \
  /* number: how many 8 x 8 matrices of 16 bits, each a word in every unit; flags: transposed. */        \
  X(load_matrices,  "r",    matrices,     any,     tensor | convergent)                                  \
  X(store_matrices, "wv",   jump,         any,     tensor | convergent)                                  \
  /* (sum, b, a). If a is a fragment, what it holds for each step follows. It commits itself. */         \
  /* index: the columns; axis: the steps; number: the SharedFactor of a, and above it that of b. */      \
  X(group_mma,      "mrr",  jump,         any,     async | convergent)                                   \
  X(group_mma_held, "mrrv*", jump,        any,     async | convergent)                                   \
  /* (sums, a, b's left half, b's right half, steps, whether to add to the sums); see amx.hpp. */        \
  /* number: the words from one row of b to the next. */                                                 \
  X(amx_multiply,   "mrrrvv", jump,       any,     tensor)                                               \
  /* (to, from, the bytes to read). The rest becomes zeros. */                                           \
  X(copy_async,     "wrv",  jump,         any,     async)                                                \
  /* (tile, buffer, [barrier,] corner...). index: one of the signature's tile sources. */                \
  X(tensor_load,    "wrmv*", jump,        any,     async)                                                \
  X(tensor_store,   "rwv*", jump,         any,     async)                                                \
  /* flags: the Queue; number: how many of the latest groups need not have ended. */                     \
  X(commit_group,   "",     jump,         any,     tensor | ordering)                                    \
  X(wait_group,     "",     jump,         any,     tensor | ordering)                                    \
  X(proxy_fence,    "",     jump,         any,     tensor | ordering)                                    \
  /* number: the arrivals in a phase. A wait takes the parity of the phase. */                           \
  X(barrier_init,   "w",    jump,         any,     async)                                                \
  X(barrier_arrive, "m",    jump,         any,     async)                                                \
  X(barrier_wait,   "mv",   jump,         any,     async)                                                \
  /* (name). number: the units; flags: it arrives and does not wait. */                                  \
  X(named_barrier,  "v",    jump,         any,     tensor | ordering | convergent)                       \
  /* number: the registers; flags: it is a rise. */                                                      \
  X(set_registers,  "",     jump,         any,     tensor | convergent)                                  \
  /* See assembly.hpp. Its flags take the place of its traits. */                                        \
  X(assembly,       "a*",   assembly,     any,     none)                                                 \
  /* Regions: then, else. flags: choice, whole_cube. */                                                  \
  X(if_,            "v",    branch,       any,     none)                                                 \
  /* Regions: the default, then the cases, which carry their labels. */                                  \
  X(switch_,        "v",    multiway,     any,     none)                                                 \
  /* (begin, end, step, carried...) counts up by an unsigned step and never wraps; a step of zero */     \
  /* runs nothing. The body's arguments are (counter, carried...). number: the unroll count, or 0; */ \
  /* flags: plain_step. */    \
  X(for_,           "vvvv*", counted,     any,     none)                                                 \
  /* (carried...), which are the body's arguments too. A loop's results are what it carried last. */     \
  X(loop,           "v*",   loop,         any,     none)                                                 \
  /* yield gives the results of an if_ or a switch_; the other two give what the nearest loop carries. */ \
  X(yield,          "v*",   jump,         any,     terminator)                                           \
  X(continue_,      "v*",   jump,         any,     terminator)                                           \
  X(break_,         "v*",   jump,         any,     terminator)                                           \
  X(exit,           "",     jump,         any,     terminator)                                           \
  /* Sooner or later, ends the unit if the launch fails. */                                                 \
  X(exit_if_failed, "",     jump,         any,     none)
// clang-format on

enum class Op : u8 {
#define CUBE_ENUMERATOR(op, operands, rule, domain, traits) op,
  CUBE_OPS(CUBE_ENUMERATOR)
#undef CUBE_ENUMERATOR
};

struct OpInfo {
  std::string_view name;
  std::string_view operands;
  Rule rule;
  Domain domain;
  u32 traits;

  constexpr bool has(u32 trait) const { return (traits & trait) == trait; }
  constexpr bool is_lane_wise() const { return rule <= Rule::bit_cast; }
  constexpr bool is_variadic() const { return operands.ends_with('*'); }
  constexpr std::size_t fixed_operands() const { return operands.size() - (is_variadic() ? 2 : 0); }
  constexpr char operand_kind(std::size_t i) const { return operands[i < fixed_operands() ? i : fixed_operands()]; }
};

namespace trait {
inline constexpr OpInfo table[] = {
#define CUBE_ROW(op, operands, rule, domain, traits) {#op, operands, Rule::rule, Domain::domain, traits},
    CUBE_OPS(CUBE_ROW)
#undef CUBE_ROW
};
}  // namespace trait
#undef CUBE_OPS

inline constexpr std::size_t op_count = sizeof trait::table / sizeof(OpInfo);

constexpr const OpInfo& info(Op op) { return trait::table[static_cast<std::size_t>(op)]; }
/// Whether the op is a check that the kernel's Bounds govern.
constexpr bool is_guard(Op op) { return op == Op::guard || op == Op::guard_nonzero; }
/// Whether the attribute `index` is one of the function's texts.
constexpr bool has_text(Op op) { return is_guard(op) || op == Op::report || op == Op::assembly || op == Op::print; }
/// Whether the op gives a number that the host works out from an argument.
constexpr bool is_launch_info(Op op) { return op >= Op::scalar && op <= Op::reciprocal; }
constexpr bool is_dot4(Op op) { return op == Op::dot4_uu || op == Op::dot4_us || op == Op::dot4_ss; }
constexpr bool is_cube_barrier(Op op) { return op == Op::sync_cube || op == Op::sync_cube_any; }
constexpr bool is_loop(Op op) { return op == Op::for_ || op == Op::loop; }
/// The atomics with which a unit can wait for another.
constexpr bool is_atomic_read(Op op) { return op >= Op::atomic_update && op <= Op::atomic_load; }

namespace flag {
inline constexpr u32 unchecked = 1;  ///< guard: the author vouches for it, so only the `check` device looks.
inline constexpr u32 assertion = 1;  ///< report: it is an `assert_`, and its text is the author's message.
/// guard, report: skipping an access cannot mend it. The text is a whole message, with {} in the place of the index,
/// and perhaps {size} after that.
inline constexpr u32 unmaskable = 2;
inline constexpr u32 whole_message = 4;  ///< report: its text says it all, and it has no index or size.
inline constexpr u32 finding = 8;   ///< report: the `check` device finds this fault by itself, so it is a CheckError.
inline constexpr u32 of_u64 = 128;  ///< report: its index is a `u64` that has been narrowed.
inline constexpr u32 choice = 1;    ///< if_: it is a `select`, so reads that only one arm uses belong in that arm.
/// if_: its first arm is quicker and does the same as the second, but only if every unit of the cube is there.
inline constexpr u32 whole_cube = 2;
inline constexpr u32 cube_wide = 1;     ///< sync_cube: it is part of a cube-wide operation.
inline constexpr u32 named_source = 1;  ///< shuffle: the author chose its source, which may not be there.
inline constexpr u32 unfused = 1;       ///< add: it rounds by itself, even in a kernel that may fuse.
inline constexpr u32 plain_step = 1;    ///< for_: the step is not zero, and adding it to the counter cannot wrap.
inline constexpr u32 counted = 1;       ///< loop: it stands for a for_ that has no break.
/// constant: in a trace that is not finished, it is one use of a float of the host's. `index` counts those.
inline constexpr u32 host_float = 1;
inline constexpr u32 pure = 1, no_reads = 2, no_writes = 4;  ///< assembly
}  // namespace flag

/// How an atomic or a reduction combines two values.
enum class Update : u8 { add, min, max, bit_and, bit_or, bit_xor, exchange };

constexpr Op op_of(Update update) {
  constexpr Op ops[] = {Op::add, Op::min, Op::max, Op::bit_and, Op::bit_or, Op::bit_xor};
  return ops[static_cast<int>(update)];
}

/// Which unit a shuffle reads: the one named, or one relative to the reader, who gets its own value past the ends.
enum class Shuffle : u8 { index, bit_xor, up, down };

/// The part of an operation that is known before the launch. Each row of the table says what it uses.
struct Attributes {
  u64 number = 0;
  u32 index = 0;
  u32 axis : 24 = 0;
  u32 flags : 8 = 0;

  bool operator==(const Attributes&) const = default;
};

}  // namespace cube::ir
