// The code generated for the cpu device: it takes the fast paths where it should, and they give what the slow ones do.
#include <cube/codegen/cpu/emit.hpp>
#include <cube/devices/cpu/capabilities.hpp>
#include <cube/devices/cpu/compiler.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/specialization/tracing.hpp>
#include <limits>
#include <random>
#include <sstream>

#include "dumped_source.hpp"
#include "support/kernels.hpp"
#include "support/occurrences.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The generated text of a launch on one buffer.
template <class Body>
std::string source_of(const Body& body, const Launch& launch) {
  const Buffer<f32> buffer = device().zeros<f32>(64 * 64);
  return dumped_source([&] {
    if constexpr (std::is_invocable_v<Body, Array<f32>> || std::is_invocable_v<Body, Array<Vector<f32>>>) {
      device().launch(Kernel{"shown", body}, launch, buffer);
    } else {
      device().launch(Kernel{"shown", body}, launch, buffer.view({64, 64}));
    }
    device().sync();
  });
}

int slow_accesses(const std::string& source) {
  return occurrences(source, "gather(") + occurrences(source, "collect") + occurrences(source, "scatter");
}

TEST_CASE("consecutive units make vector accesses, and a guard on them is one test") {
  const std::string plain = source_of([](Array<f32> a) { a[absolute_pos()] += a[4000]; }, cover(1024));
  CHECK(occurrences(plain, "#include") == 0);
  CHECK(occurrences(plain, "AT(f32v") >= 2);
  CHECK(occurrences(plain, "LIKELY((i64(") + occurrences(plain, "LIKELY(i64(") == 1);
  CHECK(slow_accesses(plain) == 0);
  CHECK(slow_accesses(source_of([](Array<f32> a) { a[unit_pos() * unit_pos() % 7] = 1; }, {.units = 2})) > 0);
}

TEST_CASE("units that go backwards make vector accesses too") {
  const auto body = [](Array<f32> a) { a[2047 - absolute_pos()] = a[1023 - absolute_pos()]; };
  const std::string source = source_of(body, cover(1024));
  CHECK(occurrences(source, "AT(f32v") >= 2);
  CHECK(occurrences(source, "shufflevector") >= 2);
}

TEST_CASE("lane-wise work on Vectors needs no shuffles") {
  const std::string source = source_of([](Array<Vector<f32>> a) { a[absolute_pos()] *= 3; }, cover(4096));
  CHECK(occurrences(source, "shufflevector") + slow_accesses(source) == 0);
}

TEST_CASE("a cube of 16 by 16 is run by rows, and its loops over units stay consecutive") {
  const auto body = [](Tensor<f32> t) {
    const SharedMemory<f32> tile(256);
    const LocalArray<f32> own(4);
    tile[unit_pos()] = t(unit_pos_y(), unit_pos_x());
    sync_cube();
    for (auto k : range(4)) own[k] = tile[unit_pos_y() * 16 + k] * tile[k * 16 + unit_pos_x()];
    t(unit_pos_y(), unit_pos_x()) = own[1];
  };
  CHECK(slow_accesses(source_of(body, {.units = {16, 16}})) == 0);
}

TEST_CASE_TEMPLATE("an atomic sum is not fused with the product that it is given", T, f32, f64) {
  static constexpr T step = T{1} / (1 << (std::numeric_limits<T>::digits / 2 + 2));  // Its square is rounded away.
  const auto body = [](Array<T> a) {
    const SharedMemory<T> sum(1);
    sum[0] = a[2];
    atomic_add(sum[0], a[0] * a[0]);
    atomic_add(a[2], a[1] * a[1]);
    a[0] = sum[0];
  };
  CHECK(run_on<T>({1 + step, 1 + step, -1 - 2 * step}, body) == std::vector<T>{0, 1 + step, 0});
}

