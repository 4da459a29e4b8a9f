// cube's side of the comparisons in this folder: compiles or runs a kernel or a network, as the Python scripts ask.
#include <cstdio>
#include <ctime>
#include <cube/ops/attention.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../samples/resnet/network.hpp"
#include "../../samples/tiles/attention.hpp"
#include "../../samples/tiles/matmul.hpp"
#include "../../samples/tiles/softmax.hpp"

namespace bench {
namespace {

using namespace cube;
using std::filesystem::path;
using Shape = std::vector<u64>;

constexpr const char* usage = R"(usage: bench_tiles sm_NN|run FOLDER matmul M N K ROWS COLUMNS DEPTH STAGES UNITS
       bench_tiles sm_NN|run FOLDER attention HEADS TOKENS D QUERIES KEYS STAGES UNITS
       bench_tiles run FOLDER ops::attention HEADS TOKENS D IS_CAUSAL
       bench_tiles run FOLDER resnet IMAGES HEIGHT WIDTH
sm_NN writes kernel.cubin and kernel.ir to the folder, and prints the CPU seconds that compiling took.
run reads the inputs from the files 0, 1 and 2 there, writes the file out, and prints "ready". Then, for each count on
stdin, it launches that many times and prints the seconds of one launch. The status 3 means that the kernel does not
fit the GPU. The files hold bf16, but for resnet f32: its images are channels-last, and each of its weights is in a
file of the tensor's name.)";

/// The samples' attention takes its scale as an argument, so any value compiles to the same code.
constexpr f32 any_scale = 1;

constexpr u64 resnet_classes = 1000;

struct Request {
  path folder;
  std::string kernel;
  std::vector<u32> numbers;

