// Chooses how each value and each local array of a gang is laid out in scalars and vectors.
#pragma once

#include <bit>
#include <cube/codegen/cpu/analysis/gang.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::codegen::cpu {

/// How a gang holds a value. The elements of an IR `Vector` are called *components* here, and *lanes* are SIMD lanes.
enum class Layout : u8 {
  scalar,   ///< A uniform value, or the first unit's value of one that has a constant stride from unit to unit.
  bitmask,  ///< A bool, as one bit for each unit.
  soa,      ///< Structure of arrays: vectors of the first component of all units, then of the second, and so on.
  aos,      ///< Array of structures, as in memory. Lane-wise ops between a load and a store then need no shuffles.
};

constexpr bool is_in_vectors(Layout layout) { return layout == Layout::soa || layout == Layout::aos; }

class Layouts {
 public:
  Layouts(const ir::Function& function, const Gang& gang)
      : function_(function),
        uniformity_(gang.uniformity()),
        roots_(find_roots(function)),
        access_sizes_(function.node_count()) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == Op::load || node.op == Op::store)
        access_sizes_[root(node.operands[0]).id] |= bytes_of(function.type(node.operands[0]).scalar);
    }
    for (u32 id = 0; id < function.value_count(); ++id)
      layouts_.push_back(uniformity_.is_affine({id}) ? Layout::scalar : Layout::soa);
    do {
      has_changed_ = false;
      propagate(ir::Function::body);
    } while (has_changed_);
  }

  Layout operator[](ir::Value value) const { return layouts_[value.id]; }

  /// The buffer or array that a pointer points into.
  const ir::Node& root(ir::Value pointer) const { return function_.node(roots_[pointer.id]); }

  /// Whether a pointer is into a local array that stores the same scalar of all units side by side. An array does so if
  /// all its accesses have scalars of one size.
  bool is_interleaved(ir::Value pointer) const {
    return root(pointer).op == Op::local_array && std::has_single_bit(access_sizes_[root(pointer).id]);
  }

 private:
  /// `soa` is the default. It gives way to `aos` or `bitmask` if the value is computed from one that is held so.
  void prefer(ir::Value value, Layout layout) {
    const bool is_possible =
        layout == Layout::aos || (layout == Layout::bitmask && function_.type(value) == ir::boolean);
    if (layouts_[value.id] != Layout::soa || !is_possible) return;
    layouts_[value.id] = layout;
    has_changed_ = true;
  }

  void propagate_operands(const ir::Node& from, ir::Values to) {
    for (u32 i = 0; i < to.size(); ++i)
      prefer(to[i], function_.type(to[i]) == ir::boolean ? Layout::bitmask : (*this)[from.operands[i]]);
  }

  void propagate(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      if (node.op == Op::loop) propagate_operands(node, carried_arguments(function_, node));
      for (const ir::RegionId inner : node.regions) propagate(inner);
      if (node.op == Op::yield || node.op == Op::break_) propagate_operands(node, function_.jump_target(node).results);
      if (node.op == Op::continue_) propagate_operands(node, carried_arguments(function_, function_.jump_target(node)));
      if (node.op == Op::load && function_.type(node.result()).width > 1 && !is_interleaved(node.operands[0]))
        prefer(node.result(), Layout::aos);
      if (!info(node.op).is_lane_wise()) continue;
      const bool works_on_masks = node.op == Op::select || is_bitwise(node.op);
      for (const ir::Value operand : node.operands) {
        if (works_on_masks || (*this)[operand] == Layout::aos) prefer(node.result(), (*this)[operand]);
      }
      if (is_comparison(node.op) && uniformity_.is_affine(node.operands[0]) && uniformity_.is_affine(node.operands[1]))
        prefer(node.result(), Layout::bitmask);
    }
  }

  const ir::Function& function_;
  const ir::Uniformity& uniformity_;
  std::vector<ir::NodeId> roots_;
  std::vector<u8> access_sizes_;  // by root: the sizes in bytes of the scalars that are accessed, ORed together
  std::vector<Layout> layouts_;
  bool has_changed_ = false;
};

}  // namespace cube::codegen::cpu
