// The steps of simulations on the cpu device, beside plain loops on the same memory: particles in arrays of structs,
// and stencils. All results are compared. Run it with CUBE_THREADS=1.
#include <cstdio>
#include <cube/geometry.hpp>
#include <cube/interop.hpp>

#include "cpu/loops.hpp"
#include "cpu/timing.hpp"

namespace bench {
namespace {

using Point = Vec3<f32>;
using Work = std::function<void()>;

/// Both sides turn `in` into `out`.
template <class T>
void report(const char* name, const Buffer<T>& in, const Buffer<T>& out, const Work& kernel, Loop* loop) {
  const auto on_floats = [&](CUstream_st*, const T* from, T* to) {
    loop(reinterpret_cast<const f32*>(from), reinterpret_cast<f32*>(to));
  };
  const Work peer = [&] { call_native(out.device(), on_floats, in, out); };
  const auto result_of = [&, before = out.download()](const Work& work) {
    out.write(before);
    work();
    std::vector<f32> floats(out.size() * sizeof(T) / sizeof(f32));
    std::memcpy(floats.data(), out.download().data(), out.size() * sizeof(T));
    return floats;
  };
  expect_near(result_of(kernel), result_of(peer), 1e-5);
  const std::vector<double> times = best_times(out.device(), {kernel, peer});
  std::printf("| %s | %.2f | %.2f |\n", name, 1e3 * times[0], times[0] / times[1]);
}

void time_particles(const Device& device) {
  const Kernel step{"step", [](Array<const Point> velocity, Array<Point> position) {
                      const auto i = absolute_pos();
                      if_(i < position.size(), [&] {
                        const Var<Point> moved = position[i] + velocity[i] * 0.01;
                        position[i] = moved * (1 / (1 + dot(moved, moved)));
                      });
                    }};
  const Buffer<Point> velocity = device.upload(std::vector<Point>(particles, {1, -2, 0.5}));
  const Buffer<Point> position = device.upload(std::vector<Point>(particles, {0.25, 0.5, 1}));
  report(
      "particles of three floats", velocity, position,
      [&] { device.launch(step, cover(particles), velocity, position); }, loops::particle_step);
}

void time_stencils(const Device& device) {
  const Kernel five{"five", [](Tensor<const f32> x, Tensor<f32> y) {
                      const auto j = absolute_pos_x(), i = absolute_pos_y();
                      exit_if(j == 0 || i == 0 || j + 1 >= x.shape(1) || i + 1 >= x.shape(0));
                      y(i, j) = 0.2f * (x(i, j) + x(i, j - 1) + x(i, j + 1) + x(i - 1, j) + x(i + 1, j));
                    }};
  const Kernel seven{"seven", [](Tensor<const f32> x, Tensor<f32> y) {
                       const auto k = absolute_pos_x(), j = absolute_pos_y(), i = absolute_pos_z();
                       exit_if(k == 0 || j == 0 || i == 0);
                       exit_if(k + 1 >= x.shape(2) || j + 1 >= x.shape(1) || i + 1 >= x.shape(0));
                       y(i, j, k) = 0.125f * (x(i, j, k) + x(i, j, k - 1) + x(i, j, k + 1) + x(i, j - 1, k) +
                                              x(i, j + 1, k) + x(i - 1, j, k) + x(i + 1, j, k));
                     }};
  const Buffer<f32> x = noise(device, count), y = device.zeros<f32>(count);
  const std::vector<int> square{side, side}, box{box_side, box_side, box_length};
  for (const int width : {32, 256}) {
    const Dim3 units{width, 256 / width};
    const std::string cubes = detail::text({", cubes of ", units.x, " × ", units.y});
    report(("5-point stencil" + cubes).c_str(), x, y,
           [&] {
             device.launch(five, cover_units({side, side}, units), x.view(square), y.view(square));
           },
           loops::stencil);
    report(("7-point stencil" + cubes).c_str(), x, y,
           [&] {
             device.launch(seven, cover_units({box_length, box_side, box_side}, units), x.view(box), y.view(box));
           },
           loops::box_stencil);
  }
}

}  // namespace
}  // namespace bench

int main() try {
  const cube::Device device = cube::Device::open("cpu");
  std::printf("%s\n\n| Kernel | ms | Over plain loop |\n|---|---|---|\n", device.description().c_str());
  bench::time_particles(device);
  bench::time_stencils(device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_cpu_simulation: %s\n", error.what());
  return 1;
}