  bool is(const char* name, std::size_t count) const { return kernel == name && numbers.size() == count; }
  lessons::MatmulTiling matmul_tiling() const { return {numbers[3], numbers[4], numbers[5], numbers[6], numbers[7]}; }
  lessons::AttentionTiling attention_tiling() const { return {numbers[3], numbers[4], numbers[5], numbers[6]}; }
};

TensorView<bf16> empty(const Device& device, const Shape& shape) {
  u64 size = 1;
  for (const u64 extent : shape) size *= extent;
  return device.empty<bf16>(size).view(shape);
}

void write(const path& file, std::string_view bytes) {
  if (!(std::ofstream(file, std::ios::binary) << bytes << std::flush))
    throw std::runtime_error("cannot write " + file.string());
}

/// Fills `values` with the file's elements from number `first` on.
template <class T>
void read(const path& file, std::size_t first, std::span<T> values) {
  if (!std::ifstream(file, std::ios::binary)
           .seekg(static_cast<std::streamoff>(first * sizeof(T)))
           .read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(values.size_bytes())))
    throw std::runtime_error("cannot read " + file.string());
}

template <class T>
TensorView<T> read(const Device& device, const path& file, const Shape& shape) {
  std::vector<T> values(file_size(file) / sizeof(T));
  read<T>(file, 0, values);
  return device.upload(values).view(shape);
}

void compile_sample(const Request& request, const Target& target) {
  const Device device = Device::open("cpu");
  const auto timed = [&](const auto& kernel, const Launch& launch, const auto&... arguments) {
    const std::clock_t start = std::clock();
    const Compiled compiled = compile(kernel, target, launch, arguments...);
    std::printf("%f\n", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    write(request.folder / "kernel.cubin", compiled.cubin());
    write(request.folder / "kernel.ir", compiled.ir());
  };
  // This loads NVRTC, which is left out of the time as Triton's start is.
  compile(lessons::softmax_kernel, target, {}, 1024, device.empty<f32>(1024).view({1, 1024}),
          device.empty<f32>(1024).view({1, 1024}));

  if (request.is("matmul", 8)) {
    const u64 m = request.numbers[0], n = request.numbers[1], k = request.numbers[2];
    const lessons::MatmulTiling tiling = request.matmul_tiling();
    timed(lessons::matmul_kernel<bf16>, lessons::matmul_launch(m, n, tiling), tiling, empty(device, {m, k}),
          empty(device, {k, n}), empty(device, {m, n}));
  } else if (request.is("attention", 7)) {
    const Shape shape{request.numbers[0], request.numbers[1], request.numbers[2]};
    const lessons::AttentionTiling tiling = request.attention_tiling();
    timed(lessons::attention_kernel<bf16>, lessons::attention_launch(shape[0], shape[1], tiling), tiling,
          std::bit_ceil(shape[2]), empty(device, shape), empty(device, shape), empty(device, shape),
          empty(device, shape), any_scale);
  } else {
    throw std::runtime_error(usage);
  }
}

/// Python decides when a batch runs, so that it can take turns with the peer's. `launch(stream)` returns its output.
void serve(const Request& request, const Device& device, const auto& launch) {
  const std::vector values = launch(device.default_stream()).download();
  write(request.folder / "out", {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()});
  std::cout << "ready\n" << std::flush;

  // A short kernel takes the GPU less time than the host needs to queue it, so a batch is a graph, as the peer's is.
  for (int count = 0; std::cin >> count;) {
    const Graph batch = device.capture([&](const Stream& stream) {
      for (int i = 0; i < count; ++i) launch(stream);
    });
    device.replay(batch);
    const Event start = device.record();
    device.replay(batch);
    std::cout << device.record().seconds_since(start) / count << '\n' << std::flush;
  }
}

void run(const Request& request) {
  const Device device = Device::open();
  const auto input = [&](const char* name, const Shape& shape) {
    return read<bf16>(device, request.folder / name, shape);
  };
  if (request.is("matmul", 8)) {
    const u64 m = request.numbers[0], n = request.numbers[1], k = request.numbers[2];
    const auto a = input("0", {m, k}), b = input("1", {k, n}), out = empty(device, {m, n});
    serve(
        request, device, [&](const Stream& on) -> const auto& {
          lessons::matmul(on, a, b, out, request.matmul_tiling());
          return out;
        });
  } else if (request.is("attention", 7) || request.is("ops::attention", 4)) {
    const Shape shape{request.numbers[0], request.numbers[1], request.numbers[2]};
    const auto q = input("0", shape), k = input("1", shape), v = input("2", shape), out = empty(device, shape);
    serve(
        request, device, [&](const Stream& on) -> const auto& {
          if (request.kernel == "attention") {
            lessons::attention(on, q, k, v, out, request.attention_tiling());
          } else {
            ops::attention(on, q, k, v, out, {.causal = request.numbers[3] != 0});
          }
          return out;
        });
  } else if (request.is("resnet", 3)) {
    const auto weights = [&](const std::string& name, const llm::Shape&) {
      return [file = request.folder / name](std::size_t first, std::span<f32> values) { read(file, first, values); };
    };
    const resnet::Network network(device, weights, resnet_classes);
    const Shape shape{request.numbers[0], request.numbers[1], request.numbers[2], 3};
    const resnet::Images images = read<f32>(device, request.folder / "0", shape).permute({0, 3, 1, 2});
    serve(request, device, [&](const Stream& on) { return network.run(on, images); });
  } else {
    throw std::runtime_error(usage);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  if (argc < 4) throw std::runtime_error(usage);
  const std::string mode = argv[1];
  Request request{argv[2], argv[3], {}};
  for (int i = 4; i < argc; ++i) request.numbers.push_back(static_cast<u32>(std::stoul(argv[i])));
  if (mode == "run") {
    run(request);
  } else if (mode.starts_with("sm_")) {
    compile_sample(request, Target::cuda(std::stoi(mode.substr(3))));
  } else {
    throw std::runtime_error(usage);
  }
} catch (const cube::TraceError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 3;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
