// Positions and shapes of tiles as sets of bits.
//
// A position is one word, with the row in its upper half and the column in its lower half. Extents are powers of two,
// so a shape is the set of bits that its positions use. Transposing is then a rotation, broadcasting is a mask, and a
// reduction removes bits.
#pragma once

#include <bit>
#include <cube/ir/function.hpp>
#include <string>
#include <vector>

namespace cube::ir::tiles {

using Bits = u32;

inline constexpr Bits row_bits = 0xffff0000, column_bits = 0x0000ffff;

constexpr Bits position(u32 row, u32 column) { return row << 16 | column; }
constexpr Bits transposed(Bits bits) { return std::rotl(bits, 16); }
constexpr Bits axis_bits(u32 axis) { return axis == 0 ? row_bits : column_bits; }

/// The coordinate of a position along `axis`, which is `row_bits` or `column_bits`.
constexpr u32 coordinate(Bits at, Bits axis) { return (at & axis) >> std::countr_zero(axis); }
/// The position with this coordinate along `axis`, and 0 along the other.
constexpr Bits along(Bits axis, u32 coordinate) { return coordinate << std::countr_zero(axis); }

/// The number of positions that use only these bits.
constexpr u64 count_of(Bits bits) { return u64{1} << std::popcount(bits); }
constexpr u32 extent(Bits shape, Bits axis) { return coordinate(shape, axis) + 1; }
/// For a power of two.
constexpr u32 log2(u64 n) { return static_cast<u32>(std::countr_zero(n)); }

constexpr Bits lowest_bit(Bits bits) { return bits & (0 - bits); }
constexpr Bits highest_bit(Bits bits) { return std::bit_floor(bits); }

/// The lowest `count` of the bits, or all if there are fewer.
constexpr Bits lowest_bits(Bits bits, u32 count) {
  Bits rest = bits;
  for (; count > 0; --count) rest &= rest - 1;
  return bits ^ rest;
}

/// Each of the bits alone, from the lowest.
inline std::vector<Bits> each_bit(Bits bits) {
  std::vector<Bits> list;
  for (; bits != 0; bits &= bits - 1) list.push_back(lowest_bit(bits));
  return list;
}

/// The positions that use only these bits. Bit `i` of a position's index in the list says whether it has `bits[i]`.
inline std::vector<Bits> positions_of(Span<Bits> bits) {
  std::vector<Bits> list{0};
  for (const Bits bit : bits) {
    for (std::size_t i = 0, size = list.size(); i < size; ++i) list.push_back(list[i] | bit);
  }
  return list;
}
inline std::vector<Bits> positions_of(Bits bits) { return positions_of(each_bit(bits)); }

/// The index in `positions_of(bits)` of a position, whose other bits are ignored.
constexpr u32 index_among(Bits at, Bits bits) {
  u32 index = 0;
  for (u32 weight = 1; bits != 0; bits &= bits - 1, weight *= 2) index += (at & lowest_bit(bits)) != 0 ? weight : 0;
  return index;
}

inline Bits union_of(Span<Bits> list) {
  Bits all = 0;
  for (const Bits bits : list) all |= bits;
  return all;
}

inline Bits shape_of(const Node& tile_op) {
  const auto tile = tile_op.get<TileAttributes>();
  return position(tile.rows - 1, tile.columns - 1);
}

inline std::string shape_text(Bits shape) {
  return detail::text({extent(shape, row_bits), " by ", extent(shape, column_bits)});
}

}  // namespace cube::ir::tiles
