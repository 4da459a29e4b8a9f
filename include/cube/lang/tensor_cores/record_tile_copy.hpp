// Records copies between a SharedTile and the part of a tensor that begins at a given corner.
#pragma once

#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/record/axes.hpp>
#include <cube/lang/tensor_cores/record_tile.hpp>
#include <vector>

namespace cube::detail::record {

class TileCopy {
 public:
  TileCopy(const char* what, const SharedTileState& tile, const SliceState& container, const Axes& axes,
           proxy::Corner corner)
      : what_(what), tile_(tile), axes_(axes), chunk_(max_access_bytes / bytes_of(tile.scalar)) {
    const ir::Function& function = trace_.function();
    if (axes.rank() < 2 || corner.size() != axes.rank()) {
      trace_.fail({what, " was given a tensor of rank ", axes.rank(), " and a corner of ", corner.size(),
                   " coordinates. It needs a rank of 2 or more, and one coordinate for each axis"});
    }
    if (axes.reversed().any())
      trace_.fail({what, " cannot copy a tensor that has a negative stride. Pass a copy made with ops::copy"});
    // The launch checks the layout of a parameter. That of a view is not known until the kernel runs.
    if (function.definition(axes.stride(u32_constant(axes.rank() - 1))).op != Op::stride)
      trace_.fail({what, " needs a Tensor that is a parameter of the kernel. Make the view on the host"});
    if (tile.is_transposed)
      trace_.fail({what, " copies rows as they are stored. Pass the tile itself, and transpose it where it is used"});
    buffer_ = function.definition(resolve(container.slice)).operands[0];
    for (const proxy::Index& index : corner) corner_.push_back(index.value);
  }

  /// Copies with cp.async. The 16-byte chunks are distributed over the units of the cube.
  void copy_by_units() {
    using Size = proxy::Value<usize>;
    add_source(0, 0);
    const std::size_t last = corner_.size() - 1;
    const auto shape = [&](std::size_t axis) { return Size(axes_.shape(u32_constant(axis))); };
    // A copy of no bytes may have any source that is aligned. Rounding the strides changes only that of an axis of size
    // 1, which alone may be misaligned.
    const auto stride = [&](std::size_t axis) { return Size(axes_.stride(u32_constant(axis))) / chunk_ * chunk_; };
    // As an unsigned number, a negative coordinate is past the end of any axis. Adding a position in the tile wraps it
    // back into range.
    const auto start = [&](std::size_t axis) { return Size(trace_.cast(coordinate(axis, Scalar::i64), Scalar::u64)); };
    ir::Value is_in_batch = trace_.constant(ir::boolean, 1), matrix = trace_.zero(trace_.index_type());
    for (std::size_t axis = 0; axis + 1 < last; ++axis) {
      is_in_batch = recorded(proxy::Value<bool>(is_in_batch) & (start(axis) < shape(axis)));
      matrix = recorded(Size(matrix) + start(axis) * stride(axis));
    }
    const Size top = start(last - 1), left = start(last);
    const u32 chunks_per_row = tile_.columns / chunk_, chunks = tile_.rows * chunks_per_row, units = cube_dim();
    for (u32 first = 0; first < chunks; first += units) {
      const auto copy = [&] {
        const u32 fixed_row = first / chunks_per_row;
        const Word tile_row = evaluated((unit_pos() + first % chunks_per_row) / chunks_per_row);
        const Word tile_column = evaluated((unit_pos() + first % chunks_per_row) % chunks_per_row * chunk_);
        const Size row = evaluated(top + tile_row + fixed_row), column = evaluated(left + tile_column);
        const auto is_inside =
            evaluated(proxy::Value<bool>(is_in_batch) & (row < shape(last - 1)) & (column < shape(last)));
        const auto bytes = blend(is_inside, cast<u32>(cube::min(shape(last) - column, chunk_)), 0);
        const auto offset = Size(matrix) + row * stride(last - 1) + column;
        const ir::Value from = trace_.value(Op::offset, {buffer_, recorded(offset)});
        trace_.add(Op::copy_async, {tile_.pointer(tile_row, tile_column, {fixed_row, 0}, chunk_),
                                    trace_.reinterpret(from, ir::Type::of(tile_.scalar, chunk_)),
                                    recorded(bytes * bytes_of(tile_.scalar))});
      };
      if (first + units <= chunks) {
        copy();
      } else {
        if_(unit_pos() < chunks - first, copy);
      }
    }
    trace_.note_write();
  }

