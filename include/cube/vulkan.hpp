// Adds the `vulkan` device to the program. One file includes this, and needs the Vulkan and SPIR-V headers.
#pragma once

#if defined(CUBE_NO_CUDA) && defined(CUBE_NO_CPU)
#error "cube: the vulkan device needs the passes, which only a program with cuda or cpu has. Drop CUBE_NO_CPU"
#endif

#include <cube/cube.hpp>
#include <cube/devices/vulkan/entry.hpp>

namespace cube::detail::vulkan {

/// The priority runs it before any static object can open a device.
[[gnu::constructor(101)]] static void add_to_registry() { vulkan_entry = entry; }

}  // namespace cube::detail::vulkan
