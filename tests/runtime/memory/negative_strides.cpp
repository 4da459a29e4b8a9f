// Views with negative strides: how they are derived, and how kernels read and write through them.
#include <algorithm>
#include <cube/geometry.hpp>
#include <cube/tensor_cores.hpp>
#include <random>

#include "support/kernels.hpp"

namespace negative_stride_tests {
namespace {

using namespace cube;
using namespace testing;

using Shape = std::vector<u64>;
using Strides = std::vector<i64>;

/// A view as NumPy keeps one: the position of its first element, and signed strides.
struct Model {
  i64 first = 0;
  Shape shape;
  Strides strides;

  std::vector<i32> positions() const {
    std::vector<i32> all{static_cast<i32>(first)};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      std::vector<i32> longer;
      for (const i32 start : all) {
        for (i64 k = 0; k < static_cast<i64>(shape[axis]); ++k)
          longer.push_back(static_cast<i32>(start + k * strides[axis]));
      }
      all = longer;
    }
    return all;
  }
  void slice(u64 axis, i64 begin, i64 end, i64 step) {
    first += begin * strides[axis];
    shape[axis] = (std::abs(end - begin) + std::abs(step) - 1) / std::abs(step);
    strides[axis] *= step;
  }
  void swap(u64 a, u64 b) {
    std::swap(shape[a], shape[b]);
    std::swap(strides[a], strides[b]);
  }
  void insert(i64 axis, u64 extent) {
    shape.insert(shape.begin() + axis, extent);
    strides.insert(strides.begin() + axis, 0);
  }
  void erase(i64 axis) {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
};

/// Applies the same random derivation to both.
void derive(TensorView<i32>& view, Model& model, std::mt19937& random) {
  const auto below = [&](u64 limit) { return static_cast<i64>(random() % limit); };
  const i64 rank = view.rank(), axis = below(rank), extent = static_cast<i64>(view.shape(axis));
  const i64 low = below(extent) / 2, high = extent - below(extent - low) / 2, step = 1 + below(3), other = below(rank);
  switch (below(8)) {
    case 0: view = view.flip(axis); return model.slice(axis, extent - 1, -1, -1);
    case 1: view = view.slice(axis, low, high, step); return model.slice(axis, low, high, step);
    case 2: view = view.slice(axis, high - 1, low - 1, -step); return model.slice(axis, high - 1, low - 1, -step);
    case 3: view = view.unsqueeze(axis); return model.insert(axis, 1);
    case 4:
      model.insert(0, 2);
      view = view.broadcast(model.shape);
      return;
    case 5:
      if (rank == 1) return;
      view = view.at(axis, low);
      model.slice(axis, low, low + 1, 1);
      return model.erase(axis);
    case 6:
      if (rank == 1) return;
      view = view.transpose();
      return model.swap(rank - 2, rank - 1);
    default:
      std::vector<i64> order = iota<i64>(rank);
      std::swap(order[axis], order[other]);
      std::swap(order[0], order[axis]);
      view = view.permute(order);
      model.swap(axis, other);
      return model.swap(0, axis);
  }
}

TEST_CASE("a view is flipped, and sliced with a negative step") {
  const Buffer<i32> memory = device().upload(iota<i32>(6));
  const TensorView<i32> grid = memory.view({2, 3}), mirrored = grid.flip(1);
  CHECK(mirrored.download() == std::vector({2, 1, 0, 5, 4, 3}));
  CHECK(mirrored.signed_strides() == Strides{3, -1});
  CHECK((mirrored.is_reversed(1) && !mirrored.is_reversed(0)));
  CHECK(mirrored.address() == memory.address());
  CHECK(mirrored.flip(1).strides() == grid.strides());
  CHECK(mirrored.unflipped().strides() == grid.strides());
  CHECK(memory.view({2, 2}, {-3, u8{2}}).download() == std::vector({3, 5, 0, 2}));
  CHECK(grid.slice(1, 2, -1, -2).download() == std::vector({2, 0, 5, 3}));
  CHECK(mirrored.slice(1, 1, 1).download().empty());
  CHECK(memory.slice(0, 0).view({0}).slice(0, -1, -1, -1).size() == 0);
  CHECK(!memory.view({1, 4, 0}, {-1, -1, -1}).is_reversed());
  CHECK(!memory.view({1, 4}, {-1, 0}).flip(1).is_reversed());
  CHECK(device().upload<Vec3<f32>>({{1, 2, 3}, {4, 5, 6}}).view({2}, {-1}).components<f32>().download() ==
        std::vector<f32>({4, 5, 6, 1, 2, 3}));

  check_error<Error>([&] { return mirrored.strides(); }, {"[3, -1]", "signed_strides()"});
  check_error<Error>([&] { return mirrored.stride(0); }, {"signed_strides()"});
  check_error<Error>([&] { return mirrored.reshape({6}); }, {"[3, -1]", "ops::copy"});
  check_error<Error>([&] { return grid.slice(1, 0, -1); }, {"must not be negative"});
  check_error<BoundsError>([&] { return grid.flip(2); }, {"no axis 2"});
  check_error<BoundsError>([&] { return grid.slice(1, 3, 0, -1); }, {"from 3 down to 0"});
  check_error<BoundsError>([&] { return grid.slice(1, 0, 2, -1); }, {"end <= begin"});
  check_error<BoundsError>([&] { return memory.view({4}, {-2}); }, {"6 elements"});
  check_error<BoundsError>([&] { return memory.view({2}, {~u64{0}}); }, {"6 elements"});
  Shape tall(17, 1);
  tall.back() = 6;
  check_error<Error>([&] { return memory.view(tall).flip(16); }, {"only the first 16"});
}

TEST_CASE("any chain of derivations gives the elements that signed strides give") {
  std::mt19937 random(3);
  const Buffer<i32> memory = Device::open("check").upload(iota<i32>(120));
  for (int round = 0; round < 300; ++round) {
    TensorView<i32> view = memory.view({4, 5, 6}, {30, -6, 1});
    Model model{24, {4, 5, 6}, {30, -6, 1}};
    for (int step = 0; step < 6; ++step) {
      derive(view, model, random);
      const std::vector<i32> positions = model.positions();
      REQUIRE(view.download() == positions);
      REQUIRE(view.buffer().download().front() == std::ranges::min(positions));
      REQUIRE(view.buffer().download().back() == std::ranges::max(positions));
    }
  }
}

TEST_CASE("a reshape of a reversed view is refused only if no strides can express it") {
  std::mt19937 random(5);
  const Buffer<i32> memory = Device::open("check").upload(iota<i32>(12));
  const auto random_shape = [&] {
    Shape shape(1 + random() % 4, 1);
    for (const u64 factor : {2, 2, 3}) shape[random() % shape.size()] *= factor;
    return shape;
  };
  for (int round = 0; round < 400; ++round) {
    TensorView<i32> view = memory.view(random_shape());
    for (int axis = 0; axis < view.rank(); ++axis) view = random() % 3 != 0 ? view.flip(axis) : view;
    const std::vector<i32> positions = view.download();
    Model model{positions[0], random_shape(), {}};
    model.strides.resize(model.shape.size());
    for (u64 axis = model.shape.size(), apart = 1; axis-- > 0; apart *= model.shape[axis])
      model.strides[axis] = model.shape[axis] > 1 ? positions[apart] - positions[0] : 0;
    if (model.positions() == positions) {
      CHECK(view.reshape(model.shape).download() == positions);
    } else {
      CHECK_THROWS_AS(static_cast<void>(view.reshape(model.shape)), Error);
    }
  }
}

const auto copy_matrix = [](Tensor<const Vector<i32>> in, Tensor<Vector<i32>> out) {
  const Var<usize> row = cube_pos(), column = unit_pos();
  if_(column < out.shape(1), [&] { out(row, column) = in(row, column); });
};

TEST_CASE("a kernel reads and writes through negative strides, directly and in a graph") {
  std::mt19937 random(11);
  const Kernel copy{"copy", copy_matrix, {.trace_once = true}};
  const Buffer<i32> source = device().upload(iota<i32>(200, 1));
  for (int round = 0; round < 8; ++round) {
    const Buffer<i32> destination = device().zeros<i32>(200);
    const auto random_view = [&](const Buffer<i32>& memory) {
      const auto sign = [&] { return random() % 2 == 0 ? 1 : -1; };
      return memory.slice(4, 200).view({5, 8}, {20 * sign(), (round < 6 ? 1 : 2) * sign()});
    };
    const TensorView<i32> in = random_view(source), out = random_view(destination);
    const auto launch = [&](const DeviceOrStream& on) { on.launch(copy, {.cubes = 5, .units = 8}, in, out); };
    round % 2 == 0 ? launch(device()) : device().replay(device().capture(launch));
    CHECK(out.download() == in.download());
    CHECK(std::ranges::count(destination.download(), 0) == 160);
  }
  check_error<LaunchError>(
      [&] {
        device().launch(copy, {.units = 1, .vector_width = 4}, source.view({1, 4}, {0, -1}),
                        source.view({1, 4}, {0, 1}));
      },
      {"its last axis is reversed"});
}

TEST_CASE("each coordinate of a reversed tensor is checked, and reported as it was given") {
  const TensorView<i32> in = device().upload(iota<i32>(9)).slice(2, 6).view({4}, {-1});
  const auto shift = [](Tensor<const i32> from, Array<i32> to) { to[unit_pos()] = from(cast<i32>(unit_pos()) - 1); };
  const Buffer<i32> out = device().empty<i32>(6);
  device().launch(Kernel{"masked", shift, {.bounds = Bounds::mask}}, {.units = 6}, in, out);
  CHECK(out.download() == std::vector({0, 5, 4, 3, 2, 0}));

  const Kernel write{"write", [](Tensor<i32> to, Var<u32> index) { to(index) = 7; }};
  device().launch(write, one_unit, in, 5);
  check_error<BoundsError>([&] { device().sync(); }, {"index 5", "size 4"});
  check_error<BoundsError>([&] { in.unflipped().download(); }, {"index 5"});
}

TEST_CASE("a kernel cannot take a reversed tensor for a forward one") {
  const TensorView<i32> forward = device().upload(iota<i32>(6)).view({2, 3});
  const Kernel by_hand{"by_hand", [](Tensor<i32> t) { t[t.stride(0)] = 9; }, {.trace_once = true}};
  device().launch(by_hand, one_unit, forward);
  check_error<TraceError>([&] { device().launch(by_hand, one_unit, forward.flip(1)); }, {"negative", "unflipped()"});

  const Kernel copies{"copies", [](Tensor<const i32> t) { copy_async(SharedTile<i32>(8, 8), t, {0, 0}); }};
  const Device check = Device::open("check");
  check_error<TraceError>(
      [&] {
        check.launch(copies, {.units = 32}, check.zeros<i32>(64).view({8, 8}).flip(0));
      },
      {"negative stride"});

  const Kernel aware{"aware",
                     [](Tensor<i32> t) { t[t.unflipped().stride(0) + 1] = t.is_reversed(0) + 10 * t.is_reversed(1); }};
  device().launch(aware, one_unit, forward.flip(1));
  CHECK(forward.download() == std::vector({0, 1, 2, 9, 10, 5}));
}

TEST_CASE("a negative axis counts from the last") {
  const TensorView<i32> grid = device().upload({0, 1, 2, 3, 4, 5}).view({2, 3});
  CHECK(grid.shape(-1) == 3);
  CHECK(grid.stride(-2) == 3);
  CHECK(grid.flip(-1).is_reversed(1));
  CHECK(grid.flip(0).is_reversed(-2));
  CHECK(grid.at(-1, 2).download() == std::vector({2, 5}));
  CHECK(grid.slice(-2, 1, 2).download() == std::vector({3, 4, 5}));
  CHECK(grid.slice(-1, 2, 0, -1).download() == std::vector({2, 1, 5, 4}));
  CHECK(grid.unsqueeze(-1).shape() == Shape{2, 3, 1});
  CHECK(grid.unsqueeze(-3).shape() == Shape{1, 2, 3});
  CHECK(grid.unsqueeze(1).squeeze(-2).shape() == Shape{2, 3});
  CHECK(grid.permute({-1, 0}).shape() == Shape{3, 2});
  CHECK(grid.permute(std::vector{1, -2}).shape() == Shape{3, 2});
  check_error<BoundsError>([&] { return grid.shape(-3); }, {"[2, 3] has no axis -3"});
  check_error<BoundsError>([&] { return grid.unsqueeze(-4); }, {"new axis -4"});
  check_error<Error>([&] { return grid.permute({1, -1}); }, {"Name each once"});
}

}  // namespace
}  // namespace negative_stride_tests
