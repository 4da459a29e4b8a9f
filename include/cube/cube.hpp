// cube: GPU kernels as C++ lambdas. This header has the language and the runtime.
#pragma once

// Tracing, the passes and the code generators run once for each specialization, beside NVRTC, which takes far longer.
// Optimizing them would add half to the user's build, so g++ is told not to. What stands outside these two marks keeps
// the user's options: the code that runs for every launch or every op, and all system headers, which the user's own
// code calls into as well.
#if defined(__OPTIMIZE__) && !defined(__clang__)
#define CUBE_BEGIN_COLD _Pragma("GCC push_options") _Pragma("GCC optimize(\"Og\")")
#define CUBE_END_COLD _Pragma("GCC pop_options")
#else
#define CUBE_BEGIN_COLD
#define CUBE_END_COLD
#endif

#include <pthread.h>

#include <atomic>
#include <boost/hana/unpack.hpp>
#include <cstring>
#include <cube/core/cuda_source.hpp>
#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/core/types.hpp>
#include <cube/ir/builder.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <cube/lang/structs/layout.hpp>
#include <iterator>

CUBE_BEGIN_COLD
#include <cube/lang/assignment.hpp>
#include <cube/lang/atomics.hpp>
#include <cube/lang/bits.hpp>
#include <cube/lang/comptime.hpp>
#include <cube/lang/values/constant_array.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/cube_wide.hpp>
#include <cube/lang/debug.hpp>
#include <cube/lang/inline_asm.hpp>
#include <cube/lang/logic.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/range.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/variable.hpp>
#include <cube/lang/values/views.hpp>
CUBE_END_COLD

#include <cube/runtime/buffer.hpp>
#include <cube/runtime/compiled.hpp>
#include <cube/runtime/device.hpp>
#include <cube/runtime/host_buffer.hpp>
#include <cube/runtime/kernel.hpp>
#include <cube/runtime/stream.hpp>

// The CMake target cube::compiled defines this, and holds the passes, the code generators and the devices.
#ifndef CUBE_DETAIL_COMPILED
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <csignal>
#include <ctime>
#include <cube/devices/check/interpreter.hpp>
#include <cube/devices/cuda/library.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/narrowing/range_program.hpp>
#include <cube/runtime/specialization/fingerprint.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <exception>
#include <map>
#include <optional>
#include <set>
#include <system_error>
#include <thread>

CUBE_BEGIN_COLD
#include <cube/passes/explicit_fma.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/failures/footprint.hpp>
#include <cube/runtime/launch/tile_sources.hpp>
#include <cube/runtime/specialization/tracing.hpp>
CUBE_END_COLD

#include <cube/runtime/streams/ordering.hpp>
#include <cube/runtime/failures/work_log.hpp>

CUBE_BEGIN_COLD
#include <cube/runtime/memory/allocation.hpp>
CUBE_END_COLD

#include <cube/runtime/launch/launch.hpp>

CUBE_BEGIN_COLD
#include <cube/devices/registry.hpp>
CUBE_END_COLD
#endif

#undef CUBE_BEGIN_COLD
#undef CUBE_END_COLD
