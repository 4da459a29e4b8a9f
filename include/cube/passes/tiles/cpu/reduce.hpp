// Reductions and scans, as loops over vectors in memory.
#pragma once

#include <cube/passes/tiles/cpu/values.hpp>
#include <vector>

namespace cube::ir::tiles::cpu {

class Combiner {
 public:
  /// For a tile_reduce or a tile_scan.
  Combiner(Context& ctx, const TileValues& values, const Node& node)
      : ctx_(ctx),
        values_(values),
        node_(node),
        tile_(ctx.graph.combined_tile(node)),
        shape_(ctx.graph.shape(tile_)),
        axis_(axis_bits(node.get<TileAttributes>().axis)),
        type_(Type::of(ctx.graph.scalar(tile_))) {}

  void reduce(const Buffer& result) const {
    const u32 length = extent(shape_, axis_), lines = extent(shape_, ~axis_);
    if (ctx_.inner_axis(shape_) != axis_ || length < ctx_.lanes || ctx_.lanes == 1) {
      return values_.fill(result, [&](Point at) { return fold(at.along(~axis_), code_.word(0), length, 1); });
    }
    // Each line leaves a vector. Halving all of those together takes far fewer shuffles than halving each on its own.
    ByteRange partials = ctx_.allocate(u64{lines} * ctx_.lanes * type_.bytes(), node_.id);
    code_.for_(ctx_.worker, lines, ctx_.workers, [&](Int line) {
      code_.store(pointer(partials, line * ctx_.lanes + ctx_.lane, 1), fold(line, ctx_.lane, length, ctx_.lanes));
    });
    for (u32 count = lines * ctx_.lanes / 2; count >= lines; count /= 2) {
      const ByteRange halved = count == lines ? result.range : ctx_.allocate(u64{count} * type_.bytes(), node_.id);
      ctx_.barrier();
      ctx_.for_each_vector(count, [&](Int i) {
        const std::vector<Value> pair = code_.lanes_of(code_.load(pointer(partials, i, 2)));
        code_.store(pointer(halved, i, 1), combine(pair[0], pair[1]));
      });
      partials = halved;
    }
    ctx_.barrier();
  }

  /// Hillis and Steele's scan, whose passes over the tile are all loops over whole vectors.
  void scan(const Buffer& result) const {
    const u32 passes = log2(extent(shape_, axis_));
    Buffer from = result, to = ctx_.allocate(result.type, shape_, column_bits, node_.id);
    if (passes % 2 != 0) std::swap(from, to);
    values_.copy(tile_, from);
    for (u32 pass = 0; pass < passes; ++pass, std::swap(from, to)) {
      values_.fill(to, [&](Point at) {
        const Value own = code_.load(ctx_.pointer(from, at));
        const Point earlier = point(at.along(~axis_), at.along(axis_) - (1U << pass));
        return code_.either(
            at.along(axis_) < 1U << pass, type_, [&] { return own; },
            [&] { return combine(code_.load(ctx_.pointer(from, earlier)), own); });
      });
    }
  }

 private:
  Value combine(Value a, Value b) const { return ctx_.lowering.combine(node_, a, b); }
  Point point(Int line, Int i) const { return axis_ == column_bits ? Point{line, i} : Point{i, line}; }

  Value pointer(ByteRange range, Int index, u32 width) const {
    return ctx_.arena.pointer(index * (type_.bytes() * width), range.begin, Type::of(type_.scalar, width));
  }

  /// Combines a line's elements at `first`, `first + step` and so on. A few at a time form a tree, which shortens the
  /// chain of dependent ops.
  Value fold(Int line, Int first, u32 length, u32 step) const {
    const u32 together = std::min(length / step, 4U);
    const Value total = code_.variable(type_);
    code_.for_(code_.word(0), length, together * step, [&](Int start) {
      std::vector<Value> terms;
      for (u32 k = 0; k < together; ++k) terms.push_back(values_.element(tile_, point(line, start + first + k * step)));
      for (u32 half = together / 2; half > 0; half /= 2) {
        for (u32 k = 0; k < half; ++k) terms[k] = combine(terms[k], terms[k + half]);
      }
      const auto only_terms = [&] { return terms[0]; };
      code_.store(total, start.is(0) ? terms[0] : code_.either(start.equals(0), type_, only_terms, [&] {
        return combine(code_.load(total), terms[0]);
      }));
    });
    return code_.load(total);
  }

  Context& ctx_;
  const Code& code_ = ctx_.code;
  const TileValues& values_;
  const Node& node_;
  Value tile_;
  Bits shape_, axis_;
  Type type_;
};

}  // namespace cube::ir::tiles::cpu
