// Tile kernels with the rest of the runtime: specializations, graphs and tuners.
#include <cube/autotune.hpp>

#include "../../samples/tiles/matmul.hpp"
#include "support/temporary_folder.hpp"
#include "tiles/matrix.hpp"

namespace runtime_tests {
namespace {

using namespace cube;
using namespace testing;

TEST_CASE("a tile kernel is compiled for each layout of its tensors, and not for each size") {
  int traces = 0;
  const Kernel copy{"copy",
                    [&traces](Tensor<const i32> in, Tensor<i32> out) {
                      ++traces;
                      tiles::store(out, {0, 0, 0}, tiles::load(in, {0, 0, 0}, {16, 32}));
                    },
                    {.trace_once = true}};
  const auto traces_after = [&](Storage storage, Shape shape) {
    const Matrix<i32> x(shape, [](u32 i, u32 j) { return static_cast<i32>(100 * i + j); });
    const TensorView<i32> out =
        upload_as<i32>(Storage::rows, std::vector{Matrix<i32>(shape, [](u32, u32) { return 0; })});
    device().launch(copy, {}, upload_as<i32>(storage, std::vector{x}), out);
    CHECK(out.download() == x.values);
    return traces;
  };
  const int first = traces_after(Storage::rows, {16, 32});
  CHECK(traces_after(Storage::rows, {3, 8}) == first);
  CHECK(traces_after(Storage::misaligned, {3, 8}) == 2 * first);
  CHECK(traces_after(Storage::ragged, {5, 8}) == 2 * first);
  CHECK(traces_after(Storage::columns, {4, 8}) == 3 * first);
  CHECK(traces_after(Storage::rows, {7, 12}) == 3 * first);
}

TEST_CASE("a tuner searches tilings and skips those that do not fit, and a graph replays its choice") {
  const TemporaryFolder folder;
  const ScopedVariable cache("CUBE_CACHE", folder / "cache");
  using View = TensorView<f16>;
  const auto with = [](lessons::MatmulTiling tiling) {
    return
        [=](const Stream& on, const View& a, const View& out) { lessons::matmul(on, a, a.transpose(), out, tiling); };
  };
  const Tuner<View, View> tuner{"tilings",
                                {{"too large", with({2048, 2048, 64})}, {"fits", with({64, 64, 32, 2, 128})}}};
  const Buffer<f16> a = device().zeros<f16>(8 * 40), out = device().empty<f16>(8 * 8);
  const auto multiply = [&](const Stream& on) { CHECK(tuner.run(on, a.view({8, 40}), out.view({8, 8})) == "fits"); };
  multiply(device().default_stream());
  const Graph graph = device().capture(multiply);
  a.write(std::vector<f16>(a.size(), f16(2)));
  device().replay(graph);
  CHECK(out.download() == std::vector<f16>(out.size(), f16(160)));
}

}  // namespace
}  // namespace runtime_tests
