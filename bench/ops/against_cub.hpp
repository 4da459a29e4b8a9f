// Sums, scans, sorts, selection and histograms, beside CUB.
#pragma once

#include <cube/interop.hpp>
#include <cube/ops/histogram.hpp>
#include <cube/ops/reduce.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/sort.hpp>
#include <numeric>
#include <random>

#include "cub_peer.hpp"
#include "track.hpp"

namespace bench {

/// Has nothing to run without CUB or without a GPU. CUB's scratch memory is allocated once, outside the timing, while
/// cube allocates its own in each call.
template <class First, class... P>
Runner cub_runner(const Track& track, u64 bytes, void (*function)(CubCall&, const First*, P*...),
                  const Buffer<First>& in, const Buffer<std::remove_const_t<P>>&... others) {
  if (function == nullptr || !track.has_gpu) return {"CUB", bytes, {}};
  CubCall query{nullptr, 0, static_cast<int>(in.size()), nullptr};
  call_native(track.device, [&](CUstream_st*) { function(query, nullptr, static_cast<P*>(nullptr)...); });
  const Buffer<u8> scratch = track.device.empty<u8>(query.scratch_bytes);
  const auto run = [=](CUstream_st* stream, u8* spare, const First* first, P*... pointers) {
    CubCall call{spare, query.scratch_bytes, query.count, stream};
    function(call, first, pointers...);
  };
  return {"CUB", bytes, [=, device = track.device] { call_native(device, run, scratch, in, others...); }};
}

inline std::vector<u32> random_bits(u64 count) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<u32> bits(count);
  for (u32& word : bits) word = static_cast<u32>(random());
  return bits;
}

/// Adds to each element the sum that is `stride` before it, except where `starts_again(position)`.
inline Doubles running_sums(Doubles x, u64 stride, const auto& starts_again) {
  for (u64 i = stride; i < x.size(); ++i) x[i] += starts_again(i) ? 0 : x[i - stride];
  return x;
}

inline Doubles running_sums(Doubles x, u64 stride = 1) {
  return running_sums(std::move(x), stride, [](u64) { return false; });
}

inline void race_sums(const Track& track) {
  const u64 count = track.count;
  const Buffer<f32> in = track.uniform(count), out = track.device.empty<f32>(count), total = out.slice(0, 1);
  const Doubles sums = running_sums(doubles(in));
  track.check_and_race({"`sum`, f32", 4 * count, [&] { ops::sum(in, total); }},
                       cub_runner(track, 4 * count, cub_sum, in, total), total, {sums.back()});
  track.check_and_race({"`inclusive_sum`, f32", 8 * count, [&] { ops::inclusive_sum(in, out); }},
                       cub_runner(track, 8 * count, cub_inclusive_sum, in, out), out, sums);
}

/// CUB has no scan along an axis. So the peer is its scan of all elements as one row, which moves as many bytes.
inline void race_axis_scans(const Track& track) {
  const u64 count = track.count;
  const Buffer<f32> in = track.uniform(count), out = track.device.empty<f32>(count);
  const Doubles x = doubles(in);
  Runner peer = cub_runner(track, 8 * count, cub_inclusive_sum, in, out);
  peer.name = "CUB, as one row";
  Track::check(peer, out, running_sums(x));

  const auto race = [&](u64 columns, int axis) {
    const TensorView<f32> matrix = in.view({count / columns, columns});
    const std::string shape = std::to_string(count / columns) + " by " + std::to_string(columns);
    const Runner own{"`inclusive_sum` of " + shape + ", axis " + std::to_string(axis) + ", f32", 8 * count,
                     [&] { ops::inclusive_sum(matrix, axis, out); }};
    const auto starts_row = [&](u64 i) { return i % columns == 0; };
    Track::check(own, out, axis == 0 ? running_sums(x, columns) : running_sums(x, 1, starts_row));
    track.race(own, peer);
  };
  race(track.columns, 1);
  race(64, 1);
  race(track.columns, 0);
}

