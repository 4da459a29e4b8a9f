// Finds how the integers of a tile change along its rows, as Triton's axis analysis does. That shows whether the
// neighbouring elements of a gather are one aligned vector.
#pragma once

#include <cube/passes/tiles/window.hpp>
#include <map>

namespace cube::ir::tiles::gpu {

/// What holds in each *run*: so many neighbouring elements of a row, from a column that is a multiple of that width.
enum class Run : u8 {
  unknown,
  constant,  ///< All elements are equal.
  multiple,  ///< They are also a multiple of the width.
  counting,  ///< They rise by one, from a multiple of the width.
};

constexpr bool is_constant(Run run) { return run == Run::constant || run == Run::multiple; }

class RunAnalysis {
 public:
  /// The width is a power of two, and at most 16, so no run wraps around in any integer type.
  RunAnalysis(const TileGraph& graph, u32 width) : graph_(graph), width_(width) {}

  /// For a tile, a scalar, or a value in a function of elements.
  Run of(Value value) {
    if (const auto known = runs_.find(value.id); known != runs_.end()) return known->second;
    const Node& node = function_.definition(value);
    const bool is_element = !function_.is_constant(value) && node.op != Op::tile_scalar && graph_.is_in_tile_op(node);
    const Run run = graph_.is_tile(value) ? of_tile(value) : is_element ? of_element(node) : of_scalar(value);
    return runs_[value.id] = run;
  }

 private:
  Run of_tile(Value tile) {
    const Node& node = function_.definition(tile);
    const u32 columns = extent(graph_.shape(tile), column_bits);
    Run run = Run::unknown;
    if (node.op == Op::tile_index && columns >= width_) run = Run::counting;
    if (node.op == Op::tile_map) run = of(function_.terminator(node.regions[0]).operands[0]);
    return run == Run::unknown && columns == 1 ? Run::constant : run;
  }

  Run of_scalar(Value scalar) const {
    if (!function_.type(scalar).is_index()) return Run::constant;
    return graph_.is_multiple(scalar, width_) || is_whole_extent(function_.definition(scalar)) ? Run::multiple
                                                                                               : Run::constant;
  }

  /// Whether the node reads an extent that the kernel's specialization knows to be a multiple of the width.
  bool is_whole_extent(const Node& node) const {
    if (node.op != Op::shape) return false;
    const auto read = node.get<ArgumentAttributes>();
    const Parameter& tensor = function_.signature.parameters[read.parameter];
    return tensor.layout.has_whole_chunks != 0 && read.axis == inner_axis_of(tensor) && chunk_of(tensor) % width_ == 0;
  }

  Run of_element(const Node& node) {
    if (node.op == Op::tile_element) return of(node.operands[0]);
    // `a && b` and `select` are branches.
    if (node.op == Op::if_) {
      const auto yields_constants = [&](RegionId arm) { return are_constant(function_.terminator(arm)); };
      return are_constant(node) && std::ranges::all_of(node.regions, yields_constants) ? Run::constant : Run::unknown;
    }
    // Under Bounds::mask, a remainder by zero is zero in the whole run.
    if (node.op == Op::guard_nonzero && function_.signature.options.bounds != Bounds::mask &&
        is_constant(of(node.operands[1])))
      return of(node.operands[0]);
    if (!info(node.op).is_lane_wise() && node.op != Op::guard_nonzero) return Run::unknown;
    if (const Run run = of_arithmetic(node); run != Run::unknown) return run;
    return are_constant(node) ? Run::constant : Run::unknown;
  }

  Run of_arithmetic(const Node& node) {
    const Type type = function_.type(node.operands[0]);
    if (!type.is_index()) return Run::unknown;
    const Run a = of(node.operands[0]), b = of(node.operands.back());
    const auto run_if = [](bool holds, Run run) { return holds ? run : Run::unknown; };
    // No multiple of the width lies inside a run that counts, so all its elements are on one side of each.
    const bool is_cut_between_runs = a == Run::counting && b == Run::multiple;
    switch (node.op) {
      case Op::cast: return run_if(function_.type(node.result()).is_index(), a);
      case Op::add: return a == Run::multiple ? b : run_if(b == Run::multiple, a);
      case Op::sub: return run_if(b == Run::multiple, a);
      case Op::mul:
        return run_if(is_constant(a) && is_constant(b) && (a == Run::multiple || b == Run::multiple), Run::multiple);
      case Op::div: return run_if(is_cut_between_runs && is_unsigned(type.scalar), Run::constant);
      case Op::rem: return run_if(is_cut_between_runs && is_unsigned(type.scalar), Run::counting);
      case Op::less: return run_if(is_cut_between_runs, Run::constant);
      case Op::less_equal: return run_if(a == Run::multiple && b == Run::counting, Run::constant);
      default: return Run::unknown;
    }
  }

  bool are_constant(const Node& node) {
    return std::ranges::all_of(node.operands, [&](Value operand) { return is_constant(of(operand)); });
  }

  const TileGraph& graph_;
  const Function& function_ = graph_.function;
  u32 width_;
  std::map<u32, Run> runs_;  // by value
};

}  // namespace cube::ir::tiles::gpu
