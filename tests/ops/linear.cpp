// linear in a program: its input's types, a long k, graphs, what it compiles, and what it asks of a GPU.
#include "meter.hpp"
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

ops::Weights filled_weights(u64 rows, u64 columns, ops::WeightFormat format, f32 value) {
  ops::Weights weights(device(), rows, columns, format);
  ops::quantize(device().upload({value}).view({rows, columns}, {0, 0}), weights);
  return weights;
}

TEST_CASE("rows of bf16 are multiplied by any format, and do not round weights of f32") {
  const f32 fine = 1 + 0x1p-12F;
  for (const u64 rows : {2, 17}) {
    const Placed<bf16> x({rows, 40}, Place::dense, Doubles(rows * 40, 127));
    for (const auto& [format, value] : {std::pair{ops::WeightFormat::f32, fine}, {ops::WeightFormat::q4, 0.5F}}) {
      const Placed<f32> out({rows, 3});
      ops::linear(x.view, filled_weights(3, 40, format, value), out.view);
      check_values(out.values(), Doubles(rows * 3, 40.0 * 127 * value), 1e-6);
    }
  }
}

TEST_CASE("linear keeps its accuracy over a long row") {
  const u64 columns = device().target().simd_bytes() != 0 ? 1'000'000 : 20'000;
  const Buffer<f32> out = device().empty<f32>(1);
  ops::linear(device().upload(std::vector(columns, 0.1F)), filled_weights(1, columns, ops::WeightFormat::bf16, 1), out);
  CHECK(out.download()[0] == doctest::Approx(0.1 * static_cast<double>(columns)).epsilon(5e-5));
}

TEST_CASE("a graph of linear sees its input's present values") {
  const ops::Weights weights = filled_weights(2, 32, ops::WeightFormat::q8, 0.5);
  const Buffer<f32> x = device().empty<f32>(32), out = device().empty<f32>(2);
  const Graph graph = device().capture([&](const Stream& on) { ops::linear(on, x, weights, out); });
  for (const f32 value : {127.0F, -254.0F}) {
    x.write(std::vector(32, value));
    device().replay(graph);
    CHECK(out.download() == std::vector(2, 16 * value));
  }
}

TEST_CASE("on cpu, one kernel multiplies any number of rows by weights of any shape") {
  SKIP_UNLESS(device().target().simd_bytes() != 0, "the cpu device");
  const std::vector<KernelStats> kernels = device().measure([] {
    for (const auto& [rows, columns] : {std::pair<u64, u64>{1, 32}, {5, 96}, {200, 64}}) {
      ops::linear(device().zeros<f32>(rows * columns).view({rows, columns}),
                  ops::Weights(device(), columns + 3, columns, ops::WeightFormat::q4),
                  device().empty<f32>(rows * (columns + 3)));
    }
  });
  CHECK(std::ranges::count(kernels, "ops_linear", &KernelStats::name) == 1);
}

TEST_CASE("on a GPU, linear reads each sector of the weights once, and spills nothing") {
  SKIP_UNLESS(device().name().starts_with("check"), "the check device");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  for (const auto format : {ops::WeightFormat::bf16, ops::WeightFormat::q8, ops::WeightFormat::q4}) {
    const ops::Weights weights(device(), 32, 4096, format);
    const auto product = [&](u64 rows) -> Work {
      const TensorView<f32> x = device().zeros<f32>(rows * 4096).view({rows, u64{4096}});
      return [&, x](const Stream& on) { ops::linear(on, x, weights, on.empty<f32>(x.shape(0) * 32)); };
    };
    // Each of the four panels also reads the input, which the cache holds. A load of q4 takes half of each sector.
    const u64 input_bytes = u64{4} * 4096 * sizeof(f32) * (format == ops::WeightFormat::q4 ? 2 : 1);
    const Traffic traffic = profiled_traffic(product(1));
    // Sectors are counted for each plane, and smaller planes share those of the scales.
    if (device().target().plane_dim() >= 32) CHECK(traffic.sectors * 32 <= weights.bytes() * 11 / 10 + input_bytes);
    CHECK(traffic.bank_conflicts == 0);
    for (const u64 rows : {1, 4}) CHECK(compiled_kernels(product(rows)).at(0).spilled_bytes == 0);
  }
}

}  // namespace
