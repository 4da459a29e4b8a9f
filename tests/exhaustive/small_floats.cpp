// Small floats on all 2^32 inputs: every f32 converted to each of them, and every pair of 16-bit operands.
//
// CUBE_TEST_EXHAUSTIVE=1 runs all 65,536 chunks of 65,536 inputs, which takes a GPU and many cores. A larger number n
// runs every nth chunk. The device gives one checksum for each chunk, so that there is little to download.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cube/runtime/environment.hpp>
#include <functional>
#include <thread>

#include "support/kernels.hpp"
#include "support/toolkit_floats.hpp"

namespace {

using namespace cube;
using namespace testing;

constexpr u32 chunk_size = 1 << 16, all_chunks = 1 << 16;

u32 chunk_step() {
  return static_cast<u32>(std::strtoul(detail::environment("CUBE_TEST_EXHAUSTIVE").c_str(), nullptr, 10));
}
u32 chunk_count() { return (all_chunks - 1) / chunk_step() + 1; }

/// `compute(chunk)` for each chunk, on all cores.
template <class Compute>
std::vector<u32> for_chunks(const Compute& compute) {
#ifndef __OPTIMIZE__
  REQUIRE_MESSAGE(chunk_step() >= 64, "this would take too long without optimization");
#endif
  std::vector<u32> results(chunk_count());
  std::atomic<u32> next = 0;
  const auto work = [&, step = chunk_step()] {
    for (u32 i = next++; i < results.size(); i = next++) results[i] = compute(i * step);
  };
  std::vector<std::thread> threads(std::max(std::thread::hardware_concurrency(), 1U));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  return results;
}

/// What a result adds to its chunk's checksum, on the host or in a kernel. Different results give different terms.
template <class Place, class Bits>
auto term(const Place& place, const Bits& bits) {
  const auto spread = (place << 16 | bits) * 0x9e3779b1U;
  return (spread ^ spread >> 15) * 0x85ebca6bU;
}

template <class T>
using BitsOf = decltype(T().bits());

/// A job says what to make of input `place` of a chunk: `on_host` gives the bits, and `on_device` lanes of its type.
template <class T>
struct Conversion {
  using Result = T;

  u32 on_host(u32 chunk, u32 place) const { return T(std::bit_cast<f32>(chunk << 16 | place)).bits(); }

  template <class Places>
  static auto on_device(const Var<u32>& chunk, const Places& places) {
    return cast<T>(bit_cast<f32>(chunk << 16 | places));
  }
};

/// Rounding an f64 to 16 bits depends only on its top 23 bits, and on whether any other is set. Looking the result up
/// by those takes a fraction of the time.
template <class T>
class Rounding {
 public:
  Rounding() {
    for (u64 top = 0; top < bits_.size(); ++top) bits_[top] = T(std::bit_cast<f64>(top << 40)).bits();
  }

  u32 operator()(f64 value) const {
    const auto all = std::bit_cast<u64>(value);
    return bits_[all >> 40 | (all << 24 != 0)];
  }

 private:
  std::vector<u16> bits_ = std::vector<u16>(1 << 24);
};

/// Both operands differ from lane to lane. An f64 has more than twice their digits, so its result rounds to theirs.
template <class T, class Operation>
struct Arithmetic {
  using Result = T;

  Arithmetic() {
    for (u32 bits = 0; bits < chunk_size; ++bits) values[bits] = f64(T::from_bits(static_cast<u16>(bits)));
  }

  u32 on_host(u32 chunk, u32 place) const {
    return round(Operation()(values[(chunk + place) % chunk_size], values[place]));
  }

  template <class Places>
  static auto on_device(const Var<u32>& chunk, const Places& places) {
    return Operation()(bit_cast<T>(cast<u16>(chunk + places)), bit_cast<T>(cast<u16>(places)));
  }

