// Sizes that a user chooses, and that the IR keeps in narrow attributes.
#include <array>
#include <cube/structs.hpp>
#include <cube/tensor_cores.hpp>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class Body>
void run_on_check(const char* name, Body body, u32 units) {
  const Device check = Device::open(name);
  check.launch(Kernel{"sizes", body}, Launch{.units = units}, check.zeros<u32>(1));
  check.sync();
}

TEST_CASE("a finding counts in structs even if one has more than 2^16 elements") {
  using Large = std::array<std::array<u8, 256>, 257>;
  const auto body = [](Array<u32> out) { out[0] = SharedMemory<Large>(2)[1][0][0]; };
  check_error<CheckError>([&] { run_on_check("check", body, 1); }, {"uninitialized", "index 1 of the SharedMemory"});
}

TEST_CASE("a tile of 2^16 rows is refused for its size before a group multiplies a part of it") {
  const auto body = [](Array<u32>) {
    const SharedTile<f16> a(65536, 16), b(8, 16);
    Fragment<Role::sum, f32> sum(16, 8);
    multiply_add_async(a.part({64, 16}, 0, 0), b.transpose(), sum);
    wait_for_multiplies();
  };
  check_error<LaunchError>([&] { run_on_check("check:sm_90", body, 128); }, {"Use smaller tiles"});
}

}  // namespace
