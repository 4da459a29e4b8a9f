// Runs the ops of the tensor cores, from the tables of which unit holds which element.
#pragma once

#include <cube/devices/check/pending_async.hpp>
#include <cube/ir/intrinsics/amx.hpp>
#include <cube/ir/intrinsics/products.hpp>
#include <vector>

namespace cube::detail::check {

class MatrixUnit : public FlightKeeper {
 public:
  using FlightKeeper::FlightKeeper;

 protected:
  [[gnu::cold]] void mma(const ir::Node& node) {
    const Scalar type = function.type(node.operands[0]).scalar;
    const u32 depth = ir::depth_bytes / bytes_of(type);
    f64 a[16 * ir::depth_bytes], b[8 * ir::depth_bytes];
    gather(node, node.operands[0], ir::Role::a, a);
    gather(node, node.operands[1], ir::Role::b, b);
    expect_defined(node, node.operands[2]);
    fill(node.result(), 0);
    for (u32 k = 0; k < 4; ++k) {
      for (u32 u = 0; u < plane_dim; ++u) {
        const ir::Position at = ir::lane_table(ir::Role::sum, type).at(u, k);
        row(node.result(), k)[u] =
            ir::add_products(type, row(node.operands[2], k)[u], &a[at.row * depth], &b[at.column * depth], depth);
      }
    }
  }

  /// Unit `8 * m + r` points to row `r` of matrix `m`, which has 8 by 8 halves. A unit's word `m` holds two of them.
  [[gnu::cold]] void move_matrices(const ir::Node& node) {
    const bool is_store = node.op == Op::store_matrices;
    const auto [count, is_transposed] = node.get<ir::MatricesAttributes>();
    const ir::Value words = is_store ? node.operands[1] : node.result();
    is_store ? static_cast<void>(expect_defined(node, words)) : fill(words, 0);
    u8* rows[max_plane_dim] = {};
    u64 offsets[max_plane_dim] = {};
    for (u32 u = 0; u < 8 * count; ++u) {
      const Claim access = claim(node, 0, u, is_store);
      offsets[u] = access.offset;
      if (rows[u] = begin_access(access); rows[u] == nullptr) return;
    }
    if (Profiler* const profiler = machine.settings.profiler)
      profiler->access(node, function.type(node.operands[0]), ir::first_units(8 * count), offsets, !is_store);
    for (u32 i = 0; i < 2 * plane_dim * count; ++i) {
      const u32 half = i % 2, u = i / 2 % plane_dim, m = i / 2 / plane_dim, along = u % 4 * 2 + half;
      u8* const place = is_transposed ? rows[8 * m + along] + u / 4 * 2 : rows[8 * m + u / 4] + along * 2;
      u64& word = row(words, m)[u];
      is_store ? Memory::store(place, Scalar::u16, word >> 16 * half)
               : static_cast<void>(word |= Memory::load(place, Scalar::u16) << 16 * half);
    }
  }

  /// Each plane computes its own 16 rows. Its first unit stands for it in the accesses to shared memory.
  [[gnu::cold]] void group_mma(const ir::Node& node) {
    const bool holds_a = node.op == Op::group_mma_held;
    const Scalar type = function.type(node.operands[1]).scalar;
    const u32 depth = ir::depth_bytes / bytes_of(type), columns = node.get<ir::GroupMmaAttributes>().columns;
    u64& history = machine.group_histories[first_unit / plane_dim];
    history = ir::mix(history, node.id);
    for (std::size_t k = 1; k < (holds_a ? 2 : 3); ++k) {
      const u64* const tile = row(node.operands[k]);
      history = ir::mix(history, tile[0]);
      if (where(tile, tile[0]) != active)
        return machine.findings.plain(node, first_unit, "the units of a plane give different tiles to one multiply");
    }

    u8* sums[max_plane_dim];
    for (u32 u = 0; u < plane_dim; ++u) {
      Claim access = claim(node, 0, u, true);
      access.bytes = columns / 2 * 4;
      sums[u] = access.object->data + access.offset;
      enqueue(ir::Queue::multiplies, access);
      if (!holds_a) continue;
      Claim held = claim(node, 2, u, false);
      held.bytes = node.get<ir::GroupMmaAttributes>().steps * function.type(node.operands[3]).bytes();
      enqueue(ir::Queue::multiplies, held);
    }
    f64 a[16 * ir::depth_bytes];
    std::vector<f64> b(std::size_t{columns} * depth);
    for (u32 step = 0; step < node.get<ir::GroupMmaAttributes>().steps; ++step) {
      holds_a ? gather(node, node.operands[3 + step], ir::Role::a, a)
              : read_factor(node, ir::Role::a, first_unit % ir::group_units / 2, 16, step, a);
      read_factor(node, ir::Role::b, 0, columns, step, b.data());
      for (u32 i = 0; i < columns / 2 * plane_dim; ++i) {
        const u32 u = i % plane_dim, k = i / plane_dim;
        const ir::Position at = ir::lane_table(ir::Role::sum, type).at(u, k % 4) + ir::Position{0, k / 4 * 8};
        const u64 before = Memory::load(sums[u] + 4 * k, ir::sum_type(type));
        Memory::store(sums[u] + 4 * k, Scalar::u32,
                      ir::add_products(type, before, &a[at.row * depth], &b[at.column * depth], depth));
      }
    }
    commit(ir::Queue::multiplies);
  }

