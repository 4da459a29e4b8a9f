// Compares one of cube's kernels with its hand-written CUDA twin: in machine code, and on a GPU in results and time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "../raw_module.hpp"
#include "sass.hpp"

namespace bench {

struct Entrant {
  Sass sass;
  int checks = 0;  ///< that are left in the generated code
  double seconds = 0;
  std::function<void(int times)> run = {};
};

struct Result {
  std::string name;
  Entrant twin, unchecked, report;
};

class Contest {
 public:
  /// Without a GPU, the code is for sm_90 and `device` only holds the arguments.
  Contest(const cube::Device& device, std::string folder)
      : device(device),
        has_gpu(device.name().starts_with("cuda")),
        folder_(std::move(folder)),
        target_(cube::Target::cuda(device.target().architecture() != 0 ? device.target().architecture() : 90)),
        cubin_(nvcc_cubin("bench/kernels/twins.cu", target_.architecture())) {
    if (has_gpu) twins_.emplace(device, cubin_);
  }

  /// `output` is what both write. It must come out the same from the same start.
  template <class F, class T, class... A, class... B>
  void add(const char* name, F lambda, const cube::Launch& launch, const cube::Buffer<T>& output,
           const std::tuple<A...>& arguments, const std::tuple<B...>& twin_arguments) {
    Result result{name, {read_sass(cubin_, name)}, {}, {}};
    result.twin.run = [&](int times) {
      std::apply([&](const B&... x) { twins_->launch(name, times, launch, x...); }, twin_arguments);
      device.sync();
    };
    for (Entrant* const entrant : {&result.unchecked, &result.report}) {
      const bool reports = entrant == &result.report;
      const cube::Kernel kernel{name, lambda, {.bounds = reports ? cube::Bounds::report : cube::Bounds::unchecked}};
      const cube::Compiled compiled =
          std::apply([&](const A&... x) { return compile(kernel, target_, launch, x...); }, arguments);
      *entrant = {read_sass(compiled.cubin(), name + std::string("_kernel")),
                  count(compiled.source(), "bounds.check(")};
      entrant->run = [&, kernel](int times) {
        for (int i = 0; i < times; ++i)
          std::apply([&](const A&... x) { device.launch(kernel, launch, x...); }, arguments);
        device.sync();
      };
      const std::string stem = name + std::string(reports ? ".report" : ".unchecked");
      save(stem + ".cu", compiled.source());
      save(stem + ".sass", entrant->sass.listing);
    }
    save(name + std::string(".twin.sass"), result.twin.sass.listing);
    if (has_gpu) {
      compare(result, output);
      time({&result.twin, &result.unchecked, &result.report});
    }
    for (Entrant* const entrant : {&result.twin, &result.unchecked, &result.report}) entrant->run = {};
    results.push_back(std::move(result));
  }

  const cube::Device device;
  const bool has_gpu;
  std::vector<Result> results;

 private:
  static constexpr int rounds = 15;
  static constexpr double batch_seconds = 0.02;

  static int count(const std::string& text, const std::string& part) {
    int found = 0;
    for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++found;
    return found;
  }

  void save(const std::string& file, const std::string& text) const {
    if (!folder_.empty()) std::ofstream(folder_ + "/" + file) << text;
  }

  template <class T>
  static void compare(const Result& result, const cube::Buffer<T>& output) {
    const std::vector<T> start = output.download();
    const auto outcome = [&](const Entrant& entrant) {
      output.write(start);
      entrant.run(1);
      return output.download();
    };
    const std::vector<T> expected = outcome(result.twin);
    const auto distance = [&](const std::vector<T>& found) {
      double error = 0, norm = 0;
      for (std::size_t i = 0; i < found.size(); ++i) {
        const auto x = static_cast<float>(found[i]), y = static_cast<float>(expected[i]);
        error += double{x - y} * (x - y), norm += double{y} * y;
      }
      return std::sqrt(error / norm);
    };
    if (!(distance(start) > 0.1 && distance(outcome(result.unchecked)) < 1e-5 &&
          distance(outcome(result.report)) < 1e-5)) {
      throw std::runtime_error(result.name + " and its twin give different results");
    }
  }

  /// The kernels take turns, so that all see the same clocks. A batch is long enough to hide launching and waiting.
  static void time(const std::vector<Entrant*>& entrants) {
    const auto seconds_each = [](const Entrant& entrant, int times) {
      const auto start = std::chrono::steady_clock::now();
      entrant.run(times);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / times;
    };
    const int times = 1 + static_cast<int>(batch_seconds / seconds_each(*entrants[0], 10));
    std::vector<std::vector<double>> samples(entrants.size());
    for (std::size_t turn = 0; turn < rounds * entrants.size(); ++turn) {
      const std::size_t i = (turn + turn / entrants.size()) % entrants.size();
      samples[i].push_back(seconds_each(*entrants[i], times));
    }
    for (std::size_t i = 0; i < entrants.size(); ++i) {
      std::sort(samples[i].begin(), samples[i].end());
      entrants[i]->seconds = samples[i][rounds / 2];
    }
  }

  std::string folder_;
  cube::Target target_;
  std::string cubin_;
  std::optional<RawModule> twins_;
};

}  // namespace bench
