// Encodes the tensor maps through which TMA copies tiles.
#pragma once

#include <cube/devices/cuda/context.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/runtime/launch/argument.hpp>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// For Blackwell, some drivers set bit 85 in the map of a tensor of under 128 KiB, and copies then fault now and then.
/// NVIDIA's remedy is to clear it, until the driver is fixed. CUTLASS stops after CUDA 13.1, but NVIDIA's release notes
/// still list the fault for the drivers of 13.2, and it is reported of those up to 13.4.
inline void apply_blackwell_workaround(const Target& target, int driver_version, u64 tensor_bytes, CUtensorMap& map) {
  constexpr u32 bit = 85;
  constexpr int last_faulty_driver = 13040;
  const bool is_blackwell = target.architecture() >= 100 && target.architecture() < 130;
  if (is_blackwell && driver_version <= last_faulty_driver && tensor_bytes < u64{128} * 1024)
    map.opaque[bit / 64] &= ~(u64{1} << bit % 64);
}

/// The driver's call only computes the map, without using the GPU. It takes the innermost axis first.
inline void encode_tensor_map(const Context& context, const Target& target, const ir::TileSource& source,
                              const Argument& tensor, CUtensorMap& map) {
  constexpr CUtensorMapDataType by_size[] = {CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                             CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  const u32 element = bytes_of(tensor.type.scalar), rank = static_cast<u32>(tensor.shape.size());
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  cuuint32_t box[ir::max_map_rank] = {source.swizzle / element};
  cuuint64_t shape[ir::max_map_rank] = {}, strides[ir::max_map_rank] = {element};
  for (u32 i = 0; i < rank; ++i) {
    const u32 axis = source.order.axis(i, rank);
    shape[i] = tensor.shape[axis];
    if (i == 0) continue;
    box[i] = axis == source.order.row_axis(rank) ? source.rows : 1;
    // The stride of an axis of one element may be anything, but the driver checks it like any other.
    strides[i] =
        shape[i] != 1 ? tensor.strides[axis] * element : round_up(strides[i - 1] * shape[i - 1], max_access_bytes);
  }
  const CUtensorMapSwizzle swizzle = source.swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : source.swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                            : CU_TENSOR_MAP_SWIZZLE_32B;
  context.check(context.driver.cuTensorMapEncodeTiled(
                    &map, by_size[std::countr_zero(element)], rank, host_pointer(tensor.extent.address), shape,
                    strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                "making a tensor map");
  apply_blackwell_workaround(target, context.driver.version_number(), tensor.extent.bytes, map);
}

}  // namespace cube::detail::cuda

#endif
