// Checks the bounds and alignment of accesses, counts sectors and bank conflicts, and applies atomic operations.
#include "access.hpp"

#include <algorithm>
#include <cmath>

namespace simgpu::ptx {
namespace {

constexpr u64 sector_bytes = 32, bank_count = 32, bank_bytes = 4;

[[noreturn]] void bad_access(Warp& w, int lane, Fault::Kind kind, Space space, u64 address, u64 size, Access access) {
  constexpr const char* space_names[] = {"generic",         "global", "constant",  "shared",
                                         "shared::cluster", "local",  "parameter", "parameter"};
  constexpr const char* access_names[] = {" load", " store", " atomic"};
  w.fault(kind, lane,
          std::string(kind == Fault::Kind::illegal_address ? "out-of-range " : "misaligned ") +
              space_names[int(space)] + access_names[int(access)] + " of " + std::to_string(size) + " bytes at " +
              hex(address));
}

bool contains(const Region& region, u64 address, u64 size) {
  return address - region.base < region.size && size <= region.size - (address - region.base);
}

// The stretch of memory that holds `address`, or an empty one.
Region region_of(Warp& w, int lane, Space space, u64 address, Access access) {
  switch (space) {
    case Space::shared: return {shared_base, w.block.shared.size() - shared_base, w.block.shared.data() + shared_base};
    case Space::cluster: {
      std::vector<std::byte>& shared = block_at(w, lane, address).shared;
      return {address - address % block_window_bytes + shared_base, shared.size() - shared_base,
              shared.data() + shared_base};
    }
    case Space::local:
    case Space::frame:
      if (access == Access::atomic) return {};
      return {0, w.threads[lane].local.size(), w.threads[lane].local.data()};
    case Space::param:
      if (access != Access::load) return {};
      return {0, w.grid.launch.parameters.size(), const_cast<std::byte*>(w.grid.launch.parameters.data())};
    default:
      auto& recent = w.grid.recent_regions;
      for (const Region& region : recent)
        if (address - region.base < region.size) return region;
      std::shift_right(recent.begin(), recent.end(), 1);
      return recent[0] = w.grid.memory.find(address);
  }
}

// The passes that shared memory needs for one phase of a request: the most distinct words in any one bank.
unsigned passes(Mask lanes, const Addresses& addresses, unsigned words_per_lane) {
  // A lane's words fill an aligned group of banks, so its first word stands for all of them.
  const int shift = std::countr_zero(bank_bytes * words_per_lane);
  const auto word = [&](int lane) { return u32(addresses[lane] >> shift); };
  const auto bank = [&, last = bank_count / words_per_lane - 1](int lane) { return word(lane) & last; };
  u32 served[bank_count];
  for (unsigned count = 1;; ++count) {
    for_lanes_fast(lanes, [&](int lane) { served[bank(lane)] = word(lane); });
    u32 differences = 0;
    for_lanes_fast(lanes, [&](int lane) { differences |= served[bank(lane)] ^ word(lane); });
    if (differences == 0) return count;
    for_lanes(lanes, [&](int lane) { lanes ^= Mask(served[bank(lane)] == word(lane)) << lane; });
  }
}

}  // namespace

Space resolve_generic(u64& address) {
  if (address < shared_window || address >= function_window) return Space::global;
  const Space space = address < local_window ? Space::shared : address < param_window ? Space::local : Space::param;
  address %= window_bytes;
  return space == Space::shared && address >= block_window_bytes ? Space::cluster : space;
}

Block& block_at(Warp& w, int lane, u64 address) {
  if (address < block_window_bytes) return w.block;
  const u64 rank = address / block_window_bytes - 1;
  if (rank >= w.block.cluster.blocks.size())
    w.fault(Fault::Kind::illegal_address, lane, hex(address) + " is outside the cluster");
  Block& block = w.block.cluster.blocks[rank];
  if (!block.has_started || !block.live_warps)
    w.fault(Fault::Kind::illegal_address, lane,
            "access to the block of rank " + std::to_string(rank) +
                (block.has_started ? ", which has exited," : ", which has not started,"));
  return block;
}

u32 map_to_block(Warp& w, int lane, u64 address, u32 rank) {
  if (rank >= w.block.cluster.blocks.size())
    w.fault(Fault::Kind::illegal_address, lane, "the rank " + std::to_string(rank) + " is outside the cluster");
  return u32(address % block_window_bytes) + (rank == w.block.rank ? 0 : (rank + 1) * block_window_bytes);
}

std::byte* locate(Warp& w, int lane, Space space, u64 address, u64 size, u64 alignment, Access access) {
  if (space == Space::generic) space = resolve_generic(address);
  const Region region = region_of(w, lane, space, address, access);
  if (!contains(region, address, size)) bad_access(w, lane, Fault::Kind::illegal_address, space, address, size, access);
  if (address & (alignment - 1)) bad_access(w, lane, Fault::Kind::misaligned_address, space, address, size, access);
  return region.host + (address - region.base);
}

u32 shared_address(Warp& w, int lane, const Address& operand, u64 size, u64 alignment, Access access) {
  u64 address = operand.of(w, lane);
  if (operand.space == Space::generic && resolve_generic(address) != Space::shared)
    w.fault(Fault::Kind::illegal_address, lane, hex(operand.of(w, lane)) + " is not an address in shared memory");
  locate(w, lane, operand.space == Space::cluster ? Space::cluster : Space::shared, address, size, alignment, access);
  return u32(address);
}

Mask request(Warp& w, Mask lanes, const Address& operand, unsigned size, Access access, Pointers& pointers) {
  const u64 *base = w[operand.base], offset = operand.offset, mask = operand.mask;
  const auto resolve = [&](u64& address) {
    return operand.space == Space::generic ? resolve_generic(address) : operand.space;
  };
  Addresses addresses;
  std::array<Mask, int(Space::frame) + 1> by_space{};

  // Most requests stay within the region of their first lane.
  const int leader = first_lane(lanes);
  u64 first = operand.of(w, leader);
  const Space space = resolve(first);
  const Region region = region_of(w, leader, space, first, access);
  bool simple = region.size >= size && space != Space::local && space != Space::frame;
  if (simple) {
    const u64 window = operand.of(w, leader) - first, start = region.base, last = region.size - size;
    const u64 to_host = reinterpret_cast<u64>(region.host) - start;
    u64 outside = 0, low = 0;  // in the sign bit, and in the low bits
    for_lanes_fast(lanes, [&](int lane) {
      const u64 address = ((base[lane] + offset) & mask) - window;
      outside |= (address - start) | (last - (address - start));
      low |= addresses[lane] = address;
    });
    simple = s64(outside) >= 0 && (low & (size - 1)) == 0;
    for_lanes_fast(lanes, [&](int lane) { pointers[lane] = reinterpret_cast<std::byte*>(addresses[lane] + to_host); });
  }
  if (simple) {
    by_space[int(space)] = lanes;
  } else {
    for_lanes(lanes, [&](int lane) {
      const Space own = resolve(addresses[lane] = operand.of(w, lane));
      pointers[lane] = locate(w, lane, own, addresses[lane], size, size, access);
      by_space[int(own)] |= lane_bit(lane);
    });
  }

  Counters& counters = w.grid.counters;
  const Mask global = by_space[int(Space::global)],
             shared = by_space[int(Space::shared)] | by_space[int(Space::cluster)];
  if (access == Access::atomic) {
    ++counters.atomics;
    return global;
  }
  if (global) count_global(counters, global, addresses, u64{size} * std::popcount(global), access);
  if (shared) count_shared(counters, shared, addresses, size);
  counters.local_requests += by_space[int(Space::local)] != 0;
  if (access == Access::store && (global | shared)) ++w.grid.epoch;
  return global;
}

void count_global(Counters& counters, Mask lanes, const Addresses& addresses, u64 bytes, Access access) {
  u64 sectors[warp_lanes], count = 0, highest = 0;
  for_lanes(lanes, [&](int lane) {
    const u64 sector = addresses[lane] / sector_bytes;
    if (count && (sector == highest || (sector < highest && std::count(sectors, sectors + count, sector)))) return;
    sectors[count++] = sector;
    highest = std::max(highest, sector);
  });
  const bool load = access == Access::load;
  ++(load ? counters.global_load_requests : counters.global_store_requests);
  (load ? counters.global_load_sectors : counters.global_store_sectors) += count;
  (load ? counters.global_load_bytes : counters.global_store_bytes) += bytes;
}

// A request is served in phases of 128 bytes: all lanes up to 4 bytes each, half-warps at 8, quarter-warps at 16.
void count_shared(Counters& counters, Mask lanes, const Addresses& addresses, unsigned size) {
  ++counters.shared_requests;
  const unsigned words = std::max<unsigned>(1, size / bank_bytes), width = warp_lanes / words;
  for (unsigned first = 0; first < warp_lanes; first += width)
    counters.shared_bank_conflicts += passes(lanes & Mask(low_bits(width) << first), addresses, words) - 1;
}

Reduction::Kind Reduction::decode_kind(Decoder& d) {
  d.take("noftz");
  return Kind(d.must_choose({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"}));
}

u64 Reduction::apply(u64 old, u64 operand, bool in_global) const {
  if (type.is_float()) {
    // f32 additions flush subnormals in global memory only.
    const auto flush = [&](u64 bits) { return type == f32_type && in_global ? flush_subnormal(bits, type) : bits; };
    const double a = to_double(flush(old), type), b = to_double(flush(operand), type);
    if (kind == add) return type == f64_type ? bits_of(a + b) : flush(from_double(a + b, type));
    if (a == b) return kind == min ? old | operand : old & operand;  // -0 is below +0
    return from_double(kind == min ? std::fmin(a, b) : std::fmax(a, b), type);
  }
  const u64 a = type.extend(old), b = type.extend(operand);
  const bool less = type.is_signed() ? s64(a) < s64(b) : a < b;
  switch (kind) {
    case add: return a + b;
    case min: return less ? a : b;
    case max: return less ? b : a;
    case inc: return less ? a + 1 : 0;
    case dec: return a == 0 || a > b ? b : a - 1;
    case bit_and: return a & b;
    case bit_or: return a | b;
    case bit_xor: return a ^ b;
    default: return b;
  }
}

}  // namespace simgpu::ptx
