// Derives the positions of units and cubes from what a Vulkan dispatch provides.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>

namespace cube::codegen::spirv {

inline bool uses_planes(const ir::Function& function) {
  return std::ranges::any_of(function.nodes(), [](const ir::Node& node) {
    return info(node.op).has(ir::trait::convergent) && !is_cube_barrier(node.op);
  });
}

inline bool needs_padding(const ir::Function& function) {
  return uses_planes(function) && detail::volume(function.signature.geometry.units) % function.plane_dim() != 0;
}

/// Vulkan does not say which invocations form a subgroup. So a kernel with plane operations runs as one row of whole
/// subgroups, its `unit_index` counts through those, and the units past the cube's end exit at once.
class PositionLowering final : public Legalizer {
 public:
  explicit PositionLowering(const ir::Function& function) : Legalizer(function) {
    if (!uses_planes(function)) return;
    result.signature.geometry.units = detail::round_up(detail::volume(units_), function.plane_dim());
    position_ = builder.value(Op::unit_index, ir::Type::of(Scalar::u32));
    if (needs_padding(function))
      add_if((term(position_) >= detail::volume(units_)).value(), [&] { builder.add(Op::exit, {}); });
  }

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op == Op::unit_index && position_)
      return map(node.result(), along(node.get<ir::AxisAttributes>().axis).value());
    const ir::Node& copied = copy(node);
    if (node.op == Op::cube_index && node.get<ir::AxisAttributes>().axis == 0)
      map(node.result(), binary(Op::add, copied.result(), hidden(Hidden::first_cube)));
  }

  Term along(u32 axis) {
    const u64 inner = axis == 0 ? 1 : axis == 1 ? units_.x : units_.x * units_.y, extent = detail::along(units_, axis);
    const Term outer = inner == 1 ? term(position_) : term(position_) / inner;
    return inner * extent == detail::volume(units_) ? outer : outer % extent;
  }

  const Dim3 units_ = source.signature.geometry.units;
  ir::Value position_;
};

}  // namespace cube::codegen::spirv
