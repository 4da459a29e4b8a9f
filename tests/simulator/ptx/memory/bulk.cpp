// Splits a bulk or tensor copy into contiguous pieces, with swizzling and out-of-bounds fill.
#include "bulk.hpp"

#include <algorithm>
#include <cstring>

namespace simgpu::ptx {
namespace {

constexpr u32 bulk_granule = 16;  // bulk copies move, and swizzles permute, 16 bytes at a time

// By CUtensorMapDataType.
constexpr Type tensor_element_types[] = {
    {Type::uint, 8}, {Type::uint, 16}, u32_type,         s32_type, u64_type,         {Type::sint, 64}, f16_type,
    f32_type,        f64_type,         {Type::bf16, 16}, f32_type, {Type::tf32, 32}, {Type::tf32, 32}};

class SectorCount {
 public:
  SectorCount(Counters& counters, Access access)
      : sectors_(access == Access::load ? counters.global_load_sectors : counters.global_store_sectors),
        bytes_(access == Access::load ? counters.global_load_bytes : counters.global_store_bytes) {
    ++(access == Access::load ? counters.global_load_requests : counters.global_store_requests);
  }

  void add(u64 address, u64 size) {
    if (size == 0) return;
    const u64 first = address / 32, last = (address + size - 1) / 32;
    sectors_ += last - first + (first != previous_);
    bytes_ += size;
    previous_ = last;
  }

 private:
  u64 &sectors_, &bytes_;
  u64 previous_ = ~u64{0};
};

Access opposite(Access access) { return access == Access::load ? Access::store : Access::load; }

TensorMap read_map(Warp& w, int lane, const Address& operand, std::size_t rank) {
  TensorMap map;
  std::memcpy(&map, locate(w, lane, operand.space, operand.of(w, lane), 128, 64, Access::load), sizeof map);
  u64 address = operand.of(w, lane);
  const Space space = resolve_generic(address);
  if (space == Space::local || space == Space::shared || space == Space::cluster)
    w.fault(Fault::Kind::illegal_address, lane, "a tensor map must be a __grid_constant__, constant or global");
  if (map.magic != TensorMap::expected_magic) w.fault(Fault::Kind::trap, lane, "not a tensor map");
  if (map.rank != rank) w.fault(Fault::Kind::trap, lane, "the tensor map has rank " + std::to_string(map.rank));
  if (map.data_type >= std::size(tensor_element_types))
    w.fault(Fault::Kind::unsupported, lane, "unsupported tensor data type");
  if (map.swizzle_bytes && map.box[0] * map.element_bytes != map.swizzle_bytes)
    w.fault(Fault::Kind::unsupported, lane, "unsupported tensor box narrower than its swizzle");
  return map;
}

}  // namespace

BulkCopy plan_linear_copy(Warp& w, int lane, const Address& shared, const Address& other, u32 bytes, Access access) {
  if (bytes % bulk_granule) w.fault(Fault::Kind::misaligned_address, lane, "bulk copy size is no multiple of 16");
  if (bytes == 0) return {};
  const u32 at = shared_address(w, lane, shared, bytes, bulk_granule, opposite(access));
  std::byte* host = locate(w, lane, other.space, other.of(w, lane), bytes, bulk_granule, access);
  if (other.space == Space::global) SectorCount(w.grid.counters, access).add(other.of(w, lane), bytes);
  return {{{at, bytes, host}}, bytes};
}

BulkCopy plan_tensor_copy(Warp& w, int lane, const Address& shared, const Address& map_address,
                          std::span<const Row> coordinates, Access access) {
  const TensorMap map = read_map(w, lane, map_address, coordinates.size());
  s64 corner[5];
  u32 counts[5], rows = 1;
  for (int i = 0; i < map.rank; ++i) {
    corner[i] = s32(w[coordinates[i]][lane]);
    if (corner[i] < 0 && access == Access::store) w.fault(Fault::Kind::trap, lane, "negative tensor store coordinate");
    if (i > 0) rows *= counts[i] = (map.box[i] + map.element_strides[i] - 1) / map.element_strides[i];
  }
  const s64 first_byte = corner[0] * map.element_bytes, tensor_row_bytes = s64(map.dims[0] * map.element_bytes);
  if (first_byte % bulk_granule)
    w.fault(Fault::Kind::misaligned_address, lane, "tensor box does not start on 16 bytes");
  const u32 row_bytes = map.box[0] * map.element_bytes,
            swizzle_mask = map.swizzle_bytes ? map.swizzle_bytes - bulk_granule : 0;

  BulkCopy copy{{}, rows * row_bytes, tensor_element_types[map.data_type], map.fill_nan != 0};
  u32 at = shared_address(w, lane, shared, copy.bytes, 128, opposite(access));
  SectorCount sectors(w.grid.counters, access);
  for (u32 row = 0; row < rows; ++row) {
    u64 row_address = map.base;
    bool inside = true;
    for (u32 i = 1, rest = row; i < map.rank; rest /= counts[i++]) {
      const u64 coordinate = corner[i] + rest % counts[i] * map.element_strides[i];
      inside &= coordinate < map.dims[i];
      row_address += coordinate * map.strides[i - 1];
    }
    for (s64 byte = first_byte; byte < first_byte + row_bytes; byte += bulk_granule, at += bulk_granule) {
      const u32 swizzled = at ^ (at >> 3 & swizzle_mask);
      const u32 size = inside && byte >= 0 ? std::clamp<s64>(tensor_row_bytes - byte, 0, bulk_granule) : 0;
      if (size)
        copy.pieces.push_back(
            {swizzled, size, locate(w, lane, Space::global, row_address + byte, size, bulk_granule, access)});
      if (size < bulk_granule) copy.pieces.push_back({swizzled + size, bulk_granule - size, nullptr});
      sectors.add(row_address + byte, size);
    }
  }
  return copy;
}

std::vector<std::byte> fetch(const BulkCopy& copy) {
  constexpr std::byte nan_fill[] = {std::byte{0xF7}, std::byte{0x7F}};  // a NaN at every width
  std::vector<std::byte> data(copy.bytes);
  std::byte* out = data.data();
  for (const BulkCopy::Piece& piece : copy.pieces) {
    if (piece.other) std::memcpy(out, piece.other, piece.size);
    for (u32 i = 0; !piece.other && copy.fill_nan && i < piece.size; ++i) out[i] = nan_fill[i % 2];
    for (u32 i = 0; piece.other && copy.element.kind == Type::tf32 && i < piece.size; i += 4) {
      u32 bits;
      std::memcpy(&bits, out + i, 4);
      bits = u32(from_double(as_f32(bits), copy.element));
      std::memcpy(out + i, &bits, 4);
    }
    out += piece.size;
  }
  return data;
}

}  // namespace simgpu::ptx
