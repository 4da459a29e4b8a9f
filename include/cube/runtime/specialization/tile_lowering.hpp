// Defines the function of the type-erased API that lowers tiles. A header-only program gets it from <cube/tiles.hpp>.
#pragma once

#include <cube/passes/tiles/lower.hpp>
#include <cube/runtime/api.hpp>

namespace cube::detail {

CUBE_DETAIL_API ir::Function api::lower_tiles(const ir::Function& raw) { return ir::tiles::lower(raw); }

}  // namespace cube::detail
