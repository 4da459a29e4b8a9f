// Opening devices by name.
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("one name is one device") {
  CHECK(Device::open(device().name()) == device());
  CHECK(Device::open("check").name() == "check");
  CHECK(Device::open("check:sm_90") == Device::open("check"));
  CHECK(Device::open("check:sm_80") != Device::open("check"));
  if (device().name() == "cuda:0") CHECK(Device::open("cuda") == device());

  const Buffer<u32> buffer = device().upload({1u});
  Device::open(device().name()).launch(Kernel{"shared", [](Array<u32> a) { a[0] += 1; }}, one_unit, buffer);
  CHECK(buffer.download() == std::vector<u32>{2});
}

TEST_CASE("a name never falls back: the error says what is missing") {
  for (const char* name :
       {"", "gpu", "CUDA", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999", "check:", "check:80", "check:sm_50"}) {
    check_error<DeviceError>([&] { Device::open(name); }, {std::string("\"") + name + "\"", "cuda:N", "check"});
  }
  check_error<DeviceError>([] { Device::open("cuda:999"); }, {"cuda:999"});
}

TEST_CASE("CUBE_DEVICE chooses the device, and does not fall back either") {
  {
    const ScopedVariable chosen("CUBE_DEVICE", "check:sm_75");
    CHECK(Device::open().name() == "check:sm_75");
  }
  const ScopedVariable chosen("CUBE_DEVICE", "cuda:999");
  check_error<DeviceError>([] { Device::open(); }, {"cuda:999", "CUBE_DEVICE"});
}

TEST_CASE("check has the limits of an H100, or of the target that it names") {
  const Kernel kernel{"tile", [](Array<u8> out) {
                        const SharedMemory<u8> tile(200 * 1024);
                        tile[out[0]] = static_cast<u8>(target().architecture());
                        out[0] = tile[0];
                      }};
  const Device h100 = Device::open("check"), a100 = Device::open("check:sm_80");
  CHECK(h100.target().max_shared_bytes() == 227 * 1024);
  const Buffer<u8> out = h100.zeros<u8>(1);
  h100.launch(kernel, one_unit, out);
  CHECK(out.download() == std::vector<u8>{90});
  check_error<LaunchError>([&] { a100.launch(kernel, one_unit, a100.zeros<u8>(1)); }, {"sm_80", "204800", "166912"});
}

TEST_CASE("a kernel runs on any device, but a buffer only on its own") {
  const Kernel kernel{"copy", [](Array<const u32> from, Array<u32> to) { to[0] = from[0]; }};
  const Device other = Device::open(device().name() == "check:sm_86" ? "check" : "check:sm_86");
  for (const Device& each : {device(), other}) {
    const Buffer<u32> to = each.zeros<u32>(1);
    each.launch(kernel, one_unit, each.upload({4u}), to);
    CHECK(to.download() == std::vector<u32>{4});
  }
  check_error<LaunchError>([&] { device().launch(kernel, one_unit, device().upload({4u}), other.zeros<u32>(1)); },
                           {"argument 2", other.name(), device().name()});
}
