// The counts of a profile, and its table.
#include <cube/interop.hpp>

#include "suspect.hpp"

using namespace cube;
using namespace testing;

namespace {

Profile profile_of(int units, const Suspect& body, int skipped = 0) {
  const Device check = Device::open("check");
  const Kernel kernel{"measured", [&](Array<u32> a) { body(a); }};
  return check.profile(kernel, {.units = units}, check.zeros<u32>(4096).slice(skipped, 4096));
}

template <class T>
u64 conflicts_at(u32 stride) {
  const auto body = [=](Array<u32>) { SharedMemory<T>(2048)[unit_pos() * stride] = 1; };
  return profile_of(32, body).total().bank_conflicts;
}

}  // namespace

TEST_CASE("the check device's buffers are aligned as a GPU's are") {
  std::vector<Buffer<u8>> buffers;
  for (const u32 size : {1, 17, 40, 300, 1 << 20}) {
    buffers.push_back(Device::open("check").empty<u8>(size));
    CHECK(reinterpret_cast<std::uintptr_t>(native_pointer(buffers.back())) % 256 == 0);
  }
}

TEST_CASE("a profile counts the bytes asked for and the sectors that hold them") {
  const auto stores = [](int units, u32 stride, int skipped) {
    const Profile::Counts total = profile_of(
                                      units, [=](Array<u32> a) { a[unit_pos() * stride] = 1; }, skipped)
                                      .total();
    return std::vector{total.bytes_stored, total.sectors_stored, total.bytes_loaded};
  };
  CHECK(stores(64, 1, 0) == std::vector<u64>{256, 8, 0});
  CHECK(stores(64, 1, 1) == std::vector<u64>{256, 10, 0});
  CHECK(stores(32, 2, 0) == std::vector<u64>{128, 8, 0});
  CHECK(stores(11, 100, 0) == std::vector<u64>{44, 11, 0});

  const Profile::Counts wide = profile_of(32, [](Array<u32> a) {
                                 const auto vectors = reinterpret<Vector<u32, 8>>(a);
                                 atomic_add(a[4000], lane_sum(vectors[unit_pos()]) + a[0]);
                               }).total();
  CHECK(std::vector{wide.bytes_loaded, wide.sectors_loaded, wide.atomics} == std::vector<u64>{1024 + 128, 64 + 1, 1});
}

TEST_CASE("a profile names the stride of a struct as the cause of needless sectors") {
  using Triple = std::array<f32, 3>;
  const Device check = Device::open("check");
  const auto advice = [&](u32 step) {
    const Kernel kernel{"members", [step](Array<Triple> a) { a[unit_pos() * step][1] = 1; }};
    return check.profile(kernel, {.units = 32}, check.zeros<Triple>(64)).table();
  };
  CHECK(advice(1).find("the stride of its struct, 12 bytes") != std::string::npos);
  CHECK(advice(2).find("neighbouring elements") != std::string::npos);
}

TEST_CASE("a profile counts bank conflicts for every width of access") {
  CHECK(std::vector{conflicts_at<u32>(1), conflicts_at<u32>(2), conflicts_at<u32>(32), conflicts_at<u32>(33)} ==
        std::vector<u64>{0, 1, 31, 0});
  CHECK(std::vector{conflicts_at<u8>(1), conflicts_at<u8>(8), conflicts_at<u16>(2)} == std::vector<u64>{0, 1, 0});
  CHECK(std::vector{conflicts_at<f64>(1), conflicts_at<f64>(2)} == std::vector<u64>{0, 2});
  CHECK(std::vector{conflicts_at<Vector<u32, 4>>(1), conflicts_at<Vector<u32, 4>>(2)} == std::vector<u64>{0, 4});
  const Profile::Counts broadcast = profile_of(32, [](Array<u32> a) {
                                      SharedMemory<u32> s(32);
                                      s[unit_pos()] = 1;
                                      sync_cube();
                                      a[unit_pos()] = s[unit_pos() / 16];
                                    }).total();
  CHECK(std::vector{broadcast.shared_accesses, broadcast.bank_conflicts} == std::vector<u64>{2, 0});
}

TEST_CASE("a profile counts divergent branches and active units by line") {
  const int line = __LINE__ + 3;
  const Profile profile = profile_of(64, [](Array<u32> a) {
    const auto i = unit_pos();
    if_(i < 8, [&] {
      a[i] = 1;  // by a quarter of one plane
    });
    for (auto k : range(i / 48 + 1)) a[64 + i] = select(i % 2 == 0, k, 7);
  });
  const auto at = [&](int wanted) {
    for (const Profile::Line& entry : profile.lines) {
      if (entry.line == wanted) return entry.counts;
    }
    return Profile::Counts{};
  };
  CHECK(std::vector{at(line).branches, at(line).divergent_branches} == std::vector<u64>{2, 1});
  CHECK(at(line + 1).steps > 0);
  CHECK(at(line + 1).active_units == 8 * at(line + 1).steps);
  CHECK(std::vector{at(line + 3).branches, at(line + 3).divergent_branches} == std::vector<u64>{5, 1});
}

TEST_CASE("the table points at the worst line") {
  const int line = __LINE__ + 4;
  const Profile profile = profile_of(32, [](Array<u32> a) {
    SharedMemory<u32> s(1024);
    a[2 * unit_pos()] = 1;
    s[32 * unit_pos()] = 1;
  });
  REQUIRE(profile.worst() != nullptr);
  CHECK(profile.worst()->line == line);
  const std::string table = profile.table();
  for (const std::string& part :
       {"> profile.cpp:" + std::to_string(line), std::string("31 bank conflicts"), std::string("\"measured\"")})
    CHECK_MESSAGE(occurrences(table, part) == 1, table);
  CHECK(profile_of(32, [](Array<u32> a) { a[unit_pos()] = 1; }).worst() == nullptr);
}

TEST_CASE("only the check device profiles, and a faulty kernel throws instead") {
  CHECK_THROWS_AS(profile_of(2, [](Array<u32> a) { a[0] = 1; }), CheckError);
  SKIP_UNLESS(!device().name().starts_with("check"), "another device");
  check_error<Unsupported>([] { device().profile(Kernel{"k", [] {}}, one_unit); }, {"\"k\"", "check"});
}
