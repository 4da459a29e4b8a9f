// Accesses out of range: each Bounds mode, on each kind of container, with each kind of index.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

/// Every way to index something of four elements. They hold 1, 2, 3 and 4, and their neighbours hold 7.
constexpr const char* bounded_things[] = {
    "Array",          "SharedMemory",       "LocalArray",          "slice",       "slice past its parent",
    "slice of slice", "last axis of view",  "first axis of view",  "Tensor axis", "Tensor storage",
    "lane of Vector", "lane of an element", "view past its parent"};

/// Reads element `index` of thing number `which` into `out[0]`, or writes 50 to it. `out[1]` gets the sum of all that
/// it could have touched, other than the buffer.
template <class Index>
auto bounded_access(Bounds bounds) {
  const auto lambda = [](Array<u32> a, Tensor<u32> t, Array<u32> out, Var<u32> which, Var<Index> index,
                         Var<bool> writes) {
    const SharedMemory<u32> before(4), shared(4), after(4);
    const LocalArray<u32> local(4), wide(12);
    const LocalArray<Vector<u32, 4>> vectors(3);
    Vector<u32, 4> vector{1, 2, 3, 4};
    for (const auto k : range(4)) {
      shared[k] = local[k] = wide[4 + k] = k + 1;
      before[k] = after[k] = wide[k] = wide[8 + k] = 7;
    }
    vectors[0] = vectors[2] = 7;
    vectors[1] = vector;

    const auto cases = switch_(which);
    u32 label = 0;
#define ACCESS(element) \
  cases.case_(label++, [&] { if_(writes, [&] { element = 50; }).else_([&] { out[0] = element; }); })
    ACCESS(a[index]);
    ACCESS(shared[index]);
    ACCESS(local[index]);
    ACCESS(wide.slice(4, 8)[index]);
    ACCESS(a.slice(0, 100)[index]);
    ACCESS(wide.slice(2, 8).slice(2, 10)[index]);
    ACCESS(wide.view({3, 4})(1, index));
    ACCESS(wide.slice(4, 12).view({4, 1})(index, 0));
    ACCESS(t(index));
    ACCESS(t[index]);
    ACCESS(vector[index]);
    ACCESS(vectors[1][index]);
    ACCESS(a.view({100, 1})(index, 0));
#undef ACCESS

    Var<u32> sum = lane_sum(vector + vectors[0] + vectors[1] + vectors[2]);
    for (const auto k : range(4)) sum += before[k] + shared[k] + after[k] + local[k];
    for (const auto k : range(12)) sum += wide[k];
    out[1] = sum;
  };
  return Kernel{"bounded", lambda, {.bounds = bounds}};
}

template <class Index>
void check_accesses(Bounds bounds, std::initializer_list<Index> outside) {
  constexpr u32 untouched_sum = 5 * 10 + 6 * 28;
  const std::vector<u32> untouched = {7, 1, 2, 3, 4, 7};
  const auto kernel = bounded_access<Index>(bounds);
  for (u32 which = 0; which < std::size(bounded_things); ++which) {
    INFO(std::string(bounded_things[which]));
    const Buffer<u32> whole = device().upload(untouched), part = whole.slice(1, 5);
    const auto run = [&](Index index, bool writes) {
      const Buffer<u32> out = device().upload({99u, 99u});
      device().launch(kernel, one_unit, part, part, out, which, index, writes);
      return out.download();
    };
    CHECK(run(3, false) == std::vector<u32>{4, untouched_sum});
    for (const Index index : outside) {
      for (const bool writes : {false, true}) {
        INFO("index ", +index, ", writes ", writes);
        if (bounds == Bounds::mask) {
          CHECK(run(index, writes) == std::vector<u32>{writes ? 99u : 0u, untouched_sum});
          CHECK(whole.download() == untouched);
        } else if (bounds == Bounds::report) {
          check_error<BoundsError>([&] { run(index, writes); },
                                   {"bounded", "bounds.cpp:", "index " + std::to_string(index) + " ", "size "});
          CHECK(whole.slice(0, 1).download()[0] == 7);
          CHECK(whole.slice(5, 6).download()[0] == 7);
        } else {
          check_error<Error>([&] { run(index, writes); }, {"bounded", "bounds.cpp:", std::to_string(index)});
        }
      }
    }
    whole.write(untouched);
    const u32 sum = run(3, true)[1];
    CHECK(sum + whole.download()[4] == untouched_sum + 50);
  }
}

