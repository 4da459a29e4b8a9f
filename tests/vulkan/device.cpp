// What is particular to the vulkan device: its names, the drivers that it refuses, and the limits of Vulkan that it
// hides.
#include <cube/interop.hpp>

#include "support/child.hpp"
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

TEST_CASE("the first device has two names, and one that is missing says which there are") {
  CHECK(Device::open("vulkan") == Device::open("vulkan:0"));
  CHECK(std::ranges::count(Device::names(), "vulkan:0") == 1);
  CHECK(occurrences(describe_system(), "vulkan:0 is llvmpipe") == 1);
  check_error<DeviceError>([] { Device::open("vulkan:7"); }, {"vulkan:7", "the last Vulkan device here is vulkan:0"});
}

TEST_CASE("child: opens vulkan" * doctest::skip()) { Device::open("vulkan"); }

TEST_CASE("a driver whose subgroups are not as large as it says is refused") {
  const ScopedVariable width("LP_NATIVE_VECTOR_WIDTH", "1024");
  const ChildOutcome outcome = run_child("opens vulkan");
  CHECK(outcome.status != 0);
  CHECK(outcome.count("says that a subgroup has 32") == 1);
}

TEST_CASE("without a driver, opening the device says what to install") {
  const ScopedVariable drivers("VK_DRIVER_FILES", "/nonexistent.json");
  CHECK(run_child("opens vulkan").count("Install your GPU's") == 1);
}

TEST_CASE("child: opens the default device" * doctest::skip()) { CHECK(Device::open().name() == "cpu"); }

TEST_CASE("a software driver is never the default") {
  const ScopedVariable chosen("CUBE_DEVICE", ""), gpus("CUDA_VISIBLE_DEVICES", "");
  const ChildOutcome outcome = run_child("opens the default device");
  CHECK(outcome.status == 0);
  CHECK(outcome.count("the software driver llvmpipe") == 1);
}

TEST_CASE("a grid may be longer along x than one dispatch") {
  constexpr u32 cubes = 2 * 65535 + 7;
  const auto body = [](Array<u32> a) { a[cube_pos()] = cube_count_x() - cube_pos_x() + cube_pos_y(); };
  std::vector<u32> expected(std::size_t{2} * cubes);
  for (u32 i = 0; i < expected.size(); ++i) expected[i] = cubes - i % cubes + i / cubes;
  CHECK(run_on(std::vector<u32>(expected.size()), body, {}, {.cubes = {cubes, 2}}) == expected);
}

TEST_CASE("a kernel that fills the shared memory is refused if its barriers need a vote") {
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> all(target().max_shared_bytes() / 4);
    exit_if(unit_pos() == a[1]);
    all[unit_pos()] = 1;
    sync_cube();
    if_(a[1] == 0, [&] { sync_cube(); });
    a[2 + unit_pos()] = all[1];
  };
  check_error<LaunchError>([&] { run_on(std::vector<u32>(66), body, {}, {.units = 64}); },
                           {"takes all 32768 bytes", "16 more"});
}

TEST_CASE("a buffer larger than the staging block comes back whole") {
  const std::vector<u32> values = iota<u32>((std::size_t{5} << 20) + 3);
  CHECK((device().upload(values).download() == values));
}

TEST_CASE("a graph longer than one submission runs whole and in order") {
  const Kernel step{"step", [](Array<u32> a, Var<u32> k) { a[0] = a[0] * 3 + k; }};
  const Buffer<u32> state = device().zeros<u32>(1);
  const Graph graph = device().capture([&](const Stream& stream) {
    for (u32 k = 0; k < 300; ++k) stream.launch(step, one_unit, state, k);
  });
  u32 expected = 0;
  for (u32 k = 0; k < 600; ++k) expected = expected * 3 + k % 300;
  device().replay(graph);
  device().replay(graph);
  CHECK(state.download()[0] == expected);
}

TEST_CASE("memory that is freed is used again without a wait") {
  device().trim();
  const u64 before = device().memory_usage().reserved, bytes = u64{8} << 20;
  for (int round = 0; round < 20; ++round)
    static_cast<void>(device().zeros<u8>(bytes - 1000 * static_cast<u64>(round)));
  CHECK(device().memory_usage().reserved <= before + bytes);
  device().trim();
  CHECK(device().memory_usage().reserved == before);
}

TEST_CASE("compile gives SPIR-V with the user's lines") {
  const u32 line = __LINE__ + 1;
  const Kernel kernel{"lines", [](Array<u32> a) { a[0] = 1; }};
  const std::vector<u32> words = compile(kernel, device().target(), one_unit, device().zeros<u32>(1)).spirv();
  constexpr u32 magic = 0x07230203, op_line = 4 << 16 | 8;
  REQUIRE(words.at(0) == magic);
  bool has_line = false;
  for (std::size_t at = 5; at < words.size(); at += words[at] >> 16)
    has_line |= words[at] == op_line && words[at + 2] == line;
  CHECK(has_line);
  CHECK(occurrences({reinterpret_cast<const char*>(words.data()), 4 * words.size()}, __FILE__) == 1);
}

TEST_CASE("what a device lacks is refused by name, and the rest does without it") {
  detail::Capabilities lacking = detail::capabilities_of(device().target());
  lacking.types = lacking.types.without(detail::Scalar::f64);
  lacking.fma_types = {};
  lacking.spirv.has_wide_shared_atomics = false;
  const auto module_of = [&](auto body) {
    return compile(Kernel{"lacking", body}, detail::make_target(lacking), one_unit, device().zeros<f32>(4)).spirv();
  };
  check_error<Unsupported>([&] { module_of([](Array<f32> a) { a[0] = cast<f32>(cast<f64>(a[1]) / 3); }); },
                           {"f64", "has_type"});
  check_error<Unsupported>([&] { module_of([](Array<f32>) { atomic_add(SharedMemory<u64>(1)[0], 1); }); },
                           {"device.cpp", "shaderSharedInt64Atomics"});

  const std::vector<u32> words =
      module_of([](Array<f32> a) { print("{}", tgamma(fma(a[0], a[1], pow(a[2], sin(a[3]))))); });
  const u32 needs_f64[] = {2 << 16 | 17, 10};
  CHECK(std::search(words.begin(), words.end(), std::begin(needs_f64), std::end(needs_f64)) == words.end());
}

TEST_CASE("other code gets no pointer or stream") {
  const Buffer<f32> buffer = device().zeros<f32>(4);
  check_error<Unsupported>([&] { static_cast<void>(native_pointer(buffer)); }, {"vulkan", "Copy through the host"});
  check_error<Unsupported>([&] { static_cast<void>(native_stream(device())); }, {"vulkan"});
}

}  // namespace
