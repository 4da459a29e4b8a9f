// Function: arguments, results, early returns, errors, and calls that share one subroutine.
#include <cube/structs.hpp>

#include "support/kernels.hpp"
#include "support/occurrences.hpp"

namespace function_tests {
struct Interval {
  cube::i32 low, high;
};
}  // namespace function_tests
CUBE_STRUCT(function_tests::Interval, low, high);

namespace function_tests {
namespace {

using namespace cube;
using namespace testing;

const Function index_of{"index_of", [](Slice<const i32> values, Var<i32> wanted) -> Var<i32> {
                          for (auto row : range(0, values.size(), 2)) {
                            for (auto i : range(row, min(row + 2, values.size())))
                              return_if(values[i] == wanted, cast<i32>(i));
                          }
                          return -1;
                        }};

TEST_CASE("a return leaves its function from any depth, and no more than that") {
  const Function first_two{"first_two", [](Array<i32> x, Var<i32> wanted) -> Var<Interval> {
                             const auto found = index_of(x.slice(0, 5), wanted);
                             if_(found < 0, [] { return_(Interval{7, 7}); });
                             switch_(found).case_(0, [&] { return_(Var<Interval>{0, index_of(x, 40)}); });
                             return {found, found + 1};
                           }};
  const auto body = [&](Array<i32> x) {
    const Var<Interval> result = first_two(x, x[5 + unit_pos()]);
    x[8 + unit_pos()] = 10 * result.low + result.high;
  };
  CHECK(run_on<i32>({10, 20, 30, 40, 50, 40, 10, 99, 0, 0, 0}, body, {}, {.units = 3}) ==
        std::vector({10, 20, 30, 40, 50, 40, 10, 99, 34, 3, 77}));
}

TEST_CASE("a function takes references, host values and captures, and a generic one any types") {
  const auto body = [](Array<i32> x) {
    int offset = 1;
    const Function add{"add", [&](auto& to, auto amount, int times) {
                         return_if(amount == 0);
                         to += amount * times + offset;
                       }};
    const Function read{"read", [&](Var<u32> i) -> Var<i64> {
                          return_if(i < x.size(), x[i]);
                          return 0;
                        }};
    Var<i32> narrow;
    Vector<i64, 2> wide;
    add(narrow, x[0] + 1, 2);
    offset = 100;
    add(narrow, x[0], 1);
    add(narrow, x[1], 1);
    add(wide, read(0) + read(1000), 3);
    x[0] = narrow;
    x[1] = cast<i32>(lane_sum(wide));
  };
  CHECK(run_on<i32>({5, 0}, body) == std::vector({118, 230}));
}

TEST_CASE("barriers and plane operations work in a function, also after some units have returned from another") {
  const Function clipped{"clipped", [](Var<u32> x) {
                           return_if(x > 3, 3);
                           return plane_sum(1u) * 0 + x;
                         }};
  const Function rotated{"rotated", [](Slice<u32> scratch, Var<u32> x) {
                           scratch[unit_pos()] = x;
                           sync_cube();
                           return scratch[(unit_pos() + 1) % cube_dim()] + cube_sum(x);
                         }};
  const auto body = [&](Array<u32> x) { x[unit_pos()] = rotated(SharedMemory<u32>(64), clipped(x[unit_pos()])); };
  const std::vector<u32> got = run_on(iota<u32>(64), body, {}, {.units = 64});
  CHECK(std::vector({got[0], got[1], got[9], got[63]}) == std::vector({187u, 188u, 189u, 186u}));
}

TEST_CASE("mistakes with functions name them, and the chain of calls") {
  const auto refused = [](void (*body)(Array<i32>), std::initializer_list<std::string> words) {
    check_error<TraceError>([&] { run_on<i32>({1}, body); }, words);
  };
  refused([](Array<i32>) { return_(); }, {"not inside one", "exit_"});
  refused([](Array<i32>) { loop([] { Function{"leaves", [] { break_(); }}(); }); }, {"\"leaves\"", "use return_"});
  refused([](Array<i32> x) { Function{"none", [&] { return_(x[0]); }}(); }, {"returns a i32", "returns nothing"});
  refused([](Array<i32> x) { Function{"real", [&] { return return_(0.5), x[0]; }}(); }, {"returns a f64", "cast<T>"});
  refused(
      [](Array<i32>) {
        std::function<void()> again;
        const Function spiral{"spiral", [&] { again(); }};
        again = [&] { spiral(); };
        spiral();
      },
      {"\"spiral\" calls itself", "loop"});

  const u32 line = SourceLocation::here().line;
  const Function inner{"inner", [](Slice<i32> x) { x[3] = 0; }};
  const Function outer{"outer", [&](Slice<i32> x) { inner(x); }};
  const auto body = [&](Array<i32> x) { outer(x); };
  const auto at = [&](u32 offset) { return std::string(__FILE__) + ":" + std::to_string(line + offset); };
  check_error<BoundsError>([&] { run_on<i32>({1}, body); },
                           {at(1) + ": in function \"inner\", called at " + at(2) +
                            " in function \"outer\", called at " + at(3) + " in kernel \"under_test\": index 3"});
}

/// Enough ops for a subroutine, on the host or on the device.
template <class X>
X scrambled(X x) {
  for (u32 k = 0; k < 130; ++k) x = (x ^ k) * 1664525u;
  return x;
}

constexpr u32 calls = 17;

/// It has all that a subroutine can have. `Wrap` makes a Function of a lambda, or leaves it as it is.
template <bool is_shared>
void large_kernel(Array<const u32> table, Array<u32> out, Var<u32> stop) {
  const auto wrap = [](const char* name, auto lambda) {
    if constexpr (is_shared) {
      return Function{name, lambda};
    } else {
      return lambda;
    }
  };
  const auto mix = wrap("mix", [](Var<u32> x, Var<bool> is_odd) {
    LocalArray<u32> pair(2);
    pair[0] = x, pair[1] = ConstantArray{3u, 5u}[x % 2];
    return Vector<u32, 2>{scrambled(x), select(is_odd, pair[x % 2], unit_pos())};
  });
  const auto step = wrap("step", [&](Var<u32>& state, Slice<const u32> part, Var<f64>& real) {
    for (auto i : range(part.size())) state += part[i];
    while_([&] { return state % 4 != 0; }, [&] { exit_if(++state % 64 == stop); });
    state = scrambled<Var<u32>>(lane_sum(mix(state, state % 8 == 0)));
    real = real / 2 + cast<f64>(state % 16);
    out[absolute_pos()] += state;
  });
  Var<u32> state = cast<u32>(absolute_pos()) * 2654435761u;
  Var<f64> real;
  for (u32 k = 0; k < calls; ++k) {
    if_((state >> 8) % 4 != 0, [&] { step(state, table.slice(k % 3, 3 + unit_pos() % 2), real); });
    state ^= mix(state + k, Var<bool>(k % 2 == 1))[1];
  }
  out[absolute_pos()] += cast<u32>(real);
}

TEST_CASE("calls that share a subroutine compute what inlined ones do") {
  const auto run = [](const Device& on, auto body, u32 table_size) {
    const Buffer<u32> out = on.zeros<u32>(2 * 37);
    on.launch(Kernel{"large", body, {.trace_once = true}}, {.cubes = 2, .units = 37}, on.upload(iota<u32>(table_size)),
              out, 13);
    return out.download();
  };
  CHECK(run(device(), large_kernel<true>, 4) == run(Device::open("check"), large_kernel<false>, 4));
  check_error<BoundsError>([&] { run(device(), large_kernel<true>, 3); }, {"in function \"step\", called", "index"});
}

TEST_CASE("a subroutine keeps early returns, and its unused calls read nothing") {
  const auto body = [](Array<u32> x) {
    const Function lookup{"lookup", [&](Var<u32> i) {
                            const auto value = scrambled<Var<u32>>(x[i]);
                            for (auto k : range(4)) return_if(k == i, k);
                            return value;
                          }};
    const Function load{"load", [&](Var<u32> i) { return scrambled<Var<u32>>(x[i]); }};
    Var<u32> sum;
    for (u32 k = 0; k < calls; ++k) sum += lookup(k % 5) + select(k < x.size(), load(k), 0);
    x[0] = sum;
  };
  u32 expected = 0;
  for (u32 k = 0; k < calls; ++k) expected += (k % 5 < 4 ? k % 5 : scrambled(4u)) + (k < 5 ? scrambled(k) : 0);
  CHECK(run_on(iota<u32>(5), body)[0] == expected);
}

TEST_CASE("a subroutine's loop ends after its caller has failed") {
  const auto body = [](Array<u32> x) {
    const Function grow{"grow", [](Var<u32> step) {
                          Var<u32> total;
                          while_([&] { return total < 5; }, [&] { total = total * 2 + step; });
                          return scrambled(total);
                        }};
    Var<u32> sum;
    for (u32 k = 0; k < calls; ++k) sum += grow(x[k]);
    x[0] = sum;
  };
  check_error<BoundsError>([&] { run_on<u32>({1, 1}, body); }, {"index 2 is out of bounds"});
}

TEST_CASE("subroutines that are rolled into loops keep their own tables") {
  const auto chain = []<class X>(X x, u32 seed, const auto& table) {
    for (u32 k = 0; k < 700; ++k) x = table[(x ^ scrambled(k * k + seed)) >> 30] + x * 5;
    return x;
  };
  const auto both = [&]<class X>(X x, const auto& first, const auto& second) {
    for (int k = 0; k < 3; ++k) x = second(first(x));
    return x;
  };
  const std::vector<u32> table{3, 1, 4, 5};
  const auto on_host = [&](u32 seed) { return [&, seed](u32 x) { return chain(x, seed, table); }; };
  const auto body = [&](Array<u32> x) {
    const auto on_device = [&](u32 seed) {
      return Function{"chain", [&, seed](Var<u32> from) { return chain(from, seed, x); }};
    };
    x[0] = both(Var<u32>(x[0]), on_device(1), on_device(2));
  };
  CHECK(run_on(table, body, {.trace_once = true})[0] == both(table[0], on_host(1), on_host(2)));
}

TEST_CASE("a large function is in the generated code once") {
  SKIP_UNLESS(device().name() == "check", "the check device, since one run is enough");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Buffer<u32> some = device().zeros<u32>(4);
  const std::string source =
      compile(Kernel{"large", large_kernel<true>}, Target::cuda(90), {}, some, device().zeros<u32>(1), 1).source();
  CHECK(occurrences(source, "__noinline__") == 2);
  CHECK(occurrences(source, "1664525") == 2 * 130);
}

}  // namespace
}  // namespace function_tests
