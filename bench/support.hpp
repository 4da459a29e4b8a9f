// What the benchmarks share.
#pragma once

#include <algorithm>
#include <ctime>
#include <cube/cube.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/specialization/tracing.hpp>

namespace bench {

/// The processor time of this process, which other work on the machine disturbs less than it does the wall clock.
inline double cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

template <class Work>
double least_seconds(int runs, const Work& work) {
  double least = 1e300;
  for (int run = 0; run < runs; ++run) {
    const double start = cpu_seconds();
    work();
    least = std::min(least, cpu_seconds() - start);
  }
  return least;
}

struct Generated {
  cube::ir::Signature signature;
  cube::codegen::cuda::Source source;
};

/// All that cube does before it calls NVRTC: tracing, the passes and emitting.
template <class K, class... A>
Generated generate(const K& kernel, const cube::Launch& launch, const A&... arguments) {
  Generated generated;
  const auto run = [&](const cube::detail::Call& call) {
    const cube::Target target = cube::Target::cuda(90);
    const cube::ir::Function lowered = lower(trace_call(call, plan_launch(call, target).geometry, target));
    generated = {lowered.signature, cube::codegen::cuda::emit(lowered)};
  };
  cube::detail::with_call(kernel, launch, run, arguments...);
  return generated;
}

}  // namespace bench
