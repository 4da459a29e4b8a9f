// sort, argsort, sort_by and searchsorted.
#include <algorithm>
#include <array>
#include <bit>
#include <complex>
#include <cstring>
#include <cube/complex.hpp>
#include <cube/ops/searchsorted.hpp>
#include <cube/ops/sort_by.hpp>
#include <random>

#include "ops/tensors.hpp"

namespace sorting_tests {

using namespace cube;
using namespace testing;

using Positions = std::vector<u32>;
/// Exact for keys of every type.
using Numbers = std::vector<long double>;

bool is_cpu() { return device().target().simd_bytes() != 0; }
bool is_interpreted() { return device().name().starts_with("check"); }
/// The longest segment that one cube sorts, and the tile into which longer ones are cut.
u32 short_length() { return is_cpu() ? 65536 : 1024; }
u32 tile_length() { return is_cpu() ? 32768 : 4096; }

bool precedes(long double a, long double b, bool descending) {
  return !std::isnan(a) && (std::isnan(b) || (descending ? b < a : a < b));
}

Positions stable_order(const Numbers& keys, const Positions& offsets, bool descending) {
  Positions order = iota<u32>(keys.size());
  for (std::size_t k = 0; k + 1 < offsets.size(); ++k) {
    std::stable_sort(order.data() + offsets[k], order.data() + offsets[k + 1],
                     [&, key = keys.data()](u32 a, u32 b) { return precedes(key[a], key[b], descending); });
  }
  return order;
}

Positions offsets_of(const Positions& lengths, u32 first = 0) {
  Positions offsets{first};
  for (const u32 length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

/// Any bits, with many repeats, and with the bits around zero, infinity and the ends of each integer type.
template <class T>
std::vector<T> random_keys(std::size_t count, u32 seed = 1) {
  const u64 sign = u64{1} << (8 * sizeof(T) - 1);
  const u64 infinite = sizeof(T) == 8 ? 0x7ffULL << 52 : sizeof(T) == 4 ? 0x7f800000 : sizeof(T) == 2 ? 0x7c00 : 0x7c;
  const u64 edges[] = {0, 1, sign - 1, sign - 2, infinite, infinite + 1, 0x7f80, 0x7f81};
  std::mt19937_64 random(seed);
  std::vector<T> keys(count);
  for (T& key : keys) {
    const u64 bits = random() % 3 == 0 ? edges[random() % 8] | (random() & sign) : random();
    std::memcpy(static_cast<void*>(&key), &bits, sizeof key);
  }
  return keys;
}

template <class T>
Numbers numbers_of(const std::vector<T>& keys) {
  Numbers numbers;
  for (const T key : keys) {
    if constexpr (concepts::SmallFloat<T>) {
      numbers.push_back(static_cast<f32>(key));
    } else {
      numbers.push_back(key);
    }
  }
  return numbers;
}

/// Whether `got` has the bits of the keys in this order.
template <class T>
bool has_order(const std::vector<T>& got, const std::vector<T>& keys, const Positions& order) {
  using Bytes = std::array<u8, sizeof(T)>;
  return std::ranges::equal(
      got, order, [&](T key, u32 from) { return std::bit_cast<Bytes>(key) == std::bit_cast<Bytes>(keys[from]); });
}

/// Sorts the keys with their positions as values, and compares both bit for bit.
template <class T>
void check_pairs(const std::vector<T>& keys, const Shape& shape, const Positions& offsets,
                 const ops::SortOptions& options) {
  INFO(element_name<T>(), text_of(shape), " in ", offsets.size() - 1, " segments");
  const Buffer<T> sorted = device().empty<T>(keys.size());
  const Buffer<u32> positions = device().empty<u32>(keys.size());
  ops::sort(device().upload(keys).view(shape), device().upload(iota<u32>(keys.size())), sorted, positions, options);
  const Positions order = stable_order(numbers_of(keys), offsets, options.descending);
  CHECK(positions.download() == order);
  CHECK(has_order(sorted.download(), keys, order));
}

/// Runs the sorting networks of `cpu` in place, whatever the device. With values, it takes the place of `argsort`.
template <class T>
void check_networks(u32 rows, u32 length, bool descending, bool has_values) {
  using namespace ops::detail::sorting;
  INFO(rows, " rows of ", length, " ", element_name<T>(), ", descending: ", descending, ", values: ", has_values);
  const std::vector<T> keys = random_keys<T>(rows * length, length);
  const TensorView<T> data = device().upload(keys).view({keys.size()});
  const RecordBuffers<raw_t<T>, u32> out{as_raw(data).buffer(), device().empty<u32>(has_values ? keys.size() : 0)};
  REQUIRE(try_networks(device(), {KeyOrder::of<T>(descending), has_values}, rows, length, {out.keys, {}}, out));
  Positions order = stable_order(numbers_of(keys), offsets_of(Positions(rows, length)), descending);
  CHECK(has_order(data.download(), keys, order));
  for (u32& position : order) position %= length;
  if (has_values) CHECK(out.values.download() == order);
}

template <class T>
void check_rows(const std::vector<T>& keys, u32 rows = 1, bool descending = false) {
  const auto length = static_cast<u32>(keys.size() / rows);
  check_pairs(keys, {rows, length}, offsets_of(Positions(rows, length)), {.descending = descending});
}

template <class T>
void check_segments(const std::vector<T>& keys, const Positions& offsets, bool descending = false) {
  check_pairs(keys, {keys.size()}, offsets, {.descending = descending, .offsets = device().upload(offsets)});
}

/// Sorts the keys on the host, and searches for each query on both sides.
template <class T>
void check_search(std::vector<T> keys, const std::vector<T>& queries, bool descending = false) {
  INFO(keys.size(), " keys of ", element_name<T>());
  const std::vector<T> given = keys;
  const Positions order = stable_order(numbers_of(keys), {0, static_cast<u32>(keys.size())}, descending);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = given[order[i]];
  const Numbers numbers = numbers_of(keys);
  const Buffer<u32> found = device().empty<u32>(queries.size());
  for (const bool right : {false, true}) {
    Positions expected;
    for (const long double query : numbers_of(queries)) {
      expected.push_back(std::ranges::count_if(numbers, [&](long double key) {
        return right ? !precedes(query, key, descending) : precedes(key, query, descending);
      }));
    }
    ops::searchsorted(device().upload(keys), device().upload(queries), found,
                      {.right = right, .descending = descending});
    CHECK(found.download() == expected);
  }
}

TEST_CASE("sort takes rows of every length around a window and a tile") {
  for (const u32 length : {0, 1, 2, 3, 32, 33, 100, 1023}) check_rows(random_keys<f32>(3 * length, length), 3);
  check_rows(random_keys<f32>(5 * 900), 900);
  for (const u32 length : {short_length(), short_length() + 1, 3 * tile_length() - 1, 3 * tile_length()})
    check_rows(random_keys<f32>(length, length));
  check_rows(random_keys<f32>(2 * (2 * tile_length() + 1)), 2);
}

TEST_CASE("sort takes keys that are all equal, sorted already, reversed, or spread evenly") {
  for (const u32 length : {40U, 2 * tile_length() + 5}) {
    check_rows(std::vector<f32>(length, 7));
    std::vector<f32> keys = iota<f32>(length, 1e6);
    check_rows(keys);
    std::ranges::reverse(keys);
    keys[length / 2] = -1e30f;
    check_rows(keys);
  }
}

TEST_CASE("sort takes uneven segments, and copies the keys outside them") {
  std::mt19937 random(5);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat
  Positions lengths{0, 0, short_length() + 1, 1, short_length(), 0, 2 * tile_length() + 9};
  for (int k = 0; k < 60; ++k) lengths.push_back(random() % (2U << random() % 9));
  for (const u32 outside : {0, 1500}) {
    const Positions offsets = offsets_of(lengths, outside);
    check_segments(random_keys<f32>(offsets.back() + outside), offsets);
    std::ranges::shuffle(lengths, random);
  }
  check_segments(random_keys<f32>(10), {4});
  check_segments(random_keys<f32>(10), {10, 10});
  check_segments(std::vector<f32>(), {0, 0});
}

TEST_CASE("sort orders each type both ways, with NaN last, and keeps the bits of its keys") {
  const auto check_type = []<class T>(T, bool descending, u32 length) {
    const Positions offsets = offsets_of({20, 300, length});
    check_segments(random_keys<T>(offsets.back()), offsets, descending);
  };
  check_type(f64{}, true, short_length() + 1100);
  check_type(i8{}, true, short_length() + 3100);
  // Each of the others would compile kernels that differ from those only in their constants.
  if (!is_interpreted()) return;
  for (const bool descending : {false, true}) {
    const auto check_types = [&](auto... zero) { (check_type(zero, descending, 0), ...); };
    check_types(u8{}, e4m3{}, e5m2{}, i16{}, f16{}, bf16{}, i32{}, f32{}, u64{}, i64{});
  }
  check_type(bf16{}, false, short_length() + 1);
}

TEST_CASE("the plan for the cpu is free of races and stays in bounds") {
  SKIP_UNLESS(is_interpreted(), "the check device");
  using namespace ops::detail::sorting;
  const Positions offsets = offsets_of({7, 5000, 40, max_serial_length + 1}, 3);
  const std::vector<u8> keys = random_keys<u8>(offsets.back() + 3);
  const u64 count = keys.size();
  const Segmentation segments{count, count, check_offsets(device(), device().upload(offsets).view({5}), count)};
  const RecordBuffers<u8, u32> out{device().empty<u8>(count), device().empty<u32>(count)};
  sort_on_cpu(device(), {KeyOrder::of<u8>(false), true}, segments, {device().upload(keys), {}}, out);
  const Positions order = stable_order(numbers_of(keys), offsets, false);
  CHECK(out.values.download() == order);

  // Without values, several units collect each bucket. These keys are bytes too, but floats.
  const std::vector<e5m2> floats = random_keys<e5m2>(count);
  const TensorView<e5m2> data = device().upload(floats).view({count});
  const RecordBuffers<u8, NoValue> in_place{as_raw(data).buffer(), {}};
  sort_on_cpu(device(), {KeyOrder::of<e5m2>(true), false}, segments, in_place, in_place);
  CHECK(has_order(data.download(), floats, stable_order(numbers_of(floats), offsets, true)));
}

TEST_CASE("the networks for the cpu sort rows of any length, and keep ties in order") {
  SKIP_UNLESS(is_interpreted() || is_cpu(), "the cpu or the check device");
  for (const bool has_values : {false, true}) {
    for (const u32 length : {1, 2, 7, 8, 9, 16, 17, 64, 65, 129, 1025})
      check_networks<f32>(9, length, false, has_values);
    if (is_cpu()) check_networks<f32>(8, 2048, false, has_values);
  }
  if (is_cpu()) {
    check_networks<f32>(17, 4096, false, false);
    return check_networks<f64>(9, 300, true, false);
  }
  for (const bool descending : {false, true}) {
    for (const bool has_values : {false, true}) {
      check_networks<i8>(5, 20, descending, has_values);
      check_networks<f16>(5, 20, descending, has_values);
      check_networks<i32>(5, 20, descending, has_values);
    }
    check_networks<f64>(5, 20, descending, false);
    check_networks<u64>(5, 20, descending, false);
  }
}

TEST_CASE("sort takes floats whose negative ones fill a tiny bucket or a huge one") {
  SKIP_UNLESS(is_cpu(), "the cpu device");
  for (const u32 negatives : {20, 60000}) {
    std::vector<f32> keys(short_length() + 9000, 1e30f);
    for (u32 i = 0; i < negatives; ++i) keys[i] = -1 - static_cast<f32>(i % 7) * 0x1p-23f;
    check_rows(keys);
  }
}

TEST_CASE("structs are sorted as values, or by a key that a lambda computes") {
  using Complex = std::complex<f32>;
  using Points = std::vector<Complex>;
  const Buffer<Complex> points = device().upload(Points{{3, 0}, {1, 1}, {3, 2}, {0, 3}, {2, 4}, {1, 5}});
  const Buffer<Complex> out = device().empty<Complex>(6);
  const auto real_part = [](auto z) { return z.real(); };
  ops::sort_by(real_part, points.view({3, 2}), out, {.axis = 0});
  CHECK(out.download() == Points({{2, 4}, {0, 3}, {3, 0}, {1, 1}, {3, 2}, {1, 5}}));
  ops::sort_by(real_part, points, out, {.offsets = device().upload({1, 4, 6})});
  CHECK(out.download() == Points({{3, 0}, {0, 3}, {1, 1}, {3, 2}, {1, 5}, {2, 4}}));
  ops::sort_by(real_part, points.slice(0, 0), out.slice(0, 0));

  // The keys are a member of the values, which are sorted in place.
  const Buffer<f32> keys = device().empty<f32>(6);
  const TensorView<f32> members = points.view({6}).components<f32>().buffer().view({6}, {2});
  ops::sort(members, points, keys, points);
  CHECK(points.download() == Points({{0, 3}, {1, 1}, {1, 5}, {2, 4}, {3, 0}, {3, 2}}));
  CHECK(keys.download() == std::vector<f32>({0, 1, 1, 2, 3, 3}));
  ops::sort_by([](auto x) { return abs(x - 2); }, keys, keys);
  CHECK(keys.download() == std::vector<f32>({2, 1, 1, 3, 3, 0}));

  // The sorted keys overwrite half of the values that were given.
  ops::sort(keys, points, members.buffer().slice(0, 6), out);
  CHECK(out.download() == Points({{3, 2}, {1, 1}, {1, 5}, {0, 3}, {2, 4}, {3, 0}}));

  check_error<LaunchError>([&] { ops::sort(keys, points, members, points); }, {"overlap"});
  check_error<LaunchError>([&] { ops::sort_by(real_part, points, out.slice(0, 5)); }, {"ops::sort_by", "[6]", "[5]"});
  ops::sort_by(real_part, points, out, {.offsets = device().upload({0, 7})});
  check_error<BoundsError>([&] { out.download(); }, {"offset 7 is out of range"});
}

TEST_CASE("sort and argsort work along any axis of any layout") {
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat
  for (u32 round = 0; round < 6; ++round) {
    const Shape shape{2 + random() % 40, 2 + random() % 9};
    const i64 axis = round % 2 == 0 ? 0 : -1;
    // Each pair of layouts compiles a copy, so only the interpreter tries them all.
    const bool tries_all = is_interpreted();
    const Place from = tries_all ? all_places[round % 5] : Place::dense,
                to = tries_all ? all_places[random() % 5] : from;
    INFO(text_of(shape), " along ", axis);
    const Doubles keys = random_steps(count_of(shape), 0.25, round);
    const u64 length = shape[axis == 0 ? 0 : 1], step = axis == 0 ? shape[1] : 1;
    Doubles sorted(keys.size()), positions(keys.size());
    for (u64 line = 0; line < keys.size() / length; ++line) {
      const u64 first = axis == 0 ? line : line * length;
      Numbers own;
      for (u64 k = 0; k < length; ++k) own.push_back(keys[first + k * step]);
      const Positions order = stable_order(own, {0, static_cast<u32>(length)}, false);
      for (u64 k = 0; k < length; ++k) {
        sorted[first + k * step] = static_cast<double>(own[order[k]]);
        positions[first + k * step] = order[k];
      }
    }
    const Placed<f32> in(shape, from, keys), out(shape, to);
    const Placed<i32> indices(shape, to);
    ops::argsort(in.view, indices.view, {.axis = axis});
    ops::sort(in.view, out.view, {.axis = axis});
    check_values(indices.values(), positions);
    check_values(out.values(), sorted);
  }
}

TEST_CASE("argsort counts from the start of a row, or of all segments, and can be replayed") {
  const u32 length = short_length() + 1;
  const Positions offsets{0, length, 2 * length};
  const Buffer<f32> keys = device().zeros<f32>(2 * length);
  const Buffer<u32> in_rows = device().empty<u32>(2 * length), in_all = device().empty<u32>(2 * length);
  const ops::SortOptions segments{.offsets = device().upload(offsets)};
  const Graph graph = device().capture([&](const Stream& stream) {
    ops::argsort(stream, keys.view({2, length}), in_rows);
    ops::argsort(stream, keys, in_all, segments);
  });
  for (const u32 seed : {1, 2}) {
    keys.write(random_keys<f32>(2 * length, seed));
    device().replay(graph);
    Positions order = stable_order(numbers_of(keys.download()), offsets, false);
    CHECK(in_all.download() == order);
    for (u32& position : order) position %= length;
    CHECK(in_rows.download() == order);
  }
}

TEST_CASE("the outputs of sort may overlap its inputs, and have other types") {
  using Floats = std::vector<f32>;
  const Buffer<f32> x = device().upload<f32>({3, 1, 2, 7, 8, 9}), low = x.slice(0, 3), high = x.slice(3, 6);
  ops::sort(low, high, high, low);
  CHECK(x.download() == Floats({8, 9, 7, 1, 2, 3}));
  ops::sort(x.slice(0, 4), x.slice(1, 5));
  CHECK(x.download() == Floats({8, 1, 7, 8, 9, 3}));

  const TensorView<f32> left = x.view({3}, {2}), right = x.slice(1, 6).view({3}, {2});
  ops::sort(left, right, left, right);
  CHECK(x.download() == Floats({7, 8, 8, 1, 9, 3}));
  const Buffer<i32> whole = device().empty<i32>(6);
  ops::sort(x, whole);
  CHECK(whole.download() == std::vector({1, 3, 7, 8, 8, 9}));

  const Buffer<u8> bytes = device().empty<u8>(256);
  ops::argsort(device().zeros<f32>(256), bytes);
  CHECK(bytes.download() == iota<u8>(256));

  const auto check_in_place = [](const auto& keys, bool descending) {
    const auto data = device().upload(keys);
    const Buffer<u32> values = device().upload(iota<u32>(keys.size()));
    const Positions offsets = offsets_of({50, short_length() + 9});
    ops::sort(data, values, data, values, {.descending = descending, .offsets = device().upload(offsets)});
    CHECK(values.download() == stable_order(numbers_of(keys), offsets, descending));
  };
  check_in_place(random_keys<f32>(short_length() + 70), false);
  check_in_place(random_keys<i8>(short_length() + 70), true);
}

TEST_CASE("wrong offsets fail the launch, and a later sort replaces the failed output") {
  const u32 count = 2 * short_length() + 10;
  const Buffer<f32> keys = device().zeros<f32>(count);
  const Buffer<u32> order = device().empty<u32>(count);
  const auto check_failure = [&](const std::vector<i64>& offsets, std::initializer_list<std::string> mentions) {
    ops::argsort(keys, order, {.offsets = device().upload(offsets)});
    check_error<BoundsError>([&] { order.download(); }, mentions);
  };
  check_failure({-1, 5}, {"offset -1 is out of range"});
  check_failure({0, count + 1, count}, {"offset " + std::to_string(count + 1) + " is out of range"});
  check_failure({0, i64{1} << 32}, {"offset 4294967296 is out of range"});
  check_failure({0, count, 0, count}, {"offsets[2] is less than"});
  ops::argsort(keys, order);
  CHECK(order.download() == iota<u32>(count));
}

TEST_CASE("sort and argsort refuse arguments that do not fit together") {
  const Buffer<f32> six = device().zeros<f32>(6), other = device().zeros<f32>(6);
  const TensorView<f32> matrix = six.view({2, 3});
  const Buffer<u32> offsets = device().zeros<u32>(4);
  check_error<LaunchError>([&] { ops::sort(matrix, other.view({3, 2})); }, {"ops::sort", "[2, 3]", "[3, 2]"});
  check_error<LaunchError>([&] { ops::sort(six, other.slice(0, 5), six, other); }, {"values", "[6]", "[5]"});
  check_error<LaunchError>([&] { ops::sort(matrix, other, {.axis = 2}); }, {"no axis 2", "-2 to 1"});
  check_error<LaunchError>([&] { ops::sort(six.slice(0, 1).view(Shape{}), other); }, {"no axes"});
  check_error<LaunchError>([&] { ops::sort(six, six, other, other); }, {"overlap"});
  check_error<LaunchError>([&] { ops::sort(six, other.view({6}, {0})); }, {"twice"});
  check_error<LaunchError>([&] { ops::sort(six.view({1ULL << 31}, {0}), other); }, {"2147483648", "2^31"});
  check_error<LaunchError>([&] { ops::sort(matrix, other, {.offsets = offsets}); }, {"[2, 3]", "one axis"});
  check_error<LaunchError>([&] { ops::sort(six, other, {.offsets = offsets.view({2, 2})}); }, {"offsets", "[2, 2]"});
  check_error<LaunchError>([&] { ops::sort(six, other, {.offsets = offsets.slice(0, 0)}); }, {"offsets", "[0]"});
  check_error<LaunchError>([&] { ops::sort(Device::open("check:sm_75"), six, other); }, {"check:sm_75"});
  check_error<LaunchError>([&] { ops::argsort(device().zeros<f32>(257), device().zeros<u8>(257)); }, {"256", "u8"});
}

TEST_CASE("searchsorted finds both ends of each run of equal keys") {
  for (const u32 count : {0, 1, 2, 7, 8, 300}) check_search(random_keys<f32>(count), random_keys<f32>(333));
  check_search(random_keys<i64>(100), random_keys<i64>(150), true);
  check_search(random_keys<f32>(3), {});
}

TEST_CASE("searchsorted takes any layout, and may write over its keys") {
  const Placed<i32> keys({4}, Place::spread, {1, 3, 3, 8}), found({2, 3}, Place::padded);
  ops::searchsorted(keys.view, Placed<i32>({2, 3}, Place::reversed, {0, 1, 3, 4, 8, 9}).view, found.view);
  check_values(found.values(), {0, 0, 1, 3, 3, 4});
  ops::searchsorted(keys.view, keys.view, keys.view, {.right = true});
  check_values(keys.values(), {1, 3, 3, 4});

  const Buffer<i32> many = device().zeros<i32>(256);
  check_error<LaunchError>([&] { ops::searchsorted(found.view, many, many); }, {"[2, 3]", "one axis"});
  check_error<LaunchError>([&] { ops::searchsorted(many, keys.view, many); }, {"[4]", "[256]"});
  check_error<LaunchError>([&] { ops::searchsorted(many, many, device().zeros<u8>(256)); }, {"256", "u8"});
}

}  // namespace sorting_tests
