// Checks that the tensors whose tiles a kernel copies are laid out as TMA and cp.async need, on every device.
#pragma once

#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/runtime/launch/plan.hpp>

namespace cube::detail {

/// Why a tensor's tiles cannot be copied, or null if they can.
inline const char* why_no_tile_copies(const Argument& tensor, bool has_map) {
  const u64 element = bytes_of(tensor.type.scalar);
  const std::size_t last = tensor.shape.size() - 1;
  if (tensor.strides[last] != 1) return "its last stride is not 1";
  if (!is_multiple(tensor.extent.address, max_access_bytes)) return "it does not start at a multiple of 16 bytes";
  u64 inner = tensor.shape[last];
  for (std::size_t axis = last + 1; axis-- > 0;) {
    if (has_map && (tensor.shape[axis] == 0 || tensor.shape[axis] > ir::max_tile_corner))
      return "an axis is empty, or has about 2^31 elements or more";
    if (axis == last || tensor.shape[axis] <= 1) continue;
    if (!is_multiple(tensor.strides[axis] * element, max_access_bytes))
      return "one of its outer strides is not a multiple of 16 bytes";
    if (has_map && (tensor.strides[axis] < inner || tensor.strides[axis] * element >> 40 != 0))
      return "a stride is less than the axes after it take, or is 2^40 bytes or more";
    inner = tensor.strides[axis] * tensor.shape[axis];
  }
  return nullptr;
}

inline void check_tile_sources(const Call& call, Span<ir::TileSource> sources) {
  for (const ir::TileSource& source : sources) {
    const Argument& tensor = call.arguments[source.parameter];
    if (const char* const why = why_no_tile_copies(tensor, source.has_map())) {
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
