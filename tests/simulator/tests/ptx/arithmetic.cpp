// Corner cases of single instructions, with the results that the PTX ISA specifies.
#include "helpers.hpp"

using namespace test;

namespace {

struct InstructionCase {
  const char* code;
  char result;  // the register that holds it: h (16 bits), r (32) or x (64)
  u64 expected;
};

constexpr InstructionCase instruction_cases[] = {
    // Integers.
    {"add.sat.s32 r, 0x7FFFFFFF, 1;", 'r', 0x7FFFFFFF},
    {"mul.hi.s32 r, -2, 3;", 'r', 0xFFFFFFFF},
    {"mul.hi.u64 x, -1, -1;", 'x', 0xFFFFFFFFFFFFFFFE},
    {"mad.wide.s32 x, -2, 3, 1;", 'x', u64(-5)},
    {"mul24.hi.u32 r, 0xFFFFFF, 0x1000100;", 'r', 0xFFFF},
    {"div.s32 r, -7, 2;", 'r', u32(-3)},
    {"rem.s32 r, -7, 2;", 'r', u32(-1)},
    {"div.s64 x, 0x8000000000000000, -1;", 'x', 0x8000000000000000},
    {"add.cc.u32 s, -1, 1; addc.u32 r, 5, 0;", 'r', 6},
    {"sub.cc.u32 s, 0, 1; subc.u32 r, 5, 0;", 'r', 4},
    {"mad.lo.cc.u32 s, -1, -1, -1; madc.hi.u32 r, -1, -1, 0;", 'r', 0xFFFFFFFF},
    {"dp4a.s32.u32 r, 0xFF010203, 0xFF000001, 10;", 'r', u32(-242)},
    {"dp2a.hi.u32.u32 r, 0x00020003, 0x05070000, 1;", 'r', 32},
    // Bits.
    {"shl.b32 r, 1, 32;", 'r', 0},
    {"shr.s32 r, -8, 100;", 'r', 0xFFFFFFFF},
    {"mov.b32 s, -1; add.s32 s, s, s; shr.u32 r, s, 31;", 'r', 1},
    {"shf.l.wrap.b32 r, 0x80000000, 1, 33;", 'r', 3},
    {"shf.r.clamp.b32 r, 1, 2, 40;", 'r', 2},
    {"bfe.s32 r, 0xF00, 8, 4;", 'r', 0xFFFFFFFF},
    {"bfe.s32 r, 0x80000000, 28, 8;", 'r', 0xFFFFFFF8},
    {"bfi.b32 r, 0xFF, 0, 28, 8;", 'r', 0xF0000000},
    {"bfind.s32 r, -1;", 'r', 0xFFFFFFFF},
    {"bfind.shiftamt.u32 r, 0x100;", 'r', 23},
    {"fns.b32 r, 0xAAAAAAAA, 2, -1;", 'r', 1},
    {"brev.b32 r, 6;", 'r', 0x60000000},
    {"bmsk.wrap.b32 r, 1, 2;", 'r', 6},
    {"szext.clamp.s32 r, 0x80, 8;", 'r', 0xFFFFFF80},
    {"prmt.b32 r, 0x33221180, 0x77665544, 0x8740;", 'r', 0xFF774480},
    {"prmt.b32.b4e r, 0x33221100, 0x77665544, 1;", 'r', 0x66770011},
    {"lop3.b32 r, 0xF0, 0xCC, 0xAA, (0xF0 & 0xCC) | 0xAA;", 'r', 0xEA},
    {"mov.b64 {_, s}, 0x1122334455667788; mov.b32 {h, g}, s; mov.b32 r, {g, h};", 'r', 0x33441122},
    // Floating point.
    {"add.rz.f32 r, 0f3F800000, 0fB0000000;", 'r', 0x3F7FFFFF},
    {"add.rp.f64 x, 1.0, 1e-30;", 'x', 0x3FF0000000000001},
    {"mul.ftz.f32 r, 0f80800000, 0f3F000000;", 'r', 0x80000000},
    {"add.sat.f32 r, 0f7FC00000, 0f3F800000;", 'r', 0},
    {"sub.f32 r, 0f7F800000, 0f7F800000;", 'r', 0x7FFFFFFF},
    {"min.f32 r, 0f00000000, 0f80000000;", 'r', 0x80000000},
    {"max.f32 r, 0f7FC00000, 0f3F800000;", 'r', 0x3F800000},
    {"max.NaN.f32 r, 0f7FC00000, 0f3F800000;", 'r', 0x7FFFFFFF},
    {"div.approx.f32 r, 0f7F000000, 0f7F000000;", 'r', 0},
    {"setp.neu.f32 p|q, 0f7FC00000, 0f00000000; selp.b32 r, 1, 2, q;", 'r', 2},
    {"set.lt.f32.s32 r, -1, 0;", 'r', 0x3F800000},
    // 1.5 * (1 + 2^-7) is a tie in bf16, which the tiny addend breaks downward.
    {"{ .reg .b16 c; mov.b16 h, 0x3FC0; mov.b16 g, 0x3F81; mov.b16 c, 0x8080; fma.rn.bf16 h, h, g, c; }", 'h', 0x3FC1},
    {"mov.b32 s, 0xC0004000; mov.b32 r, 0x40004000; fma.rn.relu.f16x2 r, s, r, r;", 'r', 0x00004600},
    // Conversions.
    {"cvt.rzi.s32.f32 r, 0f7FC00000;", 'r', 0},
    {"cvt.rzi.s32.f64 r, 0d7FF8000000000000;", 'r', 0x80000000},
    {"cvt.rni.s32.f32 r, 2.5;", 'r', 2},
    {"cvt.rmi.s8.f32 r, -1000.0;", 'r', 0xFFFFFF80},
    {"cvt.rzi.u64.f64 x, 1e30;", 'x', ~u64{0}},
    {"cvt.sat.u8.s32 r, 300;", 'r', 255},
    {"cvt.rn.f32.u64 r, 0x8000008000000001;", 'r', 0x5F000001},
    {"cvt.rn.f16.f32 h, 65520.0;", 'h', 0x7C00},
    {"cvt.rz.f16.f32 h, 1e10;", 'h', 0x7BFF},
    {"cvt.rn.bf16x2.f32 r, 1.0, -2.0;", 'r', 0x3F80C000},
    {"cvt.rna.tf32.f32 r, 0f3F801000;", 'r', 0x3F802000},
    {"cvt.rn.satfinite.e4m3x2.f32 h, 1e6, 0f7FC00000;", 'h', 0x7E7F},
    {"mov.b16 h, 0x7C01; cvt.rn.f16x2.e5m2x2 r, h;", 'r', 0x7C000100},
    {"cvt.pack.sat.s8.s32.b32 r, 1000, -1000, 0x1234;", 'r', 0x12347F80},
    // Atomics.
    {"st.global.u32 [%out], 3; red.global.inc.u32 [%out], 3; ld.global.u32 r, [%out];", 'r', 0},
    {"st.global.u32 [%out], 0; red.global.dec.u32 [%out], 7; ld.global.u32 r, [%out];", 'r', 7},
    {"st.u32 [%out], 0; red.add.f32 [%out], 0f00000001; ld.u32 r, [%out];", 'r', 0},
    {"mov.b32 s, 0x3C004000; st.u32 [%out], s; atom.add.noftz.f16x2 r, [%out], s; ld.u32 r, [%out];", 'r', 0x40004400},
    {"mov.b16 h, 0x3F80; st.u16 [%out], h; atom.add.noftz.bf16 g, [%out], h; ld.u16 h, [%out];", 'h', 0x4000},
    {"st.f64 [%out], 1.0; red.add.f64 [%out], 0.5; ld.u64 x, [%out];", 'x', 0x3FF8000000000000},
    {"st.u8 [%out], 0x80; ld.s8 r, [%out];", 'r', 0xFFFFFF80},
};

}  // namespace

TEST(single_instructions) {
  for (const InstructionCase& c : instruction_cases) {
    const Buffer<u64> out = buffer<u64>(2);
    const char* type = c.result == 'h' ? "b16" : c.result == 'r' ? "b32" : "b64";
    assemble(c.code + std::string("st.global.") + type + " [%out+8], " + c.result + ";").run("k", 1, 1, out);
    if (out[1] != c.expected) FAIL(c.code + (" gave " + std::to_string(out[1])));
  }
}
