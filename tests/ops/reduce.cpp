// sum, min, max, mean, argmin, argmax and reduce.
#include <algorithm>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

/// Gives `of` the elements along the axis, for each result.
Doubles reduced(const Doubles& values, const Shape& shape, std::size_t axis, double (*of)(const Doubles&)) {
  const std::size_t inner = count_of({shape.begin() + static_cast<long>(axis) + 1, shape.end()});
  Doubles results(count_of({shape.begin(), shape.begin() + static_cast<long>(axis)}) * inner), line(shape[axis]);
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (std::size_t k = 0; k < line.size(); ++k) line[k] = values[(i / inner * line.size() + k) * inner + i % inner];
    results[i] = of(line);
  }
  return results;
}

double sum_of(const Doubles& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double mean_of(const Doubles& x) { return sum_of(x) / static_cast<double>(x.size()); }
double position_of(const Doubles& x, Doubles::const_iterator extreme) {
  const auto nan = std::ranges::find_if(x, [](double value) { return std::isnan(value); });
  return static_cast<double>((nan != x.end() ? nan : extreme) - x.begin());
}
double argmin_of(const Doubles& x) { return position_of(x, std::min_element(x.begin(), x.end())); }
double argmax_of(const Doubles& x) { return position_of(x, std::max_element(x.begin(), x.end())); }
double min_of(const Doubles& x) { return x[static_cast<std::size_t>(argmin_of(x))]; }
double max_of(const Doubles& x) { return x[static_cast<std::size_t>(argmax_of(x))]; }

Shape without(Shape shape, std::size_t axis) {
  shape.erase(shape.begin() + static_cast<long>(axis));
  return shape;
}

struct Case {
  Shape shape;
  std::size_t axis;
  Place in = Place::dense, out = Place::dense;
};

// clang-format off
const Case cases[] = {
    // Rows: short, aligned, ragged, shared by several planes, and cut into parts.
    {{70, 3}, 1}, {{37, 64}, 1}, {{9, 131}, 1, Place::shifted, Place::spread}, {{3, 1500}, 1}, {{2, 16391}, 1},
    {{3, 5, 70}, 2, Place::padded, Place::reversed}, {{5, 300}, 1, Place::spread}, {{40, 7}, 0, Place::reversed},
    // Columns: scalars, vectors, few, cut into parts, and amid other axes.
    {{70, 33}, 0}, {{3, 1028}, 0}, {{50, 24}, 0, Place::padded, Place::shifted}, {{8200, 3}, 0}, {{1030, 36}, 0},
    {{3, 41, 8}, 1}, {{6, 5, 8}, 0, Place::dense, Place::reversed}, {{5, 1}, 1}, {{1}, 0}};
// clang-format on

}  // namespace

TEST_CASE("sum and argmax along an axis take any shape and strides") {
  for (const auto& [shape, axis, from, to] : cases) {
    const std::string what = detail::text({text_of(shape), " along ", axis});
    INFO(what);
    Doubles values = random_steps(count_of(shape));
    values[values.size() - 1] = values[values.size() * 2 / 3] = 65;  // Other maxima are ties, and early.
    const Placed<f32> in(shape, from, values), sums(without(shape, axis), to);
    const Placed<u32> positions(without(shape, axis), to);
    ops::sum(in.view, axis, sums.view);
    check_values(sums.values(), reduced(values, shape, axis, sum_of));
    ops::argmax(in.view, axis, positions.view);
    check_values(positions.values(), reduced(values, shape, axis, argmax_of));

    // Some results meet no NaN, and some several, with an infinity before them.
    values[0] = infinity;
    for (const std::size_t eighths : {3, 5, 6}) values[values.size() * eighths / 8] = not_a_number;
    values.back() = -not_a_number;
    ops::argmax(Placed<f32>(shape, from, values).view, axis, positions.view);
    check_values(positions.values(), reduced(values, shape, axis, argmax_of));
  }
}

TEST_CASE("without an axis, all elements are reduced, and argmax counts in row-major order") {
  for (const Place place : all_places) {
    INFO(place);
    Doubles values = random_steps(131 * 132);
    values[70 * 132 + 90] = values[99 * 132 + 1] = 65;
    const Placed<f32> in({131, 132}, place, values), total({});
    const Buffer<u32> position = device().empty<u32>(1);
    ops::sum(in.view, total.view);
    check_values(total.values(), {sum_of(values)});
    ops::argmax(in.view, position);
    CHECK(position.download()[0] == 70 * 132 + 90);
  }
}

TEST_CASE("min, max, argmin, mean and reduce agree with plain C++") {
  const auto largest_size = [](auto a, auto b) { return max(abs(a), abs(b)); };
  for (const Case& each : {Case{{9, 131}, 1}, Case{{1030, 36}, 0}}) {
    const Doubles values = random_steps(count_of(each.shape));
    const Placed<f32> in(each.shape, Place::dense, values), out(without(each.shape, each.axis));
    ops::min(in.view, each.axis, out.view);
    check_values(out.values(), reduced(values, each.shape, each.axis, min_of));
    ops::max(in.view, each.axis, out.view);
    check_values(out.values(), reduced(values, each.shape, each.axis, max_of));
    ops::mean(in.view, each.axis, out.view);
    check_values(out.values(), reduced(values, each.shape, each.axis, mean_of), 1e-7);
    ops::reduce(largest_size, 0, in.view, each.axis, out.view);
    check_values(out.values(), reduced(values, each.shape, each.axis,
                                       [](const Doubles& x) { return std::max(max_of(x), -min_of(x)); }));

    Doubles spoiled = values;
    for (const std::size_t at : {140, 200, 1000}) spoiled[at] = spoiled[spoiled.size() - at / 4] = not_a_number;
    const Placed<f32> with_nan(each.shape, Place::dense, spoiled);
    const Placed<u32> positions(without(each.shape, each.axis));
    ops::min(with_nan.view, each.axis, out.view);
    check_values(out.values(), reduced(spoiled, each.shape, each.axis, min_of));
    ops::max(with_nan.view, each.axis, out.view);
    check_values(out.values(), reduced(spoiled, each.shape, each.axis, max_of));
    ops::argmin(with_nan.view, each.axis, positions.view);
    check_values(positions.values(), reduced(spoiled, each.shape, each.axis, argmin_of));
  }
}

