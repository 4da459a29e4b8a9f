// Data that is passed between cubes by atomics and fences: it arrives on every device, and any weaker order or
// scope is a race.
#include "suspect.hpp"

using namespace cube;
using namespace testing;

namespace {

struct Protocol {
  Order publish = Order::release, observe = Order::acquire;
  Scope scope = Scope::device;
  bool by_fences = false;

  void before_publishing() const {
    if (by_fences) fence(publish, scope);
  }
  void after_observing() const {
    if (by_fences) fence(observe, scope);
  }
  Order of_atomic(Order order) const { return by_fences ? Order::relaxed : order; }
  Order of_read_modify_write() const {
    if (by_fences || publish == Order::relaxed) return of_atomic(observe);
    return observe == Order::relaxed ? publish : Order::acq_rel;
  }
};

/// `a[0]` must end as `expected`.
template <class Body>
void check_protocol(int cubes, int units, u32 expected, Body body) {
  for (const bool by_fences : {false, true}) {
    CAPTURE(by_fences);
    const auto with = [&](Protocol protocol) {
      protocol.by_fences = by_fences;
      return [=](Array<u32> a) { body(a, protocol); };
    };
    CHECK(findings_of(cubes, units, with({})) == "");
    CHECK(run_on(std::vector<u32>(4096), with({}), {}, {.cubes = cubes, .units = units})[0] == expected);
    CHECK(races_in(cubes, units, with({.publish = Order::relaxed})) > 0);
    CHECK(races_in(cubes, units, with({.observe = Order::relaxed})) > 0);
    CHECK(races_in(cubes, units, with({.scope = Scope::cube})) > 0);
  }
}

}  // namespace

TEST_CASE("the last cube to finish adds up the others' sums") {
  check_protocol(40, 64, 40 * 64, [](Array<u32> a, Protocol p) {
    SharedMemory<u32> ticket(1);
    a[8 + absolute_pos()] = 1;
    sync_cube();
    if_(unit_pos() == 0, [&] {
      p.before_publishing();
      ticket[0] = atomic_add(a[1], 1, p.of_read_modify_write(), p.scope);
      p.after_observing();
    });
    sync_cube();
    exit_if(ticket[0] != cube_count() - 1);
    Var<u32> sum;
    for (auto k : range(cube_count())) sum += a[8 + k * cube_dim() + unit_pos()];
    sum = cube_sum(sum);
    if_(unit_pos() == 0, [&] { a[0] = sum; });
  });
}

TEST_CASE("a spin lock, taken by one unit of each plane") {
  SKIP_UNLESS(device().target().has_forward_progress(), "forward progress");
  check_protocol(30, 96, 30 * 3, [](Array<u32> a, Protocol p) {
    exit_if(unit_pos_plane() != 0);
    loop([&] { break_if(atomic_compare_exchange(a[1], 0, 1, p.of_atomic(p.observe), p.scope) == 0); });
    p.after_observing();
    a[0] += 1;
    p.before_publishing();
    atomic_store(a[1], 0, p.of_atomic(p.publish), p.scope);
  });
}

TEST_CASE("each cube waits for the flag of the one that started before it") {
  SKIP_UNLESS(device().target().has_forward_progress(), "forward progress");
  check_protocol(20, 32, 20, [](Array<u32> a, Protocol p) {
    Var<u32> turn;
    if_(unit_pos() == 0, [&] {
      turn = atomic_add(a[1], 1);
      if_(turn > 0, [&] { loop([&] { break_if(atomic_load(a[7 + turn], p.of_atomic(p.observe), p.scope) != 0); }); });
      p.after_observing();
    });
    sync_plane();
    if_(unit_pos() == 9, [&] { a[0] += 1; });
    sync_plane();
    if_(unit_pos() == 0, [&] {
      p.before_publishing();
      atomic_store(a[8 + turn], 1, p.of_atomic(p.publish), p.scope);
    });
  });
}

TEST_CASE("a flag in shared memory passes on what was written before it, and no more") {
  for (const bool is_late : {false, true}) {
    const auto body = [=](Array<u32> a) {
      SharedMemory<u32> s(2);
      if_(unit_pos() == 0, [&] { s[0] = 0, s[1] = 0; });
      sync_cube();
      if_(unit_pos() == 32, [&] {
        if (!is_late) s[1] = 5;
        atomic_store(s[0], 1, Order::release, Scope::cube);
        if (is_late) s[1] = 5;
      });
      if_(unit_pos() == 0, [&] {
        loop([&] { break_if(atomic_load(s[0], Order::acquire, Scope::cube) != 0); });
        a[cube_pos()] = s[1];
      });
    };
    CHECK(races_in(2, 64, body) == (is_late ? 1 : 0));
  }
}

TEST_CASE("an update continues a release sequence, and a store ends it") {
  for (const bool updates : {true, false}) {
    const auto body = [=](Array<u32> a) {
      switch_(cube_pos())
          .case_(0, [&] { a[0] = 1, atomic_store(a[1], 1, Order::release); })
          .case_(1, [&] { updates ? static_cast<void>(atomic_add(a[1], 1)) : atomic_store(a[1], 2); })
          .default_([&] { if_(atomic_load(a[1], Order::acquire) == 2, [&] { a[2] = a[0]; }); });
    };
    CHECK(races_in(3, 1, body) == (updates ? 0 : 1));
  }
}

TEST_CASE("of many cubes that read, the one that does not release is found") {
  for (const u32 unordered : {0u, 57u, 98u, 100u}) {
    const auto body = [=](Array<u32> a) {
      a[8 + absolute_pos()] = a[0];
      sync_cube();
      exit_if(unit_pos() != 0);
      Var<u32> ticket;
      if_(cube_pos() == unordered, [&] { ticket = atomic_add(a[1], 1); }).else_([&] {
        ticket = atomic_add(a[1], 1, Order::acq_rel);
      });
      if_(ticket == 99, [&] { a[0] = 1; });
    };
    CHECK(races_in(100, 8, body) == (unordered < 100 ? 1 : 0));
  }
}

TEST_CASE("an atomic of an earlier cube is remembered after one unit here has acquired it") {
  for (const bool both_acquire : {true, false}) {
    const auto body = [=](Array<u32> a) {
      if_(unit_pos() == 0 || both_acquire, [&] { atomic_load(a[1], Order::acquire); });
      atomic_add(a[0], 1, Order::relaxed, Scope::cube);
      sync_cube();
      if_(unit_pos() == 0, [&] { atomic_store(a[1], 1, Order::release); });
    };
    CHECK(races_in(2, 2, body) == (both_acquire ? 0 : 1));
  }
}
