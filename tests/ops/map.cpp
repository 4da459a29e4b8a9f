// map, copy and fill.
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

const auto twice_plus = [](auto a, auto b) { return 2 * a + b; };

/// The elements of the shape `from`, repeated to fill `to`.
Doubles broadcast(const Doubles& values, const Shape& from, const Shape& to) {
  Doubles spread;
  for (std::size_t i = 0; i < count_of(to); ++i) {
    std::size_t offset = 0, stride = 1, rest = i;
    for (std::size_t k = 1; k <= from.size(); rest /= to[to.size() - k], stride *= from[from.size() - k++])
      offset += rest % to[to.size() - k] % from[from.size() - k] * stride;
    spread.push_back(values[offset]);
  }
  return spread;
}

void check_map(const Shape& of_a, const Shape& of_b, const Shape& shape, Place in, Place to) {
  INFO(text_of(of_a), " and ", text_of(of_b), " in places ", in, " and ", to);
  const Doubles a = random_steps(count_of(of_a)), b = random_steps(count_of(of_b), 1, 2);
  const Placed<f32> out(shape, to);
  ops::map(twice_plus, Placed<f32>(of_a, in, a).view, Placed<f32>(of_b, in, b).view, out.view);
  Doubles expected = broadcast(b, of_b, shape);
  const Doubles spread = broadcast(a, of_a, shape);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += 2 * spread[i];
  check_values(out.values(), expected);
}

template <class In, class Out = In>
void check_copy(const Shape& shape, Place from, Place to) {
  INFO(text_of(shape), " from place ", from, " to ", to);
  const Doubles values = random_steps(count_of(shape));
  const Placed<Out> out(shape, to);
  ops::copy(Placed<In>(shape, from, values).view, out.view);
  check_values(out.values(), values);
}

f32 global_term = 0;

}  // namespace

TEST_CASE("map takes any size and any strides") {
  for (const u64 size : {0, 1, 3, 2048, 2051, 4999}) {
    check_map({size}, {size}, {size}, Place::dense, Place::dense);
    check_map({size}, {size}, {size}, Place::shifted, Place::shifted);
  }
  for (const Place place : all_places) {
    check_map({5, 11, 44}, {5, 11, 44}, {5, 11, 44}, place, Place::dense);
    check_map({45, 47}, {45, 47}, {45, 47}, place, place);
  }
  check_map({}, {}, {}, Place::dense, Place::dense);
  check_map({3, 0, 2}, {2}, {3, 0, 2}, Place::dense, Place::dense);
}

TEST_CASE("map broadcasts") {
  for (const u64 columns : {48, 47}) {
    for (const Shape& other : {Shape{columns}, Shape{50, 1}, Shape{}})
      check_map({50, columns}, other, {50, columns}, Place::dense, Place::dense);
  }
  check_map({50, 48}, {48}, {50, 48}, Place::shifted, Place::shifted);
  check_map({7, 1, 20}, {19, 1}, {2, 7, 19, 20}, Place::dense, Place::padded);
}

TEST_CASE("map mixes types, takes host numbers, and gives its lambda scalars") {
  const Doubles values = random_steps(4100);
  const Placed<f16> in({4100}, Place::dense, values);
  const Buffer<bool> mask = device().empty<bool>(4100);
  ops::map([](auto x, auto limit) { return x > limit; }, in.view, 7.0f, mask);
  const Placed<i32> out({4100});
  const auto halvings = [](Var<bool> is_large, Var<f16> x) {
    Var<i32> count;
    while_([&] { return is_large && x > 1; }, [&] { x /= 2, ++count; });
    return count;
  };
  ops::map(halvings, mask, in.view, out.view);
  Doubles expected;
  for (const double x : values) expected.push_back(x > 7 ? std::ceil(std::log2(x)) : 0);
  check_values(out.values(), expected);

  ops::map([] { return 3; }, out.view);
  check_values(out.values(), Doubles(4100, 3));
}

TEST_CASE("map sees what its lambda would compute now, and compiles again only if that has changed") {
  const Buffer<f32> x = device().upload({1.0f, 2.0f}), out = device().empty<f32>(2);
  f32 factor = 0;
  const auto run = [&](f32 by_value) {
    ops::map([&factor, by_value](auto a) { return a * factor + by_value + global_term; }, x, out);
    return out.download()[1];
  };
  const auto kernels = device().measure([&] {
    for (int round = 0; round < 2; ++round) {
      factor = 1, global_term = 0;
      CHECK(run(10) == 12);
      CHECK(run(20) == 22);
      factor = 3;
      CHECK(run(20) == 26);
      global_term = 100;
      CHECK(run(20) == 126);
    }
  });
  CHECK(kernels.size() == 4);
}

