// Inline PTX. Each statement has a fallback of the same meaning, so every device must give the same results.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("assembly takes its registers from its operands' types") {
  probe([](Probe& p) {
    const Var<u32> a = p.opaque(0b1100u), b = p.opaque(0b1010u);
    Var<u32> r;
    InlineAsm("lop3.b32 %0, %1, %2, %3, 0x96;")
        .output(r)
        .input(a)
        .input(b + 0)
        .input(1u)
        .pure()
        .nomem()
        .fallback([&] { r = a ^ b ^ 1; })
        .emit();
    p.equal(r, 0b0111);

    const Var<f32> single = p.opaque(1.5f);
    Var<f64> twice;
    InlineAsm("cvt.f64.f32 %0, %1;").output(twice).input(single).fallback([&] { twice = single; }).emit();
    p.equal(twice, 1.5);

    const Var<i32> factor = p.opaque(-(1 << 30));
    Var<i64> product;
    InlineAsm("mul.wide.s32 %0, %1, 8;")
        .output(product)
        .input(factor)
        .fallback([&] { product = cast<i64>(factor) * 8; })
        .emit();
    p.equal(product, -(i64{1} << 33));

    Var<u32> lane = 5;
    InlineAsm("mov.u32 %0, %%laneid;").output(lane).fallback([&] { lane = unit_pos_plane(); }).emit();
    p.equal(lane, 0);
  });
}

TEST_CASE("operands are numbered as they are added, whatever their kinds, and %1 is not the start of %10") {
  probe([](Probe& p) {
    Var<u32> first, sum = p.opaque(1000u), last;
    std::string text = "mov.u32 %1, %0; mov.u32 %13, %12;";
    for (int k = 3; k <= 12; ++k) text += "\nmad.lo.u32 %2, %" + std::to_string(k) + ", " + std::to_string(k) + ", %2;";
    InlineAsm statement(text);
    statement.input(p.data[0]).output(first).inout(sum);
    u32 expected = 1000;
    for (u32 k = 3; k <= 12; ++k) {
      statement.input(p.opaque(k * k));
      expected += k * k * k;
    }
    statement.output(last);
    statement.fallback([&] { first = p.data[0], sum = expected, last = 144; }).emit();
    p.equal(first, 10);
    p.equal(sum, expected);
    p.equal(last, 144);
  });
}

TEST_CASE("assembly writes variables, lanes and elements, in branches and loops") {
  probe([](Probe& p) {
    Vector<u32, 2> v{1, 2};
    Var<u32> x = 1;
    const auto before = x + 0;
    for (const auto i : range(p.opaque(2u))) {
      InlineAsm("add.u32 %0, %0, 10; add.u32 %1, %1, 100; shl.b32 %2, %2, 1; mov.u32 %3, %4;")
          .inout(v[i])
          .inout(p.data[i])
          .inout(x)
          .output(p.data[i + 2])
          .input(i)
          .fallback([&] { v[i] += 10, p.data[i] += 100, x <<= 1, p.data[i + 2] = i; })
          .emit();
    }
    if_(p.opaque(false), [&] { InlineAsm("mov.u32 %0, 0;").output(x).fallback([&] { x = 0; }).emit(); });
    p.lanes(v, {11, 12});
    p.lanes(Vector<u32, 4>{p.data[0], p.data[1], p.data[2], p.data[3]}, {110, 111, 0, 1});
    p.equal(x, 4);
    p.equal(before, 1);
  });
}

TEST_CASE("narrow integers and bools are operands too") {
  probe([](Probe& p) {
    Var<u8> byte = p.opaque<u8>(200);
    Var<i8> small;
    Var<i16> half;
    const Var<i8> negative = p.opaque<i8>(-3);
    InlineAsm("add.u16 %0, %0, 100; mul.lo.s16 %1, %3, 2; mul.lo.s16 %2, %3, 1000;")
        .inout(byte)
        .output(small)
        .output(half)
        .input(negative)
        .fallback([&] { byte += 100, small = negative * 2, half = cast<i16>(negative) * 1000; })
        .emit();
    p.equal(byte, 44);
    p.equal(small, -6);
    p.equal(half, -3000);

    for (const bool given : {false, true}) {
      const Var<bool> condition = p.opaque(given);
      Var<bool> is_ten, flipped = condition;
      Var<u32> chosen;
      InlineAsm("setp.eq.u32 %0, %1, 10; not.pred %2, %2; selp.u32 %3, 7, 8, %4;")
          .output(is_ten)
          .input(p.data[0])
          .inout(flipped)
          .output(chosen)
          .input(condition)
          .fallback([&] { is_ten = p.data[0] == 10, flipped = !flipped, chosen = select(condition, 7u, 8u); })
          .emit();
      p.equal(is_ten, true);
      p.equal(flipped, !given);
      p.equal(chosen, given ? 7 : 8);
    }
  });
}