void check_bounds_of_every_index(Bounds bounds) {
  check_accesses<i8>(bounds, {4, -1, -128});
  check_accesses<u32>(bounds, {4, 0x40000001, 0xffffffff});
  check_accesses<i64>(bounds, {4, -1, (i64{1} << 32) + 1, INT64_MIN});
}

bool runs_on_check() { return device().name().starts_with("check"); }

}  // namespace

TEST_CASE("Bounds::report names every access out of range") { check_bounds_of_every_index(Bounds::report); }

TEST_CASE("Bounds::mask reads zero and writes nothing") { check_bounds_of_every_index(Bounds::mask); }

TEST_CASE("the check device finds what Bounds::unchecked lets pass") {
  SKIP_UNLESS(runs_on_check(), "the check device");
  check_bounds_of_every_index(Bounds::unchecked);
}

TEST_CASE("the check device finds an unchecked access in a kernel of any mode") {
  SKIP_UNLESS(runs_on_check(), "the check device");
  for (const Bounds bounds : {Bounds::report, Bounds::mask}) {
    const auto check = [&](const std::function<void(Probe&)>& body) {
      check_error<CheckError>([&] { probe(body, {.bounds = bounds}); }, {"bounds.cpp:", "index 8"});
    };
    check([](Probe& p) { p.data.unchecked(8) = 1; });
    check([](Probe& p) { p.data[0] = Vector<u32, 2>().unchecked(p.opaque(8)); });
  }
}

TEST_CASE("a report gives the line, the index and the size") {
  int line = 0;
  const auto kernel = [&](Array<u32> a) {
    const auto inside = a[0];
    line = __LINE__ + 1;
    const auto outside = a[inside];
    a[1] = inside + outside;
  };
  try {
    run_on<u32>({77, 0, 0}, kernel);
    FAIL("it did not throw");
  } catch (const BoundsError& error) {
    check_error<BoundsError>([&] { throw error; },
                             {"bounds.cpp:" + std::to_string(line) + ":", "under_test", "index 77", "size 3"});
  }
}

TEST_CASE("host indices, axes, empty containers and compound assignments are checked too") {
  const std::function<void(Probe&)> accesses[] = {
      [](Probe& p) { p.equal(p.data[-1], 0); },
      [](Probe& p) { p.equal(p.data[u64{1} << 32], 0); },
      [](Probe& p) { p.equal(p.data[8]++, 0); },
      [](Probe& p) { p.equal(Vector<u32, 2>(5)[2], 0); },
      [](Probe& p) { p.equal((Vector<u32, 1>(5) + 1)[p.opaque(1)], 0); },
      [](Probe& p) {
        p.equal(p.data.view({2, 4}).shape(2), 0);
      },
      [](Probe& p) {
        p.equal(p.data.view({2, 4}).stride(p.opaque(-1)), 0);
      },
      [](Probe& p) { p.equal(SharedMemory<u32>(0)[0], 0); },
      [](Probe& p) { p.equal(LocalArray<Vector<u8, 4>>(0)[p.opaque(0)][1], 0); },
      [](Probe& p) { p.equal(p.data.slice(p.opaque(3), 1)[0], 0); },
      [](Probe& p) { p.equal(p.data.slice(p.opaque(-1), 3)[0], 0); },
      [](Probe& p) { p.equal(p.data.slice(p.opaque(u64{1} << 32), u64{1} << 33)[0], 0); },
      [](Probe& p) { p.equal(p.data.slice(1, p.opaque(-1))[0], 0); },
      [](Probe& p) { p.equal(p.data.view({p.opaque(-1)})(0), 0); },
      [](Probe& p) {
        p.equal(p.data.view({2, p.opaque(0xffffffffu)})(1, 2), 0);
      },
      [](Probe& p) {
        p.equal(p.data.view({1 << 20, 1 << 20})(1 << 12, 0), 0);
      },
      [](Probe& p) {
        p.equal(p.data.view({2, p.opaque(1 << 16), 1 << 16})(1, 0, 0), 0);
      },
  };
  probe(
      [&](Probe& p) {
        for (const auto& access : accesses) access(p);
      },
      {.bounds = Bounds::mask});
  for (const auto& access : accesses) {
    INFO("access ", &access - accesses);
    check_error<BoundsError>([&] { probe(access); }, {"bounds.cpp:"});
  }
}

