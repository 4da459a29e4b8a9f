// The plainest calls, on buffers and temporaries of the types that the other tests leave out.
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T>
Buffer<T> buffer_of(const Doubles& values) {
  std::vector<T> narrow;
  for (const double value : values) narrow.push_back(static_cast<T>(value));
  return device().upload(narrow);
}

template <class T>
Doubles values_of(const Buffer<T>& buffer) {
  Doubles wide;
  for (const T value : buffer.download()) wide.push_back(static_cast<double>(value));
  return wide;
}

}  // namespace

TEST_CASE_TEMPLATE("the plainest calls take any type of number", T, bf16, i32, u8) {
  const Buffer<T> x = buffer_of<T>({3, 9, 1, 9, 5, 3}), two = device().empty<T>(2), one = two.slice(0, 1);
  ops::sum(x, one);
  check_values(values_of(one), {30});
  ops::min(x.view({2, 3}), 1, two);
  check_values(values_of(two), {1, 3});
  ops::max(x.view({2, 3}).transpose(), 0, two);
  check_values(values_of(two), {9, 9});
  const Buffer<u32> position = device().empty<u32>(1);
  ops::argmin(x, position);
  CHECK(position.download()[0] == 2);
  ops::map([](auto a, auto b) { return a * b + 1; }, x, buffer_of<T>({2}), x);
  check_values(values_of(x), {7, 19, 3, 19, 11, 7});
  ops::exclusive_sum(x, x);
  check_values(values_of(x), {0, 7, 26, 29, 48, 59});
}

TEST_CASE("integers are exact beyond a double's digits, wrap in the output's type, and have a mean in floats") {
  constexpr i64 large = (i64{1} << 60) + 1;
  const Buffer<i64> x = device().upload<i64>({large, -3, large}), out = device().empty<i64>(1);
  ops::sum(x, out);
  CHECK(out.download()[0] == 2 * large - 3);
  ops::argmax(x, out);
  CHECK(out.download()[0] == 0);

  const Buffer<u8> bytes = device().upload<u8>({200, 100, 255, 0});
  const Buffer<f32> mean = device().empty<f32>(1);
  ops::mean(bytes, mean);
  CHECK(mean.download()[0] == 138.75f);
  ops::inclusive_sum(bytes, bytes);
  CHECK(bytes.download() == std::vector<u8>{200, 44, 43, 43});
}

TEST_CASE("fill and reduce take infinities, and fill the 16-bit floats") {
  const Buffer<f16> halves = device().empty<f16>(3);
  ops::fill(-infinity, halves);
  ops::fill(f16(1.5f), halves.slice(1, 2));
  ops::fill(2, halves.slice(2, 3));
  check_values(values_of(halves), {-infinity, 1.5, 2});
  ops::reduce([](auto a, auto b) { return max(a, b); }, -infinity, halves.slice(0, 2), halves.slice(2, 3));
  check_values(values_of(halves), {-infinity, 1.5, 1.5});
}

namespace {

// The overload that explains a wrong call returns a marker type, and only the real ones return void.
template <class In, class Out>
concept HasSoftmax = requires(Buffer<In> in, Buffer<Out> out) {
  { ops::softmax(in, out) } -> std::same_as<void>;
};
template <class Out>
concept HoldsPositions = requires(Buffer<f32> in, Buffer<Out> out) {
  { ops::argmax(in, out) } -> std::same_as<void>;
};
template <class N, class Out>
concept Fills = requires(N number, Buffer<Out> out) {
  { ops::fill(number, out) } -> std::same_as<void>;
};
template <class... Input>
concept Adds = requires(Input... in, Buffer<f32> out, Var<f32> (*add)(Var<f32>, Var<f32>)) {
  { ops::map(add, in..., out) } -> std::same_as<void>;
};

static_assert(HasSoftmax<f16, f32> && !HasSoftmax<i32, f32> && !HasSoftmax<f32, i32>);
static_assert(HoldsPositions<i64> && !HoldsPositions<f32> && !HoldsPositions<bool>);
static_assert(Fills<int, f32> && !Fills<f32, i32>);
static_assert(Adds<Buffer<f32>, f32> && !Adds<Buffer<f32>> && !Adds<Buffer<f32>, std::vector<f32>>);

}  // namespace
