// A launch sees the present values of what its kernel captures and of its Comptime arguments, and compiles only for
// code that is new.
#include <bit>
#include <cmath>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <span>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {
namespace host_values {

/// How many different programs `work` launches.
std::size_t programs_of(const auto& work) { return device().measure(work).size(); }

f32 stored_by(const auto& kernel, const auto&... arguments) {
  const Buffer<f32> out = device().zeros<f32>(1);
  device().launch(kernel, one_unit, arguments..., out);
  return out.download()[0];
}

struct Optimizer {
  f32 rate = 1;
  Kernel<void(Array<f32>)> step{"member", [this](Array<f32> out) { out[0] = rate; }};
};

struct Reader {
  const f32* level;
  void operator()(Array<f32> out) const { out[0] = *level; }
};

struct Inner {
  bool flag;
  std::optional<f64> shift;
};
struct Settings {
  std::string_view name;
  u8 sizes[3];
  std::pair<i16, f32> pair;
  std::tuple<std::vector<Inner>, f16> nested;
  u32 bits : 3;
};

struct Base {
  f32 first;
};
struct Derived : Base {
  f32 second;
};
struct Tagged {
  int tag;
  union {
    f32 real;
    i32 whole;
  };
};
class Private {
 public:
  explicit Private(f32 value) : value_(value) {}
  f32 get() const { return value_; }
  bool operator==(const Private&) const = default;

 private:
  f32 value_;
};

f32 global_level = 0;

template <class T>
detail::ComptimeKey key_of(const T& value) {
  detail::ComptimeKey key;
  detail::KeyVisitor visitor = detail::KeyVisitor::writing(key, false);
  detail::visit_contents(visitor, value);
  return key;
}

std::size_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:cube") != std::string::npos;
  return count;
}

}  // namespace host_values
}  // namespace

TEST_CASE("a kernel sees what has changed behind its captures") {
  using namespace host_values;
  Optimizer optimizer;
  f32& level = optimizer.rate;
  const auto shared = std::make_shared<f32>();
  const std::function<f32()> getter = [&] { return level; };
  const Kernel<void(Array<f32>)> kernels[] = {
      optimizer.step,
      {"reference", [&](Array<f32> out) { out[0] = level; }},
      {"shared", [shared](Array<f32> out) { out[0] = *shared; }},
      {"span", [all = std::span(&level, 1)](Array<f32> out) { out[0] = all[0]; }},
      {"function", [getter](Array<f32> out) { out[0] = getter(); }},
      {"functor", Reader{&level}},
  };
  for (const f32 value : {1.0F, 2.5F, -3.0F, 1.0F}) {
    *shared = level = value;
    for (const auto& kernel : kernels) CHECK_MESSAGE(stored_by(kernel) == value, kernel.name());
  }
}

TEST_CASE("a captured value may change the code itself, and going back compiles nothing") {
  using namespace host_values;
  std::vector<i32> terms;
  const Kernel kernel{"terms",
                      [&](Array<f32> out) { out[0] = cast<f32>(ConstantArray(terms)[unit_pos()]) + terms.size(); }};
  CHECK(programs_of([&] {
          for (int round = 0; round < 2; ++round) {
            terms = {10};
            CHECK(stored_by(kernel) == 11);
            terms = {20, 0};
            CHECK(stored_by(kernel) == 22);
          }
        }) == 2);
}

TEST_CASE("a mutable lambda goes on counting, once for each launch") {
  using namespace host_values;
  const Kernel kernel{"mutable", [count = 0.0F](Array<f32> out) mutable { out[0] = ++count; }};
  for (const f32 count : {1.0F, 2.0F, 3.0F}) CHECK(stored_by(kernel) == count);
}