  /// Copies with TMA, where one instruction moves up to 256 rows of a panel. With a barrier it is a load, and without
  /// one a store. If several `cubes` multicast a load, each instruction covers a box for each of them.
  void copy_by_tensor_map(ir::Value barrier = {}, u32 cubes = 1) {
    require_tensor_copy(what_);
    if (corner_.size() > ir::max_map_rank)
      trace_.fail({what_, " takes tensors of up to rank 5, and this has rank ", corner_.size(), ". Merge some axes"});
    if (!tile_.has_whole_panels()) {
      trace_.fail({what_, " cannot copy a part of ", tile_.shape_text(), ", which does not fill the ", tile_.swizzle,
                   "-byte panels of its tile. Take a wider part, or a tile of its own"});
    }
    if (const u32 step = cubes * SharedTileState::pattern_rows; tile_.rows % step != 0) {
      trace_.fail({what_, " cannot divide ", tile_.rows, " rows among ", cubes, " cubes. Give the tile a multiple of ",
                   step, " rows"});
    }
    u32 rows = 256;
    while (tile_.rows % (rows * cubes) != 0) rows -= SharedTileState::pattern_rows;
    const u32 source = add_source(rows, tile_.swizzle), columns = tile_.swizzle / bytes_of(tile_.scalar);
    if (!barrier) trace_.function().signature.tile_sources[source].is_stored = true;
    std::vector<ir::Value> start;
    for (std::size_t axis = 0; axis < corner_.size(); ++axis) {
      ir::Value own = recorded(cube::min(proxy::Value<i32>(coordinate(axis, Scalar::i32)), ir::max_tile_corner));
      if (!barrier && is_signed(trace_.type(corner_[axis]).scalar)) {
        own =
            guard_or_fail(own, own, ir::max_tile_corner + 1,
                          "a tile cannot be stored at the coordinate {}. Store a part of it that begins in the tensor");
      }
      start.push_back(own);
    }
    for (u32 column = 0; column < tile_.columns; column += columns) {
      for (u32 row = 0; row < tile_.rows; row += rows * cubes) {
        std::vector<ir::Value> operands{tile_.origin(column / columns, row), buffer_};
        if (barrier) operands.push_back(barrier);
        for (std::size_t axis = 0; axis < start.size(); ++axis) {
          const u32 step = axis + 1 == start.size() ? column : axis + 2 == start.size() ? row : 0;
          operands.push_back(recorded(proxy::Value<i32>(start[axis]) + step));
        }
        trace_.add(barrier ? Op::tensor_load : Op::tensor_store, operands,
                   ir::TileCopyAttributes{.source = source, .is_multicast = cubes > 1});
      }
    }
    if (!barrier) trace_.add(Op::commit_group, {}, ir::QueueAttributes{.queue = ir::Queue::stores});
    trace_.note_write();
  }

 private:
  /// A coordinate of the corner, clamped to a signed type. The last one is checked to be the start of a chunk.
  ir::Value coordinate(std::size_t axis, Scalar type) {
    const ir::Value given = corner_[axis], clamped = clamp_to(given, type);
    if (axis + 1 != corner_.size()) return clamped;
    const ir::Value aligned =
        trace_.value(Op::bit_and, {clamped, trace_.constant(ir::Type::of(type), ~u64{chunk_ - 1})});
    const ir::Function& function = trace_.function();
    const ir::Value misalignment = function.is_constant(given)
                                       ? u32_constant(function.constant_bits(given) % chunk_)
                                       : recorded(Word(trace_.cast(given, Scalar::u32)) % chunk_);
    return guard_or_fail(aligned, misalignment, 1,
                         text({"the column of a tile's corner must be a multiple of ", chunk_,
                               " elements, which is 16 bytes, and this one is {} past one"}));
  }

  /// Finds or adds the entry of the signature from which the launch checks the tensor, and makes its tensor map. `rows`
  /// is 0 for a copy that needs no map.
  u32 add_source(u32 rows, u32 swizzle) {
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
  const SharedTileState& tile_;
  const Axes& axes_;
  u32 chunk_;  // the elements in 16 bytes
  ir::Value buffer_;
  std::vector<ir::Value> corner_;
};

}  // namespace cube::detail::record
