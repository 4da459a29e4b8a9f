// Moves windows of tensors to and from registers, and to shared memory with cp.async.
#pragma once

#include <cube/passes/tiles/gpu/convert.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The bits along the inner axis, from the lowest up, as far as they are all among `bits`.
inline Bits contiguous_run(const WindowLayout& window, Bits bits) {
  const Bits inner = window.shape & window.inner;
  return inner & (lowest_bit(inner & ~bits) - 1);
}

inline Bits vector_bits(const WindowLayout& window, const Layout& layout) {
  return contiguous_run(window, window.vector_bits() & ~layout.spread());
}

/// The layout in which to access a window, for a tile that is wanted in another.
inline Layout access_layout(Units units, const WindowLayout& window, const Layout& wanted) {
  constexpr u32 sector_bytes = 32;
  const u32 bytes = bytes_of(window.tensor.type.scalar);
  const auto is_coalesced = [&](const Layout& layout) {
    const Bits vector = vector_bits(window, layout),
               run = contiguous_run(window, vector | layout.spread(units.lane_bits));
    return count_of(vector) == window.chunk || count_of(run) * bytes >= sector_bytes ||
           run == (window.shape & window.inner);
  };
  // Lanes that are replicas share their accesses, as for a bias that is added to each row.
  const bool has_replicas = count_of(wanted.spread(units.lane_bits)) < 1U << units.lane_bits;
  if (!is_contiguous(window.tensor) || is_coalesced(wanted) || count_of(window.shape & ~wanted.spread()) <= 2 ||
      has_replicas)
    return wanted;

  // The lanes of an accumulator are two elements apart. Shuffles move them a whole vector apart.
  Layout moved = wanted;
  Bits spare = window.shape & window.inner & ~wanted.spread() & ~window.vector_bits();
  for (u32 i = 0; i < units.lane_bits && spare != 0; ++i) {
    if ((moved.steps[i] & window.vector_bits()) != 0) spare ^= moved.steps[i] = lowest_bit(spare);
  }
  if (is_coalesced(moved) && can_shuffle(units, wanted, moved)) return moved;
  return spread_layout(units, window.shape, window.inner, window.vector_bits());
}

/// One unit's vectors of a window.
class WindowAccess {
 public:
  WindowAccess(const Context& ctx, const Window& window, const Layout& layout, Cache cache = Cache::normal)
      : lanes(each_bit(vector_bits(window.layout, layout))),
        ctx_(ctx),
        window_(window),
        layout_(layout),
        cache_(cache),
        origin_{first_along(row_bits), first_along(column_bits)},
        offset_(window.offset_of(origin_)),
        type_(Type::of(window.layout.tensor.type.scalar, 1U << lanes.size())) {}

  Registers load(Value fill) const {
    const Code& code = ctx_.code;
    Registers tile(window_.layout.shape, layout_);
    const auto load_one = [&](Bits at) {
      return code.either(
          contains(at), type_.lane(), [&] { return code.load(window_.pointer(offset_, at), cache_); },
          [&] { return fill; });
    };
    for (const Bits at : vectors()) {
      const auto load_edge = [&] {
        if (has_whole_vectors()) return ctx_.builder.broadcast(fill, type_.width);
        std::vector<Value> elements;
        for (const Bits lane : positions_of(lanes)) elements.push_back(load_one(at | lane));
        return code.vector_of(elements);
      };
      const auto load_vector = [&] { return code.load(window_.pointer(offset_, at, type_.width), cache_); };
      tile.unpack(code, at, lanes, code.either(contains_vector(at), type_, load_vector, load_edge));
    }
    return tile;
  }

  void store(const Registers& tile) const {
    const Code& code = ctx_.code;
    ctx_.in_first_replica(layout_, [&] {
      for (const Bits at : vectors()) {
        const auto store_edge = [&] {
          if (has_whole_vectors()) return;
          for (const Bits lane : positions_of(lanes))
            code.if_(contains(at | lane),
                     [&] { code.store(window_.pointer(offset_, at | lane), tile[at | lane], cache_); });
        };
        const Value vector = tile.pack(code, at, lanes);
        code.if_else(
            contains_vector(at), [&] { code.store(window_.pointer(offset_, at, type_.width), vector, cache_); },
            store_edge);
      }
    });
  }

  /// What lies outside the tensor is copied as zeros, which needs no branch.
  void copy_async(const SharedTile& tile) const {
    const Code& code = ctx_.code;
    ctx_.in_first_replica(layout_, [&] {
      SharedAddresses addresses(ctx_, tile, layout_);
      for (const Bits at : vectors()) {
        const Int elements = has_whole_vectors() ? code.word(type_.width)
                                                 : window_.room_at(origin_.moved(at)).with(Op::min, type_.width);
        const Int bytes = contains(at).select(elements * type_.lane().bytes(), code.word(0));
        ctx_.builder.add(Op::copy_async,
                         {addresses.pointer(at, type_.width), window_.pointer(offset_, at, type_.width), bytes});
      }
    });
  }

  const std::vector<Bits> lanes;  ///< of a vector

 private:
  Int first_along(Bits axis) const {
    return ctx_.invariant([&] { return ctx_.first_along(axis, layout_); });
  }
  std::vector<Bits> vectors() const {
    return positions_of(window_.layout.shape & ~layout_.spread() & ~union_of(lanes));
  }
  /// Whether no vector lies across an edge of the tensor.
  bool has_whole_vectors() const { return lanes.empty() || window_.layout.tensor.layout.has_whole_chunks != 0; }
  Int contains(Bits at) const { return window_.contains(origin_, at); }
  Int contains_vector(Bits at) const { return contains(has_whole_vectors() ? at : at | union_of(lanes)); }

  const Context& ctx_;
  const Window& window_;
  Layout layout_;
  Cache cache_;
  Point origin_;
  Int offset_;
  Type type_;
};

/// Unless the condition holds, it lies outside its tensor.
inline Window window_of(Context& ctx, const Node& access, Int condition) {
  std::vector<Value> operands = ctx.lowering.scalar_operands(access);
  Value& has_matrix = operands[window_operand::has_matrix];
  has_matrix = ctx.code.integer(has_matrix).and_also(condition);
  return {ctx.code, WindowLayout(ctx.graph, access), operands};
}

inline Window window_of(Context& ctx, const Node& access) { return window_of(ctx, access, ctx.code.truth(true)); }

inline void copy_async(Context& ctx, const Window& window, const SharedTile& tile) {
  const WindowLayout& known = window.layout;
  WindowAccess(ctx, window, blocked_layout(ctx.units, known.shape, known.inner, known.vector_bits())).copy_async(tile);
}

}  // namespace cube::ir::tiles::gpu
