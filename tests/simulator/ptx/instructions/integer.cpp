// Integer arithmetic.
#include <algorithm>

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

Type integer_type(Decoder& d, bool allow_packed = false) {
  const Type t = d.type();
  d.require(t.is_integer() && t.bits >= 16 && t.bits <= 64 && (allow_packed || t.count == 1));
  return t;
}

s128 exact(u64 value, Type t) { return t.is_signed() ? s128{s64(t.extend(value))} : s128{t.extend(value)}; }
u64 clamp_s32(s128 value) { return u64(std::clamp<s128>(value, INT32_MIN, INT32_MAX)); }

u64 high_product(u64 a, u64 b, Type t) { return u64(u128(exact(a, t)) * u128(exact(b, t)) >> t.bits); }

// Applies f to each element of a scalar or 16x2 type.
template <class F>
Op elementwise(Decoder& d, Type t, F f) {
  if (t.count == 1) return lanewise(d, f, t, t);
  return lanewise(
      d, [f](u64 a, u64 b) { return (f(a, b) & 0xFFFF) | f(a >> 16, b >> 16) << 16; }, t, t);
}

// add.cc, addc, sub.cc, subc, mad.cc and madc. As in hardware, subtraction adds the complement.
Op carry_chain(Decoder& d) {
  const bool carry_in = d.opcode().size() == 4, carry_out = d.take("cc");
  const bool subtract = d.opcode().starts_with("sub"), multiply = d.opcode().starts_with("mad");
  const bool high = multiply && d.must_choose({"lo", "hi"});
  const Type t = integer_type(d);
  const Row dest = d.dest(), a = d.source(t), b = d.source(t), c = multiply ? d.source(t) : b;
  return [=](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      u64 x = w[a][lane];
      if (multiply) x = high ? high_product(x, w[b][lane], t) : x * w[b][lane];
      const u64 y = subtract ? ~w[c][lane] : w[c][lane], mask = low_bits(t.bits);
      const s128 sum = s128{x & mask} + (y & mask) + (carry_in ? w.carry >> lane & 1 : subtract);
      w[dest][lane] = u64(sum);
      if (carry_out) w.carry = (w.carry & ~lane_bit(lane)) | Mask(sum >> t.bits) << lane;
    });
  };
}

Op add(Decoder& d) {
  if (d.has("cc")) return carry_chain(d);
  const Type t = integer_type(d, true);
  if (t == s32_type && d.take("sat"))
    return lanewise(
        d, [](u64 a, u64 b) { return clamp_s32(s64{s32(a)} + s32(b)); }, t, t);
  return elementwise(d, t, [](u64 a, u64 b) { return a + b; });
}

Op sub(Decoder& d) {
  if (d.has("cc")) return carry_chain(d);
  const Type t = integer_type(d);
  if (t == s32_type && d.take("sat"))
    return lanewise(
        d, [](u64 a, u64 b) { return clamp_s32(s64{s32(a)} - s32(b)); }, t, t);
  return lanewise(
      d, [](u64 a, u64 b) { return a - b; }, t, t);
}

Op mul(Decoder& d) {
  const Type t = integer_type(d);
  if (d.take("lo"))
    return lanewise(
        d, [](u64 a, u64 b) { return a * b; }, t, t);
  if (d.take("hi"))
    return lanewise(
        d, [t](u64 a, u64 b) { return high_product(a, b, t); }, t, t);
  d.require(d.take("wide") && t.bits < 64);
  return lanewise(
      d, [t](u64 a, u64 b) { return t.extend(a) * t.extend(b); }, t, t);
}

Op mad(Decoder& d) {
  if (d.has("cc")) return carry_chain(d);
  const Type t = integer_type(d);
  if (d.take("lo"))
    return lanewise(
        d, [](u64 a, u64 b, u64 c) { return a * b + c; }, t, t, t);
  if (d.take("hi")) {
    const bool sat = t == s32_type && d.take("sat");
    const auto f = [=](u64 a, u64 b, u64 c) {
      const u64 high = high_product(a, b, t);
      return sat ? clamp_s32(s64{s32(high)} + s32(c)) : high + c;
    };
    return lanewise(d, f, t, t, t);
  }
  d.require(d.take("wide") && t.bits < 64);
  const auto f = [t](u64 a, u64 b, u64 c) { return t.extend(a) * t.extend(b) + c; };
  return lanewise(d, f, t, t, Type{t.kind, u8(2 * t.bits)});
}

