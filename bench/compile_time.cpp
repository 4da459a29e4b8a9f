// How long kernels with very many bounds checks or calls take to compile, for `cpu` and for sm_90.
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

#include "support.hpp"

using namespace cube;

namespace {

/// Records `count` checked accesses in a host loop, and gives a value that depends on all that it has read.
using Shape = Var<u32> (*)(const Tensor<const u32>& in, const Array<u32>& out, u32 count);

Var<u32> loads(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  Var<u32> x;
  for (u32 k = 0; k < count; ++k) x += in[unit_pos() + k];
  return x;
}

Var<u32> stores(const Tensor<const u32>&, const Array<u32>& out, u32 count) {
  for (u32 k = 0; k < count; ++k) out[unit_pos() + 32 * k] = k;
  return 0;
}

Var<u32> gathers(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  Var<u32> x;
  for (u32 k = 0; k < count / 2; ++k) x += in[in[unit_pos() + k]];
  return x;
}

Var<u32> coordinates(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  Var<u32> x;
  for (u32 k = 0; k < count; ++k) x += in(cube_pos() + k / 50, unit_pos() + k % 50);
  return x;
}

Var<u32> shared_and_local(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  const SharedMemory<u32> shared(1024);
  const LocalArray<u32> local(64);
  const Var<u32> j = in[unit_pos()];
  for (u32 k = 0; k < count / 2; ++k) local[(j + k) % in.size()] = shared[j + k % 1000];
  return local[j];
}

/// What it does with each element follows no pattern, so it cannot be rolled into a loop.
Var<u32> irregular(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  Var<u32> x;
  for (u32 k = 0, bits = 1; k < count; ++k) {
    const Var<u32> y = in[unit_pos() + k];
    (bits = bits * 1664525 + 1013904223) >> 31 != 0 ? static_cast<void>(x += y) : static_cast<void>(x ^= y);
  }
  return x;
}

/// A helper of 2,000 operators, with a branch and a read for each hundred, called from `count` places.
Var<u32> calls(const Tensor<const u32>& in, const Array<u32>&, u32 count) {
  const Function helper{"helper", [&](Var<u32> x, const Var<u32>& y) {
                          for (u32 k = 0, bits = 1; k < 500; ++k) {
                            bits = bits * 1664525 + 1013904223;
                            x = bits >> 31 != 0 ? Var<u32>((x * bits + y) ^ (x >> 7))
                                                : Var<u32>(((x ^ bits) - y) * (x | 1));
                            if (k % 25 == 0) if_(x < bits, [&] { x += in[x % 256]; });
                          }
                          return x;
                        }};
  Var<u32> x = in[unit_pos()];
  for (u32 k = 0; k < count; ++k) if_(x != k, [&] { x = helper(x, in[k]); });
  return x;
}

/// With that of the compilers which this process has run.
double all_cpu_seconds() {
  rusage children{};
  getrusage(RUSAGE_CHILDREN, &children);
  const auto seconds = [](timeval time) {
    return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
  };
  return bench::cpu_seconds() + seconds(children.ru_utime) + seconds(children.ru_stime);
}

void report(const char* name, Shape shape, std::initializer_list<u32> counts) {
  const Device cpu = Device::open("cpu");
  const TensorView<u32> in = cpu.zeros<u32>(256 * 256).view({256, 256});
  const Buffer<u32> out = cpu.zeros<u32>(1024);
  const Kernel kernel{name, [shape](Comptime<u32> count, Tensor<const u32> from, Array<u32> to) {
                        to[unit_pos()] = shape(from, to, *count);
                      }};
  for (const u32 count : counts) {
    const double start = all_cpu_seconds();
    cpu.precompile([&](const Stream& stream) { stream.launch(kernel, cover(256), count, in, out); });
    const double middle = all_cpu_seconds();
    compile(kernel, Target::cuda(90), cover(256), count, in, out);
    std::printf("| %s | %u | %.2f | %.2f |\n", name, count, middle - start, all_cpu_seconds() - middle);
  }
}

}  // namespace

int main() try {
  setenv("CUBE_CACHE", "off", 1);  // NOLINT(concurrency-mt-unsafe): there is no other thread yet
  std::puts("| Accesses | Count | `cpu`, s | sm_90, s |\n|---|---|---|---|");
  report("loads", loads, {1'000, 10'000});
  report("stores", stores, {1'000, 10'000});
  report("gathers", gathers, {1'000, 10'000});
  report("coordinates", coordinates, {1'000, 10'000});
  report("shared and local", shared_and_local, {1'000, 10'000});
  report("irregular", irregular, {500, 2'000});
  report("calls", calls, {1, 50});
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