TEST_CASE("a table in map's lambda is read anew, and checked") {
  std::vector<f32> table{5, 6, 7};
  const auto look_up = [&](auto i) { return ConstantArray(table)[i]; };
  const Buffer<f32> out = device().empty<f32>(2);
  for (const f32 last : {7.0f, 8.0f}) {
    table[2] = last;
    ops::map(look_up, device().upload({2, 0}), out);
    CHECK(out.download() == std::vector{last, 5.0f});
  }
  ops::map(look_up, device().upload({3, 0}), out);
  check_error<BoundsError>([] { device().sync(); }, {"index 3", "map.cpp"});
}

TEST_CASE("a division by zero in map's lambda is reported, and the end of a tile is not taken for one") {
  const auto divide = [](auto a, auto b) { return a / b; };
  const Buffer<i32> a = device().upload<i32>({9, 8, 7}), out = device().empty<i32>(3);
  ops::map(divide, a, device().upload<i32>({3, 2, 1}), out);
  CHECK(out.download() == std::vector{3, 4, 7});
  ops::map(divide, a, device().upload<i32>({3, 0, 1}), out);
  check_error<BoundsError>([] { device().sync(); }, {"division by zero", "map.cpp"});
}

TEST_CASE("the output of map and copy may overlap an input") {
  const std::vector<f32> start = iota<f32>(48 * 48);
  const Buffer<f32> data = device().upload(start);
  ops::map(twice_plus, data, data, data);
  CHECK(data.download()[2303] == 3 * 2303);

  data.write(start);
  ops::copy(data.slice(0, 2303), data.slice(1, 2304));
  CHECK(data.slice(1, 2304).download() == iota<f32>(2303));

  data.write(start);
  const TensorView<f32> square = data.view({48, 48});
  const std::vector<f32> transposed = square.transpose().download();
  ops::copy(square.transpose(), square);
  CHECK(data.download() == transposed);

  data.write(start);
  ops::map(twice_plus, square.slice(0, 0, 1), square, square);
  std::vector<f32> expected = start;
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += 2 * start[i % 48];
  CHECK(data.download() == expected);
}

TEST_CASE("copy goes between any two layouts") {
  for (const Place from : all_places) {
    for (const Place to : {Place::dense, Place::reversed}) check_copy<f32>({3, 37, 21}, from, to);
  }
  for (const Shape& shape :
       {Shape{68, 132}, Shape{36, 3, 40}, Shape{67, 131}, Shape{700, 3}, Shape{2, 1100}, Shape{0, 5}})
    check_copy<f32>(shape, Place::reversed, Place::dense);
  for (const Shape& shape : {Shape{72, 136}, Shape{35, 70}}) {
    check_copy<f16>(shape, Place::reversed, Place::padded);
    check_copy<f16, f64>(shape, Place::dense, Place::reversed);
  }
}

TEST_CASE("a map of one transposed input computes nothing for the empty places of a tile") {
  for (const Shape& shape : {Shape{35, 70}, Shape{36, 72}}) {
    Doubles values = random_steps(count_of(shape)), expected;
    for (double& value : values) expected.push_back(std::trunc(1000 / (value += 65)));
    const Placed<i32> out(shape);
    ops::map([](auto x) { return 1000 / x; }, Placed<i32>(shape, Place::reversed, values).view, out.view);
    check_values(out.values(), expected);
  }
}

TEST_CASE("copy broadcasts and converts, and a buffer takes the shape of what it gets") {
  const Buffer<f32> six = device().upload({0.0f, 0.5f, 2.0f, 3.0f, 4.0f, -5.0f}), out = device().empty<f32>(6);
  ops::copy(six.view({2, 3}).transpose(), out);
  CHECK(out.download() == std::vector<f32>{0, 3, 0.5, 4, 2, -5});
  ops::copy(six.slice(2, 4), out.view({3, 2}));
  CHECK(out.download() == std::vector<f32>{2, 3, 2, 3, 2, 3});
  const Buffer<bool> truths = device().empty<bool>(6);
  ops::copy(six, truths);
  CHECK((truths.download() == std::vector{false, true, true, true, true, true}));
}

TEST_CASE("on cpu, one kernel maps buffers of every length") {
  SKIP_UNLESS(device().name() == "cpu", "the cpu device");
  const auto work = [] {
    for (const u64 length : {1, 2, 100, 5000}) {
      const Buffer<f32> out = device().empty<f32>(length);
      ops::map(twice_plus, device().zeros<f32>(length), 3.0f, out);
      CHECK(out.download() == std::vector<f32>(length, 3));
    }
  };
  CHECK(device().measure(work).size() == 1);
}

TEST_CASE("fill sets just the view") {
  for (const Place place : all_places) {
    const Placed<f32> out({51, 43}, place);
    ops::fill(-1.5, out.view);
    check_values(out.values(), Doubles(51 * 43, -1.5));
  }
  const Placed<u8> bytes({9000}, Place::shifted);
  ops::fill(bytes.view, 255);
  check_values(bytes.values(), Doubles(9000, 255));
  check_error<LaunchError>([&] { ops::fill(256, bytes.view); }, {"ops::fill", "256 does not fit in u8"});
}

