// The signature of a kernel: its target, its parameters, and everything else that holds for all its launches.
#pragma once

#include <cstring>
#include <cube/core/launch.hpp>
#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/ir/attributes.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {
struct CudaSource;
}

namespace cube::ir {

enum class ParameterKind : u16 { comptime, scalar, array, tensor };

/// The axes of a tensor whose strides are negative. A stride is stored as its magnitude everywhere, so that the ranges
/// of offsets, and the memory that a tensor covers, do not depend on its directions.
struct ReversedAxes {
  static constexpr u32 capacity = 16;
  u16 bits = 0;

  bool any() const { return bits != 0; }
  bool has(u64 axis) const { return axis < capacity && (bits >> axis & 1) != 0; }
};

/// An order of a tensor's axes, from the innermost in memory to the outermost. The default is that of a row-major one.
struct AxisOrder {
  u16 packed = 0;  ///< three bits for each position

  u32 axis(u32 position, u32 rank) const { return packed == 0 ? rank - 1 - position : packed >> 3 * position & 7; }
  /// A tile's columns run along the innermost axis, and its rows along the other of the last two.
  u32 row_axis(u32 rank) const { return axis(0, rank) == rank - 1 ? rank - 2 : rank - 1; }
  bool operator==(const AxisOrder&) const = default;
};

/// The widest way to access a tensor, from the worst case to the best.
enum class Alignment : u8 {
  none,
  chunks,      ///< Its contiguous runs begin at multiples of 16 bytes.
  tensor_map,  ///< TMA can copy its tiles too.
};

/// How a tensor lies in memory. Only a kernel that has tiles is specialized for that.
struct TensorLayout {
  AxisOrder order = {};  ///< for a tensor map
  Alignment alignment = Alignment::none;
  u8 is_transposed : 1 = 0;     ///< The last axis but one is contiguous, and the last is not.
  u8 has_whole_chunks : 7 = 0;  ///< Its contiguous runs are a multiple of 16 bytes long.
};

struct Parameter {
  ParameterKind kind = ParameterKind::comptime;
  ReversedAxes reversed = {};
  Type type = {};  ///< of the scalar, or of an element
  u32 rank = 0;
  bool writable = false;
  bool aliased = false;  ///< It overlaps another argument, and one of the two is writable.

  bool is_last_stride_one = false;
  bool is_usize = false;
  TensorLayout layout = {};

  bool is_buffer() const { return kind == ParameterKind::array || kind == ParameterKind::tensor; }
  /// Every launch compares each of its parameters. The struct has no padding, so comparing its bytes is enough.
  bool operator==(const Parameter& other) const {
    static_assert(std::has_unique_object_representations_v<Parameter>);
    return std::memcmp(this, &other, sizeof other) == 0;
  }
};

/// The facts about a launch, other than its arguments, that select a specialization.
struct Geometry {
  Dim3 units = {};
  u32 vector_width = 1;
  /// The number of units, and every size, stride and `usize` argument, is below 2^31, and indices may be narrowed.
  bool is_narrow = false;
  bool one_cube_in_y = false;
  bool one_cube_in_z = false;
  u32 cluster_dim = 1;  ///< the cubes of a cluster, which are consecutive along x

  /// An upper bound on those numbers.
  u64 largest_size() const { return highest(is_narrow ? Scalar::i32 : Scalar::i64); }
  bool operator==(const Geometry&) const = default;
};

/// A tensor argument that tiles are copied from or to. If it has a tensor map (TMA), the box of that map is `rows` rows
/// of `swizzle` bytes.
struct TileSource {
  u32 parameter, rows, swizzle;
  SourceLocation location;
  bool is_stored = false;
  AxisOrder order = {};

  bool has_map() const { return rows != 0; }
};

class Function;

struct Signature {
  std::string name;
  SourceLocation location = {};
  KernelOptions options = {};
  Target target = Target::cuda(90);
  Geometry geometry = {};
  std::vector<Parameter> parameters = {};
  Scalar index_type = Scalar::u64;  ///< of positions and sizes. It is `u32` once they have been narrowed.
  /// The user's own CUDA C++, in which `name` is a `__global__` function. With it, a Function has no body.
  const detail::CudaSource* source = nullptr;
  std::vector<TileSource> tile_sources = {};
  u32 max_registers = ~u32{0};  ///< of a unit, if the author has limited them
  /// Its mbarriers come from the lowering of tiles, and every wait for one ends even after a check has failed.
  bool has_safe_waits = false;
  /// Replaces the ops on whole tiles, if the trace has any. It is a pointer so that only their users compile it.
  Function (*lower_tiles)(const Function&) = nullptr;

  /// What the kernel's `call` nodes run. Each has the kernel's signature without this list, and with a
  /// `subroutine_name`.
  std::shared_ptr<const std::vector<Function>> subroutines = {};
  std::string subroutine_name = {};
  /// A check may fail in the kernel or in one of its subroutines, other than this function.
  bool may_fail_elsewhere = false;

  /// Whether the kernel becomes SIMD C++, which the host's compiler compiles.
  bool is_for_cpu() const { return target.simd_bytes() != 0; }
};

/// One member of the launch information: the value of the op `source` with these attributes, at `offset`.
struct InfoField {
  Op source;
  Attributes attributes;
  Scalar type;
  u32 offset = 0;
};

/// Says where a launch reports a failed check. It comes first in the launch information of a kernel that has checks.
struct ReportHeader {
  u64 log;           ///< the address of a ReportLog
  u64 failure_flag;  ///< the address of a word in the host's memory, which a launch that fails sets
  u64 launch;        ///< a serial number
  u32 program;       ///< identifies the compiled kernel, whose fault sites a report refers to
  u32 padding;
};

/// The one struct through which scalars, lengths, shapes and strides reach a kernel. The host packs it from this too.
struct InfoLayout {
  std::vector<InfoField> fields;
  u32 bytes = 0;
  bool has_report_header = false;
  bool through_pointer = false;  ///< Otherwise it is a grid constant.
};

}  // namespace cube::ir
