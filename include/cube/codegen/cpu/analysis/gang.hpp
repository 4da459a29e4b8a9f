// Chooses how many units run together in SIMD vectors, and how many lanes those vectors have.
//
// A *gang*, as in ISPC, is the set of consecutive units that one thread executes in lockstep, a unit to each lane. It
// is a whole plane, or a part of one if the kernel has no plane operations or its cube is that small. It may span
// several native vectors.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/codegen/expressions.hpp>
#include <cube/ir/analysis/uniformity.hpp>
#include <memory>
#include <string>
#include <utility>

namespace cube::codegen::cpu {

using detail::Scalar;

/// The generated code holds a set of units in a `u32`, with one bit for each, and that fixes the size of a plane.
inline constexpr u32 plane_dim = 32;

class Gang {
 public:
  explicit Gang(const ir::Function& function)
      : function_(function), uniformity_(std::make_unique<ir::Uniformity>(function, plane_dim)) {
    lanes = function.signature.target.simd_bytes() / sizeof(u32);
    if (lanes > min_lanes && needs_64_bit_lanes()) lanes /= 2;
    for (const ir::Function& subroutine : subroutines_of(function)) lanes = std::min(lanes, Gang(subroutine).lanes);
    has_plane_ops() ? fit_to_cube() : shrink();
    lanes = std::min(lanes, units);
  }

  /// A subroutine or a version of a kernel runs with the kernel's vectors.
  Gang(const ir::Function& function, const Gang& of_kernel, u32 units)
      : units(units),
        lanes(of_kernel.lanes),
        function_(function),
        uniformity_(std::make_unique<ir::Uniformity>(function, units)) {}

  u32 units = plane_dim;
  u32 lanes = 0;  ///< in one vector, whatever its element type

  /// The number of vectors that hold one scalar for each unit.
  u32 vectors() const { return units / lanes; }
  /// The literal of the mask in which all of the gang's units are active.
  std::string full_mask() const { return text({"0x", detail::hex_text(ir::first_units(units), units / 4), "u"}); }
  /// How values differ between the units of one gang.
  const ir::Uniformity& uniformity() const { return *uniformity_; }

  /// Splits an index into an affine value and a constant. The two can be added in 64 bits, since the index of an access
  /// that is carried out is below 2^31.
  std::pair<ir::Value, u64> split_constant(ir::Value index) const {
    constexpr u64 max_constant = 1 << 24;
    const ir::Node& sum = function_.definition(index);
    if (sum.op != Op::add || !function_.is_constant(sum.operands[1]) || function_.type(index).scalar != Scalar::u32 ||
        function_.constant_bits(sum.operands[1]) > max_constant || !uniformity().is_affine(sum.operands[0])) {
      return {index, 0};
    }
    return {sum.operands[0], function_.constant_bits(sum.operands[1])};
  }

 private:
  static constexpr u32 min_lanes = 4;

  bool has_plane_ops() const {
    return std::ranges::any_of(function_.nodes(), [](const ir::Node& node) {
      return info(node.op).has(ir::trait::convergent) && !is_cube_barrier(node.op);
    });
  }

  /// Whether a vector of 64-bit elements must fit in one register. Compilers split an addition that is wider than the
  /// registers, but do a comparison of that width lane by lane.
  bool needs_64_bit_lanes() const {
    for (const ir::Node& node : function_.nodes()) {
      if (!info(node.op).is_lane_wise() || uniformity().is_affine(node.result())) continue;
      const Scalar type = function_.type(node.operands.back()).scalar;
      const bool splits_well = node.op == Op::add || node.op == Op::sub || node.op == Op::mul || node.op == Op::cast ||
                               uniformity().is_affine(node.operands[0]);
      if (type == Scalar::f64 || (bytes_of(type) == 8 && !splits_well)) return true;
    }
    return false;
  }

  /// Plane operations need all units that exist in one gang, and those of the tensor cores a whole plane.
  void fit_to_cube() {
    const u64 cube_dim = detail::volume(function_.signature.geometry.units);
    const auto is_tensor_op = [](const ir::Node& node) { return info(node.op).has(ir::trait::tensor); };
    if (2 * cube_dim > units || std::ranges::any_of(function_.nodes(), is_tensor_op)) return;
    units = std::max(std::bit_ceil(static_cast<u32>(cube_dim)), min_lanes);
    uniformity_ = std::make_unique<ir::Uniformity>(function_, units);
  }

  /// A smaller gang is better if it makes accesses consecutive, as in a cube of 16 by 16, or keeps the code short.
  void shrink() {
    constexpr u32 max_vector_ops = 3000;
    u32 widest_access = 1;
    for (const ir::Node& node : function_.nodes()) {
      if (node.op == Op::load || node.op == Op::store)
        widest_access = std::max<u32>(widest_access, function_.type(node.operands[0]).width);
    }
    const u64 cube_dim = detail::volume(function_.signature.geometry.units);
    u32 node_count = function_.node_count();
    for (const ir::Function& subroutine : subroutines_of(function_)) node_count += subroutine.node_count();
    u32 scattered = scattered_accesses(*uniformity_);
    for (u32 fewer = units / 2; fewer >= min_lanes; fewer /= 2) {
      const bool is_too_large =
          2 * fewer * widest_access > 4 * lanes || node_count * 2 * fewer / lanes > max_vector_ops;
      const bool must_shrink = cube_dim <= fewer || (is_too_large && fewer >= lanes);
      if (!must_shrink && (scattered == 0 || 2 * fewer < lanes)) break;
      auto candidate = std::make_unique<ir::Uniformity>(function_, fewer);
      const u32 still_scattered = scattered_accesses(*candidate);
      if (must_shrink || still_scattered < scattered) {
        units = fewer;
        scattered = still_scattered;
        uniformity_ = std::move(candidate);
      }
    }
  }

  u32 scattered_accesses(const ir::Uniformity& analysis) const {
    u32 count = 0;
    for (const ir::Node& node : function_.nodes())
      count += node.op == Op::offset && !analysis.is_affine(node.operands[1]);
    return count;
  }

  const ir::Function& function_;
  std::unique_ptr<ir::Uniformity> uniformity_;
};

}  // namespace cube::codegen::cpu
