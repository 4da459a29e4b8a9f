// Lesson 3: variables, data-dependent loops, and values known while tracing. It draws the Mandelbrot set.
//
//   03_mandelbrot [OUT.png]   OUT defaults to mandelbrot.png
#include <cstdio>
#include <cube/cube.hpp>
#include <string>
#include <vector>

#include "picture.hpp"

using namespace cube;

namespace {

// A struct of device values is only a way to group them while tracing. The device sees two floats.
struct Complex {
  Var<f32> re, im;
};

// How many steps of z = z * z + c stay within the circle of radius 2, up to `limit`.
Var<u32> steps_to_escape(const Complex& c, int limit) {
  Complex z;  // A Var starts as zero, and can change. A name declared `auto` cannot.
  Var<u32> steps;
  // The condition is a lambda, because it is evaluated again before each iteration. Each unit leaves the loop on its
  // own.
  while_([&] { return steps < limit && z.re * z.re + z.im * z.im <= 4; },
         [&] {
           z = {z.re * z.re - z.im * z.im + c.re, 2 * z.re * z.im + c.im};
           ++steps;
         });
  return steps;
}

// A Var parameter may differ in each launch. A Comptime one is compiled in, and each value gets its own code.
void count_steps(Var<f32> left, Var<f32> top, Var<f32> pitch, Comptime<int> limit, Tensor<u32> steps) {
  const auto x = absolute_pos_x(), y = absolute_pos_y();
  exit_if(y >= steps.shape(0) || x >= steps.shape(1));  // The device's `return`.
  steps(y, x) = steps_to_escape({left + cast<f32>(x) * pitch, top - cast<f32>(y) * pitch}, *limit);
}

// A vector of a fixed width holds one pixel. Arithmetic works on all its lanes, and a scalar is broadcast to them.
void colour(Array<const u32> steps, Comptime<int> limit, Array<Vector<u8, 4>> pixels) {
  const auto i = absolute_pos();
  exit_if(i >= pixels.size());
  const Vector<f32, 4> phase{0.0f, 0.6f, 1.2f, 0.0f};
  const auto shade = 127.5f - 127.5f * cos(0.8f * sqrt(cast<f32>(steps[i])) - 1.2f + phase);
  Vector<u8, 4> pixel = select(steps[i] == *limit, 0, cast<u8>(shade));
  pixel[3] = 255;
  pixels[i] = pixel;
}

// Without `.fuse = false` the device may round a * b + c once, and near the set's edge one bit changes the count.
const Kernel count_kernel{"count_steps", count_steps, {.fuse = false}};
const Kernel colour_kernel{"colour", colour};

constexpr int width = 720, height = 600, limit = 128;
constexpr f32 left = -2.125f, top = 1.171875f, pitch = 1.0f / 256;

// Rounds to f32 at this point, even where the host's compiler would rather fuse.
f32 rounded(f32 x) {
  const volatile f32 stored = x;
  return stored;
}

u32 steps_on_host(int x, int y) {
  const f32 c_re = left + static_cast<f32>(x) * pitch, c_im = top - static_cast<f32>(y) * pitch;
  u32 steps = 0;
  for (f32 re = 0, im = 0; steps < limit; ++steps) {
    const f32 re2 = rounded(re * re), im2 = rounded(im * im);
    if (re2 + im2 > 4) break;
    im = rounded(2 * re * im) + c_im;
    re = re2 - im2 + c_re;
  }
  return steps;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("usage: 03_mandelbrot [OUT.png]\n", stderr);
    return 2;
  }
  const std::string path = argc == 2 ? argv[1] : "mandelbrot.png";
  expect_png_name(path);

  const Device device = Device::open();
  const Buffer<u32> steps = device.empty<u32>(width * height);
  const Buffer<u8> pixels = device.empty<u8>(4 * steps.size());
  // Launches run in order, so the second sees what the first wrote.
  device.launch(count_kernel, cover_units({width, height}, {16, 16}), left, top, pitch, limit,
                steps.view({height, width}));
  device.launch(colour_kernel, cover_units(steps.size()), steps, limit, pixels);

  const std::vector<u32> counts = steps.download();
  const Picture picture{width, height, 4, pixels.download()};
  for (int i = 0; i < width * height; ++i) {
    const u8* const pixel = &picture.bytes[4 * i];
    const bool is_black = pixel[0] == 0 && pixel[1] == 0 && pixel[2] == 0;
    if (counts[i] != steps_on_host(i % width, i / width) || is_black != (counts[i] == limit) || pixel[3] != 255) {
      throw std::runtime_error("the device and the host disagree on pixel " + std::to_string(i));
    }
  }
  save_png(picture, path);
  std::printf("drew %d x %d pixels on %s, and every count agrees with the host\nwrote %s\n", width, height,
              device.name().c_str(), path.c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "03_mandelbrot: %s\n", error.what());
  return 1;
}
