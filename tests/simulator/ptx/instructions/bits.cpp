// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

Type bit_type(Decoder& d) {
  const Type t = d.type();
  d.require(!t.is_float() && t.count == 1 && t.bits <= 64);
  return t;
}

// mov between a register and a vector of its pieces, or between two .b128 registers.
Op move_pieces(Decoder& d, Type t) {
  const bool unpack = d.peek().kind == Operand::vector;
  const std::size_t count = d.peek(!unpack).items.size();
  if (count == 0) {
    const Row dest = d.dest(), source = d.source(t);
    return [=](Warp& w, Mask lanes) {
      for_lanes(lanes, [&](int lane) {
        w[dest][lane] = w[source][lane];
        w[dest + 1][lane] = w[source + 1][lane];
      });
    };
  }
  const Type piece{Type::untyped, u8(t.width() / count)};
  d.require(piece.bits <= 64 && count <= 4);
  if (unpack) {
    const std::vector<Row> pieces = d.dests(count);
    return [=, whole = d.source(t)](Warp& w, Mask lanes) {
      for (unsigned i = 0; i < pieces.size(); ++i) {
        const unsigned at = i * piece.bits;
        const u64* in = w[whole + Row(at / 64)];
        for_lanes(lanes, [&, out = w[pieces[i]]](int lane) { out[lane] = in[lane] >> at % 64; });
      }
    };
  }
  const Row whole = d.dest();
  return [=, pieces = d.sources(count, piece)](Warp& w, Mask lanes) {
    for (unsigned i = 0; i < pieces.size(); ++i) {
      const unsigned at = i * piece.bits;
      const u64 *in = w[pieces[i]], below = low_bits(at % 64);
      u64* out = w[whole + Row(at / 64)];
      for_lanes(lanes, [&](int lane) { out[lane] = (out[lane] & below) | in[lane] << at % 64; });
    }
  };
}

// Time advances by one cycle, and one nanosecond, per warp instruction.
Op read_clock(Decoder& d) {
  const Row dest = d.dest();
  return [dest, shift = d.next().name.ends_with("_hi") ? 32 : 0](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) { w[dest][lane] = (w.grid.counters.instructions + w.grid.slept) >> shift; });
  };
}

Op mov(Decoder& d) {
  const Type t = d.type();
  const Operand& from = d.peek(1);
  if (t.bits > 64 || d.peek().items.size() > 1 || from.items.size() > 1) return move_pieces(d, t);
  if (from.name.starts_with("%clock") || from.name.starts_with("%globaltimer")) return read_clock(d);
  const Row dest = d.dest();
  Operand operand = d.next();
  const u64 offset = operand.kind == Operand::named ? std::exchange(operand.value.bits, 0) : 0;
  return [dest, offset, source = d.source(operand, t)](Warp& w, Mask lanes) {
    for_lanes_fast(lanes, [offset, in = w[source], out = w[dest]](int lane) { out[lane] = in[lane] + offset; });
  };
}

template <class F>
Op logic(Decoder& d) {
  const Type t = bit_type(d);
  return lanewise(d, F{}, t, t);
}

Op bit_not(Decoder& d) { return lanewise(d, std::bit_not<u64>{}, bit_type(d)); }

Op cnot(Decoder& d) {
  const Type t = bit_type(d);
  return lanewise(
      d, [t](u64 a) -> u64 { return t.extend(a) == 0; }, t);
}

Op lop3(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [](u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
    for (int i = 0; i < 8; ++i)
      if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
  };
  return lanewise(d, f, t, t, t, t);
}

Op shl(Decoder& d) {
  return lanewise(
      d, [](u64 a, u64 n) { return u32(n) < 64 ? a << u32(n) : 0; }, bit_type(d), u32_type);
}

Op shr(Decoder& d) {
  const Type t = bit_type(d);
  if (t.is_signed())
    return lanewise(
        d, [t](u64 a, u64 n) { return u64(s64(t.extend(a)) >> std::min(u32(n), 63u)); }, t, u32_type);
  return lanewise(
      d, [mask = low_bits(t.bits)](u64 a, u64 n) { return u32(n) < 64 ? (a & mask) >> u32(n) : 0; }, t, u32_type);
}

// The .clamp or .wrap treatment of a bit count.
auto bit_count(Decoder& d) {
  return [wrap = d.must_choose({"clamp", "wrap"})](u64 n) { return wrap ? u32(n) & 31 : std::min(u32(n), 32u); };
}

