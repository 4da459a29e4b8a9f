// Plain-data structs in containers and variables.
#include <array>
#include <cstring>
#include <cube/structs.hpp>
#include <vector>

#include "support/kernels.hpp"

namespace structs {

using namespace cube;

struct alignas(16) Body {
  f32 x, y, z, mass;
  bool operator==(const Body&) const = default;
};

struct Pair {
  i32 key, value;
  bool operator==(const Pair&) const = default;
};

/// It has padding after `flag`, `half` and `last`.
struct Mixed {
  bool flag;
  f64 wide;
  f16 half;
  Pair pair;
  std::array<i16, 3> shorts;
  u8 last;
};

struct Pixel {
  BOOST_HANA_DEFINE_STRUCT(Pixel, (u8, r), (u8, g), (u8, b));
  bool operator==(const Pixel&) const = default;
};

struct Segment {
  std::array<Pair, 2> ends;
  u32 size;
  bool operator==(const Segment&) const = default;
};

struct alignas(64) Line {
  u64 only;
};

/// The names of its members mean something else inside cube.
struct Names {
  i32 cube, record, operand;
};

struct Extremes {
  i32 low = 1000, high = -1000;
  u32 count;
  bool operator==(const Extremes&) const = default;
};

/// `hidden` is not adapted, and lies where padding would.
struct Secretive {
  Secretive() : wide(0), shown(0), hidden(0) {}
  u64 wide;
  u32 shown, hidden;
};

struct Backwards {
  u32 first, second;
};

}  // namespace structs

CUBE_STRUCT(structs::Body, x, y, z, mass);
CUBE_STRUCT(structs::Pair, key, value);
CUBE_STRUCT(structs::Mixed, flag, wide, half, pair, shorts, last);
CUBE_STRUCT(structs::Segment, ends, size);
CUBE_STRUCT(structs::Line, only);
CUBE_STRUCT(structs::Names, cube, record, operand);
CUBE_STRUCT(structs::Extremes, low, high, count);
CUBE_STRUCT(structs::Secretive, wide, shown);
BOOST_HANA_ADAPT_STRUCT(structs::Backwards, second, first);