TEST_CASE("units that share an index in runs need no gather") {
  const auto body = [](Array<f32> a) { if_(unit_pos() % 11 < 3, [&] { a[unit_pos()] = a[64 + absolute_pos() / 8]; }); };
  CHECK(occurrences(source_of(body, {.units = 64}), "gather(") == 0);
  // Only runs with an active unit are read, so an unchecked index may be out of bounds in the others.
  const auto wild = [](Array<u32> a) {
    if_(unit_pos() < 8, [&] { a[unit_pos()] = a[8 + unit_pos() / 8 * 0x10000000]; });
  };
  CHECK(run_on<u32>(iota<u32>(9), wild, {.bounds = Bounds::unchecked}, {.units = 32}) == std::vector<u32>(9, 8));
}

/// The source of a kernel for an x86 CPU that may differ from the host's. It checks that the source compiles.
template <class T, class Body>
std::string compiled_source(const Body& body, u32 simd_bytes, codegen::cpu::Vnni vnni) {
  std::string source;
  const auto build = [&](const detail::Call& call) {
    const Target other = detail::cpu::target_with(simd_bytes);
    const ir::Function lowered = ir::lower(trace_call(call, plan_launch(call, other).geometry, other));
    source = codegen::cpu::emit(lowered, {true, [](const char*) { return false; }, vnni}).text;
    CHECK_NOTHROW(detail::cpu::Compiler(simd_bytes).find_or_compile(source, lowered.signature));
  };
  detail::with_call(Kernel{"foreign", body}, {.units = 64}, build, device().zeros<T>(64));
  return source;
}

TEST_CASE("a shuffle from any units is a permutation of registers, in a gang of up to two") {
  const auto body = [](Array<f32> a) {
    a[unit_pos()] = plane_shuffle(a[unit_pos()], bit_cast<u32>(a[unit_pos()]) % 8);
  };
  CHECK(occurrences(source_of(body, {.units = 8}), "= permute_f32v(") > 0);
  SKIP_UNLESS_AVAILABLE(detail::cpu::is_x86, "an x86 processor");
  CHECK(occurrences(compiled_source<f32>(body, 64, codegen::cpu::Vnni::none), "= permute_f32v(") == 2);
}

TEST_CASE("the code for AVX-512 compiles on any x86, also where it keeps vectors that are wider than a register") {
  SKIP_UNLESS_AVAILABLE(detail::cpu::is_x86, "an x86 processor");
  const auto body = [](Array<u64> a) {
    const auto own = a[absolute_pos()];
    sync_cube();
    if_(unit_pos() % 3 == 0, [&] {
      const auto reals = reinterpret<f32>(a);
      reals[unit_pos()] = floor(cast<f32>(cast<f16>(reals[cast<u32>(own)])));
    });
  };
  const std::string source = compiled_source<u64>(body, 64, codegen::cpu::Vnni::none);
  CHECK(occurrences(source, "u64v __attribute__((vector_size(128)))") == 1);
}

TEST_CASE("a stencil's code for AVX-512 compiles on any x86") {
  SKIP_UNLESS_AVAILABLE(detail::cpu::is_x86, "an x86 processor");
  const auto body = [](Array<f32> a) {
    const auto i = absolute_pos();
    if_(i > 0 && i < 31, [&] { a[i + 32] = a[i - 1] + a[i + 1]; });
  };
  CHECK(occurrences(compiled_source<f32>(body, 64, codegen::cpu::Vnni::none), "int edge_gang(") == 1);
}

TEST_CASE("dot4 takes VNNI where there is one, and else vpmaddubsw") {
  SKIP_UNLESS_AVAILABLE(detail::cpu::is_x86, "an x86 processor");
  using codegen::cpu::Vnni;
  const auto body = [](Array<u32> a) {
    const auto own = a[unit_pos()];
    const auto narrow = cast<i32>(cast<i8>(own)) + cast<i32>(cast<u16>(own));
    a[unit_pos()] = cast<u32>(dot4<u8, i8>(own, a[0], dot4<i8>(own, a[1], dot4<u8>(own, a[2], narrow))));
  };
  for (const auto& [bytes, vnni] :
       {std::pair{32U, Vnni::none}, {32, Vnni::avx}, {64, Vnni::none}, {64, Vnni::avx512}}) {
    const std::string source = compiled_source<u32>(body, bytes, vnni);
    CHECK((occurrences(source, "vpdpbusd") != 0) == (vnni != Vnni::none));
    CHECK((occurrences(source, "vpmaddubsw") != 0) == (vnni == Vnni::none));
  }
}

