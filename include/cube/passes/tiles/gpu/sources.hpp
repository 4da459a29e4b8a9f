// What a pipeline fetches for a later iteration: a window, or a gather.
#pragma once

#include <cube/passes/tiles/gpu/global_access.hpp>
#include <cube/passes/tiles/gpu/values.hpp>
#include <vector>

namespace cube::ir::tiles::gpu {

/// It computes its addresses when it is made, and accesses memory when it is asked to.
class Source {
 public:
  virtual ~Source() = default;

  virtual void copy_async(const SharedTile& tile) const = 0;
  virtual Registers load(const Layout& layout) const = 0;
};

class WindowSource final : public Source {
 public:
  /// Unless the iteration exists, the window lies outside its tensor.
  WindowSource(Context& ctx, const Node& load, Int exists)
      : ctx_(ctx),
        window_(window_of(ctx, load, exists)),
        fill_(ctx.lowering.mapped(load.operands[window_operand::fill])),
        cache_(load.get<TileAttributes>().cache) {}

  void copy_async(const SharedTile& tile) const override { gpu::copy_async(ctx_, window_, tile); }
  Registers load(const Layout& layout) const override {
    return WindowAccess(ctx_, window_, layout, cache_).load(fill_);
  }

 private:
  Context& ctx_;
  Window window_;
  Value fill_;
  Cache cache_;
};

/// Only the indices of each vector's first element are used, so the others are dead code.
class GatherSource final : public Source {
 public:
  /// Unless the iteration exists, it reads nothing.
  GatherSource(Context& ctx, TileValues& values, const Node& map, Int exists)
      : ctx_(ctx),
        gather_(*ctx.plan.load(map).gather),
        shape_(shape_of(map)),
        layout_(gather_.layout(ctx.units, shape_)),
        type_(Type::of(ctx.graph.scalar(map.result()), gather_.width)) {
    const AtLine line(ctx.builder, map);
    // The tiles of this iteration must not be mistaken for those of another.
    values.in_scope([&] {
      for (const Bits at : positions_of(shape_ & ~layout_.spread() & ~gather_.vector_bits()))
        vectors_.push_back(locate(values, at, exists));
    });
  }

  /// Where the condition is false it copies zeros, which needs no branch.
  void copy_async(const SharedTile& tile) const override {
    const Code& code = ctx_.code;
    ctx_.in_first_replica(layout_, [&] {
      SharedAddresses addresses(ctx_, tile, layout_);
      for (const auto& [at, is_read, pointer] : vectors_) {
        ctx_.builder.add(Op::copy_async, {addresses.pointer(at, type_.width), pointer,
                                          is_read.select(code.word(type_.bytes()), code.word(0))});
      }
    });
  }

  /// The layout is the gather's own.
  Registers load(const Layout& layout) const override {
    const Code& code = ctx_.code;
    Registers tile(shape_, layout);
    for (const Vector& each : vectors_) {
      const auto read = [&] { return code.load(each.pointer, gather_.load->get<AccessAttributes>().cache); };
      tile.unpack(code, each.at, each_bit(gather_.vector_bits()),
                  code.either(each.is_read, type_, read, [&] { return ctx_.builder.zero(type_); }));
    }
    return tile;
  }

 private:
  struct Vector {
    Bits at;
    Int is_read;
    Value pointer;
  };

  Vector locate(TileValues& values, Bits at, Int exists) const {
    const Code& code = ctx_.code;
    const auto element = [&](Value operand) {
      if (!ctx_.graph.is_tile(operand)) return code.integer(ctx_.lowering.mapped(operand));
      return code.integer(values.registers(operand, layout_.within(ctx_.graph.shape(operand)))[at]);
    };
    const Int is_read = gather_.condition ? element(gather_.condition).and_also(exists) : exists;
    Int offset = code.word(0).to(Scalar::u64);
    for (u32 axis = 0; axis < gather_.coordinates.size(); ++axis) {
      offset = offset + element(gather_.coordinates[axis].index).to(Scalar::u64) *
                            stride_of(code, gather_.parameter, axis, gather_.width > 1);
    }
    Value pointer = code.offset(ctx_.lowering.mapped(gather_.buffer), offset, type_);
    // An index that is not used passes its check.
    for (const auto& [index, guard] : gather_.coordinates) {
      const Int given = element(index), size = element(guard->operands[2]);
      pointer = ctx_.builder.value(Op::guard,
                                   {pointer, is_read.select(given, given.like(0)), is_read.select(size, size.like(1))},
                                   guard->attributes);
    }
    return {at, is_read, pointer};
  }

  Context& ctx_;
  const Gather& gather_;
  Bits shape_;
  Layout layout_;
  Type type_;
  std::vector<Vector> vectors_;
};

}  // namespace cube::ir::tiles::gpu
