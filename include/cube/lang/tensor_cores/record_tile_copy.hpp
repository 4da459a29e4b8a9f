// Records copies between a tile and the matrix that lies at a corner of a tensor.
#pragma once

#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/record/axes.hpp>
#include <cube/lang/tensor_cores/record_tile.hpp>
#include <vector>

namespace cube::detail::record {

class TileCopy {
 public:
  TileCopy(const char* what, const Tile& tile, const Window& window, const Axes& axes, proxy::Corner corner)
      : what_(what), tile_(tile), axes_(axes), chunk_(max_access_bytes / bytes_of(tile.scalar)) {
    const ir::Function& function = trace_.function();
    if (axes.rank() < 2 || corner.size() != axes.rank()) {
      trace_.fail({what, " was given a tensor of rank ", axes.rank(), " and a corner of ", corner.size(),
                   " coordinates. It needs a rank of 2 or more, and one coordinate for each axis"});
    }
    // The launch checks the layout of a parameter. That of a view is not known until the kernel runs.
    if (function.definition(axes.stride(count(axes.rank() - 1))).op != Op::stride)
      trace_.fail({what, " needs a Tensor that is a parameter of the kernel. Make the view on the host"});
    if (tile.is_transposed)
      trace_.fail({what, " copies rows as they are stored. Pass the tile itself, and transpose it where it is used"});
    buffer_ = function.definition(use(window.slice)).operands[0];
    for (const proxy::Index& index : corner) corner_.push_back(index.value);
  }

  /// The cube's units share out the 16-byte chunks.
  void by_units() {
    using Size = proxy::Value<usize>;
    note_source(0, 0);
    const std::size_t last = corner_.size() - 1;
    const auto shape = [&](std::size_t axis) { return Size(axes_.shape(count(axis))); };
    // A copy of no bytes may point anywhere that is aligned. Only the stride of an axis of one element may not be.
    const auto stride = [&](std::size_t axis) { return Size(axes_.stride(count(axis))) / chunk_ * chunk_; };
    // A negative coordinate wraps to one past any end, and back again within the tile.
    const auto start = [&](std::size_t axis) { return Size(trace_.cast(coordinate(axis, Scalar::i64), Scalar::u64)); };
    ir::Value has_matrix = trace_.constant(ir::boolean, 1), matrix = trace_.zero(trace_.index_type());
    for (std::size_t axis = 0; axis + 1 < last; ++axis) {
      has_matrix = recorded(proxy::Value<bool>(has_matrix) & (start(axis) < shape(axis)));
      matrix = recorded(Size(matrix) + start(axis) * stride(axis));
    }
    const Size top = start(last - 1), left = start(last);
    const u32 across = tile_.columns / chunk_, chunks = tile_.rows * across, units = cube_dim();
    for (u32 first = 0; first < chunks; first += units) {
      const auto copy = [&] {
        const u32 fixed_row = first / across;
        const Word down = evaluated((unit_pos() + first % across) / across);
        const Word along = evaluated((unit_pos() + first % across) % across * chunk_);
        const Size row = evaluated(top + down + fixed_row), column = evaluated(left + along);
        const auto is_inside =
            evaluated(proxy::Value<bool>(has_matrix) & (row < shape(last - 1)) & (column < shape(last)));
        const auto bytes = blend(is_inside, cast<u32>(cube::min(shape(last) - column, chunk_)), 0);
        const auto offset = Size(matrix) + row * stride(last - 1) + column;
        const ir::Value from = trace_.value(Op::offset, {buffer_, recorded(offset)});
        trace_.add(Op::copy_async, {tile_.pointer(down, along, {fixed_row, 0}, chunk_),
                                    trace_.reinterpret(from, ir::Type::of(tile_.scalar, chunk_)),
                                    recorded(bytes * bytes_of(tile_.scalar))});
      };
      first + units <= chunks ? copy() : static_cast<void>(if_(unit_pos() < chunks - first, copy));
    }
    trace_.note_write();
  }

