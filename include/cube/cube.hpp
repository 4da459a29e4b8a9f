// cube: GPU kernels as C++ lambdas. This is the one header to include.
#pragma once

#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/core/types.hpp>
#include <cube/lang/assignment.hpp>
#include <cube/lang/atomics.hpp>
#include <cube/lang/bits.hpp>
#include <cube/lang/comptime.hpp>
#include <cube/lang/containers.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/cube_wide.hpp>
#include <cube/lang/debug.hpp>
#include <cube/lang/inline_asm.hpp>
#include <cube/lang/logic.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/range.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/variable.hpp>
#include <cube/runtime/buffer.hpp>
#include <cube/runtime/compiled.hpp>
#include <cube/runtime/device.hpp>
#include <cube/runtime/kernel.hpp>

// The CMake target cube::compiled defines this, and holds the passes, the code generator and the devices.
#ifndef CUBE_DETAIL_COMPILED
#include <cube/devices/registry.hpp>
#endif
