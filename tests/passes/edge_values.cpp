// Every lane-wise op on the edge values of every type, at run time and with constant operands, against plain C++.
#include <cstdlib>
#include <random>

#include "support/kernels.hpp"
#include "support/reference.hpp"
#include "support/untyped.hpp"

namespace {

using namespace cube;
using namespace testing;
using detail::Scalar;
using ir::Op;

struct OpUse {
  Op op;
  Scalar result;
};

/// All that can be done to a first operand of this type. A cast counts once for each other type.
std::vector<OpUse> uses_of(Scalar type, bool exact) {
  std::vector<OpUse> uses;
  for (std::size_t code = 0; code < ir::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    const ir::OpInfo& row = info(op);
    if (!row.is_lane_wise() || op == Op::select || row.has(ir::trait::exact) != exact || !contains(row.domain, type))
      continue;
    for (const Scalar to : reference::all_types) {
      const bool reinterprets = bytes_of(to) == bytes_of(type) && to != Scalar::boolean && type != Scalar::boolean;
      if (op == Op::cast ? to != type : op == Op::bit_cast ? reinterprets : to == untyped::result_type(op, type))
        uses.push_back({op, to});
    }
  }
  return uses;
}

/// The operands of one application, as bits of the first operand's type.
using Triple = std::array<u64, 3>;

/// Makes the second operand suit the op: a count has its own type, and a divisor is not zero.
u64 second_operand(Op op, Scalar type, u64 bits) {
  if (op == Op::ldexp) return static_cast<u64>(static_cast<i64>(bits % 601) - 300);
  if (info(op).rule == ir::Rule::shift) return static_cast<u32>(bits);
  return (op == Op::div || op == Op::rem) && is_integer(type) && bits == 0 ? 3 : bits;
}

ir::Value apply(const OpUse& use, detail::Span<ir::Value> operands) {
  return untyped::trace().value(use.op, ir::Type::of(use.result), {operands.begin(), info(use.op).operands.size()});
}

/// The distance between two floats in units of the last place.
u64 ulps(Scalar type, u64 a, u64 b) {
  const u64 sign = u64{1} << (bits_of(type) - 1);
  const auto rank = [&](u64 x) { return (x & sign) != 0 ? sign - (x ^ sign) : sign + x; };
  return rank(a) > rank(b) ? rank(a) - rank(b) : rank(b) - rank(a);
}

/// Whether it is a subnormal number that the device may take for zero.
bool may_flush(Scalar type, u64 bits) {
  return reference::may_flush(detail::capabilities_of(device().target()).subnormal_types, type, bits);
}

void check_result(const OpUse& use, Scalar type, Triple x, u64 got) {
  x[1] = second_operand(use.op, type, x[1]);
  const u64 want = reference::compute(use.op, type, use.result, x[0], x[1], x[2]);
  // A 16-bit result is an f32's rounded again, so the f32's error can move it by one step at most.
  const u64 tolerance = is_small_float(type) ? 1 : use.op == Op::tgamma || use.op == Op::lgamma ? 16 : 8;
  const bool has_nan = reference::is_nan(use.result, got) || reference::is_nan(use.result, want);
  const bool agrees =
      got == want || (has_nan ? reference::is_nan(use.result, got) == reference::is_nan(use.result, want)
                              : !info(use.op).has(ir::trait::exact) && ulps(type, got, want) <= tolerance);
  if (agrees || may_flush(use.result, want) || may_flush(type, x[0]) ||
      (info(use.op).operands.size() > 1 && use.op != Op::ldexp && may_flush(type, x[1])) ||
      (use.op == Op::fma && may_flush(type, x[2])))
    return;
  const auto show = [](Scalar as, u64 bits) { return detail::Number::from_bits(as, bits).to_text(); };
  FAIL_CHECK(std::string(info(use.op).name), " of ", std::string(name_of(type)), " ", show(type, x[0]), ", ",
             show(untyped::operand_type(use.op, type, 1), x[1]), ", ", show(type, x[2]), " gives ",
             std::string(name_of(use.result)), " ", show(use.result, got), ", not ", show(use.result, want));
}

/// Each unit applies every use to one triple. The last `constants` of its three operands are literals, so a kernel
/// with any has its own code for each triple.
void check_uses(Scalar type, const std::vector<OpUse>& uses, const std::vector<Triple>& triples,
                std::size_t constants) {
  // lavapipe's time to compile grows with the square of a kernel's length.
  if (is_vulkan() && constants != 0 && triples.size() > 1 && triples.size() * uses.size() > 100) {
    const auto middle = triples.begin() + std::ssize(triples) / 2;
    check_uses(type, uses, {triples.begin(), middle}, constants);
    return check_uses(type, uses, {middle, triples.end()}, constants);
  }
  std::vector<u64> operands;
  for (const Triple& x : triples) {
    for (const OpUse& use : uses) operands.insert(operands.end(), {x[0], second_operand(use.op, type, x[1]), x[2]});
  }
  const auto body = [&](Array<const u64> in, Array<u64> out) {
    for (std::size_t k = 0; k < (constants == 0 ? uses.size() : operands.size() / 3); ++k) {
      const OpUse& use = uses[k % uses.size()];
      const auto item = absolute_pos() * (constants == 0 ? uses.size() : 0) + k;
      ir::Value x[3];
      for (std::size_t i = 0; i < 3; ++i) {
        const Scalar own = untyped::operand_type(use.op, type, i);
        x[i] = i + constants >= 3 ? untyped::constant(own, operands[3 * k + i])
                                  : untyped::from_bits(own, detail::recorded(in[3 * item + i]));
      }
      out[item] = untyped::to_bits(apply(use, {x, 3}));
    }
  };
  const Buffer<u64> out = device().zeros<u64>(operands.size() / 3);
  device().launch(Kernel{"edges", body, {.bounds = Bounds::unchecked, .fuse = false}},
                  {.cubes = constants == 0 ? triples.size() : 1, .units = 1}, device().upload(operands), out);
  const std::vector<u64> results = out.download();
  REQUIRE(!results.empty());
  for (std::size_t k = 0; k < results.size(); ++k)
    check_result(uses[k % uses.size()], type, triples[k / uses.size()], results[k]);
}

std::vector<Triple> all_pairs(Scalar type) {
  const std::vector<u64> edges = reference::edge_values(type);
  std::vector<Triple> triples;
  for (const u64 a : edges) {
    for (const u64 b : edges) triples.push_back({a, b, edges[triples.size() * 7 % edges.size()]});
  }
  return triples;
}

/// Each edge value once in each position.
std::vector<Triple> some_pairs(Scalar type) {
  const std::vector<u64> edges = reference::edge_values(type);
  std::vector<Triple> triples;
  for (std::size_t i = 0; i < edges.size(); ++i) {
    triples.push_back({edges[(i + 3) % edges.size()], edges[i], edges[(i + 5) % edges.size()]});
  }
  return triples;
}

TEST_CASE("exact ops give plain C++'s bits for every pair of edge values") {
  for (const Scalar type : reference::all_types) check_uses(type, uses_of(type, true), all_pairs(type), 0);
}

TEST_CASE("exact ops give the same bits beside a literal") {
  for (const Scalar type : reference::all_types) {
    std::vector<OpUse> uses = uses_of(type, true);
    std::erase_if(uses, [](const OpUse& use) {
      return info(use.op).operands.size() == 1 || use.op == Op::fmod || use.op == Op::remainder;
    });
    check_uses(type, uses, some_pairs(type), 2);
  }
}

TEST_CASE("exact ops give the same bits when they are folded") {
  for (const Scalar type : reference::all_types) check_uses(type, uses_of(type, true), some_pairs(type), 3);
}

TEST_CASE("the other functions are within 8 ULP, the gamma functions within 16, and those of 16-bit floats within 1") {
  std::mt19937_64 random(1);
  for (const Scalar type : {Scalar::f32, Scalar::f64, Scalar::f16, Scalar::bf16}) {
    std::vector<Triple> triples = some_pairs(type);
    const auto sample = [&] {
      const double value =
          std::ldexp(static_cast<double>(random() % 2000001) / 1e6 - 1, static_cast<int>(random() % 9) - 3);
      return detail::Number(value).bits_as(type);
    };
    for (int i = 0; i < 200; ++i) triples.push_back({sample(), sample(), 0});
    std::vector<OpUse> uses = uses_of(type, false);
    std::erase_if(uses, [](const OpUse& use) { return use.op == Op::lgamma; });
    check_uses(type, uses, triples, 0);
    // lgamma has roots among the negative numbers, near which CUDA states no bound.
    for (Triple& x : triples) x[0] = reference::compute(Op::abs, type, type, x[0]);
    check_uses(type, {{Op::lgamma, type}}, triples, 0);
  }
}

TEST_CASE("floats keep their accuracy for operands of any magnitude") {
  SKIP_UNLESS(is_vulkan(), "a device whose functions are cube's own");
  std::mt19937_64 random(2);
  for (const Scalar type : {Scalar::f32, Scalar::f64}) {
    // A quarter are any bits, and the rest lie where the functions neither overflow nor flatten out.
    const auto sample = [&] {
      const double value =
          std::ldexp(static_cast<double>(random() >> 10) * 0x1p-53 - 1, static_cast<int>(random() % 16) - 4);
      return random() % 4 == 0 ? canonical(type, random()) : detail::Number(value).bits_as(type);
    };
    std::vector<Triple> triples(4000);
    for (Triple& x : triples) x = {sample(), sample(), sample()};
    // An fma that cancels shows whether it rounds once.
    for (std::size_t k = 0; k < triples.size(); k += 4)
      triples[k][2] = reference::compute(Op::neg, type, type,
                                         reference::compute(Op::mul, type, type, triples[k][0], triples[k][1]));
    std::vector<OpUse> uses = uses_of(type, false);
    std::erase_if(uses, [](const OpUse& use) { return use.op == Op::lgamma; });
    for (const Op op : {Op::div, Op::sqrt, Op::fma, Op::fmod, Op::remainder, Op::ldexp, Op::round})
      uses.push_back({op, type});
    check_uses(type, uses, triples, 0);
    for (Triple& x : triples) x[0] = reference::compute(Op::abs, type, type, x[0]);
    check_uses(type, {{Op::lgamma, type}}, triples, 0);
  }
}

}  // namespace
