// What the memory-bound operations move, and what they make of registers. `test_ops -ts=traffic -s` prints the figures.
#include "meter.hpp"
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

struct Load {
  std::string name;
  u64 fewest_bytes;
  Work work;
  /// What a unit's access must move on average. Idle units count, so a row's ends and single results lower it.
  double access_bytes = 15.5;
  double most_sectors = 1.05;  ///< over the fewest
};

/// One of the layouts of which the manual says that they cost more.
Load costly(Load load, double most_sectors, double access_bytes) {
  load.most_sectors = most_sectors;
  load.access_bytes = access_bytes;
  return load;
}

/// Dense, and so many elements past an aligned address.
template <class T>
TensorView<T> zeros(const Shape& shape, u64 skipped = 0) {
  return device().zeros<T>(skipped + count_of(shape)).slice(skipped, skipped + count_of(shape)).view(shape);
}

template <class T>
std::string label(const char* name, const Shape& shape) {
  return detail::text({name, " of ", text_of(shape), " ", name_of(detail::scalar_of<T>())});
}

template <class T>
Load map_load(u64 size, u64 skipped) {
  return {label<T>("map", {size}) + " from element " + std::to_string(skipped), 3 * size * sizeof(T),
          [=](const Stream& on) {
            const auto product = [](auto a, auto b) { return a * b; };
            ops::map(on, product, zeros<T>({size}, skipped), zeros<T>({size}, skipped), zeros<T>({size}, skipped));
          }};
}

template <class T>
Load transpose_load(u64 rows, u64 columns, double access_bytes = 15.5) {
  return {label<T>("transpose", {rows, columns}), 2 * rows * columns * sizeof(T),
          [=](const Stream& on) {
            ops::copy(on, zeros<T>({rows, columns}).transpose(), zeros<T>({columns, rows}));
          },
          access_bytes};
}

template <class T>
Load sum_load(const Shape& shape, int axis, double access_bytes) {
  const u64 results = count_of(shape) / shape[axis];
  return {label<T>("sum", shape) + " along " + std::to_string(axis), (count_of(shape) + results) * sizeof(T),
          [=](const Stream& on) { ops::sum(on, zeros<T>(shape), axis, zeros<T>({results})); }, access_bytes};
}

template <class T>
Load scan_load(u64 size) {
  return {label<T>("scan", {size}), 2 * size * sizeof(T),
          [=](const Stream& on) { ops::inclusive_sum(on, zeros<T>({size}), zeros<T>({size})); }, 15};
}

template <class T>
Load softmax_load(const Shape& shape, double access_bytes = 15.5) {
  return {label<T>("softmax", shape), 2 * count_of(shape) * sizeof(T),
          [=](const Stream& on) { ops::softmax(on, zeros<T>(shape), zeros<T>(shape)); }, access_bytes};
}

/// The counts know of no cache, so a weight counts for each row.
template <class T>
Load norm_load(const Shape& shape, bool is_layer, bool has_weights) {
  const u64 arrays = 2 + (has_weights ? 1 + is_layer : 0);
  return {label<T>(is_layer ? "layer_norm" : "rms_norm", shape) + (has_weights ? " with weights" : ""),
          arrays * count_of(shape) * sizeof(T), [=](const Stream& on) {
            const TensorView<T> in = zeros<T>(shape), weight = zeros<T>({shape[1]}), bias = zeros<T>({shape[1]});
            if (has_weights)
              return is_layer ? ops::layer_norm(on, in, weight, bias, in) : ops::rms_norm(on, in, weight, in);
            is_layer ? ops::layer_norm(on, in, in) : ops::rms_norm(on, in, in);
          }};
}

std::vector<Load> loads() {
  return {map_load<f32>(40003, 0),
          map_load<f32>(40003, 4),
          map_load<bf16>(80003, 1),
          transpose_load<f32>(224, 160),
          transpose_load<bf16>(192, 256),
          transpose_load<f32>(2048, 3, 3),
          transpose_load<f32>(8, 2048, 4),
          transpose_load<f32>(2048, 8, 4),
          sum_load<f32>({100003}, 0, 15),
          sum_load<bf16>({8, 4096}, 1, 15),
          sum_load<f32>({32, 1001}, 1, 11),
          sum_load<f32>({1024, 128}, 0, 15.5),
          scan_load<f32>(65539),
          softmax_load<f32>({64, 128}),
          softmax_load<f32>({32, 1001}, 13),
          softmax_load<f32>({1, 32768}),
          softmax_load<bf16>({4, 4096}),
          norm_load<f32>({16, 768}, true, false),
          norm_load<f32>({4, 4096}, false, false),
          norm_load<f32>({1, 32768}, true, true),
          norm_load<bf16>({4, 4096}, false, true),
          costly(transpose_load<f32>(257, 255), 1.25, 3.5),
          costly(softmax_load<bf16>({2, 50257}), 1.55, 13),
          costly(norm_load<f32>({32, 1001}, true, true), 2.6, 5)};
}

}  // namespace

TEST_SUITE_BEGIN("traffic");

TEST_CASE("the operations move few sectors, in wide accesses and without bank conflicts") {
  const bool is_profiled = device().name().starts_with("check");
  SKIP_UNLESS(is_profiled || has_driver_log(), "the check device, or the simulator's log");
  SKIP_UNLESS(device().target().plane_dim() == 32, "planes of 32, for which the limits on sectors hold");
  for (const Load& load : loads()) {
    const Traffic traffic = is_profiled ? profiled_traffic(load.work) : logged_traffic(load.work);
    const u64 fewest = detail::divide_up(load.fewest_bytes, detail::sector_bytes);
    const double ratio = static_cast<double>(traffic.sectors) / static_cast<double>(fewest);
    CHECK_MESSAGE((ratio >= 1 && ratio <= load.most_sectors), load.name, " moves ", ratio, " times the fewest sectors");
    CHECK_MESSAGE(traffic.bank_conflicts == 0, load.name);
    if (is_profiled) continue;
    const double each = static_cast<double>(traffic.bytes) / static_cast<double>(32 * traffic.accesses);
    CHECK_MESSAGE(each >= load.access_bytes, load.name, " moves ", each, " bytes to an access");
  }
}

TEST_CASE("their kernels spill no registers for sm_90") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  std::vector<Load> all = loads();
  all.push_back(softmax_load<f32>({2, 32001}));
  all.push_back(norm_load<f32>({2, 24575}, true, true));
  for (const Load& load : all) {
    const std::vector<detail::Artifacts> kernels = compiled_kernels(load.work);
    CHECK(!kernels.empty());
    for (const detail::Artifacts& kernel : kernels)
      CHECK_MESSAGE(kernel.spilled_bytes == 0, load.name, " takes ", kernel.registers, " registers");
  }
}

TEST_SUITE_END();
