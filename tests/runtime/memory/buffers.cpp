// Buffers and views on the host's side.
#include <algorithm>
#include <array>
#include <list>
#include <random>
#include <span>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class... T>
void check_round_trips() {
  const auto check = []<class U>(const std::vector<U>& values) { CHECK(device().upload(values).download() == values); };
  (check(std::vector<T>{std::numeric_limits<T>::lowest(), 1, std::numeric_limits<T>::max()}), ...);
}

static_assert(std::derived_from<Error, std::runtime_error>);
template <class... Kind>
constexpr bool are_errors = (std::derived_from<Kind, Error> && ...);
static_assert(
    are_errors<TraceError, CompileError, LaunchError, BoundsError, CheckError, DeviceError, OutOfMemory, Unsupported>);

}  // namespace

TEST_CASE("a buffer gives back what was uploaded, of every type") {
  check_round_trips<bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64>();
}

TEST_CASE("upload and write take any range") {
  const std::vector<i32> expected = {1, 2, 3};
  const i32 plain[] = {1, 2, 3};
  CHECK(device().upload(plain).download() == expected);
  CHECK(device().upload({1, 2, 3}).download() == expected);
  CHECK(device().upload(std::array{1, 2, 3}).download() == expected);
  CHECK(device().upload(std::span(expected)).download() == expected);
  CHECK(device().upload(std::list{1, 2, 3}).download() == expected);

  const Buffer<i32> buffer = device().empty<i32>(3);
  buffer.write(std::list{4, 5, 6});
  buffer.slice(1, 3).write({7, 8});
  CHECK(buffer.download() == std::vector<i32>{4, 7, 8});
  check_error<BoundsError>([&] { buffer.write({1, 2}); }, {"2 values", "3 elements"});
  check_error<BoundsError>([&] { buffer.write(iota<i32>(4)); }, {"4 values", "3 elements"});
  CHECK(buffer.download() == std::vector<i32>{4, 7, 8});
}

TEST_CASE("zeros are zero, in memory that was used before too") {
  for (int round = 0; round < 3; ++round) {
    const Buffer<u8> buffer = device().zeros<u8>(static_cast<short>(1001));
    CHECK(buffer.download() == std::vector<u8>(1001));
    buffer.write(std::vector<u8>(1001, 0xff));
  }
}

TEST_CASE("a buffer may be empty") {
  for (const Buffer<f32>& none : {Buffer<f32>(), device().zeros<f32>(0), device().empty<f32>(0),
                                  device().upload(std::vector<f32>()), device().zeros<f32>(4).slice(4, 4)}) {
    none.write(std::vector<f32>());
    CHECK(none.size() == 0);
    CHECK(none.slice(0, 0).download().empty());
    CHECK(none.view({3, 0}).transpose().download().empty());
  }
}

TEST_CASE("a size that no device has is an error, and the device goes on") {
  check_error<Error>([] { device().zeros<f32>(-1); }, {"-1"});
  check_error<OutOfMemory>([] { device().empty<u8>(u64{1} << 50); }, {"1125899906842624"});
  check_error<OutOfMemory>([] { device().zeros<f64>(u64{1} << 61); }, {"2305843009213693952"});
  CHECK(device().upload({1}).download() == std::vector<i32>{1});
}

TEST_CASE("copies, slices and views share the memory, and keep it alive") {
  Buffer<i32> whole = device().upload(iota<i32>(10));
  const Buffer<i32> inner = whole.slice(2, 8).slice(1, 3);
  const TensorView<i32> view = whole.view({2, 5}).slice(1, 3, 5);
  const Buffer<i32> copy = whole;
  inner.write({-1, -2});
  CHECK(copy.slice(2, 6).download() == std::vector<i32>{2, -1, -2, 5});

  const Buffer<i32> survivor = device().upload(iota<i32>(10)).slice(8, 10);
  whole = device().zeros<i32>(10);
  CHECK(survivor.download() == std::vector<i32>{8, 9});
  CHECK(view.download() == std::vector<i32>{-1, -2, 8, 9});
}

TEST_CASE("a slice must lie within its buffer") {
  const Buffer<i32> part = device().zeros<i32>(10).slice(2, 6);
  check_error<BoundsError>([&] { (void)part.slice(1, 5); }, {"1 to 5", "4 elements"});
  check_error<BoundsError>([&] { (void)part.slice(3, 2); }, {"3 to 2"});
  check_error<Error>([&] { (void)part.slice(-1, 2); }, {"-1"});
}