// mul24 and mad24.
Op multiply24(Decoder& d) {
  const Type t = integer_type(d), narrow{t.kind, 24};
  const int shift = 16 * d.must_choose({"lo", "hi"});
  const auto product = [=](u64 a, u64 b) { return narrow.extend(a) * narrow.extend(b) >> shift; };
  if (d.opcode() == "mul24") return lanewise(d, product, t, t);
  const bool sat = d.take("sat");
  const auto f = [=](u64 a, u64 b, u64 c) {
    return sat ? clamp_s32(s64{s32(product(a, b))} + s32(c)) : product(a, b) + c;
  };
  return lanewise(d, f, t, t, t);
}

Op sad(Decoder& d) {
  const Type t = integer_type(d);
  return lanewise(
      d, [t](u64 a, u64 b, u64 c) { return c + (exact(a, t) < exact(b, t) ? b - a : a - b); }, t, t, t);
}

// div and rem. Dividing by zero gives an unspecified value: poison.
Op divide(Decoder& d) {
  const Type t = integer_type(d);
  const auto f = [t, remainder = d.opcode() == "rem"](u64 a, u64 b) -> u64 {
    a = t.extend(a);
    b = t.extend(b);
    if (b == 0) return poison_word;
    if (!t.is_signed()) return remainder ? a % b : a / b;
    if (s64(b) == -1) return remainder ? 0 : -a;
    return remainder ? s64(a) % s64(b) : s64(a) / s64(b);
  };
  return lanewise(d, f, t, t);
}

Op abs(Decoder& d) {
  const Type t = integer_type(d);
  return lanewise(
      d, [t](u64 a) { return exact(a, t) < 0 ? -a : a; }, t);
}

Op neg(Decoder& d) {
  return lanewise(
      d, [](u64 a) { return -a; }, integer_type(d));
}

Op integer_min_max(Decoder& d) {
  const Type t = integer_type(d, true);
  return elementwise(d, t, [t, max = d.opcode() == "max", relu = d.take("relu")](u64 a, u64 b) {
    const u64 chosen = (exact(a, t) < exact(b, t)) == max ? b : a;
    return relu && exact(chosen, t) < 0 ? 0 : chosen;
  });
}

// dp4a and dp2a.
Op dot_product(Decoder& d) {
  const int count = d.opcode() == "dp4a" ? 4 : 2, skipped = count == 2 ? 16 * d.must_choose({"lo", "hi"}) : 0;
  const Type ta{integer_type(d).kind, u8(32 / count)}, tb{integer_type(d).kind, 8};
  const auto f = [=](u64 a, u64 b, u64 c) {
    for (int i = 0; i < count; ++i) c += ta.extend(a >> ta.bits * i) * tb.extend(b >> (skipped + 8 * i));
    return c;
  };
  return lanewise(d, f, u32_type, u32_type, u32_type);
}

// The one video instruction that compilers still emit, without byte selectors.
Op vabsdiff4(Decoder& d) {
  integer_type(d);
  const Type ta{integer_type(d).kind, 8}, tb{integer_type(d).kind, 8};
  d.require(ta == tb);
  const auto f = [ta, accumulate = d.take("add")](u64 a, u64 b, u64 c) {
    u64 result = accumulate ? c : 0;
    for (int at = 0; at < 32; at += 8)
      result += u64(std::abs(s64(ta.extend(a >> at) - ta.extend(b >> at)))) << (accumulate ? 0 : at);
    return result;
  };
  return lanewise(d, f, u32_type, u32_type, u32_type);
}

}  // namespace

Opcodes integer_opcodes() {
  return {{"add", add},
          {"sub", sub},
          {"mul", mul},
          {"mad", mad},
          {"addc", carry_chain},
          {"subc", carry_chain},
          {"madc", carry_chain},
          {"mul24", multiply24},
          {"mad24", multiply24},
          {"sad", sad},
          {"div", divide},
          {"rem", divide},
          {"abs", abs},
          {"neg", neg},
          {"min", integer_min_max},
          {"max", integer_min_max},
          {"dp4a", dot_product},
          {"dp2a", dot_product},
          {"vabsdiff4", vabsdiff4}};
}

}  // namespace simgpu::ptx
