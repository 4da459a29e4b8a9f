// Barriers, and the shared memory through which units work together.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a cube sums its elements in shared memory") {
  const auto reduce = [](Array<u32> a) {
    const SharedMemory<u32> partial(cube_dim());
    partial[unit_pos()] = a[absolute_pos()];
    Var<u32> half = cube_dim() / 2;
    while_([&] { return half > 0; },
           [&] {
             sync_cube();
             if_(unit_pos() < half, [&] { partial[unit_pos()] += partial[unit_pos() + half]; });
             half /= 2;
           });
    sync_cube();
    a[absolute_pos()] = partial[0];
  };
  std::vector<u32> expected;
  for (u32 i = 0; i < 384; ++i) expected.push_back(i / 128 * 128 * 128 + 127 * 64);
  CHECK(run_on(iota<u32>(384), reduce, {}, {.cubes = {3}, .units = {128}}) == expected);
}

TEST_CASE("a barrier makes writes to a buffer visible, and units that have exited do not hold it up") {
  static constexpr u32 staying = 45;
  const auto rotate = [](Array<u32> a) {
    exit_if(unit_pos() >= staying);
    for ([[maybe_unused]] const auto round : range(3)) {
      const auto next = a[(unit_pos() + 1) % staying];
      sync_cube();
      a[unit_pos()] = next;
      sync_cube();
    }
  };
  std::vector<u32> expected = iota<u32>(staying);
  for (u32& x : expected) x = (x + 3) % staying;
  CHECK(run_on(iota<u32>(staying), rotate, {}, {.cubes = {1}, .units = {128}}) == expected);
}

TEST_CASE("units may exit between barriers") {
  const auto dwindle = [](Array<u32> a) {
    const SharedMemory<u32> message(1);
    for (const auto round : range(3)) {
      if_(unit_pos() == 0, [&] { message[0] = round + 1; });
      sync_cube();
      a[unit_pos()] += message[0];
      exit_if(unit_pos() >= 50 >> round);
      sync_cube();
    }
  };
  std::vector<u32> expected;
  for (u32 unit = 0; unit < 96; ++unit) expected.push_back(unit >= 50 ? 1 : unit >= 25 ? 3 : 6);
  CHECK(run_on(std::vector<u32>(96), dwindle, {}, {.cubes = {1}, .units = {96}}) == expected);
}

TEST_CASE("sync_plane orders the units of a plane, a partial one too") {
  const auto exchange = [](Array<u32> a) {
    const SharedMemory<u32> cells(cube_dim());
    cells[unit_pos()] = a[unit_pos()];
    sync_plane();
    a[unit_pos()] = cells[unit_pos() ^ 1];
  };
  std::vector<u32> expected = iota<u32>(42);
  for (u32& x : expected) x ^= 1;
  CHECK(run_on(iota<u32>(42), exchange, {}, {.cubes = {1}, .units = {42}}) == expected);
}

TEST_CASE("shared arrays of different types are aligned and apart") {
  probe([](Probe& p) {
    const SharedMemory<u8> bytes(3);
    const SharedMemory<Vector<f32, 4>> vectors(2);
    const SharedMemory<bool> flag(1);
    const SharedMemory<f64> real(1);
    const SharedMemory<usize> sizes(2);
    const Var<u32> one = p.opaque(1u);
    bytes[one + 1] = 255;
    vectors[one - 1] = vectors[one] = 2;
    flag[one - 1] = true;
    real[one - 1] = -0.5;
    sizes[one] = p.data.size();
    sync_cube();
    p.equal(bytes[2], 255);
    p.lanes(vectors[0] + vectors[1], {4, 4, 4, 4});
    p.equal(flag[0], true);
    p.equal(real[0], -0.5);
    p.equal(sizes[1], 8);
  });
}

