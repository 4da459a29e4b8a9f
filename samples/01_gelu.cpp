// Lesson 1: a kernel is a lambda, and the launch picks its vector width.
//
//   01_gelu          computes GELU on the default device, and checks it against the host
//   01_gelu --show   prints the CUDA C++ that the lambda becomes
#include <cmath>
#include <cstdio>
#include <cube/cube.hpp>
#include <string_view>
#include <vector>

using namespace cube;

namespace {

// A helper is an ordinary template. Given a device value, it adds its arithmetic to the kernel; given a float, it
// computes on the host.
auto gelu(const auto& x) {
  using std::erf;
  return 0.5f * x * (1.0f + erf(x * 0.70710678f));
}

// clang-format off

// The lambda does not run on the device. It runs on the host, and what it does to its parameters is recorded.
// Vector<f32> names no width: the launch takes the widest that the buffers allow, here four floats to an access.
const Kernel gelu_kernel{"gelu", [](Array<const Vector<f32>> input, Array<Vector<f32>> output) {
  const auto i = absolute_pos();
  // C++'s `if` would choose while recording. `if_` chooses on the device, for each unit.
  if_(i < output.size(), [&] { output[i] = gelu(input[i]); });
}};

// clang-format on

constexpr std::size_t count = 4096;

int compute() {
  const Device device = Device::open();
  std::printf("device: %s, %s\n", device.name().c_str(), device.description().c_str());

  std::vector<f32> x(count);
  for (std::size_t i = 0; i < count; ++i) x[i] = 8.0f * static_cast<f32>(i) / count - 4.0f;

  const Buffer<f32> input = device.upload(x);
  const Buffer<f32> output = device.empty<f32>(count);
  device.launch(gelu_kernel, cover(count), input, output);  // One unit for each vector. This only queues the work,
  const std::vector<f32> y = output.download();             // and this waits for it to finish.

  for (std::size_t i = 0; i < count; i += count / 8) std::printf("gelu(%4.1f) = %9.6f\n", x[i], y[i]);
  for (std::size_t i = 0; i < count; ++i) {
    if (std::abs(y[i] - gelu(x[i])) <= 1e-5f) continue;
    std::fprintf(stderr, "01_gelu: gelu(%g) is %g on the device, but %g on the host\n", x[i], y[i], gelu(x[i]));
    return 1;
  }
  std::printf("all %zu results agree with the host\n", count);
  return 0;
}

// `compile` takes what `launch` takes, and a target. It needs no GPU, so the buffers may be on any device.
int show() {
  const Device device = Device::open("check");
  const Buffer<f32> input = device.empty<f32>(count), output = device.empty<f32>(count);
  try {
    std::fputs(compile(gelu_kernel, Target::cuda(90), cover(count), input, output).source().c_str(), stdout);
    return 0;
  } catch (const DeviceError& error) {
    std::fprintf(stderr, "01_gelu: --show needs NVRTC, the CUDA toolkit's run-time compiler.\n%s\n", error.what());
    return 1;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) return compute();
  if (argc == 2 && std::string_view(argv[1]) == "--show") return show();
  std::fputs("usage: 01_gelu [--show]\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "01_gelu: %s\n", error.what());
  return 1;
}
