// Where the interpreter keeps a function's values: in rows of one 64-bit word for each unit of a plane.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::detail::check {

/// One bit for each unit of a plane.
using Mask = u32;

/// A vector has a row for each lane and an aggregate for each field. A slot has the rows of the value that it holds.
constexpr u32 row_count(ir::Type type) {
  if (type.is_value() || type.space == ir::Space::slot) return type.width;
  return type.is_aggregate() ? field_count(type) : 1;
}

class Layout {
 public:
  explicit Layout(const ir::Function& function) : first_row_(function.value_count()), waits_(function.region_count()) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::sync_cube) note_barrier(function, node.parent);
    }
    for (u32 id = 0; id < function.value_count(); ++id) {
      first_row_[id] = rows_;
      rows_ += row_count(function.type({id}));
    }
  }

  std::size_t words() const { return std::size_t{rows_} * plane_units; }
  std::size_t first_word(ir::Value value) const { return std::size_t{first_row_[value.id]} * plane_units; }

  /// Whether a region holds a barrier for the whole cube.
  bool waits(ir::RegionId region) const { return waits_[region] != 0; }

 private:
  void note_barrier(const ir::Function& function, ir::RegionId region) {
    for (; region != ir::Function::body; region = function.node(function.region(region).owner).parent)
      waits_[region] = 1;
  }

  std::vector<u32> first_row_;
  std::vector<u8> waits_;
  u32 rows_ = 0;
};

}  // namespace cube::detail::check