TEST_CASE("check_bounds fails the launch with the author's message, whatever the Bounds") {
  const int line = __LINE__ + 2;
  const auto body = [](Var<i64> row, Array<u32> a) {
    if_(check_bounds(row, a.size() - 1, "row {} is not one of the {size} rows"), [&] { a[row] = 7; });
    a[3] = cast<u32>(check_bounds(cast<u8>(row), 256, "byte {}"));
  };
  for (const Bounds bounds : {Bounds::report, Bounds::mask, Bounds::unchecked}) {
    const auto run = [&](i64 row) {
      const Buffer<u32> a = device().zeros<u32>(4);
      device().launch(Kernel{"rows", body, {.bounds = bounds}}, one_unit, row, a);
      return a.download();
    };
    CHECK(run(2) == std::vector<u32>{0, 0, 7, 1});
    for (const i64 row : {i64{3}, i64{-1}, i64{1} << 32}) {
      check_error<BoundsError>([&] { run(row); }, {"bounds.cpp:" + std::to_string(line),
                                                   "row " + std::to_string(row) + " is not one of the 3 rows"});
    }
  }
  check_error<TraceError>([] { probe([](Probe& p) { check_bounds(p.data[0], 3, "too large"); }); },
                          {"bounds.cpp:", "too large", "{}"});
}

TEST_CASE("an empty buffer has no element") {
  const auto copy = [](Array<Vector<u32>> from, Array<Vector<u32>> to) {
    to[0] = from[0];
    from[0] = 1;
  };
  for (const Buffer<u32>& none : {device().zeros<u32>(0), Buffer<u32>(), device().zeros<u32>(8).slice(8, 8)}) {
    const Buffer<u32> out = device().upload({5u, 5u, 5u, 5u});
    device().launch(Kernel{"masked", copy, {.bounds = Bounds::mask}}, one_unit, none, out);
    CHECK(out.download() == std::vector<u32>(4));
    device().launch(Kernel{"reported", copy}, one_unit, none, out);
    check_error<BoundsError>([] { device().sync(); }, {"index 0", "size 0"});
  }
}

TEST_CASE("a failed read ends a loop that waits for a value, and holds up no barrier") {
  const auto search = [](Array<u32> a) {
    Var<u32> i = unit_pos();
    while_([&] { return a[i] != 5; }, [&] { ++i; });
    sync_cube();
    a[0] = i;
  };
  const auto leave = [](Array<u32> a) {
    if_(unit_pos() == plane_dim() + plane_dim() / 4, [&] {
      a[9] = 1;
      exit_();
    });
    sync_cube();
  };
  const Launch two_planes{.units = 2 * device_plane_dim()};
  check_error<BoundsError>([&] { run_on<u32>({1, 5, 3}, search, {}, two_planes); }, {"size 3"});
  check_error<BoundsError>([&] { run_on<u32>({1, 5, 3}, leave, {}, two_planes); }, {"index 9"});
}

TEST_CASE("a slice that begins before its parent holds the elements that lie within it") {
  const auto stencil = [](Array<u32> a) {
    const auto i = cast<i32>(unit_pos());
    const Slice<const u32> around = a.slice(0, 4).slice(i - 1, i + 2);
    a[4 + i] = around[0] + around.slice(1, 9)[0] + around.view({3})(2) + around.slice(1, 9)[2];
  };
  const Launch four{.units = 4};
  CHECK(run_on<u32>({1, 10, 100, 1000, 0, 0, 0, 0}, stencil, {.bounds = Bounds::mask}, four) ==
        std::vector<u32>{1, 10, 100, 1000, 11, 111, 1110, 1100});
  check_error<BoundsError>(
      [] {
        run_on<u32>({1, 2}, [](Array<u32> a) { a.slice(-1, 2)[0] = 1; });
      },
      {"index -1", "argument 1"});
}

TEST_CASE("a loop that waits for a unit whose access failed still ends") {
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> found(1);
    Var<u32> i;
    loop([&] {
      if_(unit_pos() == 0, [&] { found[0] = a[i++]; });
      sync_cube();
      break_if(found[0] != 0);
      sync_cube();
    });
  };
  check_error<BoundsError>([&] { run_on<u32>({0, 0}, body, {}, {.units = 40}); }, {"index 2"});
}

TEST_CASE("a loop ends although the unit whose access failed is waiting behind it") {
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> step(1);
    if_(unit_pos() == plane_dim(), [&] { step[0] = a[a.size()]; });
    sync_cube();
    if_(unit_pos() == 0, [&] { while_([&] { return atomic_add(a[0], step[0]) < 100; }, [] {}); });
    sync_cube();
  };
  check_error<BoundsError>([&] { run_on<u32>({0, 0}, body, {}, {.units = 2 * device_plane_dim()}); }, {"index 2"});
}
