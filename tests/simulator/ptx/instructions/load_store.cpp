// Loads, stores, atomics, fences and address conversion.
#include <cstring>

#include "../memory/access.hpp"

namespace simgpu::ptx {
namespace {

void ignore_cache_hints(Decoder& d) {
  d.ignore({"ca", "cg", "cs", "lu", "wb", "wt", "nc", "L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
            "L1::evict_last", "L1::no_allocate", "L2::evict_normal", "L2::evict_first", "L2::evict_last", "L2::64B",
            "L2::128B", "L2::256B"});
}

void note_poll(Warp& w, Mask global_lanes) {
  w.polled = true;
  w.block.cluster.polled_global |= global_lanes != 0;
}

// Treats a .b128 register as a vector of its two rows.
std::vector<Row> widen(std::vector<Row> rows, Type t) {
  if (t.bits == 128) rows.push_back(rows.back() + 1);
  return rows;
}

template <class T>
Op load_as(const std::vector<Row>& rows, Address address, bool polls) {
  return [=](Warp& w, Mask lanes) {
    Pointers from;
    const Mask global = request(w, lanes, address, sizeof(T) * rows.size(), Access::load, from);
    if (polls) note_poll(w, global);
    for (std::size_t i = 0; i < rows.size(); ++i)
      for_lanes_fast(lanes, [&, out = w[rows[i]]](int lane) {
        T value;
        std::memcpy(&value, from[lane] + i * sizeof(T), sizeof(T));
        out[lane] = u64(value);
      });
  };
}

Op ld(Decoder& d) {
  const bool polls = d.ordering() || d.take("cv");
  ignore_cache_hints(d);
  const Type t = d.type();
  const std::vector<Row> rows = widen(d.dests(d.vector_size()), t);
  const Address address = d.address(d.space());
  d.skip_cache_policy();
  switch (t.width()) {
    case 8: return (t.is_signed() ? load_as<std::int8_t> : load_as<u8>)(rows, address, polls);
    case 16: return (t.is_signed() ? load_as<std::int16_t> : load_as<std::uint16_t>)(rows, address, polls);
    case 32: return (t.is_signed() ? load_as<s32> : load_as<u32>)(rows, address, polls);
    case 64:
    case 128: return load_as<u64>(rows, address, polls);
    default: d.unsupported();
  }
}

template <std::size_t Bytes>
Op store_as(const std::vector<Row>& rows, Address address) {
  return [=](Warp& w, Mask lanes) {
    Pointers to;
    request(w, lanes, address, Bytes * rows.size(), Access::store, to);
    for (std::size_t i = 0; i < rows.size(); ++i)
      for_lanes(lanes, [&, in = w[rows[i]]](int lane) { std::memcpy(to[lane] + i * Bytes, &in[lane], Bytes); });
  };
}

Op st(Decoder& d) {
  d.require(!d.take("async") && !d.take("bulk"));
  d.ordering();
  ignore_cache_hints(d);
  const Type t = d.type();
  const Address address = d.address(d.space());
  const std::vector<Row> rows = widen(d.sources(d.vector_size(), t), t);
  d.skip_cache_policy();
  switch (t.width()) {
    case 8: return store_as<1>(rows, address);
    case 16: return store_as<2>(rows, address);
    case 32: return store_as<4>(rows, address);
    case 64:
    case 128: return store_as<8>(rows, address);
    default: d.unsupported();
  }
}

// atom and red. Lanes take their turns in order.
Op atomic(Decoder& d) {
  d.require(!d.take("async"));
  d.ordering();
  const Reduction op{Reduction::decode_kind(d), d.type()};
  const Type t = op.type;
  const bool compares = op.kind == Reduction::compare_and_swap;
  d.require(t.bits >= 16 &&
            (t.is_float() ? op.kind <= Reduction::max : t.bits < 128 || op.kind >= Reduction::exchange));
  const unsigned count = d.vector_size();
  const std::vector<Row> results = d.opcode() == "atom" ? widen(d.dests(count), t) : std::vector<Row>{};
  const Address address = d.address(d.space());
  const std::vector<Row> expected = compares ? widen(d.sources(count, t), t) : std::vector<Row>{};
  const std::vector<Row> operands = widen(d.sources(count, t), t);
  d.skip_cache_policy();
  const unsigned bytes = std::min(8u, t.bytes());
  return [=](Warp& w, Mask lanes) {
    Pointers at;
    const Mask global = request(w, lanes, address, bytes * operands.size(), Access::atomic, at);
    if (!results.empty()) note_poll(w, global);
    for_lanes(lanes, [&](int lane) {
      u64 old[8] = {};
      bool matches = true;
      for (std::size_t i = 0; i < operands.size(); ++i) std::memcpy(&old[i], at[lane] + i * bytes, bytes);
      for (std::size_t i = 0; i < expected.size(); ++i)
        matches &= old[i] == (w[expected[i]][lane] & low_bits(8 * bytes));
      for (std::size_t i = 0; matches && i < operands.size(); ++i) {
        const u64 operand = w[operands[i]][lane];
        const bool in_global = global & lane_bit(lane);
        u64 value = op.kind >= Reduction::exchange ? operand : op.apply(old[i], operand, in_global);
        if (t.count == 2) value = (value & 0xFFFF) | op.apply(old[i] >> 16, operand >> 16, in_global) << 16;
        w.grid.epoch += (value & low_bits(8 * bytes)) != old[i];
        std::memcpy(at[lane] + i * bytes, &value, bytes);
      }
      for (std::size_t i = 0; i < results.size(); ++i) w[results[i]][lane] = old[i];
    });
  };
}

u64 window_of(Space space) {
  return space == Space::shared || space == Space::cluster ? shared_window
         : space == Space::local                           ? local_window
         : space == Space::param                           ? param_window
                                                           : 0;
}

Op cvta(Decoder& d) {
  const bool to_space = d.take("to");
  const Space space = d.space();
  const u64 window = window_of(space == Space::param && !d.builder.function.is_kernel ? Space::local : space);
  d.require(space != Space::generic && d.type() == u64_type);
  return lanewise(
      d, [offset = to_space ? -window : window](u64 a) { return a + offset; }, u64_type);
}

Op isspacep(Decoder& d) {
  const Space space = d.space();
  d.require(space != Space::generic && space != Space::constant);
  return lanewise(
      d,
      [space](u64 a) -> u64 {
        const Space own = resolve_generic(a);
        return own == space || (own == Space::shared && space == Space::cluster);
      },
      u64_type);
}

// Memory is sequentially consistent, so a fence only hints that its loop may be polling.
Op fence(Decoder& d) {
  d.ordering();
  if (d.take("proxy")) {
    d.must_choose({"alias", "async", "async::generic"});
    d.space();
  }
  d.ignore({"gl", "mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  return [](Warp& w, Mask lanes) { note_poll(w, lanes); };
}

Op prefetch(Decoder& d) {
  d.ignore({"L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"});
  d.address(d.space());
  return no_op();
}

// Cache policies are opaque and change no result.
Op createpolicy(Decoder& d) {
  d.ignore({"fractional", "range", "global", "cvt", "L2", "L2::evict_last", "L2::evict_normal", "L2::evict_first",
            "L2::evict_unchanged", "b64"});
  const Row dest = d.dest();
  while (d.remaining()) d.next();
  return [dest](Warp& w, Mask lanes) { for_lanes(lanes, [&](int lane) { w[dest][lane] = 0; }); };
}

Op applypriority(Decoder& d) {
  d.take("L2::evict_normal");
  d.address(d.space());
  d.immediate();
  return no_op();
}

// The shared::cluster address that an operand of mapa or getctarank holds.
u64 cluster_address(Warp& w, int lane, Space space, u64 address) {
  if (space != Space::generic) return u32(address);
  if (const Space own = resolve_generic(address); own != Space::shared && own != Space::cluster)
    w.fault(Fault::Kind::illegal_address, lane, hex(address) + " is not an address in shared memory");
  return address;
}

Op mapa(Decoder& d) {
  const Space space = d.space();
  const Type t = d.type();
  const Row dest = d.dest(), address = d.source(t), rank = d.source(u32_type);
  return [=](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const u32 mapped = map_to_block(w, lane, cluster_address(w, lane, space, w[address][lane]), u32(w[rank][lane]));
      w[dest][lane] = mapped + (space == Space::generic ? shared_window : 0);
    });
  };
}

Op getctarank(Decoder& d) {
  const Space space = d.space();
  const Type t = d.type();
  const Row dest = d.dest(), address = d.source(t);
  return [=](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const u64 window = cluster_address(w, lane, space, w[address][lane]) / block_window_bytes;
      w[dest][lane] = window == 0 ? w.block.rank : window - 1;
    });
  };
}

Op discard(Decoder& d) {
  d.take("L2");
  const Address address = d.address(d.space());
  return [address, size = d.immediate()](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      std::memset(locate(w, lane, Space::global, address.of(w, lane), size, 128, Access::store), int(poison_byte),
                  size);
    });
  };
}

}  // namespace

Opcodes memory_opcodes() {
  return {{"ld", ld},
          {"ldu", ld},
          {"st", st},
          {"atom", atomic},
          {"red", atomic},
          {"cvta", cvta},
          {"isspacep", isspacep},
          {"fence", fence},
          {"membar", fence},
          {"prefetch", prefetch},
          {"prefetchu", prefetch},
          {"createpolicy", createpolicy},
          {"applypriority", applypriority},
          {"discard", discard},
          {"mapa", mapa},
          {"getctarank", getctarank}};
}

}  // namespace simgpu::ptx
