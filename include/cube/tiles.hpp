// Tiles: a cube computes with whole matrices, and the library spreads them over its units.
#pragma once

#include <cube/cube.hpp>
#include <cube/tiles/dot.hpp>
#include <cube/tiles/elementwise.hpp>
#include <cube/tiles/memory.hpp>
#include <cube/tiles/reductions.hpp>
#include <cube/tiles/tile.hpp>

#ifndef CUBE_SEPARATE_COMPILATION
#include <cube/runtime/specialization/tile_lowering.hpp>
#endif
