// Lays out the launch information: gathers the scalars, lengths, shapes and strides that a kernel reads into one
// struct.
#pragma once

#include <algorithm>
#include <array>
#include <cube/ir/function.hpp>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/ir/reflection.hpp>
#include <map>
#include <utility>
#include <vector>

namespace cube::ir {

/// Fields are sorted by these numbers, and reads with equal ones share a field.
using InfoOrder = std::array<u32, 6>;

/// Scalars come first, grouped by type and widest first, so that none needs padding; then lengths; then each tensor's
/// shape and strides; then what is derived from those.
inline InfoOrder info_order(const Node& read, Scalar type) {
  enum Group : u32 { scalars, lengths, axes, skews, reciprocals };
  if (read.op == Op::reciprocal) {
    constexpr std::array sources{Op::scalar, Op::length, Op::skew, Op::shape, Op::stride};
    const auto of = read.get<ReciprocalAttributes>();
    const auto source = static_cast<u32>(std::ranges::find(sources, of.source) - sources.begin());
    return {reciprocals, of.argument.parameter,    of.argument.axis, static_cast<u32>(of.type),
            source,      static_cast<u32>(of.part)};
  }
  const auto [parameter, axis] = read.get<ArgumentAttributes>();
  switch (read.op) {
    case Op::scalar: return {scalars, 8 - bytes_of(type), static_cast<u32>(type), parameter};
    case Op::length: return {lengths, parameter};
    case Op::skew: return {skews, parameter};
    default: return {axes, parameter, read.op == Op::stride, axis};
  }
}

/// Replaces the ops that read an argument by `info`, and fills in the function's layout. Ranks are part of a
/// specialization, so every offset is a constant. The struct is a grid constant if it fits into `parameter_bytes`
/// beside the buffers' addresses, and is otherwise read through a pointer.
inline void lay_out_launch_info(Function& function, u32 parameter_bytes) {
  InfoLayout layout;
  layout.has_report_header = may_fail(function);
  std::map<InfoOrder, std::vector<NodeId>> reads;
  for (const Node& node : function.nodes()) {
    if (is_launch_info(node.op)) {
      reads[info_order(node, function.type(node.result()).scalar)].push_back(node.id);
    }
  }

  u64 end = layout.has_report_header ? sizeof(ReportHeader) : 0;
  for (const auto& [order, nodes] : reads) {
    const Node& first = function.node(nodes[0]);
    const Scalar type = function.type(first.result()).scalar;
    end = detail::round_up(end, bytes_of(type));
    layout.fields.push_back({first.op, first.attributes, type, static_cast<u32>(end)});
    end += bytes_of(type);
    for (const NodeId id : nodes) {
      function.node(id).op = Op::info;
      function.node(id).attributes = FieldAttributes{.index = static_cast<u32>(layout.fields.size() - 1)};
    }
  }
  layout.bytes = static_cast<u32>(detail::round_up(end, sizeof(u64)));

  u64 addresses = 0;
  for (const Parameter& parameter : function.signature.parameters) addresses += parameter.is_buffer() ? sizeof(u64) : 0;
  u64 maps = 0;
  for (const TileSource& source : function.signature.tile_sources) maps += source.has_map() ? tensor_map_bytes : 0;
  if (maps != 0) addresses += maps + tensor_map_bytes;  // with their padding
  layout.through_pointer = addresses + layout.bytes > parameter_bytes;
  function.info_layout = std::move(layout);
}

}  // namespace cube::ir
