// Accesses whose units lie a few scalars apart, as they do for a member of a small struct. For a full gang, contiguous
// vectors and shuffles are several times as fast as a gather, or as a copy for each unit.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/context.hpp>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace cube::codegen::cpu {

/// Beyond this many scalars from unit to unit, the shuffles cost as much as a gather.
inline constexpr u32 max_shuffled_stride = 8;

/// A pointer as another one plus a constant number of bytes.
inline std::pair<ir::Value, u64> split_constant_bytes(const ir::Function& function, ir::Value pointer) {
  for (u64 bytes = 0;; pointer = function.definition(pointer).operands[0]) {
    const ir::Node& step = function.definition(pointer);
    if (step.op == Op::reinterpret) continue;
    if (step.operands.empty() || !function.is_constant(step.operands[1])) return {pointer, bytes};
    bytes += function.constant_bits(step.operands[1]) * function.type(pointer).bytes();
  }
}

/// The stores from `first` on that fill `count` consecutive scalars of its size with nothing between them, or else
/// none.
inline std::vector<const ir::Node*> consecutive_stores(const ir::Function& function, const ir::Node& first, u32 count) {
  const auto [base, begin] = split_constant_bytes(function, first.operands[0]);
  const u64 bytes = function.type(first.operands[1]).bytes();
  std::vector<const ir::Node*> stores;
  for (ir::NodeId id = first.id; stores.size() < count; ++id) {
    const ir::Node& node = function.node(id);
    if (node.op == Op::constant ||
        (node.results.size() == 1 && function.type(node.result()).is_address() && is_pure(node)))
      continue;
    if (node.op != Op::store || node.parent != first.parent) return {};
    const ir::Type type = function.type(node.operands[1]);
    if (type.width != 1 || type.bytes() != bytes || type.scalar == Scalar::boolean ||
        split_constant_bytes(function, node.operands[0]) != std::pair(base, begin + stores.size() * bytes))
      return {};
    stores.push_back(&node);
  }
  return stores;
}

/// One lane of one of several vectors.
struct LaneSource {
  u32 vector, lane;
};

/// The vector whose lane `i` is `source(i)`. A shuffle takes two vectors, so each further one is blended in by another.
inline std::string pick_lanes(Context& ctx, Scalar type, const Exprs& vectors, FunctionRef<LaneSource(u32)> source) {
  std::string picked = vectors[0];
  for (u32 next = 1; next < vectors.size(); ++next) {
    picked = ctx.values.shuffle(type, picked, vectors[next], [&](u32 i) {
      const auto [vector, lane] = source(i);
      return vector == next ? ctx.gang.lanes + lane : vector == 0 && next == 1 ? lane : i;
    });
  }
  return picked;
}

/// Loads `results` from every `stride`th scalar. The scalars in between belong to the same array. The loads overlap by
/// one scalar, so that the last ends with the last unit's, and nothing past that is read.
///
/// If the stride and the loads' distance are coprime, each wanted scalar is in a different lane. Blends then collect
/// them, and one permutation sorts them. Before AVX-512, a shuffle of two vectors costs two permutations and a blend.
inline void write_strided_load(Context& ctx, Scalar type, const std::string& base, u32 stride, const Exprs& results) {
  const u32 lanes = ctx.gang.lanes, distance = lanes - 1;
  const bool blends_first = std::gcd(stride, distance) == 1 && !ctx.prelude.has_avx512;
  const auto source = [&](u32 unit) {
    const u32 vector = std::min(unit * stride / distance, stride - 1);
    return LaneSource{vector, unit * stride - vector * distance};
  };
  std::vector<LaneSource> in_place(lanes);
  for (u32 unit = 0; unit < lanes; ++unit) in_place[source(unit).lane] = source(unit);
  for (u32 k = 0; k < results.size(); ++k) {
    Exprs loaded;
    for (u32 part = 0; part < stride; ++part) {
      const u64 offset = (k * lanes * stride + part * distance) * u64{bytes_of(type)};
      loaded.push_back(
          ctx.values.temporary(vector_type(type), text({"AT(", vector_type(type), ", ", base, " + ", offset, ")"})));
    }
    std::string picked = pick_lanes(ctx, type, loaded, [&](u32 i) { return blends_first ? in_place[i] : source(i); });
    if (blends_first) picked = ctx.values.shuffle(type, picked, picked, [&](u32 i) { return source(i).lane; });
    ctx.out.statement({results[k], " = ", picked, ";"});
  }
}

/// Stores whole structs, whose scalars are the `members`. Those have one size, and are moved as the unsigned `bits`.
inline void write_interleaved_store(Context& ctx, Scalar bits, const std::string& base,
                                    const std::vector<Exprs>& members) {
  const u32 lanes = ctx.gang.lanes, count = static_cast<u32>(members.size());
  for (u32 k = 0; k < ctx.gang.vectors(); ++k) {
    Exprs sources;
    for (const Exprs& member : members) sources.push_back(text({"AS(", member[k], ", ", vector_type(bits), ")"}));
    for (u32 part = 0; part < count; ++part) {
      const std::string picked = pick_lanes(ctx, bits, sources, [&](u32 i) {
        return LaneSource{(part * lanes + i) % count, (part * lanes + i) / count};
      });
      ctx.out.statement({"AT(", vector_type(bits), ", ", base, " + ", (k * count + part) * lanes * bytes_of(bits),
                         ") = ", picked, ";"});
    }
  }
}

/// Stores one member alone. Other cubes may be writing the scalars in between, so each unit has its own store.
inline void write_strided_store(Context& ctx, Scalar type, const std::string& base, u32 stride, const Exprs& vectors) {
  for (u32 unit = 0; unit < ctx.gang.units; ++unit) {
    ctx.out.statement({"((", name_of(type), "*)(", base, "))[", unit * stride, "] = (", vectors[unit / ctx.gang.lanes],
                       ")[", unit % ctx.gang.lanes, "];"});
  }
}

}  // namespace cube::codegen::cpu
