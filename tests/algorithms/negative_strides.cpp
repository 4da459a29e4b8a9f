// Every function of ops gives for views with negative strides what it gives for row-major views of the same values.
#include <cube/geometry.hpp>
#include <cube/ops.hpp>
#include <functional>
#include <random>

#include "support/kernels.hpp"

namespace reversed_ops_tests {

using namespace cube;
using namespace testing;

using Shape = std::vector<u64>;
using Floats = TensorView<f32>;

/// Makes a call's arguments: either row-major, or with the same values and a random set of axes reversed.
class Arguments {
 public:
  explicit Arguments(bool is_reversed) : is_reversed_(is_reversed) {}

  template <class T>
  TensorView<T> holding(const Shape& shape, const std::vector<T>& values) {
    const u64 flips = is_reversed_ ? 1 + layouts_() % ((1U << shape.size()) - 1) : 0;
    const auto flipped = [&](TensorView<T> view) {
      for (u64 axis = 0; axis < shape.size(); ++axis) view = (flips >> axis & 1) != 0 ? view.flip(axis) : view;
      return view;
    };
    return flipped(device().upload(flipped(device().upload(values).view(shape)).download()).view(shape));
  }
  /// Random whole numbers below `limit`.
  template <class T = f32>
  TensorView<T> in(const Shape& shape, u32 limit = 5) {
    std::vector<T> values(detail::View::count_of(shape));
    for (auto&& value : values) value = static_cast<T>(values_() % limit);
    return holding(shape, values);
  }
  template <class T = f32>
  TensorView<T> out(const Shape& shape) {
    const TensorView<T> view = in<T>(shape);
    outputs_.emplace_back([view](std::vector<f64>& all) {
      for (const T& value : view.download()) {
        all.push_back(std::real(value));
        all.push_back(std::imag(value));
      }
    });
    return view;
  }

  std::vector<f64> results() const {
    std::vector<f64> all;
    for (const auto& append : outputs_) append(all);
    return all;
  }

