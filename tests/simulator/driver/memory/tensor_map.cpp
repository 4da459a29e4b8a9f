// Descriptors for the tensor memory accelerator.
#include <cinttypes>
#include <cstring>

#include "memory.hpp"

using namespace simgpu::driver;
using simgpu::TensorMap;

namespace {

// Indexed by CUtensorMapDataType. The packed types that follow these need a later GPU.
constexpr std::uint8_t tensor_element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

void check_descriptor(const CUtensorMap* descriptor) {
  current_context();
  REQUIRE(model().arch >= 90, NOT_SUPPORTED, "tensor maps need compute capability 9.0");
  REQUIRE(descriptor && reinterpret_cast<std::uintptr_t>(descriptor) % 64 == 0, INVALID_VALUE,
          "the CUtensorMap is null or not aligned to 64 bytes");
}

std::uint64_t checked_base(const void* pointer) {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  REQUIRE(address && address % 16 == 0, INVALID_VALUE, "the address %p is null or not aligned to 16 bytes", pointer);
  return address;
}

void encode_dimensions(TensorMap& map, const cuuint64_t* dims, const cuuint32_t* box, const cuuint32_t* steps) {
  REQUIRE(dims && box && steps, INVALID_VALUE, "globalDim, boxDim or elementStrides is null");
  std::uint64_t box_bytes = map.element_bytes;
  for (int i = 0; i < map.rank; ++i) {
    REQUIRE(dims[i] >= 1 && dims[i] <= std::uint64_t{1} << 32, INVALID_VALUE, "globalDim[%d] must be 1 to 2^32", i);
    REQUIRE(box[i] >= 1 && box[i] <= 256, INVALID_VALUE, "boxDim[%d] is %u; it must be 1 to 256", i, box[i]);
    REQUIRE(steps[i] >= 1 && steps[i] <= 8, INVALID_VALUE, "elementStrides[%d] must be 1 to 8", i);
    map.dims[i] = dims[i];
    map.box[i] = box[i];
    map.element_strides[i] = i == 0 ? 1 : steps[i];
    box_bytes *= round_up(box[i], map.element_strides[i]) / map.element_strides[i];
  }
  const unsigned inner = box[0] * map.element_bytes;
  REQUIRE(inner % 16 == 0, INVALID_VALUE, "a row of the box is %u bytes, not a multiple of 16", inner);
  REQUIRE(!map.swizzle_bytes || inner <= map.swizzle_bytes, INVALID_VALUE,
          "a row of the box is %u bytes, more than the swizzle's %d", inner, map.swizzle_bytes);
  REQUIRE(box_bytes <= static_cast<std::uint64_t>(model().shared_per_sm), INVALID_VALUE,
          "a box of %" PRIu64 " bytes cannot fit in shared memory", box_bytes);
}

void encode_strides(TensorMap& map, const cuuint64_t* strides) {
  REQUIRE(strides || map.rank == 1, INVALID_VALUE, "globalStrides is null");
  for (int i = 0; i + 1 < map.rank; ++i) {
    REQUIRE(strides[i] % 16 == 0 && strides[i] < std::uint64_t{1} << 40, INVALID_VALUE,
            "globalStrides[%d] is %" PRIu64 " bytes; it must be a multiple of 16 below 2^40", i, strides[i]);
    const std::uint64_t inner = i == 0 ? map.element_bytes : strides[i - 1];
    REQUIRE(strides[i] / inner >= map.dims[i], INVALID_VALUE,
            "globalStrides[%d] is %" PRIu64 " bytes, less than the dimension it steps over", i, strides[i]);
    map.strides[i] = strides[i];
  }
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* descriptor, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* dims, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&] {
    check_descriptor(descriptor);
    const auto at_most = [](unsigned value, unsigned last, const char* what) {
      REQUIRE(value <= last, INVALID_VALUE, "%s %u is unknown or needs a later GPU", what, value);
    };
    at_most(type, std::size(tensor_element_bytes) - 1, "data type");
    at_most(interleave, CU_TENSOR_MAP_INTERLEAVE_32B, "interleave");
    at_most(swizzle, CU_TENSOR_MAP_SWIZZLE_128B, "swizzle");
    at_most(promotion, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "L2 promotion");
    at_most(fill, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA, "fill");
    REQUIRE(rank >= (interleave ? 3 : 1) && rank <= 5, INVALID_VALUE, "the rank must be 1 to 5 (3 to 5 interleaved)");
    REQUIRE(!fill || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16, INVALID_VALUE, "NaN fill needs a floating-point type");
    REQUIRE(!interleave, NOT_SUPPORTED, "interleaved layouts are not simulated");

    TensorMap map{};
    map.magic = TensorMap::expected_magic;
    map.data_type = type;
    map.element_bytes = tensor_element_bytes[type];
    map.rank = rank;
    map.swizzle_bytes = swizzle ? 16 << swizzle : 0;
    map.base = checked_base(base);
    map.fill_nan = fill;
    encode_dimensions(map, dims, box, steps);
    encode_strides(map, strides);
    std::memset(descriptor->opaque, 0, sizeof descriptor->opaque);
    std::memcpy(descriptor->opaque, &map, sizeof map);
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* descriptor, void* base) {
  return call(__func__, [&] {
    check_descriptor(descriptor);
    TensorMap map;
    std::memcpy(&map, descriptor->opaque, sizeof map);
    REQUIRE(map.magic == TensorMap::expected_magic, INVALID_VALUE, "the CUtensorMap was never encoded");
    map.base = checked_base(base);
    std::memcpy(descriptor->opaque, &map, sizeof map);
  });
}
