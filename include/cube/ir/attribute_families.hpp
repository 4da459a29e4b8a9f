// The attributes of each family of ops: the part of an operation that is known before the launch.
//
// The op table names each op's family. Attributes are compared and hashed as bytes, so a struct spells out its padding.
// Every default is zero. A member named `text` is an index into the function's texts.
#pragma once

#include <cube/core/options.hpp>
#include <cube/core/scalar.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

// Values and arguments.

struct RoundingAttributes {
  static constexpr Family family = Family::rounding;
  bool is_unfused = false;  ///< The addition must not become part of an fma, even where the kernel allows that.
};

struct ConstantAttributes {
  static constexpr Family family = Family::constant;
  u64 bits = 0;                ///< of every lane, in canonical form
  u32 host_float_index = 0;    ///< of a host float: its number among the trace's host floats
  bool is_host_float = false;  ///< Only in an unfinished trace: it is one use of a host float, and is not shared.
  u8 padding[3] = {};
};

struct AxisAttributes {
  static constexpr Family family = Family::axis;
  u32 axis = 0;
};

struct ArgumentAttributes {
  static constexpr Family family = Family::argument;
  u32 parameter = 0;
  u32 axis = 0;  ///< of a shape or a stride
};

/// For every unsigned `x` of N bits, `x / d` is `(x * factor + addend) >> (N + shift)`, computed in 2N bits.
enum class Reciprocal : u8 { factor, addend, shift };

/// The divisor is what the op `source` reads from `argument`, converted to `type`.
struct ReciprocalAttributes {
  static constexpr Family family = Family::reciprocal;
  ArgumentAttributes argument = {};
  Op source = {};
  Scalar type = {};
  Reciprocal part = Reciprocal::factor;
  u8 padding = 0;
};

/// Selects a field of an aggregate, or of the function's launch information.
struct FieldAttributes {
  static constexpr Family family = Family::field;
  u32 index = 0;
};

// Memory.

struct ConstantArrayAttributes {
  static constexpr Family family = Family::constant_array;
  u64 length = 0;  ///< in elements
  u32 text = 0;    ///< holds the bytes
  u32 padding = 0;
};

struct ArrayAttributes {
  static constexpr Family family = Family::array;
  u64 length = 0;  ///< in elements
  u32 offset = 0;  ///< of a shared array in the cube's memory, in bytes
  /// How many elements make up one of the user's structs, if that takes several. The bits suffice for a struct of
  /// almost 2 MiB, which is more shared or local memory than any target has.
  u32 struct_elements : 21 = 0;
  u32 alignment : 11 = 0;  ///< in bytes, up to 1024. Only the array of a SharedTile or a Fragment asks for one.
};

struct ReinterpretAttributes {
  static constexpr Family family = Family::reinterpret;
  Type element = {.width = 0};
};

struct AccessAttributes {
  static constexpr Family family = Family::access;
  Cache cache = Cache::normal;
};

// Checks and output.

/// Of a guard or a report.
struct CheckAttributes {
  static constexpr Family family = Family::check;
  u32 text = 0;               ///< names what is indexed. For a guard_nonzero, it is the message.
  bool is_unchecked = false;  ///< The author has turned this guard off, so only the `check` device tests it.
  /// Skipping the access cannot make it right, so Bounds::mask reports it too. The text is a whole message, with {} in
  /// the place of the index, and perhaps {size} after that.
  bool is_unmaskable = false;
  bool is_assertion = false;       ///< This report is an `assert_`, and its text is the author's message.
  bool is_check_error = false;     ///< This report is of a fault that `check` detects, so it throws a CheckError.
  bool is_whole_message = false;   ///< This report's text is the whole message. It has no index or size.
  bool is_index_narrowed = false;  ///< This report's index is a `u64` that has been narrowed.
  u16 padding = 0;
};

struct PrintAttributes {
  static constexpr Family family = Family::print;
  u32 text = 0;  ///< a format for printf, whose conversions are %g, %lld and %llu
};

// Cooperation between units.

/// How an atomic or a reduction combines two values.
enum class Update : u8 { add, min, max, bit_and, bit_or, bit_xor, exchange };

constexpr bool is_bitwise(Update update) {
  return update == Update::bit_and || update == Update::bit_or || update == Update::bit_xor;
}

/// The op that computes an update. An exchange has none.
constexpr Op op_of(Update update) {
  switch (update) {
    case Update::add: return Op::add;
    case Update::min: return Op::min;
    case Update::max: return Op::max;
    case Update::bit_and: return Op::bit_and;
    case Update::bit_or: return Op::bit_or;
    case Update::bit_xor: return Op::bit_xor;
    case Update::exchange: break;
  }
  detail::fail<InternalError>({"no op computes an exchange"});
}

struct AtomicAttributes {
  static constexpr Family family = Family::atomic;
  Update update = Update::add;  ///< of an atomic_update
  Order order = Order::relaxed;
  Scope scope = Scope::cube;
};

struct SyncAttributes {
  static constexpr Family family = Family::sync;
  bool is_cube_wide = false;  ///< The barrier is part of a cube-wide operation.
  /// It publishes no writes to other cubes. Such a sync_cluster only shows that they have started and have set up their
  /// barriers, and such a cluster_arrive only that their tile loads may overwrite this cube's tiles.
  bool is_relaxed = false;
};

/// Which unit a shuffle reads: the one named, or one relative to the reader, who gets its own value past the ends.
enum class Shuffle : u8 { index, bit_xor, up, down };

struct ShuffleAttributes {
  static constexpr Family family = Family::shuffle;
  Shuffle kind = Shuffle::index;
  bool has_named_source = false;  ///< The author chose the source unit, which may be inactive.
};

