// Checks that the tensors whose tiles a kernel copies are laid out as TMA and cp.async need, on every device.
#pragma once

#include <cube/runtime/launch/plan.hpp>
#include <cube/runtime/launch/tensor_layout.hpp>

namespace cube::detail {

inline void check_tile_sources(const Call& call, Span<ir::TileSource> sources) {
  for (const ir::TileSource& source : sources) {
    const Argument& tensor = call.arguments[source.parameter];
    if (const char* const why = why_no_tile_copies(tensor, source.has_map(), source.order)) {
      fail<LaunchError>({message_prefix(call.kernel.name, source.location), "tiles of ", call.name_of(tensor),
                         ", of shape ", list_text(tensor.shape), " and strides ", list_text(tensor.strides),
                         ", cannot be copied: ", why, ". Copy it to a row-major buffer with padded rows first"});
    }
    // The hardware clips a store only at the boundaries of 16-byte chunks.
    const u64 row_bytes = tensor.shape.back() * bytes_of(tensor.type.scalar);
    if (source.is_stored && !is_multiple(row_bytes, max_access_bytes)) {
      fail<LaunchError>({message_prefix(call.kernel.name, source.location), "tiles cannot be stored to ",
                         call.name_of(tensor), ", of shape ", list_text(tensor.shape), ": its rows have ", row_bytes,
                         " bytes, and a store would write on to the next multiple of 16. Pass a view that includes ",
                         "that padding, or store a Fragment"});
    }
  }
}

}  // namespace cube::detail
