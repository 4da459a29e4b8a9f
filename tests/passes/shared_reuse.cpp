// Which shared arrays get the same memory.
#include <functional>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

using ArrayUse = std::function<void()>;

/// Whether two arrays share their memory when `arrange` places their uses. `n` is the same for all units.
bool is_reused(const std::function<void(const ArrayUse& a, const ArrayUse& b, const Var<u32>& n)>& arrange) {
  const Kernel kernel{"k", [&](Array<u32> out, Var<u32> n) {
                        const SharedMemory<u32> a(64), b(64);
                        arrange([&] { out[0] += a[unit_pos()]++; }, [&] { out[1] += b[unit_pos()]++; }, n);
                      }};
  return shared_bytes(trace(kernel, {.cubes = 2, .units = 64}, checker().zeros<u32>(2), 1)) == 64 * sizeof(u32);
}

#define REUSED(...) \
  is_reused([](const ArrayUse& a, const ArrayUse& b, [[maybe_unused]] const Var<u32>& n) { __VA_ARGS__; })

TEST_CASE("shared memory is reused across a barrier that all live units reach") {
  CHECK(REUSED(a(), sync_cube(), b()));
  CHECK(REUSED(b(), sync_cube(), a()));
  CHECK(REUSED(if_(unit_pos() < 3, a), exit_if(unit_pos() > 9), sync_cube(), b()));
  CHECK(REUSED(for (auto k : range(cube_pos_x(), n)) if_(k > 0, [&] { a(), sync_cube(); }); b()));
  CHECK(REUSED(loop([&] { a(), break_if(unit_pos() < n); }), sync_cube(), b()));
}

TEST_CASE("shared memory is not reused otherwise") {
  CHECK(!REUSED(a(), b()));
  CHECK(!REUSED(a(), sync_plane(), fence(), b()));
  CHECK(!REUSED(a(), sync_cube(), b(), sync_cube(), a()));
  CHECK(!REUSED(a(), if_(n > 0, [] { sync_cube(); }), b()));
  CHECK(!REUSED(if_(n > 0, a).else_([] { sync_cube(); }), b()));
  CHECK(!REUSED(if_(unit_pos() < 32, [&] { a(), sync_cube(); }), b()));
  CHECK(!REUSED(for ([[maybe_unused]] auto k : range(unit_pos())) a(), sync_cube(); b()));
  CHECK(!REUSED(for ([[maybe_unused]] auto k : range(n)) sync_cube(), a(); b()));
  CHECK(!REUSED(for (auto k : range(n)) a(), break_if(k == 2), sync_cube(); b()));
  CHECK(!REUSED(for ([[maybe_unused]] auto k : range(n)) a(), sync_cube(), b(), sync_cube()));
}

TEST_CASE("an array whose address reaches assembly is never reused") {
  const auto body = [](Array<u32> out) {
    const SharedMemory<u32> a(64), b(64);
    InlineAsm("cp.async.ca.shared.global [%0], [%1], 4;").address(a[0]).address(out[0]).emit();
    sync_cube();
    out[1] = b[0]++;
  };
  CHECK(shared_bytes(trace_body(body)) == 512);
}

TEST_CASE("arrays that follow each other may add up to more than the device has") {
  for (const u32 count : {u32{100}, device().target().max_shared_bytes() / 4 - 256}) {
    const auto body = [count](Array<u32> a) {
      const SharedMemory<u32> kept(256);
      kept[unit_pos()] = a[unit_pos()];
      Var<u32> x = unit_pos();
      for (int round = 0; round < 3; ++round) {
        const SharedMemory<u32> mirror(count);
        mirror[count - 1 - unit_pos()] = x;
        sync_cube();
        x = mirror[count - 64 + unit_pos()] + 100;
        sync_cube();
      }
      a[unit_pos()] = x + kept[unit_pos()];
    };
    CHECK(run_on(iota<u32>(64), body, {}, {.cubes = 1, .units = 64}) == std::vector<u32>(64, 363));
  }
}

}  // namespace