struct ReduceAttributes {
  static constexpr Family family = Family::reduce;
  Update update = Update::add;  ///< any but an exchange
};

// Tensor cores, and the asynchronous work that feeds them.

struct MatricesAttributes {
  static constexpr Family family = Family::matrices;
  u8 count = 0;  ///< of 8 x 8 matrices of 16 bits, each a word in every unit
  bool is_transposed = false;
};

/// The layout of a matrix operand in shared memory, relative to the unswizzled address of its first element.
struct SharedOperand {
  u16 panel_rows = 0;  ///< A tile with more rows would take 2 MiB, and is refused for its size.
  u8 swizzle = 0;      ///< the bytes in a row of a panel
  bool is_k_major = false;

  constexpr u32 panel_bytes() const { return u32{panel_rows} * swizzle; }

  /// Before swizzling. `outer` counts the rows of `a` or the columns of `b`.
  constexpr u32 offset(u32 outer, u32 depth, u32 element_bytes) const {
    const u32 row = is_k_major ? outer : depth, byte = (is_k_major ? depth : outer) * element_bytes;
    return byte / swizzle * panel_bytes() + row * swizzle + byte % swizzle;
  }
};

struct GroupMmaAttributes {
  static constexpr Family family = Family::group_mma;
  SharedOperand a = {};  ///< unless it is in registers
  SharedOperand b = {};
  u32 columns = 0;
  u16 steps = 0;            ///< along k, one instruction each
  bool overwrites = false;  ///< The accumulator counts as zero, whatever it holds.
  u8 padding = 0;
};

/// The counts are of blocks, whose shape the target gives. Those of the product follow one another in row-major order.
struct BlockDotAttributes {
  static constexpr Family family = Family::block_dot;
  SharedOperand a = {}, b = {};  ///< Their panels are not swizzled.
  u16 steps = 0;                 ///< along k
  u8 rows = 0, columns = 0;
};

struct AmxAttributes {
  static constexpr Family family = Family::amx;
  u32 b_pitch = 0;  ///< the words from one row of b to the next
};

struct TileCopyAttributes {
  static constexpr Family family = Family::tile_copy;
  u32 source = 0;  ///< one of the signature's tile sources
  /// The load is of one box for each cube of the cluster, one below the other. Every cube runs it, fetches the box at
  /// its own position, and writes that to the tiles of all.
  bool is_multicast = false;
  u8 padding[3] = {};
};

/// The asynchronous work that is committed, and waited for, in groups.
enum class Queue : u8 { copies, stores, multiplies };

struct QueueAttributes {
  static constexpr Family family = Family::queue;
  Queue queue = Queue::copies;
  u8 pending = 0;  ///< how many of the latest groups may still be in flight after a wait
};

struct BarrierAttributes {
  static constexpr Family family = Family::barrier;
  u32 arrivals = 0;           ///< in a phase
  bool only_arrives = false;  ///< The units do not wait at this named_barrier.
  u8 padding[3] = {};
};

struct RegistersAttributes {
  static constexpr Family family = Family::registers;
  u16 count = 0;  ///< that each unit has afterwards
  bool grows = false;
  u8 padding = 0;
};

// Whole tiles.

struct TileAttributes {
  static constexpr Family family = Family::tile;
  u32 rows = 0, columns = 0;    ///< of the result, or of the tile that is stored or visited
  u8 axis = 0;                  ///< along which a tile_index counts, or a tile_reduce or a tile_scan combines
  bool is_second = false;       ///< This tile_element is the right operand of a reduction or a scan.
  bool allows_tf32 = false;     ///< This tile_dot may drop the last 13 bits of f32 operands.
  Cache cache = Cache::normal;  ///< of a tile_load or a tile_store
};

// Assembly, calls and control flow.

struct AssemblyAttributes {
  static constexpr Family family = Family::assembly;
  u32 text = 0;
  u32 tied_results = 0;  ///< The first so many operands are the incoming values of these results.
  // The author's promises, which take the place of the op's traits.
  bool is_pure = false;
  bool never_reads = false;
  bool never_writes = false;
  u8 padding = 0;
};

struct CallAttributes {
  static constexpr Family family = Family::call;
  u32 text = 0;        ///< the function's name. A `function` node has nothing else.
  u32 subroutine = 0;  ///< one of the kernel's
  /// The operands begin with the buffers that it reads, and those that it writes follow.
  u16 read_end = 0, written_end = 0;
  bool is_pure = false;
  u8 padding[3] = {};
};

struct ParameterAttributes {
  static constexpr Family family = Family::parameter;
  u32 index = 0;
  bool is_uniform = false;  ///< In each call, all units pass the same value.
  u8 padding[3] = {};
};

enum class Branch : u32 {
  plain,
  select,      ///< Reads that only one arm uses belong in that arm.
  whole_cube,  ///< The first arm is a fast path for the second. It needs every unit of the cube.
};

struct BranchAttributes {
  static constexpr Family family = Family::branch;
  Branch kind = Branch::plain;
  u32 origin = 0;  ///< the node's id, by which a whole_cube branch is recognized in a rewritten function
};

struct LoopAttributes {
  static constexpr Family family = Family::loop;
  u32 unroll = 0;               ///< Zero leaves it to the compiler.
  bool has_plain_step = false;  ///< The step of this for_ is not zero, and adding it to the counter cannot wrap.
  bool is_counted = false;      ///< This loop was made from a for_ that has no break.
  u16 stages = 0;               ///< of the pipeline for the tiles that it loads. Zero leaves it to the lowering.
};

}  // namespace cube::ir
