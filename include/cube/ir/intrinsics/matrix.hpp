// The matrix instructions, as tables of which unit holds which element, and the layout of the tiles that feed them.
#pragma once

#include <algorithm>
#include <cube/core/launch.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

/// The instructions that this file describes run on 32 lanes, so only a target with planes of that size has them.
inline constexpr u32 mma_lanes = 32;

/// A matrix's role in `sum += a * b`: one of the two operands, or the accumulator.
enum class Role : u8 { a, b, sum };

struct Position {
  u32 row = 0, column = 0;

  constexpr Position operator+(Position other) const { return {row + other.row, column + other.column}; }
  bool operator==(const Position&) const = default;
};

/// The fragment layout of one matrix: which lane holds which element. It is linear, so each bit of the lane's index,
/// and each bit of the element's index within the lane, adds a fixed step to the position.
struct LaneTable {
  u32 rows, columns;
  Position by_lane[5], by_element[4];

  constexpr u32 elements() const { return rows * columns / mma_lanes; }
  constexpr Position at(u32 lane, u32 element) const {
    Position position;
    for (u32 bit = 0; bit < 5; ++bit) position = position + (lane >> bit & 1 ? by_lane[bit] : Position{});
    for (u32 bit = 0; bit < 4; ++bit) position = position + (element >> bit & 1 ? by_element[bit] : Position{});
    return position;
  }
};

// clang-format off
/// Indexed by the role, and for `a` and `b` then by the size of its elements: 1, 2 or 4 bytes.
inline constexpr LaneTable lane_tables[] = {
    {16, 32, {{0, 4}, {0, 8}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {0, 2}, {8, 0}, {0, 16}}},
    {16, 16, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}, {0, 8}}},
    {16,  8, {{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}}, {{8, 0}, {0, 4}}},
    {32,  8, {{4, 0}, {8, 0}, {0, 1}, {0, 2}, {0, 4}}, {{1, 0}, {2, 0}, {16, 0}}},
    {16,  8, {{2, 0}, {4, 0}, {0, 1}, {0, 2}, {0, 4}}, {{1, 0}, {8, 0}}},
    { 8,  8, {{1, 0}, {2, 0}, {0, 1}, {0, 2}, {0, 4}}, {{4, 0}}},
    {16,  8, {{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {8, 0}}},
};
// clang-format on

constexpr const LaneTable& lane_table(Role role, Scalar type) {
  return lane_tables[3 * static_cast<u32>(role) + (role == Role::sum ? 0 : bytes_of(type) / 2)];
}

constexpr Scalar accumulator_type(Scalar operand) { return is_float(operand) ? Scalar::f32 : Scalar::i32; }

/// Four planes multiply together in a `group_mma`, each for 16 rows.
inline constexpr u32 group_units = 4 * mma_lanes, group_rows = 64;
/// The k of one instruction, in bytes.
inline constexpr u32 depth_bytes = 32;

/// A tile in shared memory is cut into panels whose rows take `swizzle` bytes: 32, 64 or 128. This permutes the 16-byte
/// chunks of each row, so that those of one column in 8 rows lie in different banks.
constexpr u32 swizzled(u32 offset, u32 swizzle) { return offset ^ (offset >> 3 & (swizzle - 16)); }
/// The hardware swizzles addresses and not offsets, so a tile must be aligned to the period of the pattern.
inline constexpr u32 tile_alignment = 1024;

inline constexpr u32 max_map_rank = 5, max_tensor_maps = 16, tensor_map_bytes = 128;
/// The coordinates of a tensor map are i32s, and must leave room for a box.
inline constexpr u32 max_tile_corner = 0x7fff0000;

inline constexpr u64 multiprocessor_registers = 65536;

/// The registers that each unit starts with, in a kernel that limits them or that uses setmaxnreg. If the kernel grows
/// its registers, ptxas allots no more than the largest count that any setmaxnreg names.
inline u64 initial_registers(const Function& function) {
  const u64 units = detail::volume(function.signature.geometry.units);
  const u64 available = units > 256 ? multiprocessor_registers / detail::round_up(units, group_units) / 8 * 8 : 248;
  u64 largest = 0;
  bool grows = false;
  for (const Node& node : function.nodes()) {
    if (node.op != Op::set_registers) continue;
    const auto registers = node.get<RegistersAttributes>();
    largest = std::max<u64>(largest, registers.count);
    grows |= registers.grows;
  }
  return std::min({available, u64{function.signature.max_registers}, grows ? largest : available});
}

}  // namespace cube::ir