inline void race_scan_by_key(const Track& track) {
  const u64 count = track.count;
  std::vector<u32> runs = random_bits(count);
  for (u64 i = 1; i < count; ++i) runs[i] = runs[i] % 16 == 0 ? runs[i - 1] + 1 : runs[i - 1];
  const Buffer<u32> keys = track.device.upload(runs);
  const Buffer<f32> in = track.uniform(count), out = track.device.empty<f32>(count);
  const Runner own{"`inclusive_sum` by key, in runs of about 16, f32", 12 * count,
                   [&] { ops::inclusive_sum(in, ops::ByKey(keys), out); }};
  track.check_and_race(own, cub_runner(track, own.bytes, cub_inclusive_sum_by_key, keys, in, out), out,
                       running_sums(doubles(in), 1, [&](u64 i) { return runs[i] != runs[i - 1]; }));
}

/// The values are the keys' positions, so their order also shows whether a sort is stable.
inline void race_sorts(const Track& track) {
  const u64 count = track.count / 4;
  const std::vector<u32> bits = random_bits(count);
  std::vector<u32> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  std::vector<u64> pairs(count);
  for (u64 i = 0; i < count; ++i) pairs[i] = u64{bits[i]} << 32 | i;
  std::sort(pairs.begin(), pairs.end());
  Doubles expected_keys, expected_values;
  for (const u64 pair : pairs) {
    expected_keys.push_back(static_cast<u32>(pair >> 32));
    expected_values.push_back(static_cast<u32>(pair));
  }

  const Buffer<u32> keys = track.device.upload(bits), values = track.device.upload(positions);
  const Buffer<u32> sorted_keys = track.device.empty<u32>(count), sorted_values = track.device.empty<u32>(count);
  const std::string name = "`sort` of " + std::to_string(count);
  track.check_and_race({name + " keys, u32", 8 * count, [&] { ops::sort(keys, sorted_keys); }},
                       cub_runner(track, 8 * count, cub_sort_keys, keys, sorted_keys), sorted_keys, expected_keys);

  const Runner own{name + " pairs, u32", 16 * count, [&] { ops::sort(keys, values, sorted_keys, sorted_values); }};
  const Runner peer = cub_runner(track, own.bytes, cub_sort_pairs, keys, values, sorted_keys, sorted_values);
  for (const Runner& runner : {own, peer}) Track::check(runner, sorted_keys, expected_keys);
  track.check_and_race(own, peer, sorted_values, expected_values);
}

inline void race_select(const Track& track) {
  const std::vector<u32> bits = random_bits(track.count);
  const auto is_selected = [](auto x) { return x < selection_limit; };
  Doubles expected;
  std::copy_if(bits.begin(), bits.end(), std::back_inserter(expected), is_selected);

  const Buffer<u32> in = track.device.upload(bits), out = track.device.empty<u32>(track.count);
  const Buffer<u32> selected = track.device.empty<u32>(1);
  const Runner own{"`select` of a random half, u32", 4 * (track.count + expected.size()),
                   [&] { ops::select(is_selected, in, out, selected); }};
  const Runner peer = cub_runner(track, own.bytes, cub_select, in, out, selected);
  for (const Runner& runner : {own, peer}) Track::check(runner, selected, {static_cast<double>(expected.size())});
  track.check_and_race(own, peer, out.slice(0, expected.size()), expected);
}

/// The bins' width is a power of two, so no rounding can move an element to another bin.
inline void race_histogram(const Track& track) {
  const Buffer<f32> in = track.uniform(track.count);
  const Buffer<u32> counts = track.device.empty<u32>(histogram_bins);
  Doubles expected(histogram_bins);
  for (const f32 x : in.download()) ++expected[static_cast<u32>(x * histogram_bins)];
  const Runner own{"`histogram` of " + std::to_string(histogram_bins) + " bins, f32", 4 * track.count,
                   [&] { ops::histogram(in, 0, 1, counts); }};
  track.check_and_race(own, cub_runner(track, own.bytes, cub_histogram, in, counts), counts, expected);
}

}  // namespace bench
