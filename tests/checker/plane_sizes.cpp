// The devices check:plane_N, and the findings that depend on the size of a plane.
#include "suspect.hpp"

using namespace cube;
using namespace testing;

namespace {

constexpr u32 all_plane_dims[] = {4, 8, 16, 32, 64};

Device check_with_planes_of(u32 plane_dim) { return Device::open("check:plane_" + std::to_string(plane_dim)); }

}  // namespace

TEST_CASE("check:plane_N has the limits of check, planes of N units, and none of NVIDIA's instructions") {
  const Target plain = Device::open("check").target();
  for (const u32 plane_dim : all_plane_dims) {
    CAPTURE(plane_dim);
    const Device check = check_with_planes_of(plane_dim);
    const Target target = check.target();
    CHECK(check.name() == "check:plane_" + std::to_string(plane_dim));
    CHECK(target.plane_dim() == plane_dim);
    CHECK(target.architecture() == 0);
    CHECK(target.max_cube_dim() == plain.max_cube_dim());
    CHECK(target.max_shared_bytes() == plain.max_shared_bytes());
    CHECK_FALSE((target.has_mma<f16>() || target.has_async_copy() || target.has_tensor_copy()));
  }
  for (const char* const name : {"check:plane_0", "check:plane_2", "check:plane_24", "check:plane_128", "check:plane_"})
    check_error<DeviceError>([&] { Device::open(name); }, {name, "power of two from 4 to 64"});
}

TEST_CASE("one kernel is specialized anew for each size of plane") {
  const Kernel count{"count", [](Array<u32> a) { a[unit_pos()] = plane_sum(Var<u32>(1)); }};
  for (const u32 plane_dim : all_plane_dims) {
    const Device check = check_with_planes_of(plane_dim);
    const Buffer<u32> sums = check.zeros<u32>(131);
    check.launch(count, {.units = 131}, sums);
    std::vector<u32> expected(128, plane_dim);
    expected.resize(131, 3);
    CHECK(sums.download() == expected);
  }
}

TEST_CASE("sync_plane orders a unit only after those of its own plane") {
  for (const u32 plane_dim : all_plane_dims) {
    for (const u32 neighbours : {4u, 8u, 32u, 64u, 128u}) {
      CAPTURE(plane_dim);
      CAPTURE(neighbours);
      const std::string findings = findings_of(check_with_planes_of(plane_dim), {.units = 1024}, [=](Array<u32> a) {
        SharedMemory<u32> s(1024);
        s[unit_pos()] = 1;
        sync_plane();
        a[unit_pos()] = s[unit_pos() ^ (neighbours - 1)];
      });
      CHECK(occurrences(findings, "a data race") == (neighbours > plane_dim ? 1 : 0));
      CHECK(findings.empty() == (neighbours <= plane_dim));
    }
  }
}

TEST_CASE("the remedy for a race offers sync_plane only if both units are in one plane") {
  for (const u32 plane_dim : all_plane_dims) {
    const std::string findings = findings_of(check_with_planes_of(plane_dim), {.units = 64}, [](Array<u32> a) {
      if_(unit_pos() == 40, [&] { a[0] = 1; });
      if_(unit_pos() == 50, [&] { a[0] = 2; });
    });
    check_finding(findings, {"a data race", "unit 40", "unit 50"});
    CHECK(occurrences(findings, "sync_plane() is enough") == (plane_dim >= 32 ? 1 : 0));
  }
}

TEST_CASE("a barrier for the first plane alone is missed exactly if the cube has another") {
  for (const u32 plane_dim : all_plane_dims) {
    CAPTURE(plane_dim);
    const std::string findings = findings_of(check_with_planes_of(plane_dim), {.units = 32}, [](Array<u32> a) {
      if_(plane_pos() == 0, [] { sync_cube(); });
      a[unit_pos()] = 1;
    });
    if (plane_dim >= 32) {
      CHECK(findings == "");
    } else {
      check_finding(findings, {"a barrier that some live units do not reach", "has gone on without it"});
    }
  }
}

TEST_CASE("a barrier that only the last unit misses is found with every size of plane") {
  for (const u32 plane_dim : all_plane_dims) {
    const auto body = [](Array<u32> a) {
      if_(unit_pos() != 127, [] { sync_cube(); });
      a[unit_pos()] = 1;
    };
    check_finding(findings_of(check_with_planes_of(plane_dim), {.units = 128}, body), {"a barrier", "unit 127"});
  }
}

TEST_CASE("a shuffle reads from an absent unit only if the last plane is partial") {
  for (const u32 plane_dim : all_plane_dims) {
    CAPTURE(plane_dim);
    const std::string findings = findings_of(check_with_planes_of(plane_dim), {.units = 48}, [=](Array<u32> a) {
      a[unit_pos()] = plane_broadcast(unit_pos(), plane_dim - 1);
    });
    if (48 % plane_dim == 0) {
      CHECK(findings == "");
    } else {
      check_finding(findings, {"lane that is not there", "from unit " + std::to_string(plane_dim - 1)});
    }
  }
}

TEST_CASE("a profile counts sectors and bank conflicts for each plane") {
  const Kernel kernel{"measured", [](Array<u32> a) {
                        SharedMemory<u32>(2048)[unit_pos() * 32] = 1;
                        a[unit_pos()] = 1;
                      }};
  // Two planes of 4 units each ask for the same sector. Shared memory serves at most 32 units at a time.
  const u64 expected[][3] = {{4, 16, 48}, {8, 8, 56}, {32, 8, 62}, {64, 8, 62}};
  for (const auto& [plane_dim, sectors, conflicts] : expected) {
    const Device check = check_with_planes_of(static_cast<u32>(plane_dim));
    const Profile::Counts total = check.profile(kernel, {.units = 64}, check.zeros<u32>(64)).total();
    CHECK(std::vector{total.shared_accesses, total.sectors_stored, total.bank_conflicts} ==
          std::vector{64 / plane_dim, sectors, conflicts});
  }
}