TEST_CASE("map and copy refuse shapes that do not match, and an output that repeats elements") {
  const Buffer<f32> data = device().zeros<f32>(8), six = device().zeros<f32>(6);
  check_error<LaunchError>([&] { ops::map(twice_plus, six, data, six); }, {"ops::map", "input 2", "[8]", "[6]"});
  check_error<LaunchError>([&] { ops::copy(six.view({2, 3}), six.view({3, 2})); }, {"ops::copy", "[2, 3]", "[3, 2]"});
  check_error<LaunchError>([&] { ops::copy(six.view({2, 3}), data); }, {"[2, 3]", "[8]"});
  for (const Shape& strides : {Shape{0, 1}, Shape{1, 1}, Shape{4, 2}}) {
    check_error<LaunchError>(
        [&] {
          ops::fill(1, device().zeros<f32>(9).view({2, 3}, strides));
        },
        {"[2, 3]", text_of(strides), "twice"});
  }
  ops::fill(1, data.view({2, 3}, {3, 2}));
  CHECK(data.download() == std::vector<f32>{1, 0, 1, 1, 1, 1, 0, 1});
}

TEST_CASE("map compiles twice for a captured float, however many values it takes") {
  const Buffer<f32> x = device().upload(iota<f32>(100)), y = device().empty<f32>(100);
  const auto scale = [&] {
    for (int step = 0; step < 40; ++step) {
      const f32 c = 0.25F * static_cast<f32>(step % 30);
      ops::map([c](auto a) { return a * c + 0.5F; }, x, y);
      CHECK(y.download()[99] == 99 * c + 0.5F);
    }
  };
  CHECK(device().measure(scale).size() == 2);
}

TEST_CASE("map does not trace its kernel for a new float, and tells apart floats that were equal") {
  const Buffer<f32> x = device().upload(iota<f32>(100)), y = device().empty<f32>(100);
  int calls = 0;
  const auto calls_for = [&](f32 c, f32 d) {
    calls = 0;
    ops::map([&](auto a) { return ++calls, max(a * c, d) - 7.0F; }, x, y);
    const std::vector<f32> result = y.download();
    CHECK(result[0] == d - 7);
    CHECK(result[99] == 99 * c - 7);
    return calls;
  };
  calls_for(3, 3), calls_for(7, 7), calls_for(4, 4), calls_for(5, 6);
  const int without_kernel = calls_for(5, 6);
  CHECK(calls_for(8, 9) == without_kernel);
  CHECK(calls_for(7, 7) == without_kernel);
  CHECK(calls_for(9, 0) == without_kernel);
}

TEST_CASE("check finds a host variable that a branch of map's lambda sets") {
  const Buffer<f32> x = Device::open("check").zeros<f32>(4);
  const auto sign = [](auto a) {
    f32 factor = 1;
    if_(a < 0, [&] { factor = -1; });
    return a * factor;
  };
  check_error<TraceError>([&] { ops::map(sign, x, x); }, {"host variable", "map.cpp:"});
}

TEST_CASE("iota takes no scratch memory for a row-major view") {
  const Device small = Device::open("check:plane_8");
  // So large a buffer makes the memory in use the peak.
  const TensorView<u32> dense =
      small.empty<u32>(small.memory_usage().peak / 4 + 1000).slice(0, 1000).view({10, 1, 100});
  const u64 peak = small.memory_usage().peak;
  ops::iota(dense);
  CHECK(small.memory_usage().peak == peak);
  CHECK(dense.download() == iota<u32>(1000));
}

TEST_CASE("iota numbers the elements, and a lambda may not take a unit's position for that") {
  const Buffer<u8> bytes = device().zeros<u8>(257);
  const Buffer<u8> six = bytes.slice(0, 6);
  ops::iota(six);
  CHECK(six.download() == std::vector<u8>{0, 1, 2, 3, 4, 5});
  ops::iota(six.view({2, 3}).transpose());
  CHECK(six.download() == std::vector<u8>{0, 2, 4, 1, 3, 5});
  ops::iota(six.view({3, 2}).slice(0, 1, 3));
  CHECK(six.download() == std::vector<u8>{0, 2, 0, 1, 2, 3});
  ops::iota(six.view({6}).flip(0));
  CHECK(six.download() == std::vector<u8>{5, 4, 3, 2, 1, 0});
  ops::iota(bytes.slice(0, 0));
  check_error<LaunchError>([&] { ops::iota(bytes); }, {"iota", "256 does not fit"});
  check_error<TraceError>([&] { ops::map([](auto) { return cast<u8>(absolute_pos()); }, six, six); },
                          {"map.cpp:", "ops::iota"});
  check_error<TraceError>([&] { ops::map([](auto) { return cube_pos_y(); }, six, six); }, {"ops::iota"});
}
