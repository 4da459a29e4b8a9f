// From device addresses to host pointers: checking and counting memory accesses.
#pragma once

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {

enum class Access : u8 { load, store, atomic };
using Pointers = std::array<std::byte*, warp_lanes>;
using Addresses = std::array<u64, warp_lanes>;

// One thread's access to `size` bytes; not counted. Faults if out of range or misaligned.
std::byte* locate(Warp& warp, int lane, Space space, u64 address, u64 size, u64 alignment, Access access);

// A warp's request for `size` naturally aligned bytes per lane; counted. Returns the lanes that touch global memory.
Mask request(Warp& warp, Mask lanes, const Address& operand, unsigned size, Access access, Pointers& pointers);

void count_global(Counters& counters, Mask lanes, const Addresses& addresses, u64 bytes, Access access);
void count_shared(Counters& counters, Mask lanes, const Addresses& addresses, unsigned size);

// The space that a generic address points into; makes the address relative to it.
Space resolve_generic(u64& address);
// The block that a shared::cluster address points into. Faults if it has not started, or has exited.
Block& block_at(Warp& warp, int lane, u64 address);
// What mapa gives: the shared::cluster address of the same place in the block of this rank.
u32 map_to_block(Warp& warp, int lane, u64 address, u32 rank);

// The checked address of an operand that must point into shared memory: that of the executing block, unless the
// operand is in shared::cluster.
u32 shared_address(Warp& warp, int lane, const Address& operand, u64 size, u64 alignment, Access access);

// What atom, red and cp.reduce do to one element in memory.
struct Reduction {
  enum Kind { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exchange, compare_and_swap };
  Kind kind;
  Type type;

  static Kind decode_kind(Decoder& d);
  u64 apply(u64 old, u64 operand, bool in_global) const;
};

}  // namespace simgpu::ptx
