// Stencils run by rows, in a steady state and with general code at the edges. They must do what `check` does.
#include <cube/runtime/environment.hpp>
#include <random>
#include <sstream>

#include "dumped_source.hpp"
#include "support/kernels.hpp"
#include "support/occurrences.hpp"

namespace row_tests {
namespace {

using namespace cube;
using namespace testing;

/// The text of the steady state for full gangs, or none.
std::string steady_state_in(const std::string& source) {
  const std::size_t begin = source.find("int steady_gang("), end = source.find("int edge_gang(");
  return begin == std::string::npos ? "" : source.substr(begin, end - begin);
}

/// Runs `body(in, out)` on boxes whose rows end at many places in a vector, and checks that its steady state is
/// straight-line code with plain loads.
template <class T, class Body>
void check_stencil(const Body& body, const Dim3& units, Bounds bounds = Bounds::report) {
  const Kernel kernel{"stencil", body, {.bounds = bounds}};
  const auto run = [&](const Device& where, u64 columns) {
    const std::vector<u64> shape{3, 5, columns};
    const Buffer<T> in = where.upload(iota<T>(15 * columns)), out = where.upload(iota<T>(15 * columns, 7));
    where.launch(kernel, cover_units({columns + 40, 5, 3}, units), in.view(shape), out.view(shape));
    return out.download();
  };
  const std::string steady = steady_state_in(dumped_source([&] { run(device(), 100); }));
  CHECK(occurrences(steady, "AT(") >= 3);
  CHECK(occurrences(steady, "LIKELY") + occurrences(steady, "gather") + occurrences(steady, "collect") == 0);
  for (const u64 columns : {2, 3, 5, 7, 8, 9, 12, 31, 32, 33, 34, 64, 70, 129, 163}) {
    INFO(columns, " columns");
    CHECK(run(device(), columns) == run(Device::open("check"), columns));
  }
}

TEST_CASE_TEMPLATE("a stencil's guards and checks leave its steady state", T, f32, f64, u8) {
  const auto body = [](Tensor<const T> in, Tensor<T> out) {
    const auto k = absolute_pos_x(), j = absolute_pos_y(), i = absolute_pos_z();
    exit_if(k == 0 || j == 0 || i == 0);
    if_(k + 1 < in.shape(2) && j + 1 < in.shape(1) && i < in.shape(0),
        [&] { out(i, j, k) += in(i, j, k - 1) + in(i, j, k + 1) + in(i, j + 1, k) + in(i - 1, j, k); });
  };
  check_stencil<T>(body, sizeof(T) == 4 ? Dim3{64, 2} : Dim3{16, 2, 2});
}

TEST_CASE("clamped and periodic neighbours are plain loads in the steady state") {
  const auto body = [](Tensor<const i32> in, Tensor<i32> out) {
    const auto k = absolute_pos_x(), j = absolute_pos_y(), i = absolute_pos_z(), n = in.shape(2);
    exit_if(k >= n || j >= in.shape(1));
    const auto clamped = max(cast<i32>(k) - 2, 0);
    out(i, j, k) = in(i, j, clamped) + 3 * in(i, j, min(k + 1, n - 1)) + 5 * in(i, j, select(k == 0, n - 1, k - 1)) +
                   7 * in(i, j, select(k + 1 < n, k + 1, 0));
  };
  check_stencil<i32>(body, {32, 4});
}

TEST_CASE("the steady state of a stencil with masked neighbours has no masks along x") {
  const auto body = [](Tensor<const f32> in, Tensor<f32> out) {
    const auto k = absolute_pos_x(), j = absolute_pos_y(), i = absolute_pos_z();
    out(i, j, k) = in(i, j, k - 1) + in(i, j, k + 1) + in(i, j - 1, k);
  };
  check_stencil<f32>(body, {8, 4}, Bounds::mask);
}

TEST_CASE("a stencil that fails in several cubes reports the lowest, though a higher one fails in an earlier row") {
  const Kernel kernel{"failing", [](Array<const u32> in, Array<const u32> shifts, Tensor<u32> out) {
                        const auto x = absolute_pos_x(), y = absolute_pos_y();
                        out(y, x) = in[x + shifts[y]] + in[x] + in[x + 1];
                      }};
  const auto launch = [&](u64 length, const std::vector<u32>& shifts) {
    device().launch(kernel, cover_units({4096, 4}, {32, 4}), device().zeros<u32>(length), device().upload(shifts),
                    device().zeros<u32>(4 * 4096).view({4, 4096}));
    device().sync();
  };
  CHECK(!steady_state_in(dumped_source([&] { launch(4097, {0, 0, 0, 0}); })).empty());
  check_error<BoundsError>([&] { launch(4097, {4000, 0, 5000, 6000}); }, {"index 5000 "});
  check_error<BoundsError>([&] { launch(1000, {0, 0, 0, 0}); }, {"index 1000 "});
}

TEST_CASE("a kernel that also transposes keeps the order of its cubes") {
  const Kernel kernel{"transposing", [](Tensor<const f32> in, Tensor<f32> out) {
                        const auto x = absolute_pos_x(), y = absolute_pos_y();
                        out(x, y) = in(y, x) + in(y, x + 1);
                      }};
  const Buffer<f32> in = device().zeros<f32>(32 * 33), out = device().zeros<f32>(32 * 32);
  const auto launch = [&] {
    device().launch(kernel, cover_units({32, 32}, {32, 8}), in.view({32, 33}), out.view({32, 32}));
  };
  const std::string source = dumped_source(launch);
  CHECK(!source.empty());
  CHECK(steady_state_in(source).empty());
}

/// A stencil with random edge tests on the position, against numbers that the launch gives.
class RandomStencil {
 public:
  using Numbers = std::array<u32, 6>;