TEST_CASE("reduce reads its captures anew, and works on bools") {
  const Buffer<f32> in = device().upload(iota<f32>(10)), out = device().empty<f32>(1);
  f32 cap = 0;
  const auto capped_sum = [&](auto a, auto b) { return min(a + b, cap); };
  for (const f32 limit : {20.0f, 100.0f}) {
    cap = limit;
    ops::reduce(capped_sum, 0, in, out);
    CHECK(out.download()[0] == std::min(limit, 45.0f));
  }
  const Buffer<bool> all = device().empty<bool>(2);
  ops::reduce([](auto a, auto b) { return a && b; }, true, device().upload({true, true, true, false}).view({2, 2}), 1,
              all);
  CHECK((all.download() == std::vector{true, false}));
}

TEST_CASE("sums are kept in a type that is wide enough") {
  const Placed<f16> ones({40000}, Place::dense, Doubles(40000, 1)), half({});
  ops::sum(ones.view, half.view);
  check_values(half.values(), {40000});

  const Placed<u8> bytes({3, 1001}, Place::dense, Doubles(3003, 255));
  const Placed<u64> wide({3});
  ops::sum(bytes.view, -1, wide.view);
  check_values(wide.values(), Doubles(3, 255 * 1001));
}

TEST_CASE("reductions of NaN, of infinities and of nothing") {
  const Doubles values{2, not_a_number, -3, not_a_number, not_a_number, not_a_number, -infinity, -infinity, -infinity};
  const Placed<f32> in({3, 3}, Place::dense, values), none({3, 0}), out({3});
  const Placed<u32> positions({3});
  ops::sum(in.view, 1, out.view);
  check_values(out.values(), {not_a_number, not_a_number, -infinity});
  ops::max(in.view, 1, out.view);
  check_values(out.values(), {not_a_number, not_a_number, -infinity});
  ops::argmax(in.view, 1, positions.view);
  check_values(positions.values(), {1, 0, 0});

  ops::sum(none.view, 1, out.view);
  check_values(out.values(), Doubles(3, 0));
  ops::mean(none.view, 1, out.view);
  check_values(out.values(), Doubles(3, not_a_number));
  check_error<LaunchError>([&] { ops::min(none.view, 1, out.view); }, {"ops::min", "[3, 0]", "axis 1", "ops::reduce"});
  check_error<LaunchError>([&] { ops::max(Buffer<f32>(), out.view.slice(0, 0, 1)); }, {"ops::max", "no elements"});
  check_error<LaunchError>([&] { ops::argmin(none.view, 1, positions.view); }, {"ops::argmin", "no elements"});
  check_error<LaunchError>([&] { ops::argmax(none.view, -1, positions.view); }, {"ops::argmax", "no elements"});
  check_error<LaunchError>([&] { ops::mean(none.view, 1, positions.view); }, {"ops::mean", "floats"});
  ops::max(none.view, 0, device().empty<f32>(0));
  ops::sum(none.view, 0, device().empty<f32>(0));
  ops::sum(Buffer<f32>(), out.view.slice(0, 1, 2));
  check_values(out.values(), {not_a_number, 0, not_a_number});
}

TEST_CASE("the output of a reduction may keep the axis, be a buffer, or lie in the input") {
  const Buffer<f32> data = device().upload(iota<f32>(12)), out = device().empty<f32>(4);
  const std::vector<f32> expected{3, 12, 21, 30};
  for (const Shape& shape : {Shape{2, 2}, Shape{2, 2, 1}}) {
    ops::fill(0, out);
    ops::sum(data.view({2, 2, 3}), -1, out.view(shape));
    CHECK(out.download() == expected);
  }
  ops::sum(data.view({2, 2, 3}), 2, data.slice(8, 12));
  CHECK(data.slice(8, 12).download() == expected);
  ops::sum(data.view({4, 1000}, {1, 0}), 1, out);
  CHECK(out.download() == std::vector<f32>{0, 1000, 2000, 3000});
}

TEST_CASE("reductions refuse a wrong shape, a wrong axis and positions that do not fit") {
  const TensorView<f32> in = device().zeros<f32>(900).view({3, 300});
  const Buffer<f32> out = device().zeros<f32>(3);
  check_error<LaunchError>([&] { ops::sum(in, 0, out); }, {"ops::sum", "[3, 300]", "[300]", "[3]"});
  check_error<LaunchError>([&] { ops::max(in, out); }, {"ops::max", "[3, 300]", "[3]", "name an axis"});
  for (const int axis : {2, -3})
    check_error<LaunchError>([&] { ops::mean(in, axis, out); }, {"[3, 300]", "no axis " + std::to_string(axis)});
  check_error<LaunchError>([&] { ops::argmax(in, 1, device().zeros<u8>(3)); }, {"300", "u8"});
}
