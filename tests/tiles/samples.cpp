// The kernels of samples/tiles against plain C++, on shapes that are not multiples of their tiles.
#include <algorithm>
#include <cmath>

#include "../../samples/tiles/attention.hpp"
#include "../../samples/tiles/matmul.hpp"
#include "../../samples/tiles/softmax.hpp"
#include "tiles/matrix.hpp"

namespace sample_tests {
namespace {

using namespace cube;
using namespace testing;
using Reals = Matrix<f32>;

/// Multiples of 1/8 from -1 to 1, which every type of float holds exactly.
Reals eighths(Shape shape, u32 seed) {
  std::mt19937 random(seed);
  return {shape, [&](u32, u32) { return static_cast<f32>(static_cast<i32>(random() % 17) - 8) / 8; }};
}

template <class T>
TensorView<T> upload_matrix(Storage storage, const Reals& matrix) {
  const TensorView<T> stack = upload_as<T>(storage, std::vector{matrix});
  return stack.buffer().view({stack.shape(1), stack.shape(2)}, {stack.strides()[1], stack.strides()[2]});
}

template <class T>
double largest_error(const TensorView<T>& got, const std::vector<f32>& expected) {
  const std::vector<T> values = got.download();
  REQUIRE(values.size() == expected.size());
  double largest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double error = std::abs(static_cast<f32>(values[i]) - expected[i]);
    if (!(error <= largest)) largest = std::isnan(error) ? HUGE_VAL : error;
  }
  return largest;
}

/// In place, for the first `count` elements. The others become zeros.
void softmax_of(f32* row, u32 count, u32 length) {
  const f32 largest = *std::max_element(row, row + count);
  double total = 0;
  for (u32 j = 0; j < count; ++j) total += row[j] = std::exp(row[j] - largest);
  for (u32 j = 0; j < length; ++j) row[j] = j < count ? static_cast<f32>(row[j] / total) : 0;
}

Reals product_of(const Reals& a, const Reals& b, bool is_b_transposed = false) {
  return {{a.shape.rows, is_b_transposed ? b.shape.rows : b.shape.columns}, [&](u32 i, u32 j) {
            double sum = 0;
            for (u32 k = 0; k < a.shape.columns; ++k) sum += a(i, k) * (is_b_transposed ? b(j, k) : b(k, j));
            return static_cast<f32>(sum);
          }};
}

TEST_CASE("the softmax sample") {
  for (const u32 columns : {1, 1001}) {
    Reals x = eighths({3, columns}, 1);
    for (f32& each : x.values) each *= 200;
    const TensorView<f32> in = device().upload(x.values).view({3, columns});
    const TensorView<f32> out = device().empty<f32>(x.values.size()).view(in.shape());
    lessons::softmax(device(), in, out);
    for (u32 i = 0; i < 3; ++i) softmax_of(x.find(i, 0), columns, columns);
    CHECK(largest_error(out, x.values) < 1e-7);
  }
}

template <class T>
void check_matmul(u32 m, u32 n, u32 k, Storage of_a, Storage of_b, const lessons::MatmulTiling& tiling) {
  INFO(m, " by ", n, " by ", k, " of ", std::string(element_name<T>()));
  const Reals a = eighths({m, k}, 2), b = eighths({k, n}, 3);
  const TensorView<T> out = upload_matrix<T>(Storage::rows, eighths({m, n}, 4));
  lessons::matmul(device(), upload_matrix<T>(of_a, a), upload_matrix<T>(of_b, b), out, tiling);
  // The sums are exact, so only the result is rounded.
  Reals expected = product_of(a, b);
  for (f32& sum : expected.values) sum = static_cast<f32>(T(sum));
  CHECK(largest_error(out, expected.values) == 0);
}

TEST_CASE("the matmul sample") {
  const bool is_t4 = device().target().max_shared_bytes() <= 64 * 1024;
  check_matmul<f16>(130, 70, 270, Storage::rows, Storage::rows, {});
  check_matmul<bf16>(40, 140, 100, Storage::columns, Storage::columns, {64, 128, 32, 2, 128});
  check_matmul<f32>(33, 35, 37, Storage::misaligned, Storage::ragged,
                    is_t4 ? lessons::MatmulTiling{64, 64, 32} : lessons::MatmulTiling{64, 128, 32});
}

template <class T>
void check_attention(u32 tokens, u32 d, Storage storage, const lessons::AttentionTiling& tiling, double tolerance) {
  INFO(tokens, " tokens, heads of ", d);
  const auto heads = [&](u32 seed) { return std::vector{eighths({tokens, d}, seed), eighths({tokens, d}, seed + 1)}; };
  const std::vector<Reals> q = heads(10), k = heads(20), v = heads(30);
  const TensorView<T> out = upload_as<T>(storage, q);
  lessons::attention(device(), upload_as<T>(storage, q), upload_as<T>(storage, k), upload_as<T>(storage, v), out,
                     tiling);
  std::vector<f32> expected;
  for (std::size_t head = 0; head < q.size(); ++head) {
    Reals scores = product_of(q[head], k[head], true);
    for (f32& score : scores.values) score /= std::sqrt(static_cast<f32>(d));
    for (u32 i = 0; i < tokens; ++i) softmax_of(scores.find(i, 0), i + 1, tokens);
    detail::append_range(expected, product_of(scores, v[head]).values);
  }
  CHECK(largest_error(out, expected) < tolerance);
}

TEST_CASE("the attention sample") {
  const bool is_small = device().target().max_shared_bytes() < 64 * 1024;
  check_attention<f16>(150, 40, Storage::interleaved,
                       is_small ? lessons::AttentionTiling{64, 32} : lessons::AttentionTiling{}, 1e-3);
  check_attention<f32>(37, 9, Storage::ragged, {32, 16}, 2e-6);
}

}  // namespace
}  // namespace sample_tests
