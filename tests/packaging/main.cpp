// A user's program. It prints the result of a kernel from each translation unit, the devices that it was built with,
// and whether it can compile for a GPU.
#include <cstdio>
#include <string>
#include <vector>

#include "doubling.hpp"

using namespace cube;

int main() try {
  const Kernel increment{"increment", [](Array<f32> x) { x[unit_pos()] += 1; }};
  const Launch launch{.cubes = {1}, .units = {4}};

  const Device device = Device::open();
  const Buffer<f32> values = device.upload(std::vector<f32>{1, 2, 3, 4});
  device.launch(increment, launch, values);
  doubling_device().launch(doubling_kernel(), cover(values.size()), values);
  for (const f32 value : values.download()) std::printf("%g ", value);

  std::printf("on");
  for (const std::string& name : Device::names()) std::printf(" %s", name.c_str());
  std::printf(": ");

  try {
    precompile(Target::cuda(80), [&](const Stream& stream) { stream.launch(increment, launch, stream.empty<f32>(4)); });
    std::puts(compile(increment, Target::cuda(80), launch, values).ptx().empty() ? "empty PTX" : "made PTX");
  } catch (const DeviceError& error) {
    std::puts(error.what());
  }
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