  RandomStencil(u32 seed, const Var<Numbers>& numbers) : random_(seed), numbers_(numbers) {}

  void trace(const Tensor<const u32>& in, const Tensor<u32>& out) {
    const auto x = absolute_pos_x(), y = absolute_pos_y();
    const auto work = [&] {
      Var<u32> sum = in(y, x) + 3 * in(y, x + 1);
      for (int term = 0; term < 3; ++term) sum = sum * 5 + next_term(in);
      if (below(4) == 0) exit_if(sum % 3 == 0);
      out(y, x) += sum;
    };
    if (below(4) == 0) out(y, x) = 1;  // After an effect, no test is a guard.
    if (below(3) != 0) exit_if(condition());
    below(2) == 0 ? work() : static_cast<void>(if_(condition(), work));
  }

 private:
  Var<u32> next_term(const Tensor<const u32>& in) {
    const auto x = absolute_pos_x(), y = absolute_pos_y();
    Var<u32> term = 0;
    switch (below(4)) {
      case 0: return shifted();
      case 1: return select(condition(), in(y, x - 1), 9);
      case 2: if_(condition(), [&] { term = in(y + 1, x); }); return term;
      default:
        for (auto step : range(number() % 3)) term += in(y, x + step);
        return term;
    }
  }

  Var<bool> condition() {
    const Var<bool> a = test(), b = test();
    const Var<bool> all[] = {a, a && b, a || b, !a && b};
    return all[below(std::size(all))];
  }

  Var<bool> test() {
    const Var<u32> a = below(5) == 0 ? Var<u32>(cast<u32>(absolute_pos_y())) : shifted(), b = number();
    const Var<bool> all[] = {
        a<b, a> b, a >= b, a == b, a != b, cast<i32>(a) < cast<i32>(b), cast<i32>(a) > cast<i32>(b)};
    return all[below(std::size(all))];
  }

  Var<u32> shifted() {
    const Var<u32> a = cast<u32>(absolute_pos_x()) + number(), b = number();
    const Var<u32> all[] = {a,
                            a,
                            a,
                            a + cast<u32>(absolute_pos_y()),
                            min(a, b),
                            max(a, b),
                            cast<u32>(max(cast<i32>(a), cast<i32>(b))),
                            select(a == b, b, a - 1),
                            b - a};
    return all[below(std::size(all))];
  }

  Var<u32> number() { return below(4) == 0 ? Var<u32>(below(20)) : Var<u32>(numbers_[below(Numbers().size())]); }
  u32 below(u32 limit) { return random_() % limit; }

  std::mt19937 random_;
  const Var<Numbers>& numbers_;
};

TEST_CASE("random edge tests, which may wrap around, give what they do on the check device") {
  constexpr u32 choices[] = {0, 0, 1, 1, 2, 13, 32, 50, 90, 127, 1000, 0x7fffffc0, 0x80000000, 0xffffffd0, 0xffffffff};
  const Dim3 shapes[] = {{32, 2}, {64}, {16, 2}, {8, 4}};
  u32 first = 0, count = std::size(shapes);
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  for (u32 seed = first; seed < first + count; ++seed) {
    const auto body = [seed](Var<RandomStencil::Numbers> numbers, Tensor<const u32> in, Tensor<u32> out) {
      RandomStencil(seed, numbers).trace(in, out);
    };
    const Kernel kernel{"random_stencil", body, {.bounds = Bounds::mask}};
    std::mt19937 random(seed);
    for (int round = 0; round < 25; ++round) {
      RandomStencil::Numbers numbers;
      for (u32& number : numbers) number = choices[random() % std::size(choices)];
      const std::vector<u64> shape{3, 60 + random() % 70};
      const auto on = [&](const Device& where) {
        const Buffer<u32> in = where.upload(iota<u32>(3 * shape[1], 100)), out = where.zeros<u32>(3 * shape[1]);
        where.launch(kernel, cover_units({128, 3}, shapes[seed % std::size(shapes)]), numbers, in.view(shape),
                     out.view(shape));
        return out.download();
      };
      INFO("seed ", seed, ", round ", round);
      CHECK(on(device()) == on(Device::open("check")));
    }
  }
}

}  // namespace
}  // namespace row_tests