 private:
  bool is_reversed_;
  std::mt19937 values_{1}, layouts_{2};
  std::vector<std::function<void(std::vector<f64>&)>> outputs_;
};

void check_call(const std::string& name, const std::function<void(Arguments&)>& call) {
  INFO(name);
  Arguments forward(false), reversed(true);
  call(forward);
  call(reversed);
  CHECK(reversed.results() == forward.results());
}

#define CHECK_CALL(...) check_call(#__VA_ARGS__, [&](Arguments& a) { __VA_ARGS__; })

TEST_CASE("map and copy take any mixture of directions, steps and overlaps") {
  std::mt19937 random(9);
  for (int round = 0; round < (device().name().starts_with("check") ? 60 : 6); ++round) {
    const Shape shape{1 + random() % 3, 2, round % 2 == 0 ? 72 : 1 + random() % 9};
    const Buffer<f32> first = device().upload(iota<f32>(1000)), second = device().upload(iota<f32>(1000, 1000));
    const auto random_view = [&](const Buffer<f32>& memory) {
      const u64 step = random() % 4 == 0 ? 2 : 1;
      Floats view = memory.slice(random() % 3 * 2, 1000).view(shape, {2 * shape[2] * step, shape[2] * step, step});
      for (int axis = 0; axis < 3; ++axis) view = random() % 2 == 0 ? view.flip(axis) : view;
      return view;
    };
    const Floats x = random_view(first), row = random_view(second).at(0, 0).at(0, 1);
    const Floats out = random_view(round % 3 == 0 ? first : second);
    std::vector<f32> expected = x.download();
    const std::vector<f32> added = row.download();
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += added[i % added.size()];
    ops::map([](auto p, auto q) { return p + q; }, x, row, out);
    CHECK(out.download() == expected);
    ops::copy(out, x);
    CHECK(x.download() == expected);
  }
}

TEST_CASE("a reversed output is checked like any other, and the call can be captured") {
  const Floats line = device().upload(iota<f32>(4)).view({4});
  check_error<LaunchError>(
      [&] {
        ops::softmax(line.broadcast({2, 4}), line.flip(0).broadcast({2, 4}));
      },
      {"[0, -1]", "twice"});
  check_error<LaunchError>([&] { ops::softmax(line, line.slice(0, 2, -1, -1)); }, {"[4]", "[3]"});
  const Graph graph = device().capture([&](const Stream& on) { ops::inclusive_sum(on, line.flip(0), line.flip(0)); });
  device().replay(graph);
  CHECK(line.download() == std::vector<f32>{6, 6, 5, 3});
}

TEST_CASE("the ops on elements and rows take reversed views") {
  const auto add = [](auto p, auto q) { return p + q; };
  CHECK_CALL(ops::copy(a.in({40, 40}).transpose(), a.out({40, 40})));
  CHECK_CALL(ops::fill(3, a.out({3, 4}).slice(1, 0, 2)));
  CHECK_CALL(ops::uniform(1, a.out({3, 4})); ops::normal(1, a.out({3, 4})));
  CHECK_CALL(ops::sum(a.in({3, 4}), 1, a.out({3, 1})); ops::mean(a.in({3, 4}), 1, a.out({3})));
  CHECK_CALL(ops::min(a.in({3, 4}), 1, a.out({3})); ops::max(a.in({3, 4}), 1, a.out({3})));
  CHECK_CALL(ops::argmin(a.in({3, 4}), 1, a.out<u32>({3})); ops::argmax(a.in({3, 4}), 1, a.out<u32>({3})));
  CHECK_CALL(ops::reduce(add, 0, a.in({3, 4}), 1, a.out({3})));
  CHECK_CALL(ops::softmax(a.in({3, 4}), a.out({3, 4})));
  CHECK_CALL(ops::layer_norm(a.in({3, 4}), a.in({4}), a.in({4}), a.out({3, 4})));
  CHECK_CALL(ops::rms_norm(a.in({3, 4}), a.in({4}), a.out({3, 4})));
  CHECK_CALL(ops::gather(a.in({5, 4}), a.in<u32>({3}), a.out({3, 4})));
  CHECK_CALL(for (int k = 0; k < 3; ++k) ops::scatter(a.in({3, 4}), a.in<u32>({3}), a.out({5, 4})));
  CHECK_CALL(ops::scatter_add(a.in({3, 2, 4}), a.in<u32>({3}), a.out({5, 2, 4})));
  CHECK_CALL(ops::scatter_add(a.in({60, 4}), a.in<u32>({60}), a.out({5, 4})));
  CHECK_CALL(ops::scatter_add(a.in<u32>({3}), a.in<u32>({3}), a.out<u32>({5})));
  CHECK_CALL(ops::top_k(a.in({3, 4}), a.out({3, 2}), a.out<u32>({3, 2})));
  CHECK_CALL(ops::sample(a.in({3, 4}), a.out<u32>({3})));

  const auto points = device().upload<Vec3<f32>>({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {0, 1, 2}}).view({2, 2});
  ops::copy(points, points.flip(1));
  ops::sum(points.flip(0), 1, points.at(0, 0).flip(0));
  CHECK(points.components<f32>().download() == std::vector<f32>{5, 7, 9, 7, 9, 11, 0, 1, 2, 7, 8, 9});
}

TEST_CASE("the scans, selections and sorts take reversed views") {
  const auto add = [](auto p, auto q) { return p + q; };
  const auto offsets = [](Arguments& a) { return a.holding<u32>({4}, {0, 2, 7, 12}); };
  CHECK_CALL(ops::inclusive_sum(a.in({3, 4}), 1, a.out({3, 4})));
  CHECK_CALL(ops::exclusive_sum(a.in({12}), ops::ByOffsets(offsets(a)), a.out({12})));
  CHECK_CALL(ops::inclusive_scan(add, 0, a.in({12}), ops::ByKey(a.in<u32>({12}, 2)), a.out({12})));
  CHECK_CALL(ops::exclusive_scan(add, 0, a.in({12}), ops::ByKey(a.in<u32>({12}, 2)), a.out({12})));
  CHECK_CALL(ops::select([](auto x) { return x > 1; }, a.in({3, 4}), a.out({3, 4}), a.out<u32>({1})));
  CHECK_CALL(ops::partition([](auto x) { return x > 1; }, a.in({12}), a.out({12}), a.out({12}), a.out<u32>({1})));
  CHECK_CALL(ops::unique(a.in({12}, 2), a.out({12}), a.out<u32>({1})));
  CHECK_CALL(ops::sum_by_key(a.in<u32>({12}, 2), a.in({12}), a.out<u32>({12}), a.out({12}), a.out<u32>({1})));
  CHECK_CALL(
      ops::reduce_by_key(add, 0, a.in<u32>({12}, 2), a.in({12}), a.out<u32>({12}), a.out({12}), a.out<u32>({1})));
  CHECK_CALL(ops::histogram(a.in({3, 4}), 0, 5, a.out<u32>({5})));
  CHECK_CALL(ops::spmv(offsets(a), a.in<u32>({12}), a.in({12}), a.in({5}), a.out({3})));
  CHECK_CALL(ops::sort(a.in<u32>({3, 4}), a.in<u32>({3, 4}), a.out<u32>({3, 4}), a.out<u32>({3, 4})));
  CHECK_CALL(ops::argsort(a.in<u32>({12}), a.out<u32>({12}), {.offsets = offsets(a)}));
  CHECK_CALL(ops::searchsorted(offsets(a), a.in<u32>({3, 4}, 13), a.out<u32>({3, 4})));
}

TEST_CASE("the products and transforms take reversed views") {
  using Complex = std::complex<f32>;
  const auto add = [](auto p, auto q) { return p + q; };
  CHECK_CALL(ops::matmul(a.in({3, 4}), a.in({4, 5}), a.out({3, 5}), add, a.in({5})));
  CHECK_CALL(ops::conv2d(a.in({2, 2, 4, 4}), a.in({2, 2, 2, 2}), a.out({2, 2, 3, 3})));
  CHECK_CALL(ops::max_pool2d(a.in({2, 2, 4, 4}), a.out({2, 2, 2, 2}), {.window = 2}));
  CHECK_CALL(ops::avg_pool2d(a.in({2, 2, 4, 4}), a.out({2, 2, 2, 2}), {.window = 2}));
  CHECK_CALL(ops::fft(a.in<Complex>({3, 4}), a.out<Complex>({3, 4})));
  CHECK_CALL(ops::ifft(a.in<Complex>({3, 4}), a.out<Complex>({3, 4})));
  CHECK_CALL(ops::rfft(a.in({3, 8}), a.out<Complex>({3, 5})); ops::irfft(a.in<Complex>({3, 5}), a.out({3, 8})));
  CHECK_CALL(ops::rotary(a.in({3, 2, 4}), a.in<u32>({3}), a.in({2}), a.out({3, 2, 4})));
  check_call("weights", [](Arguments& a) {
    const ops::Weights weights(device(), 5, 4, ops::WeightFormat::f32);
    ops::quantize(a.in({5, 4}), weights);
    ops::dequantize(weights, a.out({5, 4}));
    ops::gather(weights, a.in<u32>({3}), a.out({3, 4}));
    ops::linear(a.in({3, 4}), weights, a.out({3, 5}));
  });
  check_call("attention", [](Arguments& a) {
    const Shape shape{2, 3, 4};
    const Floats q = a.in(shape), k = a.in(shape), v = a.in(shape), out = a.out(shape);
    const ops::AttentionOptions options{.mask = a.in<bool>({3, 3}, 2), .log_sum_exp = a.out({2, 3})};
    ops::attention(q, k, v, out, options);
    ops::attention_backward(q, k, v, out, a.in(shape), a.out(shape), a.out(shape), a.out(shape), options);
  });
}

#undef CHECK_CALL

}  // namespace reversed_ops_tests
