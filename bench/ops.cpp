// The memory-bound operations beside CUB, cuFFT and a device-to-device copy. Every result is compared with doubles on
// the host. With --quick, or without a real GPU, it does only that, at a small size.
#include <cstdio>
#include <string_view>

#include "child.hpp"
#include "ops/against_copy.hpp"
#include "ops/against_cub.hpp"
#include "ops/against_cufft.hpp"
#include "ops/stencils.hpp"

namespace bench {
namespace {

constexpr unsigned race_seconds = 60;

/// One or a few rows of the table, which get a process of their own.
struct Race {
  std::string_view part;
  std::string name;
  std::function<void(const Track&)> run;
};

/// In each part, the most important come first.
std::vector<Race> all_races(bool is_quick) {
  std::vector<Race> races{
      {"ops", "sums", race_sums},
      {"ops", "maps and norms in f32", [](const Track& track) { race_copy<f32>(track, "f32"); }},
      {"ops", "maps and norms in bf16", [](const Track& track) { race_copy<bf16>(track, "bf16"); }},
      {"algorithms", "`sort`", race_sorts},
      {"algorithms", "`select`", race_select},
      {"algorithms", "scans along an axis", race_axis_scans},
      {"algorithms", "a scan by key", race_scan_by_key},
      {"algorithms", "`histogram`", race_histogram},
      {"stencils", "stencils", race_stencils},
  };
  for (const int bits : is_quick ? std::vector{10, 16} : std::vector{10, 20, 12, 14, 16, 18, 11, 13, 15, 17, 19}) {
    races.push_back({"fft", "`fft` of " + std::to_string(1 << bits) + " points",
                     [=](const Track& track) { race_fft(track, u64{1} << bits); }});
  }
  return races;
}

void print_head(const Track& track) {
  std::printf("%s, on %s by %s elements unless a row says otherwise\n\n", track.device.description().c_str(),
              std::to_string(track.rows).c_str(), std::to_string(track.columns).c_str());
  if (!track.has_gpu) std::puts("No real GPU, so no times, and CUB and cuFFT are not run.\n");
  if (track.is_timed) std::puts("| Operation | µs | GB/s | Peer | Peer's GB/s | Ratio |\n|---|---|---|---|---|---|");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  std::vector<std::string_view> parts(argv + 1, argv + argc);
  const bool is_quick = std::erase(parts, "--quick") != 0;
  std::vector<Race> races = all_races(is_quick);
  if (!parts.empty()) std::erase_if(races, [&](const Race& race) { return race.part != parts[0]; });
  if (parts.size() > 1 || races.empty()) {
    std::fputs("usage: bench_ops [--quick] [ops|algorithms|stencils|fft]\n", stderr);
    return 2;
  }

  if (!run_in_child("the device", race_seconds, [&] { print_head({Device::open(), is_quick}); })) return 1;
  bool has_passed = true;
  for (const Race& race : races)
    has_passed &= run_in_child(race.name, race_seconds, [&] { race.run({Device::open(), is_quick}); });
  return has_passed ? 0 : 1;
}
