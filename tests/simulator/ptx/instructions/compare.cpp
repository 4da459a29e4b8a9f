// Comparison and selection.
#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

// The outcomes of comparing two values, as bits; a comparison operator is the set of those that make it true.
enum Outcome : u32 { is_less = 1, is_equal = 2, is_greater = 4, is_unordered = 8 };

u32 accepted_outcomes(Decoder& d) {
  const int index = d.must_choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu",
                                   "geu", "lo", "ls", "hi", "hs"});
  constexpr u32 unsigned_outcomes[] = {is_less, is_less | is_equal, is_greater, is_greater | is_equal};
  return index < 14 ? index + 1 : unsigned_outcomes[index - 14];
}

template <class T>
u32 outcome(T a, T b) {
  const u32 ordered = (a < b) * is_less | (a == b) * is_equal | (a > b) * is_greater;
  return ordered | (ordered == 0) * is_unordered;
}

// Maps integers to unsigned 64-bit values in the same order.
auto integer_order(Type t) {
  return [shift = 64 - t.bits, flip = u64{t.is_signed()} << 63](u64 a) { return a << shift ^ flip; };
}

// The operands and operators of set and setp, after their destinations.
struct Comparison {
  enum Combine { none = -1, both, either, differ };
  Type type;
  u32 accepted;
  bool ftz;
  Combine combine;
  Row a, b;
  Predicate c{};

  Comparison(Decoder& d, Type t)
      : type(t),
        accepted(accepted_outcomes(d)),
        ftz(d.take("ftz")),
        combine(Combine(d.choose({"and", "or", "xor"}))),
        a(d.source(t)),
        b(d.source(t)) {
    if (combine != none) c = d.predicate();
  }

  bool compare(const Warp& w, int lane, int element) const {
    u64 x = w[a][lane] >> 16 * element, y = w[b][lane] >> 16 * element;
    if (!type.is_float()) return accepted & outcome(integer_order(type)(x), integer_order(type)(y));
    if (ftz) {
      x = flush_subnormal(x, type);
      y = flush_subnormal(y, type);
    }
    return accepted & outcome(to_double(x, type), to_double(y, type));
  }

  bool combined(const Warp& w, int lane, bool value) const {
    if (combine == none) return value;
    const bool other = c.of(w, lane);
    return combine == both ? value && other : combine == either ? value || other : value != other;
  }
};

Op setp(Decoder& d) {
  const Type t = d.type();
  if (d.remaining() == 3 && t.is_integer()) {
    const auto f = [accepted = accepted_outcomes(d), order = integer_order(t)](u64 a, u64 b) -> u64 {
      return accepted >> ((order(a) >= order(b)) + (order(a) > order(b)));
    };
    return lanewise(d, f, t, t);
  }
  if (d.remaining() == 3 && t == f32_type && !d.has("ftz")) {
    const auto f = [accepted = accepted_outcomes(d)](u64 a, u64 b) -> u64 {
      return (accepted & outcome(as_f32(a), as_f32(b))) != 0;
    };
    return lanewise(d, f, t, t);
  }
  const Row p = d.dest(), q = d.paired_dest();
  return [p, q, test = Comparison(d, t)](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const bool first = test.compare(w, lane, 0), second = test.type.count == 2 ? test.compare(w, lane, 1) : !first;
      const bool p_value = test.combined(w, lane, first), q_value = test.combined(w, lane, second);
      w[p][lane] = p_value;
      w[q][lane] = q_value;
    });
  };
}

Op set(Decoder& d) {
  const Type to = d.type(), from = d.type();
  const u64 truth = to.is_float() ? from_double(1, to) : low_bits(to.width() / from.count);
  const Row dest = d.dest();
  return [dest, truth, test = Comparison(d, from)](Warp& w, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      u64 result = 0;
      for (int i = 0; i < test.type.count; ++i)
        if (test.combined(w, lane, test.compare(w, lane, i))) result |= truth << 16 * i;
      w[dest][lane] = result;
    });
  };
}

Op selp(Decoder& d) {
  const Type t = d.type();
  return lanewise(
      d, [](u64 a, u64 b, u64 p) { return b ^ ((a ^ b) & -(p & 1)); }, t, t, pred_type);
}

Op slct(Decoder& d) {
  const Type t = d.type(), condition = d.type();
  const auto f = [is_float = condition == f32_type, ftz = d.take("ftz")](u64 a, u64 b, u64 c) {
    return (is_float ? as_f32(ftz ? flush_subnormal(c, f32_type) : c) >= 0 : s32(c) >= 0) ? a : b;
  };
  return lanewise(d, f, t, t, condition);
}

}  // namespace

Opcodes compare_opcodes() { return {{"setp", setp}, {"set", set}, {"selp", selp}, {"slct", slct}}; }

}  // namespace simgpu::ptx