TEST_CASE("a lambda also runs only once for a launch that needs the wide variant") {
  using namespace host_values;
  const Kernel kernel{
      "wide", [count = 0.0F](Var<usize> n, Array<f32> out) mutable { out[n * n / (n + unit_pos()) - n] = ++count; }};
  CHECK(stored_by(kernel, 10) == 1);
  CHECK(stored_by(kernel, 100'000) == 2);
  CHECK(stored_by(kernel, 100'000) == 3);
}

TEST_CASE("check reports a global that the other devices would not read again") {
  using namespace host_values;
  const Device check = Device::open("check");
  const Buffer<f32> out = check.zeros<f32>(1);
  const std::string line = "host_values.cpp:" + std::to_string(__LINE__ + 1);
  const Kernel kernel{"global", [](Array<f32> a) { a[0] = global_level; }};
  global_level = 1;
  check.launch(kernel, one_unit, out);
  global_level = 2;
  check_error<TraceError>([&] { check.launch(kernel, one_unit, out); }, {line, "global or static", "Var<T>"});
  global_level = 1;
  check.launch(kernel, one_unit, out);
  CHECK(out.download()[0] == 1);
}

TEST_CASE("a graph keeps the captured values of its capture") {
  f32 level = 0;
  const Kernel add{"add", [&](Array<f32> out) { out[0] += level; }};
  const Buffer<f32> out = device().zeros<f32>(1);
  const Graph graph = device().capture([&](const Stream& stream) {
    for (level = 1; level < 1000; level *= 10) stream.launch(add, one_unit, out);
  });
  device().replay(graph);
  CHECK(out.download()[0] == 111);
}

TEST_CASE("comptime text and spans go by their contents, wherever those are") {
  using namespace host_values;
  const Kernel kernel{"contents", [](Comptime<const char*> word, Comptime<std::span<const f32>> terms, Array<f32> out) {
                        out[0] = static_cast<f32>(**word - '0') + terms->back();
                      }};
  CHECK(programs_of([&] {
          char word[] = "1";
          f32 terms[] = {10};
          CHECK(stored_by(kernel, word, terms) == 11);
          word[0] = '2';
          CHECK(stored_by(kernel, word, terms) == 12);
          terms[0] = 20;
          CHECK(stored_by(kernel, word, terms) == 22);
          CHECK(stored_by(kernel, std::string("1").c_str(), std::vector<f32>{10}) == 11);
        }) == 3);
}

TEST_CASE("the key of a comptime struct holds the bits of all its members") {
  using namespace host_values;
  const Settings base{"ab", {1, 2, 3}, {4, 0.0F}, {{{true, 0.0}}, f16(0.0)}, 5};
  const auto inner = [](Settings& s) -> Inner& { return std::get<0>(s.nested)[0]; };
  std::vector<Settings> all(10, base);
  all[1].name = "ac", all[2].sizes[2] = 0, all[3].pair.second = -0.0F, all[4].pair.second = NAN, all[5].bits = 6;
  inner(all[6]).shift = -0.0, inner(all[7]).shift = {}, inner(all[8]).flag = false;
  std::get<1>(all[9].nested) = f16(-0.0);
  for (const Settings& a : all) {
    const detail::ComptimeKey key = key_of(a);
    CHECK(key.opaque_parts == 0);
    for (const Settings& b : all) {
      detail::KeyVisitor visitor = detail::KeyVisitor::comparing(key, false);
      detail::visit_contents(visitor, Settings(b));
      CHECK(visitor.is_same() == (&a == &b));
    }
  }
  CHECK(key_of(std::map<std::string, f32>{{"a", 0.0F}}).bytes !=
        key_of(std::map<std::string, f32>{{"a", -0.0F}}).bytes);
  CHECK(key_of(std::vector<std::string>{"a", ""}).bytes != key_of(std::vector<std::string>{"", "a"}).bytes);
  CHECK(key_of(static_cast<const char*>(nullptr)).bytes != key_of(+"").bytes);
  CHECK(key_of(std::tuple{Derived{}, Tagged{}, Private(0), Reader{}}).opaque_parts == 4);
}

TEST_CASE("a comptime value whose contents cannot be read is traced at each launch") {
  using namespace host_values;
  const Kernel kernel{"opaque",
                      [](Comptime<const f32*> pointer, Comptime<std::function<f32()>> get, Comptime<Private> sign,
                         Array<f32> out) { out[0] = std::copysign(**pointer + (*get)(), sign->get()); }};
  f32 a = 1, b = 10;
  const auto run = [&](f32 sign) {
    return stored_by(
        kernel, &a, [&] { return b; }, Private(sign));
  };
  CHECK(programs_of([&] {
          CHECK(run(0) == 11);
          a = 2;
          CHECK(run(0) == 12);
          b = 20;
          CHECK(run(0) == 22);
          CHECK(run(-0.0F) == -22);
          CHECK(run(NAN) == 22);
        }) == 2);
}

TEST_CASE_TEMPLATE("captured floats that change become arguments, in every lane and round", T, f16, f32, f64) {
  using namespace host_values;
  f64 factor = 0, limit = 100;
  const Kernel kernel{"floats", [&](Array<Vector<T>> a) {
                        for (int k = 0; k < 2; ++k) a[k] = min(a[k] * factor, limit) * 3;
                      }};
  const auto check = [&] {
    const Buffer<T> a = device().upload(std::vector<T>(32 / sizeof(T), T(2)));
    device().launch(kernel, one_unit, a);
    CHECK(static_cast<f64>(a.download().back()) == std::min(2 * factor, limit) * 3);
  };
  CHECK(programs_of([&] {
          for (factor = 3; factor < 60; factor += 2.5) check();
        }) == 2);
  CHECK(programs_of([&] {
          for (limit = 7; limit < 20; limit += 1) factor = limit - 5, check();
        }) == 1);
}

TEST_CASE("a float gives the same bits as an argument and as a constant") {
  f32 c = 0, d = 0;
  const auto body = [&](Array<const f32> x, Array<f32> out) {
    const auto i = unit_pos();
    const Var<f32> a = x[i], b = x[i + 32];
    out[i] = a * c + b * d;
    out[i + 32] = x[i + 64] * b * c - a / d;
    out[i + 64] = pow(abs(a), c);
  };
  std::mt19937 random(1);
  std::vector<f32> values(96);
  for (f32& value : values) value = std::uniform_real_distribution<f32>(-3, 3)(random);
  const Buffer<f32> x = device().upload(values);
  const auto bits_from = [&](const auto& kernel) {
    const Buffer<f32> out = device().zeros<f32>(96);
    device().launch(kernel, {.units = 32}, x, out);
    std::vector<u32> bits;
    for (const f32 value : out.download()) bits.push_back(std::bit_cast<u32>(value));
    return bits;
  };
  const Kernel changing{"bits", body};
  c = 0.3F, d = 0.9F, bits_from(changing);
  for (const auto& [first, second] : {std::pair{0.7F, 1.3F}, {-1.7F, 0.3F}, {0.3F, -2.1F}, {1, 0.3F}, {2, 4}}) {
    c = first, d = second;
    CAPTURE(c);
    CHECK(bits_from(changing) == bits_from(Kernel{"bits", body}));
  }
}

TEST_CASE("a float stays a constant where the compiler would compute with it") {
  using namespace host_values;
  f32 c = 0;
  const Kernel kernel{"folded", [&](Array<f32> out) {
                        const Var<f32> held = c;
                        out[0] += held * held;
                      }};
  CHECK(programs_of([&] {
          for (c = 3; c < 6; c += 1) CHECK(stored_by(kernel) == c * c);
        }) == 3);
}

TEST_CASE("a kernel evicts its least recently used specializations, and graphs keep theirs") {
  using namespace host_values;
  const Device check = Device::open("check");
  const Buffer<u32> out = check.zeros<u32>(1);
  int traces = 0;
  const auto body = [&](Comptime<u32> n, Array<u32> a) { ++traces, a[0] += *n; };
  const Kernel kernel{"many", body, {.trace_once = true}};
  const auto traces_of = [&](u32 n) {
    traces = 0;
    check.launch(kernel, one_unit, n, out);
    return traces;
  };
  for (u32 n = 0; n < 100; ++n) traces_of(n);
  const Graph graph = check.capture([&](const Stream& stream) { stream.launch(kernel, one_unit, 99, out); });
  for (u32 n = 100; n < 700; ++n) REQUIRE(traces_of(n) + traces_of(98) == 1);
  out.write({0U});
  check.replay(graph);
  CHECK(out.download()[0] == 99);
  CHECK(traces_of(99) == 1);
  CHECK(traces_of(699) == 0);
  CHECK(out.download()[0] == 99 + 99 + 699);
}

TEST_CASE("the code of a destroyed kernel is unloaded") {
  using namespace host_values;
  SKIP_UNLESS(device().name() == "cpu", "the cpu device");
  device().sync();
  const std::size_t before = count_mappings();
  {
    const Kernel kernel{"passing", [](Array<f32> out) { out[0] = 1; }};
    stored_by(kernel);
    CHECK(count_mappings() > before);
  }
  device().sync();
  CHECK(count_mappings() == before);
}
