// The trigonometric functions and their inverses. Vulkan's own sine is good to 11 bits, and only from -pi to pi.
#pragma once

#include <array>
#include <cube/codegen/spirv/emulation/exact_floats.hpp>
#include <cube/codegen/spirv/emulation/polynomials.hpp>
#include <string>

namespace cube::codegen::spirv {

/// The angle `rest + quadrant * pi / 2`, with `|rest| <= pi / 4` and a u32 of which two bits count.
struct Angle {
  Term rest, quadrant;

  static Angle of(Term x) {
    ir::Builder& builder = x.builder();
    const Term is_huge = abs(x) > (is_wide(x) ? 0x1p20 : 0x1p11);
    ir::Node& branch = builder.add(Op::if_, {is_huge.value()}, {}, {ir::Type::of(x.type()), ir::Type::of(Scalar::u32)});
    for (const auto reduce : {by_table, by_parts}) {
      builder.inside(builder.add_region(branch), [&] {
        const Angle angle = reduce(x);
        builder.add(Op::yield, {angle.rest.value(), angle.quadrant.value()});
      });
    }
    return {{builder, branch.results[0]}, {builder, branch.results[1]}};
  }

  Term sine() const {
    const Term value = select(is_odd(), cosine_of_rest(), sine_of_rest());
    return select((quadrant & 2) != 0, -value, value);
  }
  Term cosine() const { return Angle{rest, quadrant + 1}.sine(); }
  Term tangent() const {
    const Term s = sine_of_rest(), c = cosine_of_rest();
    return quick_divide(select(is_odd(), -c, s), select(is_odd(), s, c));
  }

 private:
  Term is_odd() const { return (quadrant & 1) != 0; }

  Term sine_of_rest() const {
    const auto tail = [](Real z) { return (std::sin(std::sqrt(z)) / std::sqrt(z) - 1) / z; };
    return copy_sign(multiply_add(rest * rest * rest, approximate(rest * rest, {0, 0.62, 2, 6}, tail), rest), rest);
  }
  Term cosine_of_rest() const {
    const auto tail = [](Real z) { return -2 * std::pow(std::sin(std::sqrt(z) / 2), 2) / z; };
    return multiply_add(rest * rest, approximate(rest * rest, {0, 0.62, 3, 6}, tail), 1);
  }

  /// Cody and Waite's reduction. The first three parts of pi / 2 are so short that their multiples are exact.
  static Angle by_parts(Term x) {
    constexpr std::array narrow{0x1.922p0, -0x1.2afp-18, 0x1.0b4p-34, 0x1.8469898cc517p-48};
    constexpr std::array wide{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
    const Term k = rint(x * (2 / pi));
    Term rest = x;
    for (const f64 part : is_wide(x) ? wide : narrow) rest = multiply_add(k, -part, rest);
    return {select(k == 0, x, rest), k.to(Scalar::i32).bits()};
  }

  /// Payne and Hanek's reduction: only three words of 2 / pi affect the quadrant and the leading bits of the rest.
  static Angle by_table(Term x) {
    const Ieee format(x.type());
    const Unpacked parts(x);
    const Term first_bit = (parts.exponent + (62 - format.fraction_bits)).bits();
    const auto word = [&](u32 k) {
      return (bits_of_two_over_pi(first_bit + k * format.width) >> (64 - format.width)).to(unsigned_type(x.type()));
    };
    const Term m = parts.significand, middle = m * word(1), low = middle + multiply_high(m, word(2));
    const Term high = m * word(0) + multiply_high(m, word(1)) + (low < middle).to(m.type());

    // Read as signed, the bits below the quadrant are the distance to the nearest one.
    const Term quadrant = ((high + (format.sign >> 2)) >> (format.width - 2)).to(Scalar::u32);
    const Term fine = (low << 2).signed_bits();
    const Term coarse = (high << 2 | low >> (format.width - 2)).signed_bits() + (fine < 0).to(fine.type());
    const Real unit = std::ldexp(1.0L, -static_cast<int>(format.width));
    const Term rest = multiply_add(fine.to(x.type()), unit, coarse.to(x.type())) * (unit * pi / 2);
    return {select(is_finite(x), flip_sign(rest, x), not_a_number), select(has_sign(x), -quadrant, quadrant)};
  }

  /// 64 bits from any position. The fraction begins at position 64.
  static Term bits_of_two_over_pi(Term position) {
    static constexpr u64 words[] = {0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
                                    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
                                    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
                                    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
                                    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    ir::Builder& builder = position.builder();
    const u32 text = builder.intern({reinterpret_cast<const char*>(words), sizeof words});
    const ir::Value table = builder.value(Op::constant_array, ir::Type::of(Scalar::u64).pointer_in(ir::Space::global),
                                          {}, ir::ConstantArrayAttributes{.length = std::size(words), .text = text});
    const auto word = [&](Term index) {
      const ir::Value pointer = builder.value(Op::offset, {table, index.to(builder.index_type().scalar).value()});
      return Term(builder, builder.value(Op::load, {pointer}));
    };
    return word(position >> 6) << (position & 63) | word((position >> 6) + 1) >> 1 >> (63 - (position & 63));
  }
};

inline Term atan2(Term y, Term x) {
  const Term a = abs(y), b = abs(x), is_steep = a > b;
  const Term ratio = divide(select(is_steep, b, a), select(is_steep, a, b));
  const Term t = select(is_zero(y) & !is_nan(x), 0, select(is_infinite(y) & is_infinite(x), 1, ratio));
  const auto tail = [](Real z) { return (std::atan(std::sqrt(z)) / std::sqrt(z) - 1) / z; };
  const Term flat = multiply_add(t * t * t, approximate(t * t, {0, 1, 8, 19}, tail), t);
  const Term acute = select(is_steep, pi / 2 - flat, flat);
  return copy_sign(select(has_sign(x), pi - acute, acute), y);
}

/// `sqrt(1 - x^2)`, without cancellation.
inline Term other_leg(Term x) { return square_root((1 - x) * (1 + x)); }

}  // namespace cube::codegen::spirv
