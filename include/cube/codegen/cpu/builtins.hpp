// The C++ expressions for the ops without operands, which read a gang's place in its launch or the launch's numbers.
#pragma once

#include <cube/codegen/cpu/prelude.hpp>
#include <cube/ir/function.hpp>
#include <string>

namespace cube::codegen::cpu {

/// The index along the axis of a `unit_index` node, of the units whose linear indices in their cube are `linear`.
inline std::string unit_index(const ir::Function& function, const ir::Node& node, const std::string& linear) {
  const Dim3& units = function.signature.geometry.units;
  const u32 axis = node.get<ir::AxisAttributes>().axis;
  const u64 pitch = axis == 0 ? 1 : axis == 1 ? units.x : units.x * units.y, extent = detail::along(units, axis);
  // The outermost axis needs no remainder, since only inactive units lie past its end.
  const bool is_outermost = pitch * extent == detail::volume(units);
  return text({"(", linear, " / ", pitch, "u", is_outermost ? "" : text({" % ", extent, "u"}), ")"});
}

/// The value of such a node in the gang's first unit, whose linear index is `first`.
inline std::string builtin(const ir::Function& function, const ir::Node& node) {
  switch (node.op) {
    case Op::unit_index: return unit_index(function, node, "first");
    case Op::cube_index: return "cube_" + axis_name(node);
    case Op::cube_count: return text({"cubes[", node.get<ir::AxisAttributes>().axis, "]"});
    case Op::buffer: return text({"buffers[", node.get<ir::ArgumentAttributes>().parameter, "]"});
    default:
      return text({"(*(const ", name_of(function.type(node.result()).scalar), "*)(info + ",
                   function.info_layout.fields[node.get<ir::FieldAttributes>().index].offset, "))"});
  }
}

}  // namespace cube::codegen::cpu