TEST_CASE("shared memory works up to the device's limit, and past it the error has both numbers") {
  const Kernel ends{"ends", [](Comptime<u32> bytes, Array<u32> out) {
                      const SharedMemory<u32> first(1024), rest(*bytes / 4 - 1024);
                      if_(unit_pos() == 33, [&] {
                        first[out[0] + 1023] = 1;
                        rest[out[0]] = 20;
                        rest[rest.size() - 1 - out[0]] = 300;
                      });
                      sync_cube();
                      if_(unit_pos() == 0, [&] { out[0] = first[1023] + rest[0] + rest[rest.size() - 1]; });
                    }};
  const auto run = [&](u32 bytes) {
    const Buffer<u32> out = device().zeros<u32>(1);
    device().launch(ends, {.cubes = {1}, .units = {64}}, bytes, out);
    return out.download()[0];
  };
  const u32 limit = device().target().max_shared_bytes();
  for (const u32 bytes : {48u * 1024, 48u * 1024 + 16, limit}) CHECK(run(std::min(bytes, limit)) == 321);
  check_error<LaunchError>([&] { run(limit + 16); }, {"ends", std::to_string(limit + 16), std::to_string(limit)});
}

TEST_CASE("local arrays past the limit are refused with both numbers") {
  const auto huge = [](Probe& p) { p.data[0] = LocalArray<u32>(1 << 20)[p.data[0]]; };
  check_error<LaunchError>([&] { probe(huge); }, {"4194304", std::to_string(device().target().max_local_bytes())});
}

TEST_CASE("a barrier waits for the units of its own plane to exit, whichever arm they are in") {
  for (const u32 form : {0, 1, 2}) {
    const u32 message = 500 + form;  // Shared memory may still hold that of the launch before.
    const auto body = [=](Array<u32> a) {
      const SharedMemory<u32> left(2);
      const auto leave = [&] {
        left[unit_pos() - 2] = message;
        exit_();
      };
      const auto stay = [&] {
        sync_cube();
        a[unit_pos()] = left[unit_pos()];
      };
      if (form == 0) if_(unit_pos() >= 2, leave).else_(stay);
      if (form == 1) if_(unit_pos() < 2, stay).else_(leave);
      if (form == 2) switch_(unit_pos()).case_({0, 1}, stay).default_(leave);
    };
    CHECK(run_on<u32>({0, 0}, body, {}, {.units = 4}) == std::vector<u32>(2, message));
  }
}

TEST_CASE("sync_plane waits only for the units that reach it") {
  const auto body = [](Array<u32> a) {
    if_(unit_pos() < 2, [&] {
      a[unit_pos()] = unit_pos() + 1;
      sync_plane();
      a[2 + unit_pos()] = a[1 - unit_pos()];
    });
    sync_cube();
  };
  CHECK(run_on<u32>({0, 0, 0, 0}, body, {}, {.units = 32}) == std::vector<u32>{1, 2, 2, 1});
}

TEST_CASE("a plane that skips a sync_plane still waits for the others at the next barrier") {
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> message(1);
    if_(plane_pos() == a[0], [&] {
      sync_plane();
      if_(unit_pos_plane() == 0, [&] { message[0] = 77; });
    });
    sync_cube();
    a[1 + unit_pos()] = message[0];
  };
  std::vector<u32> expected(129, 77);
  expected[0] = 0;
  CHECK(run_on(std::vector<u32>(129), body, {}, {.units = 128}) == expected);
}

TEST_CASE("a buffer is read again after a barrier, beside one that is read-only") {
  const Kernel kernel{"reread",
                      [](Array<const u32> in, Array<u32> a) {
                        const auto before = a[0];
                        sync_cube();
                        a[1 - unit_pos() / 32 + unit_pos() % 32 * 2] = in[0];
                        sync_cube();
                        a[64 + unit_pos()] = a[0] - before;
                      },
                      {.bounds = Bounds::unchecked}};
  const Buffer<u32> a = device().zeros<u32>(128);
  device().launch(kernel, {.units = 64}, device().upload({7U}), a);
  CHECK(a.slice(64, 128).download() == std::vector<u32>(64, 7));
}
