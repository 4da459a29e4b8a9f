// Lets cube choose the units of a kernel that is launched with one, although it has code other than tile ops.
//
// Such *scalar code* must behave as it would on one unit. Every unit can compute and load the same values, so only the
// effects need care: each becomes a for_each over a tile of one element, which runs exactly once and is ordered like
// any other tile op.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/tiles/graph.hpp>
#include <vector>

namespace cube::ir::tiles {

/// The first statement that needs the units of the launch, whatever their number, or null.
inline const Node* first_statement_bound_to_units(const Function& function, RegionId region = Function::body) {
  for (const NodeId id : function.region(region).nodes) {
    const Node& node = function.node(id);
    if (is_tile_op(node.op)) continue;
    const bool is_collective = info(node.op).has(trait::convergent) || info(node.op).has(trait::tensor);
    if ((is_collective && node.op != Op::sync_cube) || node.op == Op::local_array || node.op == Op::assembly ||
        node.op == Op::in_cube)
      return &node;
    for (const RegionId inner : node.regions) {
      if (const Node* const found = first_statement_bound_to_units(function, inner)) return found;
    }
  }
  return nullptr;
}

class ScalarCodeWrapper final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Node& node) override {
    if (is_in_tile_op_ || is_tile_op(node.op)) {
      const bool was_in_tile_op = std::exchange(is_in_tile_op_, true);
      keep(node);
      is_in_tile_op_ = was_in_tile_op;
    } else if (node.op == Op::unit_index) {
      map(node.result(), builder.zero(source.type(node.result())));
    } else if (node.op != Op::sync_cube) {
      writes_memory(node) || node.op == Op::print ? run_once(node) : keep(node);
    }
  }

  /// The result of an atomic reaches the other units through shared memory.
  void run_once(const Node& node) {
    Value mailbox;
    if (node.results.size() != 0 && is_used(node.result())) {
      const Type pointer = source.type(node.result()).pointer_in(Space::shared);
      const Value array = builder.value(Op::shared_array, pointer, {}, ArrayAttributes{.length = 1});
      mailbox = builder.value(Op::offset, {array, index_constant(0)});
    }
    Node& once = builder.add(Op::tile_map, {}, TileAttributes{.rows = 1, .columns = 1});
    builder.inside(builder.add_region(once), [&] {
      keep(node);
      if (mailbox) store(mailbox, mapped(node.result()));
      builder.add(Op::yield, {});
    });
    if (mailbox) map(node.result(), load(mailbox));
  }

  bool is_used(Value value) const { return used_.contains(value.id); }

  const IdSet used_ = used_values(source);
  bool is_in_tile_op_ = false;
};

/// For a function in SSA form.
inline Function wrap_scalar_code(const Function& function) { return ScalarCodeWrapper(function).run(); }

}  // namespace cube::ir::tiles
