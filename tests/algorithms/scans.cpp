// The scans with a scope or an operator, and the ops that are built on them: select, reduce_by_key, histogram and spmv.
#include <algorithm>
#include <cube/ops/histogram.hpp>
#include <cube/ops/reduce_by_key.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/spmv.hpp>
#include <random>

#include "ops/tensors.hpp"

namespace scans_test {

using namespace cube;
using namespace testing;

/// Every layout is another kernel. Only `check` compiles none, so the other devices get fewer.
bool tries_all_layouts() { return device().name().starts_with("check"); }

Doubles random_below(std::size_t count, u32 limit, u32 seed = 1) {
  std::minstd_rand random(seed);
  Doubles values(count);
  for (double& value : values) value = static_cast<double>(random() % limit);
  return values;
}

/// Keys in runs of random lengths around `length`. A key may come back in a later run.
Doubles random_runs(std::size_t count, u32 length) {
  Doubles keys = random_below(count, length, 7);
  u32 run = 0;
  for (double& key : keys) key = (run += key == 0) % 3;
  return keys;
}

template <class T>
Buffer<T> upload(const Doubles& values) {
  return device().upload(std::vector<T>(values.begin(), values.end()));
}

/// What a Placed holds after the results have been written to its start.
Doubles padded(Doubles results, std::size_t size) {
  results.resize(size, 101);
  return results;
}

// The operator that does not commute: a number stands for the map x -> a * x + b modulo 2^16, with a in its upper half.
constexpr u32 identity_map = 1 << 16;
const auto compose = [](auto f, auto g) {
  return (f >> 16) * (g >> 16) << 16 | (((f & 0xffff) * (g >> 16) + g) & 0xffff);
};

/// With odd factors, a composition depends on all of its maps.
Doubles random_maps(std::size_t count) {
  Doubles maps = random_below(count, 1U << 31);
  for (double& map : maps) map = static_cast<u32>(map) | identity_map;
  return maps;
}

/// `previous(i)` is the position before `i` in its scan, or `i` itself at a start.
template <class Previous>
Doubles composed(const Doubles& maps, bool is_inclusive, const Previous& previous) {
  Doubles before(maps.size()), through(maps.size());
  for (std::size_t i = 0; i < maps.size(); ++i) {
    before[i] = previous(i) == i ? identity_map : through[previous(i)];
    through[i] = compose(static_cast<u32>(before[i]), static_cast<u32>(maps[i]));
  }
  return is_inclusive ? through : before;
}

template <class Previous, class... Scope>
void check_scan(const Shape& shape, bool is_inclusive, Place from, Place to, const Previous& previous,
                const Scope&... scope) {
  INFO(text_of(shape), " from place ", from, " to ", to, is_inclusive ? ", inclusive" : ", exclusive");
  const Doubles maps = random_maps(count_of(shape));
  const Placed<u32> in(shape, from, maps), out(shape, to);
  if (is_inclusive) {
    ops::inclusive_scan(compose, identity_map, in.view, scope..., out.view);
  } else {
    ops::exclusive_scan(compose, identity_map, in.view, scope..., out.view);
  }
  check_values(out.values(), composed(maps, is_inclusive, previous));
}

void check_scan_along(const Shape& shape, int axis, bool is_inclusive, Place from = Place::dense,
                      Place to = Place::dense) {
  CAPTURE(axis);
  const std::size_t step = count_of(Shape(shape.begin() + axis + 1, shape.end()));
  const auto previous = [&](std::size_t i) { return i / step % shape[axis] == 0 ? i : i - step; };
  check_scan(shape, is_inclusive, from, to, previous, axis);
}

TEST_CASE("a scan keeps the order of its operands") {
  const auto previous = [](std::size_t i) { return i - (i != 0); };
  for (const u64 size : {0, 8193, 16385}) check_scan({size}, true, Place::dense, Place::dense, previous);
  if (!tries_all_layouts()) return;
  for (const u64 size : {1, 8192}) check_scan({size}, false, Place::dense, Place::dense, previous);
  check_scan({3, 41, 39}, false, Place::reversed, Place::spread, previous);
}

TEST_CASE("a scan goes along any axis") {
  check_scan_along({37, 132}, 1, false);
  check_scan_along({900, 5}, 1, false);
  check_scan_along({3, 9, 150}, 1, true);
  check_scan_along({8200, 2}, 0, false);  // in parts
  check_scan_along({4, 0, 3}, 1, true);
  if (!tries_all_layouts()) return;
  check_scan_along({2, 5001}, 1, true);
  std::minstd_rand random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same cases
  for (int round = 0; round < 12; ++round) {
    Shape shape(1 + random() % 4);
    for (u64& extent : shape) extent = 1 + random() % (shape.size() < 3 ? 70 : 7);
    const Place from = all_places[random() % 5], to = all_places[random() % 5];
    check_scan_along(shape, static_cast<int>(random() % shape.size()), round % 2 == 0, from, to);
  }
}

TEST_CASE("the cpu scans rows that are short or few, and columns that are few") {
  SKIP_UNLESS(device().name() == "cpu", "the cpu device, which has kernels for these shapes");
  check_scan_along({2101, 4}, 1, true);
  check_scan_along({70, 251}, 1, false);
  check_scan_along({37, 300}, 1, false);
  check_scan_along({90, 5}, 1, false, Place::padded);
  check_scan_along({3, 20001}, 1, true);
  check_scan_along({2, 9001, 3}, 1, true);
  check_scan_along({2, 3001, 13}, 1, false);
  check_scan_along({1100, 45}, 0, true, Place::padded);
  check_scan_along({8200, 2}, 0, false, Place::padded);  // in parts
}

/// `check` never picks the kernels of `cpu`, but can run them.
bool can_check_cpu_kernels() { return tries_all_layouts() && device_plane_dim() >= ops::detail::step_width; }

TEST_CASE("the scans of cpu have no races, in place too") {
  SKIP_UNLESS(can_check_cpu_kernels(), "the check device, with planes of 8 units or more");
  using namespace ops::detail;
  const Scan<u32> scan{{BinaryOp<u32>::stateless(compose), identity_map, false}, false};
  for (const auto& [rows, columns] : {std::pair<u64, u64>{3400, 5}, {1301, 13}}) {
    const Doubles maps = random_maps(rows * columns);
    const Placed<u32> data({1, rows, columns}, Place::dense, maps);
    scan_columns_on_cpu(device(), scan, data.view, data.view);
    check_values(data.values(),
                 composed(maps, false, [step = columns](std::size_t i) { return i < step ? i : i - step; }));
  }
  const Doubles maps = random_maps(19 * 30);
  const Placed<u32> data({30, 19}, Place::dense, maps);
  scan_short_rows(device(), scan, 19, data.view, data.view);
  check_values(data.values(), composed(maps, false, [](std::size_t i) { return i - (i % 19 != 0); }));
}

TEST_CASE("a scan starts again at each key or offset") {
  for (const u32 length : {3, 5000}) {
    const u64 size = 9001;
    const Doubles keys = random_runs(size, length);
    const auto previous = [&](std::size_t i) { return i - (i != 0 && keys[i] == keys[i - 1]); };
    check_scan({size}, true, Place::dense, Place::dense, previous, ops::ByKey(upload<u32>(keys)));
    // Some segments are empty.
    Doubles offsets;
    for (u32 i = 0; i < size; ++i) offsets.insert(offsets.end(), previous(i) == i ? 1 + i % 2 : 0, i);
    offsets.insert(offsets.end(), 2, size);
    check_scan({size}, false, Place::dense, Place::dense, previous, ops::ByOffsets(upload<i32>(offsets)));
  }
}

TEST_CASE("scans of narrow types and of doubles work in place") {
  SKIP_UNLESS(tries_all_layouts(), "the check device, which compiles no kernels");
  const Buffer<u8> bytes = device().upload<u8>({100, 100, 100, 1});
  ops::inclusive_scan([](auto a, auto b) { return saturating_add(a, b); }, 0, bytes, bytes);
  CHECK(bytes.download() == std::vector<u8>{100, 200, 255, 255});

  const Buffer<f64> data = upload<f64>(Doubles(4500, 1));
  ops::inclusive_sum(data, ops::ByKey(data), data);
  CHECK(data.download() == iota<f64>(4500, 1));

  const Buffer<u32> shifted = upload<u32>({1, 2, 3, 4, 5});
  ops::exclusive_sum(shifted.slice(0, 4).view({2, 2}), -2, shifted.slice(1, 5));
  CHECK(shifted.download() == std::vector{1U, 0U, 0U, 1U, 2U});
}

TEST_CASE("scans refuse bad scopes") {
  const Buffer<u32> data = device().zeros<u32>(6);
  const auto scan = [&](const auto& scope) {
    ops::exclusive_scan(compose, identity_map, data, scope, device().empty<u32>(6));
    device().sync();
  };
  check_error<LaunchError>([&] { scan(1); }, {"ops::exclusive_scan", "[6] has no axis 1"});
  check_error<LaunchError>([&] { scan(ops::ByKey(data.slice(0, 5))); }, {"[6]", "the keys [5]"});
  check_error<LaunchError>([&] { scan(ops::ByOffsets(upload<i32>({}))); }, {"the offsets have the shape [0]"});
  check_error<BoundsError>([&] { scan(ops::ByOffsets(upload<i32>({0, 7, 6}))); }, {"the offset at position 2"});
}

void check_partition(const Shape& shape, u32 percent, Place from = Place::dense, Place to = Place::dense) {
  INFO(text_of(shape), " from place ", from, " to ", to, ", keeping ", percent, "%");
  const Doubles values = random_below(count_of(shape), 1000000), draws = random_below(values.size(), 100, 2);
  Doubles flags, kept, rest;
  for (std::size_t i = 0; i < values.size(); ++i) {
    flags.push_back(draws[i] < percent ? 1 + draws[i] : 0);
    (draws[i] < percent ? kept : rest).push_back(values[i]);
  }
  const Placed<u32> in(shape, from, values), out(shape, to), others({rest.size()}, to);
  const Buffer<u32> count = device().upload({77U});
  ops::partition(upload<u32>(flags), in.view, out.view, others.view, count);
  CHECK(count.download()[0] == kept.size());
  check_values(out.values(), padded(kept, values.size()));
  check_values(others.values(), rest);
}

TEST_CASE("partition keeps the order on both sides") {
  for (const u64 size : {0, 1, 4096, 4097}) check_partition({size}, 50);
  for (const u32 percent : {0, 100}) check_partition({4099}, percent);
  check_partition({16391}, 30);
  if (device().name() == "cpu") {
    for (const u32 percent : {0, 1, 50, 99, 100}) check_partition({200003}, percent);
  }
  if (tries_all_layouts()) check_partition({3, 41, 39}, 50, Place::reversed, Place::padded);
}

TEST_CASE("the selection and the histogram of cpu have no races") {
  SKIP_UNLESS(can_check_cpu_kernels(), "the check device, with planes of 8 units or more");
  using namespace ops::detail;
  Doubles values = random_below(17001, 100);
  const Placed<u64> in({values.size()}, Place::dense, values), kept({values.size()}), rest({values.size()});
  const Buffer<u32> count = device().empty<u32>(1);
  const auto is_small = KeepTest<u64>::stateless([](const auto&, const auto& x) { return x < 30; });
  launch_cpu_select(device(), Selection::by_value, is_small, in.view, in.view, kept.view, {rest.view}, as_view(count));
  const auto small_end = std::stable_partition(values.begin(), values.end(), [](double x) { return x < 30; });
  check_values(kept.values(), padded({values.begin(), small_end}, values.size()));
  check_values(rest.values(), padded({small_end, values.end()}, values.size()));

  const Kernel kernel{"queued", [](Array<u32> counts) {
                        const QueuedCounts queued(1024, 8);
                        queued.count(0, 205, [](const Var<usize>& i) { return Var<u32>(cast<u32>(i % 10)); });
                        counts[unit_pos()] = queued[unit_pos()];
                      }};
  const Buffer<u32> counts = device().empty<u32>(8);
  device().launch(kernel, Launch{1, step_width}, counts);
  CHECK(counts.download() == std::vector<u32>{21, 21, 21, 21, 21, 20, 20, 20});
}

TEST_CASE("select tests only the elements that exist, in place too") {
  Doubles values = random_below(4101, 50);
  for (double& value : values) value += 1;
  const Buffer<u32> data = upload<u32>(values), count = device().empty<u32>(1);
  const auto divides_60 = [](auto x) { return 60 % x == 0; };
  ops::select(divides_60, data, data, count);
  std::erase_if(values, [&](double x) { return !divides_60(static_cast<u32>(x)); });
  CHECK(data.slice(0, count.download()[0]).download() == std::vector<u32>(values.begin(), values.end()));

  const Buffer<u32> ones = upload<u32>(Doubles(300, 1));
  const Placed<u32> small({2});
  ops::select(divides_60, ones, small.view, count);
  check_error<BoundsError>([&] { device().sync(); }, {"there are 300 results", "holds only 2"});
  check_error<LaunchError>([&] { ops::select(divides_60, ones, data, data); }, {"ops::select", "count", "[4101]"});
  check_error<LaunchError>([&] { ops::select(divides_60, ones, data, data.slice(0, 1)); }, {"outputs overlap"});
  check_error<LaunchError>([&] { ops::select(count, ones, data, count); }, {"[300]", "the flags [1]"});
}

void check_runs(u64 size, u32 length, Place place = Place::dense) {
  INFO(size, " elements in runs of about ", length, " in place ", place);
  const Doubles keys = random_runs(size, length), maps = random_maps(size);
  Doubles run_keys, results;
  for (std::size_t i = 0; i < size; ++i) {
    if (i == 0 || keys[i] != keys[i - 1]) {
      run_keys.push_back(keys[i]);
      results.push_back(identity_map);
    }
    results.back() = compose(static_cast<u32>(results.back()), static_cast<u32>(maps[i]));
  }
  const Placed<u32> in_keys({size}, place, keys), in({size}, place, maps), distinct({size}, place);
  const Placed<u32> out_keys({size}, place), out({results.size()}, place);
  const Buffer<u32> counts = device().upload({77U, 77U});
  ops::unique(in_keys.view, distinct.view, counts.slice(0, 1));
  ops::reduce_by_key(compose, identity_map, in_keys.view, in.view, out_keys.view, out.view, counts.slice(1, 2));
  CHECK(counts.download() == std::vector<u32>(2, results.size()));
  check_values(distinct.values(), padded(run_keys, size));
  check_values(out_keys.values(), padded(run_keys, size));
  check_values(out.values(), results);
}

TEST_CASE("unique and reduce_by_key give one result for each run") {
  for (const u64 size : {0, 1, 2048, 4099}) check_runs(size, 4);
  check_runs(2049, 1);
  check_runs(4100, 1U << 30);
  check_runs(17000, 3000);
  if (tries_all_layouts()) check_runs(2100, 4, Place::spread);
}

TEST_CASE("the look-back keeps the order of several groups of segmented tiles") {
  // Each cube has one tile whose total is given, so many tiles cost little.
  const Kernel kernel{"prefixes", [](Array<const u32> maps, Array<u32> before, Array<u64> state) {
                        using namespace ops::detail;
                        const ScanOperator<u32> op{BinaryOp<u32>::stateless(compose), identity_map, false};
                        LookBack<u32> others(state, Monoid<u32>(op, true));
                        const Var<usize> tile = others.take_tile(maps.size());
                        const Partial<u32> prefix = others.prefix_of(tile, {maps[tile], cast<u32>(tile % 70 == 69)});
                        if_(unit_pos() == 0, [&] { before[tile] = prefix.value + prefix.heads; });
                      }};
  const u32 tiles = 200;
  const Doubles maps = random_maps(tiles);
  const Buffer<u32> before = device().empty<u32>(tiles);
  const u64 words = ops::detail::LookBack<u32>::state_words(device().target(), tiles, true);
  ops::detail::launch_with_look_back(device(), kernel, Launch{tiles, device_plane_dim()}, upload<u32>(maps), before,
                                     device().zeros<u64>(words));
  const Doubles through = composed(maps, true, [](std::size_t i) { return i - (i != 0 && i % 70 != 69); });
  std::vector<u32> expected{identity_map};
  for (u32 tile = 1; tile < tiles; ++tile) expected.push_back(static_cast<u32>(through[tile - 1]) + tile / 70);
  CHECK(before.download() == expected);
}

TEST_CASE("a NaN is a run of its own, and too many runs fail the launch") {
  SKIP_UNLESS(tries_all_layouts(), "the check device, which compiles no kernels");
  const Buffer<f32> keys = upload<f32>({1, 1, not_a_number, not_a_number, 0.0, -0.0}),
                    run_keys = device().empty<f32>(4);
  const TensorView<u32> ones = device().upload({1U}).view({6}, {0});
  const Buffer<u32> lengths = device().empty<u32>(4), count = device().empty<u32>(1);
  ops::sum_by_key(keys, ones, run_keys, lengths, count);
  CHECK(lengths.download() == std::vector{2U, 1U, 1U, 2U});
  ops::sum_by_key(keys, ones, run_keys, lengths.slice(0, 3), count);
  check_error<BoundsError>([&] { device().sync(); }, {"there are 4 results", "holds only 3"});
}

template <class T, class End>
void check_histogram(const Shape& shape, const Doubles& values, End lower, End upper, u64 bins,
                     Place place = Place::dense) {
  INFO(text_of(shape), " in ", bins, " bins from ", lower, " to ", upper);
  Doubles expected(bins);
  const double start = lower, end = upper;
  for (const double x : values) {
    if (x >= start && x < end) ++expected[static_cast<u64>((x - start) * static_cast<double>(bins) / (end - start))];
  }
  const Placed<T> in(shape, place, values);
  const Placed<u32> counts({bins}, place);
  ops::histogram(in.view, lower, upper, counts.view);
  check_values(counts.values(), expected);
}

TEST_CASE("histogram counts in bins of equal width") {
  Doubles floats = random_steps(9001, 0.25);
  std::ranges::copy(Doubles{not_a_number, infinity, -infinity, -8, 8}, floats.begin());
  for (const u64 bins : {1, 16, 65536}) check_histogram<f32>({9001}, floats, -8.0, 8.0, bins);
  if (device().name() == "cpu") check_histogram<f32>({9001}, floats, -8.0, 8.0, 2048);
  check_histogram<f32>({0}, {}, 0.0, 1.0, 3);
  check_histogram<i32>({9001}, random_steps(9001), -10, 51, 7);
  if (tries_all_layouts()) {
    check_histogram<f32>({3, 41, 9}, random_steps(1107), -32.0, 32.0, 2048, Place::reversed);
    check_histogram<i32>({1107}, random_steps(1107), -5, 20, 25, Place::spread);
    check_histogram<i32>({1107}, random_steps(1107, 1 << 24), -(i64{1} << 32), i64{1} << 29, 11);
  }
  const Buffer<u32> counts = device().empty<u32>(4);
  check_error<LaunchError>([&] { ops::histogram(upload<f32>({1}), 0.0, infinity, counts); }, {"from 0 to inf"});
  check_error<LaunchError>([&] { ops::histogram(upload<i32>({1}), 5, 5, counts); }, {"ops::histogram", "from 5 to 5"});
  check_error<LaunchError>([&] { ops::histogram(upload<i32>({1}), 0, 5, counts.slice(0, 0)); }, {"0 elements"});
}

TEST_CASE("histogram counts in the bins that a lambda picks") {
  const Buffer<u32> data = device().upload({1U, 2U, 3U, 6U, 6U, 7U});
  // The last bin is 2^32, which must not wrap to 0.
  ops::histogram([](auto x) { return select(x == 7, i64{1} << 32, cast<i64>(6 / x) - 2); }, data, data.slice(0, 3));
  CHECK(data.slice(0, 3).download() == std::vector{1U, 1U, 0U});
}

void check_spmv(const Doubles& row_lengths, Place place = Place::dense) {
  INFO(row_lengths.size(), " rows in place ", place);
  Doubles offsets{0};
  for (const double length : row_lengths) offsets.push_back(offsets.back() + length);
  const auto entries = static_cast<u64>(offsets.back());
  const Doubles columns = random_below(entries, 97), values = random_steps(entries), x = random_steps(97, 0.5, 2);
  Doubles expected(row_lengths.size());
  for (std::size_t entry = 0, row = 0; entry < entries; ++entry) {
    while (offsets[row + 1] <= static_cast<double>(entry)) ++row;
    expected[row] += values[entry] * x[static_cast<u64>(columns[entry])];
  }
  const Placed<f32> y({expected.size()}, place);
  ops::spmv(Placed<i32>({offsets.size()}, place, offsets).view, Placed<i32>({entries}, place, columns).view,
            Placed<f32>({entries}, place, values).view, Placed<f32>({97}, place, x).view, y.view);
  check_values(y.values(), expected);
}

TEST_CASE("spmv takes rows of any lengths") {
  for (const Doubles& lengths : {Doubles{}, Doubles{1}, Doubles(2400, 0), Doubles{2303, 2304}}) check_spmv(lengths);
  Doubles uneven = random_below(900, 6);
  uneven[400] = 17000;
  check_spmv(uneven);
  if (tries_all_layouts()) check_spmv(random_below(300, 20), Place::spread);
}

TEST_CASE("spmv fails the launch for bad offsets or columns") {
  const Buffer<f32> values = upload<f32>({1, 2, 3}), x = upload<f32>({10, 20});
  const auto multiply = [&](const Doubles& offsets, const Doubles& columns, const Buffer<f32>& y) {
    ops::spmv(upload<i32>(offsets), upload<i32>(columns), values, x, y);
    return y.download();
  };
  const Buffer<f32> y = device().empty<f32>(2);
  check_error<BoundsError>([&] { multiply({1, 2, 3}, {0, 1, 0}, y); }, {"the offsets start at 1"});
  check_error<BoundsError>([&] { multiply({0, -1, 3}, {0, 1, 0}, y); }, {"the offset at position 1 is less"});
  check_error<BoundsError>([&] { multiply({0, 1, 9}, {0, 1, 0}, y); }, {"end at 9", "3 elements"});
  check_error<BoundsError>([&] { multiply({0, 1, 2}, {0, 1, 0}, y); }, {"end at 2", "3 elements"});
  check_error<BoundsError>([&] { multiply({0, 1, 3}, {0, 2, 0}, y); }, {"column 2", "of size 2"});
  check_error<BoundsError>([&] { multiply({0, 1, 3}, {0, 1, -4}, y); }, {"column -4"});
  check_error<LaunchError>([&] { multiply({0, 3}, {0, 1, 0}, y); }, {"ops::spmv", "the shape [1]"});
  check_error<LaunchError>([&] { multiply({0, 1, 3}, {0, 1}, y); }, {"[2]", "the values [3]"});
  CHECK(multiply({0, 1, 3}, {0, 1, 0}, y) == std::vector<f32>{10, 70});
  CHECK(multiply({0, 1, 3}, {0, 1, 0}, x) == std::vector<f32>{10, 70});
}

TEST_CASE("each replay of a graph gives the same bits") {
  const u64 entries = 40000;
  const Buffer<f32> values = upload<f32>(random_steps(entries, 0.1)), x = upload<f32>({0.3}),
                    y = device().empty<f32>(2);
  const Buffer<i32> offsets = upload<i32>({0, 7, entries}), columns = device().zeros<i32>(entries);
  const Buffer<u32> keys = upload<u32>({5, 5, 6}), distinct = device().empty<u32>(3), counts = device().empty<u32>(3);
  const Graph graph = device().capture([&](const Stream& on) {
    ops::spmv(on, offsets, columns, values, x, y);
    ops::unique(on, keys, distinct, counts.slice(0, 1));
    ops::histogram(on, x, 0, 1, counts.slice(1, 3));
  });
  ops::spmv(offsets, columns, values, x, y);
  const std::vector<f32> first = y.download();
  for (int round = 0; round < 3; ++round) {
    y.write({0, 0});
    device().replay(graph);
    CHECK(y.download() == first);
    CHECK(counts.download() == std::vector{2U, 1U, 0U});
  }
}

TEST_CASE("a count recovers from a failed replay") {
  const Buffer<u32> in = device().upload<u32>({1, 2, 3}), count = device().empty<u32>(1);
  const Buffer<u32> out = device().empty<u32>(2), sums = device().empty<u32>(2);
  const auto check_recovery = [&](const auto& call) {
    const Graph graph = device().capture(call);
    in.write({1, 2, 3});
    device().replay(graph);
    check_error<BoundsError>([&] { count.download(); }, {"3 results"});
    in.write({1, 1, 3});
    device().replay(graph);
    CHECK(count.download() == std::vector<u32>{2});
  };
  check_recovery([&](const Stream& on) { ops::unique(on, in, out, count); });
  const auto& run_keys = out;
  check_recovery([&](const Stream& on) { ops::sum_by_key(on, in, in, run_keys, sums, count); });
}

}  // namespace scans_test