TEST_CASE("a view downloads in row-major order") {
  const Buffer<i32> six = device().upload(iota<i32>(6));
  const TensorView<i32> matrix = six.view({2, std::size_t{3}});
  CHECK(matrix.rank() == 2);
  CHECK(matrix.shape(1) == 3);
  CHECK(matrix.stride(0) == 3);
  CHECK(matrix.download() == iota<i32>(6));
  CHECK(matrix.transpose().download() == std::vector<i32>{0, 3, 1, 4, 2, 5});
  CHECK(matrix.slice(1, 1, 2).download() == std::vector<i32>{1, 4});
  CHECK(matrix.slice(0, 2, 2).download().empty());
  CHECK(six.view({2, 2}, {0, 5}).download() == std::vector<i32>{0, 5, 0, 5});
  CHECK(six.view(std::vector{3, 2}, std::array{1, 1}).download() == std::vector<i32>{0, 1, 1, 2, 2, 3});
  CHECK(six.slice(4, 5).view({}).download() == std::vector<i32>{4});
  CHECK(device().upload({true, false, true, true}).view({2, 2}).transpose().download() ==
        std::vector<bool>{true, true, false, true});
  CHECK(device().upload(iota<i32>(200001)).view({3}, {100000}).download() == std::vector<i32>{0, 100000, 200000});
}

TEST_CASE("random permutations and slices of a view agree with plain indexing") {
  std::mt19937 random(3);
  const Buffer<u32> buffer = device().upload(iota<u32>(3 * 4 * 5));
  for (int round = 0; round < 50; ++round) {
    TensorView<u32> view = buffer.view({3, 4, 5});
    std::array<std::array<u32, 2>, 3> axes = {{{3, 20}, {4, 5}, {5, 1}}};  // extent and stride
    u32 first = 0;
    for (int step = 0; step < 3; ++step) {
      std::array<u32, 3> order = {0, 1, 2};
      std::shuffle(order.begin(), order.end(), random);
      axes = {axes[order[0]], axes[order[1]], axes[order[2]]};
      const u32 axis = random() % 3;
      auto& [extent, stride] = axes[axis];
      const u32 begin = random() % extent, end = begin + 1 + random() % (extent - begin);
      view = view.permute(order).slice(axis, begin, end);
      first += begin * stride;
      extent = end - begin;
    }
    std::vector<u32> expected;
    for (u32 i = 0; i < axes[0][0]; ++i) {
      for (u32 j = 0; j < axes[1][0]; ++j) {
        for (u32 k = 0; k < axes[2][0]; ++k)
          expected.push_back(first + i * axes[0][1] + j * axes[1][1] + k * axes[2][1]);
      }
    }
    CHECK(view.download() == expected);
  }
}

TEST_CASE("a view must lie within its buffer, and name its axes properly") {
  const Buffer<i32> six = device().zeros<i32>(10).slice(0, 6);
  const TensorView<i32> matrix = six.view({2, 3});
  check_error<BoundsError>([&] { (void)six.view({2, 4}); }, {"[2, 4]", "6"});
  check_error<BoundsError>([&] { (void)six.view({(u64{1} << 63) + 3, 2}); }, {"6"});
  check_error<BoundsError>([&] { (void)six.view({2, 3}, {4, 1}); }, {"[2, 3]", "[4, 1]", "6 elements"});
  check_error<BoundsError>([&] { (void)six.view({5}, {u64{1} << 62}); }, {"6 elements"});
  check_error<BoundsError>([&] { (void)matrix.slice(1, 2, 4); }, {"2 to 4", "axis 1"});
  check_error<BoundsError>([&] { (void)matrix.slice(2, 0, 1); }, {"axis 2"});
  check_error<BoundsError>([&] { (void)matrix.shape(2); }, {"axis 2"});
  check_error<Error>([&] { (void)six.view({-2, -3}); }, {"-2"});
  check_error<Error>([&] { (void)six.view({2, 3}, {1}); }, {"rank"});
  check_error<Error>([&] { (void)six.view({6}).transpose(); }, {"[6]"});
  for (const std::vector<int>& order : {std::vector{0, 0}, {0}, {0, 2}, {0, 1, 2}}) {
    check_error<Error>([&] { (void)matrix.permute(order); }, {"[2, 3]"});
  }
}

TEST_CASE("writes, launches and frees take effect in the order of the calls") {
  const Kernel add{"add", [](Array<const i32> from, Array<i32> to) { to[0] = to[0] * 10 + from[0]; }};
  const Buffer<i32> digit = device().upload({1}), number = device().zeros<i32>(1);
  device().launch(add, one_unit, digit, number);
  digit.write({2});
  device().launch(add, one_unit, digit, number);
  device().launch(add, one_unit, device().upload({3}), number);
  device().launch(add, one_unit, device().upload({4}), number);
  CHECK(number.download() == std::vector<i32>{1234});
}

TEST_CASE("a range is uploaded as it iterates, whatever its data() points to") {
  struct Backwards {
    std::vector<u32> values = {1, 2, 3};
    auto begin() const { return values.rbegin(); }
    auto end() const { return values.rend(); }
    const u32* data() const { return values.data(); }
    std::size_t size() const { return values.size(); }
  };
  CHECK(device().upload(Backwards()).download() == std::vector<u32>{3, 2, 1});
}
