// What one translation unit of a user's program offers the other.
#pragma once

#include <cube/cube.hpp>

[[gnu::visibility("default")]] cube::Kernel<void(cube::Array<cube::Vector<float>>)> doubling_kernel();
[[gnu::visibility("default")]] cube::Device doubling_device();
