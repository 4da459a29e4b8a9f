// The cvt instruction: conversions between integer and floating-point types.
#include <algorithm>
#include <cmath>

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

u64 clamp_to(s128 value, Type to) {
  const s128 lowest = to.is_signed() ? -(s128{1} << (to.bits - 1)) : 0;
  return u64(std::clamp<s128>(value, lowest, lowest + low_bits(to.bits)));
}

double round_to_integer(double value, Round round) {
  switch (round) {
    case Round::zero: return std::trunc(value);
    case Round::down: return std::floor(value);
    case Round::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

std::optional<Round> integer_rounding(Decoder& d) {
  const int index = d.choose({"rni", "rzi", "rmi", "rpi"});
  return index < 0 ? std::nullopt : std::optional(Round(index));
}

Op integer_to_integer(Decoder& d, Type to, Type from) {
  if (!d.take("sat"))
    return lanewise(
        d, [=](u64 a) { return to.extend(from.extend(a)); }, from);
  const auto f = [=](u64 a) {
    return clamp_to(from.is_signed() ? s128{s64(from.extend(a))} : s128{from.extend(a)}, to);
  };
  return lanewise(d, f, from);
}

Op integer_to_float(Decoder& d, Type to, Type from) {
  const std::optional<Round> round = d.rounding();
  d.require(round && to.count == 1);
  d.take("ftz");
  const auto f = [=, sat = d.take("sat")](u64 a) {
    a = from.extend(a);
    const bool negative = from.is_signed() && s64(a) < 0;
    return sat ? from_double(!negative && a, to) : from_integer(negative, negative ? -a : a, to, *round);
  };
  return lanewise(d, f, from);
}

Op float_to_integer(Decoder& d, Type to, Type from) {
  const std::optional<Round> round = integer_rounding(d);
  d.require(round && from.count == 1);
  d.take("sat");
  const u64 for_nan = from == f64_type || to.bits == 64 ? to.extend(u64{1} << (to.bits - 1)) : 0;
  const auto f = [=, ftz = d.take("ftz") && from == f32_type](u64 a) {
    const double value = to_double(ftz ? flush_subnormal(a, from) : a, from);
    if (std::isnan(value)) return for_nan;
    return clamp_to(s128(round_to_integer(std::clamp(value, -0x1p65, 0x1p65), *round)), to);
  };
  return lanewise(d, f, from);
}

Op float_to_float(Decoder& d, Type to, Type from) {
  const std::optional<Round> to_integer = integer_rounding(d);
  const Round round = d.rounding().value_or(Round::nearest_even);
  const bool ftz = d.take("ftz"), sat = d.take("sat"), relu = d.take("relu"), finite = d.take("satfinite");
  const auto element = [=](u64 a) -> u64 {
    if (ftz && from == f32_type) a = flush_subnormal(a, from);
    if (from.kind == Type::bf16 && to == f32_type && !ftz && !sat) return a << 16;
    double value = to_double(a, from);
    if (to_integer) value = round_to_integer(value, *to_integer);
    if (sat) value = saturate(value);
    if (relu && value <= 0) value = 0;
    // Only conversions to and from f64 keep a NaN's payload.
    if (to == f64_type) return bits_of(value);
    if (from == f64_type && to == f32_type && std::isnan(value)) return bits_of(float(value));
    const u64 bits = from_double(value, to, round, finite);
    return ftz && to == f32_type ? flush_subnormal(bits, to) : bits;
  };
  d.require(to.count >= from.count);
  if (to.count == 1) return lanewise(d, element, from);
  if (from.count == 1)
    return lanewise(
        d, [=](u64 a, u64 b) { return element(a) << to.bits | element(b); }, from, from);
  return lanewise(
      d, [=](u64 a) { return element(a >> from.bits) << to.bits | element(a); }, from);
}

// cvt.pack saturates two s32 values and packs them below the bits of an optional third operand.
Op pack(Decoder& d, Type to) {
  d.require(d.take("sat") && to.is_integer() && to.bits <= 16);
  const auto two = [to](u64 a, u64 b) {
    return (clamp_to(s32(a), to) & low_bits(to.bits)) << to.bits | (clamp_to(s32(b), to) & low_bits(to.bits));
  };
  if (!d.take("b32")) return lanewise(d, two, s32_type, s32_type);
  return lanewise(
      d, [=](u64 a, u64 b, u64 c) { return c << 2 * to.bits | two(a, b); }, s32_type, s32_type, u32_type);
}

Op cvt(Decoder& d) {
  const Type to = d.type(), from = d.type();
  if (from == s32_type && d.take("pack")) return pack(d, to);
  if (to.is_float()) return from.is_float() ? float_to_float(d, to, from) : integer_to_float(d, to, from);
  return from.is_float() ? float_to_integer(d, to, from) : integer_to_integer(d, to, from);
}

}  // namespace

Opcodes convert_opcodes() { return {{"cvt", cvt}}; }

}  // namespace simgpu::ptx