  Rounding<T> round;
  std::vector<f64> values = std::vector<f64>(chunk_size);
};

/// A cube sums a chunk. `details` is empty, or gets the bits of each result. Any NaN counts as the host's.
template <class Job, int width>
auto checksum_kernel() {
  using T = typename Job::Result;
  const auto lambda = [](Var<u32> first, Var<u32> step, Array<u32> sums, Array<Vector<u32, width>> details) {
    const u32 nan = T(NAN).bits(), infinity = sizeof(T) == 2 ? T(INFINITY).bits() : std::same_as<T, e5m2> ? 0x7c : 0x7e;
    const Var<u32> chunk = first + cube_pos_x() * step;
    Var<u32> sum;
    for (const auto i : range(unit_pos(), chunk_size / width, cube_dim())) {
      Vector<u32, width> places;
      for (int k = 0; k < width; ++k) places[k] = i * width + k;
      const Vector<u32, width> given = cast<u32>(bit_cast<BitsOf<T>>(Job::on_device(chunk, places)));
      const Vector<u32, width> bits = select((given & nan) > infinity, nan, given);
      details[i] = bits;
      sum += lane_sum(term(places, bits));
    }
    atomic_add(sums[cube_pos()], sum);
  };
  return Kernel{"checksums", lambda, {.bounds = Bounds::mask}};
}

template <int width, class Job>
void check_device(const Job& job, const std::vector<u32>& want) {
  const auto kernel = checksum_kernel<Job, width>();
  const Buffer<u32> sums = device().zeros<u32>(want.size());
  device().launch(kernel, {.cubes = want.size(), .units = 256}, 0, chunk_step(), sums, device().zeros<u32>(0));
  const std::vector<u32> got = sums.download();
  const auto wrong = static_cast<u32>(std::ranges::mismatch(got, want).in1 - got.begin());
  CHECK_MESSAGE(wrong == want.size(), "a checksum differs at width ", width);
  if (wrong == want.size()) return;

  const u32 chunk = wrong * chunk_step();
  const Buffer<u32> details = device().zeros<u32>(chunk_size);
  device().launch(kernel, {.cubes = 1, .units = 256}, chunk, 0, sums, details);
  const std::vector<u32> bits = details.download();
  for (u32 place = 0; place < chunk_size; ++place) {
    if (bits[place] == job.on_host(chunk, place)) continue;
    MESSAGE("input ", place, " of chunk ", chunk, " gives the bits ", bits[place], ", not ", job.on_host(chunk, place));
    return;
  }
}

template <class Job>
[[gnu::flatten]] u32 checksum(const Job& job, u32 chunk) {
  u32 sum = 0;
  for (u32 place = 0; place < chunk_size; ++place) sum += term(place, job.on_host(chunk, place));
  return sum;
}

/// Those of the conversions serve two tests.
template <class Job>
const std::vector<u32>& host_checksums(const Job& job) {
  static const std::vector<u32> sums = for_chunks([&](u32 chunk) { return checksum(job, chunk); });
  return sums;
}

template <class Job>
void check_job(const std::string& name) {
  INFO(name);
  const Job job;
  check_device<1>(job, host_checksums(job));
  check_device<4>(job, host_checksums(job));
}

bool device_is_fast_enough() { return !device().name().starts_with("check") || chunk_step() >= 256; }

#ifdef HAS_TOOLKIT_FLOATS

template <class T, class Theirs>
struct ToolkitConversion {
  u32 on_host(u32 chunk, u32 place) const {
    const f32 value = std::bit_cast<f32>(chunk << 16 | place);
    const u32 bits = std::bit_cast<BitsOf<T>>(Theirs(value));
    // Only the sign of a NaN is left open.
    return value != value ? bits & ((1U << (8 * sizeof(T) - 1)) - 1) : bits;
  }
};

template <class T, class Theirs>
void check_against_toolkit() {
  const std::vector<u32>&ours = host_checksums(Conversion<T>()),
        &theirs = host_checksums(ToolkitConversion<T, Theirs>());
  const auto wrong = static_cast<u32>(std::ranges::mismatch(ours, theirs).in1 - ours.begin());
  CHECK_MESSAGE(wrong == ours.size(), std::string(name_of(T::detail_type)),
                " differs where the top 16 bits of the f32 are ", wrong * chunk_step());
}

#endif

TEST_CASE("the host converts every f32 to a small float as the toolkit does") {
  SKIP_UNLESS_AVAILABLE(chunk_step() != 0, "CUBE_TEST_EXHAUSTIVE=1");
#ifdef HAS_TOOLKIT_FLOATS
  check_against_toolkit<f16, __half>();
  check_against_toolkit<bf16, __nv_bfloat16>();
  check_against_toolkit<e4m3, __nv_fp8_e4m3>();
  check_against_toolkit<e5m2, __nv_fp8_e5m2>();
#else
  SKIP_UNLESS_INSTALLED(false, "the toolkit's cuda_fp8.h");
#endif
}

TEST_CASE_TEMPLATE("the device converts every f32 to a small float as the host does", T, f16, bf16, e4m3, e5m2) {
  SKIP_UNLESS_AVAILABLE(chunk_step() != 0, "CUBE_TEST_EXHAUSTIVE=1");
  SKIP_UNLESS_AVAILABLE(device_is_fast_enough(), "a GPU, or CUBE_TEST_EXHAUSTIVE of 256 or more");
  check_job<Conversion<T>>("cast");
}

TEST_CASE_TEMPLATE("the device adds, subtracts and multiplies every pair of 16-bit floats as the host does", T, f16,
                   bf16) {
  SKIP_UNLESS_AVAILABLE(chunk_step() != 0, "CUBE_TEST_EXHAUSTIVE=1");
  SKIP_UNLESS_AVAILABLE(device_is_fast_enough(), "a GPU, or CUBE_TEST_EXHAUSTIVE of 256 or more");
  check_job<Arithmetic<T, std::plus<>>>("add");
  check_job<Arithmetic<T, std::minus<>>>("sub");
  check_job<Arithmetic<T, std::multiplies<>>>("mul");
}

}  // namespace
