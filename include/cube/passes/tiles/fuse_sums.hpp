// Turns `c + dot(a, b)` into `dot(a, b, c)`, as a product and a sum of scalars become a fused multiply-add.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/tiles/graph.hpp>

namespace cube::ir::tiles {

class SumFuser final : public Rewriter {
 public:
  explicit SumFuser(const Function& function) : Rewriter(function), graph_(function) {}

 private:
  void rewrite(const Node& node) override {
    if (!is_sum_of_two_tiles(node)) return keep(node);
    const std::vector<Value> terms = graph_.operands(node);
    for (const u32 k : {0, 1}) {
      const Node& dot = source.definition(terms[k]);
      if (dot.op != Op::tile_dot || dot.parent != node.parent || !graph_.is_zero(dot.operands[2]) ||
          graph_.users(terms[k]).size() != 1 || graph_.shape(terms[0]) != graph_.shape(terms[1])) {
        continue;
      }
      // The tensor cores keep too few bits of a sum of 8-bit floats, so adding it apart is what makes it accurate.
      if (const Scalar type = graph_.scalar(dot.operands[0]); type == Scalar::e4m3 || type == Scalar::e5m2) continue;
      builder.location = dot.location;
      const Node& fused =
          rebuild(builder, source, dot, {mapped(dot.operands[0]), mapped(dot.operands[1]), mapped(terms[1 - k])});
      return map(node.result(), fused.result());
    }
    keep(node);
  }

  bool is_sum_of_two_tiles(const Node& node) const {
    if (node.op != Op::tile_map || node.results.size() == 0) return false;
    const Span<NodeId> body = source.region(node.regions[0]).nodes;
    return body.size() == 4 && source.node(body[0]).op == Op::tile_element &&
           source.node(body[1]).op == Op::tile_element && source.node(body[2]).op == Op::add;
  }

  const TileGraph graph_;
};

/// The function must have no dead code. The products that were fused are left as such.
inline Function fuse_sums(const Function& function) { return SumFuser(function).run(); }

}  // namespace cube::ir::tiles