TEST_CASE("a vector is a list of registers") {
  probe([](Probe& p) {
    const Vector<u32, 2> halves{p.opaque(1u), 2};
    Var<u64> packed;
    Vector<u16, 4> quarters;
    InlineAsm("mov.b64 %0, %1; mov.b64 %2, %0;")
        .output(packed)
        .input(halves)
        .output(quarters)
        .pure()
        .nomem()
        .fallback([&] {
          packed = u64{2} << 32 | 1, quarters = Vector<u16, 4>{1, 0, 2, 0};
        })
        .emit();
    p.equal(packed, u64{2} << 32 | 1);
    p.lanes(quarters, {1, 0, 2, 0});
  });
}

TEST_CASE("the address of an element is in its own state space, and memory is up to date on both sides") {
  probe([](Probe& p) {
    const auto check = [&](const std::string& space, const Slice<u32>& memory) {
      p.label = space;
      const Var<u32> i = p.opaque(1u);
      Var<u32> loaded;
      const auto load = [&] {
        InlineAsm("ld." + space + ".u32 %0, [%1];")
            .output(loaded)
            .address(memory[i])
            .pure()
            .readonly()
            .fallback([&] { loaded = memory[i]; })
            .emit();
        return +loaded;
      };
      memory[i] = 3;
      const auto first = load();
      memory[i] = 4;
      const auto second = load();
      InlineAsm("st." + space + ".u32 [%0], 5;").address(memory[i]).fallback([&] { memory[i] = 5; }).emit();
      p.equal(first * 100 + second * 10 + memory[i], 345);
    };
    check("global", p.data.slice(2, 4));
    check("shared", SharedMemory<u32>(2));
    check("local", LocalArray<u32>(2));

    Vector<u32, 4> four;
    InlineAsm("ld.global.v4.u32 %0, [%1];")
        .output(four)
        .address(p.data[4])
        .readonly()
        .fallback([&] {
          four = Vector<u32, 4>{p.data[4], p.data[5], p.data[6], p.data[7]};
        })
        .emit();
    p.lanes(four, {14, 15, 16, 17});
  });
}

TEST_CASE("assembly without promises is neither merged nor dropped") {
  probe([](Probe& p) {
    for (int k = 0; k < 3; ++k) {
      Var<u32> unused;
      InlineAsm("atom.global.add.u32 %0, [%1], 1;")
          .output(unused)
          .address(p.data[0])
          .fallback([&] { unused = p.data[0]++; })
          .emit();
    }
    p.equal(p.data[0], 13);
  });
}

TEST_CASE("an address is checked like any access") {
  const auto outside = [](Probe& p) {
    Var<u32> loaded = 1;
    const Var<u32> i = p.opaque(8u);
    InlineAsm("ld.global.u32 %0, [%1];").output(loaded).address(p.data[i]).fallback([&] { loaded = p.data[i]; }).emit();
    p.equal(loaded, 0);
  };
  probe(outside, {.bounds = Bounds::mask});
  check_error<BoundsError>([&] { probe(outside); }, {"assembly.cpp:", "index 8"});
}

TEST_CASE("the fallback runs only without PTX, where assembly that has none is Unsupported") {
  const bool has_ptx = device().target().has_ptx();
  probe([&](Probe& p) {
    InlineAsm("mov.u32 %0, 1; // a \"comment\" \\ 100%\n").output(p.data[0]).fallback([&] { p.data[0] = 2; }).emit();
    p.equal(p.data[0], has_ptx ? 1 : 2);
  });
  const auto bare = [] {
    return run_on<u32>({0}, [](Array<u32> a) { InlineAsm("mov.u32 %0, 1;").output(a[0]).emit(); });
  };
  if (has_ptx) {
    CHECK(bare() == std::vector<u32>{1});
  } else {
    check_error<Unsupported>(bare, {"assembly.cpp:", "mov.u32", ".fallback"});
  }
}
