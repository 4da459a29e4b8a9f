// Recognizes the tile_maps that do nothing but gather from a tensor parameter, so that they can be pipelined as loads.
#pragma once

#include <cube/passes/tiles/gpu/layout.hpp>
#include <cube/passes/tiles/gpu/runs.hpp>
#include <optional>
#include <vector>

namespace cube::ir::tiles::gpu {

/// The tile of `tensor(i...)`, or of `select(condition, tensor(i...), 0)`. Each operand is a tile or a scalar.
struct Gather {
  struct Coordinate {
    Value index;
    const Node* guard;  ///< which checks it
  };

  const Node* load = nullptr;
  Value buffer = {}, condition = {};
  u32 parameter = 0;
  std::vector<Coordinate> coordinates = {};
  u32 width = 1;  ///< So many neighbours in a row are one aligned vector, and have the same condition.

  Bits vector_bits() const { return position(0, width - 1); }
  Layout layout(Units units, Bits shape) const { return blocked_layout(units, shape, column_bits, vector_bits()); }
};

class GatherMatcher {
 public:
  GatherMatcher(const TileGraph& graph, const Node& map) : graph_(graph), map_(map) {}

  std::optional<Gather> match() {
    if (map_.op != Op::tile_map || map_.results.size() != 1 || (graph_.effects[map_.id] & effect::pinned) != 0)
      return {};
    gather_.load = &function_.definition(yielded(map_.regions[0]));
    if (gather_.load->op == Op::if_ && !match_condition(*gather_.load)) return {};
    if (gather_.load->op != Op::load || !is_inside(function_, *gather_.load, map_) || !match_address()) return {};
    if (has_vectors()) gather_.width = chunk_of(tensor());
    return gather_;
  }

 private:
  const Parameter& tensor() const { return function_.signature.parameters[gather_.parameter]; }
  Value yielded(RegionId region) const { return function_.terminator(region).operands[0]; }

  /// The tile or the scalar that a value in the map stands for. There is none if the map computes it.
  Value operand_behind(Value value) const {
    const Node& made = function_.definition(value);
    if (function_.is_constant(value) || !is_inside(function_, made, map_)) return value;
    return made.op == Op::tile_element ? made.operands[0] : Value{};
  }

  bool match_condition(const Node& branch) {
    if (branch.get<BranchAttributes>().kind != Branch::select) return false;
    gather_.condition = operand_behind(branch.operands[0]);
    gather_.load = &function_.definition(yielded(branch.regions[0]));
    return gather_.condition && function_.is_constant(yielded(branch.regions[1]), 0);
  }

  /// An element's pointer has passed one guard for each axis, against that axis's extent.
  bool match_address() {
    const Node& root = graph_.root_of(gather_.load->operands[0]);
    if (root.op != Op::buffer || !is_read_only(function_, root)) return false;
    gather_.buffer = root.result();
    gather_.parameter = root.get<ArgumentAttributes>().parameter;
    if (tensor().kind != ParameterKind::tensor || tensor().reversed.any() || tensor().rank == 0) return false;
    gather_.coordinates.resize(tensor().rank);
    const Node* pointer = &function_.definition(gather_.load->operands[0]);
    for (u32 axis = tensor().rank; axis-- > 0; pointer = &function_.definition(pointer->operands[0])) {
      if (pointer->op != Op::guard || !is_extent(function_.definition(pointer->operands[2]), axis)) return false;
      gather_.coordinates[axis] = {operand_behind(pointer->operands[1]), pointer};
      if (!gather_.coordinates[axis].index) return false;
    }
    return pointer->op == Op::element && function_.type(map_.result()) == tensor().type;
  }

  bool is_extent(const Node& node, u32 axis) const {
    return node.op == Op::shape && node.get<ArgumentAttributes>().parameter == gather_.parameter &&
           node.get<ArgumentAttributes>().axis == axis;
  }

  /// In a tensor of whole chunks, the check of a vector's first element also holds for the others.
  bool has_vectors() const {
    if (tensor().layout.has_whole_chunks == 0) return false;
    RunAnalysis runs(graph_, chunk_of(tensor()));
    for (u32 axis = 0; axis < tensor().rank; ++axis) {
      const Run run = runs.of(gather_.coordinates[axis].index);
      if (axis == inner_axis_of(tensor()) ? run != Run::counting : !is_constant(run)) return false;
    }
    return !gather_.condition || is_constant(runs.of(gather_.condition));
  }

  const TileGraph& graph_;
  const Function& function_ = graph_.function;
  const Node& map_;
  Gather gather_;
};

}  // namespace cube::ir::tiles::gpu
