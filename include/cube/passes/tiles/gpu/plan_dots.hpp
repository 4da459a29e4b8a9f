// Chooses the instruction that computes each dot, and how its accumulator is spread over the units.
#pragma once

#include <cube/passes/tiles/gpu/layout.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <cube/passes/tiles/window.hpp>
#include <optional>

namespace cube::ir::tiles::gpu {

enum class Engine : u8 { wgmma, mma, blocks, simt };

inline Bits block_of(detail::BlockDotShape shape) { return position(shape.rows - 1, shape.columns - 1); }

struct DotPlan {
  Engine engine = Engine::simt;
  Layout layout = {};
  Bits staged = 0;  ///< For `blocks`, the part of the product that a plane computes at a time.

  bool has_fragments() const { return engine == Engine::wgmma || engine == Engine::mma; }

  /// The layout in which `a` can feed the tensor cores from registers.
  Layout a_layout(Scalar type) const { return fragment_layout(lane_table(Role::a, type), layout.within(row_bits)); }
};

/// The axis along which a tile lies in shared memory unless a dot needs the other: for a load, that of its tensor.
inline Bits natural_inner(const TileGraph& graph, Value tile) {
  const TileGraph::View view = graph.view(tile);
  const Node& made = graph.function.definition(view.source);
  return view.oriented(made.op == Op::tile_load ? WindowLayout(graph, made).inner : column_bits);
}

/// Whether the target has a matrix instruction for the dot's type, and its tiles are as large as one.
inline bool suits_tensor_cores(const TileGraph& graph, const Node& dot) {
  const detail::Capabilities& device = graph.function.capabilities();
  const Scalar type = graph.scalar(dot.operands[0]);
  const Bits shape = shape_of(dot);
  return device.mma_types.contains(type) && (type != Scalar::f32 || dot.get<TileAttributes>().allows_tf32) &&
         extent(shape, row_bits) >= device.mma_rows && extent(shape, column_bits) >= device.mma_columns &&
         extent(graph.shape(dot.operands[0]), column_bits) * bytes_of(type) >= depth_bytes;
}

class DotPlanner {
 public:
  /// Few `max_stages` mean that shared memory is short.
  DotPlanner(const TileGraph& graph, Units units, u32 max_stages)
      : graph_(graph), units_(units), max_stages_(max_stages), splits_rows_(works_on_rows()) {}

  DotPlan plan(const Node& dot) const {
    if (suits_blocks(dot)) return block_plan(dot);
    if (units_.count() < mma_lanes || !suits_tensor_cores(graph_, dot)) return {Engine::simt, simt_layout(dot)};
    if (const std::optional<Layout> layout = group_layout(dot)) return {Engine::wgmma, *layout};
    return {Engine::mma,
            split_among(fragment_layout(accumulator, {}), log2(mma_lanes), shape_of(dot), 16, 8, splits_rows_)};
  }

 private:
  static constexpr const LaneTable& accumulator = lane_table(Role::sum, Scalar::f32);

  /// Whether the kernel reduces rows, or feeds one product into another, as attention does. Neither needs shared memory
  /// if each plane has whole rows.
  bool works_on_rows() const {
    const Function& function = graph_.function;
    IdSet from_dots(function.value_count());
    const auto is_from_dot = [&](Value tile) { return from_dots.contains(tile.id); };
    for (const Node& node : function.nodes()) {
      if (!graph_.has_tiles(node)) continue;
      const std::vector<Value> operands = graph_.operands(node);
      const bool is_on_rows =
          node.op == Op::tile_dot || (node.op == Op::tile_reduce && node.get<TileAttributes>().axis == 1);
      if (is_on_rows && is_from_dot(node.op == Op::tile_dot ? operands[0] : graph_.combined_tile(node))) return true;
      if (node.op != Op::tile_dot && std::ranges::none_of(operands, is_from_dot)) continue;
      for (const Value result : is_jump(node.op) ? function.jump_target(node).results : node.results)
        from_dots.insert(result.id);
    }
    return false;
  }

  /// Halves the tile for each bit of a unit's index from `first` on, down to the smallest block. Square blocks load the
  /// fewest operands for each product.
  Layout split_among(Layout layout, u32 first, Bits block, u32 min_rows, u32 min_columns, bool prefers_rows) const {
    for (u32 i = first; i < units_.bits; ++i) {
      const u32 rows = extent(block, row_bits), columns = extent(block, column_bits);
      const bool takes_rows = rows > min_rows && (prefers_rows || rows >= columns || columns <= min_columns);
      if (!takes_rows && columns <= min_columns) break;
      layout.steps[i] = highest_bit(block & (takes_rows ? row_bits : column_bits));
      block ^= layout.steps[i];
    }
    return layout;
  }