Op shf(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [left = d.must_choose({"r", "l"}), count = bit_count(d)](u64 a, u64 b, u64 n) {
    const u64 both = b << 32 | u32(a);
    return left ? both << count(n) >> 32 : both >> count(n);
  };
  return lanewise(d, f, t, t, u32_type);
}

Op szext(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [t, count = bit_count(d)](u64 a, u64 n) {
    return count(n) ? Type{t.kind, u8(count(n))}.extend(a) : 0;
  };
  return lanewise(d, f, t, u32_type);
}

Op bmsk(Decoder& d) {
  const Type t = bit_type(d);
  return lanewise(
      d, [count = bit_count(d)](u64 at, u64 n) { return low_bits(count(n)) << count(at); }, t, t);
}

Op popc(Decoder& d) {
  const Type t = bit_type(d);
  return lanewise(
      d, [t](u64 a) -> u64 { return std::popcount(t.extend(a)); }, t);
}

Op clz(Decoder& d) {
  const Type t = bit_type(d);
  return lanewise(
      d, [t](u64 a) -> u64 { return t.bits - std::bit_width(t.extend(a)); }, t);
}

Op bfind(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [t, as_shift = d.take("shiftamt")](u64 a) -> u64 {
    a = t.extend(a);
    const int width = int(std::bit_width(t.is_signed() && s64(a) < 0 ? ~a : a));
    return as_shift && width ? t.bits - width : width - 1;
  };
  return lanewise(d, f, t);
}

Op fns(Decoder& d) {
  const auto f = [](u64 mask, u64 base, u64 offset) -> u64 {
    const int step = s32(offset) > 0 ? 1 : -1;
    if (u32(offset) == 0) return u32(base) < 32 && (mask >> u32(base) & 1) ? base : ~u64{0};
    s64 left = s64{s32(offset)} * step;
    for (u32 at = u32(base); at < 32; at += step)
      if ((mask >> at & 1) && --left == 0) return at;
    return ~u64{0};
  };
  return lanewise(d, f, bit_type(d), u32_type, s32_type);
}

Op brev(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [t](u64 a) {
    u64 result = 0;
    for (int i = 0; i < t.bits; ++i) result = result << 1 | (a >> i & 1);
    return result;
  };
  return lanewise(d, f, t);
}

Op bfe(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [t](u64 a, u64 position, u64 length) -> u64 {
    const unsigned at = u8(position), n = u8(length);
    if (n == 0 || (at >= t.bits && !t.is_signed())) return 0;
    const u64 shifted = t.is_signed() ? u64(s64(t.extend(a)) >> std::min(at, 63u)) : t.extend(a) >> at;
    return Type{t.kind, u8(std::min(n, 64u))}.extend(shifted);
  };
  return lanewise(d, f, t, u32_type, u32_type);
}

Op bfi(Decoder& d) {
  const Type t = bit_type(d);
  const auto f = [](u64 field, u64 into, u64 position, u64 length) {
    if (u8(position) >= 64) return into;
    const u64 mask = low_bits(u8(length)) << u8(position);
    return (into & ~mask) | (field << u8(position) & mask);
  };
  return lanewise(d, f, t, t, u32_type, u32_type);
}

Op prmt(Decoder& d) {
  // Each mode is a choice among four ordinary selectors.
  static constexpr u32 selectors[6][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                          {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                          {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  const Type t = bit_type(d);
  const auto f = [mode = d.choose({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"})](u64 a, u64 b, u64 c) {
    const u64 bytes = b << 32 | u32(a), selector = mode < 0 ? c : selectors[mode][c & 3];
    u64 result = 0;
    for (int i = 0; i < 4; ++i) {
      const u64 nibble = selector >> 4 * i, byte = bytes >> 8 * (nibble & 7) & 0xFF;
      result |= (nibble & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
    return result;
  };
  return lanewise(d, f, t, t, t);
}

}  // namespace

Opcodes bit_opcodes() {
  return {{"mov", mov},
          {"and", logic<std::bit_and<u64>>},
          {"or", logic<std::bit_or<u64>>},
          {"xor", logic<std::bit_xor<u64>>},
          {"not", bit_not},
          {"cnot", cnot},
          {"lop3", lop3},
          {"shl", shl},
          {"shr", shr},
          {"shf", shf},
          {"szext", szext},
          {"bmsk", bmsk},
          {"popc", popc},
          {"clz", clz},
          {"bfind", bfind},
          {"fns", fns},
          {"brev", brev},
          {"bfe", bfe},
          {"bfi", bfi},
          {"prmt", prmt}};
}

}  // namespace simgpu::ptx
