// Assignment in all its forms, on everything that can be assigned to.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The same statements run on a host integer and on `target()`.
template <class T, class Target>
void check_compound_forms(Probe& p, const Target& target) {
  T host = 100;
  target() = p.opaque(host);
#define BOTH(symbol, operand)           \
  host symbol operand;                  \
  target() symbol p.opaque(T{operand}); \
  p.equal(target(), host);              \
  host symbol operand;                  \
  p.equal(target() symbol operand, host)
  BOTH(+=, 23);
  BOTH(-=, 4);
  BOTH(*=, 7);
  BOTH(/=, 3);
  BOTH(%=, 101);
  BOTH(|=, 0x48);
  BOTH(<<=, 2);
  BOTH(^=, 0x55);
  BOTH(>>=, 1);
  BOTH(&=, 0x6e);
#undef BOTH
  p.equal(target()++, host++);
  p.equal(++target(), ++host);
  p.equal(target()--, host--);
  p.equal(--target(), --host);
  p.equal(target(), host);
}

}  // namespace

TEST_CASE("every compound form works on variables") {
  probe([](Probe& p) {
    Var<i32> x;
    check_compound_forms<i32>(p, [&]() -> Var<i32>& { return x; });
    Var<u8> byte;
    check_compound_forms<u8>(p, [&]() -> Var<u8>& { return byte; });
  });
}

TEST_CASE("every compound form works on elements and lanes, and leaves their neighbours alone") {
  probe([](Probe& p) {
    const auto check = [&](const char* label, const std::function<decltype(p.data[0])()>& target) {
      p.label = label;
      check_compound_forms<u32>(p, target);
    };
    const Var<u32> one = p.opaque(1u);
    Vector<u32, 4> v = 9;
    SharedMemory<Vector<u32, 2>> shared(2);
    LocalArray<u32> local(2);
    shared[1] = 9;
    check("buffer", [&] { return p.data[one]; });
    check("tensor", [&] { return p.data.view({2, 4})(one, 2); });
    check("local", [&] { return local[one]; });
    check("host lane", [&] { return v[3]; });
    check("device lane", [&] { return v[one]; });
    check("lane in memory", [&] { return shared[one][one]; });
    p.equal(p.data[0] + p.data[2] + p.data[5] + p.data[7], 10 + 12 + 15 + 17);
    p.equal(v[0] + v[2] + shared[1][0], 27);
  });
}

TEST_CASE("compound forms work on whole vectors, floats and bools") {
  probe([](Probe& p) {
    Vector<i32, 2> v{p.opaque(10), -20};
    v += 2;
    v *= v;
    v -= Vector<i32, 2>{4, 24};
    v /= p.opaque<i8>(5);
    v <<= Vector<u8, 2>{1, 2};
    p.lanes(v++, {56, 240});
    p.lanes(v, {57, 241});

    Var<f32> x = p.opaque(1.5f);
    x *= 4;
    x /= 0.5;
    x -= 2;
    ++x;
    p.equal(x, 11.0f);

    Var<bool> flag = p.opaque(true);
    flag ^= true;
    p.equal(flag, false);
    flag |= x > 0;
    flag &= true;
    p.equal(flag, true);

    Var<u32> aligned = p.opaque(15u);
    aligned &= ~3;
    p.equal(aligned, 12);
  });
}

TEST_CASE("the index of a compound assignment is evaluated once") {
  probe([](Probe& p) {
    Var<u32> i = p.opaque(0u);
    p.data[i++] += 5;
    p.data[i++]++;
    Vector<u32, 4> v = 1;
    v[i++] <<= 3;
    p.equal(i, 3);
    p.equal(p.data[0], 15);
    p.equal(p.data[1], 12);
    p.equal(p.data[2], 12);
    p.lanes(v, {1, 1, 8, 1});

    p.data[3] = 3;
    p.data[p.data[3]] += 1;
    p.equal(p.data[3], 4);
    p.equal(p.data[4], 14);
  });
}

TEST_CASE("assignments chain, and their right side comes first") {
  probe([](Probe& p) {
    Var<u32> x, y;
    x = p.data[0] = y = p.opaque(4u);
    p.equal(x + y + p.data[0], 12);
    (x += 1) *= 2;
    p.equal(x, 10);
    x += x;
    p.equal(x, 20);

    const auto overwrite = [&] {
      p.data[1] = 100;
      x = 100;
      return p.opaque(1u);
    };
    p.data[1] += overwrite();
    p.equal(p.data[1], 101);
    x = 0;
    x += overwrite();
    p.equal(x, 101);
  });
}

TEST_CASE("swap exchanges variables, lanes and elements") {
  probe([](Probe& p) {
    const Var<u32> one = p.opaque(1u);
    Var<u32> x = 1, y = 2;
    Vector<u32, 4> v{3, 4, 5, 6};
    swap(x, y);
    swap(p.data[0], p.data[one]);
    swap(p.data[one + 1], p.data[2]);
    swap(v[0], v[one]);
    swap(v[3], p.data[7]);
    swap(v[2], y);
    p.equal(x, 2);
    p.equal(y, 5);
    p.lanes(v, {4, 3, 1, 17});
    p.lanes(Vector<u32, 4>{p.data[0], p.data[1], p.data[2], p.data[7]}, {11, 10, 12, 6});
  });
}