/// Random integer expressions. Most are affine in the unit's position, and they wrap, cross powers of two and change
/// type.
class RandomIndices {
 public:
  RandomIndices(u32 seed, const Var<u32>& argument) : random_(seed), argument_(argument) {}

  Var<u32> make(int depth) {  // NOLINT(misc-no-recursion)
    if (depth == 0) {
      switch (below(6)) {
        case 0: return unit_pos_x();
        case 1: return unit_pos_y();
        case 2: return argument_;
        case 3: return cast<u32>(absolute_pos());
        default: return unit_pos();
      }
    }
    const Var<u32> x = make(depth - 1);
    const u32 n = number();
    switch (below(17)) {
      case 0: return x + n;
      case 1: return n - x;
      case 2: return x + make(depth - 1);
      case 3: return x * n;
      case 4: return x << below(7);
      case 5: return x >> below(7);
      case 6: return x & (n - 1);
      case 7: return x & (0 - n);
      case 8: return x % n;
      case 9: return x / n;
      case 10: return cast<u32>(cast<u8>(x));
      case 11: return cast<u32>(cast<i64>(cast<i8>(x)) >> 3);
      case 12: return cast<u32>(x < n) + 2 * cast<u32>(cast<i32>(x) <= cast<i32>(argument_));
      case 13: return cast<u32>(n <= x) + 2 * cast<u32>(argument_ < x);
      case 14: return cast<u32>((cast<u64>(x) + n) >> 16);
      case 15: return of_two(x, make(depth - 1));
      default: return select(argument_ < n, x, x + n);
    }
  }

 private:
  Var<u32> of_two(const Var<u32>& x, const Var<u32>& y) {
    const Var<u32> all[] = {
        x & y, x * y, x - y, x >> y, x << y, x / (y | 32), x % (y | 32), cast<u32>(x < y), cast<u32>(x <= y)};
    return all[below(std::size(all))];
  }

  u32 below(u32 limit) { return random_() % limit; }
  u32 number() {
    constexpr u32 numbers[] = {1, 2, 3, 4, 8, 16, 32, 48, 64, 100, 128, 240, 0x7ffffff0, 0xffffffe0, 0xfffffff9};
    return numbers[below(std::size(numbers))];
  }

  std::minstd_rand random_;
  const Var<u32>& argument_;
};

TEST_CASE("random indices give the values and reach the elements that they do on the check device") {
  constexpr u32 expressions = 40;
  const Dim3 shapes[] = {{64}, {16, 4}, {8, 3}, {45}, {32, 2}, {5, 7}};
  u32 first = 0, count = std::size(shapes);
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  for (u32 seed = first; seed < first + count; ++seed) {
    const auto body = [seed](Var<u32> argument, Array<const u32> table, Array<u32> out) {
      RandomIndices indices(seed + 1, argument);
      for (u32 k = 0; k < expressions; ++k) {
        const Var<u32> index = indices.make(1 + static_cast<int>(k % 4));
        out[k * cube_count() * cube_dim() + absolute_pos()] = index + table[index];
      }
    };
    const Kernel kernel{"indices", body, {.bounds = Bounds::mask, .wide_usize = seed % 5 == 4}};
    const Dim3 units = shapes[seed % std::size(shapes)];
    for (const u32 argument : {0u, 77u, 0x7ffffffau, 0xfffffff0u}) {
      const auto on = [&](const Device& where) {
        const Buffer<u32> out = where.zeros<u32>(expressions * 3 * units.x * units.y);
        where.launch(kernel, {.cubes = 3, .units = units}, argument, where.upload(iota<u32>(150, 1 << 20)), out);
        return out.download();
      };
      INFO("seed ", seed, ", argument ", argument);
      CHECK(on(device()) == on(Device::open("check")));
    }
  }
}

}  // namespace