  bool suits_blocks(const Node& dot) const {
    const detail::Capabilities& device = graph_.function.capabilities();
    const Value a = dot.operands[0];
    return device.block_dot && max_stages_ > 1 && graph_.scalar(a) == Scalar::f16 &&
           units_.count() >= device.plane_dim && (block_of(device.block_dot) & ~shape_of(dot)) == 0 &&
           extent(graph_.shape(a), column_bits) >= device.block_dot.depth;
  }

  /// Two by two blocks at a time load half as many operands as one, but take four times the shared memory.
  DotPlan block_plan(const Node& dot) const {
    const detail::BlockDotShape shape = graph_.function.capabilities().block_dot;
    const Bits block = block_of(shape);
    const Units plane(1U << units_.lane_bits, 1U << units_.lane_bits);
    const Layout layout = split_among(spread_layout(plane, block, column_bits, position(0, 3)), units_.lane_bits,
                                      shape_of(dot), shape.rows, shape.columns, splits_rows_);
    const Bits neighbours = position(shape.rows, shape.columns) & shape_of(dot) & ~layout.spread();
    return {Engine::blocks, layout, max_stages_ > 2 ? block | neighbours : block};
  }

  std::optional<Layout> group_layout(const Node& dot) const {
    const Value b = dot.operands[1];
    const Bits shape = shape_of(dot);
    const u32 bytes = bytes_of(graph_.scalar(b));
    if (!graph_.function.capabilities().has_group_mma || units_.count() < group_units ||
        extent(shape, row_bits) < group_rows) {
      return {};
    }
    // A b that is stored k by n is read in whole panels.
    const bool is_n_major = bytes == 2 && natural_inner(graph_, b) == column_bits;
    const u32 min_columns = std::max(is_n_major ? swizzle_of(graph_.shape(b), column_bits, bytes) / bytes : 0, 16U);
    Layout group = fragment_layout(accumulator, {});
    group.steps[log2(mma_lanes)] = position(16, 0);
    group.steps[log2(mma_lanes) + 1] = position(32, 0);
    const Layout layout = split_among(group, log2(group_units), shape, group_rows, min_columns, true);
    // Accumulators that do not fit in registers would fail to compile, where those of mma are only spilled.
    const u64 registers = std::min<u64>(multiprocessor_registers / units_.count() * 3 / 4, 128);
    if (extent(shape, column_bits) < min_columns || count_of(shape & ~layout.spread()) > registers) return {};
    return layout;
  }

  /// A plane is 4 by 8 units. Where an operand is contiguous along m or n, each unit takes four neighbours of it, which
  /// are one access. Otherwise neighbouring units take neighbouring rows of its memory, which the swizzle separates.
  Layout simt_layout(const Node& dot) const {
    const Bits shape = shape_of(dot);
    Bits vectors = 0;
    if (natural_inner(graph_, dot.operands[0]) == row_bits) vectors |= lowest_bits(shape & row_bits, 2);
    if (natural_inner(graph_, dot.operands[1]) == column_bits) vectors |= lowest_bits(shape & column_bits, 2);
    Layout layout;
    Bits left = shape;
    for (u32 i = 0; i < units_.bits; ++i) {
      const bool has_more_rows = std::popcount(left & row_bits) >= std::popcount(left & column_bits);
      const Bits axis = (i < units_.lane_bits ? i >= 3 : has_more_rows) ? row_bits : column_bits;
      // A product that feeds another is written to shared memory. The swizzle gives rows 0 and 1 the same eight banks.
      const Bits avoided = splits_rows_ && i < units_.lane_bits ? position(1, 0) : 0;
      for (const Bits candidates : {left & ~vectors & axis & ~avoided, left & ~vectors, left}) {
        if (layout.steps[i] == 0) layout.steps[i] = lowest_bit(candidates);
      }
      left ^= layout.steps[i];
    }
    return layout;
  }

  const TileGraph& graph_;
  Units units_;
  u32 max_stages_;
  bool splits_rows_;
};

}  // namespace cube::ir::tiles::gpu
