// What one translation unit of a user's program offers the other.
#pragma once

#include <cube/cube.hpp>

void double_in_place(cube::Device& device, const cube::Buffer<float>& values);
