// Lowers the ops on whole tiles to unit-level code. It runs on a trace before that is finished, so every device,
// `check` included, runs its result. docs/internals/tiles.md explains the design.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/passes/tiles/checks.hpp>
#include <cube/passes/tiles/fuse_sums.hpp>
#include <cube/passes/tiles/gpu/lower.hpp>
#include <cube/passes/tiles/scalar_code.hpp>
#include <cube/passes/tiles/wrapped_corners.hpp>

#ifndef CUBE_NO_CPU
#include <cube/passes/tiles/cpu/lower.hpp>
#endif

namespace cube::ir::tiles {

inline Function lower(const Function& raw) {
  check_element_functions(raw);
  Function function = remove_dead_code(slots_to_ssa(raw));
  if (raw.signature.options.fuse && contains(function, Op::tile_dot)) function = remove_dead_code(fuse_sums(function));
  if (detail::volume(raw.signature.geometry.units) == 1 && first_statement_bound_to_units(function) == nullptr)
    function = wrap_scalar_code(function);
  function = sign_wrapped_corners(function);
  const TileGraph graph(function);
  check_uniformity(graph);
#ifndef CUBE_NO_CPU
  if (raw.signature.target.simd_bytes() != 0) return cpu::lower(graph);
#endif
  return gpu::lower(graph);
}

}  // namespace cube::ir::tiles