namespace structs {
namespace {

using testing::check_error;
using testing::device;
using testing::one_unit;
using testing::run_on;
using Pairs = std::vector<Pair>;

const Pairs three = {{1, 10}, {2, 20}, {3, 30}};

template <class S>
std::vector<u8> bytes_of(const std::vector<S>& values) {
  std::vector<u8> bytes(values.size() * sizeof(S));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

std::size_t occurrences(const std::string& text, const std::string& word) {
  std::size_t count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

TEST_CASE("a buffer of structs is uploaded, written, sliced and viewed") {
  const Buffer<Pair> pairs = device().upload(three);
  CHECK(pairs.size() == 3);
  CHECK(pairs.download() == three);
  pairs.slice(1, 2).write({{7, 70}});
  CHECK(pairs.view({2}, {2}).download() == Pairs{{1, 10}, {3, 30}});
  CHECK(pairs.slice(1, 3).download() == Pairs{{7, 70}, {3, 30}});
  CHECK(device().zeros<Pixel>(2).download() == std::vector<Pixel>(2));
  CHECK(device().empty<Mixed>(5).size() == 5);
}

TEST_CASE("members are read and written by name") {
  const auto body = [](Array<Body> a) {
    const auto i = absolute_pos();
    if_(i < a.size(), [&] {
      const auto me = a[i];
      a[i].x += me.mass;
      a[i].y = me.x;
      ++a[i].z;
    });
  };
  CHECK(run_on<Body>({{1, 2, 3, 4}, {5, 6, 7, 8}}, body, {}, cover(2)) ==
        std::vector<Body>{{5, 1, 4, 4}, {13, 5, 8, 8}});
}

TEST_CASE("Hana's macro alone gives members by pointer") {
  const auto body = [](Array<Pixel> a) {
    const auto first = a[0];
    Var<Pixel> v = a[1];
    v[&Pixel::g] += first[&Pixel::b];
    const auto before = v[&Pixel::r];
    v[&Pixel::r] = 0;
    a[0][&Pixel::b] = before + std::as_const(v)[&Pixel::b];
    a[1] = v;
  };
  CHECK(run_on<Pixel>({{1, 2, 3}, {4, 5, 6}}, body) == std::vector<Pixel>{{1, 2, 10}, {0, 8, 6}});
}

TEST_CASE("a struct has the host's layout, and a write leaves the other bytes alone") {
  std::vector<Mixed> given(3);
  std::memset(static_cast<void*>(given.data()), 0x5a, given.size() * sizeof(Mixed));
  for (Mixed& each : given) each.flag = false;
  std::vector<Mixed> wanted(3);
  std::memcpy(static_cast<void*>(wanted.data()), given.data(), given.size() * sizeof(Mixed));
  const Buffer<Mixed> buffer = device().upload(given);
  device().launch(Kernel{"layout",
                         [](Array<Mixed> a) {
                           a[0].half = 1.5;
                           a[0].shorts[1] = -2;
                           a[1] = {true, 0.25, 2, {-3, 4}, {5, 6, 7}, 8};
                           a[2].pair = a[1].pair;
                           a[2].last = cast<u8>(a[1].shorts[2]) + cast<u8>(a[1].flag);
                         }},
                  one_unit, buffer);
  wanted[0].half = f16(1.5f), wanted[0].shorts[1] = -2;
  wanted[1].flag = true, wanted[1].wide = 0.25, wanted[1].half = f16(2.0f), wanted[1].pair = {-3, 4};
  wanted[1].shorts = {5, 6, 7}, wanted[1].last = 8;
  wanted[2].pair = {-3, 4}, wanted[2].last = 8;
  CHECK(bytes_of(buffer.download()) == bytes_of(wanted));
}

TEST_CASE("units write the members of one struct side by side") {
  const auto body = [](Array<Pixel> a) {
    switch_(cube_pos()).case_(0, [&] { a[0][&Pixel::r] = 1; }).case_(1, [&] { a[0][&Pixel::g] = 2; }).default_([&] {
      a[0][&Pixel::b] = 3;
    });
  };
  CHECK(run_on<Pixel>({{}}, body, {}, Launch{.cubes = 3, .units = 1}) == std::vector<Pixel>{{1, 2, 3}});
  const auto count = [](Array<Pair> a) { atomic_add(a[1].value, 1); };
  CHECK(run_on(three, count, {}, Launch{.cubes = 2, .units = 50})[1] == Pair{2, 120});
}

TEST_CASE("a struct may be aligned beyond the widest access") {
  const std::vector<Line> lines =
      run_on<Line>({{1}, {2}, {3}}, [](Array<Line> a) { a[2].only += a[1].only + a.size(); });
  CHECK(lines[2].only == 8);
}

TEST_CASE("a std::array is a struct of its own, which may be longer than Hana allows one to be") {
  using Row = std::array<Names, 50>;
  const auto body = [](Array<Row> a) {
    a[0][49] = {1, 2, 3};
    a[1] = a[0];
    a[1][0].record = a[1][49].cube + a[1][49].operand;
  };
  CHECK(run_on(std::vector<Row>(2), body)[1][0].record == 4);
}

TEST_CASE("a named struct is what was read") {
  const auto body = [](Array<Pair> a) {
    const auto first = a[0];
    a[0] = a[1];
    a[1] = first;
    a[2] = {a[2].value, a[2].key};
  };
  CHECK(run_on(three, body) == Pairs{{2, 20}, {1, 10}, {30, 3}});
  CHECK(run_on(three, [](Array<Pair> a) { a[0] = a[1] = Pair{4, 40}; }) == Pairs{{4, 40}, {4, 40}, {3, 30}});
}

TEST_CASE("a struct variable starts as zero, and a copy is a new variable") {
  const auto bump = [](Var<Pair> own) {
    own.key += 1;
    return own;
  };
  const auto body = [=](Array<Pair> a) {
    Var<Pair> sum;
    for (auto i : range(a.size())) sum = {sum.key + a[i].key, sum.value + a[i].value};
    Var copy = sum;
    if_(copy.key == 6, [&] { copy = Pair{-1, -2}; });
    Var<i32>& value = copy.value;
    value *= 2;
    a[0] = bump(sum);
    a[1] = sum;
    a[2] = copy;
  };
  CHECK(run_on(three, body) == Pairs{{7, 60}, {6, 60}, {-1, -4}});
}

TEST_CASE("a struct variable starts with the struct's own initializers") {
  const auto body = [](Array<Extremes> a) {
    Var<Extremes> seen;
    seen.low = min(seen.low, a[0].low);
    a[0] = seen;
  };
  CHECK(run_on<Extremes>({{7, 7, 7}}, body) == std::vector<Extremes>{{7, -1000, 0}});
}

TEST_CASE("a member that was not adapted is found where it could pass for padding") {
#if !__has_builtin(__builtin_clear_padding)
  SKIP_UNLESS_AVAILABLE(false, "g++");
#endif
  const auto copy = [](Array<Secretive> a) { a[0] = a[1]; };
  check_error<TraceError>([&] { run_on(std::vector<Secretive>(2), copy); }, {"at byte 12", "List every member"});
}

TEST_CASE("structs and arrays nest in a variable") {
  const auto body = [](Array<Segment> a) {
    Var<Segment> v = a[0];
    swap(v.ends[0], v.ends[1]);
    v.ends[1].key += cast<i32>(v.size);
    v[&Segment::ends][0][&Pair::value] = 9;
    a[0] = v;
    a[1].ends[1] = v.ends[0];
  };
  const Segment given = {{{{1, 2}, {3, 4}}}, 5};
  CHECK(run_on<Segment>({given, {}}, body) == std::vector<Segment>{{{{{3, 9}, {6, 2}}}, 5}, {{{{0, 0}, {3, 9}}}, 0}});
}

TEST_CASE("swap exchanges struct elements and variables") {
  const auto body = [](Array<Pair> a) {
    swap(a[0], a[2]);
    Var<Pair> v{5, 50};
    swap(v, a[1]);
    swap(a[0].key, v.value);
  };
  CHECK(run_on(three, body) == Pairs{{20, 30}, {5, 50}, {1, 10}});
}

TEST_CASE("select reads a struct only where it is chosen") {
  const auto body = [](Array<Pair> a) {
    const auto i = absolute_pos();
    const auto next = select(i + 1 < a.size(), a[i + 1], Pair{-1, -1});
    const auto doubled = select(
        i == 0,
        [&] {
          return Var<Pair>{next.key * 2, a[2 + i].value};
        },
        next);
    sync_cube();
    a[i] = doubled;
  };
  CHECK(run_on(three, body, {}, Launch{.units = 3}) == Pairs{{4, 30}, {3, 30}, {-1, -1}});
}

TEST_CASE("every container holds structs") {
  const auto last_of = [](Slice<const Pair> s) { return s[s.size() - 1]; };
  const auto body = [=](Array<Pair> a) {
    SharedMemory<Pair> shared(6);
    LocalArray<Pair> local(2);
    shared[unit_pos()] = a[5 - unit_pos()];
    sync_cube();
    local[unit_pos() % 2] = shared.view({2, 3})(unit_pos() % 2, unit_pos() / 2);
    local[1 - unit_pos() % 2] = last_of(shared.slice(1, 5).slice(1, 3));
    a[unit_pos()] = {local[unit_pos() % 2].key, local[1 - unit_pos() % 2].value};
  };
  const Pairs given = {{0, 0}, {1, 10}, {2, 20}, {3, 30}, {4, 40}, {5, 50}};
  CHECK(run_on(given, body, {}, Launch{.units = 6}) == Pairs{{5, 20}, {2, 20}, {4, 20}, {1, 20}, {3, 20}, {0, 20}});
}

TEST_CASE("a tensor of structs counts its shape and strides in structs") {
  std::vector<Body> given(7);
  for (u32 k = 0; k < 7; ++k) given[k].z = static_cast<f32>(k);
  const Buffer<f32> out = device().zeros<f32>(9);
  const Kernel kernel{"tensor", [](Tensor<const Body> t, Array<f32> y) {
                        y[unit_pos()] = t(unit_pos() / 2, unit_pos() % 2).z;
                        exit_if(unit_pos() != 0);
                        y[6] = cast<f32>(t.shape(1)), y[7] = cast<f32>(t.stride(1)), y[8] = cast<f32>(t.size());
                      }};
  device().launch(kernel, Launch{.units = 6}, device().upload(given).slice(1, 7).view({2, 3}).transpose(), out);
  CHECK(out.download() == std::vector<f32>{1, 4, 2, 5, 3, 6, 2, 3, 6});
}

TEST_CASE("a struct's bounds are counted in structs") {
  check_error<BoundsError>([] { run_on(three, [](Array<Pair> a) { a[0].key = a[3].value; }); },
                           {"index 3", "argument 1, of size 3", "structs.cpp"});
  check_error<BoundsError>([] { run_on(three, [](Array<Pair> a) { a.slice(1, 2)[1] = Pair{}; }); },
                           {"index 1", "a slice of argument 1, of size 1"});
  check_error<BoundsError>([] { run_on(three, [](Array<Pair> a) { SharedMemory<Mixed>(2)[a[1].key].last = 1; }); },
                           {"index 2", "a SharedMemory, of size 2"});
  // Counted in chunks, this index would wrap to 0.
  check_error<BoundsError>([] { run_on(three, [](Array<Pair> a) { a[0x80000000U].key = 1; }); }, {"index 2147483648"});

  const auto masked = [](Array<Pair> a) {
    a[0] = a[3];
    a[-1] = Pair{9, 9};
  };
  CHECK(run_on(three, masked, {.bounds = Bounds::mask}) == Pairs{{0, 0}, {2, 20}, {3, 30}});
  const auto unused = [](Array<Pair> a) {
    const Var<Pair> v{a[2].key, a[9].value};
    a[0].key = v.key;
  };
  CHECK(run_on(three, unused)[0] == Pair{3, 10});
}

TEST_CASE("a struct is a parameter, and its value selects no specialization") {
  int traces = 0;
  const Kernel kernel{"store",
                      [&](Var<u32> at, Var<Mixed> given, Array<Mixed> out) {
                        ++traces;
                        given.pair.key -= 1;
                        out[at] = given;
                      },
                      {.trace_once = true}};
  const Buffer<Mixed> out = device().zeros<Mixed>(2);
  device().launch(kernel, one_unit, 0, Mixed{}, out);
  device().launch(kernel, one_unit, 1, Mixed{true, 1e300, f16(-0.5f), {-7, 8}, {-1, 2, -3}, 255}, out);
  const std::vector<Mixed> got = out.download();
  CHECK(traces == 1);
  CHECK(got[0].pair == Pair{-1, 0});
  CHECK((got[1].flag && got[1].wide == 1e300 && static_cast<f32>(got[1].half) == -0.5f && got[1].last == 255));
  CHECK((got[1].pair == Pair{-8, 8} && got[1].shorts == std::array<i16, 3>{-1, 2, -3}));
}

TEST_CASE("what only tracing can find wrong with a struct") {
  check_error<TraceError>([] { run_on<Segment>({{}}, [](Array<Segment> a) { a[0].ends[2].key = 1; }); },
                          {"index 2", "std::array of size 2"});
  // The field stands in for one of a packed struct, which the host could not measure without upsetting sanitizers.
  const auto packed = [](Array<u64> a) {
    detail::record::parts_at(detail::Access::lvalue(a[0]), {detail::Field{1, detail::Scalar::u32}});
  };
  check_error<TraceError>([&] { run_on<u64>({0}, packed); }, {"u32 at byte 1", "packed"});
  check_error<TraceError>([] { run_on<Backwards>({{}}, [](Array<Backwards> a) {
                                 a[0] = {1, 2};
                               }); },
                          {"order of their declarations"});
  const auto by_name = [](Array<Backwards> a) { a[0][&Backwards::first] = Var(a[0])[&Backwards::second]; };
  CHECK(run_on<Backwards>({{1, 2}}, by_name)[0].first == 2);
}

TEST_CASE("assembly gets no address of a member that is not in memory") {
  const auto refused = [](auto member) {
    const auto body = [=](Array<Pair> a) { InlineAsm("st.u32 [%0], 1;").address(member(a)).fallback([] {}).emit(); };
    check_error<TraceError>([&] { run_on<Pair>({{}}, body); }, {"member has no address", "LocalArray"});
  };
  refused([](Slice<Pair>) { return Var<Pair>()[&Pair::key]; });
  refused([](Slice<Pair> a) { return select(unit_pos() == 0, a[0], Pair{}).key; });
}

TEST_CASE("an aligned struct moves in one access") {
  SKIP_UNLESS_INSTALLED(testing::has_nvrtc(), "NVRTC");
  const auto body = [](Array<const Body> from, Array<Body> to) {
    Var<Body> v = from[absolute_pos()];
    v.x *= v.mass;
    to[absolute_pos()] = v;
  };
  const Buffer<Body> from = device().zeros<Body>(1), to = device().zeros<Body>(1);
  for (const Bounds bounds : {Bounds::unchecked, Bounds::mask, Bounds::report}) {
    const std::string ptx =
        compile(Kernel{"move", body, {.bounds = bounds}}, Target::cuda(90), cover(1), from, to).ptx();
    CHECK_MESSAGE(occurrences(ptx, "ld.global.nc.") == 1, ptx);
    CHECK(occurrences(ptx, "ld.global.nc.v4.") == 1);
    CHECK(occurrences(ptx, "st.global.v4.") == 1);
  }
}

}  // namespace
}  // namespace structs
