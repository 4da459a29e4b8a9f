// Runs the matrix instructions: mma, ldmatrix, stmatrix, wgmma and AMX.
#pragma once

#include <cstring>
#include <cube/devices/check/execution/async_copies.hpp>
#include <cube/ir/intrinsics/amx.hpp>
#include <cube/ir/intrinsics/products.hpp>
#include <vector>

namespace cube::detail::check {

/// Reads an operand of a multiply from the plane's registers into `out`, where it is contiguous along k.
inline void read_fragment(PlaneState& plane, const ir::Node& node, ir::Value fragment, ir::Role role, f64* out) {
  const ir::Type type = plane.type(fragment);
  const u32 depth = ir::depth_bytes / bytes_of(type.scalar);
  plane.expect_defined(node, fragment);
  for (u32 i = 0; i < type.width * ir::mma_lanes; ++i) {
    const ir::Position at = ir::lane_table(role, type.scalar).at(i % ir::mma_lanes, i / ir::mma_lanes);
    out[role == ir::Role::a ? at.row * depth + at.column : at.column * depth + at.row] =
        ir::mma_operand_value(type.scalar, plane.row(fragment)[i]);
  }
}

/// The same from a shared tile: `count` rows of a or columns of b from `first` on, for one step along k.
inline void read_tile(PlaneState& plane, const ir::Node& node, ir::Role role, u32 first, u32 count, u32 step,
                      f64* out) {
  const auto multiply = node.get<ir::GroupMmaAttributes>();
  const ir::SharedOperand layout = role == ir::Role::a ? multiply.a : multiply.b;
  const Scalar type = plane.type(node.operands[1]).scalar;
  const u32 bytes = bytes_of(type), depth = ir::depth_bytes / bytes, chunk_elements = max_access_bytes / bytes;
  Access chunk = plane.access(node, role == ir::Role::a ? 2 : 1, 0, AccessKind::read);
  const auto tile_start = static_cast<u32>(chunk.offset);
  for (u32 outer = 0; outer < count; outer += layout.is_k_major ? 1 : chunk_elements) {
    for (u32 k = 0; k < depth; k += layout.is_k_major ? chunk_elements : 1) {
      chunk.offset = ir::swizzled(tile_start + layout.offset(first + outer, step * depth + k, bytes), layout.swizzle);
      const u8* const data = checked_memory(plane, chunk, Proxy::async);
      if (data != nullptr) enqueue(plane, ir::Queue::multiplies, chunk);
      for (u32 i = 0; i < chunk_elements; ++i) {
        out[outer * depth + k + i * (layout.is_k_major ? 1 : depth)] =
            data != nullptr ? ir::mma_operand_value(type, load_scalar(data + i * bytes, type)) : 0;
      }
    }
  }
}

/// Adds the products to accumulator `k` of a unit. Each block of 8 columns has 4 accumulators in each unit.
inline u64 accumulate(Scalar type, u64 accumulator, const f64* a, const f64* b, u32 u, u32 k) {
  const u32 depth = ir::depth_bytes / bytes_of(type);
  const ir::Position at = ir::lane_table(ir::Role::sum, type).at(u, k % 4) + ir::Position{0, k / 4 * 8};
  return ir::add_products(type, accumulator, &a[at.row * depth], &b[at.column * depth], depth);
}

inline void run_mma(PlaneState& plane, const ir::Node& node) {
  const Scalar type = plane.type(node.operands[0]).scalar;
  f64 a[16 * ir::depth_bytes], b[8 * ir::depth_bytes];
  read_fragment(plane, node, node.operands[0], ir::Role::a, a);
  read_fragment(plane, node, node.operands[1], ir::Role::b, b);
  plane.expect_defined(node, node.operands[2]);
  plane.registers.fill(node.result(), 0);
  for (u32 k = 0; k < 4; ++k) {
    for (u32 u = 0; u < ir::mma_lanes; ++u)
      plane.row(node.result(), k)[u] = accumulate(type, plane.row(node.operands[2], k)[u], a, b, u, k);
  }
}

/// ldmatrix or stmatrix. Unit `8 * m + r` points to row `r` of matrix `m`, which has 8 × 8 elements of 16 bits. Each
/// unit holds two of those in its word `m`.
inline void run_matrix_move(PlaneState& plane, const ir::Node& node) {
  const bool is_store = node.op == Op::store_matrices;
  const auto [count, is_transposed] = node.get<ir::MatricesAttributes>();
  const ir::Value words = is_store ? node.operands[1] : node.result();
  is_store ? static_cast<void>(plane.expect_defined(node, words)) : plane.registers.fill(words, 0);
  u8* rows[ir::mma_lanes] = {};
  u64 offsets[ir::mma_lanes] = {};
  for (u32 u = 0; u < 8 * count; ++u) {
    const Access access = plane.access(node, 0, u, is_store ? AccessKind::write : AccessKind::read);
    offsets[u] = access.offset;
    rows[u] = checked_memory(plane, access);
    if (rows[u] == nullptr) return;
  }
  if (Profiler* const profiler = plane.launch.settings.profiler)
    profiler->count_access(node, plane.type(node.operands[0]), ir::first_units(8 * count), offsets, !is_store);
  for (u32 i = 0; i < 2 * ir::mma_lanes * count; ++i) {
    const u32 half = i % 2, u = i / 2 % ir::mma_lanes, m = i / 2 / ir::mma_lanes, row = u / 4,
              column = u % 4 * 2 + half;
    u8* const element = is_transposed ? rows[8 * m + column] + row * 2 : rows[8 * m + row] + column * 2;
    u64& word = plane.row(words, m)[u];
    if (is_store) {
      store_scalar(element, Scalar::u16, word >> 16 * half);
    } else {
      word |= load_scalar(element, Scalar::u16) << 16 * half;
    }
  }
}

/// wgmma. Each plane of the group computes its own 16 rows, and its reads of shared memory count as its first unit's.
inline void run_group_mma(PlaneState& plane, const ir::Node& node) {
  const bool a_is_in_registers = node.op == Op::group_mma_rs;
  const Scalar type = plane.type(node.operands[1]).scalar;
  const auto multiply = node.get<ir::GroupMmaAttributes>();
  const u32 accumulator_count = multiply.columns / 2;
  plane.launch.warpgroups().record(plane.first_unit, node.id);
  for (std::size_t k = 1; k < (a_is_in_registers ? 2 : 3); ++k) {
    const u64* const tile = plane.row(node.operands[k]);
    plane.launch.warpgroups().record(plane.first_unit, tile[0]);
    if (plane.where(tile, tile[0]) != plane.active)
      return plane.report_misuse(node, "the units of a plane give different tiles to one multiply");
  }

  u8* accumulators[ir::mma_lanes];
  for (u32 u = 0; u < ir::mma_lanes; ++u) {
    Access result = plane.access(node, 0, u, AccessKind::write);
    result.bytes = accumulator_count * sizeof(u32);
    accumulators[u] = result.data();
    if (multiply.overwrites) {
      std::memset(accumulators[u], 0, result.bytes);
      result.object->written->add_range(result.object->start + result.offset, result.bytes);
    }
    enqueue(plane, ir::Queue::multiplies, result);
    if (!a_is_in_registers) continue;
    Access fragment = plane.access(node, 2, u, AccessKind::read);
    fragment.bytes = multiply.steps * plane.type(node.operands[3]).bytes();
    enqueue(plane, ir::Queue::multiplies, fragment);
  }
  f64 a[16 * ir::depth_bytes];
  std::vector<f64> b(std::size_t{multiply.columns} * ir::depth_bytes / bytes_of(type));
  const u32 first_row = plane.first_unit % ir::group_units / ir::mma_lanes * 16;
  for (u32 step = 0; step < multiply.steps; ++step) {
    a_is_in_registers ? read_fragment(plane, node, node.operands[3 + step], ir::Role::a, a)
                      : read_tile(plane, node, ir::Role::a, first_row, 16, step, a);
    read_tile(plane, node, ir::Role::b, 0, multiply.columns, step, b.data());
    for (u32 i = 0; i < accumulator_count * ir::mma_lanes; ++i) {
      const u32 u = i % ir::mma_lanes, k = i / ir::mma_lanes;
      u8* const word = accumulators[u] + k * sizeof(u32);
      store_scalar(word, Scalar::u32,
                   accumulate(type, load_scalar(word, ir::accumulator_type(type)), a, b.data(), u, k));
    }
  }
  commit_group(plane, ir::Queue::multiplies);
}

/// Each unit multiplies on its own, and stops at its first access that is out of bounds.
inline void run_amx_multiply(PlaneState& plane, const ir::Node& node) {
  namespace amx = ir::amx;
  const ir::Value steps = node.operands[4], accumulates = node.operands[5];
  const u64 b_pitch = node.get<ir::AmxAttributes>().b_pitch;
  Mask units = plane.active;
  for (std::size_t k = 0; k < 4; ++k) units &= plane.unmasked(node.operands[k]);
  for (const u32 u : EachUnit{units}) {
    plane.expect_defined(node, steps);
    plane.expect_defined(node, accumulates);
    bool is_in_bounds = true;
    const auto transfer = [&](AccessKind kind, void* own, std::size_t operand, u64 first_word, u32 words) {
      Access access = plane.access(node, operand, u, kind);
      access.offset += first_word * sizeof(u32);
      access.bytes = words * sizeof(u32);
      is_in_bounds = is_in_bounds && checked_memory(plane, access) != nullptr;
      if (!is_in_bounds) return;
      access.writes() ? std::memcpy(access.data(), own, access.bytes) : std::memcpy(own, access.data(), access.bytes);
    };
    amx::Accumulators accumulators = {};
    if (plane.row(accumulates)[u] != 0) transfer(AccessKind::read, accumulators, 0, 0, amx::accumulator_count);
    for (u64 step = 0; step < plane.row(steps)[u] && is_in_bounds; ++step) {
      amx::Step tiles = {};
      transfer(AccessKind::read, tiles.a, 1, step * amx::step_words, amx::step_words);
      for (u32 pair = 0; pair < amx::pairs; ++pair) {
        const u64 row = (step * amx::pairs + pair) * b_pitch;
        for (u32 half = 0; half < 2; ++half)
          transfer(AccessKind::read, &tiles.b[pair][half * amx::tile_side], 2 + half, row, amx::tile_side);
      }
      tiles.add_to(accumulators);
    }
    transfer(AccessKind::write, accumulators, 0, 0, amx::accumulator_count);
  }
}

}  // namespace cube::detail::check
