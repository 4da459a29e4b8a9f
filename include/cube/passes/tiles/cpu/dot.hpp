// Writes a dot as a register-blocked kernel. A strip of b stays in L1, and is multiplied by a few rows of a at a time.
// With AVX-512, 4 vector loads and 6 broadcasts then feed 24 multiply-adds.
#pragma once

#include <cube/passes/tiles/cpu/values.hpp>
#include <vector>

namespace cube::ir::tiles::cpu {

class DotWriter {
 public:
  DotWriter(Context& ctx, const TileValues& values, const Node& dot)
      : ctx_(ctx),
        values_(values),
        dot_(dot),
        type_(ctx.graph.scalar(dot.result())),
        depth_(extent(ctx.graph.shape(dot.operands[0]), column_bits)),
        a_(operand(dot.operands[0])),
        b_(in_vectors(operand(dot.operands[1]))) {}

  void write(const Buffer& result) const {
    const u32 rows = extent(result.shape, row_bits), columns = extent(result.shape, column_bits);
    // Three quarters of the vector registers hold accumulators. There are 32 with AVX-512, and else 16.
    const u32 simd_bytes = ctx_.graph.function.capabilities().simd_bytes;
    const u32 registers = std::max(ctx_.lanes * bytes_of(type_) / simd_bytes, 1U);
    const u32 accumulators = std::max((simd_bytes == 64 ? 24 : 12) / registers, 1U);
    const u32 vectors = std::clamp(std::bit_floor(accumulators / 6), 1U, std::max(columns / ctx_.lanes, 1U));
    const u32 height = std::min(accumulators / vectors, 12U), whole = rows / height * height;
    code_.if_(columns < ctx_.lanes ? ctx_.lane < columns : code_.truth(true), [&] {
      code_.for_(code_.word(0), columns, vectors * ctx_.lanes, [&](Int column) {
        code_.for_(ctx_.worker * height, whole, ctx_.workers * height, [&](Int row) {
          write_block(result, {row, column}, height, vectors);
        });
        if (whole == rows) return;
        code_.if_(ctx_.workers == 1 ? code_.truth(true) : ctx_.worker.equals(0), [&] {
          write_block(result, {code_.word(whole), column}, rows - whole, vectors);
        });
      });
    });
    ctx_.barrier();
  }

 private:
  /// A b whose rows consist of contiguous vectors.
  struct Vectors {
    ByteRange range;
    u32 row_bytes, vector_bytes;  ///< from one row to the next, and from one of its vectors to the next
  };

  Buffer operand(Value tile) const {
    const std::optional<Buffer> known = values_.buffer(tile);
    if (known && known->type == type_) return *known;
    const Buffer made =
        ctx_.allocate(type_, ctx_.graph.shape(tile), known && !known->is_row_major() ? row_bits : column_bits, dot_.id);
    values_.copy(tile, made);
    return made;
  }

  Vectors in_vectors(Buffer b) const {
    if (!b.is_row_major() && ctx_.lanes > 1 && std::min(depth_, extent(b.shape, column_bits)) >= ctx_.lanes)
      return interleaved(b);
    if (!b.is_row_major()) {
      const Buffer given = std::exchange(b, ctx_.allocate(type_, b.shape, column_bits, dot_.id));
      values_.fill(b, [&](Point at) { return code_.load(ctx_.pointer(given, at)); });
    }
    return {b.range, b.row_bytes, ctx_.lanes * b.column_bytes};
  }

  /// Transposes a b that is stored n by k, in strips of one column for each lane. Interleaving the two halves of 2^n
  /// lines, n times over, does that, and is several times as fast as gathering.
  Vectors interleaved(const Buffer& b) const {
    const u32 bytes = bytes_of(type_), strips = extent(b.shape, column_bits) / ctx_.lanes,
              strip_bytes = ctx_.lanes * depth_ * bytes;
    const ByteRange buffers[] = {ctx_.allocate(u64{strips} * strip_bytes, dot_.id),
                                 ctx_.allocate(u64{strips} * strip_bytes, dot_.id)};
    ByteRange from = b.range;
    u32 pitch = b.column_bytes;
    for (u32 pass = 0, lines = ctx_.lanes, length = depth_; lines > 1; ++pass, lines /= 2, length *= 2) {
      const ByteRange to = buffers[pass % 2];
      code_.for_(ctx_.worker, strips, ctx_.workers, [&](Int strip) {
        code_.for_(code_.word(0), lines / 2, 1, [&](Int line) {
          ctx_.for_each_own_vector(length, [&](Int i) {
            const auto half = [&](u32 which) {
              return code_.load(ctx_.arena.pointer((strip * lines + line) * pitch + i * bytes,
                                                   from.begin + u64{which} * lines / 2 * pitch, Type::of(type_)));
            };
            const Value pair = code_.vector_of({half(0), half(1)});
            code_.store(ctx_.arena.pointer(strip * strip_bytes + (line * length + i) * (2 * bytes), to.begin,
                                           Type::of(type_, 2)),
                        pair);
          });
        });
      });
      ctx_.barrier();
      from = to;
      pitch = 2 * length * bytes;
    }
    return {from, ctx_.lanes * bytes, strip_bytes};
  }

  void write_block(const Buffer& result, Point corner, u32 height, u32 vectors) const {
    const Point own{corner.row, corner.column + ctx_.lane};
    const auto relative = [&](u32 i) { return position(i / vectors, i % vectors * ctx_.lanes); };
    std::vector<Value> sums;
    for (u32 i = 0; i < height * vectors; ++i)
      sums.push_back(code_.variable(values_.element(dot_.operands[2], own.moved(relative(i)))));
    const Int strip = corner.column.with(Op::shr, log2(ctx_.lanes)) * b_.vector_bytes + ctx_.lane * bytes_of(type_);
    // The loop is not unrolled, since g++ would then keep some accumulators on the stack.
    code_.for_(code_.word(0), depth_, 1, [&](Int k) {
      std::vector<Value> b;
      for (u32 v = 0; v < vectors; ++v)
        b.push_back(code_.load(
            ctx_.arena.pointer(strip + k * b_.row_bytes, b_.range.begin + u64{v} * b_.vector_bytes, Type::of(type_))));
      for (u32 row = 0; row < height; ++row) {
        const Value a = code_.load(ctx_.pointer(a_, {corner.row, k}, position(row, 0)));
        for (u32 v = 0; v < vectors; ++v) {
          const Value sum = sums[row * vectors + v];
          code_.store(sum, code_.multiply_add(a, b[v], code_.load(sum)));
        }
      }
    });
    for (u32 i = 0; i < sums.size(); ++i) code_.store(ctx_.pointer(result, own, relative(i)), code_.load(sums[i]));
  }

  Context& ctx_;
  const Code& code_ = ctx_.code;
  const TileValues& values_;
  const Node& dot_;
  Scalar type_;
  u32 depth_;
  Buffer a_;
  Vectors b_;
};

}  // namespace cube::ir::tiles::cpu
