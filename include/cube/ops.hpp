// The kernel library, in the namespace cube::ops. It includes all of cube.
#pragma once

#include <cube/cube.hpp>
#include <cube/ops/arguments.hpp>
