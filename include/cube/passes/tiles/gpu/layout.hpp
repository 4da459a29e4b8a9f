// Layouts as data: which unit holds which element of a tile, and where each element lies in shared memory.
//
// Both are linear maps over the bits of a position, as Triton's linear layouts are. So one piece of code computes the
// addresses for any pair of them, and finds the widest accesses and a swizzle without bank conflicts.
#pragma once

#include <algorithm>
#include <array>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/passes/tiles/bits.hpp>

namespace cube::ir::tiles::gpu {

/// The units that hold the tiles. The low bits of a unit's index are its lane, and the others its plane.
struct Units {
  u32 bits, lane_bits;

  Units(u32 count, u32 plane_dim) : bits(log2(count)), lane_bits(log2(std::min(count, plane_dim))) {}
  u32 count() const { return 1U << bits; }
  u32 planes() const { return 1U << (bits - lane_bits); }
};

/// For each bit of a unit's index, the bit of the position that it sets. Units that differ only in bits which set none
/// are *replicas*, and hold the same elements. The bits of a tile's shape that no unit sets select a register.
struct Layout {
  std::array<Bits, 10> steps = {};

  Bits spread() const { return union_of(steps); }
  /// The bits that the first `count` bits of a unit's index set.
  Bits spread(u32 count) const { return union_of({steps.data(), count}); }

  /// The layout of a smaller tile that is broadcast to this one, or reduced from it.
  Layout within(Bits shape) const {
    Layout part = *this;
    for (Bits& step : part.steps) step &= shape;
    return part;
  }

  Layout transposed() const {
    Layout other = *this;
    for (Bits& step : other.steps) step = tiles::transposed(step);
    return other;
  }

  /// The bits of a unit's index that set one of these bits.
  u32 unit_bits(Bits bits) const {
    u32 mask = 0;
    for (u32 i = 0; i < steps.size(); ++i) mask |= (steps[i] & bits) != 0 ? 1U << i : 0;
    return mask;
  }

  bool operator==(const Layout&) const = default;
};

/// The layout for coalesced accesses. The bits of `vector` stay in a unit, and the lanes follow along the inner axis.
/// Planes take different rows if they can, so that a reduction of a row needs no shared memory.
inline Layout blocked_layout(Units units, Bits shape, Bits inner, Bits vector) {
  Layout layout;
  Bits left = shape & ~vector;
  for (u32 i = 0; i < units.bits; ++i) {
    const Bits preferred = left & (i < units.lane_bits ? inner : ~inner);
    layout.steps[i] = lowest_bit(preferred != 0 ? preferred : left);
    left ^= layout.steps[i];
  }
  return layout;
}

/// The same, with as much of `vector` as leaves no unit without elements of its own.
inline Layout spread_layout(Units units, Bits shape, Bits inner, Bits vector) {
  const u32 spare = std::max<u32>(std::popcount(shape), units.bits) - units.bits;
  return blocked_layout(units, shape, inner, lowest_bits(vector, spare));
}

inline Bits bits_of(Position at) { return position(at.row, at.column); }

/// The lanes of a matrix instruction's operand, in the planes of `planes`.
inline Layout fragment_layout(const LaneTable& table, Layout planes) {
  for (u32 i = 0; i < log2(mma_lanes); ++i) planes.steps[i] = bits_of(table.by_lane[i]);
  return planes;
}

/// The bits that tell apart a unit's elements of that operand, in the order of its registers.
inline std::vector<Bits> fragment_bits(const LaneTable& table) {
  std::vector<Bits> bits;
  for (u32 i = 0; i < log2(table.elements()); ++i) bits.push_back(bits_of(table.by_element[i]));
  return bits;
}

/// For each bit of a position, the bits that it flips in the element's byte offset.
struct SharedLayout {
  std::array<u32, 32> offsets = {};
  u32 vector_bytes = detail::max_access_bytes;  ///< the widest access that it is free of bank conflicts for

  u32& of_bit(Bits bit) { return offsets[log2(bit)]; }
  u32 offset(Bits at) const {
    u32 byte = 0;
    for (; at != 0; at &= at - 1) byte ^= offsets[log2(at)];
    return byte;
  }

  SharedLayout transposed() const {
    SharedLayout other = *this;
    std::rotate(other.offsets.begin(), other.offsets.begin() + other.offsets.size() / 2, other.offsets.end());
    return other;
  }
};

inline constexpr u32 bank_bytes = 4, all_banks_bytes = 128;

/// The bytes in a row of a panel.
inline u32 swizzle_of(Bits shape, Bits inner, u32 bytes) {
  return std::min(extent(shape, inner) * bytes, all_banks_bytes);
}

/// Cuts the inner axis into panels with rows of up to `max_row_bytes`, which follow one another.
inline SharedLayout panel_layout(Bits shape, Bits inner, u32 bytes, u32 max_row_bytes) {
  const u32 row_bytes = std::min(extent(shape, inner) * bytes, max_row_bytes);
  SharedLayout layout;
  for (const Bits bit : each_bit(shape)) {
    const u32 byte = coordinate(bit, inner) * bytes;
    layout.of_bit(bit) =
        (byte / row_bytes * extent(shape, ~inner) + coordinate(bit, ~inner)) * row_bytes + byte % row_bytes;
  }
  return layout;
}

/// The layout of a SharedTile, which TMA, wgmma and ldmatrix need.
inline SharedLayout operand_layout(Bits shape, Bits inner, u32 bytes) {
  const u32 swizzle = swizzle_of(shape, inner, bytes);
  SharedLayout layout = panel_layout(shape, inner, bytes, swizzle);
  if (swizzle <= detail::max_access_bytes) return layout;
  for (u32& offset : layout.offsets) offset = swizzled(offset, swizzle);
  return layout;
}

/// A layout that units write as `from` and read as `to`, without a bank conflict on either side.
inline SharedLayout exchange_layout(Units units, Bits shape, const Layout& from, const Layout& to, u32 bytes) {
  SharedLayout layout;
  Bits left = shape;
  u32 next_offset = bytes;
  const auto place = [&](Bits candidates, u32 end_offset) {
    Bits placed = 0;
    for (; next_offset < end_offset && (candidates & left) != 0; next_offset *= 2) {
      const Bits bit = lowest_bit(candidates & left);
      layout.of_bit(bit) = next_offset;
      left ^= bit;
      placed |= bit;
    }
    return placed;
  };
  place(~from.spread() & ~to.spread(), detail::max_access_bytes);
  layout.vector_bytes = next_offset;

  // The lanes that are served together must lie in different banks, or in the same word.
  const u32 served = std::min(log2(all_banks_bytes / std::max(next_offset, bank_bytes)), units.lane_bits);
  const Bits writers = from.spread(served), readers = to.spread(served);
  for (const Bits candidates : {writers, readers, shape}) place(candidates, bank_bytes);
  Bits banks = 0;
  for (const Bits candidates : {writers, readers, shape}) banks |= place(candidates, all_banks_bytes);

  // Each of the readers' bits that selects no bank yet flips one that they would otherwise leave alone.
  const Bits conflicting = readers & left;
  place(shape, ~u32{0});
  Bits spare = banks & ~readers;
  for (const Bits bit : each_bit(conflicting)) {
    layout.of_bit(bit) ^= layout.offset(lowest_bit(spare));
    spare &= spare - 1;
  }
  return layout;
}

}  // namespace cube::ir::tiles::gpu