  /// One instruction moves up to 256 rows of a panel. Without a barrier it is a store.
  void by_map(ir::Value barrier = {}) {
    require_tensor_copy(what_);
    if (corner_.size() > ir::max_map_rank)
      trace_.fail({what_, " takes tensors of up to rank 5, and this has rank ", corner_.size(), ". Merge some axes"});
    if (!tile_.has_whole_panels()) {
      trace_.fail({what_, " cannot copy a part of ", tile_.shape_text(), ", which does not fill the ", tile_.swizzle,
                   "-byte panels of its tile. Take a wider part, or a tile of its own"});
    }
    u32 rows = 256;
    while (tile_.rows % rows != 0) rows -= Tile::pattern_rows;
    const u32 source = note_source(rows, tile_.swizzle), columns = tile_.swizzle / bytes_of(tile_.scalar);
    if (!barrier) trace_.function().signature.tile_sources[source].is_stored = true;
    std::vector<ir::Value> start;
    for (std::size_t axis = 0; axis < corner_.size(); ++axis) {
      ir::Value own = recorded(cube::min(proxy::Value<i32>(coordinate(axis, Scalar::i32)), ir::max_tile_corner));
      if (!barrier && is_signed(trace_.type(corner_[axis]).scalar)) {
        own = insist(own, own, ir::max_tile_corner + 1,
                     "a tile cannot be stored at the coordinate {}. Store a part of it that begins in the tensor");
      }
      start.push_back(own);
    }
    for (u32 column = 0; column < tile_.columns; column += columns) {
      for (u32 row = 0; row < tile_.rows; row += rows) {
        std::vector<ir::Value> operands{tile_.origin(column / columns, row), buffer_};
        if (barrier) operands.push_back(barrier);
        for (std::size_t axis = 0; axis < start.size(); ++axis) {
          const u32 step = axis + 1 == start.size() ? column : axis + 2 == start.size() ? row : 0;
          operands.push_back(recorded(proxy::Value<i32>(start[axis]) + step));
        }
        trace_.add(barrier ? Op::tensor_load : Op::tensor_store, operands, ir::TileCopyAttributes{.source = source});
      }
    }
    if (!barrier) trace_.add(Op::commit_group, {}, ir::QueueAttributes{.queue = ir::Queue::stores});
    trace_.note_write();
  }

 private:
  /// As the nearest value of a signed type. The last begins a chunk.
  ir::Value coordinate(std::size_t axis, Scalar type) {
    const ir::Value given = corner_[axis], near = clamp_to(given, type);
    if (axis + 1 != corner_.size()) return near;
    const ir::Value aligned = trace_.value(Op::bit_and, {near, trace_.constant(ir::Type::of(type), ~u64{chunk_ - 1})});
    const ir::Function& function = trace_.function();
    const ir::Value skew = function.is_constant(given) ? count(function.constant_bits(given) % chunk_)
                                                       : recorded(Word(trace_.cast(given, Scalar::u32)) % chunk_);
    return insist(aligned, skew, 1,
                  text({"the column of a tile's corner must be a multiple of ", chunk_,
                        " elements, which is 16 bytes, and this one is {} past one"}));
  }

  u32 note_source(u32 rows, u32 swizzle) {
    std::vector<ir::TileSource>& sources = trace_.function().signature.tile_sources;
    const u32 parameter = trace_.function().definition(buffer_).get<ir::ArgumentAttributes>().parameter;
    u32 maps = rows != 0;
    for (u32 k = 0; k < sources.size(); ++k) {
      if (sources[k].parameter == parameter && sources[k].rows == rows && sources[k].swizzle == swizzle) return k;
      maps += sources[k].has_map();
    }
    if (maps > ir::max_tensor_maps) {
      trace_.fail({"a kernel can have ", ir::max_tensor_maps,
                   " tensor maps, one for each tensor and shape of tile. Use fewer shapes, or split the kernel"});
    }
    sources.push_back({parameter, rows, swizzle, trace_.location});
    return static_cast<u32>(sources.size() - 1);
  }

  Trace& trace_ = Trace::current();
  const char* what_;
  const Tile& tile_;
  const Axes& axes_;
  u32 chunk_;  // the elements in 16 bytes
  ir::Value buffer_;
  std::vector<ir::Value> corner_;
};

}  // namespace cube::detail::record
