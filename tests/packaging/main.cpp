// A user's program. It prints the result of a kernel from each translation unit, then whether it can make CUDA code.
#include <cstdio>
#include <vector>

#include "doubling.hpp"

using namespace cube;

int main() {
  const Kernel increment{"increment", [](Array<f32> x) { x[unit_pos()] += 1; }};
  const Launch launch{.cubes = {1}, .units = {4}};

  Device device = Device::open("check");
  const Buffer<f32> values = device.upload(std::vector<f32>{1, 2, 3, 4});
  device.launch(increment, launch, values);
  doubling_device().launch(doubling_kernel(), cover(values.size()), values);
  for (const f32 value : values.download()) std::printf("%g ", value);

  try {
    std::puts(compile(increment, Target::cuda(80), launch, values).ptx().empty() ? "empty PTX" : "made PTX");
  } catch (const DeviceError& error) {
    std::puts(error.what());
  }
}
