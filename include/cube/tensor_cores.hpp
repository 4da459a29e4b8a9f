// The tensor cores, and the asynchronous copies and barriers that feed them. It includes all of cube.
#pragma once

#include <cube/cube.hpp>
#include <cube/lang/tiles/async_copy.hpp>
#include <cube/lang/tiles/barriers.hpp>
#include <cube/lang/tiles/fragment.hpp>
#include <cube/lang/tiles/multiply.hpp>
#include <cube/lang/tiles/registers.hpp>
#include <cube/lang/tiles/shared_tile.hpp>
