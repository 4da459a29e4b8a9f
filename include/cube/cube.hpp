// cube: GPU kernels as C++ lambdas. This header has the language and the runtime.
#pragma once

#include <cube/core/cuda_source.hpp>
#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/core/types.hpp>
#include <cube/devices/selection.hpp>
#include <cube/lang/assignment.hpp>
#include <cube/lang/atomics.hpp>
#include <cube/lang/bits.hpp>
#include <cube/lang/comptime.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/cube_wide.hpp>
#include <cube/lang/debug.hpp>
#include <cube/lang/for_each_vector.hpp>
#include <cube/lang/function.hpp>
#include <cube/lang/inline_asm.hpp>
#include <cube/lang/logic.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/powi.hpp>
#include <cube/lang/range.hpp>
#include <cube/lang/structs/layout.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <cube/lang/structs/updates.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/constant_array.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/operand_type.hpp>
#include <cube/lang/values/variable.hpp>
#include <cube/lang/values/views.hpp>
#include <cube/runtime/buffer.hpp>
#include <cube/runtime/compiled.hpp>
#include <cube/runtime/device.hpp>
#include <cube/runtime/device_function.hpp>
#include <cube/runtime/host_buffer.hpp>
#include <cube/runtime/kernel.hpp>
#include <cube/runtime/stream.hpp>
#include <cube/version.hpp>

// The passes, the code generators and the devices. devices/selection.hpp describes the macros.
#if defined(CUBE_IMPLEMENTATION) || !defined(CUBE_SEPARATE_COMPILATION)
#include <cube/devices/registry.hpp>
#endif