  [[gnu::cold]] void amx_multiply(const ir::Node& node, u32 u) {
    namespace amx = ir::amx;
    const ir::Span<ir::Value> x = node.operands;
    for (std::size_t k = 0; k < 4; ++k) {
      if (!is_unmasked(x[k], u)) return;
    }
    expect_defined(node, x[4]), expect_defined(node, x[5]);
    bool is_inside = true;
    const auto access = [&](std::size_t operand, u64 first_word, u32 words, bool writes) {
      Claim run = claim(node, operand, u, writes);
      run.offset += first_word * sizeof(u32), run.bytes = words * sizeof(u32);
      u8* const data = is_inside ? begin_access(run) : nullptr;
      is_inside = data != nullptr;
      return data;
    };
    const auto read = [&](void* to, std::size_t operand, u64 first_word, u32 words) {
      if (const u8* const data = access(operand, first_word, words, false)) std::memcpy(to, data, words * sizeof(u32));
    };
    amx::Sums sums = {};
    if (row(x[5])[u] != 0) read(sums, 0, 0, amx::sum_count);
    for (u64 step = 0; step < row(x[4])[u] && is_inside; ++step) {
      amx::Step operands = {};
      read(operands.a, 1, step * amx::step_words, amx::step_words);
      for (u32 pair = 0; pair < amx::pairs; ++pair) {
        for (u32 half = 0; half < 2; ++half)
          read(&operands.b[pair][half * amx::tile_side], 2 + half,
               (step * amx::pairs + pair) * node.get<ir::AmxAttributes>().b_pitch, amx::tile_side);
      }
      operands.add_to(sums);
    }
    if (u8* const data = access(0, 0, amx::sum_count, true)) std::memcpy(data, sums, sizeof sums);
  }

 private:
  /// Both of these give a factor with its depth consecutive.
  [[gnu::cold]] void gather(const ir::Node& node, ir::Value fragment, ir::Role role, f64* out) {
    const ir::Type type = function.type(fragment);
    const u32 depth = ir::depth_bytes / bytes_of(type.scalar);
    expect_defined(node, fragment);
    for (u32 i = 0; i < type.width * plane_dim; ++i) {
      const ir::Position at = ir::lane_table(role, type.scalar).at(i % plane_dim, i / plane_dim);
      out[role == ir::Role::a ? at.row * depth + at.column : at.column * depth + at.row] =
          ir::factor_value(type.scalar, row(fragment)[i]);
    }
  }

  [[gnu::cold]] void read_factor(const ir::Node& node, ir::Role role, u32 first, u32 count, u32 step, f64* out) {
    const auto multiply = node.get<ir::GroupMmaAttributes>();
    const ir::SharedFactor layout = role == ir::Role::a ? multiply.a : multiply.b;
    const Scalar type = function.type(node.operands[1]).scalar;
    const u32 bytes = bytes_of(type), depth = ir::depth_bytes / bytes, run = max_access_bytes / bytes;
    Claim chunk = claim(node, role == ir::Role::a ? 2 : 1, 0, false);
    const auto origin = static_cast<u32>(chunk.offset);
    for (u32 outer = 0; outer < count; outer += layout.is_depth_contiguous ? 1 : run) {
      for (u32 k = 0; k < depth; k += layout.is_depth_contiguous ? run : 1) {
        chunk.offset = ir::swizzled(origin + layout.offset(first + outer, step * depth + k, bytes), layout.swizzle);
        const u8* const data = begin_access(chunk, true);
        if (data != nullptr) enqueue(ir::Queue::multiplies, chunk);
        for (u32 i = 0; i < run; ++i) {
          out[outer * depth + k + i * (layout.is_depth_contiguous ? 1 : depth)] =
              data != nullptr ? ir::factor_value(type, Memory::load(data + i * bytes, type)) : 0;
        }
      }
    }
  }
};

}  // namespace cube::detail::check
