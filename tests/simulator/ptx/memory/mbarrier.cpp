// The phases, arrival counts and transaction counts of an mbarrier.
#include "mbarrier.hpp"

#include <algorithm>
#include <cstring>

namespace simgpu::ptx {

struct Mbarrier::State {
  u64 expected : 20, pending : 20;
  s64 bytes : 21;
  u64 phase : 1;
  u64 marker : 2;  // valid_marker once initialised
};

constexpr u64 valid_marker = 1;
constexpr s64 mbarrier_count_limit = 1 << 20;

Mbarrier::Mbarrier(Warp& warp, int lane, const Address& operand) : warp_(warp), lane_(lane) {
  u64 address = operand.of(warp, lane);
  if (operand.space == Space::generic && resolve_generic(address) == Space::cluster)
    locate(warp, lane, Space::cluster, address, sizeof(State), sizeof(State), Access::atomic);
  else
    address = shared_address(warp, lane, operand, sizeof(State), sizeof(State), Access::atomic);
  block_ = &block_at(warp, lane, address);
  address_ = u32(address % block_window_bytes);
}

Mbarrier Mbarrier::in_block(u32 rank) const {
  Mbarrier other = *this;
  other.block_ = &block_at(warp_, lane_, map_to_block(warp_, lane_, address_, rank));
  return other;
}

u32 Mbarrier::parity_of(u64 state) { return std::bit_cast<State>(state).phase; }
u32 Mbarrier::pending_of(u64 state) { return std::bit_cast<State>(state).pending; }

void Mbarrier::require(bool condition, const char* what) const {
  if (!condition) warp_.fault(Fault::Kind::trap, lane_, "mbarrier at " + hex(address_) + ": " + what);
}

Mbarrier::State Mbarrier::load() const {
  State state;
  std::memcpy(&state, &block_->shared[address_], sizeof state);
  require(state.marker == valid_marker, "not initialised");
  return state;
}

// A phase that lacks only its bytes ends before anything is added to the next.
Mbarrier::State Mbarrier::load_open_phase() const {
  if (load().pending == 0) complete_transfers();
  return load();
}

void Mbarrier::store(State state) const {
  if (state.pending == 0 && state.bytes == 0) {
    state.phase ^= 1;
    state.pending = state.expected;
  }
  std::memcpy(&block_->shared[address_], &state, sizeof state);
  ++warp_.grid.epoch;
}

void Mbarrier::init(u32 count) const {
  require(count >= 1 && count < mbarrier_count_limit, "count out of range");
  store({count, count, 0, 0, valid_marker});
}

void Mbarrier::invalidate() const {
  complete_transfers();
  std::memset(&block_->shared[address_], int(poison_byte), sizeof(State));
}

u64 Mbarrier::arrive(u32 count, bool drop) const {
  State state = load_open_phase();
  const State before = state;
  require(count >= 1 && count <= state.pending, "more arrivals than it expects");
  state.pending -= count;
  if (drop) state.expected -= count;
  store(state);
  return std::bit_cast<u64>(before);
}

void Mbarrier::add_pending() const {
  State state = load_open_phase();
  require(state.pending + 1 < mbarrier_count_limit, "count out of range");
  ++state.pending;
  store(state);
}

void Mbarrier::add_bytes(s64 bytes) const {
  State state = bytes > 0 ? load_open_phase() : load();
  require(std::abs(state.bytes + bytes) < mbarrier_count_limit, "transaction count out of range");
  state.bytes += bytes;
  store(state);
}

bool Mbarrier::phase_is_complete(u32 parity) const {
  if (load().phase == parity) complete_transfers();
  return load().phase != parity;
}

void Mbarrier::defer(std::function<void()> complete) const {
  load();  // faults unless initialised
  block_->transfers.push_back({address_, is_remote(), std::move(complete)});
  ++warp_.grid.epoch;
}

void Mbarrier::complete_transfers() const {
  auto& transfers = block_->transfers;
  for (const u32 phase = load().phase; load().phase == phase;) {
    const auto oldest = std::ranges::find(transfers, address_, &PendingTransfer::mbarrier);
    if (oldest == transfers.end()) return;
    const std::function<void()> complete = std::move(oldest->complete);
    transfers.erase(oldest);
    complete();
  }
}

}  // namespace simgpu::ptx
