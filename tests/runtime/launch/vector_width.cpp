// The width that a launch picks for Vector<T>.
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

/// Thrown by a lambda that has seen enough, which saves compiling it.
struct PickedWidth {
  int width;
};

template <class... P, class... A>
int width_for(int forced, const A&... arguments) {
  try {
    device().launch(Kernel{"width", [](P...) { throw PickedWidth{vector_width()}; }},
                    {.cubes = {1}, .units = {1}, .vector_width = forced}, arguments...);
  } catch (const PickedWidth& picked) {
    return picked.width;
  }
  return 0;
}

using Floats = Array<Vector<f32>>;
using Bytes = Array<const Vector<u8>>;
using FloatTensor = Tensor<Vector<f32>>;

}  // namespace

TEST_CASE("the width fills 16 bytes, as far as size and offset allow") {
  const Buffer<f32> floats = device().zeros<f32>(64);
  const Buffer<u8> bytes = device().zeros<u8>(64);
  CHECK(width_for<Floats>(0, floats) == 4);
  CHECK(width_for<Array<Vector<f64>>>(0, device().zeros<f64>(64)) == 2);
  CHECK(width_for<Floats>(0, floats.slice(0, 6)) == 2);
  CHECK(width_for<Floats>(0, floats.slice(0, 7)) == 1);
  for (int offset = 0; offset <= 16; ++offset) {
    CAPTURE(offset);
    const int alignment = offset == 0 ? 16 : offset & -offset;
    CHECK(width_for<Bytes>(0, bytes.slice(offset, offset + 32)) == alignment);
    CHECK(width_for<Floats>(0, floats.slice(offset, offset + 32)) == std::min(alignment, 4));
  }
}

TEST_CASE("every Vector<T> argument counts, and no other") {
  const Buffer<f32> floats = device().zeros<f32>(64);
  const Buffer<u8> bytes = device().zeros<u8>(64);
  CHECK(width_for<Bytes, Floats>(0, bytes, floats) == 4);
  CHECK(width_for<Bytes, Floats>(0, bytes.slice(2, 34), floats) == 2);
  CHECK(width_for<Floats, Array<f32>, Array<Vector<f32, 2>>>(0, floats, floats.slice(1, 4), floats.slice(2, 4)) == 4);
}

TEST_CASE("a tensor's last shape, last stride, outer strides and offset all count") {
  const Buffer<f32> floats = device().zeros<f32>(240);
  CHECK(width_for<FloatTensor>(0, floats.view({3, 5, 8}, {80, 12, 1})) == 4);
  CHECK(width_for<FloatTensor>(0, floats.view({3, 5, 6}, {80, 12, 1})) == 2);
  CHECK(width_for<FloatTensor>(0, floats.view({3, 5, 8}, {80, 10, 1})) == 2);
  CHECK(width_for<FloatTensor>(0, floats.view({3, 5, 8}, {81, 12, 1})) == 1);
  CHECK(width_for<FloatTensor>(0, floats.view({3, 5, 8}, {0, 12, 1})) == 4);
  CHECK(width_for<FloatTensor>(0, floats.view({20, 12}).transpose()) == 1);
  CHECK(width_for<FloatTensor>(0, floats.view({4, 4}, {4, 0})) == 1);
  CHECK(width_for<FloatTensor>(0, floats.view({20, 12}).slice(1, 2, 10)) == 2);
  CHECK(width_for<FloatTensor>(0, floats.slice(0, 1).view({})) == 1);
}

TEST_CASE("a forced or fixed width that does not fit is refused") {
  const Buffer<f32> floats = device().zeros<f32>(64);
  CHECK(width_for<Floats>(2, floats) == 2);
  CHECK(width_for<Floats>(16, floats) == 16);
  CHECK(width_for<Array<f32>>(8, floats.slice(1, 2)) == 8);
  check_error<LaunchError>([&] { width_for<Floats>(3, floats); }, {"width 3"});
  check_error<LaunchError>([&] { width_for<Floats>(32, floats); }, {"width 32"});
  check_error<LaunchError>([&] { width_for<Floats>(4, floats.slice(0, 6)); }, {"argument 1", "[6]", "vectors of 4"});
  check_error<LaunchError>([&] { width_for<Floats>(4, floats.slice(2, 6)); }, {"aligned"});
  check_error<LaunchError>([&] { width_for<FloatTensor>(4, floats.view({2, 4}, {6, 1})); }, {"strides"});
  check_error<LaunchError>([&] { width_for<FloatTensor>(2, floats.view({4}, {2})); }, {"last stride"});
  check_error<LaunchError>([&] { width_for<Floats, Array<Vector<f32, 4>>>(0, floats, floats.slice(1, 5)); },
                           {"argument 2", "aligned"});
}

TEST_CASE("cover reaches every element and no other, at any offset and size") {
  const Kernel axpy{"axpy", [](Var<f32> a, Array<const Vector<f32>> x, Array<Vector<f32>> y) {
                      const auto i = absolute_pos();
                      if_(i < y.size(), [&] { y[i] += a * x[i]; });
                    }};
  const Buffer<f32> x = device().upload(iota<f32>(1040));
  for (const int offset : {0, 1, 2, 4}) {
    for (const int count : {0, 1, 514, 1024, 1028}) {
      const Buffer<f32> y = device().upload(std::vector<f32>(1040, 1));
      device().launch(axpy, cover(count), 2, x.slice(0, count), y.slice(offset, offset + count));
      std::vector<f32> expected(1040, 1);
      for (int i = 0; i < count; ++i) expected[offset + i] += static_cast<f32>(2 * i);
      CHECK(y.download() == expected);
    }
  }
}
